"""What came of each row: its clicks and further labels, and how much it counts."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfctr import metrics
from tfctr.config import Config
from tfctr.dataset.aligned import Aligned
from tfctr.schema import Head

# With fewer of either class, a fit or a comparison would be mostly noise.
FEWEST_CLICKS = 50
# In standard errors.
_BEYOND_CHANCE = 4.0
_LARGEST_COUNTS = 0.99


@dataclasses.dataclass(frozen=True)
class Labels(Aligned):
    """What is known of each row besides its inputs, and the loss and the metrics over that.

    Attributes:
        clicks: float32 0 or 1, or the share of its impressions that were clicked.
        weights: They include the impressions.
        groups: A hash of the column that grouped AUC is taken within.
        positions: The slot in which the ad was shown, as a number from 0.
        folds: A random part of the log. The row's click rates count only those before it.
        times: Seconds since 1970.
        sources: The number of the row's file.
        impressions: How many it stands for, if not always one.
        further: (rows, labels): the labels after the first, like `clicks` but NaN where unknown.
    """

    clicks: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None
    positions: np.ndarray | None = None
    folds: np.ndarray | None = None
    times: np.ndarray | None = None
    sources: np.ndarray | None = None
    impressions: np.ndarray | None = None
    further: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.clicks)

    def arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def with_non_clicks_times(self, factor: float | np.ndarray) -> Labels:
        """With each non-click weighing so much more, or less."""
        if np.all(np.equal(factor, 1)):
            return self
        growth = (self.clicks + (1 - self.clicks) * factor).astype(np.float32)
        scaled = self.but(clicks=self.clicks / growth, weights=self.weights * growth)
        if self.impressions is None:
            return scaled
        further = self.further
        if further is not None:
            further = np.where(further <= self.clicks[:, None], further / growth[:, None], further)
        # A row without clicks was sampled whole, and stands for no more impressions than its own.
        impressions = self.impressions * np.where(self.clicks > 0, growth, 1)
        return scaled.but(impressions=impressions, further=further)

    def of_all_traffic(self, config: Config) -> Labels:
        """With weights that make up for the non-clicks that the log itself left out."""
        return self.with_non_clicks_times(1 / config.presampled_negatives)

    def thinned(self, rate: float) -> Labels:
        """Rows without clicks are sampled whole. This thins the non-clicks of the others."""
        if self.impressions is None:
            return self
        return self.with_non_clicks_times(np.where(self.clicks > 0, rate, 1))

    def tempered(self) -> Labels:
        """With the very largest counts cut down, so that no one row speaks for a whole log."""
        if self.impressions is None or not self.impressions.any():
            return self
        most = np.quantile(self.impressions[self.impressions > 0], _LARGEST_COUNTS, method="higher")
        shares = most / np.maximum(self.impressions, most)
        return self.but(weights=self.weights * shares, impressions=self.impressions * shares)

    def of(self, head: Head) -> Labels:
        """With this label in the place of clicks. Rows where it is unknown count for nothing."""
        if not head.number:
            return self
        own, is_known = self._further(head)
        if not head.after_click:
            return self._with_label(own, is_known)
        # If the label is unknown more often among clicks than non-clicks, or the reverse, leaving
        # those rows out would bias its rate. So non-clicks are reweighted to match.
        sizes = [self.sizes * share for share in (self.clicks, 1 - self.clicks)]
        totals = [max(float(size.sum()), 1e-9) for size in sizes]
        pending, idle = (float(s[is_known].sum()) / t for s, t in zip(sizes, totals, strict=True))
        noise = math.sqrt(is_known.mean() * (1 - is_known.mean()) / min(totals)) if len(self) else 0
        if abs(pending - idle) <= _BEYOND_CHANCE * noise or self.impressions is not None:
            return self._with_label(own, is_known)
        is_idle = (self.clicks == 0) & (own == 0)
        return self._with_label(own, np.where(is_idle, pending, is_known))

    def given(self, head: Head) -> Labels:
        """As the head's own logit is of: among the clicks, if the label comes only after one."""
        if not head.after_click:
            return self.of(head)
        own, is_known = self._further(head)
        clicks = np.maximum(self.clicks, own)
        return self._with_label(own / np.where(clicks > 0, clicks, 1), clicks * is_known)

    def _further(self, head: Head) -> tuple[np.ndarray, np.ndarray]:
        assert self.further is not None
        own = self.further[:, head.number - 1]
        return np.nan_to_num(own), ~np.isnan(own)

    def _with_label(self, label: np.ndarray, shares: np.ndarray) -> Labels:
        shares = shares.astype(np.float32)
        counted = self.sizes * (shares > 0 if self.impressions is None else shares)
        return self.but(
            clicks=label, weights=self.weights * shares, impressions=counted, further=None
        )

    @property
    def sizes(self) -> np.ndarray:
        """Each row's impressions."""
        return np.ones(len(self), np.float32) if self.impressions is None else self.impressions

    @property
    def impression_count(self) -> int:
        return round(float(self.sizes.sum(dtype=np.float64)))

    @property
    def click_count(self) -> int:
        return round(float(self.sizes.astype(np.float64) @ self.clicks))

    @property
    def click_weights(self) -> np.ndarray:
        return self.weights * self.clicks

    @property
    def rate(self) -> float:
        return self.mean(self.clicks)

    def mean(self, values: np.ndarray) -> float:
        total = self.weights.sum(dtype=np.float64)
        return float((self.weights * values).sum(dtype=np.float64) / total) if total else 0.0

    def has_both_classes(self, each: int = 1) -> bool:
        counted = Labels(self.clicks, self.weights, impressions=self.sizes * (self.weights > 0))
        return each <= counted.click_count <= counted.impression_count - each

    @property
    def has_enough_clicks(self) -> bool:
        return self.has_both_classes(FEWEST_CLICKS)

    def in_time_order(self) -> tuple[Labels, np.ndarray]:
        """The rows that have a time, oldest first, and their positions."""
        times = np.zeros(0) if self.times is None else self.times
        order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
        return self.take(order), order

    def placed(self, logits: np.ndarray, position_biases: np.ndarray) -> np.ndarray:
        """The logits of the rows in the slots where they were shown."""
        return logits + position_biases[self.positions] if len(position_biases) else logits

    def for_loss(self, heads: Sequence[Head], kept_negatives: float = 1.0) -> Labels:
        """Of training rows, with `clicks` and `weights` for each head: (rows, heads)."""
        views = [
            # Sampling by clicks shifts their logit by a constant, but would bend any other label's.
            self.with_non_clicks_times(1 / kept_negatives).of(head)
            if head.number and not head.after_click
            else self.of(head)
            for head in heads
        ]
        clicks, weights = (
            np.stack(own, 1) for own in zip(*((v.clicks, v.weights) for v in views), strict=True)
        )
        return Labels(clicks, weights, positions=self.positions)

    def loss(self, logits: Any, heads: Sequence[Head]) -> Any:
        """After `for_loss`: the weighted sum of the cross-entropies, as a tensor to train on."""
        import tensorflow as tf

        if any(head.after_click for head in heads):
            own = tf.unstack(logits, len(heads), axis=-1)
            # The logit of the two probabilities' product (Ma et al. 2018, arXiv 1804.07931).
            own = [
                -tf.reduce_logsumexp(-tf.stack([own[0], logit, own[0] + logit]), axis=0)
                if head.after_click
                else logit
                for head, logit in zip(heads, own, strict=True)
            ]
            logits = tf.stack(own, axis=-1)
        return tf.reduce_sum((tf.nn.softplus(logits) - logits * self.clicks) * self.weights)

    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        return metrics.row_losses(self.clicks, scores)

    def log_loss(self, scores: np.ndarray) -> float:
        return self.mean(self.row_losses(scores))

    def gain(self, new: np.ndarray, old: np.ndarray) -> tuple[float, float]:
        """The share of the old scores' log loss that the new ones save, and its standard error."""
        falls, loss = self.row_losses(old) - self.row_losses(new), max(self.log_loss(old), 1e-12)
        error = np.linalg.norm(self.weights * (falls - self.mean(falls))) / self.weights.sum()
        return self.mean(falls) / loss, float(error / loss)

    def auc(self, scores: np.ndarray) -> float:
        return metrics.auc(self.clicks, scores, self.weights)

    def summary(self, scores: np.ndarray) -> dict[str, float]:
        """`rows` counts impressions."""
        summary = metrics.summarize(self.clicks, scores, self.weights, self.groups)
        return summary | {"rows": self.impression_count, "clicks": self.click_count}


NO_LABELS = Labels(None, None)  # type: ignore[arg-type]

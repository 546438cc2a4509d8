"""Arrays with one entry for each row: a row's labels, and its encoded inputs beside them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from tfctr import metrics
from tfctr.config import Config

# With fewer of either class, a fit or a comparison would be mostly noise.
FEWEST_CLICKS = 50


class _Aligned:
    """A dataclass of such arrays. Any may be None, or be such a dataclass itself."""

    def but(self, **arrays: Any) -> Self:
        return type(self)(**vars(self) | arrays)

    def map(self, function: Callable[..., Any], *others: Self) -> Self:
        """Calls it on each array and the others' of that name. One that any lacks is dropped."""

        def mapped(first: Any, *rest: Any) -> Any:
            if any(part is None for part in (first, *rest)):
                return None
            return (
                first.map(function, *rest)
                if isinstance(first, _Aligned)
                else function(first, *rest)
            )

        parts = (self, *others)
        return self.but(**{name: mapped(*(vars(p)[name] for p in parts)) for name in vars(self)})

    def take(self, rows: np.ndarray | slice) -> Self:
        """The rows at these positions."""
        return self.map(lambda a: a[rows] if isinstance(rows, slice) else a.take(rows, axis=0))

    def followed_by(self, *others: Self) -> Self:
        return self.map(lambda *arrays: np.concatenate(arrays), *others) if others else self


@dataclasses.dataclass(frozen=True)
class Labels(_Aligned):
    """What is known of each row besides its inputs, and the loss and the metrics over that.

    Attributes:
        clicks: float32 0 or 1.
        groups: A hash of the column that grouped AUC is taken within.
        positions: The slot in which the ad was shown, as a number from 0.
        folds: A random part of the log. The row's click rates count only those before it.
        times: Seconds since 1970.
        sources: The number of the row's file.
    """

    clicks: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None
    positions: np.ndarray | None = None
    folds: np.ndarray | None = None
    times: np.ndarray | None = None
    sources: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.clicks)

    def arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def of_all_traffic(self, config: Config) -> "Labels":
        """With weights that make up for the non-clicks that the log itself left out."""
        lost = np.where(self.clicks > 0, 1, 1 / config.presampled_negatives)
        return self.but(weights=self.weights * lost)

    @property
    def click_count(self) -> int:
        return int(np.count_nonzero(self.clicks))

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
        counted = self.clicks[self.weights > 0]
        return bool(each <= np.count_nonzero(counted) <= len(counted) - each)

    @property
    def has_enough_clicks(self) -> bool:
        return self.has_both_classes(FEWEST_CLICKS)

    def in_time_order(self) -> tuple["Labels", np.ndarray]:
        """The rows that have a time, oldest first, and their positions."""
        times = np.zeros(0) if self.times is None else self.times
        order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
        return self.take(order), order

    def placed(self, logits: np.ndarray, position_biases: np.ndarray) -> np.ndarray:
        """The logits of the rows in the slots where they were shown."""
        return logits + position_biases[self.positions] if len(position_biases) else logits

    def for_loss(self) -> "Labels":
        return Labels(self.clicks, self.weights, positions=self.positions)

    def loss(self, logits: Any) -> Any:
        """The weighted sum of the cross-entropies, as a tensor to train on."""
        import tensorflow as tf

        return tf.reduce_sum((tf.nn.softplus(logits) - logits * self.clicks) * self.weights)

    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        return metrics.row_losses(self.clicks, scores)

    def log_loss(self, scores: np.ndarray) -> float:
        return self.mean(self.row_losses(scores))

    def auc(self, scores: np.ndarray) -> float:
        return metrics.auc(self.clicks, scores, self.weights)

    def summary(self, scores: np.ndarray) -> dict[str, float]:
        return metrics.summarize(self.clicks, scores, self.weights, self.groups)


NO_LABELS = Labels(None, None)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Rows(_Aligned):
    """Encoded rows. See `tfctr.layout.Layout` for `ids` and `values`.

    `keys` holds, until the rows are given their past, each one's key in each statistic.
    """

    ids: np.ndarray
    values: np.ndarray
    labels: Labels = NO_LABELS
    keys: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        return {"ids": self.ids, "values": self.values}


def joined(parts: Sequence[Any]) -> Any:
    """Several `Rows`, or several `Labels`, as one."""
    return parts[0].followed_by(*parts[1:])

"""Sorts a log's rows into those that train, those that validate and those that do neither."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tfctr.columns.times import as_text
from tfctr.config import Config
from tfctr.dataset import split
from tfctr.dataset.blocks import Block
from tfctr.dataset.history import History
from tfctr.dataset.labels import FEWEST_CLICKS
from tfctr.dataset.overview import period_of, take_overview
from tfctr.dataset.repeats import find_repeats
from tfctr.dataset.spool import Spool
from tfctr.dataset.timeline import FOLDS, Timeline
from tfctr.errors import InputError
from tfctr.schema import Column

ENDS_LOW = "ends low"
# The most numbers that a sample's vectors may hold together. Wide ones make it smaller.
_SAMPLED_NUMBERS = 2**25


class Partition:
    """Masks over the spool's rows. The other attributes are those of `ClickLog`.

    Attributes:
        training, held_out: The rows that train, and that validate.
        thinned: The non-clicks that `negative_rate` keeps from training.
        how: How the held-out rows were chosen.
    """

    def __init__(
        self,
        spool: Spool,
        columns: Sequence[Column],
        time_column: Column | None,
        config: Config,
        holds_out: bool,
        history: History,
        may_be_small: bool = False,
    ) -> None:
        self.spool, self._config = spool, config
        self.notes: list[str] = []
        rarer = min(split.totals(spool.outcomes))
        # Without a time, an earlier model's scores say little of rows that may be of any age.
        is_few = rarer * config.validation_share < FEWEST_CLICKS if time_column else rarer < 2
        self.is_small = bool(may_be_small and holds_out and is_few and len(spool.clicked))
        holds_out &= not self.is_small
        self._require_classes(spool.outcomes, holds_out)
        self.overview, self._overview_rows = take_overview(spool, columns, config)
        if not self.overview.labels.weights.any():
            raise InputError(
                f"{spool.name}: column {config.weight!r} gives the rows a weight of zero. "
                "Name another column with --weight."
            )
        own = [column for column in columns if column.name in spool.names]
        self._repeats = find_repeats(spool, own, self.overview, config)
        self.chance = self._repeats.chance
        self._usable = np.ones(len(spool.clicked), bool)
        self._set_aside(self._repeats.copies, "that are copies of others")

        times = self._times = None
        if time_column:
            times = self._times = spool.of_each_row(
                lambda batch: Block.of(batch, [time_column]).numbers(time_column.name)
            )
            labels = self.overview.labels.but(times=times[self._overview_rows])
            self.overview = self.overview.with_labels(labels)
        self.period, self.ends_low = period_of(self.overview.labels, spool.digests), False
        if times is not None:
            self._set_late_rows_aside(times, history)
        self._require_classes(spool.outcomes[self._usable], holds_out)

        self.held_out, self.how = np.zeros_like(self._usable), ""
        self._weights: dict[str, np.ndarray] = {}
        self.recent_from: float | None = None
        if holds_out:
            self._hold_out(times, time_column.name if time_column else "")
        if self.is_small:
            self.how = "all of them, as scored by the version before"
        rest, random = self._usable & ~self.held_out, np.random.default_rng(config.seed)
        if self._weights:
            rest = self._usable & (self._weights["training"] > 0)
        self.training = split.with_fewer_negatives(
            rest, spool.clicked, config.negative_rate, random
        )
        self.thinned = rest & ~self.training
        fitting = _SAMPLED_NUMBERS // max(sum(column.width for column in own), 1)
        sampled = split.at_most(self.training, min(config.search_rows, fitting), random)
        self.sample = spool.gather(columns, sampled, **self.labels_for("training"))

    @property
    def validating(self) -> np.ndarray:
        if self.is_small:
            return split.at_most(
                self._usable, self._config.validation_rows, np.random.default_rng(0)
            )
        return self.held_out

    @property
    def row_size(self) -> float:
        """How many impressions a training row stands for, on average."""
        if self._config.impressions:
            return max(
                sum(split.totals(self.spool.outcomes[self.training])) / self.training.sum(), 1
            )
        return (
            max(float(self._weights["training"][self.training].mean()), 1) if self._weights else 1
        )

    def timeline(self) -> Timeline | None:
        if self._times is None or self.period.start is None or self.period.end is None:
            return None
        bounds = self.period.start, self.period.end
        return Timeline.of(self._times[self._usable], *bounds, self._config.refresh_seconds)

    def labels_for(self, side: Literal["training", "held_out"]) -> dict[str, np.ndarray]:
        """For `Spool.blocks`. A row's click rates count only the clicks of earlier `folds`."""
        weights = {"weights": self._weights[side]} if self._weights else {}
        times = {} if self._times is None else {"times": self._times}
        return {"folds": (self._repeats.lots % FOLDS).astype(np.uint8), **weights, **times}

    def _require_classes(self, labels: np.ndarray, holds_out: bool) -> None:
        remedy = f"Check that {self._config.labels[0]!r} is the label column, or give more rows."
        if not self.is_small:
            split.require_both_classes(
                labels, f"{self.spool.name}: the rows", remedy, 1 + holds_out
            )

    def _set_aside(self, mask: np.ndarray, why: str) -> None:
        if count := np.count_nonzero(mask & self._usable):
            self._usable &= ~mask
            stays = ~mask[self._overview_rows]
            self.overview = self.overview.where(stays)
            self._overview_rows = self._overview_rows[stays]
            self.notes.append(f"Left out {count:,} rows {why}.")

    def _set_late_rows_aside(self, times: np.ndarray, history: History) -> None:
        start = split.late_from(self.overview.labels)
        self.ends_low = bool(np.isfinite(start))
        if self.ends_low and not history.lasts(ENDS_LOW, self.period):
            why = f"from {as_text(start)} on, most of whose clicks seem not to have arrived"
            self._set_aside(times >= start, why)

    def _hold_out(self, times: np.ndarray | None, name: str) -> None:
        usable, labels, lots = self._usable, self.spool.outcomes, self._repeats.lots
        size = split.validation_size(labels[usable], self._config)
        self.how = "drawn at random"
        if times is not None:
            latest = split.latest_rows(usable, lots, times, size)
            sides = {"latest": labels[latest], "earlier": labels[usable & ~latest]}
            for side, own in sides.items() if self._config.time else ():
                rows = f"The {side} rows by {name!r}"
                split.require_both_classes(own, rows, "Give --valid, or more rows.")
            if all(map(split.has_both_classes, sides.values())):
                self.held_out, self.how = latest, f"the latest by {name}"
                self.recent_from = self._recent_from(size / np.count_nonzero(usable))
                return
            self.how += f", as a split by {name} leaves one class on a side"
        if self._repeats.aggregated and self._config.weight and self._divide_impressions():
            return
        self.held_out = split.random_rows(usable, lots, self._repeats.has_click, size)
        for part in self.held_out, usable & ~self.held_out:
            rows = (
                f"{self.spool.name}: split in two, with equal rows kept together, one part's rows"
            )
            split.require_both_classes(labels[part], rows, "Give --valid, or more rows.")

    def _divide_impressions(self) -> bool:
        """Where weights are counts, holds out impressions as if each stood in a row of its own."""
        config, random = self._config, np.random.default_rng(self._config.seed)
        weights = self.spool.of_each_row(lambda batch: self.spool.labels_of(batch).weights)
        if (weights % 1).any() or weights.max() > 2**53:
            return False
        may_validate = self._usable & (
            self._repeats.lots / 2**32 < config.validation_rows / len(weights)
        )
        held = random.binomial(weights.astype(np.int64), config.validation_share) * may_validate
        held = held.astype(np.float32)
        if not all(
            split.has_both_classes(self.spool.outcomes[w > 0]) for w in (held, weights - held)
        ):
            return False
        self._weights = {"training": weights - held, "held_out": held}
        self.held_out, self.chance = held > 0, 1.0
        self.how = f"a draw from {config.weight}'s counts"
        return True

    def _recent_from(self, held_out_share: float) -> float:
        """The start of the last day, or of three times the held-out rows if that is more."""
        labels, share = self.overview.labels, max(1 - 3 * held_out_share, 0)
        times = np.nan_to_num(np.asarray(labels.times), nan=-np.inf)
        start = np.quantile(times, share, weights=labels.weights, method="inverted_cdf")
        return float(min(start, times.max() - split.DAY))

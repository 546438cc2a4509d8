"""Fits the served calibration: its slope on validation rows, its level on what is steadier."""

import dataclasses

import numpy as np

from tfctr.calibration import Calibration
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.labels import Labels
from tfctr.dataset.rows import Rows
from tfctr.evaluation.review import Review, followed_level, nearest_expected
from tfctr.evaluation.validation import calibrate, half_of
from tfctr.features.census import hashes_of
from tfctr.recipe import Recipe
from tfctr.record import Calibrations
from tfctr.schema import Head
from tfctr.trained import TrainedModel
from tfctr.training.preparation import EncodedLog
from tfctr.training.trainer import Phase

_LEVEL_ROWS = 40_000
# A small refresh's clicks move the level half way if they are this many.
_HALF_TRUSTED_CLICKS = 200


@dataclasses.dataclass
class Calibrator:
    """For one head of a phase that has just ended.

    A warm start has an `earlier` model and a `review`.
    """

    phase: Phase
    rows: EncodedLog
    log: ClickLog
    recipe: Recipe
    head: Head
    earlier: TrainedModel | None = None
    review: Review | None = None

    def __post_init__(self) -> None:
        self._labels = self.log.valid.labels.tempered().of_all_traffic(self.recipe).given(self.head)
        self._recent: Rows | None = None

    def on_validation_rows(self, logits: np.ndarray) -> Calibrations:
        """Given those rows' logits of all heads."""
        everything, own = np.arange(len(self._labels)), logits[:, self.head.number]
        level = self._level(self._slope(logits, everything), own)

        def fitted_on(rows: np.ndarray) -> Calibration:
            slope = self._slope(logits, rows)
            return slope.at_level(level, own, self._labels.weights) if level else slope

        halves = half_of(hashes_of(self.log.valid, self.log.columns))
        first, second = (fitted_on(np.flatnonzero(halves != half)) for half in (0, 1))
        return self._with_positions(fitted_on(everything), first, second)

    def after_small_refresh(self) -> Calibrations:
        """Keeps the earlier slope."""
        assert self.earlier
        labels, served = self._labels, self.earlier.record.calibrations.of(self.head).served
        if self.review:
            expected = self._forecast()
            due = expected * labels.impression_count
            level = expected + due / (due + _HALF_TRUSTED_CLICKS) * (
                self.review.day.level - expected
            )
            level = self.review.day.level = labels.rate if self.review.level_has_shifted else level
            served = self.moved_to(level, served)
        return self._with_positions(served, served, served)

    def _with_positions(
        self, served: Calibration, first: Calibration, second: Calibration
    ) -> Calibrations:
        biases = self.phase.position_biases[:, self.head.number].tolist()
        return Calibrations(
            served, (first, second), dict(zip(self.log.positions, biases, strict=True))
        )

    def _forecast(self) -> float:
        """The rate that the earlier model predicts for the validation rows."""
        assert self.earlier
        rows = self.earlier.features.encode(self.log.valid)
        return self._labels.mean(self.earlier.given(rows, self.head))

    def _logits(self, rows: Rows) -> np.ndarray:
        return self.phase.logits(rows)[:, self.head.number]

    def for_next_period(self, calibration: Calibration) -> Calibration:
        """Counts and ages grow with each period, which must not move the level."""
        if not (self.rows.outlook and self.recipe.calibrate):
            return calibration
        weights = self._of_training(self.rows.outlook[0].labels).weights
        if not weights.any():
            return calibration
        stale, fresh = map(self._logits, self.rows.outlook)
        level = float(np.average(calibration(stale), weights=weights))
        return calibration.at_level(level, fresh, weights)

    def _of_training(self, labels: Labels) -> Labels:
        """Makes up for the non-clicks that were left out."""
        traffic = labels.tempered().with_non_clicks_times(1 / self.recipe.kept_negatives)
        return traffic.given(self.head)

    def mean_score(self, calibration: Calibration) -> float:
        """Over the recent training rows."""
        recent = self._recent_rows()
        return recent.labels.mean(calibration(self._logits(recent)))

    def moved_to(self, level: float, calibration: Calibration) -> Calibration:
        """With the offset that gives this `mean_score`."""
        recent = self._recent_rows()
        if not (self.recipe.calibrate and 0 < level < 1 and recent.labels.weights.any()):
            return calibration
        return calibration.at_level(level, self._logits(recent), recent.labels.weights)

    def _recent_rows(self) -> Rows:
        if self._recent is None:
            self._recent, self._recent_rate = self.rows.train.since(
                self.log.recent_from, _LEVEL_ROWS, self._of_training
            )
        return self._recent

    def _slope(self, logits: np.ndarray, rows: np.ndarray) -> Calibration:
        labels = self.log.valid.labels.take(rows)
        if self.earlier and self.recipe.calibrate and not labels.given(self.head).has_enough_clicks:
            return self.earlier.record.calibrations.of(self.head).served
        return calibrate(logits[rows], self.phase.position_biases, labels, self.recipe, self.head)[
            1
        ]

    def _level(self, slope: Calibration, logits: np.ndarray) -> float | None:
        """The click rate to predict for the validation rows, if not simply their own."""
        labels, review = self._labels, self.review
        if not (self.recipe.calibrate and labels.weights.any()):
            return None
        if self.log.recent_from is not None and len(self._recent_rows()) and self._recent_rate:
            # The latest rows' clicks are few and may be late. They only bound the level that suits
            # the recent rows, as a model that has overfitted those is off on new ones.
            modelled = labels.mean(self.moved_to(self._recent_rate, slope)(logits))
            slack = 1 + 2 / np.sqrt(max(labels.click_count, 1))
            level = nearest_expected(modelled, labels.rate, self._recent_rate, slack)
            of_the_day = self.log.overview.labels.given(self.head).rate
            return level * review.day.level / of_the_day if review and of_the_day else level
        if not (self.earlier and review):
            return None
        if review.level_has_shifted:
            return labels.rate
        return followed_level(labels.rate, self._forecast(), review.usual_level)

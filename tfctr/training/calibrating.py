"""Fits the served calibration: its slope on validation rows, its level on what is steadier."""

import dataclasses

import numpy as np

from tfctr.calibration import Calibration
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.rows import Rows
from tfctr.evaluation.review import Review, followed_level, nearest_expected
from tfctr.evaluation.validation import calibrate, half_of
from tfctr.features.census import hashes_of
from tfctr.recipe import Recipe
from tfctr.trained import TrainedModel
from tfctr.training.preparation import EncodedLog
from tfctr.training.trainer import Phase

_LEVEL_ROWS = 40_000
# A small refresh's clicks move the level half way if they are this many.
_HALF_TRUSTED_CLICKS = 200


@dataclasses.dataclass
class Calibrator:
    """For a phase that has just ended. A warm start has an `earlier` model and a `review`."""

    phase: Phase
    rows: EncodedLog
    log: ClickLog
    recipe: Recipe
    earlier: TrainedModel | None = None
    review: Review | None = None

    def __post_init__(self) -> None:
        self._labels = self.log.valid.labels.of_all_traffic(self.recipe)
        self._recent: Rows | None = None
        self._kept = self.recipe.negative_rate * self.recipe.presampled_negatives

    def on_validation_rows(self) -> tuple[Calibration, tuple[Calibration, Calibration], np.ndarray]:
        """The served calibration, those of `Calibrations.halves`, and the rows' logits."""
        logits, everything = self.phase.logits(self.rows.valid), np.arange(len(self._labels))
        level = self._level(self._slope(logits, everything), logits)

        def fitted_on(rows: np.ndarray) -> Calibration:
            slope = self._slope(logits, rows)
            return slope.at_level(level, logits, self._labels.weights) if level else slope

        halves = half_of(hashes_of(self.log.valid, self.log.columns))
        first, second = (fitted_on(np.flatnonzero(halves != half)) for half in (0, 1))
        return fitted_on(everything), (first, second), logits

    def after_small_refresh(self, forecast: np.ndarray) -> Calibration:
        """Keeps the earlier slope. `forecast` is the earlier model's scores of the rows."""
        assert self.earlier and self.review
        labels, served = self._labels, self.earlier.record.calibrations.served
        expected = labels.mean(forecast)
        trust = expected * len(labels) / (expected * len(labels) + _HALF_TRUSTED_CLICKS)
        level = expected + trust * (self.review.day.level - expected)
        level = self.review.day.level = labels.rate if self.review.level_has_shifted else level
        return self.moved_to(level, served)

    def for_next_period(self, calibration: Calibration) -> Calibration:
        """Counts and ages grow with each period, which must not move the level."""
        if not (self.rows.outlook and self.recipe.calibrate):
            return calibration
        stale, fresh = map(self.phase.logits, self.rows.outlook)
        weights = self._weights_of(self.rows.outlook[0])
        level = float(np.average(calibration(stale), weights=weights))
        return calibration.at_level(level, fresh, weights)

    def _weights_of(self, rows: Rows) -> np.ndarray:
        """Those of training rows, making up for the non-clicks that were left out."""
        return rows.labels.weights * np.where(rows.labels.clicks > 0, 1, 1 / self._kept)

    def mean_score(self, calibration: Calibration) -> float:
        """Over the recent training rows."""
        recent = self._recent_rows()
        return recent.labels.mean(calibration(self.phase.logits(recent)))

    def moved_to(self, level: float, calibration: Calibration) -> Calibration:
        """With the offset that gives this `mean_score`."""
        recent = self._recent_rows()
        if not (self.recipe.calibrate and 0 < level < 1):
            return calibration
        return calibration.at_level(level, self.phase.logits(recent), recent.labels.weights)

    def _recent_rows(self) -> Rows:
        if self._recent is None:
            rows, rate = self.rows.train.since(self.log.recent_from, _LEVEL_ROWS)
            self._recent = rows.but(labels=rows.labels.but(weights=self._weights_of(rows)))
            self._recent_rate = rate / (rate + (1 - rate) / self._kept)
        return self._recent

    def _slope(self, logits: np.ndarray, rows: np.ndarray) -> Calibration:
        labels = self.log.valid.labels.take(rows)
        if self.earlier and self.recipe.calibrate and not labels.has_enough_clicks:
            return self.earlier.record.calibrations.served
        return calibrate(logits[rows], self.phase.position_biases, labels, self.recipe)[1]

    def _level(self, slope: Calibration, logits: np.ndarray) -> float | None:
        """The click rate to predict for the validation rows, if not simply their own."""
        labels, review = self._labels, self.review
        if not self.recipe.calibrate:
            return None
        if self.log.recent_from is not None and len(self._recent_rows()) and self._recent_rate:
            # The latest rows' clicks are few and may be late. They only bound the level that suits
            # the recent rows, as a model that has overfitted those is off on new ones.
            modelled = labels.mean(self.moved_to(self._recent_rate, slope)(logits))
            slack = 1 + 2 / np.sqrt(labels.click_count)
            level = nearest_expected(modelled, labels.rate, self._recent_rate, slack)
            return level * review.day.level / self.log.overview.labels.rate if review else level
        if not (self.earlier and review):
            return None
        if review.level_has_shifted:
            return labels.rate
        predicted = labels.mean(self.earlier.score(self.log.valid))
        return followed_level(labels.rate, predicted, review.usual_level)

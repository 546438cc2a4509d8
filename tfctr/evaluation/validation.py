"""Judges logits on the validation rows, as they would be served: calibrated."""

import dataclasses

import numpy as np

from tfctr import metrics
from tfctr.calibration import Calibration, has_enough_clicks
from tfctr.config import Config
from tfctr.dataset.blocks import true_weights
from tfctr.dataset.rowstore import Rows


def calibrate(
    logits: np.ndarray, position_biases: np.ndarray, targets: Rows, config: Config
) -> tuple[Calibration, Calibration]:
    """Calibrations of the logits plus each row's position bias, and of the logits alone.

    The second is served: it holds the position fixed where predicted clicks match observed ones.
    """
    labels, weights = targets["labels"], true_weights(targets, config)
    placed = Calibration(offset=float(np.log(config.negative_rate * config.presampled_negatives)))
    shown = _with_positions(logits, position_biases, targets)
    if config.calibrate and has_enough_clicks(labels[weights > 0]):
        placed = placed.refitted(shown, labels, weights)
    if not len(position_biases) or not len(labels):
        return placed, placed
    return placed, placed.refitted(logits, placed(shown), weights, scale=False)


def steady_level(
    logits: np.ndarray, position_biases: np.ndarray, targets: Rows, config: Config, recent: float
) -> float:
    """The click rate to predict for a log's latest rows: the middle one of three opinions.

    Their own rate is wrong where clicks are late or few. The uncalibrated model's is wrong where
    it has overfitted. The `recent` rate is wrong where the mix of traffic has changed.
    """
    weights = true_weights(targets, config)
    raw = calibrate(logits, position_biases, targets, config.updated(calibrate=False))[1]
    own, modelled = (np.average(v, weights=weights) for v in (targets["labels"], raw(logits)))
    return float(np.median([own, modelled, recent]))


def half_of(row_hashes: np.ndarray) -> np.ndarray:
    """0 or 1 for each row, the same in every run."""
    return (row_hashes >> np.uint64(63)).astype(np.intp)


def _with_positions(logits: np.ndarray, position_biases: np.ndarray, targets: Rows) -> np.ndarray:
    return logits + position_biases[targets["positions"]] if len(position_biases) else logits


@dataclasses.dataclass(frozen=True)
class Verdict:
    log_loss: float
    auc: float

    def cost(self, config: Config) -> float:
        """What training lowers."""
        return -self.auc if config.monitor == "auc" else self.log_loss


def judge(
    logits: np.ndarray, position_biases: np.ndarray, targets: Rows, config: Config
) -> Verdict:
    placed, _ = calibrate(logits, position_biases, targets, config)
    shown = _with_positions(logits, position_biases, targets)
    labels, weights = targets["labels"], true_weights(targets, config)
    return Verdict(
        metrics.log_loss(labels, placed(shown), weights), metrics.auc(labels, shown, weights)
    )

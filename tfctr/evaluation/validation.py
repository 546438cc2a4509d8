"""Judges logits on the validation rows, as they would be served: calibrated."""

import numpy as np

from tfctr.calibration import Calibration
from tfctr.config import Config
from tfctr.dataset.rows import Labels


def calibrate(
    logits: np.ndarray, position_biases: np.ndarray, labels: Labels, config: Config
) -> tuple[Calibration, Calibration]:
    """Calibrations of the logits plus each row's position bias, and of the logits alone.

    The second is served: it holds the position fixed where predicted clicks match observed ones.
    """
    labels, shown = labels.of_all_traffic(config), labels.placed(logits, position_biases)
    placed = Calibration(offset=float(np.log(config.negative_rate * config.presampled_negatives)))
    if config.calibrate and labels.has_enough_clicks:
        placed = placed.refitted(shown, labels.clicks, labels.weights)
    if not len(position_biases) or not len(labels):
        return placed, placed
    return placed, placed.refitted(logits, placed(shown), labels.weights, scale=False)


def half_of(row_hashes: np.ndarray) -> np.ndarray:
    """0 or 1 for each row, the same in every run."""
    return (row_hashes >> np.uint64(63)).astype(np.intp)


def judge(
    logits: np.ndarray, position_biases: np.ndarray, labels: Labels, config: Config
) -> tuple[float, float]:
    """The log loss and the AUC."""
    placed, _ = calibrate(logits, position_biases, labels, config)
    labels, shown = labels.of_all_traffic(config), labels.placed(logits, position_biases)
    return labels.log_loss(placed(shown)), labels.auc(shown)

"""Judges logits on the validation rows, as they would be served: calibrated."""

import numpy as np

from tfctr.calibration import Calibration
from tfctr.config import Config
from tfctr.dataset.labels import Labels
from tfctr.schema import Head

_DISPERSIONS = np.geomspace(1e-8, 1, 33)


def calibrate(
    logits: np.ndarray, position_biases: np.ndarray, labels: Labels, config: Config, head: Head
) -> tuple[Calibration, Calibration]:
    """A head's calibrations of its logits plus each row's position bias, and of the logits alone.

    The second is served: it holds the position fixed where predicted clicks match observed ones.
    """
    shown = labels.placed(logits, position_biases)[:, head.number]
    labels = labels.of_all_traffic(config).given(head)
    placed = Calibration(offset=0.0 if head.number else float(np.log(config.kept_negatives)))
    if config.calibrate and labels.has_enough_clicks:
        placed = placed.refitted(shown, labels.clicks, labels.weights)
        if config.impressions:
            placed = placed.refitted(shown, labels.clicks, _evidence(labels, placed(shown)))
            # Large rows may differ from small ones, and the level is that of the impressions.
            placed = placed.refitted(shown, labels.clicks, labels.tempered().weights, scale=False)
    if not len(position_biases) or not labels.weights.any():
        return placed, placed
    own = logits[:, head.number]
    return placed, placed.refitted(own, placed(shown), labels.weights, scale=False)


def _evidence(labels: Labels, scores: np.ndarray) -> np.ndarray:
    """The weights of counts, less what a row's impressions repeat of each other.

    They share whatever the model doesn't know of the row, so a huge row is worth only so much.
    How much is the correlation at which the errors are as large as expected (Williams 1982).
    """
    sizes = np.asarray(labels.impressions, np.float64)
    errors = sizes * (labels.clicks - scores) ** 2 / np.maximum(scores * (1 - scores), 1e-12)
    for correlation in _DISPERSIONS:
        repeats = 1 + correlation * np.maximum(sizes - 1, 0)
        if (errors / repeats).sum() <= np.count_nonzero(sizes):
            break
    return labels.weights / repeats


def half_of(row_hashes: np.ndarray) -> np.ndarray:
    """0 or 1 for each row, the same in every run."""
    return (row_hashes >> np.uint64(63)).astype(np.intp)


def judge(
    logits: np.ndarray, position_biases: np.ndarray, labels: Labels, config: Config, head: Head
) -> tuple[float, float]:
    """A head's part of the log loss over all rows, and the AUC of its own logit."""
    placed, _ = calibrate(logits, position_biases, labels, config, head)
    shown = labels.placed(logits, position_biases)[:, head.number]
    traffic = labels.of_all_traffic(config)
    own = traffic.given(head)
    share = own.weights.sum() / traffic.weights.sum() if head.number else 1
    return own.log_loss(placed(shown)) * float(share), own.auc(shown)

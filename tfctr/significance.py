"""How far chance alone moves a count of clicks, a share or an AUC."""

import math

import numpy as np
from numpy.typing import ArrayLike


def count_surprise(observed: ArrayLike, expected: ArrayLike, clicks: np.ndarray) -> np.ndarray:
    """By how many standard errors weighted clicks exceed those expected, even where both are few.

    `clicks` is each row's label times its weight, which tells how much one click counts for.
    """
    one_click = clicks @ clicks / clicks.sum() if clicks.any() else 1.0
    seen, due = (np.maximum(np.divide(count, one_click), 1e-9) for count in (observed, expected))
    deviance = 2 * (seen * np.log(seen / due) - (seen - due))
    return np.sign(seen - due) * np.sqrt(np.maximum(deviance, 0))


def share_error(*rows: int) -> float:
    """The largest standard error of a share of this many rows, or of the gap between several."""
    return math.sqrt(sum(0.25 / max(count, 1) for count in rows))


def auc_error(rows: int, clicks: int) -> float:
    """The standard error of an AUC near one half, which bounds any other's."""
    return math.sqrt((rows + 1) / (12 * max(clicks * (rows - clicks), 1)))

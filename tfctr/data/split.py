"""Chooses the validation rows of a log."""

import numpy as np

from tfctr.config import Config
from tfctr.errors import InputError


def validation_size(rows: int, config: Config) -> int:
    return max(min(round(rows * config.validation_share), config.validation_rows), 2)


def random_rows(labels: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """A mask of about `size` rows with the log's click rate, and both classes on each side."""
    mask = np.zeros(len(labels), bool)
    for label in (False, True):
        rows = np.flatnonzero(labels == label)
        share = round(size * len(rows) / len(labels))
        mask[random.choice(rows, min(max(share, 1), len(rows) - 1), replace=False)] = True
    return mask


def latest_rows(times: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """A mask of the `size` latest rows. Ties are drawn by lot; rows with no time come first."""
    times = np.nan_to_num(times, copy=False, nan=-np.finfo(float).max)
    threshold = np.partition(times, -size)[-size]
    mask = times > threshold
    mask[random.choice(np.flatnonzero(times == threshold), size - mask.sum(), replace=False)] = True
    return mask


def at_most(mask: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """The mask, thinned at random to `size` rows."""
    if mask.sum() <= size:
        return mask
    thinned = np.zeros_like(mask)
    thinned[random.choice(np.flatnonzero(mask), size, replace=False)] = True
    return thinned


def has_both_classes(labels: np.ndarray, each: int = 1) -> bool:
    return each <= int(np.count_nonzero(labels)) <= len(labels) - each


def require_both_classes(labels: np.ndarray, rows: str, remedy: str, each: int = 1) -> None:
    if not has_both_classes(labels, each):
        clicks = np.count_nonzero(labels)
        raise InputError(
            f"{rows} hold {clicks:,} clicks and {len(labels) - clicks:,} non-clicks, but both "
            f"classes are needed, at least {each} of each. {remedy}"
        )

"""What a column is good for, judged on a sample of the training rows."""

import re

import numpy as np
import pandas as pd

from tfctr import metrics

_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "key", "code", "zip", "zipcode", "postcode", "sku"}
# Stems that are commonly run together with "id", as in "userid".
_JOINED_ID = re.compile(r"(user|item|ad|app|site|\w{4,}(?<![alpqv])(?<![oiu][dlmpqv])(?<!br))id")
_FEW_VALUES = 24
_SIGNIFICANT = 4.0
_GIVEAWAY_AUC = 0.995


def is_named_as_id(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    return bool(words) and (words[-1] in _ID_WORDS or bool(_JOINED_ID.fullmatch(words[-1])))


def holds_ids(name: str, numbers: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a column of whole numbers names things, rather than counts or measures them."""
    if is_named_as_id(name):
        return True
    present = np.isfinite(numbers)
    _, value_of_row, counts = np.unique(numbers[present], return_inverse=True, return_counts=True)
    if len(counts) <= _FEW_VALUES:
        # Either way each value gets a row. What differs is where an unseen value goes.
        return not _tails_off(counts)
    if counts.mean() < 3 and counts.max() < 0.002 * counts.sum():
        return False
    clicks = np.bincount(value_of_row, labels[present])
    band = np.unique((np.cumsum(counts) - counts) * 16 // counts.sum(), return_inverse=True)[1]
    own_effect = _scatter(clicks, counts, _neighbours(counts, band))
    band_effect = _scatter(np.bincount(band, clicks), np.bincount(band, counts), np.zeros(1, int))
    if own_effect > _SIGNIFICANT and own_effect > band_effect / 4:
        return True
    return band_effect < _SIGNIFICANT and _is_jagged(counts)


def _neighbours(counts: np.ndarray, band: np.ndarray) -> np.ndarray:
    """Groups of a few adjacent values, within which a quantity's click rate is nearly level."""
    size = max(2, len(counts) // 200)
    return np.unique(band * len(counts) + np.arange(len(counts)) // size, return_inverse=True)[1]


def _scatter(clicks: np.ndarray, counts: np.ndarray, group: np.ndarray) -> float:
    """By how many standard errors click rates differ within groups more than chance explains."""
    group = np.broadcast_to(group, counts.shape)
    rate = (np.bincount(group, clicks) / np.bincount(group, counts))[group]
    variance = counts * rate * (1 - rate)
    # A value that expects a fraction of a click says little, and its chi-square is wild.
    usable = variance > 0.3
    freedom = (1 - counts / np.bincount(group, counts)[group])[usable].sum()
    chi_square = ((clicks - counts * rate)[usable] ** 2 / variance[usable]).sum()
    return float((chi_square - freedom) / np.sqrt(2 * freedom)) if freedom >= 1 else 0.0


def _tails_off(counts: np.ndarray) -> bool:
    """Whether larger values are ever rarer, as counts are."""
    tail = counts[1:]
    return len(tail) > 3 and bool(np.all(np.diff(tail) <= 3 * np.sqrt(tail[:-1])))


def _is_jagged(counts: np.ndarray) -> bool:
    """Whether adjacent values differ in frequency as unrelated things do."""
    together = counts[1:] + counts[:-1]
    apart = (np.diff(counts) ** 2 / together > 9)[together >= 12]
    return len(apart) > 0 and apart.mean() > 0.25


def is_row_id(name: str, codes: np.ndarray, numbers: np.ndarray | None) -> bool:
    """Whether a column of text, or of these whole numbers, only tells the rows apart."""
    if len(codes) < 20 or np.bincount(codes).max() > 1:
        return False
    if numbers is None or is_named_as_id(name):
        return True
    steps = np.diff(numbers)
    return bool(np.all(steps > 0) or np.all(steps < 0)) or _is_dense_range(numbers)


def _is_dense_range(numbers: np.ndarray) -> bool:
    return bool(np.ptp(numbers) < 20 * len(numbers))


def gives_label_away(codes: np.ndarray, numbers: np.ndarray | None, labels: np.ndarray) -> bool:
    """Whether this column alone all but perfectly tells clicks from non-clicks."""
    if min(labels.sum(), len(labels) - labels.sum()) < 10:
        return False
    if numbers is not None:
        ranks = np.nan_to_num(numbers, nan=-np.finfo(float).max)
        if abs(metrics.auc(labels, ranks) - 0.5) > _GIVEAWAY_AUC - 0.5:
            return True
    # Each half of each class is scored by the other half's click rates.
    half = pd.Series(labels).groupby(labels).cumcount().to_numpy() % 2
    size = int(codes.max()) + 1
    cell = half * size + codes
    clicks = np.bincount(cell, labels, 2 * size).reshape(2, size)
    shown = np.bincount(cell, minlength=2 * size).reshape(2, size)
    rates = (clicks + labels.mean()) / (shown + 1)
    return metrics.auc(labels, rates[1 - half, codes]) > _GIVEAWAY_AUC

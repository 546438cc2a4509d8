"""What a column is good for, judged on a sample of the training rows."""

import numpy as np
import pandas as pd

from tfctr import metrics
from tfctr.columns.names import is_named_as_id
from tfctr.schema import Column

_FEW_VALUES = 24
_SIGNIFICANT = 4.0
_LARGE_SHARE = 0.02
_GIVEAWAY_AUC = 0.995
# Real logs are untidy: a few purchases have lost their click.
STRAY_SHARE = 0.02
_TELLING_SHARE = 0.01
_NO_LUCK = np.log(1e-7)


def holds_ids(name: str, numbers: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a column of whole numbers names things, rather than counts or measures them."""
    if is_named_as_id(name):
        return True
    present = np.isfinite(numbers)
    values, value_of_row, counts = np.unique(
        numbers[present], return_inverse=True, return_counts=True
    )
    if len(counts) <= _FEW_VALUES:
        # So few values each get a row, as ids or as buckets. Only a count has a sensible place for
        # an unseen, larger one.
        return not (_tails_off(counts) and values[0] <= 1)
    if counts.mean() < 3 and counts.max() < 0.002 * counts.sum():
        return False
    clicks = np.bincount(value_of_row, labels[present])
    band = np.unique((np.cumsum(counts) - counts) * 16 // counts.sum(), return_inverse=True)[1]
    own_effect, own_share = _scatter(clicks, counts, _neighbours(counts, band))
    band_effect, _ = _scatter(
        np.bincount(band, clicks), np.bincount(band, counts), np.zeros(1, int)
    )
    # Ids numbered by age or popularity show a trend too, but differ from their neighbours.
    if own_effect > _SIGNIFICANT and (own_effect > band_effect / 4 or own_share > _LARGE_SHARE):
        return True
    return band_effect < _SIGNIFICANT and _is_jagged(counts)


def may_be_either(column: Column, numbers: np.ndarray, are_counts: bool = False) -> bool:
    """Whether whole numbers that `holds_ids` has judged could as well be the other kind."""
    counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)[1]
    if len(counts) <= _FEW_VALUES or is_named_as_id(column.name):
        return False
    # Rows of many impressions can tell each recurring value's own rate.
    if are_counts and counts.mean() > _FEW_VALUES:
        return True
    return column.kind == "categorical" or bool(_is_jagged(counts))


def _neighbours(counts: np.ndarray, band: np.ndarray) -> np.ndarray:
    """Groups of a few adjacent values, within which a quantity's click rate is nearly level."""
    size = max(2, len(counts) // 200)
    return np.unique(band * len(counts) + np.arange(len(counts)) // size, return_inverse=True)[1]


def _scatter(clicks: np.ndarray, counts: np.ndarray, group: np.ndarray) -> tuple[float, float]:
    """How far click rates differ within groups beyond chance.

    Returns that in standard errors, and as a share of the labels' variance.
    """
    group = np.broadcast_to(group, counts.shape)
    rate = (np.bincount(group, clicks) / np.bincount(group, counts))[group]
    variance = counts * rate * (1 - rate)
    # A value that expects a fraction of a click says little, and its chi-square is wild.
    usable = variance > 0.3
    freedom = (1 - counts / np.bincount(group, counts)[group])[usable].sum()
    chi_square = ((clicks - counts * rate)[usable] ** 2 / variance[usable]).sum()
    excess = float(chi_square - freedom) if freedom >= 1 else 0.0
    return excess / np.sqrt(2 * max(freedom, 1)), excess / counts.sum()


def _tails_off(counts: np.ndarray) -> bool:
    """Whether larger values are ever rarer, as counts are."""
    tail = counts[1:]
    return len(tail) > 3 and bool(np.all(np.diff(tail) <= 3 * np.sqrt(tail[:-1])))


def _is_jagged(counts: np.ndarray) -> bool:
    """Whether adjacent values differ in frequency as unrelated things do."""
    together = counts[1:] + counts[:-1]
    apart = (np.diff(counts) ** 2 / together > 9)[together >= 12]
    return len(apart) > 0 and apart.mean() > 0.25


def could_be_id(column: Column) -> bool:
    return column.kind == "categorical" or (column.kind == "numeric" and column.whole)


def coincidence(codes: np.ndarray) -> float:
    """How likely two rows are to hold the same value."""
    counts = np.bincount(codes).astype(np.float64)
    return float(counts @ (counts - 1) / max(len(codes) * (len(codes) - 1), 1))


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


def solo_auc(codes: np.ndarray, numbers: np.ndarray | None, labels: np.ndarray) -> float:
    """How well a column alone tells clicks from non-clicks, by its size or as an id."""
    # Each half of each class is scored by the other half's click rates.
    clicked = labels > 0
    half = (np.where(clicked, np.cumsum(clicked), np.cumsum(~clicked)) - 1) % 2
    size = int(codes.max()) + 1
    cell = half * size + codes
    clicks = np.bincount(cell, labels, 2 * size).reshape(2, size)
    shown = np.bincount(cell, minlength=2 * size).reshape(2, size)
    rates = (clicks + labels.mean()) / (shown + 1)
    as_id = metrics.auc(labels, rates[1 - half, codes])
    if numbers is None:
        return as_id
    ranks = np.nan_to_num(numbers, nan=-np.finfo(float).max)
    return max(as_id, 0.5 + abs(metrics.auc(labels, ranks) - 0.5))


def gives_label_away(
    codes: np.ndarray, auc: float, labels: np.ndarray, weights: np.ndarray
) -> bool:
    """Whether a column with this `solo_auc` tells all clicks, or has values that mean a click."""
    if min(labels.sum(), len(labels) - labels.sum()) < 10:
        return False
    terms = labels, weights * labels, weights * (1 - labels)
    by_value = np.stack([np.bincount(codes, term) for term in terms])
    # A column that is recorded after the click has only a value or two without one, such as 0 and
    # missing.
    resting = np.cumsum(by_value[:, np.argsort(-by_value[2])[:3]], axis=1)
    suspects = [by_value.sum(axis=1, keepdims=True) - resting]
    if np.count_nonzero(by_value.any(axis=0)) <= _FEW_VALUES:
        # A column that varies without a click may have a rare value, such as a page that autoplays.
        suspects.append(by_value[:, by_value[1] >= _TELLING_SHARE * by_value[1].sum()])
    rows, clicks, misses = np.concatenate(suspects, axis=1)
    is_certain = misses <= STRAY_SHARE * (1 - np.average(labels, weights=weights)) * clicks
    return auc > _GIVEAWAY_AUC or bool(any(is_certain & (rows * np.log(labels.mean()) < _NO_LUCK)))


def follows_from_counts(numbers: np.ndarray, rates: np.ndarray) -> bool:
    """Whether a column is the click rate again or, like a cost, is 0 just where the clicks are."""
    numbers, has_clicks = np.nan_to_num(numbers), rates > 0
    rarer = min(has_clicks.sum(), (~has_clicks).sum())
    if rarer >= _FEW_VALUES and np.sum((numbers != 0) != has_clicks) <= STRAY_SHARE * rarer:
        return True
    ranks = pd.DataFrame({"own": numbers, "rates": rates})[has_clicks]
    return len(ranks) >= _FEW_VALUES and bool(ranks.corr("spearman").iloc[0, 1] > _GIVEAWAY_AUC)

"""Chooses among a log's rows: those that validate, and those whose clicks are still to come."""

import numpy as np

from tfctr.config import Config
from tfctr.dataset.labels import Labels
from tfctr.errors import InputError
from tfctr.significance import count_surprise

DAY = 86_400
_CUTS = 200
# Where clicks are few, more of the log validates.
_WANTED_CLICKS, _LARGEST_SHARE = 120, 0.25
# In standard errors. The best of many cuts is judged, so chance reaches far.
_SURPRISING = 4.5


def totals(outcomes: np.ndarray) -> list[int]:
    """The clicks and the non-clicks among `Spool.outcomes`."""
    return [round(float(own.sum(dtype=np.float64))) for own in outcomes.T]


def validation_size(outcomes: np.ndarray, config: Config) -> int:
    share, rarer = config.validation_share, min(totals(outcomes))
    if config.search:
        share = max(share, min(_WANTED_CLICKS / rarer, _LARGEST_SHARE))
    return max(min(round(len(outcomes) * share), config.validation_rows), 2)


def random_rows(among: np.ndarray, lots: np.ndarray, kinds: np.ndarray, size: int) -> np.ndarray:
    """A mask of about `size` rows with the lowest lots, and both kinds of row in proportion."""
    mask = np.zeros_like(among)
    for kind in among & kinds, among & ~kinds:
        if (count := int(kind.sum())) > 1:
            last = min(max(round(size * count / int(among.sum())), 1), count - 1) - 1
            mask |= kind & (lots <= np.partition(lots[kind], last)[last])
    return mask


def latest_rows(among: np.ndarray, lots: np.ndarray, times: np.ndarray, size: int) -> np.ndarray:
    """A mask of the `size` latest rows. Ties go by lot; rows with no time come first."""
    times = np.nan_to_num(times, nan=-np.finfo(float).max)
    threshold = np.partition(times[among], -size)[-size]
    mask, tied = among & (times > threshold), among & (times == threshold)
    last = size - np.count_nonzero(mask) - 1
    return mask | tied & (lots <= np.partition(lots[tied], last)[last])


def late_from(labels: Labels) -> float:
    """The time from which these rows plainly lack clicks that have yet to arrive, or infinity.

    That is an end with far fewer clicks than the rows before it, and than the same hours of the
    day before. An end of over a day or a quarter of the rows must have almost none.
    """
    timed = labels.in_time_order()[0]
    times, weights, clicks = timed.times, timed.weights, timed.click_weights
    assert times is not None
    if not clicks.any():
        return np.inf
    shown, clicked = (np.concatenate([[0], np.cumsum(a, dtype=float)]) for a in (weights, clicks))
    marks = np.searchsorted(shown, shown[-1] * np.arange(_CUTS // 10, _CUTS) / _CUTS)
    cuts = np.unique(np.searchsorted(times, times[np.minimum(marks, len(times) - 1)]))
    cuts = cuts[shown[cuts] > 0]

    def rate(start: np.ndarray | int, stop: np.ndarray | int) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return (clicked[stop] - clicked[start]) / (shown[stop] - shown[start])

    tail = shown[-1] - shown[cuts]
    just_before = rate(np.searchsorted(shown, shown[cuts] - np.maximum(tail, shown[-1] / 20)), cuts)
    is_short = (times[-1] - times[cuts] <= DAY) & (tail <= shown[-1] / 4)
    yesterday = rate(*(np.searchsorted(times, t - DAY) for t in (times[cuts], times[-1] + 1e-3)))
    usual = np.fmin(np.fmin(rate(0, cuts), just_before), np.where(is_short, yesterday, np.nan))
    observed, expected = clicked[-1] - clicked[cuts], usual * tail
    surprise = count_surprise(observed, expected, clicks)
    lacking = (observed < np.where(is_short, 0.7, 0.1) * expected) & (surprise < -_SURPRISING)
    return times[cuts[lacking][np.argmin(surprise[lacking])]] if lacking.any() else np.inf


def at_most(mask: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """The mask, thinned at random to `size` rows."""
    if mask.sum() <= size:
        return mask
    thinned = np.zeros_like(mask)
    thinned[random.choice(np.flatnonzero(mask), size, replace=False)] = True
    return thinned


def with_fewer_negatives(
    mask: np.ndarray, labels: np.ndarray, rate: float, random: np.random.Generator
) -> np.ndarray:
    negatives = mask & ~labels
    return mask & labels | at_most(negatives, max(round(negatives.sum() * rate), 1), random)


def has_both_classes(outcomes: np.ndarray, each: int = 1) -> bool:
    return min(totals(outcomes)) >= each


def require_both_classes(outcomes: np.ndarray, rows: str, remedy: str, each: int = 1) -> None:
    if not has_both_classes(outcomes, each):
        clicks, others = totals(outcomes)
        raise InputError(
            f"{rows} hold {clicks:,} clicks and {others:,} non-clicks, but both "
            f"classes are needed, at least {each} of each. {remedy}"
        )

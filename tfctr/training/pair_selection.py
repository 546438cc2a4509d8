"""Finds the ids and id pairs whose click rates explain what a trained model gets wrong."""

import itertools

import numpy as np
import pandas as pd

from tfctr.dataset.rows import Rows, joined
from tfctr.features.crosses import joint_keys
from tfctr.features.rates import RATE_BUCKETS, rate_buckets
from tfctr.metrics import logit, sigmoid
from tfctr.training.preparation import EncodedLog

_MOST_FIELDS = 24
_MOST_PAIRS = 16
_JUDGED_ROWS = 60_000
# In standard errors. The pairs are judged on the rows that chose them, so luck must be ruled out.
_SIGNIFICANT = 5.0
# A short step leaves something for similar pairs to explain, and the network can use them all.
_STEP = 0.5


def useful_pairs(rows: EncodedLog, ctr: np.ndarray) -> list[tuple[str, ...]]:
    """Boosts the validation rows' predictions with one pair's rate buckets at a time."""
    judged, features = slice(None, None, -(-len(ctr) // _JUDGED_ROWS)), rows.features
    train, valid = (
        own.but(ids=np.asfortranarray(own.ids))
        for own in (joined(list(rows.train)), rows.valid.take(judged))
    )
    labels = valid.labels.clicks
    logits = logit(ctr[judged])
    center = float(logit(train.labels.clicks.mean()))

    def keys(sources: tuple[str, ...], own: Rows) -> np.ndarray:
        return joint_keys(*(features.ids_of(sources[end], own) for end in (0, -1)))

    def buckets(sources: tuple[str, ...]) -> np.ndarray:
        codes, distinct = pd.factorize(keys(sources, valid))
        # Keys that validation lacks fall into the spare bin 0.
        bins = pd.Index(distinct).get_indexer(keys(sources, train)) + 1
        counts = np.bincount(bins, minlength=len(distinct) + 1)[1:]
        clicks = np.bincount(bins, train.labels.clicks, len(distinct) + 1)[1:]
        return rate_buckets(counts, clicks, center)[codes]

    def variety(field: str) -> int:
        return len(pd.unique(features.ids_of(field, valid)))

    joinable = [field.name for field in features.fields if field.is_joinable]
    fields = sorted(joinable, key=variety, reverse=True)[:_MOST_FIELDS]
    singles = [(field,) for field in fields]
    candidates = {pair: buckets(pair) for pair in [*singles, *itertools.combinations(fields, 2)]}
    chosen: list[tuple[str, ...]] = []
    while candidates and len(chosen) < _MOST_PAIRS:
        predicted = sigmoid(logits)
        errors, curvature = labels - predicted, predicted * (1 - predicted)
        steps = {pair: _newton_step(own, errors, curvature) for pair, own in candidates.items()}
        best = max(steps, key=lambda pair: steps[pair][0])
        significance, shifts = steps[best]
        if significance < _SIGNIFICANT:
            break
        chosen.append(best)
        logits = logits + _STEP * shifts[candidates.pop(best)]
        candidates = {pair: own for pair, own in candidates.items() if steps[pair][0] > 0}
    return chosen


def _newton_step(
    buckets: np.ndarray, errors: np.ndarray, curvature: np.ndarray
) -> tuple[float, np.ndarray]:
    """A shift for each bucket, after how far beyond chance those would lower the loss."""
    slopes = np.bincount(buckets, errors, RATE_BUCKETS)
    curvatures = np.bincount(buckets, curvature, RATE_BUCKETS) + 2
    by_chance = np.bincount(buckets, errors**2, RATE_BUCKETS) / curvatures
    gain = (slopes**2 / curvatures - by_chance).sum()
    return float(gain / np.sqrt(2 * by_chance @ by_chance + 4)), slopes / curvatures

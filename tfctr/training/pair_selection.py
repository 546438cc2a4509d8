"""Finds the pairs of fields whose click rates explain what the fields can't, each on its own."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfctr.dataset.blocks import determines
from tfctr.dataset.labels import Labels
from tfctr.features.clicks import RATE_BUCKETS, rate_buckets
from tfctr.metrics import logit, sigmoid

_MOST_FIELDS = 16
_SWEEPS = 4
_PRIOR_CURVATURE = 4.0
# A short step leaves something for similar pairs to explain, and the network can use them all.
_STEP = 0.5


def useful_pairs(
    keys: Mapping[str, np.ndarray], names: Sequence[str], train: Labels, valid: Labels, most: int
) -> list[tuple[str, str]]:
    """Boosts an additive model's predictions with one pair's rate buckets at a time.

    Args:
        keys: Each field's key in each training row, and then in each validation row.
        names: The fields that may be paired. The additive model has the others too.
    """
    codes = {name: pd.factorize(own)[0] for name, own in keys.items()}
    sizes = {name: int(own.max()) + 1 for name, own in codes.items()}
    train, valid = (own.but(weights=own.weights / own.weights.mean()) for own in (train, valid))
    logits = _additive_logits(list(codes.values()), train)[len(train) :]

    def buckets(first: str, second: str) -> np.ndarray | None:
        pairs, distinct = pd.factorize(codes[first] * sizes[second] + codes[second])
        # Where one field determines the other, as an ad does its campaign, the pair says nothing
        # new.
        if determines(len(distinct), sizes[first]):
            return None
        learned, judged = np.split(pairs, [len(train)])
        shown, clicked = (
            np.bincount(learned, term, len(distinct))[judged]
            for term in (train.weights, train.click_weights)
        )
        return rate_buckets(shown, clicked, float(logit(train.rate)))

    fields = sorted(names, key=lambda name: (-sizes[name], name))[:_MOST_FIELDS]
    pairs = itertools.combinations(fields, 2)
    candidates = {pair: own for pair in pairs if (own := buckets(*pair)) is not None}
    chosen: list[tuple[str, str]] = []
    # In standard errors: about as far as the luckiest of so many useless pairs gets.
    by_luck = np.sqrt(2 * np.log(len(candidates) + 10))
    while candidates and len(chosen) < most:
        errors, curvature = _derivatives(logits, valid)
        steps = {pair: _newton_step(own, errors, curvature) for pair, own in candidates.items()}
        best = max(steps, key=lambda pair: steps[pair][0])
        significance, shifts = steps[best]
        if significance < by_luck:
            break
        chosen.append(best)
        logits = logits + _STEP * shifts[candidates.pop(best)]
        candidates = {pair: own for pair, own in candidates.items() if steps[pair][0] > 0}
    return chosen


def _derivatives(logits: np.ndarray, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    predicted = sigmoid(logits)
    return labels.weights * (labels.clicks - predicted), labels.weights * predicted * (
        1 - predicted
    )


def _additive_logits(fields: list[np.ndarray], train: Labels) -> np.ndarray:
    """Of all rows, by a logistic regression that is fitted to the first ones a field at a time."""
    logits, rows = np.full(len(fields[0]), logit(train.rate)), slice(len(train))
    effects = [np.zeros(codes.max() + 1) for codes in fields]
    for _, (codes, own) in itertools.product(range(_SWEEPS), zip(fields, effects, strict=True)):
        slopes, curvatures = (
            np.bincount(codes[rows], term, len(own)) for term in _derivatives(logits[rows], train)
        )
        steps = ((slopes - _PRIOR_CURVATURE * own) / (curvatures + _PRIOR_CURVATURE)).clip(-1, 1)
        own += steps
        logits += steps[codes]
    return logits


def _newton_step(
    buckets: np.ndarray, errors: np.ndarray, curvature: np.ndarray
) -> tuple[float, np.ndarray]:
    """A shift for each bucket, after how far beyond chance those would lower the loss."""
    slopes = np.bincount(buckets, errors, RATE_BUCKETS)
    curvatures = np.bincount(buckets, curvature, RATE_BUCKETS) + 2
    by_chance = np.bincount(buckets, errors**2, RATE_BUCKETS) / curvatures
    gain = (slopes**2 / curvatures - by_chance).sum()
    return float(gain / np.sqrt(2 * by_chance @ by_chance + 4)), slopes / curvatures

"""Exact metrics of predicted click rates. Labels are 0 or 1; weights default to 1."""

import numpy as np
from numpy.typing import ArrayLike

_SMALLEST_PROBABILITY = 1e-7


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def logit(probability: ArrayLike) -> np.ndarray:
    clipped = _clip(probability)
    return np.log(clipped) - np.log1p(-clipped)


def auc(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The chance that a click outscores a non-click, ties counting half. NaN with one class."""
    return grouped_auc(labels, scores, None, weights)


def grouped_auc(
    labels: ArrayLike, scores: ArrayLike, groups: ArrayLike | None, weights: ArrayLike | None = None
) -> float:
    """The mean AUC within groups that have both classes, weighted by the groups' sizes."""
    clicked, weight = _prepare(labels, weights)
    scores = np.asarray(scores).ravel()
    if not len(scores):
        return float("nan")
    order = np.argsort(scores) if groups is None else np.lexsort((scores, np.asarray(groups)))
    new_group = np.arange(len(order)) == 0 if groups is None else _changes(np.take(groups, order))
    ties = np.flatnonzero(new_group | _changes(scores[order]))
    clicks = np.add.reduceat((weight * clicked)[order], ties)
    misses = np.add.reduceat((weight * ~clicked)[order], ties)

    starts = np.flatnonzero(new_group[ties])
    group_clicks, group_misses = np.add.reduceat(clicks, starts), np.add.reduceat(misses, starts)
    misses_before_group = np.cumsum(group_misses) - group_misses
    wins = np.add.reduceat(clicks * (np.cumsum(misses) - misses / 2), starts)
    wins -= group_clicks * misses_before_group
    pairs = group_clicks * group_misses
    both = pairs > 0
    if not both.any():
        return float("nan")
    return float(np.average(wins[both] / pairs[both], weights=(group_clicks + group_misses)[both]))


def row_losses(labels: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """Each row's cross-entropy."""
    probability = _clip(scores).ravel()
    return -np.log(np.where(np.asarray(labels).ravel() > 0, probability, 1 - probability))


def log_loss(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    return float(np.average(row_losses(labels, scores), weights=_prepare(labels, weights)[1]))


def summarize(
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> dict[str, float]:
    """Every headline metric. One that the rows leave undefined is NaN."""
    clicked, weight = _prepare(labels, weights)
    if not weight.any():
        weight = np.full(len(weight), np.nan)
    observed = float(np.average(clicked, weights=weight))
    predicted = float(np.average(np.ravel(scores), weights=weight))
    loss = log_loss(clicked, scores, weight)
    entropy = log_loss([1, 0], [observed, observed], [observed, 1 - observed])
    summary = {
        "rows": len(clicked),
        "clicks": int(clicked.sum()),
        "auc": auc(clicked, scores, weight),
        "log_loss": loss,
        "normalized_entropy": loss / entropy if 0 < observed < 1 else float("nan"),
        "predicted_over_observed": predicted / observed if observed else float("nan"),
    }
    if groups is not None:
        summary["grouped_auc"] = grouped_auc(clicked, scores, groups, weight)
    return summary


def _prepare(labels: ArrayLike, weights: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    clicked = np.asarray(labels).ravel() > 0
    return clicked, np.ones(len(clicked)) if weights is None else np.asarray(weights, np.float64)


def _clip(probability: ArrayLike) -> np.ndarray:
    exact = np.asarray(probability, np.float64)
    return np.clip(exact, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)


def _changes(ordered: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], ordered[1:] != ordered[:-1]])

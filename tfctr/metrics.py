"""Exact metrics of predicted click rates. Weights default to 1.

A label is 0 or 1, or the share of its weight that was clicked.

Each argument is one column, matched by position: a list, or from NumPy, pandas, Polars or Arrow.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from tfctr.errors import InputError

_SMALLEST_PROBABILITY = 1e-7


def sigmoid(logits: ArrayLike) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -_numbers(logits, "logits")))


def logit(probability: ArrayLike) -> np.ndarray:
    clipped = _clip(probability)
    return np.log(clipped) - np.log1p(-clipped)


def auc(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The chance that a click outscores a non-click, ties counting half. NaN with one class."""
    return grouped_auc(labels, scores, None, weights)


def grouped_auc(
    labels: ArrayLike, scores: ArrayLike, groups: ArrayLike | None, weights: ArrayLike | None = None
) -> float:
    """The mean AUC within groups that have both classes, weighted by the groups' sizes.

    Rows whose group is missing make one group.
    """
    clicked, scores, weight = _prepare(labels, scores, weights)
    codes = None if groups is None else _column(_group_codes(groups), "groups", len(scores))
    if not len(scores):
        return float("nan")
    order = np.argsort(scores) if codes is None else np.lexsort((scores, codes))
    new_group = np.arange(len(order)) == 0 if codes is None else _changes(codes[order])
    ties = np.flatnonzero(new_group | _changes(scores[order]))
    clicks = np.add.reduceat((weight * clicked)[order], ties)
    misses = np.add.reduceat((weight * (1 - clicked))[order], ties)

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
    clicked, scores, _ = _prepare(labels, scores, None)
    probability = _clip(scores)
    return -(clicked * np.log(probability) + (1 - clicked) * np.log1p(-probability))


def log_loss(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    clicked, scores, weight = _prepare(labels, scores, weights)
    return float(np.average(row_losses(clicked, scores), weights=weight))


def summarize(
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> dict[str, float]:
    """Every headline metric. One that the rows leave undefined is NaN."""
    clicked, scores, weight = _prepare(labels, scores, weights)
    if not weight.any():
        weight = np.full(len(weight), np.nan)
    observed = float(np.average(clicked, weights=weight))
    predicted = float(np.average(scores, weights=weight))
    loss = log_loss(clicked, scores, weight)
    entropy = log_loss([1, 0], [observed, observed], [observed, 1 - observed])
    summary = {
        "rows": len(clicked),
        "clicks": round(float(clicked.sum(dtype=np.float64))),
        "auc": auc(clicked, scores, weight),
        "log_loss": loss,
        "normalized_entropy": loss / entropy if 0 < observed < 1 else float("nan"),
        "predicted_over_observed": predicted / observed if observed else float("nan"),
    }
    if groups is not None:
        summary["grouped_auc"] = grouped_auc(clicked, scores, groups, weight)
    return summary


def _prepare(
    labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of each row that was clicked, its score and its weight."""
    labels = _column(_numbers(labels, "labels"), "labels")
    if (missing := np.isnan(labels)).any():
        raise InputError(f"labels has no value at position {missing.argmax()}. Drop such rows.")
    scores = _column(_numbers(scores, "scores"), "scores", len(labels))
    labels = np.clip(labels, 0, 1, dtype=np.float64)
    if weights is None:
        return labels, scores, np.ones(len(labels))
    weights = _column(_numbers(weights, "weights"), "weights", len(labels))
    return labels, scores, weights.astype(np.float64, copy=False)


def _numbers(values: Any, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    try:
        return np.where(pd.isna(array), np.nan, array.astype(object)).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}") from None


def _group_codes(groups: Any) -> np.ndarray:
    """A whole number for each group. NumPy would round long ids that stand beside missing ones."""
    if hasattr(groups, "to_arrow"):
        groups = groups.to_arrow()
    if isinstance(groups, pa.Array | pa.ChunkedArray):
        if pa.types.is_dictionary(groups.type):
            groups = groups.cast(groups.type.value_type)
        groups = pd.arrays.ArrowExtensionArray(groups)
    if isinstance(groups, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.factorize(groups)[0]
    array = np.asarray(groups, object if isinstance(groups, list | tuple) else None)
    if array.dtype.kind in "biu":
        return array
    return pd.factorize(array.ravel())[0].reshape(array.shape)


def _column(array: np.ndarray, name: str, rows: int | None = None) -> np.ndarray:
    if array.size not in array.shape and array.size != 1:
        raise InputError(f"{name} must be one column. Received the shape {array.shape}.")
    if rows is not None and array.size != rows:
        raise InputError(
            f"There are {rows:,} labels but {array.size:,} {name}. Give one of each for every row."
        )
    return array.ravel()


def _clip(probability: ArrayLike) -> np.ndarray:
    exact = _numbers(probability, "probability").astype(np.float64, copy=False)
    return np.clip(exact, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)


def _changes(ordered: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], ordered[1:] != ordered[:-1]])

"""What the report shows of a model, worked out on validation rows."""

import collections
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.dataset.labels import Labels
from tfctr.dataset.rows import Rows
from tfctr.layout import Layout
from tfctr.models import FM, DeepFM
from tfctr.trained import TrainedModel

_ROWS = 4096
_SCORED_ROWS = 120_000
_MOST_FIELDS = 300
_PAIRS = 12
_BINS = 100


def score_bins(labels: Labels, scores: np.ndarray) -> dict[str, list]:
    """Weight, clicks and predicted clicks in each hundredth of the rows, highest scores first."""
    order = np.argsort(-scores, kind="stable")
    clicks, scores, weights = labels.clicks[order], scores[order], labels.weights[order]
    bins = ((np.cumsum(weights) - weights / 2) * _BINS / (weights.sum() or 1)).astype(int)
    terms = {"weight": weights, "clicks": weights * clicks, "predicted": weights * scores}
    return {
        name: np.bincount(bins.clip(0, _BINS - 1), term, _BINS).round(4).tolist()
        for name, term in terms.items()
    }


def column_importance(trained: TrainedModel, valid: Rows) -> list[dict[str, float]]:
    """For each label, how much the log loss rises when all fields of a column are shuffled."""
    features, layout = trained.features, trained.features.layout
    fields_of = collections.defaultdict(list)
    for field in features.fields:
        for column in sorted(features.columns_behind(field)):
            fields_of[column].append(field.name)
    if len(names := list(fields_of)) > _MOST_FIELDS:
        return [{}] * layout.heads
    rows = _sample(valid, min(_ROWS, _SCORED_ROWS // len(names)))

    views = list(map(rows.labels.of, trained.features.heads))

    def loss(**changed: np.ndarray) -> np.ndarray:
        outputs = trained.outputs(rows.but(**changed)).T
        return np.array([view.log_loss(own) for view, own in zip(views, outputs, strict=True)])

    plain, rises = loss(), {}
    for name in names:
        ids, values = rows.ids.copy(), rows.values.copy()
        for own in fields_of[name]:
            slots = layout.slots_of(own) if own in layout.fields else slice(0)
            for part in ids[:, slots], values[:, layout.values_of(own)]:
                part[:] = np.roll(part, 1, axis=0)
        rises[name] = loss(ids=ids, values=values) - plain
    return [
        dict(sorted(zip(names, own, strict=True), key=lambda item: -item[1]))
        for own in np.transpose(list(rises.values())).tolist()
    ]


def field_pairs(model: keras.Model, layout: Layout, valid: Rows) -> list[dict[str, Any]]:
    """The pairs of fields whose FM term ⟨v_i, v_j⟩ varies most from row to row."""
    if not isinstance(model, FM | DeepFM) or len(layout.fields) > _MOST_FIELDS:
        return []
    rows = _sample(valid, min(_ROWS, _SCORED_ROWS // max(len(layout.fields), 1) // 2))
    _, vectors = model.embedding(tf.nest.map_structure(tf.constant, rows.inputs))
    # Centred vectors leave out what one field of the pair explains alone.
    centred = vectors.numpy() - vectors.numpy().mean(axis=0)
    spread = (centred @ centred.transpose(0, 2, 1)).std(axis=0)
    first, second = np.triu_indices(len(layout.fields), k=1)
    return [
        {"fields": [layout.fields[i], layout.fields[j]], "strength": float(spread[i, j])}
        for pair in np.argsort(-spread[first, second])[:_PAIRS]
        for i, j in [(first[pair], second[pair])]
    ]


def _sample(rows: Rows, size: int) -> Rows:
    return rows.take(np.random.default_rng(0).permutation(len(rows))[:size])

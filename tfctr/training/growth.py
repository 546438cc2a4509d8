"""Copies a trained model and its optimizer, into a larger table if need be."""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.config import Config
from tfctr.features.vocabulary import RowAllocator
from tfctr.layers import model_inputs
from tfctr.layout import Layout
from tfctr.training.phases import compile_model

_LAYOUT_KEYS = {field.name for field in dataclasses.fields(Layout)}


def copy_model(model: keras.Model, layout: Layout, config: Config) -> keras.Model:
    """The model for this layout, in the current strategy, with its rate schedule restarted."""
    description = keras.saving.serialize_keras_object(model) | {"compile_config": None}
    copy = keras.saving.deserialize_keras_object(_resized(description, layout.table_rows))
    if len(copy.weights) != len(model.weights):
        shapes = model_inputs(layout).items()
        copy({name: tf.zeros([1, spec.shape[1]], spec.dtype) for name, spec in shapes})
    compile_model(copy, config)
    copy.optimizer.build(copy.trainable_variables)
    pairs = [*zip(model.weights, copy.weights, strict=True)]
    pairs += zip(model.optimizer.variables, copy.optimizer.variables, strict=True)
    for old, new in pairs:
        padding = [(0, grown - size) for size, grown in zip(old.shape, new.shape, strict=True)]
        new.assign(np.pad(old.numpy(), padding) if padding else old.numpy())
    copy.optimizer.learning_rate = config.learning_rate
    return copy


def hand_over_rows(model: keras.Model, allocator: RowAllocator) -> None:
    """Starts each newly admitted id from the shared row that it had, so its scores stay."""
    if not allocator.inherited:
        return
    rows, shared = map(np.concatenate, zip(*allocator.inherited, strict=True))
    for table in model.trainable_variables:
        if table.name == "table" and table.shape[0] == allocator.table_rows:
            weights = table.numpy()
            weights[rows] = weights[shared]
            table.assign(weights)
            model.optimizer.forget_rows(table, rows)


def _resized(description: Any, table_rows: int) -> Any:
    if isinstance(description, list):
        return [_resized(item, table_rows) for item in description]
    if not isinstance(description, dict):
        return description
    if description.keys() == _LAYOUT_KEYS:
        return description | {"table_rows": table_rows}
    return {key: _resized(value, table_rows) for key, value in description.items()}

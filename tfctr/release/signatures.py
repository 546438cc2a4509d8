"""The served graph: raw columns in, click probabilities out."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfctr import schema
from tfctr.calibration import Calibration
from tfctr.features.fitted import Features
from tfctr.features.graph import shapes_of
from tfctr.release.examples import parse_examples
from tfctr.release.guards import guarded

_LARGEST_CONSTANT = 2**20
# Every row takes each list's full width, even if the list is empty or was sent only once.
_MAX_LIST_SLOTS = 2**22
_LEAST_ROWS = 1024


def serving_module(
    features: Features, model: keras.Model, calibration: Calibration
) -> tuple[tf.Module, dict[str, Any]]:
    """What to save, and its signatures. It holds each weight once and no optimizer state."""
    columns = features.columns
    names = schema.input_names(columns)
    specs = [tf.TensorSpec([None], c.dtype, name) for c, name in zip(columns, names, strict=True)]

    # Only training reads how often each row occurs.
    weights = [w for w in model.weights if w.trainable or not w.name.startswith("row_counts")]
    # The server works out at loading whatever depends on constants alone, such as batch norm.
    constants = [(weight, weight.numpy()) for weight in weights if _is_small(weight)]

    list_slots = sum(f.slots for f in features.of_columns if features.column(f).separator)

    def ctr(vectors: Sequence[tf.Tensor]) -> tf.Tensor:
        values = {column.name: vector for column, vector in zip(columns, vectors, strict=True)}
        codes = _row_codes(vectors, names)
        if list_slots:
            most = max(_MAX_LIST_SLOTS // list_slots, _LEAST_ROWS)
            reason = f"This model's lists allow at most {most} rows. Send fewer at a time."
            lists = {column.name: values[column.name] for column in columns if column.separator}
            longest = tf.reduce_max(tf.concat(shapes_of(vectors), 0))
            codes, lists = guarded((codes, lists), longest <= most, reason)
            values |= lists
        inputs = features.graph(values, codes)
        with keras.StatelessScope(constants):
            logits = model(inputs, training=False)
        return tf.sigmoid(tf.reshape(logits, [-1]) * calibration.scale + calibration.offset)

    score = tf.function(ctr, input_signature=[specs], autograph=False)
    description = schema.describe_inputs(columns)
    signatures = {
        schema.SERVING_SIGNATURE: _signature(lambda *v: {schema.OUTPUT: score(list(v))}, specs),
        schema.EXAMPLES_SIGNATURE: _signature(
            lambda examples: {"outputs": score(parse_examples(examples, columns))},
            [tf.TensorSpec([None], tf.string, "inputs")],
        ),
        schema.COLUMNS_SIGNATURE: _signature(
            lambda request: {"columns": tf.fill(tf.shape(request), description)},
            [tf.TensorSpec([None], tf.string, "request")],
        ),
    }
    # Tracking the Keras model itself would save its optimizer too.
    module = tf.Module()
    module.weights = [weight.value for weight in weights if not _is_small(weight)]
    module.table = features.table
    return module, signatures


def _is_small(weight: keras.Variable) -> bool:
    return weight.name != "table" and math.prod(weight.shape) <= _LARGEST_CONSTANT


def _signature(function: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _row_codes(vectors: Sequence[tf.Tensor], names: Sequence[str]) -> tf.Tensor:
    """Each row's position in each input, after checking that all have length N or 1."""
    # The server doesn't check shapes. Stacking and reshaping fail unless every rank is 1.
    shapes = tf.stack(shapes_of(vectors), name="every_input_must_have_rank_1")
    lengths = tf.reshape(shapes, [len(names)], name="each_input_must_have_rank_1")
    rows = tf.reduce_max(lengths) * tf.minimum(tf.reduce_min(lengths), 1)
    fits = tf.logical_or(lengths == rows, lengths == 1)
    culprit = tf.gather(tf.constant(names), tf.argmin(tf.cast(fits, tf.float32)))
    message = ["Every input must have length 1 or N, here", rows, "- but not so:", culprit]
    tf.raw_ops.Assert(condition=tf.reduce_all(fits), data=message)
    return tf.minimum(tf.range(rows), lengths[:, None] - 1)

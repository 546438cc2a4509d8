"""The served graph: raw columns in, click probabilities out."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfctr import schema
from tfctr.features.fitted import Features
from tfctr.features.graph import Request, lengths_of, shapes_of
from tfctr.features.joins import StoredTable
from tfctr.features.tokens import Tokens
from tfctr.layers.reads import Inputs
from tfctr.models.folded import for_serving
from tfctr.record import Calibrations
from tfctr.release.examples import parse_examples
from tfctr.release.guards import guarded
from tfctr.schema import Column

Outputs = dict[str, tf.Tensor]

HOST = "/device:CPU:0"
_LARGEST_CONSTANT = 2**20
# Every row takes each list's full width, even if the list is empty or was sent only once.
_MAX_LIST_SLOTS = 2**22
_LEAST_ROWS = 1024


def serving_module(
    features: Features, model: keras.Model, calibrations: Calibrations
) -> tuple[tf.Module, dict[str, Any]]:
    """What to save, and its signatures. It holds each weight once and no optimizer state."""
    columns = features.columns
    names = dict(zip(columns, schema.input_names(columns), strict=True))
    specs = {c: tf.TensorSpec([None, *c.cell_shape], c.dtype, name) for c, name in names.items()}
    tables = [StoredTable(features, side) for side in features.sides]

    # Only training reads how often each row occurs.
    weights = [w for w in model.weights if w.trainable or not w.name.startswith("row_counts")]
    # The server works out at loading whatever depends on constants alone, such as batch norm.
    constants = [(weight, weight.numpy()) for weight in weights if _is_small(weight)]

    logits_of = for_serving(model)
    list_slots = sum(field.slots for field in features.fields if field.reads_tokens)
    list_slots += sum(column.width for column in columns)

    def encoded(given: Sequence[Column], tensors: Sequence[tf.Tensor]) -> Inputs:
        values = {column.name: tensor for column, tensor in zip(given, tensors, strict=True)}
        rows, lengths = _checked_lengths(tensors, [names[column] for column in given], given)
        if list_slots:
            most = max(_MAX_LIST_SLOTS // list_slots, _LEAST_ROWS)
            reason = f"This model's lists allow at most {most} rows. Send fewer at a time."
            keys = {column.key for column in columns}
            early = {c.name: values[c.name] for c in given if c.is_split or c.name in keys}
            rows, early = guarded((rows, early), tf.reduce_max(lengths) <= most, reason)
            values |= early
        vectors = {column.name: values[column.name] for column in given if column.width}
        # Their shapes are checked before they are used, so that the message is the check's.
        with tf.control_dependencies([lengths]):
            values |= tf.nest.map_structure(tf.identity, vectors)
        tokens: dict[str, Tokens] = {}
        for table in tables:
            table.join(values, tokens)
        if tables:
            lengths = lengths_of([values[column.name] for column in columns])
        codes = tf.minimum(tf.range(rows), lengths[:, None] - 1)
        return Request(features, values, codes, tokens).encode(features.fields)

    def ctr(given: Sequence[Column], tensors: Sequence[tf.Tensor]) -> Outputs:
        # Strings and lookups have no GPU kernels. With all encoding beside them, a request
        # crosses to a GPU once.
        with tf.device(HOST):
            inputs = encoded(given, tensors)
        with keras.StatelessScope(constants):
            logits = logits_of(inputs)
        return _outputs(logits, features.heads, calibrations)

    def scorer(given: Sequence[Column]) -> tuple[Callable[..., Outputs], Any]:
        """A function of these columns, and its signature."""
        own = [specs[column] for column in given]
        score = tf.function(lambda tensors: ctr(given, tensors), [own], autograph=False)
        return score, _signature(lambda *tensors: score(list(tensors)), own)

    score, of_all_columns = scorer(columns)
    described = {"columns": schema.describe_inputs(columns)}
    if len(features.heads) > 1:
        described["outputs"] = json.dumps([head.name for head in features.heads])
    signatures = {
        schema.SERVING_SIGNATURE: of_all_columns,
        schema.COLUMNS_SIGNATURE: _signature(
            lambda request: {n: tf.fill(tf.shape(request), text) for n, text in described.items()},
            [tf.TensorSpec([None], tf.string, "request")],
        ),
    }
    # TF Serving's Regress takes a signature with one output, so each label has its own.
    serialized = [tf.TensorSpec([None], tf.string, "inputs")]

    @tf.function(input_signature=serialized, autograph=False)
    def parsed(examples: tf.Tensor) -> Outputs:
        with tf.device(HOST):
            tensors = parse_examples(examples, columns)
        return score(tensors)

    for head in features.heads:
        name = schema.EXAMPLES_SIGNATURE + f"_{head.name}" * bool(head.number)
        signatures[name] = _signature(
            lambda own, n=head.name: {"outputs": parsed(own)[n]}, serialized
        )
    if tables:
        signatures[schema.JOINED_SIGNATURE] = of_all_columns
        signatures[schema.SERVING_SIGNATURE] = scorer([c for c in columns if not c.key])[1]
    # Tracking the Keras model itself would save its optimizer too.
    module = tf.Module()
    module.weights = [weight.value for weight in weights if not _is_small(weight)]
    module.table = features.table
    module.sides = [variable for table in tables for variable in table.variables]
    return module, signatures


def _outputs(
    logits: tf.Tensor, heads: Sequence[schema.Head], calibrations: Calibrations
) -> Outputs:
    each = [logits] if len(heads) == 1 else tf.split(logits, len(heads), axis=1)
    outputs: Outputs = {}
    for head, own in zip(heads, each, strict=True):
        line = calibrations.of(head).served
        score = tf.sigmoid(tf.reshape(own, [-1]) * line.scale + line.offset)
        outputs[head.name] = score * outputs[schema.OUTPUT] if head.after_click else score
    return outputs


def _is_small(weight: keras.Variable) -> bool:
    return weight.name != "table" and math.prod(weight.shape) <= _LARGEST_CONSTANT


def _signature(function: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _checked_lengths(
    tensors: Sequence[tf.Tensor], names: Sequence[str], columns: Sequence[Column]
) -> tuple[tf.Tensor, tf.Tensor]:
    """The number of rows N, and each input's length, which must be N or 1."""
    shapes = shapes_of(tensors)
    for at, (name, column) in enumerate(zip(names, columns, strict=True)):
        if column.width:
            both = tf.reshape(shapes[at], [2], name="a_vector_must_have_rank_2")
            reason = f"Input {name} must have the shape [rows, {column.width}]. Missing is NaN."
            shapes[at] = guarded(both, both[1] == column.width, reason)[:1]
    # The server doesn't check shapes. Stacking and reshaping fail unless every rank is 1.
    stacked = tf.stack(shapes, name="every_input_must_have_rank_1")
    lengths = tf.reshape(stacked, [len(names)], name="each_input_must_have_rank_1")
    rows = tf.reduce_max(lengths) * tf.minimum(tf.reduce_min(lengths), 1)
    fits = tf.logical_or(lengths == rows, lengths == 1)
    culprit = tf.gather(tf.constant(names), tf.argmin(tf.cast(fits, tf.float32)))
    message = ["Every input must have length 1 or N, here", rows, "- but not so:", culprit]
    tf.raw_ops.Assert(condition=tf.reduce_all(fits), data=message)
    return rows, lengths

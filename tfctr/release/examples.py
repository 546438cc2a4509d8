"""Reads serialized `tf.Example`s in the graph.

`parse_example` fixes each feature's type, yet one log writes a count as int64 and the next as
float. Decoding the messages level by level takes either.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from tfctr.release.guards import guarded
from tfctr.schema import Column

# One byte can be a value that takes a hundred once decoded, and repeated fields are padded to
# the longest message. So sizes are checked before each step.
_MAX_EXAMPLE_BYTES = 2**20
_MAX_PADDED_BYTES = 2**24
_MAX_VALUES = 2**22
_MAX_CELLS = 2**21
_TOO_LARGE = "The examples are too many, or too uneven in size. Send fewer at a time."
_BYTES, _MESSAGE = FieldDescriptorProto.TYPE_BYTES, FieldDescriptorProto.TYPE_MESSAGE
_PROTO_TYPES = {
    tf.string: _BYTES,
    tf.float32: FieldDescriptorProto.TYPE_FLOAT,
    tf.int64: FieldDescriptorProto.TYPE_INT64,
}


def parse_examples(examples: tf.Tensor, columns: Sequence[Column]) -> list[tf.Tensor]:
    """Each column as `serving_default` takes it. An absent or empty feature is missing."""
    short = tf.reduce_all(tf.strings.length(examples) <= _MAX_EXAMPLE_BYTES)
    examples = guarded(examples, short, "An example may hold at most 1 MiB.")
    few = tf.size(examples) <= _MAX_CELLS // sum(max(column.width, 1) for column in columns)
    examples = guarded(examples, few & _fit_when_padded(examples), _TOO_LARGE)
    features = _features(_well_formed(examples), [column.name for column in columns])
    groups: dict[tuple[str, str, int, bool], list[int]] = {}
    for position, column in enumerate(columns):
        form = column.dtype, column.separator, column.width, column.kind == "values"
        groups.setdefault(form, []).append(position)
    vectors: dict[int, tf.Tensor] = {}
    for (dtype, separator, width, of_values), positions in groups.items():
        chosen = tf.gather(features, positions, axis=1)
        names = tf.constant([columns[position].name for position in positions])
        if dtype == "string":
            cells = _text(chosen, names, separator, of_values)
        else:
            cells = _vectors(chosen, names, width) if width else _numbers(chosen, names)
        vectors |= zip(positions, tf.unstack(cells, len(positions), axis=1), strict=True)
    return [vectors[position] for position in range(len(columns))]


def _well_formed(examples: tf.Tensor) -> tf.Tensor:
    """Fails as INVALID_ARGUMENT, where the decoder's DATA_LOSS would reach clients as a 500.

    This op parses a whole message, and a SequenceExample's context is laid out as an Example.
    """
    zero = tf.raw_ops.ParseSingleSequenceExample(
        serialized=tf.strings.reduce_join(examples, axis=0),
        feature_list_dense_missing_assumed_empty=tf.constant([], tf.string),
        context_sparse_keys=[],
        context_dense_keys=["\0"],
        feature_list_sparse_keys=[],
        feature_list_dense_keys=[],
        context_dense_defaults=[tf.constant(0.0)],
        context_dense_shapes=[[]],
        debug_name="",
    ).context_dense_values[0]
    # The graph optimizer would drop a mere control dependency on the parser.
    return tf.where(tf.math.is_nan(zero), "", examples)


def _features(examples: tf.Tensor, names: Sequence[str]) -> tf.Tensor:
    """Each name's serialized Feature, or "": (examples, names)."""
    (features,) = _submessages(examples, 1)
    _, entries = _repeated(features, tf.string)
    entries = tf.pad(entries, [[0, 0], [1, 0]], constant_values="")
    _, (keys, values) = _decode(entries, [_BYTES, _MESSAGE], tf.string, repeated=False)
    keys, values = _only(keys), _only(values)
    rows, places = tf.shape(keys)[0], tf.shape(keys)[1]
    # The names come first, so each is numbered by its column. Other keys share one more number.
    _, numbers = tf.unique(tf.concat([tf.constant(names), tf.reshape(keys, [-1])], 0))
    owners = tf.minimum(tf.reshape(numbers[len(names) :], [rows, places]), len(names))
    cells = owners * rows + tf.range(rows)[:, None]
    # A server puts a request's context before each example, and the last entry of a name counts.
    order = tf.broadcast_to(tf.range(places), [rows, places])
    last = tf.math.unsorted_segment_max(order, cells, (len(names) + 1) * rows)
    last = tf.transpose(tf.reshape(tf.maximum(last, 0), [len(names) + 1, rows])[:-1])
    return tf.gather(values, last, batch_dims=1)


def _numbers(features: tf.Tensor, names: tf.Tensor) -> tf.Tensor:
    text, *lists = _submessages(features, 3)
    _refuse(text != "", names, "This feature must be an int64_list or a float_list:")
    numbers = np.float64("nan")
    for serialized, dtype in zip(lists, (tf.float32, tf.int64), strict=True):
        counts, values = _repeated(serialized, dtype)
        _refuse(counts[..., 0] > 1, names, "This feature must hold at most one value:")
        first = tf.cast(tf.reduce_sum(values, axis=-1), tf.float64)
        numbers = tf.where(counts[..., 0] > 0, first, numbers)
    return numbers


def _vectors(features: tf.Tensor, names: tf.Tensor, width: int) -> tf.Tensor:
    text, *lists = _submessages(features, 3)
    _refuse(text != "", names, "This feature must be a float_list:")
    vectors = np.float32("nan")
    for serialized, dtype in zip(lists, (tf.float32, tf.int64), strict=True):
        counts, values = _repeated(serialized, dtype)
        is_other = (counts[..., 0] != width) & (counts[..., 0] != 0)
        _refuse(is_other, names, f"This feature must hold {width} values, or none:")
        values = tf.cast(values[..., :width], tf.float32)
        values = tf.pad(values, [[0, 0], [0, 0], [0, width - tf.shape(values)[2]]])
        vectors = tf.where(counts > 0, values, vectors)
    return tf.ensure_shape(vectors, [None, None, width])


def _text(features: tf.Tensor, names: tf.Tensor, separator: str, of_values: bool) -> tf.Tensor:
    text, floats, integers = _submessages(features, 3)
    fractions = []
    if of_values:
        counts, numbers = _repeated(floats, tf.float32)
        fractions = [_written(counts, tf.as_string(numbers, precision=8, scientific=True))]
    else:
        _refuse(floats != "", names, "This feature must be a bytes_list or an int64_list:")
    counts, numbers = _repeated(integers, tf.int64)
    if separator:
        _, tokens = _repeated(text, tf.string)
    else:
        # Reading only the last value needs no padding, and any other shows in the length.
        text_counts, (tokens,) = _decode(text, [_BYTES], tf.string, repeated=False)
        size = tf.strings.length(_only(tokens))
        header = 2 + tf.cast(size >= 2**7, tf.int32) + tf.cast(size >= 2**14, tf.int32)
        several = (tf.strings.length(text) > header + size) | ((counts + text_counts)[..., 0] > 1)
        _refuse(several, names, "This feature must hold one value:")
    parts = [tokens, _written(counts, tf.as_string(numbers)), *fractions]
    return tf.strings.reduce_join(tf.concat(parts, -1), -1, separator=separator)


def _written(counts: tf.Tensor, text: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.range(tf.shape(text)[-1]) < counts, text, "")


def _submessages(messages: tf.Tensor, fields: int) -> list[tf.Tensor]:
    """The first fields, serialized. The parser merges the occurrences of each."""
    _, values = _decode(messages, [_MESSAGE] * fields, tf.string, repeated=False)
    return list(map(_only, values))


def _only(values: tf.Tensor) -> tf.Tensor:
    """The value of a field that is not repeated, or ""."""
    return tf.strings.reduce_join(values, axis=-1)


def _repeated(messages: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    """The counts and the padded values of the first field."""
    messages = guarded(messages, _fit_when_padded(messages), _TOO_LARGE)
    counts, (values,) = _decode(messages, [_PROTO_TYPES[dtype]], dtype, repeated=True)
    return guarded((counts, values), tf.size(values) <= _MAX_VALUES, _TOO_LARGE)


def _fit_when_padded(messages: tf.Tensor) -> tf.Tensor:
    longest = tf.maximum(tf.reduce_max(tf.strings.length(messages)), 0)
    return tf.cast(longest, tf.int64) * tf.size(messages, tf.int64) <= _MAX_PADDED_BYTES


def _decode(
    messages: tf.Tensor, types: Sequence[int], dtype: tf.DType, *, repeated: bool
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Reads the first fields as these protobuf types. Returns their counts and values."""
    files, names = FileDescriptorSet(), [f"field_{number + 1}" for number in range(len(types))]
    file = files.file.add(name="message.proto")
    file.message_type.add(name="Opaque")
    message = file.message_type.add(name="Message")
    label = FieldDescriptorProto.LABEL_REPEATED if repeated else FieldDescriptorProto.LABEL_OPTIONAL
    for number, (name, kind) in enumerate(zip(names, types, strict=True), start=1):
        type_name = "Opaque" if kind == _MESSAGE else None
        message.field.add(name=name, number=number, type=kind, label=label, type_name=type_name)
    source = b"bytes://" + files.SerializeToString()
    dtypes = [dtype] * len(types)
    return tf.io.decode_proto(messages, "Message", names, dtypes, source, sanitize=True)


def _refuse(wrong: tf.Tensor, names: tf.Tensor, rule: str) -> None:
    culprits = tf.boolean_mask(names, tf.reduce_any(wrong, axis=0))
    tf.raw_ops.Assert(condition=tf.size(culprits) == 0, data=[rule, culprits])

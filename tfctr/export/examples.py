"""Reads serialized `tf.Example`s in the graph.

`parse_example` fixes each feature's type, yet one log writes a count as int64 and the next as
float. Decoding the messages level by level takes either.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from tfctr.schema import Column

# Decoded fields are padded to the longest message, so very uneven requests would swell.
_MAX_PADDED_BYTES = 2**27
_PROTO_TYPES = {
    tf.string: FieldDescriptorProto.TYPE_BYTES,
    tf.float32: FieldDescriptorProto.TYPE_FLOAT,
    tf.int64: FieldDescriptorProto.TYPE_INT64,
}


def parse_examples(examples: tf.Tensor, columns: Sequence[Column]) -> list[tf.Tensor]:
    """Each column as `serving_default` takes it. An absent or empty feature is missing."""
    features = _features(_well_formed(examples), [column.name for column in columns])
    groups: dict[tuple[str, str], list[int]] = {}
    for position, column in enumerate(columns):
        groups.setdefault((column.dtype, column.separator), []).append(position)
    vectors: dict[int, tf.Tensor] = {}
    for (dtype, separator), positions in groups.items():
        chosen = tf.gather(features, positions, axis=1)
        names = tf.constant([columns[position].name for position in positions])
        cells = _numbers(chosen, names) if dtype == "float64" else _text(chosen, names, separator)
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
    _, (entries,) = _decode(features, 1, tf.string)
    keys, values = _submessages(tf.pad(entries, [[0, 0], [1, 0]], constant_values=""), 2)
    # A server puts a request's context before each example, and the last entry of a name counts.
    places = tf.range(tf.shape(keys)[1])[:, None]
    last = tf.reduce_max(tf.where(keys[:, :, None] == tf.constant(names), places, 0), axis=1)
    return tf.gather(values, last, batch_dims=1)


def _numbers(features: tf.Tensor, names: tf.Tensor) -> tf.Tensor:
    text, *lists = _submessages(features, 3)
    _refuse(text != "", names, "This feature must be an int64_list or a float_list:")
    numbers = np.float64("nan")
    for serialized, dtype in zip(lists, (tf.float32, tf.int64), strict=True):
        counts, (values,) = _decode(serialized, 1, dtype)
        _refuse(counts[..., 0] > 1, names, "This feature must hold at most one value:")
        first = tf.cast(tf.reduce_sum(values, axis=-1), tf.float64)
        numbers = tf.where(counts[..., 0] > 0, first, numbers)
    return numbers


def _text(features: tf.Tensor, names: tf.Tensor, separator: str) -> tf.Tensor:
    text, floats, integers = _submessages(features, 3)
    _refuse(floats != "", names, "This feature must be a bytes_list or an int64_list:")
    text_counts, (tokens,) = _decode(text, 1, tf.string)
    counts, (numbers,) = _decode(integers, 1, tf.int64)
    if not separator:
        _refuse((counts + text_counts)[..., 0] > 1, names, "This feature must hold one value:")
    digits = tf.where(tf.range(tf.shape(numbers)[-1]) < counts, tf.as_string(numbers), "")
    return tf.strings.reduce_join(tf.concat([tokens, digits], -1), -1, separator=separator)


def _submessages(messages: tf.Tensor, fields: int) -> list[tf.Tensor]:
    """The first fields, serialized. Joining the occurrences of one merges them, as parsers do."""
    _, occurrences = _decode(messages, fields, tf.string)
    return [tf.strings.reduce_join(parts, axis=-1) for parts in occurrences]


def _decode(messages: tf.Tensor, fields: int, dtype: tf.DType) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Reads the first fields as repeated ones of this type. Returns their counts and values."""
    lengths = tf.cast(tf.strings.length(messages), tf.int64)
    padded = tf.maximum(tf.reduce_max(lengths), 0) * tf.size(lengths, tf.int64)
    too_large = "The examples are too many, or too uneven in size. Send fewer at a time."
    tf.raw_ops.Assert(condition=padded <= _MAX_PADDED_BYTES, data=[too_large])
    files, names = FileDescriptorSet(), [f"field_{number + 1}" for number in range(fields)]
    message = files.file.add(name="message.proto").message_type.add(name="Message")
    for number, name in enumerate(names, start=1):
        repeated = FieldDescriptorProto.LABEL_REPEATED
        message.field.add(name=name, number=number, type=_PROTO_TYPES[dtype], label=repeated)
    source = b"bytes://" + files.SerializeToString()
    return tf.io.decode_proto(messages, "Message", names, [dtype] * fields, source, sanitize=True)


def _refuse(wrong: tf.Tensor, names: tf.Tensor, rule: str) -> None:
    culprits = tf.boolean_mask(names, tf.reduce_any(wrong, axis=0))
    tf.raw_ops.Assert(condition=tf.size(culprits) == 0, data=[rule, culprits])

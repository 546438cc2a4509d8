"""Graph operations that turn ids into 64-bit keys. They alone say which values are one id."""

import hashlib

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfctr.data.blocks import Values
from tfctr.schema import Column

_TOKEN_VALUE = r"([-+]?(?:\d{1,9}(?:\.\d{0,15})?|\.\d{1,15}))\d*([eE][-+]?\d{1,2})?"


def as_tensor(values: Values) -> tf.Tensor:
    if isinstance(values, np.ndarray):
        return tf.constant(values, tf.float64)
    return tf.constant(values.view(pa.binary()).to_numpy(zero_copy_only=False), tf.string)


def salt(name: str) -> int:
    """Keeps equal ids of different fields apart in the one lookup table."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little", signed=True)


def id_keys(values: tf.Tensor, whole: bool) -> tf.Tensor:
    """Keys of a vector of strings or float64 numbers."""
    if values.dtype == tf.string:
        values = tf.strings.strip(values)
        if whole:
            values = tf.strings.regex_replace(values, r"^(-?\d+)\.0$", r"\1")
    else:
        # Zero and NaN each have several bit patterns.
        values = tf.where(tf.abs(values) < np.finfo(np.float64).tiny, np.float64(0), values)
        values = tf.where(tf.math.is_nan(values), np.float64("nan"), values)
    return tf.bitcast(tf.fingerprint(values), tf.int64)


def split_lists(lists: tf.Tensor, column: Column, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The first `width` tokens of each list, padded with "", and their values: (lists, width).

    Plain tokens share a total value of 1. An empty list is the one token "".
    """
    split = tf.raw_ops.StringSplitV2(input=lists, sep=column.separator or " ")
    tokens = tf.strings.strip(split.values)
    kept = tf.squeeze(tf.where(tokens != ""), axis=1)
    tokens = tf.RaggedTensor.from_value_rowids(
        tf.gather(tokens, kept),
        tf.gather(split.indices[:, 0], kept),
        split.shape[0],
        validate=False,
    ).to_tensor("", shape=[None, width])
    used = tf.cast(tf.logical_or(tokens != "", np.arange(width) == 0), tf.float32)
    if column.kind == "multi":
        return tokens, used / tf.reduce_sum(used, axis=1, keepdims=True)
    pattern = f"(?s)^(.*):{_TOKEN_VALUE}$"
    has_value = tf.strings.regex_full_match(tokens, pattern)
    text = tf.where(has_value, tf.strings.regex_replace(tokens, pattern, r"\2\3"), "1")
    values = tf.clip_by_value(tf.strings.to_number(text, tf.float64), -1e30, 1e30)
    return tf.strings.regex_replace(tokens, pattern, r"\1"), used * tf.cast(values, tf.float32)


def token_keys(tokens: tf.Tensor, whole: bool) -> tf.Tensor:
    return tf.reshape(id_keys(tf.reshape(tokens, [-1]), whole), [-1, tokens.shape[1]])


def pair_keys(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Keys of pairs of table rows. The products overflow on purpose, to scramble the low bits."""
    first, second = tf.cast(first, tf.int64), tf.cast(second, tf.int64)
    return first * 0x2545F4914F6CDD1D + second * 0x5851F42D4C957F2D

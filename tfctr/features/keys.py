"""Graph operations that turn ids into 64-bit keys. They alone say which values are one id."""

import hashlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfctr.columns.lists import blank_tokens
from tfctr.dataset.blocks import Values
from tfctr.layers.sparse import take
from tfctr.schema import Column

_TOKEN_VALUE = r"([-+]?(?:\d{1,9}(?:\.\d{0,15})?|\.\d{1,15}))\d*([eE][-+]?\d{1,2})?"
# Halves, thirds and short decimals all lie far from the golden section of a rounding step.
_ROUND_UP_WITHIN = (3 - 5**0.5) / 2


def as_tensor(values: Values) -> tf.Tensor:
    if isinstance(values, np.ndarray):
        return tf.constant(values, tf.float64)
    return tf.constant(values.view(pa.binary()).to_numpy(zero_copy_only=False), tf.string)


def salt(name: str) -> int:
    """Keeps equal ids of different fields apart in the one lookup table."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little", signed=True)


def id_keys(values: tf.Tensor, whole: bool, ignored_bits: int = 0) -> tf.Tensor:
    """Keys of a vector of strings or float64 numbers."""
    if values.dtype == tf.string:
        values = tf.strings.strip(values)
        if whole:
            values = tf.strings.regex_replace(values, r"^(-?\d+)\.0$", r"\1")
    else:
        if ignored_bits:
            values = _rounded(values, ignored_bits)
        # Zero and NaN each have several bit patterns.
        values = tf.where(tf.abs(values) < np.finfo(np.float64).tiny, np.float64(0), values)
        values = tf.where(tf.math.is_nan(values), np.float64("nan"), values)
    return tf.bitcast(tf.fingerprint(values), tf.int64)


def _rounded(numbers: tf.Tensor, ignored_bits: int) -> tf.Tensor:
    """Rounds away the last bits. Whole numbers, halves and quarters stay as they are."""
    bits = tf.bitcast(numbers, tf.int64)
    exponents = tf.bitwise.right_shift(bits, np.int64(52)) & 0x7FF
    below_a_quarter = 1023 + 52 - 2 - exponents
    step = tf.bitwise.left_shift(np.int64(1), tf.clip_by_value(below_a_quarter, 0, ignored_bits))
    nudge = tf.cast(tf.cast(step, tf.float64) * _ROUND_UP_WITHIN, tf.int64)
    return tf.bitcast((bits + nudge) & -step, tf.float64)


class Lists(NamedTuple):
    """Split lists, cut or padded to one width. Padding is the token "" with the value 0.

    Attributes:
        tokens: A vector, so that padding costs no work on strings.
        places: (lists, width) positions in `tokens`.
        values: (lists, width). Plain tokens share a total of 1. An empty list is the one token "".
    """

    tokens: tf.Tensor
    places: tf.Tensor
    values: tf.Tensor


def split_lists(lists: tf.Tensor, column: Column, width: int) -> Lists:
    separator = column.separator or " "
    # A piece takes some 80 bytes, so what lies past the width stays in one.
    lists = tf.strings.regex_replace(lists, *blank_tokens(separator))
    # The extra list ends the tokens with a "".
    split = tf.raw_ops.StringSplitV2(
        input=tf.concat([lists, [""]], 0), sep=separator, maxsplit=width + 1
    )
    tokens = tf.strings.strip(split.values)
    kept = tf.squeeze(tf.where(tokens != ""), axis=1)
    owners = tf.gather(split.indices[:, 0], kept)
    bounds = tf.searchsorted(owners, tf.range(split.shape[0]))[:, None]
    slots = bounds[:-1] + np.arange(width, dtype=np.int32)
    filled = slots < bounds[1:]
    # Tokens past the width cost no further work.
    kept = take(kept, tf.boolean_mask(slots, filled))
    tokens = take(tokens, tf.concat([kept, [tf.size(tokens, tf.int64) - 1]], 0))
    counted = tf.cumsum(tf.reshape(tf.cast(filled, tf.int32), [-1]), exclusive=True)
    places = tf.where(filled, tf.reshape(counted, [-1, width]), tf.size(kept))
    used = tf.cast(tf.logical_or(filled, np.arange(width) == 0), tf.float32)
    if column.kind == "multi":
        return Lists(tokens, places, used / tf.reduce_sum(used, axis=1, keepdims=True))
    pattern = f"(?s)^(.*):{_TOKEN_VALUE}$"
    has_value = tf.strings.regex_full_match(tokens, pattern)
    text = tf.where(has_value, tf.strings.regex_replace(tokens, pattern, r"\2\3"), "1")
    values = tf.clip_by_value(tf.strings.to_number(text, tf.float64), -1e30, 1e30)
    ids = tf.strings.regex_replace(tokens, pattern, r"\1")
    return Lists(ids, places, used * take(tf.cast(values, tf.float32), places))


def pair_keys(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Keys of pairs of table rows. The products overflow on purpose, to scramble the low bits."""
    first, second = tf.cast(first, tf.int64), tf.cast(second, tf.int64)
    return first * 0x2545F4914F6CDD1D + second * 0x5851F42D4C957F2D

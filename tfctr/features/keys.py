"""Graph operations that turn ids into 64-bit keys. They alone say which values are one id."""

import hashlib

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfctr.columns.vectors import unpacked
from tfctr.dataset.blocks import Values
from tfctr.schema import Column

# Where in a rounding step values round up. No half, third or short decimal lies near that point, so
# a parser's error can't move one across it.
_ROUND_UP_WITHIN = (3 - 5**0.5) / 2


def as_tensor(values: Values) -> tf.Tensor:
    if isinstance(values, np.ndarray):
        return tf.constant(values, tf.float64)
    cells = values.view(pa.binary()) if pa.types.is_string(values.type) else values
    return tf.constant(cells.to_numpy(zero_copy_only=False), tf.string)


def as_input(values: Values, column: Column) -> tf.Tensor:
    """As the served model takes them."""
    return tf.constant(unpacked(values, column.width)) if column.width else as_tensor(values)


def salt(name: str) -> int:
    """Keeps equal ids of different fields apart in the one lookup table."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little", signed=True)


def id_keys(values: tf.Tensor, whole: bool, ignored_bits: int = 0) -> tf.Tensor:
    """Keys of a vector of strings or float64 numbers. Those from a side table are keys already."""
    if values.dtype == tf.int64:
        return values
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


def pair_keys(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Keys of pairs of table rows. The products overflow on purpose, to scramble the low bits."""
    first, second = tf.cast(first, tf.int64), tf.cast(second, tf.int64)
    return first * 0x2545F4914F6CDD1D + second * 0x5851F42D4C957F2D

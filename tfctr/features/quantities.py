"""Graph operations for numbers that measure something: buckets, interpolation, standard scores."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfctr.features.fields import Field

_MAX_SCORE = 6.0
_DAY = 86_400
# Each part is floor((seconds + shift) / unit) mod period, if any. 1 January 1970 was a Thursday.
_TIME_PARTS = {"hour": (0, 3600, 24), "weekday": (3 * _DAY, _DAY, 7), "day": (0, _DAY, 0)}

Encoded = tuple[tf.Tensor | None, tf.Tensor | None]


def encode(fields: Sequence[Field], numbers: tf.Tensor) -> Encoded:
    """Rows and values, each (N, slots) or None, of float64 (fields, N) in one encoding."""
    if fields[0].part:
        numbers = _time_parts(fields, numbers)
    missing = tf.math.is_nan(numbers)
    missing_rows = _column(fields, lambda field: field.first_row + field.rows - 1, np.int32)
    first_rows = _column(fields, lambda field: field.first_row, np.int32)
    encoding = fields[0].encoding
    if encoding == "bucket":
        rows = first_rows + tf.searchsorted(_padded([field.edges for field in fields]), numbers)
        return tf.transpose(tf.where(missing, missing_rows, rows)), None
    if encoding == "smooth":
        lower, share = _between_knots(fields, numbers)
        rows = tf.where(missing, missing_rows, first_rows + lower)
        share = tf.where(missing, 0.0, share)
        upper = tf.where(missing, missing_rows, rows + 1)
        return _interleaved(rows, upper), _interleaved(1 - share, share)
    scores = _standard_scores(fields, numbers)
    if encoding == "value":
        rows = tf.where(missing, missing_rows, first_rows)
        return tf.transpose(rows), tf.transpose(tf.where(missing, 1.0, scores))
    return None, tf.transpose(tf.where(missing, 0.0, scores))


def _time_parts(fields: Sequence[Field], seconds: tf.Tensor) -> tf.Tensor:
    shift, unit, period = np.array([_TIME_PARTS[f.part] for f in fields], float).T[:, :, None]
    units = tf.floor((seconds + shift) / unit)
    return units - period * tf.floor(units / np.maximum(period, 1))


def _between_knots(fields: Sequence[Field], numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The knot below each number, and how far the number is towards the next one."""
    lower = tf.searchsorted(_padded([field.edges[1:-1] for field in fields]), numbers)
    starts = np.cumsum([0, *(len(field.edges) for field in fields[:-1])], dtype=np.int32)
    knots = np.concatenate([field.edges for field in fields])
    knot = lower + starts[:, None]
    share = (numbers - tf.gather(knots, knot)) / tf.gather(np.diff(knots), knot)
    return lower, tf.cast(tf.clip_by_value(share, 0, 1), tf.float32)


def _standard_scores(fields: Sequence[Field], numbers: tf.Tensor) -> tf.Tensor:
    logged = tf.sign(numbers) * tf.math.log1p(tf.abs(numbers))
    numbers = tf.where(_column(fields, lambda field: field.log, bool), logged, numbers)
    centers = _column(fields, lambda field: field.center, np.float64)
    scores = (numbers - centers) / _column(fields, lambda field: field.scale, np.float64)
    return tf.cast(tf.clip_by_value(scores, -_MAX_SCORE, _MAX_SCORE), tf.float32)


def _column(fields: Sequence[Field], attribute: Callable[[Field], Any], dtype: type) -> np.ndarray:
    return np.array([[attribute(field)] for field in fields], dtype)


def _padded(edges: Sequence[Sequence[float]]) -> tf.Tensor:
    width = max(map(len, edges)) + 1
    return tf.constant(np.array([[*row, *[np.inf] * (width - len(row))] for row in edges]))


def _interleaved(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Two (fields, N) tensors as (N, 2 * fields), each field's pair side by side."""
    both = tf.transpose(tf.stack([first, second]), [2, 1, 0])
    return tf.reshape(both, [-1, 2 * first.shape[0]])

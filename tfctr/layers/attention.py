"""Pools a history with attention to the candidate and to recency."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfctr.layers import sparse

# A step's distance from an end falls in buckets that double in size.
_BUCKETS = np.log2(np.arange(1, 129)).astype(np.int32)
_LARGEST_LOGIT = 30.0
# These few weights have far to go, so they take longer steps than the rest.
PACE = 5.0


class Steps(NamedTuple):
    """The steps of a batch's histories, without padding.

    Attributes:
        positions: Where each one's vector is.
        owners: Its row of the batch.
        from_start, from_end: How many steps of its history stand before it, and after it.
    """

    positions: tf.Tensor
    owners: tf.Tensor
    from_start: tf.Tensor
    from_end: tf.Tensor


def steps_in(mask: tf.Tensor) -> Steps:
    """Of a (batch, steps) mask. Their positions are those in the flattened mask."""
    positions = tf.cast(tf.where(tf.reshape(mask, [-1]))[:, 0], tf.int32)
    batch, width = tf.shape(mask)[0], tf.shape(mask)[1]
    bounds = tf.searchsorted(positions, tf.range(batch + 1) * width)
    owners, counted = positions // width, tf.range(tf.size(positions))
    from_start = counted - tf.gather(bounds, owners)
    return Steps(positions, owners, from_start, tf.gather(bounds[1:], owners) - 1 - counted)


@keras.saving.register_keras_serializable("tfctr")
class HistoryAttention(keras.layers.Layer):
    """A mean of the steps v_t, weighted by softmax(⟨a * candidate, v_t⟩ + b_t).

    b_t is learned by the step's distance from each end, so the newest may stand first or last.
    It takes steps (batch, n, dim), a candidate (batch, dim), and (batch, n) numbers that are 0
    for padding, which costs almost nothing. A history without steps gives 0.

    Example:
        >>> steps, candidate = np.array([[[1.0], [3.0], [9.0]]]), np.zeros((1, 1))
        >>> HistoryAttention()(steps, candidate, np.array([[1, 1, 0]])).numpy().tolist()
        [[2.0]]
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, steps_shape: tuple[int | None, ...]) -> None:
        self.focus = self.add_weight(steps_shape[-1:], "ones", name="focus")
        self.fades = self.add_weight((2, int(_BUCKETS[-1]) + 1), "zeros", name="fades")
        self.focus.pace = self.fades.pace = PACE

    def call(self, steps: tf.Tensor, candidate: tf.Tensor, filled: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(steps, [-1, steps.shape[-1]])
        return self.pool(rows, steps_in(tf.cast(filled, tf.bool)), candidate)

    def compute_output_shape(self, steps_shape: tuple[int, ...]) -> tuple[int, int]:
        return steps_shape[0], steps_shape[-1]

    def pool(self, rows: tf.Tensor, steps: Steps, candidates: tf.Tensor) -> tf.Tensor:
        """`call`, for steps whose vectors are among these rows."""
        places, count = (steps.positions, steps.owners), tf.shape(candidates)[0]
        logits = sparse.dots(rows, candidates * self.focus, *places) + self._recency(steps)
        weights = tf.exp(tf.clip_by_value(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT))
        totals = tf.math.unsorted_segment_sum(weights, steps.owners, count)
        return sparse.mix(rows, *places, weights / tf.gather(totals, steps.owners), count)

    def pool_shared(self, rows: tf.Tensor, steps: Steps, candidates: tf.Tensor) -> tf.Tensor:
        """`pool`, where the rows are one history's steps, which all candidates share."""
        logits = tf.matmul(candidates * self.focus, rows, transpose_b=True) + self._recency(steps)
        return tf.nn.softmax(tf.clip_by_value(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT)) @ rows

    def _recency(self, steps: Steps) -> tf.Tensor:
        # Each bucket adds to the one before, so that rare distances follow the usual ones.
        levels, count = tf.cumsum(self.fades.value, axis=1), self.fades.shape[1]
        first, last = (
            tf.gather(_BUCKETS, tf.minimum(distances, len(_BUCKETS) - 1))
            for distances in (steps.from_start, steps.from_end)
        )
        both = tf.reshape(levels[0, :, None] + levels[1], [-1, 1])
        return tf.reshape(sparse.spread(both, first * count + last), [-1])

"""Reads and sums rows by position, with the kernels that are quickest at it."""

from typing import Any

import tensorflow as tf

_FEW_IDS = 40_000
_SLOTS_PER_PART = 8
# From here on, TensorFlow's sparse product takes a path that is several times slower.
_SLOW_WIDTH = 32


def on_cpu() -> bool:
    return not tf.config.list_logical_devices("GPU")


def take(source: Any, positions: tf.Tensor) -> tf.Tensor:
    """`tf.gather`, up to twice as fast. For a sparse gradient, the positions must be a vector."""
    return tf.gather_nd(source, tf.expand_dims(positions, -1))


def segment_sum(values: tf.Tensor, positions: tf.Tensor, segments: tf.Tensor) -> tf.Tensor:
    """Adds each row of `values` to the result's row at its position."""
    if values.shape.rank != 2 or not on_cpu():
        return tf.math.unsorted_segment_sum(values, positions, segments)
    count = tf.size(positions)
    return product(values, tf.range(count), positions, tf.ones([count], values.dtype), segments)


def mix(
    rows: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor, scales: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """`count` sums: each scale times the row at its source goes to the sum at its target."""

    @tf.custom_gradient
    def mixed(source: tf.Tensor, factors: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            of_rows = product(upstream, targets, sources, factors, tf.shape(source)[0])
            return of_rows, _dots(source, upstream, sources, targets)

        return product(source, sources, targets, factors, count), gradients

    return mixed(rows, scales)


def dots(first: tf.Tensor, second: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """The inner product of the first's row at each source with the second's at its target."""

    @tf.custom_gradient
    def multiplied(left: tf.Tensor, right: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            of_left = product(right, targets, sources, upstream, tf.shape(left)[0])
            return of_left, product(left, sources, targets, upstream, tf.shape(right)[0])

        return _dots(left, right, sources, targets), gradients

    return multiplied(first, second)


def _dots(first: tf.Tensor, second: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(take(first, sources) * take(second, targets), axis=1)


def product(
    rows: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor, scales: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    if not on_cpu() or (rows.shape[1] or 0) >= _SLOW_WIDTH:
        return tf.math.unsorted_segment_sum(take(rows, sources) * scales[:, None], targets, count)
    # On a CPU, this product with a sparse matrix is several times faster than the segment sum.
    # Each (row, column) pair is written as one int64, which is far quicker than stacking.
    pairs = tf.cast(targets, tf.int64) + tf.cast(sources, tf.int64) * 2**32
    sums = tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=tf.bitcast(pairs, tf.int32),
        a_values=scales,
        a_shape=[tf.cast(count, tf.int64), tf.shape(rows, tf.int64)[0]],
        b=rows,
    )
    return tf.ensure_shape(sums, [None, rows.shape[1]])


def random_bytes(rows: tf.Tensor, columns: int, seeds: Any) -> tf.Tensor:
    """Uniform uint8 draws, at a quarter of the cost of floats."""
    words, seed = -(-columns // 4), tf.cast(seeds.next(), tf.int32)
    draws = tf.random.stateless_uniform([rows, words], seed, None, None, tf.int32)
    return tf.reshape(tf.bitcast(draws, tf.uint8), [-1, words * 4])[:, :columns]


def spread(rows: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """`take`, with a dense gradient that is summed for each row."""

    @tf.custom_gradient
    def taken(source: tf.Tensor) -> tuple[tf.Tensor, Any]:
        count = tf.shape(source)[0]
        return take(source, positions), lambda upstream: segment_sum(upstream, positions, count)

    return taken(rows)


def distinct_ids(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The ids of (batch, slots) with few repeats, and each one's place among them, flattened."""

    def at_once() -> tuple[tf.Tensor, tf.Tensor]:
        return tuple(tf.unique(tf.reshape(ids, [-1])))

    if ids.shape[1] <= _SLOTS_PER_PART:
        return at_once()
    return tf.cond(tf.size(ids) <= _FEW_IDS, at_once, lambda: _distinct_in_parts(ids))


def _distinct_in_parts(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A few slots at a time fit the processor's cache, and the parts run side by side."""
    slots = ids.shape[1]
    widths = [min(_SLOTS_PER_PART, slots - start) for start in range(0, slots, _SLOTS_PER_PART)]
    found, positions, count = [], [], 0
    for part in tf.split(tf.transpose(ids), widths):
        own, own_positions = tf.unique(tf.reshape(part, [-1]))
        found.append(own)
        positions.append(own_positions + count)
        count += tf.size(own)
    by_slot = tf.reshape(tf.concat(positions, 0), [slots, -1])
    return tf.concat(found, 0), tf.reshape(tf.transpose(by_slot), [-1])

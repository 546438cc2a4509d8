"""A batch as training reads it: each distinct row of the table once, and no list's padding."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfctr.layers import sparse
from tfctr.layout import Layout

Inputs = dict[str, tf.Tensor]


class Reads(NamedTuple):
    """One entry for each slot that holds something.

    Attributes:
        distinct: The table's rows that the batch uses.
        positions: Each entry's place among those.
        targets: The field that it adds to, numbered through the whole batch.
        scales: What it is multiplied by.
    """

    distinct: tf.Tensor
    positions: tf.Tensor
    targets: tf.Tensor
    scales: tf.Tensor


def reads_of(layout: Layout, inputs: Inputs) -> Reads:
    """Models that train side by side hand them on as `inputs["reads"]`."""
    if "reads" in inputs:
        return Reads(*inputs["reads"])
    ids, targets, scales = entries_of(layout, inputs)
    if _has_padding(layout):
        distinct, positions = tf.unique(ids)
    else:
        distinct, positions = sparse.distinct_ids(tf.cast(inputs["ids"], tf.int32))
    return Reads(distinct, positions, targets, scales)


def entries_of(layout: Layout, inputs: Inputs) -> list[tf.Tensor]:
    """The table row, the target and the scale of each slot that holds something."""
    ids, fields = tf.cast(inputs["ids"], tf.int32), len(layout.fields)
    batch, given = tf.shape(ids)[0], tf.cast(inputs["values"][:, : layout.scaled_slots], tf.float32)
    scales = tf.concat([given, tf.ones([batch, layout.slots - layout.scaled_slots])], 1)
    targets = tf.range(batch)[:, None] * fields + np.repeat(np.arange(fields), layout.widths)
    flat = [tf.reshape(part, [-1]) for part in (ids, targets, scales)]
    if not _has_padding(layout):
        return flat
    filled = tf.reshape(tf.where(flat[2] != 0), [-1])
    return [tf.gather(part, filled) for part in flat]


def _has_padding(layout: Layout) -> bool:
    return max(layout.widths, default=0) > 2


def pooled(rows: tf.Tensor, reads: Reads, layout: Layout, batch: tf.Tensor) -> tf.Tensor:
    """From the distinct rows (n, size) to each field's sum (batch, fields, size)."""
    fields = len(layout.fields)
    if layout.scaled_widths:
        sums = sparse.mix(rows, reads.positions, reads.targets, reads.scales, batch * fields)
    else:
        sums = sparse.spread(rows, reads.positions)
    return tf.reshape(sums, [-1 if fields else batch, fields, rows.shape[1]])

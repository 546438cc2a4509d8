"""A batch as training reads it: each distinct row of the table once, and no list's padding."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfctr.layers import sparse
from tfctr.layers.attention import Steps, steps_in
from tfctr.layout import Layout

Inputs = dict[str, tf.Tensor]


class Reads(NamedTuple):
    """What the fields read of the table.

    Attributes:
        distinct: The table's rows that the batch uses.
        uses, owners: For each of those, how often it occurs, and the field that it belongs to.
        positions: For each slot of a plain field that holds something, its place in `distinct`.
        targets: The field that it adds to, numbered through the whole batch.
        scales: What it is multiplied by.
        steps, blocks: Each history's steps and each vector's rows, as places in `distinct`.
    """

    distinct: tf.Tensor
    uses: tf.Tensor
    owners: tf.Tensor
    positions: tf.Tensor
    targets: tf.Tensor
    scales: tf.Tensor
    steps: list[Steps]
    blocks: list[tf.Tensor]


def reads_of(layout: Layout, inputs: Inputs) -> Reads:
    """Models that train side by side hand them on as `inputs["reads"]`."""
    if "reads" in inputs:
        return Reads(*inputs["reads"])
    (ids, targets, scales), plain = entries_of(layout, inputs), layout.plain
    steps, shares = histories_of(layout, inputs)
    blocks = [tf.range(first, first + size) for first, size in layout.vectors]
    if steps or blocks or _has_padding(plain):
        parts = [ids, *(own.positions for own in steps), *blocks]
        distinct, everywhere = tf.unique(tf.concat(parts, 0))
        places = tf.split(everywhere, tf.stack([tf.size(part) for part in parts]), num=len(parts))
    else:
        distinct, everywhere = sparse.distinct_ids(tf.cast(inputs["ids"], tf.int32))
        places = [everywhere]
    positions, *others = places
    steps = [own._replace(positions=new) for own, new in zip(steps, others, strict=False)]

    fields = tf.cast(targets % max(len(plain.fields), 1) + len(steps), tf.float32)
    batch = tf.cast(tf.shape(inputs["ids"])[0], tf.float32)
    weights = [*shares, *(tf.fill(tf.shape(block), batch) for block in blocks)]
    names = [name for name in layout.fields if name not in plain.fields]
    owned = [own * layout.owner_of(name) for own, name in zip(weights, names, strict=True)]
    tallies = [tf.concat([tf.ones_like(fields), *weights], 0), tf.concat([fields, *owned], 0)]
    sums = sparse.segment_sum(tf.stack(tallies, axis=1), everywhere, tf.size(distinct))
    uses, owners = sums[:, :1], tf.cast(tf.round(sums[:, 1] / sums[:, 0]), tf.int32)
    return Reads(distinct, uses, owners, positions, targets, scales, steps, others[len(steps) :])


def plain_inputs(layout: Layout, inputs: Inputs) -> tuple[tf.Tensor, tf.Tensor]:
    """The ids and the scales of `layout.plain`."""
    ids, first = tf.cast(inputs["ids"], tf.int32), layout.history_slots
    return ids[:, first:] if first else ids, inputs["values"][:, first : layout.scaled_slots]


def entries_of(layout: Layout, inputs: Inputs) -> list[tf.Tensor]:
    """The table row, the target and the scale of each plain slot that holds something."""
    (ids, given), layout = plain_inputs(layout, inputs), layout.plain
    batch, fields = tf.shape(ids)[0], len(layout.fields)
    ones = tf.ones([batch, layout.slots - layout.scaled_slots])
    scales = tf.concat([tf.cast(given, tf.float32), ones], 1)
    targets = tf.range(batch)[:, None] * fields + np.repeat(np.arange(fields), layout.widths)
    flat = [tf.reshape(part, [-1]) for part in (ids, targets, scales)]
    if not _has_padding(layout):
        return flat
    filled = tf.reshape(tf.where(flat[2] != 0), [-1])
    return [tf.gather(part, filled) for part in flat]


def histories_of(layout: Layout, inputs: Inputs) -> tuple[list[Steps], list[tf.Tensor]]:
    """Each history's steps, whose positions are table rows, and those steps' scales."""
    steps, shares = [], []
    for name in layout.fields[: len(layout.candidates)]:
        scales = tf.cast(layout.scales_of(name, inputs), tf.float32)
        own = steps_in(scales != 0)
        ids = tf.reshape(tf.cast(inputs["ids"], tf.int32)[:, layout.slots_of(name)], [-1])
        steps.append(own._replace(positions=tf.gather(ids, own.positions)))
        shares.append(tf.gather(tf.reshape(scales, [-1]), own.positions))
    return steps, shares


def _has_padding(layout: Layout) -> bool:
    return max(layout.widths, default=0) > 2


def pooled(rows: tf.Tensor, reads: Reads, layout: Layout, batch: tf.Tensor) -> tf.Tensor:
    """From the distinct rows (n, size) to each plain field's sum (batch, fields, size)."""
    fields = len(layout.plain.fields)
    if layout.plain.scaled_widths:
        sums = sparse.mix(rows, reads.positions, reads.targets, reads.scales, batch * fields)
    else:
        sums = sparse.spread(rows, reads.positions)
    return tf.reshape(sums, [-1 if fields else batch, fields, rows.shape[1]])

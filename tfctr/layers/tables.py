"""Finds the weights in which any model looks ids up, whatever its layers are."""

import keras
import numpy as np
import tensorflow as tf

from tfctr.layout import Layout

Table = tuple[keras.Variable, int]


def id_tables(model: keras.Model, layout: Layout, field: str | None = None) -> list[Table]:
    """Each weight with a row for each id, or each of this field's, and what is added to the id."""
    weights = model.weights
    found: list[keras.Variable] = []

    # Only the positions are worked out, so a table may be too short for them.
    @tf.function(autograph=False)
    def positions_read(ids: tf.Tensor) -> list[tf.Tensor]:
        reads = [tf.identity(weight.value) for weight in weights]
        with keras.StatelessScope(list(zip(weights, reads, strict=True))):
            model({"ids": ids, "values": tf.ones([1, layout.value_count])}, training=False)
        owners = {read.name: weight for read, weight in zip(reads, weights, strict=True)}
        gathers = [
            (owners[source], step.inputs[1])
            for step in ids.graph.get_operations()
            if step.type in ("GatherV2", "GatherNd") and (source := _source(step, owners))
        ]
        found[:] = [weight for weight, _ in gathers]
        return [positions for _, positions in gathers]

    last = layout.table_rows - 1
    first_ids, last_ids = np.zeros((2, 1, layout.slots), np.int32)
    last_ids[:, layout.slots_of(field) if field else slice(None)] = last
    lows, highs = (positions_read(tf.constant(ids)) for ids in (first_ids, last_ids))
    tables = {
        (id(weight), shift): (weight, int(shift))
        for weight, low, high in zip(found, lows, highs, strict=True)
        if low.shape == high.shape
        for shift in np.unique(low.numpy()[(high - low).numpy() == last])
    }
    return list(tables.values())


def _source(gather: tf.Operation, names: dict[str, keras.Variable]) -> str | None:
    tensor = gather.inputs[0]
    while tensor.name not in names and tensor.op.type in ("Cast", "Identity"):
        tensor = tensor.op.inputs[0]
    return tensor.name if tensor.name in names else None

"""The layers that read a model's inputs: one table for all fields, and the dense numbers."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfctr.layers import sparse
from tfctr.layout import Layout

Inputs = dict[str, tf.Tensor]
RowMap = Callable[[tf.Tensor], tf.Tensor]


def _unchanged(rows: tf.Tensor) -> tf.Tensor:
    return rows


def model_inputs(layout: Layout) -> dict[str, keras.KerasTensor]:
    """The inputs of a functional Keras model for this layout."""
    return {
        "ids": keras.Input((layout.slots,), dtype="int32", name="ids"),
        "values": keras.Input((layout.value_count,), name="values"),
    }


class _LayoutLayer(keras.layers.Layer):
    def __init__(self, layout: Layout, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layout = Layout.of(layout)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layout": dataclasses.asdict(self.layout)}


@keras.saving.register_keras_serializable("tfctr")
class FieldEmbedding(_LayoutLayer):
    """Looks up each field's weight w and vector v, which stand side by side in one table.

    Returns `(w, v)` of shapes (batch, fields) and (batch, fields, embedding_dim), or with
    `joined=True` one tensor (batch, fields, 1 + embedding_dim). A scaled field gives the sum of
    x * w and of x * v over its slots.

    Args:
        layout: The encoder's `layout`.
        embedding_dim: Length of v.
        init_scale: Standard deviation of the table's first values.
        joined: Whether to return w and v as one tensor.
        seed: Makes the first values repeatable.
    """

    def __init__(
        self,
        layout: Layout,
        embedding_dim: int = 10,
        init_scale: float = 0.01,
        joined: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, **kwargs)
        if embedding_dim < 0:
            raise ValueError(f"embedding_dim can't be negative. Received: {embedding_dim}")
        self.embedding_dim = embedding_dim
        self.init_scale = init_scale
        self.joined = joined
        self.seed = seed
        # Keeps Keras from compiling with XLA, which would update the whole table at every step.
        self.supports_jit = False
        self.table = self.add_weight(
            shape=(self.layout.table_rows, 1 + embedding_dim),
            initializer=keras.initializers.RandomNormal(stddev=init_scale, seed=seed),
            autocast=False,
            name="table",
        )
        self.built = True

    def call(
        self, inputs: Inputs, training: bool = False
    ) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
        rows = self.rows(inputs, training, tf.as_dtype(self.compute_dtype))
        if self.joined:
            return rows
        weights, vectors = tf.split(rows, [1, self.embedding_dim], axis=2)
        return tf.squeeze(weights, axis=2), vectors

    def rows(
        self,
        inputs: Inputs,
        training: bool = False,
        dtype: tf.DType = tf.float32,
        each: RowMap = _unchanged,
    ) -> tf.Tensor:
        """(batch, fields, 1 + embedding_dim), after `each` has mapped fields' rows (n, 1 + dim)."""
        ids, scaled = tf.cast(inputs["ids"], tf.int32), self.layout.scaled_slots
        if ids.shape[1:] != [self.layout.slots]:
            raise ValueError(
                f"ids must have the shape (batch, {self.layout.slots}) of this model's layout. "
                f"Received: {ids.shape}. Encode with the encoder that the layout came from."
            )
        parts = []
        if scaled:
            slots = self._look_up(ids[:, :scaled], training, tf.float32, _unchanged)
            pooled = self._pool(slots, tf.cast(inputs["values"][:, :scaled], tf.float32))
            mapped = each(tf.reshape(pooled, [-1, 1 + self.embedding_dim]))
            parts.append(self._by_row(tf.cast(mapped, dtype), pooled))
        if scaled < self.layout.slots or not scaled:
            parts.append(self._look_up(ids[:, scaled:] if scaled else ids, training, dtype, each))
        return tf.concat(parts, axis=1)

    def _look_up(self, ids: tf.Tensor, training: bool, dtype: tf.DType, each: RowMap) -> tf.Tensor:
        # keras.ops.take would copy the whole table after each sparse update.
        table = self.table.value
        if not (training and sparse.on_cpu() and ids.shape[1]):
            rows = each(sparse.take(table, tf.reshape(ids, [-1])))
            return self._by_row(tf.cast(rows, dtype), ids)
        # Most of a batch's ids are repeats, so most work is done on far fewer rows.
        distinct, positions = sparse.distinct_ids(ids)
        rows = sparse.spread(each(sparse.take(table, distinct)), positions, dtype)
        return self._by_row(rows, ids)

    def _by_row(self, rows: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        batch = -1 if like.shape[1] else tf.shape(like)[0]
        return tf.reshape(rows, [batch, like.shape[1], 1 + self.embedding_dim])

    def _pool(self, rows: tf.Tensor, scales: tf.Tensor) -> tf.Tensor:
        runs = [(w, len(list(same))) for w, same in itertools.groupby(self.layout.scaled_widths)]
        parts = tf.split(rows * scales[:, :, None], [width * count for width, count in runs], 1)
        pooled = [
            tf.reduce_sum(tf.reshape(part, [-1, count, width, 1 + self.embedding_dim]), axis=2)
            for (width, count), part in zip(runs, parts, strict=True)
        ]
        return tf.concat(pooled, axis=1)

    def compute_output_spec(self, inputs: Inputs, training: bool = False) -> Any:
        shape = (inputs["ids"].shape[0], len(self.layout.fields))
        spec = functools.partial(keras.KerasTensor, dtype=self.compute_dtype)
        if self.joined:
            return spec((*shape, 1 + self.embedding_dim))
        return spec(shape), spec((*shape, self.embedding_dim))

    def get_config(self) -> dict[str, Any]:
        names = ("embedding_dim", "init_scale", "joined", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("tfctr")
class DenseFeatures(_LayoutLayer):
    """Picks the standardised numbers that bypass the table: (batch, len(layout.dense))."""

    def call(self, inputs: Inputs) -> tf.Tensor:
        return inputs["values"][:, self.layout.scaled_slots :]

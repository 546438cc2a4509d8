"""The layers that read a model's inputs: one table for all fields, and the dense numbers."""

import dataclasses
import itertools
from typing import Any

import keras
import tensorflow as tf

from tfctr.layout import Layout

Inputs = dict[str, tf.Tensor]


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
            name="table",
        )
        self.built = True

    def call(self, inputs: Inputs) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
        ids, scaled = tf.cast(inputs["ids"], tf.int32), self.layout.scaled_slots
        if ids.shape[1:] != [self.layout.slots]:
            raise ValueError(
                f"ids must have the shape (batch, {self.layout.slots}) of this model's layout. "
                f"Received: {ids.shape}. Encode with the encoder that the layout came from."
            )
        # keras.ops.take would copy the whole table after each sparse update.
        rows = tf.gather(self.table.value, ids)
        if scaled:
            rows = self._pool(rows, inputs["values"][:, :scaled])
        if self.joined:
            return rows
        weights, vectors = tf.split(rows, [1, self.embedding_dim], axis=2)
        return tf.squeeze(weights, axis=2), vectors

    def _pool(self, rows: tf.Tensor, scales: tf.Tensor) -> tf.Tensor:
        runs = [(w, len(list(same))) for w, same in itertools.groupby(self.layout.scaled_widths)]
        sizes = [width * count for width, count in runs]
        *parts, plain = tf.split(rows, [*sizes, self.layout.slots - sum(sizes)], axis=1)
        pooled = []
        for (width, count), part, x in zip(runs, parts, tf.split(scales, sizes, 1), strict=True):
            shape = [-1, count, width, 1 + self.embedding_dim]
            pooled.append(tf.reduce_sum(tf.reshape(part * x[:, :, None], shape), axis=2))
        return tf.concat([*pooled, plain], axis=1)

    def compute_output_spec(self, inputs: Inputs) -> Any:
        shape = (inputs["ids"].shape[0], len(self.layout.fields))
        if self.joined:
            return keras.KerasTensor((*shape, 1 + self.embedding_dim))
        return keras.KerasTensor(shape), keras.KerasTensor((*shape, self.embedding_dim))

    def get_config(self) -> dict[str, Any]:
        names = ("embedding_dim", "init_scale", "joined", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("tfctr")
class DenseFeatures(_LayoutLayer):
    """Picks the standardised numbers that bypass the table: (batch, len(layout.dense))."""

    def call(self, inputs: Inputs) -> tf.Tensor:
        return inputs["values"][:, self.layout.scaled_slots :]

"""The layers that read a model's inputs: one table for all fields, and the dense numbers."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfctr.layers import sparse
from tfctr.layers.settings import config_of, seeded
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
        return super().get_config() | {"layout": dataclasses.asdict(self.layout)}


@keras.saving.register_keras_serializable("tfctr")
class FieldEmbedding(_LayoutLayer):
    """Looks up each field's weight w and vector v, which stand side by side in one table.

    A list or a number gives the sums of x * w and of x * v over its slots. Call it with `fields`
    for only those, or with `steps_of` for one field's slots, whose x are `layout.scales_of`.

    Args:
        layout: The encoder's `layout`.
        embedding_dim: Length of v.
        init_scale: Standard deviation of the table's first values.
        joined: Whether to return w and v as one tensor, (batch, fields, 1 + embedding_dim).
        seed: Makes the first values repeatable.
        embeddings_initializer: Replaces `init_scale`'s normal draw.
        embeddings_regularizer: Charged in training on the batch's distinct rows alone.

    Example:
        >>> layout = Layout(("tags", "user", "ad"), table_rows=100, scaled_widths=(5,))
        >>> inputs, embedding = model_inputs(layout), FieldEmbedding(layout, 8)
        >>> [part.shape for part in embedding(inputs, fields=["ad", "tags"])]
        [(None, 2), (None, 2, 8)]
        >>> [part.shape for part in embedding(inputs, steps_of="tags")]
        [(None, 5), (None, 5, 8)]
    """

    def __init__(
        self,
        layout: Layout,
        embedding_dim: int = 10,
        init_scale: float = 0.01,
        joined: bool = False,
        seed: int | None = None,
        embeddings_initializer: Any = None,
        embeddings_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, **kwargs)
        if embedding_dim < 0:
            raise ValueError(f"embedding_dim can't be negative. Received: {embedding_dim}")
        self.embedding_dim, self.init_scale = embedding_dim, init_scale
        self.joined, self.seed = joined, seed
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)
        normal = keras.initializers.RandomNormal(stddev=init_scale)
        self.table_initializer = seeded(self.embeddings_initializer or normal, seed)
        shape = (self.layout.table_rows, 1 + embedding_dim)
        self.table = self.add_weight(shape, self.table_initializer, autocast=False, name="table")
        # Keeps Keras from compiling with XLA, which would update the whole table at every step.
        self.supports_jit = False
        self.built = True

    def call(
        self,
        inputs: Inputs,
        training: bool = False,
        fields: Sequence[str] | None = None,
        steps_of: str | None = None,
    ) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
        ids, layout = tf.cast(inputs["ids"], tf.int32), self.layout
        if ids.shape[1:] != [layout.slots]:
            raise ValueError(
                f"ids must have the shape (batch, {layout.slots}) of this model's layout. "
                f"Received: {ids.shape}. Encode with the encoder that the layout came from."
            )
        if fields is not None and (steps_of or not fields or isinstance(fields, str)):
            raise ValueError(f"Give either steps_of or a list of fields. Received: {fields!r}")
        if training and self.trainable and self.embeddings_regularizer:
            used = sparse.take(self.table.value, tf.unique(tf.reshape(ids, [-1])).y)
            self.add_loss(self.embeddings_regularizer(used))
        dim, runs = self.embedding_dim, []
        sizes = [1, dim] if dim and not self.joined else [1 + dim]
        # Training parts w from v early, on few rows. One late split keeps the served graph small.
        early = sizes if training else [1 + dim]
        for slots, widths in layout.runs([steps_of] if steps_of else fields):
            own = ids if slots == slice(0, layout.slots) else ids[:, slots]
            if widths and not steps_of:
                (rows,) = self._look_up(own, [1 + dim], training)
                runs.append(tf.split(_pooled(rows, inputs["values"][:, slots], widths), early, 2))
            else:
                runs.append(self._look_up(own, early, training))
        parts = [tf.cast(tf.concat(s, 1), self.compute_dtype) for s in zip(*runs, strict=True)]
        parts = parts if training else tf.split(parts[0], sizes, 2)
        if self.joined:
            return parts[0]
        return tf.squeeze(parts[0], 2), parts[1] if dim else parts[0][..., 1:]

    def _look_up(self, ids: tf.Tensor, sizes: list[int], training: bool) -> list[tf.Tensor]:
        """The ids' rows, cut into parts (batch, slots, size)."""
        # keras.ops.take would copy the whole table after each sparse update.
        table = self.table.value
        if training and sparse.on_cpu() and ids.shape[1]:
            # Most of a batch's ids are repeats, so most work is done on far fewer rows.
            distinct, positions = sparse.distinct_ids(ids)
            parts = tf.split(sparse.take(table, distinct), sizes, 1)
            parts = [sparse.spread(part, positions) for part in parts]
        else:
            parts = tf.split(sparse.take(table, tf.reshape(ids, [-1])), sizes, 1)
        batch = -1 if ids.shape[1] else tf.shape(ids)[0]
        return [tf.reshape(part, [batch, ids.shape[1], part.shape[1]]) for part in parts]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | config_of(self, FieldEmbedding, "layout")


def _pooled(rows: tf.Tensor, scales: tf.Tensor, widths: Sequence[int]) -> tf.Tensor:
    runs = [(width, len(list(same))) for width, same in itertools.groupby(widths)]
    scaled = rows * tf.cast(scales, rows.dtype)[:, :, None]
    parts = tf.split(scaled, [width * count for width, count in runs], 1)
    pooled = [
        tf.reduce_sum(tf.reshape(part, [-1, count, width, rows.shape[2]]), axis=2)
        for (width, count), part in zip(runs, parts, strict=True)
    ]
    return tf.concat(pooled, axis=1)


@keras.saving.register_keras_serializable("tfctr")
class DenseFeatures(_LayoutLayer):
    """Picks the standardised numbers that bypass the table.

    Example:
        >>> layout = Layout(("ad",), table_rows=100, dense=("price", "age"))
        >>> DenseFeatures(layout)(model_inputs(layout)).shape
        (None, 2)
    """

    def call(self, inputs: Inputs) -> tf.Tensor:
        return inputs["values"][:, self.layout.scaled_slots :]

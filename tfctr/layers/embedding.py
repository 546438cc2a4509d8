"""The layers that read a model's inputs: one table for all fields, and the dense numbers."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfctr.layers import sparse
from tfctr.layers.reads import Inputs, Reads, pooled, reads_of
from tfctr.layers.settings import config_of, seeded
from tfctr.layout import Layout

_CHEAPLY_COPIED = 2**20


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
        dim, batch = self.embedding_dim, tf.shape(ids)[0]
        if training and self._trains_on_distinct_rows() and not (fields or steps_of):
            reads = reads_of(layout, inputs)
            parts = self._training_rows(reads, batch)[: 1 + bool(dim)]
            parts = [tf.concat(parts, 1)] if self.joined else parts
            parts = [pooled(part, reads, layout, batch) for part in parts]
        elif "entries" in inputs and not (fields or steps_of):
            parts = self._predict(inputs, batch)
        else:
            sums = self._look_up(ids, inputs["values"], fields, steps_of)
            parts = tf.split(sums, [1, dim], 2) if dim and not self.joined else [sums]
        parts = [tf.cast(part, self.compute_dtype) for part in parts]
        if self.joined:
            return parts[0]
        return tf.squeeze(parts[0], 2), parts[1] if dim else parts[0][..., 1:]

    def _predict(self, inputs: Inputs, batch: tf.Tensor) -> list[tf.Tensor]:
        """Looks up and pools in one pass, given `entries_of` the inputs. It suits no gradient."""
        rows, (ids, targets, scales) = self.table.value, inputs["entries"]
        # Once it has had a sparse update, reading a table whole copies it.
        if math.prod(rows.shape) > _CHEAPLY_COPIED:
            rows, ids = sparse.take(rows, ids), tf.range(tf.size(ids))
        count, dim = len(self.layout.fields), self.embedding_dim
        sums = sparse.product(rows, ids, targets, scales, batch * count)
        sums = self._rescaled(tf.reshape(sums, [-1, count, 1 + dim]), [*range(count)])
        return tf.split(sums, [1, dim], 2) if dim and not self.joined else [sums]

    def _look_up(
        self, ids: tf.Tensor, values: tf.Tensor, fields: Sequence[str] | None, steps_of: str | None
    ) -> tf.Tensor:
        layout, runs = self.layout, []
        fields = [steps_of] if steps_of else fields
        for slots, widths in layout.runs(fields):
            own = ids if slots == slice(0, layout.slots) else ids[:, slots]
            # keras.ops.take would copy the whole table after each sparse update.
            rows = sparse.take(self.table.value, tf.reshape(own, [-1]))
            batch = -1 if own.shape[1] else tf.shape(own)[0]
            rows = tf.reshape(rows, [batch, own.shape[1], rows.shape[1]])
            runs.append(
                _pooled(rows, values[:, slots], widths) if widths and not steps_of else rows
            )
        numbers = map(layout.fields.index, fields) if fields else range(len(layout.fields))
        return self._rescaled(tf.concat(runs, 1), [*numbers])

    def _rescaled(self, sums: tf.Tensor, fields: list[int]) -> tf.Tensor:
        return sums

    def _trains_on_distinct_rows(self) -> bool:
        # Most of a batch's ids are repeats, so most work is done on far fewer rows.
        return sparse.on_cpu()

    def _training_rows(self, reads: Reads, batch: tf.Tensor) -> list[tf.Tensor]:
        """The distinct rows' w and v."""
        return tf.split(sparse.take(self.table.value, reads.distinct), [1, self.embedding_dim], 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | config_of(self, FieldEmbedding, "layout")


def _pooled(rows: tf.Tensor, scales: tf.Tensor, widths: Sequence[int]) -> tf.Tensor:
    runs = [(width, len(list(same))) for width, same in itertools.groupby(widths)]
    scaled = rows * tf.cast(scales, rows.dtype)[:, :, None]
    parts = tf.split(scaled, [width * count for width, count in runs], 1)
    sums = [
        tf.reduce_sum(tf.reshape(part, [-1, count, width, rows.shape[2]]), axis=2)
        for (width, count), part in zip(runs, parts, strict=True)
    ]
    return tf.concat(sums, axis=1)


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

"""The layers that read a model's inputs: one table for all fields, and the dense numbers."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfctr.layers import sparse
from tfctr.layers.attention import PACE, HistoryAttention, steps_in
from tfctr.layers.reads import Inputs, Reads, plain_inputs, pooled, reads_of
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

    A list, a number or a vector gives the sums of x * w and of x * v over its rows. A history's v
    is pooled by `HistoryAttention`, and its w is a weighted product of that with the candidate's.
    Call it with `fields` for only those, or with `steps_of` for one field's slots, whose x are
    `layout.scales_of`.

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
        if histories := len(self.layout.candidates):
            self.attentions = [HistoryAttention() for _ in range(histories)]
            for attention in self.attentions:
                attention.build((None, None, embedding_dim))
            self.affinities = self.add_weight(
                (histories, embedding_dim, 1), "zeros", autocast=False
            )
            self.affinities.pace = PACE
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
        dim, has_others = self.embedding_dim, layout.plain.fields != layout.fields
        if steps_of:
            rows = self._rows(ids[:, layout.slots_of(steps_of)])
            parts = self._parted(self._rescaled(rows, [layout.owner_of(steps_of)]))
        elif fields and not has_others:
            parts = self._parted(self._look_up(inputs, fields))
        else:
            parts = self._of_all_fields(inputs, training)
            places = [layout.fields.index(name) for name in fields or () if layout.slots_of(name)]
            parts = [tf.gather(part, places, axis=1) if fields else part for part in parts]
        parts = [tf.cast(part, self.compute_dtype) for part in parts]
        if self.joined:
            return parts[0]
        return tf.squeeze(parts[0], 2), parts[1] if dim else parts[0][..., 1:]

    def _parted(self, rows: tf.Tensor) -> list[tf.Tensor]:
        """w and v, unless they stay joined or there is no v."""
        dim = self.embedding_dim
        return tf.split(rows, [1, dim], -1) if dim and not self.joined else [rows]

    def _of_all_fields(self, inputs: Inputs, training: bool) -> list[tf.Tensor]:
        layout, batch, reads, rows = self.layout, tf.shape(inputs["ids"])[0], None, []
        if training and self._trains_on_distinct_rows():
            reads = reads_of(layout, inputs)
            rows = self._training_rows(reads, batch)[: 1 + bool(self.embedding_dim)]
            parts = [tf.concat(rows, 1)] if self.joined else rows
            parts = [pooled(part, reads, layout, batch) for part in parts]
        elif "entries" in inputs:
            fields = [*map(layout.fields.index, layout.plain.fields)]
            parts = self._parted(self._rescaled(self.raw_sums(inputs["entries"], batch), fields))
        else:
            parts = self._parted(self._look_up(inputs))

        histories, vectors = [], []
        for number, name in enumerate(layout.candidates):
            candidates = parts[-1][:, layout.plain.fields.index(name), int(self.joined) :]
            if reads:
                means = self.attentions[number].pool(rows[1], reads.steps[number], candidates)
            else:
                means = self._attend(inputs, number, candidates, training)
            histories.append(tf.concat([(means * candidates) @ self.affinities[number], means], 1))
        for number, (first, size) in enumerate(layout.vectors):
            name = layout.fields[number - len(layout.vectors)]
            if reads:
                block = tf.concat([sparse.spread(part, reads.blocks[number]) for part in rows], 1)
            else:
                block = self._rows_of(name, tf.range(first, first + size))
            vectors.append(tf.cast(layout.scales_of(name, inputs), block.dtype) @ block)
        before, after = (
            [self._parted(own[:, None]) for own in some] for some in (histories, vectors)
        )
        return [tf.concat(pieces, 1) for pieces in zip(*before, parts, *after, strict=True)]

    def _attend(
        self, inputs: Inputs, number: int, candidates: tf.Tensor, training: bool
    ) -> tf.Tensor:
        name, attention = self.layout.fields[number], self.attentions[number]
        ids = tf.cast(inputs["ids"], tf.int32)[:, self.layout.slots_of(name)]
        # Padding and a missing id may have the same row.
        ids = tf.where(self.layout.scales_of(name, inputs) != 0, ids, -1)

        def pooled_by(pool: Callable[..., tf.Tensor], lists: tf.Tensor) -> tf.Tensor:
            steps = steps_in(lists >= 0)
            used = tf.gather(tf.reshape(lists, [-1]), steps.positions)
            steps = steps._replace(positions=tf.range(tf.size(used)))
            return pool(self._rows_of(name, used)[:, 1:], steps, candidates)

        if training:
            return pooled_by(attention.pool, ids)
        # A ranking request has one history, whose vectors are read once.
        return tf.cond(
            tf.reduce_all(ids == ids[:1]),
            lambda: pooled_by(attention.pool_shared, ids[:1]),
            lambda: pooled_by(attention.pool, ids),
        )

    def raw_sums(self, entries: list[tf.Tensor], batch: tf.Tensor) -> tf.Tensor:
        """The plain fields' sums before `spreads`, given `entries_of`. It suits no gradient."""
        rows, (ids, targets, scales) = self.table.value, entries
        # Once it has had a sparse update, reading a table whole copies it.
        if math.prod(rows.shape) > _CHEAPLY_COPIED:
            rows, ids = sparse.take(rows, ids), tf.range(tf.size(ids))
        fields = len(self.layout.plain.fields)
        sums = sparse.product(rows, ids, targets, scales, batch * fields)
        return tf.reshape(sums, [-1 if fields else batch, fields, 1 + self.embedding_dim])

    def spreads(self) -> tf.Tensor:
        """What multiplies each field's entries: (fields, 1 + embedding_dim)."""
        return tf.ones([len(self.layout.fields), 1 + self.embedding_dim])

    def _look_up(self, inputs: Inputs, fields: Sequence[str] | None = None) -> tf.Tensor:
        """The sums of these plain fields, or of all."""
        (ids, scales), plain, runs = plain_inputs(self.layout, inputs), self.layout.plain, []
        for slots, widths in plain.runs(fields):
            rows = self._rows(ids if slots == slice(0, plain.slots) else ids[:, slots])
            runs.append(_pooled(rows, scales[:, slots], widths) if widths else rows)
        numbers = map(self.layout.fields.index, fields or plain.fields)
        return self._rescaled(tf.concat(runs, 1), [*numbers])

    def _rows(self, ids: tf.Tensor) -> tf.Tensor:
        # keras.ops.take would copy the whole table after each sparse update.
        rows = sparse.take(self.table.value, tf.reshape(ids, [-1]))
        batch = -1 if ids.shape[1] else tf.shape(ids)[0]
        return tf.reshape(rows, [batch, ids.shape[1], rows.shape[1]])

    def _rows_of(self, field: str, ids: tf.Tensor) -> tf.Tensor:
        return self._rescaled(sparse.take(self.table.value, ids), [self.layout.owner_of(field)])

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
        first = self.layout.scaled_slots
        return inputs["values"][:, first : first + len(self.layout.dense)]

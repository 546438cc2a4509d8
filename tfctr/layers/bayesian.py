"""A table that learns how far to shrink each field, by variational inference."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.layers import sparse
from tfctr.layers.embedding import FieldEmbedding
from tfctr.layers.interaction import flattened
from tfctr.layers.reads import Reads
from tfctr.layers.settings import derived_seed
from tfctr.layout import Layout

_FIRST_SPREAD = 0.05
# A history often tells only through its product with the candidate. Under a narrow prior, vectors
# of 0 would be a stable optimum, and that product would never be found.
_CANDIDATE_SPREAD = 0.5
_FIRST_PRECISION = 0.0125
# Steps, as multiples of the learning rate. The table is in units of its fields' spreads.
_TABLE_PACE, _PRIOR_PACE = 7.5, 5.0
_BYTE_SPREAD = 256 / math.sqrt(12)


@keras.saving.register_keras_serializable("tfctr")
class BayesianEmbedding(FieldEmbedding):
    """Each field's w and v have a normal prior, whose spread is learned with the rest.

    A row is that spread times its entry m in the table. Training adds noise of the variance
    1 / (1 + n * precision) to m, where n is how often the row occurs in the log, and pays for
    the divergence from the prior. So a rare id moves little, and a field of noise fades out.

    Args:
        shrinkage: The weight of that divergence. At 1, the loss is the evidence's lower bound.
    """

    def __init__(self, layout: Layout, *args: Any, shrinkage: float = 0.3, **kwargs: Any) -> None:
        super().__init__(layout, *args, **kwargs)
        self.shrinkage = shrinkage
        self.table.assign(self.table / _FIRST_SPREAD)
        self.log_spreads, self.log_precisions = (
            self.add_weight(
                (len(self.layout.fields), 2), keras.initializers.Constant(math.log(first))
            )
            for first in (_FIRST_SPREAD, _FIRST_PRECISION)
        )
        spreads = self.log_spreads.numpy()
        spreads[[*map(self.layout.fields.index, self.layout.candidates)], 1] = math.log(
            _CANDIDATE_SPREAD
        )
        self.log_spreads.assign(spreads)
        self.table.pace = _TABLE_PACE
        self.log_spreads.pace = self.log_precisions.pace = _PRIOR_PACE
        self.counts = self.add_weight(
            self.table.shape[:1], "zeros", trainable=False, name="row_counts"
        )
        self.seeds = keras.random.SeedGenerator(derived_seed(self.seed, 3))

    def count(self, occurrences: np.ndarray) -> None:
        """Takes note of how often each row occurs in further training rows."""
        counts = self.counts.numpy()
        if not counts.any():
            # A row that nothing will reach is best guessed by the prior's mean.
            self.table.assign(self.table.numpy() * (occurrences > 0)[:, None])
        self.counts.assign(counts + occurrences)

    def forget(self, rows: np.ndarray) -> None:
        """These rows pass to other ids."""
        counts = self.counts.numpy()
        counts[rows] = 0
        self.counts.assign(counts)

    def spreads(self) -> tf.Tensor:
        return tf.gather(tf.exp(self.log_spreads), [0] + [1] * self.embedding_dim, axis=1)

    def _rescaled(self, sums: tf.Tensor, fields: list[int]) -> tf.Tensor:
        spreads = tf.gather(self.spreads(), np.array(fields, np.int32))
        if sums.shape.rank == 2 or sums.shape[1] != len(fields) or not fields:
            return sums * spreads
        # A product along one axis is several times quicker.
        return tf.reshape(flattened(sums) * tf.reshape(spreads, [-1]), [-1, *sums.shape[1:]])

    def _trains_on_distinct_rows(self) -> bool:
        return True

    def _training_rows(self, reads: Reads, batch: tf.Tensor) -> list[tf.Tensor]:
        size, dims = tf.size(reads.distinct), [1, self.embedding_dim]
        here, owners = reads.uses, reads.owners
        counts = tf.maximum(sparse.take(self.counts.value, reads.distinct)[:, None], here)

        spreads = sparse.spread(tf.exp(self.log_spreads), owners)
        precisions = 1 + counts * sparse.spread(tf.exp(self.log_precisions), owners)
        means = sparse.take(self.table.value, reads.distinct)
        divergences = tf.reduce_sum(tf.square(means), 1, keepdims=True)
        divergences += (1 / precisions + tf.math.log(precisions) - 1) @ np.array([dims], "f4").T
        # Each use of a table row pays 1 / its count, so an epoch pays for each row once.
        total = tf.reduce_sum(here / counts * divergences) / 2
        self.add_loss(self.shrinkage * total / tf.cast(batch, tf.float32))

        draws = sparse.random_bytes(size, sum(dims), self.seeds)
        noise = tf.cast(draws, tf.float32) - 127.5
        widths = spreads * tf.math.rsqrt(precisions) / _BYTE_SPREAD
        parts = (
            *(tf.split(x, dims, 1) for x in (means, noise)),
            *(tf.split(x, 2, 1) for x in (spreads, widths)),
        )
        return [
            mean * spread + draw * width for mean, draw, spread, width in zip(*parts, strict=True)
        ]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"shrinkage": self.shrinkage}

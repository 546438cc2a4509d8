"""The FM-supported neural network (Zhang, Du and Wang 2016, arXiv 1601.02376)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfctr.layers import FMInteraction
from tfctr.layers.reads import Inputs
from tfctr.layout import Layout
from tfctr.models.base import DeepModel, Place
from tfctr.models.fm import FM


@keras.saving.register_keras_serializable("tfctr")
class FNN(DeepModel):
    """logit = MLP(z), where z = (w0, w_1, v_1 … w_m, v_m).

    With `keeps_fm`, the FM of z is added, and the network starts at 0 and learns what that misses.
    """

    _joins_rows = True

    def __init__(self, layout: Layout, *args: Any, keeps_fm: bool = False, **kwargs: Any) -> None:
        # The parent's constructor calls `build`, before which Keras takes no attributes.
        object.__setattr__(self, "keeps_fm", keeps_fm)
        super().__init__(layout, *args, **kwargs)

    def build(self, input_shape: object = None) -> None:
        if self.keeps_fm and not self.built:
            self.fm = FMInteraction(dtype="float32")
            self.add_dense_weights()
            self.add_further_heads()
            self.mlp.denses[-1].kernel.assign(tf.zeros(self.mlp.denses[-1].kernel.shape))

    @classmethod
    def from_fm(cls, fm: FM, layout: Layout | None = None, **kwargs: Any) -> FNN:
        """An FNN whose w0, w and v are copies of a trained FM's. It takes `FNN`'s arguments.

        A `layout` may have more heads than the FM's.
        """
        fnn = cls(layout or fm.layout, fm.embedding.embedding_dim, shrinkage=fm.shrinkage, **kwargs)
        fnn.bias.assign(np.resize(fm.bias.numpy(), fnn.bias.shape))
        fnn.embedding.set_weights(fm.embedding.get_weights())
        if fnn.keeps_fm and fm.layout.dense:
            fnn.dense_weights.assign(fm.dense_weights)
        return fnn

    def network_inputs(self) -> list[Place]:
        return [0, *self.vector_places(with_weights=True), *self.layout.dense]

    def start_at(self, logits: ArrayLike) -> None:
        logits = np.resize(logits, self.layout.heads).astype("f4")
        if self.keeps_fm:
            self.bias.assign(np.append(self.bias.numpy()[:1], logits[1:]))
        else:
            self.mlp.denses[-1].bias.assign(logits)

    def first_layer(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        """z, then any dense features: (batch, n)."""
        return self._z(inputs, self.embedding(inputs, training=training))

    def _z(self, inputs: Inputs, rows: tf.Tensor) -> tf.Tensor:
        bias = tf.broadcast_to(self.bias.value[:1], [tf.shape(rows)[0], 1])
        return self.side_by_side(inputs, bias, rows)

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        rows = self.embedding(inputs, training=training)
        logits = self.mlp(self._z(inputs, rows), training=training)
        if self.keeps_fm:
            weights, vectors = tf.split(rows, [1, self.embedding.embedding_dim], 2)
            terms = self.linear(inputs, tf.squeeze(weights, 2)) + self.fm(
                vectors, training=training
            )
            logits += self.bias + self.for_each_head(inputs, terms, vectors)
        return logits

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"keeps_fm": self.keeps_fm}

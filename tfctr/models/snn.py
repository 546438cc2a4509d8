"""The sampling-based neural network (Zhang, Du and Wang 2016, arXiv 1601.02376)."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfctr.layers.reads import Inputs
from tfctr.layout import Layout
from tfctr.models.base import DeepModel, Place


@keras.saving.register_keras_serializable("tfctr")
class SNN(DeepModel):
    """logit = w0 + MLP(z), where z = sigmoid(b + Σ v_i x_i) is a layer on the one-hot input."""

    def __init__(
        self,
        layout: Layout,
        embedding_dim: int = 200,
        hidden_units: Sequence[int] = (300, 100),
        activation: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, embedding_dim, hidden_units, activation, *args, **kwargs)

    def build(self, input_shape: object = None) -> None:
        if not self.built:
            shape = (self.embedding.embedding_dim,)
            self.bottom_bias = self.add_weight(shape, "zeros", autocast=False, name="b")

    def network_inputs(self) -> list[Place]:
        return [*range(self.embedding.embedding_dim), *self.layout.dense]

    def first_layer(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        """z, then any dense features: (batch, n)."""
        _, vectors = self.embedding(inputs, training=training)
        return self.side_by_side(inputs, tf.sigmoid(self.bottom_bias + tf.reduce_sum(vectors, 1)))

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        return self.bias + self.mlp(self.first_layer(inputs, training), training=training)

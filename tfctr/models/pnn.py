"""The inner-product network (Qu et al. 2016, arXiv 1611.00144)."""

import itertools

import keras
import tensorflow as tf

from tfctr.layers import InnerProducts
from tfctr.layers.reads import Inputs
from tfctr.models.base import DeepModel, Place


@keras.saving.register_keras_serializable("tfctr")
class PNN(DeepModel):
    """logit = w0 + MLP(v_1 … v_m, ⟨v_i, v_j⟩ for each i < j)"""

    def network_inputs(self) -> list[Place]:
        pairs = map(frozenset, itertools.combinations(self.layout.fields, 2))
        return [*self.vector_places(), *pairs, *self.layout.dense]

    def build(self, input_shape: object = None) -> None:
        self.products = InnerProducts(dtype="float32")

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        _, vectors = self.embedding(inputs, training=training)
        features = self.side_by_side(inputs, vectors, self.products(vectors))
        return self.bias + self.mlp(features, training=training)

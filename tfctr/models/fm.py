"""The factorization machine (Rendle 2010)."""

import keras
import tensorflow as tf

from tfctr.layers.interaction import FMInteraction
from tfctr.layers.reads import Inputs
from tfctr.models.base import ShallowModel


@keras.saving.register_keras_serializable("tfctr")
class FM(ShallowModel):
    """logit = w0 + Σ w_i x_i + Σ_{i<j} ⟨v_i, v_j⟩ x_i x_j"""

    def build(self, input_shape: object = None) -> None:
        self.fm = FMInteraction(dtype="float32")

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        weights, vectors = self.embedding(inputs, training=training)
        terms = self.linear(inputs, weights) + self.fm(vectors, training=training)
        return self.bias + self.for_each_head(inputs, terms, vectors)

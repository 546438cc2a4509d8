"""DeepFM (Guo et al. 2017, arXiv 1703.04247)."""

import keras
import tensorflow as tf

from tfctr.layers.interaction import FMInteraction
from tfctr.layers.reads import Inputs
from tfctr.models.base import DeepModel


@keras.saving.register_keras_serializable("tfctr")
class DeepFM(DeepModel):
    """logit = w0 + Σ w_i x_i + Σ_{i<j} ⟨v_i, v_j⟩ x_i x_j + MLP(v_1 … v_m)"""

    def build(self, input_shape: object = None) -> None:
        self.fm = FMInteraction(dtype="float32")
        if not self.built:
            self.add_further_heads()

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        weights, vectors = self.embedding(inputs, training=training)
        linear = tf.reduce_sum(weights, axis=1, keepdims=True)
        deep = self.mlp(self.side_by_side(inputs, vectors), training=training)
        shallow = linear + self.fm(vectors, training=training)
        return self.bias + self.for_each_head(inputs, shallow, vectors) + deep

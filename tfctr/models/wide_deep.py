"""Wide & Deep (Cheng et al. 2016, arXiv 1606.07792)."""

import keras
import tensorflow as tf

from tfctr.layers.reads import Inputs
from tfctr.models.base import DeepModel


@keras.saving.register_keras_serializable("tfctr")
class WideDeep(DeepModel):
    """logit = w0 + Σ w_i x_i + MLP(v_1 … v_m). Crosses reach the wide part as fields."""

    def build(self, input_shape: object = None) -> None:
        if not self.built:
            self.add_further_heads()

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        weights, vectors = self.embedding(inputs, training=training)
        linear = tf.reduce_sum(weights, axis=1, keepdims=True)
        deep = self.mlp(self.side_by_side(inputs, vectors), training=training)
        return self.bias + self.for_each_head(inputs, linear, vectors) + deep

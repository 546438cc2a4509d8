"""DeepFM (Guo et al. 2017, arXiv 1703.04247)."""

from typing import Any

import keras
import tensorflow as tf

from tfctr.layers import FMInteraction
from tfctr.layers.embedding import Inputs
from tfctr.models.base import DeepModel


@keras.saving.register_keras_serializable("tfctr")
class DeepFM(DeepModel):
    """logit = y_FM + MLP(v_1 … v_m), both parts reading the same vectors."""

    def build(self, input_shape: Any = None) -> None:
        self.interaction = FMInteraction()

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        weights, vectors = self.embedding(inputs)
        fm = self.bias + tf.reduce_sum(weights, axis=1, keepdims=True) + self.interaction(vectors)
        return fm + self.mlp(self.side_by_side(inputs, vectors), training=training)

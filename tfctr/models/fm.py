"""The factorization machine (Rendle 2010)."""

from typing import Any

import keras
import tensorflow as tf

from tfctr.layers import FMInteraction
from tfctr.layers.embedding import Inputs
from tfctr.models.base import ShallowModel


@keras.saving.register_keras_serializable("tfctr")
class FM(ShallowModel):
    """logit = w0 + Σ w_i x_i + Σ_{i<j} ⟨v_i, v_j⟩ x_i x_j"""

    def build(self, input_shape: Any = None) -> None:
        self.interaction = FMInteraction()

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        weights, vectors = self.embedding(inputs)
        return self.linear(inputs, weights) + self.interaction(vectors)

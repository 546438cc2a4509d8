"""The factorization machine (Rendle 2010)."""

import keras
import tensorflow as tf

from tfctr.layers.embedding import Inputs
from tfctr.layers.interaction import rows_and_fm
from tfctr.models.base import ShallowModel


@keras.saving.register_keras_serializable("tfctr")
class FM(ShallowModel):
    """logit = w0 + Σ w_i x_i + Σ_{i<j} ⟨v_i, v_j⟩ x_i x_j"""

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        return self.outside_table(inputs) + rows_and_fm(self.embedding, inputs, training)[1]

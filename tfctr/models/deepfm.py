"""DeepFM (Guo et al. 2017, arXiv 1703.04247)."""

import keras
import tensorflow as tf

from tfctr.layers.embedding import Inputs
from tfctr.layers.interaction import rows_and_fm
from tfctr.models.base import DeepModel


@keras.saving.register_keras_serializable("tfctr")
class DeepFM(DeepModel):
    """logit = y_FM + MLP(v_1 … v_m), both parts reading the same vectors."""

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        rows, fm = rows_and_fm(self.embedding, inputs, training, self.mlp.working_dtype(training))
        return self.bias + fm + self.network_of_vectors(inputs, rows, training)

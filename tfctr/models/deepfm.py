"""DeepFM (Guo et al. 2017, arXiv 1703.04247)."""

import keras
import tensorflow as tf

from tfctr.layers.embedding import Inputs
from tfctr.layers.interaction import fm_sum, less_own_products
from tfctr.models.base import DeepModel


@keras.saving.register_keras_serializable("tfctr")
class DeepFM(DeepModel):
    """logit = y_FM + MLP(v_1 … v_m), both parts reading the same vectors."""

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        dtype = self.mlp.working_dtype(training)
        rows = self.embedding.rows(inputs, training, dtype, less_own_products)
        return self.bias + fm_sum(rows) + self.network_of_vectors(inputs, rows, training)

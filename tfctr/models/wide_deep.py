"""Wide & Deep (Cheng et al. 2016, arXiv 1606.07792)."""

import keras
import tensorflow as tf

from tfctr.layers.embedding import Inputs
from tfctr.layers.interaction import field_sum
from tfctr.models.base import DeepModel


@keras.saving.register_keras_serializable("tfctr")
class WideDeep(DeepModel):
    """logit = w0 + Σ w_i x_i + MLP(v_1 … v_m). Crosses reach the wide part as fields."""

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        rows = self.embedding.rows(inputs, training, self.mlp.working_dtype(training))
        wide = self.bias + field_sum(rows)[:, :1]
        return wide + self.network_of_vectors(inputs, rows, training)

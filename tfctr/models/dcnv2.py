"""DCN V2 in its stacked form (Wang et al. 2021, arXiv 2008.13535)."""

import keras
import tensorflow as tf

from tfctr.layers.mlp import CrossNetwork, DenseStack
from tfctr.layers.reads import Inputs
from tfctr.layers.settings import config_of, derived_seed
from tfctr.models.base import DeepModel


@keras.saving.register_keras_serializable("tfctr")
class DCNv2(DeepModel):
    """logit = w0 + MLP(cross(cross(v_1 … v_m)))"""

    def build(self, input_shape: object = None) -> None:
        settings = config_of(self.mlp, DenseStack) | {"seed": derived_seed(self.seed, 2)}
        self.cross = CrossNetwork(depth=2, dtype="float32", **settings)
        self.cross.build((None, len(self.network_inputs())))

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        _, vectors = self.embedding(inputs, training=training)
        crossed = self.cross(self.side_by_side(inputs, vectors))
        return self.bias + self.mlp(crossed, training=training)

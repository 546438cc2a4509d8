"""The FM-supported neural network (Zhang, Du and Wang 2016, arXiv 1601.02376)."""

from typing import Any

import keras
import tensorflow as tf

from tfctr.layers.embedding import Inputs
from tfctr.models.base import DeepModel
from tfctr.models.fm import FM


@keras.saving.register_keras_serializable("tfctr")
class FNN(DeepModel):
    """logit = MLP(z), where z = (w0, w_1, v_1 … w_m, v_m). There is no FM term in the output."""

    _joins_rows = True

    @classmethod
    def from_fm(cls, fm: FM, **kwargs: Any) -> "FNN":
        """An FNN whose w0, w and v are copies of a trained FM's. It takes `FNN`'s arguments."""
        fnn = cls(fm.layout, fm.embedding.embedding_dim, **kwargs)
        fnn.bias.assign(fm.bias)
        fnn.embedding.table.assign(fm.embedding.table)
        return fnn

    def network_width(self) -> int:
        return 1 + len(self.layout.fields) + super().network_width()

    def start_at(self, logit: float) -> None:
        self.mlp.denses[-1].bias.assign([logit])

    def first_layer(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        """z, then any dense features: (batch, n)."""
        rows = self.embedding(inputs, training=training)
        bias = tf.broadcast_to(self.bias.value, [tf.shape(rows)[0], 1])
        return self.side_by_side(inputs, bias, rows)

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        return self.mlp(self.first_layer(inputs, training), training=training)

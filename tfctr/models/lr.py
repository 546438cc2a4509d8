"""Logistic regression."""

from typing import Any

import keras
import tensorflow as tf

from tfctr.layers.reads import Inputs
from tfctr.layout import Layout
from tfctr.models.base import ShallowModel


@keras.saving.register_keras_serializable("tfctr")
class LR(ShallowModel):
    """logit = w0 + Σ w_i x_i. Whatever `embedding_dim` says, v holds only further labels' w."""

    def __init__(self, layout: Layout, **kwargs: Any) -> None:
        super().__init__(layout, **kwargs | {"embedding_dim": Layout.of(layout).heads - 1})

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        weights, others = self.embedding(inputs, training=training)
        return self.bias + self.for_each_head(inputs, self.linear(inputs, weights), others)

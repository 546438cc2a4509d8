"""Keras layers for CTR models. Embeddings have the shape (batch, fields, dim) throughout."""

from tfctr.layers.attention import HistoryAttention
from tfctr.layers.embedding import DenseFeatures, FieldEmbedding, model_inputs
from tfctr.layers.interaction import FMInteraction, InnerProducts
from tfctr.layers.mlp import MLP, CrossNetwork

__all__ = [
    "MLP",
    "CrossNetwork",
    "DenseFeatures",
    "FMInteraction",
    "FieldEmbedding",
    "HistoryAttention",
    "InnerProducts",
    "model_inputs",
]

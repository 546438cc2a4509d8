"""From raw columns to a model's inputs: what is fitted, and the graph that applies it."""

from tfctr.features.encoder import FeatureEncoder

__all__ = ["FeatureEncoder"]

"""What the models share: the table, the bias w0 and, for the deep ones, a network."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfctr.layers import MLP, DenseFeatures, FieldEmbedding
from tfctr.layers.bayesian import BayesianEmbedding
from tfctr.layers.heads import FurtherHeads
from tfctr.layers.interaction import flattened
from tfctr.layers.mlp import DenseStack
from tfctr.layers.reads import Inputs
from tfctr.layers.settings import config_of, derived_seed
from tfctr.layout import Layout
from tfctr.models.logits import loss_on_logits, metrics_on_logits

_DENSE_SETTINGS = "kernel_initializer", "bias_initializer", "kernel_regularizer", "bias_regularizer"
# Names one of the numbers that a layer reads, whatever other fields there are. A dense feature's
# is its name.
type Place = Hashable


class LogitModel(keras.Model):
    """A model that gives logits, and whose weights exist from the start."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Keras' `compile`, with many steps for each call into TensorFlow unless told otherwise.

        Keras' losses and metrics of probabilities are given the sigmoid of the logits.
        """
        # Keras' own loop fails at several steps for each call when there are several replicas.
        if tf.distribute.get_strategy().num_replicas_in_sync == 1:
            kwargs.setdefault("steps_per_execution", 64)
        measures = map(metrics_on_logits, (metrics, weighted_metrics))
        super().compile(optimizer, loss_on_logits(loss), loss_weights, *measures, *args, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras leaves a model with its own `compile` uncompiled, without its optimizer's state.
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def build(self, input_shape: Any = None) -> None:
        self.built = True


class CTRModel(LogitModel):
    """Maps `{"ids", "values"}` to logits of shape (batch, 1), or (batch, `layout.heads`).

    Under a mixed precision policy its network trains in 16 bits. It always predicts in float32.
    See `tfctr.layers.FieldEmbedding` for the arguments, and `BayesianEmbedding` for `shrinkage`.
    """

    _joins_rows = False

    def __init__(
        self,
        layout: Layout,
        embedding_dim: int = 10,
        init_scale: float = 0.01,
        seed: int | None = None,
        embeddings_initializer: Any = None,
        embeddings_regularizer: Any = None,
        shrinkage: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.layout, self.seed, self.shrinkage = Layout.of(layout), seed, shrinkage
        kind = partial(BayesianEmbedding, shrinkage=shrinkage) if shrinkage else FieldEmbedding
        table = init_scale, self._joins_rows, seed, embeddings_initializer, embeddings_regularizer
        self.embedding = kind(self.layout, embedding_dim, *table, dtype="float32")
        self.dense_features = DenseFeatures(self.layout, dtype="float32")
        self.bias = self.add_weight((self.layout.heads,), "zeros", autocast=False, name="w0")

    def start_at(self, logits: ArrayLike) -> None:
        """Makes the untrained model predict about this logit, or each head's, for every row."""
        self.bias.assign(np.resize(logits, self.layout.heads).astype("f4"))

    def vector_places(self, with_weights: bool = False) -> list[Place]:
        """Of each field's v, or of its w and v."""
        numbers = range(not with_weights, 1 + self.embedding.embedding_dim)
        return [(field, number) for field in self.layout.fields for number in numbers]

    def add_further_heads(self) -> None:
        if self.layout.heads > 1:
            shape = len(self.layout.fields), self.embedding.embedding_dim, len(self.layout.dense)
            self.further = FurtherHeads(self.layout.heads - 1, *shape, dtype="float32")

    def for_each_head(self, inputs: Inputs, terms: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
        """The first head's terms and, by `add_further_heads`, what the others make of them."""
        if self.layout.heads == 1:
            return terms
        return tf.concat([terms, self.further(terms, vectors, self.dense_features(inputs))], 1)

    def add_dense_weights(self) -> None:
        if count := len(self.layout.dense):
            self.dense_weights = self.add_weight((count, 1), "zeros", autocast=False)

    def linear(self, inputs: Inputs, weights: tf.Tensor) -> tf.Tensor:
        """Σ w_i x_i, over the fields and, by `add_dense_weights`, the dense features."""
        total = tf.reduce_sum(weights, axis=1, keepdims=True)
        if self.layout.dense:
            total += self.dense_features(inputs) @ self.dense_weights.value
        return total

    def get_config(self) -> dict[str, Any]:
        own = {"name": self.name, "dtype": self.dtype_policy.name, "layout": asdict(self.layout)}
        table = config_of(self.embedding, CTRModel, "layout", "shrinkage")
        return own | table | {"shrinkage": self.shrinkage}


class ShallowModel(CTRModel):
    """A model without a network, in which each dense feature has one weight."""

    def __init__(self, layout: Layout, *args: Any, **kwargs: Any) -> None:
        super().__init__(layout, *args, **kwargs)
        self.add_dense_weights()
        self.add_further_heads()
        self.build()


class DeepModel(CTRModel):
    """A model with a network. See `CTRModel` and `tfctr.layers.MLP` for the arguments."""

    def __init__(
        self,
        layout: Layout,
        embedding_dim: int = 10,
        hidden_units: Sequence[int] = (400, 400, 400),
        activation: str = "relu",
        dropout: float = 0.0,
        batch_norm: bool = False,
        bfloat16: bool = True,
        **kwargs: Any,
    ) -> None:
        dense = {name: kwargs.pop(name) for name in _DENSE_SETTINGS if name in kwargs}
        super().__init__(layout, embedding_dim, **kwargs)
        seed = derived_seed(self.seed, 1)
        network = hidden_units, activation, dropout, batch_norm, seed, bfloat16, self.layout.heads
        self.mlp = MLP(*network, dtype=self.dtype_policy, **dense)
        self.mlp.build((None, len(self.network_inputs())))
        self.build()

    def network_inputs(self) -> list[Place]:
        """The numbers that the network reads, in order."""
        return [*self.vector_places(), *self.layout.dense]

    def side_by_side(self, inputs: Inputs, *parts: tf.Tensor) -> tf.Tensor:
        """The parts, each flattened, then the dense features: (batch, n)."""
        dense = [self.dense_features(inputs)] if self.layout.dense else []
        return tf.concat([*map(flattened, parts), *dense], 1)

    def get_config(self) -> dict[str, Any]:
        network = config_of(self.mlp, DeepModel, "layout", "embedding_dim")
        return super().get_config() | network | config_of(self.mlp, DenseStack, "seed")

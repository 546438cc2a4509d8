"""What the models share: the table, the bias w0 and, for the deep ones, a network."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.layers import MLP, DenseFeatures, FieldEmbedding
from tfctr.layers.embedding import Inputs
from tfctr.layers.mlp import derived_seed, flattened
from tfctr.layout import Layout
from tfctr.models.logits import loss_on_logits, metrics_on_logits


class CTRModel(keras.Model):
    """Maps `{"ids", "values"}` to logits of shape (batch, 1). Its weights exist from the start.

    Under a mixed precision policy its network trains in 16 bits. It always predicts in float32.

    Args:
        layout: The encoder's `layout`.
        embedding_dim: Length of each feature's vector.
        init_scale: Standard deviation of the table's first values.
        seed: Makes the first weights and the dropout repeatable.
    """

    def __init__(
        self,
        layout: Layout,
        embedding_dim: int = 10,
        init_scale: float = 0.01,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.layout = Layout.of(layout)
        self.seed = seed
        self.embedding = FieldEmbedding(
            self.layout, embedding_dim, init_scale, seed=seed, dtype="float32"
        )
        self.dense_features = DenseFeatures(self.layout, dtype="float32")
        self.bias = self.add_weight((1,), "zeros", autocast=False, name="w0")

    def start_at(self, logit: float) -> None:
        """Makes the untrained model predict about this logit for every row."""
        self.bias.assign([logit])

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

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "layout": dataclasses.asdict(self.layout),
            "embedding_dim": self.embedding.embedding_dim,
            "init_scale": self.embedding.init_scale,
            "seed": self.seed,
        }


class ShallowModel(CTRModel):
    """A model without a network, in which each dense feature has one weight."""

    def __init__(self, layout: Layout, *args: Any, **kwargs: Any) -> None:
        super().__init__(layout, *args, **kwargs)
        if self.layout.dense:
            self.dense_weights = self.add_weight(
                (len(self.layout.dense), 1), "zeros", autocast=False
            )
        self.build()

    def outside_table(self, inputs: Inputs) -> tf.Tensor:
        """w0, plus Σ w_i x_i over the dense features."""
        if not self.layout.dense:
            return self.bias.value
        return self.bias + self.dense_features(inputs) @ self.dense_weights.value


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
        super().__init__(layout, embedding_dim, **kwargs)
        seed = derived_seed(self.seed, 1)
        self.mlp = MLP(
            hidden_units, activation, dropout, batch_norm, seed, bfloat16, dtype=self.dtype_policy
        )
        self.mlp.build((None, self.network_width() + len(self.layout.dense)))
        self.build()

    def network_width(self) -> int:
        """How many numbers the network reads, dense features aside."""
        return len(self.layout.fields) * self.embedding.embedding_dim

    def side_by_side(self, inputs: Inputs, *parts: tf.Tensor) -> tf.Tensor:
        """The parts, each flattened, then the dense features: (batch, n)."""
        flat = list(map(flattened, parts))
        if self.layout.dense:
            flat.append(tf.cast(self.dense_features(inputs), flat[0].dtype))
        return tf.concat(flat, 1)

    def network_of_vectors(self, inputs: Inputs, rows: tf.Tensor, training: bool) -> tf.Tensor:
        """MLP(v_1 … v_m, dense features), given the rows that hold each w beside its v."""
        x = self.side_by_side(inputs, rows)
        weights = np.arange(len(self.layout.fields)) * rows.shape[2]
        return self.mlp.read(x, training, np.delete(np.arange(x.shape[1]), weights))

    def get_config(self) -> dict[str, Any]:
        names = ("hidden_units", "activation", "dropout", "batch_norm", "bfloat16")
        return super().get_config() | {name: getattr(self.mlp, name) for name in names}

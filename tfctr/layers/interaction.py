"""Layers in which fields meet."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.layers.embedding import FieldEmbedding, Inputs
from tfctr.layers.mlp import derived_seed, flattened


def _check_vectors(shape: tuple[int | None, ...]) -> None:
    if len(shape) != 3:
        raise ValueError(f"Vectors must have the shape (batch, fields, dim). Received: {shape}")


@keras.saving.register_keras_serializable("tfctr")
class FMInteraction(keras.layers.Layer):
    """Σ_{i<j} ⟨v_i, v_j⟩ in linear time (Rendle 2010): (batch, fields, dim) to (batch, 1)."""

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        _check_vectors(input_shape)

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        return _pairwise_sum(vectors)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], 1


@tf.custom_gradient
def _pairwise_sum(vectors: tf.Tensor) -> tuple[tf.Tensor, Any]:
    total = tf.reduce_sum(vectors, axis=1)
    flat = flattened(vectors)
    squares = tf.reduce_sum(tf.square(flat), axis=1, keepdims=True)

    # The gradient is total - v_i. Written out, it takes half the passes that autodiff would.
    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        spread = tf.constant(np.tile(np.eye(vectors.shape[2]), vectors.shape[1]), vectors.dtype)
        return tf.reshape((upstream * total) @ spread - upstream * flat, tf.shape(vectors))

    return 0.5 * (tf.reduce_sum(tf.square(total), axis=1, keepdims=True) - squares), gradient


def rows_and_fm(
    embedding: FieldEmbedding, inputs: Inputs, training: bool, dtype: tf.DType = tf.float32
) -> tuple[tf.Tensor, tf.Tensor]:
    """Rows that end in each field's v, and Σ w_i + Σ_{i<j} ⟨v_i, v_j⟩ of shape (batch, 1).

    That is Σ (w_i - ‖v_i‖² / 2) + ‖Σ v_i‖² / 2. Training takes ‖v‖² / 2 off each distinct row's w.
    """
    halves = np.zeros([1 + embedding.embedding_dim] * 2, np.float32)
    halves[1:, 0] = 0.5
    if training:
        rows = embedding.rows(inputs, True, dtype, lambda row: row - tf.square(row) @ halves)
        total = field_sum(rows)
        linear = total[:, :1]
    else:
        rows = embedding.rows(inputs)
        total = field_sum(rows)
        own = tf.square(flattened(rows)) @ np.tile(halves[:, :1], (rows.shape[1], 1))
        linear = total[:, :1] - own
    return rows, linear + tf.square(total) @ halves[:, :1]


def field_sum(rows: tf.Tensor) -> tf.Tensor:
    """The float32 sum over fields, as a product, which is quicker than reducing a middle axis."""
    adder = tf.constant(np.tile(np.eye(rows.shape[2]), (rows.shape[1], 1)), rows.dtype)
    return tf.cast(tf.matmul(flattened(rows), adder), tf.float32)


@keras.saving.register_keras_serializable("tfctr")
class InnerProducts(keras.layers.Layer):
    """⟨v_i, v_j⟩ for each i < j (Qu et al. 2016): (batch, fields, dim) to (batch, pairs)."""

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        _check_vectors(input_shape)

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        fields = vectors.shape[1]
        products = flattened(tf.matmul(vectors, vectors, transpose_b=True))
        first, second = np.triu_indices(fields, k=1)
        return tf.gather(products, first * fields + second, axis=1)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, int]:
        return input_shape[0], input_shape[1] * (input_shape[1] - 1) // 2


@keras.saving.register_keras_serializable("tfctr")
class CrossNetwork(keras.layers.Layer):
    """x ← x0 * (W x + b) + x, `depth` times (Wang et al. 2021). Keeps the shape (batch, n)."""

    def __init__(self, depth: int = 2, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.depth = depth
        self.seed = seed

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.crosses = []
        for level in range(self.depth):
            initializer = keras.initializers.GlorotUniform(derived_seed(self.seed, level))
            self.crosses.append(
                keras.layers.Dense(
                    input_shape[-1], kernel_initializer=initializer, dtype=self.dtype_policy
                )
            )
            self.crosses[-1].build(input_shape)

    def call(self, first: tf.Tensor) -> tf.Tensor:
        crossed = first
        for cross in self.crosses:
            crossed = first * cross(crossed) + crossed
        return crossed

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "depth": self.depth, "seed": self.seed}

"""Layers in which the fields' vectors meet in pairs."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf


def flattened(tensor: tf.Tensor) -> tf.Tensor:
    """(batch, ...) as (batch, n), where n may be 0."""
    width = tensor.shape[1:].num_elements()
    return tf.reshape(tensor, [-1 if width else tf.shape(tensor)[0], width])


class _OfVectors(keras.layers.Layer):
    def build(self, shape: tuple[int | None, ...]) -> None:
        if len(shape) != 3:
            raise ValueError(f"Vectors must have the shape (batch, fields, dim). Received: {shape}")


@keras.saving.register_keras_serializable("tfctr")
class FMInteraction(_OfVectors):
    """Σ_{i<j} ⟨v_i, v_j⟩, as (‖Σ v_i‖² - Σ ‖v_i‖²) / 2 in float32 (Rendle 2010).

    Example:
        >>> FMInteraction()(np.array([[[1.0, 2.0], [3.0, 4.0]]])).numpy().tolist()
        [[11.0]]
    """

    def call(self, vectors: tf.Tensor, training: bool = False) -> tf.Tensor:
        _, fields, dim = vectors.shape
        # A product with this sums over the fields, sooner than reducing a middle axis does.
        adder = np.tile(np.eye(dim, dtype=np.float32), (fields, 1))

        def pairs(flat: tf.Tensor) -> tuple[tf.Tensor, Any]:
            total = flat @ adder
            together, apart = (tf.reduce_sum(tf.square(x), 1, keepdims=True) for x in (total, flat))
            # The gradient is total - v_i. Written out, it takes half the passes of autodiff.
            return 0.5 * (together - apart), lambda up: (up * total) @ adder.T - up * flat

        flat = tf.cast(flattened(vectors), tf.float32)
        result = tf.custom_gradient(pairs)(flat) if training else pairs(flat)[0]
        return tf.cast(result, vectors.dtype)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], 1


@keras.saving.register_keras_serializable("tfctr")
class InnerProducts(_OfVectors):
    """⟨v_i, v_j⟩ for each i < j (Qu et al. 2016): (batch, fields, dim) to (batch, pairs).

    Example:
        >>> InnerProducts()(np.array([[[1.0], [2.0], [3.0]]])).numpy().tolist()
        [[2.0, 3.0, 6.0]]
    """

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        fields = vectors.shape[1]
        products = flattened(tf.matmul(vectors, vectors, transpose_b=True))
        first, second = np.triu_indices(fields, k=1)
        return tf.gather(products, first * fields + second, axis=1)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, int]:
        return input_shape[0], input_shape[1] * (input_shape[1] - 1) // 2

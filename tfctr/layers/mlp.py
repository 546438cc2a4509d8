"""The network that every deep model shares."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.layers.sparse import on_cpu

_NORM_MOMENTUM = 0.9
_NORM_EPSILON = 1e-5
# In narrower networks, the casts cost what the faster products save.
_BFLOAT16_FROM_UNITS = 128


def derived_seed(seed: int | None, part: int) -> int | None:
    """A seed for one part of a model, unrelated to its other parts'."""
    return None if seed is None else int(np.random.default_rng([seed, part]).integers(2**30))


def flattened(tensor: tf.Tensor) -> tf.Tensor:
    """(batch, ...) as (batch, n), where n may be 0."""
    width = tensor.shape[1:].num_elements()
    return tf.reshape(tensor, [-1 if width else tf.shape(tensor)[0], width])


@functools.cache
def _cpu_multiplies_bfloat16() -> bool:
    if not on_cpu() or os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        return False
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()


def _linear(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    # TensorFlow fuses bias_add with the product and the activation; Dense's plain add it can't.
    return tf.nn.bias_add(tf.matmul(x, tf.cast(kernel, x.dtype)), tf.cast(bias, x.dtype))


@keras.saving.register_keras_serializable("tfctr")
class MLP(keras.layers.Layer):
    """Hidden layers, then one linear unit: (batch, n) to (batch, 1).

    Args:
        hidden_units: Width of each hidden layer.
        activation: Name of a Keras activation.
        dropout: Share of each hidden layer's outputs dropped in training.
        batch_norm: Whether to normalise before each activation.
        seed: Makes the first weights and the dropout repeatable.
        bfloat16: Whether a wide network without batch norm may train in bfloat16, on a CPU that
            is faster at it. Weights, updates and predictions are float32 all the same.
    """

    def __init__(
        self,
        hidden_units: Sequence[int] = (400, 400, 400),
        activation: str = "relu",
        dropout: float = 0.0,
        batch_norm: bool = False,
        seed: int | None = None,
        bfloat16: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not all(units > 0 for units in hidden_units):
            raise ValueError(f"hidden_units must be positive. Received: {hidden_units}")
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1. Received: {dropout}")
        self.hidden_units = tuple(hidden_units)
        self.activation = activation
        self.dropout = dropout
        self.batch_norm = batch_norm
        self.seed = seed
        self.bfloat16 = bfloat16
        self.activate = keras.activations.get(activation)
        if dropout:
            self.noise = keras.random.SeedGenerator(seed)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        sizes = [input_shape[-1], *self.hidden_units, 1]
        self.kernels, self.biases, self.norms = [], [], []
        for depth, units in enumerate(sizes[1:]):
            initializer = keras.initializers.GlorotNormal(derived_seed(self.seed, depth))
            self.kernels.append(self.add_weight((sizes[depth], units), initializer, autocast=False))
            self.biases.append(self.add_weight((units,), "zeros", autocast=False))
        for units in self.hidden_units if self.batch_norm else ():
            self.norms.append(_BatchNorm(units))

    def working_dtype(self, training: bool) -> tf.DType:
        """The type in which a model should hand over its rows. It predicts in float32."""
        if not training:
            return tf.float32
        if self.compute_dtype != "float32":
            return tf.as_dtype(self.compute_dtype)
        is_wide = max(self.hidden_units, default=0) >= _BFLOAT16_FROM_UNITS
        # Batch norm magnifies tiny differences between rows, which bfloat16 would round away.
        may_round = self.bfloat16 and is_wide and not self.batch_norm
        return tf.bfloat16 if may_round and _cpu_multiplies_bfloat16() else tf.float32

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.cast(self.read(x, training), x.dtype)

    def read(self, x: tf.Tensor, training: bool, columns: np.ndarray | None = None) -> tf.Tensor:
        """The float32 output for these columns of x; by default, for all."""
        kernels = [kernel.value for kernel in self.kernels]
        if columns is not None:
            # Zeros in the kernel cost less than a copy of x without the other columns.
            shape = [x.shape[1], kernels[0].shape[1]]
            kernels[0] = tf.scatter_nd(columns[:, None], kernels[0], shape)
        if training:
            x = tf.cast(x, self.working_dtype(training))
        for depth in range(len(self.hidden_units)):
            x = _linear(x, kernels[depth], self.biases[depth].value)
            if self.batch_norm:
                x = tf.cast(self.norms[depth](x, training=training), x.dtype)
            x = self.activate(x)
            if training and self.dropout:
                x = self._drop(x)
        return tf.cast(_linear(x, kernels[-1], self.biases[-1].value), tf.float32)

    def _drop(self, x: tf.Tensor) -> tf.Tensor:
        # One random byte for each unit takes a quarter of the draws that floats would.
        units = x.shape[1]
        shape = [tf.shape(x)[0], -(-units // 4)]
        words = tf.random.stateless_uniform(
            shape, tf.cast(self.noise.next(), tf.int32), None, None, tf.int32
        )
        draws = tf.reshape(tf.bitcast(words, tf.uint8), [-1, shape[1] * 4])[:, :units]
        threshold = min(round(self.dropout * 256), 255)
        return x * (tf.cast(draws >= threshold, x.dtype) * (256 / (256 - threshold)))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, int]:
        return input_shape[0], 1

    def get_config(self) -> dict[str, Any]:
        names = ("hidden_units", "activation", "dropout", "batch_norm", "seed", "bfloat16")
        return super().get_config() | {name: getattr(self, name) for name in names}


class _BatchNorm(keras.layers.Layer):
    """Batch normalisation on TensorFlow's fused kernel, which Keras' layer doesn't use."""

    def __init__(self, units: int) -> None:
        super().__init__(dtype="float32")
        self.gamma = self.add_weight((units,), "ones")
        self.beta = self.add_weight((units,), "zeros")
        self.mean = self.add_weight((units,), "zeros", trainable=False, aggregation="mean")
        self.variance = self.add_weight((units,), "ones", trainable=False, aggregation="mean")
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.trainable):
            scale = self.gamma * tf.math.rsqrt(self.variance + _NORM_EPSILON)
            return x * scale + (self.beta - self.mean * scale)
        normal, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            x[:, None, None, :], self.gamma.value, self.beta.value, epsilon=_NORM_EPSILON
        )
        for moving, current in (self.mean, mean), (self.variance, variance):
            moving.assign(_NORM_MOMENTUM * moving + (1 - _NORM_MOMENTUM) * current)
        return tf.squeeze(normal, axis=[1, 2])

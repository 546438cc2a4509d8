"""Stacks of dense layers: the network that every deep model shares, and the cross network."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfctr.layers.migration import load_earlier_mlp
from tfctr.layers.settings import config_of, derived_seed, seeded
from tfctr.layers.sparse import on_cpu, random_bytes

# In narrower networks, the casts cost what the faster products save.
_BFLOAT16_FROM_UNITS = 128


@functools.cache
def _cpu_multiplies_bfloat16() -> bool:
    if not on_cpu() or os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        return False
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()


class Dense(keras.layers.Dense):
    """Keras' layer, in its input's type. A dtype policy would round predictions too."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        kernel, bias = (tf.cast(weight.value, x.dtype) for weight in (self.kernel, self.bias))
        return tf.nn.bias_add(x @ kernel, bias)


class _BatchNorm(keras.layers.BatchNormalization):
    def __init__(self, units: int) -> None:
        super().__init__(momentum=0.9, epsilon=1e-5, dtype="float32")
        self.build((None, units))


class _ByteDropout(keras.layers.Dropout):
    """Draws one random byte for each unit, a quarter of what Keras' floats take."""

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.rate):
            return x
        draws = random_bytes(tf.shape(x)[0], x.shape[1], self.seed_generator)
        threshold = min(round(self.rate * 256), 255)
        return x * (tf.cast(draws >= threshold, x.dtype) * (256 / (256 - threshold)))


class DenseStack(keras.layers.Layer):
    """Hands Keras' initializers and regularizers on to each of its dense layers."""

    def __init__(
        self,
        seed: int | None,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)

    def _dense(self, depth: int, inputs: int, units: int) -> Dense:
        seed = derived_seed(self.seed, depth)
        dense = Dense(
            units,
            kernel_initializer=seeded(self.kernel_initializer, seed),
            bias_initializer=seeded(self.bias_initializer, derived_seed(seed, 0)),
            kernel_regularizer=self.kernel_regularizer,
            bias_regularizer=self.bias_regularizer,
            dtype="float32",
            autocast=False,
        )
        dense.build((None, inputs))
        return dense

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | config_of(self, DenseStack)


@keras.saving.register_keras_serializable("tfctr")
class MLP(DenseStack):
    """Hidden layers, then one linear unit: (batch, n) to (batch, 1). It predicts in float32.

    Args:
        hidden_units: Width of each hidden layer.
        activation: Name of a Keras activation.
        dropout: Share of each hidden layer's outputs dropped in training.
        batch_norm: Whether to normalise before each activation.
        seed: Makes the first weights and the dropout repeatable.
        bfloat16: Whether a wide network without batch norm may train in bfloat16, on a CPU that
            is faster at it. Weights and updates are float32 all the same.
        outputs: How many linear units end it.
        **kwargs: `kernel_initializer`, `kernel_regularizer` and their `bias_` twins, as in Keras.

    Example:
        >>> MLP([64, 32], dropout=0.1, kernel_regularizer="l2")(keras.Input([20])).shape
        (None, 1)
    """

    def __init__(
        self,
        hidden_units: Sequence[int] = (400, 400, 400),
        activation: str = "relu",
        dropout: float = 0.0,
        batch_norm: bool = False,
        seed: int | None = None,
        bfloat16: bool = True,
        outputs: int = 1,
        **kwargs: Any,
    ) -> None:
        defaults = {"kernel_initializer": "glorot_normal", "autocast": False}
        super().__init__(seed, **defaults | kwargs)
        if not all(units > 0 for units in hidden_units):
            raise ValueError(f"hidden_units must be positive. Received: {hidden_units}")
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1. Received: {dropout}")
        self.hidden_units, self.activation = tuple(hidden_units), activation
        self.dropout, self.batch_norm, self.bfloat16 = dropout, batch_norm, bfloat16
        self.outputs = outputs
        self.activate = keras.activations.get(activation)
        self.drop = _ByteDropout(dropout, seed=seed, dtype="float32", autocast=False)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        sizes = [input_shape[-1], *self.hidden_units, self.outputs]
        # A saved optimizer's slots are in this order: the dense layers, then the norms.
        self.denses = [self._dense(at, *sizes[at : at + 2]) for at in range(len(sizes) - 1)]
        self.norms = [_BatchNorm(units) for units in self.hidden_units if self.batch_norm]

    @property
    def training_dtype(self) -> str:
        is_wide = max(self.hidden_units, default=0) >= _BFLOAT16_FROM_UNITS
        # Batch norm magnifies tiny differences between rows, which bfloat16 would round away.
        may_round = self.bfloat16 and is_wide and not self.batch_norm and _cpu_multiplies_bfloat16()
        return "bfloat16" if may_round and self.compute_dtype == "float32" else self.compute_dtype

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        x = tf.cast(features, self.training_dtype if training else "float32")
        x = self.after_first(self.denses[0](x), training)
        is_16_bit = features.dtype in (tf.float16, tf.bfloat16)
        return tf.cast(x, features.dtype if is_16_bit else tf.float32)

    def after_first(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The outputs, given those of the first dense layer."""
        for depth, dense in enumerate(self.denses[1:]):
            if self.batch_norm:
                x = tf.cast(self.norms[depth](x, training=training), x.dtype)
            x = dense(self.drop(self.activate(x), training=training))
        return x

    def load_own_variables(self, store: Any) -> None:
        load_earlier_mlp(self, store)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, int]:
        return input_shape[0], self.outputs

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | config_of(self, MLP)


@keras.saving.register_keras_serializable("tfctr")
class CrossNetwork(DenseStack):
    """x ← x0 * (W x + b) + x, `depth` times (Wang et al. 2021). It takes `MLP`'s `**kwargs`.

    Example:
        >>> CrossNetwork(depth=3, kernel_initializer="he_normal")(keras.Input([20])).shape
        (None, 20)
    """

    def __init__(self, depth: int = 2, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.depth = depth

    def build(self, input_shape: tuple[Any, ...]) -> None:
        width = input_shape[-1]
        self.crosses = [self._dense(level, width, width) for level in range(self.depth)]

    def call(self, first: tf.Tensor) -> tf.Tensor:
        crossed = first
        for cross in self.crosses:
            crossed = first * cross(crossed) + crossed
        return crossed

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | config_of(self, CrossNetwork)

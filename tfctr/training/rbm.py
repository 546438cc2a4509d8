"""Pre-trains an FNN's hidden layers one by one, by contrastive divergence (Hinton 2002)."""

import numpy as np
import tensorflow as tf

from tfctr.dataset.rowstore import RowStore
from tfctr.models import FNN

_ROWS = 65_536
_BATCH = 128
_STEPS = 1500
_RATE = 0.003
_MOMENTUM = 0.9
_DECAY = 2e-4
_SMALLEST_SPREAD = 0.02

# tanh(x / 2) is sigmoid(x), stretched. Other activations take the same gentle slope.
_SLOPE = 0.5


def pretrain_hidden_layers(fnn: FNN, store: RowStore, seed: int) -> list[float]:
    """Sets each hidden layer from an RBM of the layer below. Returns each RBM's last error.

    The visible units are Gaussian, on standardised inputs, and the hidden units binary.
    """
    rows = store.sample(0, _ROWS)
    below = fnn.first_layer({name: tf.constant(array) for name, array in rows.inputs.items()})
    mlp, errors = fnn.mlp, []
    slope = 1.0 if mlp.activation == "sigmoid" else _SLOPE
    for depth, units in enumerate(mlp.hidden_units):
        mean = tf.reduce_mean(below, axis=0)
        # One spread for all inputs, so that fields which the FM found useless stay quiet.
        spread = tf.maximum(tf.sqrt(tf.reduce_mean(tf.square(below - mean))), _SMALLEST_SPREAD)
        kernel, bias, error = train_rbm((below - mean) / spread, units, seed + depth)
        kernel *= slope / spread
        bias = slope * bias - tf.linalg.matvec(kernel, mean, transpose_a=True)
        mlp.denses[depth].set_weights([kernel, bias])
        below = mlp.activate(below @ kernel + bias)
        errors.append(error)
    return errors


def train_rbm(data: tf.Tensor, units: int, seed: int) -> tuple[tf.Tensor, tf.Tensor, float]:
    """CD-1. Returns the weights, the hidden biases and the mean squared reconstruction error."""
    count, inputs = data.shape
    first = np.random.default_rng(seed).normal(0, 0.01, (inputs, units)).astype(np.float32)
    start = [tf.constant(first), tf.zeros(units), tf.zeros(inputs)]

    def step(index: tf.Tensor, parameters: list, velocities: list) -> tuple:
        kernel, hidden_bias, visible_bias = parameters
        visible = tf.gather(data, (index * _BATCH + tf.range(_BATCH)) % count)
        hidden = tf.sigmoid(visible @ kernel + hidden_bias)
        draws = tf.random.stateless_uniform(hidden.shape, [seed, index])
        fired = tf.cast(draws < hidden, tf.float32)
        dreamt = tf.matmul(fired, kernel, transpose_b=True) + visible_bias
        dreamt_hidden = tf.sigmoid(dreamt @ kernel + hidden_bias)
        agreement = tf.transpose(visible) @ hidden - tf.transpose(dreamt) @ dreamt_hidden
        gains = [
            agreement / _BATCH - _DECAY * kernel,
            tf.reduce_mean(hidden - dreamt_hidden, axis=0),
            tf.reduce_mean(visible - dreamt, axis=0),
        ]
        velocities = [_MOMENTUM * v + _RATE * g for v, g in zip(velocities, gains, strict=True)]
        return index + 1, [p + v for p, v in zip(parameters, velocities, strict=True)], velocities

    @tf.function(autograph=False)
    def train() -> list[tf.Tensor]:
        state = (0, start, [tf.zeros_like(parameter) for parameter in start])
        return tf.while_loop(lambda index, *_: index < _STEPS, step, state)[1]

    kernel, hidden_bias, visible_bias = train()
    rebuilt = tf.matmul(tf.sigmoid(data @ kernel + hidden_bias), kernel, transpose_b=True)
    return kernel, hidden_bias, float(tf.reduce_mean(tf.square(rebuilt + visible_bias - data)))

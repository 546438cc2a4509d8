"""Teaches layers their inputs, one by one and without labels.

Each learns as an RBM, by CD-1 (Hinton 2002), or as a denoising autoencoder (Vincent et al. 2008).
"""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from tfctr.dataset.rows import Rows
from tfctr.layers.reads import plain_inputs
from tfctr.layers.sparse import take
from tfctr.models import FNN, SNN
from tfctr.optimizers import LazyAdam

PRETRAINED_ROWS = 65_536
_BATCH, _RATE = 128, 0.003
_MOST_STEPS, _MOST_EPOCHS = 1500, 20
_DECAY = 2e-4
_KEPT_FROM_NOISE = 0.7
_SMALLEST_SPREAD = 0.02
# tanh(x / 2) is sigmoid(x), stretched. Other activations take the same gentle slope.
_SLOPE = 0.5

# From a batch's row numbers and a seed: its visible units, which of them count, and their rows
# of the kernel, unless every example has them all.
type Sampler = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]]


def pretrain(model: FNN | SNN, rows: Rows, as_rbm: bool, seed: int) -> list[float]:
    """Sets each hidden layer from the one below. Returns their errors of reconstruction."""
    inputs = {name: tf.constant(array) for name, array in rows.inputs.items()}
    has_bottom = isinstance(model, SNN) and model.layout.plain.fields
    errors = [_pretrain_bottom(model, inputs, as_rbm, seed)] if has_bottom else []
    parts = (rows.take(slice(start, start + 4096)).inputs for start in range(0, len(rows), 4096))
    below = tf.concat([model.first_layer(tf.nest.map_structure(tf.constant, p)) for p in parts], 0)
    mlp = model.mlp
    slope = 1.0 if mlp.activation == "sigmoid" else _SLOPE
    for depth, units in enumerate(mlp.hidden_units):
        mean = tf.reduce_mean(below, axis=0)
        # One spread for all inputs, so that those which say little stay quiet.
        spread = tf.maximum(tf.sqrt(tf.reduce_mean(tf.square(below - mean))), _SMALLEST_SPREAD)
        kernel, bias, error = learn_layer((below - mean) / spread, units, as_rbm, seed + depth)
        kernel *= slope / spread
        bias = slope * bias - tf.linalg.matvec(kernel, mean, transpose_a=True)
        mlp.denses[depth].set_weights([kernel, bias])
        below = mlp.activate(below @ kernel + bias)
        errors.append(error)
    return errors


def learn_layer(
    data: tf.Tensor, units: int, as_rbm: bool, seed: int
) -> tuple[tf.Tensor, tf.Tensor, float]:
    """On Gaussian inputs. Returns the kernel, the biases and the mean squared error."""
    layer = _Layer(data.shape[1], units, as_rbm, seed)
    error = layer.train(lambda rows, _: (tf.gather(data, rows), tf.ones([]), None), len(data))
    return tf.constant(layer.kernel.numpy()), tf.constant(layer.bias.numpy()), error


def _pretrain_bottom(
    model: FNN | SNN, inputs: dict[str, tf.Tensor], as_rbm: bool, seed: int
) -> float:
    """Of the one-hot input, it touches each slot's active unit and one other row's."""
    ids, scales = plain_inputs(model.layout, inputs)
    active = tf.pad(scales, [(0, 0), (0, ids.shape[1] - scales.shape[1])], constant_values=1)
    distinct, places = np.unique(ids, return_inverse=True)
    places = tf.constant(places)

    def sample(rows: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        others = tf.random.stateless_uniform(rows.shape, seed, 0, len(ids), tf.int32)
        own, drawn, values = (
            tf.gather(places, rows),
            tf.gather(places, others),
            tf.gather(active, rows),
        )
        counts = tf.concat([values != 0, (drawn != own) & (tf.gather(active, others) != 0)], 1)
        visible = tf.concat([tf.clip_by_value(values, 0, 1), tf.zeros_like(values)], 1)
        return visible, tf.cast(counts, tf.float32), tf.concat([own, drawn], 1)

    layer = _Layer(len(distinct), model.embedding.embedding_dim, as_rbm, seed)
    error = layer.train(sample, len(ids))
    table = model.embedding.table.numpy()
    table[distinct, 1:] = layer.kernel.numpy()
    model.embedding.table.assign(table)
    model.bottom_bias.assign(layer.bias.numpy())
    return error


class _Layer:
    """Binary hidden units over Gaussian ones or, where those are sampled, over binary ones."""

    def __init__(self, inputs: int, units: int, as_rbm: bool, seed: int) -> None:
        first = np.random.default_rng(seed).normal(0, 0.01, (inputs, units))
        starts = first, np.zeros(units), np.zeros(inputs)
        self._weights = [keras.Variable(start, dtype="float32") for start in starts]
        self.kernel, self.bias, self._visible_bias = self._weights
        self._as_rbm, self._seed = as_rbm, seed

    def train(self, sample: Sampler, rows: int) -> float:
        """Returns the mean squared error of the last steps' reconstructions."""
        optimizer, count = LazyAdam(_RATE), min(_MOST_EPOCHS * rows // _BATCH + 1, _MOST_STEPS)
        optimizer.build(self._weights)

        def step(index: tf.Tensor, mean: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            seeds = tf.random.split([self._seed, index])
            with tf.GradientTape() as tape:
                batch = sample((index * _BATCH + tf.range(_BATCH)) % rows, seeds[0])
                loss, error = self._loss(*batch, seeds[1])
            optimizer.apply(tape.gradient(loss, self._weights), self._weights)
            return index + 1, 0.9 * mean + 0.1 * error

        @tf.function(autograph=False)
        def steps() -> tf.Tensor:
            return tf.while_loop(lambda at, _: at < count, step, (0, 0.0), parallel_iterations=1)[1]

        return float(steps())

    def _loss(
        self, visible: tf.Tensor, counts: tf.Tensor, units: tf.Tensor | None, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        kernel, offsets, axes = self.kernel.value, self._visible_bias.value, "nu"
        if units is not None:
            flat, axes = tf.reshape(units, [-1]), "bnu"
            kernel = tf.reshape(take(kernel, flat), [*units.shape, -1])
            offsets = tf.reshape(take(offsets, flat), units.shape)
        mean_of = tf.identity if units is None else tf.sigmoid

        def up(below: tf.Tensor) -> tf.Tensor:
            return tf.einsum(f"bn,{axes}->bu", below * counts, kernel) + self.bias

        def down(hidden: tf.Tensor) -> tf.Tensor:
            return tf.einsum(f"bu,{axes}->bn", hidden, kernel) + offsets

        def free_energy(below: tf.Tensor) -> tf.Tensor:
            return -tf.reduce_sum(below * counts * offsets) - tf.reduce_sum(
                tf.nn.softplus(up(below))
            )

        def drawn(chances: tf.Tensor) -> tf.Tensor:
            return tf.cast(tf.random.stateless_uniform(chances.shape, seed) < chances, tf.float32)

        hidden = tf.sigmoid(up(visible))
        if self._as_rbm:
            dreamt = tf.stop_gradient(mean_of(down(drawn(hidden))))
            loss = free_energy(visible) - free_energy(dreamt)
        else:
            noisy = visible * drawn(tf.fill(visible.shape, _KEPT_FROM_NOISE)) / _KEPT_FROM_NOISE
            rebuilt = down(tf.sigmoid(up(noisy)))
            # The squared error, or the cross-entropy, less what doesn't depend on the weights.
            total = tf.square(rebuilt) / 2 if units is None else tf.nn.softplus(rebuilt)
            loss = tf.reduce_sum(counts * (total - visible * rebuilt))
        decay = _DECAY * tf.nn.l2_loss(kernel) / (1 if units is None else _BATCH)
        error = tf.reduce_mean(counts * tf.square(mean_of(down(hidden)) - visible))
        return loss / _BATCH + decay, error

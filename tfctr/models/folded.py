"""A blend as it is served: each member takes all that is linear in its rows from one product."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from tfctr.layers.interaction import flattened
from tfctr.layers.reads import Inputs, entries_of
from tfctr.models.blend import Blend
from tfctr.models.deepfm import DeepFM
from tfctr.models.fnn import FNN


def for_serving(model: keras.Model) -> Callable[[Inputs], tf.Tensor]:
    """A function with the model's present logits, which is quicker where it can be folded."""
    if not (isinstance(model, Blend) and all(map(_can_fold, model.members))):
        return lambda inputs: model(inputs, training=False)
    members, shares = list(map(_Folded, model.members)), model.shares.numpy()

    def logits(inputs: Inputs) -> tf.Tensor:
        entries = entries_of(model.layout, inputs)
        with tf.name_scope(model.name):
            return tf.concat([member(inputs, entries) for member in members], 1) @ shares

    return logits


def _can_fold(model: keras.Model) -> bool:
    has_fm = type(model) is DeepFM or (type(model) is FNN and model.keeps_fm)
    layout = model.layout
    return has_fm and layout.heads == 1 and 0 < len(layout.plain.fields) == len(layout.fields)


class _Folded:
    """The product's columns are the network's first layer, Σ v_i, and the linear term."""

    def __init__(self, model: DeepFM | FNN) -> None:
        self._model, first = model, model.mlp.denses[0]
        fields, dim = len(model.layout.fields), model.embedding.embedding_dim
        kernel, bias, units = first.kernel.numpy(), first.bias.numpy(), first.units
        dense = len(model.layout.dense)
        kernel, of_dense = np.split(kernel, [len(kernel) - dense])
        if isinstance(model, FNN):
            bias, kernel = bias + model.bias.numpy() * kernel[0], kernel[1:]
        kernel = kernel.reshape(fields, -1, units)
        kernel = np.pad(kernel, [(0, 0), (1 + dim - kernel.shape[1], 0), (0, 0)])
        adders = np.tile(np.roll(np.eye(1 + dim, dtype="f4"), -1, axis=1), (fields, 1, 1))
        spreads = np.asarray(model.embedding.spreads())[:, :, None]
        self._kernel = (np.concatenate([kernel, adders], 2) * spreads).reshape(-1, units + dim + 1)
        self._squares = (spreads**2 * adders[:, :, :dim].sum(2, keepdims=True)).reshape(-1, 1)
        self._bias = np.concatenate([bias, np.zeros(dim, "f4"), model.bias.numpy()])
        self._of_dense = np.pad(of_dense, [(0, 0), (0, dim + 1)])
        if isinstance(model, FNN) and dense:
            self._of_dense[:, -1:] = model.dense_weights.numpy()
        self._widths = [units, dim, 1]

    def __call__(self, inputs: Inputs, entries: list[tf.Tensor]) -> tf.Tensor:
        model = self._model
        rows = flattened(model.embedding.raw_sums(entries, tf.shape(inputs["ids"])[0]))
        sums = tf.nn.bias_add(rows @ self._kernel, self._bias)
        if model.layout.dense:
            sums += model.dense_features(inputs) @ self._of_dense
        first, total, linear = tf.split(sums, self._widths, 1)
        pairs = tf.reduce_sum(tf.square(total), 1, keepdims=True) - tf.square(rows) @ self._squares
        return linear + 0.5 * pairs + model.mlp.after_first(first)

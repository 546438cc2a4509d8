"""The terms outside a network, for each label after the first."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.layers.interaction import flattened


class FurtherHeads(keras.layers.Layer):
    """Each takes a share of the first label's terms, and adds a linear function of the vectors.

    The table has one w, so head j begins with the j-th number of each v in its place.
    """

    def __init__(self, heads: int, fields: int, dim: int, dense: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        first = np.zeros((1 + fields * dim + dense, heads), np.float32)
        first[1 : 1 + fields * dim] = np.tile(np.eye(dim, heads), (fields, 1))
        self.kernel = self.add_weight(first.shape, "zeros", name="kernel")
        self.kernel.assign(first)
        self.built = True

    def call(self, terms: tf.Tensor, vectors: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
        kernel, width = self.kernel.value, vectors.shape[1:].num_elements()
        share, of_vectors, of_dense = tf.split(kernel, [1, width, dense.shape[1]])
        return terms * share + flattened(vectors) @ of_vectors + dense @ of_dense

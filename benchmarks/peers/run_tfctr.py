"""tfctr's training steps under the same clock as the peers', and the limit that matmul sets."""

import itertools

import keras
import numpy as np
import tensorflow as tf

import tfctr
from benchmarks.peers import common
from tfctr.layout import Layout
from tfctr.training.cluster import default_cluster
from tfctr.training.stepper import Stepper


def build(job):
    ids, sizes, labels = common.step_rows(job)
    first_rows = np.cumsum([0, *sizes.values()])
    model = tfctr.DeepFM(Layout(tuple(sizes), int(first_rows[-1])), job.dim, job.hidden, seed=0)
    model.compile(tfctr.LazyAdam(), keras.losses.BinaryCrossentropy(from_logits=True))
    inputs = {
        "ids": (np.stack(list(ids.values()), axis=1) + first_rows[:-1]).astype(np.int32),
        "values": np.zeros((job.rows, 0), np.float32),
    }
    return model, inputs, labels


def steps(job):
    model, inputs, labels = build(job)
    stepper = Stepper(model, job.batch, 1.0, np.zeros(0), default_cluster())
    rows = inputs | {"labels": labels, "weights": np.ones_like(labels)}
    return common.rows_per_second(lambda: stepper.train(stepper.arrange(rows)), job.rows)


def keras_fit(job):
    model, inputs, labels = build(job)
    batches = tf.data.Dataset.from_tensor_slices((inputs, labels[:, None])).batch(job.batch).cache()
    return common.rows_per_second(lambda: model.fit(batches, verbose=0, shuffle=False), job.rows)


def matmul(job):
    """The three products of each hidden layer in a step, in float32, and nothing else."""
    widths = [len(np.load(job.steps)["sizes"]) * job.dim, *job.hidden]
    operands = [
        [tf.random.normal(shape) for shape in ((job.batch, m), (m, n), (job.batch, n))]
        for m, n in itertools.pairwise(widths)
    ]

    @tf.function
    def products(layers):
        return [
            (x @ w, tf.matmul(g, w, transpose_b=True), tf.matmul(x, g, transpose_a=True))
            for x, w, g in layers
        ]

    def repeated():
        for _ in range(job.rows // job.batch):
            products(operands)

    return common.rows_per_second(repeated, job.rows)


if __name__ == "__main__":
    common.main(steps=steps, keras_fit=keras_fit, matmul=matmul)

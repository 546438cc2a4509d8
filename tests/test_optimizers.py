import keras
import numpy as np
import pytest
import tensorflow as tf

from tfctr import LazyAdam, LazyFtrl

START = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


def trained(optimizer, steps, sparse=True, l2=0.0):
    """The table after these steps, each being the rows that it touches."""
    table, random = keras.Variable(START), np.random.default_rng(1)
    for rows in steps:
        values = tf.constant(random.normal(size=(len(rows), 3)), tf.float32)
        gradient = tf.IndexedSlices(values, tf.constant(rows), tf.constant(START.shape))
        optimizer.apply(
            [gradient if sparse else tf.convert_to_tensor(gradient) + l2 * table], [table]
        )
    return table.numpy()


@pytest.mark.parametrize("l2", [0.0, 0.3])
@pytest.mark.parametrize("sparse", [True, False])
def test_lazy_adam_equals_adam_when_every_row_is_touched(sparse, l2):
    steps = [[0, 1, 2, 3, 4, 5, 2, 2, 0]] * 12
    expected = trained(keras.optimizers.Adam(0.05), steps, sparse=False, l2=l2 * sparse)
    np.testing.assert_allclose(trained(LazyAdam(0.05, l2=l2), steps, sparse), expected, atol=1e-5)


@pytest.mark.parametrize("optimizer", [LazyAdam, LazyFtrl])
def test_untouched_rows_stay(optimizer):
    table = trained(optimizer(0.1, l2=0.5), [[0, 1], [1, 2]])
    np.testing.assert_array_equal(table[3:], START[3:])
    assert (table[:3] != START[:3]).all()


def test_a_row_pays_the_penalty_of_the_steps_that_skipped_it():
    optimizer, table = LazyAdam(0.01, l2=0.5), keras.Variable(START)
    for row in (0, 0, 0, 1):
        optimizer.apply([tf.IndexedSlices(tf.zeros([1, 3]), tf.constant([row]))], [table])
    (means,) = (v for v in optimizer.variables if v.name.endswith("mean"))
    np.testing.assert_allclose(means.numpy()[1], 0.1 * 4 * 0.5 * START[1], rtol=1e-5)


def test_lazy_ftrl_follows_the_paper():
    alpha, beta, l1 = 0.3, 1.0, 0.4
    optimizer, table = LazyFtrl(alpha, l1=l1, beta=beta), keras.Variable(np.zeros((1, 4), "f4"))
    z, n, w = np.zeros((3, 1, 4))
    for gradient in np.random.default_rng(0).normal(size=(8, 1, 4)).astype(np.float32):
        optimizer.apply([tf.IndexedSlices(tf.constant(gradient), tf.constant([0]))], [table])
        z = z + gradient - (np.sqrt(n + gradient**2) - np.sqrt(n)) / alpha * w
        n = n + gradient**2
        w = np.where(abs(z) <= l1, 0, -(z - np.sign(z) * l1) * alpha / (beta + np.sqrt(n)))
        np.testing.assert_allclose(table.numpy(), w, atol=1e-5)

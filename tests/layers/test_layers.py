import doctest
import itertools
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfctr import layers
from tfctr.layout import Layout

LAYOUT = Layout(("list", "value", "a", "b"), 20, scaled_widths=(3, 1), dense=("x",))


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def pair_products(vectors):
    pairs = itertools.combinations(range(vectors.shape[1]), 2)
    return [tf.reduce_sum(vectors[:, i] * vectors[:, j], axis=1) for i, j in pairs]


@settings(max_examples=15)
@given(st.integers(1, 5), st.integers(2, 7), st.integers(1, 4), st.booleans())
def test_fm_and_its_gradient_equal_the_pairwise_sum(rows, fields, dim, training):
    vectors, upstream = tf.constant(normal(rows, fields, dim)), normal(rows, 1)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(vectors)
        fast = layers.FMInteraction()(vectors, training=training)
        slow = sum(pair_products(vectors))[:, None]
    np.testing.assert_allclose(fast, slow, atol=1e-4)
    np.testing.assert_allclose(
        *(tape.gradient(y, vectors, upstream) for y in (fast, slow)), atol=1e-4
    )


def test_inner_products():
    vectors = normal(3, 4, 2)
    expected = np.transpose(pair_products(vectors))
    np.testing.assert_allclose(layers.InnerProducts()(vectors), expected, atol=1e-5)


def test_embedding_pools_scaled_fields():
    layer = layers.FieldEmbedding(LAYOUT, embedding_dim=2)
    ids, values = np.array([[1, 2, 3, 4, 5, 6]]), np.array([[0.5, 0.5, 0, -2, 9]], np.float32)
    weights, vectors = layer({"ids": ids, "values": values})
    table = layer.table.numpy()
    expected = np.stack([(table[1] + table[2]) / 2, -2 * table[4], table[5], table[6]])
    np.testing.assert_allclose(weights[0], expected[:, 0], atol=1e-7)
    np.testing.assert_allclose(vectors[0], expected[:, 1:], atol=1e-7)


def test_cross_network():
    layer, first = layers.CrossNetwork(depth=2, seed=0), normal(3, 4)
    crossed, expected = layer(first), first
    for dense in layer.crosses:
        expected = first * (expected @ dense.kernel.numpy() + dense.bias.numpy()) + expected
    np.testing.assert_allclose(crossed, expected, atol=1e-5)


@pytest.mark.parametrize("training", [False, True])
def test_mlp_equals_keras_layers(training):
    x, mlp = normal(64, 5), layers.MLP([7], batch_norm=True, seed=0)
    dense = keras.layers.Dense
    norm = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    other = keras.Sequential([keras.Input([5]), dense(7), norm, keras.layers.ReLU(), dense(1)])
    mlp.build(x.shape)
    for layer, own in zip(other.layers[::3], mlp.denses, strict=True):
        layer.kernel.assign(own.kernel)
    np.testing.assert_allclose(mlp(x, training=training), other(x, training=training), atol=1e-5)
    np.testing.assert_allclose(
        mlp.norms[0].moving_mean.numpy(), norm.moving_mean.numpy(), atol=1e-6
    )


def test_dropout_acts_in_training_only_and_keeps_the_mean():
    mlp, x = layers.MLP([50], dropout=0.3, seed=0), np.ones((20_000, 3), np.float32)
    plain, dropped = mlp(x).numpy(), mlp(x, training=True).numpy()
    assert plain.std() < 1e-6 < dropped.std()
    assert dropped.mean() == pytest.approx(plain.mean(), abs=4 * float(dropped.std()) / 141)


@pytest.mark.parametrize("batch_norm", [False, True])
def test_bfloat16_training_is_close_and_predictions_are_exact(batch_norm):
    if layers.MLP([256]).training_dtype != "bfloat16":
        pytest.skip("this CPU doesn't multiply in bfloat16")
    x = normal(32, 20)
    fast, exact = (
        layers.MLP([256, 256], batch_norm=batch_norm, seed=0, bfloat16=on) for on in (True, False)
    )
    np.testing.assert_array_equal(fast(x), exact(x))
    gap = np.abs(fast(x, training=True) - exact(x, training=True)).max()
    assert gap == 0 if batch_norm else 1e-4 < gap < 0.05


@pytest.mark.parametrize("name", [name for name in layers.__all__ if name != "model_inputs"])
def test_the_example_runs(name):
    kind = getattr(layers, name)
    (example,) = doctest.DocTestFinder(recurse=False).find(
        kind, module=sys.modules[kind.__module__]
    )
    assert example.examples
    assert not doctest.DocTestRunner().run(example).failed


@pytest.mark.parametrize("training", [False, True])
def test_fields_by_name_and_unpooled(training):
    layer = layers.FieldEmbedding(LAYOUT, embedding_dim=2, init_scale=1)
    ids, values = np.arange(18).reshape(3, 6) % 7, normal(3, 5)
    inputs, table = {"ids": ids, "values": values}, layer.table.numpy()
    chosen = layer(inputs, training=training, fields=["b", "list", "value"])
    for own, whole in zip(chosen, layer(inputs), strict=True):
        np.testing.assert_allclose(own, whole.numpy()[:, [3, 0, 1]], atol=1e-6)
    for field, slots in ("list", [0, 1, 2]), ("a", [4]):
        rows, found = table[ids[:, slots]], layer(inputs, training=training, steps_of=field)
        np.testing.assert_equal(list(map(np.array, found)), [rows[..., 0], rows[..., 1:]])
    np.testing.assert_array_equal(LAYOUT.scales_of("value", inputs), values[:, 3:4])
    with pytest.raises(ValueError, match="no scales"):
        LAYOUT.scales_of("a", inputs)


def test_the_regularizer_charges_each_of_the_batch_s_rows_once():
    layer = layers.FieldEmbedding(
        Layout(tuple("abcdefghij"), 20, (2,)), 2, 1, embeddings_regularizer=keras.regularizers.L2(1)
    )
    ids, expected = np.arange(11_000 * 11).reshape(-1, 11) % 7, 2 * layer.table.numpy()
    with tf.GradientTape() as tape:
        layer({"ids": ids, "values": np.ones((len(ids), 2))}, training=True)
        loss = sum(layer.losses)
    gradient, expected[7:] = tape.gradient(loss, layer.table.value), 0
    assert isinstance(gradient, tf.IndexedSlices)
    np.testing.assert_allclose(tf.convert_to_tensor(gradient), expected, rtol=1e-6)


@pytest.mark.parametrize("seed", [None, 0])
def test_a_shared_initializer_draws_anew_for_each_layer(seed):
    shared = keras.initializers.HeNormal()
    mlps = [layers.MLP([4, 4], seed=seed, kernel_initializer=shared) for _ in range(2)]
    first, second = (mlp(normal(2, 4)) for mlp in mlps)
    assert np.array_equal(first, second) == (seed == 0)
    assert not np.array_equal(*(dense.kernel for dense in mlps[0].denses[:2]))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"shape \(batch, 6\)"):
        layers.FieldEmbedding(LAYOUT)({"ids": np.zeros((1, 2), int), "values": np.zeros((1, 5))})
    with pytest.raises(ValueError, match=r"\(batch, fields, dim\)"):
        layers.FMInteraction()(normal(2, 3))
    with pytest.raises(ValueError, match=r"no field 'c'. Choose from: list, value, a, b"):
        layers.FieldEmbedding(LAYOUT)(layers.model_inputs(LAYOUT), fields=["c"])
    with pytest.raises(ValueError, match="a list of fields"):
        layers.FieldEmbedding(LAYOUT)(layers.model_inputs(LAYOUT), fields="ab")
    with pytest.raises(ValueError, match="dropout must be"):
        layers.MLP(dropout=1)

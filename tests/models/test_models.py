"""The models in plain Keras."""

import itertools
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfctr
from tests.helpers import python, quick_fit, simple_log
from tfctr import layers, metrics
from tfctr.layout import Layout
from tfctr.models import MODELS
from tfctr.models.base import DeepModel
from tfctr.training.pretraining import learn_layer

LOG = simple_log(3000)


@pytest.fixture(scope="module")
def encoder():
    return tfctr.FeatureEncoder.from_data(LOG, numeric_encoding="value")


def fitted(model, encoder, epochs=4):
    model.compile(tfctr.LazyAdam(0.02), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(encoder.dataset(LOG, batch_size=256), epochs=epochs, verbose=0)
    return model


def test_fm_equals_its_equation(encoder):
    fm, inputs = tfctr.FM(encoder.layout, 3, init_scale=0.5), encoder.encode(LOG[:20])
    fm.bias.assign([0.7])
    table, expected = fm.embedding.table.numpy(), []
    for ids, values in zip(inputs["ids"], inputs["values"], strict=True):
        features = list(zip(table[ids], [*values, 1, 1], strict=True))
        pairs = itertools.combinations(features, 2)
        linear = sum(row[0] * x for row, x in features)
        expected.append(0.7 + linear + sum(a[1:] @ b[1:] * x * y for (a, x), (b, y) in pairs))
    np.testing.assert_allclose(fm(inputs)[:, 0], expected, atol=1e-5)


def test_fnn_starts_from_the_fm_and_then_moves(encoder):
    fm, inputs = fitted(tfctr.FM(encoder.layout, 4), encoder), encoder.encode(LOG[:9])
    table = fm.embedding.table.numpy()
    rows = table[inputs["ids"]]
    rows[:, 0] *= inputs["values"]
    expected = np.column_stack([np.repeat(fm.bias.numpy(), 9), rows.reshape(9, -1)])
    fnn = tfctr.FNN.from_fm(fm, hidden_units=(8,))
    np.testing.assert_array_equal(fnn.first_layer(inputs), expected)
    assert (fitted(fnn, encoder, 1).first_layer(inputs).numpy() != expected).mean() > 0.99
    np.testing.assert_array_equal(fm.embedding.table.numpy(), table)


def test_deepfm_has_one_table_with_gradients_from_both_parts(encoder):
    model, inputs = tfctr.DeepFM(encoder.layout, 4, [8], init_scale=0.3), encoder.encode(LOG[:9])
    (table,) = (w.value for w in model.weights if w.shape[0] == encoder.layout.table_rows)
    with tf.GradientTape(persistent=True) as tape:
        weights, vectors = model.embedding(inputs)
        fm = tf.reduce_sum(weights) + tf.reduce_sum(layers.FMInteraction()(vectors))
        outputs = model(inputs), fm, model.mlp(tf.reshape(vectors, [9, -1]))
    whole, *parts = (tape.gradient(output, table) for output in outputs)
    assert isinstance(whole, tf.IndexedSlices)
    parts = [tf.convert_to_tensor(part).numpy() for part in parts]
    assert all(abs(part[:, 1:]).max() > 0.01 for part in parts)
    np.testing.assert_allclose(tf.convert_to_tensor(whole), sum(parts), atol=1e-5)


def plain_logits(name, model, inputs):
    """Each model's equation, written with a dense read of the table and plain products."""
    rows = tf.gather(tf.identity(model.embedding.table.value), inputs["ids"])
    pooled = tf.reduce_sum(rows[:, :3] * inputs["values"][:, :3, None], axis=1, keepdims=True)
    rows, dense = tf.concat([pooled, rows[:, 3:]], axis=1), inputs["values"][:, 3:]
    weights, vectors = rows[:, :, 0], rows[:, :, 1:]
    logits = model.bias.value + tf.reduce_sum(weights, axis=1, keepdims=True)
    if name in ("fm", "deepfm"):
        products = tf.matmul(vectors, vectors, transpose_b=True)
        above = np.triu(np.ones(products.shape[1:], np.float32), k=1)
        logits += tf.reduce_sum(products * above, axis=[1, 2])[:, None]
    if name in ("lr", "fm"):
        return logits + dense @ model.dense_weights.value
    first, first_bias, last, last_bias = (weight.value for weight in model.mlp.weights)
    x = tf.concat([tf.reshape(vectors, [len(dense), -1]), dense], axis=1)
    return logits + tf.tanh(x @ first + first_bias) @ last + last_bias


@pytest.mark.parametrize("batch", [1, 50, 5000])
@pytest.mark.parametrize("name", ["lr", "fm", "wide-deep", "deepfm"])
def test_training_follows_the_equations_when_ids_repeat(name, batch):
    layout = Layout(tuple("abcdefghijkl"), 300, scaled_widths=(3,), dense=("x", "y"))
    network = {} if name in ("lr", "fm") else {"hidden_units": [5], "activation": "tanh"}
    model = MODELS[name](layout, embedding_dim=3, init_scale=0.3, seed=0, **network)
    random = np.random.default_rng(batch)
    ids, values = random.zipf(1.3, (batch, 14)) % 300, random.normal(size=(batch, 5))
    inputs = {"ids": tf.constant(ids, tf.int32), "values": tf.constant(values, tf.float32)}
    upstream = tf.constant(random.normal(size=(batch, 1)) / np.sqrt(batch), tf.float32)
    with tf.GradientTape(persistent=True) as tape:
        fast, plain = model(inputs, training=True), plain_logits(name, model, inputs)
    np.testing.assert_allclose(fast, plain, atol=1e-4)
    np.testing.assert_allclose(model(inputs), plain, atol=1e-4)
    for weight in model.trainable_variables:
        own, expected = (tape.gradient(y, weight.value, upstream) for y in (fast, plain))
        assert isinstance(own, tf.IndexedSlices) == (weight.name == "table")
        np.testing.assert_allclose(*map(tf.convert_to_tensor, (own, expected)), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "policy"),
    [*((name, "mixed_float16") for name in MODELS), ("deepfm", "mixed_bfloat16")],
)
def test_models_learn_under_a_mixed_precision_policy(name, policy, tmp_path):
    encoder = tfctr.FeatureEncoder.from_data(LOG, numeric_encoding="dense")
    new, is_deep = simple_log(1000, seed=1), issubclass(MODELS[name], DeepModel)
    network = {"hidden_units": [16], "dropout": 0.1, "batch_norm": policy == "mixed_float16"}
    keras.config.set_dtype_policy(policy)
    try:
        model = MODELS[name](encoder.layout, seed=0, **network if is_deep else {})
        optimizer = tfctr.LazyFtrl(0.2) if name in ("lr", "fm") else tfctr.LazyAdam(0.02)
        model.compile(optimizer, "binary_crossentropy")
        model.fit(encoder.dataset(LOG, batch_size=256), epochs=4, verbose=0)
    finally:
        keras.config.set_dtype_policy("float32")
    inputs = encoder.encode(new)
    assert metrics.auc(new["label"], model(inputs)) > 0.75
    if is_deep:
        assert model.mlp.training_dtype == policy.removeprefix("mixed_")
    exact = type(model).from_config(model.get_config() | {"dtype": "float32"})
    exact.set_weights(model.get_weights())
    np.testing.assert_array_equal(model(inputs), exact(inputs))
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(again(inputs), model(inputs))
    assert again.optimizer.iterations == model.optimizer.iterations > 40


def test_every_model_learns_and_loads_in_a_fresh_process(encoder, tmp_path):
    new, expected = simple_log(1000, seed=1), {}
    inputs = encoder.encode(new)
    np.savez(tmp_path / "inputs", **inputs)
    for name, kind in MODELS.items():
        network = {"hidden_units": [16], "dropout": 0.1, "batch_norm": True}
        model = kind(encoder.layout, seed=0, **network if issubclass(kind, DeepModel) else {})
        expected[name] = fitted(model, encoder)(inputs).numpy()[:, 0]
        assert metrics.auc(new["label"], expected[name]) > 0.75, name
        model.save(tmp_path / f"{name}.keras")
    code = """
import json, pathlib, sys, keras, numpy, tfctr.models
folder = pathlib.Path(sys.argv[1])
inputs = dict(numpy.load(folder / "inputs.npz"))
models = {path.stem: keras.saving.load_model(path) for path in folder.glob("*.keras")}
assert all(model.optimizer.iterations == 48 for model in models.values())
print(json.dumps({name: model(inputs).numpy()[:, 0].tolist() for name, model in models.items()}))
"""
    for name, logits in json.loads(python(code, tmp_path)).items():
        np.testing.assert_allclose(logits, expected.pop(name), atol=1e-6)
    assert not expected


def test_the_fm_term_stays_float32_when_the_network_rounds(encoder):
    inputs = encoder.encode(LOG[:50])
    model = tfctr.DeepFM(encoder.layout, 4, [8], init_scale=0.5, seed=0, dtype="mixed_bfloat16")
    model.mlp.denses[-1].kernel.assign(np.zeros((8, 1)))
    fm = tfctr.FM(encoder.layout, 4, init_scale=0.5, seed=0)
    np.testing.assert_allclose(model(inputs, training=True), fm(inputs), atol=1e-6)


@pytest.mark.parametrize("name", ["lr", "fnn", "dcnv2"])
def test_initializers_and_regularizers_are_passed_on_and_saved(name, tmp_path):
    half, kinds = keras.initializers.Constant(0.5), ["embeddings", "kernel", "bias"]
    settings = {}
    for kind in kinds[:1] if name == "lr" else kinds:
        settings |= {f"{kind}_initializer": half, f"{kind}_regularizer": keras.regularizers.L1(1)}
    model = MODELS[name](Layout(("a", "b"), 2), embedding_dim=2, **settings)
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    for each in model, again, type(model).from_config(again.get_config()):
        each({"ids": np.array([[0, 1]]), "values": np.zeros((1, 0))}, training=True)
        assert sum(each.losses) == (model.count_params() - 1) / 2


def test_dataset_shuffles_anew_and_loses_no_row(encoder):
    dataset = encoder.dataset(LOG, batch_size=700)
    first, second = (np.concatenate([x["values"][:, 0] for x, _ in dataset]) for _ in range(2))
    assert (first != second).any()
    np.testing.assert_array_equal(np.sort(first), np.sort(encoder.encode(LOG)["values"][:, 0]))


def test_an_encoder_survives_saving(encoder, tmp_path):
    encoder.save(tmp_path)
    again = tfctr.FeatureEncoder.load(tmp_path)
    np.testing.assert_equal(again.encode(LOG), encoder.encode(LOG))


@pytest.mark.parametrize("as_rbm", [True, False])
def test_pretraining_learns_hidden_causes(as_rbm):
    random = np.random.default_rng(0)
    data = random.choice([-1.0, 1.0], (4000, 3)) @ random.normal(size=(3, 20))
    data = ((data - data.mean(axis=0)) / data.std()).astype(np.float32)
    assert learn_layer(tf.constant(data), 16, as_rbm, seed=0)[2] < 0.25 * data.var()


def test_an_snn_is_a_network_on_the_one_hot_input():
    layout, random = Layout(("a", "b"), 9), np.random.default_rng(0)
    snn = tfctr.SNN(layout, 5, [4])
    snn.set_weights([random.normal(size=weight.shape) for weight in snn.weights])
    ids = np.array([[0, 4], [3, 8]])
    z = 1 / (1 + np.exp(-snn.bottom_bias - np.eye(9)[ids].sum(axis=1) @ snn.embedding.table[:, 1:]))
    (first, first_bias), (last, last_bias) = (dense.get_weights() for dense in snn.mlp.denses)
    expected = snn.bias.numpy() + np.tanh(z @ first + first_bias) @ last + last_bias
    np.testing.assert_allclose(
        snn({"ids": ids, "values": np.zeros((2, 0), "f4")}), expected, atol=1e-5
    )


@pytest.mark.parametrize("pretrain", ["rbm", "dae"])
def test_an_snns_bottom_layer_learns_which_ids_go_together(pretrain):
    log = simple_log(3000).assign(site_id=lambda own: own["ad"].str[1:].astype(int) % 2)
    settings = {"embedding_dim": 16, "learning_rate": 1e-20, "epochs": 1, "ignore": ["x"]}
    run = quick_fit(log, model="snn", pretrain=pretrain, **settings)
    ads, sites = (run.embeddings(name).drop(columns="w") for name in ("ad", "site_id"))
    leans_odd = ads @ (sites.loc[1] - sites.loc[0])
    assert tfctr.metrics.auc(ads.index.str[1:].astype(int) % 2, leans_odd) > 0.95

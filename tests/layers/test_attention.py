import keras
import numpy as np
import pytest
import tensorflow as tf

import tfctr
from tfctr.layers import FieldEmbedding, HistoryAttention
from tfctr.layout import Layout

RANDOM = np.random.default_rng(0)
LAYOUT = Layout(("seen", "tags", "ad", "x"), 40, (6, 3), candidates=("ad",), vectors=((35, 5),))


def by_definition(layer, steps, candidate, filled):
    """One row at a time, with dense operations."""
    rows = []
    for own, query, mask in zip(tf.unstack(steps), tf.unstack(candidate), filled, strict=True):
        own = tf.boolean_mask(own, mask)
        buckets = np.log2(np.arange(len(own)) + 1).astype(np.int32)
        start, end = tf.unstack(tf.cumsum(layer.fades.value, axis=1))
        logits = tf.linalg.matvec(own, query * layer.focus.value)
        logits += tf.gather(start, buckets) + tf.gather(end, buckets[::-1])
        rows.append(tf.reduce_sum(own * tf.nn.softmax(logits)[:, None], axis=0))
    return tf.stack(rows)


def at_random(layer):
    layer.set_weights([RANDOM.normal(0, 0.5, weight.shape) for weight in layer.weights])
    return layer


def test_attention_and_its_gradients_follow_the_equation():
    steps, candidate = (
        tf.Variable(RANDOM.normal(size=s), dtype="float32") for s in ((5, 9, 4), (5, 4))
    )
    filled = (RANDOM.random((5, 9)) < 0.6) & (np.arange(5) > 0)[:, None]
    layer = HistoryAttention()
    layer.build(steps.shape)
    variables = [steps, candidate, *(weight.value for weight in at_random(layer).weights)]
    results = []
    for pool in layer, lambda *inputs: by_definition(layer, *inputs):
        with tf.GradientTape() as tape:
            pooled = pool(steps + 0, candidate + 0, filled)
            loss = tf.reduce_sum(tf.sin(pooled))
        results.append([pooled, *map(tf.convert_to_tensor, tape.gradient(loss, variables))])
    for ours, expected in zip(*results, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def inputs_of(rows):
    lengths = RANDOM.integers(1, 7, (rows, 1))
    values = [(np.arange(6) < lengths) / lengths, RANDOM.normal(size=(rows, 8))]
    return {
        "ids": RANDOM.integers(35, size=(rows, 10), dtype="i4"),
        "values": np.hstack(values, dtype="f4"),
    }


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_table_pools_histories_and_vectors_alike_on_every_path(is_shared):
    embedding, inputs = at_random(FieldEmbedding(LAYOUT, 4)), inputs_of(7)
    for array in inputs.values() if is_shared else ():
        array[:, :6] = array[0, :6]
    table, (ids, values) = embedding.table.numpy(), inputs.values()
    steps, ads = tf.constant(table[ids[:, :6], 1:]), table[ids[:, 9], 1:]
    seen = by_definition(embedding.attentions[0], steps, ads, values[:, :6] > 0).numpy()
    expected = [
        np.hstack([(seen * ads) @ embedding.affinities.numpy()[0], seen]),
        np.einsum("rs,rsd->rd", values[:, 6:9], table[ids[:, 6:9]]),
        table[ids[:, 9]],
        values[:, 9:] @ table[35:],
    ]
    for training in False, True:
        weights, vectors = embedding(inputs, training=training)
        np.testing.assert_allclose(np.dstack([weights, vectors]), np.stack(expected, 1), atol=1e-5)
    np.testing.assert_allclose(embedding(inputs, fields=["x", "seen"])[1][:, 1], seen, atol=1e-5)


def test_the_layer_trains_and_is_saved_in_a_users_own_model(tmp_path):
    inputs, embedding = tfctr.layers.model_inputs(LAYOUT), FieldEmbedding(LAYOUT, 4, init_scale=0.5)
    steps, ads = embedding(inputs, steps_of="seen")[1], embedding(inputs, fields=["ad"])[1]
    pooled = HistoryAttention()(steps, ads[:, 0], LAYOUT.scales_of("seen", inputs))
    model, rows = keras.Model(inputs, keras.layers.Dense(1)(pooled)), inputs_of(32)
    model.compile(tfctr.LazyAdam(0.05), "mse")
    losses = model.fit(rows, np.ones(32), epochs=9, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 3
    model.save(tmp_path / "own.keras")
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "own.keras")(rows), model(rows))

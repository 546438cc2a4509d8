"""Keras' losses and metrics, on models that give logits."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import losses
from sklearn import metrics as reference

import tfctr
from tfctr import layers, metrics
from tfctr.layout import Layout
from tfctr.models import loss_on_logits, metrics_on_logits


def rows(count, mean, spread):
    """A model whose logits are its one input, and rows clicked at those logits' rates."""
    random = np.random.default_rng(0)
    logits = random.normal(mean, spread, count).astype(np.float32)
    labels = (random.random(count) < metrics.sigmoid(logits)).astype(np.float32)
    model = tfctr.LR(Layout(("a",), 1, dense=("x",)), init_scale=0.0)
    model.dense_weights.assign([[1.0]])
    return model, {"ids": np.zeros((count, 1), np.int32), "values": logits[:, None]}, labels


def evaluated(model, inputs, labels, weights=None):
    return model.evaluate(inputs, labels, len(labels), 0, weights, return_dict=True)


def own_loss(labels, logits):
    return tf.nn.softplus(logits) - tf.reshape(labels, [-1, 1]) * logits


@pytest.mark.parametrize(
    ("loss", "kind"),
    [
        ("binary_crossentropy", "plain"),
        ("bce", "plain"),
        ("crossentropy", "plain"),
        ("BinaryCrossentropy", "plain"),
        (losses.binary_crossentropy, "plain"),
        ([losses.BinaryCrossentropy()], "plain"),
        (losses.BinaryCrossentropy(from_logits=True), "plain"),
        (own_loss, "plain"),
        (losses.BinaryCrossentropy(reduction="sum"), "sum"),
        ("binary_focal_crossentropy", "focal"),
        (losses.BinaryFocalCrossentropy(), "focal"),
        (losses.BinaryFocalCrossentropy(from_logits=True), "focal"),
        ("mse", "squares"),
    ],
)
def test_losses(loss, kind):
    model, inputs, labels = rows(500, -1, 2)
    # A sigmoid alone would round this miss's loss away.
    inputs["values"][0], labels[0] = 40, 0
    logits = inputs["values"][:, 0].astype(float)
    each = np.logaddexp(0, logits) - labels * logits
    expected = {
        "plain": each.mean(),
        "sum": each.sum(),
        "focal": np.mean(each * np.expm1(-each) ** 2),
        "squares": np.mean((labels - logits) ** 2),
    }
    model.compile(loss=loss, run_eagerly=True)
    assert evaluated(model, inputs, labels)["loss"] == pytest.approx(expected[kind], rel=1e-5)


def test_metrics_are_right_before_and_after_saving(tmp_path):
    model, inputs, labels = rows(2000, -1, 2)
    scores, kinds = metrics.sigmoid(inputs["values"][:, 0]), keras.metrics
    weights = np.random.default_rng(1).random(2000)
    held = kinds.Recall(0.3, name="recall")
    given = ["AUC", "accuracy", "binary_crossentropy", "Precision", held, kinds.binary_accuracy]
    given += [kinds.BinaryCrossentropy(name="entropy"), kinds.F1Score("micro", 0.5, name="f1")]
    given += [kinds.AUC(name="as_is", from_logits=True), kinds.BinaryAccuracy("at_0", threshold=0)]
    given += [kinds.Precision(0, name="precision_at_0")]
    model.compile(tfctr.LazyAdam(), "bce", None, given, {"any": kinds.AUC(name="weighted")})
    model.optimizer.build(model.trainable_variables)
    auc, entropy = reference.roc_auc_score(labels, scores), reference.log_loss(labels, scores)
    accuracy = reference.accuracy_score(labels, scores > 0.5)
    precision = reference.precision_score(labels, scores > 0.5)
    expected = {
        **dict.fromkeys(["AUC", "as_is"], auc),
        **dict.fromkeys(["accuracy", "binary_accuracy", "at_0"], accuracy),
        **dict.fromkeys(["binary_crossentropy", "entropy"], entropy),
        **dict.fromkeys(["Precision", "precision_at_0"], precision),
        "recall": reference.recall_score(labels, scores > 0.3),
        "f1": reference.f1_score(labels, scores > 0.5),
        "weighted": reference.roc_auc_score(labels, scores, sample_weight=weights),
        "loss": np.mean(weights * metrics.row_losses(labels, scores)),
    }
    assert evaluated(model, inputs, labels, weights) == pytest.approx(expected, abs=3e-4)
    assert float(held.result()) == pytest.approx(expected["recall"])
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    evaluated(again, inputs, 1 - labels)
    assert evaluated(again, inputs, labels, weights) == pytest.approx(expected, abs=3e-4)


@pytest.mark.parametrize("mean", [-4.7, -7])
def test_auc_is_close_when_clicks_are_rare(mean):
    model, inputs, labels = rows(200_000, mean, 0.5)
    objects = keras.metrics.AUC(name="object"), keras.metrics.AUC(name="told", from_logits=True)
    model.compile(loss="bce", metrics=["AUC", *objects])
    found = evaluated(model, inputs, labels)
    exact = reference.roc_auc_score(labels, inputs["values"])
    assert found["AUC"] == pytest.approx(exact, abs=5e-4)
    assert found["told"] == found["object"] == pytest.approx(exact, abs=4e-3)


def test_a_functional_model_learns_and_stops_early():
    model, inputs, labels = rows(2000, -1, 2)
    symbols = layers.model_inputs(model.layout)
    logit = keras.layers.Dense(1, kernel_initializer="zeros")
    own = keras.Model(symbols, logit(layers.DenseFeatures(model.layout)(symbols)))
    loss, measures = loss_on_logits("binary_crossentropy"), metrics_on_logits(["AUC"])
    own.compile(tfctr.LazyAdam(0.05), loss, metrics=measures)
    stop = keras.callbacks.EarlyStopping("AUC", patience=5)
    own.fit(inputs, labels, batch_size=200, epochs=8, callbacks=[stop], shuffle=False, verbose=0)
    assert stop.monitor_op(1, 0)
    assert logit.kernel.numpy().item() == pytest.approx(1, abs=0.1)

"""The models in keras-1.zip. Run under tfctr 0.1.0 with a folder's name, this writes them."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfctr
from tfctr import layers
from tfctr.layout import Layout
from tfctr.models import MODELS

PLAIN = Layout(("a", "b", "c"), 9)
FULL = Layout(("list", "b", "c"), 9, scaled_widths=(2,), dense=("x", "y"))


@keras.saving.register_keras_serializable("tests")
class OfOurLayers(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.deep = [layers.MLP([4, 4], batch_norm=True), layers.MLP([])]
        self.lookup, self.fm = layers.FieldEmbedding(FULL, 2, 0.3), layers.FMInteraction()

    def call(self, inputs):
        weights, vectors = self.lookup(inputs)
        return self.fm(vectors) + sum(mlp(weights) for mlp in self.deep)


def functional():
    inputs = layers.model_inputs(FULL)
    weights, vectors = layers.FieldEmbedding(FULL, 2, 0.3)(inputs)
    parts = [weights, layers.InnerProducts()(vectors), layers.DenseFeatures(FULL)(inputs)]
    crossed = layers.CrossNetwork()(keras.layers.Concatenate()(parts))
    deep = layers.MLP([4, 4], "tanh", batch_norm=True)(crossed) + layers.MLP([3])(weights)
    return keras.Model(inputs, keras.layers.Dense(1)(layers.FMInteraction()(vectors) + deep))


def rows(values):
    random = np.random.default_rng(0)
    ids = random.integers(9, size=(32, 4 if values else 3), dtype=np.int32)
    return {"ids": ids, "values": random.normal(size=(32, values)).astype(np.float32)}


def step(model, inputs):
    """One update, without dropout's draws and the gradients that batch norm cancels."""
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.softplus(model(inputs, training=False)))
    model.optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)


def models():
    for name, kind in MODELS.items():
        for form, layout, more in ("plain", PLAIN, {}), ("full", FULL, {"batch_norm": True}):
            network = {"hidden_units": [4, 4], "dropout": 0.2 if more else 0, **more}
            network = {} if name in ("lr", "fm") else network
            model = kind(layout, embedding_dim=2, init_scale=0.3, **network)
            yield f"{name}-{form}", model, (tfctr.LazyFtrl if name == "lr" else tfctr.LazyAdam)
    yield "functional", functional(), tfctr.LazyAdam
    yield "subclassed", OfOurLayers(), keras.optimizers.Adam


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    folder, logits = Path(sys.argv[1]), {}
    for name, model, optimizer in models():
        inputs = rows(0 if "plain" in name else 4)
        model.compile(optimizer(0.02), keras.losses.BinaryCrossentropy(from_logits=True))
        for _ in range(3):
            model(inputs, training=True)
            step(model, inputs)
        model.save(folder / f"{name}.keras")
        before = model(inputs)
        step(model, inputs)
        logits[name] = [before, model(inputs)]
    np.savez(folder / "logits.npz", **logits)

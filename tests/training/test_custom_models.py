"""Users' own models, and mixed precision, through `tfctr.fit`."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras.layers import Dense, Embedding, Flatten
from keras.regularizers import L2

import tfctr
from tests.helpers import quick_fit, served, simple_log
from tests.serving.demo_rows import columns_of, served_form
from tfctr import layers
from tfctr.features.vocabulary import RowAllocator
from tfctr.layout import Layout
from tfctr.training.growth import copy_model, hand_over_rows
from tfctr.training.models import compile_model
from tfctr.training.own_model import require_logits

LOG, NEW = simple_log(3000), simple_log(2000, seed=1)
NEXT_DAY = simple_log(3000, seed=2).replace({"ad": {"a1": "new"}})
SMALL, LARGE = Layout(("a", "b"), 12), Layout(("a", "b"), 15)
CONFIG = tfctr.Config().updated(model="custom", learning_rate=0.01)
ROWS = {"ids": np.arange(12, dtype=np.int32).reshape(6, 2), "values": np.zeros((6, 0), "f4")}

pytestmark = pytest.mark.filterwarnings("error:Skipping variable loading")


@pytest.fixture(autouse=True)
def seeded_and_float32_again():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


def functional(look_up=lambda ids, rows: Embedding(rows, 4)(ids), end=lambda x: Dense(1)(x)):
    def make(layout):
        inputs = layers.model_inputs(layout)
        return keras.Model(inputs, end(Flatten()(look_up(inputs["ids"], layout.table_rows))))

    return make


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    """It has no weights until it is first called."""

    def __init__(self, rows, width=8, sigmoid=False, **kwargs):
        super().__init__(**kwargs)
        self.vectors, self.sigmoid = Embedding(rows + 1, 4), sigmoid
        self.sizes = {"rows": rows, "width": width}
        self.network = keras.Sequential([Flatten(), Dense(width, "tanh"), Dense(1)])

    def call(self, inputs):
        logits = self.network(self.vectors(inputs["ids"] + 1))[:, 0]
        return tf.sigmoid(logits) if self.sigmoid else logits

    def get_config(self):
        return dict(self.sizes)


@keras.saving.register_keras_serializable("tests")
class FixedSize(Subclassed):
    def __init__(self, **kwargs):
        super().__init__(12, **kwargs)

    def get_config(self):
        return {}


class WithoutConfig(Subclassed):
    get_config = keras.Model.get_config

    def __init__(self, layout):
        super().__init__(layout.table_rows)


def of_all_layers(layout):
    inputs = layers.model_inputs(layout)
    weights, vectors = layers.FieldEmbedding(layout, 4, embeddings_regularizer=L2(1e-6))(inputs)
    plain = Embedding(layout.table_rows, 2, embeddings_regularizer=L2(1e-6))
    parts = [weights, layers.InnerProducts()(vectors), Flatten()(plain(inputs["ids"]))]
    crossed = layers.CrossNetwork()(keras.layers.Concatenate()(parts))
    deep = layers.MLP([16], dropout=0.1, batch_norm=True)(
        keras.Sequential([Dense(16, "relu")])(crossed)
    )
    return keras.Model(inputs, layers.FMInteraction()(vectors) + deep)


def subclassed(layout):
    return Subclassed(layout.table_rows)


@pytest.mark.parametrize(
    ("model", "policy"),
    [
        ("deepfm", "mixed_float16"),
        (subclassed, "mixed_float16"),
        (of_all_layers, "mixed_bfloat16"),
    ],
)
def test_mixed_precision_learns_exports_and_warm_starts(model, policy, tmp_path):
    keras.config.set_dtype_policy(policy)
    run = quick_fit(LOG, model=model, epochs=3)
    assert run.evaluate(NEW)["auc"] > 0.75
    run.export(tmp_path)
    keras.config.set_dtype_policy("float32")
    again = tfctr.load(tmp_path)
    keras.config.set_dtype_policy(policy)
    np.testing.assert_allclose(again.predict(NEW), run.predict(NEW), atol=1e-6)
    warm = tfctr.fit(NEXT_DAY, warm_start=again, epochs=1, verbose=False)
    assert warm.model.optimizer.iterations > run.model.optimizer.iterations > 0
    assert warm.evaluate(NEW)["auc"] > 0.75
    warm.export(tmp_path, force=True)
    assert "new" in warm.embeddings("ad").index


def test_a_float32_model_goes_on_under_a_mixed_policy(tmp_path):
    run = quick_fit(LOG, model=functional())
    run.export(tmp_path)
    keras.config.set_dtype_policy("mixed_float16")
    warm = tfctr.fit(NEXT_DAY, warm_start=tmp_path, epochs=1, verbose=False)
    assert warm.model.optimizer.iterations > run.model.optimizer.iterations
    warm.export(tmp_path)
    np.testing.assert_array_equal(tfctr.load(tmp_path).predict(NEW), warm.predict(NEW))


def attending(layout):
    inputs, embedding = layers.model_inputs(layout), layers.FieldEmbedding(layout, 4, 0.3)
    _, ad = embedding(inputs, fields=["ad"])
    _, steps = embedding(inputs, steps_of="seen")
    scales = layout.scales_of("seen", inputs)
    matches = keras.ops.sum(steps * ad, axis=2) * keras.ops.cast(scales != 0, "float32")
    # Only the first step matters, and pooling would lose which one that is.
    features = keras.layers.Concatenate()([matches, Flatten()(steps), Flatten()(ad)])
    return keras.Model(inputs, layers.MLP([16])(features))


def ordered_log(seed, ads=("a", "b")):
    random = np.random.default_rng(seed)
    seen = [random.permutation(["x", "y", "z"])[: random.integers(2, 4)] for _ in range(2000)]
    labels = random.random(2000) < [0.9 if items[0] == "x" else 0.1 for items in seen]
    columns = {"seen": list(map("|".join, seen)), "ad": random.choice(ads, 2000), "label": labels}
    return pd.DataFrame(columns | {"price": random.random(2000)})


def test_named_and_unpooled_fields_train_export_and_warm_start(tmp_path):
    run, new = quick_fit(ordered_log(0), model=attending, epochs=4), ordered_log(1)
    assert run.evaluate(new)["auc"] > 0.85
    assert sum(weight.name == "table" for weight in run.model.weights) == 1
    run.export(tmp_path)
    inputs = served_form(new, columns_of(tmp_path / "serving/1"))
    np.testing.assert_allclose(served(tmp_path / "serving/1", inputs), run.predict(new), atol=1e-5)
    warm = tfctr.fit(ordered_log(2, ("a", "c")), warm_start=tmp_path, epochs=1, verbose=False)
    assert warm.encoder.layout.table_rows > run.encoder.layout.table_rows
    assert warm.evaluate(new)["auc"] > 0.85
    assert warm.export(tmp_path, force=True) == 2


def test_a_sequential_does_not_round_ids():
    keras.config.set_dtype_policy("mixed_bfloat16")
    table = Embedding(1000, 1)
    model = functional(lambda ids, rows: keras.Sequential([table])(ids), lambda x: x[:, 0])(SMALL)
    require_logits(model, ROWS)
    scores = np.asarray(model(ROWS | {"ids": ROWS["ids"] + 901}), np.float32)
    np.testing.assert_allclose(scores, table.embeddings.numpy()[901:913:2, 0], rtol=0.01)


PROBABILITIES = {
    "activation": lambda x: Dense(1, "sigmoid")(x),
    "layer": lambda x: keras.layers.Activation("sigmoid")(Dense(1)(x)),
    "operation": lambda x: keras.ops.sigmoid(Dense(1)(x))[:, 0],
    "softmax": lambda x: Dense(2, "softmax")(x)[:, 1:],
    "product": lambda x: Dense(1, "sigmoid")(x) * Dense(1, "hard_sigmoid")(x),
    "written out": lambda x: 1 / (1 + keras.ops.exp(-Dense(1)(x))),
}
LOGITS = {
    "zeros": lambda x: Dense(1, kernel_initializer="zeros")(x),
    "near a half": lambda x: Dense(1, bias_initializer=keras.initializers.Constant(0.5))(x),
    "hidden sigmoid": lambda x: Dense(1, kernel_initializer="ones")(Dense(1, "sigmoid")(x)),
    "gate": lambda x: Dense(1, "sigmoid")(x) * Dense(1, kernel_initializer="zeros")(x),
    "bounded": lambda x: 20 * Dense(1, "sigmoid", kernel_initializer="zeros")(x) - 10,
    "flat": lambda x: keras.ops.sum(x, axis=1),
}


@pytest.mark.parametrize("end", PROBABILITIES)
def test_probabilities_are_refused(end):
    with pytest.raises(tfctr.InputError, match="Remove the last sigmoid"):
        require_logits(functional(end=PROBABILITIES[end])(SMALL), ROWS)


@pytest.mark.parametrize("end", LOGITS)
def test_logits_pass_and_keep_their_weights(end):
    model = functional(end=LOGITS[end])(SMALL)
    before = model.get_weights()
    require_logits(model, ROWS)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize(
    "end",
    [
        lambda x: Dense(2, "softmax")(x),
        lambda x: {"click": Dense(1)(x)},
        lambda x: [Dense(1)(x), Dense(1)(x)],
        lambda x: keras.ops.mean(x),
        lambda x: Dense(1)(x) + keras.ops.sum(x, axis=1),
    ],
)
def test_other_shapes_are_refused(end):
    with pytest.raises(tfctr.InputError, match="one logit for each row"):
        require_logits(functional(end=end)(SMALL), ROWS)


def test_fit_refuses_before_it_trains():
    never = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: pytest.fail("trained"))
    with pytest.raises(tfctr.InputError, match="needs logits"):
        quick_fit(LOG, model=lambda at: Subclassed(at.table_rows, sigmoid=True), callbacks=[never])


def several(ids, rows):
    parts = Embedding(rows, 1)(ids), Embedding(rows + 1, 3, trainable=False)(ids)
    return keras.layers.Concatenate()(parts)


def with_positions(ids, rows):
    """The second table has as many rows as there are ids, by chance."""
    return Embedding(rows, 4)(ids) + Embedding(12, 4)(ids * 0 + np.arange(2, dtype=np.int32))


GROWING = {
    "plain": functional(),
    "shifted": functional(lambda ids, rows: Embedding(rows + 1, 4)(ids + 1)),
    "roomy": functional(lambda ids, rows: Embedding(100, 4)(ids)),
    "nested": functional(lambda ids, rows: keras.Sequential([Embedding(rows, 4)])(ids)),
    "several": functional(several),
    "positions": functional(with_positions),
    "as wide as the table": functional(end=lambda x: Dense(1)(Dense(12)(x))),
    "subclassed": subclassed,
    "subclassed, as wide as the table": lambda layout: Subclassed(layout.table_rows, width=12),
    "both kinds": of_all_layers,
}


def stepped(make):
    model = make(SMALL)
    require_logits(model, ROWS)
    compile_model(model, CONFIG)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.exp(model(ROWS)))
    weights = model.trainable_variables
    model.optimizer.apply(tape.gradient(loss, weights), weights)
    return model


@pytest.mark.parametrize("kind", GROWING)
def test_growth_keeps_scores_and_optimizer_state(kind, tmp_path):
    model = stepped(GROWING[kind])
    allocator = RowAllocator(12, [np.delete(np.arange(12), 5)])
    shared = np.array([3, 3, 7, 0], np.int32)
    rows = allocator.succeed(shared)
    assert rows.tolist() == [5, 12, 13, 14]
    grown = copy_model(model, LARGE, CONFIG, SMALL)
    hand_over_rows(grown, allocator, LARGE)
    grown.save(tmp_path / "grown.keras")
    grown = keras.saving.load_model(tmp_path / "grown.keras")

    def scores(scorer, ids):
        return scorer(ROWS | {"ids": np.append(ids, [1, 2, 4, 6, 8, 9, 10, 11]).reshape(6, 2)})

    np.testing.assert_allclose(scores(grown, rows), scores(model, shared), atol=1e-6)
    before, after = (
        next(v for v in m.optimizer.variables if v.name.endswith("mean")).numpy()
        for m in (model, grown)
    )
    new = rows + (kind == "shifted" or "subclassed" in kind)
    assert before[new[0]].any()
    assert not after[new].any()
    np.testing.assert_array_equal(after[:5], before[:5])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda layout: FixedSize(), "embeddings can't grow from 12 ids to 15"),
        (WithoutConfig, "get_config and @keras.saving"),
        (functional(end=lambda x: keras.layers.Lambda(lambda y: y)(Dense(1)(x))), "Lambda"),
        (
            functional(lambda ids, rows: Embedding(2 * rows, 4)(ids + np.int32([0, rows]))),
            "can't grow",
        ),
        (
            functional(lambda ids, rows: keras.ops.one_hot(ids, rows)),
            "can't grow",
        ),
    ],
)
def test_what_cannot_grow_is_named(make, message):
    with pytest.raises(tfctr.InputError, match=message):
        copy_model(stepped(make), LARGE, CONFIG, SMALL)


def test_embeddings_of_keras_own_layers():
    run = quick_fit(LOG, model=subclassed, epochs=1)
    ids = run.encoder.encode(LOG[:1])["ids"][0, run.encoder.layout.slots_of("ad")]
    expected = run.model.vectors.embeddings.numpy()[ids[0] + 1]
    np.testing.assert_array_equal(run.embeddings("ad").loc[LOG.ad[0]], expected)
    hashed = functional(lambda ids, rows: Embedding(7, 4)(ids % 7))
    with pytest.raises(tfctr.InputError, match="no table with a row for each id of 'ad'"):
        quick_fit(LOG, model=hashed, epochs=1).embeddings("ad")

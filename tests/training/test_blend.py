import functools

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfctr
from tests.helpers import quick_fit, served, simple_log
from tfctr.dataset.labels import Labels
from tfctr.features.cuts import click_rate_edges
from tfctr.layout import Layout
from tfctr.models.folded import for_serving
from tfctr.training.weights import EarlyStopping


def paired_log(rows, seed):
    """Clicks depend on the pair of ids alone, in a way that short vectors can't factor."""
    random = np.random.default_rng(seed)
    a, b, c = random.integers(30, size=(3, rows))
    rates = np.random.default_rng(7).choice([0.1, 0.7], (30, 30))
    return pd.DataFrame(
        {"a_id": a, "b_id": b, "c_id": c, "label": random.random(rows) < rates[a, b]}
    )


@pytest.fixture(scope="module")
def blend():
    return tfctr.fit(
        paired_log(12_000, 0), embedding_dim=2, epochs=3, batch_size=256, verbose=False
    )


def test_a_planted_pair_is_found_and_what_was_set_holds(blend):
    assert set(blend.config.rates[0]) == {"a_id", "b_id"}
    assert [member.embedding.embedding_dim for member in blend.model.members] == [2, 2, 2]
    assert blend.evaluate(paired_log(4000, 1))["auc"] > 0.77
    assert "as a blend of 3" in repr(blend)


def test_a_blend_is_the_weighted_sum_of_its_members(blend):
    inputs = blend.encoder.encode(paired_log(99, 1))
    shares = [member["share"] for member in blend.metrics["members"]]
    parts = [np.ravel(member(inputs)) for member in blend.model.members]
    assert sum(shares) == pytest.approx(1)
    np.testing.assert_allclose(np.ravel(blend.model(inputs)), shares @ np.array(parts), atol=1e-5)


def test_a_blend_is_served_reproduced_and_warm_started(blend, tmp_path):
    blend.export(tmp_path)
    rows = paired_log(99, 1).drop(columns="label").astype(float)
    scores = served(tmp_path / "serving/1", {name: rows[name].to_numpy() for name in rows})
    np.testing.assert_allclose(scores, blend.predict(rows), atol=1e-6)
    again = tfctr.fit(paired_log(12_000, 0), config=tmp_path / "runs/1/config.toml", verbose=False)
    np.testing.assert_array_equal(again.predict(rows), blend.predict(rows))

    def with_new_ids(seed):
        log = paired_log(8000, seed)
        return log.assign(c_id=np.where(log["label"] & (log["c_id"] < 9), 77, log["c_id"]) + 0.0)

    later = tfctr.fit(with_new_ids(2), warm_start=tmp_path, verbose=False)
    assert later.evaluate(with_new_ids(3))["auc"] > blend.evaluate(with_new_ids(3))["auc"] + 0.02


def test_a_blends_export_holds_its_tables_but_not_their_counts(blend, tmp_path):
    blend.export(tmp_path)
    reader = tf.train.load_checkpoint(str(tmp_path / "serving/1/variables/variables"))
    types = reader.get_variable_to_dtype_map()
    stored = sum(reader.get_tensor(name).size for name in types if types[name] == tf.float32)
    assert stored == 3 * blend.encoder.layout.table_rows * (1 + 2)


def test_a_blend_resumes_exactly(blend, tmp_path):
    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise KeyError

    settings = {"config": blend.config, "checkpoint": tmp_path, "checkpoint_seconds": 5e-2}
    with pytest.raises(KeyError):
        tfctr.fit(paired_log(12_000, 0), callbacks=[Crash()], verbose=False, **settings)
    assert list(tmp_path.glob("*/deepfm*"))
    resumed = tfctr.fit(paired_log(12_000, 0), verbose=False, **settings)
    np.testing.assert_array_equal(*(run.predict(paired_log(99, 1)) for run in (resumed, blend)))


def test_each_fields_learned_spread_follows_its_true_one():
    random, spreads = np.random.default_rng(0), {"strong_id": 1.0, "weak_id": 0.4, "idle_id": 0.0}
    log = pd.DataFrame({name: random.integers(600, size=30_000) for name in spreads})
    logits = sum(random.normal(0, spread, 600)[log[name]] for name, spread in spreads.items())
    log["label"] = random.logistic(size=len(log)) < logits
    run = tfctr.fit(log, model="lr", shrinkage=1, rates=[], patience=99, verbose=False)
    learned = dict(zip(run.encoder.layout.fields, run.model.embedding.spreads()[:, 0], strict=True))
    for name, spread in spreads.items():
        assert float(learned[name]) == pytest.approx(spread, abs=0.2)
    assert run.embeddings("strong_id")["w"].std() == pytest.approx(0.93, abs=0.15)


@pytest.mark.parametrize("search", [False, True])
def test_an_fnn_begins_as_its_fm_and_never_ends_below_it(search):
    run = quick_fit(simple_log(4000), model="fnn", search=search, learning_rate=0.3)
    fm, fnn = run.metrics["phases"]
    assert fnn["val_loss"] <= fm["val_loss"]


def test_an_fnn_that_keeps_its_fm_starts_as_that_function():
    layout, random = Layout(("x", "a", "b"), 20, (2,), ("y",)), np.random.default_rng(0)
    fm = tfctr.FM(layout, 4, shrinkage=0.3)
    fm.set_weights([random.normal(size=weight.shape) for weight in fm.weights])
    inputs = {"ids": random.integers(20, size=(9, 4)), "values": random.random((9, 3), "f4")}
    fnn = tfctr.FNN.from_fm(fm, hidden_units=[8], keeps_fm=True)
    np.testing.assert_allclose(fnn(inputs), fm(inputs), rtol=1e-5, atol=1e-5)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 19), min_size=1, max_size=4, unique=True), st.integers(0, 99))
def test_numbers_are_cut_where_the_click_rate_changes(steps, seed):
    random = np.random.default_rng(seed)
    numbers = random.integers(20, size=20_000).astype(float)
    rates = np.where(np.searchsorted(sorted(steps), numbers, "right") % 2, 0.5, 0.1)
    labels = Labels((random.random(20_000) < rates).astype("f4"), np.ones(20_000, "f4"))
    edges = set(click_rate_edges(numbers, labels))
    assert {step - 0.5 for step in steps} <= edges
    assert len(edges) <= len(steps) + 2


def test_whole_numbers_may_be_ids_and_quantities_at_once():
    def priced(rows, seed):
        random = np.random.default_rng(seed)
        price = np.where(random.random(rows) < 0.5, 100, 1) * random.integers(1, 60, rows)
        price = np.where(random.random(rows) < 0.3, random.integers(6000, size=rows), price)
        logits = (
            price / 1500 - 2 + np.random.default_rng(7).normal(0, 1, 6000)[price] * (price < 60)
        )
        return pd.DataFrame({"price": price, "label": random.logistic(size=rows) < logits}), logits

    run = quick_fit(priced(12_000, 0)[0], search=True, members=[], epochs=5)
    rows, logits = priced(8000, 1)
    assert run.evaluate(rows)["auc"] > tfctr.metrics.auc(rows["label"], logits) - 0.015


def test_rare_clicks_validate_on_more_rows_and_are_learned():
    run = tfctr.fit(simple_log(100_000, shift=-7), epochs=4, verbose=False)
    assert run.metrics["valid"]["rows"] == 25_000
    rows = simple_log(200_000, 1, shift=-7)
    plain = tfctr.fit(simple_log(100_000, shift=-7), model="lr", search=False, verbose=False)
    assert run.evaluate(rows)["auc"] > plain.evaluate(rows)["auc"] - 0.01


@pytest.mark.parametrize(
    ("costs", "is_spent"),
    [([5, 6, 7, 8, 9], True), ([5, 9, 8, 7, 6], False), ([5] * 5, False), ([5] * 9, True)],
    ids=["rising", "recovering", "a plateau", "a long plateau"],
)
def test_stopping_waits_for_a_recovery_or_a_plateau(costs, is_spent):
    stopping = EarlyStopping()
    for number, cost in enumerate(costs):
        stopping.judge(number, number + 1, cost, [])
    assert stopping.is_spent(costs, patience=4) == is_spent


def test_one_epoch_ends_annealed():
    rates = []

    class Watch(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            rates.append(self.model.embedding.table.numpy())

    quick_fit(simple_log(20_000), epochs=1, averaging=0, callbacks=[Watch()])
    moves = np.abs(np.diff(rates, axis=0)).mean(axis=(1, 2))
    assert moves[-1] < moves[-4] / 3


def test_a_blend_of_dense_numbers_alone_learns():
    log = simple_log(3000)[["x"]].assign(
        label=lambda rows: rows["x"] + np.resize([0, 0.4], 3000) > 0.7
    )
    run = tfctr.fit(log, numeric_encoding="dense", epochs=2, batch_size=128, verbose=False)
    assert run.evaluate(log)["auc"] == pytest.approx(
        tfctr.metrics.auc(log["label"], log["x"]), abs=0.01
    )


def test_no_search_adds_no_features():
    assert quick_fit(paired_log(2000, 0)).encoder.layout.fields == ("a_id", "b_id", "c_id")


def test_shuffled_labels_teach_nothing_and_are_not_published(log, tmp_path):
    def shuffled(frame):
        return frame.assign(label=np.random.default_rng(0).permutation(frame["label"]))

    run = quick_fit(shuffled(log), search=True, rates=[["user_id"], ["user_id", "ad"]])
    assert run.evaluate(shuffled(tfctr.demo_log(20_000, seed=1)))["auc"] == pytest.approx(
        0.5, abs=0.02
    )
    assert run.metrics["valid"]["auc"] < 0.6
    with pytest.raises(tfctr.NotPublishedError, match="no better than a constant"):
        run.export(tmp_path)
    assert not list(tmp_path.glob("serving/*"))
    assert run.export(tmp_path, force=True) == 2


def test_too_few_clicks_skip_calibration():
    run = tfctr.fit(simple_log(200), epochs=1, verbose=False)
    assert "too few clicks to calibrate" in repr(run)


@pytest.mark.parametrize("kind", [tfctr.DeepFM, functools.partial(tfctr.FNN, keeps_fm=True)])
def test_a_folded_blend_has_the_blends_logits(kind):
    layout, random = Layout(("tags", "x", "a"), 20, (3, 2), ("y", "z")), np.random.default_rng(0)
    members = [kind(layout, 4, [8, 5], shrinkage=0.3), kind(layout, 2, [3], batch_norm=True)]
    blend = tfctr.models.Blend(members, [1, 1], [0, 0])
    blend.set_weights([random.random(weight.shape) for weight in blend.weights])
    inputs = {"ids": random.integers(20, size=(9, 6)), "values": random.random((9, 7), "f4")}
    inputs = tf.nest.map_structure(tf.constant, inputs)
    np.testing.assert_allclose(for_serving(blend)(inputs), blend(inputs), rtol=1e-4)


def test_a_quantity_is_in_no_pair():
    log = paired_log(6000, 0)
    run = quick_fit(
        log.assign(b_id=log["b_id"] + 0.5).rename(columns={"b_id": "b"}), search=True, epochs=1
    )
    assert not run.config.rates

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.metrics import log_loss, roc_auc_score

import tfctr
from tests.helpers import QUICK, quick_fit, simple_log
from tfctr import layers
from tfctr.config import recipe_names
from tfctr.metrics import logit, sigmoid


def test_the_same_seed_gives_the_same_model(log, fresh_rows):
    first, second, other = (
        quick_fit(log, seed=seed, dropout=0.2, batch_norm=True).predict(fresh_rows)
        for seed in (3, 3, 4)
    )
    np.testing.assert_array_equal(first, second)
    assert abs(first - other).max() > 0.01


def test_metrics_are_those_of_the_predictions(small_run, fresh_rows):
    result, scores = small_run.evaluate(fresh_rows), small_run.predict(fresh_rows)
    assert result["auc"] == pytest.approx(roc_auc_score(fresh_rows["label"], scores))
    assert result["log_loss"] == pytest.approx(log_loss(fresh_rows["label"], scores), abs=1e-6)
    assert result["auc"] > 0.62


def test_predictions_keep_the_rows_order(small_run, fresh_rows):
    order = np.random.default_rng(0).permutation(len(fresh_rows))
    shuffled = small_run.predict(fresh_rows.iloc[order, ::-1])
    np.testing.assert_allclose(shuffled, small_run.predict(fresh_rows)[order], atol=1e-6)
    assert small_run.predict(fresh_rows[:0]).shape == (0,)


def test_early_stopping_cuts_the_rate_and_keeps_the_best_weights(log, fresh_rows):
    run = quick_fit(log, valid=fresh_rows, epochs=30, patience=3, rate_cut=0.5, averaging=0, l2=0)
    history = run.history
    assert history["epoch"].max() < 10
    assert history["learning_rate"].iloc[-1] <= history["learning_rate"].iloc[0] / 4
    assert history["val_loss"].iloc[-1] > history["val_loss"].min()
    assert run.evaluate(fresh_rows)["log_loss"] == pytest.approx(
        history["val_loss"].min(), abs=1e-6
    )


def test_the_latest_rows_validate(log):
    held_out = quick_fit(log.sample(frac=1, random_state=0), epochs=1).trained.record.held_out
    assert held_out.numbers("time").min() == log["time"].iloc[-600].timestamp()


@pytest.mark.parametrize("pretrain", ["fm", "fm+rbm", "none"])
def test_fnn_reports_its_phases(pretrain):
    phases = quick_fit(simple_log(3000), model="fnn", pretrain=pretrain).metrics["phases"]
    assert [phase["phase"] for phase in phases] == ["fm", "fnn"][pretrain == "none" :]
    assert all(phase["val_auc"] > 0.72 for phase in phases)


@pytest.mark.parametrize("recipe", recipe_names())
def test_recipes_train(recipe):
    run = tfctr.fit(simple_log(2000), config=recipe, epochs=5, batch_size=64, verbose=False)
    assert run.metrics["valid"]["auc"] > 0.7


def test_weights_decide_what_is_learned():
    true, noise = simple_log(4000), simple_log(4000, seed=1)
    mixed = pd.concat([true.assign(w=2.5), noise.assign(w=0, label=1 - noise["label"])])
    run = quick_fit(mixed, weight="w", group="site_id")
    assert "w" not in [column.name for column in run.columns]
    result = run.evaluate(simple_log(3000, seed=2))
    assert result["auc"] > 0.77
    assert 0.6 < result["grouped_auc"] < result["auc"]


def test_failures_name_their_cause():
    log = simple_log(500)
    with pytest.raises(tfctr.TrainingError, match=r"NaN or infinite.*Lower --learning-rate"):
        quick_fit(log, learning_rate=1e30)
    with pytest.raises(tfctr.InputError, match="0 clicks and 500 non-clicks"):
        quick_fit(log.assign(label=0))
    with pytest.raises(tfctr.InputError, match="validation rows hold 500 clicks and 0"):
        quick_fit(log, valid=log.assign(label=1))
    with pytest.raises(tfctr.InputError, match="row 4: column 'label' holds '2'"):
        quick_fit(log.assign(label=log["label"].mask(log.index == 3, 2)))
    with pytest.raises(tfctr.InputError, match=r"Can't keep temporary files.*--cache-dir"):
        quick_fit(log, cache_dir="no/such/folder")


def test_a_full_disk_is_a_clear_error(monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "r+b", 0))  # noqa
    with pytest.raises(tfctr.TrainingError, match=r"No space left.*--cache-dir"):
        quick_fit(simple_log(100))


def test_the_cache_leaves_no_file(tmp_path):
    listings = []
    watcher = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: listings.append([*tmp_path.iterdir()])
    )
    quick_fit(simple_log(500), cache_dir=tmp_path, callbacks=[watcher], patience=99)
    assert listings == [[], []]


@pytest.mark.parametrize("calibrate", [True, False])
@pytest.mark.parametrize("sampling", ["negative_rate", "presampled_negatives"])
def test_sampled_negatives_are_undone(sampling, calibrate):
    def sampled(frame):
        lucky = np.random.default_rng(0).random(len(frame)) < 0.1
        return frame[(frame["label"] == 1) | lucky] if sampling != "negative_rate" else frame

    log, new = simple_log(400_000, shift=-5.7), simple_log(400_000, seed=1, shift=-5.7)
    assert 0.005 < log["label"].mean() < 0.015
    settings = {sampling: 0.1, "calibrate": calibrate, "validation_share": 0.4}
    run = quick_fit(sampled(log), **settings, epochs=4, averaging=1)
    assert run.predict(new).mean() / new["label"].mean() == pytest.approx(1, abs=0.08)
    assert run.evaluate(sampled(new))["predicted_over_observed"] == pytest.approx(1, abs=0.08)
    assert run.metrics["train_rows"] < 30_000


def test_position_is_learned_as_a_bias_and_is_no_input():
    random = np.random.default_rng(0)
    ad = random.integers(2, size=40_000)
    # The ads are equally good, but one is mostly shown on top.
    top = random.random(40_000) < np.where(ad, 0.85, 0.15)
    label = random.random(40_000) < sigmoid(np.where(top, -0.5, -2.0))
    frame = pd.DataFrame({"ad": ad, "slot": np.where(top, 1, 2), "label": label})
    run = quick_fit(frame, position="slot", epochs=4)
    assert [column.name for column in run.columns] == ["ad"]
    biases = run.trained.record.calibrations.position_biases
    assert biases["1"] - biases["2"] == pytest.approx(1.5, abs=0.25)
    assert np.ptp(logit(run.predict({"ad": [0, 1]}))) < 0.2
    assert run.evaluate(frame)["predicted_over_observed"] == pytest.approx(1, abs=0.05)


def test_callbacks_see_epochs_and_can_stop():
    history = keras.callbacks.History()
    stop = keras.callbacks.EarlyStopping("val_loss", min_delta=1)
    run = quick_fit(simple_log(2000), epochs=9, patience=99, callbacks=[history, stop])
    assert history.history["val_auc"] == run.history.query("epoch in (1, 2)")["val_auc"].tolist()


def test_tensorboard_logs_hold_the_history(tmp_path):
    run = quick_fit(simple_log(1000), tensorboard=tmp_path)
    events = tf.compat.v1.train.summary_iterator(str(next(tmp_path.iterdir())))
    logged = [v.simple_value for e in events for v in e.summary.value if v.tag == "deepfm/val_auc"]
    assert logged == pytest.approx(run.history["val_auc"].tolist())


def own_model(layout):
    inputs = layers.model_inputs(layout)
    _, vectors = layers.FieldEmbedding(layout, 4, init_scale=0.1, seed=0)(inputs)
    flat = keras.layers.Dropout(0.1, seed=0)(keras.layers.Flatten()(vectors))
    return keras.Model(inputs, layers.MLP([16], seed=0)(flat))


def test_a_custom_model_exports_reloads_and_warm_starts(tmp_path):
    log, new = simple_log(3000), simple_log(2000, seed=1)
    encoder = tfctr.FeatureEncoder.from_data(log)
    given = quick_fit(log, model=own_model(encoder.layout), encoder=encoder)
    assert given.evaluate(new)["auc"] > 0.72
    run = quick_fit(log, model=own_model)
    run.export(tmp_path)
    np.testing.assert_array_equal(tfctr.load(tmp_path).predict(new), run.predict(new))
    day = simple_log(3000, seed=2).replace({"ad": {"a1": "new"}})
    warm = tfctr.fit(day, warm_start=tmp_path, verbose=False)
    assert warm.export(tmp_path) == 2
    assert "new" in warm.embeddings("ad").index


def test_embeddings_are_indexed_by_value(small_run, log):
    table, layout = small_run.model.embedding.table.numpy(), small_run.encoder.layout
    row, ids = log.iloc[0], small_run.encoder.encode(log[:1])["ids"][0]
    values = {"ad": row.ad, "user_id": row.user_id, "time.hour": row.time.hour}
    for field, value in values.items():
        expected = table[ids[layout.slots_of(field)][0]]
        np.testing.assert_array_equal(small_run.embeddings(field).loc[value], expected)
    assert "music" in small_run.embeddings("interests").index
    with pytest.raises(tfctr.InputError, match=r"Choose from: .*user_id"):
        small_run.embeddings("nothing")


def test_compare_ranks_models_on_one_split():
    log, test = simple_log(2000), simple_log(500, seed=1)
    table = tfctr.compare(log, ["lr", "pnn"], test=test, verbose=False, **QUICK)
    assert table["valid_log_loss"].is_monotonic_increasing
    alone = quick_fit(log, model="pnn").evaluate(test)
    assert table.loc["pnn", "test_auc"] == pytest.approx(alone["auc"])

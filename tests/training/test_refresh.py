"""Warm starts, and the gate before publishing."""

import json

import keras
import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.helpers import quick_fit, simple_log
from tfctr.models import MODELS


def warm(data, earlier, **settings):
    return tfctr.fit(data, warm_start=earlier, verbose=False, **settings)


def with_ads(frame, **counts):
    """The frame, with these ads in its first rows."""
    ads = [name for name, count in counts.items() for _ in range(count)]
    return frame.assign(ad=[*ads, *frame["ad"][len(ads) :]])


@pytest.mark.parametrize("model", MODELS)
def test_growth_changes_no_score_before_training(model, tmp_path):
    # Ads seen once share a row, and so meet each site often enough for a cross.
    rare = {f"rare{number}": 1 for number in range(300)}
    log = with_ads(simple_log(2000), **rare)
    first = quick_fit(log, model=model, cross=[["ad", "site_id"]], epochs=1)
    first.export(tmp_path)
    day, before = with_ads(simple_log(2000, seed=1), new=200, **rare), {}

    class Snapshot(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            before.update(
                weights=self.model.get_weights(), steps=int(self.model.optimizer.iterations)
            )

    second = warm(day, tmp_path, callbacks=[Snapshot()])
    assert second.encoder.layout.table_rows > first.encoder.layout.table_rows
    assert [phase["phase"] for phase in second.metrics["phases"]] == [model]
    assert before["steps"] == first.model.optimizer.iterations > 0
    second.model.set_weights(before["weights"])
    grown, old = (run.model(run.encoder.encode(day)) for run in (second, first))
    np.testing.assert_allclose(grown, old, atol=1e-6)


def test_rare_ids_are_admitted_in_the_end_and_stale_ones_leave():
    valid, known = simple_log(300, seed=9), []
    settings = {"min_count": 3, "evict_after": 2, "epochs": 1, "rates": [["ad", "site_id"]]}
    run = quick_fit(with_ads(simple_log(900), rare=1, old=9), valid=valid, **settings)
    sizes = [run.encoder.layout.table_rows]
    for seed in (1, 2, 3):
        run = warm(with_ads(simple_log(900, seed), rare=1), run, valid=valid)
        known.append({"rare", "old"} & set(run.embeddings("ad").index))
        sizes.append(run.encoder.layout.table_rows)
    assert known == [{"old"}, {"rare"}, {"rare"}]
    assert len(set(sizes)) == 1


def test_rows_held_out_at_random_are_learned_the_next_day():
    first = quick_fit(simple_log(2000), rate_cut=0.1, epochs=6)
    second = warm(simple_log(2000, seed=1), first)
    assert [run.metrics["train_rows"] for run in (first, second)] == [1800, 2000]
    assert second.history["learning_rate"][0] == pytest.approx(0.005)


def test_the_latest_rows_are_learned_at_once_and_only_once():
    log = tfctr.demo_log(6000)
    log.loc[5900:, "ad"] = "late"
    first = quick_fit(log)
    assert "late" in first.embeddings("ad").index
    assert warm(tfctr.demo_log(6000, day=1), first).metrics["train_rows"] == 5400


def test_warm_starts_beat_a_stale_model_and_a_one_day_model():
    days = [tfctr.demo_log(8000, day=day) for day in range(5)]
    stale = run = quick_fit(days[0])
    for day in days[1:4]:
        run = warm(day, run)
    aucs = [one.evaluate(days[4])["auc"] for one in (run, stale, quick_fit(days[3]))]
    assert aucs[0] > max(aucs[1:]) + 0.01


def test_what_a_warm_start_refuses(small_run):
    day = tfctr.demo_log(500, day=1)
    with pytest.raises(tfctr.InputError, match=r"holds 'u1'.*--text user_id"):
        warm(day.assign(user_id="u1"), small_run)
    with pytest.raises(tfctr.InputError, match="keeps the model's embedding_dim, 8"):
        warm(day, small_run, embedding_dim=4)
    with pytest.raises(tfctr.InputError, match="no column 'ad'"):
        warm(day.drop(columns="ad"), small_run)


@pytest.mark.parametrize(("first", "second"), [("site", None), (None, "site")])
def test_a_warm_start_may_drop_or_add_the_group(first, second, log):
    run = warm(tfctr.demo_log(2000, day=1), quick_fit(log[:2000], group=first), group=second)
    assert ("grouped_auc" in run.metrics["valid"]) == bool(second)


def test_a_retry_changes_nothing(small_run, log, tmp_path):
    assert warm(log, small_run) is small_run
    small_run.export(tmp_path)
    assert warm(log, tmp_path).export(tmp_path) == 1


@pytest.fixture(scope="module")
def good():
    return quick_fit(simple_log(8000))


def relabelled(frame, labels):
    return frame.assign(label=labels)


NEW = simple_log(8000, seed=1)
SHUFFLE = np.random.default_rng(0).permutation
REFUSED = {
    "shuffled": (relabelled(NEW, SHUFFLE(NEW["label"])), {}, "no better than chance"),
    "same rows shuffled": (relabelled(simple_log(8000), SHUFFLE(NEW["label"])), {}, "chance"),
    "inverted": (relabelled(NEW, 1 - NEW["label"]), {}, "labels look inverted"),
    "worse": (NEW, {"hash": {"site_id": 1}}, "its log loss is"),
    "miscalibrated": (simple_log(8000, 1, shift=-2), {"test": NEW}, "badly calibrated"),
    "new input": (NEW.assign(extra=NEW["x"].round(1)), {}, "'extra' is new"),
    "lost input": (NEW, {"ignore": ["x"]}, "'x' is gone"),
    "new type": (NEW, {"text": ["site_id"]}, "'site_id' was float64 and is string"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_the_gate_refuses(case, good, tmp_path):
    data, settings, reason = REFUSED[case]
    good.export(tmp_path)
    with pytest.raises(tfctr.NotPublishedError, match=reason):
        quick_fit(data, **settings).export(tmp_path)
    assert [path.name for path in (tmp_path / "serving").iterdir()] == ["1"]
    np.testing.assert_array_equal(tfctr.load(tmp_path).predict(NEW), good.predict(NEW))
    assert tfctr.load(tmp_path, version=2).metrics["gate"]["objections"]


def test_the_gate_passes_equals_and_compares_only_fair_rows(good, tmp_path):
    def basis(run):
        version = run.export(tmp_path)
        return json.loads((tmp_path / f"runs/{version}/metrics.json").read_text())["gate"]["basis"]

    good.export(tmp_path)
    # Test rows that were trained on are of no use.
    assert "validation rows" in basis(quick_fit(simple_log(8000), test=simple_log(8000)[:500]))
    # Another split of the same log: nine in ten of its validation rows trained the last version.
    assert 50 < int(basis(quick_fit(simple_log(8000), seed=1)).split()[5]) < 110
    assert "validation rows" in basis(quick_fit(NEW[["label", "x", "site_id", "ad"]]))
    assert "test rows" in basis(quick_fit(pd.concat([NEW, NEW]), test=simple_log(2000, seed=2)))


def test_sampled_out_negatives_are_no_rows_for_the_gate(tmp_path):
    log = simple_log(30_000)
    quick_fit(log, negative_rate=0.2, epochs=4).export(tmp_path)
    run = quick_fit(log, negative_rate=0.2, epochs=4, seed=1)
    assert run.export(tmp_path) == 2
    compared = run.metrics["gate"]["candidate"]
    assert compared["clicks"] / compared["rows"] == pytest.approx(log["label"].mean(), abs=0.08)

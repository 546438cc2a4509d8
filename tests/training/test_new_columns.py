"""Warm starts that add an input, or drop one."""

import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.ad_log import ad_log, ad_table
from tests.helpers import QUICK_FLAGS, quick_fit, simple_log
from tfctr.models import MODELS

FROZEN = {"learning_rate": 1e-20, "epochs": 1, "verbose": False}


def logits(run, rows):
    return run.trained.logits(run.encoder._rows(rows, labelled=False))


@pytest.mark.parametrize("model", [*MODELS, "blend"])
def test_added_columns_change_no_score_until_they_have_trained(model):
    def day(seed):
        log = ad_log(700, seed).assign(bought=lambda own: own["label"] * (own.index % 2))
        return log.assign(x=simple_log(700, seed)["x"], a=log.index % 9 / 7, b_id=log.index % 5)

    added = ["seen", "query", "mood", "a", "b_id"]
    settings = {"search": True, "rates": []} if model == "blend" else {"model": model}
    settings |= {"numeric_encoding": "smooth", "embedding_dim": 4, "pretrain": "none"}
    # At any rate, FTRL works its weights out anew from its sums and its penalty.
    settings |= {"l2": 0, "averaging": 0, "validations_per_epoch": 1} if model == "lr" else {}
    first = quick_fit(day(0), label=["label", "bought"], ignore=added, epochs=1, **settings)
    second = tfctr.fit(day(1), warm_start=first, add=added, **FROZEN)
    assert [column.name for column in second.columns] == ["ad_id", "x", *added]
    np.testing.assert_allclose(logits(second, day(2)), logits(first, day(2)), atol=1e-5)


def timed_day(number, rows=5000):
    """`colour` matters much."""
    log, random = simple_log(rows, number), np.random.default_rng([number, 1])
    log["colour"] = np.where(random.random(rows) < 0.3 + 0.4 * log["label"], 10, 20) + log.index % 3
    return log.assign(
        time=pd.Timestamp("2025-01-01") + pd.to_timedelta(number + log.index / rows, "D")
    )


def test_a_new_column_is_learned_compared_and_published_by_force(cli, tmp_path):
    def train(log, *flags):
        log.to_csv(tmp_path / "day.csv", index=False)
        return cli("train", tmp_path / "day.csv", "--out", tmp_path / "m", "--quiet", *flags)

    assert train(timed_day(0).drop(columns="colour"), *QUICK_FLAGS)[0] == 0
    add = "--warm-start", "--add=Colour", "--text=colour"
    status, printed, error = train(timed_day(1), *add)
    assert status == 3
    assert "'colour' is new" in error
    assert "Both models were scored on" in printed
    assert train(timed_day(1), *add, "--force")[0] == 0
    first, third = tfctr.load(tmp_path / "m", 1), tfctr.load(tmp_path / "m")
    assert third.columns[-1].dtype == "string"
    assert third.evaluate(timed_day(5))["auc"] > first.evaluate(timed_day(5))["auc"] + 0.025
    assert train(timed_day(2), *add)[0] == 0

    day = timed_day(3)
    assert train(day, "--warm-start", "--ignore=colour")[0] == 3
    gate = tfctr.load(tmp_path / "m", 5).metrics["gate"]
    assert "'colour' is gone" in gate["objections"][0]
    expected = tfctr.load(tmp_path / "m").evaluate(day[-gate["published"]["rows"] :])["auc"]
    assert gate["published"]["auc"] == pytest.approx(expected, abs=0.005)
    assert gate["candidate"]["auc"] < expected - 0.02
    assert train(day.drop(columns="colour"), "--warm-start", "--ignore=colour", "--force")[0] == 0
    assert train(timed_day(4), "--warm-start")[0] == 0
    assert "colour" not in [column.name for column in tfctr.load(tmp_path / "m").columns]


def test_dropping_takes_away_only_that_columns_terms(tmp_path):
    first = quick_fit(simple_log(2000), model="fm", cross=[["ad", "site_id"]], rates=[["ad"]])
    second = tfctr.fit(simple_log(2000, 1), warm_start=first, ignore=["ad"], **FROZEN)
    assert second.encoder.layout.fields == ("site_id", "x")
    assert (second.config.cross, second.config.rates) == ((), ())
    for field in "site_id", "x":
        pd.testing.assert_frame_equal(second.embeddings(field), first.embeddings(field), atol=1e-6)


def test_histories_and_joined_columns_can_be_dropped(tmp_path):
    first = quick_fit(ad_log(1500), join=ad_table(), epochs=1)
    first.export(tmp_path, force=True)
    with pytest.raises(tfctr.InputError, match="reads 'seen' together with 'ad_id'"):
        quick_fit(ad_log(1500, 1), warm_start=first, ignore=["ad_id"])
    for day, dropped in enumerate([["seen", "brand"], ["tags", "price", "look"]], 1):
        run = quick_fit(ad_log(1500, day), warm_start=tmp_path, ignore=dropped, epochs=1)
        run.export(tmp_path, force=True)
        assert run.metrics["gate"]["published"]["rows"] > 100
    assert [column.name for column in tfctr.load(tmp_path).columns] == ["ad_id", "query", "mood"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"add": ["absent"]}, "has no column 'absent'"),
        ({"add": ["label"]}, "it is a label"),
        ({"add": ["same"]}, "constant"),
        ({"add": ["paid"]}, "'paid' gives the label away"),
        ({"add": ["x"], "ignore": ["x"]}, "both --add and --ignore"),
        ({"ignore": ["time"]}, "keeps the event's time"),
    ],
)
def test_what_cannot_change_is_named(settings, message, small_run):
    log = tfctr.demo_log(1000, day=1).assign(same=1, paid=lambda own: own["label"])
    with pytest.raises(tfctr.InputError, match=message):
        quick_fit(log, warm_start=small_run, **settings)

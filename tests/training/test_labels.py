"""Counts out of impressions, and several labels."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.metrics import log_loss, roc_auc_score

import tfctr
from tests.helpers import QUICK, QUICK_FLAGS, quick_fit
from tfctr.dataset.labels import Labels
from tfctr.metrics import sigmoid
from tfctr.schema import CLICK, Head
from tfctr.server.loaded_model import LoadedModel

EFFECTS = np.random.default_rng(3).normal(size=(4, 30))
LABELS = ["label", "purchase", "was shared"]
COUNTS = {"label": "clicks", "impressions": "shown"}


def counted_log(rows, seed=0):
    """Heavy-tailed counts. Each row has an effect of its own too, which no column tells."""
    random = np.random.default_rng(seed)
    ad, site = random.integers(30, size=(2, rows))
    rate = sigmoid(0.6 * EFFECTS[0, ad] + 0.4 * EFFECTS[1, site] - 4)
    shown = (5 * (1 + random.pareto(0.9, rows))).astype(int)
    clicks = random.binomial(shown, rate * random.gamma(12, 1 / 12, rows))
    return pd.DataFrame({"ad_id": ad, "site_id": site, "shown": shown, "clicks": clicks}), rate


def funnel_log(rows, seed=0):
    """A purchase needs a click, and sharing does not. Also returns the true probabilities."""
    random = np.random.default_rng(seed)
    ad, site = random.integers(30, size=(2, rows))
    truth = sigmoid([EFFECTS[0, ad] - 0.7, 1.5 * EFFECTS[1, site] - 1, EFFECTS[2, ad] - 1.5])
    clicked, bought, shared = (random.random(truth.shape) < truth).astype(int)
    truth[1] *= truth[0]
    outcomes = dict(zip(LABELS, (clicked, clicked * bought, shared), strict=True))
    return pd.DataFrame({"ad_id": ad, "site_id": site} | outcomes), truth.T


ROWS, TRUTH = funnel_log(3000, 1)


def assert_near_the_truth(scores, within=0.055):
    assert list(scores) == ["ctr", *LABELS[1:]]
    assert abs(scores.to_numpy() - TRUTH).mean(axis=0).max() < within
    np.testing.assert_allclose(scores.mean(), TRUTH.mean(axis=0), rtol=0.15)
    assert (scores["purchase"] <= scores["ctr"]).all()


@pytest.fixture(scope="module")
def counted():
    return tfctr.fit(counted_log(3000)[0], **COUNTS, epochs=6, batch_size=64, verbose=False)


def test_heavy_tailed_counts_give_true_probabilities(counted):
    rows, rate = counted_log(2000, 1)
    scores = counted.predict(rows)
    assert (counted.metrics["train_rows"], counted.config.min_count) == (2700, 1)
    assert scores.mean() == pytest.approx(rate.mean(), rel=0.1)
    assert np.corrcoef(np.log(scores), np.log(rate))[0, 1] > 0.9


def test_counts_rates_and_single_rows_give_equal_metrics(counted):
    rows = counted_log(300, 2)[0].query("shown < 500")
    single = rows.loc[rows.index.repeat(rows["shown"])]
    single = single.assign(clicks=single.groupby(level=0).cumcount() < single["clicks"])
    scores = counted.predict(single)
    expected = {"rows": len(single), "clicks": single["clicks"].sum()}
    expected |= {
        "auc": roc_auc_score(single["clicks"], scores),
        "log_loss": log_loss(single["clicks"], scores),
    }
    for log in (
        rows,
        rows.assign(clicks=rows["clicks"] / rows["shown"]),
        single.drop(columns="shown"),
    ):
        found = counted.evaluate(log, by="site_id")
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-5)
        assert sum(own["rows"] for own in found["slices"]) == len(single)


def test_counts_keep_their_level_when_sampled_and_when_refreshed(tmp_path):
    run = quick_fit(
        counted_log(3000)[0].query("shown < 300"), **COUNTS, negative_rate=0.3, epochs=5
    )
    run.export(tmp_path)
    rows, rate = counted_log(3000, 1)
    refreshed = tfctr.fit(rows, warm_start=tmp_path, verbose=False)
    assert refreshed.export(tmp_path) == 2
    for own in run, refreshed:
        assert own.predict(rows).mean() == pytest.approx(rate.mean(), rel=0.15)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"label": "clicks"}, r"'clicks' holds '\d+', but a label must be .* --impressions"),
        (
            {"shown": 2},
            COUNTS,
            r"row \d+: column 'clicks' holds \d+, which is more than the row's 2",
        ),
        (
            {"clicks": lambda log: log["clicks"] / log["shown"] * 9.1 + 0.5},
            COUNTS,
            "a rate is at most 1",
        ),
        ({"cost": lambda log: log["clicks"] * 0.3}, COUNTS, "'cost' gives the label away"),
        ({"ctr": 0}, {"label": ["clicks", "ctr"]}, "need names of their own"),
        ({"sales": 0}, COUNTS | {"label": ["clicks", "sales"]}, "'sales' is never 1"),
    ],
)
def test_bad_labels_are_named(change, settings, message):
    with pytest.raises(tfctr.InputError, match=message):
        quick_fit(counted_log(500)[0].assign(**change), **settings)


def test_the_loss_is_that_of_the_product_over_all_impressions():
    heads = [CLICK, Head("bought", 1, True), Head("shared", 2)]
    further = np.float32([[1, 0], [0, np.nan], [0, 1]])
    labels = Labels(np.float32([1, 1, 0]), np.float32([1, 2, 3]), further=further)
    logits = np.float32([[0.3, -1, 2], [20, -2, 0], [-1, 15, 0.5]])
    scores = sigmoid(logits.astype(float))
    scores[:, 1] *= scores[:, 0]
    truth = np.column_stack([labels.clicks, further])
    losses = -np.log(np.where(truth == 1, scores, 1 - scores)) * ~np.isnan(truth)
    loss = labels.for_loss(heads).loss(tf.constant(logits), heads)
    assert float(loss) == pytest.approx(labels.weights @ losses.sum(axis=1), rel=1e-5)


@pytest.mark.parametrize("model", ["lr", "fm", "fnn", "wide-deep", "dcnv2"])
def test_every_model_has_a_head_for_each_label(model):
    rate = {"learning_rate": 0.2} if model == "lr" else {"learning_rate": 0.02}
    run = quick_fit(funnel_log(8000)[0], label=LABELS, model=model, epochs=3, **rate)
    assert_near_the_truth(run.predict(ROWS))


@pytest.mark.parametrize("unknown", ["half of the clicks", "every non-click"])
def test_missing_labels_sampling_and_positions_bias_nothing(unknown):
    log = funnel_log(12_000)[0].assign(slot=np.arange(12_000) % 3)
    is_pending = (log["label"] == 1) & (log.index % 2 == 0)
    log["purchase"] = log["purchase"].mask(is_pending if "half" in unknown else log["label"] == 0)
    run = quick_fit(
        log, label=LABELS, negative_rate=0.4, position="slot", epochs=4, learning_rate=0.02
    )
    assert_near_the_truth(run.predict(ROWS))
    assert run.metrics["labels"]["purchase"]["valid"]["predicted_over_observed"] == pytest.approx(
        1, abs=0.15
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    run = tfctr.fit(funnel_log(8000)[0], label=LABELS, epochs=3, batch_size=128, verbose=False)
    run.export(folder := tmp_path_factory.mktemp("funnel"))
    return folder


def test_several_labels_resume_exactly(tmp_path, capfd):
    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch:
                raise KeyError

    log, settings = funnel_log(2000)[0], {"label": LABELS, "checkpoint_seconds": 0}
    with pytest.raises(KeyError):
        quick_fit(log, **settings, checkpoint=tmp_path, callbacks=[Crash()])
    resumed = tfctr.fit(log, **QUICK, **settings, checkpoint=tmp_path)
    assert "resuming" in capfd.readouterr().err
    pd.testing.assert_frame_equal(resumed.predict(ROWS), quick_fit(log, **settings).predict(ROWS))


def test_each_label_is_scored_measured_and_reported(folder, cli, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    assert cli("predict", folder, tmp_path / "rows.csv", "--out", tmp_path / "scores.csv")[0] == 0
    assert_near_the_truth(scores := pd.read_csv(tmp_path / "scores.csv"))
    measured = json.loads(cli("evaluate", folder, tmp_path / "rows.csv", "--json")[1])["labels"]
    for name in LABELS[1:]:
        assert measured[name]["auc"] == pytest.approx(roc_auc_score(ROWS[name], scores[name]))
    page = (folder / "runs/1/report.html").read_text()
    assert "<h2>purchase, which comes only after a click</h2>" in page
    assert "<h2>was shared</h2>" in page


def test_clients_return_every_output_and_rank_by_any(folder, clients_of):
    run, ads = (
        tfctr.load(folder),
        pd.DataFrame({"site_id": range(30), "bid": np.arange(30) % 4 + 1}),
    )
    expected = run.predict(ads.assign(ad_id=3))
    for client in clients_of(folder):
        pd.testing.assert_frame_equal(client.predict(ads.assign(ad_id=3)), expected, atol=1e-6)
        ranked = client.rank({"ad_id": 3}, ads, bid="bid", by="purchase")
        np.testing.assert_allclose(
            ranked["score"], np.sort(expected["purchase"] * ads["bid"])[::-1], rtol=1e-4
        )
        with pytest.raises(tfctr.InputError, match="by must be one of the model's outputs"):
            client.rank({"ad_id": 3}, ads, by="sales")
    model, example = LoadedModel(folder / "serving/1"), tf.train.Example()
    example.features.feature["ad_id"].int64_list.value.append(3)
    example.features.feature["site_id"].int64_list.value.append(0)
    answer = model.run(
        model.signature("examples_purchase"), [np.array([example.SerializeToString()], object)]
    )
    assert answer["outputs"] == pytest.approx(expected["purchase"][0], abs=1e-6)


def test_the_gate_refuses_a_day_that_is_bad_for_one_label(cli, tmp_path):
    def train(log, *flags):
        log.to_csv(tmp_path / "day.csv", index=False)
        return cli("train", tmp_path / "day.csv", "--out", tmp_path / "model", "--quiet", *flags)

    assert train(funnel_log(6000)[0], *QUICK_FLAGS, *(f"--label={own}" for own in LABELS))[0] == 0
    day = funnel_log(6000, 2)[0]
    status, _, error = train(
        day.assign(purchase=day["purchase"] * (day.index % 4 == 0)), "--warm-start"
    )
    assert status == 3
    assert "for the label 'purchase', its click rate is" in error
    assert train(day.assign(purchase=None), "--warm-start")[0] == 0
    assert train(funnel_log(6000, 3)[0], "--warm-start")[0] == 0

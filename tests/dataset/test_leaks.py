"""Ways in which a row's own label could reach its inputs, or its twin the validation rows."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import tfctr
from tests.helpers import quick_fit, simple_log
from tfctr.config import Config
from tfctr.dataset.clicklog import Sources
from tfctr.dataset.reading import read_new_log
from tfctr.metrics import auc, sigmoid
from tfctr.progress import Progress

RATES = {"rates": [["a_id", "b_id"]]}


def noise(rows=4000, values=300, seed=0):
    random = np.random.default_rng(seed)
    a, b = random.integers(values, size=(2, rows))
    return pd.DataFrame({"a_id": a, "b_id": b, "label": random.integers(2, size=rows)})


def read(frame, valid=None, **settings):
    return read_new_log(Sources(frame, valid), Config().updated(**settings), Progress(False))


def rows_read(frame, **settings):
    log = read(frame, **settings)
    return log.train_rows + len(log.valid)


NOISE = noise()
COPIED = {
    "twice": pd.concat([NOISE, NOISE]),
    "thrice, shuffled": pd.concat([NOISE] * 3).sample(frac=1, random_state=0),
    "in part": pd.concat([NOISE, NOISE[:2500]]),
    "numbered anew": pd.concat([NOISE, NOISE]).assign(row=range(8000)),
    "with their ids": pd.concat([NOISE.assign(key=[f"k{n}" for n in range(4000)])] * 2),
    "with few fields": pd.concat([noise(values=40)] * 2),
}


@pytest.mark.parametrize("case", COPIED)
def test_copies_of_noise_teach_nothing(case):
    run = quick_fit(COPIED[case], **RATES)
    assert run.metrics["valid"]["auc"] < 0.58
    assert run.metrics["train_rows"] == pytest.approx(3600, abs=80)
    assert [column.name for column in run.columns] == ["a_id", "b_id"]


def test_a_log_given_twice_gives_the_model_of_the_log(log, fresh_rows, small_run):
    twice = quick_fit(pd.concat([log, log]))
    np.testing.assert_allclose(twice.predict(fresh_rows), small_run.predict(fresh_rows), atol=1e-6)
    assert "Left out 6,000 rows that are copies" in repr(twice)


def test_a_repeated_file_is_read_once(tmp_path):
    NOISE[:15].to_csv(tmp_path / "day.csv", index=False)
    (tmp_path / "day.csv.gz").write_bytes(gzip.compress((tmp_path / "day.csv").read_bytes()))
    assert rows_read([tmp_path / "day*", tmp_path / "day.csv"], categorical=["a_id"]) == 15


def test_the_validation_file_is_not_trained_on_although_a_glob_matches_it(tmp_path):
    for number in range(3):
        noise(500, seed=number).to_csv(tmp_path / f"{number}.csv", index=False)
    assert read(tmp_path / "*.csv", tmp_path / "2.csv").train_rows == 1000


@settings(max_examples=25)
@given(st.integers(2, 120), st.floats(0, 8), st.integers(0, 99))
def test_honest_repeats_all_stay_and_validate_on_inputs_that_trained(values, strength, seed):
    frame, random = noise(3000, values, seed), np.random.default_rng(seed)
    rates = sigmoid(strength * random.normal(size=(values, values)))
    frame["label"] = random.random(3000) < rates[frame["a_id"], frame["b_id"]]
    log = read(frame, categorical=["a_id", "b_id"])
    assert log.train_rows + len(log.valid) == 3000
    trained, held = (b.numbers("a_id") * 1000 + b.numbers("b_id") for b in (log.sample, log.valid))
    assert np.isin(held, trained).mean() == pytest.approx(-np.expm1(-2700 / values**2), abs=0.12)


def test_rows_that_were_trained_on_are_reported_or_kept_from_validating():
    log, new = simple_log(3000), simple_log(1000, seed=1)
    mixed = pd.concat([log[:1000], new])
    run = quick_fit(log, valid=mixed, test=mixed)
    assert run.metrics["test"]["trained_on"] == pytest.approx(0.5, abs=0.01)
    assert "50% of the test rows were trained on" in repr(run)
    assert run.metrics["valid"]["rows"] == pytest.approx(1000, abs=15)
    assert "trained on" not in repr(quick_fit(log, test=new))


def aggregated(seed, scale=1):
    world, random = np.random.default_rng(1), np.random.default_rng(seed)
    a, b = np.divmod(np.arange(2000), 40)
    shown = random.geometric(1 / 80, 2000)
    clicks = random.binomial(
        shown, sigmoid(world.normal(0, 0.6, (2, 50))[[[0], [1]], [a, b]].sum(0) - 3)
    )
    cells = pd.DataFrame({"a_id": a, "b_id": b})
    both = (
        cells.assign(label=1, w=clicks * scale),
        cells.assign(label=0, w=(shown - clicks) * scale),
    )
    return pd.concat(both).query("w > 0")


@pytest.mark.parametrize("scale", [1, 0.37])
def test_a_weighted_log_is_as_good_as_a_logistic_regression(scale):
    log, new = aggregated(0, scale), aggregated(1, scale)
    run = quick_fit(log, weight="w", epochs=15, **RATES)
    ones = [pd.get_dummies(frame[["a_id", "b_id"]].astype(str)) for frame in (log, new)]
    peer = LogisticRegression(max_iter=500).fit(ones[0], log["label"], log["w"] / scale)
    expected = auc(new["label"], peer.predict_proba(ones[1])[:, 1], new["w"])
    result = run.evaluate(new)
    assert result["auc"] == pytest.approx(expected, abs=0.01)
    assert run.metrics["valid"]["auc"] == pytest.approx(expected, abs=0.05)
    assert result["predicted_over_observed"] == pytest.approx(1, abs=0.08)


def test_a_runs_encoder_does_not_show_rows_their_own_clicks(tmp_path):
    first = quick_fit(NOISE, **RATES)
    first.encoder.save(tmp_path)
    for encoder in first.encoder, tfctr.FeatureEncoder.load(tmp_path):
        again = quick_fit(NOISE, encoder=encoder, seed=1)
        assert again.metrics["valid"]["auc"] < 0.58
        assert again.history["loss"].median() > 0.67
        ((inputs, labels),) = encoder.dataset(NOISE, len(NOISE))
        labels = pd.Series(labels.numpy().ravel())
        lifts = inputs["values"].numpy()[:, 1]
        assert auc(NOISE["label"], encoder.encode(NOISE)["values"][:, 1]) > 0.8
        assert auc(labels, labels.groupby(lifts.round(1)).transform("mean")) < 0.55


def test_all_columns_recorded_after_the_click_are_named_at_once():
    log, random = simple_log(3000), np.random.default_rng(0)
    bought = (log["label"] == 1) & (random.random(3000) < 0.1)
    after = log.assign(
        purchase=bought.astype(int),
        revenue=np.where(bought, random.random(3000), random.choice([0, np.nan], 3000)),
        status=np.where(bought, "bought", random.choice(list("abcde"), 3000)),
        strong=(random.random(3000) < 0.01 + 0.1 * log["label"]).astype(int),
    )
    with pytest.raises(tfctr.InputError, match="--ignore purchase,revenue,status,"):
        read(after)
    log = read(after, ignore=["purchase", "status"], numeric=["revenue"])
    assert {"revenue", "strong"} < {column.name for column in log.columns}


@pytest.mark.parametrize("form", ["csv", "parquet", "jsonl", "tfrecord"])
def test_a_column_that_comes_late_is_used_and_missing_until_then(form, tmp_path):
    early, late = simple_log(9000), simple_log(3000, seed=1).assign(device=["tv", "phone"] * 1500)
    records = [*early.to_dict("records"), *late.to_dict("records")]
    if form == "jsonl":
        (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    elif form == "tfrecord":
        with tf.io.TFRecordWriter(str(tmp_path / "log.tfrecord")) as writer:
            for record in records:
                cells = {k: {"bytes_list": {"value": [str(v).encode()]}} for k, v in record.items()}
                writer.write(tf.train.Example(features={"feature": cells}).SerializeToString())
    else:
        for name, rows in ("1", early), ("2", late):
            getattr(rows, f"to_{form}")(tmp_path / f"{name}.{form}", index=False)
    described = {c["name"]: c for c in quick_fit(tmp_path, epochs=1).metrics["columns"]}
    assert described["device"]["missing"] == pytest.approx(0.75, abs=0.01)

import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.helpers import quick_fit, simple_log


def paired_log(rows, seed):
    """Clicks depend on the pair of ids alone, in a way that short vectors can't factor."""
    random = np.random.default_rng(seed)
    a, b, c = random.integers(30, size=(3, rows))
    rates = np.random.default_rng(7).choice([0.1, 0.7], (30, 30))
    return pd.DataFrame(
        {"a_id": a, "b_id": b, "c_id": c, "label": random.random(rows) < rates[a, b]}
    )


@pytest.fixture(scope="module")
def searched():
    return quick_fit(paired_log(12_000, 0), search=True, embedding_dim=2, l2=0.001)


def test_search_finds_a_planted_pair_and_holds_what_was_set(searched):
    config = searched.config
    assert set((config.rates or config.cross)[0]) == {"a_id", "b_id"}
    assert (config.embedding_dim, config.l2, config.learning_rate) == (2, 0.001, 0.005)
    assert searched.evaluate(paired_log(4000, 1))["auc"] > 0.77
    assert searched.metrics["search"][0]["val_auc"] < 0.7


def test_the_written_settings_reproduce_the_run(searched, tmp_path):
    searched.export(tmp_path)
    again = tfctr.fit(paired_log(12_000, 0), config=tmp_path / "runs/1/config.toml", verbose=False)
    assert not again.metrics["search"]
    np.testing.assert_array_equal(*(run.predict(paired_log(99, 1)) for run in (again, searched)))


def test_a_large_log_is_searched_on_a_sample(capfd):
    run = tfctr.fit(paired_log(12_000, 0), search_rows=8000, epochs=1, model="lr")
    assert "on a sample of 8,000" in capfd.readouterr().err
    assert run.metrics["train_rows"] == 10_800
    assert run.metrics["valid"]["auc"] > 0.75


def test_no_search_adds_no_features():
    assert quick_fit(paired_log(2000, 0)).encoder.layout.fields == ("a_id", "b_id", "c_id")


def test_shuffled_labels_teach_nothing(log):
    def shuffled(frame):
        return frame.assign(label=np.random.default_rng(0).permutation(frame["label"]))

    run = quick_fit(shuffled(log), search=True, rates=[["user_id"], ["user_id", "ad"]])
    assert run.evaluate(shuffled(tfctr.demo_log(20_000, seed=1)))["auc"] == pytest.approx(
        0.5, abs=0.02
    )
    assert run.metrics["valid"]["auc"] < 0.6


def test_too_few_clicks_skip_search_and_calibration():
    run = tfctr.fit(simple_log(300), epochs=1, verbose=False)
    assert not run.metrics["search"]
    assert "too few clicks to search" in repr(run)
    assert "too few clicks to calibrate" in repr(run)

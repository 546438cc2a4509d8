import itertools
import math

import keras
import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.ad_log import ad_log, ad_table
from tests.helpers import quick_fit, simple_log
from tfctr.evaluation.explaining import Explainer
from tfctr.metrics import logit


def effects_of(run, rows):
    table = run.explain(rows)
    effects = table.filter(like="effect:").rename(columns=lambda name: name.removeprefix("effect:"))
    total = table["baseline"] + effects.sum(axis=1)
    np.testing.assert_allclose(total, logit(table["ctr"].to_numpy(float)), atol=1e-3)
    return effects


def test_an_fms_effects_are_its_exact_shapley_values():
    log = simple_log(3000).assign(shade=lambda own: own.index % 5 * own["x"].round())
    run = quick_fit(log, model="fm", init_scale=0.4, l2=0, epochs=1)
    names, usual = [column.name for column in run.columns], Explainer(run.trained).usual
    background = pd.DataFrame({n: np.asarray(usual.values[n])[usual.codes[n]] for n in names})
    row = log.iloc[7]

    def worth(given):
        return logit(run.predict(background.assign(**row[list(given)])).astype(float)).mean()

    exact = dict.fromkeys(names, 0.0)
    for name, size in itertools.product(names, range(len(names))):
        for others in itertools.combinations(set(names) - {name}, size):
            share = 1 / (len(names) * math.comb(len(names) - 1, size))
            exact[name] += share * (worth([*others, name]) - worth(others))
    assert effects_of(run, log[7:8]).iloc[0].to_dict() == pytest.approx(exact, abs=1e-4)


def test_planted_effects_are_found_and_a_crosss_goes_to_its_columns():
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.choice([-1, 1], (12_000, 4)), columns=["a", "b", "c", "idle"])
    planted = pd.DataFrame({"a": log.a * log.b / 2, "b": log.a * log.b / 2, "c": 0.8 * log.c})
    log["label"] = random.logistic(size=len(log)) < planted.sum(axis=1)
    run = quick_fit(log, model="lr", cross=[["a", "b"]], learning_rate=0.2, categorical=["a", "b"])
    effects = effects_of(run, log[:200])
    assert (effects - planted.assign(idle=0)[:200]).abs().mean().max() < 0.13


@pytest.mark.parametrize("model", ["blend", "own"])
def test_effects_add_up_for_every_kind_of_input(model):
    def own(layout):
        inputs = tfctr.layers.model_inputs(layout)
        weights, _ = tfctr.layers.FieldEmbedding(layout, 4)(inputs)
        return keras.Model(inputs, tfctr.layers.MLP([8])(weights))

    settings = {"search": True} if model == "blend" else {"model": own}
    run = quick_fit(ad_log(1500), join=ad_table(), epochs=1, **settings)
    effects = effects_of(run, ad_log(20, 1))
    assert list(effects) == [column.name for column in run.columns]
    assert effects.std().min() > 0


def test_the_command_writes_what_python_gives(small_run, fresh_rows, cli, tmp_path):
    small_run.export(tmp_path)
    fresh_rows[:150].to_csv(rows := tmp_path / "rows.csv", index=False)
    scores = tmp_path / "scores.csv"
    assert cli("predict", tmp_path, rows, "--explain", "--keep=ad", "--out", scores)[0] == 0
    expected = small_run.explain(fresh_rows[:150])
    written = pd.read_csv(scores)
    assert list(written) == ["ad", *expected]
    np.testing.assert_allclose(written[expected.columns], expected, atol=1e-5)
    np.testing.assert_allclose(small_run.explain(fresh_rows[149:150]), expected[149:], atol=1e-5)
    assert small_run.explain(fresh_rows[:0]).shape == (0, expected.shape[1])

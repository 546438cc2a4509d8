"""A log in time order is learned as it unfolded."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfctr
from benchmarks.bad_days import World
from tests.helpers import QUICK, quick_fit, served
from tfctr.config import Config
from tfctr.dataset.aligned import joined
from tfctr.dataset.clicklog import Sources
from tfctr.dataset.reading import read_new_log
from tfctr.evaluation.review import followed_level
from tfctr.features.clicks import HALF_LIVES, FadingCounts, Sums
from tfctr.metrics import sigmoid
from tfctr.progress import Progress
from tfctr.recipe import recipe_for
from tfctr.training.preparation import Preparation

START, DAY = 1_750_032_000, 86_400
ADS, USERS = np.random.default_rng(7).normal(size=(2, 2000)) * [[1.0], [0.4]]


def day(number, rows=4000):
    """Twenty ads start each day, and each runs for three."""
    random = np.random.default_rng(number)
    ad, user = number * 20 + random.integers(60, size=rows), random.integers(200, size=rows)
    seconds = START + number * DAY + np.linspace(1, DAY, rows).astype(int)
    label = random.random(rows) < sigmoid(ADS[ad] + USERS[user] - 1.5)
    columns = {"ad_id": ad, "user_id": user, "label": label.astype(int)}
    return pd.DataFrame({"timestamp": seconds, **columns})


def days(*numbers):
    return pd.concat(map(day, numbers), ignore_index=True)


def warm(run, rows, **more):
    return tfctr.fit(rows, warm_start=run, verbose=False, **more)


@pytest.fixture(scope="module")
def first():
    return quick_fit(days(0, 1, 2, 3))


def training_rows(log):
    config, quiet = (
        Config().updated(**QUICK, rates=[["ad_id"], ["ad_id", "user_id"]]),
        Progress(False),
    )
    read = read_new_log(Sources(log), config, quiet)
    encoded = Preparation(read, recipe_for(read.config, read.train_rows), quiet).fitted()
    rows = joined([*encoded.train, encoded.valid])
    return rows.take(np.argsort(rows.labels.times))


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_periods_labels_change_only_later_periods_inputs(number):
    log = days(0, 1, 2, 3)
    own = (log["timestamp"] - START - 1) // DAY == number
    other = log.copy()
    other.loc[own, "label"] = np.random.default_rng(0).permutation(log.loc[own, "label"])
    before, after = training_rows(log), training_rows(other)
    differs = (before.ids != after.ids).any(axis=1) | (before.values != after.values).any(axis=1)
    is_later = before.labels.times > START + (number + 1) * DAY
    assert not differs[~is_later].any()
    assert number == 3 or differs[is_later].mean() > 0.5


def test_a_row_trains_on_the_figures_that_the_version_before_would_have_served():
    earlier = quick_fit(days(0, 1, 2), rates=[["ad_id"], ["ad_id", "user_id"]])
    trained, layout = training_rows(days(0, 1, 2, 3)), earlier.encoder.layout
    serving = earlier.encoder.encode(day(3))
    assert layout.scaled_widths
    np.testing.assert_allclose(serving["values"], trained.values[-4000:], atol=0.03)


def test_served_scores_equal_trainings(first, tmp_path):
    first.export(tmp_path)
    rows = day(4)[::20].drop(columns="label").astype(float)
    rows.iloc[:3, 0] = np.nan
    scores = served(tmp_path / "serving/1", {name: rows[name].to_numpy() for name in rows})
    np.testing.assert_allclose(scores.ravel(), first.predict(rows), atol=1e-6)
    np.testing.assert_array_equal(tfctr.load(tmp_path).predict(rows), first.predict(rows))


def test_one_warm_start_over_two_days_leaves_the_statistics_of_two(first):
    once, twice = warm(first, days(4, 5)), warm(warm(first, day(4)), day(5))
    ours, theirs = (run.trained.features.statistics for run in (once, twice))
    assert set(ours) == {"ad_id", "user_id"}
    for name, counts in ours.items():
        assert set(counts.keys) == set(theirs[name].keys)
        pack = once.trained.features.figure(name).pack
        np.testing.assert_array_equal(*(c.codes(counts.keys, pack) for c in (counts, theirs[name])))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 10**6), st.booleans()), min_size=1),
    st.integers(1, 5),
)
def test_fading_counts_are_sums_of_halved_rows_in_any_order_and_pieces(rows, pieces):
    keys, times, clicks = np.array(rows).T
    counts = FadingCounts.empty().with_keys(np.unique(keys))
    for part in filter(len, np.array_split(np.arange(len(keys)), pieces)):
        counts.add(Sums.of(keys[part], times[part].astype(float), np.ones(len(part)), clicks[part]))
    for place, key in enumerate(counts.keys):
        own = keys == key
        assert counts.firsts[place] == times[own].min()
        for half_life, stored in zip(HALF_LIVES, counts.counts[place], strict=True):
            left = 0.5 ** ((counts.stamps[place] - times[own]) / half_life)
            np.testing.assert_allclose(stored, [left.sum(), left @ clicks[own]], rtol=1e-9)


def test_the_next_day_is_ranked_nearly_as_well_as_what_can_be_known(first):
    rows = day(4)
    knowable = np.where(rows["ad_id"] < 120, ADS[rows["ad_id"]], 0) + USERS[rows["user_id"]]
    best = tfctr.metrics.auc(rows["label"].to_numpy(), knowable)
    assert first.evaluate(rows)["auc"] > best - 0.03


def test_counts_that_grow_overnight_do_not_move_the_level():
    world = World(5)
    run = tfctr.fit(world.day(0), seed=5, epochs=6, members=[], verbose=False)
    later = world.day(1, rows=100_000)
    assert run.predict(later).mean() == pytest.approx(later["label"].mean(), rel=0.06)


@given(st.floats(0.01, 0.9))
def test_the_level_follows_an_ordinary_day_but_hardly_an_odd_one(rate):
    level = followed_level(rate, predicted=0.1, usual=0.1)
    assert 0.1 / 1.07 <= level <= 0.107 + 1e-12
    assert level == rate if 0.094 < rate < 0.107 else min(rate, 0.1) <= level <= max(rate, 0.1)
    assert rate < 0.13 or level < 0.102


def test_an_ad_from_the_last_hours_is_learned_but_not_reported_on():
    log, random = days(0, 1, 2, 3), np.random.default_rng(0)
    planted = log.index[-900::4]
    log.loc[planted, "ad_id"], log.loc[planted, "label"] = 1999, random.binomial(1, 0.7, 225)
    run = quick_fit(log)
    assert 0.55 < run.predict(day(4)[:400].assign(ad_id=1999)).mean() < 0.8
    assert run.metrics["valid"]["auc"] < run.evaluate(log[-1600:])["auc"] - 0.05


def test_the_latest_rows_are_learned_in_shorter_steps(first):
    rate = first.model.optimizer.learning_rate.numpy()
    assert rate == pytest.approx(0.3 * QUICK["learning_rate"])


def test_rows_given_as_valid_stay_unlearned():
    valid = day(3).assign(ad_id=lambda rows: rows["ad_id"].mask(rows["label"] == 1, 1999))
    run, rows = quick_fit(days(0, 1, 2), valid=valid), day(4)[:200]
    scores = (run.predict(rows.assign(ad_id=ad)) for ad in (1999, 1998))
    np.testing.assert_array_equal(*scores)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_small_hours_are_learned_and_published(first, tmp_path):
    first.export(tmp_path)
    hours = np.array_split(np.arange(4000), 24)
    rows, probe = day(4), day(4)[-200:].assign(ad_id=1999)
    quiet = rows.iloc[hours[0][:12]].assign(label=0)
    hot = rows.iloc[hours[1]].copy()
    hot.loc[hot.index[:14], ["ad_id", "label"]] = 1999, 1
    for version, hour in enumerate([quiet, hot, rows.iloc[hours[2][:1]]], 2):
        assert warm(tmp_path, hour).export(tmp_path) == version
        json.loads((tmp_path / f"runs/{version}/metrics.json").read_text(), parse_constant=int)
    run = tfctr.load(tmp_path)
    assert run.predict(probe).mean() > first.predict(probe).mean() + 0.1
    assert run.evaluate(day(4))["predicted_over_observed"] == pytest.approx(1, abs=0.15)


def test_weekdays_and_ages_still_to_come_score_like_the_latest(first):
    run = warm(first, day(4))
    weekdays, ages = (
        run.embeddings(name).to_numpy() for name in ("timestamp.weekday", "user_id.age")
    )
    np.testing.assert_array_equal(ages[-2], ages[-3])
    # Friday was learned by the warm start, and the weekend has followed it there.
    assert abs(weekdays[6] - weekdays[4]).max() < abs(weekdays[6] - weekdays[3]).max()


def test_a_day_dated_in_the_future_is_refused(first, tmp_path):
    first.export(tmp_path)
    rows = day(4).assign(timestamp=lambda rows: rows["timestamp"] + 70 * 365 * DAY)
    with pytest.raises(tfctr.NotPublishedError, match="in the future"):
        warm(tmp_path, rows).export(tmp_path)


def test_ids_are_evicted_by_the_logs_days_and_not_by_refreshes(first):
    run, rows = first, day(4).assign(user_id=lambda rows: rows["user_id"] % 100)
    for start in (0, 200, 400):
        run = warm(run, rows[start : start + 200], evict_after=2)
    assert "150" in run.embeddings("user_id").index.astype(str)
    later = warm(run, day(7).assign(user_id=lambda rows: rows["user_id"] % 100))
    assert "150" not in later.embeddings("user_id").index.astype(str)
    assert len(later.trained.features.statistics["user_id"].keys) == 100


def test_a_day_that_recurs_in_the_validation_rows_is_an_id():
    random = np.random.default_rng(0)
    number, effects = random.integers(100, size=12_000), random.normal(size=100)
    dates = (pd.Timestamp("2025-01-01") + pd.to_timedelta(number, "D")).strftime("%m/%d/%Y")
    label = (random.random(len(number)) < sigmoid(effects[number])).astype(int)
    log = pd.DataFrame({"date": dates, "x": random.random(len(number)), "label": label})
    run = quick_fit(log[:9000], valid=log[9000:])
    assert (
        run.metrics["valid"]["auc"] > tfctr.metrics.auc(label[9000:], effects[number[9000:]]) - 0.02
    )
    assert not run.trained.features.statistics


def test_another_time_becomes_an_age(capsys):
    log, random = days(0, 1, 2), np.random.default_rng(0)
    age = random.integers(30 * DAY, size=len(log))
    log["signup_time"] = log["timestamp"] - age
    log["label"] = (random.random(len(log)) < np.where(age < 10 * DAY, 0.6, 0.1)).astype(int)
    run, rows = tfctr.fit(log, **QUICK), day(40)[:100]
    assert "event time   'timestamp'" in capsys.readouterr().err
    young, old = (
        run.predict(rows.assign(signup_time=rows["timestamp"] - n * DAY)) for n in (2, 25)
    )
    assert (young.mean(), old.mean()) == pytest.approx((0.6, 0.1), abs=0.1)


def test_a_candidate_is_looked_for_in_its_history():
    log, random = days(0, 1, 2), np.random.default_rng(0)
    histories = log["ad_id"].to_numpy()[:, None] // 60 * 60 + random.integers(
        60, size=(len(log), 9)
    )
    is_met = (histories == log["ad_id"].to_numpy()[:, None]).any(axis=1)
    log["history"] = list(histories)
    log["label"] = (random.random(len(log)) < np.where(is_met, 0.7, 0.1)).astype(int)
    rows = day(3)[:2].assign(ad_id=1999, history=[[5, 1999], [5, 1998]])
    met, new = quick_fit(log).predict(rows)
    assert met > 0.5 > 0.2 > new

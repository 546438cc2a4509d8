"""Refreshes with no one watching: odd days, lasting shifts, and files to pass over."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.helpers import QUICK_FLAGS, quick_fit, simple_log


def day(number, shift=-1.5, rows=5000, hours=24):
    seconds = number * hours * 3600 + np.linspace(0, hours * 3600 - 1, rows).round()
    log = simple_log(rows, seed=100 + number, shift=shift)
    return log.assign(time=pd.Timestamp("2025-03-03") + pd.to_timedelta(seconds, unit="s"))


DAY, NEXT = day(2), day(3, rows=20_000)
PLACE, LUCK = np.linspace(0, 1, len(DAY)), np.random.default_rng(0).random(len(DAY))


def without_clicks(mask):
    return DAY.assign(label=DAY["label"].mask(mask, 0))


def refresh(folder, rows):
    return tfctr.fit(rows, warm_start=folder, verbose=False).export(folder)


def is_refused(folder, rows):
    try:
        refresh(folder, rows)
    except tfctr.NotPublishedError:
        return True
    return False


def predicted_over_observed(folder, rows=NEXT):
    return tfctr.load(folder).evaluate(rows)["predicted_over_observed"]


@pytest.fixture(scope="module")
def two_days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    quick_fit(day(0)).export(folder)
    refresh(folder, day(1))
    return folder


@pytest.fixture
def folder(two_days, tmp_path):
    return shutil.copytree(two_days, tmp_path / "m")


REFUSED = {
    "clicks may be lost": without_clicks(LUCK < 0.7),
    "clicks may be lost or late": without_clicks(LUCK < 0.8)[::15],
    "non-clicks may be lost": DAY[(DAY["label"] == 1) | (LUCK < 0.05)],
    "labels look inverted": DAY.assign(label=1 - DAY["label"])[::25],
    "from 2025-03-05 0.* to 2025-03-05 1.* its click rate": without_clicks(abs(PLACE - 0.5) < 0.13),
    "'x' now gives the label away": DAY.assign(x=DAY["label"] * DAY["x"]),
    "'x' alone has an AUC": DAY.assign(x=DAY["x"] + 0.5 * DAY["label"]),
    "'ad' is missing in 100% of rows, against 0%": DAY.assign(ad=None),
    "'ad' holds unknown ids": DAY.assign(ad=DAY["ad"].str.upper()),
    "'x' holds one value": DAY.assign(x=0.5),
    "'x' has a median of .* its unit": DAY.assign(x=DAY["x"] * 100),
    "labels or ids may be mixed up": DAY.assign(
        ad=np.roll(DAY["ad"], 1), site_id=np.roll(DAY["site_id"], 1)
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_broken_day_is_refused_with_its_cause(cause, folder):
    with pytest.raises(tfctr.NotPublishedError, match=cause):
        refresh(folder, REFUSED[cause])


def test_a_leak_that_takes_two_columns_shows_as_a_leap_in_auc(folder):
    leaky = DAY.assign(x=(DAY["label"] ^ DAY["site_id"] % 2) / 2 + DAY["x"] / 2)
    with pytest.raises(tfctr.NotPublishedError, match="AUC leapt"):
        tfctr.fit(leaky, warm_start=folder, epochs=8, verbose=False).export(folder)


HARMLESS = {
    "late clicks": without_clicks((PLACE > 0.9) & (LUCK < 0.8)),
    "clicks that take hours": without_clicks(np.exp(12 * (PLACE - 1)) > LUCK),
    "a half without clicks": without_clicks(PLACE > 0.5),
    "a mild holiday": day(2, shift=-1.1),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_an_odd_day_that_is_published_does_no_harm(case, folder):
    before = predicted_over_observed(folder)
    refresh(folder, HARMLESS[case])
    assert predicted_over_observed(folder) == pytest.approx(before, rel=0.15)


@pytest.mark.parametrize("case", list(HARMLESS)[:3])
def test_a_first_training_is_not_calibrated_on_rows_that_lack_their_clicks(case):
    run = quick_fit(HARMLESS[case])
    assert run.evaluate(NEXT)["predicted_over_observed"] == pytest.approx(1, abs=0.13)
    assert "seem not to have arrived" in repr(run)


def test_a_quiet_evening_of_every_day_is_no_late_click():
    days = pd.concat([day(number) for number in range(3)], ignore_index=True)
    quiet = (days["time"].dt.hour >= 21) & (np.random.default_rng(0).random(len(days)) < 0.7)
    assert not quick_fit(days.assign(label=days["label"].mask(quiet, 0))).metrics["notes"]


def test_a_retraining_on_all_days_is_judged_by_the_new_one(folder):
    with pytest.raises(tfctr.NotPublishedError, match="clicks may be lost"):
        quick_fit(pd.concat([day(0), day(1), without_clicks(LUCK < 0.5)])).export(folder)


def test_a_retraining_does_not_take_a_holidays_level(folder):
    with pytest.raises(tfctr.NotPublishedError, match=r"predicts 1\.\d+ times the clicks"):
        quick_fit(day(2, shift=-1.05)).export(folder)


def test_a_shift_is_adopted_on_its_third_day_however_often_it_is_retried(folder):
    shifted = [day(number, shift=-0.2) for number in (2, 2, 2, 3, 4, 5)]
    assert [is_refused(folder, rows) for rows in shifted] == [True] * 4 + [False] * 2
    assert predicted_over_observed(folder, day(6, -0.2)) == pytest.approx(1, abs=0.1)


def test_three_odd_hours_are_no_lasting_shift_but_an_odd_week_is(folder):
    hours = [day(number, shift=-0.2, rows=1500, hours=1) for number in (48, 49, 50)]
    assert all(is_refused(folder, rows) for rows in hours)
    assert not is_refused(folder, day(1, shift=-0.2, hours=7 * 24))


def test_inverted_labels_are_never_adopted(folder):
    days = (day(number, shift=0, rows=2000) for number in (2, 3, 4))
    assert all(is_refused(folder, rows.assign(label=1 - rows["label"])) for rows in days)


def test_a_counter_and_a_date_in_a_column_refuse_no_day(tmp_path):
    def dated(number):
        rows = day(number)
        return rows.assign(
            age=rows.index / len(rows) + number, part=rows["time"].dt.strftime("d%d%p")
        )

    quick_fit(dated(0)).export(tmp_path)
    assert refresh(tmp_path, dated(1)) == 2


@pytest.fixture
def cron(tmp_path, monkeypatch, cli):
    """Adds files to a folder of logs, and refreshes from all that it holds."""
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()

    def run(*flags, **days):
        for name, rows in days.items():
            rows.to_csv(f"logs/{name}.csv", index=False)
        return cli("train", "logs/*", "--out=m", "--warm-start", *QUICK_FLAGS, *flags)

    assert run(d0=day(0))[0] == 0
    return run


def learned_ads():
    return set(tfctr.load("m").embeddings("ad").index)


def marked(rows, ad):
    return rows.assign(ad=rows["ad"].mask(rows.index < 50, ad))


def test_a_rollback_stays_until_the_user_says_otherwise(cron, cli):
    cron(d1=marked(day(1), "withdrawn"))
    cli("train", "--out=m", "--rollback")
    assert "A rollback withdrew logs/d1.csv" in cron()[1]
    assert tfctr.fit("logs/*", warm_start="m", verbose=False).export("m") == 1
    with pytest.raises(tfctr.NotPublishedError, match="withdrawn with version 2"):
        quick_fit("logs/*").export("m")

    assert "Passing over logs/d1.csv, which a rollback withdrew" in cron(d2=day(2))[1]
    cli("train", "--out=m", "--prune=1")
    assert cli("train", "logs/*", "--out=m", *QUICK_FLAGS)[0] == 0
    assert cron(d3=day(3))[0] == 0
    assert "withdrawn" not in learned_ads()
    assert cron("--relearn")[0] == 0
    assert "withdrawn" in learned_ads()


def test_a_bad_file_blocks_no_later_day_and_takes_no_good_one_with_it(cron):
    bad = marked(day(1).assign(x=lambda rows: rows["x"] * 100, site_id=None), "bad")
    assert cron(d1=bad, d2=marked(day(2), "good"))[0] == 3
    status, printed, _ = cron(d3=day(3))
    assert (status, "Passing over logs/d1.csv, which the gate refused" in printed) == (0, True)
    assert {"good", "bad"} & learned_ads() == {"good"}


def test_an_unreadable_file_blocks_no_later_day_and_is_learned_once_mended(cron):
    whole = gzip.compress(marked(day(1), "mended").to_csv(index=False).encode())
    Path("logs/d1.csv.gz").write_bytes(whole[:2000])
    assert cron()[0] == 2
    status, printed, _ = cron(d2=day(2))
    assert (status, "d1.csv.gz is truncated" in printed) == (0, True)
    Path("logs/d1.csv.gz").write_bytes(whole)
    assert (cron()[0], "mended" in learned_ads()) == (0, True)


def test_a_file_is_not_learned_again_once_it_is_compressed(cron):
    Path("logs/d0.csv.gz").write_bytes(gzip.compress(Path("logs/d0.csv").read_bytes()))
    assert "Nothing was changed" in cron()[1]


def test_a_warm_start_says_that_it_leaves_a_new_column_out(cron):
    assert "Left out 'quality': it came after" in cron(d1=day(1), d2=day(2).assign(quality=1))[1]


def test_rows_that_come_again_in_another_file_do_not_pass_for_new(tmp_path):
    quick_fit(day(0)).export(tmp_path)
    refresh(tmp_path, day(1))
    with pytest.raises(tfctr.NotPublishedError, match="had learned its validation rows"):
        refresh(tmp_path, day(0)[::-1])

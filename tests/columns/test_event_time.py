import itertools

import numpy as np
import pytest

from tfctr.columns.event_time import find_event_time

DAY, ROWS = 86_400, 3000
RANDOM = np.random.default_rng(0)
EVENT = np.sort(1.74e9 + RANDOM.integers(0, 14 * DAY, ROWS))
CLICKED = RANDOM.random(ROWS) < 0.1
OTHERS = {
    "signup": (EVENT // DAY - RANDOM.integers(1, 900, ROWS)) * DAY,
    "birth": RANDOM.uniform(-6e8, 1e9, ROWS),
    "published": (EVENT[0] - RANDOM.uniform(0, 60 * DAY, 200)).take(RANDOM.integers(0, 200, ROWS)),
    "last_seen": EVENT - RANDOM.exponential(DAY, ROWS),
    "expires": (EVENT[-1] // DAY + RANDOM.integers(1, 90, ROWS)) * DAY,
    "converted": np.where(CLICKED, EVENT + 60, np.nan),
    "bought": np.where(CLICKED, EVENT + 600, 0),
}


@pytest.mark.parametrize("rows", [np.arange(ROWS), np.arange(ROWS)[::-1], RANDOM.permutation(ROWS)])
@pytest.mark.parametrize("count", [0, 1, 2, len(OTHERS)])
def test_values_alone_tell_the_event(rows, count):
    for others in itertools.combinations(OTHERS.values(), count):
        times = {f"c{number}": other[rows] for number, other in enumerate(others)}
        assert find_event_time(times | {"x": EVENT[rows]}) == "x"


def test_a_log_sorted_by_user_is_not_dated_by_signup():
    rows = np.argsort(OTHERS["signup"], kind="stable")
    times = {"signup_date": OTHERS["signup"][rows], "seen_at": EVENT[rows]}
    assert find_event_time(times) == "seen_at"


def test_names_settle_what_values_cannot():
    assert find_event_time({"valid_until": EVENT + 30 * DAY, "shown": EVENT}) == "shown"
    assert find_event_time({"ingested": EVENT + 5, "eventTime": EVENT}) == "eventTime"


def test_shuffled_days_are_credible():
    assert find_event_time({"flown": RANDOM.integers(19_000, 19_365, ROWS) * 1.0 * DAY}) == "flown"


def test_none_may_be_credible():
    assert find_event_time({}) is None
    assert find_event_time({name: OTHERS[name] for name in OTHERS if name != "last_seen"}) is None
    for values in ([], [np.nan] * 3, [1.7e9] * 3, OTHERS["converted"]):
        assert find_event_time({"time": np.array(values)}) is None

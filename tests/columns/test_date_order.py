import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.columns.test_profile import profile_of
from tests.columns.test_values import served, time_column
from tfctr.client.feeds import feed_blocks
from tfctr.errors import InputError
from tfctr.schema import describe_inputs, parse_inputs

MINUTES = st.datetimes(datetime.datetime(2025, 1, 1), datetime.datetime(2025, 12, 31)).map(
    lambda moment: moment.replace(second=0, microsecond=0, tzinfo=datetime.UTC)
)
DAYS = {
    "{0.month}/{0.day}/{0.year}": "month first",
    "{0:%m-%d-%y}": "month first",
    "{0.day}/{0.month}/{0:%y}": "day first",
    "{0:%d-%m-%Y}": "day first",
    "{0:%y/%m/%d}": "year first",
    "{0:%Y-%m-%d}": "",
}
CLOCKS = [" {0.hour}:{0:%M}", "T{0:%H:%M:%S}.0Z", " {0:%I:%M %p}", ", {0:%I:%M:%S}\u202f{0:%p}"]


def seconds(*parts):
    return datetime.datetime(*parts, tzinfo=datetime.UTC).timestamp()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(MINUTES, min_size=1), st.sampled_from(list(DAYS)), st.sampled_from(CLOCKS))
def test_a_late_batch_settles_the_order_of_the_whole_column(moments, day, clock):
    telling = [
        datetime.datetime(2025, 3, n, h, tzinfo=datetime.UTC) for n, h in ((13, 0), (28, 12))
    ]
    early, late = ([*map((day + clock).format, part)] for part in (moments, telling))
    column = profile_of(early, [*late, "NA"]).column()
    assert column == time_column(DAYS[day])
    assert served(early + late, column) == [moment.timestamp() for moment in moments + telling]


@pytest.mark.parametrize(("seen", "month", "day"), [("3/13/2025", 3, 4), ("13/3/2025", 4, 3)])
def test_later_files_and_requests_are_read_in_the_stored_order(seen, month, day):
    inputs = parse_inputs(describe_inputs([profile_of(["1/1/2025", seen]).column()]))
    expected = seconds(2025, month, day)
    cells = ["3/4/2025", "1/1/99", "2025-03-04", "4-Mar-2025", ""]
    others = [seconds(1999, 1, 1), seconds(2025, 3, 4), seconds(2025, 3, 4), np.nan]
    np.testing.assert_array_equal(served(cells, inputs["x"]), [expected, *others])
    for cell in ("3/4/2025", expected):
        assert list(feed_blocks({"x": cell}, inputs)) == [{"x": [expected]}]


@pytest.mark.parametrize("cell", ["13/3/2025", "2/30/2025", "3/4/2025 13:00 PM", "3/4/202", "17"])
def test_a_date_in_another_order_is_refused_later(cell):
    with pytest.raises(InputError, match=f"'{cell}', which is not a time.*the month first as in"):
        served([cell], time_column("month first"))


@pytest.mark.parametrize("kind", [None, "time"])
@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([["2025-03-13", "3/4/2025"]], "row 2.*'3/4/2025', a date that may begin with the day or"),
        ([["24/03/25 9:00", "24/03/25 10:00"]], "may begin with the day or the year"),
        ([["3/13/2025"], ["14/3/2025"]], "'14/3/2025'.* month first; .*'3/13/2025'.* day first"),
        ([["3/13/25", "14/3/25"]], "'14/3/25'.* month first; .*'3/13/25'.* day first"),
    ],
)
def test_an_open_or_contradicted_order_is_one_error(batches, message, kind):
    with pytest.raises(InputError, match=message):
        profile_of(*batches).column(kind)


def test_a_constant_date_and_dates_among_other_text_are_no_error():
    assert profile_of(["3/4/2025"] * 2).column().kind == "categorical"
    profile = profile_of([f"3/{day}/2025" for day in range(1, 30)], ["soon"])
    assert profile.column().kind == "categorical"
    assert profile.remark.endswith("'soon', which is not a time")
    assert profile_of(["20-45-67", "10-11-12"]).column().kind == "categorical"

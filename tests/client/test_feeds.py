"""The clients' lean path must give what the log reader gives."""

import numpy as np
import pandas as pd
import pytest
import rapidjson
from hypothesis import given, settings
from hypothesis import strategies as st

from tfctr.client.feeds import already_served, feed_blocks, read_blocks
from tfctr.client.json_numbers import exact_in_json
from tfctr.client.protocol import JSON_NUMBERS
from tfctr.errors import InputError
from tfctr.schema import Column

COLUMNS = [
    Column("x", "categorical", "string"),
    Column("x", "categorical", "string", whole=True),
    Column("x", "multi", "string", separator="|"),
    Column("x", "weighted", "string", separator=" "),
    Column("x", "categorical", "float64", whole=True),
    Column("x", "numeric", "float64"),
    *(Column("x", "time", "float64", time_format=form) for form in ("", "seconds", "YYMMDDHH")),
]
TEXT = st.text() | st.text(" \t\n\x1f\xa0|:a07.") | st.sampled_from(["NA", "null", "7.0", "\ud800"])
NUMBERS = st.floats() | st.integers() | st.sampled_from([2**53 - 1, 2**53, 1.7e9, 14102100])
ANYTHING = TEXT | NUMBERS | st.booleans() | st.lists(TEXT, max_size=2)
CELLS = st.sampled_from([TEXT, NUMBERS, ANYTHING]).flatmap(
    lambda cells: st.lists(cells | st.none(), min_size=1, max_size=4)
)


def assert_agree(table, column):
    def outcome(blocks):
        try:
            return next(blocks(table, {"input": column}))["input"]
        except InputError as error:
            return str(error)

    np.testing.assert_equal(outcome(feed_blocks), outcome(read_blocks))


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: f"{column.kind}-{column.dtype}")
@settings(deadline=None, max_examples=80)
@given(cells=CELLS)
def test_lists_agree_with_the_reader(column, cells):
    assert_agree({"x": cells}, column)


@pytest.mark.parametrize(
    "values",
    [
        *(np.array([0.1, 3, np.nan], dtype) for dtype in ("float16", "float32", "float64")),
        *(np.array([0, 100], dtype) for dtype in ("int8", "uint64", "bool", "datetime64[ns]", "U")),
        np.array([2**60 + 1, 1]),
        pd.array([2**60 + 1, None], "Int64"),
        pd.array(["a", " b", None], "str"),
        pd.Categorical(np.float32([0.1, 2])),
    ],
    ids=lambda values: str(values.dtype),
)
def test_arrays_agree_with_the_reader(values):
    for column in COLUMNS:
        assert_agree({"x": values}, column)
        assert_agree(pd.DataFrame({"x": values}), column)


def test_plain_values_take_the_lean_path():
    assert already_served(["a b", "北京", "", None], COLUMNS[0]) == ["a b", "北京", "", ""]
    np.testing.assert_equal(already_served([1, 0.5, None], COLUMNS[5]), [1, 0.5, np.nan])
    assert already_served([1_700_000_000], COLUMNS[7]) == [1.7e9]


def fed(rows, *columns):
    return next(feed_blocks(rows, {column.name: column for column in columns}))


@pytest.mark.parametrize(
    ("time_format", "as_logged"),
    [
        ("", "2014-10-21"),
        ("seconds", 1413849600),
        ("milliseconds", 1413849600_000),
        ("microseconds", 1413849600_000_000),
        ("nanoseconds", 1413849600_000_000_000),
        ("YYMMDDHH", 14102100),
    ],
)
def test_times_may_be_epoch_seconds_or_as_logged(time_format, as_logged):
    column = Column("x", "time", "float64", time_format=time_format)
    for seconds in (1413849600, 1413849600.0, "1413849600"):
        assert fed({"x": [seconds, as_logged]}, column) == {"x": [1413849600] * 2}
        assert fed({"x": seconds}, column) == {"x": [1413849600]}


@pytest.mark.parametrize(
    ("time_format", "number"),
    [("", 1.7e12), ("", 20240131), ("", 14102100), ("", 45000), ("YYMMDDHH", 14133100)],
)
def test_other_numbers_are_not_taken_for_seconds(time_format, number):
    with pytest.raises(InputError, match=r"not a time.*seconds since 1970"):
        fed({"x": number}, Column("x", "time", "float64", time_format=time_format))


RANKING = Column("history", "multi", "string", "|"), Column("ad", "categorical", "string")


@pytest.mark.parametrize("ads", [["a"], ["a", "b", "c"], list("abcde")])
@pytest.mark.parametrize("history", [[1, 2, 3], ("1", "2", "3"), np.arange(1, 4), [1, 2, None]])
def test_a_flat_list_beside_columns_is_ambiguous(history, ads):
    with pytest.raises(InputError, match=r"'history'.*\[\['1', '2', ...\]\].*\[\['1'\], \['2'\]"):
        fed({"history": history, "ad": ads}, *RANKING)


@pytest.mark.parametrize(
    ("history", "ads", "expected"),
    [
        ([1, 2], "a", ["1|2"]),
        ([[1, 2]], ["a", "b"], ["1|2"]),
        ("1|2", ["a", "b"], ["1|2"]),
        ([[1], [2]], ["a", "b"], ["1", "2"]),
        (["1|2", "3"], ["a", "b"], ["1|2", "3"]),
        (pd.Series([1, 2]), ["a", "b"], ["1", "2"]),
        ([None, ""], ["a", "b"], ["", ""]),
        ([[1, 2], [3]], "a", ["1|2", "3"]),
        (["1|2", "3"], "a", ["1|2", "3"]),
    ],
)
def test_lists_with_one_reading(history, ads, expected):
    assert fed({"history": history, "ad": ads}, *RANKING)["history"] == expected


def test_tf_servings_parser_reads_nearly_every_number_exactly():
    random = np.random.default_rng(0)
    wide = random.normal(size=5000) * 10.0 ** random.integers(-30, 30, 5000)
    numbers = [*wide.tolist(), *random.random(5000).tolist(), 2.0**53 - 1, np.nan, -np.inf]
    read = rapidjson.loads(rapidjson.dumps(exact_in_json(numbers)), number_mode=JSON_NUMBERS)
    np.testing.assert_allclose(read, numbers, rtol=1e-15)
    # Unaided, it misreads over 1,000 of them. A rare number has no spelling that it reads right.
    assert (np.array(read) != numbers).sum() - np.isnan(numbers).sum() <= 1

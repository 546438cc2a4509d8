"""The clients' lean path must give what the log reader gives."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfctr.client.feeds import already_served, feed_blocks, read_blocks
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

import numpy as np
import pytest

from tests.io.reading import batch_of
from tfctr.columns.profile import Profile
from tfctr.errors import InputError
from tfctr.schema import Column

AGENTS = [
    f"Mozilla/5.0 ({system}) AppleWebKit/537.36 (KHTML, like Gecko)"
    for system in ("X11; Linux x86_64", "Windows NT 10.0; Win64; x64", "Linux; Android 14; K")
]
TEXT = Column("x", "categorical", "string")
DIGITS = Column("x", "categorical", "string", whole=True)


def profile_of(*batches, name="x"):
    profile = Profile(name)
    for cells in batches:
        profile.update(batch_of(cells, name))
    return profile


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2.0", "NA", ""], Column("x", "numeric", "float64", whole=True)),
        (["1.5", "inf", "1e-3"], Column("x", "numeric", "float64")),
        ([0.5, 1e17], Column("x", "numeric", "float64")),
        (["0.5", "#DIV/0!"], Column("x", "numeric", "float64")),
        (["1,5", "2,25", "3"], Column("x", "numeric", "float64")),
        (["True", "FALSE", ""], Column("x", "numeric", "float64", whole=True)),
        (["01234", "10115"], DIGITS),
        ([str(2**53 + 1), "5"], DIGITS),
        (["12e45678", "12345678", "87654321"], DIGITS),
        (["1.1", "1.10", "beta"], TEXT),
        (["NA", "DE"], TEXT),
        (["NA", ""], TEXT),
        (["10.0.0.1", "192.168.100.200"], TEXT),
        (["2024-03-01", "2024-03-02 10:00", "null"], Column("x", "time", "float64")),
        (["2024-03-01", "soon"], TEXT),
        (["a|b", "b|c|a", "c", ""], Column("x", "multi", "string", "|")),
        (["a, b", "b, c, a", "c"], Column("x", "multi", "string", ",")),
        (["1^2", "3^4^5", "6"], Column("x", "multi", "string", "^", whole=True)),
        (["101,205", "205,333,101", "333"], Column("x", "multi", "string", ",", whole=True)),
        ([["a|b", "c^"], ["d"]], Column("x", "multi", "string", ";", marks=",")),
        (["Paris, France", "Lyon, France", "Paris, Texas", "Oslo"], TEXT),
        (["https://a.example/?q=a,b", "https://a.example/?q=b,a,c"], TEXT),
        (["Well, it is the best that we have.", "Well, well, well."], TEXT),
        (AGENTS, TEXT),
    ],
)
def test_inference(cells, expected):
    assert profile_of(cells).column() == expected


def test_text_in_a_late_batch_makes_a_string_column():
    profile = profile_of(range(5000), range(5000, 9000), ["7", "guest"])
    assert profile.column() == profile.column("categorical") == DIGITS
    with pytest.raises(InputError, match="row 2: column 'x' holds 'guest', which is not a number"):
        profile.column("numeric")


def test_a_remark_names_the_stray_cell():
    assert profile_of(range(50), ["about 7"]).remark.endswith("'about 7', which is not a number")
    days = [f"2024-03-{day}" for day in range(10, 30)]
    assert profile_of(days, days, ["soon"]).remark.endswith("'soon', which is not a time")
    assert profile_of(days).remark == profile_of(["a", "b", "7"]).remark == ""


def test_declared_kinds():
    profile = profile_of(["7", "8"])
    assert profile.column("categorical") == Column("x", "categorical", "float64", whole=True)
    assert profile.column("categorical", text=True) == DIGITS
    assert profile_of(["07", "08"]).column("numeric").whole
    assert profile_of(["a b", "c"]).column("multi").separator == " "
    assert profile_of(["a/b"]).column("multi", separator="/").separator == "/"
    weighted = Column("x", "weighted", "string", " ", whole=True)
    assert profile_of(["7:0.5 8:1"]).column("weighted") == weighted


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([14102100, 14103023, None], "YYMMDDHH"),
        ([891449670, 1413882000], "seconds"),
        ([0, 17, 86400], "seconds"),
        ([1413882000123], "milliseconds"),
        ([1413882000123456], "microseconds"),
        ([1413882000123456789], "nanoseconds"),
        (["2024-01-01"], ""),
    ],
)
def test_time_formats(cells, expected):
    assert profile_of(cells).column("time").time_format == expected


@pytest.mark.parametrize(
    ("name", "cells", "time_format"),
    [
        ("timestamp", [891449670, 1413882000, None], "seconds"),
        ("ts", [1413882000.25, 1413882001.5], "seconds"),
        ("Time_Stamp", ["1413882000", "0", "-1"], "seconds"),
        ("createdAt", [1413882000123], "milliseconds"),
        ("eventtime", [1413882000123456], "microseconds"),
        ("date", [1413882000123456789], "nanoseconds"),
        ("hour", [14102100, 14103023], "YYMMDDHH"),
        ("watch_time", [0, 12, 1413882000], None),
        ("time", [3.5, 86400], None),
        ("time", [0, -1], None),
        ("time", [1413882000, 1413882000123], None),
        ("time", [1413882000, np.inf], None),
        ("time", [10100, 10223], None),
        ("hour", range(24), None),
        ("release_date", [1995, 2001], None),
        ("date", [20101105, 20120301], None),
        ("date", [2024013109, 2024020110], None),
        ("date", [45360, 45361], None),
        ("time_id", [1413882000], None),
        ("candidate", [1413882000], None),
    ],
)
def test_numbers_are_times_if_both_name_and_size_say_so(name, cells, time_format):
    profile = profile_of(cells, name=name)
    column = profile.column()
    assert column.kind == ("time" if time_format else "numeric")
    assert column.time_format == (time_format or "")
    assert profile.column("numeric").kind == "numeric"


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (["5", "1,234"], None, "row 2.*decimals or thousands"),
        (["1/2/2024 0:00", "3/4/2024 9:30"], None, "row 1.*the day or the month"),
        (["2024-01-01", "soon"], "time", "row 2.*'soon', which is not a time"),
        ([2024013109, 2024020110], "time", "a date without separators"),
        ([45360, 45361.5], "time", "a spreadsheet's day number"),
    ],
)
def test_what_would_be_a_guess_is_refused(cells, kind, message):
    profile = profile_of(cells)
    with pytest.raises(InputError, match=message):
        profile.column(kind)
    assert profile.column(text=True).dtype == "string"


@pytest.mark.parametrize(
    ("batches", "constant"),
    [
        ([["a", "a"], ["a"]], True),
        ([[None], [""]], True),
        ([["7"], ["7.0"]], True),
        ([["a"], ["b"]], False),
        ([["7"], [""]], False),
        ([[str(2**60)], [str(2**60 + 1)]], False),
    ],
)
def test_constant(batches, constant):
    assert profile_of(*batches).constant is constant


def test_values_that_belong_to_no_row_are_not_counted():
    profile = Profile("x")
    profile.update(batch_of(["7", "junk"]).take(np.array([0])))
    assert profile.constant
    assert profile.column().kind == "numeric"

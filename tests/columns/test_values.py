import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.reading import batch_of
from tfctr.columns.outcomes import amounts, binary_labels
from tfctr.columns.values import MISFIT, serving_values
from tfctr.errors import InputError
from tfctr.io import open_log
from tfctr.schema import Column

NUMERIC = Column("x", "numeric", "float64")
ID = Column("x", "categorical", "float64")
SEEDED = settings(max_examples=100, derandomize=True, deadline=None)


def served(cells, column):
    batch = batch_of(cells)
    return serving_values(batch, column).take(batch.cells["x"].codes).tolist()


def time_column(time_format=""):
    return Column("x", "time", "float64", time_format=time_format)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["7", "-7.0", "+.5", "5.", "1E3", "007", "−2"], [7, -7, 0.5, 5, 1000, 7, -2]),
        (["", "NA", "n/a", "NaN", "NULL", "None", "\\N", "#N/A", "-", "?"], [np.nan] * 10),
        (["inf", "-Infinity", "TRUE", "false"], [np.inf, -np.inf, 1, 0]),
        (["2,5", "1,234", "1.234,5", "1 234,5", "1.234"], [2.5, 1.234, 1234.5, 1234.5, 1234]),
        (["2.5", "1,234", "1,234.5", "1'234.5", "1.234"], [2.5, 1234, 1234.5, 1234.5, 1.234]),
        (["1,234,567", "1,234", "12"], [1234567, 1234, 12]),
        (["0,125", "1,234"], [0.125, 1.234]),
    ],
)
def test_numbers(cells, expected):
    np.testing.assert_array_equal(served(cells, NUMERIC), expected)


@pytest.mark.parametrize("cell", ["abc", "12e45678", "1e999", "0x10", "1_000", "1,2,3", "9" * 400])
def test_text_in_a_numeric_column_is_named(cell):
    with pytest.raises(InputError, match=f"row 2: column 'x' holds '{cell[:9]}.*not a number"):
        served(["1", cell], NUMERIC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y;x\n1;1,234", 1.234),
        ("y\tx\n2,5\t1,234", 1.234),
        ("y;x\n2.5;1,234", 1234),
        ('y,x\n2.5,"1,234"', 1234),
        ("y,x\n1,1.234", 1.234),
        ("y;x\n2.5;1.234", 1.234),
        ('y,x\n1,"1,234"', None),
        ("y;x\n2,5;1.234", None),
    ],
)
def test_the_file_settles_an_ambiguous_number_or_it_is_refused(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    (batch,) = open_log(tmp_path / "a.csv").batches(["x"])
    if expected:
        assert serving_values(batch, NUMERIC)[batch.cells["x"].codes].tolist() == [expected]
    else:
        with pytest.raises(InputError, match=r"row 2: .*'1.234'.*decimals or thousands"):
            serving_values(batch, NUMERIC)


def test_ids_that_float64_would_damage_are_misfits():
    fitting = ["7", "7.0", "0", str(2**53 - 1), ""]
    np.testing.assert_array_equal(served(fitting, ID), [7, 7, 0, 2**53 - 1, np.nan])
    misfits = ["abc", "007", str(2**53 + 1), f"-{2**53 + 1}.0", "12e45678", "12e34", "-inf"]
    assert served(misfits, ID) == [MISFIT] * len(misfits)


@SEEDED
@given(st.lists(st.text("0123456789.,+-eE n", max_size=7), min_size=1, max_size=5))
def test_numbers_agree_with_python_or_are_refused(cells):
    try:
        numbers = served(cells, NUMERIC)
    except InputError:
        return
    if not any(mark in cell.strip() for cell in cells for mark in ", "):
        for cell, number in zip(cells, numbers, strict=True):
            assert cell.strip() in ("", "-", "--", ".") or number == float(cell)


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("2014-10-21 09:00:00", ""),
        ("2014-10-21T09:00Z", "YYMMDDHH"),
        ("2014-10-21T11:00:00.000000000+02:00", "seconds"),
        ("2014-10-21 04:00:00 -0500", ""),
        ("2014-10-21 09:00:00 UTC", ""),
        ("2014/10/21 9:00", ""),
        ("21.10.2014 09:00", ""),
        ("21 Oct 2014 09:00:00", ""),
        ("October 21, 2014 9:00", ""),
        ("14102109", "YYMMDDHH"),
        ("1413882000", "seconds"),
        ("1413882000000.0", "milliseconds"),
        ("1413882000000000000", "nanoseconds"),
    ],
)
def test_times(cell, time_format):
    expected = datetime.datetime(2014, 10, 21, 9, tzinfo=datetime.UTC).timestamp()
    seconds = served([cell, "", "NaT", "1970-01-02"], time_column(time_format))
    np.testing.assert_array_equal(seconds, [expected, np.nan, np.nan, 86400])


@SEEDED
@given(st.lists(st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2200, 1, 1))))
def test_iso_text_and_native_times_agree_with_python(moments):
    moments = [*moments, datetime.datetime(2000, 1, 1)]
    expected = [moment.replace(tzinfo=datetime.UTC).timestamp() for moment in moments]
    for cells in (moments, list(map(str, moments))):
        np.testing.assert_allclose(served(cells, time_column()), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("2023-02-30", ""),
        ("01/02/2024", ""),
        ("1413882000", ""),
        ("14023009", "YYMMDDHH"),
        ("14102124", "YYMMDDHH"),
        ("1413882000000", "seconds"),
        ("1413882000", "milliseconds"),
        ("inf", "seconds"),
    ],
)
def test_bad_times_are_named(cell, time_format):
    with pytest.raises(InputError, match=f"row 2: column 'x' holds '{cell}', which is not a time"):
        served(["2024-01-01", cell], time_column(time_format))


def test_label_spellings():
    cells = ["1", "+1", "1.0", "TRUE", "Yes", "0", "-1", "0.0", "False", "NO"]
    found = binary_labels(batch_of(cells), "x")
    assert (found.tolist(), found.dtype) == ([1] * 5 + [0] * 5, np.float32)


@pytest.mark.parametrize("cell", ["2", "0.5", "maybe", "NA", ""])
def test_other_labels_are_named(cell):
    found = f"holds '{cell}'" if cell else "is empty"
    with pytest.raises(InputError, match=f"row 2: column 'x' {found}, but a label must be"):
        binary_labels(batch_of(["1", cell, "7"]), "x")


@pytest.mark.parametrize("cell", ["-1", "inf", "1e60", "", "heavy"])
def test_weights_are_finite_and_not_negative(cell):
    assert amounts(batch_of(["0", "2.5"]), "x", "a weight").tolist() == [0, 2.5]
    with pytest.raises(InputError, match=r"row 2: .* a weight must be"):
        amounts(batch_of(["1", cell]), "x", "a weight")


def test_values_that_belong_to_no_row_never_raise():
    batch = batch_of(["1", "junk:x"]).take(np.array([0]))
    assert binary_labels(batch, "x").tolist() == amounts(batch, "x", "a weight").tolist() == [1]
    for column in (NUMERIC, time_column("seconds"), Column("x", "weighted", "string", " ")):
        assert len(serving_values(batch, column)) == 2


@pytest.mark.parametrize("container", ["table", "parquet"])
def test_long_lists_are_read_in_short_batches_and_cut(container, tmp_path):
    tokens = np.arange(10_000, 10_000 + 5000 * 500).reshape(5000, 500)
    source = pa.table({"x": list(tokens)})
    if container == "parquet":
        pq.write_table(source, source := tmp_path / "log.parquet")
    (part,) = open_log(source)._parts
    batches = list(part.batches(["x"]))
    assert sum(map(len, batches)) == 5000
    assert max(batch.cells["x"].values.nbytes for batch in batches) < 5 * 2**20
    cut = serving_values(batches[0], Column("x", "multi", "string", "|", max_tokens=50))
    assert cut[1].as_py() == "|".join(map(str, [*tokens[1, :28], *tokens[1, -28:]]))
    assert cut.get_total_buffer_size() < 2**20

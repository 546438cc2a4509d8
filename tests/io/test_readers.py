import datetime
import decimal
import gzip
import json
import os
import pickle
import random
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.reading import batch_of, read
from tfctr.columns.outcomes import binary_labels
from tfctr.columns.profile import Profile
from tfctr.columns.values import serving_values
from tfctr.errors import InputError
from tfctr.io import open_log
from tfctr.io.typed import LIST_MARK
from tfctr.schema import Column

FRAME = pd.DataFrame(
    {
        "label": [1, 0, 0, 1],
        "user": [7, None, 12, 7],
        "long": np.array([2**63 + 1, 2**63 + 2, 5, 6], np.uint64),
        "zip": ["01234", "10115", None, " 1.10 "],
        "price": [0.1, 2.5, None, 1e-7],
        "mobile": [True, False, True, True],
        "at": pd.to_datetime(["2024-03-01 10:00", None, "2024-03-02 00:30", "1999-12-31 23:00"]),
        "tags": [["a", "b"], [], ["b", "c", "a"], ["c"]],
    }
)
SERVED = {
    Column("user", "categorical", "float64"): [7, np.nan, 12, 7],
    Column("long", "categorical", "string"): [str(2**63 + 1), str(2**63 + 2), "5", "6"],
    Column("zip", "categorical", "string"): ["01234", "10115", "", "1.10"],
    Column("price", "numeric", "float64"): [0.1, 2.5, np.nan, 1e-7],
    Column("mobile", "numeric", "float64"): [1, 0, 1, 1],
    Column("at", "time", "float64"): [1709287200, np.nan, 1709339400, 946681200],
    Column("tags", "multi", "string", "|"): ["a|b", "", "b|c|a", "c"],
}


def saved(path, save):
    save(path)
    return path


CONTAINERS = {
    "pandas": lambda folder: FRAME,
    "nullable": lambda folder: FRAME.convert_dtypes(),
    "arrow-backed": lambda folder: pa.table(FRAME).to_pandas(types_mapper=pd.ArrowDtype),
    "categories": lambda folder: FRAME.astype({"zip": "category", "user": "category"}),
    "objects": lambda folder: FRAME.astype(object).set_axis([9, 3, 3, 1]),
    "arrow": lambda folder: pa.concat_tables([pa.table(FRAME)[:1], pa.table(FRAME)[1:]]),
    "polars": lambda folder: pl.from_pandas(FRAME),
    "lazy": lambda folder: pl.from_pandas(FRAME).cast({"zip": pl.Categorical}).lazy(),
    "lists": lambda folder: FRAME.to_dict("list"),
    "arrays": lambda folder: {name: FRAME[name].to_numpy() for name in FRAME},
    "series": lambda folder: dict(FRAME.items()),
    "parquet": lambda folder: saved(folder / "unnamed", FRAME.to_parquet),
    "csv": lambda folder: saved(
        folder / "a.csv", FRAME.assign(tags=FRAME.tags.str.join("|")).to_csv
    ),
    "jsonl": lambda folder: saved(
        folder / "a.jsonl.gz",
        lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    ),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_served_values(tmp_path, container):
    log = open_log(CONTAINERS[container](tmp_path))
    (batch,) = log.batches(list(FRAME))
    batch = pickle.loads(pickle.dumps(batch))
    assert binary_labels(batch, "label").tolist() == [1, 0, 0, 1]
    for column, expected in SERVED.items():
        served = serving_values(batch, column).take(batch.cells[column.name].codes)
        np.testing.assert_array_equal(served.tolist(), expected, column.name)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([7, 7.0, "7", " 7\t", None, np.nan, pd.NA, -0.0], ["7"] * 4 + [""] * 3 + ["0"]),
        ([2**70, 1.5, True, b"ab"], [str(2**70), "1.5", "true", "ab"]),
        (np.array([0.1, 3], np.float32), ["0.1", "3"]),
        (np.array([0.5], np.float16), ["0.5"]),
        (pa.array(np.array([0.5, 3, np.nan], np.float16), from_pandas=True), ["0.5", "3", ""]),
        ([np.array([0.5, 3], np.float16)], [LIST_MARK.join(["0.5", "3"])]),
        (np.array(["a", "é"]), ["a", "é"]),
        ([decimal.Decimal("7.00"), decimal.Decimal("100.50")], ["7", "100.5"]),
        ([datetime.date(2024, 3, 1), None], ["2024-03-01", ""]),
        ([pd.Timestamp("2024-03-01 10:00:00.25+02:00"), pd.NaT], ["2024-03-01T08:00:00.25Z", ""]),
        ([datetime.timedelta(seconds=1.5)], ["1.5"]),
        ([uuid.UUID(int=1)], ["00000000-0000-0000-0000-000000000001"]),
        ([b"\xff1", b"\xfe1"], ["\\xff1", "\\xfe1"]),
        (["\ud800"], ["\\ud800"]),
        ([[1, 2.0, "x"], None, 3], [LIST_MARK.join("12x"), "", "3"]),
        (np.array([[1, 2], [3, 4]]), [LIST_MARK.join("12"), LIST_MARK.join("34")]),
        (pa.array([0], pa.decimal128(20, 10)), ["0"]),
        (pd.cut([1, 5, np.nan], [0, 2, 9]), ["(0, 2]", "(2, 9]", ""]),
        (pd.Series(pd.period_range("2024-03-01", periods=1)), ["2024-03-01"]),
        (np.array(["2024-03-01T05"], "datetime64[h]"), ["2024-03-01T05:00:00Z"]),
        ([None, None], ["", ""]),
        (pa.nulls(2), ["", ""]),
    ],
)
def test_native_values_become_canonical_text(cells, expected):
    assert read({"x": cells})["x"] == expected


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(), min_size=1, max_size=20))
def test_floats_survive_text(numbers):
    batch = batch_of(numbers)
    served = serving_values(batch, Column("x", "numeric", "float64"))
    np.testing.assert_array_equal(served[batch.cells["x"].codes], numbers)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a": [1], "b": [1, 2]}, "'b' has 2 values but 'a' has 1"),
        ({"a": "text"}, "'a' is a str"),
        ({"a": [{"b": 1}]}, "column 'a' holds objects"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "2 columns named 'a'"),
        (np.zeros((2, 2)), "cannot be read from a ndarray"),
        (pl.DataFrame({"a": [1]}, {"a": pl.Int128}), "a type that Arrow lacks"),
        ([], "No input files"),
        ("no/such.csv", "does not exist"),
        ("no/such*.csv", "matches no file"),
        ("nowhere://bucket/log.csv", "which fsspec doesn't know"),
        (os.devnull, "not a regular file"),
    ],
)
def test_bad_sources_are_refused(source, message):
    with pytest.raises(InputError, match=message):
        read(source)


def test_an_empty_table_has_no_batches():
    assert list(open_log(FRAME[:0]).batches(["user"])) == []


def test_exact_names_come_before_folded_ones():
    log = open_log({"ID": [1], "id": [2], "City": [3]})
    assert [log.find(name) for name in ("id", "ID", "Id", " CITY")] == ["id", "ID", None, "City"]


def test_index_columns_are_marked(tmp_path):
    frame = FRAME[["label", "price"]].set_axis([5, 1, 9, 2])
    assert open_log(saved(tmp_path / "a.csv", frame.to_csv)).index_columns == {"Unnamed: 0"}
    path = saved(tmp_path / "a.parquet", frame.to_parquet)
    assert open_log(path).index_columns == {"__index_level_0__"}
    assert open_log(frame.rename_axis("row")).index_columns == {"row"}


def test_small_files_are_joined_in_natural_order_and_keep_their_places(tmp_path):
    for day in range(12):
        header, row = ("AD,label", f"a{day},1") if day % 2 else ("label,ad", f"1,a{day}")
        (tmp_path / f"day_{day}.csv").write_text(f"{header}\n{row}\n")
    log = open_log(tmp_path / "day_*.csv")
    assert read(log, ["Ad"]) == {"Ad": [f"a{day}" for day in range(12)]}
    (batch,) = log.batches(["ad"])
    assert batch.take(np.array([10])).place(0) == f"{tmp_path / 'day_10.csv'}, row 2"
    (tmp_path / "day_12.csv").write_text("label,site\n1,a\n")
    with pytest.raises(InputError, match=r"day_12\.csv has no column 'ad'"):
        read(tmp_path / "day_*.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_long_log_comes_in_even_batches(tmp_path, suffix):
    frame = pd.DataFrame({"label": 1, "id": np.arange(200_000)})
    path = tmp_path / f"log.{suffix}"
    frame.to_csv(path) if suffix == "csv" else frame.to_parquet(path, row_group_size=999)
    batches = list(open_log(path).batches(["id", "label"]))
    assert all(30_000 < len(batch) <= 65_536 for batch in batches[:-1])
    assert batches[0].cells["label"].codes.dtype == np.uint8
    assert read(path)["id"] == list(map(str, range(200_000)))
    numbers = np.concatenate([batch.row_numbers for batch in batches])
    np.testing.assert_array_equal(numbers, frame.id + 1 + (suffix == "csv"))


def test_a_partitioned_folder_gives_its_keys_as_columns(tmp_path):
    table = pa.table({"city": ["São Paulo", "Oslo"], "user": [{"age": 30}, {"age": None}]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["city"])
    pq.write_table(table.drop("city")[:0], tmp_path / "city=Oslo" / "empty.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert read(tmp_path) == {"user.age": ["", "30"], "city": ["Oslo", "São Paulo"]}


def test_damaged_parquet_is_refused(tmp_path):
    path = tmp_path / "a.parquet"
    whole = FRAME.to_parquet(compression=None)
    for content in (whole[:-20], whole.replace(b"01234", b"0123\xff")):
        path.write_bytes(content)
        with pytest.raises(InputError, match="truncated, damaged"):
            read(path)


def test_json_keys_may_change_type(tmp_path):
    rows = [{"id": 1}] * 9000 + [{"id": "a", "user": {"age": 3}}, {"id": 2**64, "user": None}]
    path = tmp_path / "log.txt"
    path.write_text("\n".join(map(json.dumps, rows)))
    assert {name: cells[-3:] for name, cells in read(path).items()} == {
        "id": ["1", "a", str(2**64)],
        "user.age": ["", "3", ""],
        "user": ["", "", ""],
    }


@pytest.mark.parametrize(("last", "text"), [(1.5, "1.5"), (np.nan, ""), (np.inf, "inf")])
def test_json_as_python_writes_it_reads_like_strict_json(tmp_path, last, text):
    rows = [{"id": 10**30, "note": "{", "ad": {"size": [1, 2]}}, {"id": 2, "price": last}]
    (tmp_path / "a.jsonl").write_text("\n \n".join(map(json.dumps, rows)))
    assert read(tmp_path / "a.jsonl") == {
        "id": [str(10**30), "2"],
        "note": ["{", ""],
        "ad.size": ["1\x1f2", ""],
        "price": ["", text],
    }


@pytest.mark.parametrize("line", ['{"a": 1', "[1]", '{"a": 1} {"a": 2}', "[" * 10**5], ids=range(4))
def test_a_bad_json_line_is_named(tmp_path, line):
    (tmp_path / "a.jsonl").write_text(f'{{"a": 1}}\n\n{line}\n')
    with pytest.raises(InputError, match=r"row 3: .* one whole JSON object"):
        read(tmp_path / "a.jsonl")


def test_libffm_fields_gather_their_entries(tmp_path):
    path = tmp_path / "log.txt"
    path.write_text("1 2:7:0.5 0:3:1 2:9:1e-2\n\n0\t0:4:1 # a note\n-1\n")
    log = open_log(path, label="y")
    assert read(log) == {
        "y": ["1", "0", "-1"],
        "field_0": ["3:1", "4:1", ""],
        "field_2": ["7:0.5 9:1e-2", "", ""],
    }
    assert log.declared == {"field_0": "weighted", "field_2": "weighted"}
    assert read(path, ["field_5"], expected=["field_5"]) == {"field_5": [""] * 3}


def test_libsvm_positions_are_fields(tmp_path):
    path = tmp_path / "log.libsvm"
    path.write_text("+1 4:1 9:1\r\n-1 5:1.0 9:0.25\r\n")
    log = open_log(path)
    assert log.declared == {"field_0": "categorical", "field_1": "weighted"}
    (batch,) = log.batches(log.columns)
    served = serving_values(batch, Column("field_1", "weighted", "string", " "))
    assert served.take(batch.cells["field_1"].codes).to_pylist() == ["9:1", "9:0.25"]
    path.write_text("4:1 9:1\n")
    assert read(path) == {"field_0": ["4"], "field_1": ["9"]}
    path.write_text("1 4:1 9:1\n0 4:1\n")
    with pytest.raises(InputError, match=r"row 2: found 1 entries .* each field"):
        read(path)


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("a.ffm", b"1 0:3:1 1:7:0.5\n0 1:2:1 1:4:2\n"),
        ("a.libsvm", b"1 3:1 7:0.5\n0 2:1 4:2\n"),
        ("a.jsonl", b'{"label": 1, "a": [1, "x"], "b": {"c": 2.5}}\n{"label": 0, "a": null}\n'),
        ("a", b'Title\n"label";"a b";t\n1;1,5;2024-01-02\n0;"2|3";2024-01-03 10:00\n'),
    ],
)
def test_fuzzed_files_give_a_result_or_an_input_error(tmp_path, name, sample):
    generator, path, outcomes = random.Random(1), tmp_path / name, set()
    for _ in range(150):
        data = bytearray(sample)
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(data))
            piece = generator.choices(b' \n\t:;,.#"{}[]-e019\0\xc3', k=generator.randint(0, 2))
            data[at : at + generator.randint(0, 3)] = piece
        path.write_bytes(data)
        try:
            convert_everything(open_log(path))
            outcomes.add("read")
        except InputError as error:
            assert str(path) in str(error) and "\n" not in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def convert_everything(log):
    batches = list(log.batches(log.columns))
    for name in log.columns:
        profile = Profile(name)
        for batch in batches:
            profile.update(batch)
        column = profile.column(log.declared.get(name))
        for batch in batches:
            assert len(serving_values(batch, column)) == len(batch.cells[name].values)
    return batches


def test_tfrecords(tmp_path):
    import tensorflow as tf

    path = tmp_path / "log.tfrecord"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in range(2):
            example = tf.train.Example()
            features = example.features.feature
            features["label"].int64_list.value.append(row)
            features["tags"].bytes_list.value.extend([b"a", "é".encode()][: 2 * row])
            if row:
                features["price"].float_list.value.append(0.1)
            writer.write(example.SerializeToString())
    expected = {"label": ["0", "1"], "tags": ["", f"a{LIST_MARK}é"], "price": ["", "0.1"]}
    assert read(path) == expected
    plain, packed = path.read_bytes(), tmp_path / "log.tfrecord.gz"
    packed.write_bytes(gzip.compress(plain))
    assert read(packed) == expected
    for file, content in ((path, plain[:-9]), (packed, gzip.compress(plain * 900)[:-30])):
        file.write_bytes(content)
        with pytest.raises(InputError, match="truncated"):
            read(file)


def test_reading_does_not_import_tensorflow():
    modules = "tfctr.io, tfctr.columns.profile, tfctr.io.writer"
    code = f"import sys, {modules}; assert not {{'tensorflow', 'pandas'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif("TFCTR_DATA" not in os.environ, reason="needs TFCTR_DATA")
@pytest.mark.parametrize(
    ("name", "label", "columns"),
    [
        ("formats/avazu.csv", "click", 24),
        ("formats/taobao_ads.csv", "clk", 19),
        ("formats/criteo_floats.csv", "label", 40),
        ("formats/criteo_headerless.tsv", None, 40),
        ("formats/criteo.ffm", None, 19),
        ("formats/frappe.libfm", None, 11),
        ("ipinyou/test.libsvm.gz", None, 17),
    ],
)
def test_published_files(name, label, columns):
    path = Path(os.environ["TFCTR_DATA"], name)
    log = open_log(path, label=label)
    assert len(log.columns) == columns
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        rows = pd.read_csv(file)[label] if label else [line.split()[0] for line in file]
    found = np.concatenate(
        [binary_labels(batch, label or "label") for batch in convert_everything(log)]
    )
    assert found.tolist() == [float(row) > 0 for row in rows]

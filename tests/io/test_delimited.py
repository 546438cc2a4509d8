import bz2
import csv
import gzip
import io
import lzma
import random
import time
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.reading import read
from tfctr.errors import InputError
from tfctr.io import open_log, prefetch, streams

PLAIN = "label,city,price\n1,Köln,2.5\n0,NA,\n1,Oslo,7\n"
EXPECTED = {"label": ["1", "0", "1"], "city": ["Köln", "NA", "Oslo"], "price": ["2.5", "", "7"]}


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.rstrip(),
        "\ufeff" + PLAIN,
        *(PLAIN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n \n", "\n,,\n")),
        *(PLAIN.replace(",", mark) for mark in ("\t", ";", "|", "\x01", " , ")),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace("label,city", " LABEL ,City"),
        "Clicks, March 2024\n\n" + PLAIN,
        "Clicks,,\nExported,2024-03-01,\n,,\n" + PLAIN,
        "sep=;\n" + PLAIN.replace(",", ";"),
        "Clicks, by city, in March\n" + PLAIN.replace(",", "\t"),
        '"label", "city", "price"\n"1", "Köln", "2.5"\n"0", "NA", ""\n"1", "Oslo", "7"\n',
        ",price,x,city,label\n0,2.5,a,Köln,1\n1,,b,NA,0\n2,7,c,Oslo,1\n",
    ],
)
def test_ways_of_saving_give_the_same_cells(write, text):
    assert read(write(text), list(EXPECTED)) == EXPECTED


def test_spaces_separate_only_where_nothing_else_does(write):
    assert read(write("label ad\n1 a\n0 b\n")) == {"label": ["1", "0"], "ad": ["a", "b"]}
    path = write("city name\nNew York\nSan Jose\n")
    assert read(path, expected=["city name"]) == {"city name": ["New York", "San Jose"]}


def test_decimal_commas_do_not_pass_for_separators(write):
    assert read(write("a;b\n1,5;2,5\n3,5;4,5\n")) == {"a": ["1,5", "3,5"], "b": ["2,5", "4,5"]}


def test_a_data_row_holding_the_label_name_is_not_the_header(write):
    log = open_log(write("event,clicked\nview,0\nclick,1\nview,0\n"), label="click")
    with pytest.raises(InputError, match=r"no column 'click'\. Did you mean 'clicked'"):
        log.require("click")


def test_a_row_empty_only_in_the_requested_columns_is_kept(write):
    log = open_log(write("a,b,c\n,,x\n,,\n\n1,2,y\n"))
    (batch,) = log.batches(["a", "b"])
    assert batch.row_numbers.tolist() == [2, 5]
    assert log.blank_rows == 1


def test_a_missing_value_in_a_single_column_is_kept(write):
    assert read(write('ad\na\n""\n\nb\n')) == {"ad": ["a", "", "", "b"]}


@pytest.mark.parametrize("row", [2, 40, 101])
@pytest.mark.parametrize("ragged", ["1,a", "1,a,b,c", "1"])
def test_a_ragged_row_is_named(write, row, ragged):
    lines = ["label,ad,site"] + ["0,x,y"] * 100
    lines[row - 1] = ragged
    with pytest.raises(InputError, match=f"row {row}: expected 3 cells but found .* '{ragged}'"):
        read(write("\n".join(lines)))


@pytest.mark.parametrize("below", ["0,b\n1,c\n", '0,"b"\n1,c\n', ""])
def test_an_open_quote_does_not_swallow_rows(write, below):
    with pytest.raises(InputError, match="row 3: a quote is left open"):
        read(write('label,ad\n1,a\n1,"oops\n' + below))


def test_stray_quotes_inside_a_cell_are_text(write):
    assert read(write('label\tad\n1\t5" screen\n0\t7" one\n'))["ad"] == ['5" screen', '7" one']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("label,ad\n", "has no rows"),
        (",,\n,,\n", "has no header"),
        ("label,ad,ad\n1,2,3\n", "2 columns named 'ad'"),
        (b"label,ad\n1,K\xf6ln\n", "not utf-8 text.*--encoding"),
        (PLAIN.encode("utf-16-le"), "--encoding"),
        (",".join(f"c{at}" for at in range(10_001)), "more than 10,000 columns"),
        ("label,ad\n1," + "x" * (2**20 + 1), "row 2: column 'ad' .* limit of 1 MiB"),
        ("x" * 2**25, "a line of over"),
    ],
    ids=range(10),
)
def test_bad_files_are_refused(write, content, message):
    with pytest.raises(InputError, match=message):
        read(write(content))


@pytest.mark.parametrize(
    ("encoding", "city"), [("gbk", "北京"), ("cp1252", "Köln €"), ("utf-16", "北京")]
)
def test_encodings(write, encoding, city):
    path = write(f"label,{city}\n1,{city}\n".encode(encoding))
    assert read(path, encoding=encoding) == {"label": ["1"], city: [city]}


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zip", zipped),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("lz4", lambda data: pa.compress(data, "lz4", asbytes=True)),
    ],
)
def test_archives_are_read_whole_or_refused(write, suffix, compress):
    ids = [str(number * 7919) for number in range(20_000)]
    archive = compress(("label,ad\n" + "".join(f"1,{id}\n" for id in ids)).encode())
    assert read(write(archive, f"log.csv.{suffix}"))["ad"] == ids
    for kept in (len(archive) // 2, len(archive) - 3):
        with pytest.raises(InputError, match="truncated"):
            read(write(archive[:kept], f"cut.csv.{suffix}"))


@pytest.mark.parametrize("label", ["1\t", ""])
def test_criteo_is_recognised_with_and_without_its_label(write, label):
    row = label + "\t".join(["", *map(str, range(12)), *["68fd1e64"] * 25, ""]) + "\n"
    log = open_log(write(row * 2, "day_0"), label="click")
    assert len(log.columns) == 39 + bool(label)
    assert (log.find("click") is not None) == bool(label)
    assert (log.declared["I13"], log.declared["C1"]) == ("numeric", "categorical")
    assert read(log, ["I1", "I13", "C26"]) == {"I1": [""] * 2, "I13": ["11"] * 2, "C26": [""] * 2}


def test_reading_stays_a_few_blocks_ahead_of_a_slow_consumer():
    produced = []

    def blocks():
        for number in range(100):
            produced.append(number)
            yield number

    results = prefetch.map_ahead(str, blocks())
    assert next(results) == "0"
    time.sleep(0.05)
    assert len(produced) <= 5
    assert list(results) == list(map(str, range(1, 100)))


CELLS = st.text(st.sampled_from(list('ab1 ,;\t"\n\ufeffé\\')), max_size=6)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    rows=st.lists(st.tuples(st.sampled_from("01"), CELLS, CELLS), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block=st.integers(1, 80),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, quoting, block):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(
            [("label", "a", "b"), *rows]
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "_BLOCK_CHARACTERS", block)
        columns = read(path)
        numbers = [n for batch in open_log(path).batches(["a"]) for n in batch.row_numbers]
    assert list(zip(*columns.values(), strict=True)) == [
        tuple(cell.strip(" \t\n") for cell in row) for row in rows
    ]
    assert numbers == list(range(2, len(rows) + 2))


def test_damaged_files_lose_no_row_silently(write, monkeypatch):
    monkeypatch.setattr(streams, "_BLOCK_CHARACTERS", 40)
    header = b"label,ad,note\n"
    body = b'1,a,"x, y"\n0,b,plain\n1,"c","two\nlines"\n0,d,\n' * 2
    generator = random.Random(0)
    readable = 0
    for _ in range(400):
        data = bytearray(body)
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(data))
            data[at : at + generator.randint(0, 2)] = generator.choice(
                [b'"', b",", b"\n", b" ", b"\xff", b"\0", b""]
            )
        try:
            columns = read(write(header + data))
        except InputError:
            continue
        readable += 1
        rows = csv.reader(io.StringIO(data.decode()), skipinitialspace=True)
        expected = [tuple(map(str.strip, row)) for row in rows if "".join(row).strip()]
        assert list(zip(*columns.values(), strict=True)) == expected, data
    assert readable > 40

import csv
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.io.reading import batch_of
from tfctr.errors import InputError
from tfctr.io.writer import ScoreWriter

IDS = ["007", 'a,"b"', "two\nlines", "", "城市", "a\tb"]
SCORES = np.array([0.1, 1e-9, 1, 0, 0.123456789, 0.5], np.float32)


def write(path, ids=IDS, inputs=()):
    with ScoreWriter(path, inputs) as writer:
        for _ in range(2):
            writer.write(batch_of(ids, "id"), ["id"], SCORES[: len(ids)])


@pytest.mark.parametrize(
    "name",
    [
        "a.csv",
        "a.tsv",
        "a.parquet",
        *(f"a.csv.{end}" for end in ("gz", "bz2", "xz", "zip", "zst", "lz4")),
    ],
)
def test_pandas_reads_back_ids_and_exact_scores(tmp_path, name):
    path = tmp_path / "new" / name
    write(path)
    if name.endswith("parquet"):
        frame = pd.read_parquet(path)
    else:
        source = pa.input_stream(path) if name.endswith(("zst", "lz4")) else path
        frame = pd.read_csv(source, sep="\t" if "tsv" in name else ",", dtype={"id": str})
    assert list(frame) == ["id", "ctr"]
    assert frame.id.fillna("").tolist() == IDS * 2
    np.testing.assert_array_equal(frame.ctr.astype(np.float32), np.tile(SCORES, 2))
    assert list(path.parent.iterdir()) == [path]


def test_formulas_stay_text_and_negative_numbers_stay_numbers(capsys):
    write(None, ["=1+1", "@SUM(A1)", "-2+3", "+x", "-5", "-1.5e-3"])
    rows = list(csv.reader(capsys.readouterr().out.splitlines()))
    assert [row[0] for row in rows[1:7]] == ["'=1+1", "'@SUM(A1)", "'-2+3", "'+x", "-5", "-1.5e-3"]


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet", "scores.csv.gz"])
def test_a_failed_run_leaves_the_earlier_file_alone(tmp_path, name):
    path = tmp_path / name
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), ScoreWriter(path, []) as writer:
        writer.write(batch_of(IDS), [], SCORES)
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_bad_destinations_are_refused(tmp_path):
    source = tmp_path / "log.csv"
    source.write_text("rows")
    (tmp_path / "link.csv").symlink_to(source)
    for name, message in [
        ("log.csv", "is an input"),
        ("link.csv", "is an input"),
        ("", "is a folder"),
        ("a.xlsx", "scores are written as"),
        ("log.csv/a.csv", "cannot be written"),
    ]:
        with pytest.raises(InputError, match=message):
            write(tmp_path / name, inputs=[source])
    assert source.read_text() == "rows"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    write(pipe, ["a"])
    reader.join(10)
    assert received == ["id,ctr\na,0.1\na,0.1\n"]
    assert pipe.is_fifo()


def test_redirected_standard_output_is_appended_to(tmp_path):
    path = tmp_path / "all.csv"
    path.write_text("earlier\n")
    code = "from tfctr.io.writer import ScoreWriter\nwith ScoreWriter('/dev/stdout'): pass"
    with path.open("a") as file:
        subprocess.run([sys.executable, "-c", code], stdout=file, check=True)
    assert path.read_text() == "earlier\nctr\n"

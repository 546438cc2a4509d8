"""Reads click logs, in any container, as batches of cells."""

import re
from collections.abc import Sequence
from typing import Any

from tfctr.errors import InputError
from tfctr.io import delimited, jsonl, parquet, sparse, tfrecord, wabbit
from tfctr.io.files import LogFile, list_files
from tfctr.io.log import Log
from tfctr.io.part import Options, Part
from tfctr.io.paths import FORMAT_SUFFIXES, split_suffixes
from tfctr.io.remote import Location
from tfctr.io.shares import open_shares
from tfctr.io.streams import first_bytes, first_text
from tfctr.io.tables import MemoryTable
from tfctr.team import ALONE, Team

__all__ = ["FORMATS", "Log", "open_log"]

_READERS: dict[str, Any] = {
    "csv": delimited.HeadedFile,
    "tsv": delimited.HeadedFile,
    "parquet": parquet.ParquetFile,
    "jsonl": jsonl.JsonLinesFile,
    "criteo": delimited.CriteoFile,
    "libffm": sparse.LibffmFile,
    "libsvm": sparse.LibsvmFile,
    "libfm": sparse.LibsvmFile,
    "tfrecord": tfrecord.TFRecordFile,
    "arff": delimited.ArffFile,
    "vw": wabbit.WabbitFile,
}
FORMATS = tuple(_READERS)


def open_log(
    source: Any,
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    label: str | None = None,
    expected: Sequence[str] = (),
    every_column: bool = False,
    team: Team = ALONE,
) -> Log:
    """Opens a log and reads its column names.

    Args:
        source: A path, URL, glob or folder, or a list of those; a pandas, Arrow or Polars table;
            or a dict of columns.
        format: One of `FORMATS`, where a file's name and first line do not tell it.
        encoding: The encoding of text files.
        label: The label column, which headerless formats take as its name.
        expected: Columns that the caller will ask for, which help to find the header.
        every_column: Whether to look for columns in every file and, where rows may leave a column
            out, in every row. One that the first file lacks is missing wherever it is absent.
        team: The workers that are to share the reading, if its files can be divided.
    """
    if format is not None and format not in FORMATS:
        raise InputError(f"Unknown format {format!r}. Choose from {', '.join(FORMATS)}.")
    files = list_files(source)
    if files is None:
        table = MemoryTable(source)
        return Log(table.name, [table], [])
    options = Options(encoding, label, tuple(expected), every_column)

    def open_part(file: LogFile) -> Part:
        part = _READERS[format or _detect_format(file.path, encoding)](file.path, options)
        part.partition = file.partition
        return part

    parts, team = open_shares(files, open_part, team)
    first, *others = dict.fromkeys(file.source for file in files)
    name = str(files[0].path) if len(files) == 1 else first
    return Log(name + f" and {len(others)} more" * bool(others), parts, files, every_column, team)


def _detect_format(path: Location, encoding: str) -> str:
    suffix, _ = split_suffixes(path)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV.")
    named = FORMAT_SUFFIXES.get(suffix)
    if named not in (None, "csv"):
        return str(named)
    if ".tfrecord" in path.name.lower():
        return "tfrecord"
    if first_bytes(path, 4) == b"PAR1":
        return "parquet"
    text = first_text(path, encoding)
    line = text.lstrip("\n").partition("\n")[0]
    if re.match(r"(?i)(\s*%.*\n)*\s*@relation\b", text):
        return "arff"
    if wabbit.WABBIT_ROW.fullmatch(line):
        return "vw"
    if delimited.CRITEO_ROW.fullmatch(line):
        return "criteo"
    if line.lstrip().startswith('{"'):
        return "jsonl"
    return sparse.format_of(line) or "csv"

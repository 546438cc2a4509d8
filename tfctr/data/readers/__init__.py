"""Reads click logs, in any container, as batches of text cells."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfctr.data.readers import delimited, jsonl, parquet, sparse, tfrecord
from tfctr.data.readers.log import Log
from tfctr.data.readers.part import Options, Part
from tfctr.data.readers.paths import FORMAT_SUFFIXES, find_files, split_suffixes
from tfctr.data.readers.streams import check_encoding, first_bytes, first_text
from tfctr.data.readers.tables import MemoryTable
from tfctr.errors import InputError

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
}
FORMATS = tuple(_READERS)


def open_log(
    source: Any,
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    label: str | None = None,
    expected: Sequence[str] = (),
) -> Log:
    """Opens a log and reads its column names.

    Args:
        source: A path, glob or folder, or a list of those; a pandas, Arrow or Polars table; or a
            dict of columns.
        format: One of `FORMATS`, where a file's name and first line do not tell it.
        encoding: The encoding of text files.
        label: The label column, which headerless formats take as its name.
        expected: Columns that the caller will ask for, which help to find the header.
    """
    if format is not None and format not in FORMATS:
        raise InputError(f"Unknown format {format!r}. Choose from {', '.join(FORMATS)}.")
    if isinstance(source, str | os.PathLike):
        source = [source]
    if not isinstance(source, list | tuple) or not all(
        isinstance(item, str | os.PathLike) for item in source
    ):
        table = MemoryTable(source)
        return Log(table.name, [table], [])
    if not source:
        raise InputError("No input files were given.")
    check_encoding(encoding)
    options = Options(encoding, label, tuple(expected))
    files, parts = [], []
    for path, partition in find_files(source):
        part: Part = _READERS[format or _detect_format(path, encoding)](path, options)
        part.partition = partition
        files.append(path)
        parts.append(part)
    others = f" and {len(source) - 1} more" if len(source) > 1 else ""
    return Log(f"{os.fspath(source[0])}{others}", parts, files)


def _detect_format(path: Path, encoding: str) -> str:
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
    line = first_text(path, encoding).lstrip("\n").partition("\n")[0]
    if delimited.is_criteo_row(line):
        return "criteo"
    if line.lstrip().startswith('{"'):
        return "jsonl"
    return sparse.format_of(line) or "csv"

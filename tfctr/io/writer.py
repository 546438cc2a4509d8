"""Writes scores beside the columns that identify their rows."""

import contextlib
import gzip
import lzma
import os
import secrets
import shutil
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfctr.errors import InputError
from tfctr.io.cells import Batch
from tfctr.io.numbers import matches
from tfctr.io.paths import FORMAT_SUFFIXES, split_suffixes
from tfctr.io.remote import Location
from tfctr.io.typed import LIST_MARK, join_runs
from tfctr.locations import local_path
from tfctr.schema import OUTPUT

_FORMULA = r"^[=+\-@\t\r]"
_SIGNED_NUMBER = r"^[+-]((\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?)?$"
_KEPT_LIST_SEPARATOR = "|"


class ScoreWriter:
    """Writes CSV, TSV or Parquet, by the path's name. The file appears only once it is complete.

    Args:
        path: Where to write; None for CSV on standard output.
        inputs: Files that must not be overwritten.
        outputs: The names of the scores' columns.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        inputs: Sequence[Location] = (),
        outputs: Sequence[str] = (OUTPUT,),
    ) -> None:
        self._outputs = outputs
        self._path = None if path is None else local_path(path)
        self._suffix, self._compression = split_suffixes(self._path) if self._path else ("", "")
        self._parquet = FORMAT_SUFFIXES.get(self._suffix) == "parquet"
        self._separator = "\t" if self._suffix in (".tsv", ".tab") else ","
        self._stack = contextlib.ExitStack()
        self._stream: Any = None
        self._table_writer: Any = None
        self._started = False
        if self._path:
            self._check(self._path, inputs)

    def _check(self, path: Path, inputs: Sequence[Location]) -> None:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file, such as {path / 'scores.csv'}.")
        local = [file for file in inputs if isinstance(file, Path) and file.exists()]
        if path.is_file() and any(map(path.samefile, local)):
            raise InputError(f"{path} is an input. Write the scores to another file.")
        other_format = FORMAT_SUFFIXES.get(self._suffix, "csv") not in ("csv", "parquet")
        if other_format or self._suffix in (".xlsx", ".xls"):
            raise InputError(f"{path}: scores are written as .csv, .tsv or .parquet.")
        if self._parquet and self._compression:
            raise InputError(f"{path}: Parquet is compressed already. End the name in .parquet.")

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            try:
                self._stream = self._compress(self._open(stack), stack)
            except OSError as error:
                raise InputError(f"{self._path} cannot be written: {error.strerror}.") from None
            self._stack = stack.pop_all()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: Any) -> None:
        if failure:
            self._stack.__exit__(failure, *details)
            return
        with self._stack:
            if not self._started:
                self.write(Batch({}, "", np.empty(0, int)), (), np.empty(0, np.float32))

    def write(self, batch: Batch, keep: Sequence[str], scores: np.ndarray) -> None:
        """Adds a row for each of the batch's: the kept columns, then its scores."""
        for name in self._outputs:
            if name.casefold() in map(str.casefold, keep):
                raise InputError(f"Column {name!r} cannot be kept: the scores take that name.")
        columns = []
        for name in keep:
            cells = batch.cells[name]
            text = pc.replace_substring(cells.values, LIST_MARK, _KEPT_LIST_SEPARATOR)
            if self._parquet:
                text = pc.if_else(pc.equal(text, ""), None, text)
            columns.append((text if self._parquet else self._escape(text)).take(cells.codes))
        columns += map(pa.array, np.asarray(scores, "f4").reshape(len(batch), len(self._outputs)).T)
        if self._parquet:
            self._write_table(pa.table(columns, names=[*keep, *self._outputs]))
        else:
            self._write_lines(columns, [*keep, *self._outputs])
        self._started = True

    def _write_table(self, table: pa.Table) -> None:
        if not self._started:
            writer = pq.ParquetWriter(self._stream, table.schema)
            self._table_writer = self._stack.enter_context(writer)
        self._table_writer.write_table(table)

    def _write_lines(self, columns: list[pa.Array], names: list[str]) -> None:
        if not self._started:
            header = self._separator.join(self._escape(pa.array(names)).to_pylist())
            self._stream.write(f"{header}\n".encode())
        if len(columns[-1]):
            # Arrow's CSV writer would quote every id.
            cells = (column.cast(pa.string()) for column in columns)
            lines = pc.binary_join_element_wise(*cells, self._separator)
            text = join_runs(lines, np.array([len(lines)]), "\n")[0]
            self._stream.write(text.as_buffer().to_pybytes() + b"\n")

    def _escape(self, text: pa.StringArray) -> pa.StringArray:
        formulas = matches(text, _FORMULA)
        if formulas.any():
            formulas &= ~matches(text, _SIGNED_NUMBER)
            text = pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text)
        # Some spreadsheets split on semicolons and tabs whatever the file's separator is.
        special = matches(text, r'[",;\t\r\n]')
        if special.any():
            doubled = pc.replace_substring(text, '"', '""')
            text = pc.if_else(special, pc.binary_join_element_wise('"', doubled, '"', ""), text)
        return text

    def _open(self, stack: contextlib.ExitStack) -> Any:
        path = self._path
        if path is None or _is_standard_output(path):
            sys.stdout.flush()
            stack.callback(sys.stdout.flush)
            # In a notebook, standard output takes only text.
            as_text = SimpleNamespace(write=lambda data: sys.stdout.write(data.decode()))
            return getattr(sys.stdout, "buffer", as_text)
        if path.exists() and not path.is_file():
            return stack.enter_context(path.open("wb"))
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".tfctr-{secrets.token_hex(6)}.partial")

        def finish(failure: type[BaseException] | None, *_: object) -> None:
            if failure is None:
                if target.exists():
                    shutil.copymode(target, partial)
                partial.replace(target)

        stack.callback(partial.unlink, missing_ok=True)
        stack.push(finish)
        return stack.enter_context(partial.open("xb"))

    def _compress(self, stream: Any, stack: contextlib.ExitStack) -> Any:
        if self._path is None or not self._compression:
            return stream
        if self._compression == "zip":
            archive = stack.enter_context(zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED))
            return stack.enter_context(archive.open(self._path.stem, "w", force_zip64=True))
        if self._compression == "gzip":  # Arrow writes only the slowest level.
            return stack.enter_context(gzip.GzipFile(self._path.stem, "wb", 1, stream))
        if self._compression == "xz":
            return stack.enter_context(lzma.open(stream, "wb", preset=1))
        return stack.enter_context(pa.CompressedOutputStream(stream, self._compression))


def _is_standard_output(path: Path) -> bool:
    # Renaming over a file that the shell redirected to would lose what it appends to.
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except OSError, ValueError:
        return False

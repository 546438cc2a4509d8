"""A log: one or more parts, read as a single stream of evenly sized batches."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from tfctr.errors import InputError
from tfctr.io.canonical import concatenate, repeated
from tfctr.io.cells import Batch, quote
from tfctr.io.files import LogFile
from tfctr.io.part import MAX_CELL_BYTES, Part, batch_rows, fold
from tfctr.schema import Kind
from tfctr.team import ALONE, Team

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")
_JOINED_BYTES = 2**22
_NAMES_SHOWN = 12


class Log:
    """Rows with named columns, which can be read any number of times.

    Attributes:
        name: What messages call it.
        columns: The first file's columns, then those of files that omit missing values or, with
            `every_column`, of any file.
        files: The paths that it reads; none for a table in memory.
        index_columns: Columns that pandas wrote for its index.
        team: The workers that each read a stretch of it.
    """

    def __init__(
        self,
        name: str,
        parts: Sequence[Part],
        files: Sequence[LogFile],
        every_column: bool = False,
        team: Team = ALONE,
    ) -> None:
        self.name, self.team = name, team
        self.files = [file.path for file in files]
        self.sources = list(files)
        self._parts = parts
        self.columns = _columns_of(parts[0])
        for part in parts[1:]:
            if part.omits_missing or every_column:
                known = set(map(fold, self.columns))
                self.columns += [name for name in _columns_of(part) if fold(name) not in known]
        self._late = set(self.columns) - set(_columns_of(parts[0])) if every_column else set()
        self.index_columns = {*parts[0].index_columns, *filter(_INDEX_NAME.fullmatch, self.columns)}

    @functools.cached_property
    def declared(self) -> dict[str, Kind]:
        """The kinds that the format itself states. For libsvm this takes a pass over the files."""
        kinds: dict[str, Kind] = {}
        for part in self._parts:
            for name, kind in part.declared().items():
                if (column := self.find(name)) and kinds.get(column) != "weighted":
                    kinds[column] = kind
        return kinds

    @property
    def blank_rows(self) -> int:
        """How many rows of nothing but separators the latest pass skipped."""
        return sum(part.blank_rows for part in self._parts)

    def find(self, name: str) -> str | None:
        """The log's spelling of a column, ignoring case and outer spaces if need be."""
        return _find([name], self.columns)[0]

    def require(self, name: str) -> str:
        """Like `find`, but a missing column is an error."""
        found = self.find(name)
        if found is None:
            raise _no_column(self.name, name, self.columns)
        return found

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """Streams these columns in input order, keyed as the caller spelled them."""
        found = zip(names, _find(names, self.columns), strict=True)
        spellings = {name: spelling or self.require(name) for name, spelling in found}
        # A column that a later file lacks is reported before any rows are read.
        plans = [(part, _spellings_in(part, spellings, self._late)) for part in self._parts]
        return _resize(self._read(plans), batch_rows(len(spellings)))

    def _read(self, plans: list[tuple[Part, dict[str, str | None]]]) -> Iterator[Batch]:
        total = 0
        for part, spellings in plans:
            own = set(part.columns)
            stored = [name for name in dict.fromkeys(spellings.values()) if name and name in own]
            constants = part.partition or {}
            before = total
            for batch in filter(len, part.batches(stored) if part.is_read_here else ()):
                cells = {
                    name: batch.cells[spelling]
                    if spelling in batch.cells
                    else repeated(constants.get(spelling or "", ""), len(batch))
                    for name, spelling in spellings.items()
                }
                total += len(batch)
                yield _check_sizes(dataclasses.replace(batch, cells=cells))
            # Jobs that write folders of shards leave some of them without rows.
            if self.files and total == before and part.partition is None and part.is_whole:
                raise InputError(f"{part.name} has no rows. Check how it was written.")
        if self.files and not total and self.team.workers == 1:
            raise InputError(f"{self.name} has no rows. Check how it was written.")


def _find(names: Iterable[str], columns: Sequence[str]) -> list[str | None]:
    exact, folded = set(columns), dict[str, str | None]()
    for column in columns:
        folded[fold(column)] = None if fold(column) in folded else column
    return [name.strip() if name.strip() in exact else folded.get(fold(name)) for name in names]


def _columns_of(part: Part) -> list[str]:
    return list(dict.fromkeys([*part.columns, *(part.partition or ())]))


def _spellings_in(part: Part, wanted: dict[str, str], late: set[str]) -> dict[str, str | None]:
    columns = _columns_of(part)
    spellings = dict(zip(wanted, _find(wanted.values(), columns), strict=True))
    for name, spelling in spellings.items():
        if spelling is None and not part.omits_missing and wanted[name] not in late:
            raise _no_column(part.name, name, columns)
    return spellings


def _no_column(source: str, name: str, columns: Sequence[str]) -> InputError:
    close = difflib.get_close_matches(fold(name), list(map(fold, columns)), cutoff=0.7)
    similar = [column for column in columns if fold(column) in close]
    hint = f" Did you mean {' or '.join(map(quote, similar))}?" if similar else ""
    shown = ", ".join(map(quote, columns[:_NAMES_SHOWN])) or "none"
    more = f" and {len(columns) - _NAMES_SHOWN} more" if len(columns) > _NAMES_SHOWN else ""
    return InputError(f"{source} has no column {name!r}.{hint} Its columns are {shown}{more}.")


def _check_sizes(batch: Batch) -> Batch:
    for name, cells in batch.cells.items():
        if cells.is_text and cells.values.nbytes > MAX_CELL_BYTES:
            oversized = pc.binary_length(cells.values).to_numpy() > MAX_CELL_BYTES
            if found := batch.cite(name, oversized):
                raise InputError(
                    f"{found}, which is over the limit of {MAX_CELL_BYTES >> 20} MiB for a cell. "
                    "Shorten it, or leave the column out with --ignore."
                )
    return batch


def _resize(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """Joins small batches and splits large ones. Those near the right size pass untouched."""
    most = rows * 4 // 3
    waiting: list[Batch] = []
    count = size = 0
    for batch in batches:
        is_full = count >= most // 2 or size >= _JOINED_BYTES or count + len(batch) > most
        if waiting and (is_full or _marks(batch) != _marks(waiting[0])):
            yield _join(waiting)
            waiting, count, size = [], 0, 0
        if len(batch) > most:
            pieces = np.array_split(np.arange(len(batch)), -(-len(batch) // most))
            yield from map(batch.take, pieces)
            continue
        waiting.append(batch)
        count += len(batch)
        size += sum(cells.distinct.nbytes for cells in batch.cells.values())
    if waiting:
        yield _join(waiting)


def _marks(batch: Batch) -> set[str]:
    return {cells.decimal_mark for cells in batch.cells.values()}


def _join(batches: list[Batch]) -> Batch:
    first = batches[0]
    if len(batches) == 1:
        return first
    cells = {name: concatenate([batch.cells[name] for batch in batches]) for name in first.cells}
    sources = None
    if any(batch.source != first.source for batch in batches):
        sources = concatenate([repeated(batch.source, len(batch)) for batch in batches])
    row_numbers = np.concatenate([batch.row_numbers for batch in batches])
    return Batch(cells, first.source, row_numbers, sources)

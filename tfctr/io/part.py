"""What each format provides, and the limits that all of them keep."""

import abc
import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfctr.errors import InputError
from tfctr.io.canonical import to_cells
from tfctr.io.cells import Batch
from tfctr.io.typed import UnsupportedTypeError
from tfctr.schema import Kind

MAX_COLUMNS = 10_000
MAX_CELL_BYTES = 2**20
MAX_ROW_CHARACTERS = 2**24

# Enough to tell how long a column's cells are.
PROBED_ROWS = 256

_BATCH_ROWS = 49_152
_BATCH_CELLS = 2**22
_BATCH_COLUMN_BYTES = 2**22

# Where a worker's share of a log starts and stops, on a scale on which one file runs from 0 to 1.
type Span = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Options:
    """What the caller knows about a file before it is read."""

    encoding: str = "utf-8"
    label: str | None = None
    expected: tuple[str, ...] = ()
    every_column: bool = False

    @property
    def label_name(self) -> str:
        return self.label or "label"

    def satisfied_by(self, columns: Iterable[str]) -> bool:
        """Whether the caller named its columns and these include them, so a search may stop."""
        wanted = {*self.expected, *filter(None, [self.label])}
        is_named = bool(self.expected) and not self.every_column
        return is_named and set(map(fold, wanted)) <= set(map(fold, columns))


class Part(abc.ABC):
    """One file or table of a log.

    Attributes:
        name: What messages call it.
        columns: Its column names.
        index_columns: Those that its metadata calls a pandas index.
        partition: Values that `key=value` folders give to all its rows; None outside a folder.
        blank_rows: How many rows without any value the latest pass skipped.
        omits_missing: A column in which it has no value may be absent altogether.
        is_whole: No other worker reads any of it.
    """

    omits_missing = False
    is_whole = True

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        self.name = name
        self.columns = [column.strip() or f"Unnamed: {at}" for at, column in enumerate(columns)]
        self.index_columns: set[str] = set()
        self.partition: dict[str, str] | None = None
        self.blank_rows = 0
        check_width(name, len(columns))
        for column, count in collections.Counter(self.columns).items():
            if count > 1:
                raise InputError(f"{name} has {count} columns named {column!r}. Rename them apart.")

    def declared(self) -> dict[str, Kind]:
        """The kinds that the format itself states."""
        return {}

    def keep_share(self, span: Span) -> bool:
        """Leaves the other rows to other workers. Returns whether any are this one's."""
        self.is_whole = holds_middle(span)
        return self.is_whole

    @property
    def is_read_here(self) -> bool:
        return self.is_whole

    @abc.abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """These of its columns, in order, in batches of any size."""

    def _batch(self, columns: Mapping[str, Any], row_numbers: np.ndarray) -> Batch:
        cells = {}
        for name, column in columns.items():
            try:
                cells[name] = to_cells(column)
            except UnsupportedTypeError as error:
                raise InputError(
                    f"{self.name}: column {name!r} holds {error}, but a cell must be a value or a "
                    "list of values. Flatten the column, or leave it out with --ignore."
                ) from None
        return Batch(cells, self.name, row_numbers)


class PartElsewhere(Part):
    """What one worker knows of a part that another reads."""

    is_whole = False

    def __init__(self, part: Part) -> None:
        super().__init__(part.name, part.columns)
        self.index_columns, self.partition = part.index_columns, part.partition
        self.omits_missing, self._declared = part.omits_missing, part.declared()

    def declared(self) -> dict[str, Kind]:
        return self._declared

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        return iter(())


def holds_middle(span: Span) -> bool:
    return bool(span[0] <= 0.5 < span[1])


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has more than {MAX_COLUMNS:,} columns, which is the limit. "
            "Keep each field in one column, not one column for each id."
        )


def fold(name: str) -> str:
    """A column name without the differences that do not count."""
    return name.strip().casefold()


def batch_rows(columns: int, cell_bytes: float = 0) -> int:
    """How many rows of this width make a batch, given the mean size of their longest column."""
    fitting = int(_BATCH_COLUMN_BYTES // max(cell_bytes, 1))
    return max(min(_BATCH_ROWS, _BATCH_CELLS // max(columns, 1), fitting), 1)


def cell_bytes(batch: Batch) -> float:
    """The mean size of a cell in the longest column."""
    columns = batch.cells.values()
    texts = [pc.binary_length(c.values).to_numpy()[c.codes].mean() for c in columns if c.is_text]
    floats = [4 * c.vectors.lengths.mean() for c in columns if c.is_floats]
    return max([0, *texts, *floats])

"""The one form that every container is read into."""

import copy
import dataclasses
import functools

import numpy as np
import pyarrow as pa

from tfctr.io.brackets import unbracketed
from tfctr.io.numbers import Numbers, parse_numbers, typed_numbers
from tfctr.io.typed import LIST_MARK, is_float_list, to_text
from tfctr.io.vectors import Vectors, parse_vectors, typed_vectors


@dataclasses.dataclass(frozen=True)
class Cells:
    """One column of a batch, so that each distinct value is parsed and looked up only once.

    Attributes:
        distinct: The distinct cells: numbers, timestamps or lists of floats where the container
            types them so, and otherwise text.
            A value may stand twice, or belong to no row.
        codes: For each row, the position of its cell in `distinct`.
        decimal_mark: `.` or `,` if the file shows which it uses, to settle a number like `1,234`.
    """

    distinct: pa.Array
    codes: np.ndarray
    decimal_mark: str = ""

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.distinct.type)

    @property
    def is_floats(self) -> bool:
        return is_float_list(self.distinct.type)

    @functools.cached_property
    def values(self) -> pa.StringArray:
        """`distinct` as text, with `""` for missing and no nulls. Slow to make from numbers."""
        return self.distinct if self.is_text else to_text(self.distinct)

    @functools.cached_property
    def numbers(self) -> Numbers:
        """`distinct` read as numbers. Stored cells keep this for the passes that follow."""
        if self.is_text or self.is_floats:
            return parse_numbers(self.values, self.decimal_mark)
        return typed_numbers(self.distinct)

    @functools.cached_property
    def lists(self) -> pa.StringArray:
        """`values`, with lists in brackets written as native ones are."""
        return unbracketed(self.values)

    @functools.cached_property
    def vectors(self) -> Vectors:
        return typed_vectors(self.distinct) if self.is_floats else parse_vectors(self.values)

    def used(self) -> np.ndarray:
        """A mask of the values that belong to a row."""
        return np.bincount(self.codes, minlength=len(self.distinct)) > 0

    def text(self, row: int) -> str:
        """One row's cell."""
        text = to_text(self.distinct.slice(int(self.codes[row]), 1))[0].as_py()
        return text.replace(LIST_MARK, ", ")

    def take(self, rows: np.ndarray) -> Cells:
        """The rows at these positions, or under this mask."""
        # Unlike `dataclasses.replace`, a copy keeps the parsed numbers.
        taken = copy.copy(self)
        object.__setattr__(taken, "codes", self.codes[rows])
        return taken


@dataclasses.dataclass(frozen=True)
class Batch:
    """Consecutive rows of a log.

    Attributes:
        cells: Each column by name.
        source: The file or table that the first row came from.
        row_numbers: Each row's number there, from 1. A text file's header and blank rows count.
        sources: Each row's file, where small files were joined into one batch.
    """

    cells: dict[str, Cells]
    source: str
    row_numbers: np.ndarray
    sources: Cells | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def place(self, row: int) -> str:
        """Where a row stands, for an error message."""
        source = self.sources.text(row) if self.sources else self.source
        return f"{source}, row {self.row_numbers[row]}"

    def cite(self, name: str, values: np.ndarray) -> str | None:
        """Begins a message about the first row whose cell is under this mask of values, if any."""
        if not values.any():
            return None
        rows = np.flatnonzero(values[self.cells[name].codes])
        if not len(rows):
            return None
        text = self.cells[name].text(rows[0])
        found = f"holds {quote(text)}" if text else "is empty"
        return f"{self.place(rows[0])}: column {name!r} {found}"

    def take(self, rows: np.ndarray) -> Batch:
        """The rows at these positions, or under this mask."""
        return dataclasses.replace(
            self,
            cells={name: column.take(rows) for name, column in self.cells.items()},
            row_numbers=self.row_numbers[rows],
            sources=self.sources and self.sources.take(rows),
        )


def narrowed(codes: np.ndarray, count: int) -> np.ndarray:
    """Positions among `count` values, in the smallest type that holds them."""
    return codes.astype(np.uint8 if count <= 2**8 else np.uint16 if count <= 2**16 else np.int32)


def quote(text: str) -> str:
    """A value as messages show it: on one line, and short."""
    return repr(text if len(text) <= 60 else text[:57] + "...")

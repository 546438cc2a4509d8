"""The one form that every container is read into."""

import dataclasses

import numpy as np
import pyarrow as pa


@dataclasses.dataclass(frozen=True)
class Cells:
    """One column of a batch, so that each distinct value is parsed and looked up only once.

    Attributes:
        values: The distinct cells as text, with `""` for missing and no nulls. A value may stand
            twice, or belong to no row.
        codes: For each row, the position of its cell in `values`.
    """

    values: pa.StringArray
    codes: np.ndarray


@dataclasses.dataclass(frozen=True)
class Batch:
    """Consecutive rows of one source."""

    cells: dict[str, Cells]
    source: str
    row_numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.row_numbers)

    def place(self, row: int) -> str:
        """Where a row stands, for an error message."""
        return f"{self.source}, row {self.row_numbers[row]}"

    def take(self, rows: np.ndarray) -> "Batch":
        """The rows at these positions, or under this mask."""
        cells = {
            name: dataclasses.replace(column, codes=column.codes[rows])
            for name, column in self.cells.items()
        }
        return dataclasses.replace(self, cells=cells, row_numbers=self.row_numbers[rows])

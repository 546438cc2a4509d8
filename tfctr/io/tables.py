"""Tables in memory: pandas, Arrow, Polars, and dicts of columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.errors import InputError
from tfctr.io.cells import Batch
from tfctr.io.part import PROBED_ROWS, Part, batch_rows, cell_bytes
from tfctr.io.typed import is_list, is_spark_vector, to_arrow
from tfctr.schema import Kind


class MemoryTable(Part):
    """Converts a batch of the requested columns at a time, so the table is never copied whole."""

    def __init__(self, source: Any) -> None:
        index: list[str] = []
        if hasattr(source, "collect") and hasattr(source, "collect_schema"):
            source = source.collect()
        if isinstance(source, Mapping):
            named = [(str(name), _as_column(name, column)) for name, column in source.items()]
        elif hasattr(source, "iloc") and hasattr(source, "columns"):
            named = [(str(name), column.array) for name, column in source.items()]
            index = [name for name in source.index.names if name and name not in source.columns]
            named += [(str(name), source.index.get_level_values(name).array) for name in index]
        elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
            try:
                table = flatten_structs(pa.table(source))
            except pa.ArrowException as error:
                raise InputError(
                    f"The table has a type that Arrow lacks ({error}). Cast it to text."
                ) from None
            named = list(zip(table.column_names, table.columns, strict=True))
            index = pandas_index(table.schema)
        else:
            raise InputError(
                f"A log cannot be read from a {type(source).__name__}. Pass paths, a pandas, "
                "Arrow or Polars table, or a dict of columns."
            )
        super().__init__("the table", [name for name, _ in named])
        self._data = dict(zip(self.columns, (column for _, column in named), strict=True))
        self.index_columns = set(map(str, index)) & set(self.columns)
        self._rows = len(named[0][1]) if named else 0
        for name, column in self._data.items():
            if len(column) != self._rows:
                raise InputError(
                    f"Column {name!r} has {len(column)} values but {self.columns[0]!r} has "
                    f"{self._rows}. Give every column one value for each row."
                )

    def declared(self) -> dict[str, Kind]:
        return {name: "multi" for name, column in self._data.items() if _holds_lists(column)}

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        step = batch_rows(len(names), self._cell_bytes(names))
        for start in range(0, self._rows, step):
            yield self._rows_of(names, start, min(start + step, self._rows))

    def _cell_bytes(self, names: Sequence[str]) -> float:
        if self._rows <= 16 * PROBED_ROWS:
            return 0
        ends = (0, self._rows - PROBED_ROWS)
        return max(cell_bytes(self._rows_of(names, start, start + PROBED_ROWS)) for start in ends)

    def _rows_of(self, names: Sequence[str], start: int, stop: int) -> Batch:
        columns = {name: self._data[name][start:stop] for name in names}
        return self._batch(columns, np.arange(start, stop) + 1)


def flatten_structs(table: pa.Table) -> pa.Table:
    """Makes each field of a struct a column, named like `user.age`. A vector stays whole."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        for at, field in enumerate(table.schema):
            if pa.types.is_struct(field.type) and is_spark_vector(field.type.names):
                table = table.set_column(at, field.name, to_arrow(table[at]))
        table = table.flatten()
    return table


def pandas_index(schema: pa.Schema) -> list[str]:
    """The columns that were the index of the frame that this table was made from."""
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in index if isinstance(name, str)]


def _as_column(name: object, column: Any) -> Any:
    from pandas.api.extensions import ExtensionArray

    if hasattr(column, "iloc") and hasattr(column, "array"):
        return column.array
    if hasattr(column, "to_arrow"):
        return column.to_arrow()
    if isinstance(column, pa.Array | pa.ChunkedArray | list | tuple | range | ExtensionArray):
        return column
    if hasattr(column, "__array__") and (array := np.asanyarray(column)).ndim:
        return array[:, 0] if array.shape[1:] == (1,) else array if array.ndim == 1 else list(array)
    raise InputError(
        f"Column {name!r} is a {type(column).__name__}. Give a list with one value for each row."
    )


def _holds_lists(column: Any) -> bool:
    dtype = getattr(column, "dtype", None)
    kind = getattr(column, "type", None) or getattr(dtype, "pyarrow_dtype", None)
    if kind is not None:
        return is_list(kind)
    return any(isinstance(cell, list | tuple | set | np.ndarray) for cell in column[:100])

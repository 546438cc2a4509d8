"""Parquet files."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfctr.io.cells import Batch
from tfctr.io.part import PROBED_ROWS, Options, Part, Span, batch_rows, cell_bytes
from tfctr.io.prefetch import map_ahead
from tfctr.io.remote import Location
from tfctr.io.streams import reading
from tfctr.io.tables import flatten_structs, pandas_index
from tfctr.io.typed import is_list
from tfctr.schema import Kind

_BUFFER_BYTES = 2**18
_TOKEN_BYTES = 8


class ParquetFile(Part):
    """Reads pages as they are needed, so that a huge row group costs no more than a small one."""

    def __init__(self, path: Location, options: Options) -> None:
        self._path = path
        with reading(path), path.open("rb") as stream:
            file = pq.ParquetFile(stream)
        schema, self._metadata = file.schema_arrow, file.metadata
        self._groups = list(range(self._metadata.num_row_groups))
        sizes = [self._metadata.row_group(group).num_rows for group in self._groups]
        self._starts = np.cumsum([0, *sizes])
        flat = flatten_structs(pa.Table.from_batches([], schema)).schema
        super().__init__(str(path), flat.names)
        self._fields = dict(zip(self.columns, flat, strict=True))
        self.index_columns = set(pandas_index(schema)) & set(self.columns)

    def declared(self) -> dict[str, Kind]:
        return {name: "multi" for name, field in self._fields.items() if is_list(field.type)}

    def keep_share(self, span: Span) -> bool:
        middles = (self._starts[:-1] + self._starts[1:]) / (2 * self._starts[-1] + 1)
        self._groups = np.flatnonzero((span[0] <= middles) & (middles < span[1])).tolist()
        self.is_whole = len(self._groups) == len(middles)
        return bool(self._groups)

    @property
    def is_read_here(self) -> bool:
        return bool(self._groups)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        def convert(numbered: tuple[int, pa.Table]) -> Batch:
            start, table = numbered
            columns = {name: table[self._fields[name].name] for name in names}
            return self._batch(columns, np.arange(start, start + len(table)))

        stored = [self._fields[name].name for name in names]
        # Metadata covers all rows, but hides how long the text behind a dictionary is.
        size = self._stored_cell_bytes(stored)
        with contextlib.closing(self._tables(stored, PROBED_ROWS)) as probe:
            if first := next(probe, None):
                size = max(size, cell_bytes(convert(first)))
        return map_ahead(convert, self._tables(stored, batch_rows(len(stored), size)))

    def _stored_cell_bytes(self, stored: list[str]) -> float:
        """The mean size of a cell in the longest column of any row group."""
        metadata = self._metadata
        starts = tuple(f"{name}." for name in stored)
        schema = metadata.schema
        wanted = [
            at for at in range(len(schema)) if f"{schema.column(at).path}.".startswith(starts)
        ]
        sizes = (
            max(chunk.total_uncompressed_size, chunk.num_values * _TOKEN_BYTES) / group.num_rows
            for group in map(metadata.row_group, range(metadata.num_row_groups))
            if group.num_rows >= PROBED_ROWS
            for chunk in map(group.column, wanted)
        )
        return max(sizes, default=0)

    def _tables(self, stored: list[str], step: int) -> Generator[tuple[int, pa.Table]]:
        start = 1 + int(self._starts[self._groups[0]])
        with reading(self._path), contextlib.ExitStack() as stack:
            # Arrow reads a local file itself, without the interpreter's lock.
            path = self._path
            source = path if isinstance(path, Path) else stack.enter_context(path.open("rb"))
            reader = {"metadata": self._metadata, "buffer_size": _BUFFER_BYTES, "pre_buffer": False}
            file = stack.enter_context(pq.ParquetFile(source, **reader))
            for rows in file.iter_batches(step, self._groups, stored):
                rows.validate(full=True)  # The reader itself passes invalid UTF-8.
                yield start, flatten_structs(pa.Table.from_batches([rows]))
                start += len(rows)

"""Parquet files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tfctr.data.canonical import is_list
from tfctr.data.cells import Batch
from tfctr.data.prefetch import map_ahead
from tfctr.data.readers.part import Options, Part, batch_rows
from tfctr.data.readers.streams import reading
from tfctr.data.readers.tables import flatten_structs, pandas_index
from tfctr.schema import Kind

_BUFFER_BYTES = 2**18


class ParquetFile(Part):
    """Reads pages as they are needed, so that a huge row group costs no more than a small one."""

    def __init__(self, path: Path, options: Options) -> None:
        import pyarrow.parquet as pq

        self._path = path
        with reading(path), path.open("rb") as stream:
            schema = pq.read_schema(stream)
        flat = flatten_structs(pa.Table.from_batches([], schema)).schema
        super().__init__(str(path), flat.names)
        self._fields = dict(zip(self.columns, flat, strict=True))
        self.index_columns = set(pandas_index(schema)) & set(self.columns)

    def declared(self) -> dict[str, Kind]:
        return {name: "multi" for name, field in self._fields.items() if is_list(field.type)}

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        def convert(numbered: tuple[int, pa.Table]) -> Batch:
            start, table = numbered
            columns = {name: table[self._fields[name].name] for name in names}
            return self._batch(columns, np.arange(start, start + len(table)))

        return map_ahead(convert, self._tables([self._fields[name].name for name in names]))

    def _tables(self, stored: list[str]) -> Iterator[tuple[int, pa.Table]]:
        import pyarrow.parquet as pq

        start = 1
        with (
            reading(self._path),
            pq.ParquetFile(self._path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            for rows in file.iter_batches(batch_rows(len(stored)), columns=stored):
                rows.validate(full=True)  # The reader itself passes invalid UTF-8.
                yield start, flatten_structs(pa.Table.from_batches([rows]))
                start += len(rows)

"""Makes `Cells` of a column of any type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.io.cells import Cells, narrowed
from tfctr.io.typed import is_float_list, to_arrow, to_text


def to_cells(column: Any) -> Cells:
    """Takes an Arrow, NumPy or pandas array or a list, converting each distinct value once."""
    array = to_arrow(column)
    if is_float_list(array.type):
        return Cells(array, narrowed(np.arange(len(array)), len(array)))
    if pa.types.is_dictionary(array.type) and len(array.dictionary) > len(array):
        array = array.dictionary_decode()
    if pa.types.is_float16(array.type):
        # Arrow has few kernels for these.
        array = array.cast(pa.float32())
    if not pa.types.is_dictionary(array.type):
        if not (pa.types.is_primitive(array.type) or pa.types.is_string(array.type)):
            array = to_text(array)
        array = array.dictionary_encode()
    distinct, codes = array.dictionary, array.indices
    if codes.null_count:
        codes = codes.cast(pa.int32()).fill_null(len(distinct))
        distinct = pa.concat_arrays([distinct, pa.nulls(1, distinct.type)])
    if not str(distinct.type).startswith(("int", "uint", "float", "double", "timestamp")):
        distinct = to_text(distinct)
    return Cells(distinct, narrowed(codes.to_numpy(), len(distinct)))


def repeated(text: str, rows: int) -> Cells:
    """A column with the same cell in every row."""
    return Cells(pa.array([text]), np.zeros(rows, np.uint8))


def concatenate(columns: Sequence[Cells]) -> Cells:
    """The rows of these columns, one after another."""
    is_mixed = len({column.distinct.type for column in columns}) > 1
    parts = [column.values if is_mixed else column.distinct for column in columns]
    distinct = pa.concat_arrays(parts)
    positions = np.arange(len(distinct))
    if not is_float_list(distinct.type):
        merged = distinct.dictionary_encode(null_encoding="encode")
        distinct, positions = merged.dictionary, merged.indices.to_numpy()
    positions = narrowed(positions, len(distinct))
    pieces = np.split(positions, np.cumsum(list(map(len, parts)))[:-1])
    codes = [piece[column.codes] for piece, column in zip(pieces, columns, strict=True)]
    return Cells(distinct, np.concatenate(codes), columns[0].decimal_mark)

"""A caller's rows as the served model takes them.

The log reader defines every conversion. Values that it would leave as they are skip it, because
its Arrow calls take longer than a small request does.
"""

import contextlib
import math
import os
from collections.abc import Container, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tfctr.columns.times import request_seconds
from tfctr.columns.values import serving_values
from tfctr.columns.vectors import unpacked
from tfctr.errors import InputError
from tfctr.io import open_log
from tfctr.io.numbers import EXACT_LIMIT
from tfctr.schema import Column

# A longer frame is read in batches, so that it is never held whole as Python objects.
MAX_LEAN_ROWS = 5000

_PLAIN = frozenset({str, int, float, type(None)})


def feed_blocks(rows: Any, inputs: Mapping[str, Column]) -> Iterator[dict[str, list]]:
    """Consecutive blocks of rows by input name. A list of one value is shared by its block."""
    if isinstance(rows, pd.Series):
        yield shared_feeds(rows.to_dict(), inputs, required=True)
    elif isinstance(rows, Mapping):
        if _is_one_row(rows, inputs):
            yield shared_feeds(rows, inputs, required=True)
        else:
            _refuse_ambiguous_lists(rows, inputs)
            yield from _block_of_columns(rows, inputs)
    elif isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        if rows:
            yield from _block_of_columns(_columns_of_records(rows, inputs), inputs)
    elif isinstance(rows, str | os.PathLike | list | tuple):
        # The log reader would take text or a path for the name of a file.
        raise InputError("rows must be a table, a dict or a list of dicts")
    elif _is_small_frame(rows, inputs):
        yield from _block_of_columns(_columns_of_frame(rows), inputs)
    else:
        yield from read_blocks(rows, inputs)


def names_in(rows: Any) -> Container:
    """The columns that these rows have."""
    if isinstance(rows, list | tuple):
        return set().union(*(row for row in rows if isinstance(row, Mapping)))
    if isinstance(rows, Mapping | pd.Series | pd.DataFrame):
        return rows
    return getattr(rows, "column_names", None) or getattr(rows, "columns", ())


def missing_feed(column: Column) -> Any:
    return _served([None], column)


def shared_feeds(
    row: Mapping[str, Any], inputs: Mapping[str, Column], required: bool = False
) -> dict[str, list]:
    """One value for each input that `row` has a cell for."""
    feeds = {}
    for name, column in inputs.items():
        if column.name in row:
            feeds[name] = _served([row[column.name]], column)
        elif required:
            raise _missing(row, inputs)
    return feeds


def read_blocks(table: Any, inputs: Mapping[str, Column]) -> Iterator[dict[str, list]]:
    """Converts through the log reader."""
    names = [column.name for column in inputs.values()]
    for batch in open_log(table, expected=names).batches(names):
        feeds = {}
        for name, column in inputs.items():
            values, codes = (
                serving_values(batch, column, is_request=True),
                batch.cells[column.name].codes,
            )
            if column.width:
                feeds[name] = unpacked(values, column.width)[codes]
            else:
                feeds[name] = np.asarray(values)[codes].tolist()
        yield feeds


def already_served(values: list, column: Column) -> list | None:
    """The values with missing ones filled in, or None if any of them needs the reader."""
    feed: list = []
    if column.dtype == "string":
        if column.kind == "weighted" or (column.separator and any(map(_is_in_brackets, values))):
            return None
        # The space is the only printable character that trimming removes.
        if len(values) > 1 and set(map(type, values)) == {str}:
            joined = "".join(values)
            if joined.isprintable() and " " not in joined:
                return values
        for value in values:
            if type(value) is str and value.isprintable() and value == value.strip():
                feed.append(value)
            elif value is None or (type(value) is float and value != value):
                feed.append("")
            else:
                return None
        return feed
    for value in values:
        if (type(value) is float or type(value) is int) and not abs(value) >= EXACT_LIMIT:
            feed.append(value)
        elif value is None:
            feed.append(math.nan)
        else:
            return None
    return _as_seconds(feed, column) if column.kind == "time" else feed


def _is_in_brackets(value: Any) -> bool:
    return type(value) is str and value.startswith("[")


def _as_seconds(feed: list, column: Column) -> list | None:
    numbers = np.array(feed, np.float64)
    seconds = request_seconds(numbers, column.time_format)
    return seconds.tolist() if (np.isnan(seconds) == np.isnan(numbers)).all() else None


def _matrix(values: Any, column: Column) -> np.ndarray:
    with contextlib.suppress(ValueError, TypeError):
        matrix = np.array(values.tolist() if isinstance(values, pd.Series) else values, np.float32)
        if matrix.shape[1:] == (column.width,):
            return matrix
    blocks = read_blocks({column.name: values}, {column.name: column})
    return np.vstack([np.zeros((0, column.width), np.float32), *(b[column.name] for b in blocks)])


def _served(values: Any, column: Column) -> Any:
    if column.width:
        return _matrix(values, column)
    is_vector = isinstance(values, np.ndarray | pd.Series) and values.ndim == 1
    plain = values.tolist() if is_vector and _survives_tolist(values.dtype) else values
    if type(plain) is list and (feed := already_served(plain, column)) is not None:
        return feed
    blocks = read_blocks({column.name: values}, {column.name: column})
    return [value for block in blocks for value in block[column.name]]


def _survives_tolist(dtype: Any) -> bool:
    """`tolist` widens float32, for example, and makes integers of times."""
    return dtype.kind in "iuU" or dtype.type in (np.float64, np.object_, str)


def _is_column(value: Any) -> bool:
    if type(value) in _PLAIN:
        return False
    return type(value) is list or (pd.api.types.is_list_like(value) and hasattr(value, "__len__"))


def _is_one_row(rows: Mapping[str, Any], inputs: Mapping[str, Column]) -> bool:
    """A list is a column, except in a list-valued column beside nothing but single values."""
    found = False
    for column in inputs.values():
        values = rows.get(column.name)
        if not _is_column(values):
            found = True
        elif not _could_be_tokens(values, column):
            return False
    return found


def _could_be_tokens(values: Any, column: Column) -> bool:
    """Whether these may be one list's tokens: none is a list itself, native or written out."""
    if column.width:
        are_numbers = all(isinstance(value, Real) for value in values)
        return are_numbers and (len(values) == column.width or not all(map(math.isnan, values)))
    return bool(column.separator) and not any(
        column.separator in value.strip() or _is_in_brackets(value)
        if isinstance(value, str)
        else _is_column(value)
        for value in values
    )


def _refuse_ambiguous_lists(columns: Mapping[str, Any], inputs: Mapping[str, Column]) -> None:
    """Whatever the lengths, so that a call's meaning never hangs on their being equal."""
    given = [column for column in inputs.values() if _is_column(columns.get(column.name))]
    for column in given if len(given) > 1 else ():
        values = columns[column.name]
        if column.width or isinstance(values, pd.Series) or len(values) < 2:
            continue
        if not _could_be_tokens(values, column):
            continue
        if tokens := [value for value in values if not pd.isna(value) and value != ""]:
            first, second = (str(token) for token in (tokens * 2)[:2])
            raise InputError(
                f"column {column.name!r} holds lists, so [{first!r}, {second!r}, ...] may be one "
                f"list or one item for each row. Write [[{first!r}, {second!r}, ...]] for one "
                f"list that all rows share, or [[{first!r}], [{second!r}], ...] for a list each"
            )


def _is_small_frame(rows: Any, inputs: Mapping[str, Column]) -> bool:
    return (
        isinstance(rows, pd.DataFrame)
        and len(rows) <= MAX_LEAN_ROWS
        and rows.columns.is_unique
        and set(rows.columns.tolist()).issuperset(column.name for column in inputs.values())
    )


def _columns_of_frame(frame: pd.DataFrame) -> dict[Any, Any]:
    """Lists where they are exact: pandas takes longer to make each column's Series."""
    lists = frame.to_numpy(object).T.tolist()
    return {
        name: values if _survives_tolist(dtype) else frame[name]
        for name, dtype, values in zip(frame.columns.tolist(), frame.dtypes, lists, strict=True)
    }


def _columns_of_records(records: Any, inputs: Mapping[str, Column]) -> dict[str, list]:
    present = set().union(*records)
    names = [column.name for column in inputs.values() if column.name in present]
    return {name: [record.get(name) for record in records] for name in names}


def _block_of_columns(columns: Any, inputs: Mapping[str, Column]) -> Iterator[dict[str, list]]:
    feeds, longest, length = {}, "", 1
    for name, column in inputs.items():
        if column.name not in columns:
            raise _missing(columns, inputs)
        values = columns[column.name]
        is_one = not _is_column(values) or (column.width and _could_be_tokens(values, column))
        feed = feeds[name] = _served([values] if is_one else values, column)
        if len(feed) not in (1, length):
            if longest:
                raise InputError(
                    f"column {column.name!r} has {len(feed)} values but {longest!r} has {length}"
                )
            longest, length = column.name, len(feed)
    if length:
        yield feeds


def _missing(columns: Any, inputs: Mapping[str, Column]) -> InputError:
    names = [column.name for column in inputs.values() if column.name not in columns]
    return InputError(f"the rows lack the columns {names}; give None where a value is unknown")

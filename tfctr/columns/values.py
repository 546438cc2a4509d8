"""Cells as a model takes them. The stored column rules: nothing is inferred here."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.columns import vectors
from tfctr.columns.lists import respelled, shortened
from tfctr.columns.times import DATE_ORDERS, numbers_to_seconds, parse_dates, request_seconds
from tfctr.errors import InputError
from tfctr.io.brackets import ABRIDGED
from tfctr.io.cells import Batch
from tfctr.io.numbers import DECIMAL, EXACT_LIMIT, is_missing, matches
from tfctr.io.typed import LIST_MARK, to_text
from tfctr.schema import Column

# Stands for an id that a float64 input cannot carry. It scores as unseen.
MISFIT = float("inf")

NOT_A_NUMBER = "which is not a number. Correct the cell, or leave it empty"
AMBIGUOUS_NUMBER = (
    "whose separator may mark either decimals or thousands. "
    "Write numbers with a decimal point and no thousands separator"
)
WRITE_ISO = "Write times as 2024-01-31 or 2024-01-31T09:30:00Z"

_ABRIDGED = (
    "from which NumPy has left most items out. Save the table as Parquet, or turn each array "
    "into a list first"
)
_WEIGHTED_TOKEN = rf"[^\s:]+(:{DECIMAL})?"
_WEIGHTED_LIST = rf"^[\s{LIST_MARK}]*({_WEIGHTED_TOKEN}([\s{LIST_MARK}]+|$))*$"


def serving_values(
    batch: Batch, column: Column, *, is_request: bool = False
) -> pa.Array | np.ndarray:
    """A column's distinct values as the served model takes them, aligned with `Cells.values`.

    A request may give times as seconds since 1970 too. In a log, two units would be a fault.
    Vectors come packed.
    """
    cells = batch.cells[column.name]
    if column.kind == "vector":
        return _vectors(batch, column)
    if column.separator:
        return _lists(batch, column)
    if column.dtype == "string":
        return cells.values
    if column.kind == "time":
        return _seconds(batch, column, is_request)
    numbers = cells.numbers
    if column.kind == "categorical":
        misfit = numbers.unreadable | numbers.damaged | (abs(numbers.values) >= EXACT_LIMIT)
        return np.where(misfit, MISFIT, numbers.values)
    refuse(batch, column.name, numbers.ambiguous, AMBIGUOUS_NUMBER)
    refuse(batch, column.name, numbers.unreadable, NOT_A_NUMBER)
    return numbers.values


def _lists(batch: Batch, column: Column) -> pa.StringArray:
    cells = batch.cells[column.name]
    if column.kind == "weighted":
        lists = _weighted_lists(batch, column)
    elif column.max_tokens:
        refuse(batch, column.name, matches(cells.values, ABRIDGED), _ABRIDGED)
        lists = cells.lists
    else:
        lists = cells.values
    lists = respelled(lists, column)
    return shortened(lists, column.separator, column.max_tokens) if column.max_tokens else lists


def _vectors(batch: Batch, column: Column) -> pa.LargeBinaryArray:
    cells = batch.cells[column.name]
    found = cells.vectors
    if found.unreadable.any():
        refuse(batch, column.name, matches(cells.values, ABRIDGED), _ABRIDGED)
        rule = "which is not a list of numbers. Correct the cell, or leave it empty"
        refuse(batch, column.name, found.unreadable, rule)
    is_other = (found.lengths != column.width) & (found.lengths > 0)
    if len(rows := np.flatnonzero(is_other[cells.codes])):
        rule = (
            f"which is {found.lengths[cells.codes[rows[0]]]:,} numbers, but the column's vectors "
            f"have {column.width:,}. Give each that many, or leave the cell empty"
        )
        refuse(batch, column.name, is_other, rule)
    return vectors.packed(found, column.width)


def _weighted_lists(batch: Batch, column: Column) -> pa.StringArray:
    text = batch.cells[column.name].values
    rule = "which is not a list of id:value tokens. Write it like '17:0.5 203:1'"
    refuse(batch, column.name, ~matches(text, _WEIGHTED_LIST), rule)
    # A libsvm entry whose value is 1 is read as a bare id.
    return pc.replace_substring_regex(text, rf"^([^\s:{LIST_MARK}]+)$", r"\1:1")


def _seconds(batch: Batch, column: Column, is_request: bool) -> np.ndarray:
    cells = batch.cells[column.name]
    convert = request_seconds if is_request else numbers_to_seconds
    seconds = convert(cells.numbers.values, column.time_format)
    rest = np.isnan(seconds)
    seconds[rest] = parse_dates(cells.distinct.filter(rest), column.time_format)
    rest = np.isnan(seconds)
    rest[rest] = ~is_missing(to_text(cells.distinct.filter(rest)))
    remedy = WRITE_ISO
    if column.time_format in DATE_ORDERS:
        remedy += f", or with the {column.time_format} as in training"
    elif column.time_format:
        since = "" if column.time_format == "YYMMDDHH" else " since 1970"
        remedy += f", or in {column.time_format}{since} as in training"
    if is_request and column.time_format != "seconds":
        remedy += ", or in seconds since 1970"
    refuse(batch, column.name, rest, f"which is not a time. {remedy}")
    return seconds


def refuse(batch: Batch, name: str, values: np.ndarray, reason: str) -> None:
    if found := batch.cite(name, values):
        raise InputError(f"{found}, {reason}.")

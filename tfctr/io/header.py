"""Finds a delimited file's separator and header from its first lines."""

import collections
import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Collection

from tfctr.io.numbers import DECIMAL, find_decimal_mark
from tfctr.io.part import fold

SEPARATORS = ",\t;|\x01 "
SAMPLE_LINES = 64


@dataclasses.dataclass(frozen=True)
class Header:
    """A file's dialect and column names.

    Attributes:
        separator: What stands between cells.
        names: The header's cells.
        lines: How many lines come before the data: the header and whatever is above it.
        decimal_mark: What the first rows write fractions with; `""` if they do not show it.
        is_data: The header looks like the rows below it.
    """

    separator: str
    names: list[str]
    lines: int
    decimal_mark: str = ""
    is_data: bool = False


def find_header(text: str, hints: Collection[str]) -> Header:
    """The likeliest reading of a file's start, given names that its header should hold.

    Only a separator and a header are chosen here. The rows are then parsed strictly, so that a
    wrong choice or a ragged row is an error and never a silent loss.
    """
    lines = [line + "\n" for line in text.split("\n")]
    wanted = set(map(fold, hints))
    readings = [_read(lines, separator, wanted) for separator in SEPARATORS]
    header = max(readings, key=lambda reading: reading[0])[1]
    rows = _first_rows(lines[header.lines :], header.separator)
    # Spreadsheets separate with semicolons exactly where the comma is the decimal mark.
    usual = "," if header.separator == ";" else ""
    mark = find_decimal_mark([cell.strip() for row in rows for cell in row.names], usual)
    return dataclasses.replace(header, decimal_mark=mark, is_data=_is_like(header, rows))


def _is_like(header: Header, rows: list[Header]) -> bool:
    """Whether most of its cells are numbers, or stand in their column again."""
    names = [name.strip() for name in header.names]
    below = [set(map(str.strip, own)) for own in zip(*(row.names for row in rows), strict=False)]
    alike = [
        bool(re.fullmatch(DECIMAL, name)) or name in cells
        for name, cells in zip(names, below, strict=False)
    ]
    is_numbered = names == list(map(str, range(len(names))))
    return 2 * sum(alike) >= len(names) and not is_numbered


def _read(lines: list[str], separator: str, wanted: set[str]) -> tuple[tuple, Header]:
    rows = _first_rows(lines, separator)
    if not rows:
        return (), Header(separator, [], 0)
    widths = collections.Counter(len(row.names) for row in rows[len(rows) // 2 :])
    width = max(widths, key=lambda count: (widths[count], count))

    def filled(row: Header) -> int:
        return sum(bool(name.strip()) for name in row.names)

    def hits(row: Header) -> int:
        return len(wanted.intersection(map(fold, row.names)))

    # Columns that are empty throughout, as a trailing separator makes, do not count.
    fullest = max(filled(row) for row in rows if len(row.names) == width)

    def is_full(row: Header) -> bool:
        unnamed_index = not row.names[0].strip()
        return len(row.names) == width and filled(row) + unnamed_index >= fullest

    # A full row is no title, so the header cannot be below it.
    last = next(at for at, row in enumerate(rows) if is_full(row))
    candidates = rows[: last + 1]
    header = max(candidates, key=lambda row: (hits(row), hits(row) and len(row.names) == width))
    if not hits(header):
        header = next(row for row in candidates if 2 * filled(row) > fullest or is_full(row))
    below = [row for row in rows if row.lines > header.lines]
    even = sum(len(row.names) == len(header.names) for row in below) / len(below) if below else 1
    splits = len(header.names) > 1
    # Spaces separate cells only in a file that no other separator splits.
    plausible = splits and (separator != " " or even == 1)
    rank = hits(header), plausible, splits == plausible, separator != " ", even > 0.5
    return (*rank, -header.lines, even, len(header.names)), header


def _first_rows(lines: list[str], separator: str) -> list[Header]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    filled, rows = filter(lambda row: "".join(row).strip(), reader), []
    # At a very long cell, the rows above it are enough to go by.
    with contextlib.suppress(csv.Error):
        for cells in itertools.islice(filled, SAMPLE_LINES):
            rows.append(Header(separator, cells, reader.line_num))
    return rows

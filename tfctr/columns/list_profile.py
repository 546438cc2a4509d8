"""Works out whether a column's cells hold several things each, and how those are written."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.columns import lists, vectors
from tfctr.errors import InputError
from tfctr.io.brackets import BRACKETED, unbracketed
from tfctr.io.cells import Cells
from tfctr.io.numbers import matches
from tfctr.io.typed import LIST_MARK, MAX_VECTOR_WIDTH, to_text
from tfctr.io.vectors import parse_vectors
from tfctr.schema import Column, Kind

_NEARLY_ALL = 0.9
_FIRST_ROWS = 200


class ListProfile:
    """The part of a `Profile` that is about lists and vectors. `sample` is that profile's.

    Attributes:
        is_native: Whether the cells are lists with no separator of their own.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self.is_native = False
        self._free_separators = lists.SEPARATORS
        self._first_rows: pa.StringArray | None = None
        self._kind: Kind | None = None
        self._is_judged = False

    def update(self, cells: Cells, sample: pa.StringArray) -> None:
        if self._first_rows is None:
            self._first_rows = to_text(cells.distinct.take(cells.codes[:_FIRST_ROWS]))
        self.is_native |= cells.is_floats
        if not (cells.is_text and len(sample)):
            return
        if not self._is_judged:
            self._kind, self._is_judged = self.evident_kind(sample), True
        # Cells keep what is parsed now for the passes that follow.
        if self._kind == "vector":
            _ = cells.vectors
        else:
            self._note_marks(cells.lists if self._kind else cells.values)

    def absorb(self, other: ListProfile) -> None:
        self.is_native |= other.is_native
        self._free_separators = "".join(
            m for m in self._free_separators if m in other._free_separators
        )
        if self._first_rows is None:
            self._first_rows = other._first_rows

    def first_lengths(self, separator: str) -> np.ndarray:
        """How many tokens each of the first rows holds."""
        cells = pa.array([], pa.string()) if self._first_rows is None else self._first_rows
        marked = pc.replace_substring(unbracketed(cells), separator, LIST_MARK)
        return pc.count_substring_regex(marked, f"[^{LIST_MARK}]+").to_numpy()

    def vector_column(self, sample: pa.StringArray) -> Column:
        width = vectors.usual_width(parse_vectors(sample))
        if not 0 < width <= MAX_VECTOR_WIDTH:
            found = f"over {MAX_VECTOR_WIDTH:,}" if width else "no"
            raise InputError(
                f"Column {self._name!r} holds {found} numbers in a cell, but a vector takes 1 to "
                f"{MAX_VECTOR_WIDTH:,}. Write a sparse one as id:value tokens, or leave the "
                "column out with --ignore."
            )
        return Column(self._name, "vector", "float32", width=width)

    def list_column(
        self, sample: pa.StringArray, kind: Kind, separator: str, max_tokens: int
    ) -> Column:
        separator, marks = " " if kind == "weighted" else separator, ""
        if not separator and (self.is_native or _are_bracketed(sample)):
            # The log names no separator, so any that no token holds will do.
            separator, marks = self._free_separators[:1] or LIST_MARK, self._free_separators[1:]
        separator = separator or lists.commonest_separator(sample)
        cells = pc.replace_substring(unbracketed(sample), LIST_MARK, separator)
        cells = cells.filter(pc.not_equal(cells, ""))
        column = Column(self._name, kind, "string", separator, max_tokens=max_tokens, marks=marks)
        if kind == "multi":
            column = dataclasses.replace(column, padding=lists.find_padding(cells, separator))
        ids = lists.split_tokens(lists.respelled(cells, column), separator)
        valued = kind == "multi" and lists.have_values(ids)
        if valued or kind == "weighted":
            ids = lists.without_values(ids)
        marks += " " * bool(marks and matches(ids, r"^[A-Za-z_]*\d+$").all())
        return dataclasses.replace(
            column, whole=lists.mostly_whole(ids), valued=valued, marks=marks
        )

    def evident_kind(self, sample: pa.StringArray) -> Kind | None:
        """What the cells are, if they are vectors or stand in brackets."""
        has_several = len(sample) and matches(sample, rf"\d.*[\s,;|^{LIST_MARK}].*\d").any()
        if has_several and vectors.are_vectors(parse_vectors(sample)):
            return "vector"
        return "multi" if _are_bracketed(sample) else None

    def _note_marks(self, text: pa.StringArray) -> None:
        # Searching the bytes at once is far quicker than searching each string.
        offsets = np.frombuffer(text.buffers()[1], np.int32)[text.offset :]
        data = bytes(memoryview(text.buffers()[2] or b"")[offsets[0] : offsets[len(text)]])
        self.is_native = self.is_native or LIST_MARK.encode() in data
        self._free_separators = "".join(
            mark for mark in self._free_separators if mark.encode() not in data
        )


def _are_bracketed(sample: pa.StringArray) -> bool:
    """An id in braces is no list, so some must hold several tokens or none."""
    if not len(sample) or matches(sample, BRACKETED).mean() < _NEARLY_ALL:
        return False
    return bool(matches(unbracketed(sample), f"{LIST_MARK}|^$").any())

"""JSON Lines: one object on each line."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from tfctr.errors import InputError
from tfctr.io.cells import Batch, quote
from tfctr.io.part import Options, Part, check_width
from tfctr.io.remote import Location
from tfctr.io.streams import text_blocks
from tfctr.io.typed import is_spark_vector
from tfctr.schema import Kind

# Parsed objects take many times the room of their text.
_CHUNK_ROWS = 4096
_STRICT = msgspec.json.Decoder(dict)


class JsonLinesFile(Part):
    """Not parsed by Arrow, which rounds long ids and refuses a column that changes type."""

    omits_missing = True

    def __init__(self, path: Location, options: Options) -> None:
        self._path, self._encoding = path, options.encoding
        keys: dict[str, Any] = {}
        self._lists: set[str] = set()
        # A key may first appear on the last line.
        for rows, _ in self._chunks():
            for row in rows:
                keys.update(row)
            check_width(str(path), len(keys))
            self._lists.update(
                key for row in rows[:100] for key, value in row.items() if type(value) is list
            )
            if options.satisfied_by(keys):
                break
        super().__init__(str(path), list(keys))
        self._keys = dict(zip(self.columns, keys, strict=True))

    def declared(self) -> dict[str, Kind]:
        return {name: "multi" for name, key in self._keys.items() if key in self._lists}

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        keys = [self._keys[name] for name in names]
        for rows, numbers in self._chunks():
            columns = (list(map(dict.get, rows, itertools.repeat(key))) for key in keys)
            yield self._batch(dict(zip(names, columns, strict=True)), numbers)

    def _chunks(self) -> Iterator[tuple[list[dict[str, Any]], np.ndarray]]:
        first = 1
        for block in text_blocks(self._path, self._encoding):
            lines = block.split("\n")[:-1]
            filled = list(map(bool, map(str.strip, lines)))
            numbers = np.flatnonzero(filled) + first
            first += len(lines)
            lines = list(itertools.compress(lines, filled))
            for start in range(0, len(lines), _CHUNK_ROWS):
                chunk = slice(start, start + _CHUNK_ROWS)
                yield self._rows(lines[chunk], numbers[chunk]), numbers[chunk]

    def _rows(self, lines: list[str], numbers: np.ndarray) -> list[dict[str, Any]]:
        is_flat = "".join(lines).count("{") == len(lines)
        try:
            rows = list(map(_STRICT.decode, lines))
            return rows if is_flat else list(map(_flatten, rows))
        except msgspec.DecodeError, RecursionError:
            # Python writes NaN and Infinity, which only its own, slower parser takes.
            return list(map(self._parse, numbers, lines, strict=True))

    def _parse(self, number: int, line: str) -> dict[str, Any]:
        try:
            row = json.loads(line)
            if type(row) is dict:
                return _flatten(row) if line.count("{") > 1 else row
            problem = "not an object"
        except (ValueError, RecursionError) as error:
            problem = f"not valid JSON ({getattr(error, 'msg', error)})"
        raise InputError(
            f"{self._path}, row {number}: {quote(line)} is {problem}. "
            "Write one whole JSON object on each line."
        )


def _flatten(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if type(value) is dict and is_spark_vector(value):
            flat[prefix + key] = value
        elif type(value) is dict:
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat

"""JSON Lines: one object on each line."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfctr.data.cells import Batch, quote
from tfctr.data.readers.part import Options, Part, check_width
from tfctr.data.readers.streams import text_blocks
from tfctr.errors import InputError
from tfctr.schema import Kind

# Parsed objects take many times the room of their text.
_CHUNK_ROWS = 8192


class JsonLinesFile(Part):
    """Parsed by Python, as Arrow rounds long ids and refuses a column that changes type."""

    omits_missing = True

    def __init__(self, path: Path, options: Options) -> None:
        self._path, self._encoding = path, options.encoding
        keys: dict[str, None] = {}
        self._lists: set[str] = set()
        # A key may first appear on the last line.
        for rows, _ in self._chunks():
            for shape in dict.fromkeys(map(tuple, rows)):
                keys |= dict.fromkeys(shape)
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
            columns = zip(*[tuple(map(row.get, keys)) for row in rows], strict=True)
            yield self._batch(dict(zip(names, columns, strict=True)), numbers)

    def _chunks(self) -> Iterator[tuple[list[dict[str, Any]], np.ndarray]]:
        first = 1
        for block in text_blocks(self._path, self._encoding):
            lines = block.split("\n")[:-1]
            filled = [(number, line) for number, line in enumerate(lines, first) if line.strip()]
            first += len(lines)
            for start in range(0, len(filled), _CHUNK_ROWS):
                chunk = filled[start : start + _CHUNK_ROWS]
                rows = [self._parse(number, line) for number, line in chunk]
                yield rows, np.array([number for number, _ in chunk])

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
        if type(value) is dict:
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat

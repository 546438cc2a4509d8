"""Vowpal Wabbit's text format: `label 'tag|namespace feature:value feature ...|...`."""

import collections
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tfctr.errors import InputError
from tfctr.io.cells import Batch, quote
from tfctr.io.numbers import DECIMAL
from tfctr.io.part import Options, Part, check_width
from tfctr.io.remote import Location
from tfctr.io.streams import text_blocks
from tfctr.schema import Kind

# An optional label, an importance of 1 and a tag, before the first namespace.
_HEAD = re.compile(rf"\s*(?:({DECIMAL})\s+)?(?:1(?:\.0*)?\s+)?(?:'\S*\s*|[^\s|]*)")
WABBIT_ROW = re.compile(rf"(?:{DECIMAL}\s+){{1,3}}\S*\s*\|[^\s|,]*\s[^,]*|\|\w*\s[^,]*")
_UNNAMED = "features"


class WabbitFile(Part):
    """Each namespace is a column of `feature:value` tokens, empty where a row has none."""

    omits_missing = True

    def __init__(self, path: Location, options: Options) -> None:
        self._path, self._options = path, options
        names: dict[str, None] = {}
        for columns, _ in self._chunks():
            names |= dict.fromkeys(columns)
            check_width(str(path), len(names))
            if options.satisfied_by(names):
                break
        super().__init__(str(path), list(names))

    def declared(self) -> dict[str, Kind]:
        return {name: "weighted" for name in self.columns if name != self._options.label_name}

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        for columns, numbers in self._chunks():
            yield self._batch(
                {n: [columns[n].get(at) for at in numbers] for n in names}, np.array(numbers)
            )

    def _chunks(self) -> Iterator[tuple[dict[str, dict[int, str]], list[int]]]:
        first = 1
        for block in text_blocks(self._path, self._options.encoding):
            lines = {at: line for at, line in enumerate(block.split("\n"), first) if line.strip()}
            columns: dict[str, dict[int, str]] = collections.defaultdict(dict)
            for number, line in lines.items():
                for name, cell in self._cells(number, line):
                    columns[name][number] = f"{columns[name].get(number, '')} {cell}"
            first += block.count("\n")
            yield columns, list(lines)

    def _cells(self, number: int, line: str) -> Iterator[tuple[str, str]]:
        head, *spaces = line.split("|")
        found = _HEAD.fullmatch(head)
        if not (found and spaces) or any(re.match(r"\S*:", space) for space in spaces):
            raise InputError(
                f"{self._path}, row {number}: {quote(line)} is not a Vowpal Wabbit line that tfctr "
                "reads, which has a label and namespaces, without weights for either. Write the "
                "log as CSV, and name a column of weights with --weight."
            )
        if found[1]:
            yield self._options.label_name, found[1]
        for space in spaces:
            name, _, features = space.replace("\t", " ").partition(" ")
            yield name or _UNNAMED, features

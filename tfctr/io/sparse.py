"""libffm (`label field:id:value ...`), and libsvm and libfm (`label id:value ...`)."""

import abc
import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.errors import InputError
from tfctr.io.cells import Batch, quote
from tfctr.io.numbers import DECIMAL, matches, to_mask
from tfctr.io.part import Options, Part, check_width
from tfctr.io.prefetch import map_ahead
from tfctr.io.remote import Location
from tfctr.io.streams import text_blocks
from tfctr.io.typed import join_runs
from tfctr.schema import Kind

_ENTRIES = {
    "id:value": rf"\d+:{DECIMAL}",
    "field:id:value": rf"\d{{1,9}}:[^\s:]+:{DECIMAL}",
}
_FIELD = re.compile(r"field_(0|[1-9][0-9]*)")
# A token takes far more room while it is parsed than a cell does.
_ASSUMED_COLUMNS = 256


def format_of(line: str) -> str | None:
    """The sparse format that a file's first line is written in, if any."""
    for name, entry in zip(("libsvm", "libffm"), _ENTRIES.values(), strict=True):
        if re.fullmatch(rf"[+-]?[01](\.0*)?(\s+{entry})+\s*", line):
            return name
    return None


@dataclasses.dataclass(frozen=True)
class _Rows:
    """Rows split into tokens. `owners` gives each entry's row, and a label may be `""`."""

    numbers: np.ndarray
    labels: pa.StringArray
    entries: pa.StringArray
    owners: np.ndarray

    def counts(self) -> np.ndarray:
        return np.bincount(self.owners, minlength=len(self.numbers))


class _SparseFile(Part):
    _entry: str

    def __init__(self, path: Location, options: Options) -> None:
        self._path, self._options = path, options
        first = next((rows for rows in self._rows() if len(rows.numbers)), None)
        if first is None:
            raise InputError(f"{path} has no rows. Check how it was written.")
        labelled = matches(first.labels, ".").any()
        fields = [f"field_{number}" for number in self._find_fields(first)]
        super().__init__(str(path), [options.label_name] * int(labelled) + fields)
        self._fields = fields

    @abc.abstractmethod
    def _find_fields(self, first: _Rows) -> list[int]:
        """The numbers of the file's fields, given its first rows."""

    @abc.abstractmethod
    def _split_fields(self, rows: _Rows, fields: list[int]) -> list[pa.StringArray]:
        """A column for each of these fields."""

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        known = set(self._fields)
        fields = {name: int(name.removeprefix("field_")) for name in names if name in known}
        for rows in self._rows():
            cells = self._split_fields(rows, list(fields.values()))
            columns = dict.fromkeys(names, rows.labels) | dict(zip(fields, cells, strict=True))
            yield self._batch(columns, rows.numbers)

    def _rows(self) -> Iterator[_Rows]:
        return map_ahead(lambda block: self._tokenize(*block), self._numbered_blocks())

    def _numbered_blocks(self) -> Iterator[tuple[int, str]]:
        first = 1
        for block in text_blocks(self._path, self._options.encoding, _ASSUMED_COLUMNS):
            yield first, block
            first += block.count("\n")

    def _tokenize(self, first: int, block: str) -> _Rows:
        if "#" in block:
            block = re.sub(r"(?m)(^|[ \t])#.*", "", block)
        lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([block]), "\n").flatten())
        filled = to_mask(pc.not_equal(lines, ""))
        numbers = first + np.flatnonzero(filled)
        lists = pc.ascii_split_whitespace(lines.filter(filled))
        tokens, starts = lists.flatten(), lists.offsets.to_numpy()[:-1]
        heads = tokens.take(starts)
        labelled = ~to_mask(pc.match_substring(heads, ":"))
        is_entry = np.ones(len(tokens), bool)
        is_entry[starts[labelled]] = False
        entries, owners = tokens.filter(is_entry), lists.value_parent_indices().to_numpy()[is_entry]
        # One search of the whole block is much quicker than one for each entry.
        joined = join_runs(entries, np.array([len(entries)]), " ")
        if not matches(joined, rf"^({_ENTRIES[self._entry]}( |$))*$")[0]:
            at = int(np.argmin(matches(entries, f"^{_ENTRIES[self._entry]}$")))
            raise InputError(
                f"{self._path}, row {numbers[owners[at]]}: {quote(entries[at].as_py())} is not "
                f"{self._entry}. Correct the entry, or give the file's --format."
            )
        return _Rows(numbers, pc.if_else(labelled, heads, ""), entries, owners)


class LibffmFile(_SparseFile):
    """Each field is a column of `id:value` tokens, empty where a row has none."""

    _entry = "field:id:value"
    omits_missing = True

    def declared(self) -> dict[str, Kind]:
        return dict.fromkeys(self._fields, "weighted")

    def _find_fields(self, first: _Rows) -> list[int]:
        expected = filter(None, map(_FIELD.fullmatch, self._options.expected))
        fields = {int(match[1]) for match in expected}
        for rows in [first] if fields and not self._options.every_column else self._rows():
            fields.update(np.unique(_split_entries(rows)[0]).tolist())
            check_width(str(self._path), len(fields))
        return sorted(fields)

    def _split_fields(self, rows: _Rows, fields: list[int]) -> list[pa.StringArray]:
        numbers, tokens = _split_entries(rows)
        order = np.argsort(numbers, kind="stable")
        starts = np.searchsorted(numbers[order], fields, "left")
        stops = np.searchsorted(numbers[order], fields, "right")
        columns = []
        for start, stop in zip(starts, stops, strict=True):
            chosen = order[start:stop]
            lengths = np.bincount(rows.owners[chosen], minlength=len(rows.numbers))
            columns.append(join_runs(tokens.take(chosen), lengths, " "))
        return columns


def _split_entries(rows: _Rows) -> tuple[np.ndarray, pa.StringArray]:
    """Each entry's field number, and the `id:value` that follows it."""
    halves = pc.split_pattern(rows.entries, ":", max_splits=1)
    return pc.list_element(halves, 0).cast(pa.int32()).to_numpy(), pc.list_element(halves, 1)


class LibsvmFile(_SparseFile):
    """The n-th entry of every row makes field n: a bare id where its value is 1."""

    _entry = "id:value"

    def declared(self) -> dict[str, Kind]:
        kinds: dict[str, Kind] = dict.fromkeys(self._fields, "categorical")
        for batch in self.batches(self._fields):
            for name, cells in batch.cells.items():
                if matches(cells.values, ":").any():
                    kinds[name] = "weighted"
        return kinds

    def _find_fields(self, first: _Rows) -> list[int]:
        self._check_counts(first, first.counts()[0])
        return list(range(first.counts()[0]))

    def _split_fields(self, rows: _Rows, fields: list[int]) -> list[pa.StringArray]:
        width = len(self._fields)
        self._check_counts(rows, width)
        columns = []
        for field in fields:
            cells = rows.entries.take(np.arange(field, len(rows.entries), width))
            cells = cells.dictionary_encode()
            bare = pc.replace_substring_regex(cells.dictionary, r":1(\.0*)?$", "")
            columns.append(pa.DictionaryArray.from_arrays(cells.indices, bare))
        return columns

    def _check_counts(self, rows: _Rows, width: int) -> None:
        counts = rows.counts()
        if len(uneven := np.flatnonzero(counts != width)):
            raise InputError(
                f"{self._path}, row {rows.numbers[uneven[0]]}: found {counts[uneven[0]]} entries "
                f"where the first row has {width}. A model embeds each field apart, and in this "
                "format only an entry's position tells its field. Give every row one entry for "
                "each field, or write libffm (field:id:value) or CSV."
            )

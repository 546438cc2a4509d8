"""CSV, TSV, ARFF and the headerless Criteo format."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfctr.errors import InputError
from tfctr.io.canonical import to_cells
from tfctr.io.cells import Batch, Cells, quote
from tfctr.io.header import SAMPLE_LINES, SEPARATORS, Header, find_header
from tfctr.io.numbers import to_mask
from tfctr.io.part import MAX_COLUMNS, MAX_ROW_CHARACTERS, Options, Part, check_width, fold
from tfctr.io.prefetch import map_ahead
from tfctr.io.quoting import Quoting
from tfctr.io.remote import Location
from tfctr.io.streams import first_text, text_blocks
from tfctr.schema import Kind

_CRITEO_COUNTS = [f"I{number}" for number in range(1, 14)]
_CRITEO_IDS = [f"C{number}" for number in range(1, 27)]
CRITEO_ROW = re.compile(r"([01]\t)?((-?\d+(\.\d+)?)?\t){13}(\w*\t){25}\w*")
_ARFF_CELL = re.compile(
    r"""(?m)'((?:[^'\\\n]|\\.)*)'|"((?:[^"\\\n]|\\.)*)"|^%.*|(?<![^,\s])\?(?![^,\s])"""
)
_TEXT = pa.dictionary(pa.int32(), pa.string())


class _RowError(Exception):
    """A fault in a block, whose place in the file only the consumer knows."""

    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


@dataclasses.dataclass(frozen=True)
class _Block:
    cells: dict[str, Cells]
    positions: np.ndarray
    length: int
    blank_rows: int = 0


class _DelimitedFile(Part):
    """Parses blocks of whole rows on threads, every cell as text."""

    def __init__(self, path: Location, options: Options, header: Header) -> None:
        super().__init__(str(path), header.names)
        self._path, self._encoding, self._header = path, options.encoding, header
        self._quoting = Quoting(header.separator)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        first_row = self._header.lines + 1
        self.blank_rows = 0
        try:
            for block in map_ahead(lambda text: self._parse(*text, names), self._whole_rows()):
                self.blank_rows += block.blank_rows
                yield Batch(block.cells, self.name, first_row + block.positions)
                first_row += block.length
        except _RowError as error:
            raise InputError(f"{self.name}, row {first_row + error.row}: {error.problem}") from None

    def _whole_rows(self) -> Iterator[tuple[str, bool]]:
        """Blocks of text that end between rows, and whether their quotes are sound."""
        skip, carried = self._header.lines, ""
        for block in text_blocks(self._path, self._encoding, len(self.columns)):
            if skip:
                *above, block = block.split("\n", skip)
                skip -= len(above)
            text, carried = carried + self._as_csv(block), ""
            if self._quoting.is_closed(text):
                yield text, True
                continue
            if self._quoting.ends_in_cell(text):
                end = self._quoting.sound_rows(text)[1]
                text, carried = text[:end], text[end:]
                yield text, True
                if len(carried) > MAX_ROW_CHARACTERS:
                    break
            else:
                yield text, False
                return
        if carried:
            yield carried, False

    def _as_csv(self, text: str) -> str:
        return text

    def _parse(self, text: str, sound: bool, names: Sequence[str]) -> _Block:
        if not sound:
            row, start = self._quoting.sound_rows(text)
            raise _RowError(
                row,
                f"a quote is left open in {quote(text[start : start + 100].splitlines()[0])}. "
                'Close it, and double any quote inside a quoted cell ("").',
            )
        if not text:
            return _Block({}, np.empty(0, np.int64), 0)
        # Arrow would drop a byte-order mark at the start of every block; a line feed guards it.
        data = b"\n" + self._quoting.without_padding(text).encode()
        cells, positions, length = self._read(data, names or self.columns[:1])
        blank = _blank_rows(cells)
        if blank.any() and len(cells) < len(self.columns):
            blank = _blank_rows(self._read(data, self.columns)[0])
        # With one column, a blank row cannot be told from a missing value.
        if not blank.any() or len(self.columns) == 1:
            return _Block(cells, positions, length)
        empty_lines = len(re.findall(rb"\n(?=\n)", data))
        cells = {name: column.take(~blank) for name, column in cells.items()}
        return _Block(cells, positions[~blank], length, max(int(blank.sum()) - empty_lines, 0))

    def _read(self, data: bytes, names: Sequence[str]) -> tuple[dict[str, Cells], np.ndarray, int]:
        """These columns, the positions of their rows in the block, and the block's row count."""
        skipped: list[int] = []
        faults: list[_RowError] = []
        separator = self._header.separator

        def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.replace(separator, "").strip():
                skipped.append(row.number - 2)
                return "skip"
            problem = (
                f"expected {row.expected_columns} cells but found {row.actual_columns} in "
                f"{quote(row.text)}. Correct the row, and quote any cell that holds {separator!r}."
            )
            faults.append(_RowError(row.number - 2, problem))
            return "error"

        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=self.columns
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged_row,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    include_columns=list(names),
                    column_types=dict.fromkeys(names, _TEXT),
                ),
            )
        except pa.ArrowInvalid as error:
            raise (faults[0] if faults else _RowError(0, f"{error} at or below it.")) from None
        mark, columns = self._header.decimal_mark, {name: to_cells(table[name]) for name in names}
        cells = {name: Cells(own.distinct, own.codes[1:], mark) for name, own in columns.items()}
        length = table.num_rows - 1 + len(skipped)
        return cells, np.delete(np.arange(length), skipped), length


def _blank_rows(cells: dict[str, Cells]) -> np.ndarray:
    blank = np.array(True)
    for column in cells.values():
        blank = blank & to_mask(pc.equal(column.values, ""))[column.codes]
        if not blank.any():
            break
    return blank


class HeadedFile(_DelimitedFile):
    """A delimited file with a header."""

    def __init__(self, path: Location, options: Options) -> None:
        text = first_text(path, options.encoding, SAMPLE_LINES)
        first = text.lstrip("\n").partition("\n")[0]
        self._has_colons = (
            "::" in first and not set(first) & set("\t;\x01") and _parts_by_colons(text)
        )
        hints = [options.label_name, *options.expected]
        header = find_header(self._as_csv(text), hints)
        check_width(str(path), len(header.names))
        if not "".join(header.names).strip(SEPARATORS):
            raise InputError(f"{path} has no header. Name the columns in its first row.")
        is_unnamed = set(map(fold, hints)).isdisjoint(map(fold, header.names))
        if header.is_data and is_unnamed and (options.label or options.expected):
            raise InputError(
                f"{path} has no header: its first row, {quote(first)}, looks like data. Put a line "
                f"above it that names the {len(header.names)} columns, with the same separator, "
                f"among them {(options.label or hints[-1])!r}."
            )
        super().__init__(path, options, header)

    def _as_csv(self, text: str) -> str:
        # Arrow takes only a separator of one character.
        return text.replace("::", "\x01") if self._has_colons else text


def _parts_by_colons(text: str) -> bool:
    """Whether every line has `::` equally often."""
    return len({line.count("::") for line in text.split("\n")[:SAMPLE_LINES] if line.strip()}) == 1


class ArffFile(_DelimitedFile):
    """Weka's format: a line that names each column, then rows with commas."""

    def __init__(self, path: Location, options: Options) -> None:
        head, *rows = re.split(
            r"(?im)^[ \t]*@data[ \t]*\n",
            first_text(path, options.encoding, MAX_COLUMNS),
            maxsplit=1,
        )
        named = re.findall(r"""(?im)^\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""", head)
        if not (rows and named) or re.search(r"(?m)^\s*\{", rows[0]):
            raise InputError(
                f"{path} is an ARFF file, but a sparse one or one without @attribute and @data "
                "lines. Convert it to CSV: java weka.core.converters.CSVSaver -i FILE -o FILE.csv"
            )
        lines = head.count("\n") + 1
        super().__init__(path, options, Header(",", list(map("".join, named)), lines, "."))

    def _as_csv(self, text: str) -> str:
        """Comments become blank lines, `?` an empty cell, and single quotes double ones."""

        def rewritten(found: re.Match[str]) -> str:
            inner = found[1] or found[2]
            return '"{}"'.format(re.sub(r"\\(.)", r"\1", inner).replace('"', '""')) if inner else ""

        return _ARFF_CELL.sub(rewritten, text)


class CriteoFile(_DelimitedFile):
    """Tab-separated rows without a header: an optional label, 13 counts and 26 ids."""

    def __init__(self, path: Location, options: Options) -> None:
        names = _CRITEO_COUNTS + _CRITEO_IDS
        line = first_text(path, options.encoding).lstrip("\n").partition("\n")[0]
        if line.count("\t") != len(names) - 1:
            names.insert(0, options.label_name)
        super().__init__(path, options, Header("\t", names, lines=0))

    def declared(self) -> dict[str, Kind]:
        counts: dict[str, Kind] = dict.fromkeys(_CRITEO_COUNTS, "numeric")
        return counts | dict.fromkeys(_CRITEO_IDS, "categorical")

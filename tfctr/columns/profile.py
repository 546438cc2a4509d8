"""Works out what a column holds from all of its cells, in bounded memory."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.columns import lists, names, times, values, vectors, words
from tfctr.columns.date_order import DateOrders
from tfctr.columns.list_profile import ListProfile
from tfctr.errors import InputError
from tfctr.io.cells import Batch
from tfctr.io.numbers import matches, parse_numbers
from tfctr.io.typed import to_text
from tfctr.io.vectors import parse_vectors
from tfctr.schema import Column, Kind, TimeFormat

_SAMPLE_CELLS = 4096
_SAMPLE_BYTES = 2**20
_NEARLY_ALL = 0.9
# JSON parsers misread a number by up to three steps of its last bit.
_NOISY_STEPS = 8
_MOST_IGNORED_BITS = 16
_OR_TEXT = "or name the column in --text or --ignore"


class Profile:
    """Tests each reading of a column against every batch, until a cell refutes it.

    Attributes:
        name: The column's key in `Batch.cells`.
        lists: What it knows of the cells as lists.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._first_texts: set[str] = set()
        # For each refuted reading, the start of a message about the first cell that refuted it.
        self._against: dict[str, str] = {}
        self._number_range = (np.inf, -np.inf)
        self._earliest = np.inf
        self._has_missing_number = False
        self._whole = self._hour_stamps = self._calendar_numbers = True
        self._first_number: str | None = None
        self._first_date: str | None = None
        self._date_orders = DateOrders(name)
        self.lists = ListProfile(name)
        self._sample = pa.array([], pa.string())
        self._batches = 0

    @property
    def constant(self) -> bool:
        """Whether every row holds the same value, which may be the missing one."""
        lowest, highest = self._number_range
        same_number = self._safe_numbers() and lowest == highest and not self._has_missing_number
        return bool(len(self._first_texts) < 2 or same_number)

    @property
    def holds_quantities(self) -> bool:
        """Whether the tokens of its lists are numbers that ids would not be."""
        return vectors.are_quantities(parse_vectors(self._sample))

    @property
    def remark(self) -> str:
        """Names the stray cell that made text of a column of numbers or dates, if there is one."""
        if "number" not in self._against or not len(self._sample):
            return ""
        is_loose_date = matches(self._sample, times.LOOSE_DATE)
        readable = {
            "number": ~np.isnan(parse_numbers(self._sample).values),
            "time": ~np.isnan(times.parse_dates(self._sample)) | is_loose_date,
        }
        for reading, cells in readable.items():
            if reading in self._against and cells.mean() >= _NEARLY_ALL:
                return f"{self._against[reading]}, which is not a {reading}"
        return ""

    def update(self, batch: Batch) -> None:
        """Takes in one more batch."""
        cells = batch.cells[self.name]
        used = cells.used()
        distinct = cells.distinct if used.all() else cells.distinct.filter(used)
        if not len(distinct):
            return
        if len(self._first_texts) < 2:
            some = to_text(distinct[:: len(distinct) // 64 + 1]) if cells.is_floats else distinct
            self._first_texts.update(to_text(pc.unique(some)[:8]).to_pylist())
        if not {"number", "time"} <= self._against.keys():
            self._test_numbers_and_times(batch, used)
        self._extend_sample(distinct)
        self.lists.update(cells, self._sample)

    def absorb(self, others: Sequence[Profile]) -> None:
        """Takes in what was found in later stretches of the log."""
        for other in others:
            self._first_texts |= other._first_texts
            self._against = other._against | self._against
            lowest, highest = zip(self._number_range, other._number_range, strict=True)
            self._number_range = min(lowest), max(highest)
            self._earliest = min(self._earliest, other._earliest)
            self._has_missing_number |= other._has_missing_number
            self._whole &= other._whole
            self._hour_stamps &= other._hour_stamps
            self._calendar_numbers &= other._calendar_numbers
            self._first_number = self._first_number or other._first_number
            self._first_date = self._first_date or other._first_date
            self._date_orders.absorb(other._date_orders)
            self.lists.absorb(other.lists)
        self._add_to_sample([other._sample for other in others], np.random.default_rng(0))

    def column(
        self,
        kind: Kind | None = None,
        *,
        text: bool = False,
        separator: str = "",
        max_tokens: int = 0,
        is_listed: bool = False,
    ) -> Column:
        """The column as inferred, or of the given kind if its cells allow that.

        Args:
            kind: What the user or the file's format declares.
            text: The served input is a string even if every id is a number.
            separator: What the user says stands between a list's tokens.
            max_tokens: The most tokens of a list that the model will read.
            is_listed: The file's format calls the cells lists, which may be of ids or of floats.
        """
        if kind is None:
            kind = "multi" if separator else "categorical" if text else self._infer_kind(is_listed)
        if kind == "numeric":
            self._require("number", f"{values.NOT_A_NUMBER}, or read the column as --categorical")
            self._require("unambiguous", f"{values.AMBIGUOUS_NUMBER}, {_OR_TEXT}")
            return Column(self.name, kind, "float64", whole=self._whole)
        if kind == "time":
            return Column(self.name, kind, "float64", time_format=self._time_format())
        if kind in ("multi", "weighted"):
            return self.lists.list_column(self._sample, kind, separator, max_tokens)
        if kind == "vector":
            return self.lists.vector_column(self._sample)
        if kind == "words":
            return Column(self.name, kind, "string", max_tokens=max_tokens)
        if not text and self._safe_numbers():
            ignored = 0 if self._whole else _spare_bits(parse_numbers(self._sample).values)
            return Column(self.name, kind, "float64", whole=self._whole, ignored_bits=ignored)
        return Column(self.name, kind, "string", whole=lists.mostly_whole(self._sample))

    def _infer_kind(self, is_listed: bool) -> Kind:
        if is_listed or self.lists.is_native:
            return self.lists.evident_kind(self._sample) or "multi"
        if self._all_numbers() and names.is_named_as_time(self.name) and self._numbers_are_times():
            return "time"
        # Fractions show that a few very long numbers are not ids.
        if self._safe_numbers() or (self._all_numbers() and not self._whole):
            return "numeric"
        if self._first_date and not self._first_number and "time" not in self._against:
            # One date in every row is left out anyway, and need not show its order.
            is_moot = self.constant and matches(self._sample, times.LOOSE_DATE).any()
            return "categorical" if is_moot else "time"
        # Only text that is no number can be a vector: "1,5" is one and a half.
        if "number" in self._against and (kind := self.lists.evident_kind(self._sample)):
            return kind
        if lists.find_separator(self._sample):
            return "multi"
        if "number" not in self._against and "safe" not in self._against:
            self._require("unambiguous", f"{values.AMBIGUOUS_NUMBER}, {_OR_TEXT}")
        return "words" if words.are_words(self._sample) and not self.remark else "categorical"

    def _all_numbers(self) -> bool:
        return bool(self._first_number) and not {"number", "unambiguous"} & self._against.keys()

    def _safe_numbers(self) -> bool:
        return self._all_numbers() and "safe" not in self._against

    def _numbers_are_times(self) -> bool:
        """Durations, hours of the day and years are far too small to be."""
        if self._calendar_numbers or "time" in self._against:
            return False
        if self._hour_stamps:
            return self._earliest >= 10_01_01_00
        return times.are_likely_epochs(self._earliest, self._number_range[1])

    def _time_format(self) -> TimeFormat:
        self._require("time", f"which is not a time. {values.WRITE_ISO}, or as epoch numbers")
        if not self._first_number:
            return self._date_orders.settled(_OR_TEXT)
        if self._hour_stamps:
            return "YYMMDDHH"
        if self._calendar_numbers:
            raise InputError(
                f"{self._first_number}, which looks like a date without separators. "
                f"{values.WRITE_ISO}, as YYMMDDHH or as epoch numbers."
            )
        if times.is_spreadsheet_day(np.array(self._number_range)).all():
            raise InputError(
                f"{self._first_number}, which looks like a spreadsheet's day number. "
                f"{values.WRITE_ISO}."
            )
        return times.epoch_format(self._number_range[1])

    def _require(self, reading: str, reason: str) -> None:
        if reading in self._against:
            raise InputError(f"{self._against[reading]}, {reason}.")

    def _refute(self, reading: str, batch: Batch, offending: np.ndarray) -> None:
        if reading not in self._against and (found := batch.cite(self.name, offending)):
            self._against[reading] = found

    def _test_numbers_and_times(self, batch: Batch, used: np.ndarray) -> None:
        cells = batch.cells[self.name]
        if self._first_date and cells.is_text:
            filled = cells.values.filter(pc.not_equal(cells.values, ""))
            # Parsing these as numbers would be slow, and tell nothing new.
            if not np.isnan(times.parse_dates(filled)).any():
                return
        numbers = cells.numbers
        self._refute("number", batch, numbers.unreadable & ~numbers.ambiguous)
        self._refute("unambiguous", batch, numbers.ambiguous)
        self._refute("safe", batch, numbers.damaged)
        present = used & ~np.isnan(numbers.values)
        if present.any():
            self._first_number = self._first_number or batch.cite(self.name, present)
            self._note_numbers(numbers.values[present])
        self._has_missing_number |= bool((used & ~present).any())
        if "time" in self._against:
            return
        dated = np.zeros(len(present), bool)
        if numbers.unreadable.any():
            dated = ~np.isnan(times.parse_dates(cells.distinct))
            if cells.is_text and not dated.all():
                dated |= self._date_orders.update(batch, used)
            self._first_date = self._first_date or batch.cite(self.name, dated)
        self._refute("time", batch, (numbers.unreadable & ~dated) | np.isinf(numbers.values))

    def _note_numbers(self, numbers: np.ndarray) -> None:
        lowest, highest = self._number_range
        self._number_range = (min(lowest, numbers.min()), max(highest, numbers.max()))
        real = ~np.isin(numbers, times.NEVER)
        self._earliest = numbers.min(initial=self._earliest, where=real)
        self._whole = self._whole and bool((numbers == np.floor(numbers)).all())
        if self._hour_stamps:
            self._hour_stamps = not np.isnan(times.numbers_to_seconds(numbers, "YYMMDDHH")).any()
        if self._calendar_numbers:
            # One number refutes most columns, and testing all is slow.
            parts = numbers[:1], numbers
            self._calendar_numbers = all(times.is_calendar_number(part).all() for part in parts)

    def _extend_sample(self, cells: pa.Array) -> None:
        """Keeps distinct cells from the whole log, as its first rows may be unlike the rest."""
        self._batches += 1
        # Merging takes time, so the further into the log, the fewer batches are sampled.
        if self._batches % (self._batches // 8 + 1) and len(self._sample) > 1:
            return
        random = np.random.default_rng(self._batches)
        wanted = max(_SAMPLE_CELLS - len(self._sample), _SAMPLE_CELLS // self._batches, 1)
        wanted = min(wanted, len(cells) * _SAMPLE_BYTES // max(cells.nbytes, 1) + 1)
        if len(cells) > wanted:
            cells = cells.take(random.choice(len(cells), wanted, replace=False))
        text = to_text(cells)
        self._add_to_sample([text.filter(pc.not_equal(text, ""))], random)

    def _add_to_sample(self, texts: list[pa.StringArray], random: np.random.Generator) -> None:
        sample = pc.unique(pa.concat_arrays([self._sample, *texts]))
        room = min(_SAMPLE_CELLS, len(sample) * _SAMPLE_BYTES // max(sample.nbytes, 1) + 1)
        if len(sample) > room:
            sample = sample.take(random.choice(len(sample), room, replace=False))
        self._sample = sample


def _spare_bits(ids: np.ndarray) -> int:
    """How many last bits these number ids can lose and still stay well apart."""
    steps = np.diff(np.unique(abs(ids[np.isfinite(ids)])).view(np.int64))
    closest = int(steps[steps > _NOISY_STEPS].min(initial=2**62))
    return min(closest.bit_length() - 2, _MOST_IGNORED_BITS)

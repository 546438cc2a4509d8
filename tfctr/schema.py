"""The raw columns that a model reads. Plain data, shared by training, exports and clients."""

import dataclasses
import json
import keyword
import math
import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

Kind = Literal["categorical", "numeric", "time", "multi", "weighted", "values", "words", "vector"]
DateOrder = Literal["month first", "day first", "year first"]
EpochUnit = Literal["seconds", "milliseconds", "microseconds", "nanoseconds"]
TimeFormat = Literal["", EpochUnit, "YYMMDDHH", DateOrder]

OUTPUT = "ctr"
SERVING_SIGNATURE = "serving_default"
JOINED_SIGNATURE = "joined"
EXAMPLES_SIGNATURE = "examples"
COLUMNS_SIGNATURE = "columns"


@dataclasses.dataclass(frozen=True)
class Column:
    """One input column.

    Attributes:
        name: The column's name in the log.
        kind: An id, a quantity, a timestamp, a list of ids, a sparse format's `id:value` tokens, a
            list of the values that go with another's ids, free text, or a list of floats.
        dtype: What the served model takes. Missing is `""` or NaN.
        separator: What stands between the tokens of a list.
        time_format: How the log writes a timestamp as a number, or what stands first in a date
            like 3/4/25; `""` for dates with one reading.
        whole: Its ids are whole numbers, so `"7.0"` is `"7"` even in a string input.
        ignored_bits: How many last bits of a fractional number id don't count, as JSON parsers
            change them.
        max_tokens: The most tokens of a list that the model reads, half from each end. With 0, as
            in format 1, it reads a list's start, and brackets are part of the tokens.
        marks: Other characters that may stand for the separator.
        padding: A token that only fills a list up, at either end.
        valued: A list's tokens are `id:value`.
        ids_in: For a list of values, the column of their ids.
        width: How many numbers a vector holds.
        key: The column by which it is joined from a side table, if it is.
    """

    name: str
    kind: Kind
    dtype: Literal["string", "float64", "float32"]
    separator: str = ""
    time_format: TimeFormat = ""
    whole: bool = False
    ignored_bits: int = 0
    max_tokens: int = 0
    marks: str = ""
    padding: str = ""
    valued: bool = False
    ids_in: str = ""
    width: int = 0
    key: str = ""

    @property
    def is_split(self) -> bool:
        """Whether the model takes its text apart."""
        return bool(self.separator) or self.kind == "words"

    @property
    def cell_shape(self) -> list[int]:
        return [self.width] * bool(self.width)

    @property
    def missing(self) -> Any:
        """One row's input where the value is not known."""
        return "" if self.dtype == "string" else [math.nan] * self.width or math.nan


@dataclasses.dataclass(frozen=True)
class Head:
    """One label, and the model's logit for it.

    Attributes:
        name: Its output: `ctr` for the first, and otherwise its column's name.
        number: Its place among the labels.
        after_click: It happens only with a click, and its logit is of that given the click.
    """

    name: str = OUTPUT
    number: int = 0
    after_click: bool = False


CLICK = Head()


def input_names(columns: Sequence[Column]) -> list[str]:
    """Names each column's serving input: its own name wherever TensorFlow accepts that."""
    # TensorFlow tells inputs apart without regard to case.
    first_spellings = {column.name.lower(): column.name for column in reversed(columns)}
    taken = set(first_spellings)
    names = []
    for position, column in enumerate(columns):
        name = column.name
        if not _is_input_name(name) or first_spellings[name.lower()] != name:
            name = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_") or f"column_{position}"
            name = name if name[0].isalpha() else f"column_{name}"
            while name.lower() in taken or not _is_input_name(name):
                name += "_"
            taken.add(name.lower())
        names.append(name)
    return names


def _is_input_name(name: str) -> bool:
    reserved = keyword.iskeyword(name) or name == "self"
    return re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) is not None and not reserved


def describe_inputs(columns: Sequence[Column]) -> str:
    """The JSON that an export carries: an object from each input's name to its column."""
    described = zip(input_names(columns), map(dataclasses.asdict, columns), strict=True)
    return json.dumps(dict(described), indent=1)


def parse_inputs(description: str) -> dict[str, Column]:
    """Reads `describe_inputs`, passing over attributes that a later release adds."""
    return msgspec.json.decode(description, type=dict[str, Column])

"""Reads cells as numbers, in the ways that logs and spreadsheets write them."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# From here on, float64 merges neighbouring integers.
EXACT_LIMIT = 2.0**53

_POWERS_OF_TEN = np.array([float(10**power) for power in range(19)])
_MISSING = (
    r"(?i)^(|#?n/?a|n\.a\.|<na>|[+-]?nan|nat|null|\(null\)|none|nil|\\n|missing|--?|[–—?.]"
    r"|#(div/0|value|num|ref|null)!)$"
)
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_EXPONENT = r"([eE][+-]?\d{1,3})?"
DECIMAL = rf"[+-]?(\d+(\.\d*)?|\.\d+){_EXPONENT}"
_PLAIN = f"^{DECIMAL}$"
_GAP = "[ '’\u00a0\u202f]"
_POINT_STYLE = rf"^[+-]?[1-9]\d{{0,2}}((,\d{{3}})+|({_GAP}\d{{3}})+)(\.\d+)?$"
_COMMA_STYLE = rf"^[+-]?(\d+|[1-9]\d{{0,2}}((\.\d{{3}})+|({_GAP}\d{{3}})+)),\d+{_EXPONENT}$"
# A fraction that cannot be read as thousands.
_FRACTION = r"-?(0[{mark}]\d+|\d+([{other}]\d\d\d)*[{mark}](\d\d?|\d{{4,}}))"
_DOTTED_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(\.\d{3})+$"


@dataclasses.dataclass(frozen=True)
class Numbers:
    """Cells read as numbers. Every attribute is aligned with the cells.

    Attributes:
        values: NaN where a cell is missing or unreadable.
        unreadable: Neither a number nor a spelling of missing.
        ambiguous: Unreadable only because, like `1,234`, it may be either of two numbers.
        damaged: Has leading zeros or too many digits to survive as an id.
    """

    values: np.ndarray
    unreadable: np.ndarray
    ambiguous: np.ndarray
    damaged: np.ndarray


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the strings in which a regular expression is found."""
    return to_mask(pc.match_substring_regex(text, pattern))


def to_mask(flags: pa.BooleanArray) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False, writable=True)


def is_missing(text: pa.StringArray) -> np.ndarray:
    """A mask of the spellings of a missing number or time."""
    return matches(text, _MISSING)


def find_decimal_mark(cells: Sequence[str], default: str) -> str:
    """The decimal mark that these cells of a file agree on."""
    marks = {
        mark
        for mark, other in (".,", ",.")
        if any(map(re.compile(_FRACTION.format(mark=mark, other=other)).fullmatch, cells))
    }
    return default if not marks else marks.pop() if len(marks) == 1 else ""


def parse_numbers(text: pa.StringArray, decimal_mark: str = "") -> Numbers:
    """Reads the cells of one column, whose other cells may tell what a comma means."""
    values = np.full(len(text), np.nan)
    unreadable, ambiguous, damaged = np.zeros((3, len(text)), bool)
    lengths = pc.binary_length(text).to_numpy()
    digits = to_mask(pc.ascii_is_decimal(text))
    if digits.any():
        integers = values[digits] = _to_float(text.filter(digits))
        padded = (lengths[digits] > 1) & to_mask(pc.starts_with(text, "0"))[digits]
        damaged[digits] = padded | (integers >= EXACT_LIMIT)
        unreadable |= np.isinf(values)
    rest = ~digits & (lengths > 0)
    if rest.any():
        others = text.filter(rest)
        values[rest], unreadable[rest], ambiguous[rest] = _parse_written(others, decimal_mark)
        damaged[rest] = _too_long(values[rest]) | matches(others, r"^[+-]?(0\d|\d{20})")
    values[unreadable] = np.nan
    return Numbers(values, unreadable, ambiguous, damaged & ~unreadable)


def typed_numbers(array: pa.Array) -> Numbers:
    """What `parse_numbers` would make of the text of these numbers or timestamps."""
    none = np.zeros(len(array), bool)
    if pa.types.is_timestamp(array.type):
        return Numbers(np.full(len(array), np.nan), to_mask(array.is_valid()), none, none)
    values = array.to_numpy(zero_copy_only=False)
    with np.errstate(all="ignore"):
        widened = _as_printed(values) if values.dtype == np.float32 else values.astype(np.float64)
        return Numbers(widened + 0.0, none, none, _too_long(widened))  # The sum makes 0 of -0.


def _as_printed(singles: np.ndarray) -> np.ndarray:
    """Each float32 as its shortest decimal, so that 0.1 is the 0.1 of a CSV file."""
    exact = singles.astype(np.float64)
    left = (exact != np.floor(exact)) | (abs(exact) >= 2.0**63)
    # Powers of ten are exact up to 1e22. Beyond them, Arrow finds the digits.
    extreme = left & ((abs(exact) < 1e-13) | (abs(exact) >= 2.0**63))
    scale = _POWERS_OF_TEN.take(5 - np.floor(np.log10(abs(exact))).astype(int), mode="clip")
    printed, left = exact, left & ~extreme
    for _ in range(4):  # Six to nine digits.
        rounded = np.rint(exact * scale) / scale
        found = left & (rounded.astype(np.float32) == singles)
        printed, left, scale = np.where(found, rounded, printed), left & ~found, scale * 10
    printed[extreme] = _to_float(pa.array(singles[extreme]).cast(pa.string()))
    return printed


def _too_long(values: np.ndarray) -> np.ndarray:
    # Beyond 20 digits, a number written with an exponent is a quantity and no id.
    return (abs(values) >= EXACT_LIMIT) & (abs(values) < 1e20)


def _parse_written(
    text: pa.StringArray, decimal_mark: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values = np.full(len(text), np.nan)
    known = plain = matches(text, _PLAIN)
    ambiguous = np.zeros(len(text), bool)
    if not plain.all():
        known = plain | is_missing(text)
    if not known.all() or decimal_mark == ",":
        text, ambiguous = _respell(pc.replace_substring(text, "−", "-"), decimal_mark)
        plain = matches(text, _PLAIN)
    values[plain] = _to_float(text.filter(plain))
    overflowed = np.isinf(values)
    if not known.all():
        words = pc.index_in(pc.ascii_lower(text), pa.array(list(_WORDS))).fill_null(-1).to_numpy()
        values[words >= 0] = np.array(list(_WORDS.values()))[words[words >= 0]]
        known = known | plain | (words >= 0)
    return values, ~known | overflowed | ambiguous, ambiguous


def _respell(text: pa.StringArray, decimal_mark: str) -> tuple[pa.StringArray, np.ndarray]:
    """Rewrites decimal commas and grouped thousands plainly, and marks what stays ambiguous."""
    point, comma = matches(text, _POINT_STYLE), matches(text, _COMMA_STYLE)
    dotted, plain = matches(text, _DOTTED_THOUSANDS), matches(text, _PLAIN)
    either = point & comma
    # Groups of exactly three digits, as in 101,205,333, may just as well be a list of ids.
    listlike = matches(text, r"^\d{3}(,\d{3})+$")
    grouped = point & ~listlike & matches(text, ",")
    says_comma = (comma & ~point).any()
    says_point = ((grouped & ~comma) | (plain & ~dotted & matches(text, r"\."))).any()
    if not says_comma and not says_point:
        says_comma = decimal_mark == "," and either.any()
        says_point = decimal_mark == "." and grouped.any()
    ambiguous = np.zeros(len(text), bool)
    if says_comma and not says_point:
        comma |= dotted
        point &= ~either & ~listlike
    elif says_point and not says_comma:
        comma &= ~either
    else:
        ambiguous = either | listlike | (dotted & plain & (decimal_mark == ","))
        comma &= ~ambiguous
        point &= ~ambiguous
    ungrouped = pc.replace_substring_regex(text, rf"\.|{_GAP}", "")
    respelled = pc.if_else(point, pc.replace_substring_regex(text, f",|{_GAP}", ""), text)
    return pc.if_else(comma, pc.replace_substring(ungrouped, ",", "."), respelled), ambiguous


def _to_float(text: pa.StringArray) -> np.ndarray:
    return text.cast(pa.float64()).to_numpy()

"""Reads text as numbers, in the ways that logs and spreadsheets write them."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# From here on, float64 merges neighbouring integers.
EXACT_LIMIT = 2.0**53

_MISSING = r"(?i)^(|#?n/?a|<na>|[+-]?nan|nat|null|\(null\)|none|nil|\\n|missing|--?|[–—?.])$"
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_EXPONENT = r"([eE][+-]?\d{1,3})?"
DECIMAL = rf"[+-]?(\d+(\.\d*)?|\.\d+){_EXPONENT}"
_PLAIN = f"^{DECIMAL}$"
_GAP = "[ '’\u00a0\u202f]"
_POINT_STYLE = rf"^[+-]?[1-9]\d{{0,2}}((,\d{{3}})+|({_GAP}\d{{3}})+)(\.\d+)?$"
_COMMA_STYLE = rf"^[+-]?(\d+|[1-9]\d{{0,2}}((\.\d{{3}})+|({_GAP}\d{{3}})+)),\d+{_EXPONENT}$"
_DOTTED_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(\.\d{3})+$"


@dataclasses.dataclass(frozen=True)
class Numbers:
    """Text read as numbers. Every attribute is aligned with the text.

    Attributes:
        values: NaN where a cell is missing or unreadable.
        unreadable: Neither a number nor a spelling of missing.
        ambiguous: Unreadable only because `1,234` may be either of two numbers.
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


def parse_numbers(text: pa.StringArray, decimal_comma: bool = False) -> Numbers:
    """Reads the cells of one column, whose other cells may tell what a comma means."""
    values = np.full(len(text), np.nan)
    unreadable, ambiguous, damaged = np.zeros((3, len(text)), bool)
    digits = to_mask(pc.ascii_is_decimal(text))
    if digits.any():
        integers = text.filter(digits)
        values[digits] = _to_float(integers)
        padded = to_mask(pc.starts_with(integers, "0"))
        padded &= pc.binary_length(integers).to_numpy() > 1
        damaged[digits] = padded | (values[digits] >= EXACT_LIMIT)
        unreadable |= np.isinf(values)
    if not digits.all():
        rest = ~digits
        others = text.filter(rest)
        values[rest], unreadable[rest], ambiguous[rest] = _parse_written(others, decimal_comma)
        too_long = matches(others, r"^[+-]?\d{16,}(\.0*)?$") & (abs(values[rest]) >= EXACT_LIMIT)
        padded = matches(others, r"^[+-]?0\d")
        damaged[rest] = (too_long | padded) & ~unreadable[rest]
    values[unreadable] = np.nan
    return Numbers(values, unreadable, ambiguous, damaged)


def _parse_written(
    text: pa.StringArray, decimal_comma: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values = np.full(len(text), np.nan)
    known = plain = matches(text, _PLAIN)
    ambiguous = np.zeros(len(text), bool)
    if not plain.all():
        known = plain | is_missing(text)
    if not known.all():
        text, ambiguous = _respell(pc.replace_substring(text, "−", "-"), decimal_comma)
        plain = matches(text, _PLAIN)
    values[plain] = _to_float(text.filter(plain))
    overflowed = np.isinf(values)
    if not known.all():
        words = pc.index_in(pc.ascii_lower(text), pa.array(list(_WORDS))).fill_null(-1).to_numpy()
        values[words >= 0] = np.array(list(_WORDS.values()))[words[words >= 0]]
        known = known | plain | (words >= 0)
    return values, ~known | overflowed, ambiguous


def _respell(text: pa.StringArray, decimal_comma: bool) -> tuple[pa.StringArray, np.ndarray]:
    """Rewrites decimal commas and grouped thousands plainly, and marks what stays ambiguous."""
    point, comma = matches(text, _POINT_STYLE), matches(text, _COMMA_STYLE)
    dotted, plain = matches(text, _DOTTED_THOUSANDS), matches(text, _PLAIN)
    either = point & comma
    # Groups of exactly three digits, as in 101,205,333, may just as well be a list of ids.
    listlike = matches(text, r"^\d{3}(,\d{3})+$")
    says_comma = (comma & ~point).any()
    says_point = (
        (point & ~comma & ~listlike & matches(text, ",")) | (plain & ~dotted & matches(text, r"\."))
    ).any()
    if says_comma == says_point:
        says_comma = decimal_comma and not says_point and either.any()
        says_point = False
    ambiguous = np.zeros(len(text), bool)
    if says_comma:
        comma |= dotted
        point &= ~either & ~listlike
    elif says_point:
        comma &= ~either
    else:
        ambiguous = either | listlike
        comma &= ~ambiguous
        point &= ~ambiguous
    ungrouped = pc.replace_substring_regex(text, rf"\.|{_GAP}", "")
    respelled = pc.if_else(point, pc.replace_substring_regex(text, f",|{_GAP}", ""), text)
    return pc.if_else(comma, pc.replace_substring(ungrouped, ",", "."), respelled), ambiguous


def _to_float(text: pa.StringArray) -> np.ndarray:
    return text.cast(pa.float64()).to_numpy()

"""Delimited lists: tells them from other text that holds a delimiter, and cuts them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.io.brackets import replaced
from tfctr.io.numbers import DECIMAL, matches, to_mask
from tfctr.io.typed import LIST_MARK
from tfctr.schema import Column

SEPARATORS = "|^;,"

_MIN_SHARE_OF_LISTS = 0.05
_MAX_SHARE_OF_PROSE = 0.05
# URLs, user agents, JSON and sentences.
_PROSE = r'://|^/|^www\.|[?&]\w+=|/\d[\d.]* \(|^[\[{]|"|[^|^;,]{48}|( [^ |^;,]+){5}|[.!?]$'
_SERIAL = rf"^[A-Za-z_]*-?\d+(\.0)?(:{DECIMAL})?$"
_WHOLE = r"^-?\d+(\.0)?$"


def split_tokens(cells: pa.StringArray, separator: str) -> pa.StringArray:
    """The tokens of all these lists, trimmed, without empty ones."""
    tokens = pc.ascii_trim_whitespace(pc.split_pattern(cells, separator).flatten())
    return tokens.filter(pc.not_equal(tokens, ""))


def escaped(text: str) -> str:
    """An RE2 pattern for this very text."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def blank_tokens(separator: str) -> tuple[str, str]:
    """An RE2 pattern and its replacement, after which only a list's ends can be blank tokens."""
    mark = escaped(separator)
    # A longer separator may overlap itself, so each one is matched, as splitting would find it.
    repeats = "+" if len(separator) == 1 else "*"
    return f"{mark}(?:[[:space:]]*?{mark}){repeats}", separator.replace("\\", "\\\\")


def respellings(column: Column) -> list[tuple[str, str]]:
    """RE2 patterns and replacements that leave a list with one separator, and no padding."""
    steps = [(f"[{escaped(column.marks)}]", column.separator)] * bool(column.marks)
    if column.padding:
        mark, pad = escaped(column.separator), rf"\s*{escaped(column.padding)}(?:\.0)?\s*"
        steps += [(f"^(?:{pad}(?:{mark}|$))+", ""), (f"(?:{mark}{pad})+(?:{mark})?$", "")]
    return steps


def respelled(cells: pa.StringArray, column: Column) -> pa.StringArray:
    cells = pc.replace_substring(cells, LIST_MARK, column.separator)
    for pattern, replacement in respellings(column):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def shortened(cells: pa.StringArray, separator: str, count: int) -> pa.StringArray:
    """Lists with the same ends, `count` tokens in all, and still longer than that if they were."""
    is_long = to_mask(pc.greater(pc.count_substring(cells, separator), count))
    if not is_long.any():
        return cells
    mark = separator if len(separator) == 1 else LIST_MARK
    long = pc.replace_substring(cells.filter(is_long), separator, mark)
    long = pc.replace_substring_regex(long, *blank_tokens(mark))
    # Each end keeps three more tokens, so that a blank one, and the fact that the list was longer,
    # survive.
    kept = count // 2 + 3
    head = pc.split_pattern(long, mark, max_splits=kept)
    tail = pc.split_pattern(long, mark, max_splits=kept, reverse=True)
    ends = (pc.binary_join(p, mark) for p in (pc.list_slice(head, 0, kept), pc.list_slice(tail, 1)))
    has_middle = pc.greater(pc.count_substring(long, mark), 2 * kept)
    long = pc.if_else(has_middle, pc.binary_join_element_wise(*ends, mark), long)
    return replaced(cells, is_long, pc.replace_substring(long, mark, separator))


def mostly_whole(ids: pa.StringArray) -> bool:
    ids = pc.unique(ids)
    return bool(2 * matches(ids, _WHOLE).sum() > len(ids))


def find_separator(cells: pa.StringArray) -> str:
    """The separator of distinct, non-empty cells that are clearly lists, or else `""`."""
    if not len(cells):
        return ""
    marks = SEPARATORS * bool(matches(cells, _PROSE).mean() <= _MAX_SHARE_OF_PROSE)
    return next((mark for mark in marks + " " if _are_lists(cells, mark)), "")


def commonest_separator(cells: pa.StringArray) -> str:
    """The likeliest separator of cells that are known to be lists."""
    counts = [pc.sum(pc.match_substring(cells, mark)).as_py() or 0 for mark in SEPARATORS]
    if not any(counts) and matches(cells, " ").any():
        return " "
    return find_separator(cells) or SEPARATORS[int(np.argmax(counts))]


def find_padding(cells: pa.StringArray, separator: str) -> str:
    """The token that fills lists up to one length: it repeats, and only at one end."""
    tokens, lengths = _split(cells, separator)
    if len(lengths) < 2 or lengths.min() != lengths.max() or lengths[0] < 3:
        return ""
    encoded = tokens.dictionary_encode()
    codes = encoded.indices.to_numpy().reshape(len(lengths), -1)
    commonest = int(np.bincount(codes.ravel()).argmax())
    steps = np.diff((codes == commonest).astype(np.int8), axis=1)
    is_at_one_end = steps.any() and not (steps.min() < 0 < steps.max())
    repeats = (codes == commonest).sum(axis=1).max() > 1
    return encoded.dictionary[commonest].as_py().removesuffix(".0") * bool(
        is_at_one_end and repeats
    )


def without_values(tokens: pa.StringArray) -> pa.StringArray:
    """The ids of `id:value` tokens."""
    return pc.replace_substring_regex(tokens, ":[^:]*$", "")


def have_values(tokens: pa.StringArray) -> bool:
    """Whether these are `id:value`, and not ids like `city:204` that hold a colon."""
    if not len(tokens) or not matches(tokens, f"^.+:{DECIMAL}$").all():
        return False
    ids = pc.unique(without_values(tokens))
    values = pc.unique(pc.replace_substring_regex(tokens, "^.*:", ""))
    return bool(matches(values, r"\.").any() or len(ids) > 2 * len(values))


def _split(cells: pa.StringArray, separator: str) -> tuple[pa.StringArray, np.ndarray]:
    cells = pc.utf8_trim(cells, separator)
    lists = (
        pc.ascii_split_whitespace(cells) if separator == " " else pc.split_pattern(cells, separator)
    )
    return pc.ascii_trim_whitespace(lists.flatten()), pc.list_value_length(lists).to_numpy()


def _are_lists(cells: pa.StringArray, separator: str) -> bool:
    tokens, lengths = _split(cells, separator)
    if (lengths > 1).sum() < 2 or (lengths > 1).mean() < _MIN_SHARE_OF_LISTS:
        return False
    varied = len(np.unique(lengths))
    # Ids from a large catalogue need not recur in a small log.
    if (varied > 2 or lengths.min() > 4) and matches(tokens, _SERIAL).all():
        return True
    # Other text with spaces is words.
    if separator == " ":
        return False
    if have_values(tokens):
        tokens = without_values(tokens)
    # A list's items turn up at any position, while "Paris, France" keeps each in its place.
    codes = tokens.dictionary_encode().indices.to_numpy()
    first = np.zeros(len(codes), bool)
    first[np.cumsum(lengths) - lengths] = True
    roaming = np.isin(codes[~first], codes[first]).mean()
    if separator in "|^":
        recurring = 1 - (codes.max() + 1) / len(codes)
        return bool(roaming >= 0.2 or (varied > 2 and recurring >= 0.2))
    return bool(roaming >= 0.5 and (varied > 1 or lengths.min() > 4))

"""Delimited lists: tells them from other text that holds a delimiter, and cuts them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.io.numbers import matches

SEPARATORS = "|^;,"

_MIN_SHARE_OF_LISTS = 0.05
_MAX_SHARE_OF_PROSE = 0.05
# URLs, user agents, JSON and sentences.
_PROSE = r'://|^/|^www\.|[?&]\w+=|/\d[\d.]* \(|^[\[{]|"|[^|^;,]{48}|( [^ |^;,]+){5}|[.!?]$'


def split_tokens(cells: pa.StringArray, separator: str) -> pa.StringArray:
    """The tokens of all these lists, trimmed, without empty ones."""
    tokens = pc.ascii_trim_whitespace(pc.split_pattern(cells, separator).flatten())
    return tokens.filter(pc.not_equal(tokens, ""))


def blank_tokens(separator: str) -> tuple[str, str]:
    """An RE2 pattern and its replacement, after which only a list's ends can be blank tokens."""
    mark = "".join(f"\\x{{{ord(character):x}}}" for character in separator)
    # A longer separator may overlap itself, so each one is matched, as splitting would find it.
    repeats = "+" if len(separator) == 1 else "*"
    return f"{mark}(?:[[:space:]]*?{mark}){repeats}", separator.replace("\\", "\\\\")


def shortened(cells: pa.StringArray, separator: str, count: int) -> pa.StringArray:
    """Lists that read the same up to `count` tokens. Those that are short enough stay as is."""
    is_long = pc.greater(pc.count_substring(cells, separator), count)
    if not pc.any(is_long).as_py():
        return cells
    long = pc.replace_substring_regex(cells.filter(is_long), *blank_tokens(separator))
    pieces = pc.split_pattern(long, separator, max_splits=count + 1)
    cut = pc.binary_join(pc.list_slice(pieces, 0, count + 1), separator)
    # `replace_with_mask` reserves room for the uncut text, which `take` does not.
    return pc.replace_with_mask(cells, is_long, cut).take(np.arange(len(cells)))


def find_separator(cells: pa.StringArray) -> str:
    """The separator of distinct, non-empty cells that are clearly lists, or else `""`."""
    if not len(cells) or matches(cells, _PROSE).mean() > _MAX_SHARE_OF_PROSE:
        return ""
    return next((mark for mark in SEPARATORS if _are_lists(cells, mark)), "")


def commonest_separator(cells: pa.StringArray) -> str:
    """The likeliest separator of cells that are known to be lists."""
    counts = [pc.sum(pc.match_substring(cells, mark)).as_py() or 0 for mark in SEPARATORS]
    if not any(counts) and matches(cells, " ").any():
        return " "
    return find_separator(cells) or SEPARATORS[int(np.argmax(counts))]


def _are_lists(cells: pa.StringArray, separator: str) -> bool:
    lists = pc.split_pattern(pc.utf8_trim(cells, separator), separator)
    lengths = pc.list_value_length(lists).to_numpy()
    if (lengths > 1).sum() < 2 or (lengths > 1).mean() < _MIN_SHARE_OF_LISTS:
        return False
    tokens = pc.ascii_trim_whitespace(lists.flatten())
    varied = len(np.unique(lengths))
    # Ids from a large catalogue need not recur in a small log.
    if varied > 2 and matches(tokens, r"^[A-Za-z_]*\d+$").all():
        return True
    # A list's items turn up at any position, while "Paris, France" keeps each in its place.
    codes = tokens.dictionary_encode().indices.to_numpy()
    first = np.zeros(len(codes), bool)
    first[np.cumsum(lengths) - lengths] = True
    roaming = np.isin(codes[~first], codes[first]).mean()
    if separator in "|^":
        recurring = 1 - (codes.max() + 1) / len(codes)
        return bool(roaming >= 0.2 or (varied > 2 and recurring >= 0.2))
    return bool(roaming >= 0.5 and varied > 1)

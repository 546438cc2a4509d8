"""Free text: what a word is, and which columns hold words."""

import pyarrow as pa
import pyarrow.compute as pc

from tfctr.columns.lists import split_tokens
from tfctr.io.numbers import matches

# Scripts that put no space between words.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# RE2 patterns and replacements, which leave a space between words and nothing else. Each
# character of an unspaced script is a word, and so is each emoji.
WORD_BREAKS = (
    (r"['’]", ""),
    (r"[^\pL\pN\pM\p{So} ]+", " "),
    (rf"(?:{_UNSPACED}|\p{{So}})\pM*", r" \0 "),
)

_FEWEST_TEXTS = 30
_SHARE_OF_PHRASES = 0.25
_SHARE_RECURRING = 0.2


def are_words(cells: pa.StringArray) -> bool:
    """Whether these distinct cells are many phrases that have words in common."""
    is_phrase = matches(cells, rf"\pL[^\s]*\s+[^\s]*\pL|{_UNSPACED}{{2}}")
    if len(cells) < _FEWEST_TEXTS or is_phrase.mean() < _SHARE_OF_PHRASES:
        return False
    for pattern, replacement in WORD_BREAKS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    words = split_tokens(pc.utf8_lower(cells), " ")
    return bool(1 - len(pc.unique(words)) / len(words) >= _SHARE_RECURRING)

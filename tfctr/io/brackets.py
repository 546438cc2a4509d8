"""Lists in brackets, as pandas, NumPy, JSON, PostgreSQL and Spark write them into text.

The patterns are RE2's, so that Arrow applies them to a log and TensorFlow to a request.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.io.numbers import matches
from tfctr.io.typed import LIST_MARK

_SINGLE, _DOUBLE = r"(?:[^'\\]|\\.)*", r'(?:[^"\\]|\\.)*'
_QUOTED = f"'{_SINGLE}'|\"{_DOUBLE}\""
# A colon after a quote would make it a JSON object.
_IN_BRACES = rf"""\s*(?:{_QUOTED}|[^{{}}"',\s][^{{}}",]*)?\s*"""
BRACKETED = (
    rf"^\s*(?:\[(?:{_QUOTED}|[^\[\]{{}}])*\]|\{{(?:{_IN_BRACES},)*{_IN_BRACES}\}}"
    rf"|(?:array|WrappedArray|ArraySeq)?\((?:{_QUOTED}|np\.\w+\([^()]*\)|[^()])*\))\s*$"
)
# NumPy prints only the ends of a long array.
ABRIDGED = r"^(?:array\()?\[.*\s\.\.\.,?\s"

_TOKEN = (
    rf"""(?:np\.\w+\()?(?:'({_SINGLE})'|"({_DOUBLE})"|None|null|NULL|nan|<NA>"""
    r"|([A-Za-z_]*-?\d+)(?:\.0*)?|([-+]?[\d.]+(?:e[-+]?\d+)?))\)?[\s,]+|([^,]*),\s*"
)
# Patterns and their replacements, which leave a bracketed list's tokens joined as a native one's.
UNBRACKETING = (
    (r"^\s*(?:[A-Za-z]*\(\s*\[?|[\[{])\s*", ""),
    (r"(?:\]\s*(?:,\s*dtype=[^)]*)?\)|[\]})])\s*$", ","),
    (_TOKEN, rf"\1\2\3\4\5{LIST_MARK}"),
    (rf"""\\(["'\\/])|{LIST_MARK}$""", r"\1"),
)


def may_be_bracketed(text: pa.StringArray) -> bool:
    return bool(matches(text, r"^(?:array|WrappedArray|ArraySeq)?[\[{(]").any())


def unbracketed(text: pa.StringArray) -> pa.StringArray:
    """The cells, with those in brackets written as native lists are."""
    if not may_be_bracketed(text):
        return text
    chosen = matches(text, BRACKETED)
    lists = text.filter(chosen)
    if matches(lists, r"\\u").any():
        lists = pa.array([_with_characters(cell) for cell in lists.to_pylist()], pa.string())
    for pattern, replacement in UNBRACKETING:
        lists = pc.replace_substring_regex(lists, pattern, replacement)
    return replaced(text, chosen, lists)


def replaced(text: pa.StringArray, mask: np.ndarray, cells: pa.StringArray) -> pa.StringArray:
    # `replace_with_mask` reserves room for the old text, which `take` does not.
    return pc.replace_with_mask(text, pa.array(mask), cells).take(np.arange(len(text)))


def _with_characters(cell: str) -> str:
    """JSON writes all but ASCII as escapes."""
    units = re.sub(
        r"\\\\|\\u([0-9a-fA-F]{4})", lambda m: chr(int(m[1], 16)) if m[1] else m[0], cell
    )
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

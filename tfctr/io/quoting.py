"""Checks a delimited file's quotes, since one left open would swallow the rows below it."""

import re

import pyarrow as pa
import pyarrow.compute as pc


class Quoting:
    """The grammar of quoted cells for one separator."""

    def __init__(self, separator: str) -> None:
        mark = rf"\x{ord(separator):02x}"
        pad = "" if separator == " " else " *"
        inside = '(?:[^"]|"")*'
        rest = rf"[^{mark}\n]*"
        first = rf'[^ "{mark}\n]'
        # Text may follow the closing quote, as in `"Best" deal`, but only within one line.
        cell = rf'{pad}(?:"{inside}"{pad}|"(?:[^"\n]|"")*"{pad}{first}{rest}|{first}{rest}|)'
        self._closed = rf"\A(?:{cell}[{mark}\n])*\z"
        self._open = rf'\A(?:{cell}[{mark}\n])*{pad}"{inside}\z'
        self._padded = rf'(?:\A|[{mark}\n]) +"' if pad else ""
        self._quoted = rf'(\A|[{mark}\n]){pad}("{inside}")'
        self._row = re.compile(rf"(?:{cell}{mark})*+{cell}\n".replace(inside, inside + "+"))

    def is_closed(self, text: str) -> bool:
        """Whether these lines are whole rows with sound quotes."""
        return '"' not in text or _search(text, self._closed)

    def ends_in_cell(self, text: str) -> bool:
        """Whether these lines are sound so far, and end inside a quoted cell."""
        return _search(text, self._open)

    def sound_rows(self, text: str) -> tuple[int, int]:
        """How many rows come before the first with an unsound quote, and where that one starts."""
        rows = position = 0
        while match := self._row.match(text, position):
            rows, position = rows + 1, match.end()
        return rows, position

    def without_padding(self, text: str) -> str:
        """Drops spaces before opening quotes, where the parser would take the quotes for text."""
        if not (self._padded and '"' in text and _search(text, self._padded)):
            return text
        return pc.replace_substring_regex(pa.scalar(text), self._quoted, r"\1\2").as_py()


def _search(text: str, pattern: str) -> bool:
    # Arrow's regular expressions run in linear time, and many times faster than Python's.
    return pc.match_substring_regex(pa.scalar(text.encode(), pa.binary()), pattern).as_py()

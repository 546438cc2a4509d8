"""Reads cells as lists of numbers: native ones, text, and Spark's vectors."""

import dataclasses
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.io.brackets import replaced
from tfctr.io.numbers import is_missing, matches, parse_numbers
from tfctr.io.typed import LIST_MARK, MAX_VECTOR_WIDTH

_MARKS_TO_SPACES = bytes.maketrans(
    marks := f"[]{{}}(),;|^'\"{LIST_MARK}".encode(), b" " * len(marks)
)
_CONSTRUCTORS = r"np\.\w+\(|^\w+\(|,\s*(dtype|device)=[^)]*"
_SPARK_SPARSE = r"^\((\d{1,9}), ?\[([\d, ]*)\], ?\[([^\]]*)\]\)$"


@dataclasses.dataclass(frozen=True)
class Vectors:
    """Cells read as lists of numbers.

    Attributes:
        numbers: float32, of all cells one after another.
        lengths: How many each cell holds. A missing one holds none.
        unreadable: A mask of the cells that hold something else too.
    """

    numbers: np.ndarray
    lengths: np.ndarray
    unreadable: np.ndarray


def typed_vectors(lists: pa.Array) -> Vectors:
    with np.errstate(over="ignore"):
        numbers = pc.list_flatten(lists).to_numpy(zero_copy_only=False).astype(np.float32)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return Vectors(numbers, lengths, np.zeros(len(lengths), bool))


def parse_vectors(text: pa.StringArray) -> Vectors:
    if pc.any(pc.match_substring(text, ")")).as_py():
        is_sparse = matches(text, _SPARK_SPARSE)
        dense = [_written_out(cell) for cell in text.filter(is_sparse).to_pylist()]
        text = replaced(text, is_sparse, pa.array(dense, pa.string()))
        text = pc.replace_substring_regex(text, _CONSTRUCTORS, " ")
    # Translating the bytes at once is far quicker than a pattern.
    _, offsets, data = text.buffers()
    spaced = pa.py_buffer(bytes(data or b"").translate(_MARKS_TO_SPACES))
    text = pa.StringArray.from_buffers(len(text), offsets, spaced, offset=text.offset)
    text = pc.ascii_trim_whitespace(text)
    lists = pc.ascii_split_whitespace(pc.if_else(is_missing(text), None, text))
    tokens, lengths = lists.flatten(), pc.list_value_length(lists).fill_null(0).to_numpy()
    unreadable = np.zeros(len(text), bool)
    try:
        numbers = tokens.cast(pa.float32())
    except pa.ArrowInvalid:
        parsed = parse_numbers(tokens)
        unreadable[np.repeat(np.arange(len(text)), lengths)[parsed.unreadable]] = True
        numbers = pa.array(parsed.values).cast(pa.float32())
    return Vectors(numbers.to_numpy(), lengths, unreadable)


def _written_out(sparse: str) -> str:
    """Spark's `(4,[1,3],[0.5,2.0])` as `0 0.5 0 2.0`."""
    size, places, numbers = re.findall(_SPARK_SPARSE, sparse)[0]
    known = dict(zip(re.findall(r"\d+", places), numbers.split(","), strict=False))
    # One number past the limit is enough to be refused.
    return " ".join(known.get(str(at), "0") for at in range(min(int(size), MAX_VECTOR_WIDTH + 1)))

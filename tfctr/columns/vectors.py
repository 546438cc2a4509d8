"""Vectors: tells them from lists of ids, and packs each into bytes so that it is one value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.io.vectors import Vectors

_NEARLY_ALL = 0.9


def usual_width(vectors: Vectors) -> int:
    """The commonest length, or 0 if every cell is missing."""
    return int(np.bincount(vectors.lengths[vectors.lengths > 0], minlength=1).argmax())


def are_quantities(vectors: Vectors) -> bool:
    """Whether these lists hold numbers that ids would not be: fractions, signs, or only 0 and 1."""
    numbers = vectors.numbers[np.isfinite(vectors.numbers)]
    if not len(numbers) or vectors.unreadable.mean() > 1 - _NEARLY_ALL:
        return False
    is_small = abs(numbers).max() < 2**15
    return bool((numbers % 1).any() or (is_small and numbers.min() < -1) or numbers.max() <= 1)


def are_vectors(vectors: Vectors) -> bool:
    """Also where some have another length, which is then an error and not a list of ids."""
    lengths, width = vectors.lengths[vectors.lengths > 0], usual_width(vectors)
    if width < 2 or not are_quantities(vectors):
        return False
    is_mixture = len(np.unique(lengths)) <= 3 and lengths.min() >= 8
    return bool(np.mean(lengths == width) >= _NEARLY_ALL or is_mixture)


def packed(vectors: Vectors, width: int) -> pa.LargeBinaryArray:
    """Each cell's float32 bytes. One of another length, or without a number, has none."""
    fits = vectors.lengths == width
    numbers = vectors.numbers if fits.all() else vectors.numbers[np.repeat(fits, vectors.lengths)]
    matrix = numbers.reshape(-1, width)
    if not (is_known := ~np.isnan(matrix).all(axis=1)).all():
        matrix, fits[fits] = matrix[is_known], is_known
    offsets = np.concatenate([[0], np.cumsum(fits, dtype=np.int64)]) * 4 * width
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(matrix.reshape(-1))]
    return pa.Array.from_buffers(pa.large_binary(), len(fits), buffers)


def unpacked(values: pa.LargeBinaryArray, width: int) -> np.ndarray:
    """float32 (values, width), with NaN for missing."""
    is_known = pc.binary_length(values).to_numpy() > 0
    matrix = np.full((len(values), width), np.nan, np.float32)
    if is_known.any():
        _, offsets, data = values.buffers()
        start = int(np.frombuffer(offsets, np.int64, 1, 8 * values.offset)[0])
        numbers = np.frombuffer(data, np.float32, int(is_known.sum()) * width, start)
        matrix[is_known] = numbers.reshape(-1, width)
    return matrix

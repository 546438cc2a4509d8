"""Cuts a request to a tfctr export into runs that each take little memory.

A byte of a list or of a `tf.Example` can take a hundred in the graph, and older exports set no
bounds of their own. Rows are scored apart from each other, so the answer is the same.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfctr.client.protocol import ServingError
from tfctr.schema import EXAMPLES_SIGNATURE, JOINED_SIGNATURE, SERVING_SIGNATURE, Column
from tfctr.server.limits import MAX_CELL_BYTES

_ROWS = 1024
_PADDED_VALUES = 2**21

Inputs = dict[str, np.ndarray]


def slices(signature: str, inputs: Inputs, columns: Mapping[str, Column]) -> Iterator[Inputs]:
    """The inputs of each run, in the order of the rows."""
    lists = [name for name in inputs if name in columns and columns[name].is_split]
    # A side table's lists and vectors swell a request that holds none.
    swells = any(column.is_split or column.width for column in columns.values())
    if signature.startswith(EXAMPLES_SIGNATURE) and list(inputs) == ["inputs"]:
        return _example_slices(inputs, len(columns))
    if signature in (SERVING_SIGNATURE, JOINED_SIGNATURE) and swells:
        return _list_slices(inputs, lists)
    return iter([inputs])


def _list_slices(inputs: Inputs, lists: list[str]) -> Iterator[Inputs]:
    few = all(array.size <= _ROWS * _width(array) for array in inputs.values())
    if few and sum(sum(map(len, inputs[name].flat)) for name in lists) <= MAX_CELL_BYTES:
        yield inputs
        return
    rows = _row_count(inputs)
    sizes = {name: _sizes(name, inputs[name]) for name in lists}
    own = sum((size for size in sizes.values() if len(size) == rows), np.zeros(rows, int))
    # A new slice starts wherever the rows or the bytes so far pass another multiple of their limit.
    runs = np.arange(rows) // _ROWS + np.cumsum(own) // MAX_CELL_BYTES
    for chosen in np.split(np.arange(rows), np.flatnonzero(np.diff(runs)) + 1):
        yield {
            name: array[chosen] if len(array) == rows else array for name, array in inputs.items()
        }


def _example_slices(inputs: Inputs, columns: int) -> Iterator[Inputs]:
    """The graph pads every column of every example to the longest list among them."""
    _row_count(inputs)
    room = _PADDED_VALUES // columns
    run: list[bytes | str] = []
    longest = 1
    for example, size in zip(inputs["inputs"], _sizes("inputs", inputs["inputs"]), strict=True):
        if size > room:
            example = _checked(example, room)
        longest = max(longest, size)
        if run and (len(run) == _ROWS or (len(run) + 1) * longest > room):
            yield {"inputs": np.array(run, object)}
            run, longest = [], size
        run.append(example)
    yield {"inputs": np.array(run, object)}


def _checked(serialized: bytes | str, room: int) -> bytes:
    """A long example without repeated or unknown fields, if its bytes are not too many values."""
    try:
        example = tf.train.Example.FromString(tf.compat.as_bytes(serialized))
    except DecodeError:
        raise ServingError("input 'inputs' must hold serialized tf.Examples") from None
    example.DiscardUnknownFields()
    features = example.features.feature
    lists = (values for feature in features.values() for _, values in feature.ListFields())
    if max([len(features), *(len(values.value) for values in lists)]) > room:
        raise ServingError(f"an example may hold at most {room:,} features, or values in one")
    return example.SerializeToString()


def _width(array: np.ndarray) -> int:
    return array.shape[-1] if array.dtype == np.float32 and array.ndim == 2 else 1


def _row_count(inputs: Inputs) -> int:
    for name, array in inputs.items():
        if array.ndim != (rank := 2 if array.dtype == np.float32 else 1):
            raise ServingError(f"input {name!r} must have rank {rank}, got the shape {array.shape}")
    lengths = {name: len(array) for name, array in inputs.items() if len(array) != 1}
    if len(set(lengths.values())) > 1:
        raise ServingError(f"every input must have length 1 or N, got {lengths}")
    return max(lengths.values(), default=1)


def _sizes(name: str, cells: np.ndarray) -> np.ndarray:
    sizes = np.fromiter(map(len, cells), int, len(cells))
    if sizes.max(initial=0) > MAX_CELL_BYTES:
        raise ServingError(
            f"a value of input {name!r} may hold at most {MAX_CELL_BYTES:,} bytes, "
            f"got {sizes.max():,}; shorten it"
        )
    return sizes

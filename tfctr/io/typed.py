"""Turns a column of any type into Arrow, and into the text that it would be in a CSV file."""

import collections
import contextlib
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Joins the items of a native list. Text does not hold it, and trimming leaves it alone.
LIST_MARK = "\x1f"
MAX_VECTOR_WIDTH = 8192
_SPARK_FIELDS = {"type", "size", "indices", "values"}


class UnsupportedTypeError(TypeError):
    """Values that are neither scalars nor lists of scalars."""


def join_runs(tokens: pa.Array, lengths: np.ndarray, separator: str) -> pa.StringArray:
    """Joins consecutive tokens into one string for each length."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, tokens), separator)


def to_arrow(column: Any) -> pa.Array:
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        dtype = getattr(column, "dtype", np.dtype(object))
        if dtype == np.dtype(object):
            return _from_objects(list(column))
        if isinstance(column, np.ndarray) and dtype in ("datetime64[h]", "datetime64[m]"):
            column = column.astype("datetime64[s]")
        try:
            column = pa.array(column, from_pandas=True)
        except pa.ArrowException, TypeError, ValueError, OverflowError:
            return _from_objects(list(column))
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    is_vector = pa.types.is_struct(column.type) and is_spark_vector(column.type.names)
    return _spark_lists(column) if is_vector else column


def is_spark_vector(fields: Iterable[str]) -> bool:
    """Whether these are the fields of one. Spark's JSON leaves out those that a dense one lacks."""
    return {"type", "values"} <= set(fields) <= _SPARK_FIELDS


def _spark_numbers(vector: Mapping[str, Any]) -> Any:
    if vector.get("indices") is None:
        return vector["values"]
    # One number past the limit is enough to be refused.
    numbers = np.zeros(min(int(vector["size"]), MAX_VECTOR_WIDTH + 1))
    np.put(numbers, np.asarray(vector["indices"], int), vector["values"], mode="clip")
    return numbers


def _spark_lists(vectors: pa.StructArray) -> pa.Array:
    parts = dict(zip(vectors.type.names, vectors.flatten(), strict=True))
    if "indices" not in parts or parts["indices"].null_count == len(vectors):
        return parts["values"]
    return pa.array([vector and _spark_numbers(vector) for vector in vectors.to_pylist()])


def _from_objects(objects: list[Any]) -> pa.Array:
    """Converts each Python type apart, as Arrow would coerce or refuse a mixture."""
    types = set(map(type, objects)) - {type(None)}
    if float in types and types & {list, np.ndarray, dict}:
        # pandas fills a gap among lists with NaN.
        objects = [None if type(value) is float and value != value else value for value in objects]
        types = set(map(type, objects)) - {type(None)}
    if len(types) <= 1:
        return _from_one_type(objects, types.pop() if types else str)
    rows = collections.defaultdict(list)
    for row, value in enumerate(objects):
        rows[type(value)].append(row)
    texts = [to_text(_from_objects([objects[row] for row in group])) for group in rows.values()]
    return pa.concat_arrays(texts).take(np.argsort(np.concatenate(list(rows.values()))))


def _from_one_type(objects: list[Any], kind: type) -> pa.Array:
    if issubclass(kind, dict) and all(map(is_spark_vector, filter(None, objects))):
        return _from_objects([_spark_numbers(vector) if vector else None for vector in objects])
    if issubclass(kind, list | tuple | np.ndarray) and (floats := _float_lists(objects)):
        return floats
    if issubclass(kind, list | tuple | set | frozenset | np.ndarray):
        order = sorted if issubclass(kind, set | frozenset) else None
        lists = [() if row is None else order(row, key=str) if order else row for row in objects]
        tokens = to_text(_from_objects([token for row in lists for token in row]))
        return join_runs(tokens, np.array([len(row) for row in lists]), LIST_MARK)
    if issubclass(kind, dict):
        raise UnsupportedTypeError("objects")
    if not issubclass(kind, uuid.UUID):
        try:
            return pa.array(objects, pa.string() if kind is str else None, from_pandas=True)
        except pa.ArrowException, TypeError, ValueError, OverflowError:
            pass  # Such as integers beyond 64 bits, which text holds exactly.
    texts = ["" if value is None else str(value) for value in objects]
    return pa.array([text.encode(errors="backslashreplace") for text in texts], pa.string())


def _float_lists(rows: list[Any]) -> pa.Array | None:
    """Vectors skip text, which would take a hundred times as long."""
    first = next((row for row in rows if row is not None and len(row)), ())
    if any(isinstance(item, float | np.floating) for item in first):
        with contextlib.suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            return pa.array(rows)
    return None


def to_text(array: pa.Array) -> pa.StringArray:
    kind = array.type
    if pa.types.is_dictionary(kind):
        return to_text(array.dictionary).take(array.indices).fill_null("")
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return to_text(_from_objects(array.to_pylist()))
        if kind.extension_name == "pandas.interval":
            # pandas prints whole bounds as floats once a column has a gap.
            left, right = map(to_text, array.storage.flatten())
            opening = "[" if kind.closed in ("left", "both") else "("
            closing = "]" if kind.closed in ("right", "both") else ")"
            text = pc.binary_join_element_wise(opening, left, ", ", right, closing, "")
            return pc.if_else(array.is_null(), "", text)
        if kind.extension_name == "pandas.period":
            return to_text(pa.array(array.to_pandas().astype("string")))
        return to_text(array.storage)
    if is_list(kind):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        return join_runs(to_text(pc.list_flatten(array)), lengths, LIST_MARK)
    if pa.types.is_nested(kind):
        raise UnsupportedTypeError(str(kind))
    if pa.types.is_floating(kind):
        text = _float_text(array)
    elif pa.types.is_timestamp(kind):
        # Dropping the zone leaves the UTC instant.
        text = array.cast(pa.timestamp(kind.unit)).cast(pa.string())
        text = pc.replace_substring(_without_trailing_zeros(text), " ", "T")
        text = pc.binary_join_element_wise(text, "Z", "")
    elif pa.types.is_decimal(kind) or pa.types.is_time(kind):
        text = _without_trailing_zeros(array.cast(pa.string()))
    elif pa.types.is_duration(kind):
        seconds = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        text = _float_text(pc.divide(array.cast(pa.int64()).cast("float64", safe=False), seconds))
    else:
        text = _cast_to_text(array)
    return pc.ascii_trim_whitespace(text.fill_null("") if text.null_count else text)


def is_list(kind: pa.DataType) -> bool:
    """Whether this is any of Arrow's list types."""
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType
    return isinstance(kind, (*lists, pa.LargeListViewType)) and not pa.types.is_map(kind)


def is_float_list(kind: pa.DataType) -> bool:
    return is_list(kind) and pa.types.is_floating(kind.value_type)


def _cast_to_text(array: pa.Array) -> pa.StringArray:
    try:
        return array.cast(pa.string())
    except pa.ArrowNotImplementedError:
        raise UnsupportedTypeError(str(array.type)) from None
    except pa.ArrowInvalid:
        # Binary ids, such as raw hashes, stay distinct as escapes.
        cells = array.to_pylist()
        return pa.array([(cell or b"").decode(errors="backslashreplace") for cell in cells])


def _float_text(array: pa.Array) -> pa.StringArray:
    numbers = array.to_numpy(zero_copy_only=False)
    if numbers.dtype == np.float16:
        numbers = numbers.astype(np.float32)
    with np.errstate(invalid="ignore"):
        whole = (np.abs(numbers) < 2.0**63) & (numbers == np.floor(numbers))
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
    if whole.all():
        return integers
    return pc.if_else(whole, integers, pa.array(numbers, from_pandas=True).cast(pa.string()))


def _without_trailing_zeros(text: pa.StringArray) -> pa.StringArray:
    return pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$|^(0)E.*", r"\1\2")

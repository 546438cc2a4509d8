"""The row and columnar JSON forms of TF Serving's REST predict call."""

import base64
import itertools
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import rapidjson
import tensorflow as tf

from tfctr.client.protocol import JSON_NUMBERS, ServingError
from tfctr.server.limits import MAX_BRACKETS, MAX_RANK, check_value_count

# By NumPy's kind. JSON's `true` is no number, and `1.0` is no integer.
_JSON_TYPES: dict[str, set[type]] = {
    "O": {str, bytes},
    "f": {int, float},
    "i": {int},
    "u": {int},
    "b": {bool},
}


def parse_request(body: bytearray) -> dict[str, Any]:
    """Parses a body with the library and number handling that TF Serving uses."""
    if len(body) > MAX_BRACKETS and body.count(b"[") + body.count(b"{") > MAX_BRACKETS:
        raise ServingError(f"the body may hold at most {MAX_BRACKETS:,} of '[' and '{{'; split it")
    try:
        request = rapidjson.loads(body, number_mode=JSON_NUMBERS)
    except (ValueError, RecursionError) as error:
        raise ServingError(f"the body is not JSON: {error}") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise ServingError("the body must be an object with exactly one of 'instances', 'inputs'")
    if not isinstance(request.get("signature_name", ""), str):
        raise ServingError("'signature_name' must be a string")
    return request


def read_inputs(request: dict[str, Any], dtypes: Mapping[str, int]) -> list[np.ndarray]:
    """One array for each input of a signature, in the order of `dtypes`."""
    if "instances" in request:
        columns = _columns_of_rows(request["instances"], dtypes)
    elif _is_named(request["inputs"]):
        columns = request["inputs"]
    else:
        columns = {_only_input(dtypes): request["inputs"]}
    if missing := [name for name in dtypes if name not in columns]:
        raise ServingError(f"'inputs' lacks {missing}")
    return [_array(name, columns[name], dtype) for name, dtype in dtypes.items()]


def write_outputs(outputs: Mapping[str, np.ndarray], as_rows: bool) -> dict[str, Any]:
    """The response body. A single output loses its name."""
    lengths = {array.shape[:1] for array in outputs.values()}
    if as_rows and (len(lengths) > 1 or () in lengths):
        raise ServingError("the outputs differ in length or are scalars; use the 'inputs' form")
    columns = {name: _nested_lists(name, array) for name, array in outputs.items()}
    key = "predictions" if as_rows else "outputs"
    if len(columns) == 1:
        return {key: next(iter(columns.values()))}
    if not as_rows:
        return {key: columns}
    rows = zip(*columns.values(), strict=True)
    return {key: [dict(zip(columns, row, strict=True)) for row in rows]}


def _is_base64(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("b64"), str)


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and not _is_base64(value)


def _only_input(dtypes: Mapping[str, int]) -> str:
    if len(dtypes) != 1:
        raise ServingError(f"the signature needs an object with the inputs {list(dtypes)}")
    return next(iter(dtypes))


def _columns_of_rows(rows: Any, dtypes: Mapping[str, int]) -> dict[str, list]:
    if not isinstance(rows, list) or not rows:
        raise ServingError("'instances' must be a list with at least one row")
    check_value_count("'instances'", [len(rows)])
    if not _is_named(rows[0]):
        return {_only_input(dtypes): rows}
    names = dtypes.keys()
    for position, row in enumerate(rows):
        if not isinstance(row, dict):
            raise ServingError(f"row {position} of 'instances' must be an object, like the first")
        if row.keys() != names:
            raise ServingError(
                f"row {position} of 'instances' does not match the signature. "
                f"Missing: {sorted(names - row.keys())}. Extra: {sorted(row.keys() - names)}."
            )
    return {name: [row[name] for row in rows] for name in names}


def _flatten(name: str, nested: Any, is_float32: bool) -> tuple[list, list[int]]:
    values, shape = [nested], []
    while values and isinstance(values[0], list):
        shape.append(len(values[0]))
        if any(not isinstance(part, list) or len(part) != shape[-1] for part in values):
            raise ServingError(f"input {name!r} holds lists of different lengths")
        if len(shape) > MAX_RANK:
            raise ServingError(f"input {name!r} is nested more than {MAX_RANK} deep")
        check_value_count(f"input {name!r}", shape, is_float32)
        values = list(itertools.chain.from_iterable(values))
    return values, shape


def _array(name: str, nested: Any, dtype: int) -> np.ndarray:
    tensor_type = tf.as_dtype(dtype)
    array_type = np.dtype(tensor_type.as_numpy_dtype)
    if array_type.kind not in _JSON_TYPES or tensor_type == tf.float16:
        raise ServingError(f"JSON cannot carry the {tensor_type.name} {name!r}", "UNIMPLEMENTED")
    allowed = _JSON_TYPES[array_type.kind]
    values, shape = _flatten(name, nested, tensor_type == tf.float32)
    if not allowed.issuperset(map(type, values)):
        values = [_decode(name, value) if _is_base64(value) else value for value in values]
        for value in values:
            if type(value) not in allowed:
                missing = '""' if tensor_type == tf.string else "NaN"
                found = f"null; send {missing}" if value is None else reprlib.repr(value)
                raise ServingError(f"input {name!r} must hold {tensor_type.name}, got {found}")
    try:
        return np.array(values, array_type).reshape(shape)
    except OverflowError:
        raise ServingError(f"input {name!r} holds a number outside {tensor_type.name}") from None


def _decode(name: str, value: dict[str, str]) -> bytes:
    text = value["b64"]
    padded = text if "=" in text else text + "=" * (-len(text) % 4)
    try:
        return base64.b64decode(padded, validate=True)
    except ValueError:
        raise ServingError(f"input {name!r} holds invalid base64") from None


def _nested_lists(name: str, array: np.ndarray) -> Any:
    if array.dtype != object:
        return array.tolist()
    if name.endswith("_bytes"):
        values: list = [{"b64": base64.b64encode(value).decode()} for value in array.flat]
    else:
        values = [value.decode(errors="replace") for value in array.flat]
    return np.array(values, object).reshape(array.shape).tolist()

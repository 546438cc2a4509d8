"""TensorProtos to arrays and back. Flat, complete tensors skip TensorFlow's slow converters."""

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from tfctr.client.protocol import ServingError
from tfctr.server.limits import MAX_FILLED_BYTES, MAX_INPUT_VALUES, MAX_RANK, check_value_count

_FIELD_AND_TYPE = {
    tf.string.as_datatype_enum: ("string_val", np.dtype(object)),
    tf.float64.as_datatype_enum: ("double_val", np.dtype(np.float64)),
    tf.float32.as_datatype_enum: ("float_val", np.dtype(np.float32)),
}


def read_inputs(tensors: Mapping[str, TensorProto], dtypes: Mapping[str, int]) -> list[np.ndarray]:
    """One array for each input of a signature, in the order of `dtypes`."""
    if dtypes.keys() != set(tensors):
        raise ServingError(
            "inputs do not match the signature. "
            f"Missing but required: {sorted(dtypes.keys() - set(tensors))}. "
            f"Sent extra: {sorted(set(tensors) - dtypes.keys())}."
        )
    return [_read(name, tensors[name], dtype) for name, dtype in dtypes.items()]


def _read(name: str, tensor: TensorProto, dtype: int) -> np.ndarray:
    if tensor.dtype != dtype:
        raise ServingError(f"input {name!r} must be {tf.as_dtype(dtype).name}; nothing is cast")
    dimensions = tensor.tensor_shape.dim
    if len(dimensions) == 1 and dtype in _FIELD_AND_TYPE:
        length = dimensions[0].size
        field, array_type = _FIELD_AND_TYPE[dtype]
        if length <= MAX_INPUT_VALUES:
            if content := tensor.tensor_content:
                if field != "string_val" and len(content) == length * array_type.itemsize:
                    return np.frombuffer(content, array_type)
            elif len(values := getattr(tensor, field)) == length:
                return np.array(values[:], array_type)
    return _parse(name, tensor)


def _parse(name: str, tensor: TensorProto) -> np.ndarray:
    """Reads any tensor with TF Serving's own parser, which repeats the last value to fill up."""
    shape = [dimension.size for dimension in tensor.tensor_shape.dim[: MAX_RANK + 1]]
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise ServingError(f"input {name!r} has an impossible shape: {shape}")
    count = math.prod(size or 1 for size in shape)
    check_value_count(f"input {name!r}", shape, tensor.dtype == tf.float32.as_datatype_enum)
    strings = tensor.string_val
    if strings and (count - len(strings)) * len(strings[-1]) > MAX_FILLED_BYTES:
        raise ServingError(f"input {name!r} repeats a long value to fill its shape; send each row")
    try:
        parsed = tf.io.parse_tensor(tensor.SerializeToString(), tensor.dtype)
    except tf.errors.InvalidArgumentError:
        raise ServingError(f"input {name!r} does not hold a tensor of shape {shape}") from None
    return np.asarray(parsed.numpy(), parsed.dtype.as_numpy_dtype)


def write_output(array: np.ndarray, dtype: int, tensor: TensorProto) -> None:
    """Fills `tensor`, using repeated fields for strings and floats as TF Serving does."""
    if dtype not in _FIELD_AND_TYPE:
        tensor.CopyFrom(tf.make_tensor_proto(array))
        return
    tensor.dtype = dtype
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    getattr(tensor, _FIELD_AND_TYPE[dtype][0]).extend(array.ravel().tolist())

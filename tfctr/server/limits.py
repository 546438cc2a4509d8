"""How much requests may ask of the server."""

import math
from collections.abc import Sequence

from tfctr.client.protocol import ServingError

MAX_REQUEST_BYTES = 32 * 2**20
MAX_INPUT_VALUES = 100_000
# The same limit for float32 inputs, which are vectors.
MAX_VECTOR_VALUES = 2**21
MAX_CELL_BYTES = 2**20
# A TensorProto may give fewer values than its shape needs; the last one then fills the rest.
MAX_FILLED_BYTES = 2**20
# An empty JSON list or object takes three bytes in a body, and 70 once parsed.
MAX_BRACKETS = 2**20
# The bodies of all REST requests in flight. Small ones have some more room of their own.
MAX_HELD_BYTES = 4 * MAX_REQUEST_BYTES
SMALL_BODY_BYTES = 2**20
DEFAULT_UPLOAD_MILLISECONDS = 30_000
MAX_RANK = 32
MAX_ERROR_BYTES = 1024
DRAIN_SECONDS = 20


def check_value_count(name: str, shape: Sequence[int], is_float32: bool = False) -> None:
    count = math.prod(size or 1 for size in shape)
    are_vectors = is_float32 and len(shape) == 2 and shape[0] <= MAX_INPUT_VALUES
    if count > (most := MAX_VECTOR_VALUES if are_vectors else MAX_INPUT_VALUES):
        raise ServingError(
            f"{name} may hold at most {most:,} values, got {count:,}; split the request"
        )


def error_text(error: Exception) -> str:
    """The message, cut as TF Serving cuts it: it may quote the request at any length."""
    return str(error).encode(errors="replace")[:MAX_ERROR_BYTES].decode(errors="ignore")

"""How much one request may ask of the server."""

from tfctr.client.protocol import ServingError

MAX_REQUEST_BYTES = 32 * 2**20
MAX_INPUT_VALUES = 100_000
# A TensorProto may give fewer values than its shape needs; the last one then fills the rest.
MAX_FILLED_BYTES = 2**20
MAX_RANK = 32
MAX_ERROR_BYTES = 1024
DRAIN_SECONDS = 20


def check_value_count(name: str, count: int) -> None:
    if count > MAX_INPUT_VALUES:
        raise ServingError(
            f"{name} may hold at most {MAX_INPUT_VALUES:,} values, got {count:,}; split the request"
        )


def error_text(error: Exception) -> str:
    """The message, cut as TF Serving cuts it: it may quote the request at any length."""
    return str(error).encode(errors="replace")[:MAX_ERROR_BYTES].decode(errors="ignore")

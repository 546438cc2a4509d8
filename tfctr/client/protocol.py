"""What both ends of TF Serving's protocol agree on. Imports no TensorFlow."""

import rapidjson

from tfctr.errors import TfctrError

HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "CANCELLED": 499,
    "INTERNAL": 500,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}

DEFAULT_MAX_BATCH_SIZE = 1000
# How TF Serving's RapidJSON reads numbers: quickly, and not always to the nearest float64.
JSON_NUMBERS = rapidjson.NM_NATIVE | rapidjson.NM_NAN
METADATA_FIELD = "signature_def"
# A server with batching on has no status codes of its own for these refusals, only this wording.
UNEQUAL_LENGTHS = "must have equal 0th-dimension size"
TOO_MANY_ROWS = "is larger than maximum input batch size"


class ServingError(TfctrError):
    """A request that the server refused or did not answer.

    Attributes:
        code: The name of the gRPC status, such as `"NOT_FOUND"`, over either protocol.
    """

    def __init__(self, message: str, code: str = "INVALID_ARGUMENT") -> None:
        super().__init__(message)
        self.code = code

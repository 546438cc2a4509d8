"""TF Serving's gRPC methods. Any other method answers UNIMPLEMENTED."""

import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from tfctr.client.protocol import ServingError
from tfctr.server.limits import MAX_REQUEST_BYTES, error_text
from tfctr.server.service import Service

# gRPC takes a message in only once a thread asks for it, so these bound the bytes held.
THREADS = 8
_MAX_WAITING_CALLS = 1024
_CROWDED_UPLOAD_SECONDS = 1.0


class Uploads:
    """The calls whose message is still on its way. Each keeps a thread waiting."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._starts: dict[grpc.ServicerContext, float] = {}

    def receive(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        self._starts[context] = time.monotonic()
        try:
            return next(messages, b"")
        finally:
            del self._starts[context]

    def cancel_stalled(self) -> None:
        """Cancels calls that are past the deadline, or far sooner if they hold every thread."""
        starts = self._starts.copy()
        seconds = self._seconds
        if len(starts) >= THREADS:
            seconds = min(seconds, _CROWDED_UPLOAD_SECONDS)
        for context, start in starts.items():
            if time.monotonic() - start > seconds:
                context.cancel()


def new_server(service: Service, uploads: Uploads) -> grpc.Server:
    method = functools.partial(_method, uploads)
    services = {
        "tensorflow.serving.PredictionService": {
            "Predict": method(PredictRequest, service.predict),
            "GetModelMetadata": method(GetModelMetadataRequest, service.metadata),
        },
        "tensorflow.serving.ModelService": {
            "GetModelStatus": method(GetModelStatusRequest, service.status),
        },
    }
    return grpc.server(
        ThreadPoolExecutor(THREADS, "grpc"),
        maximum_concurrent_rpcs=_MAX_WAITING_CALLS,
        handlers=[grpc.method_handlers_generic_handler(*named) for named in services.items()],
        options=[
            ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
            # By default a second server on the port would silently take half the requests.
            ("grpc.so_reuseport", 0),
        ],
    )


def _method(
    uploads: Uploads, request_type: Any, answer: Callable[[Any], Any]
) -> grpc.RpcMethodHandler:
    # Parsing here, not in gRPC's deserializer, makes a malformed message the caller's error.
    def handle(messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        message = uploads.receive(messages, context)
        try:
            return answer(request_type.FromString(message)).SerializeToString()
        except DecodeError as error:
            return context.abort(grpc.StatusCode.INVALID_ARGUMENT, error_text(error))
        except ServingError as error:
            return context.abort(grpc.StatusCode[error.code], error_text(error))

    # The same on the wire as a unary method, whose handler would start only after the upload.
    return grpc.stream_unary_rpc_method_handler(handle)

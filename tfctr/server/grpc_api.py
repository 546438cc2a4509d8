"""TF Serving's gRPC methods. Any other method answers UNIMPLEMENTED."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from tfctr.client.protocol import ServingError
from tfctr.server.limits import MAX_REQUEST_BYTES, error_text
from tfctr.server.service import Service


def new_server(service: Service, workers: Executor) -> grpc.Server:
    services = {
        "tensorflow.serving.PredictionService": {
            "Predict": _method(PredictRequest, service.predict),
            "GetModelMetadata": _method(GetModelMetadataRequest, service.metadata),
        },
        "tensorflow.serving.ModelService": {
            "GetModelStatus": _method(GetModelStatusRequest, service.status),
        },
    }
    return grpc.server(
        workers,
        handlers=[grpc.method_handlers_generic_handler(*named) for named in services.items()],
        options=[
            ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
            # By default a second server on the port would silently take half the requests.
            ("grpc.so_reuseport", 0),
        ],
    )


def _method(request_type: Any, answer: Callable[[Any], Any]) -> grpc.RpcMethodHandler:
    # Parsing here, not in gRPC's deserializer, makes a malformed message the caller's error.
    def handle(message: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            return answer(request_type.FromString(message)).SerializeToString()
        except DecodeError as error:
            return context.abort(grpc.StatusCode.INVALID_ARGUMENT, error_text(error))
        except ServingError as error:
            return context.abort(grpc.StatusCode[error.code], error_text(error))

    return grpc.unary_unary_rpc_method_handler(handle)

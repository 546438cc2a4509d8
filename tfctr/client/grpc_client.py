"""The client for TF Serving's gRPC port."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DT_DOUBLE, DT_FLOAT, DT_STRING, DataType
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tfctr.client.base import Client
from tfctr.client.connection import Connection, Feeds, Metadata, Target, Tls
from tfctr.client.grpc_forks import using_grpc
from tfctr.client.protocol import METADATA_FIELD, ServingError
from tfctr.errors import InputError
from tfctr.schema import COLUMNS_SIGNATURE

_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # By default a channel waits up to two minutes before it looks for a restarted server.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Otherwise a forked child's new channel may take up its parent's socket.
    ("grpc.use_local_subchannel_pool", 1),
]


class _GrpcConnection(Connection):
    @using_grpc()
    def __init__(self, address: str, tls: Tls | None, headers: Mapping[str, str]) -> None:
        if address.startswith(("http://", "https://")):
            raise InputError(f"a gRPC address is HOST:PORT, got {address!r}; or use RestClient")
        if tls is None:
            self._channel = grpc.insecure_channel(address, _CHANNEL_OPTIONS)
        else:
            credentials = grpc.ssl_channel_credentials(
                _read(tls.ca_file), _read(tls.key_file), _read(tls.cert_file)
            )
            self._channel = grpc.secure_channel(address, credentials, _CHANNEL_OPTIONS)
        self._stub = PredictionServiceStub(self._channel)
        self._address = address
        self._headers = tuple((name.lower(), value) for name, value in headers.items())

    def metadata(self, target: Target, timeout: float) -> Metadata:
        request = GetModelMetadataRequest(model_spec=_spec(target), metadata_field=[METADATA_FIELD])
        response = self._call(self._stub.GetModelMetadata, request, timeout)
        definitions = SignatureDefMap.FromString(response.metadata[METADATA_FIELD].value)
        signatures = {
            name: {key: DataType.Name(tensor.dtype) for key, tensor in definition.inputs.items()}
            for name, definition in definitions.signature_def.items()
        }
        descriptions = tuple(definitions.signature_def[COLUMNS_SIGNATURE].outputs)
        return Metadata(response.model_spec.version.value, signatures, descriptions)

    def predict(
        self, target: Target, signature: str, feeds: Feeds, outputs: tuple[str, ...], timeout: float
    ) -> list[Sequence]:
        layout = tuple((name, *_type_and_shape(feed)) for name, feed in feeds.items())
        request = PredictRequest()
        request.CopyFrom(_request_without_values(target, signature, outputs, layout))
        tensors = request.inputs
        for name, dtype, _ in layout:
            if dtype == DT_STRING:
                tensors[name].string_val.extend(map(str.encode, feeds[name]))
            elif dtype == DT_FLOAT:
                tensors[name].tensor_content = feeds[name].tobytes()
            else:
                tensors[name].double_val.extend(feeds[name])
        answers = self._call(self._stub.Predict, request, timeout).outputs
        return [_values(answers[name]) for name in outputs]

    @using_grpc()
    def close(self) -> None:
        self._channel.close()

    @using_grpc()
    def _call(self, method: Callable[..., Any], request: Any, timeout: float) -> Any:
        try:
            return method(request, timeout=timeout, metadata=self._headers)
        except grpc.RpcError as error:
            raise ServingError(f"{self._address}: {error.details()}", error.code().name) from None


class GrpcClient(Client):
    """Scores rows over gRPC: `GrpcClient("localhost:8500", "ctr").predict(frame)`."""

    connection_type = _GrpcConnection


@functools.lru_cache(maxsize=256)
def _request_without_values(
    target: Target,
    signature: str,
    outputs: tuple[str, ...],
    layout: tuple[tuple[str, int, tuple[int, ...]], ...],
) -> PredictRequest:
    """Copying this is several times faster than setting each input's type and shape."""
    request = PredictRequest(model_spec=_spec(target), output_filter=outputs)
    request.model_spec.signature_name = signature
    for name, dtype, shape in layout:
        request.inputs[name].dtype = dtype
        for size in shape:
            request.inputs[name].tensor_shape.dim.add(size=size)
    return request


def _type_and_shape(feed: Any) -> tuple[int, tuple[int, ...]]:
    if isinstance(feed, np.ndarray):
        return DT_FLOAT, feed.shape
    return DT_STRING if type(feed[0]) is str else DT_DOUBLE, (len(feed),)


def _values(tensor: Any) -> list:
    if tensor.dtype != DT_STRING:
        return tensor.float_val[:] or np.frombuffer(tensor.tensor_content, np.float32).tolist()
    if not tensor.tensor_content:
        return [value.decode() for value in tensor.string_val]
    parsed = tf.io.parse_tensor(tensor.SerializeToString(), tf.string)
    return [value.decode() for value in parsed.numpy()]


def _spec(target: Target) -> ModelSpec:
    version = None if target.version is None else {"value": target.version}
    return ModelSpec(name=target.model, version=version, version_label=target.label)


def _read(path: str | os.PathLike | None) -> bytes | None:
    return None if path is None else Path(path).read_bytes()

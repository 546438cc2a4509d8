"""TF Serving's REST calls: predict, status and metadata."""

import asyncio
import re
from concurrent.futures import Executor
from typing import Any
from urllib.parse import unquote

import rapidjson
from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.model_pb2 import ModelSpec

from tfctr.client.protocol import HTTP_STATUS, METADATA_FIELD, ServingError
from tfctr.server import json_tensors
from tfctr.server.bodies import Bodies
from tfctr.server.limits import MAX_REQUEST_BYTES, error_text
from tfctr.server.service import Service

_URL = re.compile(
    r"/v1/models/(?P<name>[^/:]+)"
    r"(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
    r"(?P<call>|/metadata|:predict|:classify|:regress)"
)


class RestApi:
    """An aiohttp application that computes on `workers` and knows its requests in flight."""

    def __init__(self, service: Service, workers: Executor, upload_seconds: float) -> None:
        self._service = service
        self._workers = workers
        self._bodies = Bodies(upload_seconds)
        self.in_flight: set[asyncio.Task] = set()
        self.application = web.Application(handler_args={"auto_decompress": False})
        self.application.router.add_route("*", "/v1/{call:.*}", self._handle)

    async def _handle(self, request: web.Request) -> web.Response:
        task = asyncio.current_task()
        assert task is not None
        self.in_flight.add(task)
        task.add_done_callback(self.in_flight.discard)
        try:
            async with self._bodies.read(request) as body:
                answer = await asyncio.get_running_loop().run_in_executor(
                    self._workers, self._answer, request.method, request.raw_path, body
                )
        except TimeoutError:
            late = _error(408, "the body did not arrive within --rest_api_timeout_in_ms")
            late.force_close()
            return late
        except ServingError as error:
            return _error(HTTP_STATUS.get(error.code, 500), error_text(error))
        except web.HTTPRequestEntityTooLarge:
            return _error(413, f"a body may hold at most {MAX_REQUEST_BYTES:,} bytes; split it")
        return web.json_response(text=answer)

    def _answer(self, method: str, path: str, body: bytearray) -> str:
        url = _URL.fullmatch(path)
        if url is None or method != ("POST" if url["call"].startswith(":") else "GET"):
            raise ServingError(f"malformed request: {method} {path}")
        spec = ModelSpec(name=unquote(url["name"]))
        if url["version"]:
            spec.version.value = int(url["version"])
        if url["label"]:
            spec.version_label = unquote(url["label"])
        match url["call"]:
            case ":predict":
                answer = self._predict(spec, body)
            case "/metadata":
                answer = self._metadata(spec)
            case "":
                answer = _as_json(self._service.status(GetModelStatusRequest(model_spec=spec)))
            case call:
                raise ServingError(f"tfctr-serve has no {call}; use :predict", "UNIMPLEMENTED")
        return rapidjson.dumps(answer)

    def _predict(self, spec: ModelSpec, body: bytearray) -> dict[str, Any]:
        request = json_tensors.parse_request(body)
        with self._service.use(spec) as model:
            signature = model.signature(request.get("signature_name", ""))
            outputs = model.run(signature, json_tensors.read_inputs(request, signature.inputs))
        return json_tensors.write_outputs(outputs, as_rows="instances" in request)

    def _metadata(self, spec: ModelSpec) -> dict[str, Any]:
        request = GetModelMetadataRequest(model_spec=spec, metadata_field=[METADATA_FIELD])
        response = self._service.metadata(request)
        signatures = SignatureDefMap.FromString(response.metadata[METADATA_FIELD].value)
        return {
            "model_spec": _as_json(response.model_spec),
            "metadata": {METADATA_FIELD: _as_json(signatures)},
        }


def _as_json(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)

"""Starts `tfctr-serve`, and calls a server with stock tools alone."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import grpc
import pytest
import tensorflow as tf
import urllib3
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

ROOT = Path(__file__).parents[2]
PATIENCE = 120
SERVE = [sys.executable, "-c", "from tfctr.cli.serve import main; raise SystemExit(main())"]


@dataclasses.dataclass
class Server:
    grpc: str
    rest: str
    batching: bool = False
    process: subprocess.Popen | None = None

    def channel(self):
        return grpc.insecure_channel(self.grpc, [("grpc.enable_http_proxy", 0)])

    def predict(self, request):
        with self.channel() as channel:
            stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
            return stub.Predict(request, timeout=PATIENCE)

    def refusal(self, request):
        with pytest.raises(grpc.RpcError) as caught:
            self.predict(request)
        return caught.value.code().name, caught.value.details()

    def http(self, path, body=None, headers=None):
        """GETs, or POSTs bytes or JSON, under /v1/models/. Returns the status and the JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        response = urllib3.request(
            "GET" if data is None else "POST",
            f"http://{self.rest}/v1/models/{path}",
            body=data,
            headers=headers,
            timeout=PATIENCE,
            retries=False,
        )
        return response.status, json.loads(response.data)

    def statuses(self, model):
        return {int(one["version"]): one for one in self.http(model)[1]["model_version_status"]}

    def wait_for(self, model, version, state):
        wait_until(lambda: self.statuses(model).get(version, {}).get("state") == state)


@contextlib.contextmanager
def tfctr_serve(*arguments):
    ports = ["--port=0", "--rest_api_port=0", "--file_system_poll_wait_seconds=0.05"]
    command = [*SERVE, *ports, *map(str, arguments)]
    # Importing TensorFlow here set this variable, and a user's shell does not have it.
    environment = {key: value for key, value in os.environ.items() if key != "TF_CPP_MIN_LOG_LEVEL"}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment
        ) as process,
    ):
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        try:
            ready = re.search(r"gRPC on (\S+), REST on http://(\S+)", process.stdout.readline())
            watchdog.cancel()
            assert ready, "tfctr-serve did not start"
            yield Server(ready[1], ready[2], "--enable_batching" in arguments, process)
        finally:
            watchdog.cancel()
            process.kill()
            log.seek(0)
            messages = log.read()
            print(messages, file=sys.stderr)
        assert "Traceback" not in messages


def predict_request(model, inputs, **spec):
    """`inputs` holds arrays, or lists of `str`."""
    tensors = {name: tf.make_tensor_proto(values) for name, values in inputs.items()}
    return predict_pb2.PredictRequest(model_spec={"name": model, **spec}, inputs=tensors)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def tool(name):
    """A program's path. Without it a test is skipped, except in CI."""
    path = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return path

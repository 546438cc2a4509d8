"""What `tfctr-serve` does beyond the conformance suite: limits, start-up and shutdown."""

import asyncio
import gzip
import json
import signal
import socket

import grpc
import numpy as np
import psutil
import pytest
import tensorflow as tf
from tensorflow_serving.apis.model_pb2 import ModelSpec

from tests.serving import toy_model
from tests.serving.servers import PATIENCE, predict_request, tfctr_serve, wait_until
from tfctr.cli.serve import main
from tfctr.client import ServingError
from tfctr.errors import InputError
from tfctr.server import lifecycle
from tfctr.server.model_config import config_of_folder, read_configs
from tfctr.server.service import Service
from tfctr.server.versions import Versions

ROW = {"site": ["abc"], "price": np.array([0.5])}
BODY = json.dumps({"instances": [{"site": "abc", "price": 0.5}]}).encode()
LIMIT = 32 * 2**20


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=PATIENCE)


def test_listens_on_loopback_only(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    hosts = [one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN]
    assert [host.removeprefix("::ffff:") for host in hosts] == ["127.0.0.1"] * 2


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    head = f"POST /v1/models/toy:predict HTTP/1.1\r\nHost: x\r\nContent-Length: {LIMIT + 1}\r\n\r\n"
    with connect(server.rest) as connection:
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_gzip_is_read_up_to_the_limit(server):
    def post(body):
        return server.http("toy:predict", body, {"Content-Encoding": "gzip"})

    assert post(gzip.compress(BODY)) == (200, {"predictions": [3.5]})
    assert post(gzip.compress(BODY + b" " * LIMIT))[0] == 413


def test_an_oversized_message_is_refused(server):
    request = predict_request("toy", ROW)
    request.inputs["site"].string_val[0] = b"x" * LIMIT
    assert server.refusal(request)[0] == "RESOURCE_EXHAUSTED"


def test_rows_are_limited(server):
    def post(rows):
        return server.http("toy:predict", {"inputs": {"site": [""], "price": [1] * rows}})

    assert post(100_000) == (200, {"outputs": [1.0] * 100_000})
    status, answer = post(100_001)
    assert status == 400
    assert "'price' may hold at most 100,000 values" in answer["error"]


@pytest.mark.parametrize(
    ("shape", "value"), [([10**12], b"x"), ([-1], b"x"), ([1] * 99, b"x"), ([10**5], b"x" * 10**6)]
)
def test_a_small_message_cannot_claim_a_huge_tensor(server, shape, value):
    request = predict_request("toy", ROW)
    request.inputs["site"].string_val[0] = value
    request.inputs["site"].tensor_shape.Clear()
    for size in shape:
        request.inputs["site"].tensor_shape.dim.add(size=size)
    code, message = server.refusal(request)
    assert code == "INVALID_ARGUMENT"
    assert "'site'" in message


def test_bytes_that_are_no_message_are_an_invalid_argument(server):
    with server.channel() as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary("/tensorflow.serving.PredictionService/Predict")(b"\xff\xff", PATIENCE)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_errors_that_quote_the_request_are_cut(server):
    code, message = server.refusal(predict_request("é" * 10**5, ROW))
    assert code == "NOT_FOUND"
    assert len(message.encode()) <= 1024


def test_several_outputs_keep_their_names(server):
    def post(form, values):
        return server.http("toy:predict", {"signature_name": "several", form: values})

    one, two = {"b64": "MQ=="}, {"b64": "Mg=="}
    assert post("instances", [1, 2])[1] == {
        "predictions": [{"twice": 2, "text_bytes": one}, {"twice": 4, "text_bytes": two}]
    }
    assert post("inputs", [[1], [2]])[1] == {
        "outputs": {"twice": [[2], [4]], "text_bytes": [[one], [two]]}
    }
    assert post("inputs", 1)[1] == {"outputs": {"twice": 2, "text_bytes": one}}
    assert [post("inputs", [value])[0] for value in (1.0, 2**31, True)] == [400] * 3

    request = predict_request("toy", {"count": np.int32([3])}, signature_name="several")
    request.output_filter.append("twice")
    outputs = server.predict(request).outputs
    assert {name: tf.make_ndarray(value).tolist() for name, value in outputs.items()} == {
        "twice": [6]
    }


def test_sigterm_lets_a_request_in_flight_finish(toy_folder):
    def refuses_connections():
        try:
            connect(server.rest).close()
        except ConnectionError:
            return True
        return False

    head = (
        "POST /v1/models/toy:predict HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n"
        f"Content-Length: {len(BODY)}\r\n\r\n"
    )
    with tfctr_serve(toy_folder) as server, connect(server.rest) as connection:
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        server.process.send_signal(signal.SIGTERM)
        wait_until(refuses_connections)
        connection.sendall(BODY)
        assert connection.makefile("rb").read().endswith(b'{"predictions":[3.5]}')
        assert server.process.wait(PATIENCE) == 0


def test_a_port_in_use_is_refused(server):
    def serve(grpc_port, rest_port):
        asyncio.run(lifecycle.serve(Service([], None), "127.0.0.1", grpc_port, rest_port, 1))

    grpc_port, rest_port = (int(address.split(":")[1]) for address in (server.grpc, server.rest))
    with pytest.raises(InputError, match=f"cannot listen on --port {grpc_port}"):
        serve(grpc_port, 0)
    with pytest.raises(InputError, match=f"cannot listen on --rest_api_port {rest_port}"):
        serve(0, rest_port)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a model folder"),
        (["no/such/folder"], "is not a folder"),
        ([".", "--port=70000"], "--port must be from 0 to 65535"),
        ([".", "--host="], "--host must be an address"),
        ([".", "--max_batch_size=8"], "needs --enable_batching"),
        ([".", "--model_config_file=x"], "replaces the folder"),
    ],
)
def test_bad_usage(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def started(folder, version=None, max_batch_size=None):
    versions = Versions(config_of_folder(folder, "toy", version), max_batch_size)
    versions.start()
    return versions


def test_a_model_is_named_after_its_folder(toy_folder):
    for folder in (toy_folder, toy_folder / "serving"):
        config = config_of_folder(folder, None, None)
        assert (config.name, config.base_path) == ("toy", str(toy_folder / "serving"))


def test_start_up_needs_the_wanted_version(toy_folder, tmp_path):
    (tmp_path / "7.tmp").mkdir()
    with pytest.raises(InputError, match="no published version"):
        started(tmp_path)
    with pytest.raises(InputError, match="has no version 9"):
        started(toy_folder, version=9)


@pytest.mark.parametrize(
    "lost", ["saved_model.pb", "variables/variables.index", "variables/variables.data-*"]
)
def test_a_broken_newest_version_stops_start_up(toy_folder, tmp_path, lost):
    good = toy_model.publish_copy(toy_folder / "serving/1", tmp_path, 1)
    toy_model.publish_copy(good, tmp_path, 2, lambda folder: next(folder.glob(lost)).unlink())
    with pytest.raises(InputError, match="2 cannot be served"):
        started(tmp_path)
    with started(tmp_path, version=1).use(ModelSpec(name="toy")) as model:
        assert model.version == 1


def test_warm_up_obeys_batching(toy_folder, tmp_path):
    folder = toy_model.publish_copy(toy_folder / "serving/1", tmp_path, 1)
    toy_model.write_warmup(folder, predict_request("toy", {**ROW, "site": ["a", "b"]}))
    started(tmp_path)
    with pytest.raises(InputError, match="equal 0th-dimension"):
        started(tmp_path, max_batch_size=8)


def test_xla_is_refused(tmp_path):
    toy_model.publish(tmp_path, 1, xla=True)
    with pytest.raises(InputError, match="needs XLA"):
        started(tmp_path)


def test_removing_versions_rolls_back_and_then_unloads(toy_folder, tmp_path):
    for version in (1, 2):
        toy_model.publish_copy(toy_folder / "serving/1", tmp_path, version)
    versions, spec = started(tmp_path), ModelSpec(name="toy")
    (tmp_path / "2").rename(tmp_path / "withdrawn-2")
    versions.refresh()
    with versions.use(spec) as model:
        assert model.version == 1
    (tmp_path / "1").rename(tmp_path / "withdrawn-1")
    versions.refresh()
    with pytest.raises(ServingError, match="not serving any version"), versions.use(spec):
        pass


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("base_path: '{base}'", "model_platform"),
        ("base_path: 'relative' model_platform: 'tensorflow'", "absolute"),
        (
            "base_path: '{base}' model_platform: 'tensorflow' version_labels {{key: 'a' value: 1}}",
            "--allow_version_labels",
        ),
        ("colour: 1", "not a model configuration"),
    ],
)
def test_configurations_that_tf_serving_refuses(tmp_path, fields, message):
    path = tmp_path / "models.config"
    fields = fields.format(base=tmp_path)
    path.write_text(f"model_config_list {{ config {{ name: 'toy' {fields} }} }}")
    with pytest.raises(InputError, match=message):
        read_configs(path, allow_labels=False)

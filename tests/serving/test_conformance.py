"""What a client may expect of TF Serving and of `tfctr-serve` alike.

Every test runs against `tfctr-serve`, with batching off and on. To add a real server, serve two
versions of the demo model with serving/canary.config, and set TF_SERVING_GRPC, TF_SERVING_REST,
TF_SERVING_FOLDER (the model folder) and, if it batches, TF_SERVING_BATCHING=true.
"""

import base64
import json
import os
import subprocess
import types
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
import urllib3
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata_pb2
from tensorflow_serving.apis import get_model_status_pb2 as status_pb2
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

import tfctr
from tests.serving.demo_rows import as_json, columns_of, hard_rows, served_form
from tests.serving.servers import PATIENCE, Server, predict_request, tool
from tfctr.client import GrpcClient, RestClient

SERVERS = ["server", "batching_server"] + ["tensorflow_serving"] * ("TF_SERVING_GRPC" in os.environ)


@pytest.fixture(scope="module", params=SERVERS)
def case(request):
    """A server, rows in raw and served form, and the scores that Python gives them."""
    if request.param == "tensorflow_serving":
        batching = os.environ.get("TF_SERVING_BATCHING") == "true"
        server = Server(os.environ["TF_SERVING_GRPC"], os.environ["TF_SERVING_REST"], batching)
        folder = Path(os.environ["TF_SERVING_FOLDER"])
        run = tfctr.load(folder)
    else:
        server, folder, run = map(
            request.getfixturevalue, (request.param, "demo_folder", "demo_run")
        )
    columns = columns_of(folder / "serving/2")
    frame = hard_rows(columns)
    inputs = served_form(frame, columns)
    return types.SimpleNamespace(
        server=server,
        run=run,
        columns=columns,
        frame=frame,
        inputs=inputs,
        row={name: values[0] for name, values in as_json(inputs).items()},
        expected=run.predict(frame),
        text=next(name for name, column in columns.items() if column["dtype"] == "string"),
        number=next(name for name, column in columns.items() if column["dtype"] == "float64"),
    )


def assert_close(scores, expected):
    assert np.shape(scores) == np.shape(expected)
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-5)


def assert_still_serving(case):
    status, answer = case.server.http("ctr:predict", {"instances": [case.row]})
    assert status == 200
    assert_close(answer["predictions"], case.expected[:1])


def curl(case, body):
    url = f"http://{case.server.rest}/v1/models/ctr:predict"
    command = [tool("curl"), "--silent", "--noproxy", "*", "--data-binary", "@-", url]
    result = subprocess.run(command, input=body, capture_output=True, text=True, timeout=PATIENCE)
    return json.loads(result.stdout)


def without(mapping, name):
    return {key: value for key, value in mapping.items() if key != name}


def test_the_official_stub_agrees_with_python(case):
    response = case.server.predict(predict_request("ctr", case.inputs))
    assert_close(response.outputs["ctr"].float_val, case.expected)
    assert tf.make_ndarray(response.outputs["ctr"]).shape == case.expected.shape
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("ctr", 2, "serving_default")


def test_curl_agrees_with_python_in_both_forms(case):
    columns = as_json(case.inputs)
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    assert_close(curl(case, json.dumps({"instances": rows}))["predictions"], case.expected)
    assert_close(curl(case, json.dumps({"inputs": columns}))["outputs"], case.expected)


@pytest.mark.parametrize("protocol", ["grpc", "rest"])
def test_the_clients_agree_with_python(case, protocol):
    client_type = {"grpc": GrpcClient, "rest": RestClient}[protocol]
    many = tfctr.demo_log(2500, seed=3)
    shared = [column["name"] for column in case.columns.values()][::2]
    context = case.frame.loc[0, shared].to_dict()
    with client_type(getattr(case.server, protocol), "ctr", max_rows=2000) as client:
        assert_close(client.predict(case.frame), case.expected)
        assert_close(client.predict(many), case.run.predict(many))
        ranked = client.rank(context, case.frame.drop(columns=shared))
    assert ranked["ctr"].is_monotonic_decreasing
    assert_close(ranked["ctr"].sort_index(), case.run.predict(case.frame.assign(**context)))


def test_a_shared_value_works_unless_batching_is_on(case):
    inputs = case.inputs | {case.text: case.inputs[case.text][:1]}
    status, answer = case.server.http("ctr:predict", {"inputs": as_json(inputs)})
    if case.server.batching:
        assert status == 400
        assert case.server.refusal(predict_request("ctr", inputs))[0] == "INVALID_ARGUMENT"
    else:
        repeated = case.frame.assign(**{case.columns[case.text]["name"]: case.row[case.text]})
        assert_close(answer["outputs"], case.run.predict(repeated))


def test_batching_limits_the_rows(case):
    inputs = {name: [value] * 1025 for name, value in case.row.items()}
    status, _ = case.server.http("ctr:predict", {"inputs": inputs})
    assert status == (400 if case.server.batching else 200)


def test_lenient_forms(case):
    encoded = {"b64": base64.b64encode(case.row[case.text].encode()).decode()}
    body = {"instances": [case.row | {case.text: encoded}], "ignored": 1}
    assert_close(case.server.http("ctr:predict", body)[1]["predictions"], case.expected[:1])
    body = {"inputs": as_json(case.inputs) | {"extra": [None]}}
    assert_close(case.server.http("ctr:predict", body)[1]["outputs"], case.expected)

    request = predict_request("ctr", {name: values[:1] for name, values in case.inputs.items()})
    for tensor in request.inputs.values():
        tensor.tensor_shape.dim[0].size = 3  # The last value fills the rest.
    assert_close(case.server.predict(request).outputs["ctr"].float_val, case.expected[[0, 0, 0]])


def test_the_columns_signature(case):
    _, answer = case.server.http("ctr:predict", {"signature_name": "columns", "instances": [""]})
    assert [json.loads(text) for text in answer["predictions"]] == [case.columns]


def test_malformed_json_gets_400(case):
    row, columns, text, number = case.row, as_json(case.inputs), case.text, case.number
    bodies = [
        *(b"", b"{", b"[]", b"{}", b"null", b'{"instances": ["\\ud800"]}', b"[" * 2000),
        *({"instances": rows} for rows in ([], {}, [1], [row, 1], [[row]])),
        *({"instances": [row | {text: bad}]} for bad in (1, True, None, {"b64": "!"}, {}, ["a"])),
        *({"instances": [row | {number: bad}]} for bad in ("1", "NaN", True, None, {"b64": ""})),
        {"instances": [without(row, text)]},
        {"instances": [row | {"extra": 1}]},
        {"instances": [row], "inputs": columns},
        {"instances": [row], "signature_name": 1},
        {"instances": [row], "signature_name": "unknown"},
        {"inputs": [1]},
        {"inputs": without(columns, number)},
        *({"inputs": columns | {number: bad}} for bad in ([[1], [1, 2]], [1, [2]], [1, 2], 1)),
    ]
    for body in bodies:
        status, answer = case.server.http("ctr:predict", body)
        assert (status, list(answer)) == (400, ["error"]), body
    assert_still_serving(case)


def test_malformed_messages_get_invalid_argument(case):
    inputs, numbers = case.inputs, case.inputs[case.number]
    wrong = (numbers.astype(np.float32), inputs[case.text], numbers[:, None], numbers[:2])
    requests = [
        predict_request("ctr", without(inputs, case.text)),
        predict_request("ctr", inputs | {"extra": numbers}),
        predict_request("ctr", without(inputs, case.number) | {"other": numbers}),
        predict_request("", inputs),
        *(predict_request("ctr", inputs | {case.number: values}) for values in wrong),
    ]
    for output_filter in (["unknown"], ["ctr", "ctr"]):
        requests.append(predict_request("ctr", inputs))
        requests[-1].output_filter.extend(output_filter)
    requests.append(predict_request("ctr", inputs))
    requests[-1].inputs[case.number].tensor_content = b"short"
    assert [case.server.refusal(one)[0] for one in requests] == ["INVALID_ARGUMENT"] * len(requests)
    assert_still_serving(case)


@pytest.mark.parametrize(
    ("model", "spec", "code"),
    [
        ("absent", {}, "NOT_FOUND"),
        ("ctr", {"version": {"value": 9}}, "NOT_FOUND"),
        ("ctr", {"version_label": "absent"}, "INVALID_ARGUMENT"),
        ("ctr", {"signature_name": "absent"}, "FAILED_PRECONDITION"),
    ],
)
def test_unknown_names_over_grpc(case, model, spec, code):
    assert case.server.refusal(predict_request(model, case.inputs, **spec))[0] == code


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("ctr/versions/1:predict", 200),
        ("ctr/labels/stable:predict", 200),
        ("absent:predict", 404),
        ("ctr/versions/9:predict", 404),
        ("ctr/labels/absent:predict", 400),
        ("ctr/versions/one:predict", 400),
        ("ctr:guess", 400),
        ("ctr", 400),
    ],
)
def test_urls(case, path, status):
    assert case.server.http(path, {"instances": [case.row]})[0] == status


def test_other_urls(case):
    assert case.server.http("ctr:predict")[0] == 400
    assert urllib3.request("GET", f"http://{case.server.rest}/elsewhere").status == 404


@pytest.mark.parametrize(
    ("spec", "version"),
    [
        ({"version": {"value": 1}}, 1),
        ({"version_label": "stable"}, 1),
        ({"version_label": "canary"}, 2),
    ],
)
def test_versions_and_labels(case, spec, version):
    response = case.server.predict(predict_request("ctr", case.inputs, **spec))
    assert response.model_spec.version.value == version


def test_status(case):
    def available(version):
        status = {"error_code": "OK", "error_message": ""}
        return {"version": str(version), "state": "AVAILABLE", "status": status}

    assert case.server.statuses("ctr") == {1: available(1), 2: available(2)}
    assert case.server.statuses("ctr/versions/1") == {1: available(1)}
    assert [case.server.http(path)[0] for path in ("absent", "ctr/versions/9")] == [404, 404]
    with case.server.channel() as channel:
        request = status_pb2.GetModelStatusRequest(model_spec={"name": "ctr"})
        statuses = ModelServiceStub(channel).GetModelStatus(request, PATIENCE).model_version_status
    assert {one.version: one.State.Name(one.state) for one in statuses} == {
        1: "AVAILABLE",
        2: "AVAILABLE",
    }


def test_metadata(case):
    _, answer = case.server.http("ctr/labels/stable/metadata")
    assert answer["model_spec"] == {"name": "ctr", "signature_name": "", "version": "1"}
    described = answer["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert described["inputs"].keys() == case.columns.keys()
    assert described["inputs"][case.number]["dtype"] == "DT_DOUBLE"
    assert described["outputs"]["ctr"]["tensor_shape"]["dim"] == [{"size": "-1", "name": ""}]

    request = metadata_pb2.GetModelMetadataRequest(model_spec={"name": "ctr"})
    signatures = metadata_pb2.SignatureDefMap()
    with case.server.channel() as channel:
        call = PredictionServiceStub(channel).GetModelMetadata
        with pytest.raises(grpc.RpcError) as caught:
            call(request, PATIENCE)
        request.metadata_field.append("signature_def")
        assert call(request, PATIENCE).metadata["signature_def"].Unpack(signatures)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert set(signatures.signature_def) >= {"serving_default", "examples", "__saved_model_init_op"}

"""No request, and no number of stalled ones, takes memory without bound."""

import contextlib
import gzip
import json
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.helpers import python, quick_fit
from tests.server.test_server import BODY, LIMIT, ROW, connect
from tests.serving.servers import PATIENCE, predict_request, tfctr_serve, wait_until
from tfctr.client import ServingError
from tfctr.server import grpc_api
from tfctr.server.loaded_model import LoadedModel

MEASURE = """
import json, re, sys, numpy as np, tensorflow as tf
from pathlib import Path
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) >> 10
def example(**lists):
    return tf.train.Example(features={"feature": lists}).SerializeToString()
many = {"int64_list": {"value": [1] * 500_000}}
def columns(history, ads=1):
    return "serving_default", {"history": history, "ad": ["a"] * ads}
calls = {
    "small": columns(["v1"]),
    "separators": columns(["|" * 2**23 + "v1"]),
    "blanks": columns(["| " * 2**22 + "v1"]),
    "tokens": columns(["v1|" * 2**22]),
    "cells": columns(["v1|" * 2**12] * 2**10),
    "shared": columns(["v1"], 2**19),
    "long example": ("examples", {"inputs": [example(history=many) * 16]}),
    "uneven lists": ("examples", {"inputs": [example(history=many)] + [b""] * 200}),
    "uneven ids": ("examples", {"inputs": [example(ad=many)] + [b""] * 30}),
    "empty examples": ("examples", {"inputs": [b""] * 2**21}),
}
results = {}
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def
    for name, (signature, inputs) in calls.items():
        tensors = signatures[signature].inputs
        feeds = {tensors[key].name: np.array(values, object) for key, values in inputs.items()}
        (output,) = signatures[signature].outputs.values()
        try:
            answer = float(session.run(output.name, feeds)[0])
        except tf.errors.InvalidArgumentError:
            answer = None
        results[name] = answer, peak()
print(json.dumps(results))
"""


def example(**lists):
    features = {name: {"bytes_list": {"value": values}} for name, values in lists.items()}
    return tf.train.Example(features={"feature": features}).SerializeToString()


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    lists = (random.integers(40, size=size) for size in random.integers(1, 70, 2500))
    history = ["|".join(f"v{item}" for item in items) for items in lists]
    ads = random.choice(list("abc"), 2500)
    return pd.DataFrame({"history": history, "ad": ads, "label": random.integers(2, size=2500)})


@pytest.fixture(scope="module")
def run(rows):
    return quick_fit(rows, epochs=1)


@pytest.fixture(scope="module")
def export(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists") / "ctr"
    run.export(folder, force=True)
    return folder / "serving/1"


@pytest.fixture(scope="module")
def score(export):
    def call(name, **inputs):
        signature = model.signature(name)
        arrays = [np.array(inputs[key], object) for key in signature.inputs]
        return next(iter(model.run(signature, arrays).values()))

    with contextlib.closing(LoadedModel(export)) as model:
        yield call


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_export_alone_bounds_its_memory(export):
    results = json.loads(python(MEASURE, export))
    small, before = results.pop("small")
    for name, (answer, peak) in results.items():
        assert peak - before < 300, results
        scored = name in ("separators", "blanks", "tokens", "cells")
        assert answer == (pytest.approx(small, abs=1e-6) if scored else None), name


def test_a_request_run_in_slices_scores_the_same(score, run, rows):
    expected = run.predict(rows)
    padded = rows["history"] + "|" * 2000
    served = score("serving_default", history=padded, ad=rows["ad"])
    np.testing.assert_allclose(served, expected, atol=1e-6)
    shared = score("serving_default", history=rows["history"][:1], ad=["a", "b"] * 50_000)
    first = run.predict({"history": [rows["history"][0]] * 2, "ad": ["a", "b"]})
    np.testing.assert_allclose(shared, np.tile(first, 50_000), atol=1e-6)
    examples = [
        example(history=history.encode().split(b"|"), ad=[ad.encode()])
        for history, ad in zip(rows["history"], rows["ad"], strict=True)
    ]
    examples[7] += example(unused=[b"x" * 10**6])
    np.testing.assert_allclose(score("examples", inputs=examples), expected, atol=1e-6)


@pytest.mark.parametrize("size", [0, 1, 127, 128, 2**14 - 1, 2**14])
def test_an_example_holds_one_id_of_any_length(score, size):
    assert score("examples", inputs=[example(ad=[b"x" * size])]).shape == (1,)
    for values in ([b"", b"x" * size], [b"x" * size, b""]):
        with pytest.raises(ServingError, match="must hold one value"):
            score("examples", inputs=[example(ad=values)])


def test_oversized_cells_never_reach_the_graph(score):
    with pytest.raises(ServingError, match="'history' may hold at most 1,048,576 bytes"):
        score("serving_default", history=["|" * (2**20 + 1)], ad=["a"])
    with pytest.raises(ServingError, match="'inputs' may hold at most 1,048,576 bytes"):
        score("examples", inputs=[example(history=[b"|" * 2**20])])
    with pytest.raises(ServingError, match="length 1 or N"):
        score("serving_default", history=["v1"] * 2000, ad=["a"] * 3)


def test_a_body_of_empty_lists_is_refused_unparsed(server):
    body = b'{"inputs": [' + b"[]," * 2**20 + b"[]]}"
    status, answer = server.http("toy:predict", gzip.compress(body), {"Content-Encoding": "gzip"})
    assert status == 400
    assert "of '['" in answer["error"]


def test_gzip_may_come_in_members_but_must_end(server):
    def post(body):
        return server.http("toy:predict", body, {"Content-Encoding": "gzip"})

    members = gzip.compress(BODY[:9]) + gzip.compress(BODY[9:] + b" " * 2**20)
    assert post(members) == (200, {"predictions": [3.5]})
    assert post(members[:-4])[0] == post(BODY)[0] == 400


def stall(server, start, encoding="identity"):
    """Sends the start of a body, and never the rest."""
    connection = connect(server.rest)
    head = f"POST /v1/models/toy:predict HTTP/1.1\r\nHost: x\r\nContent-Length: {LIMIT}\r\n"
    connection.sendall(f"{head}Content-Encoding: {encoding}\r\n\r\n".encode() + start)
    return connection


@contextlib.contextmanager
def stalled_calls(server, count):
    def never():
        done.wait()
        yield b""

    done = threading.Event()
    with server.channel() as channel:
        method = channel.stream_unary("/tensorflow.serving.PredictionService/Predict")
        try:
            yield [method.future(never(), timeout=PATIENCE) for _ in range(count)]
        finally:
            done.set()


def test_stalled_bodies_share_one_limit(server):
    def large():
        return server.http("toy:predict", BODY + b" " * 2**22)[0]

    def refused():
        # A probe that arrives early can crowd out a stalled body, which is then sent again.
        stalled.enter_context(stall(server, start, "gzip"))
        return large() == 503

    start = gzip.compress(b" " * (LIMIT - 9))
    with contextlib.ExitStack() as stalled:
        wait_until(refused)
        assert server.http("toy:predict", BODY) == (200, {"predictions": [3.5]})
    wait_until(lambda: large() == 200)


def test_stalled_uploads_meet_a_deadline(toy_folder):
    with tfctr_serve(toy_folder, "--rest_api_timeout_in_ms=200") as server:
        with stall(server, b"{") as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 408")
        with stalled_calls(server, 1) as (call,):
            assert call.code().name == "CANCELLED"


def test_stalled_calls_do_not_keep_others_out(server):
    with stalled_calls(server, grpc_api.THREADS + 2) as calls:
        assert server.predict(predict_request("toy", ROW)).outputs["ctr"].float_val == [3.5]
        assert server.http("toy:predict", BODY) == (200, {"predictions": [3.5]})
        wait_until(lambda: any(call.done() for call in calls))

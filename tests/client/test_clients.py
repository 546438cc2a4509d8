"""Both clients against toy models, which score a row as its numbers plus its strings' lengths."""

import asyncio
import contextlib
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import polars as pl
import pytest
import trustme

from tests.helpers import python
from tests.serving import toy_model
from tests.serving.servers import PATIENCE, wait_until
from tfctr.client import GrpcClient, RestClient, ServingError, Tls
from tfctr.errors import InputError
from tfctr.schema import Column

CLIENTS = {"grpc": GrpcClient, "rest": RestClient}
TABLE = {"site": ["a", "bbb", None], "price": [0.5, None, 2]}
ROW = {"site": "abc", "price": 0.5}


@pytest.fixture(params=CLIENTS)
def protocol(request):
    return request.param


@pytest.fixture
def connect(protocol, server):
    def new_client(model="toy", to=server, **options):
        address = to if isinstance(to, str) else getattr(to, protocol)
        return clients.enter_context(CLIENTS[protocol](address, model, **options))

    with contextlib.ExitStack() as clients:
        yield new_client


def failure_code(client):
    with pytest.raises(ServingError) as caught:
        client.predict(ROW)
    return caught.value.code


@pytest.mark.parametrize(
    "rows",
    [
        TABLE,
        pd.DataFrame(TABLE, index=[9, 3, 5]).assign(extra=[{}, [], object()]),
        pd.DataFrame(TABLE).convert_dtypes(),
        pl.DataFrame(TABLE, strict=False),
        {"site": np.array(["a", "bbb", ""]), "price": pd.Series(["0.5", "", "2"]), "extra": [1]},
        [{"site": "a", "price": 0.5}, {"site": "bbb"}, {"price": 2, "extra": 1}],
    ],
    ids=["dict", "frame", "nullable", "polars", "arrays", "records"],
)
def test_every_container_gives_the_same_scores(connect, rows):
    scores = connect().predict(rows)
    assert (scores.dtype, scores.tolist()) == (np.float32, [1.5, 3, 2])


def test_one_row_no_rows_and_shared_values(connect):
    client = connect()
    assert client.predict(ROW).tolist() == client.predict(pd.Series(ROW)).tolist() == [3.5]
    assert client.predict({"site": 1234, "price": [1, 2]}).tolist() == [5, 6]
    for nothing in ([], {"site": [], "price": []}, pd.DataFrame(TABLE)[:0]):
        assert client.predict(nothing).shape == (0,)


@pytest.mark.parametrize(
    "when", [2**27 * 1000, 2**27, pd.Timestamp(2**27, unit="s"), "1974-04-03T10:42:08Z"]
)
def test_renamed_columns_lists_and_times(connect, when):
    client = connect("awkward")
    row = {"user id": "1014", "城市": "北京", "genres": ["a", "bc"], "when": when}
    assert {column.name for column in client.columns} == row.keys()
    assert client.predict(row).tolist() == [1014 + 6 + len("a|bc") + 2**27]
    assert client.predict(pd.DataFrame([row, row])).tolist() == [1024 + 2**27] * 2


def test_a_model_with_an_odd_name_and_no_description(connect):
    assert connect("a/b ?#é").predict(TABLE).tolist() == [1.5, 3, 2]


def test_large_tables_are_split_in_order(connect, batching_server):
    prices = np.random.default_rng(0).permutation(12_001)
    frame = pd.DataFrame({"site": "", "price": prices})
    np.testing.assert_array_equal(connect(to=batching_server).predict(frame), prices)
    np.testing.assert_array_equal(connect(max_rows=7).predict(frame[:50]), prices[:50])


def test_threads_share_a_client(connect):
    client = connect()
    with ThreadPoolExecutor(4) as pool:
        scores = pool.map(lambda price: client.predict(ROW | {"price": price})[0], range(40))
        assert list(scores) == list(range(3, 43))


@pytest.mark.parametrize("batching", [False, True])
def test_rank(connect, server, batching_server, batching):
    client = connect(to=batching_server if batching else server)
    offers = pd.DataFrame({"price": [1, 5, 1, 3], "cpc": [9, 1, 2, 1]}, index=list("wxyz"))
    ranked = client.rank({"site": "ab", "price": 100}, offers)
    assert ranked["ctr"].to_dict() == {"x": 7, "z": 5, "w": 3, "y": 3}
    assert list(ranked.index) == list("xzwy")
    for bid in ("cpc", [9, 1, 2, 1]):
        assert client.rank(ROW, offers, bid=bid, top=2)["score"].tolist() == [36, 8]
    assert client.rank(pd.DataFrame([ROW]), [{"price": 1}, {"price": 2}]).index.tolist() == [1, 0]
    assert client.rank(ROW, offers[:0], bid="cpc").empty
    assert client.rank(ROW, []).empty
    assert list(offers) == ["price", "cpc"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: client.predict({"site": "a"}), "price"),
        (lambda client: client.predict(pd.DataFrame({"site": ["a"]})), "price"),
        (lambda client: client.predict([{"site": "a"}]), "price"),
        (lambda client: client.predict({"site": ["a", "b"], "price": [1, 2, 3]}), "price"),
        (lambda client: client.predict({"site": "a", "price": "cheap"}), "price"),
        (lambda client: client.predict("clicks.csv"), "must be a table"),
        (lambda client: client.predict(3), "int"),
        (lambda client: client.rank(ROW, {"other": [1, 2]}), "none of the model's columns"),
        (lambda client: client.rank(ROW, TABLE, bid="cpc"), "'cpc'"),
        (lambda client: client.rank(ROW, TABLE, bid="price"), "'price' must hold one finite"),
        (lambda client: client.rank(ROW, TABLE, top=-1), "top"),
        (lambda client: client.rank(pd.DataFrame(TABLE), TABLE), "one row"),
    ],
)
def test_errors_name_what_is_at_fault(connect, call, message):
    with pytest.raises(InputError, match=message):
        call(connect())


@pytest.mark.parametrize(
    "options",
    [
        {"version": 1, "label": "a"},
        {"timeout": 0},
        {"retries": -1},
        {"max_rows": 0},
        {"version": "1"},
    ],
)
def test_bad_options(connect, options):
    with pytest.raises(InputError, match=next(iter(options))):
        connect(**options)


def test_versions_and_labels(connect):
    assert connect(version=1).predict(ROW) == 3.5
    assert connect("ctr", label="stable").columns == connect("ctr", version=1).columns
    assert failure_code(connect(version=9)) == failure_code(connect("absent")) == "NOT_FOUND"
    assert failure_code(connect(label="absent")) == "INVALID_ARGUMENT"


def test_new_versions_may_change_the_inputs(connect, server, changing_base):
    def publish(*columns):
        previous = max(server.statuses("changing"))
        toy_model.publish(changing_base, previous + 1, columns)
        server.wait_for("changing", previous, "END")

    client = connect("changing")
    publish(Column("when", "time", "float64", time_format="seconds"), toy_model.COLUMNS[0])
    assert client.predict({"when": 14102100, "site": ""}) == 14102100
    # Names and types stay the same here, so the server would not object.
    publish(Column("when", "time", "float64", time_format="YYMMDDHH"), toy_model.COLUMNS[0])
    assert client.predict({"when": 14102100, "site": ""}) == pd.Timestamp("2014-10-21").timestamp()
    publish(Column("when", "categorical", "string"))
    assert client.predict({"when": 5000}) == len("5000")


def test_a_silent_server_meets_the_deadline(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert failure_code(connect(to=address, timeout=0.2)) == "DEADLINE_EXCEEDED"


def test_a_closed_port_is_unavailable(connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert failure_code(connect(to=f"127.0.0.1:{closed.getsockname()[1]}")) == "UNAVAILABLE"


@pytest.mark.parametrize(("status", "attempts"), [(503, 3), (500, 1), (302, 1), (200, 1)])
def test_only_unavailability_is_retried(status, attempts):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers["authorization"]))
            self.send_response(status)
            self.send_header("Location", "/moved")
            self.end_headers()

    seen = []
    with HTTPServer(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{mock.server_port}/prefix/"
        with RestClient(url, "toy", label="a b", headers={"authorization": "x"}) as client:
            failure_code(client)
        mock.shutdown()
    assert seen == [("/prefix/v1/models/toy/labels/a%20b/metadata", "x")] * attempts


@contextlib.contextmanager
def tls_proxy(context, backend):
    """Ends TLS in front of `backend`, as a production proxy does. Yields its address."""

    async def pipe(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)

    async def forward(reader, writer):
        host, port = backend.split(":")
        backend_reader, backend_writer = await asyncio.open_connection(host, int(port))
        await asyncio.gather(pipe(reader, backend_writer), pipe(backend_reader, writer))

    async def serve():
        proxy = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)
        ports.append(proxy.sockets[0].getsockname()[1])
        await asyncio.to_thread(stop.wait)
        proxy.close()

    ports, stop = [], threading.Event()
    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        wait_until(lambda: ports)
        yield f"127.0.0.1:{ports[0]}"
    finally:
        stop.set()
        thread.join()


def test_tls(connect, server, protocol, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2", "http/1.1"])
    identity = authority.issue_cert("client.test")
    ca, cert, key = (tmp_path / name for name in ("ca", "cert", "key"))
    authority.cert_pem.write_to_path(ca)
    identity.cert_chain_pems[0].write_to_path(cert)
    identity.private_key_pem.write_to_path(key)
    with tls_proxy(context, getattr(server, protocol)) as address:
        assert connect(to=address, tls=Tls(ca, cert, key)).predict(ROW) == 3.5
        for untrusted in (True, Tls(None, cert, key), Tls(ca)):
            assert failure_code(connect(to=address, tls=untrusted, retries=0)) == "UNAVAILABLE"
    with pytest.raises(InputError, match="https"):
        RestClient(f"http://{server.rest}", "toy", tls=True)


def test_the_rest_client_loads_no_tensorflow(server):
    script = (
        "import sys, tfctr\n"
        "client = tfctr.client.RestClient(sys.argv[1], 'toy')\n"
        "print(client.predict({'site': 12, 'price': '0.5'})[0], 'tensorflow' in sys.modules)"
    )
    command = [sys.executable, "-c", script, server.rest]
    assert subprocess.check_output(command, text=True, timeout=PATIENCE) == "2.5 False\n"


FORKING = """
import json, os, signal, sys, threading, tfctr
def wrong(first):
    try:
        prices = range(first, first + 40)
        return sum(int(client.predict({"site": "", "price": p})[0]) != p for p in prices)
    except tfctr.client.ServingError as error:
        return str(error)
def report(first):
    os.write(1, json.dumps(wrong(first)).encode() + b"\\n")
client = getattr(tfctr.client, sys.argv[1])(sys.argv[2], "toy", retries=0, timeout=60)
report(0)
busy = threading.Thread(target=report, args=(100,))
busy.start()
for first in (200, 300, 400):
    if not os.fork():
        signal.alarm(100)
        report(first)
        client.close()
        os._exit(0)
report(500)
busy.join()
assert [os.wait()[1] for _ in range(3)] == [0] * 3
report(600)
"""


def test_forked_processes_share_a_client(server, protocol):
    printed = python(FORKING, CLIENTS[protocol].__name__, getattr(server, protocol))
    assert printed.split() == ["0"] * 7


def test_a_fork_that_grpc_cannot_survive_is_an_error(server):
    lines = python(FORKING, "GrpcClient", server.grpc, GRPC_ENABLE_FORK_SUPPORT="0").splitlines()
    assert lines.count("0") == 4
    assert sum("GRPC_ENABLE_FORK_SUPPORT is off" in line for line in lines) == 3

"""A bounded load on loopback while versions are published, one of them broken."""

import collections
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from tests.serving import toy_model
from tests.serving.servers import predict_request, tfctr_serve, wait_until
from tfctr.client import GrpcClient, RestClient

MEGABYTES = 48
MAX_REQUESTS = 20_000
BROKEN = 5


def truncate_weights(folder):
    next(folder.glob("variables/variables.data-*")).write_bytes(b"damaged")


def test_swaps_fail_no_request_and_keep_no_memory(tmp_path):
    base = tmp_path / "toy"
    # A version scores 3.5 plus 100 times its number's parity, so that swaps can be seen.
    sources = [toy_model.publish(tmp_path, n, bias=100 * n, megabytes=MEGABYTES) for n in (0, 1)]
    toy_model.publish_copy(sources[1], base, 1)
    row = {"site": "abc", "price": 0.5}
    request = predict_request("toy", {"site": ["abc"], "price": np.array([0.5])})
    stop, latest, counts = threading.Event(), {}, collections.Counter()

    def send(name, call):
        while not stop.wait(0.005) and counts[name] < MAX_REQUESTS:
            latest[name] = call()
            counts[name] += 1
            assert latest[name] in (3.5, 103.5)

    def wait_for_answers(score):
        before = counts.copy()
        wait_until(
            lambda: (
                any(sender.done() for sender in senders)
                or all(counts[name] > before[name] + 10 and latest[name] == score for name in calls)
            )
        )

    with (
        tfctr_serve(base) as server,
        GrpcClient(server.grpc, "toy", retries=0) as grpc_client,
        RestClient(server.rest, "toy", retries=0) as rest_client,
        ThreadPoolExecutor(4) as pool,
    ):
        calls = {
            "stub": lambda: server.predict(request).outputs["ctr"].float_val[0],
            "http": lambda: server.http("toy:predict", {"instances": [row]})[1]["predictions"][0],
            "GrpcClient": lambda: grpc_client.predict(row)[0],
            "RestClient": lambda: rest_client.predict(row)[0],
        }
        senders = [pool.submit(send, name, call) for name, call in calls.items()]
        memory, serving = [], 1
        try:
            for version in range(2, 8):
                damage = truncate_weights if version == BROKEN else None
                toy_model.publish_copy(sources[version % 2], base, version, damage)
                server.wait_for("toy", version if damage else serving, "END")
                serving = serving if damage else version
                wait_for_answers(3.5 + 100 * (serving % 2))
                memory.append(psutil.Process(server.process.pid).memory_info().rss / 2**20)
        finally:
            stop.set()
        for sender in senders:
            sender.result()
        statuses = server.statuses("toy")

    assert [number for number, one in statuses.items() if one["state"] == "AVAILABLE"] == [7]
    assert [number for number, one in statuses.items() if one["status"]["error_message"]] == [5]
    assert min(counts.values()) > 60
    assert max(memory) - memory[0] < MEGABYTES / 2, memory

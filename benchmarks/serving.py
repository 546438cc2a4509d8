"""Latency and throughput of the clients and `tfctr-serve`, beside the model's own time.

    python -m benchmarks.serving models/ctr clicks.csv

One caller sends one request at a time over loopback, as plain Python lists. "In process" is the
same SavedModel, called as the server calls it, on arrays that are already built.
"""

import argparse
import contextlib
import functools
import itertools
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tfctr.cli.command import import_tensorflow, new_parser, run_command
from tfctr.columns.values import serving_values
from tfctr.errors import InputError, TfctrError
from tfctr.io import open_log
from tfctr.schema import SERVING_SIGNATURE, Column, parse_inputs

WORKLOADS = {"1 row": (1, False), "100 rows": (100, False), "1 user × 500 candidates": (500, True)}
DISTINCT_REQUESTS = 50


def main() -> int:
    parser = new_parser("benchmarks/serving.py", __doc__)
    parser.add_argument("folder", type=Path, help="a model folder")
    parser.add_argument("log", help="a log to draw rows from")
    parser.add_argument("--requests", type=int, default=2000, help="for each line (default: 2000)")
    parser.add_argument("--context", help="the user's columns, as A,B (default: the first half)")
    return run_command(parser, benchmark, None)


def benchmark(arguments: argparse.Namespace) -> None:
    import_tensorflow()
    from tfctr.client import GrpcClient, RestClient
    from tfctr.server.loaded_model import LoadedModel

    with running_server(arguments.folder) as (grpc_address, rest_address):
        export = max((arguments.folder / "serving").glob("[0-9]*"), key=lambda path: int(path.name))
        inputs = parse_inputs((export / "assets.extra/columns.json").read_text(encoding="utf-8"))
        names = [column.name for column in inputs.values()]
        context = arguments.context.split(",") if arguments.context else names[: len(names) // 2]
        if not set(context) < set(names):
            raise InputError(f"--context must name some, not all, of {names}")
        served, sent = read_rows(arguments.log, list(inputs.values()))
        model = LoadedModel(export)
        signature = model.signature(SERVING_SIGNATURE)
        order = [inputs[name].name for name in signature.inputs]
        clients = {"gRPC": GrpcClient(grpc_address, "ctr"), "REST": RestClient(rest_address, "ctr")}

        print("| Request | Path | p50 ms | p99 ms | Requests/s | Rows/s |")
        print("|---|---|--:|--:|--:|--:|")
        for workload, (rows, ranks) in WORKLOADS.items():
            draws = np.random.default_rng(0).integers(
                len(sent[names[0]]), size=(DISTINCT_REQUESTS, rows)
            )
            lengths = {name: 1 if ranks and name in context else rows for name in names}
            arrays = [[served[name][draw[: lengths[name]]] for name in order] for draw in draws]
            tables = [
                {name: sent[name][draw[: lengths[name]]].tolist() for name in names}
                for draw in draws
            ]
            paths: dict[str, Sequence[Callable[[], object]]] = {
                "in process": [functools.partial(signature.call, *one) for one in arrays]
            }
            for protocol, client in clients.items():
                paths[protocol] = [functools.partial(client.predict, table) for table in tables]
            for path, calls in paths.items():
                seconds = measure(calls, arguments.requests)
                p50, p99 = np.percentile(seconds, [50, 99]) * 1000
                rate = 1 / seconds.mean()
                figures = f"{p50:.2f} | {p99:.2f} | {rate:,.0f} | {rate * rows:,.0f}"
                print(f"| {workload} | {path} | {figures} |")


@contextlib.contextmanager
def running_server(folder: Path) -> Iterator[tuple[str, str]]:
    program = "from tfctr.cli.serve import main; raise SystemExit(main())"
    flags = ["--model_name=ctr", "--port=0", "--rest_api_port=0", str(folder.resolve())]
    command = [sys.executable, "-c", program, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            ready = re.search(r"gRPC on (\S+), REST on (\S+)", server.stdout.readline())
            if ready is None:
                raise TfctrError("tfctr-serve did not start")
            yield ready[1], ready[2]
        finally:
            server.terminate()


def read_rows(log: str, columns: Sequence[Column]) -> tuple[dict[str, np.ndarray], ...]:
    """The log's first batch as the model takes it, and as a caller would give it to a client."""
    names = [column.name for column in columns]
    batch = next(iter(open_log(log, expected=names).batches(names)))
    served, sent = {}, {}
    for column in columns:
        cells = batch.cells[column.name]
        served[column.name] = sent[column.name] = np.asarray(serving_values(batch, column))[
            cells.codes
        ]
        if column.kind == "time" and column.time_format != "seconds":
            sent[column.name] = np.asarray(cells.values)[cells.codes]
    return served, sent


def measure(calls: Sequence[Callable[[], object]], requests: int) -> np.ndarray:
    for call in calls:
        call()
    seconds = []
    for call in itertools.islice(itertools.cycle(calls), max(requests, 1)):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return np.array(seconds)


if __name__ == "__main__":
    sys.exit(main())

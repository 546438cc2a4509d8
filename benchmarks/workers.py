"""What two workers on loopback each read and spend before the first step, beside one alone."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks import criteo_like
from benchmarks.harness import OTHER_LABELS, ROOT, parse_arguments, print_table, table_files

HEADINGS = ("Log", "Worker", "MB read", "CPU s to the first step", "MB sent", "Test AUC")
# Bytes are counted as files are opened: each pass reads a text file to its end.
WORKER = """
import json, pickle, sys, time, keras, tfctr, tfctr.api
from tfctr.allocator import reuse_freed_memory
from tfctr.io import delimited
from tfctr.training.cluster import Cluster
reuse_freed_memory()
sizes, blocks, gather = {"read": 0, "sent": 0}, delimited.text_blocks, Cluster.gather

def counted_blocks(path, *arguments):
    sizes["read"] += path.stat().st_size * (path.parent.name == "days")
    return blocks(path, *arguments)

def counted_gather(cluster, own):
    sizes["sent"] += len(pickle.dumps(own)) if cluster.workers > 1 else 0
    return gather(cluster, own)

class Clock(keras.callbacks.Callback):
    figures = None
    def on_train_begin(self, logs=None):
        self.figures = self.figures or sizes | {"seconds": time.process_time() - start}

delimited.text_blocks, Cluster.gather = counted_blocks, counted_gather
clock, start = Clock(), time.process_time()
run = tfctr.fit(**json.loads(sys.argv[1]), callbacks=[clock], verbose=False)
print(json.dumps(clock.figures | {"auc": run.evaluate(sys.argv[2])["auc"]}))
"""


def run_workers(count: int, settings: dict, test: Path) -> list[dict[str, float]]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    cluster = {"worker": [f"127.0.0.1:{own.getsockname()[1]}" for own in sockets]}
    for own in sockets:
        own.close()
    command = [sys.executable, "-c", WORKER, json.dumps(settings, default=str), test]
    processes = []
    for index in range(count):
        task = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        own = {"TF_CONFIG": task, "TF_CPP_MIN_LOG_LEVEL": "3", "no_proxy": "127.0.0.1"}
        processes.append(
            subprocess.Popen(command, cwd=ROOT, env=os.environ | own, stdout=subprocess.PIPE)
        )
    return [json.loads(process.communicate()[0]) for process in processes]


def compared(name: str, settings: dict, test: Path) -> Iterator[list[str]]:
    for count in 1, 2:
        for number, own in enumerate(run_workers(count, settings, test), 1):
            figures = own["read"] / 1e6, own["seconds"], own["sent"] / 1e6
            yield [
                name,
                f"{number} of {count}",
                *(f"{x:.1f}" for x in figures),
                f"{own['auc']:.4f}",
            ]


def main() -> None:
    arguments = parse_arguments(__doc__, ("generated", "news"))
    work = arguments.work
    if "generated" in arguments.parts:
        (days := work / "workers/days").mkdir(parents=True, exist_ok=True)
        for day in range(8):
            criteo_like.write_log(days / f"{day}.csv", 750_000, seed=10 + day)
        test = criteo_like.write_log(work / "test.csv", 200_000, seed=3)
        settings = {"data": days, "search": False, "epochs": 1}
        print_table("Eight files", HEADINGS, compared("6M rows", settings, test))
    if "news" in arguments.parts:
        files, days = table_files(arguments.data, "news"), work / "workers/news/days"
        days.mkdir(parents=True, exist_ok=True)
        log = pd.read_parquet(files["train"])
        log["history"] = log["history"].map(lambda ids: "|".join(map(str, ids)))
        for day, rows in log.groupby(log["time"].dt.date):
            rows.to_csv(days / f"{day}.csv", index=False)
        settings = {"data": days, "ignore": OTHER_LABELS["news"]}
        print_table("A file a day", HEADINGS, compared("news", settings, files["test"]))


if __name__ == "__main__":
    main()

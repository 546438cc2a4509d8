"""Each format, model and later step through Python, on small and large logs of three shapes."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

import tfctr
from benchmarks.criteo_like import draw_ids
from benchmarks.harness import parse_arguments, print_table
from tfctr.models import MODELS

SIZES = (5000, 500_000)
ONE_EPOCH = {"search": False, "epochs": 1, "verbose": False}


def main() -> None:
    work = parse_arguments(__doc__, ("all",)).work / "features"
    # The first pass warms the process up.
    _, *passes = (dict(timings(work, rows)) for rows in (SIZES[0], *SIZES))
    table = ([name, *(f"{seconds[name]:.2f}" for seconds in passes)] for name in passes[0])
    print_table("Seconds", ("Work", *(f"{rows:,} rows" for rows in SIZES)), table)


def timed(
    name: str, work: Callable[..., object], *arguments: object, **more: object
) -> tuple[str, float]:
    start = time.perf_counter()
    work(*arguments, **more)
    return name, time.perf_counter() - start


def timings(work: Path, rows: int) -> Iterator[tuple[str, float]]:
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    log, next_day = tfctr.demo_log(rows), tfctr.demo_log(rows, day=1)
    run = tfctr.fit(log, **ONE_EPOCH)
    for model in MODELS:
        yield timed(f"fit, one epoch: {model}", tfctr.fit, log, model=model, **ONE_EPOCH)
    yield timed("fit with a history of 50 ids", tfctr.fit, with_history(log), **ONE_EPOCH)
    yield timed("fit with 100 more numbers", tfctr.fit, with_numbers(log), **ONE_EPOCH)
    yield timed("fit with no settings", tfctr.fit, log, verbose=False)
    yield timed("warm start, one epoch", tfctr.fit, next_day, warm_start=run, verbose=False)
    yield timed("predict: 1 row", run.predict, log[:1])
    yield timed("predict: DataFrame", run.predict, log)
    for path in written(log, work):
        yield timed(f"predict: {path.name}", run.predict, path)
    yield timed("explain: 1 row", run.explain, log[:1])
    yield timed("explain: 5,000 rows", run.explain, log[:5000])
    yield timed("evaluate by slice", run.evaluate, log, by="site")
    yield timed("report", run.report, work / "report.html")
    yield timed("export", run.export, work / "model")
    yield timed("export through the gate", run.export, work / "model")
    yield timed("load", tfctr.load, work / "model")


def with_history(log: pd.DataFrame) -> pd.DataFrame:
    items = draw_ids(np.random.default_rng(0), 200_000, len(log) * 50).reshape(-1, 50)
    lists = ["|".join(map(str, row[: 1 + at % 50])) for at, row in enumerate(items.tolist())]
    return log.assign(history=lists)


def with_numbers(log: pd.DataFrame) -> pd.DataFrame:
    numbers = np.random.default_rng(0).normal(size=(len(log), 100)).round(4)
    return log.join(pd.DataFrame(numbers).add_prefix("x"))


def written(log: pd.DataFrame, work: Path) -> list[Path]:
    log = log.assign(time=log["time"].astype(str))
    log.to_csv(work / "log.csv", index=False)
    log.to_csv(work / "log.csv.gz", index=False)
    log.to_parquet(work / "log.parquet")
    log.to_json(work / "log.jsonl", orient="records", lines=True)
    with tf.io.TFRecordWriter(str(work / "log.tfrecord")) as records:
        for line in (work / "log.jsonl").read_text().splitlines():
            example = tf.train.Example()
            for name, value in json.loads(line).items():
                if isinstance(value, str):
                    example.features.feature[name].bytes_list.value.append(value.encode())
                elif value is not None:
                    example.features.feature[name].float_list.value.append(value)
            records.write(example.SerializeToString())
    return sorted(work.glob("log.*"))


if __name__ == "__main__":
    main()

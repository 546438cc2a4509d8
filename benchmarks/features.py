"""Each format, model and later step on one synthetic log, through Python, after a warm-up."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd
import tensorflow as tf

import tfctr
from benchmarks.harness import parse_arguments, print_table
from tfctr.models import MODELS

ROWS = 200_000
ONE_EPOCH = {"search": False, "epochs": 1, "verbose": False}


def main() -> None:
    work = parse_arguments(__doc__, ("all",)).work / "features"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    print_table(f"Seconds for {ROWS:,} rows of the demo log", ("Work", "Seconds"), rows(work))


def timed(name: str, work: Callable[..., object], *arguments: object, **more: object) -> list[str]:
    start = time.perf_counter()
    work(*arguments, **more)
    return [name, f"{time.perf_counter() - start:.2f}"]


def rows(work: Path) -> Iterator[list[str]]:
    log, next_day = tfctr.demo_log(ROWS), tfctr.demo_log(ROWS, day=1)
    run = tfctr.fit(log, **ONE_EPOCH)
    run.report(work / "report.html")
    for model in MODELS:
        yield timed(f"fit, one epoch: {model}", tfctr.fit, log, model=model, **ONE_EPOCH)
    yield timed("warm start, one epoch", tfctr.fit, next_day, warm_start=run, verbose=False)
    yield timed("predict: 1 row", run.predict, log[:1])
    yield timed("predict: DataFrame", run.predict, log)
    for path in written(log, work):
        yield timed(f"predict: {path.name}", run.predict, path)
    yield timed("evaluate by slice", run.evaluate, log, by="site")
    yield timed("report", run.report, work / "report.html")
    yield timed("export", run.export, work / "model")
    yield timed("export through the gate", run.export, work / "model")
    yield timed("load", tfctr.load, work / "model")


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

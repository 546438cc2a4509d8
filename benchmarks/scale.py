"""Time and memory from 2M to 20M generated rows over the same ids. It needs 20 GB of disk."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import criteo_like
from benchmarks.harness import Measured, parse_arguments, print_table, tfctr, train

ONE_EPOCH = ("--no-search", "--epochs=1")
HEADINGS = ("Work", "Rows", "Seconds", "µs a row", "Peak GiB", "Test AUC")


def main() -> None:
    arguments = parse_arguments(__doc__, ("growth", "sorted", "default", "vocabulary"))
    work = arguments.work
    files = criteo_like.standard_files(work)

    def large() -> Path:
        return criteo_like.write_log(work / "train-20M.csv", 20_000_000, seed=1)

    def trained(name: str, log: Path, rows: int, *flags: object) -> list[str]:
        measured, results = train(work / "scale", log, "--test", files["test"], *flags)
        return [*row(name, rows, measured), f"{results['test']['auc']:.4f}"]

    def all_rows() -> Iterator[list[str]]:
        if "growth" in arguments.parts:
            for log, rows in (files["train"], 2_000_000), (large(), 20_000_000):
                yield trained("One epoch", log, rows, *ONE_EPOCH)
                scored = tfctr("predict", work / "scale", log, "--out", work / "scores.csv")
                yield [*row("tfctr-predict", rows, scored), ""]
        if "sorted" in arguments.parts:
            log = criteo_like.write_log(work / "sorted-2M.csv", 2_000_000, seed=1, by_label=True)
            yield trained("One epoch, sorted by label", log, 2_000_000, *ONE_EPOCH)
        if "default" in arguments.parts:
            yield trained("No flags", large(), 20_000_000)

    print_table("Scale", HEADINGS, all_rows())
    if "vocabulary" in arguments.parts:
        measure_vocabulary(work)


def row(name: str, rows: int, measured: Measured) -> list[str]:
    figures = (measured.seconds, measured.seconds / rows * 1e6)
    return [name, f"{rows:,}", *(f"{x:.1f}" for x in figures), f"{measured.peak_gib:.2f}"]


def measure_vocabulary(work: Path, ids: int = 10_000_000, fields: int = 5) -> None:
    random, rows = np.random.default_rng(0), ids // fields
    columns = {f"f{n}": pa.array(random.permutation(rows)).cast(pa.string()) for n in range(fields)}
    pq.write_table(pa.table(columns | {"label": random.random(rows) < 0.2}), work / "ids.parquet")
    pq.write_table(pq.read_table(work / "ids.parquet")[:5000], work / "ids-valid.parquet")
    sources = (work / "ids.parquet", "--valid", work / "ids-valid.parquet")
    flags = ("--text", ",".join(columns), "--min-count=1", *ONE_EPOCH)
    measured, _ = train(work / "ids", *sources, *flags)
    export = work / "ids/serving/1"
    sizes = {path.name: path.stat().st_size / 1e6 for path in export.rglob("*") if path.is_file()}

    import tensorflow as tf

    start = time.perf_counter()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.compat.v1.saved_model.load(session, ["serve"], str(export))
    print(
        f"\n{ids:,} ids: training peaks at {measured.peak_gib:.2f} GiB; saved_model.pb is "
        f"{sizes['saved_model.pb']:.2f} MB of {sum(sizes.values()):.0f} MB; "
        f"it loads in {time.perf_counter() - start:.1f} s"
    )


if __name__ == "__main__":
    main()

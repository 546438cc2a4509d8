"""Histories, vectors and side tables: accuracy, steps beside DeepCTR's DIN, and growth."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.accuracy import HEADINGS, command_row
from benchmarks.harness import own_task, parse_arguments, peer, print_table, table_files, train

ROWS = 100_000
ADS = 20_000


def lists_of(items: np.ndarray, lengths: np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.cumsum([0, *lengths], dtype=np.int32), items)


def growth_rows(work: Path) -> Iterator[list[str]]:
    """One epoch of the plain recipe, with one input made ten times as large."""
    random = np.random.default_rng(0)
    ads = random.integers(ADS, size=ROWS)
    log = {"ad_id": ads, "label": random.random(ROWS) < np.where(ads % 2, 0.1, 0.3)}

    def measured(name: str, more: dict, *flags: object) -> list[str]:
        pq.write_table(pa.table(log | more), work / "inputs.parquet")
        run, _ = train(
            work / "inputs", work / "inputs.parquet", "--no-search", "--epochs=1", "--force", *flags
        )
        return [name, f"{run.seconds:.1f}", f"{run.peak_gib:.2f}"]

    def history(lengths: np.ndarray) -> dict:
        return {"history": lists_of(random.integers(ADS, size=lengths.sum()), lengths)}

    yield measured("Ids alone", {})
    for length in 20, 200:
        yield measured(f"Histories of {length}", history(np.full(ROWS, length)), "--max-tokens=200")
    uneven = np.where(np.arange(ROWS) % 1000, 20, 200)
    yield measured("Of 20, and one in 1,000 of 200", history(uneven), "--max-tokens=200")
    for width in 77, 768:
        numbers = random.standard_normal(ROWS * width, np.float32)
        yield measured(f"Vectors of {width}", {"vector": lists_of(numbers, np.full(ROWS, width))})
    for size in 300_000, 3_000_000:
        brands = pa.array(random.integers(5000, size=size)).cast(pa.string())
        side = {"ad_id": np.arange(size), "brand_id": brands, "price": random.random(size)}
        pq.write_table(pa.table(side), work / "ads.parquet")
        yield measured(f"A side table of {size:,} rows", {}, "--join", work / "ads.parquet")


def step_rows(log: Path, work: Path) -> Iterator[list[str]]:
    job = {"train": log, "rows": 32_768, "dim": 16, "hidden": [128, 128], "batch": 1024}
    ours = own_task(work, "history_steps", **job)
    theirs = peer("DeepCTR", work, "history_steps", **job).result
    yield [f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}"]


def main() -> None:
    arguments = parse_arguments(__doc__, ("beauty", "steps", "growth"))
    work, parts = arguments.work, arguments.parts
    if "beauty" in parts:
        rows = [command_row("beauty", table_files(arguments.data, "beauty"), work)]
        print_table("No flags", HEADINGS, rows)
    if "steps" in parts:
        steps = step_rows(table_files(arguments.data, "beauty")["train"], work)
        print_table("Rows a second", ("tfctr", "DIN", "Ratio"), steps)
    if "growth" in parts:
        print_table(f"{ROWS:,} rows", ("Input", "Seconds", "Peak GiB"), growth_rows(work))


if __name__ == "__main__":
    main()

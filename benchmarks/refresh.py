"""A model warm-started for ten days, against a stale one, a one-day one and a full retrain."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

import tfctr
from benchmarks.harness import parse_arguments, print_table, table_files

DAYS = 10
HEADINGS = ("Model", "Next day's AUC", "Log loss", "Seconds")


def main() -> None:
    arguments = parse_arguments(__doc__, ("synthetic", "movielens"))
    if "synthetic" in arguments.parts:
        days = [tfctr.demo_log(50_000, day=day) for day in range(DAYS + 1)]
        print_table("Synthetic days with drift and new ids", HEADINGS, rows(days))
    if "movielens" in arguments.parts:
        files = table_files(arguments.data, "movielens", arguments.work).values()
        frame = pd.concat(pd.read_csv(file, dtype={"zip": str}) for file in files)
        order = np.argsort(frame["timestamp"].to_numpy(), kind="stable")
        days = [frame.iloc[part] for part in np.array_split(order, DAYS + 1)]
        print_table("MovieLens in eleven parts by time", HEADINGS, rows(days, time="timestamp"))


def rows(days: Sequence[pd.DataFrame], **settings: Any) -> Iterator[list[str]]:
    *known, next_day = days

    def fit(data: pd.DataFrame, **more: Any) -> tuple[tfctr.Run, float]:
        start = time.perf_counter()
        run = tfctr.fit(data, verbose=False, search=False, **settings, **more)
        return run, time.perf_counter() - start

    stale = warm = fit(known[0])
    for day in known[1:]:
        warm = fit(day, warm_start=warm[0])
    runs = {
        "First day only": stale,
        "Last day only": fit(known[-1]),
        "Warm-started each day": warm,
        "Full retrain": fit(pd.concat(known)),
    }
    for name, (run, seconds) in runs.items():
        result = run.evaluate(next_day)
        yield [name, f"{result['auc']:.4f}", f"{result['log_loss']:.4f}", f"{seconds:.1f}"]


if __name__ == "__main__":
    main()

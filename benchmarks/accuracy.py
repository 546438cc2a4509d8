"""Test AUC and log loss on the real tables, as means of three seeds, beside CatBoost."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import parse_arguments, peer, print_table, table_files, train

SEEDS = (0, 1, 2)
TABLES = ("frappe", "criteo", "movielens")
# What the peers are told. tfctr is told nothing.
NUMBERS = {
    "frappe": [],
    "criteo": [f"I{number}" for number in range(1, 14)],
    "movielens": ["timestamp", "age", "release_year"],
}
HEADINGS = ("Table", "Run", "AUC", "Range", "Log loss", "Predicted / observed", "Seconds")


def main() -> None:
    arguments = parse_arguments(__doc__, ("default", "published", "ablation"))
    data, work = arguments.data, arguments.work

    def runs(table: str, *flags: str) -> list[tuple[float, dict]]:
        files = table_files(data, table)
        sources = (files["train"], "--valid", files["valid"], "--test", files["test"])
        trained = (train(work / "accuracy", *sources, *flags, "--seed", seed) for seed in SEEDS)
        return [(measured.seconds, results) for measured, results in trained]

    def default_rows() -> Iterator[list[str]]:
        for table in TABLES:
            yield row(table, "tfctr, no flags", runs(table))
            yield catboost_row(table, data, work)

    def ablation_rows() -> Iterator[list[str]]:
        for table in TABLES:
            for start in ("none", "fm", "fm+rbm"):
                done = runs(table, "--no-search", "--model", "fnn", "--pretrain", start)
                phases = np.mean([[p["val_auc"] for p in r["phases"]] for _, r in done], axis=0)
                yield [*row(table, start, done), " → ".join(f"{auc:.4f}" for auc in phases)]

    if "default" in arguments.parts:
        print_table("Defaults", HEADINGS, default_rows())
    if "published" in arguments.parts:
        flags = ("--model lr", "--model fm", "--config deepfm-bars")
        rows = (row("frappe", f, runs("frappe", "--no-search", *f.split())) for f in flags)
        print_table("With --no-search", HEADINGS, rows)
    if "ablation" in arguments.parts:
        print_table("FNN by --pretrain", (*HEADINGS, "Validation AUC by phase"), ablation_rows())


def row(table: str, name: str, runs: list[tuple[float, dict]]) -> list[str]:
    tests = pd.DataFrame([results["test"] | {"seconds": seconds} for seconds, results in runs])
    mean = tests.mean()
    return [
        *(table, name, f"{mean.auc:.4f}", f"{tests.auc.min():.4f}–{tests.auc.max():.4f}"),
        *(f"{mean.log_loss:.4f}", f"{mean.predicted_over_observed:.3f}", f"{mean.seconds:.0f}"),
    ]


def catboost_row(table: str, data: Path, work: Path) -> list[str]:
    files, numbers = table_files(data, table), NUMBERS[table]
    ids = [c for c in pd.read_csv(files["train"], nrows=1) if c not in ("label", *numbers)]
    measured = peer("CatBoost", work, "script", **files, ids=ids, numbers=numbers)
    auc, log_loss = (f"{measured.result[metric]:.4f}" for metric in ("auc", "log_loss"))
    return [table, "CatBoost, one run", auc, "", log_loss, "", f"{measured.seconds:.0f}"]


if __name__ == "__main__":
    main()

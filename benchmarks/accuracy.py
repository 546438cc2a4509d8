"""Test AUC with no flags, as means of three seeds, beside CatBoost and tfctr's plainer settings."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tfctr
from benchmarks import criteo_like
from benchmarks.harness import (
    OTHER_LABELS,
    own_task,
    parse_arguments,
    peer,
    print_table,
    side_by_side,
    table_files,
    train,
)

SEEDS = (0, 1, 2)
# What CatBoost is told: the columns that are no ids, and the lists to skip. tfctr is told nothing.
NUMBERS = {
    "frappe": [],
    "criteo": criteo_like.COUNTS,
    "movielens": ["timestamp", "age", "release_year"],
    "flights": ["hour", "distance"],
    "ml1m": ["age", "release"],
}
TABLES = (*NUMBERS, "videos")
HEADINGS = ("Table", "Run", "AUC", "Range", "Log loss", "Predicted / observed", "Seconds")
PLAIN = {"search": False}
PUBLISHED = {name: PLAIN | {"model": name} for name in ("lr", "fm")}
SNNS = {f"SNN, {s}": PLAIN | {"model": "snn", "pretrain": s} for s in ("rbm", "dae", "none")}
PUBLISHED["deepfm-bars"] = {"config": "deepfm-bars"}
RIVALS = {"--no-search": PLAIN, "Default FNN": {"model": "fnn"}}
STARTS = {f"FNN from {s}": PLAIN | {"model": "fnn", "pretrain": s} for s in ("fm", "none")}
STARTS["FM"] = PUBLISHED["fm"]


def main() -> None:
    parts = (
        "default",
        "catboost",
        "further",
        "rivals",
        "starts",
        "snn",
        "published",
        "large",
        "serving",
    )
    arguments = parse_arguments(__doc__, parts)
    data, work, parts = arguments.data, arguments.work, arguments.parts
    files = functools.partial(table_files, data)
    if "default" in parts:
        print_table("No flags", HEADINGS, (command_row(t, files(t), work) for t in TABLES))
    if "catboost" in parts:
        print_table("CatBoost", HEADINGS, (shared_catboost_row(t, files(t), work) for t in NUMBERS))
    if "further" in parts:
        print_table("Further tables", ("Table", "tfctr", "CatBoost"), further_rows(work))
    if "rivals" in parts:
        rows = ([t, *mean_aucs(t, files(t), RIVALS)] for t in TABLES)
        print_table("Other settings", ("Table", *RIVALS), rows)
    if "starts" in parts:
        rows = ([t, *mean_aucs(t, files(t), STARTS)] for t in TABLES)
        print_table("With --no-search", ("Table", *STARTS), rows)
    if "snn" in parts:
        rows = ([t, *mean_aucs(t, files(t), SNNS)] for t in ("criteo", "movielens"))
        print_table("With --no-search", ("Table", *SNNS), rows)
    if "published" in parts:
        rows = [["frappe", *mean_aucs("frappe", files("frappe"), PUBLISHED)]]
        print_table("Published recipes", ("Table", *PUBLISHED), rows)
    if "large" in parts:
        print_table("2M rows", ("Run", "AUC", "Seconds", "Export MB"), large_rows(work))
    if "serving" in parts:
        rows = (serving_row(table, files(table), work) for table in TABLES)
        print_table("500 rows, after `default`", ("Table", "Default ms", "Plain ms", "Ratio"), rows)


def flags_of(table: str, files: dict[str, Path]) -> list[object]:
    flags = [f"--{part}={files[part]}" for part in ("valid", "test") if part in files]
    flags += [f"--join={path}" for path in files.get("join", ())]
    return [files["train"], *flags, *(f"--ignore={name}" for name in OTHER_LABELS.get(table, []))]


def command_row(table: str, files: dict[str, Path], work: Path) -> list[str]:
    runs = (train(work / table, *flags_of(table, files), "--seed", seed) for seed in SEEDS)
    return row(table, "tfctr", [(measured.seconds, results) for measured, results in runs])


def row(table: str, name: str, runs: list[tuple[float, dict]]) -> list[str]:
    tests = pd.DataFrame([results["test"] | {"seconds": seconds} for seconds, results in runs])
    mean = tests.mean()
    return [
        *(table, name, f"{mean.auc:.4f}", f"{tests.auc.min():.4f}–{tests.auc.max():.4f}"),
        *(f"{mean.log_loss:.4f}", f"{mean.predicted_over_observed:.3f}", f"{mean.seconds:.0f}"),
    ]


def fitted_auc(table: str, files: dict[str, Path], settings: dict[str, Any], seed: int) -> float:
    others = {part: path for part, path in files.items() if part != "train"}
    ignore = OTHER_LABELS.get(table, [])
    run = tfctr.fit(files["train"], **others, **settings, ignore=ignore, seed=seed, verbose=False)
    return run.metrics["test"]["auc"]


def mean_aucs(table: str, files: dict[str, Path], rivals: dict[str, dict]) -> list[str]:
    jobs = itertools.product([table], [files], rivals.values(), SEEDS)
    aucs = np.reshape(side_by_side(fitted_auc, jobs), (len(rivals), -1))
    return [f"{auc:.4f}" for auc in aucs.mean(axis=1)]


def shared_catboost_row(table: str, files: dict[str, Path], work: Path) -> list[str]:
    path = files["valid"]
    columns = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, nrows=1)
    return catboost_row(
        table, files, [c for c in columns if c not in ("label", *NUMBERS[table])], work
    )


def catboost_row(table: str, files: dict[str, Path], ids: Sequence[str], work: Path) -> list[str]:
    measured = peer("CatBoost", work, "script", **files, ids=ids)
    auc, log_loss = (f"{measured.result[metric]:.4f}" for metric in ("auc", "log_loss"))
    return [table, "CatBoost, one run", auc, "", log_loss, "", f"{measured.seconds:.0f}"]


def further_rows(work: Path) -> Iterator[list[str]]:
    for table, ids in peer("tables", work, "write").result.items():
        files = table_files(work / "tables", table)
        yield [table, *mean_aucs(table, files, {"": {}}), catboost_row(table, files, ids, work)[2]]


def large_rows(work: Path) -> Iterator[list[str]]:
    flags = flags_of("", criteo_like.standard_files(work))
    for name, more in {"No flags": [], "--no-search": ["--no-search"]}.items():
        measured, results = train(work / "large", *flags, *more)
        size = sum(path.stat().st_size for path in (work / "large/serving").rglob("*"))
        yield [
            name,
            f"{results['test']['auc']:.4f}",
            f"{measured.seconds:.0f}",
            f"{size / 1e6:.1f}",
        ]


def serving_row(table: str, files: dict[str, Path], work: Path) -> list[str]:
    train(work / "plain", *flags_of(table, files), "--no-search", "--epochs=1", "--force")
    own, plain = own_task(work, "folders", folders=[work / table, work / "plain"])
    return [table, f"{own:.2f}", f"{plain:.2f}", f"{own / plain:.2f}"]


if __name__ == "__main__":
    main()

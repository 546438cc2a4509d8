"""Counts, and several labels in one model beside a run for each and DeepCTR's MMoE."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.accuracy import HEADINGS, SEEDS, flags_of, row
from benchmarks.harness import merged, parse_arguments, peer, print_table, table_files, train

LABELS = {"videos": ["label", "long_view", "liked"], "news": ["label", "read_to_end"]}
NO_INPUTS = {"videos": [], "news": ["impression_id"]}


def runs_of(files: dict[str, Any], work: Path, *flags: str) -> list[tuple[float, dict]]:
    runs = (train(work / "labels", *flags_of("", files), *flags, f"--seed={s}") for s in SEEDS)
    return [(measured.seconds, results) for measured, results in runs]


def label_rows(table: str, data: Path, work: Path) -> Iterator[list[str]]:
    files, labels = table_files(data, table), LABELS[table]

    def means(chosen: list[str]) -> pd.Series:
        others = [*NO_INPUTS[table], *(name for name in labels if name not in chosen)]
        flags = [f"--label={name}" for name in chosen] + [f"--ignore={name}" for name in others]
        return pd.DataFrame(
            {"seconds": seconds}
            | {name: own["labels"].get(name, own)["test"]["auc"] for name in chosen}
            for seconds, own in runs_of(files, work, *flags)
        ).mean()

    joint = means(labels)
    job = {"labels": labels, "ignore": NO_INPUTS[table]}
    mmoe = peer("DeepCTR", work, "several_labels", **merged(files, work), **job).result
    for name in labels:
        alone = means([name])
        aucs = (f"{own[name]:.4f}" for own in (joint, alone, mmoe))
        yield [table, name, *aucs, f"{joint.seconds:.0f}", f"{alone.seconds:.0f}"]


def main() -> None:
    arguments = parse_arguments(__doc__, ("headlines", *LABELS))
    data, work = arguments.data, arguments.work
    if "headlines" in arguments.parts:
        flags = "--label=clicks", "--impressions=impressions"
        runs = runs_of(table_files(data, "headlines"), work, *flags)
        print_table("Counts", HEADINGS, [row("headlines", "tfctr", runs)])
    headings = "Table", "Label", "Joint AUC", "Alone", "MMoE", "Joint seconds", "Alone"
    for table in (table for table in LABELS if table in arguments.parts):
        print_table("Several labels", headings, label_rows(table, data, work))


if __name__ == "__main__":
    main()

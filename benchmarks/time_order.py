"""Logs in time order: the next day's accuracy beside LightGBM, hourly refreshes, and memory."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import tfctr
from benchmarks import harness
from benchmarks.accuracy import HEADINGS, SEEDS, command_row, row
from benchmarks.bad_days import refresh
from benchmarks.criteo_like import draw_ids
from benchmarks.harness import (
    OTHER_LABELS,
    merged,
    parse_arguments,
    peer,
    print_table,
    side_by_side,
    table_files,
    train,
)

# What LightGBM is told: the half-life in hours of each id's counts, the item's first.
HALF_LIVES = {"news": {"article_id": 6, "user_id": np.inf}}
HALF_LIVES["videos"] = {"video_id": 168, "user_id": np.inf}
LARGE_ROWS, LARGE_DAYS = 20_000_000, 20


def lightgbm_row(table: str, files: dict[str, Path], hours: int, work: Path) -> list[str]:
    ignore = OTHER_LABELS[table] + ["page_article_id"] * (table == "news")
    job = {"half_lives": HALF_LIVES[table], "hours": hours, "ignore": ignore}
    measured = peer("LightGBM", work, "script", **merged(files, work), **job)
    auc, log_loss = (f"{measured.result[metric]:.4f}" for metric in ("auc", "log_loss"))
    return [table, "LightGBM, by hand", auc, "", log_loss, "", f"{measured.seconds:.0f}"]


def daily_rows(table: str, data: Path, work: Path) -> Iterator[list[str]]:
    files = table_files(data, table)
    yield command_row(table, files, work)
    if table in HALF_LIVES:
        yield lightgbm_row(table, files, 24, work)


def refreshed_hourly(files: dict[str, Path], folder: Path, seed: int) -> tuple[dict, int]:
    """Each hour of the test day is scored by the published version, and then learned."""
    shutil.rmtree(folder, ignore_errors=True)
    refresh(folder, files["train"], ignore=OTHER_LABELS["news"], refresh_every="1h", seed=seed)
    shutil.copytree(folder, folder.with_suffix(".first"), dirs_exist_ok=True)
    hours, scores, refused = hours_of(files["test"]), [], 0
    for hour in hours:
        scores.append(tfctr.load(folder).predict(hour))
        refused += bool(refresh(folder, hour))
    return tfctr.metrics.summarize(pd.concat(hours)["label"], np.concatenate(scores)), refused


def hours_of(path: Path) -> list[pd.DataFrame]:
    log = pd.read_parquet(path)
    return [hour for _, hour in log.groupby(log["time"].dt.floor("h"))]


def hourly_rows(data: Path, work: Path) -> Iterator[list[str]]:
    files, folders = table_files(data, "news"), [work / f"hourly-{s}" for s in SEEDS]
    runs = side_by_side(
        refreshed_hourly, [(files, *own) for own in zip(folders, SEEDS, strict=True)]
    )
    name = f"tfctr, {sum(refused for _, refused in runs)} of {24 * len(SEEDS)} hours refused"
    yield [*row("news", name, [(0, {"test": summary}) for summary, _ in runs])[:-1], ""]
    yield lightgbm_row("news", files, 1, work)
    seconds = []
    for hour in hours_of(files["test"])[:5]:
        hour.to_parquet(work / "hour.parquet")
        command = (work / "hour.parquet", "--out", folders[0].with_suffix(".first"), "--warm-start")
        seconds.append(harness.tfctr("train", *command).seconds)
    for folder in folders:
        shutil.rmtree(folder.with_suffix(".first"))
    yield ["news", "An hour as a command", "", "", "", "", f"{min(seconds):.1f}–{max(seconds):.1f}"]


def write_large_log(path: Path) -> Path:
    """Two million users, and ads that each run for about three days."""
    random, rows = np.random.default_rng(0), LARGE_ROWS // LARGE_DAYS
    users, ads, sites = (random.normal(0, 0.5, size) for size in (2_000_000, 300_000, 5000))

    def day(number: int) -> pa.Table:
        user, site = draw_ids(random, len(users), rows), draw_ids(random, len(sites), rows)
        ad, price = number * 10_000 + random.integers(30_000, size=rows), random.random(rows)
        label = random.random(rows) < tfctr.metrics.sigmoid(users[user] + ads[ad] + sites[site] - 3)
        seconds = 1_750_000_000 + number * 86_400 + np.sort(random.integers(86_400, size=rows))
        ids = {"user_id": user, "ad_id": ad, "campaign_id": ad // 20, "site_id": site}
        return pa.table({"timestamp": seconds, **ids, "price": price.round(2), "label": label})

    with pq.ParquetWriter(path, day(0).schema) as writer:
        for number in range(LARGE_DAYS):
            writer.write(day(number))
    return path


def main() -> None:
    tables = ("news", "videos", "flights")
    arguments = parse_arguments(__doc__, (*tables, "hourly", "memory"))
    data, work = arguments.data, arguments.work
    for table in (table for table in tables if table in arguments.parts):
        print_table("The test rows", HEADINGS, daily_rows(table, data, work))
    if "hourly" in arguments.parts:
        print_table("Refreshed hourly", HEADINGS, hourly_rows(data, work))
    if "memory" in arguments.parts:
        log = write_large_log(work / "timed-20M.parquet")
        measured, _ = train(work / "timed", log)
        print(f"\n{LARGE_ROWS:,} rows: {measured.seconds:.0f} s, {measured.peak_gib:.2f} GiB")


if __name__ == "__main__":
    main()

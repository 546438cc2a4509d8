"""Logs in time order: the next day's accuracy beside LightGBM, hourly refreshes, and memory."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import tfctr
from benchmarks import harness
from benchmarks.accuracy import HEADINGS, SEEDS, row
from benchmarks.bad_days import OTHER_LABELS, refresh
from benchmarks.criteo_like import draw_ids
from benchmarks.harness import parse_arguments, peer, print_table, train

# What LightGBM is told: the half-life in hours of each id's counts, the item's first.
HALF_LIVES = {"news": {"article_id": 6, "user_id": np.inf}}
HALF_LIVES["videos"] = {"video_id": 168, "user_id": np.inf}
LARGE_ROWS, LARGE_DAYS = 20_000_000, 20


def files_of(table: str, data: Path, work: Path) -> dict[str, Path]:
    files = {part: data / table / f"{part}.parquet" for part in ("train", "valid", "test")}
    files = {part: path for part, path in files.items() if path.exists()}
    for part, path in files.items() if table == "videos" else ():
        users, videos = (pd.read_parquet(path.with_stem(name)) for name in ("users", "videos"))
        log = pd.read_parquet(path).merge(users, "left").merge(videos, "left")
        files[part] = work / f"videos-{part}.parquet"
        log.drop(columns="vector").to_parquet(files[part])
    return files


def lightgbm_row(table: str, files: dict[str, Path], hours: int, work: Path) -> list[str]:
    ignore = OTHER_LABELS[table] + ["page_article_id"] * (table == "news")
    job = {"half_lives": HALF_LIVES[table], "hours": hours, "ignore": ignore}
    measured = peer("LightGBM", work, "script", **files, **job)
    auc, log_loss = (f"{measured.result[metric]:.4f}" for metric in ("auc", "log_loss"))
    return [table, "LightGBM, by hand", auc, "", log_loss, "", f"{measured.seconds:.0f}"]


def daily_rows(table: str, data: Path, work: Path) -> Iterator[list[str]]:
    files = files_of(table, data, work)
    flags = [f"--{part}={path}" for part, path in files.items() if part != "train"]
    flags += [f"--ignore={name}" for name in OTHER_LABELS.get(table, [])]
    runs = (train(work / table, files["train"], *flags, "--seed", seed) for seed in SEEDS)
    yield row(table, "tfctr", [(measured.seconds, results) for measured, results in runs])
    if table in HALF_LIVES:
        yield lightgbm_row(table, files, 24, work)


def hourly_rows(data: Path, work: Path) -> Iterator[list[str]]:
    """Each hour of the test day is scored by the published version, and then learned."""
    files, folder, runs, refused = files_of("news", data, work), work / "hourly", [], 0
    test = pd.read_parquet(files["test"])
    hours = [hour for _, hour in test.groupby(test["time"].dt.floor("h"))]
    labels = pd.concat(hours)["label"].to_numpy()
    flags = ("--ignore", ",".join(OTHER_LABELS["news"]), "--refresh-every=1h")
    for seed in SEEDS:
        train(folder, files["train"], *flags, "--seed", seed)
        shutil.copytree(folder, work / f"first-{seed}", dirs_exist_ok=True)
        scores, start = [], time.perf_counter()
        for hour in hours:
            scores.append(tfctr.load(folder).predict(hour))
            refused += bool(refresh(folder, hour))
        summary = tfctr.metrics.summarize(labels, np.concatenate(scores))
        runs.append(((time.perf_counter() - start) / len(hours), {"test": summary}))
    yield row("news", f"tfctr, {refused} of {len(hours) * len(SEEDS)} hours refused", runs)
    yield lightgbm_row("news", files, 1, work)
    seconds = []
    for hour in hours[:5]:
        hour.to_parquet(work / "hour.parquet")
        command = (work / "hour.parquet", "--out", work / f"first-{SEEDS[0]}", "--warm-start")
        seconds.append(harness.tfctr("train", *command).seconds)
    for seed in SEEDS:
        shutil.rmtree(work / f"first-{seed}")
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
        measured, _ = train(work / "timed", log, "--no-search", "--epochs=1")
        print(f"\n{LARGE_ROWS:,} rows: {measured.seconds:.0f} s, {measured.peak_gib:.2f} GiB")


if __name__ == "__main__":
    main()

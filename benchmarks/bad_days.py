"""Unattended refreshes: what a broken day does to the next, and how many clean ones are refused."""

import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import tfctr
from benchmarks.harness import OTHER_LABELS, parse_arguments, print_table, side_by_side

SEEDS = range(10)
ROWS = 20_000
CLEAN_DAYS = 6


class World:
    """Days of impressions whose clicks depend on the user, the ad, the site and the price."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        spreads = {"user_id": (3000, 0.4), "ad_id": (150, 0.8), "site_id": (25, 0.5)}
        self._effects = {n: self.random.normal(0, s, size) for n, (size, s) in spreads.items()}

    def day(self, number: int, shift: float = 0.0, rows: int = ROWS) -> pd.DataFrame:
        random = self.random
        ids = {name: random.integers(len(own), size=rows) for name, own in self._effects.items()}
        price, seconds = random.lognormal(3, 0.9, rows), np.sort(random.integers(86_400, size=rows))
        logits = sum(self._effects[name][own] for name, own in ids.items())
        logits += shift - 2.2 - 0.5 * (np.log(price) - 3) + 0.2 * np.sin(seconds / 13_751)
        time = pd.Timestamp("2025-06-02") + pd.to_timedelta(number * 86_400 + seconds, unit="s")
        label = (random.random(rows) < tfctr.metrics.sigmoid(logits)).astype(int)
        return pd.DataFrame({"time": time, **ids, "price": price.round(2), "label": label})


def bad_days(world: World, number: int) -> Iterator[tuple[str, pd.DataFrame]]:
    day, random = world.day(number), world.random
    place, luck, label = np.linspace(0, 1, len(day)), random.random(len(day)), day["label"]

    def without_clicks(mask: np.ndarray) -> pd.DataFrame:
        return day.assign(label=label.mask(mask, 0))

    yield "The last tenth lacks 80% of its clicks", without_clicks((place > 0.9) & (luck < 0.8))
    yield "Clicks take two hours to arrive", without_clicks(luck < np.exp(12 * (place - 1)))
    yield "The second half has no clicks", without_clicks(place > 0.5)
    yield "Six hours at midday have no clicks", without_clicks(abs(place - 0.5) < 0.125)
    yield "70% of clicks are lost", without_clicks(luck < 0.7)
    yield "The same in 500 rows", without_clicks(luck < 0.7)[::40]
    yield "25% of clicks are lost", without_clicks(luck < 0.25)
    yield "95% of non-clicks are lost", day[(label == 1) | (luck < 0.05)]
    yield "Labels are inverted, in 1,000 rows", day.assign(label=1 - label)[::20]
    shuffled = random.permutation(label)
    yield "Labels are shuffled", day.assign(label=shuffled)
    yield "Half the labels are shuffled", day.assign(label=label.mask(luck < 0.5, shuffled))
    yield "Price gives the label away", day.assign(price=label * 50)
    yield "Price is higher after a click", day.assign(price=day["price"] * (1 + 9 * label))
    yield "Price is in cents", day.assign(price=day["price"] * 100)
    yield "Price is 0", day.assign(price=0)
    yield "Ad and price are empty", day.assign(ad_id=np.nan, price=np.nan)
    yield "Ads are renumbered", day.assign(ad_id=day["ad_id"] + 10_000)
    yield "Ads are mixed up", day.assign(ad_id=(day["ad_id"] + 1) % 150)
    yield "Every row stands twice", pd.concat([day, day])
    yield "A holiday with twice the clicks", world.day(number, shift=1.0)
    yield "A holiday with a third more", world.day(number, shift=0.38)


def refresh(folder: Path, day: pd.DataFrame | Path, **settings: object) -> str:
    """Warm-starts the folder, or fills an empty one. Returns the gate's objections."""
    earlier = folder if (folder / "serving").exists() else None
    try:
        tfctr.fit(day, warm_start=earlier, verbose=False, **settings).export(folder)
    except tfctr.NotPublishedError as error:
        return str(error)
    return ""


def synthetic_trials(seed: int, work: Path) -> Iterator[dict[str, object]]:
    world, base, copy = World(seed), work / "base", work / "copy"

    def from_base(days: Sequence[pd.DataFrame]) -> list[bool]:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(base, copy)
        return [bool(refresh(copy, day)) for day in days]

    def trial(name: str, refused: Sequence[bool], next_day: pd.DataFrame) -> dict[str, object]:
        is_changed = len(list(copy.glob("serving/*"))) > len(list(base.glob("serving/*")))
        old = earlier.evaluate(next_day)
        new = tfctr.load(copy).evaluate(next_day) if is_changed else old
        ratio = new["predicted_over_observed"]
        return {
            "day": name,
            "refused": sum(refused),
            "runs": len(refused),
            "calibration": ratio,
        } | {
            "loss": new["log_loss"] / old["log_loss"],
            "clicks": ratio / old["predicted_over_observed"],
        }

    refused = [bool(refresh(base, world.day(0), seed=seed)), bool(refresh(base, world.day(1)))]
    next_day, earlier = world.day(3), tfctr.load(base)
    for name, day in bad_days(world, 2):
        yield trial(name, from_base([day]), next_day)
    clean = from_base([world.day(2 + number) for number in range(CLEAN_DAYS - 1)])
    yield trial("Clean days", refused[1:] + clean, world.day(CLEAN_DAYS + 1))
    lasting = from_base([world.day(number, shift=1.0) for number in (2, 3, 4)])
    yield trial("Twice the clicks for three days", lasting, world.day(5, shift=1.0))


def trials_of(seed: int, work: Path) -> list[dict[str, object]]:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        return list(synthetic_trials(seed, Path(folder)))


def synthetic_rows(work: Path) -> Iterator[list[str]]:
    trials = itertools.chain(*side_by_side(trials_of, [(seed, work) for seed in SEEDS], 1))
    span: Callable[[pd.Series], str] = lambda own: f"{own.min():.3f}–{own.max():.3f}"  # noqa: E731
    for name, own in pd.DataFrame(trials).groupby("day", sort=False):
        refused = f"{own['refused'].sum()} of {own['runs'].sum()}"
        yield [str(name), refused, *(span(own[key]) for key in ("loss", "clicks", "calibration"))]


def day_by_day(folder: Path, seed: int, work: Path) -> list[str]:
    log = pd.concat(pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    first, *days = (day for _, day in log.groupby((log["time"] - log["time"].min()).dt.days))
    with tempfile.TemporaryDirectory(dir=work) as out:
        refusal = refresh(Path(out), first, ignore=OTHER_LABELS[folder.name], seed=seed)
        assert not refusal, refusal
        return [refresh(Path(out), day) for day in days]


def real_rows(data: Path, work: Path) -> Iterator[list[str]]:
    for table in OTHER_LABELS:
        runs = side_by_side(day_by_day, [(data / table, seed, work) for seed in SEEDS], 1)
        refusals = [*itertools.chain(*runs)]
        yield [table, f"{sum(map(bool, refusals))} of {len(refusals)}"]


def main() -> None:
    arguments = parse_arguments(__doc__, ("synthetic", "real"))
    if "synthetic" in arguments.parts:
        headings = ("Day", "Refused", "Log loss", "Predicted clicks", "Predicted / observed")
        title = "The next day, over the earlier version's"
        print_table(title, headings, synthetic_rows(arguments.work))
    if "real" in arguments.parts:
        rows = real_rows(arguments.data, arguments.work)
        print_table("Real logs, day by day", ("Log", "Refused"), rows)


if __name__ == "__main__":
    main()

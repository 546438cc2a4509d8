"""Running counts of impressions and clicks that fade with the log's time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfctr.dataset.counting import largest
from tfctr.dataset.split import DAY
from tfctr.metrics import logit, sigmoid

# An hour for what is in the news, a week for what lasts.
HALF_LIVES = (3600.0, 604_800.0)
MAX_KEYS = 2_000_000
UNKNOWN = -1
_COUNT_EDGES = np.array([1, 3, 10, 50])
_LIFT_EDGES = np.array([-3, -2, -1.4, -0.9, -0.5, -0.2, 0, 0.2, 0.5, 0.9, 1.4, 2, 3])
RATE_BUCKETS = 1 + (len(_COUNT_EDGES) + 1) * (len(_LIFT_EDGES) + 1)


class Known(NamedTuple):
    """Some keys' counts (keys, half-lives) and first times, and all rows' click rate."""

    shown: np.ndarray
    clicked: np.ndarray
    firsts: np.ndarray
    usual: np.ndarray


class Sums(NamedTuple):
    """Some rows' distinct keys, with `FadingCounts.counts` and `firsts` as they stand at `time`."""

    keys: np.ndarray
    counts: np.ndarray
    firsts: np.ndarray
    time: float

    @classmethod
    def of(
        cls, keys: np.ndarray, times: np.ndarray, shown: np.ndarray, clicked: np.ndarray
    ) -> Sums:
        terms = _fading(times.max() - times) * np.stack([shown, clicked], axis=1)[:, None]
        rows, distinct = pd.factorize(keys)
        sums = np.stack(
            [np.bincount(rows, term) for term in terms.reshape(len(rows), -1).T], axis=1
        )
        firsts = np.full(len(distinct), np.inf)
        np.minimum.at(firsts, rows, times)
        return cls(distinct, sums.reshape(-1, *terms.shape[1:]), firsts, float(times.max()))


def rate_buckets(counts: np.ndarray, clicks: np.ndarray, center: float) -> np.ndarray:
    """0 for a key never seen; otherwise by how often it was seen, and how often clicked."""
    prior = sigmoid(np.array(center))
    strength = 2 / min(2 * prior, 1)
    lift = logit((clicks + strength * prior) / (counts + strength)) - center
    row = np.searchsorted(_COUNT_EDGES, counts) * (len(_LIFT_EDGES) + 1)
    return np.where(counts > 0, 1 + row + np.searchsorted(_LIFT_EDGES, lift), 0).astype(np.uint8)


@dataclasses.dataclass(eq=False)
class FadingCounts:
    """For each key, and in `totals` for all rows.

    Attributes:
        counts: (keys, half-lives, 2): impressions and clicks, as they stood at `stamps`.
        firsts: When each key first came; infinity before that.
        totals: Like one key's counts, as they stood at `as_of`.
    """

    keys: np.ndarray
    counts: np.ndarray
    stamps: np.ndarray
    firsts: np.ndarray
    totals: np.ndarray
    as_of: np.ndarray

    @classmethod
    def empty(cls) -> FadingCounts:
        keys, counts = np.zeros(0, np.int64), np.zeros((0, len(HALF_LIVES), 2))
        return cls(keys, counts, np.zeros(0), np.zeros(0), counts.sum(axis=0), np.array(-np.inf))

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def with_keys(self, keys: np.ndarray) -> FadingCounts:
        """A copy that can count these keys too."""
        new = keys[self._index.get_indexer(keys) < 0]
        return FadingCounts(
            np.concatenate([self.keys, new]),
            np.pad(self.counts, [(0, len(new)), (0, 0), (0, 0)]),
            np.pad(self.stamps, (0, len(new)), constant_values=-np.inf),
            np.pad(self.firsts, (0, len(new)), constant_values=np.inf),
            self.totals.copy(),
            self.as_of.copy(),
        )

    def dated(self, time: float) -> FadingCounts:
        """Counts from logs without a time stand at 0. They are moved to this time."""
        if self.as_of != 0:
            return self
        return dataclasses.replace(self, stamps=self.stamps + time, as_of=np.array(time))

    def recent(self, seconds: float) -> FadingCounts:
        """Without the keys that have not come for so long, nor the rarest if they are too many."""
        kept = np.flatnonzero(self.stamps > self.as_of - seconds)
        kept = kept[largest([self._faded(kept, self.as_of)[:, -1, 0]], MAX_KEYS)[0]]
        own = {name: getattr(self, name)[kept] for name in ("keys", "counts", "stamps", "firsts")}
        return dataclasses.replace(self, **own)

    @functools.cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys)

    def add(self, sums: Sums) -> None:
        now = max(float(self.as_of), sums.time)
        counts = sums.counts * _fading(np.array(now - sums.time))
        self.totals = self.totals * _fading(now - self.as_of) + counts.sum(axis=0)
        self.as_of = np.array(now)
        places = self._index.get_indexer(sums.keys)
        known, places = places >= 0, places[places >= 0]
        self.counts[places] = self._faded(places, now) + counts[known]
        self.stamps[places] = now
        self.firsts[places] = np.minimum(self.firsts[places], sums.firsts[known])

    def came_first(self, keys: np.ndarray) -> np.ndarray:
        """Which of these keys came within a day of the oldest that is counted."""
        firsts = np.append(self.firsts, np.inf)
        return firsts[self._index.get_indexer(keys)] < firsts.min() + DAY

    def codes(
        self, keys: np.ndarray, pack: Callable[[Known], np.ndarray], time: float = -np.inf
    ) -> np.ndarray:
        """What a model published at this time, or else now, would know of these keys."""
        rows, distinct = pd.factorize(keys)
        places, time = self._index.get_indexer(distinct), max(time, float(self.as_of))
        known = places >= 0
        known[known] = np.isfinite(self.firsts[places[known]])
        codes = np.full(len(distinct), UNKNOWN, np.int64)
        if known.any():
            shown, clicked = np.moveaxis(self._faded(places[known], time), 2, 0)
            usual = (self.totals[:, 1] + 0.5) / (self.totals[:, 0] + 1)
            codes[known] = pack(Known(shown, clicked, self.firsts[places[known]], usual))
        return codes[rows]

    def _faded(self, places: np.ndarray, time: float | np.ndarray) -> np.ndarray:
        return self.counts[places] * _fading(time - self.stamps[places])


def _fading(seconds: np.ndarray) -> np.ndarray:
    """The share of a count that is left: (..., half-lives, 1)."""
    return np.exp2(-np.asarray(seconds)[..., None, None] / np.array(HALF_LIVES)[:, None])

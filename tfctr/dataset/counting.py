"""Counts 64-bit keys in bounded memory."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from tfctr.dataset.scratch import Scratch, Stored
from tfctr.team import ALONE, Team

Counts = tuple[np.ndarray, np.ndarray]

_PARTS, _PARTS_SENT = 64, 16
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class KeyCounter:
    """Sums counts by key, and moves them to disk whenever it holds more than `memory_keys`."""

    def __init__(self, scratch: Scratch, memory_keys: int = 250_000) -> None:
        self._scratch = scratch
        self._memory_keys = memory_keys
        self._pending: list[Counts] = []
        self._spilled: list[list[Stored]] = [[] for _ in range(_PARTS)]

    def add(self, keys: np.ndarray, counts: np.ndarray) -> None:
        self._pending.append((keys[counts > 0], counts[counts > 0]))
        if sum(len(keys) for keys, _ in self._pending) > self._memory_keys:
            self._pending = [_merge(self._pending)]
            if len(self._pending[0][0]) > self._memory_keys // 2:
                self._spill()

    def with_those_of(self, team: Team) -> KeyCounter:
        """A counter of all workers' keys."""
        if team.workers == 1:
            return self
        total = KeyCounter(self._scratch, self._memory_keys)
        for keys, counts in team.pooled(
            map(_join, itertools.batched(self.parts(), _PARTS_SENT, strict=False))
        ):
            total.add(keys, counts)
        return total

    def parts(self) -> Iterator[Counts]:
        """The totals, in parts that share no key."""
        if not any(self._spilled):
            yield _merge(self._pending)
            return
        self._spill()
        for stored in self._spilled:
            yield _merge([tuple(self._scratch.get(piece)) for piece in stored])

    def _spill(self) -> None:
        pairs = np.stack(_merge(self._pending))
        part = ((pairs[0].view(np.uint64) * _SCRAMBLE) >> 58).astype(np.uint8)
        ends = np.cumsum(np.bincount(part, minlength=_PARTS))[:-1]
        pieces = np.split(pairs.take(np.argsort(part, kind="stable"), axis=1), ends, axis=1)
        for stored, piece in zip(self._spilled, pieces, strict=True):
            stored.append(self._scratch.put(piece))
        self._pending = []


def most_frequent(
    counters: Mapping[str, KeyCounter],
    limit: int,
    known: Mapping[str, np.ndarray],
    team: Team = ALONE,
) -> dict[str, Counts]:
    """Each counter's totals: those of its `known` keys, and the `limit` largest of all others."""
    kept: dict[str, list[Counts]] = {name: [] for name in counters}
    pool: list[tuple[str, Counts]] = []

    def trimmed() -> list[tuple[str, Counts]]:
        masks = largest([counts for _, (_, counts) in pool], limit)
        return [(name, (k[m], c[m])) for (name, (k, c)), m in zip(pool, masks, strict=True)]

    for name, counter in counters.items():
        known_keys = pd.Index(known.get(name, np.zeros(0, np.int64)))
        for keys, counts in counter.with_those_of(team).parts():
            is_known = known_keys.get_indexer(keys) >= 0
            kept[name].append((keys[is_known], counts[is_known]))
            pool.append((name, (keys[~is_known], counts[~is_known])))
            if sum(len(keys) for _, (keys, _) in pool) > 1.25 * limit:
                pool = trimmed()
    for name, counted in trimmed():
        kept[name].append(counted)
    return {name: _join(pieces) for name, pieces in kept.items()}


def largest(scores: Sequence[np.ndarray], limit: int) -> list[np.ndarray]:
    """A mask for each array that keeps, over all of them, the `limit` largest scores."""
    sizes = [len(part) for part in scores]
    keep = np.full(sum(sizes), sum(sizes) <= limit)
    if 0 < limit < len(keep):
        joined = np.concatenate(scores)
        threshold = np.partition(joined, -limit)[-limit]
        keep = joined > threshold
        # Ties are taken at even steps, so that no array gets all the room that is left.
        ties, room = np.flatnonzero(joined == threshold), limit - keep.sum()
        keep[ties[np.arange(room) * len(ties) // room]] = True
    return np.split(keep, np.cumsum(sizes)[:-1]) if sizes else []


def _join(pieces: Sequence[Counts]) -> Counts:
    nothing = np.zeros(0, np.int64)
    keys, counts = zip((nothing, nothing), *pieces, strict=True)
    return np.concatenate(keys), np.concatenate(counts)


def _merge(pieces: Sequence[Counts]) -> Counts:
    keys, counts = _join(pieces)
    positions, distinct = pd.factorize(keys)
    return distinct, np.bincount(positions, counts, len(distinct)).astype(np.int64)

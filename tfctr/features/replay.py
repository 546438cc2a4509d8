"""Replays a log period by period, so that each row gets only what was known when its own began."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from tfctr.dataset.aligned import joined
from tfctr.dataset.counting import KeyCounter, most_frequent
from tfctr.dataset.rows import Rows
from tfctr.dataset.scratch import Scratch
from tfctr.dataset.split import DAY
from tfctr.dataset.timeline import Folds, Timeline
from tfctr.features.clicks import MAX_KEYS, UNKNOWN, FadingCounts, Sums
from tfctr.features.fitted import Features
from tfctr.recipe import Recipe
from tfctr.team import ALONE, Team

_BLOCK_ROWS = 49_152
_OUTLOOK_ROWS = 20_000


class Replay:
    """Sorts encoded rows by period on disk. `blocks` then gives them their past, in that order.

    Args:
        features: Its statistics are replaced by those at the log's end.
        latest: Held-out rows that are to be learned in the end, and so count too.
        team: The workers that each have other `rows`, and the same `latest`.

    Attributes:
        latest: Those rows with their past, once `blocks` has run out.
    """

    def __init__(
        self,
        features: Features,
        rows: Iterable[Rows],
        latest: Rows | None,
        timeline: Timeline | Folds,
        recipe: Recipe,
        team: Team = ALONE,
    ) -> None:
        self._team = team
        self._features, self._timeline, self._recipe = features, timeline, recipe
        self._scratch, self.latest = Scratch(recipe.cache_dir), latest
        self._pieces: dict[int, list[tuple[Rows, int, int]]] = collections.defaultdict(list)
        counters = {name: KeyCounter(self._scratch) for name in features.statistic_names}

        def note(block: Rows) -> None:
            for counter, keys in zip(counters.values(), _keys(block).T, strict=True):
                counter.add(keys, np.ones(len(keys), np.int64))

        for block in rows:
            ages, _ = timeline.placed(block.labels)
            note(block)
            order = np.argsort(ages, kind="stable")
            stored = block.take(order).map(self._scratch.put)
            periods = np.unique(ages[order], return_index=True, return_counts=True)
            for age, start, count in zip(*periods, strict=True):
                self._pieces[int(age)].append((stored, start, start + count))
        for block in team.once(filter(None, [latest])):
            note(block)
        sizes = {
            age: sum(stop - start for _, start, stop in own) for age, own in self._pieces.items()
        }
        self._sizes = sum(team.gather(collections.Counter(sizes)), collections.Counter[int]())
        self._sample: list[tuple[Rows, np.ndarray]] = []
        self._counts = {}
        for name, counter in counters.items():
            known = features.statistics.get(name) or FadingCounts.empty()
            known = known.dated(timeline.start - DAY)
            keys, _ = most_frequent({name: counter}, MAX_KEYS, {name: known.keys}, team)[name]
            self._counts[name] = known.with_keys(keys)

    def blocks(self) -> Iterator[Rows]:
        return map(self._with_figures, _merged(self._with_codes()))

    def _with_codes(self) -> Iterator[Rows]:
        latest, recipe = self.latest, self._recipe
        ages = self._timeline.placed(latest.labels)[0] if latest else np.zeros(0, np.int32)
        codes = np.zeros((len(ages), len(self._counts)), np.int64)
        for age in sorted({*self._sizes, *np.unique(ages).tolist()}, reverse=True):
            begin, own = float(self._timeline.begin(age)), np.flatnonzero(ages == age)
            size = self._sizes[age]
            self._sample = [] if size else self._sample
            for rows in self._period(age):
                known = rows.but(keys=self._codes(rows, begin))
                chosen = np.arange(0, len(rows), -(-size // _OUTLOOK_ROWS))
                self._sample.append((known.take(chosen), _keys(rows)[chosen]))
                yield known
            if latest and len(own):
                codes[own] = self._codes(latest.take(own), begin)
            each = (self._sums(rows, recipe.kept_negatives) for rows in self._period(age))
            for sums in self._team.pooled(each) if self._counts else ():
                self._count(sums)
            if latest and len(own):
                self._count(self._sums(latest.take(own), recipe.presampled_negatives))
        self.latest = latest and self._with_figures(latest.but(keys=codes))
        kept = {n: counts.recent(recipe.evict_after * DAY) for n, counts in self._counts.items()}
        self._features.set_statistics(kept)

    def outlook(self) -> tuple[Rows, Rows] | None:
        """After `blocks`: a sample of the last period's rows, and the same a period later."""
        sample = [*itertools.chain(*self._team.gather(self._sample))]
        if not (sample and self._counts):
            return None
        rows, keys = zip(*sample, strict=True)
        known = joined(rows)
        return self._with_figures(known), self._a_period_later(known, np.vstack(keys))

    def _a_period_later(self, known: Rows, keys: np.ndarray) -> Rows:
        """Ages the keys of the first day. Later ones come and go, so that their mix stays alike."""
        is_old = np.stack(
            [
                counts.came_first(own)
                for counts, own in zip(self._counts.values(), keys.T, strict=True)
            ],
            axis=1,
        )
        is_old &= _keys(known) != UNKNOWN
        codes = np.where(is_old, self._codes(known.but(keys=keys)), _keys(known))
        return self._with_figures(known.but(keys=codes), is_old * self._recipe.refresh_seconds)

    def _period(self, age: int) -> Iterator[Rows]:
        def read(stored: Rows, start: int, stop: int) -> Rows:
            return stored.map(lambda array: self._scratch.get(array, start, stop))

        return _merged(read(*piece) for piece in self._pieces.get(age, ()))

    def _codes(self, rows: Rows, time: float = -np.inf) -> np.ndarray:
        codes = _keys(rows).copy()
        for place, (name, counts) in enumerate(self._counts.items()):
            codes[:, place] = counts.codes(codes[:, place], self._features.figure(name).pack, time)
        return codes

    def _sums(self, rows: Rows, share_of_non_clicks: float) -> list[Sums]:
        """For each statistic."""
        labels = rows.labels.with_non_clicks_times(1 / share_of_non_clicks)
        times = self._timeline.placed(rows.labels)[1]
        views = list(map(labels.given, self._features.heads))
        each = (views[self._features.figure(name).head] for name in self._counts)
        pairs = zip(_keys(rows).T, each, strict=True)
        return [Sums.of(keys, times, own.weights, own.click_weights) for keys, own in pairs]

    def _count(self, sums: list[Sums]) -> None:
        for counts, own in zip(self._counts.values(), sums, strict=True):
            counts.add(own)

    def _with_figures(self, rows: Rows, delays: np.ndarray | None = None) -> Rows:
        features, ids, values = self._features, rows.ids.copy(), rows.values.copy()
        own = np.full(len(rows), np.nan) if rows.labels.times is None else rows.labels.times
        times = np.nan_to_num(own, nan=self._timeline.end)
        for field in features.fields:
            if field.statistic:
                place = list(self._counts).index(field.statistic)
                slots = features.layout.slots_of(field.name)
                codes = tf.constant(_keys(rows)[:, place, None])
                now = tf.constant(times if delays is None else times + delays[:, place])
                ids[:, slots], scales = field.of_codes([field], codes, now)
                if scales is not None:
                    values[:, slots] = scales
        return dataclasses.replace(rows, ids=ids, values=values, keys=None)


def _keys(rows: Rows) -> np.ndarray:
    return np.zeros((len(rows), 0), np.int64) if rows.keys is None else rows.keys


def _merged(pieces: Iterable[Rows]) -> Iterator[Rows]:
    waiting: list[Rows] = []
    count = 0
    for piece in pieces:
        waiting.append(piece)
        if (count := count + len(piece)) >= _BLOCK_ROWS:
            yield joined(waiting)
            waiting, count = [], 0
    if waiting:
        yield joined(waiting)

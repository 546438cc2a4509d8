"""Click rates: how often an id or a pair was shown and clicked, as one of a few buckets.

A training row gets them from the other folds' rows. A log in time order has `past.py` instead.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from tfctr.dataset.counting import KeyCounter, most_frequent
from tfctr.dataset.partition import FOLDS
from tfctr.dataset.rows import Rows
from tfctr.dataset.rowstore import RowStore
from tfctr.dataset.scratch import Scratch
from tfctr.features.crosses import PairOfFields
from tfctr.features.field import Draft, Rewrite
from tfctr.features.vocabulary import WAITING, Vocabulary, with_bounded_waiting
from tfctr.metrics import logit, sigmoid
from tfctr.recipe import Recipe

if TYPE_CHECKING:
    from tfctr.features.fitted import Features

_MAX_KEYS = 2_000_000
_PRIOR_ROWS = 2.0
_COUNT_EDGES = np.array([1, 3, 10, 50])
_LIFT_EDGES = np.array([-3, -2, -1.4, -0.9, -0.5, -0.2, 0, 0.2, 0.5, 0.9, 1.4, 2, 3])
RATE_BUCKETS = 1 + (len(_COUNT_EDGES) + 1) * (len(_LIFT_EDGES) + 1)


def rate_buckets(counts: np.ndarray, clicks: np.ndarray, center: float) -> np.ndarray:
    """0 for a key never seen; otherwise by how often it was seen, and how often clicked."""
    prior = sigmoid(np.array(center))
    strength = _PRIOR_ROWS / min(2 * prior, 1)
    lift = logit((clicks + strength * prior) / (counts + strength)) - center
    row = np.searchsorted(_COUNT_EDGES, counts) * (len(_LIFT_EDGES) + 1)
    return np.where(counts > 0, 1 + row + np.searchsorted(_LIFT_EDGES, lift), 0).astype(np.uint8)


class RateField(PairOfFields, frozen=True, kw_only=True, tag="rate"):
    """Its vocabulary points each key at its bucket's row. `center` is the log's own logit."""

    center: float = 0.0

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        center = float(logit(draft.sample.labels.clicks.mean()))
        wanted = () if draft.inputs.in_time_order else draft.recipe.rates
        for field in cls.each(wanted, "rate({})", draft):
            yield field.but(rows=RATE_BUCKETS, center=center)

    @property
    def shared_rows(self) -> int:
        return 1

    def learn(self, features: "Features", store: RowStore, recipe: Recipe) -> Rewrite:
        vocabulary = features.vocabularies[self.vocabulary] = self._counted(features, store, recipe)
        index, size = pd.Index(vocabulary.keys), len(vocabulary.keys)

        def cells(rows: Rows) -> tuple[np.ndarray, ...]:
            assert rows.labels.folds is not None
            # Position -1 is for keys past the cap: a spare last line that stays in bucket 0.
            return rows.labels.folds, index.get_indexer(self.keys_of(features, rows))

        shown, clicked = np.zeros((2, FOLDS, size + 1), np.float32)
        for rows in store:
            where = cells(rows)
            np.add.at(shown, where, np.float32(1))
            np.add.at(clicked, where, rows.labels.clicks)
        vocabulary.clicks[:] += clicked[:, :size].sum(axis=0)
        counts, clicks = vocabulary.counts, vocabulary.clicks
        vocabulary.rows[:] = self._rows(rate_buckets(counts, clicks, self.center))
        buckets = np.zeros((FOLDS, size + 1), np.uint8)
        for fold in range(FOLDS):
            others = counts - shown[fold, :size], clicks - clicked[fold, :size]
            buckets[fold, :size] = rate_buckets(*others, self.center)
        return lambda rows: self._rows(buckets[cells(rows)])

    def _counted(self, features: "Features", store: RowStore, recipe: Recipe) -> Vocabulary:
        name, counter = self.vocabulary, KeyCounter(Scratch(recipe.cache_dir))
        known = features.vocabularies.get(name, Vocabulary.empty())
        for rows in store:
            counter.add(self.keys_of(features, rows), np.ones(len(rows), np.int64))
        today = most_frequent({name: counter}, _MAX_KEYS, {name: known.keys})[name]
        counted = known.counted(today, features.generation)
        fresh = counted.where(counted.last_seen > features.generation - recipe.evict_after)
        fresh.rows[:] = WAITING
        return with_bounded_waiting({name: fresh}, _MAX_KEYS)[name]

    def _rows(self, buckets: np.ndarray) -> np.ndarray:
        return buckets.astype(np.int32) + self.first_row

    def without_labels(self, vocabulary: Vocabulary) -> Vocabulary:
        return Vocabulary.empty()

    def without_own_labels(self, features: "Features", rows: Rows) -> np.ndarray:
        keys, vocabulary = self.keys_of(features, rows), features.vocabularies[self.vocabulary]
        folds = pd.util.hash_pandas_object(pd.DataFrame(rows.ids), index=False).to_numpy() % FOLDS
        own = pd.Series(rows.labels.clicks).groupby([keys, folds])
        totals = pd.DataFrame(vocabulary.arrays()).set_index("keys").reindex(keys, fill_value=0)
        counts = (totals["counts"].to_numpy() - own.transform("size").to_numpy()).clip(0)
        clicks = (totals["clicks"].to_numpy() - own.transform("sum").to_numpy()).clip(0, counts)
        return self._rows(rate_buckets(counts, clicks, self.center))

"""How often a row's id is among the tokens of its list, as an ad may be in a user's history."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from tfctr.columns.lists import split_tokens
from tfctr.dataset.blocks import Values
from tfctr.features.field import Draft, Encoded, Field
from tfctr.features.keys import as_tensor, id_keys
from tfctr.features.lists import split_lists

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request

_MOST = 3
_SAMPLED_LISTS = 5000
_LEAST_SHARED, _LEAST_IDS = 0.05, 20


class MatchField(Field, frozen=True, kw_only=True, tag="match"):
    """Its sources are the list, of which `width` tokens count, and the column of ids."""

    width: int

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        """Pairs each list with the column that has the most ids in common with it, if any does."""
        values, lists = draft.sample.values, draft.columns_of("multi")
        columns = [c for c in draft.columns_of("categorical") if c.whole or c.dtype == "string"]
        for column in lists if draft.inputs.in_time_order else ():
            some = values[column.name][:: len(values[column.name]) // _SAMPLED_LISTS + 1]
            tokens = _distinct_keys(pc.unique(split_tokens(some, column.separator)), column.whole)
            overlaps = {}
            for other in columns:
                ids = _distinct_keys(values[other.name], column.whole)
                if (common := len(np.intersect1d(tokens, ids, assume_unique=True))) >= _LEAST_IDS:
                    overlaps[other.name] = common / (len(tokens) + len(ids) - common)
            best = max(overlaps, key=overlaps.__getitem__, default="")
            if overlaps.get(best, 0) >= _LEAST_SHARED:
                name, width = draft.unused_name(f"{best} in {column.name}"), draft.recipe.max_tokens
                yield cls(name=name, sources=(column.name, best), rows=_MOST + 1, width=width)

    @classmethod
    def encode(cls, fields: Sequence[Self], request: "Request") -> Encoded:
        return tf.stack([field._encode(request) for field in fields], axis=1), None

    def _encode(self, request: "Request") -> tf.Tensor:
        column = request.column(self)
        tokens, places, shares = split_lists(request.values(self), column, self.width)
        keys = tf.where(shares > 0, tf.gather(id_keys(tokens, column.whole), places), 0)
        ids = tf.gather(_keys(request.values(self, 1), column.whole), request.codes(self, 1))
        matches = tf.gather(keys, request.codes(self)) == ids[:, None]
        return tf.minimum(tf.reduce_sum(tf.cast(matches, tf.int32), axis=1), _MOST) + self.first_row

    def describe(self, features: "Features") -> str:
        return f"matches with {self.sources[1]}"

    def row_labels(self) -> list[Any]:
        return [*range(_MOST), f"{_MOST} or more"]


def _keys(ids: tf.Tensor, whole: bool) -> tf.Tensor:
    """The keys that these ids would have as tokens."""
    if ids.dtype != tf.string:
        is_whole = (ids == tf.floor(ids)) & (tf.abs(ids) < 2.0**53)
        digits = tf.as_string(tf.cast(tf.where(is_whole, ids, np.float64(0)), tf.int64))
        ids, whole = tf.where(is_whole, digits, "\0"), False
    return id_keys(ids, whole)


def _distinct_keys(ids: Values, whole: bool) -> np.ndarray:
    return np.unique(_keys(as_tensor(ids), whole))

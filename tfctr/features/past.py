"""What an id or a pair has done so far: how often it was shown, how well it did, and its age.

They stand in for `rates.py` where a log is in time order. One lookup gives a key's code, from
which each of these fields takes its figure.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import tensorflow as tf

from tfctr.features import clicks
from tfctr.features.crosses import find_field
from tfctr.features.field import Draft, Encoded, Field
from tfctr.features.ids import IdField
from tfctr.features.keys import pair_keys
from tfctr.features.numbers import BucketField
from tfctr.features.times import ElapsedField, TimeField

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request

_SPANS = ("hour", "week")
_OPENING = 3600
_AGE_EDGES = 3600 * 2.0 ** np.arange(-1, 13)


class _Past(Field, frozen=True, kw_only=True):
    """A figure of the keys that its `parts` make, at the half-life numbered `span`."""

    parts: tuple[IdField | BucketField | TimeField | ElapsedField, ...]
    span: int = 1

    title: ClassVar[str]
    buckets: ClassVar[int] = 1

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        if not draft.inputs.in_time_order:
            return
        kinds = IdField, BucketField, TimeField, ElapsedField
        known = {field.name: field for kind in kinds for field in kind.fit(draft.without_fields())}
        for names in dict.fromkeys(
            tuple(find_field(n, [*known]) for n in own) for own in draft.recipe.rates
        ):
            parts, statistic = tuple(known[name] for name in names), ":".join(names)
            sources = tuple(part.sources[0] for part in parts)
            own = {"sources": sources, "rows": cls.buckets, "parts": parts}
            base = cls(name=statistic, statistic=statistic, **own)  # type: ignore[arg-type]
            yield from base.variants(draft)

    def variants(self, draft: Draft) -> Iterator[Self]:
        # A pair comes too seldom for an hour's counts to say much.
        for span in range(len(self.parts) - 1, len(_SPANS)):
            name = draft.unused_name(f"{self.name}.{self.title}({_SPANS[span]})")
            yield self.but(name=name, span=span)

    def keys(self, request: "Request") -> tf.Tensor:
        return functools.reduce(pair_keys, (part.keys(request) for part in self.parts))

    @classmethod
    def encode(cls, fields: Sequence[Self], request: "Request") -> Encoded:
        return cls.of_codes(fields, request.past_codes(fields), request.times())

    def describe(self, features: "Features") -> str:
        return self.name.removeprefix(f"{self.sources[0]}.")

    def stand_ins(self, is_trained: np.ndarray) -> np.ndarray:
        # Counts and ages go on growing, past all that training has met.
        own = np.arange(self.rows)
        return np.maximum.accumulate(np.where(is_trained, own, 0))


class LiftField(_Past, frozen=True, kw_only=True, tag="lift"):
    """One row, scaled by how far the key's smoothed logit is above that of all rows."""

    title: ClassVar[str] = "rate"
    is_scaled: ClassVar[bool] = True

    @classmethod
    def of_codes(cls, fields: Sequence[Self], codes: tf.Tensor, times: tf.Tensor) -> Encoded:
        steps = _bits(codes, [clicks.LIFT_BITS[field.span] for field in fields], 12)
        lifts = tf.cast((steps + 2**11) % 2**12 - 2**11, tf.float32) / clicks.LIFT_STEPS
        return _rows(fields, codes, 0), tf.where(codes < 0, 0.0, lifts)


class ShownField(_Past, frozen=True, kw_only=True, tag="shown"):
    title: ClassVar[str] = "shown"
    buckets: ClassVar[int] = clicks.SHOWN_BUCKETS

    @classmethod
    def of_codes(cls, fields: Sequence[Self], codes: tf.Tensor, times: tf.Tensor) -> Encoded:
        buckets = _bits(codes, [clicks.SHOWN_BITS[field.span] for field in fields], 4)
        return _rows(fields, codes, buckets), None


class AgeField(_Past, frozen=True, kw_only=True, tag="age"):
    """The time from the id's first row to the request's, in buckets that double.

    Attributes:
        since: Ids that came before this are older than the log, and so in the last bucket. Their
            ages would all tell the date, and a model would take that day's level from them.
    """

    since: float = 0.0

    buckets: ClassVar[int] = len(_AGE_EDGES) + 2

    def variants(self, draft: Draft) -> Iterator[Self]:
        if len(self.parts) == 1 and draft.inputs.clock:
            since = float(np.nanquantile(draft.sample.numbers(draft.inputs.clock.name), 0.005))
            yield self.but(name=draft.unused_name(f"{self.name}.age"), since=since + _OPENING)

    @classmethod
    def of_codes(cls, fields: Sequence[Self], codes: tf.Tensor, times: tf.Tensor) -> Encoded:
        firsts = tf.cast(_bits(codes, [clicks.FIRST_MINUTE_BIT], 31), tf.float64) * 60
        is_old = firsts < np.array([field.since for field in fields])
        ages = tf.reshape(tf.where(is_old, np.float64(np.inf), times[:, None] - firsts), [-1])
        buckets = tf.reshape(tf.searchsorted(_AGE_EDGES, ages), tf.shape(codes))
        return _rows(fields, codes, buckets + 1), None


def _bits(codes: tf.Tensor, starts: list[int], count: int) -> tf.Tensor:
    return tf.cast(
        tf.bitwise.right_shift(codes, np.array(starts, np.int64)) & (2**count - 1), tf.int32
    )


def _rows(fields: Sequence[Field], codes: tf.Tensor, buckets: tf.Tensor | int) -> tf.Tensor:
    """The first row of each block is for keys that have no past."""
    return tf.where(codes < 0, 0, buckets) + np.array([f.first_row for f in fields], np.int32)

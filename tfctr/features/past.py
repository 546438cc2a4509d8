"""What an id or a pair has done so far: how often it was shown, how well it did, and its age.

One lookup gives a key's code, from which each of these fields takes its figures.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import tensorflow as tf

from tfctr.features.clicks import UNKNOWN, Known, rate_buckets
from tfctr.features.crosses import find_field
from tfctr.features.field import Draft, Encoded, Field
from tfctr.features.ids import IdField
from tfctr.features.keys import pair_keys
from tfctr.features.numbers import BucketField, interleaved
from tfctr.features.times import ElapsedField, TimeField
from tfctr.metrics import logit

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request


_SPANS = ("hour", "week")
_OPENING = 3600
_AGE_EDGES = 3600 * 2.0 ** np.arange(-1, 13)
_SHOWN_BUCKETS, _LIFT_STEPS = 16, 256
# Where each figure lies in a key's code, which is all that a served model knows of it.
_SHOWN_BITS, _LIFT_BITS, _FIRST_MINUTE_BIT = (0, 4), (8, 20), 32
_PRIOR_CLICKS = 2.0


def _joinable_fields(draft: Draft) -> dict[str, Field]:
    """By name, whatever their place among a model's inputs."""
    if not draft.joinable:
        kinds, blank = (IdField, BucketField, TimeField, ElapsedField), draft.without_fields()
        draft.joinable = {field.name: field for kind in kinds for field in kind.fit(blank)}
    return draft.joinable


class _Past(Field, frozen=True, kw_only=True):
    """A figure of the keys that its `parts` make."""

    parts: tuple[IdField | BucketField | TimeField | ElapsedField, ...]

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        known = _joinable_fields(draft) if draft.recipe.rates else {}
        for names in dict.fromkeys(
            tuple(find_field(n, [*known]) for n in own) for own in draft.recipe.rates
        ):
            parts, statistic = tuple(known[name] for name in names), ":".join(names)
            sources = tuple(part.sources[0] for part in parts)
            base = cls(name=statistic, statistic=statistic, sources=sources, parts=parts)  # type: ignore[arg-type]
            # A further label is too rare for a pair's counts to say more than noise.
            for head in draft.inputs.heads[: None if len(parts) == 1 else 1]:
                own = f"{statistic}.{head.name}" if head.number else statistic
                yield from base.but(name=own, statistic=own, head=head.number).variants(draft)

    def variants(self, draft: Draft) -> Iterator[Self]:
        """The fields of this kind that its statistic gets."""
        return iter(())

    def keys(self, request: Request) -> tf.Tensor:
        return functools.reduce(pair_keys, (part.keys(request) for part in self.parts))

    def pack(self, known: Known) -> np.ndarray:
        shown, usual = known.shown, known.usual
        strength = _PRIOR_CLICKS / np.minimum(usual, 1 - usual)
        lifts = logit((known.clicked + strength * usual) / (shown + strength)) - logit(usual)
        lifts = np.round(lifts.clip(-7, 7) * _LIFT_STEPS).astype(np.int64) & 0xFFF
        # Each bucket is four times the last, from a sixteenth of an impression.
        buckets = (np.log2(shown + 1e-9) // 2 + 3).clip(1, _SHOWN_BUCKETS - 1).astype(np.int64)
        minutes = (known.firsts // 60).clip(0, 2**31 - 1).astype(np.int64)
        figures = (buckets << np.array(_SHOWN_BITS)) | (lifts << np.array(_LIFT_BITS))
        return figures.sum(axis=1) | minutes << _FIRST_MINUTE_BIT

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        return cls.of_codes(fields, request.past_codes(fields), request.times())

    def describe(self, features: Features) -> str:
        return self.name.removeprefix(f"{self.sources[0]}.")

    def stand_ins(self, is_trained: np.ndarray) -> np.ndarray:
        # Counts and ages go on growing, past all that training has met.
        own = np.arange(self.rows)
        return np.maximum.accumulate(np.where(is_trained, own, 0))


class RateField(_Past, frozen=True, kw_only=True, tag="clicks"):
    """The row of the key's impressions' bucket, plus a last row scaled by its lift.

    That is how far its smoothed logit is above that of all rows, at the half-life `span`.
    """

    span: int = 1

    is_scaled: ClassVar[bool] = True

    def variants(self, draft: Draft) -> Iterator[Self]:
        # A pair comes too seldom for an hour's counts to say much.
        is_hourly = draft.inputs.in_time_order and len(self.parts) == 1 and not self.head
        for span in range(not is_hourly, len(_SPANS)):
            name = f"{self.name}.rate" + f"({_SPANS[span]})" * is_hourly
            yield self.but(name=draft.unused_name(name), span=span, rows=_SHOWN_BUCKETS + 1)

    @property
    def slots(self) -> int:
        return 2

    @classmethod
    def of_codes(cls, fields: Sequence[Self], codes: tf.Tensor, times: tf.Tensor) -> Encoded:
        buckets = _bits(codes, [_SHOWN_BITS[field.span] for field in fields], 4)
        steps = _bits(codes, [_LIFT_BITS[field.span] for field in fields], 12)
        lifts = tf.cast((steps + 2**11) % 2**12 - 2**11, tf.float32) / _LIFT_STEPS
        lifts = tf.where(codes == UNKNOWN, 0.0, lifts)
        last = tf.zeros_like(buckets) + [field.first_row + _SHOWN_BUCKETS for field in fields]
        rows = interleaved(_rows(fields, codes, buckets), last)
        return rows, interleaved(tf.ones_like(lifts), lifts)


class AgeField(_Past, frozen=True, kw_only=True, tag="age"):
    """The time from the id's first row to the request's, in buckets that double.

    Attributes:
        since: Ids that came before this are older than the log, and so in the last bucket. Their
            ages would all tell the date, and a model would take that day's level from them.
    """

    since: float = 0.0

    def variants(self, draft: Draft) -> Iterator[Self]:
        if (
            len(self.parts) == 1
            and not self.head
            and draft.inputs.clock
            and draft.inputs.in_time_order
        ):
            since = float(np.nanquantile(draft.sample.numbers(draft.inputs.clock.name), 0.005))
            name = draft.unused_name(f"{self.name}.age")
            yield self.but(name=name, since=since + _OPENING, rows=len(_AGE_EDGES) + 2)

    @classmethod
    def of_codes(cls, fields: Sequence[Self], codes: tf.Tensor, times: tf.Tensor) -> Encoded:
        firsts = tf.cast(_bits(codes, [_FIRST_MINUTE_BIT], 31), tf.float64) * 60
        is_old = firsts < np.array([field.since for field in fields])
        ages = tf.reshape(tf.where(is_old, np.float64(np.inf), times[:, None] - firsts), [-1])
        buckets = tf.reshape(tf.searchsorted(_AGE_EDGES, ages), tf.shape(codes))
        return _rows(fields, codes, buckets + 1), None


class BucketedRateField(_Past, frozen=True, kw_only=True, tag="rate"):
    """A format 1 model's rate: one row for each of `rate_buckets`, keyed by its parts' rows."""

    center: float = 0.0

    def keys(self, request: Request) -> tf.Tensor:
        rows = (part.encode([part], request)[0] for part in (self.parts[0], self.parts[-1]))  # type: ignore[list-item]
        return tf.squeeze(pair_keys(*rows), axis=1)

    def pack(self, known: Known) -> np.ndarray:
        shown, clicked = (counts[:, -1].round(6) for counts in (known.shown, known.clicked))
        return rate_buckets(shown, clicked, self.center)

    @classmethod
    def of_codes(cls, fields: Sequence[Self], codes: tf.Tensor, times: tf.Tensor) -> Encoded:
        return _rows(fields, codes, tf.cast(codes, tf.int32)), None

    def stand_ins(self, is_trained: np.ndarray) -> np.ndarray:
        return np.arange(self.rows)


def _bits(codes: tf.Tensor, starts: list[int], count: int) -> tf.Tensor:
    return tf.cast(
        tf.bitwise.right_shift(codes, np.array(starts, np.int64)) & (2**count - 1), tf.int32
    )


def _rows(fields: Sequence[Field], codes: tf.Tensor, buckets: tf.Tensor) -> tf.Tensor:
    """The first row of each block is for keys that have no past."""
    firsts = np.array([field.first_row for field in fields], np.int32)
    return tf.where(codes == UNKNOWN, 0, buckets) + firsts

"""Numbers that measure something: in buckets, between knots, or as standard scores."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from tfctr.features.cuts import click_rate_edges
from tfctr.features.field import Draft, Encoded, Field

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request

_LARGEST = 1e300
MAX_SCORE = 6.0


class _Number(Field, frozen=True, kw_only=True):
    """The last row of its block is for a missing number."""

    reads_numbers: ClassVar[bool] = True

    def describe(self, features: Features) -> str:
        return str(self.__struct_config__.tag)


class BucketField(_Number, frozen=True, kw_only=True, tag="bucket"):
    """One row for each bucket. `edges` are their upper ends."""

    edges: tuple[float, ...] = ()

    is_joinable: ClassVar[bool] = True

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        recipe, labels = draft.recipe, draft.sample.labels
        for name, known in _known_numbers(draft, "bucket"):
            yield cls.of(name, (name,), bucket_edges(known, recipe.buckets))
        joined = {name.lower() for names in recipe.cross + recipe.rates for name in names}
        for column in draft.columns_of("numeric") * (recipe.numeric_encoding == "cuts"):
            numbers, finite = _sampled(draft, column.name)
            edges = click_rate_edges(numbers, labels.take(finite)) if len(finite) else np.zeros(0)
            if column.name.lower() in joined:
                edges = np.union1d(edges, bucket_edges(np.sort(numbers), recipe.buckets))
            # With few values, each is a knot of the smooth field already.
            elif not len(edges) or len(pd.unique(numbers)) <= recipe.buckets:
                continue
            yield cls.of(draft.unused_name(f"{column.name}.cuts"), (column.name,), edges)

    @classmethod
    def of(cls, name: str, sources: tuple[str, ...], edges: np.ndarray, **more: Any) -> Self:
        return cls(
            name=name, sources=sources, rows=len(edges) + 2, edges=tuple(edges.tolist()), **more
        )

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        numbers = cls.numbers(fields, request)
        buckets = tf.searchsorted(_padded([field.edges for field in fields]), numbers)
        return tf.transpose(_rows(fields, buckets, tf.math.is_nan(numbers))), None

    @classmethod
    def numbers(cls, fields: Sequence[Self], request: Request) -> tf.Tensor:
        """What is bucketed: (fields, N)."""
        return request.numbers(fields)

    def keys(self, request: Request) -> tf.Tensor:
        return tf.cast(tf.squeeze(self.encode([self], request)[0], axis=1), tf.int64)

    def describe(self, features: Features) -> str:
        return f"{self.rows - 1} buckets"

    def row_labels(self) -> list[Any]:
        edges = itertools.pairwise([-np.inf, *self.edges, np.inf])
        return [*itertools.starmap(pd.Interval, edges), "missing"]


class SmoothField(_Number, frozen=True, kw_only=True, tag="smooth"):
    """A blend of the rows of the two nearest `knots`."""

    knots: tuple[float, ...]

    is_scaled: ClassVar[bool] = True

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        shares = np.linspace(0.005, 0.995, draft.recipe.buckets)
        for name, known in _known_numbers(draft, "smooth", "cuts"):
            knots = np.unique(np.quantile(known, shares, method="nearest"))
            if len(knots) < 2:
                knots = np.unique([known[0], known[-1], known[0] + max(1, abs(known[0]))])[:2]
            is_id = any(column.name == name for column in draft.columns_of("categorical"))
            own = draft.unused_name(f"{name}.smooth") if is_id else name
            yield cls(name=own, sources=(name,), rows=len(knots) + 1, knots=tuple(knots.tolist()))

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        numbers = request.numbers(fields)
        lower = tf.searchsorted(_padded([field.knots[1:-1] for field in fields]), numbers)
        starts = np.cumsum([0, *(len(field.knots) for field in fields[:-1])], dtype=np.int32)
        knots, knot = np.concatenate([field.knots for field in fields]), lower + starts[:, None]
        share = (numbers - tf.gather(knots, knot)) / tf.gather(np.diff(knots), knot)
        missing = tf.math.is_nan(numbers)
        share = tf.where(missing, 0.0, tf.cast(tf.clip_by_value(share, 0, 1), tf.float32))
        rows = _rows(fields, lower, missing), _rows(fields, lower + 1, missing)
        share = tf.transpose(share)
        return interleaved(*map(tf.transpose, rows)), interleaved(1 - share, share)

    @property
    def slots(self) -> int:
        return 2

    def row_labels(self) -> list[Any]:
        return [*self.knots, "missing"]


class _StandardScore(_Number, frozen=True, kw_only=True):
    """(x - center) / scale, where with `log` x first becomes sign(x) * log(1 + |x|)."""

    log: bool = False
    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, name: str, column: str, known: np.ndarray, rows: int) -> Self:
        # Counts and prices have long tails, which would leave most standardised values near 0.
        low, median, high = np.quantile(known, [0.01, 0.5, 0.99])
        log = bool(high - median > 4 * (median - low) or np.abs(known).max() > 1e100)
        if log:
            known = np.sign(known) * np.log1p(np.abs(known))
        center, scale = float(known.mean()), float(known.std()) or 1.0
        return cls(name=name, sources=(column,), rows=rows, log=log, center=center, scale=scale)

    @classmethod
    def scores(cls, fields: Sequence[Self], numbers: tf.Tensor) -> tf.Tensor:
        logged = tf.sign(numbers) * tf.math.log1p(tf.abs(numbers))
        numbers = tf.where(per_field(fields, lambda field: field.log, bool), logged, numbers)
        centered = numbers - per_field(fields, lambda field: field.center)
        scores = centered / per_field(fields, lambda field: field.scale)
        return tf.cast(tf.clip_by_value(scores, -MAX_SCORE, MAX_SCORE), tf.float32)


class ValueField(_StandardScore, frozen=True, kw_only=True, tag="value"):
    """One row, scaled by the number's standard score."""

    is_scaled: ClassVar[bool] = True

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        return (cls.of(name, name, known, 2) for name, known in _known_numbers(draft, "value"))

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        numbers = request.numbers(fields)
        missing = tf.math.is_nan(numbers)
        scores = tf.where(missing, 1.0, cls.scores(fields, numbers))
        return tf.transpose(_rows(fields, 0, missing)), tf.transpose(scores)

    def row_labels(self) -> list[Any]:
        return ["value", "missing"]


class DenseField(_StandardScore, frozen=True, kw_only=True, tag="dense"):
    """The number's standard score, which bypasses the table. Missing is 0."""

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        for name, known in _known_numbers(draft, "dense"):
            yield cls.of(name, name, known, 0)
        # The number itself lets a network form ratios of columns, which embeddings learn slowly.
        for name, known in _known_numbers(draft, "smooth", "cuts"):
            yield cls.of(draft.unused_name(f"{name}.value"), name, known, 0)

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        numbers = request.numbers(fields)
        scores = tf.where(tf.math.is_nan(numbers), 0.0, cls.scores(fields, numbers))
        return None, tf.transpose(scores)

    @property
    def slots(self) -> int:
        return 0


def _known_numbers(draft: Draft, *encodings: str) -> Iterator[tuple[str, np.ndarray]]:
    """Each numeric column's sorted sample, if the recipe asks for one of these encodings."""
    if draft.recipe.numeric_encoding in encodings:
        for column in draft.columns_of("numeric") + draft.read_both_ways("categorical"):
            yield column.name, np.sort(_sampled(draft, column.name)[0])


def _sampled(draft: Draft, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The sample's finite numbers, or else one 0, and their rows."""
    numbers = draft.sample.numbers(name)
    finite = np.flatnonzero(np.isfinite(numbers))
    known = numbers[finite].clip(-_LARGEST, _LARGEST) if len(finite) else np.zeros(1)
    places, distinct = pd.factorize(known, sort=True)
    # JSON parsers change a number's last bits, so no edge may part 0.3 from 0.1 + 0.2.
    apart = np.diff(distinct, prepend=-np.inf) > 16 * np.spacing(abs(distinct))
    return distinct[apart][np.cumsum(apart) - 1][places], finite


def bucket_edges(ordered: np.ndarray, buckets: int) -> np.ndarray:
    """Edges of equally full buckets. A value that fills a bucket has it to itself.

    Each edge lies midway between two values, so rounding to float32 moves none across it.
    """
    distinct, counts = np.unique(ordered, return_counts=True)
    cut_after = np.ones(len(distinct) - 1, bool)
    if len(distinct) > buckets:
        bucket = (np.cumsum(counts) - counts / 2) * buckets // len(ordered)
        fills = counts * buckets >= len(ordered)
        cut_after = (bucket[1:] != bucket[:-1]) | fills[1:] | fills[:-1]
    return ((distinct[:-1] + distinct[1:]) / 2)[cut_after]


def per_field(
    fields: Sequence[Any], attribute: Callable[[Any], Any], dtype: type = float
) -> np.ndarray:
    """A constant of the shape (fields, 1)."""
    return np.array([[attribute(field)] for field in fields], dtype)


def _rows(fields: Sequence[Field], places: tf.Tensor | int, missing: tf.Tensor) -> tf.Tensor:
    last = per_field(fields, lambda field: field.first_row + field.rows - 1, np.int32)
    return tf.where(
        missing, last, per_field(fields, lambda field: field.first_row, np.int32) + places
    )


def _padded(edges: Sequence[Sequence[float]]) -> tf.Tensor:
    width = max(map(len, edges)) + 1
    return tf.constant(np.array([[*row, *[np.inf] * (width - len(row))] for row in edges]))


def interleaved(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Two 32-bit (N, fields) tensors as (N, 2 * fields), each field's pair side by side."""
    # Making complex numbers moves the bits several times as fast as stacking or gathering does.
    pairs = tf.complex(*(tf.bitcast(part, tf.float32) for part in (first, second)))
    return tf.reshape(tf.bitcast(pairs, first.dtype), [-1, 2 * first.shape[1]])

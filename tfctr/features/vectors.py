"""Vectors: standard scores, each of which scales a row of the table."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from tfctr.columns.vectors import unpacked
from tfctr.dataset.blocks import some_of
from tfctr.features.field import Draft, Encoded, Field
from tfctr.features.numbers import MAX_SCORE

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request

_SAMPLED_VECTORS = 4096


class VectorField(Field, frozen=True, kw_only=True, tag="vector"):
    """Its last row is for a missing vector. A single number that is missing is taken as usual."""

    centers: tuple[float, ...]
    spreads: tuple[float, ...]

    reads_numbers: ClassVar[bool] = True
    is_vector: ClassVar[bool] = True

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        for column in draft.columns_of("vector"):
            values = some_of(draft.sample.values[column.name], _SAMPLED_VECTORS)
            some = unpacked(values, column.width)
            known = np.ma.masked_invalid(some.astype(np.float64))
            centers, spreads = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
            # A number that barely varied must not be blown up when it does.
            spreads = np.where(spreads > 1e-6 * abs(centers), spreads, spreads.max() or 1)
            yield cls(
                name=column.name,
                sources=(column.name,),
                rows=column.width + 1,
                centers=tuple(centers.tolist()),
                spreads=tuple(spreads.tolist()),
            )

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        return None, tf.concat([field._encode(request) for field in fields], 1)

    def _encode(self, request: Request) -> tf.Tensor:
        vectors = request.values(self)
        is_missing = tf.math.is_nan(vectors)
        scores = (vectors - np.array(self.centers, "f4")) / np.array(self.spreads, "f4")
        scores = tf.where(is_missing, 0.0, tf.clip_by_value(scores, -MAX_SCORE, MAX_SCORE))
        absent = tf.cast(tf.reduce_all(is_missing, axis=1, keepdims=True), tf.float32)
        # A wide vector would otherwise start out far louder than an id.
        scores *= len(self.centers) ** -0.25
        return tf.gather(tf.concat([scores, absent], 1), request.codes(self))

    @property
    def slots(self) -> int:
        return 0

    def describe(self, features: Features) -> str:
        return f"{len(self.centers):,} numbers"

    def row_labels(self) -> list[Any]:
        return [*range(self.rows - 1), "missing"]

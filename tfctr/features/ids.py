"""Categories: a row of the table for each id."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import tensorflow as tf

from tfctr.columns.values import MISFIT
from tfctr.dataset.blocks import Values
from tfctr.features.field import Draft, Encoded, Field, Tally
from tfctr.features.keys import as_tensor, id_keys
from tfctr.schema import Column

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request


class ColumnOfIds(Field, frozen=True, kw_only=True):
    """What ids and lists of ids have in common: a vocabulary, unless they are hashed."""

    @classmethod
    def of(cls, column: Column, draft: Draft) -> Self:
        name, hashed = column.name, draft.recipe.hash.get(column.name)
        return cls(name=name, sources=(name,), rows=hashed or 1, vocabulary="" if hashed else name)

    def describe(self, features: Features) -> str:
        if self.vocabulary:
            return f"{features.vocabularies[self.vocabulary].size:,} ids"
        return f"hashed into {self.rows:,} rows" if self.rows > 1 else "one row for all ids"


class IdField(ColumnOfIds, frozen=True, kw_only=True, tag="id"):
    is_joinable: ClassVar[bool] = True

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        columns = draft.id_columns + draft.read_both_ways("numeric")
        for column in sorted(columns, key=_form):
            field = cls.of(column, draft)
            is_number = column.kind == "numeric"
            yield field.but(name=draft.unused_name(f"{field.name}.id")) if is_number else field

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        keys = []
        forms = (
            (request.values(field).dtype, *_form(request.column(field))[1:]) for field in fields
        )
        for form, run in itertools.groupby(zip(forms, fields, strict=True), lambda pair: pair[0]):
            keys.append(id_keys(tf.concat([request.values(own) for _, own in run], 0), *form[1:]))
        flat = tf.concat(keys, 0)
        cells, ends = request.cells(fields)
        owners = tf.searchsorted(ends, tf.range(tf.size(flat)), side="right")
        # GatherNd has no GPU kernel for int32.
        return tf.transpose(tf.gather(request.look_up(flat, fields, owners), cells)), None

    def keys(self, request: Request) -> tf.Tensor:
        keys = id_keys(request.values(self), *_form(request.column(self))[1:])
        return tf.gather(keys, request.codes(self))

    def tally(self, column: Column, values: Values, keys: np.ndarray, counts: np.ndarray) -> Tally:
        if column.ignored_bits:
            keys = id_keys(as_tensor(values), False, column.ignored_bits).numpy()
        return Tally((keys, counts * (values != MISFIT) if column.dtype == "float64" else counts))


def _form(column: Column) -> tuple[str, bool, int]:
    """Columns of one form are keyed by one operation, so they should stand together."""
    return column.dtype, column.whole and column.dtype == "string", column.ignored_bits

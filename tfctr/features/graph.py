"""The one definition of the features. Training runs it eagerly; the export holds it as a graph."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfctr.features.field import Field
from tfctr.features.keys import salt
from tfctr.features.tokens import Tokens
from tfctr.layers.reads import Inputs
from tfctr.layers.sparse import take
from tfctr.schema import Column

if TYPE_CHECKING:
    from tfctr.features.fitted import Features

_MAX_LOAD = 0.7


class Request:
    """N rows on their way through the graph, and what the kinds of field need of them.

    Args:
        values: For each column, a vector of any length. Each entry is looked up once.
        codes: int32 (columns, N): each row's position in each column's vector.
        tokens: By field, those that a side table has given.
    """

    def __init__(
        self,
        features: Features,
        values: Mapping[str, tf.Tensor],
        codes: tf.Tensor,
        tokens: Mapping[str, Tokens] = {},
    ) -> None:
        self._features, self._layout, self._table = features, features.layout, features.table
        self._columns = {column.name: column for column in features.columns}
        self._values, self._codes, self._tokens = values, codes, dict(tokens)
        self._past: tuple[tf.Tensor, tf.Tensor] | None = None
        self._ids: list[tf.Tensor] = []

    def encode(self, fields: Iterable[Field], ids_so_far: tf.Tensor | None = None) -> Inputs:
        self._ids, numbers = [] if ids_so_far is None else [ids_so_far], []
        for _, run in itertools.groupby(fields, type):
            alike = list(run)
            ids, scales = alike[0].encode(alike, self)
            self._ids += [] if ids is None else [ids]
            numbers += [] if scales is None else [scales]
        empty = [tf.shape(self._codes)[1], 0]
        return {
            "ids": tf.concat(self._ids, 1) if self._ids else tf.zeros(empty, tf.int32),
            "values": tf.concat(numbers, 1) if numbers else tf.zeros(empty),
        }

    def column(self, field: Field, source: int = 0) -> Column:
        return self._columns[field.sources[source]]

    def tokens(self, name: str) -> Tokens:
        """A field's, split once however many rows and fields share them."""
        if name not in self._tokens:
            field = self._features.field(name)
            self._tokens[name] = field.tokens(self.values(field), self.column(field))
        return self._tokens[name]

    def values(self, field: Field, source: int = 0) -> tf.Tensor:
        return self._values[field.sources[source]]

    def codes(self, field: Field, source: int = 0) -> tf.Tensor:
        return tf.gather(self._codes, list(self._columns).index(field.sources[source]))

    def times(self) -> tf.Tensor:
        """Each row's time. Where it is missing, the time of the last row that was learned."""
        clock = self._features.clock
        now = np.float64(
            max([0.0, *(float(own.as_of) for own in self._features.statistics.values())])
        )
        if not clock:
            return tf.constant([now])
        times = tf.where(tf.math.is_nan(self._values[clock]), now, self._values[clock])
        return tf.gather(times, tf.gather(self._codes, list(self._columns).index(clock)))

    def past(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's key and code in each statistic: (N, statistics)."""
        if self._past is None:
            names = self._features.statistic_names
            keys = tf.stack([self._features.figure(name).keys(self) for name in names], axis=1)
            salted = tf.bitwise.bitwise_xor(keys, np.array(list(map(_salt_of_statistic, names))))
            codes = self._table.lookup(tf.reshape(salted, [-1]))
            self._past = keys, tf.reshape(codes, [-1, len(names)])
        return self._past

    def past_codes(self, fields: Sequence[Field]) -> tf.Tensor:
        names = self._features.statistic_names
        codes, places = self.past()[1], [names.index(field.statistic) for field in fields]
        return codes if places == [*range(len(names))] else tf.gather(codes, places, axis=1)

    def cells(self, fields: Sequence[Field]) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's position in the fields' joined vectors, and where each vector ends."""
        own = [list(self._columns).index(field.sources[0]) for field in fields]
        vectors = [self._values[name] for name in self._columns]
        lengths = tf.gather(lengths_of(vectors), own)
        ends = tf.cumsum(lengths)
        return tf.gather(self._codes, own) + tf.expand_dims(ends - lengths, 1), ends

    def numbers(self, fields: Sequence[Field]) -> tf.Tensor:
        """float64 (fields, N)."""
        return take(tf.concat(list(map(self.values, fields)), 0), self.cells(fields)[0])

    def rows_of(self, names: Sequence[str]) -> tf.Tensor:
        """The table rows of fields that are encoded already: (N, names)."""
        self._ids = [tf.concat(self._ids, 1)]
        return tf.gather(self._ids[0], [self._layout.slots_of(n).start for n in names], axis=1)

    def look_up(
        self, keys: tf.Tensor, fields: Sequence[Field], owners: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Each key's own row, or one that it shares. Without `owners`, the last axis is fields."""

        def of_field(numbers: Sequence[int]) -> tf.Tensor:
            constant = tf.constant(numbers, tf.int64)
            return constant if owners is None else take(constant, owners)

        salts = of_field([salt(field.vocabulary or field.name) for field in fields])
        salted = tf.bitwise.bitwise_xor(keys, salts)
        own = tf.reshape(self._table.lookup(tf.reshape(salted, [-1])), tf.shape(salted))
        shared = of_field([field.first_row for field in fields])
        if any(field.rows > 1 for field in fields):
            shared += keys % of_field([field.rows for field in fields])
        return tf.cast(tf.where(own < 0, shared, own), tf.int32)


def shapes_of(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Their shapes, from one operation for each type."""
    dtypes = dict.fromkeys(tensor.dtype for tensor in tensors)
    shapes = {d: iter(tf.shape_n([t for t in tensors if t.dtype == d])) for d in dtypes}
    return [next(shapes[tensor.dtype]) for tensor in tensors]


def lengths_of(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    pairs = zip(tensors, shapes_of(tensors), strict=True)
    return tf.concat([shape[:1] if own.shape.rank > 1 else shape for own, shape in pairs], 0)


def _salt_of_statistic(name: str) -> int:
    return salt(f"\0past {name}")


def lookup_table(features: Features) -> tf.lookup.experimental.DenseHashTable:
    """Maps the salted key of every known id and pair to its row, and to its code in a statistic.

    It is saved with the variables, so a large vocabulary never enters the graph's protobuf.
    """
    fields, vocabularies = features.fields, features.vocabularies
    size = sum(vocabulary.size for vocabulary in vocabularies.values())
    size += sum(len(counts.keys) for counts in features.statistics.values())
    table = tf.lookup.experimental.DenseHashTable(
        tf.int64,
        tf.int64,
        default_value=-1,
        empty_key=salt("\0empty"),
        deleted_key=salt("\0deleted"),
        initial_num_buckets=1 << max(int(size / _MAX_LOAD).bit_length(), 4),
    )
    for name, field in {field.vocabulary: field for field in fields}.items():
        if name in vocabularies:
            known = vocabularies[name].admitted()
            table.insert(field.lookup_keys(known.keys) ^ salt(name), known.rows.astype(np.int64))
    for name, counts in features.statistics.items():
        codes = counts.codes(counts.keys, features.figure(name).pack)
        table.insert(counts.keys ^ _salt_of_statistic(name), codes)
    return table

"""The one definition of the encoding. Training runs it eagerly; the export holds it as a graph."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfctr.features import keys as id_ops
from tfctr.features import quantities
from tfctr.features.fields import PAIRED, Field, layout_of
from tfctr.features.vocabulary import Vocabulary, unpack_pairs
from tfctr.layers.embedding import Inputs
from tfctr.layers.sparse import take
from tfctr.schema import Column

_MAX_LOAD = 0.7
_MAX_TOKEN_VALUE = 10.0


class EncodingGraph:
    """Turns columns into a model's inputs, working on all fields of a kind at once.

    Attributes:
        table: Maps the salted key of every known id and pair to its row. It is saved with the
            variables, so a large vocabulary never enters the graph's protobuf.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        fields: Sequence[Field],
        vocabularies: Mapping[str, Vocabulary],
    ) -> None:
        self._columns = {column.name: column for column in columns}
        self._fields = fields
        self._layout = layout_of(fields, 0)
        self.table = _lookup_table(fields, vocabularies)

    def __call__(self, values: Mapping[str, tf.Tensor], codes: tf.Tensor) -> Inputs:
        """Encodes N rows.

        Args:
            values: For each column, a vector of any length. Each entry is looked up once.
            codes: int32 (columns, N): each row's position in each column's vector.
        """
        ids, numbers = [], []
        runs = itertools.groupby(self._fields, lambda field: (field.encoding, bool(field.part)))
        for (encoding, _), run in runs:
            fields = list(run)
            if encoding == "list":
                encoded = [self._list(field, values, codes) for field in fields]
            elif encoding == "id":
                encoded = [(self._ids(fields, values, codes), None)]
            elif encoding not in PAIRED:
                flat = tf.concat([values[field.sources[0]] for field in fields], 0)
                cells, _ = self._cells(fields, values, codes)
                encoded = [quantities.encode(fields, take(flat, cells))]
            else:
                continue
            ids += [rows for rows, _ in encoded if rows is not None]
            numbers += [scales for _, scales in encoded if scales is not None]
        empty = [tf.shape(codes)[1], 0]
        return {
            "ids": self.with_pairs(tf.concat(ids, 1) if ids else tf.zeros(empty, tf.int32)),
            "values": tf.concat(numbers, 1) if numbers else tf.zeros(empty),
        }

    def with_pairs(self, ids: tf.Tensor) -> tf.Tensor:
        """Appends the crosses and rates, which are keyed by their fields' rows."""
        fields = [field for field in self._fields if field.encoding in PAIRED]
        if not fields:
            return ids
        first, second = (
            tf.gather(ids, [self._layout.slots_of(f.sources[end]).start for f in fields], axis=1)
            for end in (0, -1)
        )
        return tf.concat([ids, self._rows(id_ops.pair_keys(first, second), fields)], 1)

    def _ids(
        self, fields: Sequence[Field], values: Mapping[str, tf.Tensor], codes: tf.Tensor
    ) -> tf.Tensor:
        keys = []
        for form, run in itertools.groupby(fields, lambda f: id_form(self._columns[f.name])):
            joined = tf.concat([values[field.name] for field in run], 0)
            keys.append(id_ops.id_keys(joined, *form[1:]))
        flat = tf.concat(keys, 0)
        cells, ends = self._cells(fields, values, codes)
        owners = tf.searchsorted(ends, tf.range(tf.size(flat)), side="right")
        # GatherNd has no GPU kernel for int32.
        return tf.transpose(tf.gather(self._rows(flat, fields, owners), cells))

    def _list(
        self, field: Field, values: Mapping[str, tf.Tensor], codes: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        column = self._columns[field.name]
        tokens, places, scales = id_ops.split_lists(values[field.name], column, field.width)
        rows = tf.gather(self._rows(id_ops.id_keys(tokens, column.whole), [field]), places)
        scales = tf.clip_by_value(scales / field.scale, -_MAX_TOKEN_VALUE, _MAX_TOKEN_VALUE)
        chosen = tf.gather(codes, list(self._columns).index(field.name))
        return tf.gather(rows, chosen), tf.gather(scales, chosen)

    def _cells(
        self, fields: Sequence[Field], values: Mapping[str, tf.Tensor], codes: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's position in the fields' joined vectors, and where each vector ends."""
        own = [list(self._columns).index(field.sources[0]) for field in fields]
        lengths = tf.gather(tf.concat(shapes_of([values[name] for name in self._columns]), 0), own)
        ends = tf.cumsum(lengths)
        return tf.gather(codes, own) + tf.expand_dims(ends - lengths, 1), ends

    def _rows(
        self, keys: tf.Tensor, fields: Sequence[Field], owners: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Each key's own row, or one that it shares. Without `owners`, the last axis is fields."""

        def of_field(numbers: Sequence[int]) -> tf.Tensor:
            constant = tf.constant(numbers, tf.int64)
            return constant if owners is None else take(constant, owners)

        salted = tf.bitwise.bitwise_xor(keys, of_field([id_ops.salt(f.name) for f in fields]))
        own = tf.reshape(self.table.lookup(tf.reshape(salted, [-1])), tf.shape(salted))
        shared = of_field([field.first_row for field in fields])
        if any(field.rows > 1 and field.encoding != "rate" for field in fields):
            shared += keys % of_field([1 if f.encoding == "rate" else f.rows for f in fields])
        return tf.cast(tf.where(own < 0, shared, own), tf.int32)


def shapes_of(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Their shapes, from one operation for each type."""
    dtypes = dict.fromkeys(tensor.dtype for tensor in tensors)
    shapes = {d: iter(tf.shape_n([t for t in tensors if t.dtype == d])) for d in dtypes}
    return [next(shapes[tensor.dtype]) for tensor in tensors]


def id_form(column: Column) -> tuple[str, bool, int]:
    """Columns of one form are keyed by one operation, so they should stand together."""
    return column.dtype, column.whole and column.dtype == "string", column.ignored_bits


def lookup_keys(field: Field, keys: np.ndarray) -> np.ndarray:
    """The graph's keys for a vocabulary's, before salting."""
    return id_ops.pair_keys(*unpack_pairs(keys)).numpy() if field.encoding in PAIRED else keys


def _lookup_table(
    fields: Sequence[Field], vocabularies: Mapping[str, Vocabulary]
) -> tf.lookup.experimental.DenseHashTable:
    size = sum(vocabulary.size for vocabulary in vocabularies.values())
    table = tf.lookup.experimental.DenseHashTable(
        tf.int64,
        tf.int64,
        default_value=-1,
        empty_key=id_ops.salt("\0empty"),
        deleted_key=id_ops.salt("\0deleted"),
        initial_num_buckets=1 << max(int(size / _MAX_LOAD).bit_length(), 4),
    )
    for field in fields:
        if field.name in vocabularies:
            known = vocabularies[field.name].admitted()
            keys = lookup_keys(field, known.keys) ^ id_ops.salt(field.name)
            table.insert(keys, known.rows.astype(np.int64))
    return table

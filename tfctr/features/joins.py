"""Side tables as an export holds them: ids as their 64-bit keys, so that none can be read."""

import numpy as np
import tensorflow as tf

from tfctr.columns.lists import escaped
from tfctr.dataset.sides import SideTable
from tfctr.features.fitted import Features
from tfctr.features.keys import as_input, id_keys
from tfctr.features.tokens import Tokens
from tfctr.layers.sparse import take
from tfctr.schema import Column

VARIABLE_NAME = "side_table"


class StoredTable:
    """One side table's rows, in the order of their keys. The last is for keys that it lacks.

    Attributes:
        variables: All that it holds.
    """

    def __init__(self, features: Features, side: SideTable) -> None:
        self._features, self._key = features, side.key
        self._columns = [column for column in features.columns if column.name in side.names]
        rows = side.rows
        with tf.device("CPU"):
            keys = _keyed(as_input(rows.values[side.key.name], side.key), side.key).numpy()
            keys = keys[rows.codes[side.key.name]]
            order = np.append(np.argsort(keys[:-1]), len(keys) - 1)
            self._keys = _stored(np.append(keys[order[:-1]], np.iinfo(np.int64).max))
            self._parts = {
                column.name: [
                    _stored(tf.gather(part, rows.codes[column.name][order].astype(np.int32)))
                    for part in self._encoded(as_input(rows.values[column.name], column), column)
                ]
                for column in self._columns
            }
        self.variables = [self._keys, *tf.nest.flatten(self._parts)]

    def join(self, values: dict[str, tf.Tensor], tokens: dict[str, Tokens]) -> None:
        """Adds its columns to a request's. A value that is there stays, unless it is missing."""
        keys = _keyed(values[self._key.name], self._key)
        places = tf.searchsorted(self._keys, keys)
        places = tf.where(take(self._keys, places) == keys, places, self._keys.shape[0] - 1)
        for column in self._columns:
            parts = [tf.gather(variable, places) for variable in self._parts[column.name]]
            if (own := values.get(column.name)) is not None:
                is_missing = _missing(own, column)
                parts = [
                    tf.where(is_missing[:, None] if new.shape.rank > 1 else is_missing, old, new)
                    for old, new in zip(parts, self._encoded(own, column), strict=True)
                ]
            values[column.name], *lists = parts
            for name, items, scales in zip(
                self._lists(column), lists[::2], lists[1::2], strict=True
            ):
                slots = tf.reshape(tf.range(tf.size(items)), [-1, items.shape[1]])
                tokens[name] = Tokens(tf.reshape(items, [-1]), slots, scales)

    def _lists(self, column: Column) -> list[str]:
        fields = self._features.fields
        return [f.name for f in fields if f.sources[0] == column.name and f.reads_tokens]

    def _encoded(self, values: tf.Tensor, column: Column) -> list[tf.Tensor]:
        """The column's numbers or keys, then the tokens' keys and scales for each of its lists."""
        fields = [field for field in self._features.fields if column.name in field.sources]
        is_quantity = column.kind == "values" or any(field.reads_numbers for field in fields)
        parts = [values if is_quantity else _keyed(values, column)]
        for name in self._lists(column):
            keys, places, scales = self._features.field(name).tokens(values, column)
            parts += [tf.gather(keys, places), scales]
        return parts


def _stored(values: tf.Tensor | np.ndarray) -> tf.Variable:
    return tf.Variable(values, name=VARIABLE_NAME)


def _missing(values: tf.Tensor, column: Column) -> tf.Tensor:
    if column.dtype == "string":
        blank = escaped(column.separator and f"{column.separator}[]{{}}()")
        return tf.strings.regex_full_match(values, rf"[\s{blank}]*")
    is_nan = tf.math.is_nan(values)
    return tf.reduce_all(is_nan, axis=1) if column.width else is_nan


def _keyed(values: tf.Tensor, column: Column) -> tf.Tensor:
    return id_keys(values, column.whole, column.ignored_bits)

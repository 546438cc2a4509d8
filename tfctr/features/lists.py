"""Lists of ids: the mean of their tokens' rows, each times its value if it has one."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from tfctr.dataset.blocks import Values, some_of
from tfctr.features.field import Draft, Encoded, Tally
from tfctr.features.ids import ColumnOfIds
from tfctr.features.keys import as_tensor, id_keys
from tfctr.features.tokens import Tokens, ids_and_values, plain_values, split_lists
from tfctr.layers.sparse import take
from tfctr.schema import Column

if TYPE_CHECKING:
    from tfctr.features.graph import Request

_LARGEST_VALUE = 10.0
_SAMPLED_LISTS = 2000


class TokenField(ColumnOfIds, frozen=True, kw_only=True):
    """What lists, histories and words have in common: up to `width` tokens in each row."""

    width: int = 1

    is_scaled: ClassVar[bool] = True
    reads_tokens: ClassVar[bool] = True

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        ids, scales = zip(*(field._encode(request) for field in fields), strict=True)
        return tf.concat(ids, 1), tf.concat(scales, 1)

    def _encode(self, request: Request) -> tuple[tf.Tensor, tf.Tensor]:
        (keys, places, scales), codes = request.tokens(self.name), request.codes(self)
        rows = tf.gather(request.look_up(keys, [self]), places)
        return tf.gather(rows, codes), tf.gather(scales, codes)

    @property
    def slots(self) -> int:
        return self.width

    def tokens(self, values: tf.Tensor, column: Column) -> Tokens:
        text, places, scales = self._split(values, column)
        return Tokens(self._keys(text, column), places, scales)

    def _split(self, values: tf.Tensor, column: Column) -> Tokens:
        """The ids' text, and what multiplies their rows."""
        text, places, used = split_lists(values, column, self.width)
        ids = ids_and_values(text)[0] if column.valued else text
        return Tokens(ids, places, used / tf.reduce_sum(used, axis=1, keepdims=True))

    def _keys(self, text: tf.Tensor, column: Column) -> tf.Tensor:
        return id_keys(text, column.whole)

    def tally(self, column: Column, values: Values, keys: np.ndarray, counts: np.ndarray) -> Tally:
        lists, counts = values.take(np.flatnonzero(counts)), counts[counts > 0]
        width = min(_most_tokens(lists, column), max(self.width, column.max_tokens))
        items, places, scales = self.but(width=width).tokens(as_tensor(lists), column)
        owners, slots = np.nonzero(scales)
        keys = items.numpy()[places.numpy()[owners, slots]]
        return Tally((keys, counts[owners]), slots.max(initial=0) + 1)

    def sized(self, slots: int) -> Self:
        return self.but(width=slots)

    def cut(self, column: Column, values: Values) -> np.ndarray:
        return split_lists(as_tensor(values), column, self.width + 1).scales.numpy()[:, -1] > 0

    def ids_at(self, column: Column, values: Values, slots: np.ndarray) -> Values:
        lists = pc.dictionary_encode(values)
        text, places, _ = self._split(as_tensor(lists.dictionary), column)
        return take(text, places.numpy()[lists.indices.to_numpy(), slots]).numpy()

    def unseen(self, ids: np.ndarray, scales: np.ndarray | None = None) -> np.ndarray:
        return super().unseen(ids) & (scales != 0)


class ListField(TokenField, frozen=True, kw_only=True, tag="list"):
    """Values are divided by `scale`. They stand in its tokens, or in a second source.

    A sparse format's field is a sum, and not a mean.
    """

    scale: float = 1.0

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        histories = {field.sources[0] for field in draft.fields}
        values = {column.ids_in: column.name for column in draft.columns_of("values")}
        for column in draft.columns_of("multi", "weighted"):
            name, has_values = column.name, _has_values(column) or column.name in values
            field = cls.of(column, draft).but(width=draft.recipe.max_tokens)
            if name in histories and not has_values:
                continue
            if name in histories:
                own = draft.unused_name(f"{name}.values")
                field = field.but(name=own, vocabulary=field.vocabulary and own)
            if name in values:
                field = field.but(sources=(name, values[name]))
            yield field.but(scale=field._usual_value(draft)) if has_values else field

    def _usual_value(self, draft: Draft) -> float:
        column = next(column for column in draft.columns if column.name == self.sources[-1])
        some = as_tensor(some_of(draft.sample.values[column.name], _SAMPLED_LISTS))
        text = split_lists(some, column, self.width).items[:-1]
        values = abs(
            np.array(ids_and_values(text)[1] if _has_values(column) else plain_values(text))
        )
        if column.kind == "weighted":
            return float(values.max(initial=1))
        return float(values[values > 0].mean()) if values.any() else 1.0

    def _encode(self, request: Request) -> tuple[tf.Tensor, tf.Tensor]:
        rows, scales = super()._encode(request)
        if len(self.sources) == 1:
            return rows, scales
        text, places, _ = split_lists(request.values(self, 1), request.column(self, 1), self.width)
        values = tf.gather(self._bounded(plain_values(text)), places)
        return rows, scales * tf.gather(values, request.codes(self, 1))

    def _split(self, values: tf.Tensor, column: Column) -> Tokens:
        if not _has_values(column):
            return super()._split(values, column)
        text, places, used = split_lists(values, column, self.width)
        ids, numbers = ids_and_values(text)
        shares = used / tf.reduce_sum(used, axis=1, keepdims=True) if column.valued else used
        return Tokens(ids, places, shares * take(self._bounded(numbers), places))

    def _bounded(self, values: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(values / self.scale, -_LARGEST_VALUE, _LARGEST_VALUE)


def _has_values(column: Column) -> bool:
    return column.valued or column.kind == "weighted"


def _most_tokens(lists: Values, column: Column) -> int:
    """No list has more."""
    if not column.separator:
        return max(pc.max(pc.utf8_length(lists)).as_py(), 1)
    return pc.max(pc.count_substring(lists, column.separator)).as_py() + 1

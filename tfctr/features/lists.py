"""Lists of ids: the mean of their tokens' rows, or their sum weighted by `id:value` tokens."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from tfctr.columns.lists import blank_tokens
from tfctr.dataset.blocks import Values
from tfctr.features.field import Draft, Encoded, Tally
from tfctr.features.ids import ColumnOfIds
from tfctr.features.keys import as_tensor, id_keys
from tfctr.layers.sparse import take
from tfctr.schema import Column

if TYPE_CHECKING:
    from tfctr.features.graph import Request

_TOKEN_VALUE = r"([-+]?(?:\d{1,9}(?:\.\d{0,15})?|\.\d{1,15}))\d*([eE][-+]?\d{1,2})?"
_LARGEST_VALUE = 10.0


class ListField(ColumnOfIds, frozen=True, kw_only=True, tag="list"):
    """The first `width` tokens. Their values are divided by `scale`."""

    width: int = 1
    scale: float = 1.0

    is_scaled: ClassVar[bool] = True

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        for column in draft.columns_of("multi", "weighted"):
            yield cls.of(column, draft).but(width=draft.recipe.max_tokens)

    @classmethod
    def encode(cls, fields: Sequence[Self], request: "Request") -> Encoded:
        ids, scales = zip(*(field._encode(request) for field in fields), strict=True)
        return tf.concat(ids, 1), tf.concat(scales, 1)

    def _encode(self, request: "Request") -> Encoded:
        column, codes = request.column(self), request.codes(self)
        tokens, places, values = split_lists(request.values(self), column, self.width)
        rows = tf.gather(request.look_up(id_keys(tokens, column.whole), [self]), places)
        values = tf.clip_by_value(values / self.scale, -_LARGEST_VALUE, _LARGEST_VALUE)
        return tf.gather(rows, codes), tf.gather(values, codes)

    @property
    def slots(self) -> int:
        return self.width

    def tally(self, column: Column, values: Values, keys: np.ndarray, counts: np.ndarray) -> Tally:
        lists, counts = values.take(np.flatnonzero(counts)), counts[counts > 0]
        longest = pc.max(pc.count_substring(lists, column.separator or " ")).as_py() + 1
        tokens, places, scales = split_lists(as_tensor(lists), column, min(longest, self.width))
        owners, slots = np.nonzero(scales)
        keys = id_keys(tokens, column.whole).numpy()[places.numpy()[owners, slots]]
        return Tally((keys, counts[owners]), (slots.max(initial=0) + 1, np.abs(scales).max()))

    def sized(self, extent: Sequence[float]) -> Self:
        return self.but(width=int(extent[0]), scale=max(float(extent[1]), 1.0))

    def ids_at(self, column: Column, values: Values, slots: np.ndarray) -> Values:
        lists = pc.dictionary_encode(values)
        tokens, places, _ = split_lists(as_tensor(lists.dictionary), column, self.width)
        return take(tokens, places.numpy()[lists.indices.to_numpy(), slots]).numpy()

    def unseen(self, ids: np.ndarray, scales: np.ndarray | None = None) -> np.ndarray:
        return super().unseen(ids) & (scales != 0)


class Lists(NamedTuple):
    """Split lists, cut or padded to one width. Padding is the token "" with the value 0.

    Attributes:
        tokens: A vector, so that padding costs no work on strings.
        places: (lists, width) positions in `tokens`.
        values: (lists, width). Plain tokens share a total of 1. An empty list is the one token "".
    """

    tokens: tf.Tensor
    places: tf.Tensor
    values: tf.Tensor


def split_lists(lists: tf.Tensor, column: Column, width: int) -> Lists:
    separator = column.separator or " "
    # A piece takes some 80 bytes, so what lies past the width stays in one.
    lists = tf.strings.regex_replace(lists, *blank_tokens(separator))
    # The extra list ends the tokens with a "".
    split = tf.raw_ops.StringSplitV2(
        input=tf.concat([lists, [""]], 0), sep=separator, maxsplit=width + 1
    )
    tokens = tf.strings.strip(split.values)
    kept = tf.squeeze(tf.where(tokens != ""), axis=1)
    owners = tf.gather(split.indices[:, 0], kept)
    bounds = tf.searchsorted(owners, tf.range(split.shape[0]))[:, None]
    slots = bounds[:-1] + np.arange(width, dtype=np.int32)
    filled = slots < bounds[1:]
    # Tokens past the width cost no further work.
    kept = take(kept, tf.boolean_mask(slots, filled))
    tokens = take(tokens, tf.concat([kept, [tf.size(tokens, tf.int64) - 1]], 0))
    counted = tf.cumsum(tf.reshape(tf.cast(filled, tf.int32), [-1]), exclusive=True)
    places = tf.where(filled, tf.reshape(counted, [-1, width]), tf.size(kept))
    used = tf.cast(tf.logical_or(filled, np.arange(width) == 0), tf.float32)
    if column.kind == "multi":
        return Lists(tokens, places, used / tf.reduce_sum(used, axis=1, keepdims=True))
    pattern = f"(?s)^(.*):{_TOKEN_VALUE}$"
    has_value = tf.strings.regex_full_match(tokens, pattern)
    text = tf.where(has_value, tf.strings.regex_replace(tokens, pattern, r"\2\3"), "1")
    values = tf.clip_by_value(tf.strings.to_number(text, tf.float64), -1e30, 1e30)
    ids = tf.strings.regex_replace(tokens, pattern, r"\1")
    return Lists(ids, places, used * take(tf.cast(values, tf.float32), places))

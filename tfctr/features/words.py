"""Free text: the sum of its words' rows, over the root of their number."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import numpy as np
import tensorflow as tf

from tfctr.dataset.blocks import Values
from tfctr.features.field import Draft, Tally
from tfctr.features.lists import TokenField
from tfctr.features.tokens import Tokens, neighbours, split_lists
from tfctr.schema import Column

if TYPE_CHECKING:
    from tfctr.features.fitted import Features

_REPEATS = 20


class WordsField(TokenField, frozen=True, kw_only=True, tag="words"):
    """With `pairs`, of neighbours. In an unspaced script, most words are such a pair."""

    pairs: bool = False

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        for column in draft.columns_of("words"):
            for pairs in False, True:
                field = cls.of(column, draft).but(width=draft.recipe.max_tokens, pairs=pairs)
                if pairs or column in draft.id_columns:
                    name = draft.unused_name(f"{column.name}.{'pairs' if pairs else 'words'}")
                    field = field.but(name=name, vocabulary=field.vocabulary and name)
                yield field

    def _split(self, values: tf.Tensor, column: Column) -> Tokens:
        words = split_lists(values, column, self.width + self.pairs)
        text, places, used = neighbours(words) if self.pairs else words
        places, used = places[:, : self.width], used[:, : self.width]
        return Tokens(text, places, used * tf.math.rsqrt(tf.reduce_sum(used, 1, keepdims=True)))

    def tally(self, column: Column, values: Values, keys: np.ndarray, counts: np.ndarray) -> Tally:
        # A text that is repeated a few times must not make its words frequent. New texts would
        # then hold far more rare words than training's did.
        return super().tally(column, values, keys, -(-counts // _REPEATS))

    def describe(self, features: Features) -> str:
        return super().describe(features).replace("ids", "pairs" if self.pairs else "words")

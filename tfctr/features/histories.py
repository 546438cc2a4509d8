"""Histories: lists of the ids that another column holds one of, as a user's earlier ads are."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from tfctr.columns import names
from tfctr.dataset.blocks import some_of
from tfctr.errors import InputError
from tfctr.features.field import Draft
from tfctr.features.keys import as_tensor, id_keys
from tfctr.features.lists import TokenField
from tfctr.features.tokens import whole_numbers
from tfctr.schema import Column

if TYPE_CHECKING:
    from tfctr.features.fitted import Features

_SAMPLED_LISTS = 5000
_LEAST_SHARED, _LEAST_IDS = 0.05, 20
_LEAST_CORRELATION = 0.3


class HistoryField(TokenField, frozen=True, kw_only=True, tag="history"):
    """Its second source is the candidate's column, whose keys its tokens get.

    Attributes:
        of_numbers, whole: That column is float64; its text is whole numbers.
    """

    of_numbers: bool = False
    whole: bool = False

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        recipe = draft.recipe
        ids = [c for c in draft.columns_of("categorical") if c.whole or c.dtype == "string"]
        for column in draft.columns_of("multi"):
            options = [cls._beside(column, other, draft) for other in ids]
            if named := recipe.sequence.get(column.name):
                field = next((own for own in options if own.sources[1] == named), None)
                if field is None:
                    raise InputError(
                        f"--sequence {column.name}:{named} needs {named!r} to be an input that "
                        "holds one id in each row, as text or as a whole number."
                    )
            else:
                field = _likeliest(options, column, draft)
            # Without vectors, or with hashed rows, it has nothing to share.
            is_apart = recipe.model == "lr" or not draft.shares_rows
            if field and (is_apart or recipe.hash.keys() & field.sources):
                own = cls.of(column, draft)
                yield field.but(vocabulary=own.vocabulary, rows=own.rows, candidate="")
            elif field:
                yield field

    @classmethod
    def _beside(cls, column: Column, ids: Column, draft: Draft) -> Self:
        return cls(
            name=column.name,
            sources=(column.name, ids.name),
            vocabulary=ids.name,
            candidate=ids.name,
            width=draft.recipe.max_tokens,
            of_numbers=ids.dtype == "float64",
            whole=ids.whole,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return self.sources[:1]

    def _keys(self, text: tf.Tensor, column: Column) -> tf.Tensor:
        return id_keys(whole_numbers(text) if self.of_numbers else text, self.whole)

    def describe(self, features: Features) -> str:
        return f"a history of {self.sources[1]}"


def _likeliest[Option: "HistoryField"](
    options: list[Option], column: Column, draft: Draft
) -> Option | None:
    """The pairing under which the tokens are most like the other column's ids, if any is sound."""
    sample = draft.sample
    some = as_tensor(some_of(sample.values[column.name], _SAMPLED_LISTS))
    tokens: dict[tuple[bool, bool], pd.Series] = {}
    likeness = {}
    for field in options:
        name, form = field.sources[1], (field.of_numbers, field.whole)
        if form not in tokens:
            keys = field.tokens(some, column).items[:-1]
            tokens[form] = pd.Series(keys.numpy()).value_counts(normalize=True)
        keys = id_keys(as_tensor(sample.values[name]), field.whole).numpy()
        ids = pd.Series(keys[sample.codes[name]]).value_counts(normalize=True)
        both = pd.concat([tokens[form], ids], axis=1, join="inner")
        shared = float(both.sum().min())
        if len(both) < _LEAST_IDS or shared < _LEAST_SHARED:
            continue
        agreement = np.nan_to_num(both.corr("spearman").iloc[0, 1])
        is_namesake = bool(names.shared_words(column.name, name) - {"user"})
        # Any two columns that count from 1 have ids in common, so those need another sign.
        counts_up = field.whole and _is_dense(draft, name)
        is_history = names.is_named_as_history(column.name) and not names.is_named_as_user(name)
        if not counts_up or is_namesake or is_history or agreement > _LEAST_CORRELATION:
            overlap = float(np.sqrt(both.prod(axis=1)).sum())
            likeness[field] = overlap * (1 + agreement + is_namesake + is_history / 2)
    return max(likeness, key=likeness.__getitem__, default=None)


def _is_dense(draft: Draft, name: str) -> bool:
    ids = pd.to_numeric(pd.Series(draft.sample.values[name].tolist()), errors="coerce").dropna()
    return bool(ids.median() < 100 * len(ids))

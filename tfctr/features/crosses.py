"""Crosses: a row of the table for each pair of two fields' values."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from tfctr.dataset.rows import Rows
from tfctr.errors import InputError
from tfctr.features.field import Draft, Encoded, Field
from tfctr.features.keys import pair_keys
from tfctr.features.vocabulary import RowAllocator, Vocabulary

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request


class CrossField(Field, frozen=True, kw_only=True, tag="cross"):
    """Keyed by the table rows of its two sources."""

    is_derived: ClassVar[bool] = True

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        joinable = [field.name for field in draft.fields if field.is_joinable]
        for sources in dict.fromkeys(
            tuple(find_field(n, joinable) for n in names) for names in draft.recipe.cross
        ):
            name = draft.unused_name(":".join(sources))
            yield cls(name=name, sources=sources, vocabulary=name)

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        first, last = (request.rows_of([f.sources[end] for f in fields]) for end in (0, -1))
        return request.look_up(pair_keys(first, last), fields), None

    def lookup_keys(self, keys: np.ndarray) -> np.ndarray:
        return pair_keys(*_unpacked(keys)).numpy()

    def wanted_keys(self, features: Features, rows: Rows) -> np.ndarray:
        first, last = (features.ids_of(self.sources[end], rows) for end in (0, -1))
        keys = first.astype(np.int64) << 32 | last
        # A pair with a rare id gets no row, as it would lose that when the id is admitted.
        for source in map(features.field, self.sources):
            if source.vocabulary:
                keys[source.unseen(features.ids_of(source.name, rows))] = -1
        return keys[keys >= 0]

    def follow(self, vocabulary: Vocabulary, allocator: RowAllocator) -> Vocabulary:
        """Drops the pairs of evicted ids, whose rows may be other ids' by now."""
        orphaned = np.logical_or(*np.isin(_unpacked(vocabulary.keys), allocator.freed))
        allocator.release(vocabulary.where(orphaned).admitted().rows)
        return vocabulary.where(~orphaned)


def _unpacked(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> 32, keys & 0xFFFFFFFF


def find_field(name: str, fields: Sequence[str]) -> str:
    spellings = name.lower(), f"{name.lower()}.cuts"
    matches = [f for f in fields if f == name] or [f for f in fields if f.lower() in spellings]
    if not matches:
        raise InputError(
            f"Can't cross {name!r}: only ids and bucketed numbers can be crossed. "
            f"Choose from: {', '.join(fields)}."
        )
    return matches[0]

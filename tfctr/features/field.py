"""What every kind of field does. Nothing outside a kind's own file asks which kind a field is."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
import tensorflow as tf

from tfctr.columns import roles
from tfctr.columns.inference import declared_kinds
from tfctr.dataset.blocks import Block, Values
from tfctr.dataset.clicklog import Inputs
from tfctr.dataset.counting import Counts
from tfctr.dataset.rows import Rows
from tfctr.features.clicks import Known
from tfctr.features.tokens import Tokens
from tfctr.features.vocabulary import RowAllocator, Vocabulary
from tfctr.recipe import Recipe
from tfctr.schema import Column

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request

# Table rows and the numbers that go with them, each (N, slots) or None.
Encoded = tuple[tf.Tensor | None, tf.Tensor | None]


@dataclasses.dataclass
class Draft:
    """What a kind fits its fields to, and the `fields` of the kinds before it.

    Without `shares_rows`, no field may read the rows of another.
    """

    inputs: Inputs
    sample: Block
    recipe: Recipe
    fields: list[Field] = dataclasses.field(default_factory=list)
    joinable: dict[str, Field] = dataclasses.field(default_factory=dict)
    shares_rows: bool = True

    @property
    def columns(self) -> list[Column]:
        return self.inputs.columns

    def without_fields(self) -> Draft:
        return dataclasses.replace(self, fields=[])

    def columns_of(self, *kinds: str) -> list[Column]:
        """By name, so that the order of a log's columns changes nothing."""
        own = (c for c in self.columns if c.kind in kinds and c.name not in self.inputs.left_out)
        return sorted(own, key=lambda column: column.name)

    @property
    def id_columns(self) -> list[Column]:
        """Categories, and free text that recurs whole, as popular queries do."""
        sample, joined = self.sample, self.recipe.cross + self.recipe.rates
        return [
            column
            for column in self.columns_of("categorical", "words")
            if column.kind == "categorical"
            or 2 * len(sample.values[column.name]) < len(sample)
            or any(column.name.lower() in map(str.lower, names) for names in joined)
        ]

    def read_both_ways(self, kind: str) -> list[Column]:
        """The columns of this kind whose whole numbers may be ids as well as quantities."""
        declared, are_counts = declared_kinds(self.recipe), bool(self.recipe.impressions)
        return [
            column
            for column in self.columns_of(kind) * (self.recipe.numeric_encoding == "cuts")
            if column.dtype == "float64" and column.whole and column.name not in declared
            if roles.may_be_either(column, self.sample.numbers(column.name), are_counts)
        ]

    def unused_name(self, name: str) -> str:
        while name in {other.name for other in (*self.columns, *self.fields)}:  # type: ignore[attr-defined]
            name += "'"
        return name


class Tally(NamedTuple):
    """The ids in a block of rows, and the most slots that a row needs."""

    counts: Counts
    slots: int = 1


class Field(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, tag_field="kind"):
    """One input of a model.

    Attributes:
        sources: Its column or, if it is derived, the fields that it is made from.
        first_row, rows: Its own block of the table: its buckets, or the rows that rare ids share.
        vocabulary: The name of what gives single ids their rows, if anything does. Fields that
            name the same one have the same rows.
        statistic: The name of the running counts of which it is a figure, if it is one.
        head: The number of the label that those count.
        candidate: The field of ids that it is a history of, and has the rows of, if any.
        is_derived: It is made from other fields' rows, once those are known.
        is_joinable: It has one row of the table at a time, so that others can be derived from it.
        is_scaled: Each of its slots comes with a number.
        is_vector: It has no slots, but a number for each row of its block.
        reads_numbers, reads_tokens: It needs its column's very numbers; it splits its column.
    """

    name: str
    sources: tuple[str, ...]
    first_row: int = 0
    rows: int = 1
    vocabulary: str = ""
    statistic: str = ""
    head: int = 0
    candidate: str = ""

    is_derived: ClassVar[bool] = False
    is_joinable: ClassVar[bool] = False
    is_scaled: ClassVar[bool] = False
    is_vector: ClassVar[bool] = False
    reads_numbers: ClassVar[bool] = False
    reads_tokens: ClassVar[bool] = False

    @classmethod
    def fit(cls, draft: Draft) -> Iterable[Self]:
        """The fields of this kind that the columns and the recipe call for."""
        raise NotImplementedError

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        """Graph operations for several fields at once, as each operation costs a request time."""
        raise NotImplementedError

    def describe(self, features: Features) -> str:
        """A few words for the report."""
        raise NotImplementedError

    def row_labels(self) -> list[Any]:
        """What each row of its block stands for."""
        return list(range(self.rows))

    @property
    def slots(self) -> int:
        """Its share of a model's `ids`. With none, it is a vector or bypasses the table."""
        return 1

    @property
    def columns(self) -> tuple[str, ...]:
        """The sources whose cells decide what it holds."""
        return self.sources

    def but(self, **attributes: Any) -> Self:
        return msgspec.structs.replace(self, **attributes)

    def keys(self, request: Request) -> tf.Tensor:
        """For a joinable field or a statistic: int64 (N,), the same whatever the table holds."""
        raise NotImplementedError

    def pack(self, known: Known) -> np.ndarray:
        """For figures of statistics: each key's code, a non-negative int64."""
        raise NotImplementedError

    @classmethod
    def of_codes(cls, fields: Sequence[Self], codes: tf.Tensor, times: tf.Tensor) -> Encoded:
        """For figures of statistics: `encode`, given the keys' codes (N, fields) and the times."""
        raise NotImplementedError

    def stand_ins(self, is_trained: np.ndarray) -> np.ndarray:
        """For each row of its block, the one to copy if training has reached only these."""
        return np.arange(self.rows)

    # Kinds with a vocabulary override what follows.

    def tally(
        self, column: Column, values: Values, keys: np.ndarray, counts: np.ndarray
    ) -> Tally | None:
        """Counts a block's ids, given its distinct values, their keys and how often each came."""
        return None

    def sized(self, slots: int) -> Self:
        """With room for this many ids in a row."""
        return self

    def lookup_keys(self, keys: np.ndarray) -> np.ndarray:
        """The graph's keys for its vocabulary's."""
        return keys

    def ids_at(self, column: Column, values: Values, slots: np.ndarray) -> Values:
        """The raw id in one slot of each of these values."""
        return values

    def unseen(self, ids: np.ndarray, scales: np.ndarray | None = None) -> np.ndarray:
        """Which of its slots hold an id without a row of its own."""
        return (ids >= self.first_row) & (ids < self.first_row + self.rows)

    # Kinds that split their column override what follows.

    def tokens(self, values: tf.Tensor, column: Column) -> Tokens:
        """Of each of these cells, as keys."""
        raise NotImplementedError

    def cut(self, column: Column, values: Values) -> np.ndarray:
        """Which of these cells have more tokens than it reads."""
        raise NotImplementedError

    # Derived kinds override what follows.

    def wanted_keys(self, features: Features, rows: Rows) -> np.ndarray:
        """The keys in these training rows that may get a row of their own."""
        raise NotImplementedError

    def follow(self, vocabulary: Vocabulary, allocator: RowAllocator) -> Vocabulary:
        """Its vocabulary at a warm start, after evicted ids gave back `allocator.freed`."""
        raise NotImplementedError

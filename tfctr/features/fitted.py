"""Fitted features: the fields and their vocabularies, applied to blocks and kept on disk."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from tfctr import migrations
from tfctr.dataset.blocks import Block
from tfctr.dataset.rows import Rows
from tfctr.dataset.sides import SideTable, load_sides, save_sides
from tfctr.errors import InputError
from tfctr.features import (
    crosses,
    histories,
    ids,
    lists,
    matches,
    numbers,
    past,
    times,
    vectors,
    words,
)
from tfctr.features.clicks import FadingCounts
from tfctr.features.field import Field
from tfctr.features.graph import Request, lookup_table
from tfctr.features.keys import as_input
from tfctr.features.vocabulary import RowAllocator, Vocabulary
from tfctr.io.arrays import load_arrays, save_arrays
from tfctr.io.prefetch import map_ahead
from tfctr.layout import Layout
from tfctr.schema import CLICK, Column, Head

# In the order of a model's inputs: histories, other scaled fields, single ids, derived ones, dense
# numbers, vectors.
KINDS: list[type[Field]] = [
    *(histories.HistoryField, lists.ListField, words.WordsField),
    *(numbers.SmoothField, numbers.ValueField, past.RateField),
    *(ids.IdField, numbers.BucketField, times.TimeField, times.ElapsedField),
    *(matches.MatchField, past.AgeField),
    *(crosses.CrossField, past.BucketedRateField),
    *(numbers.DenseField, vectors.VectorField),
]
_NO_NAMES = pa.schema({"row": pa.int32(), "value": pa.string()}).empty_table()


@dataclasses.dataclass(eq=False)
class Features:
    """Everything that was fitted.

    Attributes:
        fields: In the order of a model's inputs, but for dense numbers, which may stand anywhere.
        generation: How many days of warm starts lie behind it. Without a time, each counts as one.
        names: The raw `value` of each `row` that belongs to one id.
        clock: The column of the event's time, if that is an input.
        borrowed: The rows that copy a neighbour until training reaches them; None before training.
    """

    columns: list[Column]
    fields: list[Field]
    vocabularies: dict[str, Vocabulary]
    table_rows: int
    generation: int = 0
    names: pa.Table = dataclasses.field(default_factory=lambda: _NO_NAMES)
    clock: str = ""
    statistics: dict[str, FadingCounts] = dataclasses.field(default_factory=dict)
    borrowed: list[int] | None = None
    sides: list[SideTable] = dataclasses.field(default_factory=list)
    heads: list[Head] = dataclasses.field(default_factory=lambda: [CLICK])

    @functools.cached_property
    def layout(self) -> Layout:
        fields = self.fields
        return Layout(
            fields=tuple(field.name for field in fields if field.slots or field.is_vector),
            table_rows=max(self.table_rows, 1),
            scaled_widths=tuple(field.slots for field in fields if field.is_scaled),
            dense=tuple(field.name for field in fields if not (field.slots or field.is_vector)),
            candidates=tuple(field.candidate for field in fields if field.candidate),
            vectors=tuple((field.first_row, field.rows) for field in fields if field.is_vector),
            heads=len(self.heads),
        )

    @functools.cached_property
    def table(self) -> tf.lookup.experimental.DenseHashTable:
        with tf.init_scope():
            return lookup_table(self)

    @property
    def of_columns(self) -> list[Field]:
        return [field for field in self.fields if not field.is_derived]

    @property
    def derived(self) -> list[Field]:
        return [field for field in self.fields if field.is_derived]

    @property
    def statistic_names(self) -> list[str]:
        return list(dict.fromkeys(field.statistic for field in self.fields if field.statistic))

    def figure(self, statistic: str) -> Field:
        """One of the fields that read this statistic."""
        return next(field for field in self.fields if field.statistic == statistic)

    def set_statistics(self, statistics: dict[str, FadingCounts]) -> None:
        self.statistics = statistics
        vars(self).pop("table", None)

    def mute(self, field: Field) -> np.ndarray:
        """Has all of a field's ids share its rows. Returns the rows that were theirs."""
        rows = self.vocabularies.pop(field.vocabulary).admitted().rows
        shared = field.vocabulary
        self.fields = [f.but(vocabulary="") if f.vocabulary == shared else f for f in self.fields]
        self.names = self.names.filter(~np.isin(self.names["row"].to_numpy(), rows))
        vars(self).pop("table", None)
        return rows

    def columns_behind(self, field: Field) -> set[str]:
        if not field.is_derived:
            return set(field.columns)
        return set().union(*(self.columns_behind(self.field(name)) for name in field.sources))

    def without(self, columns: set[str]) -> Features:
        """Less the fields that read any of these columns. Their rows are then free."""
        fields = [field for field in self.fields if not self.columns_behind(field) & columns]
        for field in self.of_columns:
            if (
                field.reads_tokens
                and field.sources[0] not in columns
                and columns & {*field.sources}
            ):
                raise InputError(
                    f"The model reads {field.sources[0]!r} together with {field.sources[1]!r}. "
                    "Ignore both, or train afresh."
                )
        vocabularies = {field.vocabulary for field in fields}
        gone = [own.rows for name, own in self.vocabularies.items() if name not in vocabularies]
        is_gone = np.isin(self.names["row"].to_numpy(), np.concatenate([[], *gone]))
        statistics = {f.statistic for f in fields}
        return dataclasses.replace(
            self,
            fields=fields,
            vocabularies={n: own for n, own in self.vocabularies.items() if n in vocabularies},
            statistics={n: own for n, own in self.statistics.items() if n in statistics},
            names=self.names.filter(~is_gone),
        )

    def field(self, name: str) -> Field:
        return next(field for field in self.fields if field.name == name)

    def column(self, field: Field) -> Column:
        return next(column for column in self.columns if column.name == field.sources[0])

    def ids_of(self, name: str, rows: Rows) -> np.ndarray:
        """The first slot of a field."""
        return rows.ids[:, self.layout.slots_of(name).start]

    def request(self, block: Block) -> Request:
        values = {
            column.name: as_input(block.values[column.name], column) for column in self.columns
        }
        codes = np.stack([block.codes[name] for name in values], dtype=np.int32, casting="unsafe")
        return Request(self, values, tf.constant(codes))

    def encode(self, block: Block) -> Rows:
        with tf.device("CPU"):
            request = self.request(block)
            inputs = request.encode(self.fields)
        keys = np.asarray(request.past()[0]) if self.statistic_names else None
        return Rows(np.asarray(inputs["ids"]), np.asarray(inputs["values"]), block.labels, keys)

    def encode_each(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Rows]]:
        """Each block beside its rows, encoded on several threads."""
        _ = self.table  # Built once, before the threads need it.
        return map_ahead(lambda block: (block, self.encode(block)), blocks)

    def with_derived(self, rows: Rows) -> Rows:
        """The rows with the derived fields' ids made anew from the others'."""
        ids, first = rows.ids.copy(), self.layout.slots_of(self.derived[0].name).start
        request = Request(self, {}, tf.zeros([0, len(rows)], tf.int32))
        made = request.encode(self.derived, tf.constant(ids[:, :first]))["ids"]
        ids[:, : made.shape[1]] = made
        return rows.but(ids=ids)

    def with_ids_hidden(self, rows: Rows, share: float, random: np.random.Generator) -> Rows:
        """With this share of each column's single ids made to look unseen."""
        ids = rows.ids.copy()
        for field in self.of_columns:
            if field.vocabulary and not field.is_scaled:
                is_hidden = random.random(len(rows)) < share
                ids[is_hidden, self.layout.slots_of(field.name).start] = field.first_row
        return rows.but(ids=ids)

    def unseen(self, block: Block, rows: Rows) -> dict[str, np.ndarray]:
        """For each column with a vocabulary, the share of each row's ids that have no row."""
        shares = {}
        for field in reversed(self.of_columns):
            if field.vocabulary:
                slots, name = self.layout.slots_of(field.name), field.sources[0]
                scales = rows.values[:, slots] if field.is_scaled else np.ones((len(rows), 1))
                unseen = field.unseen(rows.ids[:, slots], scales).sum(axis=1) * ~block.missing(name)
                shares[name] = unseen / np.maximum(np.count_nonzero(scales, axis=1), 1)
        return shares

    def cut_shares(self, block: Block) -> dict[str, float]:
        """For each column of lists, the share of these rows' that are longer than it reads."""
        lists = {field.sources[0]: field for field in reversed(self.fields) if field.reads_tokens}
        return {
            name: block.labels.mean(
                field.cut(self.column(field), block.values[name])[block.codes[name]]
            )
            for name, field in lists.items()
        }

    def allocator(self) -> RowAllocator:
        """Hands out rows that these features don't use."""
        blocks = [field.first_row + np.arange(field.rows) for field in self.fields]
        own = [vocabulary.admitted().rows for vocabulary in self.vocabularies.values()]
        return RowAllocator(self.table_rows, blocks + own)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        keyed: list[Vocabulary | FadingCounts] = [
            *self.vocabularies.values(),
            *self.statistics.values(),
        ]
        arrays = {
            f"{position}.{name}": array
            for position, own in enumerate(keyed)
            for name, array in own.arrays().items()
        }
        save_arrays(folder / "vocabularies.npz", **arrays)
        described = {
            name: getattr(self, name)
            for name in (
                "columns",
                "fields",
                "table_rows",
                "generation",
                "clock",
                "borrowed",
                "heads",
            )
        }
        migrations.write(
            folder / "fields.json",
            described | {"vocabularies": [*self.vocabularies], "statistics": [*self.statistics]},
        )
        pq.write_table(self.names, folder / "names.parquet", use_dictionary=False)
        save_sides(self.sides, folder)

    @classmethod
    def load(cls, folder: Path, sides: list[SideTable] | None = None) -> Features:
        """Pass the `sides` if they have been read already."""
        saved = migrations.read(folder / "fields.json")
        arrays = saved.get("arrays") or load_arrays(folder / "vocabularies.npz")
        any_kind = functools.reduce(operator.or_, KINDS)
        places = itertools.count()

        def stored(kind: Any, names: list[str]) -> dict[str, Any]:
            parts = kind.empty().arrays()
            return {
                n: kind(**{p: arrays[f"{at}.{p}"] for p in parts})
                for n, at in zip(names, places, strict=False)
            }

        columns = msgspec.convert(saved["columns"], list[Column])
        return cls(
            columns,
            [msgspec.convert(field, any_kind) for field in saved["fields"]],
            stored(Vocabulary, saved["vocabularies"]),
            saved["table_rows"],
            saved["generation"],
            pq.read_table(folder / "names.parquet"),
            saved["clock"],
            stored(FadingCounts, saved["statistics"]),
            saved["borrowed"],
            sides or load_sides(columns, folder),
            msgspec.convert(saved["heads"], list[Head]),
        )

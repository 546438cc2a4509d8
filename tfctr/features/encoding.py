"""A fitted encoding: its fields and vocabularies, applied to blocks and kept on disk."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from tfctr.dataset.blocks import Block
from tfctr.dataset.rowstore import Rows
from tfctr.features.fields import Field, layout_of
from tfctr.features.graph import EncodingGraph
from tfctr.features.keys import as_tensor
from tfctr.features.vocabulary import RowAllocator, Vocabulary
from tfctr.io.arrays import load_arrays, save_arrays
from tfctr.io.prefetch import map_ahead
from tfctr.layout import Layout
from tfctr.schema import Column

_NO_NAMES = pa.schema({"row": pa.int32(), "value": pa.string()}).empty_table()


class _Description(msgspec.Struct):
    columns: list[Column]
    fields: list[Field]
    vocabularies: list[str]
    table_rows: int
    generation: int


@dataclasses.dataclass(eq=False)
class Encoding:
    """Everything that was fitted.

    Attributes:
        fields: In the order of a model's inputs.
        vocabularies: By field name, for the fields that have one.
        generation: How many warm starts lie behind it.
        names: The raw `value` of each `row` that belongs to one id.
    """

    columns: list[Column]
    fields: list[Field]
    vocabularies: dict[str, Vocabulary]
    table_rows: int
    generation: int = 0
    names: pa.Table = dataclasses.field(default_factory=lambda: _NO_NAMES)

    @functools.cached_property
    def layout(self) -> Layout:
        return layout_of(self.fields, self.table_rows)

    @functools.cached_property
    def graph(self) -> EncodingGraph:
        with tf.init_scope():
            return EncodingGraph(self.columns, self.fields, self.vocabularies)

    def encode(self, block: Block) -> Rows:
        """The block's `ids` and `values`, beside its targets."""
        values = {column.name: as_tensor(block.values[column.name]) for column in self.columns}
        codes = np.stack([block.codes[name] for name in values], dtype=np.int32, casting="unsafe")
        with tf.device("CPU"):
            inputs = self.graph(values, tf.constant(codes))
        return {name: np.asarray(tensor) for name, tensor in inputs.items()} | block.targets

    def encode_each(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Rows]]:
        """Each block beside its rows, encoded on several threads."""
        _ = self.graph  # Built once, before the threads need it.
        return map_ahead(lambda block: (block, self.encode(block)), blocks)

    def allocator(self) -> RowAllocator:
        """Hands out rows that this encoding doesn't use."""
        blocks = [field.first_row + np.arange(field.rows) for field in self.fields]
        own = [vocabulary.admitted().rows for vocabulary in self.vocabularies.values()]
        return RowAllocator(self.table_rows, blocks + own)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        description = _Description(
            self.columns, self.fields, list(self.vocabularies), self.table_rows, self.generation
        )
        arrays = {
            f"{position}.{name}": array
            for position, vocabulary in enumerate(self.vocabularies.values())
            for name, array in vocabulary.arrays().items()
        }
        save_arrays(folder / "vocabularies.npz", **arrays)
        (folder / "fields.json").write_bytes(msgspec.json.format(msgspec.json.encode(description)))
        pq.write_table(self.names, folder / "names.parquet", use_dictionary=False)

    @classmethod
    def load(cls, folder: Path) -> "Encoding":
        saved = msgspec.json.decode((folder / "fields.json").read_bytes(), type=_Description)
        arrays = load_arrays(folder / "vocabularies.npz")
        vocabularies = {
            field: Vocabulary(**{n: arrays[f"{position}.{n}"] for n in Vocabulary.empty().arrays()})
            for position, field in enumerate(saved.vocabularies)
        }
        names = pq.read_table(folder / "names.parquet")
        return cls(
            saved.columns, saved.fields, vocabularies, saved.table_rows, saved.generation, names
        )

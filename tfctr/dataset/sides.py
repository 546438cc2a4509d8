"""Side tables: columns that a log's rows get by a key, such as an ad's category by its id."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfctr.dataset.blocks import Block, Values
from tfctr.dataset.labels import NO_LABELS, Labels
from tfctr.io.cells import Batch
from tfctr.schema import Column


@dataclasses.dataclass(frozen=True, eq=False)
class SideTable:
    """A table in served types. Its last row has no key and no values, and stands for all others."""

    key: Column
    rows: Block

    @property
    def names(self) -> list[str]:
        """Of the columns that it adds."""
        return [name for name in self.rows.values if name != self.key.name]

    @functools.cached_property
    def _index(self) -> pd.Index:
        return pd.Index(key_hashes(self.rows, self.key)[:-1])

    def lacks(self, block: Block) -> np.ndarray:
        """Which of these rows have a key that the table does not."""
        return self._positions(block) < 0

    def _positions(self, block: Block) -> np.ndarray:
        return self._index.get_indexer(key_hashes(block, self.key))

    def joined_to(self, block: Block, names: Sequence[str]) -> Block:
        """The block with these columns. A cell that it holds itself stays, unless it is missing."""
        stored = self.rows.only(names).take(self._positions(block))
        values, codes = block.values | stored.values, block.codes | stored.codes
        for name in filter(block.values.__contains__, names):
            both = Block.join([block.only([name]), stored.only([name])])
            own, others = np.split(both.codes[name], 2)
            values[name], codes[name] = (
                both.values[name],
                np.where(block.missing(name), others, own),
            )
        return Block(values, codes, block.labels)

    def only(self, columns: Sequence[Column]) -> SideTable | None:
        """With these columns alone, and its key as they have it; None if it would add none."""
        kept = {column.name: column for column in columns if column.name in self.rows.values}
        if kept.keys() <= {self.key.name}:
            return None
        return SideTable(kept[self.key.name], self.rows.only(list(kept)))

    def digest(self) -> str:
        parts = (
            key_hashes(self.rows, Column(n, "categorical", "string")) for n in self.rows.values
        )
        return hashlib.sha256(b"".join(map(np.ndarray.tobytes, parts))).hexdigest()


def block_of(
    batch: Batch, columns: Sequence[Column], sides: Sequence[SideTable], labels: Labels = NO_LABELS
) -> Block:
    """These columns of a batch, some of which may come from side tables."""
    block = Block.of(batch, [c for c in columns if c.name in batch.cells], labels)
    names = [column.name for column in columns]
    for side in sides:
        if wanted := [name for name in side.names if name in names]:
            block = side.joined_to(block, wanted)
    return block.having(columns)


def save_sides(sides: Sequence[SideTable], folder: Path) -> None:
    for number, side in enumerate(sides):
        pq.write_table(side.rows.to_table(), folder / f"side-{number}.parquet")


def load_sides(columns: Sequence[Column], folder: Path) -> list[SideTable]:
    sides: list[SideTable] = []
    by_name, left = {c.name: c for c in columns}, {c.name for c in columns if c.key}
    while left:
        rows = Block.of_table(pq.read_table(folder / f"side-{len(sides)}.parquet"))
        key = next(by_name[by_name[name].key] for name in reversed(rows.values) if name in left)
        sides.append(SideTable(key, rows))
        left -= set(sides[-1].names)
    return sides


def key_hashes(block: Block, key: Column) -> np.ndarray:
    """Equal where the graph takes two cells for one id."""
    values: Values = block.values[key.name]
    if key.whole and key.dtype == "string":
        values = pc.replace_substring_regex(values, r"^(-?\d+)\.0$", r"\1")
    return pd.util.hash_array(np.asarray(values), categorize=False)[block.codes[key.name]]

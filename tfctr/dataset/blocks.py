"""Rows in the form that the served model takes, with their labels beside them."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.columns import outcomes
from tfctr.columns import values as cell_values
from tfctr.columns.names import is_named_as_rate
from tfctr.config import Config
from tfctr.dataset.aligned import joined
from tfctr.dataset.labels import NO_LABELS, Labels
from tfctr.io.canonical import repeated
from tfctr.io.cells import Batch, Cells, narrowed
from tfctr.schema import Column

type Values = pa.Array | np.ndarray


@dataclasses.dataclass(frozen=True)
class Block:
    """Some rows.

    Attributes:
        values: For each column, its distinct values as strings, float64 numbers or packed vectors.
        codes: For each column, each row's position in `values`.
    """

    values: dict[str, Values]
    codes: dict[str, np.ndarray]
    labels: Labels = NO_LABELS

    @classmethod
    def of(cls, batch: Batch, columns: Sequence[Column], labels: Labels = NO_LABELS) -> Block:
        return cls(
            {column.name: cell_values.serving_values(batch, column) for column in columns},
            {column.name: batch.cells[column.name].codes for column in columns},
            labels,
        )

    def __len__(self) -> int:
        return len(next(iter(self.codes.values())))

    def numbers(self, name: str) -> np.ndarray:
        """A float64 column, row by row."""
        return self.values[name][self.codes[name]]

    def take(self, rows: np.ndarray) -> Block:
        """The rows at these positions, with only the values that they use."""
        values, codes = {}, {}
        for name, distinct in self.values.items():
            chosen = self.codes[name][rows]
            # Counting is quicker than sorting, unless the rows are a few of very many.
            if len(distinct) > 16 * len(rows):
                used, places = np.unique(chosen, return_inverse=True)
            else:
                is_used = np.bincount(chosen, minlength=len(distinct)) > 0
                used, places = np.flatnonzero(is_used), (np.cumsum(is_used) - 1).take(chosen)
            values[name], codes[name] = distinct.take(used), narrowed(places, len(used))
        return Block(values, codes, self.labels.take(rows))

    def where(self, mask: np.ndarray) -> Block:
        return self.take(np.flatnonzero(mask))

    def with_labels(self, labels: Labels) -> Block:
        return dataclasses.replace(self, labels=labels)

    def missing(self, name: str) -> np.ndarray:
        """Which rows have no value in this column."""
        return is_missing(self.values[name])[self.codes[name]]

    def only(self, names: Sequence[str]) -> Block:
        values, codes = {n: self.values[n] for n in names}, {n: self.codes[n] for n in names}
        return Block(values, codes, self.labels)

    def having(self, columns: Sequence[Column]) -> Block:
        """With these columns alone. Those that it lacks are missing in every row."""
        absent = [column for column in columns if column.name not in self.values]
        blank = Block.of_missing(absent, len(self)) if absent else self
        both = Block(blank.values | self.values, blank.codes | self.codes, self.labels)
        return both.only([column.name for column in columns])

    @classmethod
    def of_missing(cls, columns: Sequence[Column], rows: int) -> Block:
        cells = {column.name: repeated("", rows) for column in columns}
        return cls.of(Batch(cells, "", np.zeros(rows, int)), columns)

    @classmethod
    def join(cls, blocks: Sequence[Block]) -> Block:
        """One block, in which no value stands twice."""
        values, codes = {}, {}
        for name in blocks[0].values:
            parts = [pa.array(block.values[name]) for block in blocks]
            values[name], merged = _distinct(pa.concat_arrays(parts))
            starts = np.cumsum([0, *map(len, parts)])
            codes[name] = np.concatenate(
                [merged[start:][b.codes[name]] for start, b in zip(starts, blocks, strict=False)]
            )
        return cls(values, codes, joined([block.labels for block in blocks]))

    def to_table(self) -> pa.Table:
        inputs = {f"input/{n}": pa.array(v).take(self.codes[n]) for n, v in self.values.items()}
        labels = {
            name: own
            if own.ndim == 1
            else pa.FixedSizeListArray.from_arrays(own.ravel(), own.shape[1])
            for name, own in self.labels.arrays().items()
        }
        return pa.table(inputs | labels)

    @classmethod
    def of_table(cls, table: pa.Table) -> Block:
        values, codes, labels = {}, {}, {}
        for key, column in zip(table.column_names, table.columns, strict=True):
            if (name := key.removeprefix("input/")) != key:
                values[name], codes[name] = _distinct(column.combine_chunks())
            elif pa.types.is_fixed_size_list(column.type):
                labels[key] = pc.list_flatten(column).to_numpy().reshape(len(column), -1)
            else:
                labels[key] = column.to_numpy()
        return cls(values, codes, Labels(**labels) if labels else NO_LABELS)


def _distinct(array: pa.Array) -> tuple[Values, np.ndarray]:
    encoded = array.dictionary_encode()
    distinct = encoded.dictionary
    is_number = pa.types.is_floating(distinct.type)
    codes = narrowed(encoded.indices.to_numpy(), len(distinct))
    return distinct.to_numpy() if is_number else distinct, codes


def some_of(values: Values, most: int) -> Values:
    """At even steps."""
    return values[:: len(values) // most + 1]


def determines(distinct_pairs: int, distinct_firsts: int) -> bool:
    """Whether nearly every id of one column comes with a single id of another."""
    return distinct_pairs < 1.05 * distinct_firsts


def is_missing(values: Values) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return np.isnan(values)
    return pc.binary_length(values).to_numpy() == 0


def id_text(cells: Cells) -> pa.StringArray:
    """The distinct cells of a group or position column, in which `7.0` is `7`."""
    return pc.replace_substring_regex(cells.values, r"^(-?\d+)\.0$", r"\1")


def read_labels(
    batch: Batch, config: Config, positions: Sequence[str] = (), as_rates: bool = False
) -> Labels:
    """Clicks, and whichever of the other columns in `Labels` the batch holds.

    Args:
        as_rates: Other batches have shown that the labels are rates, and not counts.
    """
    first, impressions, weights = config.labels[0], None, np.ones(len(batch))
    if config.impressions in batch.cells:
        weights = outcomes.amounts(batch, config.impressions, "a number of impressions")
        impressions = weights.astype(np.float32)
        as_rates = as_rates or is_named_as_rate(first) or outcomes.are_rates(batch, first)

    def label(name: str) -> np.ndarray:
        if name not in batch.cells:
            return np.full(len(batch), np.nan, np.float32)
        if impressions is None:
            return outcomes.binary_labels(batch, name, name != first)
        # Platforms credit fractions of a conversion, so those don't make a rate of its count.
        is_rate = is_named_as_rate(name) or (
            as_rates and (name == first or outcomes.are_rates(batch, name))
        )
        return outcomes.shares_of(batch, name, weights, is_rate, name != first)

    clicks, *others = map(label, config.labels)
    if config.weight in batch.cells:
        weights = weights * outcomes.amounts(batch, config.weight, "a weight")
    further = np.stack(others, axis=1) if others else None
    labels = Labels(clicks, weights.astype(np.float32), impressions=impressions, further=further)
    if config.group in batch.cells:
        cells = batch.cells[config.group]
        hashes = pd.util.hash_array(id_text(cells).to_numpy(zero_copy_only=False), categorize=False)
        labels = labels.but(groups=hashes[cells.codes])
    if config.position in batch.cells and positions:
        cells = batch.cells[config.position]
        numbers = pc.index_in(id_text(cells), pa.array(positions, pa.string())).fill_null(0)
        labels = labels.but(positions=numbers.to_numpy()[cells.codes])
    return labels

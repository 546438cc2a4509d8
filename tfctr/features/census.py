"""One pass over the training rows that counts every id."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from tfctr.columns.values import MISFIT
from tfctr.config import Config
from tfctr.dataset.blocks import Block, is_missing
from tfctr.dataset.counting import Counts, KeyCounter, most_frequent
from tfctr.dataset.scratch import Scratch
from tfctr.dataset.seen import SeenRows
from tfctr.features import keys as id_ops
from tfctr.io.prefetch import map_ahead
from tfctr.schema import Column

LIST_KINDS = ("multi", "weighted")


@dataclasses.dataclass(frozen=True)
class Census:
    """What the training rows hold.

    Attributes:
        counts: For each column of ids or lists, its keys and how often each came.
        widths: For each column of lists, the longest one, up to `max_tokens`.
        scales: For each column of lists, the largest value of a token, and at least 1.
        missing: For each column, the share of rows without a value.
        seen: The rows themselves.
    """

    counts: dict[str, Counts]
    widths: dict[str, int]
    scales: dict[str, float]
    missing: dict[str, float]
    seen: SeenRows


def take_census(
    blocks: Iterable[Block],
    rows: int,
    columns: Sequence[Column],
    config: Config,
    known: Mapping[str, np.ndarray],
) -> Census:
    """Counts the ids of `rows` rows. Of those not `known`, the rarest may be left out."""
    scratch = Scratch(config.cache_dir)
    counted = [c.name for c in columns if c.kind in ("categorical", *LIST_KINDS)]
    counters = {name: KeyCounter(scratch) for name in counted if name not in config.hash}
    census = Census({}, {}, {}, {column.name: 0.0 for column in columns}, SeenRows.for_rows(rows))

    def tallied(block: Block) -> tuple[Block, dict[str, Counts], np.ndarray]:
        keys = value_keys(block, columns)
        tallies = {
            name: (own, np.bincount(block.codes[name], minlength=len(own)))
            for name, own in keys.items()
        }
        return block, tallies, row_hashes(block, keys)

    for block, tallies, hashes in map_ahead(tallied, blocks):
        census.seen.add(hashes)
        for column in columns:
            name, values = column.name, block.values[column.name]
            ids, counts = tallies[name]
            census.missing[name] += float(counts[is_missing(values)].sum() / rows)
            if column.kind in LIST_KINDS:
                ids, counts = _count_tokens(census, column, values, counts, config.max_tokens)
            elif column.dtype == "float64":
                counts[values == MISFIT] = 0
            if column.ignored_bits:
                ids = id_ops.id_keys(id_ops.as_tensor(values), False, column.ignored_bits).numpy()
            if name in counters:
                counters[name].add(ids, counts)
    census.counts.update(most_frequent(counters, config.max_ids * 3 // 2, known))
    return census


def _count_tokens(
    census: Census, column: Column, lists: np.ndarray, counts: np.ndarray, max_tokens: int
) -> Counts:
    lists, counts = lists.take(np.flatnonzero(counts)), counts[counts > 0]
    longest = pc.max(pc.count_substring(lists, column.separator or " ")).as_py() + 1
    width = min(longest, max_tokens)
    tokens, places, values = id_ops.split_lists(id_ops.as_tensor(lists), column, width)
    owners, slots = np.nonzero(values)
    name = column.name
    census.widths[name] = max(census.widths.get(name, 1), int(slots.max(initial=0)) + 1)
    census.scales[name] = max(census.scales.get(name, 1.0), float(np.abs(values).max()))
    keys = id_ops.id_keys(tokens, column.whole).numpy()
    return keys[places.numpy()[owners, slots]], counts[owners]


def value_keys(block: Block, columns: Sequence[Column]) -> dict[str, np.ndarray]:
    """The key of each distinct value, taking a list or a quantity as one id."""
    return {
        column.name: id_ops.id_keys(
            id_ops.as_tensor(block.values[column.name]), column.whole
        ).numpy()
        for column in columns
    }


def hashes_of(block: Block, columns: Sequence[Column]) -> np.ndarray:
    return row_hashes(block, value_keys(block, columns))


def row_hashes(block: Block, keys: Mapping[str, np.ndarray]) -> np.ndarray:
    """A number for each row that depends on its inputs alone."""
    hashes = np.zeros(len(block), np.int64)
    for name, distinct in keys.items():
        hashes += (distinct * (id_ops.salt(name) | 1)).take(block.codes[name])
    return hashes.view(np.uint64)

"""One pass over the training rows that counts every id."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tfctr.config import Config
from tfctr.dataset.blocks import Block, is_missing
from tfctr.dataset.counting import Counts, KeyCounter, most_frequent
from tfctr.dataset.scratch import Scratch
from tfctr.dataset.seen import SeenRows
from tfctr.features.field import Tally
from tfctr.features.fitted import Features
from tfctr.features.keys import as_tensor, id_keys, salt
from tfctr.io.prefetch import map_ahead
from tfctr.schema import Column
from tfctr.team import ALONE, Team


@dataclasses.dataclass(frozen=True)
class Census:
    """What the training rows hold.

    Attributes:
        counts: For each vocabulary, its keys and how often each came.
        slots: For each field with ids, the most that a row holds.
        missing: For each column, the share of rows without a value.
        seen: The rows themselves.
    """

    counts: dict[str, Counts]
    slots: dict[str, int]
    missing: dict[str, float]
    seen: SeenRows


def take_census(
    blocks: Iterable[Block], rows: int, features: Features, config: Config, team: Team = ALONE
) -> Census:
    """Counts the ids of the team's `rows` rows. Of the new ones, the rarest may be left out."""
    scratch, columns, fields = Scratch(config.cache_dir), features.columns, features.of_columns
    counters = {field.vocabulary: KeyCounter(scratch) for field in fields if field.vocabulary}
    census = Census({}, {}, {column.name: 0.0 for column in columns}, SeenRows.for_rows(rows))

    def tallied(block: Block) -> tuple[list[Tally | None], dict[str, int], np.ndarray]:
        keys = _value_keys(block, columns)
        counts = {n: np.bincount(block.codes[n], minlength=len(own)) for n, own in keys.items()}
        tallies = [
            field.tally(column, block.values[column.name], keys[column.name], counts[column.name])
            for field, column in zip(fields, map(features.column, fields), strict=True)
        ]
        missing = {name: own[is_missing(block.values[name])].sum() for name, own in counts.items()}
        return (
            tallies,
            missing,
            _row_hashes(block, {c.name: keys[c.name] for c in columns if not c.key}),
        )

    for tallies, empty, hashes in map_ahead(tallied, blocks):
        census.seen.add(hashes)
        for name, count in empty.items():
            census.missing[name] += float(count / rows)
        for field, tally in zip(fields, tallies, strict=True):
            if tally:
                census.slots[field.name] = max(int(tally.slots), census.slots.get(field.name, 1))
            if tally and field.vocabulary:
                counters[field.vocabulary].add(*tally.counts)
    team.combine(census.seen.filters[0], np.bitwise_or)
    missing, slots = zip(*team.gather((census.missing, census.slots)), strict=True)
    census.missing.update({name: sum(own[name] for own in missing) for name in census.missing})
    census.slots.update(
        {name: max(own.get(name, 1) for own in slots) for name in set().union(*slots)}
    )
    known = {name: vocabulary.keys for name, vocabulary in features.vocabularies.items()}
    census.counts.update(most_frequent(counters, config.max_ids * 3 // 2, known, team))
    return census


def hashes_of(block: Block, columns: Sequence[Column]) -> np.ndarray:
    """A number for each row that depends on its own inputs alone, as a side table may change."""
    return _row_hashes(block, _value_keys(block, [c for c in columns if not c.key]))


def _value_keys(block: Block, columns: Sequence[Column]) -> dict[str, np.ndarray]:
    """The key of each distinct value, taking a list or a quantity as one id."""
    return {c.name: id_keys(as_tensor(block.values[c.name]), c.whole).numpy() for c in columns}


def _row_hashes(block: Block, keys: Mapping[str, np.ndarray]) -> np.ndarray:
    hashes = np.zeros(len(block), np.int64)
    for name, distinct in keys.items():
        hashes += (distinct * (salt(name) | 1)).take(block.codes[name])
    return hashes.view(np.uint64)

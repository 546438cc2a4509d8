"""Fits features to training rows, or lets fitted ones follow a new day's ids.

The columns' own fields come first. The derived ones' vocabularies are then fitted to encoded rows.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.dataset.blocks import Block, Values
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.counting import Counts, KeyCounter, most_frequent
from tfctr.dataset.rows import Rows
from tfctr.dataset.rowstore import RowStore
from tfctr.dataset.scratch import Scratch
from tfctr.features.census import Census
from tfctr.features.field import Draft, Field
from tfctr.features.fitted import KINDS, Features
from tfctr.features.vocabulary import (
    WAITING,
    RowAllocator,
    Vocabulary,
    due_for_rows,
    with_bounded_waiting,
)
from tfctr.recipe import Recipe
from tfctr.team import ALONE, Team


def draft_features(log: ClickLog, recipe: Recipe, shares_rows: bool = True) -> Features:
    """The fields that the sample calls for. They have no rows of the table yet."""
    inputs = log.inputs
    draft = Draft(inputs, log.sample, recipe, shares_rows=shares_rows)
    for kind in KINDS:
        for field in kind.fit(draft):
            draft.fields.append(field)
    clock = inputs.clock.name if inputs.clock else ""
    return Features(
        inputs.columns, draft.fields, {}, 0, clock=clock, sides=log.sides, heads=inputs.heads
    )


def added_fields(log: ClickLog, recipe: Recipe, earlier: Features) -> list[Field]:
    """For the inputs that are new. Each will have rows of its own, which can start at 0."""
    new = set(log.inputs.names) - {column.name for column in earlier.columns}
    if not new:
        return []
    draft = draft_features(log, recipe.updated(cross=(), rates=()), shares_rows=False)
    return [field for field in draft.fields if field.sources[0] in new]


def fit_columns(
    draft: Features, census: Census, recipe: Recipe, allocator: RowAllocator | None = None
) -> Features:
    fields = [field.sized(census.slots.get(field.name, 1)) for field in draft.fields]
    return _admit(
        dataclasses.replace(draft, fields=[]),
        fields,
        census.counts,
        allocator or RowAllocator(),
        recipe,
    )


def follow_columns(
    earlier: Features,
    days: int,
    census: Census,
    allocator: RowAllocator,
    recipe: Recipe,
    added: Sequence[Field] = (),
) -> Features:
    """The features so many days on: stale ids leave, new ones enter, and lists grow wider."""
    # A user's own model may have weights for each slot.
    needed = {} if recipe.model == "custom" else census.slots
    fields = [field.sized(max(field.slots, needed.get(field.name, 0))) for field in earlier.fields]
    later = dataclasses.replace(earlier, fields=fields, generation=earlier.generation + days)
    added = [field.sized(census.slots.get(field.name, 1)) for field in added]
    grown = _admit(later, added, census.counts, allocator, recipe)
    if added:
        grown.fields.sort(key=lambda field: KINDS.index(type(field)))
    for field in grown.derived:
        name = field.vocabulary
        grown.vocabularies[name] = field.follow(grown.vocabularies[name], allocator)
    stale = pc.is_in(grown.names["row"], pa.array(allocator.freed))
    return dataclasses.replace(grown, names=grown.names.filter(pc.invert(stale)))


def fit_derived(
    features: Features, store: RowStore, allocator: RowAllocator, recipe: Recipe
) -> Features:
    """Brings the derived fields' vocabularies up to date with these encoded rows."""
    scratch = Scratch(recipe.cache_dir)
    counters = {field.vocabulary: KeyCounter(scratch) for field in features.derived}
    for rows in store if counters else ():
        for field in features.derived:
            keys = field.wanted_keys(features, rows)
            counters[field.vocabulary].add(keys, np.ones(len(keys), np.int64))
    known = {name: vocabulary.keys for name, vocabulary in features.vocabularies.items()}
    counts = most_frequent(counters, recipe.max_ids, known, store.team)
    return _admit(features, [], counts, allocator, recipe)


def _admit(
    features: Features,
    new_fields: Sequence[Field],
    counts: Mapping[str, Counts],
    allocator: RowAllocator,
    recipe: Recipe,
) -> Features:
    """Gives the new fields their rows, and brings the vocabularies that were counted up to date."""
    counted = {}
    for name, today in counts.items():
        vocabulary = features.vocabularies.get(name, Vocabulary.empty())
        vocabulary = vocabulary.counted(today, features.generation)
        stale = vocabulary.last_seen <= features.generation - recipe.evict_after
        allocator.release(vocabulary.rows[stale & (vocabulary.rows != WAITING)])
        counted[name] = vocabulary.where(~stale) if stale.any() else vocabulary
    others = {name: v for name, v in features.vocabularies.items() if name not in counted}
    room = recipe.max_ids - sum(vocabulary.size for vocabulary in others.values())
    due = due_for_rows(counted, recipe.min_count, room)

    fields = list(features.fields)
    owners = {field.vocabulary: field for field in fields if field.vocabulary}
    for field in new_fields:
        if owner := owners.get(field.vocabulary):
            fields.append(field.but(first_row=owner.first_row, rows=owner.rows))
            continue
        if field.vocabulary in counted:
            # Ids that the cap turns away share hashed rows, at most a tenth as many as the cap.
            frequent = np.count_nonzero(counted[field.vocabulary].counts >= recipe.min_count)
            turned_away, most = int(frequent) - len(due[field.vocabulary]), recipe.max_ids // 10
            field = field.but(rows=max(min(turned_away // 4, most // len(counted)), 1))
        fields.append(field.but(first_row=allocator.block(field.rows)))
        owners |= {field.vocabulary: fields[-1]} if field.vocabulary else {}
    for name, vocabulary in counted.items():
        field, entering = owners[name], due[name]
        shared = field.first_row + field.lookup_keys(vocabulary.keys[entering]) % field.rows
        vocabulary.rows[entering] = allocator.succeed(shared)
    return dataclasses.replace(
        features,
        fields=fields,
        vocabularies=others | with_bounded_waiting(counted, recipe.max_ids // 2),
        table_rows=allocator.table_rows,
    )


def encode_and_name(
    features: Features, blocks: Iterable[Block], team: Team = ALONE
) -> Iterator[Rows]:
    """Encodes training rows, and notes in `features.names` the value behind each new row."""
    unnamed = np.zeros(features.layout.table_rows, bool)
    for vocabulary in features.vocabularies.values():
        unnamed[vocabulary.admitted().rows] = True
    unnamed[features.names["row"].to_numpy()] = False
    names, fields = (
        [features.names.slice(0, 0)],
        [field for field in features.of_columns if field.vocabulary],
    )
    for block, rows in features.encode_each(blocks):
        for field in fields:
            ids, column = rows.ids[:, features.layout.slots_of(field.name)], features.column(field)
            row_of, slot_of = np.nonzero(unnamed.take(ids))
            if len(row_of):
                new = ids[row_of, slot_of]
                first = np.flatnonzero(~pd.Index(new).duplicated())
                unnamed[new[first]] = False
                values = block.values[column.name].take(block.codes[column.name][row_of[first]])
                raw = _as_text(field.ids_at(column, values, slot_of[first]))
                names.append(pa.table({"row": new[first], "value": raw}))
        yield rows
    found = pa.concat_tables([features.names, *team.gather(pa.concat_tables(names))])
    features.names = found.filter(~pd.Index(found["row"].to_numpy()).duplicated())


def _as_text(values: Values) -> pa.StringArray:
    if isinstance(values, np.ndarray) and values.dtype == np.float64:
        return pa.array(values, from_pandas=True).cast(pa.string()).fill_null("")
    return pa.array(values).cast(pa.string())

"""Fits an encoder to training rows, or lets a fitted one follow a new day's ids."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.config import Config
from tfctr.dataset.blocks import Block, Values
from tfctr.dataset.counting import Counts
from tfctr.dataset.rowstore import Rows
from tfctr.features import keys as id_ops
from tfctr.features.census import LIST_KINDS, Census
from tfctr.features.encoding import Encoding
from tfctr.features.fields import PAIRED, Field, in_input_order
from tfctr.features.graph import id_form, lookup_keys
from tfctr.features.numeric import numeric_fields, time_fields
from tfctr.features.vocabulary import (
    WAITING,
    RowAllocator,
    Vocabulary,
    due_for_rows,
    with_bounded_waiting,
)
from tfctr.layers.sparse import take
from tfctr.schema import Column

PLAIN_FEATURES = {"min_count": 2, "numeric_encoding": "bucket", "buckets": 16, "day_field": False}


def fit_columns(
    columns: Sequence[Column], census: Census, sample: Block, config: Config
) -> Encoding:
    """The fields of single columns. Numbers are fitted to the sample, ids to the census."""
    config = config.filled(PLAIN_FEATURES)
    assert config.numeric_encoding and config.buckets
    fields: list[Field] = []
    taken = [column.name for column in columns]
    for column in sorted(columns, key=id_form):
        name, rows = column.name, config.hash.get(column.name, 1)
        if column.kind == "categorical":
            fields.append(Field(name, "id", (name,), rows=rows))
        elif column.kind in LIST_KINDS:
            width, scale = census.widths[name], census.scales[name]
            fields.append(Field(name, "list", (name,), rows=rows, width=width, scale=scale))
        elif column.kind == "time":
            fields += time_fields(name, sample.numbers(name), bool(config.day_field), taken)
        else:
            numbers = sample.numbers(name)
            fields += numeric_fields(name, numbers, config.numeric_encoding, config.buckets, taken)
    empty = Encoding(list(columns), [], {}, 0)
    return admit_ids(empty, in_input_order(fields), census.counts, RowAllocator(), config)


def follow_columns(
    earlier: Encoding, census: Census, allocator: RowAllocator, config: Config
) -> Encoding:
    """The next generation of the single columns' fields: stale ids leave and new ones enter."""
    fields = [field for field in earlier.fields if field.encoding not in PAIRED]
    vocabularies = {name: earlier.vocabularies[name] for name in census.counts}
    kept = dataclasses.replace(
        earlier, fields=fields, vocabularies=vocabularies, generation=earlier.generation + 1
    )
    grown = admit_ids(kept, [], census.counts, allocator, config)
    stale = pc.is_in(grown.names["row"], pa.array(allocator.freed))
    return dataclasses.replace(grown, names=grown.names.filter(pc.invert(stale)))


def admit_ids(
    encoding: Encoding,
    new_fields: Sequence[Field],
    counts: Mapping[str, Counts],
    allocator: RowAllocator,
    config: Config,
) -> Encoding:
    """Adds the fields, and brings the vocabularies that were counted up to date."""
    assert config.min_count
    counted = {}
    for name, today in counts.items():
        vocabulary = encoding.vocabularies.get(name, Vocabulary.empty())
        vocabulary = vocabulary.counted(today, encoding.generation)
        stale = vocabulary.last_seen <= encoding.generation - config.evict_after
        allocator.release(vocabulary.rows[stale & (vocabulary.rows != WAITING)])
        counted[name] = vocabulary.where(~stale) if stale.any() else vocabulary
    others = {name: v for name, v in encoding.vocabularies.items() if name not in counted}
    room = config.max_ids - sum(vocabulary.size for vocabulary in others.values())
    due = due_for_rows(counted, config.min_count, room)

    fields = list(encoding.fields)
    for field in new_fields:
        rows = field.rows
        # A pair's key changes as its ids are admitted, so a cross has one shared row.
        if field.name in counted and field.encoding != "cross":
            # Ids that the cap turns away share hashed rows, at most a tenth as many as the cap.
            frequent = np.count_nonzero(counted[field.name].counts >= config.min_count)
            most = config.max_ids // (10 * len(counted))
            rows = max(min(int(frequent - len(due[field.name])) // 4, most), 1)
        fields.append(msgspec.structs.replace(field, first_row=allocator.block(rows), rows=rows))
    for field in fields:
        if field.name in counted:
            vocabulary, entering = counted[field.name], due[field.name]
            shared = field.first_row + lookup_keys(field, vocabulary.keys[entering]) % field.rows
            vocabulary.rows[entering] = allocator.succeed(shared)
    return dataclasses.replace(
        encoding,
        fields=fields,
        vocabularies=others | with_bounded_waiting(counted, config.max_ids // 2),
        table_rows=allocator.table_rows,
    )


def encode_and_name(encoding: Encoding, blocks: Iterable[Block]) -> Iterator[Rows]:
    """Encodes training rows, and notes in `encoding.names` the value behind each new row."""
    unnamed = np.zeros(encoding.layout.table_rows, bool)
    for vocabulary in encoding.vocabularies.values():
        unnamed[vocabulary.admitted().rows] = True
    unnamed[encoding.names["row"].to_numpy()] = False
    columns = {column.name: column for column in encoding.columns}
    names = [encoding.names]
    for block, rows in encoding.encode_each(blocks):
        for field in encoding.fields:
            if field.name not in encoding.vocabularies:
                continue
            ids = rows["ids"][:, encoding.layout.slots_of(field.name)]
            row_of, slot_of = np.nonzero(unnamed.take(ids))
            if not len(row_of):
                continue
            new = ids[row_of, slot_of]
            first = np.flatnonzero(~pd.Index(new).duplicated())
            found, codes = new[first], block.codes[field.name][row_of[first]]
            unnamed[found] = False
            values = block.values[field.name]
            if field.encoding == "list":
                values = _tokens_at(values, codes, slot_of[first], columns[field.name], field.width)
            else:
                values = values.take(codes)
            names.append(pa.table({"row": found, "value": _as_text(values)}))
        yield rows
    encoding.names = pa.concat_tables(names)


def _tokens_at(
    lists: Values, codes: np.ndarray, slots: np.ndarray, column: Column, width: int
) -> np.ndarray:
    owners, needed = pd.factorize(codes)
    tokens, places, _ = id_ops.split_lists(id_ops.as_tensor(lists.take(needed)), column, width)
    return take(tokens, places.numpy()[owners, slots]).numpy()


def _as_text(values: np.ndarray) -> pa.StringArray:
    if isinstance(values, np.ndarray) and values.dtype == np.float64:
        return pa.array(values, from_pandas=True).cast(pa.string()).fill_null("")
    return pa.array(values).cast(pa.string())

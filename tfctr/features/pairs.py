"""Fields made from other fields' rows: crosses, and out-of-fold click rates."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

from tfctr.config import Config
from tfctr.dataset.counting import Counts, KeyCounter, most_frequent
from tfctr.dataset.partition import FOLDS
from tfctr.dataset.rowstore import Rows, RowStore
from tfctr.dataset.scratch import Scratch
from tfctr.errors import InputError
from tfctr.features.encoding import Encoding
from tfctr.features.fields import PAIRED, Field, unused_name
from tfctr.features.fitting import admit_ids
from tfctr.features.vocabulary import (
    RowAllocator,
    Vocabulary,
    pack_pairs,
    unpack_pairs,
    with_bounded_waiting,
)
from tfctr.layout import Layout
from tfctr.metrics import logit, sigmoid

_MAX_RATE_KEYS = 2_000_000
_PRIOR_ROWS = 2.0
_COUNT_EDGES = np.array([1, 3, 10, 50])
_LIFT_EDGES = np.array([-3, -2, -1.4, -0.9, -0.5, -0.2, 0, 0.2, 0.5, 0.9, 1.4, 2, 3])
RATE_BUCKETS = 1 + (len(_COUNT_EDGES) + 1) * (len(_LIFT_EDGES) + 1)


def rate_buckets(counts: np.ndarray, clicks: np.ndarray, center: float) -> np.ndarray:
    """0 for a key never seen; otherwise by how often it was seen, and how often clicked."""
    prior = sigmoid(np.array(center))
    strength = _PRIOR_ROWS / min(2 * prior, 1)
    lift = logit((clicks + strength * prior) / (counts + strength)) - center
    row = np.searchsorted(_COUNT_EDGES, counts) * (len(_LIFT_EDGES) + 1)
    return np.where(counts > 0, 1 + row + np.searchsorted(_LIFT_EDGES, lift), 0).astype(np.uint8)


def joinable_fields(encoding: Encoding) -> list[str]:
    return [field.name for field in encoding.fields if field.encoding in ("id", "bucket")]


def joint_keys(layout: Layout, sources: Sequence[str], ids: np.ndarray) -> np.ndarray:
    first, second = (ids[:, layout.slots_of(sources[end]).start] for end in (0, -1))
    return pack_pairs(first, second)


def add_pairs(
    encoding: Encoding, store: RowStore, config: Config
) -> tuple[Encoding, Iterable[Rows]]:
    """Adds the crosses and rates that the settings name. Also returns the training rows."""
    wanted: list[tuple[str, tuple[str, ...]]] = [("cross", pair) for pair in config.cross or ()]
    wanted += [("rate", sources) for sources in config.rates or ()]
    fields: list[Field] = []
    for kind, sources in dict.fromkeys(wanted):
        sources = tuple(_find_field(encoding, name) for name in sources)
        name = ":".join(sources) if kind == "cross" else f"rate({':'.join(sources)})"
        name = unused_name(name, [field.name for field in (*encoding.fields, *fields)])
        if kind == "cross":
            fields.append(Field(name, "cross", sources))
        else:
            center = float(logit(sum(rows["labels"].sum() for rows in store) / store.rows))
            fields.append(Field(name, "rate", sources, rows=RATE_BUCKETS, center=center))
    return _count_pairs(encoding, fields, store, encoding.allocator(), config)


def follow_pairs(
    encoding: Encoding, earlier: Encoding, store: RowStore, allocator: RowAllocator, config: Config
) -> tuple[Encoding, Iterable[Rows]]:
    """Takes over the earlier generation's crosses and rates, and adds the new rows to them."""
    fields = [field for field in earlier.fields if field.encoding in PAIRED]
    vocabularies = dict(encoding.vocabularies)
    evicted = allocator.freed
    for field in fields:
        vocabulary = earlier.vocabularies[field.name]
        # An evicted id's row may be another id's by now.
        orphaned = np.logical_or(*np.isin(unpack_pairs(vocabulary.keys), evicted))
        if field.encoding == "cross":
            allocator.release(vocabulary.where(orphaned).admitted().rows)
        vocabularies[field.name] = vocabulary.where(~orphaned)
    inherited = dataclasses.replace(
        encoding, fields=[*encoding.fields, *fields], vocabularies=vocabularies
    )
    return _count_pairs(inherited, [], store, allocator, config)


def recounted(
    encoding: Encoding, store: RowStore, config: Config
) -> tuple[Encoding, Iterable[Rows]]:
    """The same layout, with click rates from the store's rows alone. Also returns those rows."""
    rates = {
        field.name: Vocabulary.empty() for field in encoding.fields if field.encoding == "rate"
    }
    if not rates:
        return encoding, store
    emptied = dataclasses.replace(encoding, vocabularies=encoding.vocabularies | rates)
    layout = encoding.layout
    own = min(layout.slots_of(f.name).start for f in encoding.fields if f.encoding in PAIRED)
    single = (rows | {"ids": rows["ids"][:, :own]} for rows in store)
    return _with_rates(emptied, RowStore(single, config.seed, config.cache_dir), config)


def without_own_clicks(encoding: Encoding, rows: Rows, counted: np.ndarray) -> np.ndarray:
    """The rows' ids. Those that the click rates have `counted` get them less their own fold."""
    ids, labels = rows["ids"].copy(), rows["labels"][counted]
    folds = pd.util.hash_pandas_object(pd.DataFrame(ids[counted]), index=False).to_numpy() % FOLDS
    for field in encoding.fields:
        if field.encoding == "rate":
            vocabulary = encoding.vocabularies[field.name]
            keys = joint_keys(encoding.layout, field.sources, ids[counted])
            own = pd.Series(labels).groupby([keys, folds])
            totals = pd.DataFrame(vocabulary.arrays()).set_index("keys").reindex(keys, fill_value=0)
            counts = totals["counts"].to_numpy() - own.transform("size").to_numpy()
            clicks = totals["clicks"].to_numpy() - own.transform("sum").to_numpy()
            buckets = rate_buckets(counts.clip(0), clicks.clip(0, counts.clip(0)), field.center)
            ids[counted, encoding.layout.slots_of(field.name).start] = (
                field.first_row + buckets.astype(int)
            )
    return ids


def _find_field(encoding: Encoding, name: str) -> str:
    fields = joinable_fields(encoding)
    matches = [f for f in fields if f == name] or [f for f in fields if f.lower() == name.lower()]
    if not matches:
        raise InputError(
            f"Can't cross {name!r}: only ids and bucketed numbers can be crossed. "
            f"Choose from: {', '.join(fields)}."
        )
    return matches[0]


def _count_pairs(
    encoding: Encoding,
    new_fields: Sequence[Field],
    store: RowStore,
    allocator: RowAllocator,
    config: Config,
) -> tuple[Encoding, Iterable[Rows]]:
    fields = [field for field in (*encoding.fields, *new_fields) if field.encoding in PAIRED]
    if not fields:
        return encoding, store
    crosses = [field for field in fields if field.encoding == "cross"]
    counts = _count_keys(encoding, crosses, store, config.max_ids, config)
    return _with_rates(admit_ids(encoding, new_fields, counts, allocator, config), store, config)


def _count_keys(
    encoding: Encoding, fields: Sequence[Field], store: RowStore, limit: int, config: Config
) -> dict[str, Counts]:
    scratch = Scratch(config.cache_dir)
    counters = {field.name: KeyCounter(scratch) for field in fields}
    for rows in store if fields else ():
        for field in fields:
            keys = joint_keys(encoding.layout, field.sources, rows["ids"])
            if field.encoding == "cross":
                keys = keys[_have_own_rows(encoding, field, keys)]
            counters[field.name].add(keys, np.ones(len(keys), np.int64))
    known = {name: vocabulary.keys for name, vocabulary in encoding.vocabularies.items()}
    return most_frequent(counters, limit, known)


def _with_rates(
    grown: Encoding, store: RowStore, config: Config
) -> tuple[Encoding, Iterable[Rows]]:
    """Adds the store's rows to the click rates, and appends their crosses and rates to them."""
    layout = grown.layout
    out_of_fold: dict[int, Callable[[Rows], np.ndarray]] = {}
    for field in grown.fields:
        if field.encoding == "rate":
            name = field.name
            today = _count_keys(grown, [field], store, _MAX_RATE_KEYS, config)[name]
            vocabulary = grown.vocabularies.get(name, Vocabulary.empty()).counted(
                today, grown.generation
            )
            fresh = vocabulary.where(vocabulary.last_seen > grown.generation - config.evict_after)
            fresh.rows[:] = -1
            bounded = with_bounded_waiting({name: fresh}, _MAX_RATE_KEYS)[name]
            grown.vocabularies[name] = bounded
            out_of_fold[grown.layout.slots_of(name).start] = _tally(field, bounded, layout, store)

    def training_rows() -> Iterator[Rows]:
        for rows in store:
            ids = np.array(grown.graph.with_pairs(tf.constant(rows["ids"])))
            for slot, rate_rows in out_of_fold.items():
                ids[:, slot] = rate_rows(rows)
            yield rows | {"ids": ids}

    return grown, training_rows()


def _have_own_rows(encoding: Encoding, cross: Field, keys: np.ndarray) -> np.ndarray:
    """A pair with a rare id gets no row, as it would lose that when the id is admitted."""
    mask = np.ones(len(keys), bool)
    for name, rows in zip(cross.sources, unpack_pairs(keys), strict=True):
        field = next(field for field in encoding.fields if field.name == name)
        if name in encoding.vocabularies:
            mask &= (rows < field.first_row) | (rows >= field.first_row + field.rows)
    return mask


def _tally(
    field: Field, vocabulary: Vocabulary, layout: Layout, store: RowStore
) -> Callable[[Rows], np.ndarray]:
    """Adds the store's clicks to the vocabulary and points each key at its bucket's row.

    Returns what gives a stored block's rows their buckets from the other folds' clicks alone.
    """
    index, size = pd.Index(vocabulary.keys), len(vocabulary.keys)

    def cells(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        # Position -1 is for keys past the cap: a spare last line that stays in bucket 0.
        return rows["folds"], index.get_indexer(joint_keys(layout, field.sources, rows["ids"]))

    shown, clicked = np.zeros((2, FOLDS, size + 1), np.float32)
    for rows in store:
        where = cells(rows)
        np.add.at(shown, where, np.float32(1))
        np.add.at(clicked, where, rows["labels"])
    vocabulary.clicks[:] += clicked[:, :size].sum(axis=0)
    counts, clicks = vocabulary.counts, vocabulary.clicks
    vocabulary.rows[:] = (
        rate_buckets(counts, clicks, field.center).astype(np.int32) + field.first_row
    )
    buckets = np.zeros((FOLDS, size + 1), np.uint8)
    for fold in range(FOLDS):
        others = counts - shown[fold, :size], clicks - clicked[fold, :size]
        buckets[fold, :size] = rate_buckets(*others, field.center)
    return lambda rows: buckets[cells(rows)].astype(np.int32) + field.first_row

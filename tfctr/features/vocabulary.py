"""Which ids have a row of their own. Vocabularies grow and shrink without moving any row."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from tfctr.dataset.counting import Counts, largest

WAITING = -1


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """What is known of one field's ids.

    Attributes:
        keys: Each id's key; for a cross, a pair of rows.
        counts: How often training has seen it.
        last_seen: The last generation that saw it. Each warm start is one generation.
        rows: Its row in the table, or `WAITING` while it is too rare.
    """

    keys: np.ndarray
    counts: np.ndarray
    last_seen: np.ndarray
    rows: np.ndarray

    @classmethod
    def empty(cls) -> Vocabulary:
        return cls(*(np.zeros(0, dtype) for dtype in ("i8", "i8", "i4", "i4")))

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.rows != WAITING))

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(vars(self))

    def where(self, mask: np.ndarray) -> Vocabulary:
        return Vocabulary(**{name: array[mask] for name, array in self.arrays().items()})

    def admitted(self) -> Vocabulary:
        return self.where(self.rows != WAITING)

    def counted(self, today: Counts, generation: int) -> Vocabulary:
        """With these counts added. New ids come last, waiting."""
        keys, counts = today
        positions = pd.Index(self.keys).get_indexer(keys)
        new = positions < 0
        positions[new] = len(self.keys) + np.arange(new.sum())
        grown = Vocabulary(
            **{
                name: np.pad(array, (0, new.sum()), constant_values=WAITING * (name == "rows"))
                for name, array in self.arrays().items()
            }
        )
        grown.keys[positions] = keys
        grown.counts[positions] += counts
        grown.last_seen[positions] = generation
        return grown


class RowAllocator:
    """Hands out rows of the table: those that evicted ids have left, then new ones at its end.

    Attributes:
        table_rows: The table's size so far.
        freed: The rows that were given back.
        inherited: Pairs of arrays: rows handed to ids, and the shared rows that those had.
    """

    def __init__(self, table_rows: int = 0, used: Iterable[np.ndarray] = ()) -> None:
        self.table_rows = table_rows
        self.freed = np.zeros(0, np.int32)
        self.inherited: list[tuple[np.ndarray, np.ndarray]] = []
        free = np.ones(table_rows, bool)
        for rows in used:
            free[rows] = False
        self._free = np.flatnonzero(free).astype(np.int32)

    def block(self, size: int) -> int:
        """The first of `size` new, consecutive rows."""
        self.table_rows += size
        return self.table_rows - size

    def release(self, rows: np.ndarray) -> None:
        self.freed = np.concatenate([self.freed, rows])
        self._free = np.concatenate([self._free, rows])

    def succeed(self, shared_rows: np.ndarray) -> np.ndarray:
        """A row for each id that has had one of these shared rows until now."""
        reused, self._free = np.split(self._free, [len(shared_rows)])
        more = len(shared_rows) - len(reused)
        rows = np.concatenate([reused, self.block(more) + np.arange(more, dtype=np.int32)])
        self.inherited.append((rows, shared_rows))
        return rows


def due_for_rows(
    vocabularies: Mapping[str, Vocabulary], min_count: int, max_ids: int
) -> dict[str, np.ndarray]:
    """Positions of the waiting ids that get rows: frequent enough, and the most frequent first."""
    room = max_ids - sum(vocabulary.size for vocabulary in vocabularies.values())
    ready = {
        name: np.flatnonzero((vocabulary.rows == WAITING) & (vocabulary.counts >= min_count))
        for name, vocabulary in vocabularies.items()
    }
    counts = {name: vocabularies[name].counts[positions] for name, positions in ready.items()}
    masks = largest(list(counts.values()), max(room, 0))
    # Frequent ids get neighbouring rows, which then stay in the processor's cache.
    return {
        name: ready[name][mask][np.argsort(-counts[name][mask], kind="stable")]
        for name, mask in zip(ready, masks, strict=True)
    }


def with_bounded_waiting(
    vocabularies: Mapping[str, Vocabulary], limit: int
) -> dict[str, Vocabulary]:
    """Forgets all but `limit` waiting ids, keeping the frequent and then the recent ones."""
    waiting = [vocabulary.rows == WAITING for vocabulary in vocabularies.values()]
    scores = [
        vocabulary.counts[mask] * 2**20 + vocabulary.last_seen[mask]
        for vocabulary, mask in zip(vocabularies.values(), waiting, strict=True)
    ]
    bounded = {}
    for name, mask, stays in zip(vocabularies, waiting, largest(scores, limit), strict=True):
        keep = ~mask
        keep[mask] = stays
        bounded[name] = vocabularies[name] if keep.all() else vocabularies[name].where(keep)
    return bounded

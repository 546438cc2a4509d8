"""Opens side tables, finds their keys, and reads them."""

import dataclasses
import os
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfctr.columns.profile import Profile
from tfctr.columns.values import MISFIT
from tfctr.config import Config
from tfctr.dataset.blocks import Block, is_missing
from tfctr.dataset.sides import SideTable, key_hashes
from tfctr.dataset.spool import Spool
from tfctr.errors import InputError
from tfctr.io import Log, open_log
from tfctr.io.cells import Batch, quote
from tfctr.locations import is_url
from tfctr.schema import Column, Kind


class SideSource:
    """A side table that has been opened.

    Args:
        source: Paths or a table. `FILE:KEY` and `(source, key)` name the key.
        taken: The columns of the log, and of the tables before this one.

    Attributes:
        key: The key, spelled as in `taken`.
        spellings: Each other column's name in the table, by its name in the model.
    """

    def __init__(self, source: Any, taken: Sequence[str], config: Config) -> None:
        source, key = _source_and_key(source)
        self.log = log = _opened(source, taken, config)
        shared = {n: own for n in taken if (own := log.find(n)) and own not in log.index_columns}
        shared = shared or {name: own for name in taken if (own := log.find(name))}
        keys = [name for name, own in shared.items() if not key or own == log.require(key)]
        if len(keys) != 1:
            raise _no_key(log, key, keys)
        self.key = keys[0]
        self._own_key = shared[self.key]
        self.spellings = {
            f"{self.key}.{own}" if own in shared.values() else own: own
            for own in log.columns
            if own != self._own_key and own not in log.index_columns
        }

    @property
    def stated(self) -> dict[str, Kind]:
        kinds = self.log.declared
        return {name: kinds[own] for name, own in self.spellings.items() if own in kinds}

    def profiles(self, ignored: Container[str]) -> dict[str, Profile]:
        profiles = {name: Profile(name) for name in self.spellings if name not in ignored}
        for batch in self._batches(list(profiles)):
            for profile in profiles.values():
                profile.update(batch)
        return profiles

    def key_among(self, columns: Sequence[Column]) -> Column:
        for column in columns:
            if column.name == self.key and column.kind in ("categorical", "numeric", "time"):
                # As an id, a key that is no number is passed over, and not an error.
                is_number = column.kind == "numeric"
                return dataclasses.replace(column, kind="categorical") if is_number else column
        raise InputError(
            f"{self.log.name} can't be joined by {self.key!r}, which is not an input with one "
            "value in each row. Name another key, as in --join FILE:KEY."
        )

    def read(self, key: Column, columns: Sequence[Column]) -> SideTable:
        """Rows whose key no request could hold are passed over."""
        blocks, keys = [], []
        for batch in self._batches([column.name for column in columns]):
            block = Block.of(batch, [key, *columns])
            values = block.values[key.name]
            is_usable = ~is_missing(values) & (key.dtype == "string" or values != MISFIT)
            rows = np.flatnonzero(is_usable[block.codes[key.name]])
            blocks.append(block.take(rows))
            keys.append(
                dataclasses.replace(batch, cells={key.name: batch.cells[key.name]}).take(rows)
            )
        side = SideTable(key, Block.join([*blocks, Block.of_missing([key, *columns], 1)]))
        _require_unique(key_hashes(side.rows, key)[:-1], keys, key.name)
        return side

    def _batches(self, names: Sequence[str]) -> Iterator[Batch]:
        spellings = {self.key: self._own_key}
        spellings |= {name: self.spellings.get(name) or self.log.require(name) for name in names}
        for batch in self.log.batches(list(spellings.values())):
            cells = {name: batch.cells[own] for name, own in spellings.items()}
            yield dataclasses.replace(batch, cells=cells)


def open_sides(sources: Sequence[Any], log: Log, config: Config) -> list[SideSource]:
    taken, opened = [name for name in log.columns if name not in log.index_columns], []
    for source in sources:
        opened.append(SideSource(source, taken, config))
        taken += opened[-1].spellings
    return opened


def renewed(
    sides: Sequence[SideTable], sources: Sequence[Any], inputs: Sequence[Column], config: Config
) -> list[SideTable]:
    """The tables, of which each source replaces the one whose key and columns it has."""
    sides = list(sides)
    for source in sources:
        given, key = _source_and_key(source)
        log = _opened(given, [side.key.name for side in sides], config)

        def likeness(side: SideTable, log: Log = log) -> int:
            names = (name.removeprefix(f"{side.key.name}.") for name in side.names)
            return sum(bool(log.find(name)) for name in names) * bool(log.find(side.key.name))

        if not any(map(likeness, sides)):
            raise InputError(
                f"{log.name} is no newer version of a side table that the model has. A warm "
                "start keeps the model's inputs. To join another table, train afresh."
            )
        old = max(sides, key=likeness)
        prefix = f"{old.key.name}."
        taken = [old.key.name, *(n.removeprefix(prefix) for n in old.names if n.startswith(prefix))]
        columns = [column for column in inputs if column.name in old.names]
        opened = SideSource((given, key or old.key.name), taken, config)
        sides[sides.index(old)] = opened.read(old.key, columns)
    return sides


def _opened(source: Any, keys: Sequence[str], config: Config) -> Log:
    return open_log(source, encoding=config.encoding, expected=keys, every_column=True)


def names_its_key(source: Any) -> bool:
    """Whether this is `(table, key)`, and not two paths."""
    is_pair = isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], str)
    return is_pair and not (is_url(source[1]) or os.path.exists(_source_and_key(source[1])[0]))  # noqa: PTH110


def _source_and_key(source: Any) -> tuple[Any, str]:
    if isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], str):
        return source[0], source[1]
    is_name = isinstance(source, str) and not os.path.exists(source)  # noqa: PTH110
    # A colon in a URL's query belongs to the query.
    named = re.fullmatch(r"([^=]{2,}|[^?]{2,}):([^:/\\]+)", source) if is_name else None
    return (named[1], named[2]) if named else (source, "")


def _no_key(log: Log, key: str, shared: Sequence[str]) -> InputError:
    if shared:
        return InputError(
            f"{log.name} shares the columns {', '.join(map(quote, shared))} with the log. "
            f"Name the one to join by, as in --join {log.name}:{shared[0]}"
        )
    found = f"The log has no column {key!r}" if key else "It shares no column with the log"
    return InputError(f"{log.name} can't be joined. {found}. Give the key one name in both.")


def _require_unique(hashes: np.ndarray, batches: Sequence[Batch], name: str) -> None:
    if len(again := np.flatnonzero(pd.Index(hashes).duplicated())):
        ends = np.cumsum([len(batch) for batch in batches])
        places = []
        for row in np.flatnonzero(hashes == hashes[again[0]])[:2]:
            batch = batches[at := int(np.searchsorted(ends, row, "right"))]
            places.append(batch.place(own := int(row - ends[at] + len(batch))))
        raise InputError(
            f"{places[1]}: column {name!r} holds {quote(batch.cells[name].text(own))} again, after "
            f"{places[0]}. A side table needs one row for each key. Keep the newest."
        )


def join_notes(spool: Spool, columns: Sequence[Column], is_first: bool) -> Iterator[str]:
    """For each side table, the share of the rows that it has nothing for."""
    keys = [column for column in columns if any(column == side.key for side in spool.sides)]
    counts, rows = np.zeros(len(spool.sides)), len(spool.clicked)
    for block in spool.blocks(keys, np.ones(rows, bool)) if keys else ():
        counts += [np.count_nonzero(side.lacks(block)) for side in spool.sides]
    spool.team.combine(counts, np.add)
    for side, count in zip(spool.sides, counts, strict=True):
        name = side.key.name
        if count == rows and is_first:
            raise InputError(
                f"{spool.name}: no row has a {name!r} that its side table holds. "
                "Write the keys the same way in both."
            )
        yield (
            f"Joined {len(side.names)} columns by {name!r}. The side table lacks the key of "
            f"{count / rows:.1%} of the rows, where those columns are missing."
        )

"""A log parsed once and kept on disk for the passes that follow."""

import collections
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfctr.columns.outcomes import are_rates
from tfctr.columns.profile import Profile
from tfctr.config import Config
from tfctr.dataset.blocks import Block, id_text, read_labels
from tfctr.dataset.labels import Labels
from tfctr.dataset.scratch import Scratch, Stored
from tfctr.dataset.sides import SideTable, block_of
from tfctr.errors import InputError
from tfctr.io import Log
from tfctr.io.canonical import repeated
from tfctr.io.cells import Batch, Cells
from tfctr.io.prefetch import prefetched
from tfctr.io.typed import join_runs
from tfctr.progress import Progress
from tfctr.schema import Column

MAX_POSITIONS = 1000


class Spool:
    """Reads the named inputs and the labels, checking every label and weight on the way.

    Of a log that a `team` shares, each worker keeps its own batches, and all get the attributes.

    Attributes:
        outcomes: Each row's clicks and non-clicks: (rows, 2).
        clicked: Whether each row was clicked at all.
        positions: The values of the position column, after those that were passed in.
        names: The columns that were read.
        sides: The tables that its blocks are joined with.
        sources: The digests of each file, or of the table, by its name.
    """

    def __init__(
        self,
        log: Log,
        names: Sequence[str],
        config: Config,
        progress: Progress,
        observers: Sequence[Callable[[Batch], None]] = (),
        positions: Sequence[str] = (),
        profiles: dict[str, Profile] | None = None,
    ) -> None:
        """The `observers` see each batch, and the `profiles` end as those of the whole log."""
        self._config, profiles = config, profiles or {}
        observers = [*observers, *(profile.update for profile in profiles.values())]
        self._scratch = Scratch(config.cache_dir)
        self._stored: list[Stored] = []
        self._sizes = collections.Counter[str]()
        self.name, self.team = log.name, log.team
        self.positions = list(positions)
        self.sides: Sequence[SideTable] = ()
        self._as_rates = False
        self._digest = hashlib.sha256()
        others = (*config.outcome_columns, config.group, config.position)
        wanted = self.names = list(dict.fromkeys([*names, *filter(None, others)]))
        counted: list[np.ndarray] = []

        def read() -> tuple[bool, list[str], collections.Counter[str], int]:
            with progress.bar(f"reading {Path(log.name).name}") as bar:
                for batch in prefetched(log.batches(wanted)):
                    counted.append(self._outcomes_of(batch))
                    for observe in observers:
                        observe(batch)
                    self._keep(batch, is_table=not log.files)
                    bar.update(len(batch))
            return self._as_rates, self.positions, self._sizes, log.blank_rows

        as_rates, slots, sizes, blank_rows = zip(*self.team.each(read), strict=True)
        self._as_rates, self.positions = any(as_rates), list(dict.fromkeys(itertools.chain(*slots)))
        first, *later = self.team.gather(profiles)
        for name, profile in first.items():
            profile.absorb([own[name] for own in later])
        profiles.update(first)
        self._sizes = sum(sizes, collections.Counter())
        starts = np.cumsum([0, *(own.total() for own in sizes)])
        self._own = slice(*starts[self.team.worker :][:2])
        # A batch before the first fraction may have been taken for counts.
        counted = list(map(self._outcomes_of, self.batches())) if self._as_rates else counted
        self.outcomes = self.team.joined(np.concatenate([np.zeros((0, 2), bool), *counted]))
        self.clicked = self.outcomes[:, 0] > 0
        self.sources = {str(file.path): file.digests for file in log.sources}
        self.sources = self.sources or {log.name: [self._digest.hexdigest()]}
        if any(blank_rows):
            progress.say(f"{log.name}: passed over {sum(blank_rows):,} blank rows")

    @property
    def digests(self) -> list[str]:
        return [digest for own in self.sources.values() for digest in own]

    def labels_of(self, batch: Batch) -> Labels:
        return read_labels(batch, self._config, self.positions, self._as_rates)

    def _outcomes_of(self, batch: Batch) -> np.ndarray:
        config = self._config
        self._as_rates |= bool(config.impressions) and are_rates(batch, config.labels[0])
        labels = read_labels(batch, config, (), self._as_rates)
        if labels.impressions is None:
            return np.stack([labels.clicks > 0, labels.clicks == 0], axis=1)
        return np.stack([labels.clicks, 1 - labels.clicks], axis=1) * labels.impressions[:, None]

    def _keep(self, batch: Batch, is_table: bool) -> None:
        self._note_positions(batch)
        sources = batch.sources or repeated(batch.source, len(batch))
        for name, rows in zip(sources.values.to_pylist(), np.bincount(sources.codes), strict=True):
            self._sizes[name] += int(rows)
        for cells in batch.cells.values() if is_table else ():
            self._digest.update(_distinct_bytes(cells))
            self._digest.update(cells.codes.tobytes())
        self._stored.append(self._scratch.put_object(batch))

    def _note_positions(self, batch: Batch) -> None:
        if self._config.position is None:
            return
        cells = batch.cells[self._config.position]
        seen = id_text(cells).take(np.unique(cells.codes)).to_pylist()
        self.positions += sorted(set(seen) - set(self.positions))
        if len(self.positions) > MAX_POSITIONS:
            raise InputError(
                f"{batch.source}: column {self._config.position!r} has over {MAX_POSITIONS:,} "
                "values. --position takes the slot in which an ad was shown."
            )

    def batches(self, mask: np.ndarray | None = None) -> Iterator[Batch]:
        """This worker's, under a mask that is as long as the log."""
        start = self._own.start
        for stored in self._stored:
            batch = self._scratch.get_object(stored)
            chosen = np.ones(len(batch), bool) if mask is None else mask[start : start + len(batch)]
            start += len(batch)
            if chosen.any():
                yield batch if chosen.all() else batch.take(np.flatnonzero(chosen))

    def blocks(
        self, columns: Sequence[Column], mask: np.ndarray, **more: np.ndarray
    ) -> Iterator[Block]:
        """This worker's rows under the mask. `more` are arrays for their `Labels`."""
        chosen, start = {name: array[self._own][mask[self._own]] for name, array in more.items()}, 0
        for batch in self.batches(mask):
            own = {name: array[start : start + len(batch)] for name, array in chosen.items()}
            start += len(batch)
            labels = self.labels_of(batch).but(**own)
            yield block_of(batch, columns, self.sides, labels)

    def gather(self, columns: Sequence[Column], mask: np.ndarray, **more: np.ndarray) -> Block:
        """All workers' such rows, in memory."""
        own = [block.take(np.arange(len(block))) for block in self.blocks(columns, mask, **more)]
        # Joining drops repeated values, so each worker does its own part of that before it sends.
        parts = [*itertools.chain(*self.team.gather([Block.join(own)] if own else []))]
        return Block.join(parts) if len(parts) > 1 else parts[0]

    def of_each_row(
        self, function: Callable[[Batch], np.ndarray], mask: np.ndarray | None = None
    ) -> np.ndarray:
        """The function's results for all workers' batches, joined."""
        own = list(map(function, self.batches(mask)))
        return np.concatenate([*itertools.chain(*self.team.gather(own))])

    def source_numbers(self, rows: np.ndarray) -> np.ndarray:
        """For the rows at these positions, each one's place in `sources`."""
        numbers = pd.Index(list(self.sources)).get_indexer(list(self._sizes))
        return numbers[np.searchsorted(np.cumsum(list(self._sizes.values())), rows, side="right")]


def _distinct_bytes(cells: Cells) -> bytes:
    if cells.is_floats:
        return cells.vectors.numbers.tobytes() + cells.vectors.lengths.tobytes()
    if not cells.is_text:
        return cells.distinct.drop_null().to_numpy().tobytes()
    return join_runs(cells.values, np.array([len(cells.values)]), "\0")[0].as_buffer()

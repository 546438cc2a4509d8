"""A log parsed once and kept on disk for the passes that follow."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfctr.config import Config
from tfctr.data.blocks import Block, id_text, read_targets
from tfctr.data.canonical import join_runs
from tfctr.data.cells import Batch
from tfctr.data.prefetch import prefetched
from tfctr.data.profile import Profile
from tfctr.data.readers import Log
from tfctr.data.scratch import Scratch
from tfctr.errors import InputError
from tfctr.progress import Progress
from tfctr.schema import Column

MAX_POSITIONS = 1000


class Spool:
    """Reads the named inputs and the targets, checking every label and weight on the way.

    Attributes:
        labels: Whether each row was clicked.
        positions: The values of the position column, after those that were passed in.
        digests: Tell each file, or the table, from any other.
    """

    def __init__(
        self,
        log: Log,
        names: Sequence[str],
        config: Config,
        progress: Progress,
        profiles: Sequence[Profile] = (),
        positions: Sequence[str] = (),
    ) -> None:
        self._config = config
        self._scratch = Scratch(config.cache_dir)
        self._stored = []
        self.name = log.name
        self.positions = list(positions)
        labels = [np.zeros(0, bool)]
        digest = hashlib.sha256()
        others = (config.label, config.weight, config.group, config.position)
        wanted = list(dict.fromkeys([*names, *filter(None, others)]))
        with progress.bar(f"reading {Path(log.name).name}") as bar:
            for batch in prefetched(log.batches(wanted)):
                labels.append(read_targets(batch, config)["labels"] > 0)
                for profile in profiles:
                    profile.update(batch)
                self._note_positions(batch)
                if not log.files:
                    for cells in batch.cells.values():
                        (joined,) = join_runs(cells.values, np.array([len(cells.values)]), "\0")
                        digest.update(joined.as_buffer())
                        digest.update(cells.codes.tobytes())
                self._stored.append(self._scratch.put_object(batch))
                bar.update(len(batch))
        self.labels = np.concatenate(labels)
        self.digests = log.digests or [digest.hexdigest()]
        if log.blank_rows:
            progress.say(f"{log.name}: passed over {log.blank_rows:,} blank rows")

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
        start = 0
        for stored in self._stored:
            batch = self._scratch.get_object(stored)
            chosen = np.ones(len(batch), bool) if mask is None else mask[start : start + len(batch)]
            start += len(batch)
            if chosen.any():
                yield batch if chosen.all() else batch.take(np.flatnonzero(chosen))

    def blocks(self, columns: Sequence[Column], mask: np.ndarray | None = None) -> Iterator[Block]:
        for batch in self.batches(mask):
            yield Block.of(batch, columns, read_targets(batch, self._config, self.positions))

    def gather(self, columns: Sequence[Column], mask: np.ndarray) -> Block:
        """The rows under the mask, in memory."""
        return Block.join([b.take(np.arange(len(b))) for b in self.blocks(columns, mask)])

"""Encoded rows on disk, read back in an order shuffled across the whole log."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tfctr.dataset.aligned import joined
from tfctr.dataset.labels import Labels
from tfctr.dataset.rows import Rows
from tfctr.dataset.scratch import Scratch
from tfctr.team import ALONE, Team

_WINDOW_ROWS = 131_072
_FILLER_ROWS = 8192


class RowStore:
    """Holds blocks of rows, each shuffled within itself as it is stored.

    Any slice of a block is then a random sample of it. A window that takes one slice from every
    block is a fair sample of the log, however the log was sorted.

    Each worker of a `team` holds its `own_rows`. The other figures are those of them all.
    """

    def __init__(
        self, blocks: Iterable[Rows], seed: int, folder: str | None = None, team: Team = ALONE
    ) -> None:
        self._scratch = Scratch(folder)
        # Each block holds, in place of its arrays, their places in the scratch file.
        self._blocks: list[Rows] = []
        self._seed, self.team = seed, team
        random, totals = np.random.default_rng(seed), np.zeros(3)
        for block in filter(len, blocks):
            self._blocks.append(block.take(random.permutation(len(block))).map(self._scratch.put))
            weights = block.labels.weights, block.labels.click_weights
            totals += len(block), *(own.sum(dtype=np.float64) for own in weights)
        self.own_rows = int(totals[0])
        team.combine(totals, np.add)
        self.rows = int(totals[0])
        self.total_weight, self.click_weight = float(totals[1]), float(totals[2])
        # A worker without rows still takes part in every step.
        first = [
            block.map(lambda stored: self._scratch.get(stored, 0, 1)) for block in self._blocks[:1]
        ]
        self._any_row = next(itertools.chain(*team.gather(first)), None)

    def __iter__(self) -> Iterator[Rows]:
        """The blocks, the same at every pass."""
        return (self._slice(block, 0, 1) for block in self._blocks)

    def since(
        self, time: float | None, most: int, view: Callable[[Labels], Labels]
    ) -> tuple[Rows, float]:
        """A sample of the rows from this time on, if any, and the click rate of them all.

        Their labels are as `view` makes them.
        """
        parts, totals, stride = [], np.zeros(2), 1
        most = most * self.own_rows // max(self.rows, 1)
        for block in self:
            if time is not None:
                block = block.take(np.flatnonzero(np.asarray(block.labels.times) >= time))
            block = block.but(labels=view(block.labels))
            totals += block.labels.click_weights.sum(), block.labels.weights.sum()
            parts.append(block.take(np.arange(0, len(block), stride)))
            while sum(map(len, parts)) > max(most, len(parts)):
                parts, stride = [part.take(slice(None, None, 2)) for part in parts], 2 * stride
        self.team.combine(totals, np.add)
        # Workers that have thinned their rows less must not count for more.
        thinned = self.team.gather((parts, stride))
        widest = max(stride for _, stride in thinned)
        parts = [p.take(slice(None, None, widest // own)) for some, own in thinned for p in some]
        return joined(parts), float(totals[0] / max(totals[1], 1e-30))

    def sample(self, epoch: int, most: int) -> Rows:
        """Rows from all over the log, the same on every worker."""
        size = -(-min(most, self.rows) * self.own_rows // self.rows)
        return joined(self.team.gather(next(self.shuffled(epoch, [size]))))

    def shuffled(self, epoch: int, sizes: Iterable[int]) -> Iterator[Rows]:
        """One epoch in pieces of these sizes. Any excess is filled with rows of weight 0."""
        windows = self._windows(epoch)
        assert self._any_row
        waiting = next(windows, self._any_row.take(slice(0)))
        filler = (waiting or self._any_row).take(np.arange(np.clip(len(waiting), 1, _FILLER_ROWS)))
        filler.labels.weights[:] = 0
        supply = itertools.chain(windows, itertools.repeat(filler))
        for size in sizes:
            parts = []
            while size > len(waiting):
                parts.append(waiting)
                size -= len(waiting)
                waiting = next(supply)
            yield joined([*parts, waiting.take(slice(size))])
            waiting = waiting.take(slice(size, None))

    def _windows(self, epoch: int) -> Iterator[Rows]:
        random = np.random.default_rng([self._seed, epoch])
        count = -(-self.own_rows // _WINDOW_ROWS)
        orders = [random.permutation(count) for _ in self._blocks]
        for turn in zip(*orders, strict=True):
            pairs = zip(self._blocks, turn, strict=True)
            window = joined([self._slice(block, part, count) for block, part in pairs])
            # Rebinding frees the unshuffled copy while the window is in use.
            window = window.take(random.permutation(len(window)))
            yield window

    def _slice(self, block: Rows, part: int, parts: int) -> Rows:
        rows = block.ids.shape[0]
        start, stop = rows * part // parts, rows * (part + 1) // parts
        return block.map(lambda stored: self._scratch.get(stored, start, stop))

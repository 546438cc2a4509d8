"""Encoded rows on disk, read back in an order shuffled across the whole log."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tfctr.dataset.scratch import Scratch, Stored

# Arrays with one entry for each row: `ids`, `values`, `labels`, `weights` and so on.
Rows = dict[str, np.ndarray]

_WINDOW_ROWS = 131_072
_FILLER_ROWS = 8192


def take_rows(rows: Rows, chosen: np.ndarray | slice) -> Rows:
    if isinstance(chosen, slice):
        return {name: array[chosen] for name, array in rows.items()}
    return {name: array.take(chosen, axis=0) for name, array in rows.items()}


def join_rows(parts: Sequence[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class RowStore:
    """Holds blocks of rows, each shuffled within itself as it is stored.

    Any slice of a block is then a random sample of it. A window that takes one slice from every
    block is a fair sample of the log, however the log was sorted.
    """

    def __init__(self, blocks: Iterable[Rows], seed: int, folder: str | None = None) -> None:
        self._scratch = Scratch(folder)
        self._blocks: list[dict[str, Stored]] = []
        self._seed = seed
        self.rows = 0
        self.total_weight = self.click_weight = 0.0
        random = np.random.default_rng(seed)
        for block in blocks:
            # Only metrics use groups, and the rows of an earlier run may lack them.
            block = {name: array for name, array in block.items() if name != "groups"}
            block = take_rows(block, random.permutation(len(block["labels"])))
            self._blocks.append({name: self._scratch.put(array) for name, array in block.items()})
            self.rows += len(block["labels"])
            self.total_weight += float(block["weights"].sum(dtype=np.float64))
            self.click_weight += float(block["weights"][block["labels"] > 0].sum(dtype=np.float64))

    def __iter__(self) -> Iterator[Rows]:
        """The blocks, the same at every pass."""
        return (self._slice(block, 0, 1) for block in self._blocks)

    def shuffled(self, epoch: int, sizes: Iterable[int]) -> Iterator[Rows]:
        """One epoch in pieces of these sizes. Any excess is filled with rows of weight 0."""
        windows = self._windows(epoch)
        waiting = next(windows)
        filler = take_rows(waiting, np.arange(min(len(waiting["labels"]), _FILLER_ROWS)))
        filler["weights"][:] = 0
        supply = itertools.chain(windows, itertools.repeat(filler))
        for size in sizes:
            parts = []
            while size > len(waiting["labels"]):
                parts.append(waiting)
                size -= len(waiting["labels"])
                waiting = next(supply)
            parts.append(take_rows(waiting, slice(size)))
            waiting = take_rows(waiting, slice(size, None))
            yield join_rows(parts) if len(parts) > 1 else parts[0]

    def _windows(self, epoch: int) -> Iterator[Rows]:
        random = np.random.default_rng([self._seed, epoch])
        count = -(-self.rows // _WINDOW_ROWS)
        orders = [random.permutation(count) for _ in self._blocks]
        for turn in zip(*orders, strict=True):
            pairs = zip(self._blocks, turn, strict=True)
            window = join_rows([self._slice(block, part, count) for block, part in pairs])
            # Rebinding frees the unshuffled copy while the window is in use.
            window = take_rows(window, random.permutation(len(window["labels"])))
            yield window

    def _slice(self, block: dict[str, Stored], part: int, parts: int) -> Rows:
        rows = block["labels"].shape[0]
        start, stop = rows * part // parts, rows * (part + 1) // parts
        return {name: self._scratch.get(stored, start, stop) for name, stored in block.items()}

"""Remembers which rows a model was trained on, in two bytes a row."""

import dataclasses
from pathlib import Path

import numpy as np

from tfctr.io.arrays import load_arrays, save_arrays

_BITS_PER_ROW = 16
_MAX_BYTES = 64 * 2**20
_MAX_FILTERS = 64
_PROBES = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


@dataclasses.dataclass(frozen=True)
class SeenRows:
    """Bloom filters, newest first. Each wrongly claims about one new row in 200."""

    filters: list[np.ndarray]

    @classmethod
    def for_rows(cls, rows: int) -> SeenRows:
        return cls([np.zeros(rows * _BITS_PER_ROW // 8 + 8, np.uint8)])

    @classmethod
    def load(cls, folder: Path) -> SeenRows:
        return cls(list(load_arrays(folder / "seen.npz").values()))

    def save(self, folder: Path) -> None:
        save_arrays(folder / "seen.npz", *self.filters)

    @property
    def rows(self) -> int:
        return sum(len(bytes_) - 8 for bytes_ in self.filters) * 8 // _BITS_PER_ROW

    @property
    def mistaken_share(self) -> float:
        """The share of new rows that `holds` claims."""
        filled = [np.bitwise_count(bytes_).mean() / 8 for bytes_ in self.filters]
        return float(1 - np.prod([1 - share ** len(_PROBES) for share in filled]))

    def tells_rows_apart(self, chance: float) -> bool:
        """Whether a row that it holds is the same impression, if any two are alike by `chance`."""
        return chance * self.rows < 0.1

    def add(self, hashes: np.ndarray) -> None:
        np.bitwise_or.at(self.filters[0], *_bits(self.filters[0], hashes))

    def holds(self, hashes: np.ndarray) -> np.ndarray:
        found = np.zeros(len(hashes), bool)
        for bytes_ in self.filters:
            positions, masks = _bits(bytes_, hashes)
            found |= (bytes_[positions] & masks).reshape(len(_PROBES), -1).all(axis=0)
        return found

    def share_held(self, hashes: np.ndarray, chance: float) -> float:
        """The share of these rows that it holds; 0 if mistakes and look-alikes explain as many."""
        share, mistaken = float(self.holds(hashes).mean()), self.mistaken_share
        innocent = mistaken + min(2 * chance * self.rows, 0.2)
        if share < innocent + 4 * np.sqrt((innocent + 1 / len(hashes)) / len(hashes)):
            return 0.0
        return (share - mistaken) / (1 - mistaken)

    def including(self, hashes: np.ndarray) -> SeenRows:
        if not len(hashes):
            return self
        more = SeenRows.for_rows(len(hashes))
        for start in range(0, len(hashes), 2**18):
            more.add(hashes[start : start + 2**18])
        return self.after(more)

    def after(self, earlier: SeenRows) -> SeenRows:
        """Both memories, less the oldest runs where they would take too much room."""
        filters = [*self.filters, *earlier.filters][:_MAX_FILTERS]
        fitting = np.cumsum([len(bytes_) for bytes_ in filters]) <= _MAX_BYTES
        return SeenRows(filters[: max(int(fitting.sum()), 1)])


def _bits(bytes_: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bits = ((_PROBES[:, None] * hashes).ravel() >> np.uint64(16)) % np.uint64(8 * len(bytes_))
    return (bits >> np.uint64(3)).astype(np.intp), np.uint8(1) << (bits & np.uint64(7)).astype(
        np.uint8
    )

"""Remembers which rows a model was trained on, in two bytes a row."""

import dataclasses

import numpy as np

_BITS_PER_ROW = 16
_MAX_BYTES = 64 * 2**20
_MAX_FILTERS = 64
_PROBES = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


@dataclasses.dataclass(frozen=True)
class SeenRows:
    """Bloom filters, newest first. Each wrongly claims about one new row in 200."""

    filters: list[np.ndarray]

    @classmethod
    def for_rows(cls, rows: int) -> "SeenRows":
        return cls([np.zeros(rows * _BITS_PER_ROW // 8 + 8, np.uint8)])

    def add(self, hashes: np.ndarray) -> None:
        np.bitwise_or.at(self.filters[0], *_bits(self.filters[0], hashes))

    def holds(self, hashes: np.ndarray) -> np.ndarray:
        found = np.zeros(len(hashes), bool)
        for bytes_ in self.filters:
            positions, masks = _bits(bytes_, hashes)
            found |= (bytes_[positions] & masks).reshape(len(_PROBES), -1).all(axis=0)
        return found

    def including(self, hashes: np.ndarray) -> "SeenRows":
        if not len(hashes):
            return self
        more = SeenRows.for_rows(len(hashes))
        for start in range(0, len(hashes), 2**18):
            more.add(hashes[start : start + 2**18])
        return self.after(more)

    def after(self, earlier: "SeenRows") -> "SeenRows":
        """Both memories, less the oldest runs where they would take too much room."""
        filters = [*self.filters, *earlier.filters][:_MAX_FILTERS]
        fitting = np.cumsum([len(bytes_) for bytes_ in filters]) <= _MAX_BYTES
        return SeenRows(filters[: max(int(fitting.sum()), 1)])


def _bits(bytes_: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bits = ((_PROBES[:, None] * hashes).ravel() >> np.uint64(16)) % np.uint64(8 * len(bytes_))
    return (bits >> np.uint64(3)).astype(np.intp), np.uint8(1) << (bits & np.uint64(7)).astype(
        np.uint8
    )

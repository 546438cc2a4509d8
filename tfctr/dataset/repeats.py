"""Rows with equal inputs: copies of one impression, or impressions that happen to be alike."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfctr.columns import roles
from tfctr.config import Config
from tfctr.dataset.blocks import Block
from tfctr.dataset.spool import Spool
from tfctr.schema import Column

# Among this many equal rows, one more twin says little about a row's label.
_CROWD = 20
_ENOUGH_SETS = 20
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


@dataclasses.dataclass(frozen=True)
class Repeats:
    """What the repeats of a log mean for training.

    Attributes:
        copies: A mask of the rows that only repeat an earlier one.
        lots: A random uint32 for each row. Rows that could give each other's label away share one.
        has_click: Whether the row, or one that shares its lot, was clicked.
        chance: How likely two separate impressions are to have equal inputs.
        aggregated: Whether equal inputs stand once for their clicks and once for their non-clicks.
    """

    copies: np.ndarray
    lots: np.ndarray
    has_click: np.ndarray
    chance: float
    aggregated: bool


def find_repeats(spool: Spool, columns: Sequence[Column], sample: Block, config: Config) -> Repeats:
    """Judges the repeats by their labels, and by how often the sample's columns would coincide."""
    coincidence = {column.name: roles.coincidence(sample.codes[column.name]) for column in columns}
    # A serial number would hide that two rows are otherwise the same.
    compared = [c for c in columns if coincidence[c.name] or not roles.could_be_id(c)] or columns
    hashes, labels = _row_hashes(spool, compared, sample), spool.clicked
    by_chance = float(np.prod([coincidence[column.name] for column in compared]))
    all_pairs = max(len(labels) * (len(labels) - 1), 1)

    copies = np.zeros(len(labels), bool)
    twins = _Twins(hashes, labels)
    if config.impressions:
        # Rows of counts are copies only if their counts are equal too, and even that may be chance.
        by_chance = max(by_chance, twins.pairs / all_pairs)
        hashes += pd.util.hash_array(spool.outcomes.view(np.int64)[:, 0])
        twins = _Twins(hashes, labels)
    if (times := twins.whole_log_times()) > 1:
        copies[twins.rows] = twins.places() % times > 0
        twins = _Twins(hashes, labels, ~copies)
    if twins.pairs > 2 * by_chance * all_pairs and twins.agreement() > 0.9:
        copies[twins.rows] = (twins.places() > 0) & ~twins.in_crowd()
        twins = _Twins(hashes, labels, ~copies)

    # A log with few fields meets the same inputs again tomorrow, so validation must too.
    agreement, expected = twins.agreement(), twins.pairs <= 2 * by_chance * all_pairs
    is_usual = len(twins.rows) > 0.25 * np.count_nonzero(~copies) or expected
    independent = is_usual and agreement > -0.2 and (agreement < 0.5 or expected)
    is_pair = (twins.sizes == 2) & (twins.clicks == 1)
    aggregated = bool(is_pair.sum() >= 5 and is_pair.all())
    apart = (twins.in_crowd() | independent) & (not aggregated)

    random = np.random.default_rng([config.seed, 1])
    hashes ^= random.integers(2**63, dtype=np.uint64)
    hashes *= _SCRAMBLE
    lots, has_click = (hashes >> np.uint64(32)).astype(np.uint32), labels.copy()
    lots[twins.rows[apart]] = random.integers(2**32, size=apart.sum(), dtype=np.uint32)
    has_click[twins.rows[~apart]] = twins.clicks[twins.sets[~apart]] > 0
    return Repeats(copies, lots, has_click, max(by_chance, twins.pairs / all_pairs), aggregated)


class _Twins:
    """The sets of rows with equal inputs.

    Attributes:
        rows: The positions of all rows that have a twin.
        sets: Each one's set.
        sizes, clicks: Of each set.
        pairs: How many ordered pairs of twins there are.
    """

    def __init__(self, hashes: np.ndarray, labels: np.ndarray, among: np.ndarray | None = None):
        self.rows, self.sets = _repeated(hashes if among is None else hashes[among])
        self._has_single_rows = len(self.rows) < len(hashes)
        if among is not None:
            self.rows = np.flatnonzero(among)[self.rows]
        self._labels = labels[self.rows]
        self.sizes = np.bincount(self.sets)
        self.clicks = np.bincount(self.sets, self._labels).astype(np.int64)
        self.pairs = float(self.sizes @ (self.sizes - 1.0))

    def in_crowd(self) -> np.ndarray:
        return self.sizes[self.sets] > _CROWD

    def places(self) -> np.ndarray:
        """For each row, how many earlier ones have its inputs and its label."""
        return pd.Series(self.sets).groupby(2 * self.sets + self._labels).cumcount().to_numpy()

    def whole_log_times(self) -> int:
        """How many times every row of the log stands in it."""
        if self._has_single_rows or len(self.sizes) < _ENOUGH_SETS:
            return 1
        return int(np.gcd.reduce(np.concatenate([self.sizes, self.clicks])))

    def agreement(self) -> float:
        """How a row's label correlates with its twin's, or NaN if they are too few to tell.

        Copies give 1, and an aggregated log, with one row for each label, less than 0.
        """
        sizes, clicks = self.sizes[self.sizes <= _CROWD], self.clicks[self.sizes <= _CROWD]
        if_unrelated = clicks.sum() * (1 - clicks.sum() / max(int(sizes.sum()), 1))
        if if_unrelated < _ENOUGH_SETS:
            return float("nan")
        return float(1 - (clicks * (sizes - clicks) / (sizes - 1)).sum() / if_unrelated)


def _repeated(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the hashes that stand more than once, and a number for each value."""
    ordered = np.sort(hashes)
    values = pd.Index(pd.unique(ordered[1:][ordered[1:] == ordered[:-1]]))
    del ordered
    numbers = values.get_indexer(hashes)
    rows = np.flatnonzero(numbers >= 0)
    return rows, numbers[rows]


def _row_hashes(spool: Spool, columns: Sequence[Column], sample: Block) -> np.ndarray:
    """Equal for rows with equal inputs."""
    # Text with many values is slow to hash, so it only parts the rows that the rest leaves equal.
    slow = [c for c in columns if c.dtype != "float64" and len(sample.values[c.name]) > 2000]
    quick = [column for column in columns if column not in slow]
    hashes = np.zeros(len(spool.clicked), np.uint64)
    if quick:
        hashes = spool.of_each_row(lambda batch: _hashes(Block.of(batch, quick)))
    tied = np.zeros(len(hashes), bool)
    tied[_repeated(hashes)[0] if slow else []] = True
    if tied.any():
        hashes[tied] += spool.of_each_row(
            lambda batch: _hashes(Block.of(batch, slow).take(np.arange(len(batch)))), tied
        )
    return hashes


def _hashes(block: Block) -> np.ndarray:
    hashes = np.zeros(len(block), np.uint64)
    for name, values in block.values.items():
        salt = pd.util.hash_array(np.array([name], object))
        own = pd.util.hash_array(pd.util.hash_array(np.asarray(values), categorize=False) ^ salt)
        hashes += own.take(block.codes[name])
    return hashes

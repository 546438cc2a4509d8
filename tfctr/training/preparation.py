"""Encodes a log's rows for training, once for each distinct choice of features."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tfctr.allocator import release_freed_memory
from tfctr.config import Config
from tfctr.dataset.blocks import Block
from tfctr.dataset.rowstore import Rows, RowStore
from tfctr.errors import InputError
from tfctr.features.census import take_census
from tfctr.features.encoding import Encoding
from tfctr.features.fitting import PLAIN_FEATURES, encode_and_name, fit_columns, follow_columns
from tfctr.features.pairs import add_pairs, follow_pairs, recounted
from tfctr.features.vocabulary import RowAllocator
from tfctr.io.prefetch import prefetched
from tfctr.progress import Progress
from tfctr.schema import Column
from tfctr.training.trainer import Encoded


class Preparation:
    """Counts the training rows' ids once, and remembers each encoding that it has made."""

    def __init__(
        self,
        train: Callable[[], Iterable[Block]],
        rows: int,
        sample: Block,
        valid: Block,
        columns: list[Column],
        config: Config,
        progress: Progress,
        earlier: Encoding | None = None,
    ) -> None:
        self.rows, self.columns = rows, columns
        self._train, self.sample, self.valid = train, sample, valid
        self._progress = progress
        self._made: dict[tuple[object, ...], Encoded] = {}
        known = {name: v.keys for name, v in earlier.vocabularies.items()} if earlier else {}
        self.census = take_census(self._blocks("counting ids"), rows, columns, config, known)

    def single_columns(self, config: Config) -> Encoded:
        """The rows without crosses or rates."""
        key = tuple(getattr(config, name) for name in PLAIN_FEATURES)
        if key not in self._made:
            encoding = fit_columns(self.columns, self.census, self.sample, config)
            rows = encode_and_name(encoding, self._blocks("encoding"))
            self._made[key] = self._stored(encoding, rows, config)
        return self._made[key]

    def fitted(self, config: Config) -> Encoded:
        single = self.single_columns(config)
        key = (single.encoding, config.cross, config.rates)
        if key not in self._made:
            self._made[key] = self._with(
                *add_pairs(single.encoding, single.train, config), single, config
            )
        return self._made[key]

    def forget(self) -> None:
        """Frees the encodings that nothing else holds, and their rows on disk."""
        self._made.clear()
        self.census.counts.clear()

    def following(self, earlier: Encoding, config: Config) -> tuple[Encoded, RowAllocator]:
        """The rows under the next generation of an encoding, and which table rows changed hands."""
        allocator = earlier.allocator()
        encoding = follow_columns(earlier, self.census, allocator, config)
        single = self._stored(encoding, encode_and_name(encoding, self._blocks("encoding")), config)
        paired = follow_pairs(encoding, earlier, single.train, allocator, config)
        return self._with(*paired, single, config), allocator

    def as_given(self, encoding: Encoding, config: Config) -> Encoded:
        encoded = encoding.encode_each(self._blocks("encoding"))
        given = self._stored(encoding, (rows for _, rows in encoded), config)
        # Its click rates may have counted these very rows.
        return self._with(*recounted(encoding, given.train, config), given, config)

    def _with(
        self, encoding: Encoding, rows: Iterable[Rows], single: Encoded, config: Config
    ) -> Encoded:
        return single if encoding is single.encoding else self._stored(encoding, rows, config)

    def _stored(self, encoding: Encoding, rows: Iterable[Rows], config: Config) -> Encoded:
        store = RowStore(prefetched(rows), config.seed, config.cache_dir)
        weights, labels = self.valid.targets["weights"], self.valid.targets["labels"]
        valid_weights = np.bincount(labels.astype(int), weights)
        if not 0 < store.click_weight < store.total_weight or not valid_weights.all():
            raise InputError(
                f"Column {config.weight!r} gives all clicks or all non-clicks the weight 0, in the "
                "training or the validation rows. Both classes are needed."
            )
        return Encoded(encoding, store, encoding.encode(self.valid))

    def _blocks(self, activity: str) -> Iterator[Block]:
        release_freed_memory()
        with self._progress.bar(activity, self.rows) as bar:
            for block in prefetched(self._train()):
                yield block
                bar.update(len(block))

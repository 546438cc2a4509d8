"""Encodes a log's rows for training, once for each distinct choice of features."""

import dataclasses
from collections.abc import Iterable, Iterator

from tfctr.allocator import release_freed_memory
from tfctr.dataset.blocks import Block
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.rows import Rows
from tfctr.dataset.rowstore import RowStore
from tfctr.dataset.seen import SeenRows
from tfctr.errors import InputError
from tfctr.features import fitting
from tfctr.features.census import hashes_of, take_census
from tfctr.features.fitted import Features
from tfctr.features.vocabulary import RowAllocator
from tfctr.io.prefetch import prefetched
from tfctr.progress import Progress
from tfctr.recipe import Recipe, recipe_for


@dataclasses.dataclass(frozen=True)
class EncodedLog:
    """The rows that a model trains and is validated on."""

    features: Features
    train: RowStore
    valid: Rows


class Preparation:
    """Counts the training rows' ids once, and remembers each encoding that it has made.

    Args:
        known: Features that are to be used as they are, or followed.
        seen: The rows that an earlier run has trained on.

    Attributes:
        log: Less the validation rows that are also trained on.
    """

    def __init__(
        self,
        log: ClickLog,
        progress: Progress,
        known: Features | None = None,
        seen: SeenRows | None = None,
    ) -> None:
        self.log, self._progress = log, progress
        self._made: dict[tuple[object, ...], EncodedLog] = {}
        known = known or self._draft(recipe_for(log.config, log.train_rows))
        self.census = take_census(self._blocks("counting ids"), log.train_rows, known, log.config)
        self._validate_on_unseen(self.census.seen.after(seen) if seen else self.census.seen)

    def of_columns(self, recipe: Recipe) -> EncodedLog:
        """The rows without derived fields."""
        draft = self._draft(recipe)
        key = (*draft.of_columns, recipe.min_count)
        if key not in self._made:
            self._made[key] = self._named(fitting.fit_columns(draft, self.census, recipe))
        return self._made[key]

    def fitted(self, recipe: Recipe) -> EncodedLog:
        first, draft = self.of_columns(recipe), self._draft(recipe)
        key = (first.features, *draft.derived)
        if key not in self._made:
            derived = fitting.fit_derived(first.features, draft, first.train, recipe)
            self._made[key] = self._stored(*derived)
        return self._made[key]

    def following(self, earlier: Features, recipe: Recipe) -> tuple[EncodedLog, RowAllocator]:
        """The rows under the next generation of features, and which table rows changed hands."""
        allocator = earlier.allocator()
        first = self._named(fitting.follow_columns(earlier, self.census, allocator, recipe))
        derived = fitting.follow_derived(first.features, earlier, first.train, allocator, recipe)
        return self._stored(*derived), allocator

    def as_given(self, features: Features, recipe: Recipe) -> EncodedLog:
        encoded = (rows for _, rows in features.encode_each(self._blocks("encoding")))
        given = self._stored(features, encoded)
        # Its click rates may have counted these very rows.
        return (
            self._stored(*fitting.relearned(features, given.train, recipe))
            if features.derived
            else given
        )

    def forget(self) -> None:
        """Frees the encodings that nothing else holds, and their rows on disk."""
        self._made.clear()
        self.census.counts.clear()

    def _draft(self, recipe: Recipe) -> Features:
        return fitting.draft_features(self.log.columns, self.log.sample, recipe)

    def _named(self, features: Features) -> EncodedLog:
        return self._stored(features, fitting.encode_and_name(features, self._blocks("encoding")))

    def _stored(self, features: Features, rows: Iterable[Rows]) -> EncodedLog:
        config, valid = self.log.config, self.log.valid
        if not isinstance(rows, RowStore):
            rows = RowStore(prefetched(rows), config.seed, config.cache_dir)
        if not 0 < rows.click_weight < rows.total_weight or not valid.labels.has_both_classes():
            raise InputError(
                f"Column {config.weight!r} gives all clicks or all non-clicks the weight 0, in the "
                "training or the validation rows. Both classes are needed."
            )
        return EncodedLog(features, rows, features.encode(valid))

    def _blocks(self, activity: str) -> Iterator[Block]:
        release_freed_memory()
        with self._progress.bar(activity, self.log.train_rows) as bar:
            for block in prefetched(self.log.train()):
                yield block
                bar.update(len(block))

    def _validate_on_unseen(self, seen: SeenRows) -> None:
        log = self.log
        hashes = hashes_of(log.valid, log.columns)
        if seen.tells_rows_apart(log.chance) and seen.share_held(hashes, log.chance):
            rest = log.valid.where(~seen.holds(hashes))
            if rest.labels.has_both_classes(each=10):
                note = f"Left out {len(hashes) - len(rest):,} validation rows that also train."
                self.log = dataclasses.replace(log, valid=rest, notes=[*log.notes, note])

"""Encodes a log's rows for training."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from tfctr.allocator import release_freed_memory
from tfctr.dataset.blocks import Block
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.labels import Labels
from tfctr.dataset.rows import Rows
from tfctr.dataset.rowstore import RowStore
from tfctr.dataset.seen import SeenRows
from tfctr.dataset.timeline import Folds, Timeline
from tfctr.errors import InputError
from tfctr.features import fitting
from tfctr.features.census import hashes_of, take_census
from tfctr.features.fitted import Features
from tfctr.features.newcomers import Newcomers
from tfctr.features.replay import Replay
from tfctr.features.vocabulary import RowAllocator
from tfctr.io.prefetch import prefetched
from tfctr.progress import Progress
from tfctr.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class EncodedLog:
    """The rows that a model trains and is validated on.

    Attributes:
        latest: The validation rows as they are to be learned in the end, if they are.
        stand_ins: See `Newcomers.settle`.
        outlook: Rows as they were trained on, and as they would be a period later.
    """

    features: Features
    train: RowStore
    valid: Rows
    latest: Rows | None = None
    stand_ins: np.ndarray | None = None
    outlook: tuple[Rows, Rows] | None = None


class Preparation:
    """Counts the training rows' ids, and then encodes them once.

    Args:
        known: Features that are to be used as they are, or followed.
        seen: The rows that an earlier run has trained on.

    Attributes:
        log: Less the rows that would be learned twice, or validate after being learned.
        seen: The rows that are trained on before validation, if any could be validation rows.
    """

    def __init__(
        self,
        log: ClickLog,
        recipe: Recipe,
        progress: Progress,
        known: Features | None = None,
        seen: SeenRows | None = None,
    ) -> None:
        self.log, self.seen, self._recipe, self._progress = log, seen, recipe, progress
        if seen and log.timeline:
            self._train_on_unseen(seen)
        log, latest = self.log, [self.log.valid] * log.learns_latest
        self._added = fitting.added_fields(log, recipe, known) if known else []
        known = (
            known.without({*log.inputs.left_out}) if known else fitting.draft_features(log, recipe)
        )
        self._known = dataclasses.replace(known, columns=log.columns, sides=log.sides)
        blocks = itertools.chain(self._blocks("counting ids"), log.team.once(latest))
        rows = log.train_rows + sum(map(len, latest))
        counted = dataclasses.replace(self._known, fields=[*known.fields, *self._added])
        self.census = take_census(blocks, rows, counted, log.config, log.team)
        if not (latest or log.is_small):
            self.seen = self.census.seen.after(seen) if seen else self.census.seen
        if self.seen and not log.is_small:
            self._validate_on_unseen(self.seen)

    def fitted(self) -> EncodedLog:
        allocator = RowAllocator()
        features = fitting.fit_columns(self._known, self.census, self._recipe, allocator)
        return self._with_pairs(self._encoded(features, allocator, is_first=True), allocator)

    def following(self, days: int) -> tuple[EncodedLog, RowAllocator]:
        """The rows under the features so many days on, and which table rows changed hands."""
        allocator = self._known.allocator()
        features = fitting.follow_columns(
            self._known, days, self.census, allocator, self._recipe, self._added
        )
        return self._with_pairs(self._encoded(features, allocator), allocator), allocator

    def as_given(self) -> EncodedLog:
        """Under the same layout. Click rates start over, as they may have counted these rows."""
        blank = dataclasses.replace(self._known, statistics={}, borrowed=None)
        return self._encoded(blank, RowAllocator())

    def _encoded(
        self, features: Features, allocator: RowAllocator, is_first: bool = False
    ) -> EncodedLog:
        self.census.counts.clear()
        log, recipe = self.log, self._recipe
        latest = [*fitting.encode_and_name(features, [log.valid] * log.learns_latest)]
        rows = fitting.encode_and_name(features, self._blocks("encoding"), log.team)
        if log.timeline:
            return self._in_time_order(features, rows, latest, allocator, log.timeline, is_first)
        if features.statistic_names:
            folds = Folds(log.period.end or 0.0)
            rows = Replay(features, rows, None, folds, recipe, log.team).blocks()
        return EncodedLog(features, self._stored(rows), features.encode(log.valid))

    def _in_time_order(
        self,
        features: Features,
        rows: Iterable[Rows],
        latest: list[Rows],
        allocator: RowAllocator,
        timeline: Timeline,
        is_first: bool,
    ) -> EncodedLog:
        log, recipe = self.log, self._recipe
        newcomers = Newcomers(
            features, allocator, timeline, is_first, {f.name for f in self._added}
        )
        held_out = newcomers.note(latest[0]) if latest else None
        replay = Replay(features, map(newcomers.note, rows), held_out, timeline, recipe, log.team)
        newcomers.share_notes(log.team)
        blocks = replay.blocks()
        if log.is_small:
            train = self._stored(map(newcomers.for_training, blocks))
            return EncodedLog(
                features, train, features.encode(log.valid), None, newcomers.settle(log.team)
            )
        may_mute = {*features.statistic_names} - {name for pair in recipe.cross for name in pair}
        muted = is_first and newcomers.mute_short_lived(features.encode(log.sample), may_mute)
        if muted and log.sample.labels.take(_later(log.sample.labels, timeline)).has_enough_clicks:
            # Where ids are short-lived, the statistics carry the model. The first period has none
            # yet, so it is not trained on.
            blocks = (block.take(_later(block.labels, timeline)) for block in blocks)
        else:
            newcomers.hides_clocks = is_first and timeline.length < recipe.refresh_seconds
        train = self._stored(map(newcomers.for_training, map(newcomers.hidden, blocks)))
        valid = newcomers.hidden(replay.latest) if replay.latest else features.encode(log.valid)
        stand_ins = newcomers.settle(log.team)
        unhidden = replay.latest and newcomers.shown(replay.latest)
        outlook = replay.outlook()
        if outlook:
            outlook = newcomers.hidden(outlook[0]), newcomers.hidden(outlook[1], as_served=True)
        valid = valid.but(ids=stand_ins[valid.ids])
        return EncodedLog(features, train, valid, unhidden, stand_ins, outlook)

    def _with_pairs(self, first: EncodedLog, allocator: RowAllocator) -> EncodedLog:
        if not first.features.derived:
            return first
        features = fitting.fit_derived(first.features, first.train, allocator, self._recipe)
        rows = map(features.with_derived, first.train)
        valid = features.with_derived(first.valid)
        latest = first.latest and features.with_derived(first.latest)
        own = first.outlook
        outlook = own and (features.with_derived(own[0]), features.with_derived(own[1]))
        return EncodedLog(features, self._stored(rows), valid, latest, first.stand_ins, outlook)

    def _stored(self, rows: Iterable[Rows]) -> RowStore:
        log, config = self.log, self.log.config
        store = RowStore(prefetched(rows), config.seed, config.cache_dir, log.team)
        has_both = (
            0 < store.click_weight < store.total_weight and log.valid.labels.has_both_classes()
        )
        if not (has_both or (log.is_small and store.total_weight)):
            raise InputError(
                f"Column {config.weight!r} gives all clicks or all non-clicks the weight 0, in the "
                "training or the validation rows. Both classes are needed."
            )
        return store

    def _blocks(self, activity: str) -> Iterator[Block]:
        release_freed_memory()
        with self._progress.bar(activity, self.log.train_rows // self.log.team.workers) as bar:
            for block in prefetched(self.log.train()):
                yield block
                bar.update(len(block))

    def _holds_some(self, seen: SeenRows, rows: Block) -> bool:
        is_sure = seen.tells_rows_apart(self.log.chance)
        return is_sure and bool(seen.share_held(hashes_of(rows, self.log.columns), self.log.chance))

    def _train_on_unseen(self, seen: SeenRows) -> None:
        """A row that comes again, as in overlapping files, would meet its own click in its past."""
        log = self.log

        def unseen(rows: Block) -> Block:
            return rows.where(~seen.holds(hashes_of(rows, log.columns)))

        if self._holds_some(seen, log.overview) and unseen(log.sample).labels.has_both_classes(10):
            rows = sum(log.team.gather(sum(len(unseen(block)) for block in log.train())))
            note = f"Left out {log.train_rows - rows:,} rows that were learned already."
            self.log = dataclasses.replace(
                log,
                train=lambda: filter(len, map(unseen, log.train())),
                train_rows=rows,
                notes=[*log.notes, note],
            )

    def _validate_on_unseen(self, seen: SeenRows) -> None:
        log = self.log
        if self._holds_some(seen, log.valid):
            rest = log.valid.where(~seen.holds(hashes_of(log.valid, log.columns)))
            if rest.labels.has_both_classes(each=10):
                note = f"Left out {len(log.valid) - len(rest):,} validation rows that also train."
                self.log = dataclasses.replace(log, valid=rest, notes=[*log.notes, note])


def _later(labels: Labels, timeline: Timeline) -> np.ndarray:
    """The places of the rows after the first period."""
    return np.flatnonzero(timeline.ages(labels.times) < timeline.first_age)

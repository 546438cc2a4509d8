"""Ids that came during a log, and so were unseen to the version that served their first period."""

import dataclasses
from collections.abc import Container

import numpy as np

from tfctr.dataset.rows import Rows
from tfctr.dataset.split import DAY
from tfctr.dataset.timeline import Timeline
from tfctr.features.field import Field
from tfctr.features.fitted import Features
from tfctr.features.vocabulary import RowAllocator
from tfctr.team import Team


class Newcomers:
    """Hides the ids that the `allocator` has just given rows, in the period when each first came.

    Args:
        is_first: No model came before. Every id is then new in the first period, and is shown.
        added: The fields of columns that this log is the first to have. Their ids are shown too.

    Attributes:
        hides_clocks: Within a log's only period, counts and ages grow with the hour and would pass
            for it. This keeps them from training.
    """

    hides_clocks = False

    def __init__(
        self,
        features: Features,
        allocator: RowAllocator,
        timeline: Timeline,
        is_first: bool,
        added: Container[str] = (),
    ) -> None:
        self._features, self._timeline, self._is_first = features, timeline, is_first
        self._stand_ins = np.arange(features.layout.table_rows, dtype=np.int32)
        for rows, shared in allocator.inherited:
            self._stand_ins[rows] = shared
        self._firsts = np.full(len(self._stand_ins), timeline.end)
        self._is_trained, self._is_muted = np.zeros((2, len(self._stand_ins)), bool)
        self._fields = [f for f in features.of_columns if f.vocabulary and f.name not in added]
        self._slots = [features.layout.slots_of(field.name) for field in self._fields]

    def note(self, rows: Rows) -> Rows:
        """Learns when each id first came. It must see every row before it hides any."""
        times = self._timeline.clipped(rows.labels.times)
        for slots in self._slots:
            ids = rows.ids[:, slots]
            np.minimum.at(self._firsts, ids.ravel(), np.repeat(times, ids.shape[1]))
        return rows

    def share_notes(self, team: Team) -> None:
        """Once every worker has noted its rows."""
        team.combine(self._firsts, np.minimum)

    def mute_short_lived(self, sample: Rows, may_mute: set[str]) -> list[Field]:
        """Takes their rows from the columns in which most of a day's rows hold that day's ids.

        Such a row learns its id's whole future, and the next day's ids have none.
        """
        days = dataclasses.replace(self._timeline, length=DAY).with_a_past()
        ages, muted = days.ages(sample.labels.times), []
        for field in (field for field in self._fields if field.name in may_mute):
            ids = self._features.ids_of(field.name, sample)
            judged = ~field.unseen(ids) & (ages < days.first_age)
            if 2 * np.sum(days.ages(self._firsts[ids[judged]]) == ages[judged]) > judged.sum():
                self._is_muted[self._features.mute(field)] = True
                muted.append(field)
        return muted

    def hidden(self, rows: Rows, as_served: bool = False) -> Rows:
        """The rows without what the version that served them could not have known."""
        ids, ages = rows.ids.copy(), self._timeline.ages(rows.labels.times)[:, None]
        has_past = ages < (self._timeline.first_age if self._is_first else np.inf)
        for slots in self._slots:
            own = ids[:, slots]
            is_new = (self._timeline.ages(self._firsts[own]) == ages) & has_past
            ids[:, slots] = np.where(is_new | self._is_muted[own], self._stand_ins[own], own)
        return rows.but(ids=ids if as_served else self._without_clocks(ids))

    def _without_clocks(self, ids: np.ndarray) -> np.ndarray:
        for field in self._features.fields:
            if field.statistic and self.hides_clocks:
                ids[:, self._features.layout.slots_of(field.name).start] = field.first_row
        return ids

    def for_training(self, rows: Rows) -> Rows:
        """Notes which rows of the table they reach."""
        self._is_trained[rows.ids] = True
        return rows

    def shown(self, rows: Rows) -> Rows:
        """The rows with every id that has a row of its own."""
        ids = np.where(self._is_muted[rows.ids], self._stand_ins[rows.ids], rows.ids)
        return rows.but(ids=self._without_clocks(ids))

    def settle(self, team: Team) -> np.ndarray:
        """For each table row, itself or, if no training has reached it, the one to copy.

        Tomorrow's weekday and ages would otherwise meet rows that the rest has drifted away from.
        """
        team.combine(self._is_trained, np.logical_or)
        stand_ins = np.where(self._is_trained, np.arange(len(self._stand_ins)), self._stand_ins)
        features, borrowed = self._features, []
        is_trained = np.full(len(stand_ins), features.borrowed is not None)
        is_trained[features.borrowed or []] = False
        is_trained |= self._is_trained
        for field in features.of_columns:
            block = field.first_row + np.arange(field.rows)
            stand_ins[block] = field.first_row + field.stand_ins(is_trained[block])
            borrowed += block[stand_ins[block] != block].tolist()
        features.borrowed = borrowed
        return stand_ins.astype(np.int32)

"""Timestamps: the event's hour, weekday and day in UTC, and how long before it any other was."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import tensorflow as tf

from tfctr.dataset.split import DAY
from tfctr.features.field import Draft
from tfctr.features.numbers import BucketField, bucket_edges
from tfctr.schema import Column

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request

_MAX_DAY_BUCKETS = 4096
# Each part is floor((seconds + shift) / unit) mod period, if any. 1 January 1970 was a Thursday.
_PARTS = {"hour": (0, 3600, 24), "weekday": (3 * DAY, DAY, 7), "day": (0, DAY, 0)}


class TimeField(BucketField, frozen=True, kw_only=True, tag="time"):
    part: Literal["hour", "weekday", "day"]

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        for name in (column.name for column in _with_parts(draft)):
            parts = {"hour": np.arange(23) + 0.5, "weekday": np.arange(6) + 0.5}
            seconds = draft.sample.numbers(name)
            days = np.sort(np.floor(seconds[np.isfinite(seconds)] / DAY))
            if draft.recipe.day_field and len(days):
                # As buckets, days still to come fall in with the latest, not in an untrained row.
                parts["day"] = bucket_edges(days, _MAX_DAY_BUCKETS)
            for part, edges in parts.items():
                yield cls.of(draft.unused_name(f"{name}.{part}"), (name,), edges, part=part)

    @classmethod
    def numbers(cls, fields: Sequence[Self], request: Request) -> tf.Tensor:
        shift, unit, period = np.array([_PARTS[f.part] for f in fields], float).T[:, :, None]
        units = tf.floor((request.numbers(fields) + shift) / unit)
        return units - period * tf.floor(units / np.maximum(period, 1))

    def stand_ins(self, is_trained: np.ndarray) -> np.ndarray:
        """An hour or a weekday that has not come yet is like the last one before it that has."""
        own, trained = np.arange(self.rows), np.flatnonzero(is_trained[:-1])
        if len(trained):
            own[:-1] = trained[np.searchsorted(trained, own[:-1], "right") - 1]
        return own

    def describe(self, features: Features) -> str:
        return self.part

    def row_labels(self) -> list[Any]:
        return super().row_labels() if self.part == "day" else [*range(self.rows - 1), "missing"]


class ElapsedField(BucketField, frozen=True, kw_only=True, tag="elapsed"):
    """The seconds from its first source, such as a signup, to its second, the event."""

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        clock = draft.inputs.clock
        for column in draft.columns_of("time"):
            if clock and column != clock:
                ages = draft.sample.numbers(clock.name) - draft.sample.numbers(column.name)
                known = np.sort(ages[np.isfinite(ages)])
                edges = bucket_edges(known if len(known) else np.zeros(1), draft.recipe.buckets)
                yield cls.of(
                    draft.unused_name(f"{column.name}.age"), (column.name, clock.name), edges
                )

    @classmethod
    def numbers(cls, fields: Sequence[Self], request: Request) -> tf.Tensor:
        events = tf.gather(request.values(fields[0], 1), request.codes(fields[0], 1))
        return events - request.numbers(fields)

    def describe(self, features: Features) -> str:
        return f"age at {self.sources[1]}"


def _with_parts(draft: Draft) -> list[Column]:
    """The event's time, and any other whose parts the user joins to something."""
    recipe, clock = draft.recipe, draft.inputs.clock
    named = {
        name.rpartition(".")[0].lower() for names in recipe.cross + recipe.rates for name in names
    }
    return [c for c in draft.columns_of("time") if clock in (None, c) or c.name.lower() in named]

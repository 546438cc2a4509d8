"""Timestamps: their hour, weekday and day, in UTC."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import tensorflow as tf

from tfctr.dataset.split import DAY
from tfctr.features.field import Draft
from tfctr.features.numbers import BucketField, bucket_edges

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request

_MAX_DAY_BUCKETS = 32
# Each part is floor((seconds + shift) / unit) mod period, if any. 1 January 1970 was a Thursday.
_PARTS = {"hour": (0, 3600, 24), "weekday": (3 * DAY, DAY, 7), "day": (0, DAY, 0)}


class TimeField(BucketField, frozen=True, kw_only=True, tag="time"):
    part: Literal["hour", "weekday", "day"]

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        for name in (column.name for column in draft.columns_of("time")):
            parts = {"hour": np.arange(23) + 0.5, "weekday": np.arange(6) + 0.5}
            seconds = draft.sample.numbers(name)
            days = np.sort(np.floor(seconds[np.isfinite(seconds)] / DAY))
            if draft.recipe.day_field and len(days):
                # As buckets, days still to come fall in with the latest, not in an untrained row.
                parts["day"] = bucket_edges(days, _MAX_DAY_BUCKETS)
            for part, edges in parts.items():
                yield cls.of(draft.unused_name(f"{name}.{part}"), (name,), edges, part=part)

    @classmethod
    def numbers(cls, fields: Sequence[Self], request: "Request") -> tf.Tensor:
        shift, unit, period = np.array([_PARTS[f.part] for f in fields], float).T[:, :, None]
        units = tf.floor((request.numbers(fields) + shift) / unit)
        return units - period * tf.floor(units / np.maximum(period, 1))

    def describe(self, features: "Features") -> str:
        return self.part

    def row_labels(self) -> list[Any]:
        return super().row_labels() if self.part == "day" else [*range(self.rows - 1), "missing"]

"""How often a row's id is in its history, and how near to either end."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import tensorflow as tf

from tfctr.features.field import Draft, Encoded, Field
from tfctr.features.histories import HistoryField
from tfctr.features.keys import id_keys

if TYPE_CHECKING:
    from tfctr.features.fitted import Features
    from tfctr.features.graph import Request

# The smallest count, or position from 1, that each row of the table stands for. 0 is no match.
_STARTS = np.array([0, 1, 2, 3, 5, 9, 17], np.int32)
_FAR = 2**20


class MatchField(Field, frozen=True, kw_only=True, tag="match"):
    """Its sources are those of the field `history`."""

    history: str
    figure: Literal["count", "from start", "from end", "length"] = "count"

    @classmethod
    def fit(cls, draft: Draft) -> Iterator[Self]:
        for history in [field for field in draft.fields if isinstance(field, HistoryField)]:
            own, ids = history.sources
            base = cls(name="", sources=(own, ids), rows=len(_STARTS), history=history.name)
            yield base.but(name=draft.unused_name(f"{ids} in {own}"))
            for figure in ("from start", "from end", "length"):
                yield base.but(name=draft.unused_name(f"{ids} in {own}, {figure}"), figure=figure)

    @classmethod
    def encode(cls, fields: Sequence[Self], request: Request) -> Encoded:
        figures = {field.history: field for field in fields}
        found = {name: field._figures(request) for name, field in figures.items()}
        numbers = tf.stack([found[field.history][field.figure] for field in fields], axis=1)
        buckets = np.searchsorted(_STARTS, np.arange(_STARTS[-1] + 1), "right").astype(np.int32) - 1
        rows = tf.gather(buckets, tf.minimum(numbers, _STARTS[-1]))
        return rows + [field.first_row for field in fields], None

    def _figures(self, request: Request) -> dict[str, tf.Tensor]:
        (keys, places, scales), codes = request.tokens(self.history), request.codes(self)
        is_token = scales > 0
        ids = id_keys(request.values(self, 1), request.column(self, 1).whole)
        ids = tf.gather(ids, request.codes(self, 1))
        tokens = tf.gather(tf.where(is_token, tf.gather(keys, places), 0), codes)
        lengths = tf.gather(tf.reduce_sum(tf.cast(is_token, tf.int32), axis=1), codes)
        # Few slots match, so the rest works on those alone.
        rows, slots = tf.unstack(tf.cast(tf.where(tokens == ids[:, None]), tf.int32), 2, axis=1)
        count = tf.size(ids)
        nearest = {"from start": slots + 1, "from end": tf.gather(lengths, rows) - slots}
        return {
            "count": tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, count),
            "length": lengths,
        } | {
            name: tf.minimum(tf.math.unsorted_segment_min(own, rows, count), _FAR) % _FAR
            for name, own in nearest.items()
        }

    def describe(self, features: Features) -> str:
        return "matches" + f" {self.figure}" * (self.figure != "count")

    def row_labels(self) -> list[Any]:
        return _STARTS.tolist()

"""Encoded rows."""

import dataclasses

import numpy as np

from tfctr.dataset.aligned import Aligned
from tfctr.dataset.labels import NO_LABELS, Labels


@dataclasses.dataclass(frozen=True)
class Rows(Aligned):
    """See `tfctr.layout.Layout` for `ids` and `values`.

    `keys` holds, until the rows are given their past, each one's key in each statistic.
    """

    ids: np.ndarray
    values: np.ndarray
    labels: Labels = NO_LABELS
    keys: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        return {"ids": self.ids, "values": self.values}

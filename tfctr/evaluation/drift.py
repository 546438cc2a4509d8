"""How many of each column's values are missing or unseen, beside training's shares."""

import collections
from collections.abc import Iterator

from tfctr.dataset.blocks import Block
from tfctr.dataset.rows import Rows
from tfctr.trained import TrainedModel

_NEARLY_ALL = 0.9
# A few rows prove little: the share must be this unlikely under training's.
_BY_CHANCE = 1e-3


class Drift:
    """Counts over the rows that it is given."""

    def __init__(self, trained: TrainedModel) -> None:
        self._trained, self._rows = trained, 0
        self._sums: dict[tuple[str, str], float] = collections.defaultdict(float)

    def add(self, block: Block, rows: Rows) -> None:
        self._rows += len(rows)
        for name in block.values:
            self._sums["missing", name] += float(block.missing(name).sum())
        for name, shares in self._trained.features.unseen(block, rows).items():
            self._sums["unseen", name] += float(shares.sum())

    def by_column(self) -> dict[str, dict]:
        baseline, rows = self._trained.record.baseline, max(self._rows, 1)
        return {
            name: {
                "missing": self._sums["missing", name] / rows,
                "missing_in_training": share,
                "unseen": self._sums["unseen", name] / rows if name in baseline.unseen else None,
                "unseen_in_training": baseline.unseen.get(name),
            }
            for name, share in baseline.missing.items()
        }

    def warnings(self) -> Iterator[str]:
        """For each column that tells the model next to nothing, unlike in training."""
        for name, shares in self.by_column().items():
            now, then = (
                shares[f"missing{when}"] + (shares[f"unseen{when}"] or 0)
                for when in ("", "_in_training")
            )
            if now >= _NEARLY_ALL and 1 - now < (1 - then) / 4 and then**self._rows < _BY_CHANCE:
                kind = "missing" if 2 * shares["missing"] > now else "unseen"
                yield (
                    f"Column {name!r} is {kind} in {shares[kind]:.0%} of the rows, against "
                    f"{shares[f'{kind}_in_training']:.0%} in training, so the scores make almost "
                    "no use of it. Check that it is written as it was there."
                )

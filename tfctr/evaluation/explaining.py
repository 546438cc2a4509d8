"""Each raw column's effect on a row's logit: its Shapley value against a few usual rows."""

from collections.abc import Iterator

import numpy as np

from tfctr.dataset.blocks import Block
from tfctr.dataset.labels import NO_LABELS
from tfctr.trained import TrainedModel

_USUAL_ROWS, _CANDIDATES = 16, 256
_SCORED_AT_ONCE = 32_768


class Explainer:
    """Turns each usual row into the given one, a column at a time, and notes what each step adds.

    It goes in a random order and in the reverse, which is exact where columns act alone or in
    pairs, as an FM's do. The steps always add up to the difference in the logit.
    """

    def __init__(self, trained: TrainedModel) -> None:
        self._trained, self._names = trained, trained.record.inputs.names
        self.usual = self._usual_rows(
            trained.record.held_out.only(self._names).with_labels(NO_LABELS)
        )
        random, count = np.random.default_rng(0), len(self._names)
        turns = random.permuted(np.tile(np.arange(count), (len(self.usual), 1)), axis=1)
        # For each usual row and each direction, the step at which each column changes.
        self._turns = np.stack([turns, count - 1 - turns], axis=1)
        self._starts = self._logits(self.usual)

    def beside(self, scores: np.ndarray, block: Block) -> np.ndarray:
        """These rows' scores, then the baseline and each column's effect."""
        size = max(_SCORED_AT_ONCE // self._turns.size, 1)
        parts = (
            block.take(np.arange(len(block))[at : at + size]) for at in range(0, len(block), size)
        )
        baseline = np.full((len(block), 1), self._starts.mean())
        return np.hstack([scores, baseline, np.vstack([*self._effects(parts)])], dtype=np.float32)

    def _effects(self, parts: Iterator[Block]) -> Iterator[np.ndarray]:
        is_given = self._turns[:, :, None] <= np.arange(len(self._names))[:, None]
        usual = np.arange(len(self.usual))[:, None, None]
        mixed = (
            _mixed(part, self.usual, np.arange(len(part))[:, None, None, None], usual, is_given)
            for part in parts
        )
        for _, rows in self._trained.features.encode_each(mixed):
            logits = self._calibrated(self._trained.logits(rows)).reshape(-1, *self._turns.shape)
            steps = np.diff(logits - self._starts[:, None, None], axis=3, prepend=0)
            yield np.take_along_axis(steps, self._turns[None], axis=3).mean(axis=(1, 2))

    def _usual_rows(self, held_out: Block) -> Block:
        """Picks rows whose mean logit, and each column's mean effect, are those of many."""
        many = held_out.take(np.random.default_rng(0).permutation(len(held_out))[:_CANDIDATES])
        each, alone = np.arange(len(many))[:, None], np.eye(len(self._names), dtype=bool)
        effects = self._logits(_mixed(many, many, each, np.array(0), alone)).reshape(len(many), -1)
        effects = np.column_stack([effects, self._logits(many)])
        effects -= effects.mean(axis=0)
        chosen: list[int] = []
        while len(chosen) < min(_USUAL_ROWS, len(many)):
            gaps = np.square(effects[chosen].sum(axis=0) + effects).sum(axis=1)
            gaps[chosen] = np.inf
            chosen.append(int(gaps.argmin()))
        return many.take(np.array(chosen))

    def _logits(self, block: Block) -> np.ndarray:
        return self._calibrated(self._trained.logits(self._trained.features.encode(block)))

    def _calibrated(self, logits: np.ndarray) -> np.ndarray:
        line = self._trained.record.calibrations.served
        return logits[:, 0].astype(np.float64) * line.scale + line.offset


def _mixed(
    first: Block, second: Block, of_first: np.ndarray, of_second: np.ndarray, is_first: np.ndarray
) -> Block:
    """Rows that take each cell from a row of either block. The mask's last axis is the columns."""
    both = Block.join([first, second])
    codes = {
        name: np.where(is_first[..., at], own[of_first], own[len(first) + of_second]).ravel()
        for at, (name, own) in enumerate(both.codes.items())
    }
    return Block(both.values, codes)

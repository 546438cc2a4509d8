"""What a run keeps beside its weights. None of it needs TensorFlow."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tfctr.calibration import Calibration
from tfctr.dataset.blocks import Block
from tfctr.dataset.clicklog import Inputs, open_labelled
from tfctr.dataset.history import Day, History
from tfctr.dataset.seen import SeenRows
from tfctr.dataset.sides import SideTable
from tfctr.io import Log
from tfctr.recipe import Recipe
from tfctr.schema import Head


class Calibrations(msgspec.Struct):
    """From logits to probabilities.

    Attributes:
        halves: For each half of the validation rows, one fitted on the other half, so that the
            gate can score those rows fairly.
        position_biases: The logit that each slot adds in training.
        further: Those of each label after the first.
    """

    served: Calibration
    halves: tuple[Calibration, Calibration]
    position_biases: dict[str, float]
    further: dict[str, Calibrations] = {}

    def of(self, head: Head) -> Calibrations:
        return self.further[head.name] if head.number else self

    def outputs(
        self, logits: np.ndarray, heads: Sequence[Head], half: int | None = None
    ) -> np.ndarray:
        """Each label's probability, as it is served or by one of the `halves`: (rows, heads)."""
        lines = (own.served if half is None else own.halves[half] for own in map(self.of, heads))
        scores = np.stack([line(own) for line, own in zip(lines, logits.T, strict=True)], axis=1)
        return np.where([head.after_click for head in heads], scores * scores[:, :1], scores)


class Baseline(msgspec.Struct):
    """What drift is measured from: each column's shares of the training and the validation rows."""

    missing: dict[str, float]
    unseen: dict[str, float]


class Lineage(msgspec.Struct):
    """Which rows a run comes from. Sources are known by their digests.

    Attributes:
        sources: Those that this run trained on.
        consumed: Those, and the ones of the runs that it was started from.
        validation_digests: The validation rows' own sources, if they had any.
        day, history: This run's rows, and what was known before them.
        chance: How likely two separate impressions are to have equal inputs.
        at_fault: The sources that the gate blamed.
        learned_held_out: Whether it has learned its validation rows in the end.
        withdrawn: Whether it was rolled back.
    """

    sources: list[str]
    consumed: list[str]
    validation_digests: list[str]
    day: Day
    history: History = msgspec.field(default_factory=History)
    chance: float = 0.0
    at_fault: list[str] = []
    learned_held_out: bool = False
    withdrawn: bool = False

    def continues(self, earlier: Lineage) -> bool:
        """Whether it is a warm start from that run."""
        before = self.consumed[: -len(self.sources)]
        return bool(before) and before == earlier.consumed[-len(before) :]


@dataclasses.dataclass
class Record:
    """A run's settings, results and memory of its rows.

    Attributes:
        metrics: The contents of metrics.json.
        held_out: The validation rows, which the next warm start learns if this run has not.
        seen: The rows that were trained on.
        sides: The side tables.
    """

    recipe: Recipe
    metrics: dict[str, Any]
    inputs: Inputs
    calibrations: Calibrations
    baseline: Baseline
    lineage: Lineage
    held_out: Block
    seen: SeenRows
    sides: list[SideTable]

    @property
    def history(self) -> History:
        """What this run knows, its own day included."""
        return self.lineage.history.after(self.lineage.day)

    def results_of(self, head: Head) -> dict[str, Any]:
        """The part of `metrics` that is about this label."""
        return self.metrics["labels"][head.name] if head.number else self.metrics

    def open(self, data: Any, format: str | None, encoding: str) -> Log:
        """Opens rows for this run to score."""
        settings = self.recipe.updated(format=format, encoding=encoding)
        return open_labelled(data, settings, self.inputs.own_names)

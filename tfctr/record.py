"""What a run keeps beside its weights. Reading it needs no TensorFlow."""

import dataclasses
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tfctr.calibration import Calibration
from tfctr.config import Config, read_settings
from tfctr.dataset.blocks import Block, true_weights
from tfctr.dataset.clicklog import open_labelled
from tfctr.dataset.history import ColumnSummary, Day, History, Period
from tfctr.dataset.overview import summarize_columns
from tfctr.dataset.seen import SeenRows
from tfctr.io import Log
from tfctr.release.folder import ModelFolder, reading
from tfctr.schema import Column


class Facts(msgspec.Struct):
    """The contents of state/facts.json.

    Attributes:
        half_calibrations: For each half of the validation rows, a calibration fitted on the
            other half, so that the gate can score those rows fairly.
        position_biases: The logit that each slot adds.
        sources: Digests of the sources that this run trained on.
        consumed: Those, and the ones of the runs that it was started from.
        validation_digests: Digests of the validation rows' own sources, if they had any.
        missing, unseen: For each column, those shares of the training and the validation rows.
        day, history: This run's rows, and what was known before them.
        at_fault: If the gate objected, the digests of the sources that it blames.
        chance: How likely two separate impressions are to have equal inputs.
    """

    columns: list[Column]
    time_column: Column | None
    calibration: Calibration
    half_calibrations: tuple[Calibration, Calibration]
    position_biases: dict[str, float]
    sources: list[str]
    consumed: list[str]
    validation_digests: list[str]
    missing: dict[str, float]
    unseen: dict[str, float]
    day: Day = msgspec.field(default_factory=lambda: Day(Period([]), 0, 0, 0.0, {}))
    history: History = msgspec.field(default_factory=History)
    at_fault: list[str] = []
    chance: float = 0.0


@dataclasses.dataclass
class Record:
    """A run's settings, results and memory of its rows.

    Attributes:
        metrics: The contents of metrics.json.
        held_out: The validation rows, which the next warm start learns.
        seen: The rows that were trained on.
    """

    config: Config
    metrics: dict[str, Any]
    facts: Facts
    held_out: Block
    seen: SeenRows

    @property
    def history(self) -> History:
        """What this run knows, its own day included."""
        if not self.facts.day.rows:
            self.facts.day = self._day_of_format_1()
        return self.facts.history.after(self.facts.day)

    def _day_of_format_1(self) -> Day:
        facts, rows = self.facts, self.held_out
        columns: dict[str, ColumnSummary] = summarize_columns(rows, facts.columns)
        for name, summary in columns.items():
            summary.missing, summary.unseen = facts.missing[name], facts.unseen.get(name)
        labels = rows.targets["labels"]
        level = float(np.average(labels, weights=true_weights(rows.targets, self.config)))
        return Day(Period(facts.sources), len(rows), int(labels.sum()), level, columns)

    @property
    def inputs(self) -> list[str]:
        return [column.name for column in self.facts.columns]

    def open(self, data: Any, format: str | None, encoding: str) -> Log:
        """Opens rows for this run to score."""
        return open_labelled(
            data, self.config.updated(format=format, encoding=encoding), self.inputs
        )

    def save(self, folder: Path) -> None:
        state = folder / "state"
        state.mkdir(exist_ok=True)
        (folder / "config.toml").write_text(self.config.to_toml(), encoding="utf-8")
        (folder / "metrics.json").write_bytes(to_json(self.metrics))
        (state / "facts.json").write_bytes(to_json(self.facts))
        self.held_out.save(state / "held_out.parquet")
        self.seen.save(state)

    @classmethod
    def load(cls, folder: Path) -> "Record":
        state = folder / "state"
        with reading(folder):
            return cls(
                Config().updated(**read_settings(folder / "config.toml")),
                msgspec.json.decode((folder / "metrics.json").read_bytes()),
                msgspec.json.decode((state / "facts.json").read_bytes(), type=Facts),
                Block.load(state / "held_out.parquet"),
                SeenRows.load(state),
            )


def folder_history(folder: ModelFolder, served: Record) -> History:
    """What the served run knows, and what became of the runs after it."""
    history, learned = served.history, set(served.facts.consumed)
    refused, withdrawn = dict(history.refused), dict(history.withdrawn)
    for number in folder.runs():
        path = folder.run_path(number)
        if number <= folder.find() or not (path / "state/facts.json").exists():
            continue
        with reading(path):
            facts = msgspec.json.decode((path / "state/facts.json").read_bytes(), type=Facts)
        day = msgspec.structs.replace(facts.day, learned=False)
        if folder.was_withdrawn(number):
            withdrawn |= dict.fromkeys(facts.consumed, number)
            day.findings = {}
        else:
            refused |= dict.fromkeys(facts.at_fault, number)
        history = history.after(day)
    refused, withdrawn = (
        {digest: number for digest, number in runs.items() if digest not in learned}
        for runs in (refused, withdrawn)
    )
    return History(history.days, refused, withdrawn)


def to_json(value: Any) -> bytes:
    """Strict JSON: NaN becomes null."""
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"

"""What a run keeps beside its weights. Reading it needs no TensorFlow."""

import dataclasses
from pathlib import Path
from typing import Any

import msgspec

from tfctr.calibration import Calibration
from tfctr.config import Config, read_settings
from tfctr.data.arrays import load_arrays, save_arrays
from tfctr.data.blocks import Block
from tfctr.data.clicklog import Precedent, open_labelled
from tfctr.data.readers import Log
from tfctr.data.seen import SeenRows
from tfctr.export.folder import reading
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

    def precedent(self) -> Precedent:
        facts = self.facts
        return Precedent(
            facts.columns,
            facts.time_column,
            list(facts.position_biases),
            self.held_out,
            facts.validation_digests,
            facts.consumed,
        )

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
        save_arrays(state / "seen.npz", *self.seen.filters)

    @classmethod
    def load(cls, folder: Path) -> "Record":
        state = folder / "state"
        with reading(folder):
            return cls(
                Config().updated(**read_settings(folder / "config.toml")),
                msgspec.json.decode((folder / "metrics.json").read_bytes()),
                msgspec.json.decode((state / "facts.json").read_bytes(), type=Facts),
                Block.load(state / "held_out.parquet"),
                SeenRows(list(load_arrays(state / "seen.npz").values())),
            )


def to_json(value: Any) -> bytes:
    """Strict JSON: NaN becomes null."""
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"

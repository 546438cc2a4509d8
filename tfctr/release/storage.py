"""A run on disk. Only the model itself needs TensorFlow."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import pyarrow.parquet as pq

from tfctr import migrations
from tfctr.allocator import release_freed_memory
from tfctr.columns.times import as_text
from tfctr.config import read_settings
from tfctr.dataset.clicklog import Inputs
from tfctr.dataset.history import History
from tfctr.dataset.seen import SeenRows
from tfctr.dataset.sides import load_sides
from tfctr.errors import InputError
from tfctr.recipe import Recipe
from tfctr.record import Baseline, Calibrations, Lineage, Record
from tfctr.release.folder import ModelFolder, reading

if TYPE_CHECKING:
    from tfctr.trained import TrainedModel

_REPORTED_RUNS = 30
_PARTS: dict[str, Any] = {
    "inputs": Inputs,
    "calibrations": Calibrations,
    "baseline": Baseline,
    "lineage": Lineage,
}


def save_run(trained: TrainedModel, folder: Path) -> None:
    record, state = trained.record, folder / "state"
    state.mkdir(exist_ok=True)
    # Keras assembles its file in memory, so it goes before the others have taken any.
    trained.model.save(state / "model.keras")
    release_freed_memory()
    (folder / "config.toml").write_text(record.recipe.to_toml(), encoding="utf-8")
    (folder / "metrics.json").write_bytes(migrations.to_json(record.metrics))
    migrations.write(state / "facts.json", {name: getattr(record, name) for name in _PARTS})
    pq.write_table(record.held_out.to_table(), state / "held_out.parquet")
    record.seen.save(state)
    trained.features.save(state)


def load_record(folder: Path) -> Record:
    state = folder / "state"
    with reading(folder):
        facts = migrations.read(state / "facts.json")
        parts = {name: msgspec.convert(facts[name], kind) for name, kind in _PARTS.items()}
        return Record(
            recipe=msgspec.convert(read_settings(folder / "config.toml"), Recipe),
            metrics=migrations.read_results(folder / "metrics.json"),
            held_out=migrations.read_held_out(state / "held_out.parquet"),
            seen=SeenRows.load(state),
            sides=load_sides(parts["inputs"].columns, state),
            **parts,
        )


def load_run(
    folder: Path, record: Record | None = None, *, with_optimizer: bool = True
) -> TrainedModel:
    """Opens a run, whose record may have been read already."""
    import keras

    import tfctr.models  # noqa: F401 (registers the classes that a .keras file names)
    from tfctr.features.fitted import Features
    from tfctr.trained import TrainedModel
    from tfctr.training.own_model import float32_policy

    record = record or load_record(folder)
    path = folder / "state" / "model.keras"
    with reading(folder), float32_policy():
        try:
            model = keras.saving.load_model(path, compile=with_optimizer, safe_mode=True)
        except TypeError as error:
            if record.recipe.model != "custom":
                raise
            raise InputError(
                f"{path} holds your own Keras classes. Open it in Python with tfctr.load, "
                "after importing them under @keras.saving.register_keras_serializable."
            ) from error
        return TrainedModel(record, Features.load(folder / "state", record.sides), model)


def folder_versions(folder: ModelFolder, newest: dict[str, Any]) -> list[dict[str, Any]]:
    """For the report: what became of the latest runs, and of the one with these metrics."""
    runs = []
    for number in folder.runs()[-_REPORTED_RUNS:]:
        with contextlib.suppress(InputError), reading(path := folder.run_path(number)):
            runs.append(migrations.read_results(path / "metrics.json") | {"version": number})
    published, versions = folder.published(), []
    for results in *runs, newest:
        number, valid, gate = results["version"], results["valid"], results.get("gate", {})
        objections = "; ".join(gate.get("objections", ()))
        passes = results is newest and (gate.get("forced") or not objections)
        state = "published" if passes or number in published else "refused"
        versions.append(
            {
                "version": number,
                "state": "withdrawn" if folder.was_withdrawn(number) else state,
                "rows until": results.get("until") and as_text(results["until"]),
                "click_rate": results.get("click_rate", valid["clicks"] / max(valid["rows"], 1)),
                "auc": valid["auc"],
                "log_loss": valid["log_loss"],
                "objections": objections,
            }
        )
    return versions


def folder_history(folder: ModelFolder, served: Record) -> History:
    """What the served run knows, and what became of the runs after it."""
    history, learned, newest = served.history, set(served.lineage.consumed), folder.find()
    refused, withdrawn = dict(history.refused), dict(history.withdrawn)
    for number in (number for number in folder.runs() if number > newest):
        try:
            with reading(path := folder.run_path(number) / "state" / "facts.json"):
                lineage = msgspec.convert(migrations.read(path)["lineage"], Lineage)
        except InputError:
            continue  # A damaged run that isn't served must not stop the next one.
        lineage.day.learned = False
        if lineage.withdrawn or folder.was_withdrawn(number):
            withdrawn |= dict.fromkeys(lineage.consumed, number)
            for day in lineage.day, *lineage.day.further.values():
                day.findings = {}
        else:
            refused |= dict.fromkeys(lineage.at_fault, number)
        history = history.after(lineage.day)
    refused, withdrawn = (
        {digest: number for digest, number in runs.items() if digest not in learned}
        for runs in (refused, withdrawn)
    )
    return History(history.days, refused, withdrawn)

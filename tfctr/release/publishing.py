"""Writes a fitted model into a model folder, and publishes it if the gate allows."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tfctr.allocator import release_freed_memory
from tfctr.errors import InputError, NotPublishedError
from tfctr.evaluation.report.page import render_report
from tfctr.release.folder import ModelFolder
from tfctr.release.gate import Ruling, judge_candidate, judge_first
from tfctr.release.saved_model import check_saved_model, write_saved_model
from tfctr.release.storage import folder_history, folder_versions, load_run, save_run
from tfctr.trained import TrainedModel

_CHECKED_ROWS = 256


def publish(
    trained: TrainedModel, folder: ModelFolder, force: bool, ruling: Ruling | None = None
) -> int:
    """Returns the new version. A refused one is kept under runs/ and raises an error.

    Args:
        ruling: From `rule_on`, if the folder has been locked since.
    """
    record, features = trained.record, trained.features
    with folder.locked(), ThreadPoolExecutor(max_workers=1) as thread:
        record.metrics.pop("gate", None)
        served = folder.find() if folder.published() else None
        ruling = ruling or rule_on(trained, folder)
        objections = ruling.objections
        if served or objections:
            findings = {"against": served, "forced": force and bool(objections)}
            record.metrics["gate"] = findings | dataclasses.asdict(ruling)
        with folder.new_run() as (version, place):
            record.metrics["version"] = version
            record.metrics["versions"] = folder_versions(folder, record.metrics)
            release_freed_memory()
            save_run(trained, place)
            release_freed_memory()
            write_saved_model(place / "export", features, trained.model, record.calibrations)
            rows = record.held_out.take(np.arange(min(len(record.held_out), _CHECKED_ROWS)))
            checked = place / "export", features, rows, trained.score(rows)
            # Loading the export is C++'s work, and drawing the report Python's.
            page = thread.submit(render_report, record.metrics)
            check_saved_model(*checked)
            (place / "report.html").write_text(page.result(), encoding="utf-8")
        if objections and not force:
            serving = f"Version {served} is still served" if served else "Nothing is served"
            raise NotPublishedError(
                f"Run {version} was not published: {'; '.join(objections)}. {serving}, and the "
                f"run is kept in {folder.run_path(version)}. To publish it anyway: "
                f"tfctr-train --out {folder.path} --publish {version}"
            )
        folder.publish(version)
    return version


def rule_on(
    candidate: TrainedModel, folder: ModelFolder, published: TrainedModel | None = None
) -> Ruling:
    """The gate's ruling. `published` is the version that the folder serves, if that is at hand."""
    if not folder.published():
        return Ruling(judge_first(candidate), "There is no published version to compare with.")
    try:
        published = published or load_run(folder.run_path(folder.find()), with_optimizer=False)
    except InputError as error:
        objection = f"the published version can't be compared with ({str(error).rstrip('.')})"
        return Ruling([objection], "The models were not compared.")
    history = candidate.record.lineage.history = folder_history(folder, published.record)
    ruling = judge_candidate(candidate, published, history)
    candidate.record.metrics["previous"] = {
        rows: published.record.metrics.get(rows) for rows in ("valid", "test")
    }
    return ruling

"""A trained model, as Python users hold it."""

import html
import os
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfctr.dataset.clicklog import open_labelled
from tfctr.evaluation.explaining import Explainer
from tfctr.evaluation.measuring import evaluate
from tfctr.evaluation.report.page import render_report
from tfctr.evaluation.report.text import summary_text
from tfctr.features import FeatureEncoder
from tfctr.features.embeddings import embedding_frame
from tfctr.job import Origin
from tfctr.locations import local_path
from tfctr.models.blend import members_of
from tfctr.recipe import Recipe
from tfctr.release.folder import ModelFolder
from tfctr.release.publishing import publish
from tfctr.release.storage import folder_history, load_run, save_run
from tfctr.schema import Column
from tfctr.trained import TrainedModel

PathLike = str | os.PathLike[str]


class Run:
    """What `tfctr.fit` and `tfctr.load` return. Its methods take tables or paths alike."""

    def __init__(self, trained: TrainedModel, path: Path | None = None) -> None:
        self.trained = trained
        self._path = path

    @property
    def config(self) -> Recipe:
        """The settings, with every choice filled in."""
        return self.trained.record.recipe

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json: `valid`, `test`, `phases`, `members`, `gate` and more."""
        return self.trained.record.metrics

    @property
    def model(self) -> keras.Model:
        """The Keras model. Its logits are not calibrated."""
        return self.trained.model

    @property
    def encoder(self) -> FeatureEncoder:
        return FeatureEncoder(self.trained.features, self.config, self.trained.record.seen)

    @property
    def columns(self) -> list[Column]:
        return self.trained.features.columns

    @property
    def history(self) -> pd.DataFrame:
        """One row for each validation of each phase."""
        return pd.DataFrame(self.metrics["history"]).drop(columns="cost")

    def embeddings(self, field: str) -> pd.DataFrame:
        """A field's weight `w` and vector `v0`, `v1` …, indexed by value or by bucket."""
        return embedding_frame(self.trained.features, members_of(self.model)[0], field)

    def predict(
        self, data: Any, *, format: str | None = None, encoding: str = "utf-8"
    ) -> np.ndarray | pd.DataFrame:
        """Each row's click probability, as float32 in the rows' order.

        With several labels, a table with a column for each: `ctr`, and then their names.
        """
        scores = self._scores(data, format, encoding)
        return scores if scores.shape[1] > 1 else scores.iloc[:, 0].to_numpy(copy=True)

    def explain(
        self, data: Any, *, format: str | None = None, encoding: str = "utf-8"
    ) -> pd.DataFrame:
        """The scores, a `baseline` and each column's `effect:COL`, which sum to `ctr`'s logit."""
        return self._scores(data, format, encoding, Explainer(self.trained))

    def _scores(
        self, data: Any, format: str | None, encoding: str, explainer: Explainer | None = None
    ) -> pd.DataFrame:
        record = self.trained.record
        log, names = record.open(data, format, encoding), record.inputs.score_names(bool(explainer))
        scored = self.trained.score_batches(log.batches(record.inputs.names_in(log)))
        parts = (explainer.beside(own, block) if explainer else own for _, block, _, own in scored)
        return pd.DataFrame(np.vstack([np.zeros((0, len(names)), "f4"), *parts]), columns=names)

    def evaluate(self, data: Any, by: str | None = None, **settings: Any) -> dict[str, Any]:
        """Metrics of labelled rows, each column's `drift`, and `slices` by the column `by`.

        `format` and `encoding` describe the files. `label`, `impressions`, `weight`, `group` and
        `presampled_negatives` are as in training unless given. The rows need only the first label.
        `labels` has the metrics of each further one that they hold.
        """
        config = self.config.updated(format=None, encoding="utf-8").updated(**settings)
        log = open_labelled(data, config, self.trained.record.inputs.own_names)
        inputs = self.trained.record.inputs.names_in(log)
        for role in {"impressions", "weight", "group"} - settings.keys():
            config = config.updated(**{role: log.find(getattr(config, role) or "")})
        config = config.updated(label=[*config.labels, *self.config.labels[len(config.labels) :]])
        absent = {name for name in config.labels[1:] if not log.find(name)}
        names = (
            n for n in (*inputs, *config.outcome_columns, config.group, by) if n and n not in absent
        )
        result = evaluate(self.trained, log.batches(list(dict.fromkeys(names))), config, by)
        return result | {"weight": config.weight}

    def export(self, folder: PathLike, force: bool = False) -> int:
        """Publishes the model as the folder's next version, and returns that number.

        Raises:
            NotPublishedError: The gate refused it. With `force`, it is published all the same.
        """
        target = ModelFolder(folder)
        for version in target.published()[-1:]:
            if self._path == target.run_path(version).resolve():
                return version
        return publish(self.trained, target, force)

    def as_origin(self) -> Origin:
        """For a warm start. The version that a folder serves knows all that the folder does."""
        record, history = self.trained.record, self.trained.record.history
        if self._path and self._path.exists():
            folder = ModelFolder(self._path.parent.parent)
            if [int(self._path.name)] == folder.published()[-1:]:
                history = folder_history(folder, record)
        return Origin(record, history, lambda: self.trained)

    def report(self, path: PathLike) -> None:
        """Writes the page that `export` puts in runs/N/report.html."""
        local_path(path).write_text(render_report(self.metrics), encoding="utf-8")

    def __getstate__(self) -> dict[str, bytes]:
        """Pickles as the files of a stored run."""
        with tempfile.TemporaryDirectory() as name:
            save_run(self.trained, folder := Path(name))
            files = (path for path in folder.rglob("*") if path.is_file())
            return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

    def __setstate__(self, files: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as name:
            for path, content in files.items():
                Path(name, path).parent.mkdir(exist_ok=True)
                Path(name, path).write_bytes(content)
            self.trained, self._path = load_run(Path(name)), None

    def __repr__(self) -> str:
        return summary_text(self.metrics)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        page = html.escape(render_report(self.metrics))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'


def load(folder: PathLike, version: int | None = None) -> Run:
    """Opens a model folder's newest published version, or the run with this number."""
    model_folder = ModelFolder(folder)
    path = model_folder.run_path(model_folder.find(version))
    return Run(load_run(path), path.resolve())

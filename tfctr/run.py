"""A trained model, as Python users hold it."""

import html
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfctr.config import Config
from tfctr.dataset.clicklog import open_labelled
from tfctr.dataset.history import History
from tfctr.evaluation.measuring import evaluate
from tfctr.evaluation.report.page import render_report
from tfctr.evaluation.report.text import summary_text
from tfctr.features import FeatureEncoder
from tfctr.features.embeddings import embedding_frame
from tfctr.locations import local_path
from tfctr.record import folder_history
from tfctr.release.folder import ModelFolder
from tfctr.release.publishing import publish
from tfctr.schema import Column
from tfctr.trained import Fitted

PathLike = str | os.PathLike[str]


class Run:
    """What `tfctr.fit` and `tfctr.load` return. Its methods take tables or paths alike."""

    def __init__(self, fitted: Fitted, origin: Path | None = None) -> None:
        self.fitted = fitted
        self._origin = origin

    @property
    def config(self) -> Config:
        """The settings, with every choice filled in."""
        return self.fitted.record.config

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json: `valid`, `test`, `phases`, `search`, `gate` and more."""
        return self.fitted.record.metrics

    @property
    def model(self) -> keras.Model:
        """The Keras model. Its logits are not calibrated."""
        return self.fitted.model

    @property
    def encoder(self) -> FeatureEncoder:
        return FeatureEncoder(self.fitted.encoding, self.config, self.fitted.record.seen)

    @property
    def columns(self) -> list[Column]:
        return self.fitted.encoding.columns

    @property
    def history(self) -> pd.DataFrame:
        """One row for each validation of each phase."""
        return pd.DataFrame(self.metrics["history"]).drop(columns="cost")

    def embeddings(self, field: str) -> pd.DataFrame:
        """A field's weight `w` and vector `v0`, `v1` …, indexed by value or by bucket."""
        return embedding_frame(self.fitted.encoding, self.model, field)

    def predict(
        self, data: Any, *, format: str | None = None, encoding: str = "utf-8"
    ) -> np.ndarray:
        """Each row's click probability, as float32 in the rows' order."""
        record = self.fitted.record
        scored = self.fitted.score_batches(
            record.open(data, format, encoding).batches(record.inputs)
        )
        return np.concatenate([np.zeros(0, np.float32), *(rows["scores"] for _, _, rows in scored)])

    def evaluate(self, data: Any, by: str | None = None, **settings: Any) -> dict[str, Any]:
        """Metrics of labelled rows, each column's `drift`, and `slices` by the column `by`.

        `format` and `encoding` describe the files. `label`, `weight`, `group` and
        `presampled_negatives` are as in training unless given; the rows may lack training's
        weight and group columns.
        """
        config = self.config.updated(format=None, encoding="utf-8").updated(**settings)
        inputs = self.fitted.record.inputs
        log = open_labelled(data, config, inputs)
        for role in {"weight", "group"} - settings.keys():
            config = config.updated(**{role: log.find(getattr(config, role) or "")})
        names = filter(None, [*inputs, config.label, config.weight, config.group, by])
        result = evaluate(self.fitted, log.batches(list(dict.fromkeys(names))), config, by)
        return result | {"weight": config.weight}

    def export(self, folder: PathLike, force: bool = False) -> int:
        """Publishes the model as the folder's next version, and returns that number.

        Raises:
            NotPublishedError: The gate refused it. With `force`, it is published all the same.
        """
        target = ModelFolder(folder)
        for version in target.published()[-1:]:
            if self._origin == target.run_path(version).resolve():
                return version
        return publish(self.fitted, target, force)

    def known_history(self) -> History:
        """What it knows of earlier days; for a folder's served version, what the folder does."""
        if self._origin and self._origin.exists():
            folder = ModelFolder(self._origin.parent.parent)
            if [int(self._origin.name)] == folder.published()[-1:]:
                return folder_history(folder, self.fitted.record)
        return self.fitted.record.history

    def report(self, path: PathLike) -> None:
        """Writes the page that `export` puts in runs/N/report.html."""
        local_path(path).write_text(render_report(self.metrics), encoding="utf-8")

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
    return Run(Fitted.load(path), path.resolve())

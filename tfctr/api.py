"""`tfctr.fit` and `tfctr.compare`."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import pandas as pd

from tfctr.config import Config, read_settings
from tfctr.dataset.clicklog import Sources
from tfctr.dataset.intake import NothingNewError
from tfctr.errors import InputError
from tfctr.features import FeatureEncoder
from tfctr.job import Job
from tfctr.layout import Layout
from tfctr.locations import local_path
from tfctr.models import MODELS
from tfctr.progress import Progress
from tfctr.run import PathLike, Run, load
from tfctr.training.checkpoints import clear_checkpoints
from tfctr.training.cluster import Cluster, default_cluster


def fit(
    data: Any = None,
    *,
    valid: Any = None,
    test: Any = None,
    join: Any = None,
    model: str | keras.Model | Callable[[Layout], keras.Model] | None = None,
    encoder: FeatureEncoder | None = None,
    warm_start: Run | PathLike | None = None,
    config: Config | PathLike | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    checkpoint: PathLike | None = None,
    strategy: Any = None,
    verbose: bool = True,
    **settings: Any,
) -> Run:
    """Trains a model on a click log.

    Example:
        run = tfctr.fit(frame, label="click", model="fnn")

    Args:
        data: A table, or paths. So are `valid`, which guides training, and `test`, which doesn't.
        join: A side table or a list of them: paths, `"FILE:KEY"`, tables, or `(table, key)`.
        model: A name such as "deepfm", "fnn" or "fm"; a function from a layout to your own Keras
            model; or such a model itself, with the `encoder` whose layout it was built on.
        encoder: A fitted encoder to use as it is.
        warm_start: A run, or a model folder, to go on from.
        config: A TOML file or a packaged recipe. Keyword settings override it.
        callbacks: Keras callbacks for each phase of training.
        checkpoint: A folder in which to keep progress. The same call then resumes after a kill.
        strategy: A `tf.distribute` strategy; by default all GPUs, or the workers in TF_CONFIG.
        verbose: Whether to show progress on stderr.
        **settings: Any setting in docs/reference.md.
    """
    folder = None if checkpoint is None else local_path(checkpoint)
    cluster = default_cluster() if strategy is None else Cluster(strategy)
    progress = Progress(verbose and not cluster.worker)
    settings = _with_file(config, settings)
    make_model = None
    if isinstance(model, keras.Model):
        if encoder is None:
            raise InputError("A Keras model needs encoder=, the one that its layout came from.")
        make_model = lambda layout: model  # noqa: E731
    elif callable(model):
        make_model = model
    if model is not None:
        settings["model"] = "custom" if make_model else model

    sources = Sources(data, valid, test, team=cluster).joined_with(join)
    if warm_start is None and encoder:
        job = Job.on_encoder(sources, settings, progress, encoder)
    elif warm_start is None:
        job = Job.afresh(sources, settings, progress)
    elif encoder or make_model:
        raise InputError("A warm start keeps its model and encoder. Leave model= and encoder= out.")
    else:
        earlier = warm_start if isinstance(warm_start, Run) else load(warm_start)
        try:
            job = Job.warm(sources, settings, progress, earlier.as_origin())
        except NothingNewError as error:
            progress.say(f"{error} Nothing was changed.")
            return earlier
    run = Run(job.train(folder, callbacks, make_model, cluster))
    if folder and not cluster.worker:
        clear_checkpoints(folder)
    return run


def compare(
    data: Any = None,
    models: Sequence[str] = tuple(MODELS),
    *,
    valid: Any = None,
    test: Any = None,
    join: Any = None,
    config: Config | PathLike | None = None,
    verbose: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Trains each model on one split, with `fit`'s settings. Returns their metrics, best first."""
    for name in models:
        if name not in MODELS:
            raise InputError(f"There is no model {name!r}. Choose from: {', '.join(MODELS)}.")
    sources = Sources(data, valid, test).joined_with(join)
    job = Job.afresh(sources, _with_file(config, settings), Progress(verbose))
    table = {}
    for name in models:
        start = time.monotonic()
        own = dataclasses.replace(job, log=job.log.with_settings(model=name))
        results = own.train().record.metrics
        table[name] = {
            f"{rows}_{metric}": results[rows][metric]
            for rows in ("valid", "test")
            for metric in ("auc", "log_loss")
            if rows in results
        } | {"seconds": time.monotonic() - start}
    return pd.DataFrame(table).T.rename_axis("model").sort_values("valid_log_loss")


def _with_file(config: Config | PathLike | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(config, Config):
        return config.to_dict() | dict(settings)
    return ({} if config is None else read_settings(config)) | dict(settings)

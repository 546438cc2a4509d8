"""What a run is asked to do, with its rows read. Nothing here needs TensorFlow."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

from tfctr import __version__
from tfctr.config import Config
from tfctr.dataset.clicklog import ClickLog, Inputs, Sources, read_new_log, read_next_log
from tfctr.dataset.history import History
from tfctr.errors import InputError
from tfctr.locations import local_path
from tfctr.progress import Progress
from tfctr.record import Record

# These describe one day's files or one machine, so a warm start doesn't inherit them.
_OF_THE_DAY = ("data", "valid", "test", "format", "encoding", "cache_dir", "tensorboard", "relearn")
_FIXED_FOR_A_MODEL = (
    *("time", "position", "categorical", "numeric", "text", "multi", "hash", "cross", "rates"),
    *("max_tokens", "numeric_encoding", "buckets", "day_field", "model", "embedding_dim"),
    *("hidden", "activation", "dropout", "batch_norm", "bfloat16"),
)


def read_first(
    sources: Sources,
    config: Config,
    progress: Progress,
    history: History | None = None,
    inputs: Inputs | None = None,
) -> ClickLog:
    """The log of a run from scratch, whose `inputs` an encoder may have settled."""
    sources, config = _located(sources, config)
    if inputs:
        return read_next_log(sources, config, progress, inputs)
    # The days of another model say nothing of this one's, but its bad files are still bad.
    passed = history and not config.relearn and History([], history.refused, history.withdrawn)
    return read_new_log(sources, config, progress, passed or None)


def read_next(
    sources: Sources,
    settings: Mapping[str, Any],
    progress: Progress,
    earlier: Record,
    history: History,
) -> ClickLog:
    """The log of a warm start, after the rows that the earlier run held out."""
    sources, config = _located(sources, _continued_settings(earlier, settings))
    facts = earlier.facts
    log = read_next_log(
        sources,
        config,
        progress,
        Inputs(facts.columns, facts.time_column, earlier.metrics["left_out"]),
        positions=list(facts.position_biases),
        learned=facts.consumed,
        history=History(history.days) if config.relearn else history,
    )
    given = {*log.period.sources, *log.valid_digests, *(log.test.digests if log.test else ())}
    return log.after(earlier.held_out) if given.isdisjoint(facts.validation_digests) else log


def _located(sources: Sources, config: Config) -> tuple[Sources, Config]:
    """The settings' paths stand in for sources that are not given, and then name those that are."""
    for folder in filter(None, [config.cache_dir, config.tensorboard]):
        local_path(folder)
    chosen: dict[str, Any] = {}
    for role in "data", "valid", "test":
        source = getattr(sources, role)
        chosen[role] = getattr(config, role) or None if source is None else source
        config = config.updated(**{role: _paths(chosen[role])})
    if chosen["data"] is None:
        raise InputError("There is no log to train on. Name its files, or try --demo.")
    return Sources(**chosen), config


def _continued_settings(earlier: Record, settings: Mapping[str, Any]) -> Config:
    """A warm start's settings: the earlier run's, with those changes that keep its model."""
    stored = earlier.config
    config = stored.updated(**{name: getattr(Config(), name) for name in _OF_THE_DAY})
    config = config.updated(**settings)
    for name in _FIXED_FOR_A_MODEL:
        if str(getattr(config, name)).casefold() != str(getattr(stored, name)).casefold():
            raise InputError(
                f"A warm start keeps the model's {name}, {getattr(stored, name)!r}, so it can't "
                f"be {getattr(config, name)!r}. Leave that setting out, or train afresh."
            )
    inputs = {column.name.casefold() for column in earlier.facts.columns}
    for name in config.ignore:
        if name.casefold() in inputs:
            raise InputError(f"A warm start keeps the input {name!r}. To ignore it, train afresh.")
    return config.updated(**{name: getattr(stored, name) for name in _FIXED_FOR_A_MODEL})


def identity(log: ClickLog, earlier: Record | None) -> str:
    """A digest of everything that the result depends on."""
    settings = log.config.to_dict()
    for name in ("data", "valid", "test", "cache_dir", "checkpoint_seconds", "tensorboard"):
        settings.pop(name, None)
    parts = (__version__, settings, log.period.sources, log.valid_digests, log.train_rows)
    return hashlib.sha256(repr((*parts, earlier and earlier.facts)).encode()).hexdigest()


def _paths(source: Any) -> list[str]:
    items = source if isinstance(source, list | tuple) else [source]
    return [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]

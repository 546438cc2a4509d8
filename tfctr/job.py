"""One run from start to end, for the command and for Python. It reads without TensorFlow."""

import contextlib
import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfctr import __version__
from tfctr.config import Config
from tfctr.dataset.clicklog import ClickLog, Sources
from tfctr.dataset.history import History
from tfctr.dataset.reading import read_new_log, read_next_log
from tfctr.errors import InputError
from tfctr.evaluation.report.text import columns_text
from tfctr.locations import local_path, without_secrets
from tfctr.progress import Progress
from tfctr.record import Record
from tfctr.release.folder import ModelFolder
from tfctr.release.storage import folder_history, load_record, load_run
from tfctr.training.continuing import continued_settings

if TYPE_CHECKING:
    from tfctr.features import FeatureEncoder
    from tfctr.trained import TrainedModel
    from tfctr.training.cluster import Cluster
    from tfctr.training.models import ModelMaker


@dataclasses.dataclass(frozen=True)
class Origin:
    """The run that a warm start goes on from. `load` gives its model, once the log is read."""

    record: Record
    history: History
    load: Callable[[], TrainedModel]

    @classmethod
    def served_by(cls, folder: ModelFolder) -> Origin:
        path = folder.run_path(folder.find())
        record = load_record(path)
        load = functools.cache(lambda: load_run(path, record))
        return cls(record, folder_history(folder, record), load)


@dataclasses.dataclass(frozen=True)
class Job:
    """A log that has been read, and what its model starts from, if anything."""

    log: ClickLog
    progress: Progress
    origin: Origin | None = None
    encoder: FeatureEncoder | None = None

    @classmethod
    def afresh(
        cls,
        sources: Sources,
        settings: Mapping[str, Any],
        progress: Progress,
        folder: ModelFolder | None = None,
    ) -> Job:
        """Passes over the files that the model's future `folder` knows to be bad."""
        sources, config = _located(sources, Config().updated(**settings))
        bad_files = History()
        # Training afresh is the remedy for a damaged folder, and the gate will report the damage.
        with contextlib.suppress(InputError):
            if folder and not config.relearn:
                known = Origin.served_by(folder).history
                bad_files = History([], known.refused, known.withdrawn)
        return cls(read_new_log(sources, config, progress, bad_files), progress)

    @classmethod
    def on_encoder(
        cls,
        sources: Sources,
        settings: Mapping[str, Any],
        progress: Progress,
        encoder: FeatureEncoder,
    ) -> Job:
        sources, config = _located(sources, encoder.config.updated(**{**settings, "search": False}))
        # An encoder is used as it is, so no input comes or goes.
        config = config.updated(add=(), ignore=encoder.config.ignore)
        log = read_next_log(sources, config, progress, encoder.inputs, sides=encoder.features.sides)
        return cls(log, progress, None, encoder)

    @classmethod
    def warm(
        cls, sources: Sources, settings: Mapping[str, Any], progress: Progress, origin: Origin
    ) -> Job:
        """Raises `NothingNewError` if the origin has learned, or withdrawn, every source."""
        earlier, history = origin.record, origin.history
        sources, config = _located(sources, continued_settings(earlier, settings))
        log = read_next_log(
            sources,
            config,
            progress,
            earlier.inputs.reading_up_to(config.max_tokens),
            sides=earlier.sides,
            positions=list(earlier.calibrations.position_biases),
            learned=earlier.lineage.consumed,
            history=History(history.days) if config.relearn else history,
        )
        given = {*log.period.sources, *log.valid_digests, *(log.test.digests if log.test else ())}
        lineage = earlier.lineage
        if given.isdisjoint(lineage.validation_digests) and not lineage.learned_held_out:
            log = log.after(earlier.held_out)
        return cls(log, progress, origin)

    def train(
        self,
        checkpoint: Path | None = None,
        callbacks: Sequence[Any] = (),
        make_model: ModelMaker | None = None,
        cluster: Cluster | None = None,
    ) -> TrainedModel:
        from tfctr.training import pipeline
        from tfctr.training.trainer import Trainer

        log = self.log
        self.progress.say(columns_text(log))
        trainer = Trainer.of(
            log.config, self.progress, self._identity(), checkpoint, callbacks, cluster
        )
        with trainer.cluster.reporting_failures():
            if self.origin:
                return pipeline.train_on(log, trainer, self.origin.load(), self.origin.history)
            return pipeline.train_new(
                log, trainer, make_model, self.encoder.features if self.encoder else None
            )

    def _identity(self) -> str:
        """A digest of everything that the result depends on."""
        log, settings = self.log, _shared_settings(self.log.config)
        settings["join"] = [side.digest() for side in log.sides]
        earlier = self.origin and (self.origin.record.lineage, self.origin.record.calibrations)
        parts = (
            __version__,
            settings,
            log.period.sources,
            log.valid_digests,
            log.train_rows,
            log.team.workers,
        )
        return hashlib.sha256(repr((*parts, earlier)).encode()).hexdigest()


def _shared_settings(config: Config) -> dict[str, Any]:
    """Those that the result depends on, and that all workers must have in common."""
    own = "data", "valid", "test", "join", "cache_dir", "checkpoint_seconds", "tensorboard"
    return {name: value for name, value in config.to_dict().items() if name not in own}


def _located(sources: Sources, config: Config) -> tuple[Sources, Config]:
    """The settings' paths stand in for sources that are not given, and then name those that are."""
    for folder in filter(None, [config.cache_dir, config.tensorboard]):
        local_path(folder)
    chosen: dict[str, Any] = {}
    for role in "data", "valid", "test":
        source = getattr(sources, role)
        source = chosen[role] = getattr(config, role) or None if source is None else source
        items = source if isinstance(source, list | tuple) else [source]
        config = config.updated(**{role: _names_among(items)})
    if chosen["data"] is None:
        raise InputError("There is no log to train on. Name its files, or try --demo.")
    join = sources.join or config.join
    sources.team.require_same(_shared_settings(config), "settings")
    return dataclasses.replace(sources, **chosen, join=join), config.updated(
        join=_names_among(join)
    )


def _names_among(sources: Sequence[Any]) -> list[str]:
    return [without_secrets(own) for own in sources if isinstance(own, str | os.PathLike)]

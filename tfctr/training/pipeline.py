"""From a log that has been read to a fitted model: search, encode, train, calibrate."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr import job
from tfctr.calibration import has_enough_clicks
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.history import History
from tfctr.dataset.seen import SeenRows
from tfctr.dataset.split import has_both_classes
from tfctr.errors import TrainingError
from tfctr.features.census import hashes_of
from tfctr.features.encoding import Encoding
from tfctr.progress import Progress
from tfctr.trained import Fitted
from tfctr.training.checkpoints import Checkpoints
from tfctr.training.cluster import Cluster, default_cluster
from tfctr.training.growth import copy_model, hand_over_rows
from tfctr.training.models import ModelMaker, train_phases
from tfctr.training.outcome import Outcome, conclude
from tfctr.training.preparation import Preparation
from tfctr.training.recipe import with_recipe
from tfctr.training.search import Search
from tfctr.training.tensorboard import scalar_writer
from tfctr.training.trainer import Phase, Surroundings

_SEARCH_VALIDATION_ROWS = 60_000


@dataclasses.dataclass(frozen=True)
class Extras:
    """What a run may be given besides its settings.

    Attributes:
        checkpoint: A folder for checkpoints.
        make_model: Builds the user's own model.
        encoding: An encoding to use as it is.
        history: What is known of the days before a warm start.
    """

    checkpoint: Path | None = None
    callbacks: Sequence[keras.callbacks.Callback] = ()
    make_model: ModelMaker | None = None
    encoding: Encoding | None = None
    cluster: Cluster | None = None
    history: History = dataclasses.field(default_factory=History)


def train(
    log: ClickLog, progress: Progress, extras: Extras, earlier: Fitted | None = None
) -> Fitted:
    """Trains from scratch, or goes on from an earlier model."""
    try:
        return _train(log, progress, extras, earlier)
    except tf.errors.ResourceExhaustedError:
        raise TrainingError("Out of memory. Lower --batch-size, --max-ids or --hidden.") from None
    except tf.errors.OpError as error:
        if (extras.cluster or default_cluster()).workers == 1:
            raise
        raise TrainingError(
            f"Another worker failed or can't be reached ({type(error).__name__}). Nothing was "
            "published. Start all workers again to go on from the checkpoint."
        ) from error


def _train(log: ClickLog, progress: Progress, extras: Extras, earlier: Fitted | None) -> Fitted:
    around = _surroundings(log, progress, extras, earlier)
    preparation = Preparation(
        log.train, log.train_rows, log.sample, log.valid, log.columns, log.config, progress,
        earlier.encoding if earlier else None,
    )  # fmt: skip
    seen = preparation.census.seen
    log = _validating_on_unseen(log, seen.after(earlier.record.seen) if earlier else seen)
    preparation.valid = log.valid
    if earlier:
        outcome = _continue(earlier, log, preparation, around)
    else:
        outcome = _begin(log, preparation, around, extras)
    for phase in outcome.phases:
        phase.release()
    model = outcome.phases[-1].model
    if around.cluster.replicas > 1:
        # Saving and exporting mirrored variables would need every worker to take part.
        model = copy_model(model, outcome.rows.encoding.layout, outcome.config)
    return conclude(model, outcome, log, preparation.census, earlier, extras.history)


def _validating_on_unseen(log: ClickLog, seen: SeenRows) -> ClickLog:
    """Drops the validation rows that are also trained on, today or before, if enough remain."""
    hashes = hashes_of(log.valid, log.columns)
    if not seen.tells_rows_apart(log.chance) or not seen.share_held(hashes, log.chance):
        return log
    rest = log.valid.take(np.flatnonzero(~seen.holds(hashes)))
    if not has_both_classes(rest.targets["labels"], each=10):
        return log
    note = f"Left out {len(log.valid) - len(rest):,} validation rows that are also trained on."
    return dataclasses.replace(log, valid=rest, notes=[*log.notes, note])


def _surroundings(
    log: ClickLog, progress: Progress, extras: Extras, earlier: Fitted | None
) -> Surroundings:
    cluster, config = extras.cluster or default_cluster(), log.config
    key = job.identity(log, earlier.record if earlier else None)
    cluster.require_same(key, "data, settings or published model")
    checkpoints = Checkpoints(extras.checkpoint, key, config.checkpoint_seconds, not cluster.worker)
    if checkpoints.discarded:
        progress.say("The checkpoint is of other data or settings, so training starts over.")
    around = Surroundings(cluster, progress, checkpoints, extras.callbacks)
    if config.tensorboard and not cluster.worker:
        return dataclasses.replace(around, listener=scalar_writer(config.tensorboard))
    return around


def _begin(
    log: ClickLog, preparation: Preparation, around: Surroundings, extras: Extras
) -> Outcome:
    config, positions = log.config, len(log.positions)
    choices: dict[str, Any] = {}
    trials, phases, notes = [], [], []
    if config.search and config.model != "custom":
        if has_enough_clicks(log.valid.targets["labels"]):
            on = (
                preparation if len(log.sample) == log.train_rows else _sampled(log, around.progress)
            )
            search = Search(on, config, around, positions)
            choices, trials = search.run(), search.trials
            if on is preparation and not (around.callbacks or config.tensorboard):
                phases = search.phases
            del on, search
        else:
            notes.append("The validation rows hold too few clicks to search on: plain recipe.")
    config = with_recipe(config, log.train_rows, choices)
    if extras.encoding:
        rows = preparation.as_given(extras.encoding, config)
    else:
        rows = preparation.fitted(config)
    preparation.forget()
    phases = phases or train_phases(rows, config, around, positions, extras.make_model)
    return Outcome(config, rows, phases, trials, notes)


def _sampled(log: ClickLog, progress: Progress) -> Preparation:
    progress.say(f"search: on a sample of {len(log.sample):,} training rows")
    order = np.random.default_rng(log.config.seed).permutation(len(log.valid))
    # Clicks may be rare, so all validation rows stay unless fewer hold plenty of them.
    chosen = np.sort(order[:_SEARCH_VALIDATION_ROWS])
    plenty = has_enough_clicks(log.valid.targets["labels"][chosen][::20])
    valid = log.valid.take(chosen) if plenty else log.valid
    return Preparation(
        lambda: [log.sample], len(log.sample), log.sample, valid, log.columns, log.config,
        Progress(False),
    )  # fmt: skip


def _continue(
    earlier: Fitted, log: ClickLog, preparation: Preparation, around: Surroundings
) -> Outcome:
    config = log.config
    rows, allocator = preparation.following(earlier.encoding, config)
    admitted = sum(len(rows) for rows, _ in allocator.inherited)
    note = f"Warm start: {admitted:,} ids were admitted and {len(allocator.freed):,} evicted."
    model = copy_model(earlier.model, rows.encoding.layout, config, earlier.encoding.layout)
    hand_over_rows(model, allocator, rows.encoding.layout)
    if around.cluster.replicas > 1:
        with around.cluster.strategy.scope():
            model = copy_model(model, rows.encoding.layout, config)
    preparation.forget()
    known = earlier.record.facts.position_biases
    biases = np.array([known.get(position, 0.0) for position in log.positions], np.float32)
    phase = Phase(config.model, model, rows, config, around, biases, whole_first_epoch=True)
    return Outcome(config, rows, [phase.run()], [], [note])

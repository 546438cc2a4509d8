"""From a log that has been read to a trained model: search, encode, train, calibrate."""

import dataclasses

import numpy as np

from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.history import History
from tfctr.dataset.split import DAY
from tfctr.features.fitted import Features
from tfctr.progress import Progress
from tfctr.recipe import recipe_for
from tfctr.trained import TrainedModel
from tfctr.training.finishing import finish
from tfctr.training.growth import copy_model, hand_over_rows
from tfctr.training.latest import one_pass
from tfctr.training.models import ModelMaker, train_phases
from tfctr.training.preparation import Preparation
from tfctr.training.search import Search, first_choices
from tfctr.training.trainer import Trainer

_SEARCH_VALIDATION_ROWS = 60_000


def train_new(
    log: ClickLog, trainer: Trainer, make_model: ModelMaker | None, features: Features | None
) -> TrainedModel:
    """Trains from scratch: the user's own model, and on these features, if they are given."""
    preparation = Preparation(log, trainer.progress, features)
    log, config = preparation.log, log.config
    choices = first_choices(log)
    trials, phases, notes = [], [], []
    if config.search and config.model != "custom":
        if log.valid.labels.has_enough_clicks:
            is_whole = len(log.sample) == log.train_rows
            search = Search(preparation if is_whole else _sampled(log, trainer.progress), trainer)
            choices, trials = search.run(choices), search.summary()
            phases = (
                search.phases if is_whole and not (trainer.callbacks or trainer.listeners) else []
            )
            del search
        else:
            notes.append("The validation rows hold too few clicks to search on: plain recipe.")
    recipe = recipe_for(config, log.train_rows, choices)
    rows = preparation.as_given(features, recipe) if features else preparation.fitted(recipe)
    preparation.forget()
    phases = phases or train_phases(rows, recipe, trainer, len(log.positions), make_model)
    trained = finish(phases, rows, recipe, preparation, trainer)
    trained.record.metrics["search"] = trials
    trained.record.metrics["notes"] += notes
    return trained


def train_on(
    log: ClickLog, trainer: Trainer, earlier: TrainedModel, history: History
) -> TrainedModel:
    """Goes on from an earlier model. `history` is what is known of the days before."""
    preparation = Preparation(log, trainer.progress, earlier.features, earlier.record.seen)
    recipe = recipe_for(log.config, log.train_rows)
    rows, allocator = preparation.following(earlier.features, _days_since(earlier, log), recipe)
    preparation.forget()
    layout = rows.features.layout
    model = copy_model(earlier.model, layout, recipe, earlier.features.layout)
    hand_over_rows(model, allocator, layout)
    if trainer.cluster.replicas > 1:
        with trainer.cluster.strategy.scope():
            model = copy_model(model, layout, recipe)
    known = earlier.record.calibrations.position_biases
    biases = np.array([known.get(position, 0.0) for position in log.positions], np.float32)
    steps = one_pass(recipe) if log.is_small else recipe
    model.optimizer.learning_rate = steps.learning_rate
    phase = trainer.train(recipe.model, model, rows, steps, biases, least_epochs=1)
    trained = finish([phase], rows, recipe, preparation, trainer, earlier, history)
    admitted = sum(len(rows) for rows, _ in allocator.inherited)
    note = f"Warm start: {admitted:,} ids were admitted and {len(allocator.freed):,} evicted."
    trained.record.metrics["notes"].append(note)
    return trained


def _days_since(earlier: TrainedModel, log: ClickLog) -> int:
    """By the log's time, so that hourly refreshes forget no faster than daily ones."""
    before, now = earlier.record.lineage.day.period.end, log.period.end
    return 1 if before is None or now is None else max(int(now // DAY - before // DAY), 0)


def _sampled(log: ClickLog, progress: Progress) -> Preparation:
    progress.say(f"search: on a sample of {len(log.sample):,} training rows")
    order = np.random.default_rng(log.config.seed).permutation(len(log.valid))
    # Clicks may be rare, so all validation rows stay unless fewer hold plenty of them.
    chosen = np.sort(order[:_SEARCH_VALIDATION_ROWS])
    valid = (
        log.valid.take(chosen)
        if log.valid.labels.take(chosen[::20]).has_enough_clicks
        else log.valid
    )
    sample = log.sample
    smaller = dataclasses.replace(
        log, train=lambda: iter([sample]), train_rows=len(sample), valid=valid
    )
    return Preparation(smaller, Progress(False))

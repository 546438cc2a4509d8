"""From a log that has been read to a trained model: plan, encode, train, calibrate."""

import numpy as np

from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.history import History
from tfctr.dataset.split import DAY
from tfctr.features.fitted import Features
from tfctr.models import Blend
from tfctr.recipe import recipe_for
from tfctr.trained import TrainedModel
from tfctr.training.blending import settle_shares
from tfctr.training.finishing import finish
from tfctr.training.growth import copy_model, hand_over_rows
from tfctr.training.latest import one_pass
from tfctr.training.models import ModelMaker, count_rows, train_phases
from tfctr.training.planning import plan
from tfctr.training.preparation import Preparation
from tfctr.training.trainer import Trainer


def train_new(
    log: ClickLog, trainer: Trainer, make_model: ModelMaker | None, features: Features | None
) -> TrainedModel:
    """Trains from scratch: the user's own model, and on these features, if they are given."""
    recipe = plan(log)
    preparation = Preparation(log, recipe, trainer.progress, features)
    rows = preparation.as_given() if features else preparation.fitted()
    phases = train_phases(rows, recipe, trainer, len(log.positions), make_model)
    members, last = [], phases[-1]
    if isinstance(last.model, Blend):
        members = settle_shares(last.model, rows, last.position_biases, recipe, trainer.cluster)
    trained = finish(phases, rows, recipe, preparation, trainer)
    for described, measured in zip(trained.record.metrics["members"], members, strict=True):
        described |= measured
    return trained


def train_on(
    log: ClickLog, trainer: Trainer, earlier: TrainedModel, history: History
) -> TrainedModel:
    """Goes on from an earlier model. `history` is what is known of the days before."""
    recipe = recipe_for(log.config, log.train_rows)
    preparation = Preparation(log, recipe, trainer.progress, earlier.features, earlier.record.seen)
    rows, allocator = preparation.following(_days_since(earlier, log))
    layout = rows.features.layout
    model = copy_model(earlier.model, layout, recipe, earlier.features.layout)
    hand_over_rows(model, allocator, layout)
    count_rows(model, rows.train, log.team)
    if trainer.cluster.replicas > 1:
        with trainer.cluster.strategy.scope():
            model = copy_model(model, layout, recipe)
    known = [earlier.record.calibrations.of(head).position_biases for head in log.inputs.heads]
    biases = np.array([[own.get(p, 0.0) for p in log.positions] for own in known], np.float32).T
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

"""Learns a log's latest rows, once they have done their work as validation rows."""

import dataclasses

import numpy as np

from tfctr.dataset.rowstore import RowStore
from tfctr.features.vocabulary import RowAllocator
from tfctr.progress import Progress
from tfctr.recipe import Recipe
from tfctr.training.growth import hand_over_rows
from tfctr.training.models import count_rows
from tfctr.training.preparation import EncodedLog
from tfctr.training.trainer import Phase, Trainer

# With nothing left to validate on, the steps are kept short.
_GENTLE = 0.3
_CHECKED_ROWS = 256


def one_pass(recipe: Recipe) -> Recipe:
    rate = recipe.learning_rate * _GENTLE
    return recipe.updated(epochs=1, validations_per_epoch=1, averaging=0, learning_rate=rate)


def learn_latest(phase: Phase, rows: EncodedLog, recipe: Recipe, trainer: Trainer) -> None:
    """Changes the phase's model in place."""
    if rows.stand_ins is not None:
        untrained = np.flatnonzero(rows.stand_ins != np.arange(len(rows.stand_ins)))
        handed = RowAllocator()
        handed.inherited.append((untrained, rows.stand_ins[untrained]))
        hand_over_rows(phase.model, handed, rows.features.layout)
    if not (latest := rows.latest):
        return
    trainer.progress.say(f"Learning the {len(latest):,} latest rows")
    count_rows(phase.model, [latest])
    # Mixing in as many earlier rows keeps the model from taking the last hours for the whole day.
    earlier = rows.train.sample(recipe.epochs, len(latest))
    thinned = latest.labels.with_non_clicks_times(recipe.negative_rate)
    mixed = RowStore(
        [earlier.followed_by(latest.but(labels=thinned))], recipe.seed, recipe.cache_dir
    )
    gentle = one_pass(recipe)
    phase.model.optimizer.learning_rate = gentle.learning_rate
    last = dataclasses.replace(rows, train=mixed, valid=latest.take(slice(_CHECKED_ROWS)))
    quiet = Trainer(trainer.cluster, Progress(False))
    quiet.train(recipe.model, phase.model, last, gentle, phase.position_biases, after=phase)

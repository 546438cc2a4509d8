"""Closes a run: calibrates the model, and writes down where it comes from."""

from collections.abc import Sequence

import numpy as np

from tfctr.calibration import Calibration
from tfctr.dataset import split
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.history import History
from tfctr.dataset.overview import first_day
from tfctr.dataset.partition import ENDS_LOW
from tfctr.dataset.rows import Labels
from tfctr.evaluation.results import measure_run
from tfctr.evaluation.review import LEVEL_STEP, Finding, nearest_expected, review_day
from tfctr.evaluation.validation import calibrate, half_of
from tfctr.features.census import hashes_of
from tfctr.recipe import Recipe
from tfctr.record import Baseline, Calibrations, Lineage, Record
from tfctr.trained import Evidence, TrainedModel
from tfctr.training.cluster import Cluster
from tfctr.training.growth import copy_model
from tfctr.training.preparation import EncodedLog, Preparation
from tfctr.training.trainer import Phase

_REMEMBERED_SOURCES = 100_000
_LEVEL_ROWS = 40_000


def finish(
    phases: Sequence[Phase],
    rows: EncodedLog,
    recipe: Recipe,
    preparation: Preparation,
    cluster: Cluster,
    earlier: TrainedModel | None = None,
    history: History | None = None,
) -> TrainedModel:
    log, census, last, features = preparation.log, preparation.census, phases[-1], rows.features
    logits, labels = last.logits(rows.valid), rows.valid.labels.of_all_traffic(recipe)
    unseen = {
        name: labels.mean(own) for name, own in features.unseen(log.valid, rows.valid).items()
    }
    # Were sampled-out non-clicks left for the gate, its rows would hold too few clicks.
    thinned = [hashes_of(block, log.columns) for block in log.thinned()]
    seen = census.seen.including(np.concatenate([np.zeros(0, np.uint64), *thinned]))
    history, sources, level = history or History(), log.period.sources, None
    if log.recent_from is not None:
        level = _steady_level(last, logits, rows, recipe, log.recent_from, earlier)
    if earlier:
        review = review_day(
            log.overview, sources, earlier, history, [Finding(ENDS_LOW)] * log.ends_low
        )
        day = review.day
        if level:
            level *= day.level / log.overview.labels.rate
        elif review.level_has_shifted:
            level = labels.rate
        else:
            predicted, usual = labels.mean(earlier.score(log.valid)), history.learned_days[-1].level
            level = nearest_expected(labels.rate, predicted, usual, LEVEL_STEP)
        seen, consumed = (
            seen.after(earlier.record.seen),
            [*earlier.record.lineage.consumed, *sources],
        )
    else:
        day, consumed = first_day(log.overview.labels, log.summaries, unseen, log.period), sources
        if log.recent_from is not None:
            overview = log.overview.labels
            day.level = overview.take(
                np.flatnonzero(np.asarray(overview.times) >= log.recent_from)
            ).rate
        day.findings = history.streaks([ENDS_LOW] * log.ends_low, log.period)

    record = Record(
        recipe,
        {},
        log.inputs,
        _calibrations(logits, last.position_biases, log, recipe, level, earlier),
        Baseline(census.missing, unseen),
        Lineage(
            sources, consumed[-_REMEMBERED_SOURCES:], log.valid_digests, day, history, log.chance
        ),
        log.valid,
        seen,
    )
    # Saving and exporting mirrored variables would need every worker to take part.
    model = copy_model(last.model, features.layout, recipe) if cluster.replicas > 1 else last.model
    trained = TrainedModel(record, features, model, _evidence(log))
    record.metrics = measure_run(trained, log, rows.valid, logits, phases[0].model)
    record.metrics["history"] = [entry for phase in phases for entry in phase.history]
    record.metrics["phases"] = [
        {key: phase.best[key] for key in ("phase", "epoch", "val_loss", "val_auc")}
        for phase in phases
    ]
    return trained


def _steady_level(
    phase: Phase,
    logits: np.ndarray,
    rows: EncodedLog,
    recipe: Recipe,
    since: float,
    earlier: TrainedModel | None,
) -> float | None:
    """The click rate to predict for a log's latest rows, whose own clicks are few and may be late.

    It is what the model gives them at the level that suits the recent training rows. A model that
    has overfitted is off on new rows, so that must be near their own rate or the recent one.
    """
    recent, rate = rows.train.since(since, _LEVEL_ROWS)
    labels, kept = (
        rows.valid.labels.of_all_traffic(recipe),
        recipe.negative_rate * recipe.presampled_negatives,
    )
    if not rate:
        return None
    rate /= rate + (1 - rate) / kept
    weights = recent.labels.weights * np.where(recent.labels.clicks > 0, 1, 1 / kept)
    fitted = _slope(logits, phase.position_biases, rows.valid.labels, recipe, earlier)
    modelled = labels.mean(fitted.at_level(rate, phase.logits(recent), weights)(logits))
    return nearest_expected(modelled, labels.rate, rate, 1 + 2 / np.sqrt(labels.click_count))


def _slope(
    logits: np.ndarray,
    biases: np.ndarray,
    labels: Labels,
    recipe: Recipe,
    earlier: TrainedModel | None,
) -> Calibration:
    if earlier and recipe.calibrate and not labels.has_enough_clicks:
        return earlier.record.calibrations.served
    return calibrate(logits, biases, labels, recipe)[1]


def _calibrations(
    logits: np.ndarray,
    biases: np.ndarray,
    log: ClickLog,
    recipe: Recipe,
    level: float | None,
    earlier: TrainedModel | None,
) -> Calibrations:
    """Fitted on the validation rows, then moved to predict this `level` for them."""
    labels = log.valid.labels

    def fitted_on(rows: np.ndarray) -> Calibration:
        fitted = _slope(logits[rows], biases, labels.take(rows), recipe, earlier)
        if not recipe.calibrate or level is None:
            return fitted
        return fitted.at_level(level, logits, labels.of_all_traffic(recipe).weights)

    halves = half_of(hashes_of(log.valid, log.columns))
    first, second = (fitted_on(np.flatnonzero(halves != half)) for half in (0, 1))
    positions = dict(zip(log.positions, biases.tolist(), strict=True))
    return Calibrations(fitted_on(np.arange(len(logits))), (first, second), positions)


def _evidence(log: ClickLog) -> Evidence:
    test, digests = None, []
    if log.test:
        everything, random = np.ones_like(log.test.clicked), np.random.default_rng(0)
        chosen = split.at_most(everything, log.config.validation_rows, random)
        test, digests = log.test.gather(log.columns, chosen), log.test.digests
    return Evidence(log.overview, list(log.sources.values()), test, digests)

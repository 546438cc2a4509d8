"""Closes a run: calibrates the model, learns the latest rows, and writes down where it is from."""

from collections.abc import Sequence

import numpy as np

from tfctr.dataset import split
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.history import Day, History
from tfctr.dataset.overview import first_day
from tfctr.dataset.partition import ENDS_LOW
from tfctr.evaluation.results import measure_run
from tfctr.evaluation.review import Finding, Review, review_labels
from tfctr.evaluation.validation import half_of
from tfctr.features.census import hashes_of
from tfctr.recipe import Recipe
from tfctr.record import Baseline, Calibrations, Lineage, Record
from tfctr.schema import CLICK, Head
from tfctr.trained import Evidence, TrainedModel
from tfctr.training.calibrating import Calibrator
from tfctr.training.growth import copy_model
from tfctr.training.latest import learn_latest
from tfctr.training.own_model import is_built_in
from tfctr.training.preparation import EncodedLog, Preparation
from tfctr.training.trainer import Phase, Trainer

_REMEMBERED_SOURCES = 100_000


def finish(
    phases: Sequence[Phase],
    rows: EncodedLog,
    recipe: Recipe,
    preparation: Preparation,
    trainer: Trainer,
    earlier: TrainedModel | None = None,
    history: History | None = None,
) -> TrainedModel:
    log, census, last, features = preparation.log, preparation.census, phases[-1], rows.features
    labels, sources, history = log.valid.labels, log.period.sources, history or History()
    unseen = {
        name: labels.mean(own) for name, own in features.unseen(log.valid, rows.valid).items()
    }
    # Non-clicks that sampling kept from training count as learned too. Otherwise the gate would
    # take only them for new rows, and see too few clicks.
    thinned = [hashes_of(block, log.columns) for block in log.thinned()]
    seen = census.seen.including(
        log.team.joined(np.concatenate([np.zeros(0, np.uint64), *thinned]))
    )
    heads, consumed = features.heads, sources
    reviews: dict[Head, Review] = {}
    if earlier:
        more = [Finding(ENDS_LOW)] * log.ends_low
        reviews = review_labels(log.overview, sources, earlier, history, more)
        seen, consumed = seen.after(earlier.record.seen), earlier.record.lineage.consumed + sources

    calibrators = [Calibrator(last, rows, log, recipe, h, earlier, reviews.get(h)) for h in heads]
    if earlier and log.is_small:
        scores = fair_scores = earlier.score(log.valid)
        learn_latest(last, rows, recipe, trainer)
        calibrations = _together(heads, [own.after_small_refresh() for own in calibrators])
    else:
        logits = last.logits(rows.valid)
        each = [own.on_validation_rows(logits) for own in calibrators]
        calibrations = _together(heads, each)
        scores, *halves = (calibrations.outputs(logits, heads, half) for half in (None, 0, 1))
        fair_scores = np.choose(half_of(hashes_of(log.valid, log.columns))[:, None], halves)
        pairs = list(zip(calibrators, each, strict=True)) if rows.latest else []
        levels = [calibrator.mean_score(own.served) for calibrator, own in pairs]
        learn_latest(last, rows, recipe, trainer)
        for (calibrator, own), level in zip(pairs, levels, strict=True):
            own.served = calibrator.for_next_period(calibrator.moved_to(level, own.served))

    day = reviews[CLICK].day if reviews else _first_day(log, unseen)
    lineage = Lineage(sources, consumed[-_REMEMBERED_SOURCES:], log.valid_digests, day, history)
    lineage.chance, lineage.learned_held_out = log.chance, log.learns_latest or log.is_small
    baseline = Baseline(census.missing, unseen)
    record = Record(
        recipe, {}, log.inputs, calibrations, baseline, lineage, log.valid, seen, log.sides
    )
    # Saving and exporting mirrored variables would need every worker to take part.
    is_mirrored = trainer.cluster.replicas > 1
    model = copy_model(last.model, features.layout, recipe) if is_mirrored else last.model
    trained = TrainedModel(record, features, model, _evidence(log, fair_scores))
    # This saves tracing it again. A user's model may have left mixed precision since.
    if is_built_in(model) and not is_mirrored:
        trained.logits = last.logits
    record.metrics = measure_run(
        trained, log, rows.valid, scores, phases[0].model, preparation.seen
    )
    record.metrics["history"] = [entry for phase in phases for entry in phase.history]
    keys = "phase", "epoch", "val_loss", "val_auc"
    record.metrics["phases"] = [{key: phase.best[key] for key in keys} for phase in phases]
    return trained


def _together(heads: Sequence[Head], each: Sequence[Calibrations]) -> Calibrations:
    each[0].further = {head.name: each[head.number] for head in heads[1:]}
    return each[0]


def _first_day(log: ClickLog, unseen: dict[str, float], head: Head = CLICK) -> Day:
    labels = log.overview.labels.given(head)
    day = first_day(labels, {} if head.number else log.summaries, unseen, log.period)
    if log.recent_from is not None:
        recent = labels.take(np.flatnonzero(np.asarray(labels.times) >= log.recent_from))
        day.level = recent.rate or day.level
    if not head.number:
        day.findings = History().streaks([ENDS_LOW] * log.ends_low, log.period)
        day.further = {own.name: _first_day(log, {}, own) for own in log.inputs.heads[1:]}
    return day


def _evidence(log: ClickLog, scores: np.ndarray) -> Evidence:
    test, digests = None, []
    if log.test:
        everything, random = np.ones_like(log.test.clicked), np.random.default_rng(0)
        chosen = split.at_most(everything, log.config.validation_rows, random)
        test, digests = log.test.gather([*log.columns, *log.dropped], chosen), log.test.digests
    return Evidence(log.overview, list(log.sources.values()), test, digests, scores, log.is_small)

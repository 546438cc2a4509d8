"""Closes a run: calibrates the model, measures it, and writes down what was done."""

import dataclasses
from typing import Any

import keras
import msgspec
import numpy as np

from tfctr import schema
from tfctr.calibration import Calibration, has_enough_clicks
from tfctr.config import Config
from tfctr.dataset import split
from tfctr.dataset.blocks import Block, true_weights
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.history import Day, History
from tfctr.dataset.partition import ENDS_LOW
from tfctr.dataset.rowstore import take_rows
from tfctr.evaluation import importance as diagnostics
from tfctr.evaluation.measuring import evaluate, summary_of, unseen_shares
from tfctr.evaluation.review import LEVEL_STEP, Finding, nearest_expected, review_day
from tfctr.evaluation.validation import calibrate, half_of, steady_level
from tfctr.features.census import Census, hashes_of
from tfctr.features.encoding import Encoding
from tfctr.record import Facts, Record
from tfctr.trained import Fitted
from tfctr.training.trainer import Encoded, Phase

_REMEMBERED_SOURCES = 100_000


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What training did, with the settings as they were finally chosen."""

    config: Config
    rows: Encoded
    phases: list[Phase]
    trials: list[dict[str, Any]]
    notes: list[str]


def conclude(
    model: keras.Model,
    outcome: Outcome,
    log: ClickLog,
    census: Census,
    earlier: Fitted | None,
    history: History,
) -> Fitted:
    config, encoding, valid = outcome.config, outcome.rows.encoding, outcome.rows.valid
    logits = outcome.phases[-1].logits(valid)
    facts = _facts(logits, outcome, log, census, earlier, history)
    # Were sampled-out non-clicks left for the gate, its rows would hold too few clicks.
    thinned = [hashes_of(block, log.columns) for block in log.thinned()]
    seen = census.seen.including(np.concatenate([np.zeros(0, np.uint64), *thinned]))
    seen = seen.after(earlier.record.seen) if earlier else seen
    fitted = Fitted(Record(config, {}, facts, log.valid, seen), encoding, model)
    fitted.overview, fitted.sources = log.overview, list(log.sources.values())

    scores, weights = facts.calibration(logits), true_weights(valid, config)
    notes = [*log.notes, *outcome.notes]
    if config.calibrate and not has_enough_clicks(valid["labels"]):
        notes.append("The validation rows hold too few clicks to calibrate the scores' spread on.")
    results = fitted.record.metrics
    results |= {"model": config.model, "valid": summary_of(valid, scores, weights)}
    if log.test:
        results["test"] = evaluate(fitted, log.test.batches(), config)
        del results["test"]["drift"]
        everything, random = np.ones(len(log.test.labels), bool), np.random.default_rng(0)
        chosen = split.at_most(everything, config.validation_rows, random)
        fitted.gate_rows, fitted.test_digests = (
            log.test.gather(log.columns, chosen),
            log.test.digests,
        )
    for kind, title, rows, digests in (
        ("valid", "validation", log.valid, log.valid_digests),
        ("test", "test", fitted.gate_rows, fitted.test_digests),
    ):
        if rows is not None and (share := _trained_share(rows, digests, fitted.record)):
            results[kind]["trained_on"] = share
            notes.append(
                f"{share:.0%} of the {title} rows were trained on, so their metrics are too good."
            )
    results |= {
        "train_rows": log.train_rows,
        "split": log.split,
        "notes": notes,
        "phases": [
            {key: phase.best[key] for key in ("phase", "epoch", "val_loss", "val_auc")}
            for phase in outcome.phases
        ],
        "search": [
            {key: value for key, value in trial.items() if key not in ("pairs", "cost")}
            for trial in outcome.trials
        ],
        "columns": _describe_columns(encoding, census, log),
        "left_out": log.inputs.left_out,
        "importance": diagnostics.field_importance(fitted, valid),
        "field_pairs": diagnostics.field_pairs(outcome.phases[0].model, encoding.layout, valid),
        "history": [entry for phase in outcome.phases for entry in phase.history],
        "score_bins": diagnostics.score_bins(valid["labels"], scores, weights),
    }
    return fitted


def _trained_share(rows: Block, digests: list[str], record: Record) -> float:
    facts = record.facts
    if set(digests) & set(facts.consumed) or record.seen.tells_rows_apart(facts.chance):
        return record.seen.share_held(hashes_of(rows, facts.columns), facts.chance)
    return 0.0


def _facts(
    logits: np.ndarray,
    outcome: Outcome,
    log: ClickLog,
    census: Census,
    earlier: Fitted | None,
    history: History,
) -> Facts:
    config, valid, biases = outcome.config, outcome.rows.valid, outcome.phases[-1].position_biases
    unseen = unseen_shares(outcome.rows.encoding, log.valid, valid)
    weights, ends_low = true_weights(valid, config), [Finding(ENDS_LOW)] * log.ends_low
    level = None
    if log.recent_rate is not None:
        level = steady_level(logits, biases, valid, config, log.recent_rate)
    if earlier:
        review = review_day(log.overview, log.period.sources, earlier, history, ends_low)
        day, level = review.day, level or float(np.average(valid["labels"], weights=weights))
        if not review.level_has_shifted:
            predicted = float(np.average(earlier.score(log.valid), weights=weights))
            level = nearest_expected(level, predicted, history.learned_days[-1].level, LEVEL_STEP)
    else:
        day = _first_day(log, unseen)

    def calibration(rows: np.ndarray) -> Calibration:
        fitted = calibrate(logits[rows], biases, take_rows(log.valid.targets, rows), config)[1]
        if earlier and config.calibrate and not has_enough_clicks(valid["labels"][rows]):
            fitted = earlier.record.facts.calibration
        if level is None or not config.calibrate:
            return fitted
        return fitted.refitted(logits, np.full(len(logits), level), weights, scale=False)

    halves = half_of(hashes_of(log.valid, log.columns))
    first, second = (calibration(np.flatnonzero(halves != half)) for half in (0, 1))
    consumed = [*(earlier.record.facts.consumed if earlier else ()), *log.period.sources]
    return Facts(
        columns=log.columns,
        time_column=log.inputs.time_column,
        calibration=calibration(np.arange(len(logits))),
        half_calibrations=(first, second),
        position_biases=dict(zip(log.positions, biases.tolist(), strict=True)),
        sources=log.period.sources,
        consumed=consumed[-_REMEMBERED_SOURCES:],
        validation_digests=log.valid_digests,
        missing=census.missing,
        unseen=unseen,
        day=day,
        history=history,
        chance=log.chance,
    )


def _first_day(log: ClickLog, unseen: dict[str, float]) -> Day:
    labels, weights = log.overview.targets["labels"], log.overview.targets["weights"]
    level = log.recent_rate or float(np.average(labels, weights=weights))
    columns = {
        name: msgspec.structs.replace(summary, unseen=unseen.get(name))
        for name, summary in log.summaries.items()
    }
    findings = History().streaks([ENDS_LOW] * log.ends_low, log.period)
    return Day(log.period, len(labels), int(labels.sum()), level, columns, findings=findings)


def _describe_columns(encoding: Encoding, census: Census, log: ClickLog) -> list[dict[str, Any]]:
    fields: dict[str, list[str]] = {column.name: [] for column in encoding.columns}
    for field in encoding.fields:
        name = field.sources[0]
        if field.name in encoding.vocabularies:
            if field.encoding in ("id", "list"):
                fields[name].append(f"{encoding.vocabularies[name].size:,} ids")
        elif field.encoding in ("id", "list"):
            fields[name].append(f"hashed into {field.rows:,} rows")
        elif field.encoding == "bucket":
            fields[name].append(field.part or f"{field.rows - 1} buckets")
        else:
            fields[name].append(field.encoding)
    return [
        {
            "name": column.name,
            "input": served,
            "kind": column.kind,
            "dtype": column.dtype,
            "encoding": ", ".join(fields[column.name]),
            "missing": census.missing[column.name],
            "remark": log.inputs.remarks.get(column.name, ""),
        }
        for column, served in zip(
            encoding.columns, schema.input_names(encoding.columns), strict=True
        )
    ]

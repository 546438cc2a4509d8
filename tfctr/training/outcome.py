"""Closes a run: calibrates the model, measures it, and writes down what was done."""

import dataclasses
from typing import Any

import keras
import numpy as np

from tfctr import schema
from tfctr.calibration import has_enough_clicks
from tfctr.config import Config
from tfctr.data import split
from tfctr.data.blocks import true_weights
from tfctr.data.clicklog import ClickLog
from tfctr.data.rowstore import take_rows
from tfctr.features.census import Census, hashes_of
from tfctr.features.encoding import Encoding
from tfctr.training import diagnostics
from tfctr.training.evaluation import count_unseen, evaluate, summary_of
from tfctr.training.fitted import Fitted
from tfctr.training.phase import Encoded, Phase
from tfctr.training.record import Facts, Record
from tfctr.training.validation import calibrate, half_of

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
    model: keras.Model, outcome: Outcome, log: ClickLog, census: Census, earlier: Record | None
) -> Fitted:
    config, encoding, valid = outcome.config, outcome.rows.encoding, outcome.rows.valid
    logits = outcome.phases[-1].logits(valid)
    facts = _facts(logits, outcome, log, census, earlier)
    # Were sampled-out non-clicks left for the gate, its rows would hold too few clicks.
    thinned = [hashes_of(block, log.columns) for block in log.thinned()]
    seen = census.seen.including(np.concatenate([np.zeros(0, np.uint64), *thinned]))
    seen = seen.after(earlier.seen) if earlier else seen
    fitted = Fitted(Record(config, {}, facts, log.valid, seen), encoding, model)

    scores, weights = facts.calibration(logits), true_weights(valid, config)
    notes = list(outcome.notes)
    if config.calibrate and not has_enough_clicks(valid["labels"]):
        notes.append("The validation rows hold too few clicks to calibrate on: scores are raw.")
    results = fitted.record.metrics
    results |= {"model": config.model, "valid": summary_of(valid, scores, weights)}
    if log.test:
        results["test"] = evaluate(fitted, log.test.batches(), config)
        del results["test"]["drift"]
        everything, random = np.ones(len(log.test.labels), bool), np.random.default_rng(0)
        chosen = split.at_most(everything, config.validation_rows, random)
        fitted.gate_rows = log.test.gather(log.columns, chosen)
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
        "left_out": earlier.metrics["left_out"] if earlier else log.left_out,
        "importance": diagnostics.field_importance(fitted, valid),
        "field_pairs": diagnostics.field_pairs(outcome.phases[0].model, encoding.layout, valid),
        "history": [entry for phase in outcome.phases for entry in phase.history],
        "score_bins": diagnostics.score_bins(valid["labels"], scores, weights),
    }
    return fitted


def _facts(
    logits: np.ndarray, outcome: Outcome, log: ClickLog, census: Census, earlier: Record | None
) -> Facts:
    config, valid, biases = outcome.config, outcome.rows.valid, outcome.phases[-1].position_biases
    halves = half_of(hashes_of(log.valid, log.columns))
    first, second = (
        calibrate(logits[others], biases, take_rows(log.valid.targets, others), config)[1]
        for others in (np.flatnonzero(halves != half) for half in (0, 1))
    )
    unseen = count_unseen(outcome.rows.encoding, log.valid, valid)
    consumed = [*(earlier.facts.consumed if earlier else ()), *log.digests["train"]]
    return Facts(
        columns=log.columns,
        time_column=log.time_column,
        calibration=calibrate(logits, biases, valid, config)[1],
        half_calibrations=(first, second),
        position_biases=dict(zip(log.positions, biases.tolist(), strict=True)),
        sources=log.digests["train"],
        consumed=consumed[-_REMEMBERED_SOURCES:],
        validation_digests=log.digests["valid"],
        missing=census.missing,
        unseen={name: count / len(log.valid) for name, count in unseen.items()},
    )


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
            "remark": log.remarks.get(column.name, ""),
        }
        for column, served in zip(
            encoding.columns, schema.input_names(encoding.columns), strict=True
        )
    ]

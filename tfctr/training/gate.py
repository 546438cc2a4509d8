"""Decides whether a candidate may replace the published model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfctr import metrics, schema
from tfctr.calibration import FEWEST_CLICKS, has_enough_clicks
from tfctr.data.blocks import Block, true_weights
from tfctr.features.census import hashes_of
from tfctr.training.evaluation import summary_of
from tfctr.training.fitted import Fitted
from tfctr.training.validation import half_of

_STANDARD_ERRORS = 2.5
# Early stopping and the search pick the best of many validation AUCs, so chance reaches further.
_SKILLED_FROM = 4.0
_LOSS_ALLOWANCE = 0.002
_AUC_ALLOWANCE = 0.002
_CALIBRATION_ALLOWANCE = 0.2
_PARTS = 20


@dataclasses.dataclass
class Ruling:
    """The gate's findings.

    Attributes:
        objections: Why the candidate may not be published; empty if it may.
        basis: Which rows were compared, or why none were.
        candidate, published: Each model's metrics on those rows.
    """

    objections: list[str]
    basis: str
    candidate: dict[str, Any] | None = None
    published: dict[str, Any] | None = None


def judge_candidate(candidate: Fitted, published: Fitted) -> Ruling:
    if changes := input_changes(published.encoding.columns, candidate.encoding.columns):
        objection = f"it changes the inputs, which would break live clients: {'; '.join(changes)}"
        return Ruling([objection], "The models were not compared, as their inputs differ.")
    objections = _without_skill(
        candidate.record.metrics["valid"], published.record.metrics["valid"]
    )
    block, kind = _fair_rows(candidate, published)
    labels, weights = block.targets["labels"], true_weights(block.targets, candidate.record.config)
    if not has_enough_clicks(labels[weights > 0]):
        basis = (
            f"The models were not compared: that takes {FEWEST_CLICKS} clicks and non-clicks on "
            "which neither was trained. The inputs were checked. Give new rows with --test."
        )
        return Ruling(objections, basis)
    new, old = _fair_scores(candidate, block), _fair_scores(published, block)
    ours, theirs = (summary_of(block.targets, scores, weights) for scores in (new, old))
    objections += _worse(labels, weights, new, old) + _miscalibrated(labels, weights, new)
    if theirs["auc"] < 0.5 - max(_STANDARD_ERRORS * _auc_error(theirs), 0.05):
        objections.append(
            f"the published model's AUC on its rows is {theirs['auc']:.4f}, so labels look inverted"
        )
    basis = f"Both models were scored on {len(block):,} {kind} rows that neither was trained on."
    return Ruling(objections, basis, ours, theirs)


def input_changes(before: Sequence[schema.Column], after: Sequence[schema.Column]) -> list[str]:
    """How requests that suit the first inputs would fail or be misread by the second."""

    def forms(columns: Sequence[schema.Column]) -> dict[str, str]:
        described: dict[str, str] = {}
        for name, column in zip(schema.input_names(columns), columns, strict=True):
            described[name] = "a timestamp" if column.kind == "time" else column.dtype
            if column.separator:
                described[name] = f"a list split by {column.separator!r}"
        return described

    old, new = forms(before), forms(after)
    changes = [f"{name!r} is new" for name in new if name not in old]
    changes += [f"{name!r} is gone" for name in old if name not in new]
    return changes + [
        f"{name!r} was {old[name]} and is {form}"
        for name, form in new.items()
        if old.get(name, form) != form
    ]


def _fair_rows(candidate: Fitted, published: Fitted) -> tuple[Block, str]:
    """Test rows, or failing that validation rows, less any that either model was trained on."""
    sources = {"test": candidate.gate_rows, "validation": candidate.record.held_out}
    kind, block = next((kind, block) for kind, block in sources.items() if block is not None)
    ours, theirs = (
        model.record.seen.holds(hashes_of(_as_read_by(model, block), model.encoding.columns))
        for model in (candidate, published)
    )
    facts = candidate.record.facts
    is_new_data = not set(facts.sources) & set(published.record.facts.consumed)
    # Where few combinations of inputs exist, a new row looks like an old one and still is fair.
    if is_new_data and ours.mean() > 0.5:
        return block, kind
    return block.take(np.flatnonzero(~(theirs | ours))), kind


def _as_read_by(model: Fitted, block: Block) -> Block:
    """The block under this model's spelling of the columns' names."""
    names = [column.name for column in model.encoding.columns]
    inputs = dict(zip(schema.input_names(model.encoding.columns), names, strict=True))
    own = schema.input_names([schema.Column(name, "numeric", "float64") for name in block.values])
    renamed = {name: inputs[served] for name, served in zip(block.values, own, strict=True)}
    return Block(
        {renamed[name]: values for name, values in block.values.items()},
        {renamed[name]: codes for name, codes in block.codes.items()},
        block.targets,
    )


def _fair_scores(model: Fitted, block: Block) -> np.ndarray:
    """The model's scores. A row that calibrated it gets a calibration from the other half."""
    block, columns, facts = _as_read_by(model, block), model.encoding.columns, model.record.facts
    logits, hashes = model.logits(model.encoding.encode(block)), hashes_of(block, columns)
    halves = np.choose(
        half_of(hashes), [calibration(logits) for calibration in facts.half_calibrations]
    )
    calibrated_on = np.isin(hashes, hashes_of(model.record.held_out, columns))
    return np.where(calibrated_on, halves, facts.calibration(logits))


def _without_skill(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    """Broken labels break the validation rows too, where predicting the mean then looks best."""
    error = _auc_error(ours)
    at_chance = ours["auc"] < 0.5 + _SKILLED_FROM * error
    fallen = theirs["auc"] - ours["auc"] > _STANDARD_ERRORS * math.hypot(error, _auc_error(theirs))
    objection = (
        f"its validation AUC, {ours['auc']:.4f}, is no better than chance, where the published "
        f"model's was {theirs['auc']:.4f}: check the labels"
    )
    return [objection] if at_chance and fallen else []


def _auc_error(summary: dict[str, Any]) -> float:
    """The standard error of an AUC near one half, which bounds any other's."""
    clicks, misses = summary["clicks"], summary["rows"] - summary["clicks"]
    return math.sqrt((clicks + misses + 1) / (12 * clicks * misses))


def _worse(labels: np.ndarray, weights: np.ndarray, new: np.ndarray, old: np.ndarray) -> list[str]:
    objections = []
    losses = [metrics.log_loss(labels, scores, weights) for scores in (new, old)]
    rises = metrics.row_losses(labels, new) - metrics.row_losses(labels, old)
    noise = np.linalg.norm(weights * (rises - losses[0] + losses[1])) / weights.sum()
    if losses[0] - losses[1] > max(_STANDARD_ERRORS * noise, _LOSS_ALLOWANCE * losses[1]):
        objections.append("its log loss is {:.4f}, against {:.4f} now".format(*losses))

    aucs = [metrics.auc(labels, scores, weights) for scores in (new, old)]
    by_class = np.argsort(labels, kind="stable")
    falls = [
        metrics.auc(labels[p], old[p], weights[p]) - metrics.auc(labels[p], new[p], weights[p])
        for p in (by_class[start::_PARTS] for start in range(_PARTS))
    ]
    noise = np.nanstd(falls, ddof=1) / math.sqrt(_PARTS)
    if aucs[1] - aucs[0] > max(_STANDARD_ERRORS * noise, _AUC_ALLOWANCE):
        objections.append("its AUC is {:.4f}, against {:.4f} now".format(*aucs))
    return objections


def _miscalibrated(labels: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> list[str]:
    observed = weights @ labels
    ratio = weights @ scores / observed
    noise = np.linalg.norm(weights * (scores - labels)) / observed
    if abs(ratio - 1) > max(_STANDARD_ERRORS * noise, _CALIBRATION_ALLOWANCE):
        return [f"it is badly calibrated: it predicts {ratio:.2f} times the clicks observed"]
    return []

"""Decides whether a candidate may replace the published model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfctr import metrics, schema
from tfctr.calibration import has_enough_clicks
from tfctr.dataset.blocks import Block, true_weights
from tfctr.dataset.history import History
from tfctr.dataset.partition import ENDS_LOW
from tfctr.evaluation.measuring import summary_of
from tfctr.evaluation.review import Finding, Review, nearest_expected, review_day
from tfctr.evaluation.validation import half_of
from tfctr.features.census import hashes_of
from tfctr.significance import auc_error
from tfctr.trained import Fitted

_STANDARD_ERRORS = 2.5
# Early stopping and the search pick the best of many validation AUCs, so chance reaches further.
_SKILLED_FROM = 4.0
_LOSS_ALLOWANCE = 0.002
_AUC_ALLOWANCE = 0.002
_CALIBRATION_ALLOWANCE = 0.2
_LEVEL_ALLOWANCE = 1.12
_PARTS = 20
_BLAMED_SOURCES = 50


@dataclasses.dataclass
class Ruling:
    """The gate's findings.

    Attributes:
        objections: Why the candidate may not be published; empty if it may.
        basis: Which rows were compared, or why none were.
        candidate, published: Each model's metrics on those rows.
        accepted: What would have been objections, had it not lasted.
    """

    objections: list[str]
    basis: str
    candidate: dict[str, Any] | None = None
    published: dict[str, Any] | None = None
    accepted: list[str] = dataclasses.field(default_factory=list)


def judge_candidate(candidate: Fitted, published: Fitted, history: History) -> Ruling:
    """Also notes in the candidate's facts what was found in its day, and the sources at fault."""
    facts = candidate.record.facts
    facts.at_fault = []
    if changes := input_changes(published.encoding.columns, candidate.encoding.columns):
        objection = f"it changes the inputs, which would break live clients: {'; '.join(changes)}"
        return Ruling([objection], "The models were not compared, as their inputs differ.")
    ruling = _compared(candidate, published)
    ruling.objections += _without_skill(candidate, published) + _withdrawn(candidate, history)
    rows = _new_rows(candidate, published)
    if len(rows):
        more = [Finding(ENDS_LOW)] * (ENDS_LOW in facts.day.findings)
        more += _sudden_rise(candidate, published)
        review = review_day(rows, facts.sources, published, history, more)
        facts.day = review.day
        ruling.accepted = [finding.objection for finding in review.lasting if finding.objection]
        odd_day = review.objections or _other_level(candidate, published, history, review)
        if odd_day or (ruling.objections and _continues(candidate, published)):
            facts.at_fault = _sources_at_fault(rows, candidate, published, history)
        ruling.objections[:0] = odd_day
    return ruling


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


def _continues(candidate: Fitted, published: Fitted) -> bool:
    """Whether it is a warm start from that version, and so differs in little but its new rows."""
    facts = candidate.record.facts
    return (
        facts.consumed == [*published.record.facts.consumed, *facts.sources][-len(facts.consumed) :]
        and facts.consumed != facts.sources
    )


def _new_rows(candidate: Fitted, published: Fitted) -> Block:
    """The candidate's overview, less what the published model was given."""
    if candidate.overview is None:
        return candidate.record.held_out.take(np.zeros(0, int))
    rows, consumed = (
        _as_read_by(published, candidate.overview),
        set(published.record.facts.consumed),
    )
    is_new = np.array([consumed.isdisjoint(own) for own in candidate.sources])[
        rows.targets["sources"]
    ]
    if published.record.seen.tells_rows_apart(candidate.record.facts.chance):
        columns = published.encoding.columns
        hashes = hashes_of(rows, columns)
        known = published.record.seen.holds(hashes)
        known |= np.isin(hashes, hashes_of(published.record.held_out, columns))
        # A file that grows has new bytes each day. Fewer rows than these are the filter's mistakes.
        is_new &= ~known | (known.mean() < published.record.seen.mistaken_share + 0.05)
    return rows.take(np.flatnonzero(is_new))


def _sources_at_fault(
    rows: Block, candidate: Fitted, published: Fitted, history: History
) -> list[str]:
    """The digests of the sources that are odd by themselves; if none is, of all new ones."""
    numbers = np.unique(rows.targets["sources"]).tolist()

    def is_odd(number: int) -> bool:
        own = rows.take(np.flatnonzero(rows.targets["sources"] == number))
        return bool(review_day(own, candidate.sources[number], published, history).objections)

    odd = list(filter(is_odd, numbers)) if 1 < len(numbers) <= _BLAMED_SOURCES else []
    return [digest for number in odd or numbers for digest in candidate.sources[number]]


def _withdrawn(candidate: Fitted, history: History) -> list[str]:
    runs = {history.withdrawn.get(digest) for digest in candidate.record.facts.consumed} - {None}
    if not runs or candidate.record.config.relearn:
        return []
    listed = ", ".join(map(str, sorted(filter(None, runs))))
    return [
        f"it has learned rows withdrawn with version {listed}: give --relearn if they are sound"
    ]


def _sudden_rise(candidate: Fitted, published: Fitted) -> list[Finding]:
    """One more day's rows don't take away a third of a model's mistakes, unless they leak."""
    ours, theirs = candidate.record.metrics, published.record.metrics
    is_one_more = ours["train_rows"] <= 2 * published.record.seen.rows
    new, old = ours["valid"]["auc"], theirs["valid"]["auc"]
    noise = math.hypot(_auc_error(ours["valid"]), _auc_error(theirs["valid"]))
    if (
        is_one_more
        and _continues(candidate, published)
        and new - old > max((1 - old) / 3, 3 * noise)
    ):
        objection = (
            f"its validation AUC leapt from {old:.4f} to {new:.4f}: inputs may leak the label"
        )
        return [Finding("higher AUC", objection)]
    return []


def _other_level(
    candidate: Fitted, published: Fitted, history: History, review: Review
) -> list[str]:
    """A warm start holds its level by itself, but a model from scratch takes an odd day's."""
    block = candidate.record.held_out
    weights = true_weights(block.targets, candidate.record.config)
    new, old = (
        float(np.average(model.score(_as_read_by(model, block)), weights=weights))
        for model in (candidate, published)
    )
    slack = max(_LEVEL_ALLOWANCE, 1 + 3 / math.sqrt(max(review.day.clicks, 1)))
    if review.level_has_shifted or new == nearest_expected(
        new, old, history.learned_days[-1].level, slack
    ):
        return []
    return [f"it predicts {new / old:.2f} times the clicks that the published model does"]


def _compared(candidate: Fitted, published: Fitted) -> Ruling:
    """Scores both on test rows or, if too few of those are fair, on validation rows."""
    given = {"test": candidate.gate_rows, "validation": candidate.record.held_out}
    fair = {
        k: _fair_rows(rows, candidate, published) for k, rows in given.items() if rows is not None
    }
    kind = next(k for k in fair if has_enough_clicks(fair[k].targets["labels"]) or k != "test")
    block, objections = fair[kind], []
    if candidate.record.metrics["valid"].get("trained_on"):
        objections.append("it had learned its validation rows before, so it can't be judged")
    labels, weights = block.targets["labels"], true_weights(block.targets, candidate.record.config)
    if not np.bincount(labels.astype(int), weights, 2).all():
        basis = "The models were not compared: that takes clicks and non-clicks new to both."
        return Ruling(objections, f"{basis} Give new rows with --test.")
    new, old = _fair_scores(candidate, block), _fair_scores(published, block)
    objections += _higher_loss(labels, weights, new, old)
    if has_enough_clicks(labels[weights > 0]):
        objections += _lower_auc(labels, weights, new, old)
        objections += _miscalibrated(labels, weights, new, old)
    ours, theirs = (summary_of(block.targets, scores, weights) for scores in (new, old))
    basis = f"Both models were scored on {len(block):,} {kind} rows that neither was trained on."
    return Ruling(objections, basis, ours, theirs)


def _fair_rows(block: Block, candidate: Fitted, published: Fitted) -> Block:
    """The rows, less any that either model was trained on."""
    facts = candidate.record.facts
    own_sources = facts.validation_digests or facts.sources
    if block is candidate.gate_rows:
        own_sources = candidate.test_digests
    is_fair = np.ones(len(block), bool)
    for model in candidate, published:
        is_held_out = model is candidate and own_sources is facts.sources
        was_given = not is_held_out and not set(own_sources).isdisjoint(model.record.facts.consumed)
        # Where few combinations of inputs exist, a new row looks like an old one and still is fair.
        if was_given or model.record.seen.tells_rows_apart(facts.chance):
            hashes = hashes_of(_as_read_by(model, block), model.encoding.columns)
            is_fair &= ~model.record.seen.holds(hashes)
    return block.take(np.flatnonzero(is_fair))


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


def _without_skill(candidate: Fitted, published: Fitted) -> list[str]:
    """Broken labels break the validation rows too, where predicting the mean then looks best."""
    ours, theirs = candidate.record.metrics["valid"], published.record.metrics["valid"]
    error = _auc_error(ours)
    at_chance = ours["auc"] < 0.5 + _SKILLED_FROM * error
    fallen = theirs["auc"] - ours["auc"] > _STANDARD_ERRORS * math.hypot(error, _auc_error(theirs))
    objection = (
        f"its validation AUC, {ours['auc']:.4f}, is no better than chance, where the published "
        f"model's was {theirs['auc']:.4f}: check the labels"
    )
    return [objection] if at_chance and fallen else []


def _auc_error(summary: dict[str, Any]) -> float:
    return auc_error(summary["rows"], summary["clicks"])


def _higher_loss(
    labels: np.ndarray, weights: np.ndarray, new: np.ndarray, old: np.ndarray
) -> list[str]:
    losses = [metrics.log_loss(labels, scores, weights) for scores in (new, old)]
    rises = metrics.row_losses(labels, new) - metrics.row_losses(labels, old)
    noise = np.linalg.norm(weights * (rises - losses[0] + losses[1])) / weights.sum()
    if losses[0] - losses[1] > max(_STANDARD_ERRORS * noise, _LOSS_ALLOWANCE * losses[1]):
        return ["its log loss is {:.4f}, against {:.4f} now".format(*losses)]
    return []


def _lower_auc(
    labels: np.ndarray, weights: np.ndarray, new: np.ndarray, old: np.ndarray
) -> list[str]:
    aucs = [metrics.auc(labels, scores, weights) for scores in (new, old)]
    by_class = np.argsort(labels, kind="stable")
    falls = [
        metrics.auc(labels[p], old[p], weights[p]) - metrics.auc(labels[p], new[p], weights[p])
        for p in (by_class[start::_PARTS] for start in range(_PARTS))
    ]
    noise = np.nanstd(falls, ddof=1) / math.sqrt(_PARTS)
    if aucs[1] - aucs[0] > max(_STANDARD_ERRORS * noise, _AUC_ALLOWANCE):
        return ["its AUC is {:.4f}, against {:.4f} now".format(*aucs)]
    return []


def _miscalibrated(
    labels: np.ndarray, weights: np.ndarray, new: np.ndarray, old: np.ndarray
) -> list[str]:
    observed = weights @ labels
    ratio, before = weights @ new / observed, weights @ old / observed
    noise = np.linalg.norm(weights * (new - labels)) / observed
    # Where the published model is as far off, these rows are odd and not the candidate.
    if abs(ratio - 1) > max(
        _STANDARD_ERRORS * noise, _CALIBRATION_ALLOWANCE, abs(before - 1) + 0.15
    ):
        return [f"it is badly calibrated: it predicts {ratio:.2f} times the clicks observed"]
    return []

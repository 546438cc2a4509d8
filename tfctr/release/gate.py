"""Decides whether a candidate may replace the published model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfctr import schema
from tfctr.dataset.blocks import Block
from tfctr.dataset.history import History
from tfctr.dataset.labels import FEWEST_CLICKS, Labels
from tfctr.dataset.partition import ENDS_LOW
from tfctr.evaluation.review import (
    Finding,
    Review,
    about,
    nearest_expected,
    objections_in,
    review_labels,
)
from tfctr.evaluation.validation import half_of
from tfctr.features.census import hashes_of
from tfctr.schema import CLICK, Head
from tfctr.significance import auc_error
from tfctr.trained import Evidence, TrainedModel

_STANDARD_ERRORS = 2.5
# Early stopping picks the best of many validation AUCs, so chance reaches further.
_BETTER_THAN_CONSTANT = 3.0
_SKILLED_FROM = 4.0
# A small log can prove nothing, so this much AUC above 0.5 always counts.
_BENEFIT_OF_DOUBT = 0.05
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
        labels: The same two for each label after the first.
        accepted: What would have been objections, had it not lasted.
        gain: The candidate's `Labels.gain` over the published model.
    """

    objections: list[str]
    basis: str
    candidate: dict[str, Any] | None = None
    published: dict[str, Any] | None = None
    accepted: list[str] = dataclasses.field(default_factory=list)
    labels: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    gain: tuple[float, float] | None = None


def judge_first(candidate: TrainedModel) -> list[str]:
    """What speaks against a folder's first model: that it is no better than a constant."""
    results = candidate.record.metrics
    summaries = [results[rows] for rows in ("valid", "test") if rows in results]
    judged = [s for s in summaries if min(s["clicks"], s["rows"] - s["clicks"]) >= FEWEST_CLICKS]
    needed = [min(_BETTER_THAN_CONSTANT * _auc_error(s), _BENEFIT_OF_DOUBT) for s in judged]
    if not judged or any(s["auc"] - 0.5 > least for s, least in zip(judged, needed, strict=True)):
        return []
    return [
        f"it is no better than a constant, as its AUC of {judged[0]['auc']:.4f} on "
        f"{judged[0]['clicks']:,.0f} clicks may be chance: check the labels, or give more rows"
    ]


def judge_candidate(candidate: TrainedModel, published: TrainedModel, history: History) -> Ruling:
    """Also notes in the candidate's lineage what was found in its day, and the sources at fault."""
    lineage = candidate.record.lineage
    lineage.at_fault = []
    changes = input_changes(published.features.columns, candidate.features.columns)
    breaking = [f"it changes the inputs, which would break live clients: {'; '.join(changes)}"]
    if changes and not _can_score(published, candidate):
        return Ruling(breaking, "The models were not compared, as their inputs differ.")
    before, after = ([head.name for head in own.features.heads] for own in (published, candidate))
    if before != after:
        objection = (
            f"it changes the outputs from {before} to {after}, which would break live clients"
        )
        return Ruling([objection], "The models were not compared, as their outputs differ.")
    ruling = _compared(candidate, published)
    # A small refresh has no validation of its own to judge.
    is_validated = not (candidate.evidence and candidate.evidence.is_small)
    for head in candidate.features.heads if is_validated else ():
        ruling.objections += _without_skill(candidate, published, head)
    ruling.objections += _withdrawn(candidate, history)
    evidence, is_warm = candidate.evidence, lineage.continues(published.record.lineage)
    if evidence and len(rows := _new_rows(candidate, evidence, published)):
        more = [Finding(ENDS_LOW)] * (ENDS_LOW in lineage.day.findings)
        may_leak = is_warm and is_validated and not changes
        more += _sudden_rise(candidate, published) if may_leak else []
        reviews = review_labels(rows, lineage.sources, published, history, more)
        lineage.day = reviews[CLICK].day
        ruling.accepted = [
            about(head, finding.objection)
            for head, review in reviews.items()
            for finding in review.lasting
            if finding.objection
        ]
        odd_day = objections_in(reviews) or (
            [] if is_warm else _other_level(candidate, evidence, published, reviews[CLICK])
        )
        if not changes and (odd_day or (ruling.objections and is_warm)):
            lineage.at_fault = _sources_at_fault(rows, evidence.sources, published, history)
        ruling.objections[:0] = odd_day
    ruling.objections[:0] = breaking if changes else []
    return ruling


def _can_score(published: TrainedModel, candidate: TrainedModel) -> bool:
    """Whether the candidate's rows hold all of the published model's inputs, in their old forms."""
    own = {column.name: column for column in candidate.features.columns}
    before = published.features.columns
    is_held = all(column.name in candidate.record.held_out.values for column in before)
    return is_held and not input_changes(
        before, [own.get(column.name, column) for column in before]
    )


def input_changes(before: Sequence[schema.Column], after: Sequence[schema.Column]) -> list[str]:
    """How requests that suit the first inputs would fail or be misread by the second."""

    def forms(columns: Sequence[schema.Column]) -> dict[str, str]:
        described: dict[str, str] = {}
        for name, column in zip(schema.input_names(columns), columns, strict=True):
            described[name] = "a timestamp" if column.kind == "time" else column.dtype
            if column.separator:
                described[name] = f"a list split by {column.separator!r}"
            described[name] += f"[{column.width}]" * bool(column.width)
            described[name] += f", joined by {column.key!r}" * bool(column.key)
        return described

    old, new = forms(before), forms(after)
    changes = [f"{name!r} is new" for name in new if name not in old]
    changes += [f"{name!r} is gone" for name in old if name not in new]
    return changes + [
        f"{name!r} was {old[name]} and is {form}"
        for name, form in new.items()
        if old.get(name, form) != form
    ]


def _new_rows(candidate: TrainedModel, evidence: Evidence, published: TrainedModel) -> Block:
    """The candidate's overview, less what the published model was given."""
    rows, record = _as_read_by(published, evidence.overview), published.record
    consumed = set(record.lineage.consumed)
    is_new = np.array([consumed.isdisjoint(own) for own in evidence.sources])[rows.labels.sources]
    if record.seen.tells_rows_apart(candidate.record.lineage.chance):
        hashes, held_out = (
            hashes_of(own, record.inputs.columns) for own in (rows, record.held_out)
        )
        known = record.seen.holds(hashes) | np.isin(hashes, held_out)
        # A file that grows has a new digest each day, so rows are recognised one by one. If hardly
        # any are, those are only the filter's false matches.
        is_new &= ~known | (known.mean() < record.seen.mistaken_share + 0.05)
    return rows.where(is_new)


def _sources_at_fault(
    rows: Block, sources: list[list[str]], published: TrainedModel, history: History
) -> list[str]:
    """The digests of the sources that are odd by themselves; if none is, of all new ones."""
    numbers = np.unique(np.asarray(rows.labels.sources)).tolist()

    def is_odd(number: int) -> bool:
        own = rows.where(np.asarray(rows.labels.sources) == number)
        return bool(objections_in(review_labels(own, sources[number], published, history)))

    odd = list(filter(is_odd, numbers)) if 1 < len(numbers) <= _BLAMED_SOURCES else []
    return [digest for number in odd or numbers for digest in sources[number]]


def _withdrawn(candidate: TrainedModel, history: History) -> list[str]:
    runs = {history.withdrawn.get(digest) for digest in candidate.record.lineage.consumed} - {None}
    if not runs or candidate.record.recipe.relearn:
        return []
    listed = ", ".join(map(str, sorted(filter(None, runs))))
    return [
        f"it has learned rows withdrawn with version {listed}: give --relearn if they are sound"
    ]


def _sudden_rise(candidate: TrainedModel, published: TrainedModel) -> list[Finding]:
    """One more day's rows don't take away a third of a model's mistakes, unless they leak."""
    ours, theirs = candidate.record.metrics, published.record.metrics
    is_one_more = ours["train_rows"] <= 2 * published.record.seen.rows
    new, old = ours["valid"]["auc"], theirs["valid"]["auc"] or 1
    noise = math.hypot(_auc_error(ours["valid"]), _auc_error(theirs["valid"]))
    if is_one_more and new - old > max((1 - old) / 3, 3 * noise):
        objection = (
            f"its validation AUC leapt from {old:.4f} to {new:.4f}: inputs may leak the label"
        )
        return [Finding("higher AUC", objection)]
    return []


def _other_level(
    candidate: TrainedModel, evidence: Evidence, published: TrainedModel, review: Review
) -> list[str]:
    """A warm start holds its level by itself, but a model from scratch takes an odd day's."""
    block = candidate.record.held_out
    labels = block.labels.of_all_traffic(candidate.record.recipe)
    new = labels.mean(evidence.scores[:, 0])
    old = labels.mean(published.score(_as_read_by(published, block))[:, 0])
    slack = max(_LEVEL_ALLOWANCE, 1 + 3 / math.sqrt(max(review.day.clicks, 1)))
    if review.level_has_shifted or new == nearest_expected(new, old, review.usual_level, slack):
        return []
    return [f"it predicts {new / old:.2f} times the clicks that the published model does"]


def _compared(candidate: TrainedModel, published: TrainedModel) -> Ruling:
    """Scores both on test rows or, if too few of those are fair, on validation rows."""
    record, evidence, objections = candidate.record, candidate.evidence, []
    digests, learners = record.lineage.validation_digests, [candidate, published]
    # The evidence holds the scores of the latest rows from before they were learned.
    before = evidence if record.lineage.learned_held_out else None
    is_fair = _are_fair(record.held_out, digests, candidate, learners[bool(before) :])
    kind, block = "validation", record.held_out.where(is_fair)
    if evidence and evidence.test:
        test = evidence.test.where(
            _are_fair(evidence.test, evidence.test_digests, candidate, learners)
        )
        if test.labels.has_enough_clicks:
            kind, block, before = "test", test, None
    if record.metrics["valid"].get("trained_on"):
        objections.append("it had learned its validation rows before, so it can't be judged")
    labels = block.labels.of_all_traffic(record.recipe)
    heads = candidate.features.heads
    if before and before.is_small:
        scores = [_fair_scores(model, block) for model in learners] if len(block) else []
        for head in heads if scores else ():
            if (own := labels.of(head)).weights.any():
                found = _higher_loss(own, *(each[:, head.number] for each in scores))
                objections += [about(head, text) for text in found]
        basis = "The rows were too few to hold any out, so both models were scored on all of them."
        return Ruling(objections, basis)
    if not labels.has_both_classes():
        basis = "The models were not compared: that takes clicks and non-clicks new to both."
        return Ruling(objections, f"{basis} Give new rows with --test.")
    scores = [before.scores[is_fair] if before else _fair_scores(candidate, block)]
    scores.append(_fair_scores(published, block))
    summaries = {}
    for head in heads:
        own, (new, old) = labels.of(head), (each[:, head.number] for each in scores)
        found = _higher_loss(own, new, old) if own.has_both_classes() else []
        if own.has_enough_clicks:
            found += _lower_auc(own, new, old)
            # The level is set on more than the latest rows, whose own click rate is a poor guide.
            if not (before and record.recipe.calibrate):
                found += _miscalibrated(own, new, old)
        objections += [about(head, text) for text in found]
        summaries[head.name] = {"candidate": own.summary(new), "published": own.summary(old)}
    basis = f"Both models were scored on {len(block):,} {kind} rows that neither was trained on."
    ours, theirs = summaries.pop(CLICK.name).values()
    gain = labels.gain(*(each[:, 0] for each in scores))
    return Ruling(objections, basis, ours, theirs, labels=summaries, gain=gain)


def _are_fair(
    block: Block, digests: list[str], candidate: TrainedModel, models: Sequence[TrainedModel]
) -> np.ndarray:
    """Which rows of these sources, or else of the candidate's own, the models didn't train on."""
    lineage, is_fair = candidate.record.lineage, np.ones(len(block), bool)
    for model in models:
        sources = digests or (
            [] if model is candidate and not lineage.learned_held_out else lineage.sources
        )
        was_given = not set(sources).isdisjoint(model.record.lineage.consumed)
        # Where few combinations of inputs exist, a new row looks like an old one and still is fair.
        if was_given or model.record.seen.tells_rows_apart(lineage.chance):
            is_fair &= ~model.record.seen.holds(
                hashes_of(_as_read_by(model, block), model.features.columns)
            )
    return is_fair


def _as_read_by(model: TrainedModel, block: Block) -> Block:
    """The block under this model's spelling of the columns' names."""
    names = [column.name for column in model.features.columns]
    if block.values.keys() >= set(names):
        return block.only(names)
    inputs = dict(zip(schema.input_names(model.features.columns), names, strict=True))
    own = schema.input_names([schema.Column(name, "numeric", "float64") for name in block.values])
    renamed = {name: inputs[served] for name, served in zip(block.values, own, strict=True)}
    return Block(
        {renamed[name]: values for name, values in block.values.items()},
        {renamed[name]: codes for name, codes in block.codes.items()},
        block.labels,
    )


def _fair_scores(model: TrainedModel, block: Block) -> np.ndarray:
    """The model's scores. A row that calibrated it gets a calibration from the other half."""
    block, columns = _as_read_by(model, block), model.features.columns
    calibrations = model.record.calibrations
    logits, hashes = model.logits(model.features.encode(block)), hashes_of(block, columns)
    served, *halves = (calibrations.outputs(logits, model.features.heads, h) for h in (None, 0, 1))
    calibrated_on = np.isin(hashes, hashes_of(model.record.held_out, columns))[:, None]
    return np.where(calibrated_on, np.choose(half_of(hashes)[:, None], halves), served)


def _without_skill(candidate: TrainedModel, published: TrainedModel, head: Head) -> list[str]:
    """Broken labels break the validation rows too, where predicting the mean then looks best."""
    ours, theirs = (model.record.results_of(head)["valid"] for model in (candidate, published))
    error = _auc_error(ours)
    at_chance = ours["auc"] < 0.5 + _SKILLED_FROM * error
    fallen = (theirs["auc"] or 0) - ours["auc"] > _STANDARD_ERRORS * math.hypot(
        error, _auc_error(theirs)
    )
    objection = (
        f"its validation AUC, {ours['auc']:.4f}, is no better than chance, where the published "
        f"model's was {theirs['auc'] or 0:.4f}: check the labels"
    )
    return [about(head, objection)] if at_chance and fallen else []


def _auc_error(summary: dict[str, Any]) -> float:
    return auc_error(summary["rows"], summary["clicks"])


def _higher_loss(labels: Labels, new: np.ndarray, old: np.ndarray) -> list[str]:
    gain, error = labels.gain(new, old)
    if -gain > max(_STANDARD_ERRORS * error, _LOSS_ALLOWANCE):
        ours, theirs = labels.log_loss(new), labels.log_loss(old)
        return [f"its log loss is {ours:.4f}, against {theirs:.4f} now"]
    return []


def _lower_auc(labels: Labels, new: np.ndarray, old: np.ndarray) -> list[str]:
    ours, theirs = labels.auc(new), labels.auc(old)
    by_class = np.argsort(labels.clicks, kind="stable")
    parts = (by_class[start::_PARTS] for start in range(_PARTS))
    falls = [labels.take(p).auc(old[p]) - labels.take(p).auc(new[p]) for p in parts]
    noise = np.nanstd(falls, ddof=1) / math.sqrt(_PARTS)
    if theirs - ours > max(_STANDARD_ERRORS * noise, _AUC_ALLOWANCE):
        return [f"its AUC is {ours:.4f}, against {theirs:.4f} now"]
    return []


def _miscalibrated(labels: Labels, new: np.ndarray, old: np.ndarray) -> list[str]:
    ratio, before = labels.mean(new) / labels.rate, labels.mean(old) / labels.rate
    noise = np.linalg.norm(labels.weights * (new - labels.clicks)) / labels.click_weights.sum()
    # Where the published model is as far off, these rows are odd and not the candidate.
    allowance = max(_STANDARD_ERRORS * noise, _CALIBRATION_ALLOWANCE, abs(before - 1) + 0.15)
    if abs(ratio - 1) > allowance:
        return [f"it is badly calibrated: it predicts {ratio:.2f} times the clicks observed"]
    return []

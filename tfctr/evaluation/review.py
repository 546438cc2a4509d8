"""Judges a day's rows by what an earlier model, and the days behind it, lead one to expect."""

import dataclasses
import math
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tfctr.columns.times import as_text
from tfctr.dataset.blocks import Block
from tfctr.dataset.history import LASTING_SECONDS, ColumnSummary, Day, History, Period
from tfctr.dataset.labels import Labels
from tfctr.dataset.overview import first_day, period_of, summarize_columns
from tfctr.dataset.split import DAY
from tfctr.schema import CLICK, Head
from tfctr.significance import auc_error, count_surprise, share_error
from tfctr.trained import TrainedModel

MORE_CLICKS, FEWER_CLICKS = "more clicks", "fewer clicks"
# How far one run may move the level of the predictions, until the change has lasted.
_LEVEL_STEP = 1.07
_ODD_LEVEL, _ODD_STRETCH = 1.5, 2.0
_STRETCHES = 24
# In standard errors. Every column is looked at on every day.
_BEYOND_CHANCE = 4.0


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something unusual.

    Attributes:
        name: The same on each day that has it.
        objection: Why it keeps a model from being published; empty if it doesn't.
        may_last: Whether it is accepted once it has lasted.
    """

    name: str
    objection: str = ""
    may_last: bool = True


@dataclasses.dataclass(frozen=True)
class Review:
    """The day as the history will hold it, the findings that stand, and those that have lasted."""

    day: Day
    standing: list[Finding]
    lasting: list[Finding]
    usual_level: float

    @property
    def objections(self) -> list[str]:
        return [finding.objection for finding in self.standing if finding.objection]

    @property
    def level_has_shifted(self) -> bool:
        return any(finding.name in (MORE_CLICKS, FEWER_CLICKS) for finding in self.lasting)


def review_labels(
    rows: Block,
    sources: list[str],
    earlier: TrainedModel,
    history: History,
    more: Sequence[Finding] = (),
) -> dict[Head, Review]:
    """A review for each label of which some is known. The first one's day holds the others'."""
    reviews = {CLICK: _review_day(rows, sources, earlier, history, CLICK, more)}
    for head in earlier.features.heads[1:]:
        labels, past = rows.labels.given(head), history.of(head)
        if labels.weights.any() and past.learned_days:
            known = rows.with_labels(labels).where(labels.weights > 0)
            reviews[head] = _review_day(known, sources, earlier, past, head)
            reviews[CLICK].day.further[head.name] = reviews[head].day
    return reviews


def objections_in(reviews: Mapping[Head, Review]) -> list[str]:
    return [about(head, text) for head, review in reviews.items() for text in review.objections]


def about(head: Head, objection: str) -> str:
    return f"for the label {head.name!r}, {objection}" if head.number else objection


def _review_day(
    rows: Block,
    sources: list[str],
    earlier: TrainedModel,
    history: History,
    head: Head,
    more: Sequence[Finding] = (),
) -> Review:
    """Reviews a weighted sample of a log. `more` is what was found by other means."""
    period, past = period_of(rows.labels, sources), history.learned_days
    day, findings = _examine(rows, period, earlier, past, head)
    findings += more
    day.findings = history.streaks([finding.name for finding in findings], period)
    lasted = {name for name in day.findings if history.lasts(name, period)}
    if findings and _covers_several_days(period, past[-1].period):
        thirds = np.array_split(rows.labels.in_time_order()[1], 3)
        found = (_examine(rows.take(third), period, earlier, past, head)[1] for third in thirds)
        lasted |= set.intersection(*({finding.name for finding in own} for own in found))
    lasting = [finding for finding in findings if finding.may_last and finding.name in lasted]
    review = Review(
        day, [finding for finding in findings if finding not in lasting], lasting, past[-1].level
    )
    if review.level_has_shifted:
        day.level = rows.labels.rate
    return review


def nearest_expected(rate: float, predicted: float, usual: float, slack: float = 1.0) -> float:
    """The click rate, moved into the range from the earlier model's prediction to the usual rate.

    A rate is odd only if it is far from both: the model may be stale, and the traffic's mix new.
    """
    return float(np.clip(rate, min(predicted, usual) / slack, max(predicted, usual) * slack))


def followed_level(rate: float, predicted: float, usual: float) -> float:
    """What to predict after a day with this click rate. The odder it is, the less it counts."""
    expected = nearest_expected(rate, predicted, usual)
    step = nearest_expected(rate, predicted, usual, _LEVEL_STEP)
    return step if step == rate else expected + (step - expected) ** 2 / (rate - expected)


def _covers_several_days(period: Period, before: Period) -> bool:
    if period.start is None or period.end is None or before.end is None:
        return False
    return period.start >= before.end and period.end - period.start >= 1.25 * LASTING_SECONDS


def _examine(
    rows: Block, period: Period, earlier: TrainedModel, past: Sequence[Day], head: Head
) -> tuple[Day, list[Finding]]:
    labels, encoded = rows.labels, earlier.features.encode(rows)
    scores, masks = earlier.given(encoded, head), earlier.features.unseen(rows, encoded)
    unseen = {name: labels.mean(mask) for name, mask in masks.items()}
    columns = [] if head.number else earlier.features.columns
    day = first_day(labels, summarize_columns(rows, columns), unseen, period)
    predicted, usual, auc = labels.mean(scores), past[-1].level, labels.auc(scores)
    day.level = followed_level(labels.rate, predicted, usual)
    day.forecast_auc = None if math.isnan(auc) else auc
    findings = [
        finding
        for name in day.columns
        if (known := [d for d in past if name in d.columns])
        for finding in _column_findings(name, day, known)
    ]
    findings += [] if head.number else _clock_findings(period, past[-1].period)
    findings += _level_findings(labels, predicted, usual)
    findings += _stretch_findings(labels, scores)
    validated = earlier.record.results_of(head)
    findings += _ranking_findings(day, past, validated.get("given_click", validated["valid"]))
    return day, findings


def _clock_findings(period: Period, before: Period) -> Iterator[Finding]:
    """Statistics never go back in time, so after such a day they would fade every later row."""
    if period.end and before.end and before.end < time.time() + DAY < period.end:
        objection = f"its rows run to {as_text(period.end)}, in the future: check their times"
        yield Finding("future", objection, may_last=False)


def _level_findings(labels: Labels, predicted: float, usual: float) -> Iterator[Finding]:
    rate, total = labels.rate, labels.weights.sum()
    expected = nearest_expected(rate, predicted, usual)
    surprise = abs(count_surprise(rate * total, expected * total, labels.click_weights))
    if rate == nearest_expected(rate, predicted, usual, _LEVEL_STEP) or surprise < 2:
        return
    name = MORE_CLICKS if rate > expected else FEWER_CLICKS
    if rate == nearest_expected(rate, predicted, usual, _ODD_LEVEL) or surprise < _BEYOND_CHANCE:
        yield Finding(name)
        return
    cause = "non-clicks may be lost" if rate > expected else "clicks may be lost or late"
    yield Finding(
        name,
        f"its click rate is {rate:.2%}, where the published model predicts {predicted:.2%} and "
        f"{usual:.2%} is usual: {cause}",
    )


def _stretch_findings(labels: Labels, scores: np.ndarray) -> Iterator[Finding]:
    """Compares each stretch of time with the rest of the rows."""
    timed, order = labels.in_time_order()
    times, weights, clicks = timed.times, timed.weights, timed.click_weights
    if times is None or not clicks.any():
        return
    sums = np.pad(np.cumsum([clicks, weights * scores[order], weights], axis=1), [(0, 0), (1, 0)])
    marks = np.searchsorted(sums[2], sums[2, -1] * np.arange(_STRETCHES) / _STRETCHES)
    edges = np.unique([*np.searchsorted(times, times[marks.clip(0, len(times) - 1)]), len(times)])
    starts, stops = (edges[side] for side in np.triu_indices(len(edges), 1))
    inside = sums[:, stops] - sums[:, starts]
    outside = sums[:, -1:] - inside
    with np.errstate(invalid="ignore", divide="ignore"):
        forecasts = inside[1:] * outside[0] / outside[1:]
        expected = np.clip(inside[0], forecasts.min(axis=0), forecasts.max(axis=0))
        ratios = inside[0] / expected
        surprise = abs(count_surprise(inside[0], expected, clicks))
    is_odd = (ratios > _ODD_STRETCH) | (ratios < 1 / _ODD_STRETCH)
    # A stretch is compared with the other rows, so those must be at least as many, or their noise
    # would count against it.
    is_odd &= (surprise > _BEYOND_CHANCE + 1) & (inside[2] <= 1.1 * outside[2])
    if is_odd.any():
        worst = np.argmax(np.where(is_odd, surprise, 0))
        yield Finding(
            "uneven clicks",
            f"from {as_text(times[starts[worst]])} to {as_text(times[stops[worst] - 1])} its "
            f"click rate is {inside[0, worst] / inside[2, worst]:.2%}, against "
            f"{outside[0, worst] / outside[2, worst]:.2%} at other times: part of the log may "
            "lack clicks or non-clicks",
        )


def _ranking_findings(day: Day, past: Sequence[Day], validated: dict) -> Iterator[Finding]:
    if (auc := day.forecast_auc) is None:
        return
    error = auc_error(day.rows, day.clicks)
    measured = f"the published model's AUC on its rows is {auc:.4f}"
    if auc < 0.5 - max(2.5 * error, 0.05):
        yield Finding("inverted", f"{measured}, so labels look inverted", may_last=False)
        return
    known = [(d.forecast_auc, auc_error(d.rows, d.clicks)) for d in past if d.forecast_auc]
    validated_auc = np.nan_to_num(validated["auc"] or 0.5, nan=0.5)
    known.append((validated_auc, auc_error(validated["rows"], validated["clicks"])))
    usual, usual_error = min(known)
    # A model can't rank by ids that it has never seen.
    newness = [
        summary.unseen - max(earlier)
        for name, summary in day.columns.items()
        if summary.unseen and (earlier := _earlier(past, name, "unseen"))
    ]
    skill = (usual - 0.5) * (1 - max([0, *newness]))
    if skill - (auc - 0.5) > max(skill / 3, _BEYOND_CHANCE * math.hypot(error, usual_error)):
        yield Finding(
            "lower AUC",
            f"{measured}, where {usual:.4f} or more is usual: labels or ids may be mixed up",
        )


def _earlier(past: Sequence[Day], name: str, figure: str) -> list[float]:
    figures = (getattr(day.columns[name], figure) for day in past if name in day.columns)
    return [value for value in figures if value is not None]


def _column_findings(name: str, day: Day, past: Sequence[Day]) -> Iterator[Finding]:
    now: ColumnSummary = day.columns[name]
    noise = _BEYOND_CHANCE * share_error(day.rows, max(earlier.rows for earlier in past))

    def finding(kind: str, text: str, may_last: bool = True) -> Finding:
        return Finding(f"{kind}: {name}", f"column {name!r} {text}", may_last)

    if not any(_earlier(past, name, "gives_label_away")) and now.gives_label_away:
        yield finding("leak", "now gives the label away, as if recorded after the click", False)
        return
    missing = _earlier(past, name, "missing")
    usual = float(np.clip(now.missing, min(missing), max(missing)))
    if abs(now.missing - usual) > max(0.2, noise):
        yield finding("missing", f"is missing in {now.missing:.0%} of rows, against {usual:.0%}")
        return
    if any(_earlier(past, name, "follows_order")):
        return
    if now.auc and (aucs := _earlier(past, name, "auc")):
        error = math.hypot(*(auc_error(d.rows, d.clicks) for d in (day, past[-1])))
        if now.auc - max(0.5, *aucs) > max(0.15, _BEYOND_CHANCE * error):
            text = f"alone has an AUC of {now.auc:.2f}, against {max(aucs):.2f}"
            yield finding("leak", f"{text}: it may be recorded after the click")
    if now.unseen and (unseen := _earlier(past, name, "unseen")):
        usual = max(unseen)
        if now.unseen - usual > max(0.3, 0.85 * (1 - now.missing - usual), noise):
            text = f"holds unknown ids in {now.unseen:.0%} of rows, against {usual:.0%}"
            yield finding("unseen", f"{text}: they may be written another way")
    commonest = max(_earlier(past, name, "commonest"), default=1)
    if now.commonest and now.commonest - commonest > max(0.4, noise):
        text = f"holds one value in {now.commonest:.0%} of rows, against {commonest:.0%}"
        yield finding("stuck", text)
        return
    if now.bulk and (bulks := [d.columns[name].bulk for d in past if d.columns[name].bulk]):
        low, high = min(bulk[0] for bulk in bulks if bulk), max(bulk[2] for bulk in bulks if bulk)
        if noise < 0.4 and low < high and not low <= now.bulk[1] <= high:
            text = f"has a median of {now.bulk[1]:g}, but most values were {low:g} to {high:g}"
            yield finding("range", f"{text}: its unit may have changed")

"""A small, weighted sample of a whole log, and what it shows of each column."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from tfctr.columns import roles
from tfctr.config import Config
from tfctr.dataset import split
from tfctr.dataset.blocks import Block, is_missing
from tfctr.dataset.history import ColumnSummary, Day, Period
from tfctr.dataset.labels import Labels
from tfctr.dataset.spool import Spool
from tfctr.schema import Column

# Each class is sampled apart, so that rare clicks are all kept.
_ROWS_OF_A_CLASS = 15_000


def take_overview(
    spool: Spool, columns: Sequence[Column], config: Config
) -> tuple[Block, np.ndarray]:
    """Rows whose weights stand for all traffic, and their positions in the log."""
    random, classes = np.random.default_rng(0), (~spool.clicked, spool.clicked)
    chosen = [split.at_most(own, _ROWS_OF_A_CLASS, random) for own in classes]
    stands_for = np.array(
        [own.sum() / max(few.sum(), 1) for own, few in zip(classes, chosen, strict=True)]
    )
    rows = np.flatnonzero(chosen[0] | chosen[1])
    block = spool.gather(columns, chosen[0] | chosen[1])
    labels = block.labels.tempered().of_all_traffic(config)
    weights = labels.weights * stands_for[spool.clicked[rows].astype(int)]
    return block.with_labels(labels.but(weights=weights, sources=spool.source_numbers(rows))), rows


def period_of(labels: Labels, sources: list[str]) -> Period:
    times = np.zeros(0) if labels.times is None else labels.times[np.isfinite(labels.times)]
    # A stray timestamp must not make a day look like a year.
    ends = np.quantile(times, [0.005, 0.995], method="nearest").tolist() if len(times) else []
    return Period(sources, *ends)


def first_day(
    labels: Labels,
    summaries: Mapping[str, ColumnSummary],
    unseen: Mapping[str, float],
    period: Period,
) -> Day:
    columns = {
        n: msgspec.structs.replace(own, unseen=unseen.get(n)) for n, own in summaries.items()
    }
    return Day(period, labels.impression_count, labels.click_count, labels.rate, columns)


def summarize_columns(rows: Block, columns: Sequence[Column]) -> dict[str, ColumnSummary]:
    labels, weights, times = rows.labels.clicks, rows.labels.weights, rows.labels.times
    order = slice(None) if times is None else np.argsort(times, kind="stable")
    summaries = {}
    for column in columns:
        codes, values = rows.codes[column.name], rows.values[column.name]
        shares = np.bincount(codes, weights, len(values)) / weights.sum()
        missing = is_missing(values)
        numbers = rows.numbers(column.name) if column.dtype == "float64" else None
        auc = roles.solo_auc(codes, numbers, labels)
        summary = summaries[column.name] = ColumnSummary(
            missing=float(shares[missing].sum()),
            commonest=float(shares[~missing].max(initial=0)),
            auc=auc if np.isfinite(auc) else None,
            gives_label_away=roles.gives_label_away(codes, auc, labels, weights)
            if rows.labels.impressions is None
            else numbers is not None and roles.follows_from_counts(numbers, labels),
            follows_order=_comes_in_runs(codes[order]),
        )
        if column.kind == "numeric" and numbers is not None and np.isfinite(numbers).any():
            known = numbers[order][np.isfinite(numbers[order])]
            summary.bulk = tuple(np.quantile(known, [0.1, 0.5, 0.9], method="nearest").tolist())
            summary.follows_order |= _trends(known)
    return summaries


def _comes_in_runs(codes: np.ndarray) -> bool:
    """Whether neighbouring rows share a value far more often than any two rows do."""
    by_chance = 1 - roles.coincidence(codes)
    return bool(np.count_nonzero(codes[1:] != codes[:-1]) < 0.1 * by_chance * len(codes))


def _trends(numbers: np.ndarray) -> bool:
    """Whether the last quarter of the rows mostly lies above or below the first."""
    quarter = max(len(numbers) // 4, 1)
    first, last = (
        np.quantile(part, [0.1, 0.9]) for part in (numbers[:quarter], numbers[-quarter:])
    )
    return bool(last[0] > first[1] or last[1] < first[0])

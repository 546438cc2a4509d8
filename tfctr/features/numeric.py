"""Fits the fields of quantities and timestamps to a sample of the training rows."""

from collections.abc import Sequence

import numpy as np

from tfctr.config import NumericEncoding
from tfctr.features.fields import Field, TimePart, unused_name

_LARGEST = 1e300
_MAX_DAY_BUCKETS = 32


def numeric_fields(
    name: str, numbers: np.ndarray, encoding: NumericEncoding, buckets: int, taken: Sequence[str]
) -> list[Field]:
    known = np.clip(numbers[np.isfinite(numbers)], -_LARGEST, _LARGEST)
    known = np.sort(known) if len(known) else np.zeros(1)
    # JSON parsers change a number's last bits, so no edge may part 0.3 from 0.1 + 0.2.
    apart = np.diff(known, prepend=-np.inf) > 16 * np.spacing(abs(known))
    known = known[apart][np.cumsum(apart) - 1]
    if encoding == "bucket":
        return [_bucket_field(name, name, bucket_edges(known, buckets))]
    if encoding != "smooth":
        return [_standardized_field(name, name, known, encoding)]
    knots = np.unique(np.quantile(known, np.linspace(0.005, 0.995, buckets), method="nearest"))
    if len(knots) < 2:
        knots = np.unique([known[0], known[-1], known[0] + max(1, abs(known[0]))])[:2]
    # The number itself lets a network form ratios of columns, which embeddings learn slowly.
    return [
        Field(name, "smooth", (name,), rows=len(knots) + 1, width=2, edges=_plain(knots)),
        _standardized_field(unused_name(f"{name}.value", taken), name, known, "dense"),
    ]


def _standardized_field(
    name: str, column: str, known: np.ndarray, encoding: NumericEncoding
) -> Field:
    # Counts and prices have long tails, which would leave most standardised values near 0.
    low, median, high = np.quantile(known, [0.01, 0.5, 0.99])
    log = bool(high - median > 4 * (median - low) or np.abs(known).max() > 1e100)
    if log:
        known = np.sign(known) * np.log1p(np.abs(known))
    center, scale = float(known.mean()), float(known.std()) or 1.0
    rows = 2 if encoding == "value" else 0
    return Field(name, encoding, (column,), rows=rows, log=log, center=center, scale=scale)


def time_fields(
    name: str, seconds: np.ndarray, with_day: bool, taken: Sequence[str]
) -> list[Field]:
    parts: dict[TimePart, np.ndarray] = {"hour": np.arange(23) + 0.5, "weekday": np.arange(6) + 0.5}
    days = np.sort(np.floor(seconds[np.isfinite(seconds)] / 86_400))
    if with_day and len(days):
        # As buckets, days still to come fall in with the latest ones, not in an untrained row.
        parts["day"] = bucket_edges(days, _MAX_DAY_BUCKETS)
    return [
        _bucket_field(unused_name(f"{name}.{part}", taken), name, edges, part)
        for part, edges in parts.items()
    ]


def bucket_edges(ordered: np.ndarray, buckets: int) -> np.ndarray:
    """Edges of equally full buckets. A value that fills a bucket has it to itself.

    Each edge lies midway between two values, so rounding to float32 moves none across it.
    """
    distinct, counts = np.unique(ordered, return_counts=True)
    cut_after = np.ones(len(distinct) - 1, bool)
    if len(distinct) > buckets:
        bucket = (np.cumsum(counts) - counts / 2) * buckets // len(ordered)
        fills = counts * buckets >= len(ordered)
        cut_after = (bucket[1:] != bucket[:-1]) | fills[1:] | fills[:-1]
    return ((distinct[:-1] + distinct[1:]) / 2)[cut_after]


def _bucket_field(name: str, column: str, edges: np.ndarray, part: TimePart = "") -> Field:
    return Field(name, "bucket", (column,), rows=len(edges) + 2, edges=_plain(edges), part=part)


def _plain(numbers: np.ndarray) -> tuple[float, ...]:
    return tuple(numbers.tolist())

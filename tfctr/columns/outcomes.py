"""Cells that say what came of a row: labels, counts out of impressions, and weights."""

import numpy as np
import pyarrow.compute as pc

from tfctr.columns.values import AMBIGUOUS_NUMBER, refuse
from tfctr.errors import InputError
from tfctr.io.cells import Batch, quote
from tfctr.io.numbers import matches

_LABEL_WORDS = {
    r"y(es)?|t|pos(itive)?|click(ed)?": 1.0,
    r"no?|f|neg(ative)?|(not?|non|un)[-_ ]?click(ed)?": 0.0,
}
_OR_COUNTS = "If it is a count or a rate, name the column that it is out of with --impressions"


def binary_labels(batch: Batch, name: str, may_be_missing: bool = False) -> np.ndarray:
    """Each row's label as float32 0 or 1, or NaN."""
    cells = batch.cells[name]
    values = cells.numbers.values.copy()
    for word, label in _LABEL_WORDS.items() if cells.is_text else ():
        values[matches(cells.values, f"(?i)^({word})$")] = label
    is_missing = np.isnan(values) & ~cells.numbers.unreadable & may_be_missing
    if (is_other := ~np.isin(values, (-1, 0, 1)) & ~is_missing & cells.used()).any():
        counts = f". {_OR_COUNTS}" * bool((values[is_other] >= 0).any())
        words = pc.unique(cells.values.filter(cells.used() & ~is_missing)).to_pylist()
        # Where the whole column is in other words, no one row is at fault.
        if len(words) == 2 and all(words) and np.count_nonzero(is_other[cells.codes]) > 1:
            raise InputError(
                f"{batch.source}: column {name!r} holds {quote(words[0])} and {quote(words[1])}, "
                "and nothing says which is the click. Write 1 for the click and 0 for the other, "
                f"or name another column with --label{counts}."
            )
        rule = (
            "but a label must be 0/1, -1/1, true/false or yes/no. "
            f"Correct or remove the row, or name another column with --label{counts}"
        )
        refuse(batch, name, is_other, rule)
    return np.where(is_missing, np.nan, values == 1).astype(np.float32)[cells.codes]


def amounts(batch: Batch, name: str, what: str, may_be_missing: bool = False) -> np.ndarray:
    """Each row's number, which is `what`."""
    cells = batch.cells[name]
    numbers = cells.numbers
    refuse(batch, name, numbers.ambiguous, AMBIGUOUS_NUMBER)
    fits = (numbers.values >= 0) & (numbers.values <= np.finfo(np.float32).max)
    fits |= np.isnan(numbers.values) & ~numbers.unreadable & may_be_missing
    refuse(batch, name, ~fits, f"but {what} must be a finite number, 0 or more. Correct the row")
    return numbers.values[cells.codes]


def are_rates(batch: Batch, name: str) -> bool:
    """Whether a label holds a fraction, and nothing that only a count could be."""
    cells = batch.cells[name]
    values = cells.numbers.values[cells.used()]
    return bool(
        ((values > 0) & (values < 1)).any() and not np.isin(values[values > 1] % 1, 0).any()
    )


def shares_of(
    batch: Batch, name: str, impressions: np.ndarray, as_rates: bool, may_be_missing: bool
) -> np.ndarray:
    """Each row's label as a float32 share of its impressions, or NaN."""
    values = amounts(batch, name, "a count or a rate", may_be_missing=True)
    # An export has no rate for a row that was never shown.
    values = np.where(np.isnan(values) & (impressions == 0), 0, values)
    if len(rows := np.flatnonzero(values > (1 if as_rates else impressions))):
        found = f"{batch.place(rows[0])}: column {name!r} holds {values[rows[0]]:.10g}"
        if as_rates:
            raise InputError(f"{found}, but a rate is at most 1. Write 2.5% as 0.025, or a count.")
        raise InputError(
            f"{found}, which is more than the row's {impressions[rows[0]]:.10g} impressions. "
            "Correct or remove the row."
        )
    if len(rows := np.flatnonzero(np.isnan(values))) and not may_be_missing:
        raise InputError(
            f"{batch.place(rows[0])}: column {name!r} is empty, but the row has impressions. "
            "Write 0 where there was no click."
        )
    return (values if as_rates else values / np.where(impressions > 0, impressions, 1)).astype("f4")

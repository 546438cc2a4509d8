"""The tables that go into and come out of `Client.rank`."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfctr.errors import InputError


def candidate_table(candidates: Any) -> pd.DataFrame:
    if isinstance(candidates, pd.DataFrame):
        return candidates
    if hasattr(candidates, "to_pandas"):
        return candidates.to_pandas()
    try:
        # As objects, long ids beside a missing value are not rounded to floats.
        return pd.DataFrame(candidates, dtype=object)
    except (ValueError, TypeError) as error:
        raise InputError(f"candidates must be a table: {error}") from None


def context_row(context: Any, without: Container) -> dict[str, Any]:
    if isinstance(context, pd.DataFrame) and len(context) == 1:
        context = context.to_dict("records")[0]
    if not isinstance(context, Mapping | pd.Series):
        raise InputError(f"context must be a dict or one row, got a {type(context).__name__}")
    return {name: value for name, value in context.items() if name not in without}


def bids_of(table: pd.DataFrame, bid: Any) -> np.ndarray:
    named = isinstance(bid, str)
    if named and bid not in table.columns and len(table):
        raise InputError(f"the candidates have no bid column {bid!r}")
    problem = InputError(
        f"{f'column {bid!r}' if named else 'bid'} must hold one finite number for each candidate"
    )
    try:
        bids = np.asarray(table.get(bid, []) if named else bid, np.float64)
    except ValueError, TypeError:
        raise problem from None
    if bids.shape != (len(table),) or not np.isfinite(bids).all():
        raise problem
    return bids


def best_first(
    table: pd.DataFrame,
    outputs: dict[str, np.ndarray],
    by: str,
    bids: np.ndarray | None,
    top: int | None,
) -> pd.DataFrame:
    if by not in outputs:
        raise InputError(f"by must be one of the model's outputs, {list(outputs)}, got {by!r}")
    worth = outputs[by] if bids is None else outputs[by] * bids
    added = outputs if bids is None else outputs | {"score": worth}
    order = np.argsort(-worth, kind="stable")[:top]
    return table.take(order).assign(**{name: values[order] for name, values in added.items()})

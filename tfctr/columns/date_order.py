"""Settles, from a whole column, what stands first in a date like 3/4/25."""

import numpy as np

from tfctr.columns.times import DATE_ORDERS, LOOSE_DATE, parse_dates
from tfctr.columns.values import WRITE_ISO
from tfctr.errors import InputError
from tfctr.io.cells import Batch
from tfctr.io.numbers import matches
from tfctr.schema import TimeFormat


class DateOrders:
    """The orders under which all such dates of a column can be read."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._first: str | None = None
        self._ranges = dict.fromkeys(DATE_ORDERS, (np.inf, -np.inf))
        self._against: dict[TimeFormat, str] = {}

    def update(self, batch: Batch, used: np.ndarray) -> np.ndarray:
        """Takes in a batch of text, and marks the values that are such a date in some order."""
        text = batch.cells[self._name].values
        loose, dated = used & matches(text, LOOSE_DATE), np.zeros(len(text), bool)
        seconds: dict[TimeFormat, np.ndarray] = {}
        # An order that is ruled out is tried only to tell a contradiction from other text.
        for order in sorted(DATE_ORDERS, key=self._against.__contains__):
            if (loose & ~dated).any() or (loose.any() and order not in self._against):
                seconds[order] = np.where(loose, parse_dates(text, order), np.nan)
                dated |= ~np.isnan(seconds[order])
        self._first = self._first or batch.cite(self._name, dated)
        for order, read in seconds.items():
            if found := batch.cite(self._name, dated & np.isnan(read)):
                self._against.setdefault(order, found)
            earliest, latest = self._ranges[order]
            self._ranges[order] = (
                read.min(initial=earliest, where=dated),
                read.max(initial=latest, where=dated),
            )
        return dated

    def absorb(self, other: DateOrders) -> None:
        self._first, self._against = self._first or other._first, other._against | self._against
        for order, span in other._ranges.items():
            earliest, latest = zip(self._ranges[order], span, strict=True)
            self._ranges[order] = min(earliest), max(latest)

    def settled(self, other_remedy: str) -> TimeFormat:
        """The one order left; `""` if the column has no such dates."""
        if not self._first:
            return ""
        left = [order for order in DATE_ORDERS if order not in self._against]
        if left == ["day first", "year first"]:
            # 24/03/25 always reads both ways, but the wrong way makes years of a log's days.
            spans = {order: np.ptp(self._ranges[order]) for order in left}
            left = [order for order in left if spans[order] <= 3 * min(spans.values())]
        if len(left) == 1:
            return left[0]
        if left:
            choice = " or the ".join(sorted(order.split()[0] for order in left))
            problem = f"{self._first}, a date that may begin with the {choice}"
        else:
            problem = "; ".join(
                f"{self._against[order]}, which cannot have the {order}"
                for order in list(DATE_ORDERS)[:2]
            )
        raise InputError(f"{problem}. {WRITE_ISO}, {other_remedy}.")

"""Tells when a row happened from the log's other times, such as a signup or an expiry."""

import re
from collections.abc import Mapping

import numpy as np

from tfctr.columns.names import words_of

_OF_THE_EVENT = re.compile(
    r"((event|impression|imp|request|log|server|view|click) ?)?(date ?)?(time ?)?(stamp|ts|hour)?"
)
_OF_A_THING = re.compile(
    r"\b(sign|regist|reg\b|join|birth|dob\b|install|release|publish|upload|launch|expir|end\b"
    r"|until|deadline|first|last|prev|next|updated|modified|conver|(user|item|ad) created)"
)
_MOSTLY = 0.9
_CREDIBLE = 1.0


def find_event_time(times: Mapping[str, np.ndarray]) -> str | None:
    """The name of the column that says when each row happened, or None if none is credible.

    Args:
        times: Each column's seconds, NaN where missing, for the same rows in the log's order.
    """
    # 0 and -1 stand for "never".
    known = {name: np.where(abs(own) > 1, own, np.nan) for name, own in sorted(times.items())}
    evidence = {name: _evidence(name, known) for name in known}
    best = max(evidence, key=evidence.__getitem__, default=None)
    return best if best and evidence[best] >= _CREDIBLE else None


def _evidence(name: str, times: Mapping[str, np.ndarray]) -> float:
    """A sum of signs, each worth up to 1 before its weight. No one of them decides."""
    own = times[name]
    present = own[~np.isnan(own)]
    if len(present) < max(2, _MOSTLY * len(own)) or not np.ptp(present):
        return -np.inf
    steps = np.diff(present)
    in_order = abs(np.sign(steps[steps != 0]).mean())
    fine = np.log(len(np.unique(present))) / np.log(len(present))
    days = np.ptp(np.quantile(present, [0.01, 0.99])) / 86_400
    narrow = 1 - np.log10(np.clip(days, 1, 10_000)) / 4
    # Most other times are in the past, as a signup is. A few lie ahead, as an expiry does.
    preceded = sum(_precedes(other, own) for other in times.values()) / len(times)
    followed = sum(_precedes(own, other) for other in times.values()) / len(times)
    words = " ".join(words_of(name))
    named = bool(words and _OF_THE_EVENT.fullmatch(words)) - bool(_OF_A_THING.search(words))
    complete = len(present) / len(own)
    return complete * (2 * (in_order + narrow + named) + fine + preceded + followed / 2)


def _precedes(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((first < second).sum() > 20 * (first > second).sum())

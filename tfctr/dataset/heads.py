"""Finds out from a log which of its further labels happen only with a click."""

import numpy as np

from tfctr.columns.roles import STRAY_SHARE
from tfctr.config import Config
from tfctr.dataset.spool import Spool
from tfctr.errors import InputError
from tfctr.schema import CLICK, Head

_BY_CHANCE = 1e-3


def find_heads(spool: Spool, config: Config) -> list[Head]:
    names = config.labels[1:]
    sums = np.zeros((2, len(names)))
    for labels in map(spool.labels_of, spool.batches()) if names else ():
        own = np.asarray(labels.further)
        terms = own, np.maximum(own - labels.clicks[:, None], 0)
        sizes = 1 if labels.impressions is None else labels.impressions[:, None]
        sums += [np.nansum(term * sizes, axis=0, dtype=np.float64) for term in terms]
    spool.team.combine(sums, np.add)
    clicks, others = spool.outcomes.sum(axis=0, dtype=np.float64)
    heads = [CLICK]
    for name, (positives, strays) in zip(names, sums.T, strict=True):
        if not positives:
            raise InputError(
                f"{spool.name}: the label {name!r} is never 1, so there is nothing to learn of it. "
                "Give more rows, or name it in --ignore."
            )
        is_no_luck = positives * np.log(clicks / (clicks + others)) < np.log(_BY_CHANCE)
        heads.append(Head(name, len(heads), bool(is_no_luck and strays <= STRAY_SHARE * positives)))
    return heads

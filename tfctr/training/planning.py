"""Chooses a new model's recipe from its log, before any training."""

from typing import Any

import numpy as np
import pandas as pd

from tfctr.dataset.blocks import Block, determines
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.split import DAY
from tfctr.features import fitting
from tfctr.features.field import Draft
from tfctr.features.fitted import Features
from tfctr.recipe import Recipe, recipe_for
from tfctr.training.pair_selection import useful_pairs

_PAST_RATES = 4
_PAIRS = 8
_MANY_IDS = 20
_JUDGED_ROWS = 60_000


def plan(log: ClickLog) -> Recipe:
    config, choices = log.config, _for_its_time(log)

    recipe = recipe_for(config, log.train_rows, choices)
    fields = 1
    if config.search and config.model != "custom":
        draft = fitting.draft_features(log, recipe)
        pairs = _pairs(log, draft) if config.rates is None else []
        choices["rates"] = [*choices.get("rates", []), *pairs]
        fields = max(len(draft.layout.fields) + len(pairs), 1)
    return recipe_for(config, log.train_rows, choices, fields, log.sample.labels.rate, log.row_size)


def _for_its_time(log: ClickLog) -> dict[str, Any]:
    sample, clock = log.sample, log.inputs.clock
    if not log.timeline:
        # The validation rows are from the training days, so each date can have a row of its own.
        days = np.unique(sample.numbers(clock.name) // DAY) if clock else np.zeros(0)
        return {"day_field": True} if len(days) > 2 else {}
    ids = Draft(log.inputs, sample, recipe_for(log.config, log.train_rows)).id_columns
    sizes = {column.name: len(sample.values[column.name]) for column in ids}
    varied = sorted((n for n in sizes if sizes[n] >= _MANY_IDS), key=lambda n: (-sizes[n], n))

    def follows_from(name: str, other: str) -> bool:
        pairs = sample.codes[name].astype(np.int64) * sizes[other] + sample.codes[other]
        return determines(len(pd.unique(pairs)), sizes[other]) and 2.1 * sizes[other] < len(sample)

    # Columns that another determines, as an ad does its campaign, come last.
    leading: list[str] = []
    for name in varied:
        if len(leading) < _PAST_RATES and not any(follows_from(name, own) for own in leading):
            leading.append(name)
    return {"rates": [[name] for name in dict.fromkeys(leading + varied)][:_PAST_RATES]}


def _pairs(log: ClickLog, draft: Features) -> list[tuple[str, str]]:
    fields = [field for field in draft.fields if field.is_joinable]
    valid = log.valid.take(np.arange(0, len(log.valid), -(-len(log.valid) // _JUDGED_ROWS)))
    if len(fields) < 2 or not valid.labels.has_enough_clicks:
        return []

    def keys(rows: Block) -> list[np.ndarray]:
        request = draft.request(rows)
        return [np.asarray(field.keys(request)) for field in fields]

    both = zip(fields, keys(log.sample), keys(valid), strict=True)
    joined = {field.name: np.concatenate(own) for field, *own in both}
    most = _PAST_RATES if log.timeline else _PAIRS
    # A network joins quantities better by itself, and their buckets' noisy rates would distract it.
    numeric = {column.name for column in draft.columns if column.kind == "numeric"}
    names = [f.name for f in fields if not (f.reads_numbers and f.sources[0] in numeric)]
    return useful_pairs(joined, names, log.sample.labels, valid.labels, most)

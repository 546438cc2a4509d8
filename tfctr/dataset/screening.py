"""Judges columns by the labelled rows: which are ids, useless, or give the label away."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from tfctr.columns import roles
from tfctr.columns.inference import declared_kinds
from tfctr.config import Config
from tfctr.dataset.blocks import Block
from tfctr.dataset.history import ColumnSummary
from tfctr.errors import InputError
from tfctr.io import Log
from tfctr.schema import Column


def judge_columns(
    log: Log, columns: Sequence[Column], constant: set[str], sample: Block, config: Config
) -> tuple[list[Column], dict[str, str]]:
    """The model's columns, and the reason for each one that is left out."""
    keys = {column.key for column in columns} | {column.ids_in for column in columns}
    declared = declared_names(config) | keys
    labels = sample.labels.clicks
    kept, left_out = [], dict.fromkeys(config.ignore, "ignored")
    for column in columns:
        name, codes = column.name, sample.codes[column.name]
        numbers = sample.numbers(name) if column.dtype == "float64" else None
        if name in declared:
            pass
        elif name in log.index_columns:
            left_out[name] = "a pandas index"
        elif name in constant:
            left_out[name] = "constant"
        elif roles.could_be_id(column) and roles.is_row_id(name, codes, numbers):
            left_out[name] = "a row id: no value repeats"
        if name in left_out and name not in keys:
            continue
        undecided = name not in log.declared and name not in config.numeric
        is_key = name in keys and column.kind == "numeric"
        if numbers is not None and undecided and (is_key or _holds_ids(column, numbers, labels)):
            column = dataclasses.replace(column, kind="categorical")
        kept.append(column)
    if all(column.name in left_out for column in kept):
        reasons = "; ".join(f"{name!r} is {reason}" for name, reason in left_out.items())
        raise InputError(f"{log.name}: no column is left to learn from. {reasons}".strip())
    return kept, left_out


def declared_names(config: Config) -> set[str]:
    return {*declared_kinds(config), *(name for pair in config.cross or () for name in pair)}


def refuse_giveaways(log: Log, summaries: Mapping[str, ColumnSummary], config: Config) -> None:
    declared = declared_names(config)
    names = [
        n for n, summary in summaries.items() if summary.gives_label_away and n not in declared
    ]
    if names:
        one = len(names) == 1
        raise InputError(
            f"{log.name}: {'column' if one else 'columns'} {', '.join(map(repr, names))} "
            f"{'gives' if one else 'give'} the label away: some values occur only with a click, so "
            "they are probably recorded after it, and unknown when an ad is chosen. Add "
            f"--ignore {shlex.quote(','.join(names))}, predict one too with another --label, or "
            "keep it as an input with --categorical, --numeric, --multi or --time."
        )


def _holds_ids(column: Column, numbers: np.ndarray, labels: np.ndarray) -> bool:
    whole_numbers = column.kind == "numeric" and column.whole
    return whole_numbers and roles.holds_ids(column.name, numbers, labels)

"""Decides which columns a model reads and as what: the user's word first, then the data's."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from tfctr.columns import roles
from tfctr.columns.profile import Profile
from tfctr.config import Config
from tfctr.dataset.blocks import Block
from tfctr.dataset.history import ColumnSummary
from tfctr.errors import InputError
from tfctr.io import Log
from tfctr.schema import Column, Kind


def spelled_as_in(log: Log, config: Config) -> Config:
    """The settings, with every column that they name found in the log and spelled its way."""
    find = log.require
    single = ("label", "time", "weight", "group", "position")
    settings: dict[str, object] = {
        name: find(column) for name in single if (column := getattr(config, name)) is not None
    }
    for name in ("categorical", "numeric", "text", "ignore"):
        settings[name] = [find(column) for column in getattr(config, name)]
    for name in ("multi", "hash"):
        settings[name] = {find(column): value for column, value in getattr(config, name).items()}
    return config.updated(**settings)


def declared_kinds(config: Config) -> dict[str, Kind | None]:
    """The columns that the user declared as features; None where the kind is still open."""
    claims: list[tuple[str, Sequence[str], Kind | None]] = [
        ("--label", [config.label], None),
        ("--weight", [config.weight] if config.weight else [], None),
        ("--position", [config.position] if config.position else [], None),
        ("--ignore", config.ignore, None),
        ("--numeric", config.numeric, "numeric"),
        ("--multi", list(config.multi), "multi"),
        ("--time", [name for name in [config.time] if name and name not in config.ignore], "time"),
        ("--categorical", config.categorical, "categorical"),
    ]
    flag_of: dict[str, str] = {}
    kinds: dict[str, Kind | None] = {}
    for flag, names, kind in claims:
        for name in names:
            if flag_of.setdefault(name, flag) != flag:
                raise _conflict(name, flag_of[name], flag)
            if kind:
                kinds[name] = kind
    for flag, names in ("--text", config.text), ("--hash", list(config.hash)):
        for name in names:
            if flag_of.get(name, "--multi") not in ("--multi", "--categorical"):
                raise _conflict(name, flag_of[name], flag)
            kinds.setdefault(name, "categorical")
    return kinds


def _conflict(name: str, first: str, second: str) -> InputError:
    return InputError(f"Column {name!r} is named by both {first} and {second}. Keep one of them.")


def candidate_names(log: Log, config: Config) -> list[str]:
    not_inputs = {config.label, config.weight, config.position, *config.ignore}
    return [name for name in log.columns if name not in not_inputs]


def typed_columns(log: Log, profiles: Mapping[str, Profile], config: Config) -> list[Column]:
    """Each profiled column. Undeclared whole numbers are numeric until `judge_columns` decides."""
    if not profiles:
        raise InputError(f"{log.name}: there is no column to learn from besides the label.")
    kinds = {**log.declared, **declared_kinds(config)}
    return [
        profile.column(
            kinds.get(name),
            text=name in config.text,
            separator=config.multi.get(name, ""),
            max_tokens=config.max_tokens,
        )
        for name, profile in profiles.items()
    ]


def judge_columns(
    log: Log, columns: Sequence[Column], constant: set[str], sample: Block, config: Config
) -> tuple[list[Column], dict[str, str]]:
    """The model's columns, and the reason for each one that is left out."""
    declared = declared_names(config)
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
        if name in left_out:
            continue
        undecided = name not in log.declared and name not in config.numeric
        if numbers is not None and undecided and _holds_ids(column, numbers, labels):
            column = dataclasses.replace(column, kind="categorical")
        kept.append(column)
    if not kept:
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
            f"--ignore {shlex.quote(','.join(names))}, or keep a column with --categorical, "
            "--numeric, --multi or --time."
        )


def _holds_ids(column: Column, numbers: np.ndarray, labels: np.ndarray) -> bool:
    whole_numbers = column.kind == "numeric" and column.whole
    return whole_numbers and roles.holds_ids(column.name, numbers, labels)

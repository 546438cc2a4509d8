"""Decides which columns a model reads and as what: the user's word first, then the data's."""

from collections.abc import Mapping, Sequence

from tfctr.columns.profile import Profile
from tfctr.config import Config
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
    """Each profiled column. Undeclared whole numbers are numeric until they are screened."""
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

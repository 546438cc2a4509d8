"""Decides which columns a model reads and as what: the user's word first, then the data's."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from tfctr.columns.names import is_named_as_values, shared_words
from tfctr.columns.profile import Profile
from tfctr.config import Config
from tfctr.errors import InputError
from tfctr.io import Log
from tfctr.io.part import fold
from tfctr.schema import OUTPUT, Column, Kind


def spelled_as_in(log: Log, config: Config, joined: Sequence[str] = ()) -> Config:
    """The settings, with every column that they name spelled as in the log or among `joined`."""
    others = {fold(name): name for name in joined}

    def find(name: str) -> str:
        return log.find(name) or others.get(fold(name)) or log.require(name)

    single = ("impressions", "time", "weight", "group", "position")
    settings: dict[str, object] = {
        name: log.require(own) for name in single if (own := getattr(config, name)) is not None
    }
    settings["label"] = labels = list(map(log.require, config.labels))
    if len({OUTPUT, *map(str.casefold, labels[1:])}) < len(labels) or labels[0] in labels[1:]:
        raise InputError(
            f"The labels {', '.join(map(repr, labels))} need names of their own, and only the "
            f"first may be {OUTPUT!r}, which is its output. Name each once, or rename one."
        )
    for name in ("categorical", "numeric", "text", "words", "vector", "ignore"):
        settings[name] = [find(column) for column in getattr(config, name)]
    for name in ("multi", "hash"):
        settings[name] = {find(column): value for column, value in getattr(config, name).items()}
    settings["sequence"] = {find(own): find(other) for own, other in config.sequence.items()}
    return config.updated(**settings)


def declared_kinds(config: Config) -> dict[str, Kind | None]:
    """The columns that the user declared as features; None where the kind is still open."""
    claims: list[tuple[str, Sequence[str], Kind | None]] = [
        ("--label", config.labels, None),
        ("--impressions", [config.impressions] if config.impressions else [], None),
        ("--weight", [config.weight] if config.weight else [], None),
        ("--position", [config.position] if config.position else [], None),
        ("--ignore", config.ignore, None),
        ("--numeric", config.numeric, "numeric"),
        ("--multi", list(config.multi), "multi"),
        ("--sequence", [name for name in config.sequence if name not in config.multi], "multi"),
        ("--words", config.words, "words"),
        ("--vector", config.vector, "vector"),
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
    ids = ("--text", config.text), ("--hash", list(config.hash))
    for flag, names in (*ids, ("--sequence", list(config.sequence.values()))):
        for name in names:
            if flag_of.get(name, "--multi") not in (
                "--multi",
                "--sequence",
                "--words",
                "--categorical",
            ):
                raise _conflict(name, flag_of[name], flag)
            kinds.setdefault(name, "categorical")
    return kinds


def _conflict(name: str, first: str, second: str) -> InputError:
    return InputError(f"Column {name!r} is named by both {first} and {second}. Keep one of them.")


def candidate_names(log: Log, config: Config, keys: Collection[str]) -> list[str]:
    """A side table's key is read even if it is ignored."""
    not_inputs = {*config.outcome_columns, config.position, *set(config.ignore) - set(keys)}
    if not (names := [name for name in log.columns if name not in not_inputs]):
        raise InputError(f"{log.name}: there is no column to learn from besides the label.")
    return names


def typed_columns(
    profiles: Mapping[str, Profile],
    stated: Mapping[str, Kind],
    config: Config,
    keys: Collection[str],
) -> list[Column]:
    """Each profiled column. Undeclared whole numbers are numeric until they are screened.

    Args:
        stated: The kinds that the files' format states.
        keys: The side tables' keys, whose text is one id whatever it looks like.
    """
    declared = declared_kinds(config)

    def column(name: str, kind: Kind | None = None) -> Column:
        is_listed = stated.get(name) == "multi"
        return profiles[name].column(
            kind or declared.get(name) or (None if is_listed else stated.get(name)),
            text=name in config.text and not is_listed,
            separator=config.multi.get(name, ""),
            max_tokens=config.max_tokens,
            is_listed=is_listed,
        )

    columns = {name: column(name) for name in profiles}
    columns |= {
        n: column(n, "categorical") for n in keys if n in columns and columns[n].kind == "words"
    }
    lists = [name for name, own in columns.items() if own.kind in ("multi", "vector")]
    of_numbers = [n for n in lists if n not in declared and profiles[n].holds_quantities]
    of_ids = [columns[n] for n in lists if columns[n].kind == "multi" and n not in of_numbers]
    for name in of_numbers if of_ids else ():
        values = column(name, "multi")
        if ids := _ids_beside(values, of_ids, profiles):
            # Dropping padding from one list alone would put the two out of step.
            columns[ids.name] = dataclasses.replace(ids, padding="")
            columns[name] = dataclasses.replace(values, kind="values", ids_in=ids.name, padding="")
    return list(columns.values())


def _ids_beside(
    values: Column, lists: Sequence[Column], profiles: Mapping[str, Profile]
) -> Column | None:
    """The list that has a token for each of these numbers, row by row."""

    def lengths(column: Column) -> list[int]:
        return profiles[column.name].lists.first_lengths(column.separator).tolist()

    own = lengths(values)
    # A vector may be as long as a padded list by chance.
    if len(set(own) - {0}) < 2 and not is_named_as_values(values.name):
        return None
    alike = [column for column in lists if lengths(column) == own]
    return max(alike, key=lambda other: len(shared_words(other.name, values.name)), default=None)

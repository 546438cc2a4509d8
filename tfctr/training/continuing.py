"""A warm start's settings: the earlier run's, with those changes that keep its model."""

from collections.abc import Collection, Mapping
from typing import Any

from tfctr.config import Config
from tfctr.errors import InputError
from tfctr.io.part import fold
from tfctr.record import Record

# These describe one day's files or one machine, so a warm start doesn't inherit them.
_OF_THE_DAY = (
    *("data", "valid", "test", "join", "format", "encoding"),
    *("cache_dir", "tensorboard", "relearn", "add"),
)
_KINDS = "categorical", "numeric", "text", "words", "vector", "multi", "hash", "sequence"
_FIXED_FOR_A_MODEL = (
    *(*_KINDS, "time", "position", "cross", "rates", "numeric_encoding", "buckets", "day_field"),
    *("model", "embedding_dim", "hidden", "activation", "dropout", "batch_norm", "bfloat16"),
    *("shrinkage", "members"),
)


def continued_settings(earlier: Record, settings: Mapping[str, Any]) -> Config:
    stored, given = earlier.recipe, Config().updated(**settings)
    config = stored.updated(**{name: getattr(Config(), name) for name in _OF_THE_DAY})
    config = config.updated(**settings)
    added, ignored = set(map(fold, given.add)), set(map(fold, given.ignore))
    for name in _FIXED_FOR_A_MODEL:
        old, new = getattr(stored, name), getattr(config, name)
        if name in _KINDS:
            # Kinds may be given again, and a column that is being added may be given one.
            is_kept = _entries(_without(new, added | ignored)) <= _entries(old)
        else:
            is_kept = str(new).casefold() == str(old).casefold()
        if not is_kept:
            raise InputError(
                f"A warm start keeps the model's {name}, {old!r}, so it can't be {new!r}. "
                "Leave that setting out, or train afresh."
            )
    if [*map(fold, config.labels[1:])] != [*map(fold, stored.labels[1:])]:
        raise InputError(
            f"A warm start keeps the model's labels, {', '.join(map(repr, stored.labels))}. "
            "Leave --label out, or train afresh."
        )
    if config.max_tokens < stored.max_tokens:
        raise InputError(
            f"A warm start may raise the model's max_tokens, {stored.max_tokens}, but not lower "
            "it. Leave that setting out, or train afresh."
        )
    _check_inputs(earlier, added, ignored)
    kept = {name: getattr(stored, name) for name in _FIXED_FOR_A_MODEL}
    for name in _KINDS:
        old = _without(kept[name], ignored)
        new = _without(getattr(given, name), ignored | set(map(fold, old)))
        kept[name] = old | new if isinstance(old, dict) else old + new
    for name in "cross", "rates":
        parts = ignored | {f"{column}." for column in ignored}
        kept[name] = [
            fields
            for fields in kept[name]
            if not any(parts & {fold(own), fold(own).rpartition(".")[0] + "."} for own in fields)
        ]
    return config.updated(**kept, ignore=_without([*stored.ignore, *given.ignore], added))


def _check_inputs(earlier: Record, added: set[str], ignored: set[str]) -> None:
    inputs = earlier.inputs
    used = {fold(name) for name in inputs.names if name not in inputs.left_out}
    if both := added & ignored:
        raise InputError(f"Column {min(both)!r} is named by both --add and --ignore. Keep one.")
    if earlier.recipe.model == "custom" and (added - used or ignored & used):
        raise InputError("A warm start can't change the inputs of your own model. Train afresh.")
    if inputs.clock and fold(inputs.clock.name) in ignored & used:
        raise InputError(
            f"A warm start keeps the event's time, {inputs.clock.name!r}. Train afresh."
        )
    if not used - ignored:
        raise InputError("--ignore names every input of the model. Keep one, or train afresh.")


def _entries(names: Collection[str]) -> set[str]:
    return set(map(fold, map(str, names.items() if isinstance(names, dict) else names)))


def _without(names: Collection[str], folded: set[str]) -> Any:
    """A setting's list of columns, or its mapping from them, less these."""
    kept = [name for name in dict.fromkeys(names) if fold(name) not in folded]
    return {name: names[name] for name in kept} if isinstance(names, dict) else kept

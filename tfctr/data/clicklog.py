"""A labelled log made ready for training: read once, its columns chosen, its rows split."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfctr.config import Config
from tfctr.data import split
from tfctr.data.blocks import Block
from tfctr.data.columns import (
    candidate_names,
    declared_kinds,
    judge_columns,
    spelled_as_in,
    typed_columns,
)
from tfctr.data.profile import Profile
from tfctr.data.readers import Log, open_log
from tfctr.data.spool import Spool
from tfctr.data.values import MISFIT
from tfctr.errors import InputError
from tfctr.progress import Progress
from tfctr.schema import Column


@dataclasses.dataclass(frozen=True)
class Precedent:
    """What an earlier run settled.

    Attributes:
        unlearned: The rows that it held out and has yet to learn.
        consumed: Digests of the sources that it has trained on.
    """

    columns: Sequence[Column]
    time_column: Column | None = None
    positions: Sequence[str] = ()
    unlearned: Block | None = None
    unlearned_digests: Sequence[str] = ()
    consumed: Sequence[str] = ()


class AlreadyConsumedError(Exception):
    """The earlier run has trained on every source that was given."""


@dataclasses.dataclass(frozen=True)
class ClickLog:
    """The rows of one run.

    Attributes:
        config: The settings, with column names spelled as in the log.
        left_out: Why each of the other columns is no input.
        remarks: The stray cell that made text of a column, by column.
        train: Makes one pass over the training rows.
        sample: At most `search_rows` of them, drawn at random, in the log's order.
        thinned: Makes one pass over the non-clicks that `negative_rate` kept from training.
        valid: The validation rows; the sample if none were asked for.
        test: The rows to report on, if any.
        time_column: What orders the rows for the split, whether or not it is an input.
        digests: Of the training sources, then of the validation and test sources.
    """

    config: Config
    columns: list[Column]
    left_out: dict[str, str]
    remarks: dict[str, str]
    train: Callable[[], Iterator[Block]]
    train_rows: int
    sample: Block
    thinned: Callable[[], Iterator[Block]]
    valid: Block
    split: str
    test: Spool | None
    time_column: Column | None
    positions: list[str]
    digests: dict[str, list[str]]

    def with_settings(self, **settings: Any) -> "ClickLog":
        return dataclasses.replace(self, config=self.config.updated(**settings))


def open_labelled(source: Any, config: Config, expected: Sequence[str] = ()) -> Log:
    return open_log(
        source,
        format=config.format,
        encoding=config.encoding,
        label=config.label,
        expected=[*expected, config.label],
    )


def read_click_log(
    data: Any,
    config: Config,
    progress: Progress,
    *,
    valid: Any = None,
    test: Any = None,
    precedent: Precedent | None = None,
    hold_out: bool = True,
) -> ClickLog:
    """Reads the sources. Without `valid`, it holds out validation rows unless told not to."""
    random = np.random.default_rng(config.seed)
    if precedent:
        columns, time_column = list(precedent.columns), precedent.time_column
        spool = _unconsumed(data, precedent, config, progress)
    else:
        log = open_labelled(data, config)
        config = spelled_as_in(log, config)
        declared_kinds(config)
        names = [*candidate_names(log, config), *filter(None, [config.time])]
        profiles = {name: Profile(name) for name in names}
        spool = Spool(log, names, config, progress, list(profiles.values()))
    split.require_both_classes(
        spool.labels,
        f"{spool.name}: the rows",
        f"Check that {config.label!r} is the label column, or give more rows.",
        each=2 if hold_out and valid is None else 1,
    )
    if not precedent:
        constant = {name for name, profile in profiles.items() if profile.constant}
        inputs = {name: profiles[name] for name in candidate_names(log, config)}
        columns = typed_columns(log, inputs, config)
        if not columns:
            raise InputError(f"{log.name}: there is no column to learn from besides the label.")
        times = [c for c in columns if c.kind == "time" and c.name not in constant]
        time_column = times[0] if len(times) == 1 else None
        if config.time:
            time_column = profiles[config.time].column("time")

    held_out, how = np.zeros(len(spool.labels), bool), ""
    if hold_out and valid is None:
        held_out, how = _hold_out(spool, time_column, config, random)
    training = ~held_out
    if config.negative_rate < 1:
        training = _with_fewer_negatives(training, spool.labels, config.negative_rate, random)
    sample = spool.gather(columns, split.at_most(training, config.search_rows, random))
    left_out: dict[str, str] = {}
    remarks: dict[str, str] = {}
    if precedent:
        _require_fitting_ids(spool, columns)
    else:
        columns, left_out = judge_columns(log, columns, constant, sample, config)
        undeclared = [c.name for c in columns if c.name not in declared_kinds(config)]
        remarks = {name: remark for name in undeclared if (remark := profiles[name].remark)}

    def read_other(source: Any) -> Spool:
        names = [column.name for column in columns]
        other = open_labelled(source, config, names)
        return Spool(other, names, config, progress, positions=spool.positions)

    digests = {"train": spool.digests, "valid": [], "test": []}
    if valid is not None:
        other = read_other(valid)
        everything = np.ones(len(other.labels), bool)
        chosen = split.at_most(everything, config.validation_rows, random)
        split.require_both_classes(
            other.labels[chosen], f"{other.name}: the validation rows", "Give more rows."
        )
        validation, spool.positions = other.gather(columns, chosen), other.positions
        how = other.name if chosen.all() else f"drawn from the {len(chosen):,} of {other.name}"
        digests["valid"] = other.digests
    else:
        validation = spool.gather(columns, held_out) if hold_out else sample
    test_spool = None if test is None else read_other(test)
    if test_spool:
        digests["test"] = test_spool.digests

    carried = _rows_to_carry(precedent, digests, config, random)

    def train() -> Iterator[Block]:
        yield from carried
        yield from spool.blocks(columns, training)

    train_rows = int(training.sum()) + sum(map(len, carried))
    return ClickLog(
        config, columns, left_out, remarks, train, train_rows, sample,
        lambda: spool.blocks(columns, ~(held_out | training)), validation, how, test_spool,
        time_column, spool.positions, digests,
    )  # fmt: skip


def _unconsumed(data: Any, precedent: Precedent, config: Config, progress: Progress) -> Spool:
    names = [column.name for column in (*precedent.columns, precedent.time_column) if column]
    given = open_labelled(data, config, names)
    log = given.without(precedent.consumed)
    if log is None:
        raise AlreadyConsumedError
    if skipped := len(given.files) - len(log.files):
        progress.say(f"Passing over {skipped:,} of {len(given.files):,} files, learned already")
    spool = Spool(log, names, config, progress, positions=precedent.positions)
    if spool.digests[0] in precedent.consumed:
        raise AlreadyConsumedError
    return spool


def _hold_out(
    spool: Spool, time_column: Column | None, config: Config, random: np.random.Generator
) -> tuple[np.ndarray, str]:
    labels = spool.labels
    size = split.validation_size(len(labels), config)
    if time_column is None:
        return split.random_rows(labels, size, random), "drawn at random"
    name = time_column.name
    times = [Block.of(batch, [time_column]).numbers(name) for batch in spool.batches()]
    latest = split.latest_rows(np.concatenate(times), size, random)
    if config.time:
        remedy = "Give --valid, or more rows."
        split.require_both_classes(labels[latest], f"The latest rows by {name!r}", remedy)
        split.require_both_classes(labels[~latest], f"The earlier rows by {name!r}", remedy)
    if split.has_both_classes(labels[latest]) and split.has_both_classes(labels[~latest]):
        return latest, f"the latest by {name}"
    how = f"drawn at random, as a split by {name} leaves one class on a side"
    return split.random_rows(labels, size, random), how


def _with_fewer_negatives(
    mask: np.ndarray, labels: np.ndarray, rate: float, random: np.random.Generator
) -> np.ndarray:
    negatives = mask & ~labels
    return mask & labels | split.at_most(negatives, max(round(negatives.sum() * rate), 1), random)


def _rows_to_carry(
    precedent: Precedent | None,
    digests: dict[str, list[str]],
    config: Config,
    random: np.random.Generator,
) -> list[Block]:
    """The earlier run's validation rows, unless they are among this run's sources again."""
    if precedent is None or precedent.unlearned is None:
        return []
    if any(digest in given for digest in precedent.unlearned_digests for given in digests.values()):
        return []
    labels = precedent.unlearned.targets["labels"] > 0
    kept = _with_fewer_negatives(np.ones_like(labels), labels, config.negative_rate, random)
    return [precedent.unlearned.take(np.flatnonzero(kept))]


def _require_fitting_ids(spool: Spool, columns: Sequence[Column]) -> None:
    number_ids = [c for c in columns if c.kind == "categorical" and c.dtype == "float64"]
    for batch in spool.batches() if number_ids else ():
        block = Block.of(batch, number_ids)
        for name in block.values:
            for row in np.flatnonzero(block.numbers(name) == MISFIT)[:1]:
                cells = batch.cells[name]
                raise InputError(
                    f"{batch.place(row)}: column {name!r} holds "
                    f"{cells.values[int(cells.codes[row])].as_py()!r}, but the model reads its "
                    f"ids as numbers. Train afresh, without --warm-start and with --text {name}."
                )

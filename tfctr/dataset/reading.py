"""Reads a labelled log once, chooses its columns and splits its rows."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfctr.columns import inference as choices
from tfctr.columns.event_time import find_event_time
from tfctr.columns.profile import Profile
from tfctr.columns.values import MISFIT
from tfctr.config import Config
from tfctr.dataset import split
from tfctr.dataset.blocks import Block
from tfctr.dataset.clicklog import ClickLog, Inputs, Sources, open_labelled, thinned
from tfctr.dataset.heads import find_heads
from tfctr.dataset.history import History
from tfctr.dataset.intake import Intake
from tfctr.dataset.overview import summarize_columns
from tfctr.dataset.partition import Partition
from tfctr.dataset.screening import judge_columns, refuse_giveaways
from tfctr.dataset.side_sources import join_notes, open_sides, renewed
from tfctr.dataset.sides import SideTable
from tfctr.dataset.spool import Spool
from tfctr.errors import InputError
from tfctr.io import Log
from tfctr.io.cells import Batch
from tfctr.io.part import fold
from tfctr.progress import Progress
from tfctr.schema import Column


def read_new_log(
    sources: Sources, config: Config, progress: Progress, history: History | None = None
) -> ClickLog:
    """Reads a log and decides what its columns are."""
    intake = Intake((), history, sources.team)
    files = intake.files(sources.data, sources.valid)
    log = open_labelled(
        intake.once_each(files) if files else sources.data, config, (), True, sources.team
    )
    opened = open_sides(sources.join, log, config)
    config = choices.spelled_as_in(log, config, [n for side in opened for n in side.spellings])
    declared, keys = choices.declared_kinds(config), [side.key for side in opened]
    names = choices.candidate_names(log, config, keys)
    profiles = {name: Profile(name) for name in [*names, *filter(None, [config.time])]}
    spool = Spool(log, list(profiles), config, progress, profiles=profiles)
    intake.check_table(spool)

    columns = choices.typed_columns({n: profiles[n] for n in names}, log.declared, config, keys)
    times = [c for c in columns if c.kind == "time" and not profiles[c.name].constant]
    for side in opened:
        profiles |= (own := side.profiles(set(config.ignore) - set(keys)))
        added = choices.typed_columns(own, side.stated, config, keys)
        added = [dataclasses.replace(column, key=side.key) for column in added]
        spool.sides = [*spool.sides, side.read(side.key_among(columns), added)]
        columns += added
    constant = {name for name, profile in profiles.items() if profile.constant}
    time_column = profiles[config.time].column("time") if config.time else _event_time(spool, times)
    holds_out = sources.hold_out and sources.valid is None
    partition = Partition(spool, columns, time_column, config, holds_out, history or History())
    columns, left_out = judge_columns(log, columns, constant, partition.sample, config)
    spool.sides = [kept for side in spool.sides if (kept := side.only(columns))]
    undeclared = [column.name for column in columns if column.name not in declared]
    remarks = {name: remark for name in undeclared if (remark := profiles[name].remark)}
    inputs = Inputs(columns, time_column, left_out, remarks, heads=find_heads(spool, config))
    read = _assembled(sources, partition, inputs, config, progress, intake, is_first=True)
    refuse_giveaways(log, read.summaries, config)
    return read


def read_next_log(
    sources: Sources,
    config: Config,
    progress: Progress,
    inputs: Inputs,
    *,
    positions: Sequence[str] = (),
    learned: Sequence[str] = (),
    history: History | None = None,
    sides: Sequence[SideTable] = (),
) -> ClickLog:
    """Reads a log for a model whose inputs are settled, less the sources that it has `learned`.

    The settings `add` and `ignore` change those inputs. The blocks that the gate judges still
    hold a dropped one, for the earlier model to read.
    """
    before, ignored = inputs.columns, set(map(fold, config.ignore))
    inputs = inputs.without([name for name in inputs.names if fold(name) in ignored])
    added = [name for name in config.add if fold(name) not in map(fold, inputs.names)]
    columns = [c for c in (*inputs.columns, inputs.time_column) if c and not c.key]
    sides = renewed(sides, sources.join, inputs.columns, config)
    names = list(dict.fromkeys(column.name for column in columns))
    dropped = [column for column in before if column not in inputs.columns]
    intake, profiles = Intake(learned, history, sources.team), dict[str, Profile]()

    def read(source: Any) -> tuple[Log, Spool]:
        log = open_labelled(source, config, names, True, sources.team)
        profiles.update({name: Profile(name) for name in map(log.require, added)})
        observers = [functools.partial(_require_fitting_cells, columns)]
        wanted = [*names, *_among(dropped, log), *profiles]
        return log, Spool(log, wanted, config, progress, observers, positions, profiles)

    files = intake.files(sources.data, sources.valid)
    log, spool = intake.readable(files, read) if files else read(sources.data)
    intake.check_table(spool)
    spool.sides = sides
    inputs = _with_added(log, spool, profiles, inputs, config)
    roles = *config.outcome_columns, config.group, config.position, *config.ignore
    known = {log.find(name) for name in (*names, *inputs.names, *inputs.left_out, *roles) if name}
    new = [name for name in log.columns if name not in known | log.index_columns]
    reason = "it came after the first training; give --add to use it"
    inputs = dataclasses.replace(inputs, left_out=inputs.left_out | dict.fromkeys(new, reason))
    holds_out = sources.hold_out and sources.valid is None
    partition = Partition(
        spool,
        [*inputs.columns, *dropped],
        inputs.time_column,
        config,
        holds_out,
        history or History(),
        bool(learned),
    )
    read_log = _assembled(
        sources, partition, inputs, config, progress, intake, not learned, dropped
    )
    refuse_giveaways(log, {name: read_log.summaries[name] for name in profiles}, config)
    return read_log


def _with_added(
    log: Log, spool: Spool, profiles: dict[str, Profile], inputs: Inputs, config: Config
) -> Inputs:
    """With the profiled columns, each read as a first training would."""
    if not profiles:
        return inputs
    config = choices.spelled_as_in(log, config, [*inputs.names, *config.ignore])
    if roles := profiles.keys() - choices.candidate_names(log, config, ()):
        raise InputError(
            f"Column {min(roles)!r} can't be added, as it is a label or has another role."
        )
    columns = choices.typed_columns(profiles, log.declared, config, ())
    rows = split.at_most(spool.clicked | True, config.search_rows, np.random.default_rng(0))
    constant = {name for name, profile in profiles.items() if profile.constant}
    columns, left_out = judge_columns(log, columns, constant, spool.gather(columns, rows), config)
    if useless := profiles.keys() & left_out.keys():
        name = min(useless)
        raise InputError(f"Column {name!r} can't be added, as it is {left_out[name]}.")
    others = {name: why for name, why in inputs.left_out.items() if name not in profiles}
    return dataclasses.replace(inputs, columns=[*inputs.columns, *columns], left_out=others)


def _assembled(
    sources: Sources,
    partition: Partition,
    inputs: Inputs,
    config: Config,
    progress: Progress,
    intake: Intake,
    is_first: bool,
    dropped: Sequence[Column] = (),
) -> ClickLog:
    spool, columns, names = partition.spool, inputs.columns, inputs.own_names
    judged = [*columns, *dropped]

    def read_other(source: Any) -> Spool:
        log = open_labelled(source, config, names)
        other = Spool(
            log, [*names, *_among(dropped, log)], config, progress, positions=spool.positions
        )
        other.sides = spool.sides
        return other

    how, valid_digests = partition.how, []
    if sources.valid is not None:
        other, random = read_other(sources.valid), np.random.default_rng(config.seed)
        chosen = split.at_most(other.clicked | True, config.validation_rows, random)
        rows = f"{other.name}: the validation rows"
        split.require_both_classes(other.outcomes[chosen], rows, "Give more rows.")
        valid, valid_digests = other.gather(judged, chosen), other.digests
        spool.positions = other.positions
        how = other.name if chosen.all() else f"drawn from the {len(chosen):,} of {other.name}"
    elif sources.hold_out:
        valid = spool.gather(judged, partition.validating, **partition.labels_for("held_out"))
    else:
        valid = partition.sample
    overview, timeline, clock = partition.overview, partition.timeline(), inputs.clock
    is_later = partition.recent_from is not None
    if sources.valid is not None and clock:
        valid = valid.with_labels(valid.labels.but(times=valid.numbers(clock.name)))
        is_later = bool(
            timeline and np.mean(valid.numbers(clock.name) > (partition.period.end or 0)) > 0.9
        )
    if timeline and is_first:
        timeline = timeline.with_a_past() if is_later and timeline.start < timeline.end else None
        inputs = dataclasses.replace(inputs, in_time_order=timeline is not None)
    elif not (is_later or inputs.in_time_order):
        timeline = None

    def train() -> Iterator[Block]:
        blocks = spool.blocks(columns, partition.training, **partition.labels_for("training"))
        return (thinned(block, config) for block in blocks)

    return ClickLog(
        config=config,
        inputs=inputs,
        dropped=list(dropped),
        sides=[kept for side in spool.sides if (kept := side.only(columns))],
        team=spool.team,
        train=train,
        row_size=partition.row_size,
        train_rows=int(partition.training.sum()),
        sample=partition.sample,
        thinned=lambda: spool.blocks(columns, partition.thinned),
        valid=valid,
        split=how,
        test=None if sources.test is None else read_other(sources.test),
        positions=spool.positions,
        overview=overview.having(judged),
        summaries=summarize_columns(overview, columns),
        period=partition.period,
        sources=spool.sources,
        valid_digests=valid_digests,
        chance=partition.chance,
        recent_from=partition.recent_from,
        ends_low=partition.ends_low,
        timeline=timeline,
        is_small=partition.is_small,
        notes=[*intake.notes, *partition.notes, *join_notes(spool, columns, is_first)],
    )


def _among(columns: Sequence[Column], log: Log) -> list[str]:
    return [column.name for column in columns if not column.key and log.find(column.name)]


def _event_time(spool: Spool, times: Sequence[Column]) -> Column | None:
    if not times:
        return None
    rows = spool.gather(
        times, np.arange(len(spool.clicked)) % (len(spool.clicked) // 20_000 + 1) == 0
    )
    name = find_event_time({column.name: rows.numbers(column.name) for column in times})
    return next((column for column in times if column.name == name), None)


def _require_fitting_cells(columns: Sequence[Column], batch: Batch) -> None:
    block = Block.of(batch, columns)
    for column in columns:
        if (column.kind, column.dtype) == ("categorical", "float64"):
            name = column.name
            if found := batch.cite(name, block.values[name] == MISFIT):
                raise InputError(
                    f"{found}, but the model reads its ids as numbers. "
                    f"Train afresh, without --warm-start and with --text {name}."
                )

"""A labelled log made ready for training: read once, its columns chosen, its rows split."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfctr.columns import inference as choices
from tfctr.columns.event_time import find_event_time
from tfctr.columns.profile import Profile
from tfctr.columns.values import MISFIT
from tfctr.config import Config
from tfctr.dataset import split
from tfctr.dataset.blocks import Block
from tfctr.dataset.heads import find_heads
from tfctr.dataset.history import ColumnSummary, History, Period
from tfctr.dataset.intake import Intake
from tfctr.dataset.overview import summarize_columns
from tfctr.dataset.partition import Partition
from tfctr.dataset.screening import judge_columns, refuse_giveaways
from tfctr.dataset.side_sources import join_notes, names_its_key, open_sides, renewed
from tfctr.dataset.sides import SideTable
from tfctr.dataset.spool import Spool
from tfctr.dataset.timeline import FOLDS, Timeline
from tfctr.errors import InputError
from tfctr.io import Log, open_log
from tfctr.io.cells import Batch
from tfctr.progress import Progress
from tfctr.schema import CLICK, Column, Head
from tfctr.team import ALONE, Team


@dataclasses.dataclass(frozen=True)
class Sources:
    """Paths or tables. Without `valid`, rows are held out of `data`, unless `hold_out` is off.

    The workers of the `team` share the reading of `data`.
    """

    data: Any = None
    valid: Any = None
    test: Any = None
    hold_out: bool = True
    join: Sequence[Any] = ()
    team: Team = ALONE

    def joined_with(self, join: Any) -> Sources:
        """`join` is one side table, or a list of them. Each may be `(table, key)`."""
        is_several = isinstance(join, list | tuple) and not names_its_key(join)
        return dataclasses.replace(self, join=join if is_several else [join] * (join is not None))


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The columns that a model reads.

    Attributes:
        time_column: What orders the rows for the split, whether or not it is an input.
        left_out: Why each of the log's other columns is no input.
        remarks: The stray cell that made text of a column, by column.
        in_time_order: Whether the model is for rows that come after its own, and not among them.
        heads: The labels that it predicts.
    """

    columns: list[Column]
    time_column: Column | None = None
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)
    remarks: dict[str, str] = dataclasses.field(default_factory=dict)
    in_time_order: bool = False
    heads: list[Head] = dataclasses.field(default_factory=lambda: [CLICK])

    @property
    def clock(self) -> Column | None:
        """The event's time, if it is an input."""
        return next(
            (c for c in self.columns if self.time_column and c.name == self.time_column.name), None
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def own_names(self) -> list[str]:
        """Those that a log must have, as no side table gives them."""
        return [column.name for column in self.columns if not column.key]

    def names_in(self, log: Log) -> list[str]:
        """What to read of rows to score. They may bring joined columns, as for new items."""
        return [c.name for c in self.columns if not c.key or log.find(c.name)]

    def reading_up_to(self, tokens: int) -> Inputs:
        columns = [
            dataclasses.replace(c, max_tokens=tokens) if c.max_tokens else c for c in self.columns
        ]
        return dataclasses.replace(self, columns=columns)


@dataclasses.dataclass(frozen=True)
class ClickLog:
    """The rows of one run.

    Attributes:
        config: The settings, with column names spelled as in the log.
        sides: The tables that its rows are joined with.
        team: The workers that share it. Their `train` and `thinned` differ, and nothing else does.
        train: Makes one pass over the training rows.
        row_size: How many impressions one of them stands for, on average.
        sample: At most `search_rows` of them, drawn at random, in the log's order.
        thinned: Makes one pass over the non-clicks that `negative_rate` kept from training.
        valid: The validation rows; the sample if none were asked for.
        test: The rows to report on, if any.
        overview: A weighted sample of the training and the held-out rows.
        summaries: What it shows of each column.
        sources: The digests of each source of training rows, by its name.
        valid_digests: Those of the validation rows' own sources.
        chance: How likely two separate impressions are to have equal inputs.
        recent_from: Where the latest rows validate, when a longer stretch of recent rows begins.
        ends_low: Whether the log's last rows have far fewer clicks than the rest.
        timeline: Its periods, if each row is to get only what was known when its own began.
        is_small: A warm start's rows are too few to hold any out. They are all in `valid` too.
        notes: What was passed over or set aside.
    """

    config: Config
    inputs: Inputs
    sides: list[SideTable]
    team: Team
    train: Callable[[], Iterator[Block]]
    train_rows: int
    row_size: float
    sample: Block
    thinned: Callable[[], Iterator[Block]]
    valid: Block
    split: str
    test: Spool | None
    positions: list[str]
    overview: Block
    summaries: dict[str, ColumnSummary]
    period: Period
    sources: dict[str, list[str]]
    valid_digests: list[str]
    chance: float
    recent_from: float | None
    ends_low: bool
    timeline: Timeline | None
    is_small: bool
    notes: list[str]

    @property
    def columns(self) -> list[Column]:
        return self.inputs.columns

    @property
    def learns_latest(self) -> bool:
        """Whether the validation rows are the latest, to be learned before publishing."""
        return self.timeline is not None and self.recent_from is not None

    def with_settings(self, **settings: Any) -> ClickLog:
        return dataclasses.replace(self, config=self.config.updated(**settings))

    def after(self, rows: Block) -> ClickLog:
        """With these rows to train on first, thinned as its own are."""
        labels, random = rows.labels.clicks > 0, np.random.default_rng(self.config.seed)
        kept = split.with_fewer_negatives(labels | True, labels, self.config.negative_rate, random)
        block, own = rows.where(kept), self.train
        # Rows of --valid were in no fold, and may have been given no time.
        unknown = {
            "folds": random.integers(FOLDS, size=len(block), dtype=np.uint8),
            "times": np.full(len(block), np.nan),
        }
        block = block.with_labels(block.labels.but(**unknown | block.labels.arrays()))
        block = _thinned(block, self.config)

        def train() -> Iterator[Block]:
            yield from self.team.once([block])
            yield from own()

        return dataclasses.replace(self, train=train, train_rows=self.train_rows + len(block))


def open_labelled(
    source: Any, config: Config, expected: Sequence[str] = (), every_column: bool = False, team: Team = ALONE
) -> Log:
    return open_log(
        source,
        format=config.format,
        encoding=config.encoding,
        label=config.labels[0],
        expected=[*expected, config.labels[0]],
        every_column=every_column,
        team=team,
    )


def read_new_log(
    sources: Sources, config: Config, progress: Progress, history: History | None = None
) -> ClickLog:
    """Reads a log and decides what its columns are."""
    intake = Intake((), history, sources.team)
    files = intake.files(sources.data, sources.valid)
    log = open_labelled(intake.once_each(files) if files else sources.data, config, (), True, sources.team)
    opened = open_sides(sources.join, log, config)
    config = choices.spelled_as_in(log, config, [n for side in opened for n in side.spellings])
    declared, keys = choices.declared_kinds(config), [side.key for side in opened]
    names = choices.candidate_names(log, config, keys)
    profiles = {name: Profile(name) for name in [*names, *filter(None, [config.time])]}
    spool = Spool(log, list(profiles), config, progress, [p.update for p in profiles.values()])
    intake.check_table(spool)
    profiles, *later = spool.team.gather(profiles)
    for name, profile in profiles.items():
        profile.absorb([own[name] for own in later])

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
    spool.sides = [kept for side in spool.sides if (kept := side.only(columns)).names]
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
    """Reads a log for a model whose inputs are settled, less the sources that it has `learned`."""
    columns = [c for c in (*inputs.columns, inputs.time_column) if c and not c.key]
    sides = renewed(sides, sources.join, inputs.columns, config)
    names = list(dict.fromkeys(column.name for column in columns))
    intake = Intake(learned, history, sources.team)

    def read(source: Any) -> tuple[Log, Spool]:
        log = open_labelled(source, config, names, True, sources.team)
        check = functools.partial(_require_fitting_cells, columns)
        return log, Spool(log, names, config, progress, [check], positions)

    files = intake.files(sources.data, sources.valid)
    log, spool = intake.readable(files, read) if files else read(sources.data)
    intake.check_table(spool)
    spool.sides = sides
    roles = *config.outcome_columns, config.group, config.position, *config.ignore
    known = {log.find(name) for name in (*names, *inputs.names, *inputs.left_out, *roles) if name}
    new = [name for name in log.columns if name not in known | log.index_columns]
    reason = "it came after the first training; train afresh to use it"
    inputs = dataclasses.replace(inputs, left_out=inputs.left_out | dict.fromkeys(new, reason))
    holds_out = sources.hold_out and sources.valid is None
    partition = Partition(
        spool,
        inputs.columns,
        inputs.time_column,
        config,
        holds_out,
        history or History(),
        bool(learned),
    )
    return _assembled(sources, partition, inputs, config, progress, intake, is_first=not learned)


def _assembled(
    sources: Sources,
    partition: Partition,
    inputs: Inputs,
    config: Config,
    progress: Progress,
    intake: Intake,
    is_first: bool,
) -> ClickLog:
    spool, columns = partition.spool, inputs.columns
    names = inputs.own_names

    def read_other(source: Any) -> Spool:
        log = open_labelled(source, config, names)
        other = Spool(log, names, config, progress, positions=spool.positions)
        other.sides = spool.sides
        return other

    how, valid_digests = partition.how, []
    if sources.valid is not None:
        other, random = read_other(sources.valid), np.random.default_rng(config.seed)
        chosen = split.at_most(other.clicked | True, config.validation_rows, random)
        rows = f"{other.name}: the validation rows"
        split.require_both_classes(other.outcomes[chosen], rows, "Give more rows.")
        valid, valid_digests = other.gather(columns, chosen), other.digests
        spool.positions = other.positions
        how = other.name if chosen.all() else f"drawn from the {len(chosen):,} of {other.name}"
    elif sources.hold_out:
        valid = spool.gather(columns, partition.validating, **partition.labels_for("held_out"))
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
        return (_thinned(block, config) for block in blocks)

    return ClickLog(
        config=config,
        inputs=inputs,
        sides=list(spool.sides),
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
        overview=overview.only(inputs.names),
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


def _thinned(block: Block, config: Config) -> Block:
    return block.with_labels(block.labels.thinned(config.negative_rate))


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

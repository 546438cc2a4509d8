"""Where a run's rows come from, what its model reads of them, and the log as training gets it."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from tfctr.config import Config
from tfctr.dataset import split
from tfctr.dataset.blocks import Block
from tfctr.dataset.history import ColumnSummary, Period
from tfctr.dataset.side_sources import names_its_key
from tfctr.dataset.sides import SideTable
from tfctr.dataset.spool import Spool
from tfctr.dataset.timeline import FOLDS, Timeline
from tfctr.io import Log, open_log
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

    def score_names(self, explained: bool = False) -> list[str]:
        """The columns of a table of scores."""
        effects = ["baseline", *(f"effect:{name}" for name in self.names)]
        return [head.name for head in self.heads] + effects * explained

    def names_in(self, log: Log) -> list[str]:
        """What to read of rows to score. They may bring joined columns, as for new items."""
        return [c.name for c in self.columns if not c.key or log.find(c.name)]

    def without(self, names: Collection[str]) -> Inputs:
        """A side table's key stays in requests, as long as any of its columns do."""
        kept = [column for column in self.columns if column.name not in names]
        keys = {column.key for column in kept}
        columns = [c for c in self.columns if c in kept or c.name in keys]
        left_out = self.left_out | dict.fromkeys(names, "ignored")
        return dataclasses.replace(self, columns=columns, left_out=left_out)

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
        dropped: The earlier model's other inputs, which `valid` and `overview` hold too.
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
    dropped: list[Column]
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
        block, own = rows.where(kept).having(self.columns), self.train
        # Rows of --valid were in no fold, and may have been given no time.
        unknown = {
            "folds": random.integers(FOLDS, size=len(block), dtype=np.uint8),
            "times": np.full(len(block), np.nan),
        }
        block = block.with_labels(block.labels.but(**unknown | block.labels.arrays()))
        block = thinned(block, self.config)

        def train() -> Iterator[Block]:
            yield from self.team.once([block])
            yield from own()

        return dataclasses.replace(self, train=train, train_rows=self.train_rows + len(block))


def open_labelled(
    source: Any,
    config: Config,
    expected: Sequence[str] = (),
    every_column: bool = False,
    team: Team = ALONE,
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


def thinned(block: Block, config: Config) -> Block:
    return block.with_labels(block.labels.thinned(config.negative_rate))

"""What a model folder remembers of the logs that it was given, to judge the next one by."""

from collections.abc import Collection

import msgspec

from tfctr.dataset.split import DAY
from tfctr.schema import Head

_LEARNED_DAYS = 7
_LASTING_RUNS = 3
# Hourly refreshes make three runs in a morning, so the log's own time must have passed too.
LASTING_SECONDS = 2 * DAY


class ColumnSummary(msgspec.Struct, omit_defaults=True):
    """One column on one day. None is unknown, or does not apply.

    Attributes:
        missing, unseen, commonest: Shares of the rows: with no value, with an id that the model
            had no row for, and with the one value that most of them hold.
        bulk: A number's 10th, 50th and 90th percentile.
        auc: How well it tells clicks from non-clicks alone.
        follows_order: It moves with the log's time, as a date or a counter does.
    """

    missing: float
    unseen: float | None = None
    commonest: float | None = None
    bulk: tuple[float, float, float] | None = None
    auc: float | None = None
    gives_label_away: bool = False
    follows_order: bool = False


class Period(msgspec.Struct):
    """Which rows a run was given: their sources' digests, and their first and last time."""

    sources: list[str]
    start: float | None = None
    end: float | None = None


class Day(msgspec.Struct):
    """The rows of one run, however long they took to log.

    Attributes:
        rows, clicks: How many were looked at.
        level: The click rate to expect of the next day.
        forecast_auc: The AUC on these rows of the model that came before them.
        findings: The names of what was unusual. Each holds when it came first, and in how many
            runs in a row.
        learned: Whether the model holds them.
        further: The same rows, for each label after the first.
    """

    period: Period
    rows: int
    clicks: int
    level: float
    columns: dict[str, ColumnSummary]
    forecast_auc: float | None = None
    findings: dict[str, tuple[float | None, int]] = {}
    learned: bool = True
    further: dict[str, Day] = {}


class History(msgspec.Struct):
    """The days so far, oldest first, and the sources to pass over.

    Attributes:
        refused, withdrawn: From a source's digest to the run that was refused, or rolled back,
            with it.
    """

    days: list[Day] = []
    refused: dict[str, int] = {}
    withdrawn: dict[str, int] = {}

    @property
    def learned_days(self) -> list[Day]:
        return [day for day in self.days if day.learned][-_LEARNED_DAYS:]

    def of(self, head: Head) -> History:
        """The days as one label has had them."""
        if not head.number:
            return self
        known = [day for day in self.days if head.name in day.further]
        return History(
            [msgspec.structs.replace(d.further[head.name], learned=d.learned) for d in known]
        )

    def streaks(
        self, names: Collection[str], period: Period
    ) -> dict[str, tuple[float | None, int]]:
        """`Day.findings` for these findings in the next rows. A retry doesn't count again."""
        others = (d for d in reversed(self.days) if d.learned or d.period.sources != period.sources)
        before = next((day.findings for day in others), {})
        begun = {name: before.get(name, (period.start, 0)) for name in names}
        return {name: (start, runs + 1) for name, (start, runs) in begun.items()}

    def lasts(self, name: str, period: Period) -> bool:
        """Whether this finding is no longer an odd day, but how things are now."""
        start, runs = self.streaks([name], period)[name]
        is_long = start is None or period.end is None or period.end - start >= LASTING_SECONDS
        return runs >= _LASTING_RUNS and is_long

    def after(self, day: Day) -> History:
        """With this day last. Of the days that were not learned, only the latest two matter."""
        recent = [*self.days, day]
        older = [earlier for earlier in recent[:-2] if earlier.learned]
        return History([*older, *recent[-2:]][-_LEARNED_DAYS - 2 :], self.refused, self.withdrawn)

"""A log's time, cut into the periods for which one version after another would have served."""

import dataclasses

import numpy as np

from tfctr.dataset.labels import Labels

_MOST_PERIODS = 10_000
FOLDS = 24


@dataclasses.dataclass(frozen=True)
class Folds:
    """Stands in for a timeline where rows have no order: random parts, all at the time `end`."""

    end: float

    @property
    def start(self) -> float:
        return self.end

    def placed(self, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(labels.folds), np.full(len(labels), self.end)

    def begin(self, ages: int) -> float:
        return self.end


@dataclasses.dataclass(frozen=True)
class Timeline:
    """Periods of `length` seconds, counted back from `end`, when a version is published."""

    start: float
    end: float
    length: float

    @classmethod
    def of(cls, times: np.ndarray, start: float, end: float, length: float) -> Timeline:
        """`start` and `end` bound nearly all the times. Strays far beyond count as at the ends."""
        near = times[(times >= start - length) & (times <= end + length)]
        start, end = float(near.min()), float(near.max())
        return cls(start, end, max(length, (end - start) / _MOST_PERIODS))

    def with_a_past(self) -> Timeline:
        """A first model must meet rows that have a past, so a short log gets shorter periods."""
        if 0 < self.end - self.start < 1.5 * self.length:
            return dataclasses.replace(self, length=self.length / 2).with_a_past()
        return self

    def placed(self, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """The rows' `ages`, and their times."""
        return self.ages(labels.times), self.clipped(labels.times)

    def clipped(self, times: np.ndarray | None) -> np.ndarray:
        """Rows without a time come first."""
        assert times is not None
        return np.nan_to_num(times, nan=self.start).clip(self.start, self.end)

    def ages(self, times: np.ndarray | None) -> np.ndarray:
        """For each row, how many periods come after its own."""
        return ((self.end - self.clipped(times)) // self.length).astype(np.int32)

    def begin(self, ages: np.ndarray | int) -> np.ndarray:
        """When the version for these periods was published. It knew the rows of that moment too."""
        return self.end - (np.asarray(ages) + 1) * self.length

    @property
    def first_age(self) -> int:
        """Of the first period that is at least half covered. Its rows have next to no past."""
        return max(int((self.end - self.start) / self.length - 0.5), 0)

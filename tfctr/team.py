"""How the workers that share a log tell each other what they have found in their parts of it."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tfctr.errors import InputError, TfctrError

_COMBINED_AT_ONCE = 2**22


class Team:
    """A single worker. A cluster overrides `gather`, and all must then call each method in turn.

    Attributes:
        worker: This one's number. The chief's is 0.
    """

    workers, worker = 1, 0

    def gather[Item](self, own: Item) -> list[Item]:
        """Each worker's item, in the workers' order."""
        return [own]

    def each[Result](self, work: Callable[[], Result]) -> list[Result]:
        """Each worker's result. If the work fails on any, all raise the first one's error."""
        outcome: Result | TfctrError
        try:
            outcome = work()
        except TfctrError as error:
            outcome = error
        results = []
        for own in self.gather(outcome):
            if isinstance(own, TfctrError):
                raise own
            results.append(own)
        return results

    def pooled[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """All workers' items, of which only one from each is held at a time."""
        items = iter(items)
        while any(turn := self.gather(list(itertools.islice(items, 1)))):
            yield from itertools.chain.from_iterable(turn)

    def once[Item](self, items: Iterable[Item]) -> list[Item]:
        """This worker's share of items that all of them hold."""
        return [] if self.worker else list(items)

    def joined(self, own: np.ndarray) -> np.ndarray:
        """Each worker's array, one after another."""
        return np.concatenate(self.gather(own)) if self.workers > 1 else own

    def combine(self, array: np.ndarray, operation: np.ufunc) -> None:
        """Replaces each entry by the sum, minimum or the like of all workers' own."""
        for start in range(0, len(array) * (self.workers > 1), _COMBINED_AT_ONCE):
            part = array[start : start + _COMBINED_AT_ONCE]
            part[:] = functools.reduce(operation, self.gather(part))

    def require_same(self, own: object, what: str) -> None:
        if any(other != own for other in self.gather(own)):
            raise InputError(f"The workers differ in their {what}. Give them all the same.")


ALONE = Team()

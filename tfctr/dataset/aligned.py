"""Arrays with one entry for each row, which are taken and joined together."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np


class Aligned:
    """A dataclass of such arrays. Any may be None, or be such a dataclass itself."""

    def but(self, **arrays: Any) -> Self:
        return type(self)(**vars(self) | arrays)

    def map(self, function: Callable[..., Any], *others: Self) -> Self:
        """Calls it on each array and the others' of that name. One that any lacks is dropped."""

        def mapped(first: Any, *rest: Any) -> Any:
            if any(part is None for part in (first, *rest)):
                return None
            return (
                first.map(function, *rest) if isinstance(first, Aligned) else function(first, *rest)
            )

        parts = (self, *others)
        return self.but(**{name: mapped(*(vars(p)[name] for p in parts)) for name in vars(self)})

    def take(self, rows: np.ndarray | slice) -> Self:
        """The rows at these positions."""
        return self.map(lambda a: a[rows] if isinstance(rows, slice) else a.take(rows, axis=0))

    def followed_by(self, *others: Self) -> Self:
        return self.map(lambda *arrays: np.concatenate(arrays), *others) if others else self


def joined(parts: Sequence[Any]) -> Any:
    """Several `Rows`, or several `Labels`, as one."""
    return parts[0].followed_by(*parts[1:])

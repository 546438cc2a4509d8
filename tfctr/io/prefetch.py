"""Overlaps the making of items with their use."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

_THREADS = min(4, os.cpu_count() or 1)


def prefetched[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yields the items, none of which may be None, while a thread makes the next one."""
    iterator = iter(items)
    with ThreadPoolExecutor(max_workers=1) as thread:
        coming = thread.submit(next, iterator, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, iterator, None)
            yield item


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Like `map`, on threads that stay a fixed few items ahead however slow the consumer is."""
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(_THREADS, "tfctr-ahead")
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

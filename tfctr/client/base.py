"""The one interface of both clients."""

import dataclasses
import functools
import json
import math
import os
import random
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from tfctr.client import ranking
from tfctr.client.connection import Connection, Feeds, Metadata, Target, Tls
from tfctr.client.feeds import feed_blocks, missing_feed, names_in, shared_feeds
from tfctr.client.protocol import (
    DEFAULT_MAX_BATCH_SIZE,
    TOO_MANY_ROWS,
    UNEQUAL_LENGTHS,
    ServingError,
)
from tfctr.errors import InputError
from tfctr.schema import (
    COLUMNS_SIGNATURE,
    JOINED_SIGNATURE,
    OUTPUT,
    SERVING_SIGNATURE,
    Column,
    parse_inputs,
)

RECHECK_SECONDS = 1.0
FIRST_BACKOFF_SECONDS = 0.1
# The most numbers that the vectors of one request may hold together.
_MOST_NUMBERS = 2**20


@dataclasses.dataclass(frozen=True)
class _Version:
    """A served version, the column behind each of its inputs, and its outputs."""

    target: Target
    inputs: dict[str, Column]
    outputs: tuple[str, ...] = (OUTPUT,)


class Client:
    """Scores raw rows with a served model. Threads and forked processes may share one client.

    Args:
        address: The server's `HOST:PORT`. `RestClient` also takes a URL.
        model: The model's name on the server.
        version: A version's number. By default the newest answers.
        label: A version's label, such as `"canary"`.
        timeout: The seconds that each request may take, with its retries.
        retries: How often a request is repeated while the server is unavailable.
        max_rows: The most rows in one request. Larger tables are split.
        tls: `True` to encrypt and trust the default authorities, or a `Tls`.
        headers: Sent with each request, such as a proxy's `authorization`.
    """

    connection_type: ClassVar[type[Connection]]

    def __init__(
        self,
        address: str,
        model: str,
        *,
        version: int | None = None,
        label: str | None = None,
        timeout: float = 10.0,
        retries: int = 2,
        max_rows: int = DEFAULT_MAX_BATCH_SIZE,
        tls: bool | Tls = False,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if version is not None and label is not None:
            raise InputError("give a version or a label, not both")
        if not 0 < timeout < math.inf:
            raise InputError(f"timeout must be a positive number of seconds, got {timeout!r}")
        self._target = Target(
            model, version if version is None else _count("version", version), label
        )
        self._timeout = timeout
        self._retries = _count("retries", retries)
        self._max_rows = _count("max_rows", max_rows, least=1)
        self._server_broadcasts = True
        self._known: _Version | None = None
        self._recheck_at = -math.inf
        files = Tls() if tls is True else tls or None
        self._connect = functools.partial(self.connection_type, address, files, dict(headers or {}))
        # Connections by process id. A forked child leaves its parent's alone, as closing that could
        # disturb the parent.
        self._connections = {os.getpid(): self._connect()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if connection := self._connections.get(os.getpid()):
            connection.close()

    @property
    def _connection(self) -> Connection:
        """This process's own: on sockets shared across a fork, answers reach the wrong reader."""
        process = os.getpid()
        return self._connections.get(process) or self._connections.setdefault(
            process, self._connect()
        )

    @property
    def columns(self) -> list[Column]:
        """The raw columns that the served version reads. One with a `key` need not be sent."""
        return list(self._learn().inputs.values())

    def predict(self, rows: Any) -> np.ndarray | pd.DataFrame:
        """Each row's click probability, as float32 and in order. Extra columns are ignored.

        With several labels, a table with a column for each: `ctr`, and then their names.

        Args:
            rows: A DataFrame, a list of dicts, a dict of columns, or a dict that is one row.
        """
        scores = self._score(rows, context={})
        return pd.DataFrame(scores) if len(scores) > 1 else scores[OUTPUT]

    def rank(
        self,
        context: Any,
        candidates: Any,
        bid: Any = None,
        top: int | None = None,
        by: str = OUTPUT,
    ) -> pd.DataFrame:
        """The candidates, best first, with a column for each output, and `score` if there are bids.

        Args:
            context: One row with what all candidates share, such as the user's columns.
            candidates: A table with the other columns. Where both have one, this one counts.
            bid: A column of `candidates`, or one number for each. `score` is `by` × bid.
            top: How many to return. Ties keep their order.
            by: The output to rank by, such as `"purchase"`.
        """
        table = ranking.candidate_table(candidates)
        bids = None if bid is None else ranking.bids_of(table, bid)
        top = None if top is None else _count("top", top)
        shared = ranking.context_row(context, without=table.columns)
        if len(table):
            scores = self._score(table, shared)
        else:
            names = self._known.outputs if self._known else (OUTPUT, by)
            scores = dict.fromkeys(names, np.empty(0, np.float32))
        return ranking.best_first(table, scores, by, bids, top)

    def _score(self, rows: Any, context: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Asks for the version whose inputs are known, so that a swap cannot change them unseen."""
        known = self._known
        if known is None or time.monotonic() > self._recheck_at:
            known = self._learn()
        try:
            return self._score_with(known, rows, context)
        except InputError:
            if self._learn().inputs == known.inputs:
                raise
        except ServingError as error:
            if error.code != "NOT_FOUND" or known.target == self._target:
                raise
        # This time any version may answer: replicas behind one address swap at different moments.
        newest = dataclasses.replace(self._learn(), target=self._target)
        return self._score_with(newest, rows, context)

    def _score_with(
        self, version: _Version, rows: Any, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        inputs = version.inputs
        signature, shared = SERVING_SIGNATURE, shared_feeds(context, inputs) if context else {}
        if joined := {name: column for name, column in inputs.items() if column.key}:
            given = names_in(rows)
            absent = [n for n, own in joined.items() if own.name not in given and n not in shared]
            if len(absent) < len(joined):
                signature = JOINED_SIGNATURE
                shared |= {name: missing_feed(joined[name]) for name in absent}
            inputs = {name: column for name, column in inputs.items() if name not in absent}
        varying = {name: column for name, column in inputs.items() if name not in shared}
        if not varying:
            names = [column.name for column in inputs.values()]
            raise InputError(f"the candidates hold none of the model's columns, {names}")
        scores = [np.empty((len(version.outputs), 0), np.float32)]
        for feeds in feed_blocks(rows, varying):
            length = max(map(len, feeds.values()))
            scores += self._score_block(version, signature, feeds | shared, length)
        return dict(zip(version.outputs, np.hstack(scores), strict=True))

    def _score_block(
        self, version: _Version, signature: str, feeds: Feeds, length: int
    ) -> list[np.ndarray]:
        """Sends requests of a size and shape that the server takes, learning from its refusals."""
        scores, start = [], 0
        width = sum(feed.shape[1] for feed in feeds.values() if isinstance(feed, np.ndarray))
        most = _MOST_NUMBERS // max(width, 1)
        while start < length:
            count, broadcast = min(self._max_rows, most, length - start), self._server_broadcasts
            part = feeds if length == 1 else _part(feeds, start, count, broadcast)
            try:
                answer = self._request(
                    self._connection.predict, version.target, signature, part, version.outputs
                )
            except ServingError as error:
                limit = re.search(rf"{TOO_MANY_ROWS} (\d+)", str(error))
                if broadcast and UNEQUAL_LENGTHS in str(error):
                    self._server_broadcasts = False
                elif limit and 0 < int(limit[1]) < count:
                    self._max_rows = int(limit[1])
                else:
                    raise
                continue
            scores.append(np.array(answer, np.float32).reshape(len(answer), -1))
            if (got := scores[-1].shape[1]) != count:
                raise ServingError(f"{count} rows got {got} scores", "INTERNAL")
            start += count
        return scores

    def _learn(self) -> _Version:
        metadata = self._request(self._connection.metadata, self._target)
        target = Target(self._target.model, metadata.version)
        known = self._known
        if known is None or known.target != target:
            known = self._known = self._described(target, metadata)
        self._recheck_at = time.monotonic() + RECHECK_SECONDS
        return known

    def _described(self, target: Target, metadata: Metadata) -> _Version:
        if COLUMNS_SIGNATURE in metadata.signatures:
            wanted = ("columns", "outputs")[: 1 + ("outputs" in metadata.descriptions)]
            (columns,), *outputs = self._request(
                self._connection.predict, self._target, COLUMNS_SIGNATURE, {"request": [""]}, wanted
            )
            names = json.loads(outputs[0][0]) if outputs else [OUTPUT]
            return _Version(target, parse_inputs(columns), tuple(names))
        dtypes = metadata.signatures.get(SERVING_SIGNATURE)
        if not dtypes:
            raise ServingError(
                f"the model has no {SERVING_SIGNATURE} inputs", "FAILED_PRECONDITION"
            )
        return _Version(target, {n: _undescribed_column(n, dtypes[n]) for n in sorted(dtypes)})

    def _request[Answer](self, call: Callable[..., Answer], *arguments: Any) -> Answer:
        deadline = time.monotonic() + self._timeout
        for attempt in range(self._retries):
            try:
                return call(*arguments, _seconds_until(deadline))
            except ServingError as error:
                pause = FIRST_BACKOFF_SECONDS * 2**attempt * random.uniform(0.5, 1.5)
                if error.code != "UNAVAILABLE" or pause >= _seconds_until(deadline):
                    raise
            time.sleep(pause)
        return call(*arguments, _seconds_until(deadline))


def _part(feeds: Feeds, start: int, count: int, broadcast: bool) -> Feeds:
    """`count` rows from `start`. A feed of one value is shared by all rows."""
    copies = 1 if broadcast else count

    def part(feed: Any) -> Any:
        if len(feed) > 1:
            return feed[start : start + count]
        return feed * copies if isinstance(feed, list) else feed.repeat(copies, axis=0)

    return {name: part(feed) for name, feed in feeds.items()}


def _undescribed_column(name: str, dtype: str) -> Column:
    if dtype == "DT_STRING":
        return Column(name, "categorical", "string")
    if dtype == "DT_DOUBLE":
        return Column(name, "numeric", "float64")
    message = f"inputs must be strings or float64, but {name!r} is {dtype}"
    raise ServingError(message, "FAILED_PRECONDITION")


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.001)


def _count(name: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, int | np.integer) or not least <= value < 2**63:
        raise InputError(f"{name} must be a whole number from {least}, got {value!r}")
    return int(value)

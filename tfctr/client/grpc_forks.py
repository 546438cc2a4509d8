"""Keeps gRPC usable in both processes after a fork.

gRPC restarts its threads around a fork only if no call is under way, so a fork waits for those.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

from tfctr.client.protocol import ServingError

_SWITCH = "GRPC_ENABLE_FORK_SUPPORT"


class _ForkGate:
    def __init__(self) -> None:
        self._reset()
        self._started = self._broken = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before, after_in_parent=self._in_parent, after_in_child=self._in_child
            )

    @contextlib.contextmanager
    def using_grpc(self) -> Iterator[None]:
        if self._broken:
            raise ServingError(
                f"gRPC would hang in this forked process, as {_SWITCH} is off. "
                "Unset it, make no GrpcClient before the fork, or use RestClient",
                "FAILED_PRECONDITION",
            )
        with self._entry, self._changed:
            self._started = True
            self._callers.add(threading.get_ident())
        try:
            yield
        finally:
            with self._changed:
                self._callers.discard(threading.get_ident())
                self._changed.notify_all()

    def _reset(self) -> None:
        self._entry, self._changed = threading.RLock(), threading.Condition()
        self._callers: set[int] = set()

    def _before(self) -> None:
        self._entry.acquire()
        with self._changed:
            # A signal handler may fork in the middle of its own thread's call.
            self._changed.wait_for(lambda: self._callers <= {threading.get_ident()})

    def _in_parent(self) -> None:
        self._entry.release()

    def _in_child(self) -> None:
        self._reset()
        is_off = os.environ.get(_SWITCH, "").lower() in ("0", "f", "false", "n", "no")
        self._broken = self._started and is_off


using_grpc = _ForkGate().using_grpc

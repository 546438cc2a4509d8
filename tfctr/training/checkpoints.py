"""Saves a run's progress, so that the same command can go on after a kill."""

import contextlib
import json
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Checkpoints:
    """One file for each stage of a run, valid only for the data and settings behind `key`.

    Args:
        folder: Where to keep them; None keeps none.
        seconds: The least time between two routine saves.
        writes: False on every worker but the chief.
    """

    def __init__(
        self, folder: Path | None = None, key: str = "", seconds: float = 0, writes: bool = True
    ) -> None:
        self._folder = folder and folder / key[:16]
        self._seconds = seconds
        self._writes = writes and folder is not None
        self._last_save = time.monotonic()
        self._signal: int | None = None
        self.discarded = False
        for other in folder.glob("[0-9a-f]" * 16) if folder and self._writes else ():
            if other != self._folder:
                shutil.rmtree(other)
                self.discarded = True

    def load(self, stage: str) -> tuple[Any, list[np.ndarray]] | None:
        if self._folder is None or not (path := self._folder / f"{stage}.npz").exists():
            return None
        with np.load(path, allow_pickle=False) as saved:
            state, *arrays = saved.values()
        return json.loads(state.item()), arrays

    def save(self, stage: str, state: Any, arrays: Sequence[Any] = ()) -> None:
        if self._folder is None or not self._writes:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = self._folder / "partial.npz"
        np.savez(partial, json.dumps(state), *arrays, allow_pickle=False)
        partial.replace(self._folder / f"{stage}.npz")
        self._last_save = time.monotonic()

    @property
    def due(self) -> bool:
        return self._signal is not None or time.monotonic() - self._last_save >= self._seconds

    @contextlib.contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Puts off Ctrl-C and SIGTERM until `release_signal`, so that a save can come first."""
        if not self._writes or threading.current_thread() is not threading.main_thread():
            yield
            return

        def hold(number: int, frame: Any) -> None:
            self._signal = number

        self._handlers = {n: signal.signal(n, hold) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            self._restore_handlers()
        self.release_signal()

    def release_signal(self) -> None:
        if (number := self._signal) is not None:
            self._signal = None
            self._restore_handlers()
            signal.raise_signal(number)

    def _restore_handlers(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)


def clear_checkpoints(folder: Path) -> None:
    Checkpoints(folder, "none")
    with contextlib.suppress(OSError):
        folder.rmdir()

"""Saves a run's progress, so that the same command can go on after a kill."""

import contextlib
import json
import os
import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfctr.errors import InputError
from tfctr.io.arrays import load_arrays, save_arrays
from tfctr.locations import local_path, remove_if_empty
from tfctr.progress import Progress

_SUFFIX = ".tfctr.npz"
_OWN_FILES = "[0-9a-f]" * 16 + f"/*{_SUFFIX}"
# Marks a folder that was made for checkpoints, and goes when they do.
_MADE_HERE = ".made-by-tfctr"


class Checkpoints:
    """One file for each stage of a run, valid only for the data and settings behind `key`.

    Args:
        folder: Where to keep them, beside whatever else it holds; None keeps none.
        seconds: The least time between two routine saves.
        writes: False on every worker but the chief.
    """

    def __init__(
        self, folder: Path | None = None, key: str = "", seconds: float = 0, writes: bool = True
    ) -> None:
        folder = folder and local_path(folder)
        self._folder = folder and folder / key[:16]
        self._seconds = seconds
        self._writes = writes and folder is not None
        self._last_save = time.monotonic()
        self._signal: int | None = None
        self._resumed: set[Path] = set()
        self.discarded = False
        if folder and self._writes:
            if folder.is_file():
                raise InputError(f"{folder} is a file. Checkpoints need a folder of that name.")
            self.discarded = _remove(f for f in folder.glob(_OWN_FILES) if f.parent != self._folder)

    @property
    def kept(self) -> bool:
        return self._folder is not None

    def load(
        self, stage: str, progress: Progress, fits: Callable[[Any], bool] = lambda state: True
    ) -> tuple[Any, list[np.ndarray]] | None:
        """The stage's state and arrays, if they are as they were saved and the state `fits`."""
        if self._folder is None or not (path := self._folder / f"{stage}{_SUFFIX}").exists():
            return None
        try:
            text, seal, *arrays = load_arrays(path).values()
            is_whole = seal.item() == checksum([stage, text, *arrays])
        except MemoryError:
            raise
        except Exception:  # A damaged file can raise nearly anything.
            is_whole = False
        if is_whole and fits(state := json.loads(text.item())):
            self._resumed.add(path)
            return state, arrays
        cause = "of another model, encoder or first weights" if is_whole else "damaged"
        progress.say(f"{stage}: the checkpoint is {cause}, so training starts over.")
        if self._writes:
            # The later stages were built on this one.
            _remove(set(self._folder.glob(f"*{_SUFFIX}")) - self._resumed)
        return None

    def save(self, stage: str, state: Any, arrays: Sequence[Any] = ()) -> None:
        if self._folder is None or not self._writes:
            return
        if not self._folder.parent.exists():
            self._folder.parent.mkdir(parents=True, exist_ok=True)
            (self._folder.parent / _MADE_HERE).touch()
        self._folder.mkdir(exist_ok=True)
        partial, text = self._folder / f"partial{_SUFFIX}", json.dumps(state).encode()
        save_arrays(partial, text, checksum([stage, text, *arrays]), *arrays)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(self._folder / f"{stage}{_SUFFIX}")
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
    _remove(folder.glob(_OWN_FILES))
    if (mark := folder / _MADE_HERE).exists():
        mark.unlink()
        remove_if_empty(folder)


def checksum(arrays: Iterable[Any]) -> int:
    """Of the arrays' types, shapes and values."""
    total = 0
    for array in map(np.asarray, arrays):
        total = zlib.crc32(repr((array.dtype.name, array.shape)).encode(), total)
        total = zlib.crc32(array.ravel().view(np.uint8).data, total)
    return total


def _remove(files: Iterable[Path]) -> bool:
    """Returns whether there were any."""
    files = list(files)
    for file in files:
        file.unlink(missing_ok=True)
        remove_if_empty(file.parent)
    return bool(files)

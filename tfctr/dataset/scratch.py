"""Temporary storage on disk, for whatever grows with the log."""

import os
import pickle
import tempfile
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from tfctr.errors import InputError, TrainingError
from tfctr.locations import local_path


class Stored(NamedTuple):
    """Where an array lies in a `Scratch`."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Scratch:
    """An append-only file with no name, so the system frees it however the process ends."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = local_path(folder) if folder else tempfile.gettempdir()
        try:
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise InputError(
                f"Can't keep temporary files in {self._folder}: {error.strerror}. "
                "Name another folder with --cache-dir."
            ) from None
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, array: np.ndarray) -> Stored:
        remaining = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            try:
                while remaining:
                    remaining = remaining[self._file.write(remaining) :]
            except OSError as error:
                raise TrainingError(
                    f"Can't write the row cache in {self._folder}: {error.strerror}. "
                    "Free some disk space there, or name another folder with --cache-dir."
                ) from None
        return Stored(offset, array.shape, array.dtype)

    def get(self, stored: Stored, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The array, or a range of its rows."""
        rows = (stored.shape[0] if stop is None else stop) - start
        array = np.empty((rows, *stored.shape[1:]), stored.dtype)
        if array.size:
            with self._lock:
                self._file.seek(stored.offset + start * array[0].nbytes)
                self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array

    def put_object(self, value: Any) -> Stored:
        # Safe to pickle: no other process can open this file.
        return self.put(np.frombuffer(pickle.dumps(value, protocol=5), np.uint8))

    def get_object(self, stored: Stored) -> Any:
        return pickle.loads(self.get(stored).data)

"""A log's files, told apart by what they hold before any is parsed."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Container
from typing import Any

from tfctr.errors import InputError
from tfctr.io.paths import find_files, split_suffixes
from tfctr.io.remote import Location, RemoteFile
from tfctr.io.streams import open_bytes, reading
from tfctr.locations import without_secrets


@dataclasses.dataclass(frozen=True, eq=False)
class LogFile:
    """One file.

    Attributes:
        partition: Values that `key=value` folders give to all its rows; None outside a folder.
        source: The path, glob or folder that led to it.
    """

    path: Location
    partition: dict[str, str] | None
    source: str

    @functools.cached_property
    def _stamp(self) -> str | None:
        return self.path.stamp if isinstance(self.path, RemoteFile) else None

    @functools.cached_property
    def _stored_digest(self) -> str:
        if self._stamp:
            return self._stamp
        with reading(self.path), self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

    @functools.cached_property
    def digests(self) -> list[str]:
        """Its stamp; or hashes of its bytes and, if it is compressed, of what they unpack to."""
        if self._stamp or not split_suffixes(self.path)[1]:
            return [self._stored_digest]
        with open_bytes(self.path) as stream:
            unpacked = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
        return [self._stored_digest, unpacked.hexdigest()]

    def is_among(self, digests: Container[str]) -> bool:
        try:
            return self._stored_digest in digests or self.digests[-1] in digests
        except InputError:
            return False  # Reading it will report the damage.

    @property
    def known_digests(self) -> dict[str, Any]:
        """Those worked out so far, for another worker's `adopt`."""
        return {name: own for name, own in vars(self).items() if "digest" in name}

    def adopt(self, known_digests: dict[str, Any]) -> None:
        vars(self).update(known_digests)


def list_files(source: Any) -> list[LogFile] | None:
    """The files behind a path, a glob, a folder or a list of those; None for a table."""
    items = source if isinstance(source, list | tuple) else [source]
    if not items:
        raise InputError("No input files were given.")
    if all(isinstance(item, LogFile) for item in items):
        return list(items)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return None
    named = map(os.fspath, items)
    return [LogFile(*found, without_secrets(name)) for name in named for found in find_files(name)]

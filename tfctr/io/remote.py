"""Files in object stores and on web servers, by way of fsspec."""

import contextlib
import dataclasses
import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from tfctr.errors import InputError
from tfctr.locations import without_secrets

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "abfs": "azure", "az": "azure"}
_FIRST_REQUEST, _LARGEST_REQUEST = 2**16, 2**24
# What stores say of a file's version, in their several spellings.
_VERSIONS = ("md5hash", "etag", "generation", "last-modified", "lastmodified", "mtime")


@dataclasses.dataclass(frozen=True, eq=False)
class RemoteFile:
    """As much of `Path` as the readers use. As text, it is its URL without any secret.

    Attributes:
        location: What the store knows it by, secrets and all.
        details: What the store has said of it.
    """

    store: Any = dataclasses.field(repr=False)
    location: str = dataclasses.field(repr=False)
    details: dict[str, Any] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return without_secrets(self.store.unstrip_protocol(self.location))

    @property
    def name(self) -> str:
        return PurePosixPath(str(self)).name

    @property
    def size(self) -> int:
        return self.details.get("size") or 0

    @property
    def stamp(self) -> str | None:
        """A digest that changes with its bytes, where the store tells enough for one."""
        known = {key.lower(): value for key, value in self.details.items() if value}
        if not (version := next((str(known[key]) for key in _VERSIONS if key in known), None)):
            return None
        # A hash of the bytes still knows the file once it has been moved.
        is_hash = "md5hash" in known or re.fullmatch(r'"?[0-9a-f]{32}(-\d+)?"?', version)
        named = (version, self.size, "" if is_hash else str(self))
        return hashlib.sha256(repr(named).encode()).hexdigest()

    def open(self, mode: str = "rb") -> IO[bytes]:
        return io.BufferedReader(_Download(self))


type Location = Path | RemoteFile


def size_of(path: Location) -> int:
    return path.size if isinstance(path, RemoteFile) else path.stat().st_size


@contextlib.contextmanager
def as_local_file(path: Location) -> Iterator[Path]:
    """For a reader that takes nothing but a local name."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with path.open() as source, (copy := Path(folder, "log")).open("wb") as target:
            shutil.copyfileobj(source, target)
        yield copy


def list_url(url: str) -> Iterator[tuple[RemoteFile, PurePosixPath | None]]:
    """The files that it names, each with its path within the folder that held it, if one did."""
    import fsspec

    with _requesting(without_secrets(url)):
        # A store that fsspec had kept would also have kept yesterday's list of files.
        store, pattern = fsspec.url_to_fs(url, skip_instance_cache=True)
        is_web = _is_web(store)
        is_glob = re.search(r"[*?[]", pattern.partition("?")[0] if is_web else pattern)
        found = store.glob(pattern, detail=True) if is_glob else {pattern: store.info(pattern)}
        for location, details in found.items():
            if details["type"] == "file" and not (is_web and location.endswith("/")):
                details = store.info(location) if is_web and is_glob else details
                yield RemoteFile(store, location, details), None
            elif "**" not in pattern:
                for own, details in store.find(location, detail=True).items():
                    details = store.info(own) if is_web else details
                    if not own.endswith("/"):
                        inside = PurePosixPath(own.removeprefix(location).lstrip("/"))
                        yield RemoteFile(store, own, details), inside


def _is_web(store: Any) -> bool:
    return "http" in store.protocol


class _Download(io.RawIOBase):
    """Asks for ever more at a time while it is read in order, so that a glance stays cheap."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._name = file, str(file)
        self._stream: Any = None
        self._position, self._start, self._ahead = 0, 0, b""
        # Not every web server takes ranges, so its answer is read as it comes, until a seek.
        self._in_one_piece = _is_web(file.store)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if not 0 <= self._position - self._start < len(self._ahead):
            self._fetch(len(buffer))
        piece = memoryview(self._ahead)[self._position - self._start :][: len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _fetch(self, wanted: int) -> None:
        file, goes_on = self._file, self._position == self._start + len(self._ahead)
        size = max(wanted, _FIRST_REQUEST, min(2 * len(self._ahead) * goes_on, _LARGEST_REQUEST))
        if self._in_one_piece and not goes_on:
            self._in_one_piece = False
            self._let_go()
        with _requesting(self._name):
            if self._stream is None:
                way = {"block_size": 0} if self._in_one_piece else {"cache_type": "none"}
                self._stream = file.store.open(file.location, "rb", **way)
            if not self._in_one_piece:
                self._stream.seek(self._position)
            self._start, self._ahead = self._position, self._stream.read(size)
        if not self._ahead and self._position < file.size:
            raise InputError(f"{self._name} broke off after {self._position:,} bytes. Try again.")

    def _let_go(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def close(self) -> None:
        self._let_go()
        super().close()


@contextlib.contextmanager
def _requesting(name: str) -> Iterator[None]:
    """Each store's library has errors of its own, and their words may repeat a secret."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{name} {_problem(name, error)}.") from None


def _problem(name: str, error: BaseException) -> str:
    scheme, cause = name.partition(":")[0], error.__cause__ or error
    kind, status = type(cause).__name__, getattr(cause, "status", getattr(cause, "code", None))
    if isinstance(error, ImportError):
        extra = _EXTRAS.get(scheme)
        remedy = f"Install tfctr's extra [{extra}]" if extra else str(error).rstrip(".")
        return f"needs a library that is not installed. {remedy}"
    if "Protocol not known" in str(error):
        return f"has the scheme {scheme!r}, which fsspec doesn't know. Check the URL"
    if isinstance(error, PermissionError) or status in (401, 403) or "Credential" in kind:
        return "cannot be read: the request was denied. Check the credentials"
    if isinstance(error, FileNotFoundError) and (status == 404 or "Client" not in kind):
        return "does not exist. Check the URL"
    if "range request" in str(error) or "Cannot seek" in str(error):
        return "must be read in ranges, which its server doesn't offer. Download it first"
    return f"cannot be reached, or its download broke off ({kind}). Check the URL, and try again"

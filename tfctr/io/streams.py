"""Opens plain and compressed files, and reads text from them in whole lines."""

import contextlib
import io
import lzma
import zipfile
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from tfctr.errors import InputError
from tfctr.io.part import MAX_ROW_CHARACTERS, batch_rows
from tfctr.io.paths import split_suffixes
from tfctr.io.remote import Location

_HEAD_CHARACTERS = 2**16
_BLOCK_CHARACTERS = 2**24
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException)


@contextlib.contextmanager
def reading(path: Location) -> Iterator[None]:
    """Reports a file that cannot be opened, or whose bytes are damaged."""
    try:
        yield
    except PermissionError:
        raise InputError(f"{path} cannot be read: permission denied.") from None
    except (*_DAMAGE, UnicodeError) as error:
        raise damaged(path, str(error)) from None


def damaged(path: Location, reason: str) -> InputError:
    reason = reason.strip().partition("\n")[0].rstrip(".")
    return InputError(
        f"{path} is truncated, damaged or not what its name says ({reason}). "
        "Copy or export it again."
    )


def first_bytes(path: Location, count: int) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(count)


def first_text(path: Location, encoding: str, lines: int = 1) -> str:
    """The start of a file: at least this many lines, unless they are too few or too long."""
    text = ""
    with contextlib.closing(_blocks(path, encoding, _HEAD_CHARACTERS)) as blocks:
        for block in blocks:
            text += block
            if text.count("\n") >= lines or len(text) > MAX_ROW_CHARACTERS:
                break
    if not text.strip():
        raise InputError(f"{path} is empty. Check how it was written.")
    if "\0" in text.partition("\n")[0]:
        raise InputError(f"{path} is not {encoding} text. Give its --encoding or its --format.")
    return text


def text_blocks(path: Location, encoding: str, columns: int = 1) -> Iterator[str]:
    """A file's text in blocks of about a batch, each ending in a line feed."""
    head = first_text(path, encoding)
    size = len(head) * batch_rows(columns) // head.count("\n")
    # Few columns that fill a whole block are long lists, which swell when they are split.
    return _blocks(path, encoding, min(size, max(columns, 4) * 2**20, _BLOCK_CHARACTERS))


def _blocks(path: Location, encoding: str, size: int) -> Generator[str]:
    with open_bytes(path) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding)
            block = text.read(size).removeprefix("\ufeff")
            while block:
                rest = text.readline(MAX_ROW_CHARACTERS)
                if len(rest) == MAX_ROW_CHARACTERS:
                    raise InputError(
                        f"{path} has a line of over {MAX_ROW_CHARACTERS:,} characters, which is "
                        "the limit. Write one row on each line."
                    )
                block += rest
                yield block if block.endswith("\n") else block + "\n"
                block = text.read(size)
        except LookupError:
            raise InputError(
                f"Unknown --encoding {encoding!r}. Usual ones are utf-8, gbk, cp1252 and utf-16."
            ) from None
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f" (at {error.object[max(error.start - 20, 0) : error.end + 10]!r})"
            raise InputError(
                f"{path} is not {encoding} text{near}. "
                "Give its encoding with --encoding, such as gbk, cp1252 or utf-16."
            ) from None


@contextlib.contextmanager
def open_bytes(path: Location) -> Iterator[IO[bytes]]:
    _, compression = split_suffixes(path)
    with reading(path), contextlib.ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(path.open("rb"))
        if compression == "zip":
            stream = _only_member(path, stack.enter_context(zipfile.ZipFile(stream)))
        elif compression == "xz":
            stream = stack.enter_context(lzma.open(stream))
        elif compression:
            stream = pa.CompressedInputStream(stream, compression)
        yield stack.enter_context(stream)


def _only_member(path: Location, archive: zipfile.ZipFile) -> IO[bytes]:
    names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in names if not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names)} files, not one. Unpack it first.")
    try:
        return archive.open(names[0])
    except RuntimeError as error:
        raise InputError(f"{path} cannot be opened ({error}). Unpack it first.") from None

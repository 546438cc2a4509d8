"""Finds the files that a user named, and what their names say about them."""

import glob
import os
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path, PurePath

from tfctr.errors import InputError
from tfctr.io.remote import Location, list_url
from tfctr.locations import is_url, local_path, without_secrets

FORMAT_SUFFIXES = {
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".libffm", ".ffm"], "libffm"),
    **dict.fromkeys([".libsvm", ".svm", ".libfm"], "libsvm"),
    **dict.fromkeys([".tfrecord", ".tfrecords", ".tfrec"], "tfrecord"),
    ".arff": "arff",
    ".vw": "vw",
}
_COMPRESSION_SUFFIXES = {f".{name}": name for name in ("gzip", "bz2", "zstd", "lz4", "xz", "zip")}
_COMPRESSION_SUFFIXES |= {".gz": "gzip", ".zst": "zstd"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def split_suffixes(path: Location) -> tuple[str, str]:
    """The suffix that names a file's format, and its compression. Either may be `""`."""
    name = PurePath(path.name)
    compression = _COMPRESSION_SUFFIXES.get(name.suffix.lower(), "")
    return PurePath(name.stem if compression else name).suffix.lower(), compression


def find_files(source: str) -> Iterator[tuple[Location, dict[str, str] | None]]:
    """Each file in order and, if it was found in a folder, the `key=value` folders above it."""
    source = re.sub("^file://", "", source)
    if is_url(source):
        yield from _remote_files(source)
        return
    for path in _expand(source):
        if path.is_dir():
            yield from ((file, _partition(file.relative_to(path))) for file in _walk(path))
        elif path.is_file():
            yield path, None
        else:
            raise InputError(
                f"{path} is not a regular file, and a log is read more than once. "
                "Save it to a file first."
            )


def _remote_files(url: str) -> Iterator[tuple[Location, dict[str, str] | None]]:
    name, listed = (
        without_secrets(url),
        sorted(list_url(url), key=lambda own: _natural_order(own[0])),
    )
    found = []
    for file, inside in listed:
        if inside and "_delta_log" in inside.parts:
            raise _delta_table(name)
        if str(file) == name or _holds_data(inside or PurePath(file.name)):
            found.append((file, _partition(inside) if inside else None))
    if not found:
        raise InputError(f"{name} matches no data file. Check the URL.")
    yield from found


def _expand(source: str) -> list[Path]:
    path = local_path(source)
    if source and os.path.exists(path):  # noqa: PTH110 (Path's raises for an overlong name)
        return [path]
    found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if "**" in source:
        found = [file for file in found if not file.is_dir()]
    found = [file for file in found if source and not _is_bookkeeping(file.name)]
    if not found:
        problem = "matches no file" if re.search(r"[*?[]", source) else "does not exist"
        raise InputError(f"{source or repr(source)} {problem}. Check the path.")
    return sorted(found, key=_natural_order)


def _walk(folder: Path) -> list[Path]:
    files = []
    for parent, folders, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        if "_delta_log" in folders:
            raise _delta_table(parent)
        folders[:] = [name for name in folders if not _is_bookkeeping(name)]
        files += [Path(parent, name) for name in names if _holds_data(PurePath(name))]
    if not files:
        raise InputError(f"{folder} holds no data files. Check the path.")
    return sorted(files, key=_natural_order)


def _holds_data(inside: PurePath) -> bool:
    is_note = inside.name.upper().startswith(("README", "LICENSE"))
    return not (is_note or any(map(_is_bookkeeping, inside.parts)))


def _delta_table(name: str) -> InputError:
    return InputError(
        f"{name} is a Delta table, whose files include deleted rows. Export it as plain Parquet."
    )


def _refuse_unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}.")


def _is_bookkeeping(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _natural_order(path: Location) -> list[str | int]:
    """Puts day_2 before day_10."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def _partition(path: PurePath) -> dict[str, str]:
    pairs = [folder.split("=", 1) for folder in path.parent.parts if "=" in folder[1:]]
    return {
        key: "" if value == _NULL_PARTITION else urllib.parse.unquote(value).strip()
        for key, value in pairs
    }

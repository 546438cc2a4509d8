"""Tells the URLs that a user names from local paths, and keeps their secrets out of sight."""

import contextlib
import os
import re
from pathlib import Path

from tfctr.errors import InputError

# `Path` collapses gs://b to gs:/b. One letter before a colon is a Windows drive.
_URL = re.compile(r"([a-z][a-z0-9+.-]*)://|^([a-z][a-z0-9+.-]+):[/\\]", re.IGNORECASE)
# A key may hold a slash, but what follows a colon may also be a port.
_LOGIN = re.compile(r"(?<=://)[^/:@]*:(?!:|\d+/)[^@]*@(?:[^/@]*@)*|(?:(?<=p://)|(?<=ps://))[^/]*@")
_QUERY = re.compile(r"\?[^/]*=.*?(?=::|$)|(?<=\w)\?[^/.*]+$", re.DOTALL)


def is_url(location: object) -> bool:
    return isinstance(location, str) and bool(re.match(r"[A-Za-z][\w+.:-]+://", location))


def without_secrets(location: str | os.PathLike[str]) -> str:
    """The path, or the URL less its password and its query, which may hold a signature."""
    text = os.fspath(location)
    return _LOGIN.sub("", _QUERY.sub("", text)) if is_url(text) else text


def local_path(location: str | os.PathLike[str]) -> Path:
    """The path with `~` expanded. A URL is refused by its scheme, as the rest may hold a secret."""
    if url := _URL.search(os.fspath(location)):
        raise InputError(
            f"{url[1] or url[2]}://... is a URL, and tfctr takes those only for logs and tables. "
            "Mount it, or give a local path and copy the files."
        )
    return Path(os.path.expanduser(location))  # noqa: PTH111 (Path's raises for an unknown user)


def remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()

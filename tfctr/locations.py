"""Turns what a user names as a file or folder into a local path."""

import contextlib
import os
import re
from pathlib import Path

from tfctr.errors import InputError

# `Path` collapses gs://b to gs:/b. One letter before a colon is a Windows drive.
_URL = re.compile(r"([a-z][a-z0-9+.-]*)://|^([a-z][a-z0-9+.-]+):[/\\]", re.IGNORECASE)


def local_path(location: str | os.PathLike[str]) -> Path:
    """The path with `~` expanded. A URL is refused by its scheme, as the rest may hold a secret."""
    if url := _URL.search(os.fspath(location)):
        raise InputError(
            f"{url[1] or url[2]}://... is a URL, and tfctr reads and writes only local files. "
            "Mount it, or give a local path and copy the files."
        )
    return Path(os.path.expanduser(location))  # noqa: PTH111 (Path's raises for an unknown user)


def remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()

"""Tells what tfctr wrote in a model folder from what a user put there."""

import json
from fnmatch import fnmatchcase
from pathlib import Path

from tfctr.locations import remove_if_empty

EXPORT_FILES = (
    *("saved_model.pb", "fingerprint.pb", "assets", "assets.extra", "assets.extra/columns.json"),
    *("assets.extra/tf_serving_warmup_requests", "variables", "variables/variables.index"),
    *("variables/variables.data-?????-of-?????", "variables/variables_temp*"),
)
_STATE_FILES = (
    *("state/model.keras", "state/facts.json", "state/fields.json", "state/held_out.parquet"),
    *("state/names.parquet", "state/seen.npz", "state/vocabularies.npz"),
)
# Pruning leaves behind whatever is not listed here.
RUN_FILES = (
    *("config.toml", "metrics.json", "report.html", "withdrawn", "state", *_STATE_FILES),
    *("export", *(f"export/{name}" for name in EXPORT_FILES)),
)


def numbers_in(folder: Path) -> list[int]:
    """The subfolders that are named as tfctr would name them."""
    names = [child.name for child in folder.glob("*") if child.is_dir()]
    return sorted(int(n) for n in names if n.isascii() and n.isdigit() and n == str(int(n)))


def is_export(folder: Path) -> bool:
    return (folder / "assets.extra" / "columns.json").exists()


def is_run(folder: Path, last_run: int) -> bool:
    """Whether tfctr made this numbered folder, however damaged. A renamed copy is the user's."""
    number = int(folder.name)
    try:
        metrics = json.loads((folder / "metrics.json").read_bytes())
        return metrics["version"] == number and ("phases" in metrics or _holds_state(folder))
    except OSError, ValueError, KeyError, TypeError:
        return number <= last_run and (_holds_state(folder) or is_export(folder / "export"))


def _holds_state(folder: Path) -> bool:
    # A user's folder may hold a file of any one of these names, so one alone proves nothing.
    return sum((folder / name).exists() for name in _STATE_FILES) > 1


def holds_only(folder: Path, names: tuple[str, ...]) -> bool:
    return all(_is_listed(path, folder, names) for path in folder.rglob("*"))


def remove_listed(folder: Path, names: tuple[str, ...]) -> None:
    """Deletes the files with these names, and the folders that this leaves empty."""
    listed = [path for path in folder.rglob("*") if _is_listed(path, folder, names)]
    for path in [*sorted(listed, reverse=True), folder]:
        if path.is_dir():
            remove_if_empty(path)
        else:
            path.unlink(missing_ok=True)


def _is_listed(path: Path, folder: Path, names: tuple[str, ...]) -> bool:
    return any(fnmatchcase(path.relative_to(folder).as_posix(), name) for name in names)

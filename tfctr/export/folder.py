"""The model folder: numbered runs, of which the published ones stand under serving/."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfctr.errors import InputError

FORMAT_VERSION = 1


class ModelFolder:
    """Every change is one rename, made under a lock, so a server never sees half a version.

    tfctr.json      the format's version, and the last number given to a run
    serving/N/      a published SavedModel
    runs/N/         settings, metrics, report and training state
    runs/N/export/  the SavedModel of a run that was refused or rolled back
    checkpoint/     an unfinished run
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoint = self.path / "checkpoint"
        self._marker = self.path / "tfctr.json"
        self._staging = self.path / ".staging"
        self._lock = filelock.FileLock(self.path / ".lock", timeout=0)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Name a model folder.")
        if (found := self._read_marker()["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {found}, but this tfctr reads up to "
                f"{FORMAT_VERSION}. Upgrade tfctr."
            )

    def published(self) -> list[int]:
        return _numbers(self.path / "serving")

    def runs(self) -> list[int]:
        return _numbers(self.path / "runs")

    def run_path(self, version: int) -> Path:
        return self.path / "runs" / str(version)

    def serving_path(self, version: int) -> Path:
        return self.path / "serving" / str(version)

    def find(self, version: int | None = None) -> int:
        """This run's number if it exists; by default, the newest published one."""
        if version is None and not self.published():
            raise InputError(
                f"{self.path} has no published model. Name the folder that `tfctr-train --out` "
                "wrote, which holds serving/ and runs/."
            )
        version = self.published()[-1] if version is None else version
        if version not in self.runs():
            known = ", ".join(map(str, self.runs())) or "none"
            raise InputError(f"{self.path} has no run {version}. Its runs: {known}.")
        return version

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from changing the folder. It can be nested."""
        is_new = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is writing to {self.path}. Wait for it, or use another folder."
            ) from None
        except OSError as error:
            raise InputError(f"Can't write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            if is_new and [child.name for child in self.path.iterdir()] == [".lock"]:
                shutil.rmtree(self.path, ignore_errors=True)
            self._lock.release()

    @contextlib.contextmanager
    def new_run(self) -> Iterator[tuple[int, Path]]:
        """A new number, and a place to write that run. It appears under runs/ when whole."""
        with self.locked(), self._emptied_staging() as staging:
            version = max([self._read_marker()["last_run"], *self.runs(), *self.published()]) + 1
            (staging / "run").mkdir()
            yield version, staging / "run"
            marker = {"format_version": FORMAT_VERSION, "last_run": version}
            (staging / "marker").write_text(json.dumps(marker))
            _flush(staging)
            (staging / "marker").replace(self._marker)
            _move(staging / "run", self.run_path(version))

    def publish(self, version: int) -> None:
        with self.locked():
            if version in self.published():
                raise InputError(f"Run {version} is published already.")
            _move(self.run_path(version) / "export", self.serving_path(version))

    def roll_back(self) -> tuple[int, int]:
        """Takes the newest version out of serving/. Returns it, and the one served now."""
        self.find()
        with self.locked():
            *older, newest = self.published()
            if not older:
                raise InputError(f"Version {newest} is the only one published in {self.path}.")
            _move(self.serving_path(newest), self.run_path(newest) / "export")
            return newest, older[-1]

    def prune(self, keep: int) -> list[int]:
        """Deletes every run older than the newest `keep` published ones. Returns their numbers."""
        self.find()
        if keep < 1:
            raise InputError(f"At least one version must stay, not {keep}.")
        with self.locked(), self._emptied_staging() as staging:
            oldest_kept = self.published()[-keep:][0]
            doomed = sorted(v for v in {*self.runs(), *self.published()} if v < oldest_kept)
            for version in doomed:
                for path in self.serving_path(version), self.run_path(version):
                    if path.exists():
                        path.rename(staging / f"{path.parent.name}-{version}")
            return doomed

    @contextlib.contextmanager
    def _emptied_staging(self) -> Iterator[Path]:
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir()
        try:
            yield self._staging
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _read_marker(self) -> dict[str, int]:
        if not self._marker.exists():
            return {"format_version": FORMAT_VERSION, "last_run": 0}
        with reading(self._marker):
            marker = json.loads(self._marker.read_bytes())
            return {"last_run": 0} | marker | {"format_version": int(marker["format_version"])}


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a damaged or missing stored file raises into one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:300]
        raise InputError(
            f"Can't open {path}: {cause}. Restore it, or choose another run with --version."
        ) from error


def _numbers(folder: Path) -> list[int]:
    names = [child.name for child in folder.iterdir()] if folder.is_dir() else []
    return sorted(int(name) for name in names if name.isascii() and name.isdigit())


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _flush(folder: Path) -> None:
    """Puts the files on the disk, so that a power cut can't leave a renamed but empty version."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())

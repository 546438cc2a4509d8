"""The model folder: numbered runs, of which the published ones stand under serving/."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfctr.errors import InputError
from tfctr.locations import local_path, remove_if_empty
from tfctr.migrations import FORMAT_VERSION, require_known
from tfctr.release import ownership
from tfctr.release.ownership import EXPORT_FILES, RUN_FILES


class ModelFolder:
    """Every change is one rename, made under a lock, so a server never sees half a version.

    tfctr.json      the format's version, and the last number given to a run
    serving/N/      a published SavedModel
    runs/N/         settings, metrics, report and training state
    runs/N/export/  the SavedModel of a run that was refused or rolled back
    checkpoint/     an unfinished run

    Whatever else it holds is the user's, even in these folders, and is never counted or deleted.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path)
        self.checkpoint = self.path / "checkpoint"
        self._marker = self.path / "tfctr.json"
        self._staging = self.path / ".tfctr-staging"
        self._just_written: int | None = None
        self._lock = filelock.FileLock(self.path / ".lock", timeout=0)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Name a model folder.")
        require_known(self._read_marker()["format_version"], self.path)

    def published(self) -> list[int]:
        runs = self.runs()
        last_run = max([self._read_marker()["last_run"], *runs])
        # An export that is too damaged to recognise is known by the run that it has left.
        exported = {run for run in runs if not (self.run_path(run) / "export").exists()}
        return [
            number
            for number in ownership.numbers_in(self.path / "serving")
            if number in exported
            or (number <= last_run and ownership.is_export(self.serving_path(number)))
        ]

    def runs(self) -> list[int]:
        last_run = self._read_marker()["last_run"]
        numbers = ownership.numbers_in(self.path / "runs")
        return [number for number in numbers if ownership.is_run(self.run_path(number), last_run)]

    def run_path(self, version: int) -> Path:
        return self.path / "runs" / str(version)

    def serving_path(self, version: int) -> Path:
        return self.path / "serving" / str(version)

    def find(self, version: int | None = None) -> int:
        """This run's number if it exists; by default, the newest published one."""
        number = self._require_published()[-1] if version is None else version
        if number not in self.runs():
            known = ", ".join(map(str, self.runs())) or "none"
            remedy = " Restore it, or withdraw that version with --rollback." * (version is None)
            raise InputError(f"{self.path} has no run {number}. Its runs: {known}.{remedy}")
        return number

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from changing the folder. It can be nested."""
        is_new, is_outermost = not self.path.exists(), not self._lock.is_locked
        try:
            if is_outermost and not is_new:
                self._refuse_if_unrelated()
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
                with contextlib.suppress(OSError):
                    (self.path / ".lock").unlink()
                    self.path.rmdir()
            if is_outermost:
                self._just_written = None
            self._lock.release()

    @contextlib.contextmanager
    def new_run(self) -> Iterator[tuple[int, Path]]:
        """A new number, and a place to write that run. It appears under runs/ when whole."""
        with self.locked(), self._emptied_staging() as staging:
            version = max([self._read_marker()["last_run"], *self.runs(), *self.published()]) + 1
            while any(map(os.path.lexists, [self.run_path(version), self.serving_path(version)])):
                version += 1
            (staging / "run").mkdir()
            yield version, staging / "run"
            marker = {"format_version": FORMAT_VERSION, "last_run": version}
            (staging / "marker").write_text(json.dumps(marker))
            _flush(staging)
            (staging / "marker").replace(self._marker)
            _move(staging / "run", self.run_path(version))
            self._just_written = version

    def was_withdrawn(self, version: int) -> bool:
        return (self.run_path(version) / "withdrawn").exists()

    def publish(self, version: int) -> None:
        with self.locked():
            if version in self.published():
                raise InputError(f"Run {version} is published already.")
            export, target = self.run_path(version) / "export", self.serving_path(version)
            if os.path.lexists(target):
                raise InputError(f"tfctr didn't write {target}. Move it away to publish this run.")
            if version != self._just_written:
                _require_whole(export, "Restore it, or publish another run.")
            _move(export, target)
            (self.run_path(version) / "withdrawn").unlink(missing_ok=True)
            remove_if_empty(self.run_path(version))
            self._warn_of_strangers()

    def roll_back(self) -> tuple[int, int]:
        """Takes the newest version out of serving/. Returns it, and the one served now."""
        self._require_published()
        with self.locked():
            *older, newest = self.published()
            if not older:
                raise InputError(f"Version {newest} is the only one published in {self.path}.")
            remedy = "Restore it, or move it out of serving/ to go back further."
            _require_whole(self.serving_path(older[-1]), remedy)
            self.run_path(newest).mkdir(parents=True, exist_ok=True)
            (self.run_path(newest) / "withdrawn").touch()
            _move(self.serving_path(newest), self.run_path(newest) / "export")
            self._warn_of_strangers()
            return newest, older[-1]

    def prune(self, keep: int) -> list[int]:
        """Deletes every run older than the newest `keep` published ones. Returns their numbers."""
        self.find()
        if keep < 1:
            raise InputError(f"At least one version must stay, not {keep}.")
        with self.locked(), self._emptied_staging() as staging:
            runs, published = self.runs(), self.published()
            doomed = sorted(v for v in {*runs, *published} if v < published[-keep:][0])
            for version in doomed:
                if version in published:
                    _discard(self.serving_path(version), EXPORT_FILES, staging)
                if version in runs:
                    _discard(self.run_path(version), RUN_FILES, staging)
            return doomed

    def _require_published(self) -> list[int]:
        if not (published := self.published()):
            raise InputError(
                f"{self.path} has no published model. Name the folder that `tfctr-train --out` "
                "wrote, which holds serving/ and runs/."
            )
        return published

    def _refuse_if_unrelated(self) -> None:
        """A folder without runs may hold anything but another program's use of tfctr's names."""
        if self._marker.exists() or self.runs():
            return
        path, lock = self.path, self.path / ".lock"
        taken = [*path.glob("runs/[!.]*"), *path.glob("serving/[!.]*")]
        taken += [p for p in (path / "runs", path / "serving", self.checkpoint) if p.is_file()]
        # Taking the lock would empty it.
        taken += [lock] if lock.exists() and lock.stat().st_size else []
        if taken:
            raise InputError(
                f"{path} is not a model folder: tfctr didn't write its "
                f"{min(taken).relative_to(path)}. Name a new or empty folder."
            )

    def _warn_of_strangers(self) -> None:
        newest = self.published()[-1]
        for path in sorted((self.path / "serving").iterdir()):
            if path.name.isascii() and path.name.isdigit() and int(path.name) > newest:
                print(
                    f"tfctr didn't write {path}, but a server takes the highest number there, and "
                    f"would try it in place of version {newest}. Move it out of serving/.",
                    file=sys.stderr,
                )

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


def _require_whole(export: Path, remedy: str) -> None:
    from tfctr.release.damage import damaged_file

    if name := damaged_file(export):
        raise InputError(
            f"{export} can't be served, as its {name} is damaged or missing. "
            f"Nothing was changed. {remedy}"
        )


def _discard(folder: Path, own_files: tuple[str, ...], staging: Path) -> None:
    """By one rename, unless the user has put files there, which stay."""
    if folder.is_symlink() or ownership.holds_only(folder, own_files):
        folder.rename(staging / f"{folder.parent.name}-{folder.name}")
    else:
        ownership.remove_listed(folder, own_files)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _flush(folder: Path) -> None:
    """Puts the files on the disk, so that a power cut can't leave a renamed but empty version."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())

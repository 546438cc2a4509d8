"""Which of the files that a run is given it learns from."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from tfctr.dataset.history import History
from tfctr.dataset.spool import Spool
from tfctr.errors import InputError
from tfctr.io.files import LogFile, list_files
from tfctr.io.shares import digest_together
from tfctr.team import ALONE, Team

_NAMED_FILES = 3
_RELEARN = "Give --relearn to learn it all the same."


class NothingNewError(InputError):
    """Every source was learned already, or withdrawn."""


class Intake:
    """Passes over sources that repeat, were learned, or are known to be bad.

    Attributes:
        notes: What was passed over, and why, for the run's summary.
    """

    def __init__(
        self, learned: Collection[str] = (), history: History | None = None, team: Team = ALONE
    ) -> None:
        self._learned, self._history, self._team = set(learned), history or History(), team
        self.notes: list[str] = []

    def files(self, data: Any, valid: Any = None) -> list[LogFile] | None:
        """The files to train on; None for a table."""
        given = list_files(data)
        if given is None:
            return None
        digest_together(given, self._learned, self._team)
        files = [file for file in given if not (self._learned and file.is_among(self._learned))]
        if passed := len(given) - len(files):
            self.notes.append(f"Passing over {passed:,} of {len(given):,} files, learned already.")
        withdrawn = [file for file in files if file.is_among(self._history.withdrawn)]
        if len(withdrawn) == len(files):
            raise _nothing_new(_names(withdrawn))
        files = self._without(files, withdrawn, f"which a rollback withdrew. {_RELEARN}")
        refused = [file for file in files if file.is_among(self._history.refused)]
        files = self._without(files, refused, f"which the gate refused. {_RELEARN}")
        if valid is not None:
            validating = {file.digests[-1] for file in list_files(valid) or ()}
            held = [file for file in files if file.is_among(validating)]
            files = self._without(files, held, "which validates.")
        return files

    def once_each(self, files: list[LogFile]) -> list[LogFile]:
        first = {(file.digests[-1], str(file.partition or "")): file for file in reversed(files)}
        kept = set(first.values())
        repeated = [file for file in files if file not in kept]
        return self._without(files, repeated, "whose rows were read already.")

    def readable[Read](self, files: list[LogFile], read: Callable[[list[LogFile]], Read]) -> Read:
        """Reads the files, less any that are broken, which would otherwise stop every later run."""
        try:
            return read(self.once_each(files))
        except InputError:
            if len(files) == 1:
                raise
            faults = {file: fault for file in files if (fault := _fault(read, file))}
            if len(faults) in (0, len(files)):
                raise
        self.notes += [f"Passing over {file.path}: {fault}" for file, fault in faults.items()]
        return read(self.once_each([file for file in files if file not in faults]))

    def check_table(self, spool: Spool) -> None:
        """A table's digest is known only once it has been read."""
        digest = spool.digests[0]
        if digest in self._learned or digest in self._history.withdrawn:
            raise _nothing_new("this table" * (digest not in self._learned))

    def _without(self, files: list[LogFile], passed: list[LogFile], why: str) -> list[LogFile]:
        """The other files, if there are any."""
        if len(passed) in (0, len(files)):
            return files
        self.notes.append(f"Passing over {_names(passed)}, {why}")
        left_out = set(passed)
        return [file for file in files if file not in left_out]


def _nothing_new(withdrawn: str) -> NothingNewError:
    if withdrawn:
        return NothingNewError(f"A rollback withdrew {withdrawn}. {_RELEARN}")
    return NothingNewError("The model has learned these rows already.")


def _fault(read: Callable[[list[LogFile]], Any], file: LogFile) -> InputError | None:
    try:
        read([file])
    except InputError as error:
        return error
    return None


def _names(files: Sequence[LogFile]) -> str:
    more = f" and {len(files) - _NAMED_FILES:,} more" * (len(files) > _NAMED_FILES)
    return ", ".join(str(file.path) for file in files[:_NAMED_FILES]) + more

"""Divides a log's files among workers. Each gets a stretch of about as many bytes, in order."""

from collections.abc import Callable, Container, Sequence

import numpy as np

from tfctr.io.files import LogFile
from tfctr.io.part import Part, PartElsewhere, Span, holds_middle
from tfctr.io.paths import FORMAT_SUFFIXES, split_suffixes
from tfctr.io.remote import size_of
from tfctr.team import ALONE, Team


def digest_together(files: Sequence[LogFile], learned: Container[str], team: Team) -> None:
    """Saves each worker from reading the others' files to learn their digests."""
    if team.workers == 1:
        return
    team.require_same([(file.path.name, size_of(file.path)) for file in files], "files")
    own = [at for at, span in enumerate(_spans(files, team)) if holds_middle(span)]
    for at in own:
        files[at].is_among(learned)
    for theirs in team.gather({at: files[at].known_digests for at in own}):
        for at, digests in theirs.items():
            files[at].adopt(digests)


def open_shares(
    files: Sequence[LogFile], open_part: Callable[[LogFile], Part], team: Team
) -> tuple[list[Part], Team]:
    """A part for each file, of which this worker reads its share, and who shares them.

    Where one worker would get all rows, each reads them all, so that they can share the steps.
    """
    if team.workers == 1:
        return list(map(open_part, files)), ALONE
    own: dict[int, Part] = {}

    def open_own() -> tuple[bool, dict[int, Part]]:
        has_rows = False
        for at, (file, span) in enumerate(zip(files, _spans(files, team), strict=True)):
            may_split = FORMAT_SUFFIXES.get(split_suffixes(file.path)[0]) == "parquet"
            if holds_middle(span) or (may_split and span[0] < 1 and span[1] > 0):
                own[at] = open_part(file)
                has_rows |= own[at].keep_share(span)
        return has_rows, {at: PartElsewhere(part) for at, part in own.items()}

    have_rows, described = zip(*team.each(open_own), strict=True)
    if sum(have_rows) < 2:
        return open_shares(files, open_part, ALONE)
    parts = {at: part for theirs in (*described, own) for at, part in theirs.items()}
    return [parts[at] for at in range(len(files))], team


def _spans(files: Sequence[LogFile], team: Team) -> list[Span]:
    sizes = np.array([size_of(file.path) + 1 for file in files])
    bounds = sizes.sum() * np.array([team.worker, team.worker + 1]) / team.workers
    starts = np.cumsum(sizes) - sizes
    return [(start, stop) for start, stop in (bounds - starts[:, None]) / sizes[:, None]]

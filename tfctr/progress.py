"""Messages and progress bars, on stderr."""

import sys

from tqdm import tqdm


class Progress:
    """Says nothing unless verbose. Bars show on terminals only, so logs get whole lines."""

    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose

    def say(self, message: str) -> None:
        if self.verbose:
            tqdm.write(message, file=sys.stderr)

    def bar(self, description: str, total_rows: int | None = None) -> tqdm:
        return tqdm(
            desc=description,
            total=total_rows,
            unit=" rows",
            unit_scale=True,
            leave=False,
            file=sys.stderr,
            disable=None if self.verbose else True,
        )

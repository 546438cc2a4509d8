"""What a client needs of a protocol."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from tfctr.errors import InputError

# For each input, its values in served form: all `str`, all numbers, or a float32 matrix.
Feeds = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Tls:
    """PEM files for an encrypted connection.

    Attributes:
        ca_file: The authorities to trust, in place of the default ones.
        cert_file: The client's certificate, for a server that asks for one.
        key_file: That certificate's private key.
    """

    ca_file: str | os.PathLike | None = None
    cert_file: str | os.PathLike | None = None
    key_file: str | os.PathLike | None = None

    def __post_init__(self) -> None:
        if (self.cert_file is None) != (self.key_file is None):
            raise InputError("cert_file and key_file must be given together")
        for name, path in vars(self).items():
            if path is not None and not Path(path).is_file():
                raise InputError(f"{name} must be a PEM file, got {os.fspath(path)!r}")


@dataclasses.dataclass(frozen=True)
class Target:
    """A model, at a version, at a label, or else at its newest version."""

    model: str
    version: int | None = None
    label: str | None = None


@dataclasses.dataclass(frozen=True)
class Metadata:
    """A served version. `signatures` gives each input's DataType name, such as `"DT_STRING"`.

    `descriptions` are the outputs of the signature that describes a tfctr export.
    """

    version: int
    signatures: dict[str, dict[str, str]]
    descriptions: tuple[str, ...] = ()


class Connection(Protocol):
    """Makes single attempts at calls. Any failure is a `ServingError`."""

    def __init__(self, address: str, tls: Tls | None, headers: Mapping[str, str]) -> None: ...

    def metadata(self, target: Target, timeout: float) -> Metadata: ...

    def predict(
        self, target: Target, signature: str, feeds: Feeds, outputs: tuple[str, ...], timeout: float
    ) -> list[Sequence]:
        """The values of these outputs, as numbers or `str`."""

    def close(self) -> None: ...

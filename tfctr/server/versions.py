"""Keeps the versions of one model that are loaded in step with its folder."""

import collections
import contextlib
import gc
import logging
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from tensorflow_serving.apis.get_model_status_pb2 import ModelVersionStatus
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig

from tfctr.allocator import release_freed_memory
from tfctr.client.protocol import ServingError
from tfctr.errors import InputError
from tfctr.server.limits import error_text
from tfctr.server.loaded_model import LoadedModel

logger = logging.getLogger(__name__)


class Versions:
    """Any thread may `use` a version or ask for `statuses`; one thread calls `refresh`."""

    def __init__(self, config: ModelConfig, max_batch_size: int | None) -> None:
        self._config = config
        self._max_batch_size = max_batch_size
        self._loaded: dict[int, LoadedModel] = {}
        self._statuses: dict[int, ModelVersionStatus] = {}
        self._broken: dict[int, str] = {}
        self._users: collections.Counter[LoadedModel] = collections.Counter()
        self._changed = threading.Condition()

    def start(self) -> None:
        """Loads the first versions. As on TF Serving, a broken one is fatal at start-up."""
        folders = self._wanted_folders()
        policy = self._config.model_version_policy
        if absent := sorted(set(policy.specific.versions) - folders.keys()):
            raise InputError(f"{self._config.base_path} has no version {absent[0]}")
        if not folders:
            raise InputError(
                f"{self._config.base_path} has no published version; tfctr-train --out makes one"
            )
        for version, folder in folders.items():
            if not self._load(folder):
                raise InputError(
                    f"{folder} cannot be served; roll it back, or choose another with --version: "
                    f"{self._broken[version]}"
                )

    def refresh(self) -> None:
        """Loads the versions that the policy now picks, and only then unloads the others."""
        folders = self._wanted_folders()
        self._broken = {version: why for version, why in self._broken.items() if version in folders}
        for version in sorted(folders.keys() - self._loaded.keys() - self._broken.keys()):
            if not self._load(folders[version]):
                logger.warning("%s cannot be served: %s", folders[version], self._broken[version])
                gc.collect()
                release_freed_memory()
        if not folders or folders.keys() & self._loaded.keys():
            for version in self._loaded.keys() - folders.keys():
                self._unload(version)

    @contextlib.contextmanager
    def use(self, spec: ModelSpec) -> Iterator[LoadedModel]:
        """The version that a request asks for. It stays loaded until the block ends."""
        with self._changed:
            model = self._find(spec)
            self._users[model] += 1
        try:
            yield model
        finally:
            with self._changed:
                self._users[model] -= 1
                self._changed.notify()

    def statuses(self, spec: ModelSpec) -> list[ModelVersionStatus]:
        """Every version seen so far, newest first, or the one asked for. Labels are ignored."""
        with self._changed:
            if not spec.HasField("version"):
                return [self._statuses[version] for version in sorted(self._statuses)[::-1]]
            if spec.version.value not in self._statuses:
                raise ServingError(f"{spec.name} has no version {spec.version.value}", "NOT_FOUND")
            return [self._statuses[spec.version.value]]

    def _find(self, spec: ModelSpec) -> LoadedModel:
        choice = spec.WhichOneof("version_choice")
        if choice is None:
            version = max(self._loaded, default=None)
        elif choice == "version":
            version = spec.version.value
        elif spec.version_label in self._config.version_labels:
            version = self._config.version_labels[spec.version_label]
        else:
            labels = sorted(self._config.version_labels)
            raise ServingError(f"{spec.name} has the labels {labels}, got {spec.version_label!r}")
        if version not in self._loaded:
            wanted = "any version" if version is None else f"version {version}"
            raise ServingError(f"{spec.name} is not serving {wanted}", "NOT_FOUND")
        return self._loaded[version]

    def _wanted_folders(self) -> dict[int, Path]:
        children = Path(self._config.base_path).iterdir()
        found = {int(path.name): path for path in children if _is_version(path.name)}
        policy = self._config.model_version_policy
        if policy.HasField("specific"):
            wanted = sorted(found.keys() & set(policy.specific.versions))
        elif policy.HasField("all"):
            wanted = sorted(found)
        else:
            wanted = sorted(found)[-max(policy.latest.num_versions, 1) :]
        return {version: found[version] for version in wanted}

    def _load(self, folder: Path) -> bool:
        version = int(folder.name)
        self._set_state(version, "LOADING")
        try:
            model = LoadedModel(folder, self._max_batch_size)
        except Exception as error:  # A damaged export can raise nearly anything.
            self._broken[version] = " ".join(error_text(error).split())
            self._set_state(version, "END", self._broken[version])
            return False
        with self._changed:
            self._loaded[version] = model
            self._set_state(version, "AVAILABLE")
        logger.info("%s: version %d is ready", self._config.name, version)
        return True

    def _unload(self, version: int) -> None:
        with self._changed:
            model = self._loaded.pop(version)
            self._set_state(version, "UNLOADING")
            while self._users[model]:
                self._changed.wait()
            del self._users[model]
        model.close()
        del model
        gc.collect()  # A graph is full of cycles.
        release_freed_memory()
        self._set_state(version, "END")
        logger.info("%s: version %d is unloaded", self._config.name, version)

    def _set_state(self, version: int, state: str, failure: str | None = None) -> None:
        status = {} if failure is None else {"error_code": "UNKNOWN", "error_message": failure}
        with self._changed:
            self._statuses[version] = ModelVersionStatus(
                version=version, state=state, status=status
            )


def _is_version(name: str) -> bool:
    return re.fullmatch("[0-9]+", name) is not None and int(name) < 2**63

"""Which models to serve, as TF Serving's own configuration messages."""

from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig, ModelServerConfig

from tfctr.errors import InputError


def config_of_folder(folder: Path, name: str | None, version: int | None) -> ModelConfig:
    """Serves a model folder, or a folder of numbered versions such as its `serving/`."""
    folder = folder.resolve()
    base = folder / "serving" if (folder / "serving").is_dir() else folder
    owner = base.parent if base.name == "serving" else base
    config = ModelConfig(name=name or owner.name, base_path=str(base))
    if version is not None:
        config.model_version_policy.specific.versions.append(version)
    return config


def read_configs(path: Path, allow_labels: bool) -> list[ModelConfig]:
    """Reads a `--model_config_file`, refusing what TF Serving refuses at start-up."""
    try:
        parsed = text_format.Parse(path.read_text(encoding="utf-8"), ModelServerConfig())
    except (OSError, UnicodeDecodeError, text_format.ParseError) as error:
        raise InputError(f"{path} is not a model configuration: {error}") from None
    configs = list(parsed.model_config_list.config)
    names = [config.name for config in configs]
    if not names or "" in names or len(set(names)) < len(names):
        raise InputError(f"{path} must list models with distinct names, got {names}")
    for config in configs:
        place = f"{path}: model {config.name!r}"
        if config.model_platform != "tensorflow":
            raise InputError(f'{place} needs model_platform: "tensorflow"')
        if not Path(config.base_path).is_absolute() or not Path(config.base_path).is_dir():
            raise InputError(f"{place} needs a folder's absolute path, got {config.base_path!r}")
        if config.version_labels and not allow_labels:
            raise InputError(
                f"{place} has labels, which need --allow_version_labels_for_unavailable_models"
            )
    return configs

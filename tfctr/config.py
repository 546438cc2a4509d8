"""Every setting of a run. Names match the flags of `tfctr-train` and the keys of config.toml."""

import difflib
import importlib.resources
import os
import tomllib
from typing import Annotated, Any, Literal, Self

import msgspec
import tomli_w

from tfctr.errors import InputError
from tfctr.locations import local_path

ModelName = Literal["deepfm", "fnn", "fm", "lr", "wide-deep", "pnn", "dcnv2", "snn", "custom"]
NumericEncoding = Literal["cuts", "bucket", "smooth", "value", "dense"]
Activation = Literal["relu", "tanh", "sigmoid", "gelu", "silu", "elu", "selu"]
Pretraining = Literal["fm", "fm+rbm", "rbm", "dae", "none"]

Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
Size = Annotated[int, msgspec.Meta(ge=1, le=8192)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]
Span = Annotated[str, msgspec.Meta(pattern=r"^(?=.*[1-9])\d{1,6}(\.\d+)?[smhdw]$")]
Names = tuple[str, ...]
Width = Annotated[int, msgspec.Meta(ge=1, le=512)]
Layers = Annotated[tuple[Size, ...], msgspec.Meta(min_length=1, max_length=16)]

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
RECIPES = importlib.resources.files("tfctr") / "recipes"


class Member(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The settings in which one model of a blend differs from the run's."""

    embedding_dim: Width | None = None
    hidden: Layers | None = None
    learning_rate: Positive | None = None
    shrinkage: Amount | None = None
    l2: Amount | None = None


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """What a user asks for; see docs/reference.md. Build one with `Config().updated(...)`.

    Among the columns', model's and training's settings, None means "choose for me".
    """

    data: Names = ()
    valid: Names = ()
    test: Names = ()
    join: Names = ()
    format: str | None = None
    encoding: str = "utf-8"
    label: str | Annotated[Names, msgspec.Meta(min_length=1, max_length=16)] = "label"
    impressions: str | None = None
    time: str | None = None
    refresh_every: Span = "1d"
    weight: str | None = None
    group: str | None = None
    position: str | None = None
    negative_rate: Share = 1.0
    presampled_negatives: Share = 1.0
    validation_share: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.1
    validation_rows: Count = 200_000

    categorical: Names = ()
    numeric: Names = ()
    text: Names = ()
    words: Names = ()
    vector: Names = ()
    sequence: dict[str, str] = {}
    ignore: Names = ()
    add: Names = ()
    multi: dict[str, Annotated[str, msgspec.Meta(min_length=1)]] = {}
    hash: dict[str, Annotated[int, msgspec.Meta(ge=1, le=10**8)]] = {}
    cross: tuple[tuple[str, str], ...] | None = None
    rates: tuple[Annotated[Names, msgspec.Meta(min_length=1, max_length=2)], ...] | None = None
    min_count: Count | None = None
    max_ids: Count = 10_000_000
    max_tokens: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 50
    numeric_encoding: NumericEncoding | None = None
    buckets: Annotated[int, msgspec.Meta(ge=2, le=4096)] | None = None
    day_field: bool | None = None

    model: ModelName = "deepfm"
    pretrain: Pretraining | None = None
    embedding_dim: Width | None = None
    hidden: Layers | None = None
    activation: Activation | None = None
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] | None = None
    batch_norm: bool | None = None
    l2: Amount | None = None
    fm_l2: Amount | None = None
    shrinkage: Amount | None = None
    members: Annotated[tuple[Member, ...], msgspec.Meta(max_length=16)] | None = None
    init_scale: Positive = 0.01
    bfloat16: bool = True

    search: bool = True
    search_rows: Annotated[int, msgspec.Meta(ge=1000)] = 250_000
    epochs: Count | None = None
    fm_epochs: Count | None = None
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=2**20)] | None = None
    learning_rate: Positive | None = None
    fm_learning_rate: Positive | None = None
    validations_per_epoch: Annotated[int, msgspec.Meta(ge=1, le=1000)] | None = None
    patience: Count | None = None
    rate_cut: Share | None = None
    averaging: Amount | None = None
    monitor: Literal["log_loss", "auc"] = "log_loss"
    calibrate: bool = True
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    evict_after: Count = 30
    relearn: bool = False

    cache_dir: str | None = None
    checkpoint_seconds: Amount = 60.0
    tensorboard: str | None = None

    def updated(self, **settings: Any) -> Self:
        """A copy with these settings, checked."""
        for name in settings.keys() - set(self.__struct_fields__):
            close = difflib.get_close_matches(name, self.__struct_fields__, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else "See docs/reference.md."
            raise InputError(f"There is no setting {name!r}. {remedy}")
        config = self
        for name, value in settings.items():
            try:
                plain = msgspec.to_builtins(value, enc_hook=_to_plain)
                checked = msgspec.convert({name: plain}, Config)
            except (msgspec.ValidationError, TypeError) as error:
                rule = str(error).partition(" - at ")[0]
                rule = "write it like 30m, 1h or 1d" if name == "refresh_every" else rule
                raise InputError(f"Setting {name} can't be {value!r}: {rule}.") from None
            config = msgspec.structs.replace(config, **{name: getattr(checked, name)})
        is_one = len(config.labels) == 1
        return msgspec.structs.replace(config, label=config.labels[0]) if is_one else config

    @property
    def labels(self) -> Names:
        return (self.label,) if isinstance(self.label, str) else self.label

    @property
    def outcome_columns(self) -> list[str]:
        """Those that say what came of a row, and how much it counts."""
        return [*self.labels, *filter(None, [self.impressions, self.weight])]

    @property
    def kept_negatives(self) -> float:
        """The share of all non-clicks that training sees."""
        return self.negative_rate * self.presampled_negatives

    @property
    def refresh_seconds(self) -> float:
        return float(self.refresh_every[:-1]) * _UNITS[self.refresh_every[-1]]

    def to_dict(self) -> dict[str, Any]:
        return {k: v for k, v in msgspec.to_builtins(self).items() if v is not None}

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_dict())


def recipe_names() -> list[str]:
    return sorted(recipe.name.removesuffix(".toml") for recipe in RECIPES.iterdir())


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings in a TOML file, or in the packaged recipe of that name."""
    file = RECIPES / f"{path}.toml" if str(path) in recipe_names() else local_path(path)
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        Config().updated(**settings)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Give a TOML file or one of: {', '.join(recipe_names())}."
        ) from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return settings


def _to_plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError("expected a number, text or a list of those")

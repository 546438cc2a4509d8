"""A value for every setting that the user left open: the plain recipe, or the full one."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from tfctr.config import Activation, Config, Member, Names, NumericEncoding, Pretraining
from tfctr.errors import InputError

_LEARNING_RATES = {"lr": 0.2, "fm": 0.01}
_PRETRAINING = {"fnn": ("fm", "fm+rbm", "none"), "snn": ("rbm", "dae", "none")}
_SNN = {"embedding_dim": 200, "hidden": (300, 100), "activation": "tanh", "dropout": 0.05}
_LARGE_LOG = 1_000_000
# The penalty is added to the mean loss, so the same prior is a smaller l2 on more rows.
# A network can scale small embeddings up again, so it takes a far stronger one.
_L2_TIMES_ROWS = {"lr": 1, "fm": 7, "snn": 20, "custom": 0}
_DEEP_L2_TIMES_ROWS = 700
_LARGEST_L2 = 0.01
# Below this click rate, each row says less, and the penalty falls in step.
_ORDINARY_RATE = 0.1
# Interactions are often learned only after a plateau, which small logs can afford to wait out.
_PATIENT_ROWS = 400_000
_PATIENT_EPOCHS = 4
_AVERAGED_ROWS = 300_000

# What the full recipe spends: rows over all epochs, and the steps that they take at least.
_TRAINED_ROWS, _STEPS = 6_000_000, 1200
_LARGE_TRAINED_ROWS = 4_000_000
# What a network's first layer reads, if that leaves each field a vector of 8 to 16 numbers.
_INPUT_WIDTH = 256
# They differ in what they get wrong. The second suits noisy logs, and the third, whose penalty is
# fixed, those with strong interactions.
_MEMBERS: list[dict[str, Any]] = [
    {"hidden": (64, 64), "learning_rate": 0.01},
    {"embedding_dim": 8, "hidden": (64,), "learning_rate": 0.001, "shrinkage": 0.35},
    {"hidden": (64, 64), "learning_rate": 0.005, "shrinkage": 0.0},
]


class Recipe(Config, frozen=True, kw_only=True):
    """The settings as a model is trained with them. A `Config` is what the user asked for."""

    cross: tuple[tuple[str, str], ...]
    rates: tuple[Names, ...]
    min_count: int
    numeric_encoding: NumericEncoding
    buckets: int
    day_field: bool
    pretrain: Pretraining
    activation: Activation
    embedding_dim: int
    hidden: tuple[int, ...]
    dropout: float
    batch_norm: bool
    l2: float
    shrinkage: float = 0.0
    members: tuple[Member, ...] = ()
    epochs: int
    batch_size: int
    learning_rate: float
    validations_per_epoch: int
    patience: int
    rate_cut: float
    averaging: float

    def of_members(self) -> list[Recipe]:
        """The settings of each model in the blend, or of the only one."""
        return [self.updated(**msgspec.to_builtins(own)) for own in self.members] or [self]


def recipe_for(
    config: Config,
    rows: int,
    choices: Mapping[str, Any] = {},
    fields: int = 1,
    click_rate: float = 0.5,
    row_size: float = 1.0,
) -> Recipe:
    """The settings for such a log: the user's, then the choices, then the recipe's own."""
    given = config.to_dict()
    settings = _plain(config, rows, click_rate)
    if config.search and config.model != "custom":
        settings |= {"numeric_encoding": "cuts", "buckets": 12}
        # A penalty that the user gave stands in place of the learned one.
        is_learned = config.shrinkage or not given.keys() & {"l2", "fm_l2", "shrinkage"}
        if is_learned and config.model != "snn":
            settings |= _full(config, rows, fields, settings["l2"])
    if config.impressions:
        settings["min_count"] = math.ceil(settings["min_count"] / row_size)
    # The loss is a mean over impressions, so penalties shrink with the impressions in a row.
    for own in settings, *settings.get("members", ()):
        own |= {k: _rounded(own[k] / row_size) for k in ("l2", "fm_l2", "shrinkage") if own.get(k)}
    given["pretrain"] = _pretraining(config)
    return msgspec.convert(settings | dict(choices) | given | {"search": False}, Recipe)


def _pretraining(config: Config) -> str:
    """Other models have none, and pass the setting over, as `--compare` gives it to them all."""
    own = _PRETRAINING.get(config.model)
    if own and config.pretrain not in (None, *own):
        raise InputError(f"--pretrain for {config.model} is one of: {', '.join(own)}.")
    return (config.pretrain or own[0]) if own else "none"


def _plain(config: Config, rows: int, click_rate: float) -> dict[str, Any]:
    large, epochs = rows >= _LARGE_LOG, config.epochs or 30
    validations = config.validations_per_epoch or (min(rows // _LARGE_LOG + 1, 8) if large else 4)
    patient_epochs = min(_PATIENT_ROWS / rows, _PATIENT_EPOCHS)
    rarity = min(click_rate, 1 - click_rate, _ORDINARY_RATE) / _ORDINARY_RATE
    l2_times_rows = _L2_TIMES_ROWS.get(config.model, _DEEP_L2_TIMES_ROWS * rarity)
    settings: dict[str, Any] = {
        "min_count": 2,
        "numeric_encoding": "bucket",
        "buckets": 16,
        "day_field": False,
        "cross": (),
        "rates": (),
        "embedding_dim": 8,
        "hidden": (128, 128),
        "activation": "relu",
        "dropout": 0.0,
        "batch_norm": False,
        "l2": 0.0 if config.shrinkage else _rounded(min(l2_times_rows / rows, _LARGEST_L2)),
        "epochs": epochs,
        "batch_size": _batch_size(rows / 200),
        "learning_rate": _LEARNING_RATES.get(config.model, 0.001),
        "validations_per_epoch": validations,
        "patience": max(round(patient_epochs * validations), 2),
        "rate_cut": 0.5 if large else 1.0,
        "averaging": 0.0 if large else _rounded(min(_AVERAGED_ROWS / rows, 2, epochs / 10)),
    }
    if config.model == "snn":
        settings |= _SNN
    if config.model == "fnn" and not config.shrinkage:
        # An FM that has fitted the training rows closely leaves the network nothing to learn.
        fm_l2 = _rounded(min(4 * _L2_TIMES_ROWS["fm"] / rows, _LARGEST_L2))
        settings["learning_rate"] *= 1 + (_pretraining(config) == "fm")
        settings |= {"fm_learning_rate": _LEARNING_RATES["fm"], "fm_l2": fm_l2}
    return settings


def _full(config: Config, rows: int, fields: int, plain_l2: float) -> dict[str, Any]:
    budget = _LARGE_TRAINED_ROWS if rows >= _LARGE_LOG else _TRAINED_ROWS
    epochs = config.epochs or min(max(round(budget / rows), 1), 20)
    settings: dict[str, Any] = {
        "embedding_dim": 4 * min(max(round(_INPUT_WIDTH / fields / 4), 2), 4),
        "l2": 0.0,
        "shrinkage": 0.3,
        "epochs": epochs,
        "batch_size": _batch_size(rows * epochs / _STEPS),
        "learning_rate": 0.004,
    }
    if config.model == "fnn":
        settings |= {"fm_learning_rate": None, "fm_l2": None, "fm_epochs": -(-epochs // 5)}
    if rows >= _LARGE_LOG:
        return settings
    validations = config.validations_per_epoch or 2
    given = config.to_dict()
    members = [{k: v for k, v in own.items() if k not in given} for own in _MEMBERS]
    if members[-1].get("shrinkage") == 0:
        members[-1]["l2"] = _rounded(0.7 * plain_l2)
    return settings | {
        "members": () if config.model == "lr" else members,
        "validations_per_epoch": validations,
        "patience": 3 * validations,
        "averaging": _rounded(min(_AVERAGED_ROWS / rows, 1, epochs / 10)),
    }


def _batch_size(rows: float) -> int:
    return 2 ** min(max(round(math.log2(rows)), 5), 12)


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")

"""The plain recipe: a value for every setting that the user left open."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from tfctr.config import Config, Names, NumericEncoding

_LEARNING_RATES = {"lr": 0.2, "fm": 0.01}
_LARGE_LOG = 1_000_000
_STEPS_PER_EPOCH = 200
# The penalty is added to the mean loss, so the same prior is a smaller l2 on more rows.
# A network can scale small embeddings up again, so it takes a far stronger one.
_L2_TIMES_ROWS = {"lr": 1, "fm": 7, "custom": 0}
_DEEP_L2_TIMES_ROWS = 700
_LARGEST_L2 = 0.01
# Interactions are often learned only after a plateau, which small logs can afford to wait out.
_PATIENT_ROWS = 400_000
_PATIENT_EPOCHS = 4
_AVERAGED_ROWS = 300_000
_AVERAGED_EPOCHS = 2


class Recipe(Config, frozen=True, kw_only=True):
    """The settings as a model is trained with them. A `Config` is what the user asked for."""

    cross: tuple[tuple[str, str], ...]
    rates: tuple[Names, ...]
    min_count: int
    numeric_encoding: NumericEncoding
    buckets: int
    day_field: bool
    embedding_dim: int
    hidden: tuple[int, ...]
    dropout: float
    batch_norm: bool
    l2: float
    batch_size: int
    learning_rate: float
    validations_per_epoch: int
    patience: int
    rate_cut: float
    averaging: float


def recipe_for(config: Config, rows: int, choices: Mapping[str, Any] = {}) -> Recipe:
    """The settings for this many training rows: the user's, then the choices, then plain ones.

    Choices named `..._factor` scale the plain values, so one that was made on a sample suits the
    whole log.
    """
    choices = dict(choices)
    rate_factor = choices.pop("rate_factor", 1)
    large = rows >= _LARGE_LOG
    validations = config.validations_per_epoch or (min(rows // _LARGE_LOG + 1, 8) if large else 4)
    patient_epochs = min(_PATIENT_ROWS / rows, _PATIENT_EPOCHS)
    averaged_epochs = min(_AVERAGED_ROWS / rows, _AVERAGED_EPOCHS, config.epochs / 10)
    l2 = min(_L2_TIMES_ROWS.get(config.model, _DEEP_L2_TIMES_ROWS) / rows, _LARGEST_L2)
    plain = {
        "min_count": 2,
        "numeric_encoding": "bucket",
        "buckets": 16,
        "day_field": False,
        "cross": (),
        "rates": (),
        "embedding_dim": 8,
        "hidden": (128, 128),
        "dropout": 0.0,
        "batch_norm": False,
        "l2": _rounded(l2 * choices.pop("l2_factor", 1)),
        "batch_size": 2 ** min(max(round(math.log2(rows / _STEPS_PER_EPOCH)), 5), 12),
        "learning_rate": _rounded(_LEARNING_RATES.get(config.model, 0.001) * rate_factor),
        "validations_per_epoch": validations,
        "patience": max(round(patient_epochs * validations), 2),
        "rate_cut": 0.5 if large else 1.0,
        "averaging": 0.0 if large else _rounded(averaged_epochs),
    }
    if config.model == "fnn":
        plain["fm_learning_rate"] = _LEARNING_RATES["fm"]
        fm_l2 = _L2_TIMES_ROWS["fm"] * choices.pop("fm_l2_factor", 1) / rows
        plain["fm_l2"] = _rounded(min(fm_l2, _LARGEST_L2))
    return msgspec.convert(plain | choices | config.to_dict() | {"search": False}, Recipe)


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")

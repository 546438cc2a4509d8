"""Layers' settings: their configs, and the seeds of their initializers."""

import inspect
from typing import Any

import keras
import numpy as np


def config_of(owner: Any, signature: Any, *left_out: str) -> dict[str, Any]:
    """The owner's attributes that are named like this class's arguments."""
    names = [n for n in inspect.signature(signature).parameters if n not in ("kwargs", *left_out)]
    return keras.saving.serialize_keras_object({name: getattr(owner, name) for name in names})


def settings_of(given: Any) -> dict[str, Any]:
    return getattr(given, "get_config", dict)()


def derived_seed(seed: int | None, part: int) -> int | None:
    """A seed for one part of a model, unrelated to its other parts'."""
    return None if seed is None else int(np.random.default_rng([seed, part]).integers(2**30))


def seeded(initializer: Any, seed: int | None) -> Any:
    """An initializer that lacks a seed gets this one. Shared, it would repeat its first draw."""
    initializer = keras.initializers.get(initializer)
    config = settings_of(initializer)
    is_unseeded = config.get("seed", 0) is None
    return initializer.from_config(config | {"seed": seed}) if is_unseeded else initializer

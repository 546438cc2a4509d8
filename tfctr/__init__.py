"""Click-through-rate models, from a raw click log to TensorFlow Serving.

Public names load on first use, so importing the package does not import TensorFlow.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOME_OF = {
    "InputError": "errors",
    "NotPublishedError": "errors",
    "TrainingError": "errors",
    "Config": "config",
    "demo_log": "dataset.synthetic",
    "LazyAdam": "optimizers",
    "LazyFtrl": "optimizers",
    "FeatureEncoder": "features",
    "DCNv2": "models",
    "DeepFM": "models",
    "FM": "models",
    "FNN": "models",
    "LR": "models",
    "PNN": "models",
    "WideDeep": "models",
    "Run": "run",
    "load": "run",
    "fit": "api",
    "compare": "api",
}
_SUBPACKAGES = ("client", "layers", "metrics", "models")

__all__ = [*_HOME_OF, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"tfctr.{name}")
    if name in _HOME_OF:
        return getattr(importlib.import_module(f"tfctr.{_HOME_OF[name]}"), name)
    raise AttributeError(f"module 'tfctr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)

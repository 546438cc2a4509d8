"""Click-through-rate models, from a raw click log to TensorFlow Serving.

Public names load on first use, so importing the package does not import TensorFlow.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submodules=["client", "layers", "metrics", "models"],
    submod_attrs={
        "api": ["compare", "fit"],
        "config": ["Config"],
        "dataset.synthetic": ["demo_log", "demo_shop"],
        "errors": ["InputError", "NotPublishedError", "TrainingError"],
        "estimator": ["CTRClassifier"],
        "features": ["FeatureEncoder"],
        "models": ["DCNv2", "DeepFM", "FM", "FNN", "LR", "PNN", "SNN", "WideDeep"],
        "optimizers": ["LazyAdam", "LazyFtrl"],
        "run": ["Run", "load"],
    },
)
# `from tfctr import *` must work without scikit-learn.
__all__.remove("CTRClassifier")

"""tfctr as a scikit-learn classifier."""

from inspect import Parameter, Signature
from typing import Any, Self

import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags, multiclass, validation
except ImportError as error:
    raise ImportError("CTRClassifier needs scikit-learn: pip install scikit-learn") from error

from tfctr import api
from tfctr.config import Config
from tfctr.errors import InputError

_FROM_FIT = "data", "label", "weight", "impressions"
_SETTINGS = [name for name in Config.__struct_fields__ if name not in _FROM_FIT]
_SETTINGS += ["config", "callbacks", "verbose"]
_LABEL, _WEIGHT = "(y)", "(sample_weight)"


class CTRClassifier(ClassifierMixin, BaseEstimator):
    """Predicts one of two classes from raw columns. It takes `tfctr.fit`'s settings.

    Attributes:
        run_: The fitted `tfctr.Run`, whose `ctr` is the probability of `classes_[1]`.

    Example:
        classifier = CTRClassifier(model="fnn").fit(frame.drop(columns="click"), frame["click"])
        classifier.run_.export("models/ctr")
    """

    def __init__(self, **settings: Any) -> None:
        Config().updated(
            **{name: settings[name] for name in settings.keys() - _SETTINGS - {*_FROM_FIT}}
        )
        if taken := settings.keys() & _FROM_FIT:
            raise InputError(
                f"CTRClassifier has no {min(taken)!r}. Give fit X, y and sample_weight."
            )
        for name in _SETTINGS:
            setattr(self, name, settings.get(name))

    # scikit-learn finds an estimator's parameters in this signature. None leaves a setting open.
    __init__.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in _SETTINGS]
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`X` is a table of raw columns, or an array whose columns are named x0, x1 and so on."""
        table = self._table(X, y, reset=True)
        y = validation.column_or_1d(y, warn=True)
        validation.assert_all_finite(y, input_name="y")
        validation.check_consistent_length(table, y, sample_weight)
        multiclass.check_classification_targets(y)
        self.classes_, clicks = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) != 2:
            raise InputError(
                f"Only binary classification is supported, but y has {count} class(es)."
            )
        settings = {name: own for name in _SETTINGS if (own := getattr(self, name)) is not None}
        table = table.assign(**{_LABEL: clicks})
        if sample_weight is not None:
            table[_WEIGHT], settings["weight"] = validation.column_or_1d(sample_weight), _WEIGHT
        settings.setdefault("verbose", False)
        if not hasattr(self, "feature_names_in_") and "numeric" not in settings:
            # Decimals in an array are meant as inputs, however well they tell the label.
            decimals = table.select_dtypes("floating").drop(columns=_WEIGHT, errors="ignore")
            names = decimals.columns[(decimals % 1 > 0).any()]
            settings["numeric"] = [name for name in names if name not in (self.ignore or ())]
        self.run_ = api.fit(table, label=_LABEL, **settings)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        validation.check_is_fitted(self)
        ctr = np.asarray(self.run_.predict(self._table(X)), np.float64)
        return np.column_stack([1 - ctr, ctr])

    def predict(self, X: Any) -> np.ndarray:
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def _table(self, X: Any, y: Any = "no_validation", reset: bool = False) -> pd.DataFrame:
        if not hasattr(X, "columns"):
            X = validation.check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        validation.validate_data(self, X, y, reset=reset, skip_check_array=True)
        table = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X).infer_objects()
        numbered = [f"x{at}" for at in range(self.n_features_in_)]
        return table.set_axis(getattr(self, "feature_names_in_", numbered), axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

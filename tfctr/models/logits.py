"""Makes Keras' losses and metrics of probabilities right for a model that gives logits."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import losses, metrics

# Subclasses are the user's own, and may expect logits.
_OF_PROBABILITIES = (
    losses.BinaryCrossentropy, losses.binary_crossentropy, losses.BinaryFocalCrossentropy,
    losses.binary_focal_crossentropy, losses.Dice, losses.dice, losses.Tversky, losses.tversky,
    metrics.AUC, metrics.BinaryAccuracy, metrics.binary_accuracy, metrics.BinaryCrossentropy,
    metrics.BinaryIoU, metrics.F1Score, metrics.FBetaScore, metrics.FalseNegatives,
    metrics.FalsePositives, metrics.Precision, metrics.PrecisionAtRecall, metrics.Recall,
    metrics.RecallAtPrecision, metrics.SensitivityAtSpecificity, metrics.SpecificityAtSensitivity,
    metrics.TrueNegatives, metrics.TruePositives,
)  # fmt: skip
# These depend on the scores' order alone, which they sample at evenly spaced thresholds. At 1%
# clicks nearly all probabilities lie below the first few; those of logits / 4 are spread out.
_OF_ORDER = (
    metrics.AUC, metrics.PrecisionAtRecall, metrics.RecallAtPrecision,
    metrics.SensitivityAtSpecificity, metrics.SpecificityAtSensitivity,
)  # fmt: skip
_ORDER_TEMPERATURE = 4.0
_AUC_THRESHOLDS = 2000


def loss_on_logits(loss: Any) -> Any:
    """`compile`'s `loss`, for a model that gives logits.

    Example:
        model.compile(tfctr.LazyAdam(), loss_on_logits("binary_crossentropy"))
    """
    return keras.tree.map_structure(_loss_on_logits, loss)


def metrics_on_logits(measures: Any) -> Any:
    """`compile`'s `metrics` or `weighted_metrics`, for a model that gives logits.

    Example:
        model.compile(optimizer, loss, metrics=metrics_on_logits(["AUC", "accuracy"]))
    """
    return keras.tree.map_structure(_metric_on_logits, measures)


def _loss_on_logits(given: Any) -> Any:
    is_alias = isinstance(given, str) and given.lower() in ("ce", "crossentropy")
    loss = losses.binary_crossentropy if is_alias else losses.get(given)
    return SigmoidLoss(loss) if _reads_probabilities(loss) else given


def _metric_on_logits(given: Any) -> Any:
    is_alias = isinstance(given, str) and given.lower() in ("acc", "accuracy")
    metric = metrics.BinaryAccuracy() if is_alias else metrics.get(given)
    if not (_reads_probabilities(metric) or _reads_order(metric)):
        return given
    if isinstance(given, str) and isinstance(metric, metrics.AUC):
        metric = metrics.AUC(_AUC_THRESHOLDS)
    name = given if isinstance(given, str) else getattr(metric, "name", None) or metric.__name__
    if not isinstance(metric, metrics.Metric):
        metric = metrics.MeanMetricWrapper(metric, name=name)
    return SigmoidMetric(metric, name=name)


def _reads_order(metric: Any) -> bool:
    return type(metric) in _OF_ORDER and not metric.get_config().get("thresholds")


def _reads_probabilities(measure: Any) -> bool:
    if type(measure) not in _OF_PROBABILITIES:
        return measure in _OF_PROBABILITIES
    config = measure.get_config()
    # A threshold of 0 is Keras' advice for logits. Nor is any other outside (0, 1) a probability.
    cuts = [cut for key in ("threshold", "thresholds") for cut in np.ravel(config.get(key))]
    cuts = [cut for cut in cuts if cut is not None]
    cuts_logits = cuts and not any(0 < cut < 1 for cut in cuts)
    return not (config.get("from_logits") or cuts_logits)


@keras.saving.register_keras_serializable("tfctr")
class SigmoidLoss(losses.Loss):
    """A loss of the logits' sigmoid. Keras' cross-entropies undo it, and so stay exact."""

    def __init__(self, loss: Any) -> None:
        self.loss = loss = losses.get(loss)
        super().__init__(getattr(loss, "name", None) or loss.__name__, dtype="float32")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        if isinstance(self.loss, losses.Loss):  # It has a reduction of its own.
            return self.loss(y_true, _sigmoid(y_pred), sample_weight)
        return super().__call__(y_true, y_pred, sample_weight)

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        return self.loss(_column(y_true), _sigmoid(_column(y_pred)))

    def get_config(self) -> dict[str, Any]:
        return {"loss": keras.saving.serialize_keras_object(self.loss)}


@keras.saving.register_keras_serializable("tfctr")
class SigmoidMetric(metrics.Metric):
    """A metric of the logits' sigmoid."""

    def __init__(self, metric: metrics.Metric, name: str) -> None:
        super().__init__(name=name)
        self.metric = metric = metrics.get(metric)
        # Tells EarlyStopping and its kin whether more is better.
        self._direction = getattr(metric, "_direction", None)
        self._temperature = _ORDER_TEMPERATURE if _reads_order(metric) else 1.0
        self._has_own_sigmoid = metric.get_config().get("from_logits", False)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        logits = _column(y_pred) / self._temperature
        scores = logits if self._has_own_sigmoid else _sigmoid(logits)
        self.metric.update_state(_column(y_true), scores, sample_weight)

    def result(self) -> Any:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_config(self) -> dict[str, Any]:
        return {"metric": keras.saving.serialize_keras_object(self.metric), "name": self.name}


def _column(numbers: Any) -> tf.Tensor:
    return tf.reshape(tf.cast(numbers, tf.float32), [-1, 1])


def _sigmoid(logits: Any) -> tf.Tensor:
    # Keras' sigmoid notes its input on its result, which is how a cross-entropy gets it back.
    return keras.activations.sigmoid(tf.cast(logits, tf.float32))

"""What a user's own Keras model must be, to be trained and reopened."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.errors import InputError
from tfctr.models import MODELS
from tfctr.models.blend import members_of

_ROWS = 61
_RANDOM_TRIALS = 20


def require_logits(model: Any, rows: dict[str, np.ndarray], heads: int = 1) -> None:
    """Builds the model on some of these rows, and refuses it unless it gives one logit for each."""
    if not isinstance(model, keras.Model):
        raise InputError(f"model must give a Keras model, not {type(model).__name__}.")
    chosen = np.arange(_ROWS) % len(rows["ids"])
    inputs = {name: tf.constant(rows[name][chosen]) for name in ("ids", "values")}
    output = model(inputs | {"ids": tf.zeros_like(inputs["ids"])}, training=False)
    _keep_inputs_exact(model)
    if not tf.is_tensor(output) or output.shape[:1] != [_ROWS] or np.size(output) != _ROWS * heads:
        shapes = keras.tree.map_structure(lambda part: tuple(np.shape(part)), output)
        raise InputError(
            f"Your model must give one logit for each row{' and label' * (heads > 1)}, in one "
            f"tensor of shape (batch, {heads}). For {_ROWS} rows it gave {shapes}. End it in "
            f"keras.layers.Dense({heads}), with no activation."
        )
    # An untrained logit may lie in [0, 1] too, but not whatever the weights are.
    bounded = False
    for output in _outputs(model, inputs):
        numbers = np.asarray(output, np.float32)
        if ((numbers < 0) | (numbers > 1)).any():
            return
        bounded |= not np.isnan(numbers).all()
    if bounded:
        raise InputError(
            "Your model gives probabilities, but tfctr needs logits: it applies the sigmoid "
            "itself. Remove the last sigmoid or softmax, as in keras.layers.Dense(1)."
        )


def _outputs(model: keras.Model, inputs: dict[str, tf.Tensor]) -> Iterator[tf.Tensor]:
    """The output under the model's own weights, then under random ones. It keeps its own."""
    yield model(inputs, training=False)
    for trial in range(_RANDOM_TRIALS):
        drawn = [
            (weight, tf.random.stateless_normal(weight.shape, [trial, place], dtype=weight.dtype))
            for place, weight in enumerate(model.trainable_weights)
        ]
        with keras.StatelessScope(drawn):
            output = model(inputs, training=False)
        yield output


def is_built_in(model: keras.Model) -> bool:
    return all(type(member) in MODELS.values() for member in members_of(model))


def is_mixed(model: keras.Model) -> bool:
    return bool(_mixed_layers(model))


def leave_mixed_precision(model: keras.Model) -> None:
    """Makes a trained model score in float32: a server would round 16 bits in its own way."""
    for layer in _mixed_layers(model):
        layer.dtype_policy = "float32"


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """The model and every layer within it, parents first. Keras has no public way to list them."""
    return model._flatten_layers()


def _mixed_layers(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in all_layers(model) if "mixed" in layer.dtype_policy.name]


def _keep_inputs_exact(model: keras.Model) -> None:
    """A Sequential takes its inputs in 16 bits, even ids, and whatever its policy later becomes."""
    for layer in reversed(_mixed_layers(model)):
        if isinstance(layer, keras.Sequential) and hasattr(layer, "inputs"):
            first = layer.inputs[0]
            dtype = "float32" if "float16" in first.dtype else first.dtype
            _, *rest = [layer.pop(rebuild=False) for _ in range(1 + len(layer.layers))][::-1]
            for part in keras.Input(batch_shape=first.shape, dtype=dtype), *rest:
                layer.add(part, rebuild=False)
            with float32_policy():
                layer.build(first.shape)


@contextlib.contextmanager
def float32_policy() -> Iterator[None]:
    """Keeps the process's policy from changing a model that is being rebuilt, or its optimizer."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)

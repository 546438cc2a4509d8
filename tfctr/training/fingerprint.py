"""Describes a model as training finds it, so that a checkpoint can tell whether it has changed."""

import dataclasses
import graphlib
import hashlib
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.layers.settings import settings_of
from tfctr.training.checkpoints import checksum
from tfctr.training.own_model import all_layers

_SAMPLE_SIZE = 1024
# The chance that two draws of one weight's initializer are taken for different weights.
_FALSE_ALARM = 1e-9
_UNSTABLE_ATTRIBUTES = ("_", "seed", "shared_name", "token", "config_proto")


@dataclasses.dataclass(frozen=True)
class Start:
    """The weights that a model starts from.

    Attributes:
        fixed: A checksum of those that the same program always gives the same values.
        drawn: A sample of each of the others, which may be unseeded draws.
    """

    fixed: int = 0
    drawn: Sequence[Sequence[float]] = ()

    def could_be(self, other: Start) -> bool:
        same = (self.fixed, len(self.drawn)) == (other.fixed, len(other.drawn))
        return same and all(map(_are_alike, self.drawn, other.drawn, strict=False))


# Training changes a prebuilt model in place, and the same call may come again in this process.
_left_off: weakref.WeakKeyDictionary[keras.Model, tuple[int, Start]] = weakref.WeakKeyDictionary()


def start_of(model: keras.Model, drawn_here: bool) -> Start:
    """Without `drawn_here`, the weights may be another worker's draws."""
    left, start = _left_off.get(model, (None, None))
    if start and left == checksum(model.weights):
        return start
    # A layer comes after its parents, so each weight ends up with its maker.
    makers = {id(weight): layer for layer in all_layers(model) for weight in layer.weights}
    fixed, drawn = [], []
    for weight in model.weights:
        if drawn_here and _is_fixed(weight, makers[id(weight)]):
            fixed.append(weight)
        else:
            values = weight.numpy().ravel()
            drawn.append(values[:: len(values) // _SAMPLE_SIZE + 1].astype(float).tolist())
    return Start(checksum(fixed), drawn)


def remember_start(model: keras.Model, start: Start) -> None:
    """Keeps `start` as the model's for as long as its weights stay as they are now."""
    _left_off[model] = checksum(model.weights), start


def _is_fixed(weight: keras.Variable, layer: keras.Layer) -> bool:
    """Whether it is known to be seeded, constant, or assigned since it was made."""
    initializer: Any = getattr(layer, f"{weight.name}_initializer", None)
    if not type(initializer).__module__.startswith("keras."):
        return type(layer).__module__.startswith("tfctr.models")  # Their own weights start at 0.
    if settings_of(initializer).get("seed", 0) is not None:
        return True
    # An unseeded initializer repeats its own draw, which some layers scale.
    draw, values = np.asarray(initializer(weight.shape, weight.dtype)), weight.numpy()
    ours, theirs = np.abs(draw).max(), np.abs(values).max()
    return not np.allclose(draw * theirs, values * ours, 1e-4, 1e-5 * ours * theirs)


def _are_alike(first: Sequence[float], second: Sequence[float]) -> bool:
    """The Kolmogorov-Smirnov test of whether they share a distribution."""
    if len(first) > 1 and not (np.ptp(first) or np.ptp(second)):
        return first[0] == second[0]
    below = [np.searchsorted(np.sort(own), [*first, *second], "right") for own in (first, second)]
    gap = np.abs(below[0] - below[1]).max(initial=0)
    return bool(gap <= math.sqrt(len(first) * math.log(2 / _FALSE_ALARM)))


def computation_of(model: keras.Model, rows: dict[str, np.ndarray]) -> str:
    """A digest of what the model computes and learns, whatever Keras has named its parts."""

    @tf.function(autograph=False)
    def both_ways(inputs: dict[str, tf.Tensor]) -> Any:
        return model(inputs, training=False), model(inputs, training=True), model.losses

    specs = {n: tf.TensorSpec([None, rows[n].shape[1]], rows[n].dtype) for n in ("ids", "values")}
    traced = both_ways.get_concrete_function(specs)
    places = {
        id(copy.handle): place
        for place, variable in enumerate(model.variables)
        for copy in getattr(variable.value, "values", [variable.value])
    }
    inputs = {tensor.op.name: repr(place) for place, tensor in enumerate(traced.inputs)}
    for outer, inner in traced.graph.captures:
        is_handle = outer.dtype == tf.resource
        inputs[inner.op.name] = repr(places.get(id(outer)) if is_handle else checksum([outer]))
    graph = traced.graph.as_graph_def()
    functions = {function.signature.name: function for function in graph.library.function}
    outputs = [tensor.name for tensor in traced.outputs]
    variables = [
        (tuple(v.shape), v.trainable, type(v.constraint), settings_of(v.constraint))
        for v in model.variables
    ]
    return _digest(_graph_digest(graph.node, inputs, outputs, functions), variables)


def _graph_digest(
    nodes: Sequence[Any], inputs: dict[str, str], outputs: Sequence[str], functions: dict[str, Any]
) -> str:
    """Each operation is known by its attributes and by the digests of what it reads."""
    by_name = {node.name: node for node in nodes if node.op != "NoOp"}
    reads = {name: [i for i in node.input if i[0] != "^"] for name, node in by_name.items()}
    sources = {name: [i.partition(":")[0] for i in own] for name, own in reads.items()}
    digests = dict(inputs)

    def described(tensors: Sequence[str]) -> list[tuple[str, str]]:
        return [(digests[name], port) for name, _, port in (t.partition(":") for t in tensors)]

    for name in graphlib.TopologicalSorter(sources).static_order():
        if name not in inputs:
            node = by_name[name]
            digests[name] = _digest(node.op, *_attributes(node, functions), described(reads[name]))
    return _digest(sorted(digests.values()), described(outputs))


def _attributes(node: Any, functions: dict[str, Any]) -> Iterator[Any]:
    for name, value in sorted(node.attr.items()):
        # Text is an assertion's message, which quotes numbered names.
        if name.startswith(_UNSTABLE_ATTRIBUTES) or value.tensor.dtype == tf.string:
            continue
        called = [value.func] if value.HasField("func") else value.list.func
        for function in (functions[each.name] for each in called):
            inputs = {arg.name: repr(at) for at, arg in enumerate(function.signature.input_arg)}
            outputs = [function.ret[arg.name] for arg in function.signature.output_arg]
            yield name, _graph_digest(function.node_def, inputs, outputs, functions)
        if not called:
            yield name, value.SerializeToString(deterministic=True)


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()

"""Carries a built-in model's weights over to a twin that has more fields, or fewer."""

from collections.abc import Hashable, Sequence

import keras
import numpy as np

from tfctr.layers.bayesian import BayesianEmbedding
from tfctr.models.base import CTRModel, DeepModel, Place
from tfctr.models.blend import Blend, members_of
from tfctr.optimizers import unwrapped

# What stands at each position along a weight's first axes.
type Axes = Sequence[Sequence[Place]]


def carry_over(model: keras.Model, twin: keras.Model) -> None:
    """A new field's rows start at 0, as do the weights on a new number, so no score changes."""
    old_optimizer, new_optimizer = unwrapped(model.optimizer), unwrapped(twin.optimizer)
    new_optimizer.iterations.assign(old_optimizer.iterations)
    if isinstance(model, Blend):
        twin.shares.assign(model.shares)
    for old_member, new_member in zip(members_of(model), members_of(twin), strict=True):
        known, numbers = _weights_of(old_member), new_member.layout.dense
        for name, (new, axes) in _weights_of(new_member).items():
            start = new.numpy()
            if axes:
                start[[place in numbers for place in axes[0]]] = 0
            if name not in known:
                continue
            old, old_axes = known[name]
            _copy(old, old_axes, new, axes, start if axes else None)
            if new.trainable:
                slots = old_optimizer.state_of(old), new_optimizer.state_of(new)
                for old_slot, new_slot in zip(*slots, strict=True):
                    _copy(old_slot, old_axes, new_slot, axes)


def _copy(
    old: keras.Variable,
    old_axes: Axes,
    new: keras.Variable,
    axes: Axes,
    start: np.ndarray | None = None,
) -> None:
    """What the new one has beyond the old one is `start`'s, or else 0."""
    sources, targets = (
        [np.arange(size) for size in old.shape],
        [np.arange(size) for size in old.shape],
    )
    for axis, before, after in zip(range(old.ndim), old_axes, axes, strict=False):
        positions = {place: at for at, place in enumerate(before)}
        sources[axis] = np.array([positions[place] for place in after if place in positions], int)
        targets[axis] = np.flatnonzero([place in positions for place in after])
    values = np.zeros(new.shape, new.dtype) if start is None else start
    values[np.ix_(*targets)] = old.numpy()[np.ix_(*sources)]
    new.assign(values)


def _weights_of(model: CTRModel) -> dict[Hashable, tuple[keras.Variable, Axes]]:
    """By names that hold whatever the fields are. Weights that no field bears on are numbered."""
    layout, table = model.layout, model.embedding
    fields = [(field,) for field in layout.fields]
    named: dict[Hashable, tuple[keras.Variable, Axes]] = {}
    if isinstance(table, BayesianEmbedding):
        named["spreads"] = table.log_spreads, [fields]
        named["precisions"] = table.log_precisions, [fields]
    if histories := fields[: len(layout.candidates)]:
        named["affinities"] = table.affinities, [histories]
        for (name,), attention in zip(histories, table.attentions, strict=True):
            named |= {f"attention {name} {own.name}": (own, []) for own in attention.weights}
    if hasattr(model, "dense_weights"):
        named["dense"] = model.dense_weights, [layout.dense]
    if hasattr(model, "further"):
        named["further"] = model.further.kernel, [[0, *model.vector_places(), *layout.dense]]
    if isinstance(model, DeepModel):
        inputs = model.network_inputs()
        named["network"] = model.mlp.denses[0].kernel, [inputs]
        for depth, cross in enumerate(model.cross.crosses if hasattr(model, "cross") else ()):
            named[f"cross {depth}"] = cross.kernel, [inputs, inputs]
            named[f"cross bias {depth}"] = cross.bias, [inputs]
    taken = {id(weight) for weight, _ in named.values()}
    others = (weight for weight in model.weights if id(weight) not in taken)
    return {**named, **{number: (weight, []) for number, weight in enumerate(others)}}

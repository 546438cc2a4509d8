"""Copies a trained model and its optimizer, into larger tables if need be."""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Container, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.config import Config
from tfctr.errors import InputError
from tfctr.features.vocabulary import RowAllocator
from tfctr.layers.bayesian import BayesianEmbedding
from tfctr.layers.tables import Table, id_tables
from tfctr.layout import Layout
from tfctr.models.blend import members_of
from tfctr.optimizers import unwrapped
from tfctr.training.models import compile_model
from tfctr.training.own_model import float32_policy, is_built_in
from tfctr.training.reshaping import carry_over

_LAYOUT_KEYS = {field.name for field in dataclasses.fields(Layout)}
_MOST_ATTEMPTS = 32
# Classes, each with its setting that may count ids; None stands for any of the user's own.
_GROWING = {("Embedding", "input_dim"), (None, None)}
_ONE_HOT = {("CategoryEncoding", "num_tokens"), ("OneHot", "num_classes")}

Description = dict[str, Any]


def copy_model(
    model: keras.Model, layout: Layout, config: Config, earlier: Layout | None = None
) -> keras.Model:
    """The model for this layout, in the current strategy, with its rate schedule restarted.

    Args:
        earlier: The layout that the model was built for, if that differs.
    """
    earlier = earlier or layout
    with _rebuilding():
        description = keras.saving.serialize_keras_object(model) | {"compile_config": None}
    if (earlier.fields, earlier.dense) != (layout.fields, layout.dense):
        with float32_policy():
            twin = keras.saving.deserialize_keras_object(_resized(description, layout))
        _compile(twin, config)
        carry_over(model, twin)
        return twin
    with _rebuilding():
        is_plain = is_built_in(model) or earlier.table_rows == layout.table_rows
        twin = _rebuilt(description, model, layout) if is_plain else None
    twin = twin or _grown(description, model, earlier, layout)
    _compile(twin, config)
    _fill(unwrapped(twin.optimizer).variables, unwrapped(model.optimizer).variables)
    twin.optimizer.learning_rate = config.learning_rate
    return twin


def _compile(model: keras.Model, config: Config) -> None:
    compile_model(model, config)
    model.optimizer.build(model.trainable_variables)


def hand_over_rows(model: keras.Model, allocator: RowAllocator, layout: Layout) -> None:
    """Starts each newly admitted id from the shared row that it had, so its scores stay."""
    if not allocator.inherited:
        return
    rows, shared = map(np.concatenate, zip(*allocator.inherited, strict=True))
    built_in = [member.embedding for member in members_of(model)] if is_built_in(model) else []
    for embedding in built_in:
        if isinstance(embedding, BayesianEmbedding):
            embedding.forget(rows)
    tables = [(embedding.table, 0) for embedding in built_in] or id_tables(model, layout)
    for table, shift in tables:
        weights = table.numpy()
        weights[rows + shift] = weights[shared + shift]
        table.assign(weights)
        if table.trainable:
            unwrapped(model.optimizer).forget_rows(table, rows + shift)


def _grown(
    description: Description, model: keras.Model, earlier: Layout, layout: Layout
) -> keras.Model:
    """A user's model with room for the new ids, and the same scores for the old ones."""
    more, tables = layout.table_rows - earlier.table_rows, id_tables(model, earlier)
    short = [table for table, shift in tables if table.shape[0] < layout.table_rows + shift]
    sizes = {earlier.table_rows, *(table.shape[0] for table in short)} if short else set()
    ids = np.random.default_rng(0).integers(earlier.table_rows, size=(64, layout.slots))
    probe = {"ids": tf.constant(ids, tf.int32), "values": tf.ones([64, layout.value_count])}
    expected = np.asarray(model(probe, training=False), np.float32)
    may_grow = {id(table) for table, _ in tables}

    def fits(twin: keras.Model) -> bool:
        pairs = zip(model.weights, twin.weights, strict=True)
        return (
            all(id(old) in may_grow or old.shape == new.shape for old, new in pairs)
            and _have_room(id_tables(twin, layout), layout.table_rows)
            and np.allclose(tf.cast(twin(probe, training=False), tf.float32), expected, atol=1e-4)
        )

    with _rebuilding():
        _rebuilt(description, model, earlier)
    if any(_sizes_in(description, {earlier.table_rows, earlier.table_rows + 1}, _ONE_HOT)):
        raise _cannot_grow("one-hot encoding", earlier, layout)
    # A width may equal the table's size by chance, so fewer and fewer numbers are raised.
    count = len(list(_sizes_in(description, sizes, _GROWING)))
    choices = (itertools.combinations(range(count), kept) for kept in range(count + 1))
    for kept in itertools.islice(itertools.chain.from_iterable(choices), _MOST_ATTEMPTS):
        raised = copy.deepcopy(description)
        for place, (settings, key) in enumerate(list(_sizes_in(raised, sizes, _GROWING))):
            settings[key] += 0 if place in kept else more
        with contextlib.suppress(ValueError, TypeError, tf.errors.InvalidArgumentError):
            if fits(twin := _rebuilt(raised, model, layout)):
                return twin
    names = ", ".join(dict.fromkeys(table.path for table in short))
    raise _cannot_grow(names or "weights", earlier, layout)


def _have_room(tables: list[Table], rows: int) -> bool:
    """Whether each table holds this many rows from its shift on, and shares none with another."""
    return all(table.shape[0] >= shift + rows for table, shift in tables) and all(
        first is not second or abs(shift - other_shift) >= rows
        for (first, shift), (second, other_shift) in itertools.combinations(tables, 2)
    )


def _cannot_grow(what: str, earlier: Layout, layout: Layout) -> InputError:
    return InputError(
        f"Your model's {what} can't grow from {earlier.table_rows:,} ids to "
        f"{layout.table_rows:,}. Look ids up with tfctr.layers.FieldEmbedding or "
        "keras.layers.Embedding(layout.table_rows, k), have your own classes return that size "
        "from get_config, and train once without a warm start."
    )


@contextlib.contextmanager
def _rebuilding() -> Iterator[None]:
    try:
        yield
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(
            "A warm start rebuilds your model from its config, which failed. Give your own "
            "classes get_config and @keras.saving.register_keras_serializable(), and use them in "
            "place of Lambda layers."
        ) from error


def _sizes_in(
    description: Any, sizes: set[int], places: Container[tuple], owner: str | None = ""
) -> Iterator[tuple[Description, str]]:
    """Where one of these sizes stands in a config, in one of these places."""
    if isinstance(description, list | tuple):
        for item in description:
            yield from _sizes_in(item, sizes, places, owner)
    elif isinstance(description, dict) and "class_name" in description:
        package = (description.get("module") or "").partition(".")[0]
        is_known = package in ("keras", "tfctr") or description["class_name"].startswith("__")
        owner = description["class_name"] if is_known else None
        yield from _sizes_in(description.get("config"), sizes, places, owner)
    elif isinstance(description, dict) and description.keys() != _LAYOUT_KEYS:
        for key, value in description.items():
            may_be_size = (owner, owner and key) in places
            if may_be_size and isinstance(value, int) and value in sizes:
                yield description, key
            yield from _sizes_in(value, sizes, places, owner)


@float32_policy()
def _rebuilt(description: Description, model: keras.Model, layout: Layout) -> keras.Model:
    """The described model for this layout, with the other's weights."""
    twin = keras.saving.deserialize_keras_object(_resized(description, layout))
    if len(twin.weights) != len(model.weights):
        ids, values = tf.zeros([1, layout.slots], tf.int32), tf.zeros([1, layout.value_count])
        twin({"ids": ids, "values": values})
    _fill(twin.weights, model.weights)
    return twin


def _fill(variables: list[keras.Variable], sources: list[keras.Variable]) -> None:
    for new, old in zip(variables, sources, strict=True):
        padding = [(0, grown - size) for size, grown in zip(old.shape, new.shape, strict=True)]
        new.assign(np.pad(old.numpy(), padding) if padding else old.numpy())


def _resized(description: Any, layout: Layout) -> Any:
    if isinstance(description, list):
        return [_resized(item, layout) for item in description]
    if not isinstance(description, dict):
        return description
    if description.keys() == _LAYOUT_KEYS:
        return dataclasses.asdict(layout)
    return {key: _resized(value, layout) for key, value in description.items()}

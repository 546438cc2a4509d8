"""Gradient steps, many for each call into TensorFlow, on one device or many."""

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops

from tfctr.dataset.labels import Labels
from tfctr.dataset.rows import Rows
from tfctr.models.blend import Blend, members_of
from tfctr.optimizers import LazyAdam, unwrapped
from tfctr.schema import CLICK, Head
from tfctr.training.cluster import Cluster
from tfctr.training.own_model import is_built_in, is_mixed

# A model's inputs, and the arrays of their `Labels`.
Batches = tuple[dict[str, tf.Tensor], dict[str, tf.Tensor]]

# Position biases learn quickly. Otherwise the features that go with a slot would take its credit.
_POSITION_RATE = 0.02
# Lifts gradients into float16's range. Keras' own scaler would read the whole table at each step.
_FLOAT16_SCALE = 1024.0
# So few steps, as of an hourly refresh, take less time than making their graph would.
_EAGER_STEPS = 4


class Stepper:
    """Trains a compiled model, beside one bias for each position where there are positions."""

    def __init__(
        self,
        model: keras.Model,
        batch_size: int,
        mean_weight: float,
        position_biases: np.ndarray,
        cluster: Cluster,
        total_steps: float = math.inf,
        heads: Sequence[Head] = (CLICK,),
        kept_negatives: float = 1.0,
    ) -> None:
        self._model, self._heads, self._kept_negatives = model, heads, kept_negatives
        self._cluster = cluster
        self._replica_rows = -(-batch_size // cluster.replicas)
        self.batch_size = self._replica_rows * cluster.replicas
        self._loss_scale = 1 / (self.batch_size * mean_weight)
        self._groups = [(unwrapped(model.optimizer), model.trainable_variables)]
        self.position_biases: list[keras.Variable] = []
        with cluster.strategy.scope():
            if len(position_biases):
                self.position_biases.append(keras.Variable(position_biases, dtype="float32"))
                self._groups.append((LazyAdam(_POSITION_RATE), self.position_biases))
            for optimizer, variables in self._groups:
                optimizer.build(variables)
            if not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)
        self._run = tf.function(self._steps, autograph=False)
        is_plain = cluster.replicas == 1 and is_built_in(model) and not is_mixed(model)
        self._is_eager = is_plain and total_steps <= _EAGER_STEPS

    @property
    def weights(self) -> list[keras.Variable]:
        """What predictions depend on."""
        return [*self._model.weights, *self.position_biases]

    @property
    def state(self) -> list[keras.Variable]:
        """What the next step depends on, the dropout's seeds included."""
        slots = [variable for optimizer, _ in self._groups for variable in optimizer.variables]
        return [*self._model.variables, *self.position_biases, *slots]

    @property
    def position_logits(self) -> np.ndarray:
        """(positions, heads)."""
        return np.reshape([own.numpy() for own in self.position_biases], (-1, len(self._heads)))

    def arrange(self, rows: Rows, own_batch: int | None = None) -> Batches:
        """This worker's share of whole batches: (steps, local replicas, rows, ...).

        Args:
            own_batch: How many of them make a step, if the rows are this worker's alone.
        """
        cluster, steps = self._cluster, len(rows) // (own_batch or self.batch_size)
        workers, worker = (1, 0) if own_batch else (cluster.workers, cluster.worker)
        replica_rows = own_batch // cluster.local_replicas if own_batch else self._replica_rows
        shape = (steps, workers, cluster.local_replicas, replica_rows)
        return tf.nest.map_structure(
            lambda array: tf.constant(array.reshape(shape + array.shape[1:])[:, worker]),
            (rows.inputs, rows.labels.for_loss(self._heads, self._kept_negatives).arrays()),
        )

    def train(self, batches: Batches, cooling: float = 1.0) -> float:
        """Takes a step on each arranged batch, at this share of the rate. Sums their losses."""
        if cooling == 1:
            return self._train(batches)
        # Callbacks may set the rate between calls, so it is put back.
        optimizer = self._groups[0][0]
        rate = optimizer.learning_rate.numpy()
        optimizer.learning_rate = rate * cooling
        loss = self._train(batches)
        optimizer.learning_rate = rate
        return loss

    def _train(self, batches: Batches) -> float:
        if self._is_eager:
            return float(self._steps(batches))
        each = tf.nest.map_structure
        with _forgetting_custom_gradients():
            run = self._run.get_concrete_function(
                each(lambda t: tf.TensorSpec([None, *t.shape[1:]], t.dtype), batches)
            )
        if self._cluster.replicas == 1:
            return float(run(batches))
        # Collectives in a graph's loop share their keys, and then mix up the steps' gradients.
        steps = (operator.itemgetter(slice(s, s + 1)) for s in range(len(batches[0]["ids"])))
        return float(sum(run(each(step, batches)) for step in steps))

    def _steps(self, batches: Batches) -> tf.Tensor:
        strategy, local = self._cluster.strategy, self._cluster.local_replicas

        def step(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            def share(context: Any) -> Batches:
                replica = context.replica_id_in_sync_group % local
                return tf.nest.map_structure(lambda tensor: tensor[index][replica], batches)

            batch = strategy.experimental_distribute_values_from_function(share)
            loss = strategy.reduce("sum", strategy.run(self._step, [batch]), None)
            return index + 1, total + loss

        steps = tf.shape(batches[0]["ids"])[0]
        _, total = tf.while_loop(lambda at, _: at < steps, step, (0, 0.0), parallel_iterations=1)
        return total

    @tf.autograph.experimental.do_not_convert
    def _step(self, batch: Batches) -> tf.Tensor:
        inputs, labels, model = batch[0], Labels(**batch[1]), self._model
        with tf.GradientTape() as tape:
            # Each member of a blend learns by itself, which keeps their mistakes apart.
            apart, members = {"apart": True} if isinstance(model, Blend) else {}, members_of(model)
            logits = tf.cast(model(inputs, training=True, **apart), tf.float32)
            logits = tf.transpose(
                tf.reshape(logits, [-1, len(members), len(self._heads)]), [1, 0, 2]
            )
            for biases in self.position_biases:
                logits += tf.gather(biases.value, labels.positions)
            loss = labels.loss(logits, self._heads) * self._loss_scale
            penalty = sum(tf.cast(term, tf.float32) for term in model.losses)
            penalised = loss + penalty * (inputs["ids"].shape[0] / self.batch_size)
        gradients = _gradients(tape, penalised, [variables for _, variables in self._groups])
        for (optimizer, variables), own in zip(self._groups, gradients, strict=True):
            # A weight that the model doesn't use has no gradient, and Keras would warn of it.
            used = [pair for pair in zip(own, variables, strict=True) if pair[0] is not None]
            optimizer.apply_gradients(used)
        return loss / len(members)


@contextlib.contextmanager
def _forgetting_custom_gradients() -> Iterator[None]:
    """TensorFlow registers each one that is traced for good, and with it the whole graph."""
    registry = ops._gradient_registry._registry
    known = set(registry)
    yield
    for name in registry.keys() - known:
        if name.startswith("CustomGradient"):
            del registry[name]


def _gradients(tape: tf.GradientTape, loss: tf.Tensor, variables: Any) -> Any:
    operations = [] if tf.executing_eagerly() else loss.graph.get_operations()
    if not any(tensor.dtype == tf.float16 for step in operations for tensor in step.outputs):
        return tape.gradient(loss, variables)
    scaled = tape.gradient(loss, variables, tf.constant(_FLOAT16_SCALE))
    return tf.nest.map_structure(_unscaled, scaled)


def _unscaled(gradient: Any) -> Any:
    """The gradient at its true size, without the numbers that overflowed."""
    if gradient is None:
        return None
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(_unscaled(gradient.values), gradient.indices, gradient.dense_shape)
    return tf.where(tf.math.is_finite(gradient), gradient / _FLOAT16_SCALE, 0)

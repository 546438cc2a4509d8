"""Optimizers that touch only the table rows that a batch used."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfctr.layers.settings import config_of
from tfctr.layers.sparse import segment_sum, take


def sum_duplicates(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """Adds up the slices that belong to the same row."""
    rows, positions = tf.unique(gradient.indices, tf.int64)
    sums = segment_sum(gradient.values, positions, tf.size(rows))
    return tf.IndexedSlices(sums, rows, gradient.dense_shape)


def unwrapped(optimizer: keras.optimizers.Optimizer) -> Any:
    """The optimizer inside the loss scaler that Keras adds under `mixed_float16`."""
    return getattr(optimizer, "inner_optimizer", optimizer)


class _LazyOptimizer(keras.optimizers.Optimizer):
    """Routes sparse gradients, with duplicates summed, to a row-wise update.

    A weight with the attribute `pace` takes steps of that many times the learning rate, and a
    table with the attribute `l2` has that penalty.
    """

    # Each weight has two slots: one of this name, and its gradients' squares.
    _first_slot: str
    # Both take the variable, its index, the gradient, the rate and the step.
    _update_rows: Callable[..., None]
    _update_all: Callable[..., None]

    def __init__(self, learning_rate: Any, l2: float, **kwargs: Any) -> None:
        if l2 < 0:
            raise ValueError(f"l2 can't be negative. Received: {l2}")
        rate = float(learning_rate) if isinstance(learning_rate, int) else learning_rate
        super().__init__(learning_rate=rate, **kwargs)
        self.l2 = l2

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._paces = tuple(getattr(variable, "pace", 1.0) for variable in variables)
            self._l2s = tuple(getattr(variable, "l2", 0) or self.l2 for variable in variables)
            names = [self._first_slot, "square"]
            self._firsts, self._squares = self.add_optimizer_variables(variables, names)

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        if tf.distribute.get_strategy().num_replicas_in_sync > 1:
            # Each replica sends a row once, however often its batch used it.
            grads = [sum_duplicates(g) if isinstance(g, tf.IndexedSlices) else g for g in grads]
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        rate = tf.cast(learning_rate, variable.dtype) * self._paces[index]
        step = tf.cast(self.iterations + 1, variable.dtype)
        if isinstance(gradient, tf.IndexedSlices):
            self._update_rows(variable, index, sum_duplicates(gradient), rate, step)
        else:
            self._update_all(variable, index, gradient, rate, step)

    def state_of(self, variable: keras.Variable) -> list[keras.Variable]:
        """What it keeps for this weight, each with an entry for every row."""
        index = self._get_variable_index(variable)
        return [self._firsts[index], self._squares[index]]

    def forget_rows(self, table: keras.Variable, rows: Any) -> None:
        """Gives these rows of the table the state of rows that were never touched."""
        for slots in self._firsts, self._squares:
            slot = slots[self._get_variable_index(table)].value
            _store(rows, (slot, tf.zeros([len(rows), *slot.shape[1:]])))


def _store(rows: tf.Tensor, *updates: tuple[Any, tf.Tensor]) -> None:
    for variable, values in updates:
        tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=values)


@keras.saving.register_keras_serializable("tfctr")
class LazyAdam(_LazyOptimizer):
    """Adam whose cost doesn't grow with the table. It equals Adam when every row is touched.

    Args:
        learning_rate: A number or a Keras schedule.
        l2: Adds l2 / 2 times the table's sum of squares to the loss. A row pays for the steps
            that skipped it when it is next touched. Other weights are not penalised.
        beta_1: Decay of the mean gradient.
        beta_2: Decay of the mean squared gradient.
        epsilon: Keeps the division finite.
    """

    _first_slot = "mean"

    def __init__(
        self,
        learning_rate: Any = 0.001,
        l2: float = 0.0,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, l2, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._last_steps = [
            self.add_variable(variable.shape[:1], dtype="float32", name=f"last_step_{index}")
            for index, variable in enumerate(variables)
        ]

    def state_of(self, variable: keras.Variable) -> list[keras.Variable]:
        return [*super().state_of(variable), self._last_steps[self._get_variable_index(variable)]]

    def forget_rows(self, table: keras.Variable, rows: Any) -> None:
        super().forget_rows(table, rows)
        now = tf.fill([len(rows)], tf.cast(self.iterations, tf.float32))
        _store(rows, (self._last_steps[self._get_variable_index(table)].value, now))

    def _update_rows(
        self, table: Any, index: int, gradient: tf.IndexedSlices, rate: tf.Tensor, step: tf.Tensor
    ) -> None:
        rows, slope = gradient.indices, gradient.values
        means, squares = self._firsts[index].value, self._squares[index].value
        weights = take(table, rows)
        if l2 := self._l2s[index]:
            last_steps = self._last_steps[index].value
            now = tf.cast(step, tf.float32)
            # float32 counts exactly up to 2**24 steps; past that, a gap may round to 0.
            owed = l2 * tf.maximum(now - take(last_steps, rows), 1)
            slope += tf.reshape(owed, [-1] + [1] * (len(table.shape) - 1)) * weights
            _store(rows, (last_steps, tf.fill(tf.shape(rows), now)))
        mean = self.beta_1 * take(means, rows) + (1 - self.beta_1) * slope
        square = self.beta_2 * take(squares, rows) + (1 - self.beta_2) * tf.square(slope)
        decay_1, decay_2 = self.beta_1**step, self.beta_2**step
        size = rate * tf.sqrt(1 - decay_2) / (1 - decay_1)
        weights -= size * mean / (tf.sqrt(square) + self.epsilon)
        _store(rows, (table, weights), (means, mean), (squares, square))

    def _update_all(
        self, variable: Any, index: int, gradient: tf.Tensor, rate: tf.Tensor, step: tf.Tensor
    ) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._firsts[index].value.handle,
            v=self._squares[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | config_of(self, LazyAdam, "learning_rate")


@keras.saving.register_keras_serializable("tfctr")
class LazyFtrl(_LazyOptimizer):
    """FTRL-Proximal (McMahan et al. 2013) that leaves untouched rows as they are.

    Args:
        learning_rate: The paper's alpha.
        l2: Adds l2 / 2 times the table's sum of squares to each step's loss.
        l1: A table weight is exactly 0 until its summed gradient exceeds this.
        beta: Damps a weight's first steps.
    """

    _first_slot = "sum"

    def __init__(
        self,
        learning_rate: Any = 0.1,
        l2: float = 0.0,
        l1: float = 0.0,
        beta: float = 1e-3,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, l2, **kwargs)
        self.l1, self.beta = l1, beta

    def _advance(
        self, weights: Any, total: Any, square: Any, slope: tf.Tensor, rate: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The paper's z, kept times alpha so that rate cuts don't rescale it; n; the divisor."""
        new_square = square + tf.square(slope)
        growth = tf.sqrt(new_square) - tf.sqrt(square)
        # The paper starts every weight at 0. This start keeps any other first value too.
        total = tf.where(square > 0, total, -self.beta * weights)
        return total + rate * slope - growth * weights, new_square, tf.sqrt(new_square) + self.beta

    def _update_rows(
        self, table: Any, index: int, gradient: tf.IndexedSlices, rate: tf.Tensor, step: tf.Tensor
    ) -> None:
        rows = gradient.indices
        state = table, self._firsts[index].value, self._squares[index].value
        weights, total, square = (take(variable, rows) for variable in state)
        total, square, divisor = self._advance(weights, total, square, gradient.values, rate)
        shrunk = tf.sign(total) * tf.nn.relu(tf.abs(total) - rate * self.l1)
        weights = -shrunk / (divisor + rate * self.l2 * step)
        _store(rows, *zip(state, (weights, total, square), strict=True))

    def _update_all(
        self, variable: Any, index: int, gradient: tf.Tensor, rate: tf.Tensor, step: tf.Tensor
    ) -> None:
        sums, squares = self._firsts[index], self._squares[index]
        total, square, divisor = self._advance(variable, sums.value, squares.value, gradient, rate)
        for target, value in (variable, -total / divisor), (sums, total), (squares, square):
            self.assign(target, value)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | config_of(self, LazyFtrl, "learning_rate")

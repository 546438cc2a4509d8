"""Copies of a model's weights that training keeps: their moving average, and the best so far."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import msgspec
import tensorflow as tf

# Smaller gains still make a new best, but don't keep a run going.
_WORTHWHILE_GAIN = 5e-5
_USUAL_COST = 0.25
_RISEN = 1e-3


class MovingAverage(msgspec.Struct):
    """Of the weights over about `epochs` epochs; with 0, it is the weights themselves."""

    epochs: float
    updates: int = 0
    values: list[Any] = []

    def update(self, weights: Sequence[keras.Variable], epochs_since: float) -> None:
        if self.epochs:
            self.updates += 1
            share = max(1 / self.updates, -math.expm1(-epochs_since / self.epochs))
            current = read(weights)
            pairs = zip(self.values or current, current, strict=True)
            self.values = [old + share * (new - old) for old, new in pairs]

    @contextlib.contextmanager
    def in_place_of(self, weights: Sequence[keras.Variable]) -> Iterator[list[tf.Tensor]]:
        live = read(weights)
        assign(weights[: len(self.values)], self.values)
        yield self.values or live
        assign(weights[: len(self.values)], live[: len(self.values)])


class EarlyStopping(msgspec.Struct):
    """Keeps the weights with the lowest cost.

    Attributes:
        first_step: Weights from before this step are kept only until there are later ones.
        best: Which validation's weights are kept.
        stale: Validations since the last worthwhile gain.
    """

    first_step: int = 0
    best: int = -1
    best_step: int = -1
    cost: float = 0.0
    stale: int = 0
    values: list[Any] = []

    @property
    def _worthwhile(self) -> float:
        # Where clicks are rare, the loss is small and so is every gain.
        return _WORTHWHILE_GAIN * min(abs(self.cost) / _USUAL_COST, 1) ** 2

    def is_spent(self, costs: Sequence[float], patience: int) -> bool:
        """It waits while the costs fall again, and twice as long on a plateau."""
        has_risen = costs[-1] - self.cost > _RISEN * abs(self.cost)
        if self.stale < patience * (1 if has_risen else 2):
            return False
        return costs[-1] > costs[-1 - max(patience // 2, 1)] - self._worthwhile

    def judge(self, number: int, step: int, cost: float, values: list[tf.Tensor]) -> None:
        gain = self.cost - cost if self.best_step >= self.first_step else math.inf
        if gain > 0:
            self.best, self.best_step, self.cost, self.values = number, step, cost, values
        self.stale = 0 if gain > self._worthwhile else self.stale + 1


def read(variables: Sequence[keras.Variable]) -> list[tf.Tensor]:
    return [tf.identity(variable.value.read_value()) for variable in variables]


def assign(variables: Sequence[keras.Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value.assign(value)

"""The checkpoint of one phase of training."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import msgspec
import numpy as np
import tensorflow as tf

from tfctr.dataset.rows import Rows
from tfctr.progress import Progress
from tfctr.training.checkpoints import Checkpoints, checksum
from tfctr.training.cluster import Cluster
from tfctr.training.fingerprint import Start, computation_of, remember_start, start_of
from tfctr.training.weights import EarlyStopping, MovingAverage, assign

History = list[dict[str, Any]]


class LoopState(msgspec.Struct):
    """How far a phase has come. The losses are those since the last validation.

    Attributes:
        cooling: The steps between which the learning rate falls to 0.
    """

    average: MovingAverage
    stopping: EarlyStopping
    cooling: tuple[float, float]
    steps: int = 0
    loss_sum: float = 0.0
    loss_steps: int = 0
    finished: bool = False
    history: History = []


class PhaseCheckpoint:
    """Saves a `LoopState` beside the `variables` that the next step depends on."""

    def __init__(
        self, checkpoints: Checkpoints, name: str, variables: Sequence[keras.Variable]
    ) -> None:
        self._checkpoints, self._name, self._variables = checkpoints, name, variables
        self._identity, self._start = "", Start()

    def identify(self, model: keras.Model, valid: Rows, is_users: bool, cluster: Cluster) -> None:
        """Notes what the result depends on besides the data and the settings."""
        if not self._checkpoints.kept:
            return
        shapes = [(tuple(variable.shape), variable.dtype) for variable in self._variables]
        self._identity = str(checksum([repr(shapes), valid.ids, valid.values]))
        if is_users:
            self._identity += computation_of(model, valid.inputs)
            if not model.optimizer.iterations.numpy():
                self._start = start_of(model, drawn_here=cluster.workers == 1)

    def leave(self, model: keras.Model) -> None:
        if self._start != Start():
            remember_start(model, self._start)

    def save(self, state: LoopState) -> None:
        copies = state.average.values, state.stopping.values
        arrays = [*(variable.value for variable in self._variables), *itertools.chain(*copies)]
        # Each copy of a weight is listed as None, and stored among the arrays.
        plain = msgspec.to_builtins(state, enc_hook=lambda tensor: None)
        saved = {"state": plain, "identity": self._identity, "start": vars(self._start)}
        self._checkpoints.save(self._name, saved, arrays)

    def restore(self, cluster: Cluster, progress: Progress) -> LoopState | None:
        """Sets the variables, if every worker has the same checkpoint of this very phase."""
        saved = self._checkpoints.load(self._name, progress, self._fits)
        steps = saved[0]["state"]["steps"] if saved else 0
        if np.ptp(cluster.gather(steps)) or saved is None:
            return None
        state, arrays = msgspec.convert(saved[0]["state"], LoopState), iter(saved[1])
        assign(self._variables, list(itertools.islice(arrays, len(self._variables))))
        for values in state.average.values, state.stopping.values:
            values[:] = [tf.constant(next(arrays)) for _ in values]
        return state

    def _fits(self, saved: dict[str, Any]) -> bool:
        return saved["identity"] == self._identity and self._start.could_be(Start(**saved["start"]))

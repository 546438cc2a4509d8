"""Trains one model until validation stops improving, and leaves it with its best weights."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.allocator import release_freed_memory
from tfctr.config import Config
from tfctr.dataset.rowstore import Rows, RowStore
from tfctr.errors import TrainingError
from tfctr.evaluation.validation import Verdict, judge
from tfctr.features.encoding import Encoding
from tfctr.io.prefetch import prefetched
from tfctr.progress import Progress
from tfctr.trained import scorer_of
from tfctr.training.checkpoints import Checkpoints, checksum
from tfctr.training.cluster import Cluster
from tfctr.training.fingerprint import Start, computation_of, remember_start, start_of
from tfctr.training.steps import Stepper

_CALL_ROWS = 65_536
_AVERAGES_PER_EPOCH = 8
# Smaller gains still make a new best, but don't keep a run going.
_WORTHWHILE_GAIN = 5e-5

History = list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Encoded:
    """The rows that a model trains and is validated on."""

    encoding: Encoding
    train: RowStore
    valid: Rows


@dataclasses.dataclass(frozen=True)
class Surroundings:
    """What a phase reports to and runs on.

    Attributes:
        listener: Told of each new entry of the history.
        hopeless: Told of each validation, it may end the phase early.
    """

    cluster: Cluster
    progress: Progress
    checkpoints: Checkpoints = dataclasses.field(default_factory=Checkpoints)
    callbacks: Sequence[keras.callbacks.Callback] = ()
    listener: Callable[[dict[str, Any]], None] = lambda entry: None
    hopeless: Callable[[History], bool] = lambda history: False


@dataclasses.dataclass
class _Position:
    """How far a phase has come. With the arrays beside it, this is its checkpoint."""

    steps: int = 0
    averages: int = 0
    loss_sum: float = 0.0
    loss_steps: int = 0
    stale: int = 0
    best: int = -1
    finished: bool = False
    history: History = dataclasses.field(default_factory=list)


class Phase:
    """One stretch of training of a compiled model.

    Args:
        whole_first_epoch: Keeps no weights that have yet to see some rows.
    """

    def __init__(
        self,
        name: str,
        model: keras.Model,
        rows: Encoded,
        config: Config,
        surroundings: Surroundings,
        position_biases: np.ndarray,
        whole_first_epoch: bool = False,
    ) -> None:
        assert config.batch_size and config.validations_per_epoch
        self.name, self.model, self.config = name, model, config
        self._rows, self._around = rows, surroundings
        store = rows.train
        self._stepper = Stepper(
            model,
            min(config.batch_size, store.rows),
            store.total_weight / store.rows,
            position_biases,
            surroundings.cluster,
        )
        self._epoch_steps = -(-store.rows // self._stepper.batch_size)
        self._first_keepable = self._epoch_steps if whole_first_epoch else 0
        self._validation_steps = _marks(self._epoch_steps, config.validations_per_epoch)
        self.logits = scorer_of(model)
        self._at = _Position()
        self._identity = ""
        self._start = Start()
        self._best: list[tf.Tensor] = []
        self._average: list[tf.Tensor] = []
        self._callbacks = keras.callbacks.CallbackList(
            list(surroundings.callbacks), model=model, epochs=config.epochs, steps=self._epoch_steps
        )

    @property
    def history(self) -> History:
        return self._at.history

    @property
    def best(self) -> dict[str, Any]:
        """The history's entry for the weights that were kept."""
        return self._at.history[self._at.best]

    @property
    def position_biases(self) -> np.ndarray:
        return np.ravel([biases.numpy() for biases in self._stepper.position_biases])

    @property
    def _learning_rate(self) -> float:
        return float(self.model.optimizer.learning_rate.numpy())

    def run(self) -> "Phase":
        release_freed_memory()
        self._resume()
        self._clock = time.monotonic()
        self.model.stop_training = False
        self._callbacks.on_train_begin()
        try:
            with self._around.checkpoints.holding_signals():
                while not self._at.finished:
                    self._run_epoch()
            _assign(self._stepper.weights, self._best)
        finally:
            if self._start != Start():
                remember_start(self.model, self._start)
        self._callbacks.on_train_end()
        return self

    def save(self) -> None:
        arrays = [
            *(variable.value for variable in self._stepper.state),
            *self._average,
            *self._best,
        ]
        state = {"at": vars(self._at), "identity": self._identity, "start": vars(self._start)}
        self._around.checkpoints.save(self.name, state, arrays)

    def release(self) -> None:
        """Frees the copies of the weights."""
        self._best, self._average = [], []
        release_freed_memory()

    def _identify(self) -> None:
        """Notes what the result depends on besides the data and the settings."""
        model, valid = self.model, self._rows.valid
        shapes = [(tuple(variable.shape), variable.dtype) for variable in self._stepper.state]
        self._identity = str(checksum([repr(shapes), valid["ids"], valid["values"]]))
        if self.config.model == "custom":
            self._identity += computation_of(model, valid)
            if not model.optimizer.iterations.numpy():
                self._start = start_of(model, drawn_here=self._around.cluster.workers == 1)

    def _fits(self, state: dict[str, Any]) -> bool:
        return state["identity"] == self._identity and self._start.could_be(Start(**state["start"]))

    def _resume(self) -> None:
        if self._around.checkpoints.kept:
            self._identify()
        saved = self._around.checkpoints.load(self.name, self._around.progress, self._fits)
        steps = np.array([saved[0]["at"]["steps"] if saved else 0])
        if np.ptp(self._around.cluster.gather(steps)) or saved is None:
            return
        self._at, arrays = _Position(**saved[0]["at"]), iter(saved[1])
        _assign(self._stepper.state, list(itertools.islice(arrays, len(self._stepper.state))))
        averaged = len(self._stepper.weights) if self._at.averages else 0
        self._average = list(map(tf.constant, itertools.islice(arrays, averaged)))
        self._best = list(map(tf.constant, arrays))
        done = self._at.steps / self._epoch_steps
        self._around.progress.say(f"{self.name}: resuming from the checkpoint at epoch {done:.2f}")

    def _run_epoch(self) -> None:
        at, stepper, checkpoints = self._at, self._stepper, self._around.checkpoints
        epoch, done = divmod(at.steps, self._epoch_steps)
        calls = -(-self._epoch_steps * stepper.batch_size // _CALL_ROWS)
        calls = max(calls, _AVERAGES_PER_EPOCH if self.config.averaging else 1)
        calls = len(self._validation_steps) * -(-calls // len(self._validation_steps))
        ends = sorted({*self._validation_steps, *_marks(self._epoch_steps, calls)})
        pieces = self._rows.train.shuffled(epoch, np.diff([0, *ends]) * stepper.batch_size)
        remaining = ((e, stepper.arrange(p)) for e, p in zip(ends, pieces, strict=True) if e > done)
        self._callbacks.on_epoch_begin(epoch)
        total = self._epoch_steps * stepper.batch_size
        with self._around.progress.bar(f"{self.name} epoch {epoch + 1}", total) as bar:
            for end, batches in prefetched(remaining):
                steps = len(batches["labels"])
                self._callbacks.on_train_batch_begin(end - steps)
                loss = stepper.train(batches)
                self._require_finite(loss, "loss")
                at.steps += steps
                at.loss_sum, at.loss_steps = at.loss_sum + loss, at.loss_steps + steps
                self._update_average(steps / self._epoch_steps)
                self._callbacks.on_train_batch_end(end - 1, {"loss": loss / steps})
                bar.update(end * stepper.batch_size - bar.n)
                if end in self._validation_steps or self.model.stop_training:
                    self._validate()
                if end == self._epoch_steps or at.finished:
                    logs = {k: self.history[-1][k] for k in ("loss", "val_loss", "val_auc")}
                    self._callbacks.on_epoch_end(epoch, logs)
                    at.finished |= self.model.stop_training
                if checkpoints.due:
                    self.save()
                    checkpoints.release_signal()
                if at.finished:
                    return

    def _update_average(self, epochs: float) -> None:
        if not self.config.averaging:
            return
        self._at.averages += 1
        share = max(1 / self._at.averages, -math.expm1(-epochs / self.config.averaging))
        current = _read(self._stepper.weights)
        previous = self._average or current
        self._average = [
            old + share * (new - old) for old, new in zip(previous, current, strict=True)
        ]

    def _validate(self) -> None:
        at, config, weights = self._at, self.config, self._stepper.weights
        live = _read(weights)
        if self._average:
            _assign(weights, self._average)
        logits = self.logits(self._rows.valid)
        self._require_finite(float(logits.sum()), "output")
        verdict = judge(logits, self.position_biases, self._rows.valid, config)
        agreed = self._around.cluster.as_on_chief(np.array(dataclasses.astuple(verdict)))
        verdict = Verdict(*agreed.tolist())
        if self._average:
            _assign(weights, live)

        gain = math.inf
        if at.best >= 0 and self.best["steps"] >= self._first_keepable:
            gain = self.best["cost"] - verdict.cost(config)
        self._note(verdict, is_best=gain > 0)
        if gain > 0:
            at.best, self._best = len(at.history) - 1, self._average or live
        at.stale = 0 if gain > _WORTHWHILE_GAIN else at.stale + 1
        if at.stale:
            self.model.optimizer.learning_rate = at.history[-1]["learning_rate"] * config.rate_cut
        at.finished = (
            at.stale == config.patience
            or at.steps >= config.epochs * self._epoch_steps
            or self.model.stop_training
            or self._around.hopeless(at.history)
        )

    def _note(self, verdict: Verdict, is_best: bool) -> None:
        at, now = self._at, time.monotonic()
        entry: dict[str, Any] = {
            "phase": self.name,
            "epoch": at.steps / self._epoch_steps,
            "steps": at.steps,
            "loss": at.loss_sum / at.loss_steps,
            "val_loss": verdict.log_loss,
            "val_auc": verdict.auc,
            "cost": verdict.cost(self.config),
            "learning_rate": self._learning_rate,
            "seconds": now - self._clock,
        }
        at.history.append(entry)
        self._around.listener(entry)
        at.loss_sum, at.loss_steps, self._clock = 0.0, 0, now
        self._around.progress.say(
            "{phase} epoch {epoch:5.2f}  loss {loss:.4f}  valid log loss {val_loss:.4f}  "
            "AUC {val_auc:.4f}  {seconds:.1f} s".format(**entry)
            + "  *" * is_best
        )

    def _require_finite(self, number: float, what: str) -> None:
        if not math.isfinite(number):
            epoch = self._at.steps // self._epoch_steps + 1
            raise TrainingError(
                f"The {self.name} model's {what} became NaN or infinite in epoch {epoch}: training "
                f"diverged at learning rate {self._learning_rate:g}. "
                "Lower --learning-rate, or check the sample weights."
            )


def _marks(steps: int, parts: int) -> set[int]:
    """The steps that end each of these nearly equal parts."""
    return {-(-steps * part // parts) for part in range(1, parts + 1)}


def _read(variables: Sequence[keras.Variable]) -> list[tf.Tensor]:
    return [tf.identity(variable.value.read_value()) for variable in variables]


def _assign(variables: Sequence[keras.Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value.assign(value)

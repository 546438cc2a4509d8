"""Trains a model until validation stops improving, and leaves it with its best weights."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tensorflow.python.eager import context

from tfctr.allocator import release_freed_memory
from tfctr.config import Config
from tfctr.errors import TrainingError
from tfctr.evaluation.validation import judge
from tfctr.io.prefetch import prefetched
from tfctr.progress import Progress
from tfctr.recipe import Recipe
from tfctr.trained import Scorer, scorer_of
from tfctr.training.checkpoints import Checkpoints
from tfctr.training.cluster import Cluster, default_cluster
from tfctr.training.preparation import EncodedLog
from tfctr.training.resuming import History, LoopState, PhaseCheckpoint
from tfctr.training.steps import Stepper
from tfctr.training.tensorboard import scalar_writer
from tfctr.training.weights import EarlyStopping, MovingAverage, assign, read

_CALL_ROWS = 65_536
_CALLS_PER_EPOCH = 8
# The last share of the steps, over which the learning rate falls to 0.
_COOLED = 0.3
# A warm start is good already, so each epoch must gain more than few validation clicks show by
# luck: this share of the cost, over the root of their number.
_EPOCH_TOLL = 0.04
# A row of many impressions is explained by its ids alone. Hiding some teaches what to do without.
_HIDDEN_IDS = 0.05


@dataclasses.dataclass(frozen=True)
class Phase:
    """A finished stretch of training. `best` is the history's entry for the weights kept."""

    model: keras.Model
    logits: Scorer
    position_biases: np.ndarray
    history: History
    best: dict[str, Any]
    stepper: Stepper


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Runs phases on a cluster.

    Attributes:
        listeners: Are told the history after each validation. One may return True to stop.
    """

    cluster: Cluster
    progress: Progress
    checkpoints: Checkpoints = dataclasses.field(default_factory=Checkpoints)
    callbacks: Sequence[keras.callbacks.Callback] = ()
    listeners: Sequence[Callable[[History], bool | None]] = ()

    @classmethod
    def of(
        cls,
        config: Config,
        progress: Progress,
        identity: str,
        checkpoint: Path | None,
        callbacks: Sequence[keras.callbacks.Callback],
        cluster: Cluster | None,
    ) -> Trainer:
        cluster = cluster or default_cluster()
        cluster.require_same(identity, "data, settings or published model")
        progress.say(cluster.describe())
        if cluster.replicas == 1:
            # TensorFlow's cache of kernels would otherwise grow with each fit in a process.
            context.context().clear_kernel_cache()
        is_chief = not cluster.worker
        checkpoints = Checkpoints(checkpoint, identity, config.checkpoint_seconds, is_chief)
        if checkpoints.discarded:
            progress.say("The checkpoint is of other data or settings, so training starts over.")
        listeners = [scalar_writer(config.tensorboard)] if config.tensorboard and is_chief else []
        return cls(cluster, progress, checkpoints, callbacks, listeners)

    def train(
        self,
        name: str,
        model: keras.Model,
        rows: EncodedLog,
        recipe: Recipe,
        position_biases: np.ndarray,
        *,
        least_epochs: int = 0,
        is_last: bool = True,
        start: dict[str, Any] | None = None,
        after: Phase | None = None,
    ) -> Phase:
        """Trains a compiled model. The weights kept have had `least_epochs` or more.

        Args:
            position_biases: (positions, heads). It learns that many of the labels.
            start: An earlier phase's history entry for the very function that the model begins as.
            after: An earlier phase of this very model, whose graphs need not be made again.
        """
        release_freed_memory()
        loop = _Loop(self, name, model, rows, recipe, position_biases, least_epochs, after)
        phase = loop.run(is_last, start)
        release_freed_memory()
        return phase


class _Loop:
    """Takes steps, and at their marks averages, validates, calls back and saves."""

    def __init__(
        self,
        trainer: Trainer,
        name: str,
        model: keras.Model,
        rows: EncodedLog,
        recipe: Recipe,
        position_biases: np.ndarray,
        least_epochs: int,
        after: Phase | None,
    ) -> None:
        self._trainer, self._name, self._model, self._rows = trainer, name, model, rows
        self._recipe, store, cluster = recipe, rows.train, trainer.cluster
        self._heads = rows.features.heads[: position_biases.shape[1]]
        batch_size = min(recipe.batch_size, store.rows)
        mean_weight = store.total_weight / store.rows
        steps = recipe.epochs * store.rows / batch_size
        if after and after.stepper.batch_size <= store.rows:
            self._stepper: Stepper = after.stepper
        else:
            labels = self._heads, recipe.kept_negatives
            self._stepper = Stepper(
                model, batch_size, mean_weight, position_biases, cluster, steps, *labels
            )
        self._epoch_steps = -(-store.rows // self._stepper.batch_size)
        self._logits = after.logits if after else scorer_of(model)
        self._callbacks = keras.callbacks.CallbackList(
            list(trainer.callbacks), model=model, epochs=recipe.epochs, steps=self._epoch_steps
        )
        self._checkpoint = PhaseCheckpoint(trainer.checkpoints, name, self._stepper.state)
        self._checkpoint.identify(model, rows.valid, recipe.model == "custom", cluster)
        stopping = EarlyStopping(least_epochs * self._epoch_steps)
        restored = self._checkpoint.restore(cluster, trainer.progress)
        last = recipe.epochs * self._epoch_steps
        cooling = (1 - _COOLED) * last, last
        self._at = restored or LoopState(MovingAverage(recipe.averaging), stopping, cooling)
        if restored:
            trainer.progress.say(f"{name}: resuming from the checkpoint at epoch {self._epoch:.2f}")
        self._clock = time.monotonic()
        clicks = rows.valid.labels.click_count
        self._toll = _EPOCH_TOLL / math.sqrt(max(clicks, 1)) if least_epochs else 0.0

    @property
    def _epoch(self) -> float:
        return self._at.steps / self._epoch_steps

    def run(self, is_last: bool, start: dict[str, Any] | None) -> Phase:
        at, model = self._at, self._model
        if start and not at.history:
            at.stopping.judge(0, 0, start["cost"], read(self._stepper.weights))
            # Phase 2 has another penalty, and gets worse before it gets better, so it has two more
            # epochs of patience.
            at.stopping.stale = -2 * self._recipe.validations_per_epoch
            at.history.append(start | {"phase": self._name, "epoch": 0.0, "steps": 0, "seconds": 0})
        model.stop_training = False
        self._callbacks.on_train_begin()
        try:
            with self._trainer.checkpoints.holding_signals():
                while not at.finished:
                    self._run_epoch()
            assign(self._stepper.weights, at.stopping.values)
        finally:
            self._checkpoint.leave(model)
        self._callbacks.on_train_end()
        if not is_last:
            self._checkpoint.save(at)
        best = at.history[at.stopping.best]
        stepper = self._stepper
        return Phase(model, self._logits, stepper.position_logits, at.history, best, stepper)

    def _run_epoch(self) -> None:
        at, stepper, checkpoints = self._at, self._stepper, self._trainer.checkpoints
        epoch, done = divmod(at.steps, self._epoch_steps)
        total = self._epoch_steps * stepper.batch_size
        validations = _marks(self._epoch_steps, self._recipe.validations_per_epoch)
        calls = max(-(-total // _CALL_ROWS), _CALLS_PER_EPOCH)
        calls = len(validations) * -(-calls // len(validations))
        ends = sorted(validations | _marks(self._epoch_steps, calls))
        store, local = self._rows.train, self._trainer.cluster.local_replicas
        is_own, step_rows = store.team.workers > 1, stepper.batch_size
        if is_own:
            # All workers take as many steps, so each has a part of the batch as large as its share.
            step_rows = local * max(-(-store.own_rows // (self._epoch_steps * local)), 1)
        pieces = store.shuffled(epoch, np.diff([0, *ends]) * step_rows)
        if self._recipe.impressions:
            random = np.random.default_rng([self._recipe.seed, epoch])
            pieces = (self._rows.features.with_ids_hidden(p, _HIDDEN_IDS, random) for p in pieces)
        remaining = (
            (end, stepper.arrange(piece, step_rows if is_own else None))
            for end, piece in zip(ends, pieces, strict=True)
            if end > done
        )
        self._callbacks.on_epoch_begin(epoch)
        with self._trainer.progress.bar(f"{self._name} epoch {epoch + 1}", total) as bar:
            for end, batches in prefetched(remaining):
                steps = end - at.steps % self._epoch_steps
                self._callbacks.on_train_batch_begin(end - steps)
                begin, last = at.cooling
                cooling = min((last - at.steps - steps / 2) / (last - begin), 1)
                loss = self._finite(stepper.train(batches, max(cooling, 0)), "loss")
                at.steps += steps
                at.loss_sum, at.loss_steps = at.loss_sum + loss, at.loss_steps + steps
                at.average.update(stepper.weights, steps / self._epoch_steps)
                self._callbacks.on_train_batch_end(end - 1, {"loss": loss / steps})
                bar.update(end * stepper.batch_size - bar.n)
                if end in validations or self._model.stop_training:
                    self._validate()
                if end == self._epoch_steps or at.finished:
                    logs = {key: at.history[-1][key] for key in ("loss", "val_loss", "val_auc")}
                    self._callbacks.on_epoch_end(epoch, logs)
                    at.finished |= self._model.stop_training
                if checkpoints.due:
                    self._checkpoint.save(at)
                    checkpoints.release_signal()
                if at.finished:
                    return

    def _validate(self) -> None:
        at, recipe, stepper, valid = self._at, self._recipe, self._stepper, self._rows.valid
        with at.average.in_place_of(stepper.weights) as values:
            logits = self._logits(valid)
            self._finite(float(logits.sum()), "output")
            biases = stepper.position_logits
            verdicts = [judge(logits, biases, valid.labels, recipe, head) for head in self._heads]
        losses, aucs = self._trainer.cluster.as_on_chief(np.array(verdicts)).T
        log_loss, auc = float(losses[0]), float(aucs[0])
        cost = float(-np.nansum(aucs) if recipe.monitor == "auc" else losses.sum())
        cost += abs(cost) * self._toll * self._epoch
        at.stopping.judge(len(at.history), at.steps, cost, values)
        optimizer, now = self._model.optimizer, time.monotonic()
        entry: dict[str, Any] = {
            "phase": self._name,
            "epoch": self._epoch,
            "steps": at.steps,
            "loss": at.loss_sum / at.loss_steps,
            "val_loss": log_loss,
            "val_auc": auc,
            "cost": cost,
            "learning_rate": float(optimizer.learning_rate.numpy()),
            "seconds": now - self._clock,
        }
        at.history.append(entry)
        at.loss_sum, at.loss_steps, self._clock = 0.0, 0, now
        self._trainer.progress.say(
            "{phase} epoch {epoch:5.2f}  loss {loss:.4f}  valid log loss {val_loss:.4f}  "
            "AUC {val_auc:.4f}  {seconds:.1f} s".format(**entry)
            + "  *" * (at.stopping.best_step == at.steps)
        )
        if at.stopping.stale > 0:
            optimizer.learning_rate = entry["learning_rate"] * recipe.rate_cut
        wishes = [listener(at.history) for listener in self._trainer.listeners]
        is_spent = at.stopping.is_spent([own["cost"] for own in at.history], recipe.patience)
        is_cooling = at.steps > at.cooling[0]
        if is_spent and not (is_cooling or at.average.epochs):
            # Without an average to smooth the steps' noise, it cools until the next validation.
            marks = _marks(self._epoch_steps, recipe.validations_per_epoch)
            done = at.steps % self._epoch_steps
            at.cooling = at.steps, at.steps + min(mark for mark in marks if mark > done) - done
            is_spent = False
        is_over = is_spent or at.steps >= at.cooling[1]
        at.finished = is_over or self._model.stop_training or any(wishes)

    def _finite(self, number: float, what: str) -> float:
        if not math.isfinite(number):
            raise TrainingError(
                f"The {self._name} model's {what} became NaN or infinite in epoch "
                f"{int(self._epoch) + 1}: training diverged at learning rate "
                f"{float(self._model.optimizer.learning_rate.numpy()):g}. "
                "Lower --learning-rate, or check the sample weights."
            )
        return number


def _marks(steps: int, parts: int) -> set[int]:
    """The steps that end each of these nearly equal parts."""
    return {-(-steps * part // parts) for part in range(1, parts + 1)}

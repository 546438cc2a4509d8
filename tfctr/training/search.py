"""Picks the recipe on validation rows: each change to the best one so far stays if it helps."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.split import DAY
from tfctr.errors import TrainingError
from tfctr.evaluation.validation import calibrate
from tfctr.models import MODELS
from tfctr.models.base import DeepModel
from tfctr.progress import Progress
from tfctr.recipe import Recipe, recipe_for
from tfctr.training.models import train_phases
from tfctr.training.pair_selection import useful_pairs
from tfctr.training.preparation import Preparation
from tfctr.training.resuming import History
from tfctr.training.trainer import Phase, Trainer

Choices = dict[str, Any]

# A share of the cost. Anything less is as likely luck, and the simpler recipe stays.
_WORTHWHILE = 3e-4
_CROSSES = 2
_PAST_RATES = 4
_MANY_IDS = 20
_NORMALIZED_FROM_ROWS = 50_000


def first_choices(log: ClickLog) -> Choices:
    """What a log's time calls for, with a search or without."""
    sample, clock = log.sample, log.inputs.clock
    if not log.timeline:
        # Where the same days validate, what was special about each can be learned.
        days = np.unique(sample.numbers(clock.name) // DAY) if clock else np.zeros(0)
        return {"day_field": True} if len(days) > 2 else {}
    sizes = {c.name: len(sample.values[c.name]) for c in log.columns if c.kind == "categorical"}
    varied = sorted((n for n in sizes if sizes[n] >= _MANY_IDS), key=lambda n: (-sizes[n], n))

    def follows_from(name: str, other: str) -> bool:
        pairs = sample.codes[name].astype(np.int64) * sizes[other] + sample.codes[other]
        return len(pd.unique(pairs)) < 1.05 * sizes[other] < len(sample) / 2

    # An ad's campaign says less that is new than the user does.
    leading: list[str] = []
    for name in varied:
        if len(leading) < _PAST_RATES and not any(follows_from(name, own) for own in leading):
            leading.append(name)
    return {"rates": [[name] for name in dict.fromkeys(leading + varied)][:_PAST_RATES]}


class Search:
    """Tries a small portfolio of changes to the plain recipe, holding what the user set.

    Attributes:
        trials: What was tried and how it fared, in order. Each has the `choices` behind it.
        phases: The winner as it was trained, unless that was before a checkpoint.
    """

    def __init__(self, preparation: Preparation, trainer: Trainer) -> None:
        self._preparation, self._log, self._trainer = preparation, preparation.log, trainer
        self._config = preparation.log.config
        saved = trainer.checkpoints.load("search", trainer.progress)
        self._earlier = {trial["name"]: trial for trial in saved[0]} if saved else {}
        if np.ptp(trainer.cluster.gather(np.array([len(self._earlier)]))):
            self._earlier = {}
        self._wants_pairs = None in (self._config.rates, self._config.cross)
        self.trials: list[dict[str, Any]] = []
        self.phases: list[Phase] = []
        self._best: dict[str, Any] = {"choices": {}, "cost": math.inf, "epoch": math.inf}

    def run(self, first: Choices) -> Choices:
        self._best["choices"] = first
        if self._earlier:
            self._trainer.progress.say("search: resuming from the checkpoint")
        tried = []
        for name, change in self._portfolio():
            choices = self._best["choices"] | change
            recipe = recipe_for(self._config, self._log.train_rows, choices)
            if recipe not in tried:
                tried.append(recipe)
                self._judge(self._earlier.get(name) or self._try(name, choices, recipe))
        return self._best["choices"]

    def summary(self) -> list[dict[str, Any]]:
        return [{k: v for k, v in t.items() if k not in ("pairs", "cost")} for t in self.trials]

    def _portfolio(self) -> Iterator[tuple[str, Choices]]:
        yield "plain", {}
        if self._may_smooth():
            yield "smooth numbers", {"numeric_encoding": "smooth", "buckets": 8}
        if self._best["choices"].get("day_field"):
            yield "no day field", {"day_field": False}
        if self._config.model == "fnn" and self._config.pretrain != "none":
            # An FM that has fitted the training rows closely makes the network trust it too much.
            yield "simpler FM", {"fm_l2_factor": 100}
        pairs = self._best.get("pairs", [])
        self._wants_pairs = False
        known = self._best["choices"].get("rates", [])
        more = [pair for pair in pairs if list(pair) not in map(list, known)]
        yield "click rates", {"rates": known + more[: _PAST_RATES if self._log.timeline else None]}
        is_deep = issubclass(MODELS[self._config.model], DeepModel)
        # A strong penalty holds a network's embeddings down unless its steps are longer too.
        yield "stronger L2", {"l2_factor": 6, "rate_factor": 2 if is_deep else 1}
        if "l2_factor" not in self._best["choices"]:
            yield "weaker L2", {"l2_factor": 0.1}
        elif not is_deep:
            yield "far stronger L2", {"l2_factor": 30}
        elif self._log.train_rows >= _NORMALIZED_FROM_ROWS:
            yield "batch norm", {"batch_norm": True, "dropout": 0.2}
        if self._best["choices"].get("rates", []) != known or self._config.rates is not None:
            yield "crosses", {"cross": [pair for pair in pairs if len(pair) == 2][:_CROSSES]}

    def _may_smooth(self) -> bool:
        """Whether there are numbers, and the user joins none to a field, which takes buckets."""
        numeric = {c.name.lower() for c in self._log.columns if c.kind == "numeric"}
        joined = [*(self._config.cross or ()), *(self._config.rates or ())]
        is_open = bool(numeric) and self._config.numeric_encoding is None
        return is_open and numeric.isdisjoint(name.lower() for names in joined for name in names)

    def _try(self, name: str, choices: Choices, recipe: Recipe) -> dict[str, Any]:
        start = time.monotonic()
        trial: dict[str, Any] = {"name": name, "choices": choices, "cost": math.inf}
        rows = self._preparation.fitted(recipe)
        quiet = Trainer(self._trainer.cluster, Progress(False), listeners=[self._is_hopeless])
        try:
            with self._trainer.progress.bar(f"search: {name}"):
                phases = train_phases(rows, recipe, quiet, len(self._log.positions))
        except TrainingError:
            if not self.trials:
                raise
            return trial | {"val_loss": math.nan, "val_auc": math.nan, "epoch": 0, "seconds": 0}
        last = phases[-1]
        trial |= {key: last.best[key] for key in ("cost", "val_loss", "val_auc", "epoch")}
        if self._improves(trial):
            self.phases = phases
            if self._wants_pairs:
                logits = self._trainer.cluster.as_on_chief(last.logits(rows.valid))
                _, served = calibrate(logits, last.position_biases, rows.valid.labels, recipe)
                single = self._preparation.of_columns(recipe)
                trial["pairs"] = useful_pairs(single, served(logits))
        return trial | {"seconds": time.monotonic() - start}

    def _improves(self, trial: dict[str, Any]) -> bool:
        return trial["cost"] + _WORTHWHILE * abs(trial["cost"]) < self._best["cost"]

    def _judge(self, trial: dict[str, Any]) -> None:
        trial["kept"] = self._improves(trial)
        if trial["kept"]:
            self._best = trial
        self.trials.append(trial)
        self._trainer.checkpoints.save("search", self.trials)
        self._trainer.progress.say(
            "search: {name:<15} valid log loss {val_loss:.4f}  AUC {val_auc:.4f}  "
            "{seconds:.1f} s".format(**trial)
            + "  kept" * trial["kept"]
        )

    def _is_hopeless(self, history: History) -> bool:
        """Whether it has had the winner's time, and going on at its recent pace would not do."""
        # Only the last phase can tell whether a recipe is worth finishing.
        if history[-1]["phase"] != self._config.model:
            return False
        if history[-1]["epoch"] < self._best["epoch"] or len(history) < 4:
            return False
        costs = np.minimum.accumulate([entry["cost"] for entry in history])
        recent_gain = costs[len(costs) * 2 // 3 - 1] - costs[-1]
        return bool(costs[-1] - 2 * recent_gain > self._best["cost"])

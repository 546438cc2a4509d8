"""A task's settings, its timing, and the pandas preparation that most peers' examples use."""

import json
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

Job = SimpleNamespace
_ROUNDS = 5


def main(**tasks: Callable[[Job], Any]) -> None:
    job = Job(**json.loads(sys.argv[1]))
    job.folder = Path(job.folder)
    job.folder.mkdir(exist_ok=True)
    print(f"\n{json.dumps(tasks[job.task](job))}")


def rows_per_second(train: Callable[[], object], rows: int) -> float:
    return rates([train], rows)[0]


def rates(rivals: list[Callable[[], object]], rows: int) -> list[float]:
    """Medians of several rounds after a warm-up. Taking turns evens out a noisy machine."""
    seconds = np.zeros((_ROUNDS + 1, len(rivals)))
    for turn in np.ndindex(seconds.shape):
        start = time.perf_counter()
        rivals[turn[1]]()
        seconds[turn] = time.perf_counter() - start
    return (rows / np.median(seconds[1:], axis=0)).tolist()


def step_rows(job: Job) -> tuple[dict[str, np.ndarray], dict[str, int], np.ndarray]:
    """Each field's ids and size, and the labels."""
    saved = np.load(job.steps)
    names = [f"f{number}" for number in range(len(saved["sizes"]))]
    ids = dict(zip(names, saved["ids"][: job.rows].T.astype(np.int64, order="C"), strict=True))
    return ids, dict(zip(names, saved["sizes"].tolist(), strict=True)), saved["labels"][: job.rows]


def read_table(path: str, columns: list[str] | None = None) -> pd.DataFrame:
    if path.endswith(".parquet"):
        return pd.read_parquet(path, columns=columns)
    return pd.read_csv(path, usecols=columns)


def scored(job: Job, scores: np.ndarray) -> dict[str, float]:
    from sklearn.metrics import log_loss, roc_auc_score

    labels, scores = read_table(job.test, ["label"])["label"], np.ravel(scores)
    return {"auc": roc_auc_score(labels, scores), "log_loss": log_loss(labels, scores)}


def write_scores(job: Job, scores: np.ndarray) -> None:
    pd.DataFrame({"ctr": np.ravel(scores)}).to_csv(job.folder / "scores.csv", index=False)


def read_frame(job: Job, path: str) -> pd.DataFrame:
    types = dict.fromkeys(job.ids, pa.dictionary(pa.int32(), pa.string()))
    options = pyarrow.csv.ConvertOptions(column_types=types)
    return pyarrow.csv.read_csv(path, convert_options=options).to_pandas()


class Preparation:
    """Numbers the ids seen twice, with 0 for all others, and scales the logarithms of numbers.

    It works on pandas categories, which is several times faster than `LabelEncoder`.
    """

    def __init__(self, job: Job, train: pd.DataFrame) -> None:
        counts = {name: train[name].value_counts() for name in job.ids}
        self.ids = {n: pd.Index(list(seen.index[seen >= 2])) for n, seen in counts.items()}
        self.sizes = {name: len(ids) + 1 for name, ids in self.ids.items()}
        logs = {name: self._log(train[name]) for name in job.numbers}
        self.ranges = {name: (x.min(), np.ptp(x) or 1) for name, x in logs.items()}

    def __call__(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        inputs = {}
        for name, ids in self.ids.items():
            numbers = np.append(ids.get_indexer(frame[name].cat.categories) + 1, 0)
            inputs[name] = numbers.astype(np.int32)[frame[name].cat.codes]
        for name, (lowest, span) in self.ranges.items():
            inputs[name] = ((self._log(frame[name]) - lowest) / span).astype(np.float32)
        return inputs

    @staticmethod
    def _log(numbers: pd.Series) -> np.ndarray:
        return np.log1p(numbers.fillna(0).clip(lower=0).to_numpy(float))

    def save(self, job: Job) -> None:
        (job.folder / "preparation.pickle").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(job: Job) -> Preparation:
        return pickle.loads((job.folder / "preparation.pickle").read_bytes())

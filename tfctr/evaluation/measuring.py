"""Scores labelled rows as a stream: metrics, drift of each column, and calibration by slice."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfctr.config import Config
from tfctr.dataset.blocks import id_text
from tfctr.dataset.rows import Labels, joined
from tfctr.errors import InputError
from tfctr.evaluation.drift import Drift
from tfctr.io.cells import Batch, Cells
from tfctr.trained import TrainedModel

MAX_SLICES = 10_000


def evaluate(
    trained: TrainedModel, batches: Iterable[Batch], config: Config, by: str | None = None
) -> dict[str, Any]:
    """`metrics.summarize`, with `drift` by column and, if `by` names a column, its `slices`."""
    drift = Drift(trained)
    parts, scores, slices = [], [], pd.DataFrame()
    for batch, block, rows, own in trained.score_batches(batches, config):
        parts.append(block.labels)
        scores.append(own)
        drift.add(block, rows)
        if by is not None:
            sums = _slice_sums(batch.cells[by], block.labels.of_all_traffic(config), own)
            if len(slices := slices.add(sums, fill_value=0)) > MAX_SLICES:
                raise InputError(
                    f"{batch.source}: column {by!r} has over {MAX_SLICES:,} values. "
                    "Choose a coarser column for --by."
                )
    if not parts:
        raise InputError("There are no rows to evaluate.")
    labels = joined(parts).of_all_traffic(config)
    parts.clear()
    result: dict[str, Any] = labels.summary(np.concatenate(scores))
    result["drift"] = drift.by_column()
    return result if by is None else result | {"by": by, "slices": _slice_metrics(slices)}


def _slice_sums(cells: Cells, labels: Labels, scores: np.ndarray) -> pd.DataFrame:
    weighted = {"observed": labels.clicks, "predicted": scores, "weight": 1}
    weighted["log_loss"] = labels.row_losses(scores)
    terms = {"rows": None, "clicks": labels.clicks}
    terms |= {key: term * labels.weights for key, term in weighted.items()}
    sums = {key: np.bincount(cells.codes, term, len(cells.values)) for key, term in terms.items()}
    by_value = pd.DataFrame(sums).groupby(id_text(cells).to_numpy(zero_copy_only=False)).sum()
    return by_value[by_value["rows"] > 0]


def _slice_metrics(sums: pd.DataFrame) -> list[dict[str, Any]]:
    table = sums[["rows", "clicks"]].astype(int)
    for mean in ("observed", "predicted", "log_loss"):
        table[mean] = sums[mean] / sums["weight"]
    table["predicted_over_observed"] = table["predicted"] / table["observed"].replace(0, np.nan)
    ordered = table.sort_values("rows", ascending=False, kind="stable")
    return ordered.rename_axis("value").reset_index().to_dict("records")

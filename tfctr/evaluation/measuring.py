"""Scores labelled rows as a stream: metrics, drift of each column, and calibration by slice."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfctr.config import Config
from tfctr.dataset.aligned import joined
from tfctr.dataset.blocks import id_text
from tfctr.dataset.labels import Labels
from tfctr.errors import InputError
from tfctr.evaluation.drift import Drift
from tfctr.io.cells import Batch, Cells
from tfctr.schema import CLICK, Head
from tfctr.trained import TrainedModel

MAX_SLICES = 10_000


def evaluate(
    trained: TrainedModel, batches: Iterable[Batch], config: Config, by: str | None = None
) -> dict[str, Any]:
    """`metrics.summarize`, with `drift` by column and, if `by` names a column, its `slices`.

    `labels` has the same, less the drift, for each label after the first that the rows hold.
    """
    heads = trained.features.heads
    drift = Drift(trained)
    parts, scores, slices = [], [], [pd.DataFrame()] * len(heads)
    for batch, block, rows, own in trained.score_batches(batches, config):
        parts.append(block.labels)
        scores.append(own)
        drift.add(block, rows)
        for at, head in enumerate(heads if by else ()):
            view = block.labels.of_all_traffic(config).of(head)
            slices[at] = slices[at].add(
                _slice_sums(batch.cells[str(by)], view, own[:, at]), fill_value=0
            )
            if len(slices[at]) > MAX_SLICES:
                raise InputError(
                    f"{batch.source}: column {by!r} has over {MAX_SLICES:,} values. "
                    "Choose a coarser column for --by."
                )
    if not parts:
        raise InputError("There are no rows to evaluate.")
    labels = joined(parts).of_all_traffic(config)
    parts.clear()
    outputs = np.concatenate(scores)

    def measured(head: Head) -> dict[str, Any]:
        summary = labels.of(head).summary(outputs[:, head.number])
        return summary | ({"by": by, "slices": _slice_metrics(slices[head.number])} if by else {})

    further = {head.name: measured(head) for head in heads[1:] if labels.of(head).weights.any()}
    result = measured(CLICK) | {"drift": drift.by_column()}
    return result | {"labels": further} if further else result


def _slice_sums(cells: Cells, labels: Labels, scores: np.ndarray) -> pd.DataFrame:
    weighted = {"observed": labels.clicks, "predicted": scores, "weight": 1}
    weighted["log_loss"] = labels.row_losses(scores)
    sizes = labels.sizes.astype(np.float64)
    terms = {"rows": sizes, "clicks": labels.clicks * sizes}
    terms |= {key: term * labels.weights for key, term in weighted.items()}
    sums = {key: np.bincount(cells.codes, term, len(cells.values)) for key, term in terms.items()}
    by_value = pd.DataFrame(sums).groupby(id_text(cells).to_numpy(zero_copy_only=False)).sum()
    return by_value[by_value["rows"] > 0]


def _slice_metrics(sums: pd.DataFrame) -> list[dict[str, Any]]:
    table = sums[["rows", "clicks"]].round().astype(int)
    for mean in ("observed", "predicted", "log_loss"):
        table[mean] = sums[mean] / sums["weight"]
    table["predicted_over_observed"] = table["predicted"] / table["observed"].replace(0, np.nan)
    ordered = table.sort_values("rows", ascending=False, kind="stable")
    return ordered.rename_axis("value").reset_index().to_dict("records")

"""Scores labelled rows as a stream: metrics, drift of each column, and calibration by slice."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfctr import metrics
from tfctr.config import Config
from tfctr.dataset.blocks import Block, id_text, is_missing, true_weights
from tfctr.dataset.rowstore import Rows, join_rows
from tfctr.errors import InputError
from tfctr.features.encoding import Encoding
from tfctr.io.cells import Batch
from tfctr.trained import Fitted

MAX_SLICES = 10_000


def evaluate(
    fitted: Fitted, batches: Iterable[Batch], config: Config, by: str | None = None
) -> dict[str, Any]:
    """`metrics.summarize`, with `drift` by column and, if `by` names a column, its `slices`."""
    facts, encoding = fitted.record.facts, fitted.encoding
    missing: Counter[str] = Counter()
    unseen: Counter[str] = Counter()
    parts, slices = [], pd.DataFrame()

    for batch, block, rows in fitted.score_batches(batches, config):
        scores, weights = rows["scores"], true_weights(rows, config)
        parts.append(block.targets | {"scores": scores, "weights": weights.astype(np.float32)})
        missing.update({name: int(_missing_rows(block, name).sum()) for name in block.values})
        unseen.update({n: int(m.sum()) for n, m in unseen_rows(encoding, block, rows).items()})
        if by is not None:
            slices = slices.add(_slice_sums(batch, by, parts[-1]), fill_value=0)
            if len(slices) > MAX_SLICES:
                raise InputError(
                    f"{batch.source}: column {by!r} has over {MAX_SLICES:,} values. "
                    "Choose a coarser column for --by."
                )
    if not parts:
        raise InputError("There are no rows to evaluate.")
    scored = join_rows(parts)
    parts.clear()
    result: dict[str, Any] = summary_of(scored, scored["scores"], scored["weights"])
    result["drift"] = {
        name: {
            "missing": missing[name] / result["rows"],
            "missing_in_training": facts.missing[name],
            "unseen": unseen[name] / result["rows"] if name in facts.unseen else None,
            "unseen_in_training": facts.unseen.get(name),
        }
        for name in facts.missing
    }
    return result if by is None else result | {"by": by, "slices": _slice_metrics(slices)}


def summary_of(targets: Rows, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    return metrics.summarize(targets["labels"], scores, weights, targets.get("groups"))


def unseen_rows(encoding: Encoding, block: Block, rows: Rows) -> dict[str, np.ndarray]:
    """For each column with a vocabulary, which rows hold an id that has no row of its own."""
    masks = {}
    for field in encoding.fields:
        if field.encoding in ("id", "list") and field.name in encoding.vocabularies:
            slots = encoding.layout.slots_of(field.name)
            ids = rows["ids"][:, slots]
            shared = (ids >= field.first_row) & (ids < field.first_row + field.rows)
            if field.encoding == "list":
                shared &= rows["values"][:, slots] != 0
            masks[field.name] = shared.any(axis=1) & ~_missing_rows(block, field.name)
    return masks


def unseen_shares(encoding: Encoding, block: Block, rows: Rows) -> dict[str, float]:
    weights = rows["weights"] / max(rows["weights"].sum(dtype=float), 1e-30)
    return {
        name: float(weights @ mask) for name, mask in unseen_rows(encoding, block, rows).items()
    }


def _missing_rows(block: Block, name: str) -> np.ndarray:
    return is_missing(block.values[name])[block.codes[name]]


def _slice_sums(batch: Batch, by: str, scored: Rows) -> pd.DataFrame:
    cells, labels, scores = batch.cells[by], scored["labels"], scored["scores"]
    weighted = {"observed": labels, "predicted": scores, "weight": 1}
    weighted["log_loss"] = metrics.row_losses(labels, scores)
    terms = {"rows": None, "clicks": labels} | {
        k: v * scored["weights"] for k, v in weighted.items()
    }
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

"""What metrics.json says of a model that has just been trained."""

from typing import Any

import keras
import numpy as np

from tfctr import schema
from tfctr.config import Member
from tfctr.dataset.blocks import Block
from tfctr.dataset.clicklog import ClickLog
from tfctr.dataset.rows import Rows
from tfctr.dataset.seen import SeenRows
from tfctr.evaluation import importance
from tfctr.evaluation.measuring import evaluate
from tfctr.features.census import hashes_of
from tfctr.models.blend import Blend, members_of
from tfctr.record import Record
from tfctr.trained import TrainedModel


def measure_run(
    trained: TrainedModel,
    log: ClickLog,
    valid: Rows,
    scores: np.ndarray,
    first_model: keras.Model,
    seen: SeenRows | None,
) -> dict[str, Any]:
    """`scores` are the validation rows', given the rows `seen`. An FNN's first model is its FM."""
    record, recipe, layout = trained.record, trained.record.recipe, trained.features.layout
    labels = valid.labels.of_all_traffic(recipe)
    results: dict[str, Any] = {"model": recipe.model, "valid": labels.summary(scores[:, 0])}
    assert trained.evidence
    fair = trained.evidence.scores
    rises, further = importance.column_importance(trained, valid), {}
    for head in trained.features.heads[1:]:
        own, view = scores[:, head.number], labels.of(head)
        further[head.name] = {
            "after_click": head.after_click,
            "valid": view.summary(own),
            "importance": rises[head.number],
            "score_bins": importance.score_bins(view, fair[:, head.number]),
        }
        if head.after_click:
            given = own / np.maximum(scores[:, 0], 1e-30)
            further[head.name]["given_click"] = labels.given(head).summary(given)
    notes = list(log.notes)
    if recipe.calibrate and not (labels.has_enough_clicks or log.is_small):
        notes.append("The validation rows hold too few clicks to calibrate the scores' spread on.")
    cut = trained.features.cut_shares(log.overview)
    notes += [
        f"{share:.1%} of the rows have over {recipe.max_tokens} tokens in {name!r}, and were cut "
        "to those at either end. Raise --max-tokens to read more."
        for name, share in cut.items()
        if share
    ]
    held = {"valid": ("validation", log.valid, log.valid_digests, seen)}
    judged = labels, fair[:, 0]
    if log.test and (test := trained.evidence.test):
        judged = test.labels.of_all_traffic(recipe), trained.score(test)[:, 0]
        results["test"] = evaluate(trained, log.test.batches(), recipe)
        del results["test"]["drift"]
        for name, summary in results["test"].pop("labels", {}).items():
            further[name]["test"] = summary
        held["test"] = "test", test, log.test.digests, record.seen
    for key, (title, rows, digests, learned) in held.items():
        if learned and (share := _trained_share(rows, digests, learned, record)):
            results[key]["trained_on"] = share
            notes.append(
                f"{share:.0%} of the {title} rows were trained on, so their metrics are too good."
            )
    return results | {
        "gain": judged[0].gain(judged[1], np.full(len(judged[1]), judged[0].rate)),
        "click_rate": log.overview.labels.rate,
        "until": log.period.end,
        "train_rows": log.train_rows,
        "split": log.split,
        "notes": notes,
        "members": _describe_members(trained),
        "columns": _describe_columns(trained),
        "histories": dict(zip(layout.fields, layout.candidates, strict=False)),
        "cut_lists": cut,
        "left_out": log.inputs.left_out,
        "importance": rises[0],
        "field_pairs": importance.field_pairs(members_of(first_model)[0], layout, valid),
        "score_bins": importance.score_bins(labels, fair[:, 0]),
        "labels": further,
    }


def _trained_share(rows: Block, digests: list[str], seen: SeenRows, record: Record) -> float:
    lineage = record.lineage
    if set(digests) & set(lineage.consumed) or seen.tells_rows_apart(lineage.chance):
        return seen.share_held(hashes_of(rows, record.inputs.columns), lineage.chance)
    return 0.0


def _describe_members(trained: TrainedModel) -> list[dict[str, Any]]:
    if not isinstance(trained.model, Blend):
        return []
    shares, names = trained.model.shares.numpy()[:, 0].tolist(), Member.__struct_fields__
    return [
        {"share": share} | {name: getattr(own, name) for name in names}
        for share, own in zip(shares, trained.record.recipe.of_members(), strict=True)
    ]


def _describe_columns(trained: TrainedModel) -> list[dict[str, Any]]:
    features, record = trained.features, trained.record
    return [
        {
            "name": column.name,
            "input": served,
            "kind": column.kind,
            "dtype": column.dtype,
            "fields": ", ".join(
                field.describe(features)
                for field in features.of_columns
                if field.sources[0] == column.name
            ),
            "missing": record.baseline.missing[column.name],
            "remark": record.inputs.remarks.get(column.name, ""),
        }
        for column, served in zip(
            features.columns, schema.input_names(features.columns), strict=True
        )
    ]

"""Results as rows of text, the first being the heading."""

import math
from collections.abc import Mapping
from typing import Any

Table = list[list[str]]
Results = Mapping[str, Any]

_HEADLINES = {
    "rows": ("rows", ","),
    "clicks": ("clicks", ","),
    "auc": ("AUC", ".4f"),
    "grouped_auc": ("grouped AUC", ".4f"),
    "log_loss": ("log loss", ".4f"),
    "normalized_entropy": ("norm. entropy", ".4f"),
    "predicted_over_observed": ("pred/obs", ".3f"),
}


def number(value: float | None, form: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, form)


def metrics_table(summaries: Mapping[str, Results | None]) -> Table:
    known = {title: summary for title, summary in summaries.items() if summary}
    keys = [key for key in _HEADLINES if any(key in summary for summary in known.values())]
    rows = [
        [title, *(number(summary.get(key), _HEADLINES[key][1]) for key in keys)]
        for title, summary in known.items()
    ]
    return [["", *(_HEADLINES[key][0] for key in keys)], *rows]


def own_metrics(results: Results) -> dict[str, Results | None]:
    return {"validation": results["valid"], "test": results.get("test")}


def gate_metrics(results: Results) -> dict[str, Results | None]:
    gate = results["gate"]
    return {
        "same rows: this run": gate["candidate"],
        f"same rows: version {gate['against']}": gate["published"],
    }


def phases_table(results: Results) -> Table:
    rows = [
        [
            phase["phase"],
            f"{phase['epoch']:.2f}",
            f"{phase['val_auc']:.4f}",
            f"{phase['val_loss']:.4f}",
        ]
        for phase in results["phases"]
    ]
    return [["phase", "best epoch", "valid AUC", "valid log loss"], *rows]


def search_table(results: Results) -> Table:
    rows = [
        [
            trial["name"],
            number(trial["val_auc"], ".4f"),
            number(trial["val_loss"], ".4f"),
            number(trial["seconds"], ".1f"),
            "kept" if trial["kept"] else "",
        ]
        for trial in results["search"]
    ]
    return [["change tried", "valid AUC", "valid log loss", "seconds", ""], *rows]


def columns_table(results: Results) -> Table:
    rows = [
        [
            column["name"],
            column["kind"],
            column["encoding"],
            f"{column['input']}: {column['dtype']}",
            f"{column['missing']:.1%}",
            column["remark"],
        ]
        for column in results["columns"]
    ]
    rows += [[name, "left out", "", "", "", reason] for name, reason in results["left_out"].items()]
    return [["column", "read as", "encoding", "served input", "missing", ""], *rows]


def drift_table(evaluation: Results) -> Table:
    keys = ("missing", "missing_in_training", "unseen", "unseen_in_training")
    rows = [
        [name, *(number(shares[key], ".1%") for key in keys)]
        for name, shares in evaluation["drift"].items()
    ]
    return [["column", "missing", "in training", "unseen", "in training"], *rows]


def slices_table(evaluation: Results, most: int) -> Table:
    forms = {"rows": ",", "clicks": ",", "observed": ".4f", "predicted": ".4f"}
    forms |= {"predicted_over_observed": ".3f", "log_loss": ".4f"}
    rows = [
        [part["value"] or "(missing)", *(number(part[key], form) for key, form in forms.items())]
        for part in evaluation["slices"][:most]
    ]
    headings = ["rows", "clicks", "observed", "predicted", "pred/obs", "log loss"]
    return [[evaluation["by"], *headings], *rows]

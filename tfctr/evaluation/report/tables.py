"""Results as tables of text, whose index names the rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

Results = Mapping[str, Any]

# The heading and the format of each key that is not shown as it is.
_SHOWN = {
    "rows": ("rows", ",.0f"),
    "clicks": ("clicks", ",.0f"),
    "auc": ("AUC", ".4f"),
    "grouped_auc": ("grouped AUC", ".4f"),
    "log_loss": ("log loss", ".4f"),
    "normalized_entropy": ("norm. entropy", ".4f"),
    "click_rate": ("click rate", ".2%"),
    "observed": ("observed", ".4f"),
    "predicted": ("predicted", ".4f"),
    "predicted_over_observed": ("pred/obs", ".3f"),
    "epoch": ("best epoch", ".2f"),
    "val_auc": ("valid AUC", ".4f"),
    "val_loss": ("valid log loss", ".4f"),
    "share": ("share", ".0%"),
    "missing": ("missing", ".1%"),
    "missing_in_training": ("in training", ".1%"),
    "unseen": ("unseen", ".1%"),
    "unseen_in_training": ("in training", ".1%"),
}


def metrics_table(summaries: Mapping[str, Results | None]) -> pd.DataFrame:
    known = {title: summary for title, summary in summaries.items() if summary}
    keys = ["rows", "clicks", "auc", "grouped_auc", "log_loss", "normalized_entropy"]
    keys = [key for key in keys if any(key in summary for summary in known.values())]
    return _table("", list(known.items()), *keys, "predicted_over_observed")


def own_metrics(results: Results) -> dict[str, Results | None]:
    return {"validation": results["valid"], "test": results.get("test")}


def gate_metrics(results: Results) -> dict[str, Results | None]:
    gate = results["gate"]
    return {
        "same rows: this run": gate["candidate"],
        f"same rows: version {gate['against']}": gate["published"],
    }


def label_title(name: str, own: Results) -> str:
    return printable(name) + ", which comes only after a click" * own["after_click"]


def label_metrics(results: Results, name: str) -> dict[str, Results | None]:
    """Of a label after the first."""
    own, gate = results["labels"][name], results.get("gate", {})
    summaries = own_metrics(own) | {"validation, given a click": own.get("given_click")}
    compared = gate.get("labels", {}).get(name)
    return summaries | (gate_metrics({"gate": gate | compared}) if compared else {})


def phases_table(results: Results) -> pd.DataFrame:
    rows = [(phase["phase"], phase) for phase in results["phases"]]
    return _table("phase", rows, "epoch", "val_auc", "val_loss")


def members_table(results: Results) -> pd.DataFrame:
    is_deep = results["model"] != "fm"
    rows = [
        (f"k = {own['embedding_dim']}" + f", {' × '.join(map(str, own['hidden']))}" * is_deep, own)
        for own in results["members"]
    ]
    measured = ["val_auc", "val_loss"] * ("val_auc" in results["members"][0])
    return _table("member", rows, "shrinkage", "share", *measured)


def versions_table(results: Results) -> pd.DataFrame:
    rows = [(str(own["version"]), own) for own in reversed(results["versions"])]
    return _table("run", rows, "state", "rows until", "click_rate", "auc", "log_loss", "objections")


def columns_table(results: Results) -> pd.DataFrame:
    rows = [
        (c["name"], c | {"read as": c["kind"], "served input": f"{c['input']}: {c['dtype']}"})
        for c in results["columns"]
    ]
    rows += [(n, {"read as": "left out", "remark": why}) for n, why in results["left_out"].items()]
    return _table("column", rows, "read as", "fields", "served input", "missing", "remark")


def drift_table(evaluation: Results) -> pd.DataFrame:
    keys = "missing", "missing_in_training", "unseen", "unseen_in_training"
    return _table("column", list(evaluation["drift"].items()), *keys)


def slices_table(evaluation: Results, most: int) -> pd.DataFrame:
    rows = [(part["value"] or "(missing)", part) for part in evaluation["slices"][:most]]
    keys = "rows", "clicks", "observed", "predicted", "predicted_over_observed", "log_loss"
    return _table(evaluation["by"], rows, *keys)


def printable(text: str) -> str:
    """Keeps a value's control characters from reaching the terminal."""
    return text if text.isprintable() else repr(text)


def _table(title: str, rows: Sequence[tuple[str, Results]], *keys: str) -> pd.DataFrame:
    headings, forms = zip(*(_SHOWN.get(key, (key, "")) for key in keys), strict=True)
    cells = [list(map(_cell, map(row.get, keys), forms, strict=True)) for _, row in rows]
    names = [printable(name) for name, _ in rows]
    return pd.DataFrame(cells, names, pd.Index(headings, name=printable(title)))


def _cell(value: Any, form: str) -> str:
    return "-" if pd.isna(value) else format(value, form)

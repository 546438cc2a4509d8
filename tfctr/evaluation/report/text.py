"""Results for a terminal."""

import textwrap
from typing import get_args

import pandas as pd

from tfctr.dataset.clicklog import ClickLog
from tfctr.evaluation.report import tables
from tfctr.evaluation.report.tables import Results, printable
from tfctr.schema import Kind, input_names

_SLICES_SHOWN = 30
_WIDTH = 100


def columns_text(log: ClickLog) -> str:
    """The split, and how each column was read."""
    rows = f"{log.train_rows:,} training rows; {len(log.valid):,} validation rows ({log.split})"
    lines = [*log.notes, rows]
    for kind in get_args(Kind):
        title = "multi-value" if kind == "multi" else kind
        if names := [printable(column.name) for column in log.columns if column.kind == kind]:
            indents = {"initial_indent": f"  {title:<13}", "subsequent_indent": " " * 15}
            lines += textwrap.wrap(", ".join(names), _WIDTH, **indents)  # type: ignore[arg-type]
    if log.inputs.time_column and sum(column.kind == "time" for column in log.columns) > 1:
        lines.append(f"  event time   {log.inputs.time_column.name!r}; the other times are ages")
    lines += [f"  left out     {name!r}: {reason}" for name, reason in log.inputs.left_out.items()]
    lines += [f"  read as text {remark}" for remark in log.inputs.remarks.values()]
    lines += [
        f"  renamed      {column.name!r} is served as {served}"
        for column, served in zip(log.columns, input_names(log.columns), strict=True)
        if served != column.name
    ]
    return "\n".join(lines)


def summary_text(results: Results) -> str:
    blend = f", as a blend of {len(results['members'])}" if results["members"] else ""
    lines = [f"{results['model']} on {results['train_rows']:,} rows{blend}", *results["notes"]]
    lines += [f"{own!r} is a history of {ids!r}." for own, ids in results["histories"].items()]
    lines += [f"Left out {name!r}: {reason}." for name, reason in results["left_out"].items()]
    if len(results["phases"]) > 1:
        lines += ["", _aligned(tables.phases_table(results))]
    if results["members"]:
        lines += ["", _aligned(tables.members_table(results))]
    summaries = tables.own_metrics(results)
    if "gate" in results:
        summaries |= tables.gate_metrics(results)
    lines += ["", _aligned(tables.metrics_table(summaries))]
    for name, own in results["labels"].items():
        table = tables.metrics_table(tables.label_metrics(results, name))
        lines += ["", tables.label_title(name, own), _aligned(table)]
    if gate := results.get("gate"):
        lines += ["", gate["basis"]]
        lines += [f"Accepted, as it has lasted: {text}." for text in gate.get("accepted", ())]
        if gate["forced"]:
            lines.append(f"Published by force, although {'; '.join(gate['objections'])}.")
    return "\n".join(lines)


def evaluation_text(evaluation: Results) -> str:
    title = f"weighted by {evaluation['weight']}" if evaluation["weight"] else "all"
    summaries = {title: evaluation} | evaluation.get("labels", {})
    parts = [tables.metrics_table(summaries), tables.drift_table(evaluation)]
    if "slices" in evaluation:
        parts.append(tables.slices_table(evaluation, _SLICES_SHOWN))
    text = "\n\n".join(map(_aligned, parts))
    hidden = len(evaluation.get("slices", ())) - _SLICES_SHOWN
    return text + f"\nand {hidden:,} smaller slices, which --json lists" * (hidden > 0)


def _aligned(table: pd.DataFrame) -> str:
    # pandas leaves one space between columns, which headings of several words run across.
    return table.map(" {}".format).to_string(col_space=[len(name) + 1 for name in table.columns])

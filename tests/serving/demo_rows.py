"""Demo rows with unseen and missing values, and their served form worked out without tfctr."""

import json

import numpy as np
import pandas as pd

import tfctr


def columns_of(version_folder):
    return json.loads((version_folder / "assets.extra/columns.json").read_text(encoding="utf-8"))


def hard_rows(columns, count=40):
    """Fresh rows, then one that is unseen and one that is missing in every column."""
    frame = tfctr.demo_log(count, seed=7).astype(object)
    for column in columns.values():
        unseen = "never seen é" if column["dtype"] == "string" else 987_654_321
        if column["kind"] != "time":
            frame.loc[count - 2, column["name"]] = unseen
        frame.loc[count - 1, column["name"]] = None
    return frame.infer_objects()


def served_form(frame, columns):
    return {name: _served(frame[column["name"]], column) for name, column in columns.items()}


def as_json(inputs):
    return {name: values.tolist() for name, values in inputs.items()}


def _served(values, column):
    if column["dtype"] == "string":
        return np.array(["" if pd.isna(value) else value for value in values], object)
    if column["kind"] == "time" and not pd.api.types.is_numeric_dtype(values):
        values = (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return values.to_numpy(np.float64, na_value=np.nan)

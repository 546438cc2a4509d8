"""A field's rows of the table, labelled with what each stands for."""

import itertools
import math

import keras
import numpy as np
import pandas as pd

from tfctr.errors import InputError
from tfctr.features.encoding import Encoding
from tfctr.features.fields import PAIRED, Field
from tfctr.layers.tables import id_tables


def embedding_frame(encoding: Encoding, model: keras.Model, name: str) -> pd.DataFrame:
    fields = {f.name: f for f in encoding.fields if f.encoding not in (*PAIRED, "dense")}
    if name not in fields:
        raise InputError(f"There are no embeddings for {name!r}. Choose from: {', '.join(fields)}.")
    labels, rows = _labelled_rows(encoding, fields[name])
    own = next((weight for weight in model.weights if weight.name == "table"), None)
    tables = [(own, 0)] if own is not None else id_tables(model, encoding.layout, name)
    if not tables:
        raise InputError(
            f"This model has no table with a row for each id of {name!r}. "
            "Look the ids up with tfctr.layers.FieldEmbedding or keras.layers.Embedding."
        )
    numbers = np.column_stack(
        [
            table.numpy()[rows + shift].reshape(len(rows), math.prod(table.shape[1:]))
            for table, shift in tables
        ]
    )
    columns = [] if own is None else ["w"]
    columns += [f"v{position}" for position in range(numbers.shape[1] - len(columns))]
    return pd.DataFrame(numbers, pd.Index(labels, name=name), columns)


def _labelled_rows(encoding: Encoding, field: Field) -> tuple[pd.Series | list, np.ndarray]:
    if field.name in encoding.vocabularies:
        rows = np.sort(encoding.vocabularies[field.name].admitted().rows)
        values = encoding.names.to_pandas().set_index("row")["value"].loc[rows]
        column = next(column for column in encoding.columns if column.name == field.name)
        if column.dtype == "float64":
            numbers = pd.to_numeric(values.replace("", None))
            return numbers.convert_dtypes() if column.whole else numbers, rows
        return values, rows
    labels: list = list(range(field.rows))
    if field.encoding == "bucket" and field.part not in ("hour", "weekday"):
        edges = itertools.pairwise([-np.inf, *field.edges, np.inf])
        labels = list(itertools.starmap(pd.Interval, edges))
    elif field.encoding in ("smooth", "value"):
        labels = list(field.edges) or ["value"]
    if field.encoding not in ("id", "list"):
        labels = [*labels[: field.rows - 1], "missing"]
    return labels, field.first_row + np.arange(field.rows)

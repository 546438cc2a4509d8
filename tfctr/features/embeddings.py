"""A field's rows of the table, labelled with what each stands for."""

import math

import keras
import numpy as np
import pandas as pd

from tfctr.errors import InputError
from tfctr.features.field import Field
from tfctr.features.fitted import Features
from tfctr.layers.bayesian import BayesianEmbedding
from tfctr.layers.tables import id_tables


def embedding_frame(features: Features, model: keras.Model, name: str) -> pd.DataFrame:
    fields = {
        field.name: field for field in features.of_columns if field.name in features.layout.fields
    }
    if name not in fields:
        raise InputError(f"There are no embeddings for {name!r}. Choose from: {', '.join(fields)}.")
    labels, rows = _labelled_rows(features, fields[name])
    own = next((weight for weight in model.weights if weight.name == "table"), None)
    tables = [(own, 0)] if own is not None else id_tables(model, features.layout, name)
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
    if isinstance(table := getattr(model, "embedding", None), BayesianEmbedding):
        numbers *= table.spreads().numpy()[features.layout.owner_of(name)]
    columns = [] if own is None else ["w"]
    columns += [f"v{position}" for position in range(numbers.shape[1] - len(columns))]
    return pd.DataFrame(numbers, pd.Index(labels, name=name), columns)


def _labelled_rows(features: Features, field: Field) -> tuple[pd.Series | list, np.ndarray]:
    if not field.vocabulary:
        return field.row_labels(), field.first_row + np.arange(field.rows)
    rows = np.sort(features.vocabularies[field.vocabulary].admitted().rows)
    column = features.column(field)
    values = features.names.to_pandas().set_index("row")["value"].loc[rows]
    if column.dtype == "float64":
        numbers = pd.to_numeric(values.replace("", None))
        return numbers.convert_dtypes() if column.whole else numbers, rows
    return values, rows

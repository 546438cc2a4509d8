"""Typed numbers and timestamps read as their text would, without becoming text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.reading import batch_of, read
from tfctr.columns.profile import Profile
from tfctr.columns.values import serving_values
from tfctr.io import open_log
from tfctr.schema import Column

NUMERIC = Column("x", "numeric", "float64")
EDGES = st.sampled_from([2**53 - 1, 2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1])
ARRAYS = st.one_of(
    st.lists(cells | st.none(), min_size=1, max_size=8).map(
        lambda cells, kind=kind: pa.array(cells, kind)
    )
    for cells, kind in [
        (st.floats() | EDGES.map(float), pa.float64()),
        (st.floats(width=32), pa.float32()),
        (st.integers(-(2**63), 2**63 - 1) | EDGES, pa.int64()),
        (st.integers(0, 2**64 - 1), pa.uint64()),
        (st.integers(-128, 127), pa.int8()),
        (st.integers(-(2**62), 2**62), pa.timestamp("ns", "Asia/Tokyo")),
        (st.integers(-(2**42), 2**42), pa.timestamp("ms")),
    ]
)


def as_served(source):
    """What is inferred, and the bytes that a model gets under each reading."""
    (batch,) = open_log(source).batches(["x"])
    profile = Profile("x")
    profile.update(batch)
    columns = [profile.column(), profile.column("categorical"), profile.column(text=True)]
    columns.append(Column("x", "categorical", "float64"))
    served = [serving_values(batch, column).take(batch.cells["x"].codes) for column in columns]
    return columns, profile.constant, [repr(values.tolist()) for values in served]


@settings(max_examples=120, derandomize=True, deadline=None)
@given(ARRAYS)
def test_the_same_rows_are_served_alike_from_any_container(tmp_path_factory, array):
    folder, table = tmp_path_factory.mktemp("twins"), pa.table({"x": array})
    text = pd.DataFrame({"label": 1, "x": read(table)["x"]})
    text.to_csv(folder / "all.csv", index=False)
    pq.write_table(table, folder / "all.parquet")
    pq.write_table(table[:1], folder / "first.parquet")
    pq.write_table(table[1:], folder / "rest.parquet")
    expected = as_served(folder / "all.csv")
    twins = [table, table.to_pandas(types_mapper=pd.ArrowDtype), folder / "all.parquet"]
    if len(array) > 1:
        text[1:].to_json(folder / "rest.jsonl", orient="records", lines=True)
        twins += [[folder / "first.parquet", folder / f"rest.{e}"] for e in ("parquet", "jsonl")]
    for twin in twins:
        assert as_served(twin) == expected


def test_a_float32_is_its_shortest_decimal():
    bits = np.random.default_rng(0).integers(0, 2**32, 30_000, np.uint32)
    round_ones = np.float32([*2.0 ** np.arange(-60, 23), *10.0 ** np.arange(-20, 7)])
    edges = [round_ones, *(np.nextafter(round_ones, np.float32(to)) for to in (0, np.inf))]
    singles = np.concatenate([bits.view(np.float32), *edges])
    singles = singles[~np.isnan(singles)]
    expected = [float(x) if x.is_integer() and abs(x) < 2.0**63 else float(str(x)) for x in singles]
    batch = batch_of(singles)
    assert serving_values(batch, NUMERIC)[batch.cells["x"].codes].tolist() == expected


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "datetime64[s]"])
def test_typed_columns_are_profiled_and_served_without_their_text(dtype):
    cells = np.random.default_rng(0).uniform(0, 1e6, 9000).astype(dtype)
    batch, profile = batch_of(cells), Profile("x")
    profile.update(batch)
    served = serving_values(batch, profile.column())[batch.cells["x"].codes]
    np.testing.assert_allclose(served, cells.astype(float), rtol=1e-7)
    assert "values" not in vars(batch.cells["x"])

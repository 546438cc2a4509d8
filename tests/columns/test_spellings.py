"""Lists, vectors and words, however they are written."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfctr
from tfctr.columns.inference import typed_columns
from tfctr.columns.profile import Profile
from tfctr.columns.vectors import unpacked
from tfctr.config import Config
from tfctr.dataset.blocks import Block
from tfctr.features.tokens import split_lists
from tfctr.io import open_log
from tfctr.schema import Column

RANDOM = np.random.default_rng(0)
ITEMS = [
    (RANDOM.choice(60, size, replace=False) + 1).tolist() for size in RANDOM.integers(0, 30, 99)
]
VECTORS = RANDOM.normal(size=(50, 24)).round(4) * (RANDOM.random((50, 24)) < 0.7)


def read(source, **settings):
    """The inferred columns, and all rows under them."""
    log = open_log(source)
    (batch,) = log.batches(log.columns)
    profiles = {name: Profile(name) for name in log.columns}
    for profile in profiles.values():
        profile.update(batch)
    columns = typed_columns(profiles, log.declared, Config().updated(**settings), ())
    return columns, Block.of(batch, columns)


def tokens_of(cells, column, width=50):
    text, places, used = split_lists(tf.constant(cells, tf.string), column, width)
    rows = zip(text.numpy()[places], used.numpy(), strict=True)
    return [[token.decode() for token in row[own > 0] if token] for row, own in rows]


SPELLINGS = {
    "pandas": str,
    "NumPy": lambda own: str(np.array(own)),
    "NumPy's floats": lambda own: str(np.array(own, float)),
    "NumPy's repr": lambda own: repr(np.array(own, np.int32)),
    "NumPy's scalars": lambda own: str(list(np.array(own))),
    "NumPy's text": lambda own: str(np.array(own, str)),
    "JSON": lambda own: json.dumps(list(map(str, own)), separators=(",", ":")),
    "tuples": lambda own: str(tuple(own)),
    "PostgreSQL": lambda own: "{" + ",".join(map(str, own)) + "}",
    "Spark": lambda own: f"WrappedArray({', '.join(map(str, own))})",
    "spaces": lambda own: " ".join(map(str, own)),
    "zeros after": lambda own: ",".join(map(str, own + [0] * (60 - len(own)))),
    "minus ones before": lambda own: [-1] * (60 - len(own)) + own,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_list_has_the_same_tokens_in_every_spelling(spelling):
    cells = [SPELLINGS[spelling](own) for own in ITEMS]
    (column,), block = read({"x": cells})
    expected = [list(map(str, own)) for own in ITEMS]
    assert (column.kind, column.whole) == ("multi", True)
    assert tokens_of(block.values["x"].take(block.codes["x"]).to_pylist(), column) == expected
    if isinstance(cells[0], str):
        assert tokens_of(cells, column) == expected


TOKEN = (
    st.text(st.sampled_from([*"ab7 ,'\"[]{}():\\/é北😀"]), min_size=1).map(str.strip).filter(bool)
)


@settings(max_examples=60)
@given(st.lists(st.lists(TOKEN, min_size=2, max_size=4), min_size=1, max_size=3))
def test_quoted_tokens_may_hold_anything(lists):
    def as_postgres(own):
        return "{" + ",".join(json.dumps(token, ensure_ascii=False) for token in own) + "}"

    column = Column("x", "multi", "string", "|", max_tokens=9)
    for spell in str, json.dumps, as_postgres, lambda own: str(np.array(own)):
        (batch,) = open_log({"x": list(map(spell, lists))}).batches(["x"])
        cells = batch.cells["x"]
        assert [own.split("\x1f") for own in cells.lists.take(cells.codes).to_pylist()] == lists
    assert tokens_of(list(map(str, lists)), column) == lists


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"{{{n:08X}-AB}}" for n in range(99)], "categorical"),
        ([f'{{"page": {n}, "via": "{n}x"}}'.replace(" ", "") for n in range(99)], "categorical"),
        ([f"({n}, {n + 10}]" for n in range(99)], "categorical"),
        ([f"{a}{n} {b}{n}" for a, b in ("ab", "cd") for n in "uvwxyzklmnopqrs"], "categorical"),
        ([f"Red shoe, size {n} for {who}!" for n in range(30) for who in ("him", "her")], "words"),
        ([f"{a}{b}手机" for a in "红蓝黑白金银" for b in "大小新旧薄厚"], "words"),
        ([f"{n / 7:.3f},{n / 3 + 9:.3f}" for n in range(99)], "vector"),
        ([[n % 2, n % 3 // 2, 1 - n % 2, 0] for n in range(99)], "vector"),
        ([[n, n + 1, n + 7] for n in range(99)], "multi"),
        ([[float(n)] * (n % 5) for n in range(99)], "multi"),
    ],
)
def test_what_only_looks_like_a_list(cells, kind):
    assert read({"x": cells})[0][0].kind == kind


def test_values_scale_their_ids_in_tokens_or_in_a_second_list():
    ids, values = [["a", "b"], ["b"], ["a", "c", "b"]] * 9, [[0.5, 1.5], [2.0], [1.0, 0.5, 0.5]] * 9
    tokens = [
        "|".join(map("{}:{}".format, *own, strict=True)) for own in zip(ids, values, strict=True)
    ]
    for table in {"x": tokens}, {"x": ids, "y": values}:
        encoder = tfctr.FeatureEncoder.from_data(table | {"label": np.arange(27) % 2})
        inputs = encoder.encode(table)
        assert encoder.layout.fields == ("x",)
        expected = [[1 / 4, 3 / 4, 0], [2, 0, 0], [1 / 3, 1 / 6, 1 / 6]]
        np.testing.assert_allclose(inputs["values"][:3], expected, rtol=1e-6)
        assert inputs["ids"][0, 1] == inputs["ids"][1, 0] == inputs["ids"][2, 2]
    assert not read({"x": [f"age:{n % 9}|city:{n}|sex:{n % 2}" for n in range(99)]})[0][0].valued


def spark(vector, sparse):
    places = np.flatnonzero(vector)
    if sparse:
        return {"type": 0, "size": len(vector), "indices": places, "values": vector[places]}
    return {"type": 1, "size": None, "indices": None, "values": vector}


def test_a_vector_has_the_same_numbers_in_every_spelling(tmp_path):
    structs = [spark(own, at % 2) for at, own in enumerate(VECTORS)]
    pq.write_table(pa.table({"x": [None, *structs]}), tmp_path / "spark.parquet")
    lines = (json.dumps({"x": own}, default=np.ndarray.tolist) for own in [None, *structs])
    (tmp_path / "spark.jsonl").write_text("\n".join(lines))
    spellings = (
        *(np.float32, np.ndarray.tolist, str, repr, lambda own: str(list(np.float32(own)))),
        lambda own: " ".join(map(str, own)),
        lambda own: "{" + ",".join(map(str, own)) + "}",
        lambda own: f"(24,{np.flatnonzero(own).tolist()},{own[own != 0].tolist()})",
    )
    tables = [{"x": [np.nan, *map(spell, VECTORS)]} for spell in spellings]
    frame = pd.read_parquet(tmp_path / "spark.parquet")
    for source in (*tables, frame, *tmp_path.iterdir()):
        (column,), block = read(source)
        matrix = unpacked(block.values["x"], column.width)[block.codes["x"]]
        np.testing.assert_array_equal(matrix, np.float32([[np.nan] * 24, *VECTORS]))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (
            str([0.5] * 23),
            r"row 51: column 'x' holds .* 23 numbers, but the column's vectors have 24",
        ),
        (
            "[0.5, oops]",
            r"row 51: column 'x' holds '\[0.5, oops\]', which is not a list of numbers",
        ),
        (str(np.ones(2000) / 3), "NumPy has left most items out. Save the table as Parquet"),
    ],
)
def test_a_broken_vector_is_named(cell, message):
    with pytest.raises(tfctr.InputError, match=message):
        read({"x": [*map(str, VECTORS), cell]})


def test_words_are_found_in_any_script():
    column = Column("x", "words", "string", max_tokens=50)
    texts = [
        "Don’t STOP—believing, Ünal!?",
        "红色iPhone 15手机",
        "Привет,МИР 👍",
        "नमस्ते दुनिया",
        " ?! ",
    ]
    assert tokens_of(texts, column) == [
        ["dont", "stop", "believing", "ünal"],
        ["红", "色", "iphone", "15", "手", "机"],
        ["привет", "мир", "👍"],
        ["नमस्ते", "दुनिया"],
        [],
    ]

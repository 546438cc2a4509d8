"""Which values are one id, and how much of a list is read."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import rapidjson
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfctr.client.protocol import JSON_NUMBERS
from tfctr.columns.lists import shortened
from tfctr.features import FeatureEncoder
from tfctr.features.keys import id_keys
from tfctr.features.tokens import split_lists
from tfctr.schema import Column, parse_inputs


def keys_of(numbers, ignored_bits=16):
    return id_keys(tf.constant(numbers, tf.float64), False, ignored_bits).numpy()


def fitted(ids, **settings):
    frame = pd.DataFrame({"x": ids, "label": np.arange(len(ids)) % 2})
    return FeatureEncoder.from_data(frame, categorical=["x"], min_count=1, **settings)


@pytest.mark.parametrize("settings", [{}, {"hash": {"x": 1000}}], ids=["vocabulary", "hashed"])
def test_fractional_ids_survive_tf_servings_json(settings):
    random = np.random.default_rng(0)
    ids = random.normal(size=1000) * 10.0 ** random.integers(-9, 9, 1000)
    ids = np.concatenate([ids, ids.astype(np.float32)[:500] * 2])
    parsed = np.array(rapidjson.loads(rapidjson.dumps(ids.tolist()), number_mode=JSON_NUMBERS))
    assert (parsed != ids).mean() > 0.05
    encoder = fitted(ids, **settings)
    rows = encoder.encode({"x": ids})["ids"]
    np.testing.assert_array_equal(encoder.encode({"x": parsed})["ids"], rows)
    assert settings or len(np.unique(rows)) == len(ids)


def test_simple_numbers_lie_far_from_a_rounding_boundary():
    counts = np.arange(1, 3000)
    singles = np.random.default_rng(0).random(3000, np.float32)
    numbers = np.concatenate([singles, *(counts / n for n in (1, 2, 3, 7, 100, -1000, 2**20))])
    for steps in (-4, -1, 1, 4):
        moved = (numbers.view(np.int64) + steps).view(np.float64)
        np.testing.assert_array_equal(keys_of(moved), keys_of(numbers))


@given(st.lists(st.integers(-(2**53), 2**53), max_size=9))
def test_whole_ids_and_missing_values_keep_their_keys(ids):
    numbers = [*map(float, ids), 2.0**53 - 1, -0.0, np.nan, np.inf, -np.inf]
    np.testing.assert_array_equal(keys_of(numbers), keys_of(numbers, 0))


def test_ids_that_differ_in_late_digits_stay_apart():
    ids = 1_700_000_000 + np.arange(200) / 1e4
    assert len(np.unique(fitted(ids).encode({"x": ids})["ids"])) == 200


def test_columns_of_earlier_folders_count_every_bit_and_token():
    (column,) = parse_inputs('{"x": {"name": "x", "kind": "multi", "dtype": "string"}}').values()
    assert (column.ignored_bits, column.max_tokens) == (0, 0)
    expected = tf.bitcast(tf.fingerprint(tf.constant([0.1, 1 / 3], tf.float64)), tf.int64)
    np.testing.assert_array_equal(keys_of([0.1, 1 / 3], 0), expected)


@pytest.mark.parametrize("separator", ["|", " ", "\t", "\\", "、", "::", ", ", " : "])
@settings(max_examples=60)
@given(data=st.data(), width=st.integers(1, 4))
def test_cutting_keeps_the_tokens_that_are_read(separator, data, width):
    pieces = st.lists(st.sampled_from([separator, separator, *separator, *"ab \t\v"]), max_size=25)
    lists = data.draw(st.lists(pieces.map("".join), min_size=1, max_size=4))
    short = shortened(pa.array(lists), separator, width).to_pylist()
    assert all(text.count(separator) <= width + 6 for text in short)
    column = Column("x", "multi", "string", separator, max_tokens=width)
    tokens, places, _ = split_lists(tf.constant(lists + short), column, width)
    for text, own in zip(lists * 2, tokens.numpy()[places], strict=True):
        expected = [token.strip() for token in text.split(separator) if token.strip()]
        if len(expected) > width:
            expected = expected[: width // 2] + expected[width // 2 - width :]
        assert [token.decode() for token in own if token] == expected


@pytest.mark.parametrize("token_bytes", [1, 20, 90])
def test_a_very_long_list_keeps_its_ends(token_bytes):
    tokens = [f"{n}".rjust(token_bytes, "é") for n in range(900)]
    column = Column("x", "multi", "string", "|", max_tokens=5)
    text, places, _ = split_lists(tf.constant(["|".join(tokens), "a"]), column, 5)
    found = [[token.decode() for token in own if token] for own in text.numpy()[places]]
    assert found == [tokens[:2] + tokens[-3:], ["a"]]

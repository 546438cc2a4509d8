"""What the encoder makes of columns, and that the served graph makes the same."""

import dataclasses
from collections import Counter
from itertools import chain
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import quick_fit, simple_log
from tfctr import FeatureEncoder, InputError, metrics
from tfctr.config import Config
from tfctr.dataset import rowstore
from tfctr.dataset.aligned import joined
from tfctr.dataset.clicklog import Sources
from tfctr.dataset.counting import KeyCounter, most_frequent
from tfctr.dataset.labels import Labels
from tfctr.dataset.reading import read_new_log
from tfctr.dataset.rows import Rows
from tfctr.dataset.rowstore import RowStore
from tfctr.dataset.scratch import Scratch
from tfctr.features import fitting
from tfctr.features.census import take_census
from tfctr.features.graph import Request
from tfctr.features.tokens import split_lists
from tfctr.progress import Progress
from tfctr.recipe import recipe_for
from tfctr.schema import Column
from tfctr.training.preparation import Preparation


def encoder_of(columns, **settings):
    frame = pd.DataFrame(columns)
    return FeatureEncoder.from_data(frame.assign(label=np.arange(len(frame)) % 7 < 2), **settings)


def kinds(encoder):
    return {column.name: column.kind for column in encoder.columns}


def test_rare_and_unseen_ids_share_a_row_and_missing_is_an_id():
    encoder = encoder_of({"ad": ["a", "a", "b", "b", "rare", "", ""]}, categorical=["ad"])
    a, b, rare, unseen, empty, none = encoder.encode({"ad": ["a", "b", "rare", "x", "", None]})[
        "ids"
    ]
    assert len({a[0], b[0], rare[0], empty[0]}) == 4
    assert (rare, empty) == (unseen, none)


def test_equal_ids_of_two_columns_stay_apart():
    encoder = encoder_of({"a": list("xxyy"), "b": list("xyxy")})
    assert len(set(encoder.encode({"a": ["x", "y"], "b": ["x", "y"]})["ids"].ravel())) == 4


def test_hashing_needs_no_vocabulary():
    encoder = encoder_of({"ad": list("abab")}, hash={"ad": 50})
    ids = encoder.encode({"ad": [f"new {n}" for n in range(2000)]})["ids"]
    assert set(ids.ravel()) == set(range(50)) == set(range(encoder.layout.table_rows))


def test_the_cap_keeps_the_most_frequent_ids_and_hashes_the_rest():
    values = [f"id{n}" for n in range(400) for _ in range(5 if n < 100 else 2)]
    encoder = encoder_of({"ad": values}, max_ids=100)
    ids = encoder.encode({"ad": [f"id{n}" for n in range(400)]})["ids"].ravel()
    assert len(set(ids[:100])) == 100
    assert 1 < len(set(ids[100:])) <= 10
    assert not set(ids[:100]) & set(ids[100:])


def test_numeric_encodings():
    known, new = {"x": np.arange(1000) + 0.5}, {"x": [-np.inf, 0.5, 500.0, 1e9, np.nan]}
    buckets = encoder_of(known, buckets=10).encode(new)["ids"][:, 0]
    assert buckets.tolist() == [0, 0, 4, 9, 10]
    scores = np.clip((np.array(new["x"]) - 500) / known["x"].std(), -6, 6)
    value, dense = (encoder_of(known, numeric_encoding=e).encode(new) for e in ("value", "dense"))
    np.testing.assert_allclose(value["values"][:, 0], np.nan_to_num(scores, nan=1), atol=1e-6)
    np.testing.assert_allclose(dense["values"][:, 0], np.nan_to_num(scores), atol=1e-6)
    assert value["ids"][:, 0].tolist() == [0, 0, 0, 0, 1]
    smooth = encoder_of(known, numeric_encoding="smooth", buckets=5)
    inputs, knots = smooth.encode({"x": [100.0, 700.0]}), np.array(smooth.features.fields[0].knots)
    rebuilt = (knots[inputs["ids"]] * inputs["values"][:, :2]).sum(axis=1)
    np.testing.assert_allclose(rebuilt, [100, 700], rtol=1e-6)


def test_a_list_is_the_mean_of_its_tokens():
    encoder = encoder_of({"g": ["a|b|c", "a|b|c|d", "", ""]}, multi={"g": "|"}, max_tokens=3)
    inputs = encoder.encode({"g": ["a|d|b|c", "b| a", ""]})
    np.testing.assert_allclose(inputs["values"], [[1 / 3] * 3, [0.5, 0.5, 0], [1, 0, 0]])
    assert inputs["ids"][1, :2].tolist() == inputs["ids"][0, 1::-1].tolist()


@settings(max_examples=60)
@given(st.lists(st.text("ab| ", max_size=9), max_size=5), st.integers(1, 4))
def test_lists_split_as_python_splits_them(lists, width):
    column = Column("x", "multi", "string", separator="|")
    tokens, places, values = split_lists(tf.constant(lists, tf.string), column, width)
    for text, own, shares in zip(lists, tokens.numpy()[places], values.numpy(), strict=True):
        expected = [token.strip() for token in text.split("|") if token.strip()][:width] or [""]
        padding = width - len(expected)
        assert [token.decode() for token in own] == expected + [""] * padding
        np.testing.assert_allclose(shares, [1] * len(expected) + [0] * padding)


def test_a_time_gives_its_hour_and_weekday():
    times = pd.Series(pd.date_range("1969-12-25", periods=300, freq="7h"))
    encoder = encoder_of({"t": times})
    hours, weekdays = encoder.encode(times.to_frame("t"))["ids"].T
    np.testing.assert_array_equal(hours - hours.min(), times.dt.hour)
    np.testing.assert_array_equal(weekdays - weekdays.min(), times.dt.day_of_week)


def test_whole_numbers_are_ids_or_counts_by_their_data():
    random = np.random.default_rng(0)
    thing, count = random.integers(300, size=20_000), random.geometric(0.05, 20_000)
    logits = random.normal(size=300)[thing] + np.log(count) - 3
    label = random.random(20_000) < metrics.sigmoid(logits)
    frame = pd.DataFrame({"a": thing, "b": count, "label": label})
    assert kinds(FeatureEncoder.from_data(frame)) == {"a": "categorical", "b": "numeric"}
    overridden = FeatureEncoder.from_data(frame, numeric=["A"], categorical=["b"])
    assert kinds(overridden) == {"a": "numeric", "b": "categorical"}


def test_useless_columns_are_left_out_and_a_giveaway_stops_training():
    log = simple_log(600).assign(row=range(600), same=1, key=[f"k{n}" for n in range(600)])
    assert set(quick_fit(log, epochs=1).metrics["left_out"]) == {"row", "same", "key"}
    for giveaway in log["label"] * log["x"], log["label"].map({0: "", 1: "bought"}):
        with pytest.raises(InputError, match="column 'after' gives the label away"):
            FeatureEncoder.from_data(log.assign(after=giveaway))
    assert "after" in kinds(FeatureEncoder.from_data(log.assign(after=giveaway), text=["after"]))


def test_validation_rows_teach_the_encoder_nothing():
    valid = simple_log(300, seed=1).assign(ad="only here", x=1e6)
    run = quick_fit(simple_log(600), valid=valid, epochs=1)
    assert "only here" not in run.embeddings("ad").index
    assert run.embeddings("x").index[-2].left < 1


def test_click_rates_never_see_a_rows_own_label():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"u": random.integers(3000, size=9000), "label": random.random(9000) < 0.4}
    )
    config = Config().updated(categorical=["u"], rates=[["u"]], search=False)
    log = read_new_log(Sources(frame, hold_out=False), config, Progress(False))
    recipe, row = recipe_for(config, 9000), np.arange(9000)

    def rate_rows(clicks):
        labels = Labels(clicks, np.ones(9000, "f4"), folds=row % 10, sources=row)
        block = log.sample.with_labels(labels)
        own = dataclasses.replace(log, train=lambda: iter([block]))
        rows = joined(list(Preparation(own, recipe, Progress(False)).fitted().train))
        rows = rows.take(np.argsort(rows.labels.sources))
        return rows.ids[:, 0] * 100 + rows.values[:, 1].round(1)

    labels = frame["label"].to_numpy(np.float32)
    # Two labels trade places, so that the log's click rate stays.
    swapped = [10 * find(labels[5::10]) + 5 for find in (np.argmax, np.argmin)]
    changed = labels.copy()
    changed[swapped] = 1 - changed[swapped]
    before, after = rate_rows(labels), rate_rows(changed)
    np.testing.assert_array_equal(before[swapped], after[swapped])
    assert (before != after).any()
    assert (
        abs(metrics.auc(labels, pd.Series(labels).groupby(before).transform("mean")) - 0.5) < 0.05
    )


def test_two_columns_that_name_one_vocabulary_share_its_rows():
    frame = pd.DataFrame({"ad": list("abcxaaaa"), "seen": ["b|c", "c", "y|y", "a"] * 2})
    config = Config().updated(categorical=["ad"], multi={"seen": "|"})
    log = read_new_log(
        Sources(frame.assign(label=[0, 1] * 4), hold_out=False), config, Progress(False)
    )
    recipe = recipe_for(config, 8)
    draft = fitting.draft_features(log, recipe)
    draft.fields = [field.but(vocabulary="ad") for field in draft.fields]
    features = fitting.fit_columns(draft, take_census(log.train(), 8, draft, recipe), recipe)
    ids = FeatureEncoder(features, config).encode({name: list("abcyxz") for name in frame})["ids"]
    np.testing.assert_array_equal(ids[:, 0], ids[:, -1])
    # "b" is frequent only over both columns, and "x" is as rare as "z" is unseen.
    assert pd.factorize(ids[:, 0])[0].tolist() == [0, 1, 2, 3, 4, 4]


def test_the_order_of_the_columns_changes_no_score(log, fresh_rows):
    settings = {"rates": [["ad"]], "cross": [["site", "device"]], "numeric_encoding": "smooth"}
    first, second = (quick_fit(own, **settings) for own in (log, log.iloc[:, ::-1]))
    np.testing.assert_array_equal(first.predict(fresh_rows), second.predict(fresh_rows))


def numbered(numbers, click):
    ones = np.ones(len(numbers), "f4")
    return Rows(numbers, ones, Labels(ones * click, ones))


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 9), max_size=30)))
def test_counting_on_disk_equals_counting_in_memory(batches):
    counter = KeyCounter(Scratch(), memory_keys=8)
    for keys in batches:
        counter.add(np.array(keys, np.int64), np.ones(len(keys), np.int64))
    keys, counts = most_frequent({"a": counter}, 10**6, {})["a"]
    assert dict(zip(keys.tolist(), counts.tolist(), strict=True)) == Counter(chain(*batches))


@settings(max_examples=40)
@given(st.integers(1, 300), st.lists(st.integers(1, 200), max_size=5))
def test_pieces_of_any_size_hold_each_row_once_and_then_weightless_ones(rows, sizes):
    with mock.patch.object(rowstore, "_WINDOW_ROWS", 64):
        pieces = list(RowStore([numbered(np.arange(rows), 0)], seed=0).shuffled(0, [*sizes, rows]))
    assert list(map(len, pieces)) == [*sizes, rows]
    epoch = joined(pieces)
    assert sorted(epoch.ids[:rows]) == list(range(rows))
    assert epoch.labels.weights.tolist() == [1] * rows + [0] * sum(sizes)


def test_a_sorted_log_is_shuffled_as_a_whole():
    blocks = [numbered(rows, n >= 6) for n, rows in enumerate(np.arange(400_000).reshape(8, -1))]
    pieces = list(RowStore(blocks, seed=0).shuffled(0, [4096] * 98))
    assert all(abs(piece.labels.clicks.mean() - 0.25) < 0.04 for piece in pieces)
    rows = joined(pieces)
    np.testing.assert_array_equal(np.sort(rows.ids[rows.labels.weights > 0]), np.arange(400_000))


TEXT = st.sampled_from(["a", "b", "7", "7.0", " a ", "", "é城"]) | st.text(max_size=6)
NUMBER = st.sampled_from([0.0, -0.0, 1.0, 2.0]) | st.floats()


@pytest.fixture(scope="module")
def both_paths():
    known = {
        "text": ["a", "b", "7", "", "é城"] * 8,
        "number": [0, 1, 2, None] * 10,
        "x": np.linspace(-1, 3, 40),
        "tokens": ["a|b", "7|é城|a", "", "b"] * 10,
    }
    encoder = encoder_of(
        known, text=["text"], categorical=["number"], multi={"tokens": "|"}, cross=[["text", "x"]]
    )
    specs = {column.name: tf.TensorSpec([None], column.dtype) for column in encoder.columns}

    @tf.function(input_signature=[specs], autograph=False)
    def graph(values):
        codes = tf.stack([tf.range(tf.size(values["x"]))] * 4)
        return Request(encoder.features, values, codes).encode(encoder.features.fields)

    return encoder, graph


@settings(max_examples=150)
@given(st.lists(st.tuples(TEXT, NUMBER, NUMBER, st.lists(TEXT).map("|".join)), min_size=1))
def test_training_ids_equal_the_served_graphs(both_paths, rows):
    encoder, graph = both_paths
    frame = pd.DataFrame(rows, columns=["text", "number", "x", "tokens"])
    raw = {c.name: tf.constant(frame[c.name].tolist(), c.dtype) for c in encoder.columns}
    np.testing.assert_equal({k: v.numpy() for k, v in graph(raw).items()}, encoder.encode(frame))


def test_settings_are_checked():
    with pytest.raises(InputError, match="Did you mean 'learning_rate'"):
        Config().updated(learningrate=1)
    with pytest.raises(InputError, match=r"dropout can't be 1.5"):
        Config().updated(dropout=1.5)
    with pytest.raises(InputError, match="named by both --ignore and --numeric"):
        encoder_of({"a": [1, 2, 3], "b": [1, 2, 2]}, ignore=["a"], numeric=["a"])


def test_no_bucket_edge_parts_numbers_that_json_would_confuse():
    encoder = encoder_of({"x": [0.1, 0.3, 0.1 + 0.2, 0.7] * 5})
    rows = encoder.encode({"x": [0.1, 0.3, 0.1 + 0.2, 0.7]})["ids"][:, 0]
    assert rows.tolist() == [0, 1, 1, 2]


def test_training_holds_only_the_tokens_that_it_reads():
    encoder = encoder_of({"g": ["a|b|c", "a|b|c|d", "", ""]}, multi={"g": "|"}, max_tokens=3)
    assert encoder.columns[0].max_tokens == 3

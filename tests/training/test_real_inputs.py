"""Histories, vectors, words and side tables, from the log to the server."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfctr
from tests.ad_log import ADS, ad_log, ad_table
from tests.helpers import quick_fit
from tfctr.client.protocol import ServingError
from tfctr.server.loaded_model import LoadedModel

ROWS = ad_log(2000, seed=1)
MERGED = ROWS.merge(ad_table(), "left")


@pytest.fixture(scope="module")
def run():
    return tfctr.fit(
        ad_log(9000),
        join=ad_table(),
        epochs=6,
        batch_size=128,
        members=[],
        learning_rate=0.01,
        verbose=False,
    )


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    run.export(folder := tmp_path_factory.mktemp("ads"))
    return folder


@pytest.fixture(scope="module")
def call(folder):
    model = LoadedModel(folder / "serving/1", max_batch_size=1000)

    def called(signature, inputs):
        own = model.signature(signature)
        return next(iter(model.run(own, [np.asarray(inputs[n]) for n in own.inputs]).values()))

    return called


def test_each_kind_is_inferred_and_learned(run):
    kinds = {column.name: column.kind for column in run.columns}
    assert (kinds["query"], kinds["mood"], kinds["look"]) == ("words", "vector", "vector")
    assert "'seen' is a history of 'ad_id'" in repr(run)
    lacking = (~ad_log(9000)["ad_id"].isin(ad_table()["ad_id"])).mean()
    assert f"lacks the key of {lacking:.1%} of the rows" in repr(run)
    auc = run.evaluate(ROWS)["auc"]
    assert auc > 0.8
    changes = {name: np.roll(ROWS[name], 1) for name in ("seen", "query", "mood")}
    for name, cells in [*changes.items(), ("seen", [own[::-1] for own in ROWS["seen"]])]:
        assert run.evaluate(ROWS.assign(**{name: cells}))["auc"] < auc - 0.02
    pd.testing.assert_frame_equal(
        run.embeddings("seen"), run.embeddings("ad_id"), check_names=False
    )


def test_joined_and_merged_rows_score_alike_in_any_file(run, folder, tmp_path):
    expected = run.predict(ROWS)
    features = dataclasses.replace(
        run.trained.features,
        sides=[],
        columns=[dataclasses.replace(c, key="") for c in run.columns],
    )
    inputs = tfctr.FeatureEncoder(features, run.config).encode(MERGED)
    for name, array in run.encoder.encode(ROWS).items():
        np.testing.assert_array_equal(array, inputs[name])
    MERGED.to_parquet(tmp_path / "rows.parquet")
    pd.read_parquet(tmp_path / "rows.parquet").to_csv(tmp_path / "numpy.csv")
    ROWS.assign(seen=ROWS["seen"].str.join(", ")).to_csv(tmp_path / "commas.csv")
    loaded = tfctr.load(folder)
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(loaded.predict(path), expected, atol=1e-6)


def test_the_export_holds_no_raw_id(folder):
    files = [path for path in (folder / "serving/1").rglob("*") if path.is_file()]
    assert len(files) > 3
    assert not any(b"secret" in path.read_bytes() for path in files)


AD = st.integers(0, ADS + 3).map("secret-ad-{}".format)
FLOAT = st.floats(width=32, allow_subnormal=False)
ROW = st.fixed_dictionaries(
    {
        "ad_id": AD | st.just(""),
        "seen": st.lists(AD, max_size=12),
        "query": st.lists(st.sampled_from(["W1x", "w3x,", "手机", " ", "é"])).map(" ".join),
        "mood": st.lists(FLOAT, min_size=4, max_size=4) | st.none(),
        "brand": st.sampled_from(["", "secret-brand-2", "other"]),
        "tags": st.lists(st.sampled_from(["secret-tag-1", "new"]), max_size=4),
        "price": st.just(np.nan) | FLOAT,
        "look": st.lists(FLOAT, min_size=6, max_size=6) | st.none(),
    }
)


def as_example(row):
    example = tf.train.Example()
    for name, cell in row.items():
        values = [v for v in np.array(cell, object).ravel() if v not in (None, "")]
        feature = example.features.feature[name]
        if name in ("mood", "price", "look"):
            feature.float_list.value.extend(values)
        else:
            feature.bytes_list.value.extend(map(str.encode, values))
    return example.SerializeToString()


@settings(max_examples=25)
@given(st.lists(ROW, min_size=1, max_size=4))
def test_every_signature_scores_as_training_does(run, call, rows):
    frame = pd.DataFrame(rows)
    inputs = {name: frame[name].to_numpy() for name in frame}
    inputs["seen"] = np.array([str(own) for own in frame["seen"]], object)
    inputs["tags"] = np.array(["|".join(own) for own in frame["tags"]], object)
    for name, width in ("mood", 4), ("look", 6):
        inputs[name] = np.float32([own or [np.nan] * width for own in frame[name]])
    expected, examples = run.predict(frame), np.array(list(map(as_example, rows)), object)
    np.testing.assert_allclose(call("joined", inputs), expected, atol=1e-5)
    np.testing.assert_allclose(call("examples", {"inputs": examples}), expected, atol=1e-5)
    own = frame[["ad_id", "seen", "query", "mood"]]
    np.testing.assert_allclose(call("serving_default", inputs), run.predict(own), atol=1e-5)


def test_a_vector_of_another_length_is_refused_when_served(call):
    inputs = dict.fromkeys(("ad_id", "seen", "query"), np.array([""], object))
    with pytest.raises(ServingError, match=r"mood must have the shape \[rows, 4\]"):
        call("serving_default", inputs | {"mood": np.zeros((1, 3), np.float32)})


def test_both_clients_rank_by_id_and_bring_new_items(run, folder, clients_of):
    user = ROWS.iloc[0][["seen", "query", "mood"]].to_dict()
    new = ad_table()[:3].assign(ad_id=["new-1", "new-2", "new-3"])
    clients = clients_of(folder)
    for ads in ad_table()[["ad_id"]], new, new[["ad_id", "price"]]:
        expected = run.predict(
            ads.assign(**{name: [cell] * len(ads) for name, cell in user.items()})
        )
        for client in clients:
            ranked = client.rank(user, ads).sort_index()
            np.testing.assert_allclose(ranked["ctr"], expected, atol=1e-5)
            np.testing.assert_allclose(client.predict(MERGED), run.predict(ROWS), atol=1e-5)
            assert client.predict(user | {"ad_id": "x"}).shape == (1,)


def test_a_warm_start_widens_lists_and_takes_a_newer_table(run):
    newer, day = pd.concat([ad_table(), ad_table()[:1].assign(ad_id="new")]), ad_log(600, 2, 14)
    same = tfctr.fit(day, warm_start=run, join=newer, learning_rate=1e-12, epochs=1, verbose=False)
    widths = [own.encoder.layout.scaled_widths[0] for own in (run, same)]
    assert widths == [8, 14]
    before, after = (np.ravel(own.model(own.encoder.encode(ROWS))) for own in (run, same))
    assert np.corrcoef(before, after)[0, 1] > 0.995
    rows = ROWS[:9].assign(ad_id="new")
    np.testing.assert_allclose(same.predict(rows), same.predict(rows.merge(newer)), atol=1e-6)
    assert not np.allclose(same.predict(rows), same.predict(rows.assign(ad_id="newer")))


@pytest.mark.parametrize("model", ["lr", "fm", "fnn", "pnn"])
def test_other_models_read_them_too(model):
    log = ad_log(2500)
    is_seen = np.where(log["label"], log.index % 2, log.index % 9 == 0)
    log["seen"] = [
        [ad if seen else "other", "x"] for ad, seen in zip(log["ad_id"], is_seen, strict=True)
    ]
    other = tfctr.fit(
        log, model=model, search=False, epochs=3, batch_size=128, learning_rate=0.03, verbose=False
    )
    assert (
        other.evaluate(log.assign(seen=[["other", "x"]] * 2500))["auc"]
        < other.evaluate(log)["auc"] - 0.03
    )
    assert "ad_id in seen" in other.encoder.layout.fields
    assert min(other.metrics["importance"][name] for name in ("query", "mood")) > 0.01


def test_a_long_list_keeps_both_ends_and_says_so():
    lists = [[n % 2, *range(10, 10 + n % 20), 2 + n % 3] for n in range(400)]
    log = pd.DataFrame({"x": lists, "label": np.random.default_rng(0).integers(2, size=400)})
    short = quick_fit(log, max_tokens=16, epochs=1, model="lr")
    assert "25.0% of the rows have over 16 tokens in 'x'" in repr(short)
    ids = short.encoder.encode({"x": [lists[19], lists[19][:8] + lists[19][-8:]]})["ids"]
    np.testing.assert_array_equal(*ids)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            ad_table().iloc[[0, 1, 0]],
            "row 3: column 'ad_id' holds 'secret-ad-0' again, after .* row 1",
        ),
        (ad_table().rename(columns={"ad_id": "ad"}), "shares no column with the log"),
        (ad_table().assign(query="x"), "shares the columns 'ad_id', 'query' with the log"),
        (ad_table().assign(ad_id=range(ADS - 3)), "no row has a 'ad_id' that its side table holds"),
    ],
)
def test_a_table_that_cannot_be_joined_says_why(table, message):
    with pytest.raises(tfctr.InputError, match=message):
        quick_fit(ROWS, join=table)


def test_tables_chain_and_their_keys_need_not_be_learned(tmp_path):
    brands = pd.DataFrame(
        {"brand": [f"secret-brand-{n}" for n in range(9)], "price": np.arange(9) + 0.5}
    )
    brands.to_csv(tmp_path / "brands.csv", index=False)
    encoder = tfctr.FeatureEncoder.from_data(
        ROWS[["ad_id", "label"]],
        join=[(ad_table(), "ad_id"), f"{tmp_path}/brands.csv:brand"],
        ignore=["ad_id", "brand", "tags", "look", "price"],
    )
    encoder.save(tmp_path / "encoder")
    assert encoder.layout.fields == ("brand.price",)
    ads = {"ad_id": [f"secret-ad-{n}" for n in (0, 9, 10, ADS - 1)]}
    ids = tfctr.FeatureEncoder.load(tmp_path / "encoder").encode(ads)["ids"]
    assert ids.ravel().tolist() == [0, 0, 1, 9]


def test_predict_names_a_column_that_has_become_useless(cli, folder, tmp_path):
    ROWS.to_parquet(tmp_path / "same.parquet")
    ROWS.assign(seen=[["a", "b"]] * len(ROWS), mood=None).to_parquet(tmp_path / "odd.parquet")
    same, odd = (cli("predict", folder, tmp_path / f"{n}.parquet")[2] for n in ("same", "odd"))
    assert "Column" not in same
    assert "Column 'seen' is unseen in 100% of the rows, against 0% in training" in odd
    assert "Column 'mood' is missing in 100%" in odd

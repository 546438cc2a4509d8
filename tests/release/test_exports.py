"""What an export holds, and that it scores as the run does."""

import json
import os
import pickle

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfctr
from tests.helpers import python, quick_fit, served, simple_log
from tests.serving.demo_rows import columns_of, hard_rows, served_form
from tfctr.models import MODELS

ENCODINGS = ["bucket", "smooth", "value", "dense"]
EVERY_FEATURE = {"cross": [["ad", "time.hour"]], "rates": [["ad"], ["site", "device"]]}
EVERY_FEATURE |= {"hash": {"topic": 5}, "day_field": True, "batch_norm": True, "dropout": 0.1}


@pytest.mark.parametrize(("model", "numbers"), list(zip(MODELS, ENCODINGS * 2, strict=True)))
def test_every_model_exports_what_it_predicts(model, numbers, log, tmp_path):
    run = quick_fit(log[:2000], model=model, numeric_encoding=numbers, epochs=1, **EVERY_FEATURE)
    export = tmp_path / f"serving/{run.export(tmp_path)}"
    frame = hard_rows(columns_of(export))
    expected = run.predict(frame)
    assert expected.std() > 1e-4
    np.testing.assert_allclose(
        served(export, served_form(frame, columns_of(export))), expected, atol=1e-5
    )
    np.testing.assert_array_equal(tfctr.load(tmp_path).predict(frame), expected)


def test_tensorflow_2_20_without_tfctr_agrees(log, tmp_path):
    if not (executable := os.environ.get("TFCTR_OLD_PYTHON")):
        pytest.skip("TFCTR_OLD_PYTHON names no Python with TensorFlow 2.20")
    run = quick_fit(
        log.replace({"ad": {"ad-1": "广告"}}), numeric_encoding="smooth", **EVERY_FEATURE
    )
    export = tmp_path / f"serving/{run.export(tmp_path)}"
    frame = hard_rows(columns_of(export))
    frame.loc[0, "ad"] = "广告"
    inputs = {name: list(v.tolist()) for name, v in served_form(frame, columns_of(export)).items()}
    (tmp_path / "inputs").write_bytes(pickle.dumps(inputs))
    code = """
import json, os, pickle, sys
os.chdir(sys.argv[1])
import tensorflow as tf
assert tf.__version__.startswith("2.20") and "tfctr" not in sys.modules
score = tf.saved_model.load("serving/1").signatures["serving_default"]
specs, inputs = score.structured_input_signature[1], pickle.load(open("inputs", "rb"))
calls = [{k: tf.constant(v[:n], specs[k].dtype) for k, v in inputs.items()} for n in (1, 99)]
print(json.dumps([score(**call)["ctr"].numpy().tolist() for call in calls]))
"""
    one, many = json.loads(python(code, tmp_path, executable=executable))
    np.testing.assert_allclose([*one, *many], run.predict(frame.iloc[[0, *frame.index]]), atol=1e-5)


def test_awkward_column_names(tmp_path):
    names = [
        "user id",
        "user_id",
        "城市",
        "class",
        "2nd",
        "Ad",
        "ad",
        "name",
        "inputs",
        "ctr",
        "a:b",
    ]
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.choice(list("xyz"), 400) for name in names})
    run = quick_fit(frame.assign(label=random.random(400) < 0.3), epochs=1)
    export = tmp_path / f"serving/{run.export(tmp_path)}"
    columns = columns_of(export)
    assert [column["name"] for column in columns.values()] == names
    assert list(columns)[:5] == ["user_id_", "user_id", "column_2", "class_", "column_2nd"]
    np.testing.assert_allclose(
        served(export, served_form(frame, columns)), run.predict(frame), atol=1e-5
    )


@pytest.mark.parametrize(("column", "model"), [("ad", "pnn"), *(("x", name) for name in MODELS)])
def test_one_column_is_enough(column, model, tmp_path):
    frame = simple_log(500)[[column, "label"]]
    run = quick_fit(frame, model=model, numeric_encoding="dense", epochs=1)
    export = tmp_path / f"serving/{run.export(tmp_path)}"
    np.testing.assert_allclose(
        served(export, {column: frame[column].tolist()}), run.predict(frame), atol=1e-5
    )


def test_a_model_of_keras_own_layers_exports_with_small_and_large_weights(log, tmp_path):
    def own_model(layout):
        inputs, kinds = tfctr.layers.model_inputs(layout), keras.layers
        x = kinds.Flatten()(kinds.Embedding(2**19 + 1, 2)(inputs["ids"]))
        x = kinds.Dropout(0.1)(kinds.BatchNormalization()(kinds.Dense(8, "relu")(x)))
        return keras.Model(inputs, kinds.Dense(1)(x))

    run = quick_fit(log[:2000], model=own_model, epochs=1)
    export = tmp_path / f"serving/{run.export(tmp_path)}"
    frame = hard_rows(columns_of(export))
    scores = served(export, served_form(frame, columns_of(export)))
    np.testing.assert_allclose(scores, run.predict(frame), atol=1e-5)
    assert scores.std() > 1e-5
    assert (export / "saved_model.pb").stat().st_size < 2**20


def test_each_weight_is_stored_once_and_ids_stay_out_of_the_graph(tmp_path):
    frame = pd.DataFrame({"ad": np.arange(100_000) // 2, "label": np.arange(100_000) % 3 == 0})
    run = quick_fit(frame, categorical=["ad"], hidden=[300, 300], batch_size=4096, epochs=1)
    export = tmp_path / f"serving/{run.export(tmp_path, force=True)}"
    reader = tf.train.load_checkpoint(str(export / "variables/variables"))
    floats = [
        name for name, dtype in reader.get_variable_to_dtype_map().items() if dtype == tf.float32
    ]
    table = run.model.embedding.table.numpy()
    assert sum(reader.get_tensor(name).size for name in floats) == table.size
    constant_bytes = 4 * (run.model.count_params() - table.size)
    assert 0 < (export / "saved_model.pb").stat().st_size - constant_bytes < constant_bytes


def test_an_export_that_fails_its_check_is_not_published(small_run, tmp_path, monkeypatch):
    monkeypatch.setattr(small_run.trained, "score", lambda block: np.zeros(len(block)))
    with pytest.raises(tfctr.TrainingError, match="nothing was published"):
        small_run.export(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}

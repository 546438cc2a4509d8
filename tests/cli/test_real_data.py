"""Published files, and floors under accuracy. These need TFCTR_DATA."""

import pandas as pd
import pytest

import tfctr

FILES = {
    "formats/avazu.csv": "click",
    "formats/criteo.ffm": "label",
    "formats/criteo.tfrecords": "label",
    "formats/criteo_floats.csv": "label",
    "formats/criteo_headerless.tsv": "label",
    "formats/frappe.libfm": "label",
    "formats/taobao_ads.csv": "clk",
    "ipinyou/train.libsvm.gz": "label",
}


@pytest.mark.parametrize("name", FILES)
def test_a_published_file_trains_exports_and_predicts(name, real_data, tmp_path, cli):
    path, scores = real_data / name, tmp_path / "scores.csv"
    status, _, messages = cli("train", path, "--label", FILES[name], "--out", tmp_path)
    assert status == 0, messages
    assert cli("predict", tmp_path, path, "--out", scores)[0] == 0
    run, ctr = tfctr.load(tmp_path), pd.read_csv(scores)["ctr"]
    assert len(ctr) == run.metrics["train_rows"] + run.metrics["valid"]["rows"]
    assert ctr.between(0, 1, "neither").all()
    assert ctr.nunique() > 1


@pytest.mark.parametrize(
    ("table", "settings", "floor"),
    [
        ("criteo", {"model": "fm"}, 0.76),
        ("criteo", {"model": "fnn"}, 0.76),
        ("criteo", {"model": "deepfm"}, 0.77),
        ("movielens", {}, 0.785),
        ("frappe", {"model": "lr"}, 0.935),
        ("frappe", {"model": "fm"}, 0.966),
        ("frappe", {"search": True, "epochs": 2}, 0.985),
    ],
)
def test_validation_auc_stays_above_its_floor(table, settings, floor, real_data):
    train, valid = (real_data / table / f"{part}.csv.gz" for part in ("train", "valid"))
    run = tfctr.fit(train, valid=valid, verbose=False, **{"search": False} | settings)
    assert run.metrics["valid"]["auc"] > floor
    numeric = [column.name for column in run.columns if column.kind == "numeric"]
    assert table == "movielens" or numeric == [f"I{n}" for n in range(1, 14) if table == "criteo"]

"""A model folder of every released format opens, whole."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.helpers import ROOT, served
from tests.serving.demo_rows import columns_of, served_form
from tfctr.migrations import FORMAT_VERSION


@pytest.fixture(params=[1])
def folder(request, tmp_path):
    shutil.unpack_archive(ROOT / f"tests/stored/format-{request.param}.zip", tmp_path)
    return tmp_path


def test_it_scores_as_it_did_and_goes_on_learning(folder):
    rows, run = pd.read_parquet(folder / "expected.parquet"), tfctr.load(folder)
    np.testing.assert_allclose(run.predict(rows), rows["ctr"], atol=1e-6)
    inputs = served_form(rows, columns_of(folder / "serving/1"))
    np.testing.assert_allclose(served(folder / "serving/1", inputs), rows["ctr"], atol=1e-5)
    assert "music" in run.embeddings("interests").index
    assert "Learning curve" in run._repr_html_()
    assert run.evaluate(rows)["drift"].keys() == {column.name for column in run.columns}
    assert (
        tfctr.fit(tfctr.demo_log(3000, day=1), warm_start=folder, verbose=False).export(folder) == 2
    )


@pytest.mark.parametrize("stray", ["allow_pickle", "saved_again"])
def test_the_flag_that_numpy_2_0_stored_as_an_array_is_passed_over(folder, stray):
    filters = tfctr.load(folder).trained.record.seen.filters
    for path in (folder / "runs/1/state").glob("*.npz"):
        with np.load(path) as saved:
            arrays = {stray: np.array(False), **saved}
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, array)
    np.testing.assert_equal(tfctr.load(folder).trained.record.seen.filters, filters)
    if stray == "allow_pickle":
        run = tfctr.fit(tfctr.demo_log(3000, day=1), warm_start=folder, epochs=1, verbose=False)
        assert run.export(folder, force=True) == 2


def test_a_folder_with_a_past_opens_whole_and_remembers_it(tmp_path, cli, monkeypatch):
    """Versions 1 and 2 are published, 3 was withdrawn, and 4 was refused for inverted labels."""
    shutil.unpack_archive(ROOT / "tests/stored/format-1-history.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    rows, stored = pd.read_parquet("expected.parquet"), Path("runs/2/state/facts.json").read_bytes()
    for version in range(1, 5):
        scores = tfctr.load(".", version).predict(rows)
        np.testing.assert_allclose(scores, rows[f"ctr{version}"], atol=1e-6)
    for name, array in tfctr.FeatureEncoder.load("encoder").encode(rows).items():
        np.testing.assert_array_equal(array, np.stack(rows[name]))

    status, printed, errors = cli("train", "logs", "--out=.", "--warm-start")
    assert status == 0, errors
    assert "2.csv.gz, which a rollback withdrew" in printed
    assert "3.csv.gz, which the gate refused" in printed
    assert json.loads(Path("tfctr.json").read_text())["format_version"] == FORMAT_VERSION
    assert Path("runs/2/state/facts.json").read_bytes() == stored
    assert "Version 2 is served" in cli("train", "--out=.", "--rollback")[1]
    assert cli("train", "--out=.", "--publish=5")[0] == 0
    assert cli("train", "--out=.", "--prune=1")[1] == "Deleted runs: 1, 2, 3, 4.\n"
    assert [path.name for path in Path("runs").iterdir()] == ["5"]


def test_a_newer_format_is_refused(folder):
    (folder / "tfctr.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(tfctr.InputError, match="Upgrade tfctr"):
        tfctr.load(folder)


@pytest.mark.parametrize("name", ["model.keras", "vocabularies.npz", "facts.json", "seen.npz"])
def test_a_damaged_file_is_one_message(folder, name):
    path = folder / "runs/1/state" / name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(tfctr.InputError, match="Can't open"):
        tfctr.load(folder)


def test_loading_unpickles_nothing(folder, monkeypatch):
    for name in ("pickle.load", "pickle.loads", "marshal.loads"):
        monkeypatch.setattr(name, None)
    assert tfctr.load(folder).metrics["version"] == 1


def test_stored_classes_that_are_not_registered_are_not_imported(folder, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    path = folder / "runs/1/state/model.keras"
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    other = {"module": "planted", "class_name": "Own", "registered_name": "Own"}
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | other)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    with pytest.raises(tfctr.InputError):
        tfctr.load(folder)

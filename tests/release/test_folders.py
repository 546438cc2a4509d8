"""Model folders and other outputs: only tfctr's own files go, and only whole exports are served."""

import json
import shutil
from pathlib import Path

import pytest

import tfctr
from tests.helpers import ROOT
from tfctr.locations import local_path
from tfctr.release.folder import ModelFolder

URL = "gs://user:secret@bucket/ctr?token=secret"


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text('{"mine": 1}')


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path != folder / ".lock"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def add_run(folder):
    """Publishes a copy of the run that a released tfctr wrote, which spares the training."""
    with folder.new_run() as (version, place):
        shutil.copytree(folder.run_path(1), place, dirs_exist_ok=True)
        shutil.copytree(folder.serving_path(1), place / "export")
        metrics = json.loads((place / "metrics.json").read_text())
        (place / "metrics.json").write_text(json.dumps(metrics | {"version": version}))
    folder.publish(version)
    return version


@pytest.fixture
def folder(tmp_path):
    """Versions 1 and 2."""
    shutil.unpack_archive(ROOT / "tests/stored/format-1.zip", tmp_path)
    add_run(ModelFolder(tmp_path))
    return ModelFolder(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        *("runs/20240301/metrics.json", "runs/sweep/log", "serving/1/saved_model.pb", "runs"),
        *("checkpoint", ".lock", "tfctr.json"),
    ],
)
def test_an_unrelated_folder_is_refused_untouched(name, small_run, tmp_path, cli):
    plant(tmp_path, name)
    before = sorted(tmp_path.rglob("*"))
    for flags in (["--demo"], ["--prune=1"], ["--rollback"]):
        status, _, message = cli("train", *flags, "--out", tmp_path)
        assert (status, message.count("\n")) == (2, 1)
    with pytest.raises(tfctr.InputError):
        small_run.export(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_folder_with_other_files_or_a_killed_first_run_is_taken(small_run, tmp_path):
    mine = ["lost+found/7", "clicks.csv", "serving/.gitkeep", "checkpoint/notes.txt"]
    plant(tmp_path, *mine, ".tfctr-staging/run/config.toml")
    assert small_run.export(tmp_path) == 1
    assert set(mine) < contents(tmp_path).keys()
    assert not list(tmp_path.glob(".*staging"))


def test_a_users_files_in_a_model_folder_are_neither_counted_nor_deleted(folder, capfd):
    mine = ["runs/20240301/metrics.json", "serving/20240301/saved_model.pb", ".staging/draft.txt"]
    mine += ["runs/0/config.toml", "runs/3/report.html", "serving/4/notes.txt", "runs/5"]
    mine += ["runs/1/notes.txt", "runs/1/state/mine.npz", "serving/1/assets/notes.txt"]
    plant(folder.path, *mine)
    copies = ("runs/20240302", "serving/20240302", "runs/01")
    for name in copies:
        shutil.copytree((folder.path / name).with_name("1"), folder.path / name)
    kept = {n: data for n, data in contents(folder.path).items() if n.startswith((*mine, *copies))}
    assert folder.runs() == folder.published() == [1, 2]
    assert add_run(folder) == 6
    assert "serving/20240301, but a server takes the highest" in capfd.readouterr().err
    assert folder.prune(1) == [1, 2]
    assert folder.runs() == folder.published() == [6]
    assert not folder.run_path(2).exists()
    assert kept.items() < contents(folder.path).items()
    left = {n for n in contents(folder.path) if not n.startswith(("runs/6/", "serving/6/"))}
    assert left - kept.keys() == {"tfctr.json", "expected.parquet"}


def test_pruning_knows_every_file_of_a_new_run(small_run, tmp_path):
    folder = ModelFolder(tmp_path)
    small_run.export(tmp_path)
    add_run(folder)
    folder.roll_back()
    add_run(folder)
    assert folder.prune(1) == [1, 2]
    assert sorted(tmp_path.glob("*/*")) == [folder.run_path(3), folder.serving_path(3)]


def damage_each_file(export):
    for path in [path for path in export.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        sizes = {0, 2, len(whole) // 2, len(whole.rstrip()) - 1}
        for size in range(len(whole)) if path.name == "fingerprint.pb" else sizes:
            path.write_bytes(whole[:size])
            yield
        path.unlink()
        yield
        path.write_bytes(whole)


def test_a_damaged_export_is_never_made_the_served_one(folder):
    for _ in damage_each_file(folder.serving_path(1)):
        with pytest.raises(tfctr.InputError, match="damaged or missing"):
            folder.roll_back()
        assert folder.published() == [1, 2]
    assert folder.roll_back() == (2, 1)
    for _ in damage_each_file(folder.run_path(2) / "export"):
        with pytest.raises(tfctr.InputError, match="damaged or missing"):
            folder.publish(2)
        assert folder.published() == [1]
    folder.publish(2)
    assert folder.published() == [1, 2]


@pytest.mark.parametrize("lost", ["runs/2", "runs/2/state", "serving/2/assets.extra"])
def test_a_version_that_has_lost_files_can_be_withdrawn_and_pruned(lost, folder, cli):
    shutil.rmtree(folder.path / lost)
    assert cli("train", "--out", folder.path, "--rollback")[:2] == (
        0,
        "Withdrew version 2. Version 1 is served.\n",
    )
    assert add_run(folder) == 3
    assert folder.prune(1) == [1, 2]


def test_a_missing_run_points_to_the_rollback(folder):
    shutil.rmtree(folder.run_path(2))
    with pytest.raises(tfctr.InputError, match=r"no run 2.*--rollback"):
        tfctr.load(folder.path)


@pytest.mark.parametrize(
    "arguments",
    [
        *("train --demo --out URL", "train --rollback --out URL", "train --config URL --out m"),
        *("train absent.csv --out m --tensorboard URL", "train absent.csv --out m --cache-dir URL"),
        *("predict m absent.csv --out URL", "predict URL a.csv", "evaluate URL a.csv", "serve URL"),
    ],
)
def test_commands_refuse_a_url_first(arguments, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, message = cli(*arguments.replace("URL", URL).split())
    assert (status, message.count("\n")) == (2, 1)
    assert "gs://... is a URL" in message
    assert "secret" not in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("url", [URL, Path(URL)])
def test_python_refuses_a_url_first(url, small_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = [small_run.export, small_run.report, small_run.encoder.save]
    calls += [tfctr.load, tfctr.FeatureEncoder.load]
    for name in ("checkpoint", "tensorboard", "cache_dir", "warm_start"):
        calls.append(lambda url, name=name: tfctr.fit("absent.csv", **{name: url}))
    for call in calls:
        with pytest.raises(tfctr.InputError, match=r"^gs://\.\.\. is a URL"):
            call(url)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["C:/models", r"C:\models", "at-10:30/ctr", "/mnt/gs:/b"])
def test_a_colon_alone_makes_no_url(name):
    assert local_path(name) == Path(name)


def test_an_encoder_replaces_only_an_encoder(small_run, tmp_path):
    plant(tmp_path, "config.toml")
    with pytest.raises(tfctr.InputError, match="would overwrite"):
        small_run.encoder.save(tmp_path)
    assert contents(tmp_path) == {"config.toml": b'{"mine": 1}'}
    for _ in range(2):
        small_run.encoder.save(tmp_path / "encoder")

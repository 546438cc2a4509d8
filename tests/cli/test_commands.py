import io
import json
import subprocess
import tomllib

import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.helpers import QUICK_FLAGS, program, simple_log, user_environment

NEW = simple_log(1500, seed=1)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simple_log(3000).to_csv("log.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    return tmp_path


@pytest.fixture
def trained(here, cli):
    assert cli("train", "log.csv", *QUICK_FLAGS, "--out=m")[0] == 0
    return here / "m"


def listed(folder):
    return sorted(int(path.name) for path in folder.iterdir())


def test_a_new_user_sees_results_on_stdout_and_no_chatter(here):
    command = program("train", "log.csv", *QUICK_FLAGS, "--test=new.csv", "--out=m")
    done = subprocess.run(command, capture_output=True, text=True, env=user_environment())
    assert done.returncode == 0
    assert f"{tfctr.load('m').evaluate(NEW)['auc']:.4f}" in done.stdout
    lines = done.stderr.splitlines()
    assert lines[1].split() == ["categorical", "ad,", "site_id"]
    assert lines[3] == "Training on the CPU."
    assert all(line.startswith("deepfm epoch") for line in lines[4:])
    assert {"config.toml", "metrics.json", "report.html"} < {
        p.name for p in here.glob("m/runs/1/*")
    }


def test_flags_become_settings(here, cli):
    simple_log(500).assign(tags=["a:b", "b"] * 250, w=1).to_csv("log.csv", index=False)
    (here / "more.toml").write_text("seed = 5\nepochs = 9\n")
    flags = ["--multi=tags::", "--hash=ad:7", "--cross=ad:x,site_id:x", "--text=site_id"]
    flags += ["--weight=W", "--no-batch-norm", "--config=more.toml", *QUICK_FLAGS]
    assert cli("train", "log.csv", *flags, "--out=m")[0] == 0
    settings = tomllib.loads((here / "m/runs/1/config.toml").read_text())
    expected = {"multi": {"tags": ":"}, "hash": {"ad": 7}, "cross": [["ad", "x"], ["site_id", "x"]]}
    expected |= {"weight": "w", "seed": 5, "epochs": 2, "hidden": [32], "data": ["log.csv"]}
    assert {key: settings[key] for key in expected} == expected
    assert cli("train", "--config=m/runs/1/config.toml", "--out=again")[0] == 0
    np.testing.assert_array_equal(*(tfctr.load(m).predict("log.csv") for m in ("m", "again")))


def test_predict(trained, cli):
    expected = tfctr.load(trained).predict(NEW)
    status, printed, messages = cli("predict", "m", "new.csv", "--keep=AD")
    assert (status, messages) == (0, "Scored 1,500 rows with version 1.\n")
    scores = pd.read_csv(io.StringIO(printed))
    np.testing.assert_allclose(scores["ctr"], expected, atol=1e-6)
    assert scores["ad"].tolist() == NEW["ad"].tolist()

    pd.DataFrame({"ad": "a1", "site_id": ["1", "abc", "777"], "x": 0.5}).to_parquet("odd.parquet")
    _, _, messages = cli("predict", "m", "odd.parquet", "--out=scores.parquet")
    assert "1 ids in 'site_id' don't fit" in messages
    known, misfit, unseen = pd.read_parquet("scores.parquet")["ctr"]
    assert known != misfit == unseen


def test_evaluate_reports_drift_and_slices(trained, cli):
    day = NEW.assign(ad=NEW["ad"].mask(NEW.index < 300, "new"), x=NEW["x"].mask(NEW.index < 150))
    day.rename(columns={"label": "click"}).to_parquet("day.parquet")
    flags = ("m", "day.parquet", "--by=site_id", "--label=click")
    result = json.loads(cli("evaluate", *flags, "--json")[1])
    assert (result["drift"]["ad"]["unseen"], result["drift"]["ad"]["unseen_in_training"]) == (
        0.2,
        0,
    )
    assert (result["drift"]["x"]["missing"], result["drift"]["x"]["unseen"]) == (0.1, None)
    means = day.assign(ctr=tfctr.load("m").predict(day)).groupby("site_id")[["label", "ctr"]].mean()
    slices = sorted(result["slices"], key=lambda part: part["value"])
    np.testing.assert_allclose([[s["observed"], s["predicted"]] for s in slices], means, atol=1e-6)
    assert "20.0%" in cli("evaluate", *flags)[1]


def test_a_folders_life(trained, cli):
    warm = ("train", "log.csv", "new.csv", "--out=m", "--warm-start")
    assert "Passing over 1 of 2 files" in cli(*warm)[2]
    assert "Nothing was changed" in cli(*warm)[1]
    status, _, message = cli("train", "new.csv", "--ignore=x", *QUICK_FLAGS, "--out=m")
    assert status == 3
    assert "'x' is gone" in message
    assert (listed(trained / "serving"), listed(trained / "runs")) == ([1, 2], [1, 2, 3])

    assert cli("train", "--out=m", "--rollback")[1] == "Withdrew version 2. Version 1 is served.\n"
    assert "version 1" in cli("predict", "m", "new.csv")[2]
    assert "version 3" in cli("predict", "m", "new.csv", "--version=3")[2]
    assert "only one" in cli("train", "--out=m", "--rollback")[2]
    assert cli("train", "--out=m", "--publish=2")[0] == 0
    assert cli("train", "new.csv", "--ignore=x", *QUICK_FLAGS, "--out=m", "--force")[0] == 0
    assert cli("train", "--out=m", "--prune=1")[1] == "Deleted runs: 1, 2, 3.\n"
    assert listed(trained / "serving") == listed(trained / "runs") == [4]


def test_compare_prints_a_table(here, cli):
    lines = cli("train", "log.csv", *QUICK_FLAGS, "--compare=fm,lr")[1].splitlines()
    assert lines[0].split() == ["model", "valid_auc", "valid_log_loss", "seconds"]
    assert {line.split()[0] for line in lines[1:]} == {"fm", "lr"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train log.csv", "--out"),
        ("train --out=m", "no log to train on"),
        ("train none.csv --out=m", "none.csv"),
        ("train log.csv --out=log.csv", "is a file"),
        ("train log.csv --out=m --label=click", "no column 'click'"),
        ("train log.csv --out=m --dropout=2", "dropout can't be 2.0"),
        ("train log.csv --out=m --learning-rate=nan", "learning_rate can't be nan"),
        ("train log.csv --out=m --hash=ad", "expected COL:N"),
        ("train log.csv --out=m --cross=ad:none", "Can't cross 'none'"),
        ("train log.csv --out=m --config=none.toml", "deepfm-bars"),
        ("train log.csv --out=m --numeric=ad", "row 2: column 'ad'"),
        ("train log.csv --compare=none", "no model 'none'"),
        ("train --out=m --rollback", "no published model"),
        ("predict m new.csv", "no published model"),
        ("evaluate . new.csv --version=4", "no run 4"),
    ],
)
def test_bad_usage_is_one_message_and_leaves_nothing(arguments, message, here, cli):
    status, printed, messages = cli(*arguments.split())
    assert (status, printed) == (2, "")
    assert message in messages.splitlines()[-1]
    assert sorted(path.name for path in here.iterdir()) == ["log.csv", "new.csv"]

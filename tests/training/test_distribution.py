"""Several devices in one process, and several workers on loopback."""

import contextlib
import json
import socket
import subprocess

import pandas as pd
import pytest

import tfctr
from tests.helpers import QUICK_FLAGS, program, python, simple_log, user_environment
from tfctr.training.cluster import default_cluster

TWO_DEVICES = """
import json, sys, keras, tensorflow as tf
cpu, = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import tfctr
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
log, new = tfctr.demo_log(3000), tfctr.demo_log(3000, day=1)
quick = dict(search=False, epochs=1, hidden=[16], batch_size=128, verbose=False)
gaps = {}
def gap(name, data, **settings):
    one, two = (tfctr.fit(data, strategy=s, **quick, **settings) for s in (None, strategy))
    gaps[name] = float(abs(one.predict(new) - two.predict(new)).max())
    return two
two = gap("fnn", log, model="fnn", position="device")
two.export(sys.argv[1])
gap("warm", new, warm_start=two)
gap("lr", log, model="lr")
normalized = tfctr.fit(log, strategy=strategy, batch_norm=True, dropout=0.1, **quick)
normalized.export(sys.argv[1], force=True)

encoder = tfctr.FeatureEncoder.from_data(log)
def plain_keras(strategy):
    with strategy.scope():
        model = tfctr.DeepFM(encoder.layout, 4, [8], seed=0)
        model.compile(tfctr.LazyAdam(), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(encoder.dataset(log, 500, shuffle=False), verbose=0)
    return model.embedding.table.numpy()
gaps["keras"] = float(abs(plain_keras(strategy) - plain_keras(tf.distribute.get_strategy())).max())
print(json.dumps(gaps))
"""


def test_two_devices_train_what_one_does(tmp_path):
    gaps = json.loads(python(TWO_DEVICES, tmp_path))
    assert gaps == pytest.approx(dict.fromkeys(("fnn", "warm", "lr", "keras"), 0), abs=2e-3)


@contextlib.contextmanager
def workers(*arguments, chief="worker"):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        first, second = (f"127.0.0.1:{free.getsockname()[1]}" for free in (a, b))
    cluster = {chief: [first], "worker": [first] * (chief == "worker") + [second]}
    processes = []
    for role, index in (chief, 0), ("worker", len(cluster["worker"]) - 1):
        task = json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = user_environment(TF_CONFIG=task, no_proxy="127.0.0.1")
        processes.append(subprocess.Popen(program("train", *arguments), env=environment, **pipes))
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.fixture
def log_file(log, tmp_path):
    log.to_parquet(tmp_path / "log.parquet")
    return tmp_path / "log.parquet"


def test_two_workers_reach_one_workers_auc_and_publish_once(log_file, fresh_rows, tmp_path, cli):
    flags = (log_file, *QUICK_FLAGS, "--model=fnn", "--out")
    with workers(*flags, tmp_path / "two", chief="master") as (chief, other):
        (printed, messages), silence = chief.communicate(timeout=300), other.communicate(timeout=60)
        assert (chief.returncode, other.returncode, silence) == (0, 0, ("", "")), messages
    assert "Published" in printed
    assert [path.name for path in (tmp_path / "two/serving").iterdir()] == ["1"]
    cli("train", *flags, tmp_path / "one")
    one, two = (tfctr.load(tmp_path / name).evaluate(fresh_rows)["auc"] for name in ("one", "two"))
    assert two == pytest.approx(one, abs=0.003)


def test_two_workers_train_a_blend(tmp_path):
    simple_log(4000).to_parquet(tmp_path / "log.parquet")
    flags = ("--epochs=3", "--batch-size=256", "--out", tmp_path / "two")
    with workers(tmp_path / "log.parquet", *flags) as (chief, other):
        (printed, messages), _ = chief.communicate(timeout=300), other.communicate(timeout=60)
        assert (chief.returncode, other.returncode) == (0, 0), messages
    assert "a blend of 3" in printed
    one = tfctr.fit(simple_log(4000), epochs=3, batch_size=256, verbose=False)
    aucs = [run.evaluate(simple_log(8000, 1))["auc"] for run in (one, tfctr.load(tmp_path / "two"))]
    assert aucs[1] == pytest.approx(aucs[0], abs=0.003)


def test_two_workers_share_uneven_days_with_two_labels_and_refresh(tmp_path):
    def day(number, rows):
        log = simple_log(rows, number)
        log["time"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(number + log.index / rows, "D")
        return log.assign(bought=log["label"] * (log["site_id"] % 2))

    (days := tmp_path / "days").mkdir()
    settings = {"label": ["label", "bought"], "epochs": 3, "learning_rate": 0.03, "search": False}
    flags = ("--label=label", "--label=bought", "--epochs=3", "--learning-rate=0.03")
    flags += ("--batch-size=256", "--no-search", "--warm-start")
    one, rows = None, day(5, 8000)
    for sizes in {0: 3000, 1: 400, 2: 1500}, {3: 1500, 4: 1500}:
        for number, size in sizes.items():
            day(number, size).to_csv(days / f"{number}.csv", index=False)
        with workers(days, *flags, "--out", tmp_path / "two") as (chief, other):
            (printed, messages), _ = chief.communicate(timeout=300), other.communicate(timeout=60)
            assert (chief.returncode, other.returncode) == (0, 0), messages
        assert "Published" in printed
        assert "Training on the CPU of each of 2 workers." in messages
        one = tfctr.fit(days, warm_start=one, batch_size=256, verbose=False, **settings)
        alone, shared = (run.evaluate(rows) for run in (one, tfctr.load(tmp_path / "two")))
        # The batches differ, and on so few rows two seeds differ by up to 0.01.
        assert shared["auc"] == pytest.approx(alone["auc"], abs=0.01)
        assert shared["labels"]["bought"]["auc"] == pytest.approx(
            alone["labels"]["bought"]["auc"], abs=0.01
        )


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        (["worker", "ps"], "the role 'ps', but tfctr uses no parameter server"),
        (["chief", "evaluator"], "the role 'evaluator'"),
        (["chief", "master"], "several chiefs or masters"),
    ],
)
def test_other_roles_are_refused(roles, message, cli, tmp_path, monkeypatch):
    cluster = {role: ["127.0.0.1:0"] for role in roles}
    task = {"type": roles[0], "index": 0}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    status, _, said = cli("train", "--demo", "--out", tmp_path)
    assert (status, said.count("\n")) == (2, 1)
    assert message in said


def test_an_unused_gpu_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("tfctr.training.cluster._NVIDIA_DEVICES", (tmp_path, "nvidia[0-9]*"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert default_cluster().describe() == "Training on the CPU."
    (tmp_path / "nvidia0").touch()
    assert "an NVIDIA GPU that TensorFlow can't use" in default_cluster().describe()


@pytest.mark.parametrize("victim", [0, 1])
def test_when_a_worker_is_killed_the_other_fails(victim, log_file, tmp_path):
    flags = (log_file, *QUICK_FLAGS, "--epochs=9999", "--patience=99999", "--out", tmp_path / "m")
    with workers(*flags) as processes:
        next(line for line in processes[0].stderr if " epoch " in line)
        processes[victim].kill()
        _, messages = processes[1 - victim].communicate(timeout=120)
        assert processes[1 - victim].returncode != 0
    assert "Traceback" not in messages
    assert not (tmp_path / "m/serving").exists()

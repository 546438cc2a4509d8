"""Checkpoints, signals and kills."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import keras
import numpy as np
import pytest

import tfctr
from tests.helpers import QUICK, QUICK_FLAGS, program, quick_fit, served, simple_log
from tests.serving.servers import tfctr_serve, wait_until
from tfctr.client import GrpcClient
from tfctr.export.folder import ModelFolder

LOG = simple_log(3000)
SETTINGS = {"model": "fnn", "dropout": 0.2, "batch_norm": True, "checkpoint_seconds": 0}


class CrashAt(keras.callbacks.Callback):
    def __init__(self, call):
        super().__init__()
        self.calls_left = call

    def on_train_batch_end(self, batch, logs=None):
        self.calls_left -= 1
        if not self.calls_left:
            raise MemoryError


@pytest.fixture(scope="module")
def uninterrupted():
    return quick_fit(LOG, **SETTINGS).predict(LOG)


@pytest.mark.parametrize(("call", "phase"), [(6, "fm"), (27, "fnn")])
def test_a_resumed_run_equals_an_uninterrupted_one(call, phase, uninterrupted, tmp_path, capfd):
    with pytest.raises(MemoryError):
        quick_fit(LOG, **SETTINGS, checkpoint=tmp_path, callbacks=[CrashAt(call)])
    run = tfctr.fit(LOG, **QUICK, **SETTINGS, checkpoint=tmp_path)
    assert f"{phase}: resuming" in capfd.readouterr().err
    np.testing.assert_array_equal(run.predict(LOG), uninterrupted)
    assert not tmp_path.exists()


@pytest.mark.parametrize("change", [{"data": LOG[1:]}, {"seed": 1}])
def test_other_data_or_settings_start_over(change, tmp_path, capfd):
    with pytest.raises(MemoryError):
        quick_fit(LOG, **SETTINGS, checkpoint=tmp_path, callbacks=[CrashAt(6)])
    tfctr.fit(**{"data": LOG} | QUICK | SETTINGS | change, checkpoint=tmp_path)
    messages = capfd.readouterr().err
    assert "starts over" in messages
    assert "resuming" not in messages


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_same_command_resumes(number, tmp_path, cli):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    flags = (tmp_path / "log.csv", *QUICK_FLAGS, "--epochs=25", "--patience=999", "--out")
    with subprocess.Popen(
        program("train", *flags, tmp_path / "a"),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if " epoch " in line)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode in (130, -signal.SIGTERM)
    assert "resuming" in cli("train", *flags, tmp_path / "a")[2]
    cli("train", *flags, tmp_path / "b")
    np.testing.assert_array_equal(*(tfctr.load(tmp_path / n).predict(LOG) for n in "ab"))


def test_a_second_run_on_a_folder_is_turned_away(tmp_path, cli):
    with ModelFolder(tmp_path).locked():
        status, _, message = cli("train", "--demo", "--out", tmp_path)
    assert status == 2
    assert "Another run is writing" in message


# It forks a child for each line that it reads, which spares each run TensorFlow's import.
FORKER = """
import os, sys, tfctr.api, tfctr.report.charts
from tfctr.cli.train import main
for line in sys.stdin:
    if not (child := os.fork()):
        os.dup2(2, 1)
        os._exit(main([*sys.argv[1:], "--seed", line.strip()]))
    print(child, flush=True)
    print(os.waitpid(child, 0)[1], flush=True)
"""


def test_twenty_kills_never_break_what_is_served(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    folder, row = tmp_path / "ctr", {"ad": ["a1"], "site_id": [1.0], "x": [0.5]}
    flags = [tmp_path / "log.csv", *QUICK_FLAGS, "--force", "--quiet", "--out", folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", FORKER, *map(str, flags)], **pipes) as forker:

        def train(seed, meanwhile=lambda child: None):
            print(seed, file=forker.stdin)
            child, start = int(forker.stdout.readline()), time.monotonic()
            meanwhile(child)
            return int(forker.stdout.readline()), time.monotonic() - start

        assert train(0)[0] == 0
        with tfctr_serve(folder) as server, GrpcClient(server.grpc, "ctr", retries=0) as client:

            def kill_later(child):
                deadline = time.monotonic() + random.uniform(0.2, 1.1) * seconds
                while time.monotonic() < deadline:
                    assert 0 < client.predict(row)[0] < 1
                    time.sleep(0.01)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)

            (_, seconds), random, kills = train(1), np.random.default_rng(0), 0
            while kills < 20:
                status, _ = train(2 + kills, kill_later)
                assert status in (0, signal.SIGKILL)
                kills += bool(status)
                seconds *= 1 if status else 0.9
            assert train(99)[0] == 0
            versions = ModelFolder(folder).published()
            wait_until(lambda: versions[-1] in server.statuses("ctr"))
    assert len(versions) == len([*(folder / "serving").iterdir()]) >= 3
    for version in versions:
        expected = tfctr.load(folder, version).predict(row)
        np.testing.assert_allclose(served(folder / f"serving/{version}", row), expected, atol=1e-5)

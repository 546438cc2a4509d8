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
import tensorflow as tf

import tfctr
from tests.helpers import QUICK, QUICK_FLAGS, ROOT, program, python, quick_fit, served, simple_log
from tests.serving.servers import tfctr_serve, wait_until
from tfctr.client import GrpcClient
from tfctr.progress import Progress
from tfctr.release.folder import ModelFolder
from tfctr.training.checkpoints import Checkpoints, clear_checkpoints
from tfctr.training.fingerprint import computation_of, start_of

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
        quick_fit(LOG, **SETTINGS, checkpoint=tmp_path / "new", callbacks=[CrashAt(call)])
    run = tfctr.fit(LOG, **QUICK, **SETTINGS, checkpoint=tmp_path / "new")
    assert f"{phase}: resuming" in capfd.readouterr().err
    np.testing.assert_array_equal(run.predict(LOG), uninterrupted)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"data": LOG[1:]}, {"seed": 1}])
def test_other_data_or_settings_start_over(change, tmp_path, capfd):
    with pytest.raises(MemoryError):
        quick_fit(LOG, **SETTINGS, checkpoint=tmp_path, callbacks=[CrashAt(6)])
    tfctr.fit(**{"data": LOG} | QUICK | SETTINGS | change, checkpoint=tmp_path)
    messages = capfd.readouterr().err
    assert "starts over" in messages
    assert "resuming" not in messages


def test_empty_checkpoints_start_over(uninterrupted, tmp_path, capfd):
    with pytest.raises(MemoryError):
        quick_fit(LOG, **SETTINGS, checkpoint=tmp_path, callbacks=[CrashAt(27)])
    for path in tmp_path.rglob("*.npz"):
        path.write_bytes(b"")
    run = tfctr.fit(LOG, **QUICK, **SETTINGS, checkpoint=tmp_path)
    assert "the checkpoint is damaged, so training starts over" in capfd.readouterr().err
    np.testing.assert_array_equal(run.predict(LOG), uninterrupted)


def test_any_damage_discards_a_checkpoint(tmp_path, capfd):
    checkpoints, weights = Checkpoints(tmp_path, "0" * 16), np.arange(6.0).reshape(2, 3)
    checkpoints.save("fm", {"steps": 1}, [weights, np.int64(4)])
    (path,) = tmp_path.rglob("*.npz")
    whole = path.read_bytes()
    with np.load(path) as saved:
        *head, _, last = saved.values()
    damaged = [whole[:size] for size in range(0, len(whole), 37)]
    damaged += [whole.replace(weights.tobytes(), bytes(48))]
    for arrays in ([], [weights], [weights.T, last], [-weights, last], [weights, last, last]):
        np.savez(path, *head, *arrays)
        damaged.append(path.read_bytes())
    for content in damaged:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        assert checkpoints.load("fm", Progress(True)) is None
        assert "damaged" in capfd.readouterr().err
        assert not path.exists()
    path.parent.mkdir()
    path.write_bytes(whole)
    np.testing.assert_equal(checkpoints.load("fm", Progress(True)), ({"steps": 1}, [weights, 4]))


def test_only_checkpoints_are_deleted(tmp_path):
    mine, empty, stale, own = (tmp_path / (digit * 16) for digit in "abcd")
    for folder in (mine, empty, stale, own):
        folder.mkdir()
    np.savez(mine / "fm.npz", np.ones(2))
    (own / "notes.txt").write_text("mine")
    before = set(tmp_path.rglob("*")) - {stale}
    Checkpoints(tmp_path, stale.name).save("fm", {})
    checkpoints = Checkpoints(tmp_path, own.name)
    checkpoints.save("fm", {})
    assert checkpoints.discarded
    assert not Checkpoints(tmp_path, own.name).discarded
    clear_checkpoints(tmp_path)
    assert set(tmp_path.rglob("*")) == before


@pytest.fixture(scope="module")
def encoder():
    return tfctr.FeatureEncoder.from_data(LOG)


def own_model(layout, units=8, activation="relu", dropout=0.1, l2=0.01, seed=None, frozen=False):
    inputs, kinds = tfctr.layers.model_inputs(layout), keras.layers
    _, vectors = tfctr.layers.FieldEmbedding(layout, 4, seed=seed)(inputs)
    x = kinds.Flatten()(kinds.MultiHeadAttention(2, 2)(vectors, vectors))
    penalty = keras.regularizers.L2(l2)
    x = kinds.Dense(units, activation, kernel_regularizer=penalty, trainable=not frozen)(x)
    x = kinds.Dropout(dropout)(kinds.BatchNormalization()(x))
    return keras.Model(inputs, tfctr.layers.MLP([4])(x) + kinds.Dense(1)(x))


class Subclassed(keras.Model):
    def __init__(self, layout, finish):
        super().__init__()
        self.fm, self.finish = tfctr.FM(layout), finish
        self.scales = [self.add_weight((1,), "random_normal") for _ in range(2)]
        self.built = True

    def call(self, inputs, training=False):
        return self.finish(self.fm(inputs, training=training), *self.scales)


def test_a_computation_is_known_whatever_its_parts_are_named(encoder):
    def branch(factor):
        return lambda x, a, b: tf.cond(tf.size(x) > 1, lambda: x * factor, lambda: x * a)

    def table(factor):
        values = tf.constant(np.arange(300.0, dtype="float32") * factor)
        return lambda x, a, b: x + tf.reduce_mean(values)

    changes = [{}, {"units": 9}, {"activation": "tanh"}, {"dropout": 0.2}, {"l2": 0.1}]
    changes += [{"frozen": True}]
    finishes = [lambda x, a, b: x * a + b, lambda x, a, b: x * b + a, lambda x, a, b: x * a - b]
    finishes += [branch(2), branch(3), table(1), table(2)]
    rows, layout = encoder.encode(LOG[:2]), encoder.layout

    def digests():
        models = [own_model(layout, **change) for change in changes]
        models += [Subclassed(layout, finish) for finish in finishes]
        return [computation_of(model, rows) for model in models]

    first = digests()
    assert digests() == first
    assert len(set(first)) == len(first)


def test_first_weights_are_told_from_unseeded_draws(encoder):
    def start(path="", change=None, **settings):
        model = own_model(encoder.layout, **settings)
        if change:
            weight = next(weight for weight in model.weights if weight.path.endswith(path))
            weight.assign(change(weight.numpy()))
        return start_of(model, drawn_here=True)

    plain = start()
    assert all(plain.could_be(start()) for _ in range(3))
    assert start(seed=1).could_be(start(seed=1))
    assert not start(seed=1).could_be(start(seed=2))
    assert not plain.could_be(start("table", lambda table: table * 20))
    assert not plain.could_be(start("kernel", lambda kernel: kernel[::-1]))
    assert not plain.could_be(start("bias", lambda bias: bias + 1e-3))


def test_an_own_model_resumes_only_while_it_is_unchanged(tmp_path, capfd):
    def crash(model):
        with pytest.raises(MemoryError):
            tfctr.fit(LOG, **QUICK, **settings, model=model, callbacks=[CrashAt(3)])
        return capfd.readouterr().err

    settings = {"checkpoint": str(tmp_path), "checkpoint_seconds": 0}
    crash(lambda layout: own_model(layout, activation="tanh"))
    messages = crash(own_model)
    assert "another model" in messages
    assert "resuming" not in messages
    code = f"""
import sys
from tests.training.test_resume import *
sys.stderr = sys.stdout
tfctr.fit(LOG, **QUICK, **{settings}, model=own_model)
"""
    assert "custom: resuming" in python(code, PYTHONPATH=str(ROOT))


def test_a_prebuilt_model_resumes_only_from_the_same_first_weights(encoder, tmp_path, capfd):
    def resumes(model):
        with pytest.raises(MemoryError):
            tfctr.fit(LOG, **QUICK, **settings, model=model, callbacks=[CrashAt(2)])
        return "resuming" in capfd.readouterr().err

    settings = {"encoder": encoder, "checkpoint": tmp_path, "checkpoint_seconds": 0}
    model = tfctr.FM(encoder.layout)
    assert not resumes(model)
    assert resumes(model)
    assert resumes(tfctr.FM(encoder.layout))
    model.bias.assign([1.0])
    assert not resumes(model)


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
import os, sys, tfctr.api, tfctr.evaluation.report.charts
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

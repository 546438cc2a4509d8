"""Ways to train quickly and to run commands, shared by the tests."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

import tfctr

ROOT = Path(__file__).parent.parent
QUICK = {"search": False, "epochs": 2, "hidden": [32], "batch_size": 128, "learning_rate": 0.005}
QUICK_FLAGS = ("--no-search", "--epochs=2", "--hidden=32", "--batch-size=128")
QUICK_FLAGS += ("--learning-rate=0.005",)


def quick_fit(data, **settings):
    return tfctr.fit(data, verbose=False, **QUICK | settings)


def program(command, *arguments):
    start = f"from tfctr.cli.{command} import main; raise SystemExit(main())"
    return [sys.executable, "-c", start, *map(str, arguments)]


def user_environment(**more):
    """Importing TensorFlow here set a variable that a user's shell doesn't have."""
    return {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"} | more


def python(code, *arguments, executable=sys.executable, **environment):
    """Runs code in a fresh process and returns what it printed."""
    command = [executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=user_environment(**environment), timeout=600
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def served(export, inputs):
    """An export's scores of raw inputs, by TensorFlow alone."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(export)).signature_def[
            "serving_default"
        ]
        assert set(signature.inputs) == set(inputs)
        feeds = {signature.inputs[name].name: values for name, values in inputs.items()}
        return session.run(signature.outputs["ctr"].name, feeds)


def simple_log(rows, seed=0, shift=-1.0):
    """Two ids and a number, each with its own effect."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(2, 30))
    ad, site, x = random.integers(30, size=rows), random.integers(8, size=rows), random.random(rows)
    logits = shift + effects[0, ad] + effects[1, site] + x - 0.5
    frame = pd.DataFrame({"ad": np.char.add("a", ad.astype(str)), "site_id": site, "x": x})
    return frame.assign(label=(random.random(rows) < 1 / (1 + np.exp(-logits))).astype(int))

"""`.keras` files from the first release load, score as they did and take the same next step."""

import shutil

import keras
import numpy as np
import pytest

from tests.helpers import ROOT
from tests.stored.keras_files import rows, step
from tfctr.models import MODELS

NAMES = [f"{name}-{form}" for name in MODELS if name != "snn" for form in ("plain", "full")]

pytestmark = pytest.mark.filterwarnings("error:Skipping")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(ROOT / "tests/stored/keras-1.zip", folder)
    return folder


@pytest.mark.parametrize("name", [*NAMES, "functional", "subclassed"])
def test_it_scores_and_goes_on_as_it_did(folder, name):
    model = keras.saving.load_model(folder / f"{name}.keras")
    before, after = np.load(folder / "logits.npz")[name]
    inputs = rows(0 if "plain" in name else 4)
    np.testing.assert_allclose(model(inputs), before, rtol=0, atol=1e-6)
    model.save_weights(folder / "today.weights.h5")
    step(model, inputs)
    np.testing.assert_allclose(model(inputs), after, rtol=0, atol=1e-5)
    model.load_weights(folder / "today.weights.h5")
    np.testing.assert_allclose(model(inputs), before, rtol=0, atol=1e-6)

import os
from pathlib import Path

import hypothesis
import pytest

import tfctr
from tests.helpers import quick_fit

pytest_plugins = ["tests.serving.fixtures"]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    # Workers already fill the cores, and threads that wait for each other only slow them down.
    if config.getoption("numprocesses", None):
        os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TFCTR_DATA"):
        pytest.skip("TFCTR_DATA names no folder of real tables")
    return Path(os.environ["TFCTR_DATA"]).resolve()


@pytest.fixture(scope="session")
def log():
    return tfctr.demo_log(6000)


@pytest.fixture(scope="session")
def fresh_rows():
    return tfctr.demo_log(3000, seed=1)


@pytest.fixture(scope="session")
def small_run(log):
    return quick_fit(log)


@pytest.fixture
def cli(capfd):
    """Runs a command in this process. Returns its exit status, stdout and stderr."""

    def run(command, *arguments):
        module = __import__(f"tfctr.cli.{command}", fromlist=["main"])
        capfd.readouterr()
        try:
            status = module.main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
        return (status, *capfd.readouterr())

    return run

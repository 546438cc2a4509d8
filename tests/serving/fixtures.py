"""One trained model and two servers, shared by the tests of serving."""

import contextlib

import pytest

import tfctr
from tests.serving import toy_model
from tests.serving.servers import ROOT, tfctr_serve
from tfctr.client import GrpcClient, RestClient
from tfctr.schema import Column

AWKWARD_COLUMNS = (
    Column("user id", "categorical", "float64", whole=True),
    Column("城市", "categorical", "string"),
    Column("genres", "multi", "string", separator="|"),
    Column("when", "time", "float64", time_format="milliseconds"),
)


@pytest.fixture(scope="session")
def demo_run():
    return tfctr.fit(tfctr.demo_log(3000), search=False, epochs=1, verbose=False)


@pytest.fixture(scope="session")
def demo_folder(demo_run, tmp_path_factory):
    """A model folder with versions 1 and 2 of the demo model."""
    folder = tmp_path_factory.mktemp("models") / "ctr"
    demo_run.export(folder, force=True)
    toy_model.publish_copy(folder / "serving/1", folder / "serving", 2)
    return folder


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "toy"
    toy_model.publish(folder / "serving", 1)
    return folder


@pytest.fixture(scope="session")
def changing_base(tmp_path_factory, toy_folder):
    """The versions of the model `changing`, for tests to add to."""
    base = tmp_path_factory.mktemp("changing")
    toy_model.publish_copy(toy_folder / "serving/1", base, 1)
    return base


def start(config_file, bases, *flags, extra=""):
    """Serves the models in `bases`, and `extra` in the same text format."""
    models = "".join(
        f"config {{ name: '{name}' base_path: '{base}' model_platform: 'tensorflow' }}"
        for name, base in bases.items()
    )
    config_file.write_text(f"model_config_list {{ {models} {extra} }}", encoding="utf-8")
    labels = "--allow_version_labels_for_unavailable_models"
    return tfctr_serve("--model_config_file", config_file, labels, *flags)


@pytest.fixture(scope="session")
def canary(demo_folder):
    """The model in serving/canary.config, pointed at the demo folder."""
    text = (ROOT / "serving/canary.config").read_text().replace("/models/ctr", str(demo_folder))
    return text.partition("model_config_list {")[2].rpartition("}")[0]


@pytest.fixture(scope="session")
def server(tmp_path_factory, canary, toy_folder, changing_base):
    folder = tmp_path_factory.mktemp("server")
    bases = {
        "toy": toy_folder / "serving",
        "changing": changing_base,
        "awkward": toy_model.publish(folder / "awkward", 1, AWKWARD_COLUMNS).parent,
        "a/b ?#é": toy_model.publish(folder / "undescribed", 1, described=False).parent,
    }
    with start(folder / "models.config", bases, extra=canary) as started:
        yield started


@pytest.fixture(scope="session")
def batching_server(tmp_path_factory, canary, toy_folder):
    config_file = tmp_path_factory.mktemp("batching") / "models.config"
    flags = ("--enable_batching", "--max_batch_size=600")
    with start(config_file, {"toy": toy_folder / "serving"}, *flags, extra=canary) as started:
        yield started


@pytest.fixture
def clients_of(tmp_path):
    """Serves a model folder with batching on, and gives a client of each protocol."""
    with contextlib.ExitStack() as stack:

        def clients(folder):
            bases = {"own": folder / "serving"}
            started = stack.enter_context(
                start(tmp_path / "own.config", bases, "--enable_batching")
            )
            return GrpcClient(started.grpc, "own"), RestClient(started.rest, "own")

        yield clients

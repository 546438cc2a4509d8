"""The files in serving/, docker/ and the workflow, read by the tools that will read them."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    wrappers_pb2,  # noqa: F401
)
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tests.serving.servers import PATIENCE, ROOT, tool

# The tensorflow-serving-api package leaves out these messages. The fields are those of
# session_bundle_config.proto and monitoring_config.proto that the configurations use.
UNPACKAGED = """
name: "unpackaged.proto" package: "unpackaged" dependency: "google/protobuf/wrappers.proto"
message_type {
  name: "BatchingParameters"
  field { name: "max_batch_size" number: 1 type_name: ".google.protobuf.Int64Value" }
  field { name: "batch_timeout_micros" number: 2 type_name: ".google.protobuf.Int64Value" }
  field { name: "max_enqueued_batches" number: 3 type_name: ".google.protobuf.Int64Value" }
  field { name: "num_batch_threads" number: 4 type_name: ".google.protobuf.Int64Value" }
}
message_type {
  name: "PrometheusConfig"
  field { name: "enable" number: 1 type: TYPE_BOOL }
  field { name: "path" number: 2 type: TYPE_STRING }
}
message_type {
  name: "MonitoringConfig"
  field { name: "prometheus_config" number: 1 type_name: ".unpackaged.PrometheusConfig" }
}
"""


def parse(name, message):
    return text_format.Parse((ROOT / "serving" / name).read_text(), message)


def run(*command, **environment):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, env=os.environ | environment
    )


@pytest.fixture(scope="module")
def unpackaged():
    file = text_format.Parse(UNPACKAGED, descriptor_pb2.FileDescriptorProto())
    messages = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return lambda name: message_factory.GetMessageClass(messages.message_types_by_name[name])()


def compose_services(*flags, **environment):
    file = ROOT / "docker/compose.yaml"
    command = [tool("docker-compose"), "-f", file, *flags, "config", "--format=json"]
    result = run(*command, **environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize(
    ("name", "versions", "labels"),
    [
        ("models.config", [], {}),
        ("pinned.config", [1], {}),
        ("canary.config", [1, 2], {"stable": 1, "canary": 2}),
    ],
)
def test_model_configurations(name, versions, labels):
    (model,) = parse(name, ModelServerConfig()).model_config_list.config
    assert (model.name, model.base_path) == ("ctr", "/models/ctr/serving")
    assert model.model_platform == "tensorflow"
    assert model.model_version_policy.specific.versions == versions
    assert model.version_labels == labels


def test_batching_takes_the_clients_largest_request(unpackaged):
    assert parse("batching.config", unpackaged("BatchingParameters")).max_batch_size.value >= 1000


def test_prometheus_scrapes_what_the_server_exposes(unpackaged):
    exposed = parse("monitoring.config", unpackaged("MonitoringConfig")).prometheus_config
    (job,) = yaml.safe_load((ROOT / "serving/prometheus.yml").read_text())["scrape_configs"]
    assert exposed.enable
    assert job["metrics_path"] == exposed.path


def test_compose_serves_on_loopback_after_training():
    assert compose_services().keys() == {"train", "serve"}
    services = compose_services("--profile=gpu", TF_SERVING_TAG="9.9")
    for suffix in ("", "-gpu"):
        train, serve = services[f"train{suffix}"], services[f"serve{suffix}"]
        assert serve["build"]["args"] == {"TAG": f"9.9{suffix}"}
        assert {(port["host_ip"], port["target"]) for port in serve["ports"]} == {
            ("127.0.0.1", 8500),
            ("127.0.0.1", 8501),
        }
        waits_for = serve["depends_on"][f"train{suffix}"]["condition"]
        assert waits_for == "service_completed_successfully"
        assert train["volumes"][0]["source"] == serve["volumes"][0]["source"]
        assert serve["volumes"][0]["volume"] == {"nocopy": True}
        for service in (train, serve):
            assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
            assert ("nvidia" in json.dumps(service)) == bool(suffix)


@pytest.mark.parametrize("name", ["serve.Dockerfile", "train.Dockerfile"])
def test_dockerfiles_pass_the_linter(name):
    result = run(tool("hadolint"), ROOT / "docker" / name)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("name", ["serve.Dockerfile", "train.Dockerfile"])
def test_images_copy_files_that_exist_and_do_not_run_as_root(name):
    lines = [line.split() for line in (ROOT / "docker" / name).read_text().splitlines() if line]
    admitted = (ROOT / ".dockerignore").read_text().splitlines()
    for source in (source for line in lines if line[0] == "COPY" for source in line[1:-1]):
        assert list(ROOT.glob(source))
        assert f"!{source}" in admitted
    assert [line[1] for line in lines if line[0] == "USER"] == ["1000:1000"]


@pytest.mark.parametrize(("model", "healthy"), [("toy", True), ("absent", False)])
def test_health_check(server, model, healthy):
    port = server.rest.split(":")[1]
    result = run(tool("bash"), ROOT / "docker/healthcheck.sh", port, MODEL_NAME=model)
    assert (result.returncode == 0) == healthy


def test_the_workflow_is_valid():
    result = run(tool("actionlint"), ROOT / ".github/workflows/serving.yml")
    assert result.returncode == 0, result.stdout

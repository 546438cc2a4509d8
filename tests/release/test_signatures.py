"""Real exports, held to what the stock TF Serving binary needs."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2, saved_model_pb2
from tensorflow.python.framework import kernels
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import tfctr
from tests.ad_log import ad_log, ad_table
from tests.helpers import ROOT, quick_fit
from tests.serving import toy_model
from tests.serving.demo_rows import columns_of, hard_rows, served_form
from tests.serving.servers import PATIENCE

INVALID_ARGUMENT = 3
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses the Linux wheel's library")


def meta_graph(folder):
    content = (folder / "saved_model.pb").read_bytes()
    return saved_model_pb2.SavedModel.FromString(content).meta_graphs[0]


def run_in_cpp(folder, calls):
    """Each call is a signature's name and its inputs; each signature has one output."""
    signatures, jobs = meta_graph(folder).signature_def, {}
    for name, (signature, inputs) in calls.items():
        definition = signatures[signature]
        feeds = {
            definition.inputs[key].name: tf.make_tensor_proto(values).SerializeToString()
            for key, values in inputs.items()
        }
        jobs[name] = (feeds, next(iter(definition.outputs.values())).name)
    command = [sys.executable, "-m", "tests.serving.cpp_loader", folder]
    result = subprocess.run(
        command, input=pickle.dumps(jobs), capture_output=True, cwd=ROOT, timeout=PATIENCE
    )
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return json.loads(result.stdout)


def as_example(inputs, columns, row):
    example = tf.train.Example()
    for name, column in columns.items():
        value = inputs[name][row]
        if value == "" or value != value:
            continue
        feature = example.features.feature[column["name"]]
        if column["dtype"] == "string":
            tokens = value.split(column["separator"]) if column["separator"] else [value]
            feature.bytes_list.value.extend(token.encode() for token in tokens)
        elif column["kind"] == "time" or (column["whole"] and row % 2):
            feature.int64_list.value.append(int(value))
        else:
            feature.float_list.value.append(value)
    return example.SerializeToString()


@pytest.fixture(scope="module")
def export(demo_folder):
    return demo_folder / "serving/1"


@pytest.fixture(scope="module")
def columns(export):
    return columns_of(export)


@pytest.fixture(scope="module")
def frame(columns):
    return hard_rows(columns)


@pytest.fixture(scope="module")
def warmup(export):
    records = tf.data.TFRecordDataset(str(export / "assets.extra/tf_serving_warmup_requests"))
    return [PredictionLog.FromString(record.numpy()).predict_log.request for record in records]


@pytest.fixture(scope="module")
def answers(export, columns, frame, warmup):
    inputs = served_form(frame, columns)
    examples = np.array([as_example(inputs, columns, row) for row in frame.index], object)
    calls = {
        "rows": ("serving_default", inputs),
        "one row": ("serving_default", {name: values[:1] for name, values in inputs.items()}),
        "no rows": ("serving_default", {name: values[:0] for name, values in inputs.items()}),
        "examples": ("examples", {"inputs": examples}),
        "damaged example": ("examples", {"inputs": [b"\xff"]}),
    }
    for name, values in inputs.items():
        variants = {
            "shared": values[:1],
            "rank 0": values[:1].reshape(()),
            "rank 2": values[:, None],
            "short": values[:3],
            "empty": values[:0],
        }
        for variant, changed in variants.items():
            calls[f"{name} {variant}"] = ("serving_default", inputs | {name: changed})
    for position, request in enumerate(warmup):
        signature = request.model_spec.signature_name or "serving_default"
        if signature != "columns":
            arrays = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
            calls[f"warm-up {position}"] = (signature, arrays)
    return run_in_cpp(export, calls)


@linux_only
def test_the_loader_agrees_with_python(answers, demo_run, frame):
    expected = demo_run.predict(frame)
    assert expected.std() > 1e-3
    np.testing.assert_allclose(answers["rows"], expected, atol=1e-5)
    np.testing.assert_allclose(answers["one row"], expected[:1], atol=1e-5)
    assert answers["no rows"] == []


@linux_only
def test_the_loader_would_notice_xla(tmp_path):
    folder = toy_model.publish(tmp_path, 1, xla=True)
    inputs = {"site": ["a"], "price": np.array([1.0])}
    assert "XLA" in run_in_cpp(folder, {"call": ("serving_default", inputs)})["call"]["error"]


@linux_only
def test_one_value_is_shared_by_all_rows(answers, demo_run, frame, columns):
    for name, column in columns.items():
        repeated = frame.assign(**{column["name"]: frame[column["name"]].iloc[0]})
        expected = demo_run.predict(repeated)
        np.testing.assert_allclose(answers[f"{name} shared"], expected, atol=1e-5, err_msg=name)


@linux_only
@pytest.mark.parametrize("variant", ["rank 0", "rank 2", "short", "empty"])
def test_ranks_and_lengths_are_checked_in_the_graph(answers, columns, variant):
    for name in columns:
        answer = answers[f"{name} {variant}"]
        assert isinstance(answer, dict), f"{name} was accepted"
        assert answer["code"] == INVALID_ARGUMENT, answer


@linux_only
def test_examples_score_as_columns_do(answers, demo_run, frame, export):
    np.testing.assert_allclose(answers["examples"], demo_run.predict(frame), atol=1e-5)
    assert answers["damaged example"]["code"] == INVALID_ARGUMENT
    signature = meta_graph(export).signature_def["examples"]
    assert (list(signature.inputs), list(signature.outputs)) == (["inputs"], ["outputs"])


@linux_only
def test_warm_up_runs_and_obeys_batching(answers, warmup):
    assert 0 < len(warmup) <= 1000
    for request in warmup:
        (length,) = {tensor.tensor_shape.dim[0].size for tensor in request.inputs.values()}
        assert 1 <= length <= 1000
    replayed = [answer for name, answer in answers.items() if name.startswith("warm-up")]
    assert replayed
    assert all(isinstance(answer, list) for answer in replayed), replayed


def test_no_python_or_xla_ops(export):
    graph = meta_graph(export).graph_def
    nodes = [*graph.node, *(node for body in graph.library.function for node in body.node_def)]
    assert not [node.op for node in nodes if "PyFunc" in node.op or node.op.startswith("Xla")]


def placed_nodes(export, copy):
    """What `serving_default` runs, with functions inlined, by name.

    The first CPU stands for a GPU, as it gets whatever is not pinned. The second is the host.
    """
    saved = saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes())
    signature = saved.meta_graphs[0].signature_def["serving_default"]
    output = signature.outputs["ctr"].name
    graph = saved.meta_graphs[0].graph_def
    for nodes in graph.node, *(own.node_def for own in graph.library.function):
        for node in (node for node in nodes if node.device):
            # Strict placement fails where an op is pinned without a kernel. All have the CPU's.
            assert "/device:CPU:" in node.device
            node.device = "/device:CPU:1"
    shutil.copytree(export, copy)
    (copy / "saved_model.pb").write_bytes(saved.SerializeToString())
    requests = tf.data.TFRecordDataset(str(export / "assets.extra/tf_serving_warmup_requests"))
    inputs = PredictionLog.FromString(next(iter(requests)).numpy()).predict_log.request.inputs
    feeds = {signature.inputs[name].name: tf.make_ndarray(own) for name, own in inputs.items()}
    config = config_pb2.ConfigProto(device_count={"GPU": 0, "CPU": 2})
    config.graph_options.rewrite_options.optimizers.append("function")
    config.graph_options.optimizer_options.opt_level = config_pb2.OptimizerOptions.L0
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.compat.v1.saved_model.load(session, ["serve"], str(copy))
        options, metadata = (
            config_pb2.RunOptions(output_partition_graphs=True),
            config_pb2.RunMetadata(),
        )
        session.run(output, feeds, options, metadata)
    return {node.name: node for graph in metadata.partition_graphs for node in graph.node}


def has_gpu_kernel(node):
    # oneDNN renames ops that were placed on the CPU.
    op = node.op.removeprefix("_MklNative").removeprefix("_Mkl")
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(
            node.attr[constraint.name].type in constraint.allowed_values.list.type
            for constraint in kernel.constraint
            if constraint.allowed_values.list.type
        )
        for kernel in kernels.get_registered_kernels_for_op(op).kernel
    )


def is_on_gpu(node):
    return node.device.endswith("CPU:0") and has_gpu_kernel(node)


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build registers no GPU kernels")
@pytest.mark.parametrize("kind", ["plain", "a blend", "joined"])
def test_a_request_crosses_to_a_gpu_once(kind, export, tmp_path):
    if kind != "plain":
        log, sides = (ad_log(600), ad_table()) if kind == "joined" else (tfctr.demo_log(900), None)
        quick_fit(log, join=sides, search=True, epochs=1).export(tmp_path, force=True)
        export = tmp_path / "serving/1"
    nodes = placed_nodes(export, tmp_path / "copy")

    def origin(name):
        """Past the nodes that only hand a tensor on."""
        node = nodes[name.split(":")[0]]
        if node.op.endswith("Recv"):
            return origin(node.name.rpartition("/_")[0])
        return origin(node.input[0]) if node.op == "Identity" else node

    # Constants are copied once, and requests arrive on the host.
    passive = "Identity", "Const", "_Arg", "_Retval", "_Send", "_HostSend"
    crossings = {
        (source.name, is_on_gpu(node))
        for node in nodes.values()
        if node.op not in passive
        for source in (origin(name) for name in node.input if not name.startswith("^"))
        if source.op not in passive and is_on_gpu(source) != is_on_gpu(node)
    }
    assert {is_on_gpu(node) for node in nodes.values() if "MatMul" in node.op} == {True}
    assert [to_gpu for _, to_gpu in crossings] == [True, True], crossings

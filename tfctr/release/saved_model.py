"""Writes a SavedModel with its warm-up, then loads it back and checks its answers."""

import inspect
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from tfctr import schema
from tfctr.dataset.blocks import Block
from tfctr.errors import TrainingError
from tfctr.features import joins
from tfctr.features.fitted import Features
from tfctr.features.keys import as_input
from tfctr.record import Calibrations
from tfctr.release.signatures import HOST, serving_module
from tfctr.schema import Column
from tfctr.trained import exact_products

WARM_UP_ROWS = (1, 32)
_TOLERANCE = 1e-4


def write_saved_model(
    folder: Path, features: Features, model: keras.Model, calibrations: Calibrations
) -> None:
    module, signatures = serving_module(features, model, calibrations)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        tf.saved_model.save(module, str(folder), signatures, options)
    except tf.errors.OpError as error:
        raise TrainingError(f"Can't write the SavedModel in {folder}: {error.message}") from None
    if features.sides:
        _pin_side_tables(folder / "saved_model.pb")
    extra = folder / "assets.extra"
    extra.mkdir()
    (extra / "columns.json").write_text(schema.describe_inputs(features.columns), encoding="utf-8")
    with tf.io.TFRecordWriter(str(extra / "tf_serving_warmup_requests")) as records:
        for rows in WARM_UP_ROWS:
            records.write(_warm_up_request(features.columns, rows))


def _pin_side_tables(path: Path) -> None:
    """Keeps them on the host. TensorFlow saves the devices of all variables, or of none."""
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    for node in saved.meta_graphs[0].graph_def.node:
        if node.op == "VarHandleOp" and node.name.startswith(joins.VARIABLE_NAME):
            node.device = HOST
    path.write_bytes(saved.SerializeToString())


def _warm_up_request(columns: Sequence[Column], rows: int) -> bytes:
    """Missing values alone, so no training data ships. Equal lengths pass a batching server."""
    log = prediction_log_pb2.PredictionLog()
    request = log.predict_log.request
    request.model_spec.signature_name = schema.SERVING_SIGNATURE
    for column, name in zip(columns, schema.input_names(columns), strict=True):
        if not column.key:
            missing = tf.make_tensor_proto([column.missing] * rows, column.dtype)
            request.inputs[name].CopyFrom(missing)
    return log.SerializeToString()


@exact_products()
def check_saved_model(folder: Path, features: Features, rows: Block, expected: np.ndarray) -> None:
    """Loads the export as a server would, in a session, and compares its scores of these rows."""
    columns = features.columns
    inputs = {
        name: as_input(rows.values[column.name], column).numpy()[rows.codes[column.name]]
        for column, name in zip(columns, schema.input_names(columns), strict=True)
    }
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        # The wrapper only warns that sessions are old, and they are what TF Serving runs.
        load = inspect.unwrap(tf.compat.v1.saved_model.load)
        graph = load(session, [tf.saved_model.SERVING], str(folder))
        signature = graph.signature_def[schema.SERVING_SIGNATURE]
        feeds = {tensor.name: inputs[name] for name, tensor in signature.inputs.items()}
        served = np.transpose(
            session.run([signature.outputs[h.name].name for h in features.heads], feeds)
        )
    if not (gap := np.abs(served - expected).max()) <= _TOLERANCE:
        raise TrainingError(
            f"The export's scores differ from the model's by {gap:.2g}, "
            "so nothing was published. A custom model must be deterministic outside training."
        )

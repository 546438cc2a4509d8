"""One version of a model, in a session of its own as TF Serving holds it."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
import tensorflow.compat.v1 as v1
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from tfctr.client.protocol import TOO_MANY_ROWS, UNEQUAL_LENGTHS, ServingError
from tfctr.schema import SERVING_SIGNATURE, parse_inputs
from tfctr.server import proto_tensors
from tfctr.server.slices import slices

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
COLUMNS_FILE = "assets.extra/columns.json"
MAX_WARMUP_RECORDS = 1000
_CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}


@dataclasses.dataclass(frozen=True)
class Signature:
    """A function of the model. `inputs` and `outputs` give TensorFlow's DataType by name."""

    name: str
    inputs: dict[str, int]
    outputs: dict[str, int]
    call: Callable[..., list[np.ndarray]]


class LoadedModel:
    """Loads and warms up a SavedModel.

    Args:
        folder: The version's folder, named by its number.
        max_batch_size: If given, refuses what TF Serving refuses with batching on.
    """

    def __init__(self, folder: Path, max_batch_size: int | None = None) -> None:
        self.version = int(folder.name)
        self._max_batch_size = max_batch_size
        described = folder / COLUMNS_FILE
        self._columns = parse_inputs(described.read_text("utf-8")) if described.exists() else {}
        # These graphs are many tiny ops, which finish soonest on the calling thread.
        config = v1.ConfigProto(inter_op_parallelism_threads=-1, allow_soft_placement=True)
        self._session = v1.Session(graph=tf.Graph(), config=config)
        try:
            with self._session.graph.as_default():
                graph = v1.saved_model.load(self._session, ["serve"], str(folder))
            _refuse_xla(graph)
            self.signature_defs = v1.MetaGraphDef(signature_def=graph.signature_def).signature_def
            self._signatures = {
                name: self._prepare(name, definition)
                for name, definition in self.signature_defs.items()
                if not name.startswith("__saved_model")
            }
            self._warm_up(folder / WARMUP_FILE)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._session.close()

    def signature(self, name: str) -> Signature:
        try:
            return self._signatures[name or SERVING_SIGNATURE]
        except KeyError:
            message = f"the signatures are {sorted(self._signatures)}, got {name!r}"
            raise ServingError(message, "FAILED_PRECONDITION") from None

    def run(self, signature: Signature, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        if self._max_batch_size is not None:
            _check_batchable(inputs, self._max_batch_size)
        try:
            results = self._call(signature, inputs)
        except tf.errors.OpError as error:
            raise ServingError(error.message, _CODE_NAMES[error.error_code]) from None
        outputs = {
            name: np.asarray(result, object if isinstance(result, bytes) else None)
            for name, result in zip(signature.outputs, results, strict=True)
        }
        if self._max_batch_size is not None:
            _check_splittable(outputs, len(inputs[0]))
        return outputs

    def predict(self, request: predict_pb2.PredictRequest) -> predict_pb2.PredictResponse:
        signature = self.signature(request.model_spec.signature_name)
        wanted = request.output_filter[:] or list(signature.outputs)
        if len(signature.outputs.keys() & wanted) != len(wanted):
            raise ServingError(
                f"output_filter may name each of {list(signature.outputs)} once, got {wanted}"
            )
        outputs = self.run(signature, proto_tensors.read_inputs(request.inputs, signature.inputs))
        response = predict_pb2.PredictResponse()
        spec = response.model_spec
        spec.name = request.model_spec.name
        spec.version.value = self.version
        spec.signature_name = signature.name
        for name in wanted:
            dtype = signature.outputs[name]
            proto_tensors.write_output(outputs[name], dtype, response.outputs[name])
        return response

    def _call(self, signature: Signature, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not self._columns:
            return signature.call(*inputs)
        named = dict(zip(signature.inputs, inputs, strict=True))
        runs = [
            signature.call(*run.values()) for run in slices(signature.name, named, self._columns)
        ]
        return runs[0] if len(runs) == 1 else list(map(np.concatenate, zip(*runs, strict=True)))

    def _prepare(self, name: str, definition: Any) -> Signature:
        inputs, outputs = sorted(definition.inputs.items()), sorted(definition.outputs.items())
        options = CallableOptions(
            feed=[tensor.name for _, tensor in inputs],
            fetch=[tensor.name for _, tensor in outputs],
        )
        return Signature(
            name,
            inputs={key: tensor.dtype for key, tensor in inputs},
            outputs={key: tensor.dtype for key, tensor in outputs},
            # The public `make_callable` looks up and checks every feed in Python on each call.
            call=self._session._make_callable_from_options(options),
        )

    def _warm_up(self, path: Path) -> None:
        if not path.exists():
            return
        for count, record in enumerate(v1.io.tf_record_iterator(str(path)), start=1):
            if count > MAX_WARMUP_RECORDS:
                raise ServingError(f"the warm-up has more than {MAX_WARMUP_RECORDS} records")
            log = prediction_log_pb2.PredictionLog.FromString(record)
            if log.WhichOneof("log_type") is None:
                raise ServingError(f"warm-up record {count} holds no request")
            if log.HasField("predict_log"):
                self.predict(log.predict_log.request)


def _refuse_xla(graph: v1.MetaGraphDef) -> None:
    for function in graph.graph_def.library.function:
        if "_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b:
            raise ServingError("it needs XLA, which TF Serving disables; export it without")


def _check_batchable(inputs: Sequence[np.ndarray], max_batch_size: int) -> None:
    lengths = {array.shape[:1] for array in inputs}
    if not lengths or () in lengths:
        raise ServingError("with batching on, inputs must have at least one dimension")
    if len(lengths) > 1:
        raise ServingError(f"with batching on, inputs {UNEQUAL_LENGTHS}")
    if len(inputs[0]) > max_batch_size:
        raise ServingError(f"Task size {len(inputs[0])} {TOO_MANY_ROWS} {max_batch_size}")


def _check_splittable(outputs: dict[str, np.ndarray], rows: int) -> None:
    for name, array in outputs.items():
        if array.shape[:1] != (rows,):
            message = f"with batching on, output {name!r} must have {rows} rows, got {array.shape}"
            raise ServingError(message, "FAILED_PRECONDITION")

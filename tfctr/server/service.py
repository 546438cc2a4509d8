"""The calls that both protocols offer, over every model that is served."""

import contextlib
import logging
import threading
from collections.abc import Sequence

from tensorflow_serving.apis import get_model_metadata_pb2 as metadata_pb2
from tensorflow_serving.apis import get_model_status_pb2 as status_pb2
from tensorflow_serving.apis import predict_pb2
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig

from tfctr.client.protocol import METADATA_FIELD, ServingError
from tfctr.server.loaded_model import LoadedModel
from tfctr.server.versions import Versions

logger = logging.getLogger(__name__)


class Service:
    """Loads the configured models, then answers for them."""

    def __init__(self, configs: Sequence[ModelConfig], max_batch_size: int | None) -> None:
        self.models = {config.name: Versions(config, max_batch_size) for config in configs}
        for versions in self.models.values():
            versions.start()

    def watch(self, seconds: float, stop: threading.Event) -> None:
        """Looks for new and removed versions until `stop` is set."""
        while not stop.wait(seconds):
            for name, versions in self.models.items():
                try:
                    versions.refresh()
                except OSError as error:
                    logger.warning("%s: cannot look for versions: %s", name, error)

    def use(self, spec: ModelSpec) -> contextlib.AbstractContextManager[LoadedModel]:
        return self._versions(spec).use(spec)

    def predict(self, request: predict_pb2.PredictRequest) -> predict_pb2.PredictResponse:
        with self.use(request.model_spec) as model:
            return model.predict(request)

    def metadata(
        self, request: metadata_pb2.GetModelMetadataRequest
    ) -> metadata_pb2.GetModelMetadataResponse:
        if set(request.metadata_field) != {METADATA_FIELD}:
            raise ServingError(f"metadata_field must be {METADATA_FIELD!r}")
        with self.use(request.model_spec) as model:
            spec = ModelSpec(name=request.model_spec.name, version={"value": model.version})
            signatures = metadata_pb2.SignatureDefMap(signature_def=model.signature_defs)
        response = metadata_pb2.GetModelMetadataResponse(model_spec=spec)
        response.metadata[METADATA_FIELD].Pack(signatures)
        return response

    def status(
        self, request: status_pb2.GetModelStatusRequest
    ) -> status_pb2.GetModelStatusResponse:
        statuses = self._versions(request.model_spec).statuses(request.model_spec)
        return status_pb2.GetModelStatusResponse(model_version_status=statuses)

    def _versions(self, spec: ModelSpec) -> Versions:
        if not spec.name:
            raise ServingError("the request names no model")
        if spec.name not in self.models:
            raise ServingError(
                f"the models are {list(self.models)}, got {spec.name!r}", "NOT_FOUND"
            )
        return self.models[spec.name]

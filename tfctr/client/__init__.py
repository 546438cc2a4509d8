"""Clients for TF Serving and `tfctr-serve`.

`GrpcClient` loads on first use, because TF Serving's gRPC messages import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfctr.client.connection import Tls
from tfctr.client.protocol import ServingError

if TYPE_CHECKING:
    from tfctr.client.base import Client
    from tfctr.client.grpc_client import GrpcClient
    from tfctr.client.rest_client import RestClient

__all__ = ["Client", "GrpcClient", "RestClient", "ServingError", "Tls"]

_HOME_OF = {"Client": "base", "GrpcClient": "grpc_client", "RestClient": "rest_client"}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'tfctr.client' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfctr.client.{_HOME_OF[name]}"), name)

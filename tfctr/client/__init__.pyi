from .base import Client as Client
from .connection import Tls as Tls
from .grpc_client import GrpcClient as GrpcClient
from .protocol import ServingError as ServingError
from .rest_client import RestClient as RestClient

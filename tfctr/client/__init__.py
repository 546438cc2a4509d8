"""Clients for TF Serving and `tfctr-serve`.

`GrpcClient` loads on first use, because TF Serving's gRPC messages import TensorFlow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

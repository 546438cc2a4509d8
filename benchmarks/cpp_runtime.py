"""A SavedModel in the C++ loader and session that TF Serving uses, with no Python in between."""

import ctypes
import importlib.util
from collections.abc import Callable, Mapping
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

LIBRARY = Path(importlib.util.find_spec("tensorflow").origin).with_name("libtensorflow_cc.so.2")


class StatusError(Exception):
    """Its arguments are TensorFlow's status code and message."""


class _Port(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class CppSession:
    """Turns XLA off for the whole process, as TF Serving does."""

    def __init__(self, folder: str) -> None:
        self._library = ctypes.CDLL(str(LIBRARY), ctypes.RTLD_GLOBAL)
        call = self._call
        call("_ZN10tensorflow21DisableXlaCompilationEv")
        self._status, self._graph = call("TF_NewStatus"), call("TF_NewGraph")
        source = (call("TF_NewSessionOptions"), None, folder.encode(), (c_char_p * 1)(b"serve"), 1)
        self._session = call(
            "TF_LoadSessionFromSavedModel", *source, self._graph, None, self._status
        )
        self._check()

    def request(self, feeds: Mapping[str, bytes], fetch: str) -> Callable[[], bytes]:
        """A call that feeds these serialized TensorProtos, and returns one tensor's bytes."""
        ports = (_Port * len(feeds))(*map(self._port, feeds))
        tensors = (c_void_p * len(feeds))(*map(self._tensor, feeds.values()))
        output = c_void_p()
        inputs, outputs = (ports, tensors, len(feeds)), (byref(self._port(fetch)), byref(output), 1)
        arguments = (self._session, None, *inputs, *outputs, None, 0, None, self._status)

        def run() -> bytes:
            self._call("TF_SessionRun", *arguments)
            self._check()
            size = self._call("TF_TensorByteSize", output, returns=c_size_t)
            data = ctypes.string_at(self._call("TF_TensorData", output), size)
            self._call("TF_DeleteTensor", output)
            return data

        return run

    def _call(self, name: str, *arguments: Any, returns: Any = c_void_p) -> Any:
        function = getattr(self._library, name)
        function.restype = returns
        result = function(*arguments)
        return c_void_p(result) if returns is c_void_p else result

    def _check(self) -> None:
        if code := self._call("TF_GetCode", self._status, returns=c_int):
            message = self._call("TF_Message", self._status, returns=c_char_p)
            raise StatusError(code, message.decode("latin-1"))

    def _port(self, name: str) -> _Port:
        operation, index = name.split(":")
        return _Port(
            self._call("TF_GraphOperationByName", self._graph, operation.encode()), int(index)
        )

    def _tensor(self, proto: bytes) -> c_void_p:
        made = self._call("TF_AllocateTensor", 1, None, 0, c_size_t(4))
        buffer = self._call("TF_NewBufferFromString", proto, c_size_t(len(proto)))
        self._call("TF_TensorFromProto", buffer, made, self._status)
        return made

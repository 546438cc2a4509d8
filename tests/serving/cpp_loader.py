"""Runs an export through the C++ loader that TF Serving uses, with XLA off as it is there.

This is a program of its own: it imports no TensorFlow, and the XLA switch cannot be undone.
It reads pickled calls from stdin and writes each one's floats, or its status, as JSON.
"""

import ctypes
import importlib.util
import json
import pickle
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

LIBRARY = Path(importlib.util.find_spec("tensorflow").origin).with_name("libtensorflow_cc.so.2")


class Port(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def main(folder):
    library = ctypes.CDLL(str(LIBRARY), ctypes.RTLD_GLOBAL)

    def call(name, *arguments, returns=c_void_p):
        function = library[name]
        function.restype = returns
        result = function(*arguments)
        return c_void_p(result) if returns is c_void_p else result

    def port(name):
        operation, index = name.split(":")
        return Port(call("TF_GraphOperationByName", graph, operation.encode()), int(index))

    def tensor(proto):
        made = call("TF_AllocateTensor", 1, None, 0, c_size_t(4))
        buffer = call("TF_NewBufferFromString", proto, c_size_t(len(proto)))
        call("TF_TensorFromProto", buffer, made, status)
        return made

    def run(feeds, fetch):
        ports = (Port * len(feeds))(*map(port, feeds))
        tensors = (c_void_p * len(feeds))(*map(tensor, feeds.values()))
        output = c_void_p()
        inputs, outputs = (ports, tensors, len(feeds)), (byref(port(fetch)), byref(output), 1)
        call("TF_SessionRun", session, None, *inputs, *outputs, None, 0, None, status)
        if code := call("TF_GetCode", status, returns=c_int):
            return {
                "code": code,
                "error": call("TF_Message", status, returns=c_char_p).decode("latin-1"),
            }
        count = call("TF_TensorElementCount", output, returns=ctypes.c_int64)
        return call("TF_TensorData", output, returns=POINTER(c_float))[:count]

    call("_ZN10tensorflow21DisableXlaCompilationEv")
    status, graph, options = call("TF_NewStatus"), call("TF_NewGraph"), call("TF_NewSessionOptions")
    source = (folder.encode(), (c_char_p * 1)(b"serve"), 1)
    session = call("TF_LoadSessionFromSavedModel", options, None, *source, graph, None, status)
    if not session:
        raise SystemExit(call("TF_Message", status, returns=c_char_p).decode())
    json.dump({name: run(*job) for name, job in pickle.load(sys.stdin.buffer).items()}, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])

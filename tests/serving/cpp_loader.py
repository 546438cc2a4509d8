"""Runs an export through the C++ loader that TF Serving uses, with XLA off as it is there.

This is a program of its own: it imports no TensorFlow, and the XLA switch cannot be undone.
It reads pickled calls from stdin and writes each one's floats, or its status, as JSON.
"""

import array
import json
import pickle
import sys

from benchmarks.cpp_runtime import CppSession, StatusError


def main(folder):
    session = CppSession(folder)

    def run(feeds, fetch):
        try:
            return array.array("f", session.request(feeds, fetch)()).tolist()
        except StatusError as error:
            return dict(zip(("code", "error"), error.args, strict=True))

    json.dump({name: run(*job) for name, job in pickle.load(sys.stdin.buffer).items()}, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])

"""Commands tune malloc. The library leaves its host's alone."""

import platform

import pytest

from tests.helpers import python

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

WATCH = """
import sys
calls = []
sys.addaudithook(lambda event, args: event == "ctypes.dlsym" and calls.append(args[1]))
"""


def test_the_library_does_not_tune_malloc(tmp_path):
    code = """
import keras, tfctr
from tests.helpers import quick_fit, simple_log
tfctr.LazyAdam(), tfctr.LazyFtrl()
quick_fit(simple_log(1000), epochs=1).export(sys.argv[1], force=True)
tfctr.load(sys.argv[1]).predict(simple_log(10))
print("mallopt" in calls)
"""
    assert python(WATCH + code, tmp_path).split() == ["False"]


def test_a_command_does():
    code = """
import tfctr.cli.command
tfctr.cli.command.import_tensorflow()
print("mallopt" in calls)
"""
    assert python(WATCH + code).split() == ["True"]

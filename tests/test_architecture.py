"""Imports run one way, and what should be light stays light."""

import ast
import inspect
import re
from pathlib import Path

import pytest

from tests.helpers import ROOT, python
from tfctr.features.fitted import KINDS

LEVELS = [
    {"errors"},
    {"schema", "layout", "metrics", "significance", "locations", "allocator", "progress", "team"},
    {"config", "calibration"},
    {"recipe", "io"},
    {"columns"},
    {"dataset"},
    {"migrations", "record", "layers", "client"},
    {"features", "optimizers", "server"},
    {"models", "trained"},
    {"evaluation"},
    {"training"},
    {"release"},
    {"job"},
    {"run"},
    {"api"},
    {"estimator"},
    {"cli"},
]
LEVEL_OF = {name: level for level, names in enumerate(LEVELS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [f"{prefix}{alias.name}".split(".") for alias in node.names]
            yield from (n[1] for n in names if n[0] == "tfctr" and n[1] != "__version__")


def test_imports_run_up_the_list():
    for path in (ROOT / "tfctr").rglob("*.py"):
        own = path.relative_to(ROOT / "tfctr").parts[0].removesuffix(".py")
        for other in set(imported_parts(path)) - {own}:
            assert LEVEL_OF[other] < LEVEL_OF[own], f"{path} imports {other}"


def test_only_the_list_of_kinds_names_a_kind_of_field():
    names = "|".join(kind.__name__ for kind in KINDS)
    homes = {Path(inspect.getfile(kind)).name for kind in KINDS} | {"fitted.py"}
    paths = (ROOT / "tfctr").rglob("*.py")
    assert {p.name for p in paths if re.search(rf"\b({names})\b", p.read_text("utf-8"))} == homes


@pytest.mark.parametrize("command", ["train", "predict", "evaluate", "serve"])
def test_help_needs_no_heavy_library(command):
    code = f"""
import sys, contextlib, tfctr.cli.{command} as command
with contextlib.suppress(SystemExit):
    command.main(["--help"])
print(sorted({{"tensorflow", "keras", "pandas", "numpy"}} & set(sys.modules)))
"""
    lines = python(code).splitlines()
    assert lines[0].startswith(f"usage: tfctr-{command}")
    assert lines[-1] == "[]"


def test_commands_skip_the_imports_that_keras_can_do_without():
    code = """
import sys, tfctr.cli.command
tfctr.cli.command.import_tensorflow()
print(sorted({"keras", "matplotlib.pyplot", "scipy.signal", "sklearn"} & set(sys.modules)))
import matplotlib.pyplot
"""
    assert python(code).strip() == "['keras']"

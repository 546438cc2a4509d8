"""Training, a warm start and serving, with each dependency at its floor in setup.cfg."""

import json
import os

import numpy as np
import pytest

import tfctr
from tests.helpers import QUICK_FLAGS, ROOT, python
from tests.serving import servers

TRAIN = """
import sys, numpy as np, tfctr
from tfctr.cli import evaluate, predict, train
folder, *flags = sys.argv[1:]
days = [f"{folder}/{day}.parquet" for day in range(2)]
for day, path in enumerate(days):
    tfctr.demo_log(4000, day=day).astype({"price": np.float16}).to_parquet(path)
tfctr.demo_log(20, seed=1).to_csv(f"{folder}/new.csv", index=False)
out = f"{folder}/ctr"
assert not train.main([days[0], "--out", out, *flags])
assert not train.main([days[1], "--out", out, "--warm-start", "--force"])
assert not train.main(["--out", out, "--rollback"])
assert not train.main(["--out", out, "--publish=2"])
assert not evaluate.main([out, days[1]])
assert not predict.main([out, f"{folder}/new.csv", "--out", f"{folder}/scores.parquet"])
"""
ASK = """
import json, sys, tfctr
from tfctr.client import GrpcClient, RestClient
rows = tfctr.demo_log(20, seed=1)
with GrpcClient(sys.argv[1], "ctr") as grpc, RestClient(sys.argv[2], "ctr") as rest:
    print(json.dumps([client.predict(rows).tolist() for client in (grpc, rest)]))
"""


def test_the_lowest_versions_train_refresh_and_serve(tmp_path, monkeypatch):
    if not (executable := os.environ.get("TFCTR_LOWEST_PYTHON")):
        pytest.skip("TFCTR_LOWEST_PYTHON names no Python from .ci/install-lowest")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(servers, "SERVE", [executable, *servers.SERVE[1:]])
    python(TRAIN, tmp_path, *QUICK_FLAGS, executable=executable)
    with servers.tfctr_serve(tmp_path / "ctr") as server:
        answers = json.loads(python(ASK, server.grpc, server.rest, executable=executable))
    run = tfctr.load(tmp_path / "ctr")
    assert run.metrics["version"] == 2
    expected = run.predict(tfctr.demo_log(20, seed=1))
    np.testing.assert_allclose(answers, [expected, expected], atol=1e-5)

"""The demo, and the example requests that go with it."""

import json

import numpy as np
import pandas as pd

import tfctr
from tests.helpers import QUICK_FLAGS, ROOT
from tests.serving.servers import tfctr_serve


def test_a_history_holds_only_earlier_clicks():
    log, ads = tfctr.demo_shop(3000, day=2)
    assert log["time"].is_monotonic_increasing
    assert log["ad"].isin(ads["ad"]).all()
    assert 0 < log["purchase"].sum() == (log["purchase"] & log["click"]).sum()
    own = log[log["user_id"] == log["user_id"].mode()[0]]
    assert own["clicked_ads"].iloc[-1] == own[:-1].query("click == 1")["ad"].tolist()[-10:]


def test_the_demo_tours_and_answers_the_example_requests(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tfctr.cli.demo._ROWS_A_DAY", 1500)
    status, printed, _ = cli("train", "--demo", *QUICK_FLAGS, "--out", folder := tmp_path / "ctr")
    assert status == 0
    for text in "'clicked_ads' is a history of 'ad'", "by their ids", "comes first", "warm start":
        assert text in printed
    run = tfctr.load(folder)
    with tfctr_serve(folder) as server:
        for path in (ROOT / "serving/requests").iterdir():
            request = json.loads(path.read_text())
            (answer,) = server.http("ctr:predict", request)[1].values()
            columns = {name: pd.Series(own) for name, own in request.get("inputs", {}).items()}
            shared = path.stem == "ranking"
            rows = pd.DataFrame(request.get("instances") or columns)
            rows = rows.ffill() if shared else rows
            expected = run.predict(rows.assign(time=pd.to_datetime(rows["time"], unit="s")))
            np.testing.assert_allclose(pd.DataFrame(answer)[expected.columns], expected, atol=1e-5)

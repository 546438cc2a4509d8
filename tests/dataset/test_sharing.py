"""Workers that share a log find what one alone does. Threads stand in for them here."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.helpers import simple_log
from tfctr.dataset.aligned import joined
from tfctr.dataset.clicklog import Sources
from tfctr.job import Job
from tfctr.progress import Progress
from tfctr.recipe import recipe_for
from tfctr.team import ALONE, Team
from tfctr.training.preparation import Preparation


def on_each(workers, work):
    barrier, posted = threading.Barrier(workers, timeout=60), [None] * workers

    class Member(Team):
        def __init__(self, worker):
            self.workers, self.worker = workers, worker

        def gather(self, own):
            posted[self.worker] = pickle.dumps(own)
            barrier.wait()
            items = list(map(pickle.loads, posted))
            barrier.wait()
            return items

    with ThreadPoolExecutor(workers) as pool:
        return [pool.submit(work, Member(worker)) for worker in range(workers)]


def prepared(data, team, **settings):
    log = Job.afresh(Sources(data, team=team), settings, Progress(False)).log
    recipe = recipe_for(log.config.updated(search=False), log.train_rows)
    return log, Preparation(log, recipe, Progress(False)).fitted()


def described(features, rows):
    """Sorted rows, with names for the table's rows, which workers may number otherwise."""
    names = dict(zip(*features.names.to_pydict().values(), strict=True))
    starts = {
        field.first_row + at: f"{field.name} {at}"
        for field in features.fields
        for at in range(field.rows)
    }
    ids = pd.DataFrame(rows.ids).map(lambda row: names.get(row) or starts.get(row, "a pair"))
    lines = zip(
        ids.to_numpy().tolist(), rows.values.round(2).tolist(), rows.labels.clicks, strict=True
    )
    return sorted(lines)


def write_days(folder, sizes, timed=True):
    for day, size in enumerate(sizes):
        log = tfctr.demo_log(size, day=day)
        log.drop(columns=[] if timed else "time").to_csv(folder / f"{day}.csv", index=False)
    return folder


@pytest.mark.parametrize(
    ("workers", "sizes", "timed"),
    [(2, [500] * 4, True), (3, [900, 800, 30, 150], True), (4, [700, 600], False)],
    ids=["even", "one holds only validation rows", "two have no file"],
)
def test_shares_add_up_to_one_workers_rows(workers, sizes, timed, tmp_path):
    settings = {"rates": [["ad"], ["user_id", "site"]], "cross": [["site", "device"]]}
    data = write_days(tmp_path, sizes, timed)
    log, alone = prepared(data, ALONE, **settings)
    logs, shares = zip(
        *(own.result() for own in on_each(workers, lambda team: prepared(data, team, **settings))),
        strict=True,
    )
    assert max(share.train.own_rows for share in shares) < 0.7 * alone.train.rows
    features = shares[0].features
    rows = joined([block for share in shares for block in share.train])
    assert described(features, rows) == described(alone.features, joined(list(alone.train)))
    for own, share in zip(logs, shares, strict=True):
        assert (own.inputs, own.period) == (log.inputs, log.period)
        assert share.train.rows == alone.train.rows
        np.testing.assert_array_equal(share.valid.ids, shares[0].valid.ids)
        assert described(share.features, share.valid) == described(alone.features, alone.valid)


@pytest.mark.parametrize(("group_rows", "expected"), [(250, [1000, 1000]), (2000, [2000, 2000])])
def test_parquet_is_divided_by_row_groups_or_read_by_all(group_rows, expected, tmp_path):
    simple_log(2000).to_parquet(path := tmp_path / "log.parquet", row_group_size=group_rows)

    def rows_read(team):
        log = tfctr.io.open_log(path, team=team)
        return np.concatenate([batch.row_numbers for batch in log.batches(["x"])])

    first, second = (own.result() for own in on_each(2, rows_read))
    assert [len(first), len(second)] == expected
    assert (first[0], second[-1]) == (1, 2000)


def test_a_column_is_judged_by_every_workers_cells(tmp_path):
    first = simple_log(400).assign(when="3/4/2025", count=1)
    second = simple_log(400, 1).assign(when="3/14/2025", count=2, late="a")
    second["site_id"] = second["site_id"].astype(str).mask(second.index == 7, "other")
    first.to_csv(tmp_path / "0.csv", index=False)
    second.to_csv(tmp_path / "1.csv", index=False)

    def inputs(team):
        return Job.afresh(Sources(tmp_path, team=team), {}, Progress(False)).log.inputs

    shared = [own.result() for own in on_each(2, inputs)]
    assert shared == [inputs(ALONE)] * 2
    columns = {column.name: column for column in shared[0].columns}
    assert (columns["site_id"].dtype, columns["when"].time_format) == ("string", "month first")
    assert {"count", "late"} <= columns.keys()


def test_one_workers_bad_row_is_every_workers_error(tmp_path):
    simple_log(400).to_csv(tmp_path / "0.csv", index=False)
    bad = simple_log(400, 1)
    bad.loc[5, "label"] = 7
    bad.to_csv(tmp_path / "1.csv", index=False)
    for outcome in on_each(2, lambda team: prepared(tmp_path, team)):
        with pytest.raises(tfctr.InputError, match=r"1\.csv, row 7: column 'label' holds '7'"):
            outcome.result()

"""Logs at URLs: an S3 server and a web server on loopback, and fsspec's store in memory."""

import functools
import gzip
import http.server
import io
import os
import sys
import threading

import fsspec
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from moto.server import ThreadedMotoServer

import tfctr
from tests.helpers import QUICK_FLAGS, simple_log
from tfctr.io import open_log, remote
from tfctr.locations import without_secrets

LOG = simple_log(3000)
CSV = LOG.to_csv(index=False).encode()
SECRET = "s3cr3t"


def cells(source):
    log = open_log(source)
    columns = {name: [] for name in log.columns}
    for batch in log.batches(log.columns):
        for name, own in batch.cells.items():
            columns[name] += own.values.take(own.codes).to_pylist()
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        store = fsspec.filesystem("s3", skip_instance_cache=True)
        store.mkdir("logs")
        yield store
    server.stop()


class Handler(http.server.SimpleHTTPRequestHandler):
    """Python's own, which takes no ranges. Some names are denied, and some break off."""

    def send_head(self):
        return self.send_error(403) if "denied" in self.path else super().send_head()

    def copyfile(self, source, target):
        # Whole lines, so that only the count of bytes can tell.
        data = source.read()
        target.write(data[: data.index(b"\n", len(data) // 2) + 1] if "cut" in self.path else data)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    for name in "log.csv", "cut.csv", "denied.csv":
        (folder / name).write_bytes(CSV)
    LOG.to_parquet(folder / "log.parquet")
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://me:{SECRET}@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    "name", ["a.csv", "a.csv.gz", "a.zip", "a.parquet", "a.jsonl", "a.tfrecord"]
)
def test_an_object_and_its_signed_url_read_as_the_file_does(name, bucket, tmp_path):
    path = tmp_path / name
    if name.endswith("parquet"):
        LOG.to_parquet(path, row_group_size=700)
    elif name.endswith("jsonl"):
        LOG.to_json(path, orient="records", lines=True)
    elif name.endswith("tfrecord"):
        with tf.io.TFRecordWriter(str(path)) as records:
            for site in LOG["site_id"]:
                example = tf.train.Example()
                example.features.feature["site_id"].int64_list.value.append(site)
                records.write(example.SerializeToString())
    else:
        LOG.to_csv(path, index=False)
    bucket.put(str(path), f"logs/formats/{name}")
    pd.testing.assert_frame_equal(read := cells(f"s3://logs/formats/{name}"), cells(path))
    pd.testing.assert_frame_equal(cells(bucket.url(f"logs/formats/{name}")), read)
    assert read["site_id"].astype(int).tolist() == LOG["site_id"].tolist()


def test_folders_and_globs_follow_the_local_rules(bucket):
    for day in 10, 2:
        bucket.pipe(f"logs/days/day={day}/part.csv", f"n\n{day}\n".encode())
    bucket.pipe({"logs/days/_SUCCESS": b"", "logs/days/_tmp/part.csv": b"n\n0\n"})
    expected = pd.DataFrame({"n": ["2", "10"], "day": ["2", "10"]})
    for folder in "s3://logs/days", "s3://logs/days/":
        pd.testing.assert_frame_equal(cells(folder), expected)
    pd.testing.assert_frame_equal(cells("s3://logs/days/day=*/*.csv"), expected[["n"]])
    for url, message in ("s3://logs/none/*.csv", "matches no"), ("s3://logs/none", "not exist"):
        with pytest.raises(tfctr.InputError, match=message):
            cells(url)


def test_a_growing_glob_downloads_only_what_is_new(bucket, cli, tmp_path, monkeypatch):
    opened, download = [], remote.RemoteFile.open
    monkeypatch.setattr(
        remote.RemoteFile, "open", lambda file, *_: opened.append(file.name) or download(file)
    )
    command = ["train", "s3://logs/grows/*.gz", "--out", tmp_path / "m", "--warm-start"]
    for day in range(2):
        opened.clear()
        text = simple_log(3000, day).to_csv(index=False).encode()
        bucket.pipe(f"logs/grows/{day}.csv.gz", gzip.compress(text))
        assert cli(*command, *QUICK_FLAGS)[0] == 0
        assert set(opened) == {f"{day}.csv.gz"}
    opened.clear()
    bucket.mv("logs/grows/0.csv.gz", "logs/grows/moved.csv.gz")
    assert "Nothing was changed" in cli(*command)[1]
    assert not opened


def test_every_command_takes_a_url_and_keeps_its_secrets(site, cli, tmp_path):
    ads = pd.DataFrame({"ad": LOG["ad"].unique()}).assign(brand=lambda own: own["ad"].str[:2])
    ads.to_csv(tmp_path / "site/ads.csv", index=False)
    url, folder = f"{site}/log.csv?signature={SECRET}", tmp_path / "m"
    sides = "--join", f"{site}/ads.csv?signature=a:{SECRET}"
    results = [
        cli("train", url, "--test", url, *sides, "--out", folder, *QUICK_FLAGS),
        cli("evaluate", folder, url),
        cli("predict", folder, url),
    ]
    assert [status for status, *_ in results] == [0, 0, 0]
    scores = pd.read_csv(io.StringIO(results[-1][1]))["ctr"]
    np.testing.assert_allclose(scores, tfctr.load(folder).predict(LOG), rtol=1e-6)
    assert SECRET not in str(results)
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"/log.csv" in stored
    assert SECRET.encode() not in stored


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("denied.csv", "the request was denied"),
        ("absent.csv", "does not exist"),
        ("cut.csv", "broke off"),
        ("log.parquet", "must be read in ranges"),
    ],
)
def test_a_failed_request_is_one_error(name, message, site, cli, tmp_path):
    status, _, said = cli("train", f"{site}/{name}?key={SECRET}", "--out", tmp_path / "m")
    assert (status, said.count("\n")) == (2, 1)
    assert f"/{name} " in said
    assert message in said
    assert SECRET not in said


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "gs", raising=False)
    with pytest.raises(tfctr.InputError, match=r"Install tfctr's extra \[gcs\]"):
        open_log("gs://bucket/log.csv")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:a/b+c@bucket/day=1/?.csv", "s3://bucket/day=1/?.csv"),
        ("https://token@host:8/a@b.csv?X-Sig=a/b&c=d", "https://host:8/a@b.csv"),
        ("https://me:p@ss@host/a.csv?token", "https://host/a.csv"),
        ("zip://a.csv::ftp://me:pass@host/a.zip", "zip://a.csv::ftp://host/a.zip"),
        ("abfs://logs@account/a?.csv", "abfs://logs@account/a?.csv"),
        ("me:not@url?a=b", "me:not@url?a=b"),
    ],
)
def test_only_secrets_are_hidden(url, shown):
    assert without_secrets(url) == shown


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 300_000), st.integers(0, 200_000)), max_size=6))
def test_any_reads_give_the_files_bytes(reads):
    data = np.random.default_rng(0).bytes(300_000)
    fsspec.filesystem("memory").pipe("/bytes", data)
    ((file, _),) = remote.list_url("memory://bytes")
    with file.open() as stream:
        for start, size in reads:
            stream.seek(start)
            assert stream.read(size) == data[start : start + size]

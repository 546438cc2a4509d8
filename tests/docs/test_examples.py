"""Runs the Python and the tfctr and curl commands of each page, in order, on small logs."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess

import pytest
import yaml

import tfctr
from tests.helpers import ROOT
from tests.serving.servers import tfctr_serve
from tfctr.cli.train_flags import train_parser
from tfctr.io import FORMATS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def write_logs():
    def day(number):
        log = tfctr.demo_log(1200, day=number).rename(columns={"label": "click"})
        return log.assign(slot=log.index % 3)

    day(0).to_csv("clicks.csv", index=False)
    day(1).to_parquet("today.parquet")
    day(2).to_csv("new.csv", index=False)
    day(3).to_csv("later.csv", index=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch, cli):
    text, names, ports = page.read_text(encoding="utf-8"), {}, {}
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors_in(path), (target, anchor)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tfctr.cli.demo._ROWS_A_DAY", 900)
    monkeypatch.setattr("tfctr.recipe._TRAINED_ROWS", 7000)
    monkeypatch.setattr("tfctr.recipe._STEPS", 200)
    shutil.copytree(ROOT / "serving", "serving")
    write_logs()

    def run(words):
        if words[0] == "tfctr-serve":
            server = servers.enter_context(tfctr_serve(words[1]))
            ports.update({"8500": server.grpc, "8501": server.rest})
        elif words[0].startswith("tfctr-"):
            status, _, messages = cli(words[0].removeprefix("tfctr-"), *words[1:])
            assert status == 0, (words, messages)
        elif words[0] == "curl":
            answer = subprocess.check_output([*words, "--silent", "--noproxy", "*"])
            assert "predictions" in json.loads(answer)

    def readdressed(code):
        return re.sub(r"(?:localhost|127\.0\.0\.1):(850[01])", lambda m: ports.get(m[1], ""), code)

    with contextlib.ExitStack() as servers:
        for language, code in BLOCK.findall(text):
            if language == "python":
                exec(readdressed(code), names)
            elif language == "toml":
                (tmp_path / "settings.toml").write_text(code)
            for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
                if words := shlex.split(readdressed(line), comments=True):
                    run(words)


def test_the_reference_names_every_setting_and_flag():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    settings, usage = tfctr.Config.__struct_fields__, train_parser().format_help()
    assert [name for name in settings if f"`{name}`" not in reference] == []
    flags = {flag.removeprefix("no-") for flag in re.findall(r"--([a-z][a-z0-9-]+)", usage)}
    others = {flag for flag in flags - {"help"} if flag.replace("-", "_") not in settings}
    assert [flag for flag in others if f"--{flag}" not in reference] == []
    assert all(name in usage for name in FORMATS)


def test_the_tfjob_runs_a_valid_command_on_every_pod():
    job = yaml.safe_load((ROOT / "docker/tfjob.yaml").read_text())
    assert set(job["spec"]["tfReplicaSpecs"]) == {"Chief", "Worker"}
    for replicas in job["spec"]["tfReplicaSpecs"].values():
        (container,) = replicas["template"]["spec"]["containers"]
        assert (container["name"], container["image"]) == (
            "tensorflow",
            f"tfctr:{tfctr.__version__}",
        )
        assert replicas["template"]["metadata"]["annotations"]["sidecar.istio.io/inject"] == "false"
        assert replicas["template"]["spec"]["securityContext"] == {"fsGroup": 1000}
        assert train_parser().parse_args(container["command"][1:]).out == "/data/models/ctr"

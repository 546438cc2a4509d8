"""The report, as a browser shows it."""

import os

import numpy as np
import pytest
from selenium import webdriver
from sklearn.metrics import log_loss

import tfctr
from tests.helpers import quick_fit, simple_log
from tests.serving.servers import tool

HOSTILE = '<img src=x onerror="document.title=1"> $x^$ 城市'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for seed in (0, 1):
        log = simple_log(4000, seed).rename(columns={"ad": HOSTILE})
        run = quick_fit(
            log.assign(noise=np.random.default_rng(0).random(4000)), model="fnn", search=seed > 0
        )
        run.export(folder)
    return run, folder / "runs/2/report.html"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium")
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    service = webdriver.ChromeService(tool("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver


def test_the_page_shows_everything_offline_and_names_stay_text(run, browser):
    run, page = run
    browser.get(page.as_uri())
    text = browser.find_element("tag name", "body").text
    for expected in HOSTILE, f"{run.metrics['valid']['auc']:.4f}", "same rows: version 1", "k = 8":
        assert expected in text
    assert browser.title == "tfctr: fnn, run 2"
    images = browser.execute_script("return [...document.images].map(i => [i.alt, i.naturalWidth])")
    assert [title for title, width in images if width] == [
        *("Validation AUC by run", "Click rate by run"),
        *("Learning curve: fm", "Learning curve: fnn", "ROC", "Calibration", "Lift"),
        *("Importance of each column", "Strongest field pairs"),
    ]
    assert len(images) == 9
    assert not browser.execute_script("return performance.getEntriesByType('resource')")


def test_a_notebook_shows_the_same_page(run, browser, tmp_path):
    (tmp_path / "cell.html").write_text(f"<meta charset=utf-8>{run[0]._repr_html_()}", "utf-8")
    browser.get((tmp_path / "cell.html").as_uri())
    browser.switch_to.frame(0)
    assert HOSTILE in browser.page_source.replace("&lt;", "<").replace("&gt;", ">")


def test_importance_ranks_signal_above_noise(run):
    importance = run[0].metrics["importance"]
    assert importance.keys() == {HOSTILE, "site_id", "x", "noise"}
    assert min(importance[HOSTILE], importance["site_id"]) > 0.02 > abs(importance["noise"])


def test_the_verdict_and_the_history_tell_what_happened(tmp_path):
    test = simple_log(3000, 9)
    good = quick_fit(simple_log(4000), test=test)
    good.export(tmp_path)
    scores, rate = good.predict(test).astype(float), test["label"].mean()
    constant = log_loss(test["label"], np.full(3000, rate))
    falls = np.log(np.where(test["label"], scores / rate, (1 - scores) / (1 - rate))) / constant
    figures = f"{falls.mean():.2%} ± {1.96 * falls.std() / 3000**0.5:.2%} lower"
    first = (tmp_path / "runs/1/report.html").read_text(encoding="utf-8")
    assert f"Better than a constant: on test rows, its log loss is {figures}" in first

    with pytest.raises(tfctr.NotPublishedError):
        quick_fit(simple_log(4000, 1), test=test, learning_rate=1e-5).export(tmp_path)
    second = (tmp_path / "runs/2/report.html").read_text(encoding="utf-8")
    assert (
        second.index("Not published.") < second.index("Worse than version 1") < second.index("<h2>")
    )
    later = quick_fit(simple_log(4000, 2), warm_start=tmp_path)
    later.export(tmp_path)
    versions = later.metrics["versions"]
    assert [own["state"] for own in versions] == ["published", "refused", "published"]
    assert "its log loss is" in versions[1]["objections"]
    assert versions[2]["click_rate"] == pytest.approx(simple_log(4000, 2)["label"].mean())

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from tfctr import InputError, metrics
from tfctr.calibration import Calibration

ROWS = st.lists(
    st.tuples(st.booleans(), st.integers(1, 9), st.floats(0.1, 5), st.integers(0, 3)), min_size=2
)


@given(ROWS)
def test_metrics_equal_scikit_learns(rows):
    labels, tenths, weights, groups = map(np.array, zip(*rows, strict=True))
    assume(0 < labels.sum() < len(labels))
    scores = tenths / 10
    summary = metrics.summarize(labels, scores, weights, groups)
    loss = reference.log_loss(labels, scores, sample_weight=weights)
    rate = np.full(len(labels), np.average(labels, weights=weights))
    expected = {
        "auc": reference.roc_auc_score(labels, scores, sample_weight=weights),
        "log_loss": loss,
        "normalized_entropy": loss / reference.log_loss(labels, rate, sample_weight=weights),
        "predicted_over_observed": weights @ scores / (weights @ labels),
    }
    both = [m for g in range(4) if len(set(labels[m := groups == g])) == 2]
    aucs = [reference.roc_auc_score(labels[m], scores[m], sample_weight=weights[m]) for m in both]
    sizes = [weights[m].sum() for m in both]
    expected["grouped_auc"] = np.average(aucs, weights=sizes) if both else np.nan
    assert {key: summary[key] for key in expected} == pytest.approx(expected, nan_ok=True)


CONTAINERS = {
    "list": list,
    "objects": lambda cells: np.array(cells, object),
    "column": lambda cells: np.array(cells, object)[:, None],
    "series": lambda cells: pd.Series(cells, range(len(cells), 0, -1), object),
    "nullable": lambda cells: pd.Series(pd.array(cells), ["row"] * len(cells)),
    "categorical": lambda cells: pd.Series(pd.array(cells), dtype="category"),
    "frame": lambda cells: pd.DataFrame({"only": cells}, dtype=object),
    "polars": pl.Series,
    "arrow": pa.array,
    "chunks": lambda cells: pa.chunked_array([pa.array(cells)[:3], pa.array(cells)[3:]]),
    "dictionary": lambda cells: pa.array(cells).dictionary_encode(),
}


@pytest.mark.parametrize("names", [("b", "a", None), (2**60, 2**60 + 1, None), (0.5, 1.5, 2.5)])
@pytest.mark.parametrize("container", CONTAINERS)
def test_columns_may_come_in_any_container(container, names):
    random = np.random.default_rng(0)
    scores, weights, codes = random.random(90), random.random(90), random.integers(3, size=90)
    labels = random.random(90) < scores
    columns = labels.tolist(), scores.tolist(), weights.tolist(), [names[code] for code in codes]
    given = [CONTAINERS[container](column) for column in columns]
    expected = metrics.summarize(labels, scores, weights, codes)
    assert metrics.summarize(*given) == pytest.approx(expected)
    assert metrics.log_loss(*given[:3]) == pytest.approx(expected["log_loss"])
    assert metrics.grouped_auc(*given[:2], given[3], given[2]) == pytest.approx(
        expected["grouped_auc"]
    )
    np.testing.assert_allclose(metrics.sigmoid(metrics.logit(given[1]).tolist()).ravel(), scores)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([0, 1, 1], [0.5]), "3 labels but 1 scores"),
        (([0, 1], [0.1, 0.2], [1, 1, 1]), "2 labels but 3 weights"),
        (([0, 1], [0.1, 0.2], None, ["a"]), "2 labels but 1 groups"),
        (([0, 1], [[0.9, 0.1], [0.2, 0.8]]), r"scores must be one column.*\(2, 2\)"),
        ((pd.array([0, None]), [0.1, 0.2]), "labels has no value at position 1"),
        ((["yes", "no"], [0.1, 0.2]), "labels must be numbers.*yes"),
    ],
)
def test_bad_columns_are_named(columns, message):
    with pytest.raises(InputError, match=message):
        metrics.summarize(*columns)


def test_auc_tells_apart_scores_that_thresholds_would_merge():
    assert metrics.auc([0, 1, 0, 1], [1e-6, 3e-6, 2e-6, 4e-6]) == 1


def test_one_class_has_no_auc():
    assert np.isnan(metrics.summarize([0, 0], [0.1, 0.2])["auc"])


def test_calibration_equals_logistic_regression():
    random = np.random.default_rng(0)
    logits, weights = random.normal(size=20_000), random.random(20_000)
    labels = (random.random(20_000) < metrics.sigmoid(0.5 * logits - 2)).astype(float)
    fitted = Calibration().refitted(logits, labels, weights)
    other = LogisticRegression(C=1e9, tol=1e-9).fit(logits[:, None], labels, weights)
    expected = (other.coef_[0, 0], other.intercept_[0])
    assert (fitted.scale, fitted.offset) == pytest.approx(expected, abs=2e-3)

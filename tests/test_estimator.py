"""`CTRClassifier` among scikit-learn's tools."""

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import tfctr
from tests.helpers import QUICK, python, simple_log

LOG = simple_log(2000)
X, Y = LOG.drop(columns="label"), np.where(LOG["label"], "yes", "no")
LINEAR = {"model": "lr", "search": False, "epochs": 1, "validations_per_epoch": 1}
NOT_FOR_IT = {
    "check_sample_weight_equivalence_on_dense_data": "batches and held-out rows are drawn by row",
}


@parametrize_with_checks(
    [tfctr.CTRClassifier(**LINEAR)], expected_failed_checks=lambda _: NOT_FOR_IT
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_is_the_run_that_fit_gives_and_survives_joblib(tmp_path):
    weights = 1 + (LOG["site_id"] == 0) * LOG["label"] * 5
    pipeline = make_pipeline(FunctionTransformer(), tfctr.CTRClassifier(**QUICK))
    pipeline.fit(X, Y, ctrclassifier__sample_weight=weights)
    expected = tfctr.fit(LOG.assign(w=weights), weight="w", verbose=False, **QUICK).predict(X)
    joblib.dump(pipeline, tmp_path / "pipeline")
    reopened = joblib.load(tmp_path / "pipeline")
    np.testing.assert_allclose(reopened.predict_proba(X)[:, 1], expected, atol=1e-6)
    np.testing.assert_array_equal(reopened.predict(X), np.where(expected > 0.5, "yes", "no"))
    reopened[-1].run_.export(tmp_path / "m")
    np.testing.assert_allclose(tfctr.load(tmp_path / "m").predict(X), expected, atol=1e-6)


def test_a_search_varies_any_setting():
    classifier = tfctr.CTRClassifier(**LINEAR)
    search = GridSearchCV(classifier, {"ignore": [["ad"], []]}, scoring="roc_auc", cv=2).fit(X, Y)
    assert search.best_params_ == {"ignore": []}
    scores = cross_val_score(clone(classifier), X, Y, scoring="roc_auc", cv=2)
    assert scores.mean() == search.best_score_
    assert roc_auc_score(Y, search.predict_proba(X)[:, 1]) > 0.75
    with pytest.raises(tfctr.InputError, match="Did you mean 'epochs'"):
        tfctr.CTRClassifier(epoch=1)


def test_scikit_learn_is_optional_and_fits_leave_no_graph_behind():
    code = """
import gc, sys
sys.modules["sklearn"] = None
import tensorflow as tf, tfctr
try:
    tfctr.CTRClassifier
except ImportError as error:
    print(error)
for _ in range(3):
    tfctr.fit(tfctr.demo_log(500), epochs=1, members=[], verbose=False)
    gc.collect()
    gc.collect()
    print(sum(isinstance(own, tf.Graph) for own in gc.get_objects()))
"""
    message, *graphs = python(code).splitlines()
    assert "pip install scikit-learn" in message
    assert len(set(graphs)) == 1

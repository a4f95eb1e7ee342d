"""Row weights in `evaluate_model`, `tune_model` and studies. An integer weight equals as many copies of the row."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import hamming_loss
from sklearn.tree import DecisionTreeClassifier

from mltorch import compare, evaluate_model, metrics, tune_model
from mltorch.datasets import Dataset, save_arff
from tests.helpers import make, numeric_data

METRICS = [*metrics.ALL_METRICS, "ps_ndcg_at_3", "recall_at_2"]


def make_dense_case():
    X, Y = numeric_data(400)
    return make("ridge").fit(X[:150], Y[:150]), X[150:], np.array(Y[150:])


def make_top_list_case():
    rng = np.random.default_rng(0)
    Y = sp.csr_array((rng.random((850, 120)) < 0.02).astype(int))
    X = sp.csr_array(Y.multiply(rng.random((850, 1)) < 0.7) + sp.random_array(Y.shape, density=0.02, rng=rng))
    return make("labeltree:n_trees=1").fit(X[:600], Y[:600]), X[600:], Y[600:]


@pytest.fixture(scope="module", params=[make_dense_case, make_top_list_case])
def case(request):
    """A model, test rows, weights that are high where it is wrong, and the row indices that repeat those rows."""
    model, X, Y = request.param()
    is_wrong = (np.asarray(model.predict(X)) != sp.csr_array(Y).toarray()).any(axis=1)
    weights = np.where(is_wrong, 5, np.arange(len(is_wrong)) % 2)
    return model, X, Y, weights, np.arange(len(weights)).repeat(weights)


def test_evaluation_weights_equal_repeated_rows(case):
    model, X, Y, weights, repeated = case
    names = None if sp.issparse(Y) else METRICS
    expected = evaluate_model(model, X[repeated], Y[repeated], metrics=names)
    actual = evaluate_model(model, X, Y, sample_weight=weights, metrics=names)
    pd.testing.assert_frame_equal(actual.metrics[["value", "baseline"]], expected.metrics[["value", "baseline"]])
    pd.testing.assert_frame_equal(actual.labels, expected.labels, check_dtype=False)
    columns = ["score", "share_true"]
    np.testing.assert_allclose(actual.details.calibration[columns], expected.details.calibration[columns], rtol=1e-5)
    assert actual.details.curves["recall"].max() == pytest.approx(expected.details.curves["recall"].max())


@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_weighted_intervals_equal_a_plain_bootstrap(scale):
    model, X, Y = make_dense_case()
    rng, names = np.random.default_rng(0), ["micro_f1", "macro_f1", "hamming_loss", "micro_pr_auc"]
    weights, outputs = scale * rng.exponential(size=len(Y)) ** 2, model.predict_with_scores(X)
    table = evaluate_model(model, X, Y, sample_weight=weights, metrics=names, details=False).metrics
    resamples = pd.DataFrame(
        metrics.evaluate(Y[rows], *(output[rows] for output in outputs), metrics=names, sample_weight=weights[rows])
        for rows in rng.integers(len(Y), size=(300, len(Y)))
    )
    np.testing.assert_allclose(table.high - table.low, resamples.quantile(0.975) - resamples.quantile(0.025), rtol=0.25)


def test_dataset_and_arff_weights_are_used(run, tmp_path):
    model, X, Y = make_dense_case()
    weights = np.random.default_rng(0).exponential(size=len(Y)) ** 3
    save_arff(data := Dataset(X, Y, weights=weights), path := tmp_path / "rows.arff")
    expected = metrics.evaluate(Y, model.predict(X), sample_weight=weights)["micro_f1"]
    thresholds = tune_model(model, X, Y, sample_weight=weights).thresholds_
    assert thresholds[0] != tune_model(model, X, Y).thresholds_[0]
    for source in (data, path):
        evaluation = evaluate_model(model, source)
        assert evaluation.metrics.loc["micro_f1", "value"] == pytest.approx(expected)
        np.testing.assert_allclose(evaluation.labels["support"], weights @ Y)
        np.testing.assert_allclose(tune_model(model, source).thresholds_, thresholds, rtol=1e-5)
    evaluation.export(tmp_path / "report.html")
    assert f"<td>{(weights @ Y)[0]:,.6g}</td>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("weights", [[1.0], -np.ones(250), np.zeros(250), np.full(250, np.nan)])
def test_invalid_weights_are_refused(weights):
    for function in (evaluate_model, tune_model):
        with pytest.raises(ValueError, match="sample_weight must be 250"):
            function(*make_dense_case(), sample_weight=weights)


@pytest.mark.parametrize("metric", ["micro_f1", "example_f1"])
def test_tuning_weights_equal_repeated_rows(case, metric):
    model, X, Y, weights, repeated = case
    tuned = tune_model(model, X, Y, sample_weight=weights, tune_for=metric)
    table = evaluate_model(tuned, X[repeated], Y[repeated], metrics=metric, details=False).metrics
    assert tuned.held_out_[metric] == pytest.approx(table.loc[metric, "value"])
    expected = tune_model(model, X[repeated], Y[repeated], tune_for=metric)
    assert tuned.held_out_[metric] == pytest.approx(expected.held_out_[metric], abs=0.005)


def test_cardinality_is_matched_by_weight():
    model, X, Y = make_dense_case()
    weights = np.where(Y.sum(axis=1) >= 2, 20, 1)
    predictions = tune_model(model, X, Y, sample_weight=weights, strategy="cardinality").predict(X)
    assert (weights @ np.asarray(predictions)).sum() == pytest.approx((weights @ Y).sum(), abs=10)


@pytest.mark.parametrize("many_labels", [False, True])
def test_study_weights_equal_repeated_test_rows(many_labels, monkeypatch):
    def required_weight_loss(Y, predictions, sample_weight):
        return sample_weight @ (predictions != Y).sum(axis=1)

    monkeypatch.setattr("mltorch.evaluation.study.has_many_labels", lambda *shape: many_labels)
    (X, Y), weights = numeric_data(200), np.arange(100) % 4
    repeated = 100 + np.arange(100).repeat(weights)
    names = {name: name for name in METRICS} | {"sklearn_loss": hamming_loss, "total_loss": required_weight_loss}
    actual, expected = (
        compare(
            Dataset(X[:100], Y[:100]), [DecisionTreeClassifier(max_depth=3)], test=test, metrics=names, on_error="raise"
        )
        for test in (Dataset(X[100:], Y[100:], weights=weights), Dataset(X[repeated], Y[repeated]))
    )
    assert actual.iloc[0][list(names)].to_dict() == pytest.approx(expected.iloc[0][list(names)].to_dict())
    baselines = [results.settings["datasets"]["data"]["baseline"] for results in (actual, expected)]
    assert baselines[0] == pytest.approx(baselines[1]) and len(baselines[0]) == len(names)

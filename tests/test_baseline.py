"""The baseline against brute force, and the warning of a model that loses to it."""

import json
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from sklearn.dummy import DummyClassifier

from mltorch import compare, evaluate_model, metrics, save_model
from mltorch.core.labels import Labels
from mltorch.datasets import Dataset
from mltorch.evaluation.baseline import BaselineSelector, compute_baseline
from mltorch.evaluation.constant_evaluator import ConstantEvaluator
from mltorch.metrics.evaluator import CURVES, needs_scores
from tests.helpers import make, numeric_data, saved

SET_METRICS = [name for name in metrics.ALL_METRICS if not needs_scores(name)]
RANKING_METRICS = [name for name in (*metrics.ALL_METRICS, "recall_at_2") if needs_scores(name)]
PROPENSITY_METRICS = ["ps_precision_at_1", "ps_ndcg_at_2", "ps_recall_at_2"]


def make_labels(seed, label_count, unknown_fraction=0.0, is_weighted=False):
    """Return 40 rows of correlated labels, and their weights."""
    rng = np.random.default_rng(seed)
    prototypes = rng.random((5, label_count)) < rng.uniform(0.1, 0.7, label_count)
    Y = prototypes[rng.integers(5, size=40)] ^ (rng.random((40, label_count)) < 0.1)
    return np.where(rng.random(Y.shape) < unknown_fraction, np.nan, Y), rng.exponential(
        size=40
    ) if is_weighted else None


def compute_training_baseline(Y, weights, names, zero_division=None):
    rows = ConstantEvaluator(Labels.read(Y), weights, metrics.inverse_propensities(Y), zero_division)
    return compute_baseline(BaselineSelector(rows), rows, names)


def select_best_values(results):
    return {
        name: (max if metrics.greater_is_better(name) else min)(row[name] for row in results) for name in results[0]
    }


def search_all_sets(Y, **options):
    masks = product((0, 1), repeat=Y.shape[1])
    return select_best_values([metrics.evaluate(Y, np.tile(mask, (len(Y), 1)), **options) for mask in masks])


@settings(max_examples=20)
@given(st.integers(0, 1000), st.sampled_from([0, 0.3]), st.booleans(), st.sampled_from([None, 0, 1]))
def test_set_baselines_equal_brute_force(seed, unknown_fraction, is_weighted, zero_division):
    Y, weights = make_labels(seed, 4, unknown_fraction, is_weighted)
    expected = search_all_sets(Y, sample_weight=weights, zero_division=zero_division)
    assert compute_training_baseline(Y, weights, SET_METRICS, zero_division) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
def test_closed_forms_and_local_search_equal_brute_force(seed, monkeypatch):
    monkeypatch.setattr("mltorch.evaluation.baseline.MAX_EXHAUSTIVE_SET_LABELS", 0)
    Y, weights = make_labels(seed, 6, is_weighted=seed % 2)
    assert compute_training_baseline(Y, weights, SET_METRICS) == pytest.approx(
        search_all_sets(Y, sample_weight=weights)
    )


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([0, 0.3]), st.booleans())
def test_ranking_baselines_equal_brute_force(seed, unknown_fraction, is_weighted):
    Y, weights = make_labels(seed, 4, unknown_fraction, is_weighted)
    names, propensities = [name for name in RANKING_METRICS if name not in CURVES], metrics.inverse_propensities(Y)
    results = [
        metrics.evaluate(Y, None, -orders.argsort(), metrics=names, sample_weight=weights)
        | metrics.evaluate_top(Y, orders, metrics=PROPENSITY_METRICS, weights=propensities, sample_weight=weights)
        for orders in (np.tile(order, (len(Y), 1)) for order in permutations(range(4)))
    ]
    frequencies = np.ma.average(np.ma.masked_invalid(Y), axis=0, weights=weights).filled()
    areas = metrics.evaluate(Y, None, np.tile(frequencies, (len(Y), 1)), metrics=CURVES, sample_weight=weights)
    expected = select_best_values(results) | areas
    assert compute_training_baseline(Y, weights, list(expected)) == pytest.approx(expected, nan_ok=True)


def compute_study_baseline(Y_train, Y_test, metric_list):
    train, test = (Dataset(np.zeros((len(Y), 1)), Y) for Y in (Y_train, Y_test))
    return compare(train, [DummyClassifier()], test=test, metrics=metric_list).settings["datasets"]["data"]["baseline"]


def test_study_baseline_is_selected_on_the_training_rows():
    Y_train = np.array([[1, 0, 0]] * 4 + [[0, 1, 1]] * 3 + [[0, 1, 0]] * 3)
    Y_test = np.array([[1, 0, 0]] + [[0, 0, 1]] * 3)
    baseline = compute_study_baseline(Y_train, Y_test, ["hamming_loss", "subset_accuracy", "one_error", "micro_recall"])
    assert baseline == pytest.approx(
        {"hamming_loss": 2 / 3, "subset_accuracy": 0.25, "one_error": 1, "micro_recall": 1}
    )


def test_custom_metric_gets_its_best_candidate():
    def miss_cost(Y, predictions):
        return (5 * (predictions < Y) + (predictions > Y)).mean()

    def inverse_size(Y, predictions):
        return len(Y) / int(predictions.sum())  # raises for the empty set

    def brier_loss(Y, scores):
        return ((Y - scores) ** 2).mean()

    Y = (np.arange(100)[:, None] < [60, 30, 20, 10, 5]).astype(int)
    expected = {"miss_cost": (0.4 + 0.7 + 0.8 + 0.5 + 0.25) / 5, "inverse_size": 1, "brier_loss": Y.var(axis=0).mean()}
    assert compute_study_baseline(Y, Y, [miss_cost, inverse_size, brier_loss]) == pytest.approx(expected)


def test_baseline_of_many_labels_is_not_limited_to_top_lists():
    Y = sp.eye_array(20_000, dtype=int, format="csr")
    baseline = compute_training_baseline(Y, None, ["hamming_loss", "macro_recall", "example_f1", "recall_at_5"])
    expected = {"hamming_loss": 1 / 20_000, "macro_recall": 1, "example_f1": 2 / 20_001, "recall_at_5": 5 / 20_000}
    assert baseline == pytest.approx(expected)


def test_evaluation_baseline_equals_brute_force_and_omits_new_labels():
    Y, X = make_labels(3, 5)[0].astype(int), np.arange(40.0)[:, None]
    model = make("br").fit(X, Y)
    baseline = evaluate_model(model, X, Y, metrics=SET_METRICS, details=False).metrics["baseline"]
    assert baseline.to_dict() == pytest.approx(search_all_sets(Y))
    model = make("br").fit(X, [["a"], ["b"]] * 20)
    table = evaluate_model(model, X, [["a"]] * 10 + [["new"]] * 30, metrics=SET_METRICS, details=False).metrics
    assert table["baseline"][["subset_accuracy", "example_recall", "micro_recall"]].tolist() == [0.25] * 3


def test_losing_to_the_baseline_is_reported_first(run, tmp_path):
    X, Y = numeric_data(400)
    X, Y = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(np.array(Y)).add_prefix("label")
    model = make("ridge").fit(X[:200], Y[:200])
    winning = evaluate_model(model, X[200:], Y[200:], details=False)
    assert winning.metrics.loc["micro_recall", "baseline"] == 1 and not winning.baseline_warning
    shuffled = X[200:].assign(**{name: column.to_numpy()[:200] for name, column in Y.items()})
    losing = evaluate_model(model, shuffled, details=False)
    warning = losing.notes[0]
    assert warning.startswith("The model is worse than the baseline") and "hamming_loss (" in warning
    assert repr(losing).startswith(warning) and repr(losing).count(warning) == 1
    save_model(model, tmp_path / "model.mltorch")
    exports = "--export", "out.json", "--export", "out.html"
    status, output, _ = run("evaluate", "model.mltorch", saved(tmp_path, shuffled), *exports)
    assert status == 0 and output.startswith(warning)
    assert json.loads((tmp_path / "out.json").read_text())["notes"][0] == warning
    page = (tmp_path / "out.html").read_text()
    assert page.index(warning) < page.index("<h2>Metrics")


def test_a_constant_model_is_no_better_than_the_baseline():
    X, Y = np.zeros((20, 1)), np.arange(20)[:, None] < [15, 5]
    evaluation = evaluate_model(make("br").fit(X, Y), X, Y, metrics=["hamming_loss"], details=False)
    assert evaluation.notes[0].startswith("The model is no better than the baseline")

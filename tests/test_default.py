"""Kernel ridge, the forest, their blend and tuned thresholds."""

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import LinearSVC

from mltorch import BRkNN, MultiLabelForest, MultiLabelKernelRidge, RidgeForestBlend, TunedThreshold, compare, metrics
from mltorch.core.tuning import Tuner
from mltorch.linear.kernel_ridge import leave_one_out
from mltorch.methods.calibration import calibrated, learn_calibration, squash
from mltorch.metrics.sets import BY_LABEL, BY_ROW
from tests.helpers import numeric_data, public

_X, _Y = numeric_data(700, 10, 5)
X, Y, NEW, TRUTH = _X[:400], _Y[:400], _X[400:], _Y[400:]


@pytest.mark.parametrize(("kernel", "power"), [("rbf", 1), ("exponential", 0.5)])
def test_ridge_equals_scikit_learns(kernel, power):
    scaler = MinMaxScaler().fit(X)
    squared = cdist(scaler.transform(_X), scaler.transform(X), "sqeuclidean")
    similar = np.exp(-0.7 * (squared / squared[:400].mean()) ** power)
    expected = KernelRidge(alpha=0.3, kernel="precomputed").fit(similar[:400], Y - Y.mean(axis=0)).predict(
        similar[400:]
    ) + Y.mean(axis=0)
    model = MultiLabelKernelRidge(kernel=kernel, gamma=0.7, alpha=0.3, scaling="range", calibrate=False, random_state=0)
    exact = model.fit(X, Y).predict_proba(NEW)
    assert_allclose(exact, squash(torch.tensor(expected)), atol=1e-7)
    low_rank = model.set_params(n_components=399).fit(X, Y).predict_proba(NEW)
    assert 0 < abs(low_rank - exact).mean() < 0.003


def test_the_low_rank_form_takes_over_on_large_data(monkeypatch):
    monkeypatch.setattr("mltorch.methods.ridge.MAX_EXACT_ROWS", 800)
    monkeypatch.setattr("mltorch.methods.ridge.DEFAULT_COMPONENTS", 600)
    model = MultiLabelKernelRidge(random_state=0).fit(np.tile(X, (3, 1)), np.tile(Y, (3, 1)))
    assert len(model.centres_) == 600
    exact = MultiLabelKernelRidge(n_components=1200, random_state=0).fit(np.tile(X, (3, 1)), np.tile(Y, (3, 1)))
    assert (
        metrics.macro_roc_auc(TRUTH, model.predict_proba(NEW))
        > metrics.macro_roc_auc(TRUTH, exact.predict_proba(NEW)) - 0.01
    )


def test_leave_one_out_equals_leaving_each_row_out():
    kernel, targets, alphas = np.exp(-cdist(X[:30], X[:30])), Y[:30] - 0.3, np.array([0.01, 1])

    def residual(row, alpha):
        others = np.arange(30) != row
        return targets[row] - kernel[row, others] @ np.linalg.solve(
            kernel[others][:, others] + alpha * np.eye(29), targets[others]
        )

    expected = [np.mean([residual(row, alpha) ** 2 for row in range(30)]) for alpha in alphas]
    assert_allclose(leave_one_out(torch.tensor(kernel), torch.tensor(targets), alphas), expected)


def test_squashing_loses_no_ranking():
    squashed = squash(torch.linspace(-50, 50, 100_001, dtype=torch.float64))
    assert (squashed.diff() > 0).all() and squashed[0] > 0 and squashed[-1] < 1


@pytest.mark.parametrize("n_components", [None, 12])
def test_calibration_learns_from_rows_that_were_left_out(monkeypatch, n_components):
    seen = []
    monkeypatch.setattr("mltorch.methods.ridge._MOST_JUDGED", 50)
    monkeypatch.setattr("mltorch.methods.ridge.FEWEST_JUDGED", 20)
    monkeypatch.setattr("mltorch.methods.ridge.calibration_for", lambda *given: seen.append(torch.tensor(given[2])))
    model = MultiLabelKernelRidge(
        kernel="rbf", gamma=1, alpha=0.3, scaling="range", n_components=n_components, random_state=0
    )
    model.fit(X[:70], Y[:70])
    points, centres = MinMaxScaler().fit_transform(X[:70]), model.centres_.matrix
    points, mean = points - points.mean(axis=0), Y[:70].mean(axis=0)

    def kernel(a, b):
        return np.exp(-cdist(a, b, "sqeuclidean") / model.unit_)

    def without(row):
        others = np.arange(70) != row
        basis = centres if n_components else points[others]
        design = kernel(points[others], basis)
        weights = np.linalg.solve(design.T @ design + 0.3 * kernel(basis, basis), design.T @ (Y[:70] - mean)[others])
        return mean + kernel(points[[row]], basis)[0] @ weights

    expected = squash(torch.tensor(np.array([without(row) for row in range(70)])))
    distances, rows = torch.cdist(seen[0], expected).min(1)
    assert distances.max() < 1e-5 and len(rows.unique()) == 50


def test_calibration_recovers_known_probabilities():
    rng = np.random.default_rng(0)
    scores = torch.tensor(rng.beta(1, [2, 5, 9, 30], (40_000, 4)))
    scores[:4000] = torch.tensor(rng.random((4000, 4)))  # so that every label has evidence over the whole range
    chances = (1.7 * scores.logit() + 0.4).sigmoid()
    truth = (torch.tensor(rng.random(scores.shape)) < chances).double()
    table = learn_calibration(scores, truth, truth.sum(0).numpy(), len(truth))
    assert (calibrated(scores, torch.tensor(table)) - chances).abs().max() < 0.03 < (scores - chances).abs().max()


@given(st.integers(0, 2**32), st.integers(1, 60), st.integers(1, 5), st.sampled_from([-3, 0, 3]))
def test_calibration_keeps_each_labels_order_whatever_the_evidence(seed, n_rows, n_labels, agreement):
    rng = np.random.default_rng(seed)
    truth = torch.tensor(rng.random((n_rows, n_labels)) < rng.random(n_labels)).double()
    scores = squash(0.5 + agreement * (truth - 0.5) + torch.tensor(rng.normal(size=truth.shape)))
    table = torch.tensor(learn_calibration(scores, truth, truth.sum(0).numpy(), n_rows))
    rising = calibrated(squash(torch.linspace(-3, 4, 200, dtype=torch.float64))[:, None].repeat(1, n_labels), table)
    assert (rising.diff(dim=0) > 0).all() and rising.min() > 0 and rising.max() < 1


@pytest.mark.parametrize(("copies", "options"), [(2, {}), (1, {"n_components": 200}), (1, {"n_components": 390})])
def test_calibration_is_not_misled_by_copies_or_centres(shared, copies, options):
    data = public(shared, "emotions")
    features, rows = data.X.to_numpy(), np.tile(np.arange(400), copies)
    model = MultiLabelKernelRidge(alpha=1e-3, random_state=0, **options)
    plain, found = (
        metrics.micro_f1(
            data.Y[400:], model.set_params(calibrate=on).fit(features[rows], data.Y[rows]).predict(features[400:])
        )
        for on in (False, True)
    )
    assert found > plain - 0.03


def test_calibration_keeps_a_clear_label_among_hundreds_of_noisy_ones():
    rng = np.random.default_rng(0)
    labels = rng.random((600, 500)) < 0.1
    features = np.column_stack([labels[:, 0], rng.normal(size=(600, 3))])
    model = MultiLabelKernelRidge(random_state=0).fit(features[:300], labels[:300])
    assert model.calibration_ is not None
    assert_array_equal(model.predict(features[300:])[:, 0], labels[300:, 0])


def test_calibration_helps_with_many_rare_labels(shared):
    data = public(shared, "corel5k")
    plain, better = (
        MultiLabelKernelRidge(calibrate=calibrate, random_state=0).fit(data.X[::3], data.Y[::3])
        for calibrate in (False, True)
    )
    before, after = (metrics.evaluate(data.Y[1::3], *m.predict_with_scores(data.X[1::3])) for m in (plain, better))
    assert after["ranking_loss"] < 0.95 * before["ranking_loss"] and after["micro_f1"] > before["micro_f1"]


@pytest.mark.parametrize("density", [1, 0.12])
def test_the_forest_is_statistically_scikit_learns_extra_trees(density):
    features = (_X - 0.5) * (np.random.default_rng(0).random(_X.shape) < density)
    ours = MultiLabelForest(600, max_features=4, random_state=0).fit(features[:400], Y)
    theirs = [
        ExtraTreesRegressor(600, max_features=4, random_state=seed).fit(features[:400], Y).predict(features[400:])
        for seed in (0, 1)
    ]
    assert abs(ours.predict_proba(features[400:]) - theirs[0]).mean() < 1.6 * abs(theirs[1] - theirs[0]).mean()
    distinct = features[:400].any(axis=1)
    assert_array_equal(ours.predict_proba(features[:400][distinct]), Y[distinct])


def test_the_blend_is_the_weighted_mean():
    ridge, forest = (
        model.fit(X, Y).predict_proba(NEW)
        for model in (MultiLabelKernelRidge(random_state=3), MultiLabelForest(20, scaling="rank", random_state=3))
    )
    assert_allclose(
        RidgeForestBlend(ridge_weight=0.6, n_estimators=20, random_state=3).fit(X, Y).predict_proba(NEW),
        0.6 * ridge + 0.4 * forest,
    )


def test_the_default_beats_the_papers_methods(shared):
    results = compare(
        public(shared, "emotions"), "default,clr,mlknn", metrics=["hamming_loss", "one_error", "ranking_loss"]
    )
    assert all(results.means(metric).loc["emotions"].idxmin() == "default" for metric in results.metrics)


@pytest.mark.parametrize("metric", [*BY_ROW, *BY_LABEL])
def test_no_single_labels_threshold_can_be_bettered(metric):
    true = torch.tensor(Y[:60, :3]).bool()
    scores = (0.3 * true + torch.tensor(X[:60, :3]) * torch.tensor([0.3, 0.7, 0.5])).round(decimals=2)
    tuner, sign = Tuner(true.numpy(), scores.numpy(), metric), 1 if metrics.greater_is_better(metric) else -1

    def merit(thresholds):
        return sign * float(metrics.evaluate(true, scores >= thresholds, metrics=metric)[metric])

    common = tuner.decision("global").thresholds[0]
    thresholds = tuner.by_label(common)
    assert merit(thresholds) >= merit(common) >= merit(0.5)
    for cut in [*scores[:, 2], 2]:  # the label that a sweep sets last
        assert merit(torch.tensor([*thresholds[:2], cut], dtype=torch.float64)) <= merit(thresholds) + 1e-9


def test_thresholds_come_from_held_out_scores():
    """A forest's scores for its own training rows are 0 and 1, from which any threshold looks perfect."""
    rng = np.random.default_rng(0)
    rare = rng.random(_Y.shape) < 0.05 + 0.25 * _Y
    plain = MultiLabelForest(50, random_state=0)
    tuned = TunedThreshold(plain, random_state=0).fit(X, rare[:400])
    assert tuned.thresholds_.max() < 0.4
    assert (
        metrics.micro_f1(rare[400:], tuned.predict(NEW))
        > metrics.micro_f1(rare[400:], plain.fit(X, rare[:400]).predict(NEW)) + 0.05
    )
    assert_array_equal(tuned.predict_proba(NEW), plain.predict_proba(NEW))


@pytest.mark.parametrize("inner", [BRkNN(40), RandomForestClassifier(30), OneVsRestClassifier(LinearSVC())])
def test_cardinality_and_top_k_around_any_estimator(inner):
    matched = TunedThreshold(inner, strategy="cardinality", random_state=0).fit(X, Y).predict(NEW)
    assert matched.sum(axis=1).mean() == pytest.approx(Y.sum(axis=1).mean(), abs=0.2)
    two = np.argsort(np.argsort(_X[:, :5])) < 2
    top = TunedThreshold(inner, strategy="top_k", random_state=0).fit(X, two[:400])
    assert top.k_ == 2 and (top.predict(NEW).sum(axis=1) == 2).all()

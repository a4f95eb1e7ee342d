"""The default method, its members and their geometry."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import mltorch as ml
from mltorch import AutoClassifier, metrics
from mltorch.core.labels import Labels
from mltorch.core.training import Training
from mltorch.core.tuning import Tuner
from mltorch.features.schema import Features, Schema
from mltorch.linear.kernel_ridge import Kernel, Problem, solve_exactly, solve_low_rank
from mltorch.methods.boosting import MultiLabelBoosting
from mltorch.methods.members import Shape, choose_members
from mltorch.methods.stacking import learn_weights
from mltorch.neighbours.points import Points
from mltorch.networks.layers import Network
from mltorch.runtime.algebra import Cholesky
from mltorch.runtime.devices import CPU
from mltorch.runtime.workers import Workers
from mltorch.trees.boosted.builder import Settings, fit_boosted
from tests.helpers import make, numeric_data

_X, _Y = numeric_data(1400, 12, 5)
X, Y, NEW, TRUTH = _X[:700], _Y[:700], _X[700:], _Y[700:]
MEMBERS = ["default", "blend", "ridge", "forest", "boosting", "mlp:hidden=[64]", "linear"]


def training(X, Y):
    schema, features = Schema.learn(X, "auto")
    return Training(features, schema, Labels.read(Y), None, CPU, 2)


def merit(spec, X, Y, new, truth=TRUTH, **options):
    return metrics.micro_pr_auc(truth, make(spec).fit(X, Y, **options).predict_proba(new))


@pytest.mark.parametrize("spec", MEMBERS[:3] + MEMBERS[4:])
def test_skew_and_outliers_cost_little(spec):
    odd = np.exp(25 * _X)
    odd[[3, 800], :] = 1e30
    assert merit(spec, odd[:700], Y, odd[700:]) > merit(spec, X, Y, NEW) - 0.03


def test_noise_columns_cost_the_default_little_and_range_scaling_much():
    noisy = np.hstack([_X, np.random.default_rng(0).random((1400, 300))])
    found, by_range = (merit(spec, noisy[:700], Y, noisy[700:]) for spec in ("default", "ridge:scaling=range"))
    assert found > merit("default", X, Y, NEW) - 0.02 and found > by_range + 0.05


def test_a_label_of_the_far_tail_is_found():
    rows = np.random.default_rng(0).lognormal(size=(12_000, 4))
    labels = np.column_stack([rows[:, 0] > np.quantile(rows[:, 0], 0.996), rows[:, 1] > 1])
    scores = make("default").fit(rows[:3000], labels[:3000]).predict_proba(rows[3000:])
    assert metrics.label_report(labels[3000:], scores > 0.5, scores)["pr_auc"].min() > 0.85  # from about 12 examples


def test_the_rank_geometry_follows_the_ranks_and_clips():
    skewed = np.exp(25 * X)
    own = training(skewed, Y)
    geometry, points = own.geometry("rank")
    assert min(np.corrcoef(points[:, j], rankdata(skewed[:, j]))[0, 1] for j in range(12)) > 0.999
    far = geometry.transform(own.schema.encode(np.array([[1e300] * 12, [-1e300] * 12]), ""))
    assert_allclose(far, [points.max(axis=0), points.min(axis=0)])


@pytest.mark.parametrize("sparse", [False, True])
def test_embeddings_and_tf_idf_keep_their_own_distances(sparse):
    rng = np.random.default_rng(0)
    rows = normalize(
        rng.lognormal(size=(200, 60)) * np.arange(1, 61) * (rng.random((200, 60)) < (0.08 if sparse else 1))
    )
    rows[:100, :3] = 0  # words that only new rows have
    rows = sp.csr_array(normalize(rows)) if sparse else normalize(rows)
    own = training(rows[:100], Y[:100])
    points, rows = own.geometry("mixed")[0].transform(own.schema.encode(rows, "")), rows.toarray() if sparse else rows
    found, expected = pdist(points.toarray() if sp.issparse(points) else points), pdist(rows)
    assert_allclose(found / found.mean(), expected / expected.mean(), atol=1e-5)


def test_thousands_of_categories_are_a_few_columns_that_tell_the_labels_and_do_not_leak():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 1000, 6000)
    frame = pd.DataFrame({"shop": pd.Categorical(shop), "noise": rng.random(6000)})
    labels = (rng.random((1000, 3)) < 0.4)[shop] ^ (rng.random((6000, 3)) < 0.05)
    assert training(frame, labels).geometry("mixed")[1].shape[1] < 40
    assert merit("default", frame[:4000], labels[:4000], frame[4000:], labels[4000:]) > 0.85
    useless = AutoClassifier(random_state=0).fit(frame[:2000], rng.random((2000, 3)) < 0.4)
    assert useless.held_out_["micro_pr_auc"] < 0.45


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_copies_and_many_features_do_not_flatter_the_held_out_estimate(jitter):
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(200, 300)).repeat(3, axis=0), (rng.random((200, 4)) < 0.3).repeat(3, axis=0)
    model = AutoClassifier(random_state=0).fit(rows + jitter * rng.normal(size=rows.shape), labels)
    assert model.held_out_["micro_pr_auc"] < 0.38
    assert abs(model.predict_proba(rng.normal(size=(100, 300))) - 0.3).mean() < 0.08


def test_the_estimate_and_the_probabilities_hold_on_new_rows():
    model = AutoClassifier(random_state=0).fit(X, Y)
    predictions, scores = model.predict_with_scores(NEW)
    assert model.held_out_["micro_f1"] == pytest.approx(metrics.micro_f1(TRUTH, predictions), abs=0.03)
    assert log_loss(TRUTH.ravel(), scores.ravel()) < min(
        log_loss(TRUTH.ravel(), scores.ravel() ** p) for p in (0.7, 1.4)
    )
    assert all(name in model.summary() for name in [*model.members_, "700 held-out rows"])


@pytest.mark.parametrize("n_centres", [None, 15])
def test_ridges_held_out_values_equal_leaving_each_weighted_group_out(n_centres):
    points, targets, weights = Points(X[:60]), Y[:60] - 0.3, np.linspace(0.2, 3, 60)
    judged, groups, kernel, workers = (
        np.arange(20, 32),
        np.array([0, 0, 0, 1, 2, 2, 3, 4, 4, 5, 6, 0]),
        Kernel("rbf", 1, 1),
        Workers(CPU, 2),
    )
    problem = Problem(points, lambda rows: targets[rows], weights, judged, groups)
    found = (
        solve_low_rank(problem, np.arange(15), kernel, 0.3, workers)
        if n_centres
        else solve_exactly(problem, kernel, 0.3, workers)
    )
    similar = np.exp(-np.square(X[:60, None] - X[:60]).sum(axis=2))
    for group in range(7):
        rest = np.delete(np.arange(60), judged[groups == group])
        basis = np.arange(15) if n_centres else rest
        design = similar[rest][:, basis]
        system = design.T * weights[rest] @ design + 0.3 * similar[basis][:, basis]
        solved = np.linalg.solve(system, design.T * weights[rest] @ targets[rest])
        assert_allclose(found.held_out[groups == group], similar[judged[groups == group]][:, basis] @ solved, atol=1e-5)


@pytest.mark.parametrize("n_components", [None, 600])
def test_float32_ridge_equals_float64(n_components, monkeypatch):
    model = make("ridge:kernel=exponential,gamma=1,alpha=0.1", n_components=n_components)
    found = model.fit(_X[:1200], _Y[:1200]).predict_proba(_X[1200:])
    assert model.weights_.dtype == np.float32
    monkeypatch.setattr("mltorch.runtime.algebra._LIGHT_CELLS", 1 << 30)
    assert_allclose(found, model.fit(_X[:1200], _Y[:1200]).predict_proba(_X[1200:]), atol=1e-3)
    assert model.weights_.dtype == np.float64


def test_the_banded_cholesky_solves():
    rng = np.random.default_rng(0)
    root, values = rng.normal(size=(700, 900)), rng.normal(size=(700, 300))
    factor = Cholesky(torch.tensor(np.tril(root @ root.T)), Workers(CPU, 2))
    assert_allclose(factor.solve(torch.tensor(values)), np.linalg.solve(root @ root.T, values), atol=1e-10)
    corner = factor.inverse_corner(300).numpy()
    assert_allclose(corner.T @ corner, np.linalg.inv(root @ root.T)[-300:, -300:], atol=1e-10)


def test_boosting_does_as_well_as_scikit_learns_on_many_labels():
    features, labels = numeric_data(2000, 12, 20)
    theirs = OneVsRestClassifier(HistGradientBoostingClassifier(max_iter=40, max_depth=4)).fit(
        features[:1000], labels[:1000]
    )
    expected = metrics.micro_pr_auc(labels[1000:], theirs.predict_proba(features[1000:]))
    assert merit("boosting", features[:1000], labels[:1000], features[1000:], labels[1000:]) > expected


def test_the_packed_trees_give_the_boosters_own_logits():
    features, labels = X[:300].astype(np.float32), sp.csc_array(Y[:300].astype(bool))
    fitted = fit_boosted(
        features,
        labels,
        None,
        np.ones(300),
        Y.mean(axis=0),
        [np.arange(200)],
        Settings(40, 0.2, 6, 0.2, 1),
        np.random.default_rng(0),
        1,
    )
    trees = fitted.predictor
    found = trees.mean_rows(trees.inputs(Features(features[:200], False), CPU, 1), slice(0, 1), trees.probabilities)[0]
    assert_allclose(found.numpy() + fitted.intercepts, fitted.held_out, atol=1e-4)
    assert len(trees.packed.child) < 60 * len(trees.packed.roots)


@pytest.mark.parametrize(("n_labels", "depth", "rounds"), [(2, 1, 1), (15, 6, 33), (16, 3, 20), (47, 10, 7)])
def test_boosted_trees_summed_in_lanes_equal_the_general_walk(n_labels, depth, rounds):
    features, labels = numeric_data(600, 12, n_labels)
    labels[:, 0] = 0
    model = MultiLabelBoosting(max_depth=depth, max_rounds=rounds, random_state=0).fit(features, labels)
    trees, points = model.predictor_, model.geometry_.transform(Features(features, False))
    whole, last = (trees.inputs(Features(own, False), CPU, 1) for own in (points, points[-3:]))
    assert_allclose(trees.boosted_mean(whole), trees.mean_of_all(whole), rtol=0, atol=1e-12)
    assert trees.boosted_mean(last).equal(trees.boosted_mean(whole)[-3:])


def test_the_networks_steps_are_autograds_with_adamw():
    rng = np.random.default_rng(0)
    start = [torch.tensor(rng.normal(size=size) / 3, requires_grad=True) for size in ((12, 8), 8, (8, 5), 5)]
    rows, labels, mask = torch.tensor(X), torch.tensor(Y).double(), torch.tensor(rng.random((700, 8)) < 0.8) * 1.25
    network = Network([[each.detach() for each in pair] for pair in (start[:2], start[2:])], "relu")
    optimizer = torch.optim.AdamW(start, lr=0.01, weight_decay=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        logits = ((rows @ start[0] + start[1]).relu() * mask) @ start[2] + start[3]
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum").backward()
        optimizer.step()
        values = network.forward(rows, lambda _: mask)
        network.backward(values, values.pop().sigmoid() - labels, 1.25)
        network.step(0.01, decay=0.1)
    assert_allclose(network.parameters, torch.cat([each.detach().flatten() for each in start]), atol=1e-6)


@pytest.mark.parametrize("C", [0.1, 3, 50])
@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_the_linear_optimum_is_scikit_learns(loss, C):
    rng = np.random.default_rng(0)
    rows = normalize(sp.random_array((400, 300), density=0.05, format="csr", rng=0))
    labels = (rows @ rng.normal(size=(300, 18)) + rng.normal(size=(400, 18)) / 2 > np.linspace(0, 1.5, 18)).astype(
        float
    )
    weights, unknown = rng.integers(1, 4, 400), rng.random(labels.shape) < 0.2
    model = ml.MultiLabelLinear(C, loss=loss, scaling=None, calibrate=False, tol=1e-6, max_passes=3000, random_state=0)
    model.fit(rows, np.where(unknown, np.nan, labels), weights)
    for label in (0, 9, 17):
        known = ~unknown[:, label]
        theirs = (
            LinearSVC(C=C, tol=1e-7, dual=False, fit_intercept=False)
            if loss != "logistic"
            else LogisticRegression(alpha=1 / C, solver="newton-cholesky", tol=1e-10, fit_intercept=False)
        )
        with_ones = np.column_stack([rows.toarray(), np.ones(400)])  # since the intercept is penalised too
        expected = theirs.fit(with_ones[known], labels[known, label], weights[known]).coef_[0]
        assert_allclose(
            np.append(model.coef_[label], model.intercept_[label]), expected, atol=0.005 * abs(expected).max()
        )


def test_stacking_finds_the_planted_weights():
    rng = np.random.default_rng(0)
    scores = rng.random((3, 20_000, 2))
    truth = rng.random((20_000, 2)) < 0.7 * scores[0] + 0.3 * scores[1]
    assert_allclose(
        learn_weights(scores, truth, np.ones(truth.shape), np.full(2, 0.5)).T, [[0.7, 0.3, 0]] * 2, atol=0.04
    )


@pytest.mark.parametrize("spec", [*MEMBERS, "ridge:tune=global"])
def test_unknown_labels_are_not_taken_for_0(spec):
    hidden = np.random.default_rng(0).random(Y.shape) < 0.6
    model = make(spec).fit(X, np.where(hidden, np.nan, Y))
    predictions, scores = model.predict_with_scores(NEW)
    assert scores.mean() == pytest.approx(Y.mean(), abs=0.04)
    assert metrics.micro_f1(TRUTH, predictions) > metrics.micro_f1(TRUTH, make(spec).fit(X, Y).predict(NEW)) - 0.08


@pytest.mark.parametrize("spec", [*MEMBERS, "ridge:tune=global"])
def test_heavy_rows_outvote_light_ones(spec):
    is_wrong = np.arange(700) % 2 == 0
    labels, weights = np.where(is_wrong[:, None], 1 - Y, Y), np.where(is_wrong, 0.01, 1)
    assert metrics.macro_roc_auc(TRUTH, make(spec).fit(X, labels, weights).predict_proba(NEW)) > 0.8
    assert metrics.macro_roc_auc(TRUTH, make(spec).fit(X, labels).predict_proba(NEW)) < 0.65


@pytest.mark.parametrize("spec", [*MEMBERS, "br:tune=global"])
def test_no_prediction_is_empty_if_no_training_row_is(spec):
    one_each = np.eye(8)[np.random.default_rng(0).integers(0, 8, 200)]
    assert make(spec).fit(X[:200], one_each).predict(NEW).any(axis=1).all()
    assert not make(spec).fit(X, Y).predict(NEW).any(axis=1).all()


def test_each_metric_gains_from_being_tuned_for():
    rare = _Y & (np.random.default_rng(0).random(_Y.shape) < [0.9, 0.6, 0.5, 0.4, 0.4])
    names = ["hamming_loss", "macro_f1"]
    found = [
        metrics.evaluate(rare[700:], make(f"default:tune_for={name}").fit(X, rare[:700]).predict(NEW), metrics=names)
        for name in names
    ]
    assert found[0]["hamming_loss"] < found[1]["hamming_loss"] and found[1]["macro_f1"] > found[0]["macro_f1"] + 0.05
    with pytest.raises(ValueError, match="no best threshold"):
        AutoClassifier(tune_for="micro_recall").fit(X, Y)


def test_a_rare_labels_threshold_stays_nearer_the_common_one():
    rng = np.random.default_rng(0)
    scores = rng.random((3000, 8)) * np.append([1] * 6, [0.1, 0.1])
    true = scores > np.append([0.5] * 6, [0.05, np.sort(scores[:, 7])[-3]])
    tuner = Tuner(true, scores, "macro_f1")
    common, own = tuner.decision("global").thresholds[0], tuner.decision("per_label").thresholds
    assert own[6] == pytest.approx(0.05, abs=0.005) and common - own[7] < 0.25 * (common - 0.1)


@pytest.mark.parametrize("rows", [2, 100, 10_000, 500_000])
@pytest.mark.parametrize(("width", "cells"), [(1, 1), (3000, 3000), (1_000_000, 20)])
@pytest.mark.parametrize("labels", [1, 2000])
def test_every_shape_has_a_member(rows, width, cells, labels):
    assert choose_members(Shape(rows, width, cells, labels))


@pytest.mark.parametrize(("name", "best_peer"), [("emotions-noisy", 0.7227), ("yeast-outliers", 0.7384)])
def test_the_default_beats_the_peers_on_untidy_tables(shared, name, best_peer):
    frame = pd.read_csv(shared / "applied" / "tables" / f"{name}.csv.gz")
    fold, labels = frame.pop("fold"), frame.filter(like="y_").filter(regex="^y_")
    features, scores = frame.drop(columns=labels.columns), np.empty(labels.shape)
    for own in (fold == at for at in range(3)):
        scores[own] = make("default").fit(features[~own], labels[~own]).predict_proba(features[own])
    assert metrics.micro_pr_auc(labels, scores) > best_peer


def test_a_seed_fixes_the_default_in_float32_too():
    assert_array_equal(*(make("default", n_jobs=jobs).fit(X, Y).weights_ for jobs in (1, 3)))

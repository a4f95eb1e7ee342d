"""Each method against a plain statement of its definition."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import multioutput
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV, SGDClassifier
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import mltorch as ml
from mltorch.core.banks import TreeBank
from mltorch.core.labels import Labels
from mltorch.methods import bpmll
from mltorch.methods.homer import balanced_kmeans
from mltorch.methods.pairwise import mutual_information
from mltorch.methods.powerset import draw_subsets
from mltorch.networks.layers import Network
from tests.helpers import TRANSFORMATIONS, make, mixed_data, numeric_data

X, Y = numeric_data(200, 8, 7)
NEW = numeric_data(260, 8, 7)[0][200:]


def positive(X_train, y, X_test):
    tree = ml.C45Classifier().fit(X_train, y)
    return tree.predict_proba(X_test)[:, tree.classes_ == 1].sum(axis=1)


def test_a_chain_in_any_order_equals_scikit_learns_and_keeps_ys_columns():
    order = [3, 0, 6, 2, 5, 1, 4]
    base = LogisticRegression(tol=1e-10, max_iter=1000)
    ours = ml.ClassifierChain(base, order=order, n_jobs=1).fit(X, Y)
    assert_allclose(
        ours.predict_proba(NEW), multioutput.ClassifierChain(base, order=order).fit(X, Y).predict_proba(NEW), atol=1e-5
    )
    with pytest.raises(ValueError, match="each of 0 to 6 once"):
        ml.ClassifierChain(order=[0, 0, 1, 2, 3, 4, 5]).fit(X, Y)


@pytest.mark.parametrize("base", [None, DecisionTreeClassifier(random_state=0), GaussianNB()])
def test_ecc_is_the_mean_of_its_chains(base):
    ensemble = ml.EnsembleClassifierChains(base, n_chains=4, bootstrap=False, random_state=0, n_jobs=1).fit(X, Y)
    chains = [
        ml.ClassifierChain(base, order=order, n_jobs=1).fit(X, Y).predict_proba(NEW) for order in ensemble.orders_
    ]
    assert len(np.unique(ensemble.orders_, axis=0)) == 4
    assert_allclose(ensemble.predict_proba(NEW), np.mean(chains, axis=0))


@pytest.mark.parametrize("settings", [{}, {"k": 4, "n_models": 3}, {"disjoint": True}, {"n_models": 1}])
def test_rakel_is_the_mean_vote_of_label_powersets(settings):
    model = ml.RAkEL(**settings, random_state=0).fit(X, Y)
    votes, voters = np.zeros((len(NEW), 7)), np.zeros(7)
    for subset in model.subsets_:
        subset = subset[subset >= 0]
        votes[:, subset] += ml.LabelPowerset().fit(X, Y[:, subset]).predict(NEW)
        voters[subset] += 1
    assert_allclose(model.predict_proba(NEW), votes / np.maximum(voters, 1))
    assert not model.disjoint or (voters == 1).all()


@given(st.integers(1, 12), st.integers(1, 5), st.integers(1, 40), st.integers(0, 99))
def test_rakels_subsets_are_distinct_and_cover_the_labels(n_labels, k, wanted, seed):
    k = min(k, n_labels)
    subsets = draw_subsets(n_labels, k, wanted, np.random.default_rng(seed))
    assert len({frozenset(each) for each in subsets if len(set(each)) == k}) == min(wanted, comb(n_labels, k))
    assert len(np.unique(subsets)) == min(n_labels, k * len(subsets))


def test_label_powerset_tells_many_labels_apart():
    labels = np.eye(70, dtype=int)[np.arange(280) % 70]
    position = (np.arange(280) % 70.0)[:, None]
    assert_array_equal(ml.LabelPowerset(DecisionTreeClassifier()).fit(position, labels).predict(position), labels)


def naive_votes(X, Y, new, order, selected, calibrated):
    votes = np.zeros((len(new), Y.shape[1]))
    if calibrated:
        votes += np.column_stack([positive(X, y, new) >= 0.5 for y in Y.T])
    virtual = Y.shape[1] - votes.sum(axis=1, keepdims=True)
    for i, j in combinations(order, 2):
        if (rows := Y[:, i] != Y[:, j]).any():
            seen = selected(i, j)
            wins = (
                positive(np.hstack([X, Y[:, seen]])[rows], Y[rows, i], np.hstack([new, (votes >= virtual)[:, seen]]))
                >= 0.5
            )
            votes[:, i] += wins
            votes[:, j] += ~wins
    return votes, virtual


def test_pairwise_ranking_counts_votes_and_skips_pairs_without_rows():
    labels = np.column_stack([Y[:, :4], Y[:, 1]])
    model = ml.PairwiseRanking(threshold=0.75).fit(X, labels)
    votes = naive_votes(X, labels, NEW, range(5), lambda i, j: [], calibrated=False)[0]
    assert (votes.sum(axis=1) == 9).all()
    assert_array_equal(model.predict_with_scores(NEW), (votes >= 3, votes / 4))


def dependent_labels(n_rows):
    """Label 0 is plain to see. The next two copy or negate it, which their own rows alone show only with noise."""
    rng = np.random.default_rng(0)
    features = rng.random((n_rows, 5))
    first = features[:, :3].sum(axis=1) > 1.5
    return features, np.column_stack(
        [rng.random(n_rows) < 0.5, first, first ^ (rng.random(n_rows) < 0.1), ~first ^ (rng.random(n_rows) < 0.1)]
    ).astype(int)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 0, 2, 1]])
def test_mcml_selects_earlier_labels_and_reads_their_predictions(order):
    features, labels = dependent_labels(900)
    train, new = slice(0, 600), features[600:]
    model = ml.MCML(order=order).fit(features[train], labels[train])
    dependent = [label for label in order if label]
    assert {pair: seen for pair, seen in model.selected_labels_.items() if seen} == {
        tuple(dependent[1:]): dependent[:1]
    }
    votes, virtual = naive_votes(
        features[train], labels[train], new, order, lambda i, j: model.selected_labels_[i, j], calibrated=True
    )
    assert_array_equal(model.predict_with_scores(new), (votes >= virtual, votes / 4))
    if order[1] == 1:
        assert (
            model.predict_proba(new)
            != ml.CalibratedLabelRanking().fit(features[train], labels[train]).predict_proba(new)
        ).any()


def test_mcml_with_no_label_selected_is_clr():
    model = ml.MCML(lam=1e6).fit(X, Y)
    assert not any(model.selected_labels_.values())
    assert_array_equal(model.predict_with_scores(NEW), ml.CalibratedLabelRanking().fit(X, Y).predict_with_scores(NEW))


def test_mutual_information_equals_scikit_learns():
    labels = np.column_stack([Y, np.zeros(len(Y), int), np.ones(len(Y), int)])
    expected = [[mutual_info_score(a, b) for b in labels.T] for a in labels.T]
    assert_allclose(mutual_information(torch.tensor(labels.T @ labels).double(), len(labels)), expected, atol=1e-12)


@pytest.mark.parametrize("node_method", ["lp", "br"])
@pytest.mark.parametrize("partition", ["kmeans", "random"])
def test_homer_multiplies_along_paths(partition, node_method):
    model = ml.HOMER(partition=partition, node_method=node_method, random_state=0).fit(X, Y)
    reached, scores = np.ones((2, len(NEW), 7))
    for level in model.paths_:
        for node in np.unique(level[level >= 0] // 3):
            groups = [level == step for step in range(3 * node, 3 * node + 3) if (level == step).any()]
            assert np.ptp([group.sum() for group in groups]) <= 1
            targets = np.column_stack([Y[:, group].any(axis=1) for group in groups])
            rows = targets.any(axis=1) | (node == 0)
            enters, chances = make(node_method).fit(X[rows], targets[rows]).predict_with_scores(NEW)
            for child, group in enumerate(groups):
                reached[:, group] *= enters[:, [child]]
                scores[:, group] *= chances[:, [child]]
    assert_allclose(model.predict_with_scores(NEW), (reached, scores))


def test_balanced_kmeans_groups_labels_that_occur_together():
    rng = np.random.default_rng(0)
    labels = Labels.read((rng.random((400, 2)) < 0.4)[:, np.arange(8) % 2] ^ (rng.random((400, 8)) < 0.03))
    for seed in range(5):
        groups = balanced_kmeans(labels, np.arange(8), 2, np.random.default_rng(seed))
        assert sorted(group.tolist() for group in groups) == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_bpmlls_loss_is_the_mean_over_pairs_and_its_thresholds_are_best():
    rng, relevant = np.random.default_rng(0), torch.tensor(Y).bool()
    relevant[0], relevant[1] = True, False
    weights = [torch.tensor(rng.normal(size=size), requires_grad=True) for size in ((X.shape[1], 5), 5, (5, 7), 7)]
    outputs = ((torch.tensor(X) @ weights[0] + weights[1]).tanh() @ weights[2] + weights[3]).tanh()
    sides = [
        [row[mask] if mask.any() else torch.zeros(1) for mask in (~own, own)]
        for row, own in zip(outputs, relevant, strict=True)
    ]
    expected = torch.stack([(low[:, None] - high).exp().mean() for low, high in sides]).mean()
    with torch.no_grad():
        network = Network([weights[:2], weights[2:]], "tanh")
        values = network.forward(torch.tensor(X))
        network.backward(values, bpmll.pairwise_slopes(values.pop(), *bpmll.pair_terms(relevant, torch.float64)))
    for ours, theirs in zip(sum(network.gradients, ()), torch.autograd.grad(expected, weights), strict=True):
        assert_allclose(ours, theirs, atol=1e-12)
    outputs = outputs.detach()
    wrong = ((outputs > bpmll.best_thresholds(outputs, relevant)[:, None]) != relevant).sum(1)
    assert_array_equal(
        wrong, torch.stack([((outputs > cut) != relevant).sum(1) for cut in [-2, *outputs.T[:, :, None]]]).amin(0)
    )


TREES = [
    DecisionTreeClassifier(min_samples_leaf=3, random_state=0),
    RandomForestClassifier(7, min_samples_leaf=3, random_state=0),
    ExtraTreesClassifier(7, max_depth=4, random_state=0, class_weight="balanced"),
]


@pytest.mark.parametrize("base", TREES)
@pytest.mark.parametrize("form", ["dense", "sparse", "missing"])
def test_packed_trees_give_exactly_their_own_probabilities(base, form):
    change = {
        "dense": np.array,
        "sparse": lambda a: sp.csr_matrix(a * (a > 0.5)),
        "missing": lambda a: np.where(a * 1e4 % 1 < 0.1, np.nan, a),
    }[form]
    train, new = change(X), change(np.vstack([NEW, X + 1e-9]))
    model = ml.BinaryRelevance(base).fit(train, Y)
    assert isinstance(model.bank_, TreeBank)
    assert_array_equal(
        model.predict_proba(new), np.column_stack([base.fit(train, y).predict_proba(new)[:, 1] for y in Y.T])
    )
    classes = np.repeat([0, 1, 2], [100, 60, 40])[np.argsort(np.argsort(X[:, 0] + X[:, 1]))]
    assert_allclose(
        ml.LabelPowerset(base).fit(train, np.eye(3)[classes]).predict_proba(new),
        base.fit(train, classes).predict_proba(new),
        atol=1e-13,
        rtol=0,
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("spec", TRANSFORMATIONS)
@pytest.mark.parametrize(
    "base",
    [LinearSVC(), NearestCentroid(), make_pipeline(StandardScaler(), KNeighborsClassifier(3)), "nb", "forest"],
    ids=str,
)
def test_any_classifier_is_a_base_learner(spec, base):
    features, labels = mixed_data(missing=base in ("nb", "forest"))
    model = make(spec, RandomForestClassifier(5) if base == "forest" else base, n_jobs=1).fit(features, labels)
    scores = model.predict_proba(features.assign(colour=features["colour"].cat.rename_categories({"red": "unseen"})))
    assert scores.min() >= 0 and scores.max() <= 1
    assert ml.metrics.macro_roc_auc(labels, scores) > 0.6


@pytest.mark.parametrize("spec", TRANSFORMATIONS)
def test_nan_is_passed_to_a_base_learner_that_takes_it(spec):
    hidden = np.arange(200) % 2 == 0
    features, labels = np.where(hidden, np.nan, 5.0)[:, None], np.column_stack([hidden, ~hidden])
    for base in (HistGradientBoostingClassifier(max_iter=10), DecisionTreeClassifier()):
        assert make(spec, base, n_jobs=1).fit(features, labels).score(features, labels) == 1


def test_margins_decide_as_the_base_learner_does_in_any_number_of_processes():
    base = SGDClassifier(random_state=0)
    assert_array_equal(
        ml.BinaryRelevance(base, n_jobs=1).fit(X, Y).predict(NEW),
        multioutput.MultiOutputClassifier(base).fit(X, Y).predict(NEW),
    )
    assert_array_equal(
        *(ml.BinaryRelevance(SGDClassifier(), random_state=1, n_jobs=n).fit(X, Y).predict_proba(NEW) for n in (1, 2))
    )


def test_weights_reach_the_base_learner_or_are_refused():
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    for base, name in (
        (ml.C45Classifier(), "sample_weight"),
        (make_pipeline(GaussianNB()), "gaussiannb__sample_weight"),
    ):
        scores = ml.BinaryRelevance(base, n_jobs=1).fit(X, Y, weights).predict_proba(NEW)
        assert_allclose(
            scores[:, 0],
            base.fit(X[weights > 0], Y[weights > 0, 0], **{name: weights[weights > 0]}).predict_proba(NEW)[:, 1],
        )
    with pytest.raises(ValueError, match="KNeighborsClassifier does not take it"):
        ml.BinaryRelevance(KNeighborsClassifier()).fit(X, Y, weights)


def test_a_base_learner_that_works_in_place_harms_nothing():
    new = NEW.copy()
    scores = [
        ml.BinaryRelevance(make_pipeline(StandardScaler(copy=copy), GaussianNB()), n_jobs=1)
        .fit(X, Y)
        .predict_proba(new)
        for copy in (True, False)
    ]
    assert_array_equal(*scores)
    assert_array_equal(new, NEW)


def test_a_base_learner_with_margins_may_have_an_array_parameter():
    base = RidgeClassifierCV(alphas=np.array([0.1, 1.0]))
    expected = multioutput.MultiOutputClassifier(base).fit(X, Y).predict(NEW)
    assert_array_equal(ml.BinaryRelevance(base, n_jobs=1).fit(X, Y).predict(NEW), expected)


def test_a_nested_estimators_settings_count():
    with pytest.raises(ValueError, match="cuda:9"):
        ml.TunedThreshold(ml.MLkNN(device="cuda:9")).fit(X, Y)
    inner = ml.BinaryRelevance(ml.C45Classifier(categorical_features=[1]))
    assert list(ml.TunedThreshold(inner).fit(X.round(1), Y).schema_.categories) == [1]


def test_grid_search_reaches_the_trees_parameters():
    search = GridSearchCV(ml.BinaryRelevance(ml.C45Classifier()), {"estimator__min_samples_leaf": [500, 2]}, cv=2).fit(
        X, Y
    )
    assert search.best_params_ == {"estimator__min_samples_leaf": 2}

"""Sparse labels from the file to the metric, top lists, and `LabelTree`."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from mltorch import LabelTree, compare, load_model, metrics, save_model
from mltorch.datasets import DataError, Dataset, DataWarning, load
from mltorch.linear.beam import WEIGHT_STEP
from mltorch.linear.dual_descent import Rows
from mltorch.linear.tree_builder import Settings, TreeBuilder
from mltorch.metrics.sets import BY_LABEL, BY_ROW
from tests.helpers import ALL, make, mixed_data


def catalogue(n_rows, n_labels, seed=0):
    """Titles with a word for each of their subjects, and one for the shelf that ten subjects share."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_labels // 10, size=(n_rows, 1)) * 10 + rng.integers(10, size=(n_rows, 2))
    titles = [f"shelf{a // 10} on w{a} and w{b} part {rng.integers(10**6)}" for a, b in labels]
    return pd.DataFrame({"title": titles, "subjects": [f"s{a};s{b}" for a, b in labels]})


def lists(seed, unknown=0.0):
    rng = np.random.default_rng(seed)
    scores, Y = rng.random((20, 9)), rng.random((20, 9)) < 0.3
    return np.where(rng.random(Y.shape) < unknown, np.nan, Y), scores, np.argsort(-scores)


@given(st.integers(0, 999), st.sampled_from([0, 0.3]))
@settings(max_examples=30)
def test_the_metrics_of_lists_are_those_of_the_whole_scores(seed, unknown):
    Y, scores, order = lists(seed, unknown)
    names = [*BY_ROW, *BY_LABEL, *(f"{kind}_at_{k}" for kind in ("precision", "recall", "ndcg") for k in (1, 3, 12))]
    found = metrics.evaluate_top(sp.csr_array(Y), order, np.take_along_axis(scores, order, 1) > 0.6, metrics=names)
    assert found == pytest.approx(metrics.evaluate(Y, scores > 0.6, scores, metrics=names))


def test_the_metrics_of_lists_are_napkinxcs():
    theirs = pytest.importorskip("napkinxc.metrics")
    Y, _, order = lists(0)
    true, top, weights = [np.flatnonzero(row).tolist() for row in Y], order[:, :5], metrics.inverse_propensities(Y)
    assert_allclose(weights, theirs.Jain_et_al_inverse_propensity(sp.csr_matrix(Y)), rtol=1e-6)
    for kind in ("precision", "recall", "ndcg"):
        for prefix, extra in (("", []), ("ps_", [weights])):
            expected = getattr(theirs, f"{prefix[:2]}{kind}_at_k")(true, top.tolist(), *extra, k=5)
            names = [f"{prefix}{kind}_at_{k}" for k in range(1, 6)]
            assert_allclose(
                list(metrics.evaluate_top(Y, top, metrics=names, weights=weights).values()), expected, rtol=1e-6
            )
    found = metrics.evaluate_top(Y, top)
    assert found["micro_f1"] == pytest.approx(theirs.micro_f1_measure(true, top.tolist()))
    assert found["macro_f1"] == pytest.approx(theirs.macro_f1_measure(true, top.tolist()))


@pytest.mark.parametrize(
    ("labels", "name", "message"),
    [
        ([[0, 0]], "micro_f1", "none twice"),
        ([[0, 4]], "micro_f1", "from 0 to 3"),
        ([[0, 1]], "precision_at_3", "lists of 3"),
        ([[0, 1]], "ps_precision_at_1", "inverse_propensities"),
        ([[0, 1]], "coverage", "no metric of top lists"),
    ],
)
def test_wrong_lists_are_named(labels, name, message):
    with pytest.raises(ValueError, match=message):
        metrics.evaluate_top([[1, 0, 1, 0]], labels, metrics=name)


@pytest.mark.parametrize("spec", ALL)
def test_predict_top_is_the_best_of_the_scores(spec):
    X, Y = mixed_data()
    model = make(spec).fit(X, Y)
    (labels, scores), whole = model.predict_top(X, 3), np.asarray(model.predict_proba(X))
    assert_array_equal(labels, np.argsort(-whole, kind="stable")[:, :3])
    assert_array_equal(scores, np.take_along_axis(whole, labels, 1))
    assert model.predict_top(X, 99)[0].shape == Y.shape


def sparse_problem():
    rng = np.random.default_rng(0)
    X = normalize(sp.random_array((500, 80), density=0.1, format="csr", rng=0))
    return X, X @ rng.normal(size=(80, 60)) > 1.5


def test_a_tree_is_balanced_and_keeps_alike_labels_together():
    shelf = np.arange(120) % 12
    X, Y = sp.csr_array(np.eye(12)[shelf] + 0.0), sp.csc_array(np.eye(120, dtype=bool))
    nodes = TreeBuilder(X, Y, None, np.ones(120), Settings(10, 1, 0.1)).cluster(np.random.default_rng(0))
    assert sorted(np.concatenate(nodes[0].children)) == list(range(120)) and {*map(len, nodes[0].children)} == {10}
    assert np.mean([np.bincount(shelf[child]).max() for child in nodes[0].children]) > 8


def test_a_nodes_model_is_a_linear_svm_on_the_rows_below_it(monkeypatch):
    monkeypatch.setattr("mltorch.linear.tree_builder._TOLERANCE", 1e-5)
    (X, Y), labels = sparse_problem(), np.arange(20)
    builder = TreeBuilder(X, sp.csc_array(Y), None, np.ones(500), Settings(20, 0.5, 0))
    node = builder.cluster(np.random.default_rng(0))[1]._replace(children=list(labels[:, None]))
    model, rows, found = builder.fit(node, False, 0), Y[:, labels].any(axis=1), np.zeros((81, 20))
    found[model.features.repeat(model.sizes), model.children] = model.weights * WEIGHT_STEP
    for label in (0, 19):
        theirs = LinearSVC(C=0.5, tol=1e-8).fit(X[rows].toarray(), Y[rows, label])
        assert_allclose(found[:, label], np.append(theirs.coef_, theirs.intercept_), atol=0.01)


@pytest.mark.parametrize("beam", [1, 3, 100])
def test_the_search_equals_a_naive_one(beam):
    X, Y = sparse_problem()
    trees = LabelTree(2, leaf_size=2, random_state=0).fit(X, Y).trees_
    owners = np.arange(len(trees.child_starts) - 1).repeat(np.diff(trees.feature_starts)).repeat(trees.sizes)
    weights = np.zeros((len(trees.child_starts), 81, 16))
    weights[owners, trees.features.repeat(trees.sizes), trees.children] = trees.weights * WEIGHT_STEP
    labels, scores = trees.search(Rows.of(X[:30]), beam, 60)
    for row, x in enumerate(np.column_stack([X[:30].toarray(), np.ones(30)])):
        expected = np.zeros(60)
        for root in trees.roots:
            level = [(1.0, root)]
            while level:
                children = [
                    (chance * np.exp(-(max(0, 1 - margin) ** 2)), target)
                    for chance, node in level
                    for margin, target in zip(
                        x @ weights[node],
                        trees.targets[trees.child_starts[node] : trees.child_starts[node + 1]],
                        strict=False,
                    )
                ]
                for chance, target in children:
                    expected[-1 - target if target < 0 else 0] += chance / 2 * (target < 0)
                level = sorted((each for each in children if each[1] >= 0), key=lambda each: (-each[0], each[1]))[:beam]
        assert sorted(labels[row]) == list(range(60)) and (np.diff(scores[row]) <= 0).all()
        assert_allclose(scores[row], expected[labels[row]], atol=1e-5)


def test_a_label_tree_does_not_take_unknown_labels_for_0():
    X, Y = sparse_problem()
    hidden = np.random.default_rng(0).random(Y.shape) < 0.6
    unknown, zero = (
        LabelTree(random_state=0).fit(X, np.where(hidden, fill, Y)).predict_proba(X) for fill in (np.nan, 0)
    )
    assert unknown[Y & hidden].mean() > 1.2 * zero[Y & hidden].mean()


def test_damaged_label_trees_are_refused_before_the_search_reads_them(tmp_path):
    model = LabelTree(leaf_size=5).fit(*sparse_problem())
    model.trees_.targets[3] = 10**9
    save_model(model, tmp_path / "m")
    with pytest.raises(ValueError, match="label trees are inconsistent"):
        load_model(tmp_path / "m")


def test_the_commands_never_make_rows_times_labels(run):
    frame = catalogue(40_000, 15_000)
    frame[:38_000].to_csv("train.csv", index=False)
    frame[38_000:].to_csv("test.csv", index=False)
    tracemalloc.start()
    described = run("info", "train.csv", "--tags", "subjects", "--plots", "plots")
    compared = run("compare", "train.csv", "--test", "test.csv", "--tags", "subjects", "--out", "study")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 38_000 * 15_000 and not described[0] and not compared[0] and "Precision@5" in compared[1]
    assert "the methods are default, and the metrics are precision_at_1" in compared[2]
    assert "label tree 100%" in run("train", "train.csv", "--tags", "subjects", "-o", "m.mltorch")[1]
    found = [line.strip('"').split(";") for line in run("predict", "m.mltorch", "test.csv")[1].splitlines()[1:]]
    model = load_model("m.mltorch")
    expected = [np.compress(row, model.label_names_).tolist() for row in model.predict(frame[38_000:38_200])]
    assert found[:200] == expected and metrics.micro_f1(frame["subjects"][38_000:38_200].str.split(";"), expected) > 0.7


def test_sparse_labels_describe_and_split_as_dense_ones_do(monkeypatch):
    frame = catalogue(300, 40).assign(subjects=lambda own: own["subjects"].mask(own.index < 3, "?"))
    options = {
        "cv": "stratified",
        "folds": 2,
        "metrics": ["precision_at_1", "ps_ndcg_at_3", "macro_f1"],
        "on_error": "raise",
    }
    dense = load(frame, tags="subjects")
    expected = compare(dense, "labeltree,br", **options)
    monkeypatch.setattr("mltorch.columns.label_columns.MAX_DENSE_CELLS", 100)
    monkeypatch.setattr("mltorch.evaluation.study.has_many_labels", lambda *_: True)
    data = load(frame, tags="subjects")
    assert sp.issparse(data.Y) and data.describe() == dense.describe()
    found = compare(data, "labeltree,br", **options)
    assert_allclose(found[options["metrics"]][:2], expected[options["metrics"]][:2])
    assert_allclose(found["macro_f1"], expected["macro_f1"])


def test_a_dense_result_that_cannot_fit_is_refused_at_once(monkeypatch):
    X, Y = sparse_problem()
    model = make("br").fit(X, Y)
    monkeypatch.setattr("mltorch.core.base.host_memory", lambda: 8 * Y.size)
    with pytest.raises(ValueError, match=r"500 rows and 60 labels .* Use predict_top"):
        model.predict_proba(X)


def test_min_count_drops_rare_tags_and_says_how_many():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 4), "tags": ["a;b", "a;c", "a;b", "d"]})
    with pytest.warns(DataWarning, match="2 of the 4 labels have fewer than 2 rows"):
        data = load(frame, tags="tags", min_count=2)
    assert (data.label_names, data.Y.tolist()) == (["a", "b"], [[1, 1], [1, 0], [1, 1], [0, 0]])
    with pytest.warns(DataWarning, match="not in the training set"):
        assert load(frame[:2], tags="tags", min_count=2, like=data).label_names == ["a", "b"]
    with pytest.raises(DataError, match="no label has 9 rows"):
        load(frame, tags="tags", min_count=9)


def test_a_libsvm_file_of_very_many_labels_stays_sparse(tmp_path):
    (tmp_path / "a.svm").write_text("900000,3 1:1\n" * 1000)
    data = load(tmp_path / "a.svm")
    assert isinstance(data, Dataset) and data.Y.shape == (1000, 900_000) and data.Y.nnz == 2000

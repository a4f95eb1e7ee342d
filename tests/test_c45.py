import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mltorch import MLC45, C45Classifier
from mltorch.datasets import Dataset, save_arff
from mltorch.features.schema import Schema
from mltorch.trees.c45 import builder
from mltorch.trees.c45.classifier import tree_settings
from tests.naive_c45 import NaiveC45

KINDS = ["smooth", "coarse", "close", "sparse", "flag", "nominal"]


def random_problem(seed, kinds, n_rows, n_classes, missing):
    """Training and test rows whose class depends, noisily, on every column."""
    rng, n = np.random.default_rng(seed), n_rows + 40
    makers = {
        "smooth": lambda: rng.normal(size=n),
        "coarse": lambda: rng.integers(-2, 5, n) * 0.5,
        "close": lambda: rng.integers(0, 60, n) * 7e-6 + rng.integers(0, 2, n),
        "sparse": lambda: rng.normal(size=n) * (rng.random(n) < 0.08),
        "flag": lambda: rng.random(n) < rng.choice([0.1, 0.5, 0.9]),
        "nominal": lambda: rng.integers(0, 5, n),
    }
    X = np.column_stack([makers[kind]() for kind in kinds]).astype(float)
    scores = np.sin(X * rng.normal(1, 1, len(kinds))) @ rng.normal(size=(len(kinds), n_classes)) + 0.4 * rng.normal(
        size=(n, n_classes)
    )
    X[rng.random(X.shape) < missing] = np.nan
    return X, scores - scores.mean(axis=0)


def as_frame(X, kinds):
    values = {"flag": [0, 1], "nominal": range(6)}
    return pd.DataFrame(
        {f"x{j}": pd.Categorical(X[:, j], values[kind]) if kind in values else X[:, j] for j, kind in enumerate(kinds)}
    )


def count_values(kinds):
    return [{"flag": 2, "nominal": 6}.get(kind, 0) for kind in kinds]


def nominal(kinds):
    return np.array(count_values(kinds)) > 0


problems = {
    "seed": st.integers(0, 10**6),
    "kinds": st.lists(st.sampled_from(KINDS), min_size=1, max_size=6),
    "n_rows": st.sampled_from([5, 19, 60, 130]),
    "missing": st.sampled_from([0, 0, 0.15]),
}


@settings(max_examples=250)
@given(
    **problems,
    n_classes=st.sampled_from([2, 2, 3, 6, 12]),
    weighted=st.booleans(),
    min_leaf=st.sampled_from([1, 2, 2, 3.5]),
    prune=st.booleans(),
)
def test_equals_the_naive_tree(seed, kinds, n_rows, missing, n_classes, weighted, min_leaf, prune):
    X, scores = random_problem(seed, kinds, n_rows, n_classes, missing)
    classes, y = np.unique(scores.argmax(axis=1)[:n_rows], return_inverse=True)
    weights = np.random.default_rng(seed).uniform(0.2, 3, n_rows) if weighted else None
    naive = NaiveC45(X[:n_rows], np.eye(len(classes))[y], count_values(kinds), weights, min_leaf=min_leaf, prune=prune)
    frame = as_frame(X, kinds)
    tree = C45Classifier(min_samples_leaf=min_leaf, prune=prune, categorical_features=nominal(kinds)).fit(
        frame[:n_rows], y, weights
    )
    assert_allclose(tree.predict_proba(frame), naive.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    ("seed", "kinds"), [(0, ["smooth", "close"]), (1, ["smooth", "coarse", "sparse"]), (2, ["flag"] * 30)]
)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_equals_the_naive_tree_on_nodes_large_enough_to_skip_blocks(seed, kinds, n_classes):
    X, scores = random_problem(seed, kinds, 700, n_classes, 0)
    naive = NaiveC45(X, np.eye(n_classes)[scores.argmax(axis=1)], count_values(kinds))
    assert_allclose(C45Classifier().fit(X, scores.argmax(axis=1)).predict_proba(X), naive.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("share", [0.4, 0.002])
def test_skipping_blocks_keeps_the_tie_rule_in_very_large_nodes(share):
    """Many neighbouring cuts are then within the tolerance. A weight that is not quite 1 selects the plain scan."""
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.permutation(60_000)[:, None].astype(float)
        y = rng.random(len(X)) < share + 0.1 * (X[:, 0] / len(X)) ** (1 if share > 0.1 else 9)
        fast = C45Classifier(prune=False).fit(X, y)
        plain = C45Classifier(prune=False).fit(X, y, sample_weight=np.where(X[:, 0] == 0, 1 + 1e-12, 1))
        assert_array_equal(fast.predictor_.packed.value, plain.predictor_.packed.value)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    n_values=st.sampled_from([2, 2, 4]),
    n_numeric=st.sampled_from([0, 0, 8]),
    n_classes=st.sampled_from([2, 5, 11]),
    weighted=st.booleans(),
)
def test_raising_in_long_chains_equals_sending_every_row_down_again(seed, n_values, n_numeric, n_classes, weighted):
    """Rare values and noisy classes raise many branches. A column of unknown values selects the plain way."""
    rng = np.random.default_rng(seed)
    coded = rng.integers(1, n_values, (900, 60)) * (rng.random((900, 60)) < 0.05)
    X = np.column_stack([coded, rng.random((900, n_numeric)), np.zeros(900)])
    y = (X @ rng.normal(size=(X.shape[1], n_classes)) + rng.gumbel(size=(900, n_classes))).argmax(axis=1)
    weights = rng.integers(1, 9, 900) / 4 if weighted else None
    tree = C45Classifier(categorical_features=list(range(60)))
    fast = tree.fit(X, y, weights).export_text(), tree.predict_proba(X)
    X[:, -1] = np.nan
    assert tree.fit(X, y, weights).export_text() == fast[0]
    assert_allclose(tree.predict_proba(X), fast[1], atol=1e-12)


@settings(max_examples=60)
@given(**problems)
def test_a_bootstrap_sample_equals_the_naive_tree(seed, kinds, n_rows, missing):
    X, scores = random_problem(seed, kinds, n_rows, 2, missing)
    y, rows = scores.argmax(axis=1), np.sort(np.random.default_rng(seed).choice(len(X) // 3, n_rows))
    schema, features = Schema.learn(as_frame(X, kinds), nominal(kinds))
    data = builder.TrainingSet(features, schema, None, 1)
    trees = builder.fit_trees(data, [builder.Subproblem(rows, y[rows])], tree_settings(C45Classifier()), binary=True)
    found = trees.positive(trees.inputs(features, torch.device("cpu"), 1), slice(0, 1))[0]
    assert_allclose(found, NaiveC45(X, np.eye(2)[y], count_values(kinds), rows=rows).predict_proba(X)[:, 1], atol=1e-6)


@settings(max_examples=80)
@given(**problems, n_labels=st.integers(1, 5))
def test_mlc45_equals_the_naive_tree(seed, kinds, n_rows, missing, n_labels):
    X, scores = random_problem(seed, kinds, n_rows, n_labels, missing)
    Y, frame = scores[:n_rows] > 0.2, as_frame(X, kinds)
    naive = NaiveC45(X[:n_rows], Y, count_values(kinds), multilabel=True)
    assert_allclose(
        MLC45(categorical_features=nominal(kinds)).fit(frame[:n_rows], Y).predict_proba(frame),
        naive.predict_proba(X),
        atol=1e-6,
    )


@settings(max_examples=60)
@given(**problems)
def test_sparse_input_gives_the_same_tree(seed, kinds, n_rows, missing):
    X, scores = random_problem(seed, kinds, n_rows, 3, missing)
    X[:, nominal(kinds)] -= seed % 2  # so that 0 is not always the first category
    dense, sparse = (
        C45Classifier(categorical_features=nominal(kinds)).fit(form(X[:n_rows]), scores.argmax(axis=1)[:n_rows])
        for form in (np.array, sp.csc_matrix)
    )
    assert dense.export_text() == sparse.export_text()
    assert_allclose(dense.predict_proba(X), sparse.predict_proba(sp.csr_matrix(X)), atol=1e-9)


def test_stacks_that_are_too_small_are_enlarged(monkeypatch):
    kinds = ["nominal", "smooth", "nominal", "smooth"]
    X, scores = random_problem(0, kinds, 400, 3, 0.3)
    expected = C45Classifier().fit(as_frame(X, kinds), scores.argmax(axis=1)).export_text()
    make = builder.make_workspace
    for stack, size in {"nodes": 8, "rows": 450, "lists": 5, "entries": 1500, "pool_counts": 4}.items():
        scales = []

        def cramped(columns, n_classes, labels, scale, stack=stack, size=size, scales=scales):
            scales.append(scale)
            work = make(columns, n_classes, labels, scale)
            return work._replace(**{stack: getattr(work, stack)[:size]}) if scale == 1 else work

        monkeypatch.setattr(builder, "make_workspace", cramped)
        assert C45Classifier().fit(as_frame(X, kinds), scores.argmax(axis=1)).export_text() == expected
        assert scales[:2] == [1, 4], stack


def test_prints_quinlans_golf_tree():
    golf = pd.DataFrame(
        {
            "outlook": pd.Categorical.from_codes(
                [0, 0, 1, 2, 2, 2, 1, 0, 0, 2, 0, 1, 1, 2], ["sunny", "overcast", "rainy"]
            ),
            "humidity": [85, 90, 86, 96, 80, 70, 65, 95, 70, 80, 70, 90, 75, 91],
            "windy": np.array([0, 1, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0, 1], bool),
        }
    )
    tree = C45Classifier().fit(golf, np.array(["no", "yes"])[[0, 0, 1, 1, 1, 0, 1, 0, 1, 1, 1, 1, 1, 0]])
    assert tree.export_text().splitlines() == [
        "outlook = sunny",
        "|   humidity <= 75: yes (2)",
        "|   humidity > 75: no (3)",
        "outlook = overcast: yes (4)",
        "outlook = rainy",
        "|   windy = 0: yes (3)",
        "|   windy = 1: no (2)",
    ]
    new = pd.DataFrame({"outlook": ["foggy", None, "RAINY"], "humidity": [70, 95, 70], "windy": [0, 0, 7]})
    assert_allclose(tree.predict_proba(new)[:, 1], [9 / 14, 9 / 14, 0])
    assert tree.n_leaves_ == 5


def test_splits_a_feature_on_a_tiny_scale():
    X = np.arange(40.0)[:, None] * 1e-9
    assert C45Classifier().fit(X, X[:, 0] > 2e-8).score(X, X[:, 0] > 2e-8) == 1


@pytest.mark.skipif(not shutil.which("weka"), reason="Weka is not installed.")
@pytest.mark.parametrize("seed", range(6))
def test_equals_weka_with_weights_and_unknown_values_on_a_file_that_we_wrote(seed, tmp_path):
    kinds = ["smooth", "nominal", "coarse", "flag", "sparse", "close"]
    X, scores = random_problem(seed, kinds, 300, 2, 0.15 * (seed % 3 > 0))
    frame, y = as_frame(X, kinds).rename(columns={"x0": "it's 100% {odd}"}), scores.argmax(axis=1)
    weights = np.random.default_rng(seed).uniform(0.1, 2, len(y)).round(2) if seed % 2 else None
    save_arff(Dataset(frame, y[:, None], weights=weights), file := tmp_path / "data.arff")
    arguments = ["-t", file, "-T", file, "-p", "0", "-distribution"]
    printed = subprocess.run(
        ["java", "-cp", "/usr/share/java/weka.jar", "weka.classifiers.trees.J48", *arguments],
        capture_output=True,
        text=True,
    )
    theirs = [
        float(line.split(",")[-1].strip("* ")) for line in printed.stdout.splitlines() if ":" in line and "," in line
    ]
    tree = C45Classifier(categorical_features=nominal(kinds)).fit(frame, y, weights)
    assert_allclose(tree.predict_proba(frame)[:, 1], theirs, atol=6e-4)


def test_values_closer_than_j48s_gap_are_not_parted_in_a_column_of_range_0_003():
    X = np.append(np.repeat([0, 5e-6], 10), 0.003)[:, None]
    y = np.append(np.repeat([0, 1], 10), 1)
    assert C45Classifier().fit(X, y).n_leaves_ == 1
    assert C45Classifier().fit(X / 10, y).n_leaves_ == 1 < C45Classifier().fit(X * 3, y).n_leaves_

"""Unknown labels in the metrics and splitters, and hierarchies from file to prediction."""

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from numpy.testing import assert_array_equal
from sklearn import metrics as sk

from mltorch import compare, load_model, metrics, save_model
from mltorch.datasets import DataError, Dataset, load, save_arff
from mltorch.evaluation import IterativeStratifiedKFold
from mltorch.metrics.evaluator import CURVES
from mltorch.metrics.sets import BY_LABEL
from tests.helpers import make, numeric_data


def cells(seed, shape=(30, 6)):
    rng = np.random.default_rng(seed)
    known = rng.random(shape) < 0.7
    known[0] = False
    return rng.random(shape) < 0.4, rng.random(shape) < 0.4, rng.random(shape).round(1), known


@given(st.integers(0, 999), st.sampled_from(["worst", "average", "mulan"]))
def test_a_rows_metrics_are_those_of_its_known_labels(seed, ties):
    Y, P, S, known = cells(seed, (8, 5))
    names = [name for name in metrics.ALL_METRICS if name not in (*BY_LABEL, *CURVES, "hamming_loss")]
    found = metrics.evaluate(np.where(known, Y, np.nan), P, S, ties=ties, metrics=names)
    rows = [
        metrics.evaluate(*(each[[row]][:, own] for each in (Y, P, S)), ties=ties, metrics=names)
        for row, own in enumerate(known)
        if own.any()
    ]
    assert found == pytest.approx({name: np.nanmean([row[name] for row in rows]) for name in names}, nan_ok=True)


@pytest.mark.parametrize("weights", [None, np.arange(30) % 4 + 1.0])
def test_the_other_metrics_are_scikit_learns_on_the_known_cells(weights):
    Y, P, S, known = cells(0)
    found = metrics.evaluate(np.where(known, Y, np.nan), P, S, sample_weight=weights)
    W = np.ones(Y.shape) * (1 if weights is None else weights[:, None])
    for name, theirs, output in (
        ("f1", sk.f1_score, P),
        ("roc_auc", sk.roc_auc_score, S),
        ("pr_auc", sk.average_precision_score, S),
    ):
        by_label = [theirs(Y[own, j], output[own, j], sample_weight=W[own, j]) for j, own in enumerate(known.T)]
        assert found[f"macro_{name}"] == pytest.approx(np.mean(by_label))
        assert found[f"micro_{name}"] == pytest.approx(theirs(Y[known], output[known], sample_weight=W[known]))
    assert found["hamming_loss"] == pytest.approx(sk.hamming_loss(Y[known], P[known], sample_weight=W[known]))


@pytest.mark.parametrize("marker", [-1, -100, 255])
def test_the_classes_take_ignore_index(marker):
    Y, _, S, known = cells(1)
    expected = metrics.evaluate(np.where(known, Y, np.nan), S >= 0.5, S)
    options = {"ignore_index": marker}
    for metric in (
        metrics.HammingLoss(**options),
        metrics.MacroF1(6, **options),
        metrics.NDCGAtK(3, **options),
        metrics.MacroROCAUC(**options),
    ):
        for batch in zip(torch.tensor(S).split(7), torch.tensor(np.where(known, Y, marker)).split(7), strict=True):
            metric.update(*batch)
        assert float(metric.compute()) == pytest.approx(expected[metric.key], abs=1e-10)
    with pytest.raises(ValueError, match="only 0 and 1"):
        metrics.HammingLoss()(torch.tensor(S), torch.tensor(np.where(known, Y, marker)))


def test_folds_share_out_the_unknown_labels_and_a_study_scores_them():
    X, Y = numeric_data(200)
    Y = np.where(np.random.default_rng(0).random(Y.shape) < 0.5, np.nan, Y)
    counts = [np.isnan(Y[test]).sum(axis=0) for _, test in IterativeStratifiedKFold(4).split(X, Y)]
    assert np.ptp(counts, axis=0).max() <= 1
    results = compare(Dataset(X, Y), "default,br", folds=2, metrics=["macro_roc_auc"], on_error="raise")
    assert results["macro_roc_auc"].min() > 0.55


def clus(folder, classes, cells):
    rows = "".join(f"{row},{cell}\n" for row, cell in enumerate(cells))
    path = folder / "genes.arff"
    path.write_text(f"@RELATION g\n@ATTRIBUTE x numeric\n@ATTRIBUTE class hierarchical {classes}\n@DATA\n{rows}")
    return path


def test_a_clus_tree_has_every_ancestor_as_a_label(tmp_path):
    data = load(clus(tmp_path, "01,01/01,01/01/03, 02/5,10", ["01/01/03@10", "02", "?", "02/5@01"]))
    assert data.label_names == ["01", "01/01", "01/01/03", "02", "02/5", "10"] and data.describe()["levels"] == 3
    assert_array_equal(data.Y, [[1, 1, 1, 0, 0, 1], [0, 0, 0, 1, 0, 0], [np.nan] * 6, [1, 0, 0, 1, 1, 0]])
    assert data.parents == {"01/01": ["01"], "01/01/03": ["01/01"], "02/5": ["02"]}


def test_a_clus_graph_goes_through_nested_xml_and_back(tmp_path):
    data = load(clus(tmp_path, "root/a,root/b,a/c,b/c,c/d", ["d", "a", "c"]))
    assert (data.label_names, data.Y.tolist()) == (list("abcd"), [[1, 1, 1, 1], [1, 0, 0, 0], [1, 1, 1, 0]])
    save_arff(data, tmp_path / "again.arff")
    assert load(tmp_path / "again.arff").parents == data.parents == {"c": ["a", "b"], "d": ["c"]}


@pytest.mark.parametrize(
    ("classes", "cell", "message"),
    [
        ("a,a/b", "a/c", "line 5: 'a/c' is not a class"),
        ("root/a,a/b,b/a", "a", "its own ancestor"),
        ("", "a", "must list"),
    ],
)
def test_a_broken_hierarchy_is_named(tmp_path, classes, cell, message):
    with pytest.raises(DataError, match=message):
        load(clus(tmp_path, classes, [cell]))


@pytest.mark.parametrize("tune_for", ["micro_f1", "macro_f1"])
def test_no_child_outscores_or_leaves_its_parents(tmp_path, tune_for, gpu):
    X, Y = numeric_data(400, 8, 6)
    data = Dataset(X, Y[:, ::-1], label_names=list("abcdef"), parents={"f": ["a", "b"], "e": "f", "d": ["c"]})
    labels = np.vstack([data.Y[:100], data.Y[100:200]])
    save_model(make("default", tune_for=tune_for).fit(X[:200], labels), tmp_path / "m")
    for device in ("cpu", gpu):
        for output in load_model(tmp_path / "m", device=device).predict_with_scores(X[200:]):
            assert (output[:, [5, 5, 4, 3]] <= output[:, [0, 1, 5, 2]]).all() and output.any()
    with pytest.raises(ValueError, match="'g', which is not a label"):
        Dataset(X, Y, label_names=list("abcdef"), parents={"a": ["g"]})


def test_the_default_reaches_the_published_figure_on_eisen(shared):
    train, valid, test = (
        load(shared / "applied" / "funcat" / f"eisen.{part}.arff.gz") for part in ("train", "valid", "test")
    )
    model = make("default").fit(np.vstack([train.X, valid.X]), np.vstack([train.Y, valid.Y]))
    assert model.hierarchy_ and metrics.micro_pr_auc(test.Y, model.predict_proba(test.X.to_numpy())) >= 0.306

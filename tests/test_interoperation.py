"""Frames, weights and estimators from other libraries."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sk
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier, ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain as TheirChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from mltorch import BinaryRelevance, C45Classifier, TunedThreshold, compare, cross_validate, metrics, predict_file
from mltorch.datasets import Dataset, load, make_synthetic, save_arff
from mltorch.evaluation import WekaKFold, export
from tests.helpers import ALL, make, mixed_data, numeric_data, public, saved


@pytest.mark.parametrize("names", [list("abcdef"), ["a", 1, "c", 2.5, "e", "f"], list(range(6)), [5, 3, 1, 0, 2, 4]])
def test_columns_are_matched_by_name_in_every_frame_library(names):
    X, Y = numeric_data()
    frame = pd.DataFrame(X, columns=names)
    model = BinaryRelevance().fit(frame, Y)
    expected, turned = model.predict_proba(X), frame.iloc[:, ::-1]
    as_text = turned.rename(columns=str)
    for new in (turned, pl.from_pandas(as_text), pa.Table.from_pandas(as_text), as_text.to_records(index=False)):
        assert_array_equal(model.predict_proba(new), expected)
    if "a" in names:
        assert_array_equal(model.predict_proba(turned.assign(extra=[{"not": "used"}] * 120)), expected)
        assert_array_equal(
            BinaryRelevance().fit(pl.from_pandas(as_text), Y).predict(frame),
            BinaryRelevance().fit(turned, Y).predict(turned),
        )
        with pytest.raises(ValueError, match="lacks 1 of the 6 columns that the model needs: 'c'"):
            model.predict(frame.rename(columns={"c": "z"}))


def test_one_index_in_two_orders_is_refused():
    X, Y = map(pd.DataFrame, numeric_data())
    turned = Y[::-1]
    for call in (
        lambda: BinaryRelevance().fit(X, turned),
        lambda: BinaryRelevance().fit(X, Y, sample_weight=turned[0] + 1),
        lambda: C45Classifier().fit(X, turned[0]),
        lambda: cross_validate(BinaryRelevance(), X, turned),
        lambda: metrics.micro_f1(Y, turned),
        lambda: BinaryRelevance().fit(X, Y).score(X, turned),
        lambda: metrics.scorer("micro_f1")(BinaryRelevance().fit(X, Y), X, turned),
    ):
        with pytest.raises(ValueError, match="same index in different orders"):
            call()
    assert_array_equal(BinaryRelevance().fit(X[::-1], turned).predict(X), BinaryRelevance().fit(X, Y).predict(X))


@pytest.mark.parametrize("spec", ALL)
def test_the_labels_may_be_named_y(spec):
    X, Y = numeric_data(40)
    assert_array_equal(make(spec).fit(X=X, y=Y).predict(X), make(spec).fit(X=X, Y=Y).predict(X))


@pytest.mark.parametrize("spec", ["br", "lp", "mlc45"])
def test_weights_with_a_mean_under_1_are_rescaled(spec):
    X, Y = numeric_data()
    weights = np.tile([0.5, 1.5, 0], 40)
    expected = make(spec).fit(X, Y, sample_weight=weights).predict_proba(X)
    assert_allclose(make(spec).fit(X, Y, sample_weight=weights / weights.sum()).predict_proba(X), expected)
    assert len(np.unique(expected)) > 4


def test_adaboost_boosts_the_tree():
    X, Y = numeric_data()
    first = AdaBoostClassifier(C45Classifier(), n_estimators=2).fit(X, Y[:, 0]).estimators_[0]
    assert first.export_text() == C45Classifier().fit(X, Y[:, 0]).export_text() and first.n_leaves_ > 1


def test_arff_weights_are_used_or_refused(run, tmp_path):
    data = make_synthetic(90)
    save_arff(data := replace(data, weights=np.tile([5.0, 1, 0], 30)), "w.arff")
    assert run("train", "w.arff", "--method", "br", "-o", "m")[0] == 0
    predict_file("m", "w.arff", "out.parquet", scores=True)
    assert_array_equal(
        pd.read_parquet("out.parquet"), BinaryRelevance().fit(data.X, data.Y, data.weights).predict_proba(data.X)
    )
    assert "row weights, but MLkNN does not take them" in run("train", "w.arff", "--method", "mlknn", "-o", "m")[0]
    results = compare("w.arff", "br,mlknn", folds=2)
    train, test = next(WekaKFold(2).split(data.X))
    model = BinaryRelevance().fit(data.X.iloc[train], data.Y[train], data.weights[train])
    expected = np.average((data.Y[test] != model.predict(data.X.iloc[test])).mean(axis=1), weights=data.weights[test])
    assert results["hamming_loss"][0] == pytest.approx(expected, rel=1e-12)
    assert results.failures()["method"].tolist() == ["mlknn"]


@pytest.mark.parametrize("threshold", [0.2, 0.8])
def test_a_base_learner_decides_by_its_own_rule(threshold):
    X, Y = numeric_data()
    base = FixedThresholdClassifier(LogisticRegression(), threshold=threshold)
    model = make("br", base, n_jobs=1).fit(X, Y)
    assert_array_equal(model.predict(X), model.predict_proba(X) >= threshold)
    chain = make("cc", base, n_jobs=1).fit(X, Y)
    theirs = TheirChain(base).fit(X, Y)
    assert_array_equal(chain.predict(X), theirs.predict(X))
    assert_allclose(chain.predict_proba(X), theirs.predict_proba(X))
    for spec in ("ecc:n_chains=3", "clr", "homer:node_method=br"):
        own, plain = (make(spec, each, n_jobs=1).fit(X, Y).predict(X).sum() for each in (base, LogisticRegression()))
        assert (own > plain) == (threshold < 0.5) and own != plain


def test_a_tree_that_tests_sets_of_categories_keeps_its_answers():
    X = np.random.default_rng(0).integers(6, size=(200, 2)).astype(float)
    Y = np.column_stack([np.isin(X[:, 0], [0, 3, 5]), np.isin(X[:, 1], [1, 4])]).astype(int)
    stump = DecisionTreeClassifier(max_depth=1, categorical_features=[0, 1])
    assert_array_equal(make("br", stump, n_jobs=1).fit(X, Y).predict(X), Y)


def test_scikit_learns_estimators_take_sparse_files_and_mixed_frames(shared):
    methods = {"et": ExtraTreesClassifier(5), "svm": OneVsRestClassifier(LinearSVC())}
    X, Y = mixed_data(missing=False)
    wide = sp.csr_array(numeric_data()[0])
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    datasets = [public(shared, "medical"), Dataset(X.assign(day=pd.Timestamp("2024-01-01")), Y), Dataset(wide, Y)]
    with pytest.warns(UserWarning):  # of labels that a fold lacks
        assert compare(datasets, methods, folds=2, on_error="raise")["hamming_loss"].max() < 0.35
    assert datasets[0].X.indices.dtype == np.int32


def test_a_pipeline_that_picks_columns_or_reads_text_gets_them(tmp_path):
    X, Y = mixed_data(missing=False)
    picker = make_column_transformer((StandardScaler(), ["a", "b"]), (OneHotEncoder(), ["colour"]))
    texts = [f"about {'oak ' * a}{'pine ' * b}number {i}" for i, (a, b) in enumerate(Y[:, :2])]
    for first, rows, labels in ((picker, X, Y), (TfidfVectorizer(), texts, Y[:, :2])):
        pipeline = make_pipeline(first, OneVsRestClassifier(LogisticRegression(alpha=0.1)))
        tuned = TunedThreshold(pipeline).fit(rows, labels)
        assert_allclose(tuned.predict_proba(rows), pipeline.fit(rows, labels).predict_proba(rows))
        predict_file(tuned, saved(tmp_path, X.assign(x0=texts)), out := io.StringIO(), scores=True)
        assert_allclose(pd.read_csv(io.StringIO(out.getvalue())), tuned.predict_proba(rows))
    for estimator in (pipeline, TunedThreshold(pipeline), BinaryRelevance()):
        assert cross_validate(estimator, texts, Y[:, :2], folds=3)["subset_accuracy"].min() > 0.9


@pytest.mark.parametrize("metric", ["micro_precision", "macro_precision", "example_precision", "micro_recall"])
def test_precision_or_recall_alone_has_no_best_threshold(metric):
    with pytest.raises(ValueError, match=f"{metric} alone has no best threshold"):
        TunedThreshold(BinaryRelevance(), metric=metric).fit(*numeric_data())


@pytest.mark.parametrize("ties", ["worst", "mulan"])
def test_a_whole_weight_is_a_repeated_row_in_every_metric(ties):
    X, Y = numeric_data(80, 4, 4)
    weights, S = np.random.default_rng(0).integers(0, 4, 80), X.round(1)
    repeated = metrics.evaluate(*(each.repeat(weights, axis=0) for each in (Y, S > 0.5, S)), ties=ties)
    assert metrics.evaluate(Y, S > 0.5, S, ties=ties, sample_weight=weights / 7) == pytest.approx(repeated)


@pytest.mark.parametrize("routed", [False, True])
def test_scorers_take_weights(routed):
    X, Y = numeric_data()
    weights = np.random.default_rng(0).random(120) + 0.7
    with sklearn.config_context(enable_metadata_routing=routed):
        model, theirs = BinaryRelevance(), sk.make_scorer(sk.f1_score, average="micro")
        if routed:
            model, theirs = model.set_fit_request(sample_weight=True), theirs.set_score_request(sample_weight=True)
        scoring = {"ours": metrics.scorer("micro_f1"), "theirs": theirs}
        found = GridSearchCV(model, {}, scoring=scoring, refit=False, cv=2).fit(X, Y, sample_weight=weights).cv_results_
    assert found["mean_test_ours"] == pytest.approx(found["mean_test_theirs"])


def test_joined_studies_are_exported(tmp_path):
    sets = {"one": make_synthetic(60), "two": make_synthetic(70)}
    studies = [
        compare(sets, "br", folds=2),
        compare({"one": sets["one"]}, "lp", folds=2),
        compare(sets, "br", folds=2, seed=2),
    ]
    for suffix in ("csv", "json", "md", "tex", "html"):
        for _ in range(2):  # an export replaces an earlier one
            export(pd.concat(studies), tmp_path / f"a.{suffix}", baseline="br", overwrite=suffix == "csv")
    mean = pd.concat(studies).query("dataset == 'two'")["hamming_loss"].mean()
    assert (
        f"| two | **{mean:.4f}" in (tmp_path / "a.md").read_text() and "Seed 1, 2" in (tmp_path / "a.html").read_text()
    )
    export(pd.read_csv(tmp_path / "a.csv"), tmp_path / "b.md", baseline="br")
    splits = "".join(f"- {name}: 2 folds, split at random, as in Weka\n" for name in sets)  # which CSV does not store
    assert (tmp_path / "b.md").read_text() + f"\nSplits:\n\n{splits}" == (tmp_path / "a.md").read_text()


def test_a_macro_mean_leaves_out_labels_that_are_neither_true_nor_predicted(shared):
    Y = public(shared, "medical").Y[:98]
    nothing, half = np.zeros_like(Y), Y * (np.arange(98) % 2)[:, None]
    used = np.flatnonzero(Y.any(axis=0))
    for name, theirs in (("f1", sk.f1_score), ("precision", sk.precision_score), ("recall", sk.recall_score)):
        ours = getattr(metrics, f"macro_{name}")
        assert (ours(Y, nothing), ours(Y, Y), ours(nothing, nothing)) == (0, 1, 1)
        assert ours(Y, half) == pytest.approx(theirs(Y, half, average="macro", labels=used, zero_division=0))
        assert ours(Y, half, zero_division=0) == pytest.approx(theirs(Y, half, average="macro", zero_division=0))
        assert ours(Y, nothing, zero_division=1) == pytest.approx(1 - len(used) / 45)


def test_load_takes_no_arrays():
    with pytest.raises(ValueError, match=r"For arrays use Dataset\(X, Y\)"):
        load(np.eye(3))

"""Searched parameters, a user's own metrics and estimators, one stratified split, and average ranks."""

import os

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score, hamming_loss, label_ranking_loss, make_scorer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from mltorch import MLkNN, ParameterSearch, compare, load_model, save_model
from mltorch.datasets import Dataset, make_synthetic
from mltorch.evaluation import IterativeStratifiedSplit, export, friedman_test, load_study, train_test_split
from mltorch.methods.specs import make_method, split_methods
from tests.helpers import make, mixed_data, numeric_data, run_cli

OWN_MODULE = """
from sklearn.neighbors import KNeighborsClassifier

def near():
    return KNeighborsClassifier(3)

def miss_cost(truth, predicted):
    return float(((truth == 1) & (predicted == 0)).mean())
"""


def test_a_search_equals_its_own_loop_and_sees_only_training_rows(monkeypatch, tmp_path):
    X, Y = numeric_data(200)
    seen, fit = [], MLkNN._fit
    monkeypatch.setattr(
        MLkNN, "_fit", lambda self, training: (seen.append(training.features.matrix[:, 0]), fit(self, training))
    )
    model = make("mlknn:k=1|10|90,search_for=hamming_loss").fit(X, Y)
    kept = [np.isin(X[:, 0], own) for own in seen[:9:3]]
    assert (sum(kept) == 2).all()
    losses = [
        np.mean([hamming_loss(Y[~own], MLkNN(k).fit(X[own], Y[own]).predict(X[~own])) for own in kept])
        for k in (1, 10, 90)
    ]
    np.testing.assert_allclose(model.mean_scores_, losses)
    best = (1, 10, 90)[np.argmin(losses)]
    assert model.best_params_ == {"k": best} and f"k={best}" in model.summary()
    save_model(model, tmp_path / "m.mltorch")
    np.testing.assert_array_equal(
        load_model(tmp_path / "m.mltorch").predict_proba(X), MLkNN(best).fit(X, Y).predict_proba(X)
    )
    seen.clear()
    compare(Dataset(X[:150], Y[:150]), "mlknn:k=3|5", test=Dataset(X[150:], Y[150:]), on_error="raise")
    assert len(seen) >= 7 and not np.isin(np.concatenate(seen), X[150:, 0]).any()


def test_lists_of_values_combine_with_other_parameters():
    assert split_methods("mlknn:k=5|10,smoothing=1|2,br") == ["mlknn:k=5|10,smoothing=1|2", "br"]
    model = make("rakel:k=2|3,base=c45|cart,n_models=4,tune=global").fit(*mixed_data())
    assert isinstance(search := model.estimator_, ParameterSearch) and len(search.mean_scores_) == 4
    assert search.estimator_.n_models == 4 and len(model.explain(mixed_data()[0][:9]))
    for spec, message in [
        ("mlknn:kk=1|2", "no parameter"),
        ("mlknn:search_for=micro_f1", "several values"),
        ("br:tune=global|top_k", "one value"),
        ("linear:encoder=a|b", "cannot be searched"),
        ("mlknn:k=1|2,search_for=f2", "Unknown metric"),
        ("os.getcwd", "not a scikit-learn estimator"),
        ("sklearn.multioutput.MultiOutputClassifier", "without arguments"),
    ]:
        with pytest.raises(ValueError, match=message):
            make_method(spec)


def test_own_metrics_equal_ours_and_are_run_again_when_they_change(tmp_path):
    def study(scale):
        own = {
            "my_f1": lambda truth, predicted: scale * f1_score(truth, predicted, average="micro"),
            "my_loss": label_ranking_loss,
            "a": "micro_f1",
            "b": "ranking_loss",
        }
        datasets = {f"set {seed}": make_synthetic(90, random_state=seed) for seed in range(2)}
        return compare(datasets, "br,mlknn", folds=2, metrics=own, out=tmp_path, on_error="raise")

    results = study(1)
    np.testing.assert_allclose(results[["my_f1", "my_loss"]], results[["micro_f1", "ranking_loss"]])
    ranks = [friedman_test(load_study(tmp_path), name).average_ranks.to_dict() for name in ("my_loss", "ranking_loss")]
    assert ranks[0] == ranks[1]
    np.testing.assert_allclose(study(2).my_f1, 2 * results.my_f1)
    for wrong in (
        [lambda a, b: 0],
        {"fold": hamming_loss},
        [hamming_loss, "hamming_loss"],
        {"s": make_scorer(f1_score)},
    ):
        with pytest.raises(ValueError, match="metric"):
            compare("synthetic", "br", metrics=wrong)


def test_the_command_imports_estimators_and_metrics_from_the_current_folder(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_MODULE)
    methods = "mine.near,sklearn.neighbors:KNeighborsClassifier:n_neighbors=3,mine:near:n_neighbors=3|200"
    options = "--metrics", "mine.miss_cost,micro_f1", "--test-size", 0.25, "--parallel-folds", 2, "--export", "out.csv"
    done = run_cli("compare", "synthetic", "--methods", methods, *options, cwd=tmp_path, env=_without_current_folder())
    assert done.returncode == 0, done.stderr
    results = pd.read_csv(tmp_path / "out.csv")
    assert (
        results.test_rows.tolist() == [150] * 3 and results.miss_cost.nunique() == 1 and 0 < results.miss_cost[0] < 0.3
    )
    assert "cannot be imported" in run_cli("compare", "synthetic", "--methods", "mine.near").stderr


def _without_current_folder():
    """As for the installed command, which unlike `python -m` does not look there by itself."""
    return os.environ | {"PYTHONSAFEPATH": "1"}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(100, 700), st.floats(0.05, 0.7))
def test_one_split_gives_every_label_its_share(seed, n_rows, share):
    Y = np.random.default_rng(seed).random((n_rows, 12)) < np.geomspace(0.01, 0.4, 12)
    train, test = next(IterativeStratifiedSplit(share, random_state=seed).split(Y, Y))
    assert sorted([*train, *test]) == list(range(n_rows)) and abs(len(test) - share * n_rows) <= 1
    assert (abs(Y[test].sum(axis=0) - share * Y.sum(axis=0)) <= 1.5).all()


def test_one_split_keeps_containers_groups_and_copies():
    X, Y = numeric_data(100)
    tags = [[f"t{j}" for j in np.flatnonzero(row)] for row in Y]
    X_train, X_test, tags_train, tags_test = train_test_split(pd.DataFrame(X), tags, test_size=0.3)
    assert (len(X_train), len(tags_train)) == (70, 70) and tags_test == [tags[row] for row in X_test.index]
    train, test, *_ = train_test_split(sp.csr_array(np.vstack([X, X])), np.vstack([Y, Y]))
    assert test.shape[0] == 40 and not np.isin(test.toarray()[:, 0], train.toarray()[:, 0]).any()
    train, test, *_ = train_test_split(pd.DataFrame(X), Y, groups=np.arange(100) // 10)
    assert len(test) == 20 and set(train.index // 10).isdisjoint(test.index // 10)
    results = compare(Dataset(np.vstack([X, X]), np.vstack([Y, Y])), "brknn:k=1", test_size=0.2, repeats=2)
    assert results.test_rows.tolist() == [40, 40] and (results.subset_accuracy < 0.9).all()


def test_tables_end_with_the_average_ranks(tmp_path):
    datasets = {f"set {seed}": make_synthetic(90, random_state=seed) for seed in range(3)}
    export(results := compare(datasets, "br,lp,mlknn", folds=2, metrics="hamming_loss"), tmp_path / "tables.tex")
    ranks = results.groupby(["dataset", "method"]).hamming_loss.mean().round(12).unstack().rank(axis=1).mean()
    cells = [rf"\textbf{{{rank:.2f}}}" if rank == ranks.min() else f"{rank:.2f}" for rank in ranks]
    assert f"\\midrule\nAverage rank & {' & '.join(cells)} \\\\\n\\bottomrule" in (tmp_path / "tables.tex").read_text()


def test_a_faulty_metric_is_named_and_a_text_pipeline_gets_its_texts():
    for metric, message in ((f1_score, "mine failed.*average"), (lambda Y, P: Y.mean(axis=0), "one number")):
        with pytest.raises(ValueError, match=message):
            compare("synthetic", "br", metrics={"mine": metric})
    pipeline = make_pipeline(TfidfVectorizer(), KNeighborsClassifier())
    assert compare("synthetic-text", [pipeline], folds=2, metrics="micro_f1", on_error="raise").micro_f1.min() > 0.7

"""Explaining, evaluating and tuning a fitted default; searching parameters; one split."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import metrics as theirs
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from benchmarks.applied import APPLIED
from benchmarks.harness import Rows, best_time, first_fold, versus
from mltorch import AutoClassifier, MLkNN, ParameterSearch, evaluate_model, metrics, tune_model
from mltorch.datasets import load
from mltorch.evaluation import IterativeStratifiedSplit

_RESAMPLES, _TIMED_RESAMPLES, _SHAP_ROWS = 500, 5, 20
_PEER_METRICS = {
    "micro_f1": lambda Y, P, S: theirs.f1_score(Y, P, average="micro"),
    "macro_f1": lambda Y, P, S: theirs.f1_score(Y, P, average="macro"),
    "hamming_loss": lambda Y, P, S: theirs.hamming_loss(Y, P),
    "micro_pr_auc": lambda Y, P, S: theirs.average_precision_score(Y, S, average="micro"),
}


def on_a_table(name: str) -> Rows:
    """The peers' bootstrap and SHAP are timed on a part of the work, and scaled up."""
    import shap

    split = first_fold(name)
    model, X, Y = AutoClassifier(random_state=0).fit(split.X, split.Y), split.X_test, split.Y_test
    rows = split.X[np.arange(1000) % split.X.shape[0]]
    dense, background = (each.toarray() if sp.issparse(each) else each for each in (rows[:_SHAP_ROWS], split.X[-4:]))
    explainer = shap.PermutationExplainer(lambda own: np.asarray(model.predict_proba(own)), background)
    peer = best_time(lambda: explainer(dense, max_evals=2 * X.shape[1] + 1, silent=True), 2)[0] * 1000 / _SHAP_ROWS
    model.explain(rows[:9])
    yield versus("Explaining 1,000 rows", split.name, best_time(lambda: model.explain(rows))[0], (peer, "SHAP"))

    def resample() -> None:
        for own in np.random.default_rng(0).integers(len(Y), size=(_TIMED_RESAMPLES, len(Y))):
            for metric in _PEER_METRICS.values():
                metric(Y[own], *(np.asarray(each)[own] for each in outputs))

    predicting, outputs = best_time(lambda: model.predict_with_scores(X))
    peer = predicting + best_time(resample)[0] * _RESAMPLES / _TIMED_RESAMPLES
    ours = best_time(lambda: evaluate_model(model, X, Y, metrics=list(_PEER_METRICS), details=False))[0]
    yield versus("Four metrics with intervals", split.name, ours, (peer, "scikit-learn's, resampled"))

    def curves() -> Any:
        return list(map(theirs.precision_recall_curve, Y.T, np.asarray(model.predict_proba(X)).T))

    ours = best_time(lambda: tune_model(model, X, Y, precision=0.8))[0]
    yield versus("Tuning for a precision", split.name, ours, (best_time(curves)[0], "scikit-learn's curves"))


def on_text(name: str) -> Rows:
    train = load(APPLIED / name / "train.csv.gz", tags="topics")
    model = AutoClassifier(random_state=0).fit(train.X, train.Y)
    seconds = best_time(lambda: model.explain(train.X[:1000]))[0]
    yield versus("Explaining 1,000 rows", name, seconds, (np.nan, "–"))


def in_studies(name: str) -> Rows:
    from iterstrat.ml_stratifiers import MultilabelStratifiedShuffleSplit

    split, grid = first_fold(name), {"k": [5, 10, 20]}
    X, Y = split.X, split.Y
    searches = ParameterSearch(MLkNN(), grid), GridSearchCV(MLkNN(), grid, scoring=metrics.scorer("micro_f1"), cv=3)
    ours, peer = (best_time(lambda each=each: clone(each).fit(X, Y))[0] for each in searches)
    yield versus("Searching three values of MLkNN's k", split.name, ours, (peer, "GridSearchCV of the same MLkNN"))
    splitters = IterativeStratifiedSplit(0.2), MultilabelStratifiedShuffleSplit(1, test_size=0.2)
    ours, peer = (best_time(lambda each=each: next(each.split(X, Y)))[0] for each in splitters)
    yield versus("One stratified split", split.name, ours, (peer, "iterative-stratification"))

"""Tagging text: accuracy on the test files, the linear solver beside LIBLINEAR, and `train` beside scikit-learn."""

import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter, sleep
from typing import Any
from unittest.mock import Mock

import numpy as np
import psutil
import scipy.sparse as sp
from joblib import parallel_config
from joblib.externals.loky import get_reusable_executor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from benchmarks.applied import APPLIED
from benchmarks.harness import CORES, Rows, best_time, for_sklearn, versus
from mltorch import AutoClassifier, MultiLabelLinear, load_model, metrics
from mltorch.datasets import Dataset, load
from mltorch.datasets.joining import join
from mltorch.features.schema import Schema
from mltorch.features.text import EVERYTHING

TAGS = {"reuters": "topics", "goemotions": "emotions"}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def _load(name: str) -> tuple[Dataset, Any, np.ndarray]:
    train = load(APPLIED / name / "train.csv.gz", tags=TAGS[name])
    both = join(train, load(APPLIED / name / "test.csv.gz", tags=TAGS[name], like=train))
    return train, both.X[len(train.Y) :], np.asarray(both.Y[len(train.Y) :])


def accuracy(name: str, n_rows: int | None, encoder: str | None) -> Rows:
    train, X, Y = _load(name)
    row = {"data": name + (f", {n_rows:,} rows" if n_rows else ""), "encoder": "MiniLM" if encoder else "–"}
    for metric in ("micro_f1", "macro_f1")[: 1 if encoder else 2]:
        model = AutoClassifier(tune_for=metric, encoder=encoder, random_state=0).fit(train.X[:n_rows], train.Y[:n_rows])
        found = metrics.evaluate(Y, np.asarray(model.predict(X)), metrics=["micro_f1", "macro_f1"])
        row[f"tuned for {metric}"] = "{:.3f} / {:.3f}".format(*found.values())
    yield row


def solver(name: str) -> Rows:
    """The default's features with C = 1. Each side takes the loosest tolerance that is within 0.1% of the optimum."""
    sys.modules["sparsekmeans"] = Mock()  # which only its trees use; see the Makefile
    from libmultilabel.linear import train_1vsrest

    train = _load(name)[0]
    X, Y = Schema.learn(train.X, "auto", EVERYTHING)[1].matrix, np.asarray(train.Y)
    theirs, tags = sp.csr_matrix(for_sklearn(X, dtype=np.float64)), sp.csr_matrix(Y)

    def ours(tol: float) -> np.ndarray:
        model = MultiLabelLinear(1, scaling=None, calibrate=False, tol=tol, random_state=0).fit(X, Y)
        return np.vstack([model.weights_, model.intercept_])

    def one_vs_rest(tol: float) -> np.ndarray:
        with parallel_config("loky"):  # LIBLINEAR's threads would share one random generator
            models = OneVsRestClassifier(LinearSVC(tol=tol, dual=True), n_jobs=CORES).fit(theirs, Y).estimators_
        return np.column_stack([np.append(model.coef_, model.intercept_) for model in models])

    def libmultilabel(tol: float) -> np.ndarray:
        return np.asarray(
            train_1vsrest(tags, theirs, options=f"-s 1 -B 1 -e {tol} -m {CORES} -q", verbose=False).weights
        )

    def objective(weights: np.ndarray) -> float:
        short = (1 - (2 * Y - 1) * (X @ weights[:-1] + weights[-1])).clip(0)
        return float(np.square(weights, dtype=np.float64).sum() / 2 + np.square(short).sum())

    best = objective(ours(1e-5))

    def seconds(fit: Any, tolerances: tuple[float, ...]) -> float:
        tol = next(tol for tol in tolerances if objective(fit(tol)) <= 1.001 * best)
        return best_time(lambda: fit(tol), 2)[0]

    peers = {"LinearSVC": one_vs_rest, "LibMultiLabel": libmultilabel}
    fastest = min((seconds(fit, (1, 0.3, 0.1, 0.03, 0.01)), peer) for peer, fit in peers.items())
    get_reusable_executor().shutdown()  # or this process would wait minutes for the idle workers
    yield versus("MultiLabelLinear, fit", name, seconds(ours, (0.03, 0.01, 0.003, 0.001, 3e-4)), fastest)


# The default's recipe from scikit-learn's parts: its features, C from three, and a threshold from four folds.
_RECIPE = r"""
import sys, joblib, numpy as np, pandas as pd, scipy.sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score, precision_recall_curve
from sklearn.model_selection import cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

frame = pd.read_csv(sys.argv[1], keep_default_na=False).drop(columns="id")
Y = frame.pop(sys.argv[2]).str.get_dummies(";").to_numpy()
words = dict(token_pattern=r"\w+|\S", ngram_range=(1, 2), max_features=400_000)
grams = dict(analyzer="char_wb", ngram_range=(3, 5), max_features=100_000)
parts = [(TfidfVectorizer(min_df=2, sublinear_tf=True, **own), name) for name in frame for own in (words, grams)]
encoder = make_column_transformer(*parts, n_jobs=-1)
X, half, common = sp.csr_array(encoder.fit_transform(frame)), len(Y) // 2, Y[:, Y.sum(axis=0).argsort()[-16:]]
svm = lambda C: OneVsRestClassifier(LinearSVC(C=C, tol=0.1, dual=True), n_jobs=-1)
merit = lambda C: average_precision_score(
    common[half:], svm(C).fit(X[:half], common[:half]).decision_function(X[half:]), average="micro")
C = max((0.03, 0.1, 0.3), key=merit)
precision, recall, cuts = precision_recall_curve(
    Y.ravel(), cross_val_predict(svm(C), X, Y, cv=4, method="decision_function").ravel())
joblib.dump((encoder, svm(C).fit(X, Y), cuts[np.nanargmax(precision * recall / (precision + recall))]), sys.argv[3])
"""


def _run(*arguments: Any) -> tuple[float, float]:
    """Seconds, and the main process's peak megabytes."""
    started, peak = perf_counter(), 0
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.status() != psutil.STATUS_ZOMBIE:
            peak = max(peak, process.memory_info().rss)
            sleep(0.01)
    assert process.returncode == 0
    return perf_counter() - started, peak / 1e6


def command(name: str) -> Rows:
    source = APPLIED / name / "train.csv.gz"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mltorch")
        ours, megabytes = _run("-m", "mltorch", "train", source, "--tags", TAGS[name], "-o", path)
        theirs = _run("-c", _RECIPE, source, TAGS[name], Path(folder, "peer"))[0]
        model, rows = load_model(path), _load(name)[1]
    one = np.median([best_time(lambda at=at: model.predict(rows[at : at + 1]), 1e-9)[0] for at in range(100)])
    work = f"`train` ({megabytes:.0f} MB; then {1000 * one:.1f} ms to tag a text)"
    yield versus(work, name, ours, (theirs, "The same from scikit-learn's parts"))

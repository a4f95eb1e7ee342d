"""Everything but the trees, each job beside its fastest peer. Every function yields rows for one table."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Collection
from functools import partial
from pathlib import Path
from timeit import repeat
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn import metrics as sk
from sklearn.neighbors import NearestNeighbors

from benchmarks.harness import (
    CORES,
    Rows,
    apart,
    best_time,
    fastest,
    first_fold,
    for_sklearn,
    peak_memory,
    resident_mb,
    select_datasets,
    versus,
)
from mltorch import MLkNN, metrics
from mltorch.datasets import Dataset, load, make_mediamill_shaped
from mltorch.methods.specs import make_method

MEDIAMILL_ROW_COUNT = 43_907
RANKING = ("ranking_loss", "one_error", "coverage", "average_precision")


def neighbours(name: str, device: str) -> Rows:
    """MLkNN's fit and prediction against the two searches alone, and against scikit-multilearn-ng."""
    import faiss
    from skmultilearn.adapt import MLkNN as TheirMLkNN

    split = first_fold(name)
    model = MLkNN(device=device, categorical_features=split.nominal)
    model.fit(split.X[:40], split.Y[:40]).predict(split.X[:1])
    ours = best_time(lambda: model.fit(split.X, split.Y).predict(split.X_test), 2)[0]
    forms = {"": (for_sklearn(split.X), for_sklearn(split.X_test))}
    if sp.issparse(split.X):
        forms[" (dense input)"] = tuple(part.toarray() for part in forms[""])

    def search(train: Any, test: Any) -> None:
        index = NearestNeighbors(n_neighbors=10, algorithm="brute", n_jobs=CORES).fit(train)
        index.kneighbors(return_distance=False), index.kneighbors(test, return_distance=False)

    peers = {f"scikit-learn's search{form}": lambda parts=parts: search(*parts) for form, parts in forms.items()}
    if name == "mediamill":
        train, test = forms[""]
        peers["faiss's search"] = lambda: (faiss.knn(train, train, 11), faiss.knn(test, train, 10))
    yield versus("MLkNN, fit + predict", split.name, ours, fastest(peers, 2))
    if name in ("yeast", "bibtex"):  # on larger data it takes many minutes
        train, test = (sp.csr_matrix(part) if sp.issparse(part) else part for part in forms[""])
        peer = {"scikit-multilearn-ng": lambda: TheirMLkNN(k=10, n_jobs=CORES).fit(train, split.Y).predict(test)}
        yield versus("MLkNN, fit + predict", split.name, ours, fastest(peer))


def _load_mediamill(min_row_count: int) -> Dataset:
    """Return the real mediamill, or generated data of its shape if that has fewer than `min_row_count` rows."""
    return load("mediamill") if min_row_count <= MEDIAMILL_ROW_COUNT else make_mediamill_shaped(min_row_count)


def _scored(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    Y = np.asarray(_load_mediamill(n_rows).Y[:n_rows])
    return Y, (0.3 * Y + 0.7 * np.random.default_rng(0).random(Y.shape)).round(3)


def scoring(device: str) -> Rows:
    from torchmetrics import classification as classes
    from torchmetrics.functional import classification as tm

    for n_rows in (MEDIAMILL_ROW_COUNT, 4391):
        Y, S = _scored(n_rows)
        y = torch.tensor(Y, device=device)
        s = torch.tensor(S, device=device)
        size = f"{n_rows:,} × 101"
        theirs = [
            (sk.label_ranking_loss, tm.multilabel_ranking_loss),
            (sk.coverage_error, tm.multilabel_coverage_error),
            (sk.label_ranking_average_precision_score, tm.multilabel_ranking_average_precision),
        ]
        peer = sum(
            fastest({"a": lambda a=a, Y=Y, S=S: a(Y, S), "b": lambda b=b, s=s, y=y: b(s, y, 101, validate_args=False)})[
                0
            ]
            for a, b in theirs
        )
        ours = best_time(lambda y=y, s=s: metrics.evaluate(y, None, s, metrics=RANKING))[0]
        yield versus(
            "Four ranking metrics", size, ours, (peer, "the faster of torchmetrics and scikit-learn on each of three")
        )
        for work, own, other in (
            ("Macro F1", metrics.MacroF1(101), classes.MultilabelF1Score(101)),
            ("Macro ROC AUC", metrics.MacroROCAUC(), classes.MultilabelAUROC(101)),
            ("Ranking loss", metrics.RankingLoss(), classes.MultilabelRankingLoss(101)),
        ):
            times = [best_time(lambda m=m, y=y, s=s: _accumulate(m.to(device), s, y))[0] for m in (own, other)]
            yield versus(f"{work} class, batches of 256", size, times[0], (times[1], "torchmetrics"))


def _accumulate(metric: Any, scores: torch.Tensor, Y: torch.Tensor) -> None:
    metric.reset()
    for batch in zip(scores.split(256), Y.split(256), strict=True):
        metric.update(*batch)
    metric.compute()


def splitting(datasets: Collection[str]) -> Rows:
    from iterstrat.ml_stratifiers import MultilabelStratifiedKFold

    from mltorch.evaluation import IterativeStratifiedKFold

    for name in select_datasets(("bibtex", "mediamill"), datasets):
        data, times, imbalance = load(name), [], []
        for splitter in (IterativeStratifiedKFold(), MultilabelStratifiedKFold(10, shuffle=True, random_state=1)):
            list(splitter.split(data.Y[:50], data.Y[:50]))
            seconds, folds = best_time(lambda splitter=splitter, Y=data.Y: list(splitter.split(Y, Y)))
            counts = np.array([data.Y[test].sum(axis=0) for _, test in folds])
            expected = np.outer([len(test) for _, test in folds], data.Y.mean(axis=0))
            times.append(seconds)
            imbalance.append(((counts - expected) ** 2 / expected).sum())
        work = f"Stratified folds (chi-squared {imbalance[0]:.1f} against {imbalance[1]:.1f})"
        yield versus(work, data.name, times[0], (times[1], "iterative-stratification"))


def _at_size(name: str, n_rows: int, of_rows: int, device: str) -> tuple[float, float]:
    """On the first rows of one dataset, so that both sizes pose the same problem."""
    if name == "metrics":
        Y, S = (part[:n_rows] for part in _scored(of_rows))
        work = partial(metrics.evaluate, Y, S >= 0.5, S, metrics=metrics.PAPER_METRICS)
    else:
        data, model = _load_mediamill(of_rows), make_method(name).set_params(device=device)
        X, Y = data.X[:n_rows], data.Y[:n_rows]
        model.fit(X[:40], Y[:40]).predict(X[:1])
        work = lambda: model.fit(X, Y).predict(X)  # noqa: E731
    with peak_memory(resident_mb()) as peak:
        return min(repeat(work, number=1, repeat=3)), peak()  # as many tries at either size


def scaling(device: str) -> Rows:
    """From a tenth of mediamill to all of it; for the quick ones, on generated data from there to ten times that."""
    cases = [(name, 4391, MEDIAMILL_ROW_COUNT) for name in ("br", "lp", "mlknn", "metrics")]
    cases += [(name, MEDIAMILL_ROW_COUNT, 10 * MEDIAMILL_ROW_COUNT) for name in ("lp", "metrics")]
    for name, small_count, large_count in cases:
        small, large = (apart(_at_size, name, n_rows, large_count, device) for n_rows in (small_count, large_count))
        yield {
            "work": name,
            "rows": f"{small_count:,} to {large_count:,}{' (generated)' * (large_count > MEDIAMILL_ROW_COUNT)}",
            "time": large[0] / small[0],
            "megabytes": f"{small[1]:.0f} to {large[1]:.0f}",
        }


def beside_a_busy_process(name: str, method: str) -> Rows:
    """How many times longer a fit and a prediction take while another process keeps one core busy."""
    split = first_fold(name)
    X, Y, model = split.X[:4000], split.Y[:4000], make_method(method).set_params(device="cpu")

    def seconds() -> float:  # a mean, since the best run is the one that the other process disturbed least
        times: list[float] = []
        while sum(times) < 1:
            times += repeat(lambda: model.fit(X, Y).predict(split.X_test), number=1, repeat=1)
        return float(np.mean(times))

    model.fit(X[:600], Y[:600, :8]).predict(X[:9])
    alone = seconds()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield {"method": method, "dataset": split.name, "factor": seconds() / alone}
        finally:
            busy.kill()


def start_up() -> Rows:
    script = """
import mltorch
for data in map(mltorch.datasets.load, ("enron", "medical", "emotions")):
    for method in (mltorch.BinaryRelevance(), mltorch.ClassifierChain(), mltorch.MLkNN(), mltorch.MultiLabelForest(2)):
        method.fit(data.X, data.Y).predict(data.X)
mltorch.LabelPowerset(categorical_features=[0]).fit(data.X, data.Y).predict_proba(data.X.mask(data.X > 0.5))
mltorch.AutoClassifier().fit(data.X, data.Y).predict(data.X)
texts = mltorch.datasets.load("synthetic-text")
for method in (mltorch.AutoClassifier(), mltorch.LabelTree()):
    method.fit(texts.X, texts.Y).predict(texts.X)
list(mltorch.evaluation.IterativeStratifiedKFold().split(data.X, data.Y))
"""
    with tempfile.TemporaryDirectory() as cache:
        run = partial(subprocess.run, [sys.executable, "-c", script], env=os.environ | {"NUMBA_CACHE_DIR": cache})
        cold, warm = (best_time(lambda: run(check=True, capture_output=True), 0.01)[0] for _ in range(2))
    yield {"work": "Compiling all kernels, once", "seconds": cold - warm}
    command = [Path(sys.executable).with_name("mltorch"), "--help"]
    yield {
        "work": "mltorch --help",
        "seconds": best_time(lambda: subprocess.run(command, check=True, capture_output=True))[0],
    }

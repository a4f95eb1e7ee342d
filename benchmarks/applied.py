"""The default method on data as users have it: untidy tables, hierarchies, and shapes that strain time or memory."""

import os
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from benchmarks.harness import Rows, peak_memory, resident_mb
from mltorch import AutoClassifier, metrics
from mltorch.datasets import load

APPLIED = Path(os.environ.get("MLTORCH_SHARED", Path(__file__).parents[2] / "shared")) / "applied"
C_HMCNN = {"cellcycle": 0.255, "derisi": 0.195, "eisen": 0.306}  # Giunchiglia and Lukasiewicz (2020)
SHAPES = {"dense": 400_000, "sparse": 20_000, "categories": 100_000}
_AREAS = ("micro_pr_auc", "macro_roc_auc")


def tables() -> Rows:
    """Pooled over each file's three folds, beside the best of the four peers' recorded figures on the same folds."""
    peers = pd.read_csv(APPLIED / "tables" / "peers.csv").query("not method.str.startswith('mltorch')")
    for name, theirs in peers.groupby("dataset"):
        frame = pd.read_csv(APPLIED / "tables" / f"{name}.csv.gz")
        fold, Y = frame.pop("fold"), frame.filter(regex="^y_")
        X, scores = frame.drop(columns=Y.columns), np.empty(Y.shape)
        for own in (fold == at for at in range(3)):
            scores[own] = AutoClassifier(random_state=0).fit(X[~own], Y[~own]).predict_proba(X[own])
        row = {"table": name}
        for metric, value in metrics.evaluate(Y, None, scores, metrics=_AREAS).items():
            best = theirs.loc[theirs[metric].idxmax()]
            row |= {metric: f"{value:.4f}", f"best peer's {metric}": f"{best[metric]:.4f} ({best['method']})"}
        yield row


def hierarchies() -> Rows:
    for name, published in C_HMCNN.items():
        train, valid, test = (
            load(APPLIED / "funcat" / f"{name}.{part}.arff.gz") for part in ("train", "valid", "test")
        )
        model = AutoClassifier(random_state=0).fit(pd.concat([train.X, valid.X]), np.vstack([train.Y, valid.Y]))
        found = metrics.micro_pr_auc(test.Y, model.predict_proba(test.X))
        yield {"dataset": name, "default": f"{found:.4f}", "published for C-HMCNN": f"{published:.3f}"}


def _generate(shape: str, n_rows: int) -> tuple[Any, np.ndarray]:
    """Ten labels that depend on the features."""
    rng = np.random.default_rng(0)
    if shape == "sparse":
        columns = (200_000 * rng.random((n_rows, 100)) ** 3).astype(np.int32)
        X = sp.csr_array((rng.random(columns.size), columns.ravel(), 100 * np.arange(n_rows + 1)), (n_rows, 200_000))
        X.sum_duplicates()
        signal = X @ (rng.normal(size=(200_000, 10)) * (np.arange(200_000) < 2000)[:, None])
    else:
        X = rng.normal(size=(n_rows, 100 if shape == "dense" else 10))
        signal = np.tanh(X[:, :10] @ rng.normal(size=(10, 20))) @ rng.normal(size=(20, 10))
    if shape == "categories":
        codes = rng.permutation(n_rows) % 50_000
        X = pd.DataFrame(X).add_prefix("x").assign(shop=pd.Categorical(codes))
        signal += 4 * rng.normal(size=(50_000, 10))[codes]
    return X, signal + 0.3 * signal.std() * rng.normal(size=signal.shape) > 0.8 * signal.std()


def at_scale(shape: str, factor: int) -> Rows:
    n_rows = SHAPES[shape] * factor
    X, Y = _generate(shape, n_rows + 5000)
    AutoClassifier().fit(X[:700], Y[:700])
    train, labels = X[:n_rows], Y[:n_rows]
    with peak_memory(0) as peak:
        before, started = resident_mb(), perf_counter()
        model = AutoClassifier(random_state=0).fit(train, labels)
        seconds = perf_counter() - started
        found = metrics.macro_roc_auc(Y[n_rows:], model.predict_proba(X[n_rows:]))
        yield {
            "data": f"{shape}, {n_rows:,} × {X.shape[1]:,}",
            "seconds": seconds,
            "MB before": round(before),
            "peak MB": round(peak()),
            "macro ROC AUC": f"{found:.3f}",
            "members": ", ".join(model.members_),
        }

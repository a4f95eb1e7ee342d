"""What all benchmarks share: inputs, the clock, peak memory and a fresh process for each case."""

import multiprocessing
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
import psutil
import scipy.sparse as sp
import torch

from mltorch.datasets import Dataset, load
from mltorch.evaluation import WekaKFold

CORES = joblib.cpu_count()
PAPER_DATASETS = ("emotions", "scene", "yeast", "medical", "genbase", "enron")
DATASETS = (*PAPER_DATASETS, "flags", "corel5k", "bibtex", "delicious", "mediamill")
NOTICEABLE = 0.05  # seconds. Work that both sides do in less is not reported.
Rows = Iterator[dict[str, Any]]
_PRELOAD = ["benchmarks.harness", "mltorch.methods.specs", "sklearn.ensemble", "sklearn.multioutput"]


class Split(NamedTuple):
    """The first of Weka's ten folds, as plain matrices: the best input form of every library here."""

    name: str
    X: Any
    Y: np.ndarray
    X_test: Any
    Y_test: np.ndarray
    nominal: Any  # for `categorical_features`


def select_datasets(names: Iterable[str], requested: Collection[str]) -> list[str]:
    """Return those of a benchmark's datasets that `--datasets` names, in the benchmark's order."""
    return [name for name in names if name in requested]


def as_matrix(data: Dataset) -> tuple[Any, Any]:
    """X with categories as codes, the commonest value of a two-valued one as 0, and sparse if it is mostly zeros."""
    if sp.issparse(data.X):
        return data.X, "auto"
    nominal = np.array([isinstance(kind, pd.CategoricalDtype) for kind in data.X.dtypes])
    columns = [
        column.cat.codes if coded else column for coded, (_, column) in zip(nominal, data.X.items(), strict=True)
    ]
    X = np.column_stack(columns).astype(np.float64)
    flipped = nominal & (X.max(axis=0) == 1) & (X.mean(axis=0) > 0.5)
    X[:, flipped] = 1 - X[:, flipped]
    return sp.csr_array(X) if np.count_nonzero(X) < 0.1 * X.size else X, nominal if nominal.any() else "auto"


def first_fold(name: str) -> Split:
    data = load(name)
    X, nominal = as_matrix(data)
    train, test = next(WekaKFold().split(X))
    return Split(data.name, X[train], np.asarray(data.Y[train]), X[test], np.asarray(data.Y[test]), nominal)


def for_sklearn(X: Any, layout: str = "csr", dtype: Any = np.float32) -> Any:
    """The type and layout that spare scikit-learn a conversion: columns to fit trees, rows otherwise."""
    if not sp.issparse(X):
        return np.asarray(X, dtype, order="F" if layout == "csc" else "C")
    X = X.asformat(layout).astype(dtype)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X


def best_time(work: Callable[[], Any], budget: float = 0.5) -> tuple[float, Any]:
    """The fastest of as many runs as start within the budget, and the last result. A short one runs twice."""
    times: list[float] = []
    while (sum(times) < budget and len(times) < 200) or (len(times) == 1 and times[0] < 2):
        result = None  # so that two results are never in memory together
        started = perf_counter()
        result = work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(perf_counter() - started)
    return min(times), result


def fastest(peers: dict[str, Callable[[], Any]], budget: float = 0.5) -> tuple[float, str]:
    return min((best_time(work, budget)[0], name) for name, work in peers.items())


def resident_mb() -> float:
    return psutil.Process().memory_info().rss / 1e6


@contextmanager
def peak_memory(baseline: float) -> Iterator[Callable[[], float]]:
    """Yields a function for the most resident megabytes above `baseline` so far, sampled every 10 ms."""
    peak, stop = [resident_mb()], threading.Event()

    def watch() -> None:
        while not stop.wait(0.01):
            peak[0] = max(peak[0], resident_mb())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda: max(peak[0], resident_mb()) - baseline
    finally:
        stop.set()


def apart(case: Callable[..., Any], *arguments: Any) -> Any:
    """Run a case in a process that has only the imports, so that none inherits another's memory or threads."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOAD)
    with ProcessPoolExecutor(1, context, torch.set_num_threads, (torch.get_num_threads(),)) as pool:
        return pool.submit(partial(case, *arguments)).result()


def collect(rows: Callable[..., Rows], *arguments: Any) -> list[dict[str, Any]]:
    found = list(rows(*arguments))
    print(*found, sep="\n", flush=True)
    return found


def versus(work: str, data: str, ours: float, peer: tuple[float, str]) -> dict[str, Any]:
    """A row of the comparison of one job."""
    return {"work": work, "input": data, "ours": ours, "peer": peer[1], "theirs": peer[0], "ratio": peer[0] / ours}

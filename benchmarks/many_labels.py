"""Tens of thousands of labels: `LabelTree` beside omikuji and napkinXC, the default from the raw file, and growth."""

import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.applied import APPLIED
from benchmarks.harness import CORES, Rows, for_sklearn, peak_memory, resident_mb
from mltorch import AutoClassifier, LabelTree, metrics, save_model
from mltorch.datasets import load
from mltorch.datasets.joining import join
from mltorch.runtime.threads import map_threads

_PRECISIONS = [f"precision_at_{k}" for k in (1, 3, 5)]
Fitted = tuple[Callable[[Any], Any], Callable[[Path], Any]]  # the top five labels of some rows, and saving


def _finna() -> tuple[Any, Any, Any, Any]:
    train = load(APPLIED / "finna" / "train.csv.gz", tags="subjects")
    both = join(train, load(APPLIED / "finna" / "test.csv.gz", tags="subjects", like=train))
    return train.X, train.Y, both.X[train.n_rows :], both.Y[train.n_rows :]


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = perf_counter()
    return work(), perf_counter() - started


def _ours(X: Any, Y: Any, folder: Path) -> Callable[[], Fitted]:
    LabelTree().fit(X[:3000], Y[:3000]).predict_top(X[:9])

    def fit() -> Fitted:
        model = LabelTree(random_state=0).fit(X, Y)
        return lambda rows: model.predict_top(rows, 5)[0], lambda path: save_model(model, path)

    return fit


def _omikuji(X: Any, Y: Any, folder: Path) -> Callable[[], Fitted]:
    """It learns only from a file, which is written beforehand. It predicts a row at a time, here on every core."""
    import omikuji

    filled, lines = np.flatnonzero(np.diff(X.indptr)), io.BytesIO()  # it refuses a row without features
    dump_svmlight_file(X[filled], for_sklearn(sp.csr_matrix(Y[filled])), lines, multilabel=True)
    (folder / "rows.txt").write_bytes(f"{len(filled)} {X.shape[1]} {Y.shape[1]}\n".encode() + lines.getvalue())

    def fit() -> Fitted:
        model = omikuji.Model.train_on_data(str(folder / "rows.txt"), n_threads=CORES)

        def top(rows: Any) -> Any:
            parts = (np.split(each, rows.indptr[1:-1]) for each in (rows.indices, rows.data))
            pairs = [list(zip(a.tolist(), b.tolist(), strict=True)) for a, b in zip(*parts, strict=True)]
            return map_threads(lambda own: [label for label, _ in model.predict(own, top_k=5)], pairs, CORES)

        return top, lambda path: model.save(str(path))

    return fit


def _napkin(X: Any, Y: Any, folder: Path) -> Callable[[], Fitted]:
    from napkinxc.models import PLT

    labels = sp.csr_matrix(for_sklearn(Y))

    def fit() -> Fitted:
        model = PLT(str(folder / "model"), threads=CORES)
        model.fit(X, labels)
        model.load()
        return lambda rows: model.predict(rows, top_k=5), lambda path: None  # it has saved itself there

    return fit


LEARNERS = {"LabelTree": _ours, "omikuji, 3 trees": _omikuji, "napkinXC, PLT": _napkin}


def on_tf_idf(name: str) -> Rows:
    texts, Y, new, truth = _finna()
    words = TfidfVectorizer(sublinear_tf=True, min_df=2, dtype=np.float32)
    X, X_new = words.fit_transform(texts["title"].fillna("")), words.transform(new["title"].fillna(""))
    with tempfile.TemporaryDirectory() as folder:
        (top, save), fit_seconds = _timed(LEARNERS[name](X, Y, Path(folder)))
        labels, seconds = _timed(lambda: top(X_new))
        save(path := Path(folder, "model"))
        size = sum(each.stat().st_size for each in [path, *path.rglob("*")] if each.is_file())
    yield _row(name, truth, labels) | {"fit (s)": fit_seconds, "predict (s)": seconds, "file (MB)": size / 1e6}


def _row(name: str, truth: Any, labels: Any) -> dict[str, Any]:
    found = metrics.evaluate_top(truth, labels, metrics=_PRECISIONS)
    return {"learner": name, "P@1 / P@3 / P@5": " / ".join(f"{value:.3f}" for value in found.values())}


def from_the_file(share: float) -> Rows:
    """The time includes reading both files. Memory is the whole process's, and in brackets that of the fit alone."""
    LabelTree().fit(np.eye(9), np.eye(9)).predict_top(np.eye(9))
    with peak_memory(0) as peak:
        (X, Y, new, truth), reading = _timed(_finna)
        rows, before = np.sort(np.random.default_rng(0).permutation(len(X))[: int(share * len(X))]), resident_mb()
        model, seconds = _timed(lambda: AutoClassifier(random_state=0).fit(X.iloc[rows], Y[rows]))
        row = _row(f"The default, {len(rows):,} rows", truth, model.predict_top(new)[0])
        yield row | {"read (s)": reading, "fit (s)": seconds, "peak MB": f"{peak():.0f} ({peak() - before:.0f})"}


def evaluate_eurlex() -> Rows:
    """The default on TF-IDF rows that are not of unit length."""
    LabelTree().fit(np.eye(9), np.eye(9)).predict_top(np.eye(9))
    with peak_memory(0) as peak:
        train, read_seconds = _timed(lambda: load(APPLIED / "eurlex4k" / "train.svm.gz"))
        both = join(train, load(APPLIED / "eurlex4k" / "test.svm.gz", like=train))
        X, Y = both.X[: train.n_rows], both.Y[: train.n_rows, : len(train.label_names)]
        model, fit_seconds = _timed(lambda: AutoClassifier(random_state=0).fit(X, Y))
        row = _row("The default, EURLex-4K", both.Y[train.n_rows :], model.predict_top(both.X[train.n_rows :])[0])
        yield row | {"read (s)": read_seconds, "fit (s)": fit_seconds, "peak MB": f"{peak():.0f}"}


def generated(n_labels: int = 500_000, n_rows: int = 1_000_000) -> Rows:
    """Each row has two labels, and three of each one's six words, among 200,000."""
    rng = np.random.default_rng(0)
    labels = rng.integers(n_labels // 10, size=(n_rows, 1)) * 10 + rng.integers(10, size=(n_rows, 2))
    words = np.hstack(
        [rng.integers(200_000, size=(n_labels // 10, 3)).repeat(10, axis=0), rng.integers(200_000, size=(n_labels, 3))]
    )
    columns = words[labels[:, :, None], rng.integers(6, size=(n_rows, 2, 3))].reshape(n_rows, -1)
    X, Y = (
        sp.csr_array((np.ones(own.size, bool), (np.arange(n_rows).repeat(own.shape[1]), own.ravel())), (n_rows, width))
        for own, width in ((columns, 200_000), (labels, n_labels))
    )
    with peak_memory(0) as peak:
        model, seconds = _timed(lambda: AutoClassifier(random_state=0).fit(X[10_000:], Y[10_000:]))
        row = _row(f"The default, {n_labels:,} generated labels", Y[:10_000], model.predict_top(X[:10_000])[0])
        yield row | {"fit (s)": seconds, "peak MB": f"{peak():.0f}"}

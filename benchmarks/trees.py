"""The transformation methods beside the same subproblems on scikit-learn's entropy tree.

The peer's time is that of its trees alone: it gets each subproblem's rows and columns ready-made, checks no input,
and is not charged for combining their answers.
"""

from itertools import islice
from math import ceil, comb
from typing import Any

import numpy as np
import scipy.sparse as sp
from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import (
    CORES,
    NOTICEABLE,
    Rows,
    Split,
    best_time,
    first_fold,
    for_sklearn,
    peak_memory,
    resident_mb,
)
from mltorch.core.banks import ask_all
from mltorch.core.engine import TransformationMethod
from mltorch.core.queries import Queries, fill
from mltorch.methods.specs import make_method
from mltorch.runtime.threads import map_threads

METHODS = ("br", "lp", "rakel", "cc", "ecc", "clr", "mcml", "homer")
# Where the peer would take minutes, both sides fit an even sample of about this many subproblems,
_SAMPLE = {"corel5k": 100, "bibtex": 24, "delicious": 24, "mediamill": 6}
_PAIR_SAMPLE = {"corel5k": 2000, "bibtex": 600, "delicious": 600, "mediamill": 24}
# or, for label powerset's single tree, this many rows.
_LP_ROWS = {"delicious": 4000, "mediamill": 4000}


def entropy_tree() -> DecisionTreeClassifier:
    return DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=0)


def _variant(model: Any, **methods: Any) -> Any:
    return type("Variant", (type(model),), methods)(**model.get_params(deep=False))


def _sampled(model: Any) -> Any:
    """The method on the subproblems in its `sample`. It predicts by asking those models, and combines nothing."""

    def fit_bank(self: Any, training: Any, subproblems: Any, **options: Any) -> None:
        type(model)._fit_bank(self, training, self.sample, **self.options)

    def predict(self: Any, X: Any) -> None:
        def ask(queries: Queries) -> list[Any]:
            bank = self.bank_
            ask_all(bank, bank.best_sets if bank.label_sets else bank.positive, bank.inputs(queries))
            return []

        queries = self._queries(X)
        fill([], ask, queries, self._cost(queries.features)._replace(bytes=TransformationMethod._bytes_per_row(self)))

    return _variant(model, _fit_bank=fit_bank, predict=predict)


def _subproblems(model: Any, split: Split, step: int) -> tuple[list[Any], dict[str, Any]]:
    """Every `step`th subproblem, and the engine's options for them."""
    found: list[Any] = []

    def collect(self: Any, training: Any, subproblems: Any, **options: Any) -> None:
        found.append(list(islice(subproblems, step // 2, None, step)))
        if encoder := options.get("powersets"):
            encoder.starts = [*encoder.starts[:-1][step // 2 :: step], encoder.starts[-1]]
        found.append(options)

    _variant(model, _fit_bank=collect).fit(split.X, split.Y)
    return found[0], found[1]


def _with_labels(X: Any, Y: np.ndarray, columns: Any, layout: str) -> Any:
    if columns is None or not len(columns):
        return X
    extra = Y[:, columns].astype(np.float32)
    return for_sklearn(sp.hstack([X, sp.csr_array(extra)]) if sp.issparse(X) else np.hstack([X, extra]), layout)


def _prepare(split: Split, tasks: list[Any]) -> list[tuple[Any, ...]]:
    """The arguments of each tree's `fit`. A bootstrap sample goes in as weights, which is faster than repeated rows."""
    by_row, by_column, prepared = for_sklearn(split.X), for_sklearn(split.X, "csc"), []
    for task in tasks:
        rows, first, repeats = np.unique(task.rows, return_index=True, return_counts=True)
        X = by_column if len(rows) == len(split.Y) else for_sklearn(by_row[rows], "csc")
        X = _with_labels(X, split.Y[rows], task.label_columns, "csc")
        prepared.append((X, task.target[first].astype(np.int64), repeats.astype(float) if repeats.max() > 1 else None))
    return prepared


def _fit_tree(arguments: tuple[Any, ...]) -> Any:
    return entropy_tree().fit(*arguments, check_input=False)


def _time_share(split: Split, tasks: list[Any]) -> float:
    prepared = _prepare(split, tasks)
    return best_time(lambda: list(map(_fit_tree, prepared)), 0.2)[0]


def _peer(split: Split, tasks: list[Any]) -> tuple[float, float]:
    """The fastest fit, and prediction of the training rows."""
    prepared = _prepare(split, tasks)
    fit, trees = best_time(lambda: map_threads(_fit_tree, prepared, CORES))
    if fit < 0.005 * len(tasks):  # such small trees hold the GIL for much of their time
        fit = min(fit, max(Parallel(CORES)(delayed(_time_share)(split, tasks[i::CORES]) for i in range(CORES))))
        get_reusable_executor().shutdown()
    X = for_sklearn(split.X)
    inputs = [_with_labels(X, split.Y, task.label_columns, "csr") for task in tasks]

    def ask(at: int) -> None:
        trees[at].predict_proba(inputs[at], check_input=False)

    return fit, min(best_time(lambda n=n: map_threads(ask, range(len(trees)), n), 0.1)[0] for n in (1, CORES))


def _our_times(model: Any, split: Split, X: Any) -> tuple[float, float]:
    return best_time(lambda: model.fit(split.X, split.Y))[0], best_time(lambda: model.predict(X), 0.1)[0]


def _step(name: str, split: Split) -> int:
    L = split.Y.shape[1]
    counts = {"br": L, "cc": L, "rakel": 2 * L, "ecc": 10 * L}
    pairs = dict.fromkeys(("clr", "mcml"), L + comb(L, 2))
    counts |= pairs
    wanted = (_PAIR_SAMPLE if name in pairs else _SAMPLE).get(split.name)
    return ceil(counts[name] / wanted) if wanted and name in counts else 1


def _model(name: str, split: Split, device: str) -> Any:
    model = make_method(name).set_params(device=device, categorical_features=split.nominal)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    type(model)(device=device).fit(split.X[:40], split.Y[:40, :3]).predict(split.X[:1])  # loads the kernels
    return model


def whole(name: str, data: str, device: str) -> Rows:
    """Any method's seconds to fit and to predict the test fold, and its megabytes."""
    baseline, split = resident_mb(), first_fold(data)
    model = _model(name, split, device)
    with peak_memory(baseline) as peak:
        fit, predict = _our_times(model, split, split.X_test)
        yield {"method": name, "dataset": split.name, "fit": fit, "predict": predict, "memory": peak()}


def beside_peer(name: str, data: str, device: str) -> Rows:
    split = first_fold(data)
    model, step = _model(name, split, device), _step(name, split)
    if name == "lp" and split.name in _LP_ROWS:
        split = split._replace(X=split.X[: _LP_ROWS[split.name]], Y=split.Y[: _LP_ROWS[split.name]])
    tasks, options = _subproblems(model, split, step)
    if step > 1:
        model = _sampled(model)
        # Like the peer, the sample pays for one copy of the label columns, and not for those of all ten chains.
        model.sample = [task._replace(lane=0) for task in tasks]
        model.options = options | {"n_lanes": min(1, options.get("n_lanes", 0))}
    times = zip(("fit", "predict"), _our_times(model, split, split.X), _peer(split, tasks), strict=True)
    ratios = {
        f"{work}_ratio": peer / own if max(own, peer) * step >= NOTICEABLE else np.nan for work, own, peer in times
    }
    yield {"method": name, "dataset": split.name} | ratios

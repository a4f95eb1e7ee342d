"""`cross_validate` and `compare`: methods × datasets × folds × metrics."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from typing import Any

import joblib
import numpy as np
import pandas as pd

from mltorch.columns.encoder_spec import make_encoder_spec
from mltorch.columns.frames import check_same_order, encoder_of, with_identifiers_noted
from mltorch.columns.limits import DataError, has_many_labels, warn_of
from mltorch.columns.table import IDENTIFIER, numbered
from mltorch.core.base import MultiLabelClassifier
from mltorch.datasets import Dataset, load
from mltorch.datasets.joining import join
from mltorch.evaluation import runners
from mltorch.evaluation.baseline import compute_study_baseline
from mltorch.evaluation.fingerprints import fingerprint
from mltorch.evaluation.folds import TIMES, Task
from mltorch.evaluation.own_metrics import name_metrics
from mltorch.evaluation.results import Results
from mltorch.evaluation.splitters import GivenSplit
from mltorch.evaluation.store import Store, task_key
from mltorch.evaluation.study_splits import SplitOptions, split_dataset
from mltorch.features.containers import from_tensor
from mltorch.features.embedding import embed_columns
from mltorch.methods.powerset import describe_unscored_labels
from mltorch.methods.specs import check_base, configure, make_method, split_methods
from mltorch.metrics.evaluator import PAPER_METRICS
from mltorch.metrics.lists import LIST_METRICS
from mltorch.metrics.ranking import TIES
from mltorch.metrics.sets import ZERO_DIVISIONS
from mltorch.output.files import PathLike
from mltorch.output.progress import progress as show_progress
from mltorch.runtime.checks import check_choice, check_integer
from mltorch.runtime.devices import read_device
from mltorch.runtime.threads import count_threads
from mltorch.runtime.versions import library_versions

DEFAULT_METHODS = ("default", "br", "lp", "cc", "mlknn")
MANY_LABEL_METHODS = ("default",)


def cross_validate(estimator: Any, X: Any, Y: Any = None, *, groups: Any = None, **options: Any) -> Results:
    """Cross-validate one estimator, by default on Weka's ten folds with the papers' nine metrics.

    X and Y are as in `fit`. Without Y, X is anything that `compare` takes as a dataset. The options are those of
    `compare`, but an error in a fold is raised.
    """
    check_same_order(X=X, groups=groups)
    data = _as_dataset(X) if Y is None else Dataset(from_tensor(X), from_tensor(Y))
    data = data if groups is None else replace(data, groups=np.asarray(from_tensor(groups)))
    return compare(data, [estimator], **{"on_error": "raise", **options})


def compare(
    datasets: Any,
    methods: Any = None,
    *,
    base: Any = None,
    encoder: Any = None,
    encoder_prefix: str | None = None,
    cv: Any = None,
    folds: int = 10,
    repeats: int = 1,
    test: Any = None,
    test_size: float | None = None,
    metrics: Any = None,
    ties: str = "worst",
    zero_division: int | None = None,
    seed: int = 1,
    device: str | None = None,
    n_jobs: int | None = None,
    parallel_folds: int = 1,
    scheduler: Any = None,
    out: PathLike | None = None,
    progress: bool = False,
    on_error: str = "record",
) -> Results:
    """Run every method on the same folds of every dataset.

    Parameters
    ----------
    datasets : Dataset, name or path, or a list or dict of them
    methods : list or dict
        Names as on the command line, such as "rakel:k=4" or "mlknn:k=5|10", or any scikit-learn multi-label
        estimators, or their import paths.
        The default is default, br, lp, cc and mlknn; with many thousands of labels, only the first.
    base : name or classifier, optional
        The base learner of the methods that are given by name. The default is C4.5.
    encoder : name or folder, optional
        A sentence-transformers model with which every method embeds the texts. That is done once, and not for each
        fold.
    encoder_prefix : str, optional
        Put before every text that `encoder` embeds. The e5 models expect "query: ".
    cv : {"weka", "shuffled", "stratified", "time"} or splitter, optional
        The default is stratified folds of whole groups if the dataset has groups, blocks of time if it has a time
        column, and otherwise Weka's folds. Duplicates stay together, except in the public datasets. "time" trains on
        earlier rows and tests on later ones.
    folds, repeats : int
    test : like `datasets`, optional
        A test set for each dataset, in place of cross-validation.
    test_size : float, optional
        Or the fraction of the rows that one split holds out: the latest if there is a time column, and otherwise a
        stratified sample.
    metrics, ties, zero_division
        As in `metrics.evaluate`. The default is the papers' nine; with many thousands of labels,
        `metrics.LIST_METRICS`. A metric of your own is a function of `(Y, predictions)`, `(Y, scores)` or all three,
        or its import path. It counts as better when lower if its name ends in loss, error or cost; a dict gives names.
    seed : int, default=1
        Of the folds, and of every estimator that has none of its own.
    device, n_jobs : optional
        Override those of the estimators.
    parallel_folds : int, default=1
        Processes that run folds at the same time, and share the cores.
    scheduler : str or dask.distributed.Client, optional
        Run the folds on a Dask cluster.
    out : path, optional
        A folder that stores each fold as it finishes. The same call then goes on where it stopped.
    progress : bool, default=False
        Show a progress bar in a terminal or notebook.
    on_error : {"record", "raise"}, default="record"
        "record" puts a method's error in the column `error`, and goes on with the others.

    Returns
    -------
    Results
        A DataFrame of per-fold values.
    """
    check_choice("ties", ties, TIES)
    check_choice("zero_division", zero_division, ZERO_DIVISIONS)
    check_choice("on_error", on_error, ("record", "raise"))
    check_integer("seed", seed, 0)
    count_threads(n_jobs)
    if device is not None and scheduler is None:
        read_device(device)
    encoder = make_encoder_spec(encoder, encoder_prefix)
    data = {name: _settle_identifiers(each).with_encoder(encoder) for name, each in _name_datasets(datasets).items()}
    many = {name: has_many_labels(*each.Y.shape) for name, each in data.items()}
    methods, metrics = _or_defaults(methods, metrics, [name for name in data if many[name]])
    names, own_metrics = name_metrics(metrics)
    estimators = {
        name: configure(each, seed=seed, device=device, n_jobs=n_jobs)
        for name, each in name_methods(methods, base).items()
    }
    if not (names and estimators and data):
        raise ValueError("A study needs at least one dataset, one method and one metric.")
    if test_size is not None and (test is not None or cv not in (None, "time", "stratified") or folds != 10):
        raise ValueError(
            "test_size is a split of its own, and goes with neither test nor folds, nor with a cv (--split) other than "
            "'time' and 'stratified'."
        )
    if test is not None:
        tests = _as_list(test)
        if len(tests) != len(data) or cv is not None or repeats != 1:
            raise ValueError("test needs one test set for each dataset, and goes with neither cv nor repeats.")
        cvs = [GivenSplit(each.n_rows) for each in data.values()]
        data = {
            name: _join_test_set(each, _as_dataset(other, each))
            for (name, each), other in zip(data.items(), tests, strict=True)
        }
    else:
        cvs = [cv] * len(data)
    splits, described = {}, {}
    for (name, each), own in zip(data.items(), cvs, strict=True):
        splits[name], split_settings = split_dataset(each, SplitOptions(own, folds, repeats, test_size, seed))
        described[name] = _describe_dataset(each) | split_settings
        coverage_notes = (describe_unscored_labels(method, each.Y.shape[1]) for method in estimators.values())
        described[name]["notes"] += list(dict.fromkeys(filter(None, coverage_notes)))
        warn_of(f"{name}: {note}" for note in described[name]["notes"])

    tasks = [
        Task(dataset, method, fold, estimator, train, tested, names, ties, zero_division, many[dataset], own_metrics)
        for dataset in data
        for fold, (train, tested) in enumerate(splits[dataset])
        for method, estimator in estimators.items()
    ]
    for name, each in data.items():
        once = [task for task in tasks if task.dataset == name and task.method == tasks[0].method]
        described[name]["baseline"] = compute_study_baseline(each, once)
    settings = {
        "datasets": described,
        "methods": {name: " ".join(repr(each).split()) for name, each in estimators.items()},
        "metrics": list(names),
        "ties": ties,
        "zero_division": zero_division,
        "seed": seed,
        "versions": library_versions(),
    }
    with nullcontext() if out is None else Store(out).claimed():
        ledger = _Ledger(tasks, settings, out)
        pending = [tasks[at] for at in ledger.pending]
        data = {name: _embed(each, [task for task in pending if task.dataset == name]) for name, each in data.items()}
        if scheduler is not None:
            outcomes = runners.run_on_cluster(pending, data, scheduler)
        elif check_integer("parallel_folds", parallel_folds, 1) > 1:
            outcomes = runners.run_in_processes(pending, data, parallel_folds)
        else:
            outcomes = runners.run_here(pending, data)
        return ledger.collect(outcomes, progress, on_error == "raise")


def _or_defaults(methods: Any, metrics: Any, with_many_labels: list[str]) -> tuple[Any, Any]:
    usual = (MANY_LABEL_METHODS, LIST_METRICS) if with_many_labels else (DEFAULT_METHODS, PAPER_METRICS)
    chosen = [
        f"the {kind} are {', '.join(own)}"
        for kind, own, given in zip(("methods", "metrics"), usual, (methods, metrics), strict=True)
        if given is None
    ]
    if with_many_labels and chosen:
        warn_of([f"{with_many_labels[0]} has too many labels to score them all, so {', and '.join(chosen)}."])
    return usual[0] if methods is None else methods, usual[1] if metrics is None else metrics


def _settle_identifiers(data: Dataset) -> Dataset:
    """On all the rows in their order, so that every fold leaves out the same columns."""
    if isinstance(data.X, pd.DataFrame):
        with suppress(DataError):  # columns that only the user's own estimator can read
            if names := [name for name, kind in data.kinds.items() if kind == IDENTIFIER]:
                return replace(data, X=with_identifiers_noted(data.X, names))
    return data


def _embed(data: Dataset, tasks: list[Task]) -> Dataset:
    """With the texts embedded once by each encoder that the data or a method names."""
    ours = {task.method: task.estimator for task in tasks if isinstance(task.estimator, MultiLabelClassifier)}
    named: dict[Any, Any] = {spec: estimator for estimator in ours.values() if (spec := estimator._get_encoder_spec())}
    named |= {name: next(iter(ours.values()), None) for name in [encoder_of(data.X)] if name and tasks}
    if not (columns := list(data.settled().arrays.values()) if named else []):
        return data
    return replace(
        data, embedded={name: embed_columns(name, columns, own and own._named_device()) for name, own in named.items()}
    )


def _join_test_set(train: Dataset, test: Dataset) -> Dataset:
    """Keep the groups and times of the training rows, which their fit needs. Those of the test rows are never used."""
    groups, time = (
        None if values is None else np.pad(values, (0, test.n_rows), "edge") for values in train.get_row_metadata()
    )
    return replace(join(train, test), groups=groups, time=time)


def _describe_dataset(data: Dataset) -> dict[str, Any]:
    """Return the dataset's entry in the study's settings."""
    shape = {"rows": data.n_rows, "features": len(data.feature_names), "labels": len(data.label_names)}
    return shape | {"sha256": data.checksum(), "weights": "" if data.weights is None else joblib.hash(data.weights)}


def load_study(folder: PathLike) -> Results:
    """The results in a study's folder, as far as it got."""
    store = Store(folder)
    index = store.read_index()
    return _tabulate(index["tasks"], [store.read(row["key"]) for row in index["tasks"]], index["settings"])


class _Ledger:
    """What is known of each task, kept in step with the study's folder if it has one."""

    def __init__(self, tasks: list[Task], settings: dict[str, Any], out: PathLike | None) -> None:
        self.settings, self.store = settings, None if out is None else Store(out)
        self.rows: list[dict[str, Any]] = [
            {
                "dataset": task.dataset,
                "method": task.method,
                "fold": task.fold,
                "train_rows": len(task.train),
                "test_rows": len(task.test),
            }
            for task in tasks
        ]
        self.values: list[dict[str, float]] = [{} for _ in tasks]
        if self.store:
            self.store.check_continues(settings)
            prints = {name: fingerprint(each) for name, each in {task.method: task.estimator for task in tasks}.items()}
            if tasks[0].own:
                prints = {name: each + fingerprint(dict(tasks[0].own)) for name, each in prints.items()}
            for row, task in zip(self.rows, tasks, strict=True):
                data = settings["datasets"][task.dataset]
                row["key"] = task_key(task, data["sha256"] + data["weights"], prints[task.method])
            self.store.write_index(settings, self.rows)
            self.values = [self.store.read(row["key"]) for row in self.rows]
        self.pending = [at for at, values in enumerate(self.values) if not _is_finished(values, settings)]

    def collect(self, outcomes: runners.Outcomes, show: bool, raises: bool) -> Results:
        with show_progress("Folds", len(self.rows), show) as update, closing(outcomes):
            for done, (place, outcome) in enumerate(outcomes, len(self.rows) - len(self.pending) + 1):
                self._record(at := self.pending[place], outcome, raises)
                update(done, self.rows[at]["dataset"])
        return _tabulate(self.rows, self.values, self.settings)

    def _record(self, at: int, outcome: dict[str, float] | Exception, raises: bool) -> None:
        if not isinstance(outcome, Exception):
            self.values[at] = self.values[at] | outcome
            if self.store:
                self.store.write(self.rows[at]["key"], self.values[at])
        elif raises:
            raise outcome
        else:
            self.rows[at]["error"] = f"{type(outcome).__name__}: {outcome}"
            if self.store:
                self.store.write_index(self.settings, self.rows)


def _is_finished(values: dict[str, float], settings: dict[str, Any]) -> bool:
    return all(name in values for name in (*settings["metrics"], *TIMES))


def _tabulate(rows: list[dict[str, Any]], values: list[dict[str, float]], settings: dict[str, Any]) -> Results:
    records = [
        {name: value for name, value in row.items() if name not in ("key", "error")}
        | {name: own.get(name, np.nan) for name in (*settings["metrics"], *TIMES)}
        | {"error": "" if _is_finished(own, settings) else row.get("error", "not run yet")}
        for row, own in zip(rows, values, strict=True)
    ]
    datasets, methods = list(settings["datasets"]), list(settings["methods"])
    records.sort(key=lambda record: (datasets.index(record["dataset"]), methods.index(record["method"])))
    results = Results(records)
    results.settings = settings
    return results


def _as_list(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        return list(given.values())
    return list(given) if isinstance(given, list | tuple) else [given]


def _as_dataset(given: Any, like: Dataset | None = None) -> Dataset:
    if isinstance(given, str | os.PathLike):
        try:
            return load(given, like=like)
        except DataError as error:
            advice = " Those are options of mltorch.datasets.load, whose result compare takes." * (
                "= (--" in str(error)
            )
            raise DataError(f"{error}{advice}") from None
    if not isinstance(given, Dataset):
        raise ValueError(f"A dataset must be a name, a path or a Dataset(X, Y), got {type(given).__name__}.")
    return given


def _name_datasets(given: Any) -> dict[str, Dataset]:
    datasets = [_as_dataset(each) for each in _as_list(given)]
    return _by_name(given if isinstance(given, Mapping) else [each.name for each in datasets], datasets)


def name_methods(given: Any, base: Any) -> dict[str, Any]:
    """The estimators that `compare` makes of its `methods`, by name."""
    specs = split_methods(given) if isinstance(given, str) else _as_list(given)
    names = (
        given
        if isinstance(given, Mapping)
        else [each if isinstance(each, str) else type(each).__name__ for each in specs]
    )
    methods = [make_method(each, base) if isinstance(each, str) else each for each in specs]
    check_base(base, [method for method, spec in zip(methods, specs, strict=True) if isinstance(spec, str)])
    return _by_name(names, methods)


def _by_name(names: Iterable[Any], items: list[Any]) -> dict[str, Any]:
    """A name that repeats gets a number."""
    return dict(zip(numbered(list(map(str, names))), items, strict=True))

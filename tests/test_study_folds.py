"""What a study's fold times, passes to `fit`, and says about its split."""

import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

from mltorch import compare
from mltorch.cli.study_display import show_study
from mltorch.datasets import Dataset
from mltorch.evaluation import export
from mltorch.evaluation.timing import time_call

DATA = Dataset(np.arange(60.0)[:, None], np.random.default_rng(0).integers(2, size=(60, 3)))
FIT_SECONDS, COMPILE_SECONDS = 0.02, 0.4


def simulate_compilation(seconds):
    with global_compiler_lock:
        time.sleep(seconds)


class CompilingClassifier(DummyClassifier):
    """Compiles in a worker thread, once in each process, while its own thread works."""

    is_compiled = False

    def fit(self, X, y):
        with ThreadPoolExecutor(1) as pool:
            if not CompilingClassifier.is_compiled:
                CompilingClassifier.is_compiled = True
                pool.submit(simulate_compilation, COMPILE_SECONDS)
            time.sleep(FIT_SECONDS)
        return super().fit(X, y)


@pytest.mark.parametrize("runner", ["serial", "processes", "dask"])
def test_compilation_is_not_counted_as_fit_time(runner, monkeypatch, request):
    monkeypatch.setattr(CompilingClassifier, "is_compiled", False)
    options = {"parallel_folds": 2} if runner == "processes" else {}
    if runner == "dask":
        distributed = pytest.importorskip("distributed")
        options["scheduler"] = distributed.Client(processes=False, threads_per_worker=2, dashboard_address=None)
        request.addfinalizer(options["scheduler"].close)
    results = compare(DATA, [CompilingClassifier()], folds=3, metrics=["micro_f1"], on_error="raise", **options)
    assert results["fit_seconds"].between(FIT_SECONDS, COMPILE_SECONDS * 0.75).all()


def test_real_compilation_repeats_the_call_once():
    increment, calls = numba.njit(lambda value: value + 1), []

    def call():
        calls.append(len(calls))
        return increment(len(calls))

    start_time = time.perf_counter()
    result, seconds = time_call(lambda: call, "increment")
    assert (result, calls) == (2, [0, 1]) and 0 < seconds < (time.perf_counter() - start_time) / 2


def test_a_call_that_always_compiles_has_it_subtracted():
    seconds = time_call(lambda: lambda: simulate_compilation(0.1), "compile")[1]
    assert 0 <= seconds < 0.05


def test_training_groups_reach_estimators_that_take_them():
    class GroupCheckingClassifier(DummyClassifier):
        def fit(self, X, y, groups=None):
            np.testing.assert_array_equal(groups, np.asarray(X)[:, 0] // 5)
            return super().fit(X, y)

    search = GridSearchCV(DummyClassifier(), {"strategy": ["prior"]}, cv=GroupKFold(2))  # raises without groups
    methods = [GroupCheckingClassifier(), make_pipeline(GroupCheckingClassifier()), search, DummyClassifier()]
    results = compare(Dataset(DATA.X, DATA.Y, groups=np.arange(60) // 5), methods, folds=2, metrics=["micro_f1"])
    assert results["error"].tolist() == [""] * 8


def test_split_description_is_shown_and_optional(tmp_path, capsys):
    results = compare(DATA, [DummyClassifier()], folds=2, metrics=["micro_f1"])
    results.settings["datasets"]["data"]["split_description"] = "2 folds, grouped by <c_id>"
    show_study(results)
    assert capsys.readouterr().out.splitlines()[1] == "2 folds, grouped by <c_id>"
    escaped = {"md": r"\<c\_id\>", "tex": r"\textless{}c\_id\textgreater{}", "html": "&lt;c_id&gt;"}
    for suffix, column in escaped.items():
        export(results, path := tmp_path / f"out.{suffix}")
        assert f"data: 2 folds, grouped by {column}" in path.read_text()
    del results.settings["datasets"]["data"]["split_description"]
    for suffix in escaped:
        export(results, path := tmp_path / f"out.{suffix}")
        assert "grouped by" not in path.read_text()

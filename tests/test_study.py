import json
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn.ensemble import RandomForestClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from mltorch import BinaryRelevance, MLkNN, compare, cross_validate, metrics
from mltorch.datasets import Dataset, make_synthetic
from mltorch.evaluation import WekaKFold, load_study, runners
from mltorch.evaluation.fingerprints import fingerprint
from mltorch.methods.specs import make_method, split_methods
from tests.helpers import mixed_data, run_cli

DATA = make_synthetic(150)


def figures(results):
    return pd.DataFrame(results).drop(columns=["fit_seconds", "predict_seconds"])


@pytest.mark.parametrize(
    "estimator",
    [BinaryRelevance(), RandomForestClassifier(5, random_state=0), OneVsRestClassifier(LinearSVC(random_state=0))],
)
def test_cross_validate_equals_scikit_learns(estimator):
    ours = cross_validate(estimator, DATA.X, DATA.Y, folds=3)
    theirs = model_selection.cross_validate(
        estimator,
        DATA.X,
        DATA.Y,
        cv=WekaKFold(3),
        scoring={name: metrics.scorer(name) for name in metrics.PAPER_METRICS},
    )
    for name in metrics.PAPER_METRICS:
        assert ours[name].tolist() == pytest.approx(abs(theirs[f"test_{name}"]))
    assert ours.summary()["coverage"].iloc[0].tolist() == pytest.approx(
        [ours["coverage"].mean(), ours["coverage"].std()]
    )


def test_method_names_and_parameters():
    specs = split_methods(
        "br, rakel:k=4,n_models=20,cc:order=[1,0],base=svm,homer:partition=random,rakel:disjoint=true"
    )
    assert specs == [
        "br",
        "rakel:k=4,n_models=20",
        "cc:order=[1,0],base=svm",
        "homer:partition=random",
        "rakel:disjoint=true",
    ]
    models = [make_method(spec, "cart") for spec in specs]
    assert (
        models[0].estimator.criterion,
        models[1].n_models,
        models[2].order,
        models[3].partition,
        models[4].disjoint,
    ) == ("entropy", 20, [1, 0], "random", True)
    with pytest.raises(ValueError, match=r"rakel has no parameter 'models'. Did you mean 'n_models'"):
        make_method("rakel:models=3")


def test_a_failing_method_is_recorded_and_the_others_finish():
    results = compare({"a": DATA, "b": make_synthetic(30)}, "mlknn:k=40,br", folds=2)
    assert results.failures()[["dataset", "method"]].to_numpy().tolist() == [["b", "mlknn:k=40"]]
    assert results.means("hamming_loss").isna().to_numpy().tolist() == [[False, False], [True, False]]
    with pytest.raises(ValueError, match="Lower k"):
        cross_validate(MLkNN(400), DATA)


def test_a_method_that_writes_to_its_input_does_not_spoil_the_next():
    def spoil(X):
        X[:] = 0
        return X

    data = Dataset(DATA.X.to_numpy().copy(), DATA.Y)
    both = compare(data, {"spoiler": make_pipeline(FunctionTransformer(spoil), MLkNN()), "br": "br"}, folds=2)
    assert both.means("hamming_loss")["br"].item() == compare(data, "br", folds=2).means("hamming_loss")["br"].item()


def test_groups_are_kept_together_without_being_asked():
    noise = np.random.default_rng(0).random((40, 6)).repeat(5, axis=0)
    data = Dataset(noise[:, :3], noise[:, 3:] > 0.5, groups=np.arange(40).repeat(5))
    assert compare(replace(data, groups=None), "brknn:k=1", cv="weka", folds=4)["hamming_loss"].mean() < 0.05
    assert compare(data, "brknn:k=1", folds=4, repeats=2)["hamming_loss"].mean() > 0.3
    with pytest.raises(ValueError, match="only the stratified split keeps together"):
        compare(data, "br", cv="weka")


def test_a_given_test_set_is_matched_by_name():
    X, Y = mixed_data(200)
    test = Dataset(X[150:][X.columns[::-1]], Y[150:, ::-1], label_names=["y3", "y2", "y1", "y0"])
    results = compare(Dataset(X[:150], Y[:150]), "br", test=test)
    assert results["hamming_loss"].tolist() == [
        metrics.hamming_loss(Y[150:], BinaryRelevance().fit(X[:150], Y[:150]).predict(X[150:]))
    ]


def scaled(factor):
    return make_pipeline(FunctionTransformer(lambda X: X * [factor, *[1] * 19]), MLkNN(scale=False))


def test_only_what_changed_is_run_again(tmp_path, monkeypatch):
    ran, run_fold = [], runners.run_fold
    monkeypatch.setattr(runners, "run_fold", lambda task, fold: ran.append(task.method) or run_fold(task, fold))

    def runs(data=DATA, methods=None, **options):
        ran.clear()
        results = compare(
            data, {"a": "rakel", "b": scaled(1)} | (methods or {}), **{"folds": 2} | options, out=tmp_path
        )
        pd.testing.assert_frame_equal(load_study(tmp_path), results)
        return "".join(ran)

    assert (runs(), runs(), runs(n_jobs=1), runs(metrics=["coverage"])) == ("abab", "", "abab", "")
    assert runs(methods={"a": "rakel:estimator__confidence=0.1"}) == "aa"
    assert runs(methods={"b": scaled(9)}) == "bb"
    changed = [replace(DATA, X=DATA.X.mask(DATA.X.iloc[3, 3] == DATA.X)), replace(DATA, Y=DATA.Y[::-1])]
    assert {runs(seed=2), runs(ties="mulan"), runs(metrics=["micro_f1"]), *map(runs, changed)} == {"abab"}
    first = json.loads((tmp_path / "study.json").read_text())["tasks"][0]
    (tmp_path / "folds" / f"{first['key']}.json").write_text('{"hamming')
    assert runs(changed[1]) == "a"


OWN_CODE = """
from sklearn.base import BaseEstimator
LIMIT = 1
def helper(X): return X + 2
class Base(BaseEstimator):
    def predict(self, X): return [helper(row) > LIMIT for row in X] * 3
class Own(Base): ...
"""


def test_any_edit_to_a_users_own_code_changes_its_fingerprint():
    def of(code):
        exec(code, names := {"__name__": "notebook"})
        return fingerprint(names["Own"]())

    assert of(OWN_CODE) == of(OWN_CODE + "unrelated = 5")
    assert len({of(OWN_CODE.replace(digit, "9")) for digit in "0123"}) == 4


def test_a_folder_of_format_1_opens_and_a_newer_one_is_refused(tmp_path):
    results = load_study(Path(__file__).parent / "stored" / "study-1")
    expected = compare(make_synthetic(60), "br,lp", folds=2)
    pd.testing.assert_frame_equal(figures(results), figures(expected))
    (tmp_path / "study.json").write_text('{"mltorch_study": 99}')
    with pytest.raises(ValueError, match="study format 99"):
        compare(DATA, "br", out=tmp_path)


def test_folds_in_processes_give_the_same_figures():
    pd.testing.assert_frame_equal(
        *(figures(compare(DATA, "ecc:n_chains=2,mlknn", folds=3, parallel_folds=n)) for n in (1, 2))
    )


def wait_for_folds(folder, count):
    deadline = time.monotonic() + 120
    while len(list(folder.glob("folds/[!.]*.json"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL])
def test_a_killed_study_goes_on_to_the_same_figures(tmp_path, sent):
    arguments = [
        "compare",
        "synthetic",
        "--methods",
        "ecc:n_chains=40,br",
        "--metrics",
        "one_error",
        "--repeats",
        "2",
        "--out",
        str(tmp_path),
    ]
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        [sys.executable, "-m", "mltorch", *arguments], stderr=subprocess.PIPE, text=True, preexec_fn=restore
    ) as process:
        wait_for_folds(tmp_path, 3)
        process.send_signal(sent)
        assert "Traceback" not in process.stderr.read()
    before = load_study(tmp_path)
    done = before["error"] == ""
    assert process.returncode and 3 <= done.sum() < len(before)
    assert run_cli(*arguments).returncode == 0
    after = load_study(tmp_path)
    pd.testing.assert_frame_equal(after[done], before[done])
    pd.testing.assert_frame_equal(
        figures(after), figures(compare("synthetic", "ecc:n_chains=40,br", metrics=["one_error"], repeats=2))
    )

"""Top k, thresholds and tuning on validation rows, in Python and from files."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, precision_score, recall_score

from mltorch import TunedThreshold, describe_model, load_model, predict_file, save_model, tune_model
from mltorch.datasets import Dataset
from tests.helpers import ALL, make, mixed_data, numeric_data, run_cli, saved

NAMES = np.array(["a", "b", "noise", "d"])


@pytest.fixture(scope="module")
def parts():
    """A model, and validation and test rows."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(9000, 5))).add_prefix("x")
    Y = pd.DataFrame(X.to_numpy()[:, :4] * [1, 1, 0, 1] + 0.6 * rng.normal(size=(9000, 4)) > 0.5, columns=NAMES).astype(
        int
    )
    return make("ridge").fit(X[:600], Y[:600]), (X[600:3000], Y[600:3000]), (X[3000:], Y[3000:])


def with_tags(X, Y):
    return X.assign(tags=[";".join(NAMES[row == 1]) for row in Y.to_numpy()])


@pytest.mark.parametrize("spec", ALL)
def test_tags_are_the_names_of_what_is_predicted(spec):
    X, Y = mixed_data()
    model = make(spec).fit(X, pd.DataFrame(Y, columns=NAMES))
    assert model.predict_tags(X) == [NAMES[row == 1].tolist() for row in model.predict(X)]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.none() | st.integers(1, 6), st.none() | st.floats(0, 1), st.sampled_from(["br", "labeltree:leaf_size=2"]))
def test_top_k_and_threshold_follow_a_naive_rule(k, threshold, spec):
    X, Y = numeric_data(60)
    model = make(spec).fit(X, pd.DataFrame(Y, columns=NAMES))
    found = model.predict_tags(X, top_k=k, threshold=threshold, with_scores=True)
    for own, scores, predicted in zip(found, model.predict_proba(X), model.predict(X), strict=True):
        best = sorted(range(4), key=lambda j: -scores[j])[:k]
        wanted = [
            j for j in best if (predicted[j] if (k, threshold) == (None, None) else scores[j] >= (threshold or 0))
        ]
        assert list(own.items()) == [(NAMES[j], scores[j]) for j in wanted]


def test_a_file_gets_tags_with_scores_and_several_identifiers(parts, tmp_path):
    model, (X, _), _ = parts
    save_model(model, tmp_path / "m.mltorch")
    path = saved(tmp_path, X[:5].assign(shop="007", key=list("vwxyz")))
    for _ in range(2):  # which replaces its own output
        predict_file(model, path, tmp_path / "out.jsonl", id_column=["key", "shop"], top_k=2, overwrite=True)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert list(rows[0]) == ["key", "shop", "labels", "scores"] and (rows[1]["key"], rows[1]["shop"]) == ("w", "007")
    for row, wanted in zip(rows, model.predict_tags(X[:5], top_k=2, with_scores=True), strict=True):
        assert row["labels"] == list(wanted) and row["scores"] == pytest.approx(list(wanted.values()), abs=1e-5)
    done = run_cli(
        "predict", tmp_path / "m.mltorch", path, "--id", "key", "--id", "shop", "--threshold", 0, "--top-k", 3
    )
    cells = pd.read_csv(io.StringIO(done.stdout), dtype=str)
    assert cells.labels.str.split(";").tolist() == model.predict_tags(X[:5], top_k=3)
    assert cells.scores.str.count(";").eq(2).all() and cells.shop.eq("007").all()
    for options in ({"top_k": 0}, {"threshold": 1.5}, {"top_k": 1, "id_column": "scores"}):
        with pytest.raises(ValueError, match=r"top_k|threshold|identifier"):
            predict_file(model, path, tmp_path / "out.csv", **options)


def test_predictions_do_not_replace_data_that_looks_like_them(tmp_path):
    data = pd.DataFrame({"size": [1, 2, 8, 9], "labels": list("aabb")})
    path, other = saved(tmp_path, data), saved(tmp_path, data[["size"]], name="new")
    with pytest.raises(FileExistsError):
        predict_file(make("br").fit(data[["size"]], [[tag] for tag in data.labels]), other, path)


def test_a_fitted_model_is_tuned_without_being_fitted_again(parts, tmp_path):
    model, (X, Y), _ = parts
    frozen = clone(TunedThreshold(FrozenEstimator(model))).fit(X, Y)
    scores, cuts = model.predict_proba(X), np.linspace(0.05, 0.95, 19)
    assert frozen.estimator_ is model and np.array_equal(frozen.predict_proba(X), scores)
    assert f1_score(Y, frozen.predict(X), average="micro") == pytest.approx(frozen.held_out_["micro_f1"])
    assert frozen.held_out_["micro_f1"] >= max(f1_score(Y, scores >= cut, average="micro") for cut in cuts) - 2e-3
    tags = [[*NAMES[row == 1][::-1], "unheard of"] for row in Y.to_numpy()]
    for other in (TunedThreshold(model, cv="prefit").fit(X, tags), tune_model(model, X, Y[Y.columns[::-1]])):
        np.testing.assert_allclose(other.thresholds_, frozen.thresholds_)
    save_model(model, tmp_path / "plain.mltorch")
    save_model(frozen, tmp_path / "tuned.mltorch")
    assert (tmp_path / "tuned.mltorch").stat().st_size < 1.2 * (tmp_path / "plain.mltorch").stat().st_size
    assert load_model(tmp_path / "tuned.mltorch").predict_tags(X) == frozen.predict_tags(X)
    with pytest.raises(NotFittedError, match="FrozenEstimator"):
        clone(TunedThreshold(model, cv="prefit")).fit(X, Y)


def test_another_librarys_fitted_model_is_tuned(parts):
    _, (X, Y), (X_new, Y_new) = parts
    forest = ExtraTreesClassifier(30, random_state=0).fit(X_new[:500], Y_new[:500])
    tuned = TunedThreshold(FrozenEstimator(forest), recall=0.8).fit(X, Y)
    assert tuned.estimator_ is forest and (recall_score(Y, tuned.predict(X), average=None) >= 0.8).all()


@pytest.mark.parametrize(("kind", "measure"), [("precision", precision_score), ("recall", recall_score)])
def test_a_required_level_is_reached_tightly_and_holds_on_new_rows(parts, kind, measure):
    model, validation, test = parts
    tuned = tune_model(model, *validation, **{kind: 0.85})
    assert tuned.unreached_ == ["noise"] * (kind == "precision")
    on_validation, on_test = (
        measure(Y, tuned.predict(X), average=None, zero_division=0) for X, Y in (validation, test)
    )
    reached = ~np.isin(NAMES, tuned.unreached_)
    assert (on_validation[reached] >= 0.85).all() and (on_validation[reached] < 0.87).all()
    assert (on_test[reached] > 0.8).all() and not tuned.predict(test[0])[:, ~reached].any()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.integers(0, 1000),
    st.floats(0.3, 1),
    st.sampled_from(["precision", "recall"]),
    st.sampled_from(["br", "labeltree"]),
)
def test_exactly_the_labels_that_fall_short_are_named(seed, level, kind, spec):
    X, Y = numeric_data(160, seed=seed)
    truth = np.where(np.random.default_rng(seed).random((80, 4)) < 0.1, np.nan, Y[80:])
    tuned = tune_model(make(spec).fit(X[:80], Y[:80]), X[80:], truth, **{kind: level})
    given = tuned.predict(X[80:]) * (truth == truth)
    values = (given * (truth == 1)).sum(axis=0) / (given if kind == "precision" else truth == 1).sum(axis=0).clip(1)
    assert tuned.unreached_ == [f"y{j}" for j in np.flatnonzero(values < level - 1e-9)]


def test_one_threshold_can_reach_a_precision_over_all_labels(parts):
    model, (X, Y), _ = parts
    tuned = tune_model(model, X, Y, precision=0.6, strategy="global")
    assert np.ptp(tuned.thresholds_) == 0 and 0.6 <= precision_score(Y, tuned.predict(X), average="micro") < 0.605
    assert tuned.unreached_ == NAMES[precision_score(Y, tuned.predict(X), average=None, zero_division=1) < 0.6].tolist()


def test_tuning_keeps_a_hierarchy():
    X, Y = numeric_data(400)
    data = Dataset(X, Y, parents={"y1": ["y0"]})
    predicted = tune_model(make("ridge").fit(X[:200], data.Y[:200]), X[200:], Y[200:], recall=0.95).predict(X)
    assert predicted[:, 1].any() and (predicted[:, 0] >= predicted[:, 1]).all()


def test_the_commands_tune_and_describe_a_model(parts, tmp_path):
    model, validation, _ = parts
    save_model(model, first := tmp_path / "m.mltorch")
    path, second = saved(tmp_path, with_tags(*validation)), tmp_path / "strict.model"
    done = run_cli("tune", first, path, "--precision", 0.85, "-o", second)
    assert "1 of 4 labels cannot reach it, and are never predicted: noise." in done.stdout
    wanted = tune_model(model, *validation, precision=0.85).thresholds_
    np.testing.assert_allclose(load_model(second).thresholds_, wanted, atol=1e-5)
    shown = " ".join(run_cli("info", second).stdout.split())
    for part in (
        "MultiLabelKernelRidge",
        "600 rows",
        "x0 number",
        f"{wanted[0]:.3f}",
        "never",
        "2,400 held-out",
        "torch",
    ):
        assert part in shown
    again = tune_model(second, path, tune_for="macro_f1")
    assert (
        type(again.estimator_) is type(model) and again.label_names_ == list(NAMES) and len(set(again.thresholds_)) == 4
    )
    assert describe_model(again).labels.training_rows.tolist() == model.label_counts_.tolist()
    assert "also an input" in run_cli("tune", first, path, "-o", first).stderr
    for options in ({"precision": 0.9, "recall": 0.9}, {"precision": 90}, {"tune_for": "micro_f1", "recall": 0.5}):
        with pytest.raises(ValueError, match="precision"):
            tune_model(model, "no such file.csv", **options)


def test_true_labels_and_other_tables_are_not_replaced_by_predictions(parts, tmp_path):
    model, (X, Y), _ = parts
    rows = saved(tmp_path, X[:9], name="rows")
    for frame in (Y[:9], pd.DataFrame({"who": ["a"], "note": ["b"], "labels": ["c"], "scores": [1]})):
        with pytest.raises(FileExistsError):
            predict_file(model, rows, saved(tmp_path, frame), scores=True)
    sure = make("br").fit(X, (X[["x0", "x1"]] > 0).add_prefix("y").astype(int).to_numpy())
    assert [predict_file(sure, rows, tmp_path / "out.csv", scores=True, overwrite=True) for _ in range(2)] == [9, 9]


def test_what_tuning_reports_is_what_the_model_does(parts):
    _, (X, Y), (X_new, Y_new) = parts
    model = make("linear").fit(X, Y.assign(noise=1))
    tuned = tune_model(model, X_new, Y_new, precision=0.9)
    model.fit(X, Y[Y.columns[::-1]])
    assert tuned.unreached_ == ["noise"]
    assert precision_score(Y_new, tuned.predict(X_new), average="micro") == pytest.approx(
        tuned.held_out_["micro_precision"]
    )


def test_tuning_again_keeps_the_hierarchy_of_the_first_tuning():
    X, Y = numeric_data(400)
    model = make("br:base=nb,tune=per_label").fit(X[:200], Dataset(X, Y, parents={"y1": ["y0"]}).Y[:200])
    predicted = tune_model(model, X[200:], Y[200:], tune_for="macro_f1").predict(X)
    assert predicted[:, 1].any() and (predicted[:, 0] >= predicted[:, 1]).all()


def test_the_best_number_of_labels_is_found_among_many():
    X, Y = numeric_data(400, n_labels=30)
    model = make("ridge").fit(X[:200], Y[:200])
    order = np.argsort(-model.predict_proba(X[200:]), kind="stable").argsort()
    best = max(range(1, 31), key=lambda k: f1_score(Y[200:], order < k, average="micro"))
    assert tune_model(model, X[200:], Y[200:], strategy="top_k").k_ == best

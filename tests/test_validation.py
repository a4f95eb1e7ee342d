"""Validation splits honour duplicates, groups and time, so that no estimate is inflated by leakage."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
import torch
from hypothesis import Phase, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate as sklearn_cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mltorch import AutoClassifier, compare, evaluate_model, load_model, save_model
from mltorch.columns.row_metadata import RowMetadata, get_row_metadata
from mltorch.datasets import Dataset, DataWarning, load
from mltorch.evaluation import ValidationKFold, train_test_split
from mltorch.evaluation.study_splits import SplitOptions, split_dataset
from mltorch.linear.kernel_ridge import leave_group_out
from mltorch.methods.specs import make_method
from mltorch.model_selection.sampling import sample_rows
from mltorch.model_selection.validation import ValidationSplitter
from tests.helpers import make, saved

pytestmark = pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")
LABEL_COUNT, LABEL_RATE = 4, 0.3
ESTIMATORS_WITH_ESTIMATES = ["default", "ridge:tune=global", "brknn:k=1|5", "labeltree"]


def make_texts(rng, count):
    vocabulary = np.array(["".join(rng.choice(list("abcdefghijklmnop"), 6)) for _ in range(1500)])
    frequencies = 1 / np.arange(5, 1505)
    return [
        " ".join(rng.choice(vocabulary, length, p=frequencies / frequencies.sum()))
        for length in rng.integers(7, 16, count)
    ]


def replace_one_word(rng, text):
    words = text.split()
    words[rng.integers(len(words))] = "replaced"
    return " ".join(words)


def make_noise(structure, seed, item_count=60, size=8):
    """Return `size` related rows for each item with random labels, their load options, and each row's item."""
    rng = np.random.default_rng(seed)
    items = np.arange(item_count).repeat(size)
    noise = {"duplicates": 0, "near-duplicates": 0.01}.get(structure, 0.35)
    X = rng.normal(size=(item_count, 6))[items] + noise * rng.normal(size=(len(items), 6))
    frame, options = pd.DataFrame(X, columns=list("abcdef")), {}
    timestamps = pd.date_range("2024-01-01", periods=len(items), freq="h")
    if structure == "groups":
        frame["customer"], options = [f"c{item}" for item in items], {"groups": "customer"}
    elif structure == "bursts":
        frame["when"] = timestamps
    elif structure == "texts":
        texts = make_texts(rng, item_count)
        frame = pd.DataFrame(
            {"text": [replace_one_word(rng, texts[item]) if row % 2 else texts[item] for row, item in enumerate(items)]}
        )
        frame["when"] = rng.permutation(timestamps)
    for label in range(LABEL_COUNT):
        frame[f"y_{label}"] = (rng.random(item_count) < LABEL_RATE).astype(int)[items]
    order = rng.permutation(len(items))
    return frame.iloc[order].reset_index(drop=True), {"labels": "y_*", **options}, items[order]


def load_noise(structure, seed=0, **sizes):
    frame, options, items = make_noise(structure, seed, **sizes)
    return load(frame, **options), items


def make_splitter(X, groups=None):
    Y = sp.csr_array(np.random.default_rng(0).random((np.shape(X)[0], 3)) < 0.3)
    return ValidationSplitter.from_data(X, Y, RowMetadata(groups))


def get_chance_limit(data, item_count):
    """Return the micro F1 of predicting every label, plus three standard errors for this many independent items."""
    rate = data.Y.mean()
    return 2 * rate / (1 + rate) + 3 * 0.55 / np.sqrt(item_count * LABEL_COUNT)


@pytest.mark.parametrize("structure", ["duplicates", "near-duplicates", "texts", "groups", "bursts"])
@given(seed=st.integers(0, 10_000), size=st.integers(4, 10))
@settings(max_examples=2, phases=[Phase.generate])
def test_no_estimate_beats_the_baseline_on_noise(structure, seed, size):
    data, _ = load_noise(structure, seed, item_count=100, size=size)
    estimates = {}
    for spec in ESTIMATORS_WITH_ESTIMATES:
        model = make(spec).fit(data.X, data.Y)
        estimates[spec] = model.held_out_["micro_f1"] if hasattr(model, "held_out_") else model.mean_scores_.max()
        assert f"split {model.validation_split_}" in model.summary()
    estimates["study"] = compare(data, "brknn:k=1", folds=5, metrics=["micro_f1"])["micro_f1"].mean()
    assert estimates.pop("labeltree") < get_chance_limit(data, 20)  # it validates on a fifth of the items
    assert max(estimates.values()) < get_chance_limit(data, 75), estimates
    leaky = compare(
        Dataset(data.X.drop(columns="when", errors="ignore"), data.Y, groups=np.arange(data.n_rows)),
        "brknn:k=1",
        cv="stratified",
        folds=5,
        metrics=["micro_f1"],
    )
    assert leaky["micro_f1"].mean() > 0.7


@given(st.integers(0, 99), st.integers(20, 300), st.integers(1, 400), st.integers(1, 6))
@settings(max_examples=30)
def test_validation_folds_never_separate_duplicates(seed, item_count, size, fold_count):
    rng = np.random.default_rng(seed)
    items = rng.permutation(np.arange(item_count).repeat(rng.integers(1, 4, item_count)))
    validation = make_splitter(rng.normal(size=(item_count, 9))[items]).draw_validation_set(size, rng)
    folds = np.full(len(items), -1)
    for fold, rows in enumerate(validation.make_folds(fold_count)):
        folds[rows] = fold
    assert len(validation.rows) == (folds >= 0).sum() <= max(size, 6)
    assert pd.Series(folds).groupby(items).nunique().max() == 1


@pytest.mark.parametrize("width", [1, 2, 3, 5, 40])
@pytest.mark.parametrize("row_count", [150, 3000])
def test_independent_rows_have_no_duplicates(width, row_count):
    assert make_splitter(np.random.default_rng(width).normal(size=(row_count, width))).duplicate_count == 0


def test_near_duplicates_are_found_in_data_that_is_searched_by_partitions():
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(3000, 40)), (2, 1)) + 0.02 * rng.normal(size=(6000, 40))
    duplicates = make_splitter(X * rng.lognormal(0, 5, 40)).duplicates
    assert_array_equal(duplicates[:3000], np.arange(3000))
    assert (duplicates[3000:] == np.arange(3000)).mean() > 0.99


def test_near_duplicate_texts_are_linked_whatever_the_other_columns_hold():
    rng = np.random.default_rng(0)
    texts = make_texts(rng, 400)
    frame = pd.DataFrame(
        {"text": texts + [replace_one_word(rng, text) for text in texts], "note": make_texts(rng, 800)}
    )
    duplicates = make_splitter(frame.assign(amount=rng.random(800))).duplicates
    assert_array_equal(duplicates, np.tile(np.arange(400), 2))


def test_leaving_out_groups_in_closed_form_equals_refitting():
    rng = np.random.default_rng(0)
    X, targets, groups = rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), rng.integers(0, 6, 30)
    kernel, errors = np.exp(-np.square(X[:, None] - X).sum(axis=2)), np.empty((30, 2))
    for group in np.unique(groups):
        test, train = groups == group, groups != group
        weights = np.linalg.solve(kernel[train][:, train] + 0.3 * np.eye(train.sum()), targets[train])
        errors[test] = targets[test] - kernel[test][:, train] @ weights
    result = leave_group_out(torch.tensor(kernel), torch.tensor(targets), np.array([0.3]), groups)
    assert_allclose(result, [np.square(errors).mean()])


@pytest.mark.parametrize(
    "select_rows",
    [
        lambda X: X.iloc[100:300],
        lambda X: X.sample(frac=0.5, random_state=0).assign(extra=1.0),
        lambda X: X.sample(frac=1, random_state=0).reset_index(drop=True),
    ],
)
def test_loaded_groups_follow_any_selection_of_rows(select_rows):
    data, items = load_noise("groups")
    selected = select_rows(data.X.assign(item=items))
    assert len(set(zip(get_row_metadata(selected).groups, selected["item"], strict=True))) == selected["item"].nunique()


def test_rows_that_cannot_be_matched_to_their_groups_are_reported():
    data, _ = load_noise("groups")
    with pytest.warns(DataWarning, match="Pass groups= to fit"):
        assert make("ridge:tune=global").fit(data.X * 2, data.Y).validation_split_ == "at random"


def test_groups_reach_fit_by_argument_by_sparse_rows_and_by_metadata_routing():
    data, items = load_noise("groups")
    X, model = data.X.to_numpy(), make("brknn:k=1|5")
    assert model.fit(X, data.Y).validation_split_ == "at random"
    assert model.fit(X, data.Y, groups=torch.tensor(items)).validation_split_ == "by group"
    assert (
        model.fit(Dataset(sp.csr_array(X), data.Y, groups=items).X[:300], data.Y[:300]).validation_split_ == "by group"
    )
    with sklearn.config_context(enable_metadata_routing=True):
        results = sklearn_cross_validate(
            model, X, data.Y, cv=GroupKFold(2), params={"groups": items}, return_estimator=True
        )
    assert [fitted.validation_split_ for fitted in results["estimator"]] == ["by group"] * 2
    with pytest.raises(ValueError, match=r"each of the 480 rows, got shape \(5,\)"):
        model.fit(X, data.Y, groups=items[:5])


@pytest.mark.parametrize("group_count", [1, 2, 3])
@pytest.mark.parametrize("spec", ["default", "ridge:n_components=20", "linear", "labeltree", "br:tune=global"])
def test_few_large_groups_still_give_a_useful_model(spec, group_count):
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = make(spec).fit(X, X > 0, groups=np.arange(300) % group_count)
    assert (model.predict(X) == (X > 0)).mean() > 0.85


def test_train_takes_groups_and_time_and_the_model_remembers_its_split(run, tmp_path):
    frame = make_noise("groups", 0)[0]
    frame["step"] = frame["customer"].str[1:].astype(int) / 7
    path = saved(tmp_path, frame)
    for options, expected in (
        (["--groups", "customer", "--ignore", "step"], "by group"),
        (["--time", "step", "--ignore", "customer"], "into blocks of time"),
    ):
        status, output, _ = run("train", path, "--labels", "y_*", "-o", "model.mltorch", *options)
        assert status == 0 and f"The rows were split {expected}." in output
        assert load_model("model.mltorch").validation_split_ == expected
    error_message = run("train", path, "--labels", "y_*", "-o", "model.mltorch", "--time", "customer")[0]
    assert "must name a column of dates or numbers" in error_message


@given(st.integers(0, 99), st.integers(2, 6), st.sampled_from([None, 0.25]), st.sampled_from(["h", "D"]))
@settings(max_examples=12)
def test_the_time_split_always_tests_on_later_rows(seed, fold_count, test_size, resolution):
    frame, options, _ = make_noise("bursts", seed)
    data = load(frame.assign(when=frame["when"].dt.floor(resolution)), **options)
    splits, described = split_dataset(data, SplitOptions("time", fold_count, 1, test_size, 1))
    assert len(splits) == (1 if test_size else fold_count) and "later rows" in described["split_description"]
    times = data.X["when"].to_numpy()
    assert all(times[train].max() < times[test].min() for train, test in splits)
    assert times[splits[-1][1]].max() == times.max()


def test_default_folds_are_blocks_of_time_that_separate_no_burst():
    data, items = load_noise("bursts")
    splits, described = split_dataset(data, SplitOptions(None, 7, 2, None, 1))
    assert described["split_description"] == "14 folds, split into blocks of time by 'when'"
    assert_array_equal(np.bincount(np.concatenate([test for _, test in splits])), 2)
    assert np.mean([np.isin(items[test], items[train]).mean() for train, test in splits]) < 0.02
    assert not any(np.array_equal(splits[0][1], test) for _, test in splits[1:])


def test_the_time_split_asks_for_the_column_unless_there_is_exactly_one(run, tmp_path):
    frame = make_noise("bursts", 0)[0]
    arguments = ["--labels", "y_*", "--methods", "br", "--split", "time", "--folds", "2"]
    for table in (frame.drop(columns="when"), frame.assign(due=frame["when"][::-1].to_numpy())):
        assert "(--time)" in run("compare", saved(tmp_path, table), *arguments)[0]
    status, output, _ = run("compare", tmp_path / "data.csv", *arguments, "--time", "when")
    assert status == 0 and "by time in 'when', always testing on later rows" in " ".join(output.split())


def test_a_given_test_set_leaves_the_training_groups_in_force():
    (train, _), (test, _) = load_noise("groups", 0), load_noise("groups", 1)
    splits = []

    class Recording(type(make("ridge"))):
        def _fit(self, training):
            splits.append(training.splitter.describe())
            super()._fit(training)

    compare(train, [Recording()], test=test, on_error="raise")
    assert splits[-1] == "by group"


def test_a_search_around_another_librarys_estimator_splits_by_time():
    data, _ = load_noise("bursts")
    spec = "sklearn.neighbors.KNeighborsClassifier:n_neighbors=1|2"
    assert make_method(spec).fit(data.X.drop(columns="when"), data.Y).best_score_ > 0.8
    splits = list(make_method(spec).cv.split(data.X, data.Y))
    assert [np.ptp(data.X["when"].rank().to_numpy()[test]) + 1 for _, test in splits] == [160] * 3


def test_train_test_split_keeps_loaded_groups_together():
    data, items = load_noise("groups")
    X_train, X_test, _, _ = train_test_split(data.X, data.Y)
    assert set(items[X_train.index]).isdisjoint(items[X_test.index])


@pytest.mark.parametrize("change", ["time", "word"])
def test_evaluate_notices_near_duplicates_of_training_texts(change, tmp_path):
    rng = np.random.default_rng(0)
    texts, Y = make_texts(rng, 600), rng.random((300, 3)) < 0.3
    train = pd.DataFrame({"text": texts[:300], "when": pd.date_range("2024-01-01", periods=300)})
    save_model(make("linear").fit(train, Y), tmp_path / "model.mltorch")
    repeated = train.assign(when=train["when"] + pd.Timedelta(days=400))
    if change == "word":
        repeated["text"] = [replace_one_word(rng, text) for text in texts[:300]]
    for X, expected in ((repeated, True), (repeated.assign(text=texts[300:]), False)):
        notes = evaluate_model(tmp_path / "model.mltorch", X, Y, details=False).notes
        assert any("among the model's training rows" in note for note in notes) == expected


def test_a_sample_keeps_rare_labels_and_its_weights_restore_the_frequencies():
    rng = np.random.default_rng(0)
    Y = rng.random((50_000, 6)) < [0.4, 0.1, 0.02, 0.002, 0.0004, 0.0001]
    rows, weights = sample_rows(sp.csr_array(Y), 5000, rng)
    assert abs(len(rows) - 5000) < 200
    assert_array_equal(Y[rows][:, 3:].sum(axis=0), Y[:, 3:].sum(axis=0))
    assert_allclose(weights @ Y[rows], Y.sum(axis=0), rtol=0.1)


def test_the_default_reports_its_sample_and_still_predicts_a_rare_label(monkeypatch):
    monkeypatch.setattr("mltorch.methods.auto._MOST_ROWS", 2000)
    monkeypatch.setattr("mltorch.methods.auto._MOST_CELLS", 1000)
    X = np.random.default_rng(0).normal(size=(8000, 3))
    Y = np.column_stack([X[:, 0] > 0, X[:, 1] > 2.7])
    with warnings.catch_warnings(action="error"):
        model = AutoClassifier(random_state=0).fit(X, Y)
    assert f"sample of {model.sampled_row_count_:,} of the 8,000 rows" in model.summary()
    assert 1850 < model.sampled_row_count_ < 2150
    assert model.predict([[0, 3.3, 0], [0, 0, 0]])[:, 1].tolist() == [True, False]
    assert_allclose(model.priors_, Y.mean(axis=0), rtol=0.1)


@pytest.mark.parametrize("has_drift", [False, True])
def test_a_label_that_drifts_is_learned_from_the_latest_rows(has_drift, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2300, 4)), columns=list("abcd")).assign(
        when=pd.date_range("2024-01-01", periods=2300, freq="6h")
    )
    Y = X[["a", "b"]].to_numpy() + 0.3 * rng.normal(size=(2300, 2)) > 0.3
    Y[1750:, 1] ^= has_drift
    rows = rng.permutation(2000)
    save_model(make("default").fit(X.iloc[rows], Y[rows]), tmp_path / "model.mltorch")
    model = load_model(tmp_path / "model.mltorch")
    assert model.drifted_labels_.tolist() == [1] * has_drift and ("Concept drift in y1" in model.summary()) == has_drift
    assert not has_drift or abs(model.recent_model_.n_rows_ - 250) < 20
    assert (model.predict(X[2000:]) == Y[2000:]).mean(axis=0).min() > 0.85


def test_orders_reach_the_target_on_later_rows_without_options(shared, run, tmp_path):
    header, *lines = (shared / "inputs" / "orders.csv").read_text(encoding="utf-8").splitlines()
    for name, rows in (("earlier.csv", lines[:3200]), ("later.csv", lines[3200:])):
        (tmp_path / name).write_text("\n".join([header, *rows]), encoding="utf-8")
    assert run("train", "earlier.csv", "--tags", "issues", "--tags", "actions", "-o", "orders.mltorch")[0] == 0
    assert evaluate_model("orders.mltorch", "later.csv", details=False).metrics.loc["micro_f1", "value"] >= 0.68


def make_bursts(row_count, burst_size, seed=0):
    frame = make_noise("bursts", seed, item_count=row_count // burst_size, size=burst_size)[0].sort_values("when")
    return frame.drop(columns=frame.filter(like="y_")).reset_index(drop=True), frame.filter(like="y_").to_numpy()


@pytest.mark.parametrize("complication", ["long bursts", "recurring groups", "a later duplicate", "missing times"])
def test_bursts_do_not_inflate_estimates_beside_other_structure(complication):
    rng, groups = np.random.default_rng(0), None
    X, Y = make_bursts(8000, 200) if complication == "long bursts" else make_bursts(2000, 20)
    if complication == "recurring groups":
        groups = rng.integers(0, 300, len(X))
    elif complication == "a later duplicate":
        X, Y = pd.concat([X, X.assign(when=X["when"] + pd.Timedelta(days=100))], ignore_index=True), np.vstack([Y, Y])
    elif complication == "missing times":
        X["when"] = X["when"].mask(rng.random(len(X)) < 0.3)
    for spec in ("default", "labeltree", "brknn:k=1,tune=global"):
        model = make(spec).fit(X, Y, groups=groups)
        assert "blocks of time" in model.validation_split_ and model.held_out_["micro_f1"] < 0.62, spec
    assert compare(Dataset(X, Y, groups=groups), "brknn:k=1", metrics=["micro_f1"])["micro_f1"].mean() < 0.5


def test_the_forest_scores_no_row_that_it_was_fitted_on_when_a_bag_is_empty():
    rng = np.random.default_rng(0)
    model = make("default").fit(rng.normal(size=(600, 6)), rng.random((600, 4)) < 0.3, groups=np.arange(600) < 12)
    assert model.held_out_["micro_f1"] < 0.52


@pytest.mark.parametrize("dtype", [str, int, float])
def test_rows_that_differ_in_one_column_are_duplicates(dtype):
    rng = np.random.default_rng(0)
    values = rng.random((300, 10)) if dtype is float else rng.integers(0, 6, (300, 10))
    frame = (
        pd.DataFrame(np.tile(values, (2, 1))).add_prefix("c").map(lambda value: f"v{value}" if dtype is str else value)
    )
    assert_array_equal(make_splitter(frame.assign(other=rng.random(600))).duplicates, np.tile(np.arange(300), 2))


@pytest.mark.parametrize("seed", [0, 42])
def test_test_size_tests_the_latest_rows_with_any_seed(seed):
    data = Dataset(*make_bursts(400, 4))
    (_, test), (_, other_test) = split_dataset(data, SplitOptions(None, 10, 2, 0.2, seed))[0]
    assert test.tolist() == list(range(320, 400)) != other_test.tolist()


def test_a_grouped_study_runs_pipelines_and_searches_under_metadata_routing():
    data, _ = load_noise("groups")
    methods = [make_pipeline(StandardScaler(), make("ridge")), GridSearchCV(make("brknn"), {"k": [1, 3]}, cv=2)]
    with sklearn.config_context(enable_metadata_routing=True):
        assert compare(data, methods, folds=2, metrics=["micro_f1"]).failures().empty


@pytest.mark.parametrize("y", [None, np.arange(480) % 3])
def test_the_scikit_learn_splitter_takes_any_target(y):
    data, items = load_noise("groups")
    splits = list(ValidationKFold(4).split(data.X.to_numpy(), y, items))
    assert len(splits) == 4 and all(set(items[train]).isdisjoint(items[test]) for train, test in splits)

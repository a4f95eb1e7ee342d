"""What holds for every estimator, including the faults that users of other libraries have met."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mltorch import BinaryRelevance, CalibratedLabelRanking, metrics
from mltorch.core import queries
from mltorch.runtime import devices
from tests.helpers import ALL, FLOAT32, TRANSFORMATIONS, make, mixed_data, numeric_data

every = pytest.mark.parametrize("spec", ALL)


@every
def test_learns(spec):
    X, Y = numeric_data(2000, 30)
    predictions, scores = make(spec).fit(X[:1500], Y[:1500]).predict_with_scores(X[1500:])
    prior = np.tile(Y[:1500].mean(axis=0), (500, 1))
    assert metrics.macro_roc_auc(Y[1500:], scores) > 0.7
    assert metrics.micro_f1(Y[1500:], predictions) > metrics.micro_f1(Y[1500:], prior > 0.3)


@every
def test_scores_are_normalised_and_fit_the_decisions(spec):
    X, Y = mixed_data()
    model = make(spec).fit(X, Y)
    predictions, scores = model.predict(X), model.predict_proba(X)
    assert predictions.shape == scores.shape == Y.shape
    assert scores.min() >= 0 and scores.max() <= 1
    assert_array_equal(model.predict_with_scores(X), (predictions, scores))
    if spec in ("lp", "ps", "homer:k=2"):  # they decide by the best set
        assert (scores[predictions == 1] > 0).all() and (scores[predictions == 0] < 1).all()
    elif spec.startswith(("clr", "mcml")):  # their threshold is the row's own
        assert (np.where(predictions, scores, 2).min(axis=1) > np.where(predictions, -1, scores).max(axis=1)).all()
    else:
        threshold = next(
            (getattr(model, name) for name in ("thresholds_", "threshold_", "threshold") if hasattr(model, name)), 0.5
        )
        assert_array_equal(predictions, scores >= threshold)


@pytest.mark.parametrize(
    ("spec", "base"),
    [(spec, None) for spec in ALL] + [(spec, base) for spec in TRANSFORMATIONS for base in ("cart", "logistic", "svm")],
)
def test_constant_labels_are_predicted_as_that_constant(spec, base):
    X, Y = numeric_data(60)
    Y = np.column_stack([np.zeros(60), Y[:, :2], np.ones(60), np.zeros(60)])
    predictions = make(spec, base, n_jobs=1).fit(X, Y).predict(X + 0.01)
    assert_array_equal(predictions[:, [0, 3, 4]], Y[:, [0, 3, 4]])
    for value in (0, 1):
        assert (make(spec, base, n_jobs=1).fit(X, np.full((60, 3), value)).predict(X) == value).all()


@every
@pytest.mark.parametrize(("n_features", "n_labels"), [(1, 1), (1, 2), (5, 2)])
def test_the_smallest_shapes_work_or_name_the_limit(spec, n_features, n_labels):
    X = np.random.default_rng(0).random((300, n_features))
    Y = np.column_stack([X[:, 0] > 0.5, X[:, 0] <= 0.5])[:, :n_labels]
    if spec == "rpc" and n_labels == 1:
        with pytest.raises(ValueError, match="at least 2 labels"):
            make(spec).fit(X, Y)
    else:
        assert make(spec).fit(X, Y).score(X, Y) > 0.85


@every
def test_two_rows_and_constant_features_work_or_name_the_limit(spec):
    Y = np.array([[1, 0], [1, 0]])
    if ":k=3" in spec or "tune" in spec:
        with pytest.raises(ValueError, match=r"needs at least .*training rows"):
            make(spec).fit(np.eye(2), Y)
    else:
        assert_array_equal(make(spec).fit(np.eye(2), Y).predict(np.eye(2)), Y)
    Y = np.column_stack([np.arange(40) > 2, np.arange(40) < 2])[::-1]
    assert_array_equal(make(spec).fit(np.full((40, 3), 7.0), Y).predict_proba([[7, 7, 8.0]]).argmax(axis=1), [0])


@every
def test_every_mix_of_containers_gives_the_same_model(spec):
    X, Y = numeric_data(80)
    X[X < 0.5], X[:, 0] = 0, X[:, 0] > 0.5
    expected = make(spec).fit(X, Y).predict_with_scores(X)
    forms = [
        pd.DataFrame,
        sp.csr_matrix,
        sp.coo_array,
        torch.tensor,
        np.asfortranarray,
        lambda a: torch.tensor(a).to_sparse(),
        np.ndarray.tolist,
    ]
    for at, form in enumerate(forms):
        predictions, scores = make(spec).fit(form(X), forms[at - 1](Y)).predict_with_scores(forms[at - 2](X))
        assert isinstance(scores, torch.Tensor if torch.is_tensor(forms[at - 2](X)) else np.ndarray)
        assert_array_equal(predictions, expected[0])
        assert_allclose(scores, expected[1], atol=1e-6)


@every
def test_wide_sparse_features_are_never_dense(spec):
    X = sp.random_array((600, 200_000), density=5e-5, format="csr", rng=0)
    Y = (X[:, :60_000].reshape(600, 60_000) @ np.eye(3).repeat(20_000, axis=0) > 0.4).astype(int)
    make(spec).fit(X[:50], Y[:50]).predict(X[:50])
    tracemalloc.start()
    model = make(spec, n_jobs=1).fit(X, Y)
    scores = model.predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.shape[0] * X.shape[1] / 3
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(
    "spec",
    ["br", "lp", "rakel:n_models=50", "homer:partition=random,k=8", "mlknn", "brknn", "mlc45", "forest:n_estimators=3"],
)
def test_wide_sparse_labels_are_never_dense(spec):
    X, Y = (
        np.random.default_rng(0).random((8000, 2)),
        sp.random_array((8000, 6000), density=2e-5, format="csr", rng=0).astype(bool),
    )
    make(spec).fit(X[:50], Y[:50, :5]).predict(X[:5])
    tracemalloc.start()
    model = make(spec, n_jobs=1).fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Y.shape[0] * Y.shape[1]
    assert model.predict(X[:3]).shape == (3, 6000)


@pytest.mark.parametrize(
    ("spec", "base"),
    [(spec, None) for spec in ALL] + [("ecc:n_chains=2", "cart"), ("br:estimator__n_estimators=5", "forest")],
)
def test_a_seed_fixes_the_result_for_any_threads_and_chunks(spec, base, monkeypatch):
    X, Y = mixed_data(300)
    state = np.random.get_state()[1].copy(), torch.get_rng_state(), torch.get_num_threads()
    expected = make(spec, base, n_jobs=1).fit(X, Y).predict_with_scores(X[:40])
    monkeypatch.setattr(devices, "CPU_CHUNK_BYTES", 3000)
    found = make(spec, base, n_jobs=3).fit(X, Y).predict_with_scores(X[:40])
    assert_array_equal(found[0], expected[0])
    assert_allclose(found[1], expected[1], atol=1e-6 if spec.startswith((*FLOAT32, "iblr", "boosting")) else 0, rtol=0)
    for before, after in zip(
        state, (np.random.get_state()[1], torch.get_rng_state(), torch.get_num_threads()), strict=True
    ):
        assert_array_equal(before, after)


@pytest.mark.parametrize(
    ("spec", "base"),
    [(spec, None) for spec in (*TRANSFORMATIONS, "forest:n_estimators=5", "br:tune=per_label")]
    + [("ecc:n_chains=2", "cart"), ("lp:estimator__n_estimators=3", "forest")],
)
def test_threads_that_take_their_own_rows_give_the_same_answers_and_leave_no_limit(spec, base, monkeypatch):
    X, Y = mixed_data(301, missing=False)
    model = make(spec, base, n_jobs=1).fit(X[:150], Y[:150])
    expected, limit, limits = model.predict_with_scores(X), torch.get_num_threads(), []
    kind = type(getattr(model, "estimator_", model))  # which shares out the rows
    predict = kind._predict
    monkeypatch.setattr(kind, "_predict", lambda *given: limits.append(torch.get_num_threads()) or predict(*given))
    monkeypatch.setattr(queries, "_STEPS_PER_THREAD", 1)
    model.set_params(n_jobs=3)
    for mode in (torch.inference_mode, torch.enable_grad):
        with mode():
            assert_array_equal(model.predict_with_scores(X), expected)
    assert limits == [1] * 6 or not queries.CAN_SERIALISE_TORCH
    with ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == limit


@every
def test_works_in_scikit_learns_tools(spec):
    X, Y = numeric_data(240)
    pipeline = make_pipeline(StandardScaler(), make(spec))
    scores = cross_val_predict(pipeline, X, Y, cv=3, method="predict_proba")
    train, test = next(KFold(3).split(X))
    fitted = clone(pipeline).fit(X[train], Y[train])
    assert_allclose(scores[test], fitted.predict_proba(X[test]))
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X))
    search = GridSearchCV(
        make(spec),
        {"categorical_features": ["auto", None]},
        scoring=metrics.scorer("ranking_loss"),
        cv=2,
        error_score="raise",
    )
    assert -0.5 < search.fit(sp.csr_array(X), Y).best_score_ <= 0
    predictions, scores = make(spec).fit(X[train], Y[train]).predict_with_scores(X[test])
    for form, scoring, expected in (
        (torch.tensor, "f1_micro", metrics.micro_f1(Y[test], predictions)),
        (pd.DataFrame, "roc_auc", metrics.macro_roc_auc(Y[test], scores)),
    ):
        assert cross_val_score(make(spec), form(X), form(Y), scoring=scoring, cv=[(train, test)]) == pytest.approx(
            expected
        )


def test_scikit_learns_scorers_take_two_labels_for_two_labels():
    X, Y = numeric_data(100, n_labels=2)
    model = BinaryRelevance().fit(X, Y)
    assert get_scorer("roc_auc")(model, X, Y) == pytest.approx(metrics.macro_roc_auc(Y, model.predict_proba(X)))


@every
def test_refitting_forgets_and_inputs_are_left_alone(spec):
    (X, Y), (other, labels) = mixed_data(), numeric_data(70, 3, 3, seed=1)
    other.flags.writeable = False
    kept, model = X.copy(), make(spec)
    model.fit(X, Y).predict(X)
    pd.testing.assert_frame_equal(X, kept)
    assert_array_equal(
        model.fit(other, labels).predict_proba(other), make(spec).fit(other, labels).predict_proba(other)
    )


@every
def test_bad_input_is_named(spec):
    X, Y = numeric_data(30)
    with pytest.raises(NotFittedError):
        make(spec).predict(X)
    for arguments, message in [
        ((X, Y[:-1]), "X has 30 rows but Y has 29"),
        ((X, Y * 2), "only 0 and 1, got 2 in row"),
        ((X, np.where(Y, 0.5, 0)), "only 0 and 1, got 0.5"),
        ((X, np.full(Y.shape, np.nan)), "unknown"),
        ((X, Y[:, 0]), "shape \\(rows, labels\\)"),
        ((np.where(X[4, 2] == X, np.inf, X), Y), "infinite value in row 4, column 'x2'"),
        ((X[:0], Y[:0]), "0 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            make(spec).fit(*arguments)
    with pytest.raises(ValueError, match=r"X has 5 features, but .* expecting 6"):
        make(spec).fit(X, Y).predict(X[:, 1:])
    with pytest.raises(ValueError, match="device='cuda:99' was asked for"):
        make(spec, device="cuda:99").fit(X, Y)


@pytest.mark.parametrize("index", [6, -1, 2_000_000_000])
def test_a_sparse_matrix_with_a_column_index_out_of_range_is_refused(index):
    X, Y = numeric_data()
    wrong = sp.csr_array(([1.0], [index], [0, 1]), shape=(1, 6))
    with pytest.raises(ValueError, match=f"X has 6 columns, but its column indices run from {index} to"):
        BinaryRelevance().fit(X, Y).predict(wrong)
    with pytest.raises(ValueError, match="must count from 0"):
        BinaryRelevance().fit(wrong, Y[:1])


def test_columns_in_another_form_are_refused():
    X, Y = mixed_data()
    model = BinaryRelevance().fit(X, Y)
    with pytest.raises(ValueError, match="'colour' holds numbers"):
        model.predict(X.assign(colour=1))
    with pytest.raises(ValueError, match="'many', in the number column 'a'"):
        model.predict(X.assign(a="many"))
    reordered = X.assign(colour=X["colour"].cat.reorder_categories(["blue", "red", "green"]))
    assert_array_equal(model.predict_proba(reordered), model.predict_proba(X))
    assert_array_equal(model.predict_proba(X.to_numpy()), model.predict_proba(X))


def test_millions_of_pairs_are_refused():
    with pytest.raises(ValueError, match="needs 4,498,500 models, and the limit is 2,000,000"):
        CalibratedLabelRanking().fit(np.eye(3), np.eye(3, 3000))

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

from mltorch import IBLR, MLkNN, metrics
from tests.helpers import numeric_data


def naive_iblr(X, Y, new, k, C):
    def counts(rows, is_training):
        distances = cdist(rows / np.ptp(X, axis=0), X / np.ptp(X, axis=0))
        if is_training:
            np.fill_diagonal(distances, np.inf)
        return Y[distances.argsort(axis=1)[:, :k]].sum(axis=1)

    train, test = counts(X, True), counts(new, False)
    models = [LogisticRegression(alpha=1 / C, solver="newton-cholesky", tol=1e-12).fit(train, y) for y in Y.T]
    return np.column_stack([model.predict_proba(test)[:, 1] for model in models])


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 15), st.sampled_from([0.01, 0.1, 10.0]), st.integers(1, 8))
def test_equals_scikit_learns_regression_on_naive_neighbour_counts(seed, k, C, n_labels):
    X, Y = numeric_data(200, 5, n_labels, seed)
    Y = np.column_stack([Y, np.arange(200) == 3])  # and a label with one row
    found = IBLR(k, C=C).fit(X[:150], Y[:150]).predict_proba(X[150:])
    assert_allclose(found, naive_iblr(X[:150], Y[:150], X[150:], k, C), atol=1e-6)


def test_it_learns_a_rare_label_from_its_neighbours_other_labels():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    Y = np.column_stack([X[:, 0] > 0.7, (X[:, 0] > 0.7) & (rng.random(3000) < 0.05)])
    ours, theirs = (
        metrics.macro_roc_auc(Y[2000:, 1:], model.fit(X[:2000], Y[:2000]).predict_proba(X[2000:])[:, 1:])
        for model in (IBLR(), MLkNN())
    )
    assert ours > 0.8 > theirs


def test_too_many_labels_are_refused():
    with pytest.raises(ValueError, match="up to 2,000 labels"):
        IBLR(1).fit(np.eye(3), np.eye(3, 2001))

import numpy as np
import pandas as pd
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from mltorch import BRkNN, MLkNN
from mltorch.neighbours.points import Points
from mltorch.neighbours.search import nearest
from mltorch.runtime.devices import CPU
from tests.helpers import mixed_data

SHAPES = {
    "smooth": lambda rng, shape: rng.normal(size=shape),
    "flags": lambda rng, shape: (rng.random(shape) < 0.2) * 1.0,
    "thirds": lambda rng, shape: rng.integers(0, 3, shape) / 3,
    "duplicates": lambda rng, shape: rng.normal(size=(4, shape[1]))[rng.integers(0, 4, shape[0])],
    "far clusters": lambda rng, shape: rng.normal(size=shape) + 1e6 * rng.integers(0, 2, (shape[0], 1)),
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e25,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-25,
}


def naive_neighbours(distances, k):
    rounded = np.array([[float(f"{value:.10e}") for value in row] for row in distances])
    return np.sort(np.argsort(rounded, axis=1, kind="stable")[:, :k], axis=1)


def test_search_is_exact_and_ties_go_to_the_lower_row():
    check_search(CPU)


def test_search_is_exact_on_a_gpu(gpu):
    check_search(gpu)


def check_search(device):
    @settings(max_examples=60)
    @given(
        st.sampled_from(list(SHAPES)),
        st.sampled_from([12, 70, 300]),
        st.integers(1, 9),
        st.integers(1, 11),
        st.booleans(),
        st.integers(0, 99),
    )
    def check(shape, n_rows, width, k, sparse, seed):
        rows = SHAPES[shape](np.random.default_rng(seed), (n_rows + 20, width))
        points, queries = (Points(sp.csr_array(part) if sparse else part) for part in (rows[:n_rows], rows[n_rows:]))
        distances = cdist(rows, rows[:n_rows], "sqeuclidean")
        np.fill_diagonal(distances, np.inf)
        found = np.vstack([nearest(points, asked, k, device, 2).cpu() for asked in (points, queries)])
        assert_array_equal(np.sort(found, axis=1), naive_neighbours(distances, k))

    check()


def naive_distances(train, other):
    total = 0
    for name, column in train.items():
        numeric = pd.api.types.is_float_dtype(column) and name != "flag"
        fill = column.mean() if numeric else column.mode()[0]
        a, b = (np.asarray(frame[name].fillna(fill)) for frame in (other, train))
        total = total + (((a[:, None] - b) / np.ptp(b)) ** 2 if numeric else a[:, None] != b)
    return total


def counts_by_definition(X, Y, new, k):
    own = naive_distances(X, X) + np.diag(np.full(len(X), np.inf))
    return (Y[naive_neighbours(distances, k)].sum(axis=1) for distances in (own, naive_distances(X, new)))


def test_mlknn_is_zhang_and_zhous():
    frame, Y = mixed_data(150)
    X, Y, new, k, s = frame[:100], Y[:100], frame[100:], 5, 0.5
    seen, counts = counts_by_definition(X, Y, new, k)
    expected = np.empty(counts.shape)
    for (row, label), count in np.ndenumerate(counts):
        has = Y[:, label] == 1
        joint = [
            (s + own.sum()) * (s + (seen[own, label] == count).sum()) / (s * (k + 1) + own.sum()) for own in (has, ~has)
        ]
        expected[row, label] = joint[0] / sum(joint)
    assert_allclose(MLkNN(k, smoothing=s).fit(X, Y).predict_proba(new), expected)
    assert_allclose(
        MLkNN(k, smoothing=s)
        .fit(X.assign(a=X["a"] + 1e7, same=3), Y)
        .predict_proba(new.assign(a=new["a"] + 1e7, same=9)),
        expected,
    )


def test_brknn_and_its_variants():
    frame, Y = mixed_data(150)
    X, Y, new = frame[:100], Y[:100], frame[100:]
    counts = list(counts_by_definition(X, Y, new, 6))[1]
    plain, never_empty, sized = (BRkNN(6, variant=variant).fit(X, Y).predict(new) for variant in (None, "a", "b"))
    assert_array_equal(BRkNN(6).fit(X, Y).predict_proba(new), counts / 6)
    empty = ~plain.any(axis=1)
    assert empty.any()
    assert_array_equal(never_empty[~empty], plain[~empty])
    assert_array_equal(counts[empty][never_empty[empty] == 1], counts[empty].max(axis=1))
    assert_array_equal(sized.sum(axis=1), np.floor(counts.sum(axis=1) / 6 + 0.5))
    assert (np.where(sized, counts, 9).min(axis=1) >= np.where(sized, 0, counts).max(axis=1)).all()


def test_scaling_can_be_switched_off():
    X, Y = [[0, 0.0], [100, 0.2]], [[1, 0], [0, 1]]
    assert BRkNN(1).fit(X, Y).predict([[40, 0.2]]).tolist() == [[0, 1]]
    assert BRkNN(1, scale=False).fit(X, Y).predict([[40, 0.2]]).tolist() == [[1, 0]]


def test_more_than_2_to_the_31_distances():
    rows = np.random.default_rng(0).normal(size=(47_000, 3))
    points = Points(rows)
    assert_array_equal(
        np.sort(nearest(points, points, 2, CPU, 2), axis=1), np.sort(KDTree(rows).query(rows, 3)[1][:, 1:], axis=1)
    )

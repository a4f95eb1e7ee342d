import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

from mltorch import BinaryRelevance
from mltorch.evaluation import GivenSplit, IterativeStratifiedGroupKFold, IterativeStratifiedKFold, Repeated, WekaKFold
from tests.helpers import numeric_data


def chi_squared(Y, splits):
    counts = np.array([Y[test].sum(axis=0) for _, test in splits])
    return ((counts - counts.mean(axis=0)) ** 2 / counts.mean(axis=0)).sum()


@settings(max_examples=50)
@given(
    st.sampled_from([WekaKFold, IterativeStratifiedKFold]), st.integers(2, 7), st.integers(7, 70), st.integers(0, 99)
)
def test_folds_partition_the_rows_evenly_and_repeat(kind, n_splits, n_rows, seed):
    Y = np.random.default_rng(seed).random((n_rows, 4)) < [0, 0.1, 0.5, 1]
    splits = list(kind(n_splits, random_state=seed).split(Y, Y))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(n_rows))
    assert np.ptp([len(test) for _, test in splits]) <= 1
    for (train, test), again in zip(splits, kind(n_splits, random_state=seed).split(Y, sp.csr_array(Y)), strict=True):
        assert sorted([*train, *test]) == list(range(n_rows))
        assert_array_equal(test, again[1])


def test_stratification_is_as_even_as_whole_numbers_allow():
    Y = numeric_data(1000, n_labels=8)[1]
    counts = np.array([Y[test].sum(axis=0) for _, test in IterativeStratifiedKFold().split(Y, Y)])
    assert np.ptp(counts, axis=0).max() <= 1


@settings(max_examples=30)
@given(st.integers(0, 99), st.integers(5, 200))
def test_groups_stay_together_and_no_fold_is_empty(seed, n_groups):
    rng, Y = np.random.default_rng(seed), numeric_data(300)[1]
    groups = np.append(np.arange(5), rng.zipf(1.3, 295) % n_groups).astype(str)
    for train, test in IterativeStratifiedGroupKFold(5, random_state=seed).split(Y, Y, groups):
        assert len(test) and not set(groups[train]) & set(groups[test])


def test_grouped_folds_are_balanced():
    X, Y = numeric_data(2000, n_labels=8)
    groups = np.argsort(np.argsort(X[:, 0])) // 9
    ours = list(IterativeStratifiedGroupKFold(5).split(X, Y, groups))
    assert chi_squared(Y, ours) < chi_squared(Y, GroupKFold(5, shuffle=True, random_state=0).split(X, Y, groups)) / 10
    assert np.ptp([len(test) for _, test in ours]) <= 9


def test_they_are_scikit_learn_splitters():
    X, Y = numeric_data(60)
    for cv, count in (
        (Repeated(IterativeStratifiedKFold(3), 2), 6),
        (Repeated(KFold(2, shuffle=True, random_state=0), 2), 4),
        (GivenSplit(50), 1),
    ):
        assert len(cross_val_score(BinaryRelevance(), X, Y, cv=cv)) == cv.get_n_splits() == count
        assert len({tuple(test) for _, test in cv.split(X, Y)}) == count
    assert (
        len(cross_val_score(BinaryRelevance(), X, Y, groups=np.arange(60) // 4, cv=IterativeStratifiedGroupKFold(3)))
        == 3
    )
    with pytest.raises(ValueError, match="10 folds need at least as many groups, got 2"):
        next(IterativeStratifiedGroupKFold().split(X, Y, np.arange(60) % 2))

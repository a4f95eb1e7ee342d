from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_array_equal

from mltorch import LabelPowerset, PrunedSets
from tests.helpers import numeric_data


def naive_pruning(Y, p, strategy, b):
    """The rows to train on, and the label set of each."""
    sets = [frozenset(np.flatnonzero(row)) for row in Y]
    counts = Counter(sets)
    frequent = [own for own in counts if counts[own] > min(p, max(counts.values()) - 1)]
    for row, own in enumerate(sets):
        subsets = sorted(
            (part for part in frequent if part and part < own), key=lambda part: (-len(part), -counts[part])
        )
        kept = subsets[:b] if strategy == "a" else [part for part in subsets if len(part) > b]
        for part in [own] if own in frequent else kept:
            yield row, [label in part for label in range(Y.shape[1])]


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(0, 6), st.sampled_from("ab"), st.integers(0, 3), st.booleans())
def test_equals_label_powerset_on_naively_pruned_rows(seed, p, strategy, b, weighted):
    X, Y = numeric_data(150, 5, 7, seed)
    weights = np.random.default_rng(seed).integers(1, 4, 150) if weighted else np.ones(150)
    rows, sets = map(np.array, zip(*naive_pruning(Y, p, strategy, b), strict=True))
    expected = LabelPowerset().fit(X[rows], sets, weights[rows]).predict_with_scores(X)
    assert_array_equal(PrunedSets(p=p, strategy=strategy, b=b).fit(X, Y, weights).predict_with_scores(X), expected)


def test_it_predicts_only_frequent_sets_and_without_pruning_is_label_powerset():
    X, Y = numeric_data(300, 5, 7)
    counts = Counter(map(tuple, Y))
    assert min(counts[tuple(row)] for row in PrunedSets(p=5).fit(X, Y).predict(X)) > 5
    assert_array_equal(PrunedSets(p=0).fit(X, Y).predict_proba(X), LabelPowerset().fit(X, Y).predict_proba(X))


@pytest.mark.parametrize("wrong", [{"p": -1}, {"strategy": "c"}, {"b": 1.5}])
def test_a_wrong_parameter_is_named(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        PrunedSets(**wrong).fit(*numeric_data())

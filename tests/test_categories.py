"""Numbers find the codes of their categories."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, strategies as st
from numpy.testing import assert_array_equal

from mltorch.features.schema import Schema

VALUES = [-3, -0.5, 0, 0, 0, 1, 2, 7.25, 1e9, np.nan]


@given(st.integers(0, 10**6), st.sampled_from([np.array, np.asfortranarray, sp.csr_array, pd.DataFrame]))
def test_a_code_is_the_place_among_the_training_values_and_the_input_is_kept(seed, form):
    rng = np.random.default_rng(seed)
    X, new = rng.choice(VALUES, (rng.integers(1, 15), 5)), rng.choice(VALUES, (20, 5))
    schema, _ = Schema.learn(form(X), rng.random(5) < 0.7)
    expected = new.copy()
    for j in schema.categories:
        known = sorted({value for value in X[:, j] if value == value})
        expected[:, j] = [known.index(v) if v in known else -1 if v == v else v for v in new[:, j]]
    given_rows = form(new.copy())
    assert_array_equal(sp.csr_array(schema.encode(given_rows, "").matrix).toarray(), expected)
    assert_array_equal(sp.csr_array(given_rows).toarray(), new)


def test_each_column_may_come_as_text_or_as_numbers():
    frame = pd.DataFrame({"size": ["10", "large", "2"], "grade": ["3", "1", "2"], "colour": ["red", "red", "blue"]})
    schema, _ = Schema.learn(frame, list(frame))
    numbers = frame.assign(size=[2, 10, 5], grade=[1, 2, 3], colour=np.nan)
    expected = [[1, 0, np.nan], [0, 1, np.nan], [-1, 2, np.nan]]
    for rows in (numbers, numbers.astype({"grade": str}), numbers.astype({"size": str}), numbers.to_numpy()):
        assert_array_equal(schema.encode(rows, "").matrix, expected)
    with pytest.raises(ValueError, match="'colour' holds numbers"):
        schema.encode(sp.csr_array((1, 3)), "")


def test_a_pickle_leaves_out_the_look_up_tables():
    X = sp.eye_array(3, 100_000, format="csr") * 2
    schema, features = Schema.learn(X, [1])
    pickled = pickle.dumps(schema)
    assert len(pickled) < 2 * X.shape[1]
    assert (pickle.loads(pickled).encode(X, "").matrix != features.matrix).nnz == 0


@pytest.mark.parametrize("count", [1, 31, 32, 33, 64, 1000])
def test_every_value_of_a_column_with_many_finds_its_place(count):
    schema, _ = Schema.learn(2.0 * np.arange(count)[:, None] + 2, [0])
    values = np.arange(1, 2 * count + 2)
    assert_array_equal(schema.encode(values[:, None], "").matrix[:, 0], np.where(values % 2, -1, values // 2 - 1))

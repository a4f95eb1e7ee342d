"""The validation splitter with scikit-learn's interface."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.model_selection import BaseCrossValidator

from mltorch.columns.labels import read_labels
from mltorch.columns.row_metadata import encode_groups, get_row_metadata
from mltorch.features.containers import from_tensor
from mltorch.model_selection.validation import Split, ValidationSplitter
from mltorch.runtime.checks import check_integer, make_rng
from mltorch.runtime.threads import count_threads


class ValidationKFold(BaseCrossValidator):
    """The folds that mltorch's estimators use internally: whole groups, blocks of time, or stratified random rows.

    Duplicates stay in one fold. X is searched for them, and for a date column.
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 5, *, random_state: Any = 1) -> None:
        self.n_splits = check_integer("n_splits", n_splits, 2)
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return `n_splits`, or fewer if X is given and has fewer groups or distinct times."""
        return self.n_splits if X is None else len(list(self.split(X, y, groups)))

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        yield from create_splitter(X, y, groups).make_splits(self.n_splits, make_rng(self.random_state))[0]


def create_splitter(X: Any, Y: Any, groups: Any = None) -> ValidationSplitter:
    """X, Y and `groups` are as in `fit`, but Y may also be one target or None."""
    row_count = X.shape[0] if hasattr(X, "shape") else len(X)
    if Y is None or (isinstance(Y, np.ndarray | pd.Series) and Y.ndim == 1 and Y.dtype != object):
        classes = np.zeros(row_count, np.int64) if Y is None else pd.factorize(Y, use_na_sentinel=False)[0]
        strata = sp.csr_array((np.ones(len(classes), bool), (np.arange(len(classes)), classes)))
    else:
        strata = sp.csr_array(read_labels(from_tensor(Y)).values == 1)
    if row_count < 2:
        raise ValueError(f"A split needs at least 2 rows, got {row_count}.")
    if strata.shape[0] != row_count:
        raise ValueError(f"X has {row_count} rows but Y has {strata.shape[0]}.")
    metadata = get_row_metadata(X, None if groups is None else encode_groups(from_tensor(groups), row_count))
    return ValidationSplitter.from_data(X, strata, metadata, count_threads(-1))

"""An X argument, in any container but a tensor, as a table."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mltorch.columns.frames import as_frame, as_rows, table_of
from mltorch.columns.named import names_of
from mltorch.columns.table import TEXT, Column, Table, is_list, is_text


def as_matrix(X: Any) -> Any:
    """X as a float64 array or CSR matrix if it is nothing but numbers without names, else as a table. Never empty."""
    if isinstance(X, Table):
        return X
    frame = as_frame(X)
    X = as_rows(X) if frame is None else frame
    if len(X.shape) == 1 and len(X) and X.dtype.kind == "O":  # a list of texts, or of vectors
        table = table_of(pd.DataFrame({0: X}))
        if table.arrays and is_text(table.arrays[0].type):
            table.declared = {0: Column(TEXT)}
        if table.categories or table.declared or is_list(table.arrays[0].type):
            return table
    if (
        frame is None
        and X.dtype == object
        and X.ndim < 2
        and any(isinstance(each, str | dict) for each in np.ravel(X)[:1])
    ):
        raise ValueError("X must be rows. Put a single text in a list, and make a DataFrame of dicts.")
    if len(X.shape) != 2:
        raise ValueError(
            f"X must be 2-D, (rows, features), got shape {X.shape}. Reshape your data with "
            "X.reshape(1, -1) for one row or X.reshape(-1, 1) for one feature."
        )
    if 0 in X.shape:
        missing = "feature(s)" if X.shape[0] else "sample(s)"
        raise ValueError(f"X has 0 {missing} (shape={X.shape}) while a minimum of 1 is required.")
    if frame is not None:
        return table_of(frame)
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers.")
    if sp.issparse(X):
        return _within_its_columns(canonical_csr(X))
    if X.dtype.kind not in "biuf":
        return table_of(pd.DataFrame(X))
    return np.ascontiguousarray(np.ma.filled(X.astype(np.float64, copy=False), np.nan))


def as_table(X: Any) -> Table:
    data = as_matrix(X)
    if isinstance(data, Table):
        return data
    names = names_of(X)
    return Table(names or [f"x{j}" for j in range(data.shape[1])], data.shape[0], data, positional=names is None)


def _within_its_columns(X: sp.csr_array) -> sp.csr_array:
    """SciPy lets a matrix be built with any indices, and our kernels check none."""
    if (X.indices.view(f"u{X.indices.itemsize}") >= X.shape[1]).any():  # as unsigned, a negative one is large
        raise ValueError(
            f"X has {X.shape[1]} columns, but its column indices run from {X.indices.min()} to {X.indices.max()}. "
            "They must count from 0."
        )
    return X


def canonical_csr(matrix: Any) -> sp.csr_array:
    """A float64 CSR matrix with sorted indices and no stored zeros. The argument is left unchanged."""
    if type(matrix) is not sp.csr_array or matrix.dtype != np.float64:
        matrix = sp.csr_array(matrix, dtype=np.float64, copy=matrix.dtype != np.float64)
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def holds_only_0_and_1(matrix: Any) -> np.ndarray:
    """The mask of the columns whose known values are all 0 or 1."""

    def other(values: np.ndarray) -> np.ndarray:
        return (values != 0) & (values != 1) & (values == values)

    if not isinstance(matrix, np.ndarray):
        return np.bincount(matrix.indices[other(matrix.data)], minlength=matrix.shape[1]) == 0
    only: Any = ~other(matrix[:32]).any(axis=0)  # the first rows settle nearly every numeric column
    return only & ~other(matrix).any(axis=0) if only.any() else only

"""Reading NumPy's .npz."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from mltorch.columns.limits import FREE_BINARY_BYTES, DataError, check_cells, check_columns, check_expansion
from mltorch.columns.table import Table
from mltorch.datasets.formats.options import FileOptions
from mltorch.datasets.formats.streams import seekable
from mltorch.runtime.checks import checked_csr


def read_npz(path: Path, options: FileOptions) -> Iterator[Table]:
    """The arrays X and Y, each dense or as the parts of a CSR matrix, and optionally their columns' names."""
    source = seekable(path)
    with zipfile.ZipFile(source) as archive:
        check_expansion(path.stat().st_size, sum(member.file_size for member in archive.infolist()), FREE_BINARY_BYTES)
        arrays = {}
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy").lower()] = np.lib.format.read_array(member, allow_pickle=False)
    X, Y = _matrix(arrays, "x"), _matrix(arrays, "y")
    if X is None:
        raise DataError(
            f"there is no array X, nor X_data, X_indices, X_indptr and X_shape. It holds {', '.join(arrays)}."
        )
    names, labels = _names(arrays, "feature_names", "x", X.shape[1]), None
    if Y is not None:
        if Y.shape[0] != X.shape[0]:
            raise DataError(f"X has {X.shape[0]} rows but Y has {Y.shape[0]}.")
        labels = list(range(len(names), len(names) + Y.shape[1]))
        names += _names(arrays, "label_names", "y", Y.shape[1])
        if sp.issparse(X):
            X = sp.hstack([X, sp.csr_array(Y)], format="csr")
        else:
            check_cells(Y.shape[0], Y.shape[1], "labels")
            X = np.hstack([X, Y.toarray() if sp.issparse(Y) else Y])
    if X.shape[0]:
        yield Table(names, X.shape[0], X, labels=labels, all_features=True, positional="feature_names" not in arrays)


def _matrix(arrays: dict[str, np.ndarray], name: str) -> Any:
    parts = [arrays.get(f"{name}_{part}") for part in ("data", "indices", "indptr", "shape")]
    matrix: Any = arrays.get(name)
    if matrix is None and all(part is not None for part in parts):
        matrix = checked_csr(*parts)
    if matrix is None:
        return None
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or matrix.shape[1] == 0:
        raise DataError(f"{name.upper()} must be a 2-D array of numbers, got {matrix.dtype} of shape {matrix.shape}.")
    check_columns(matrix.shape[1])
    return matrix.astype(np.float64, copy=False)


def _names(arrays: dict[str, np.ndarray], key: str, prefix: str, count: int) -> list[str]:
    if key not in arrays:
        return [f"{prefix}{j}" for j in range(count)]
    if arrays[key].shape != (count,):
        raise DataError(f"{key} must have {count} names, got shape {arrays[key].shape}.")
    return arrays[key].astype(str).tolist()

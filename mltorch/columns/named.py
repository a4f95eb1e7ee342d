"""Matrices that remember their columns' names, so that `fit(data.X, data.Y)` learns them as it does a frame's."""

from typing import Any

import numpy as np
import scipy.sparse as sp


def _picks_rows(key: Any) -> bool:
    if not isinstance(key, tuple):
        return True
    return len(key) == 2 and (key[1] is Ellipsis or (isinstance(key[1], slice) and key[1] == slice(None)))


class _Named:
    """A choice of rows keeps the names. Any other result has none."""

    column_names: list[str] | None = None
    parents: np.ndarray | None = None  # of labels in a hierarchy: pairs of a child's column and its parent's
    row_metadata: Any = None  # the `RowMetadata` of a dataset's X

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)  # type: ignore[misc]
        if isinstance(part, _Named) and part.ndim == 2 and _picks_rows(key):  # type: ignore[attr-defined]
            part.column_names, part.parents = self.column_names, self.parents
            if self.row_metadata is not None:
                part.row_metadata = self.row_metadata.take(key[0] if isinstance(key, tuple) else key)
        return part


class NamedArray(_Named, np.ndarray):
    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return result[()] if return_scalar else np.asarray(result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Rows that are stacked keep the names and the hierarchy that they all have."""
        result = super().__array_function__(function, types, args, kwargs)
        if function in (np.vstack, np.concatenate) and (names := names_of(self)) and result.shape[1:] == (len(names),):
            return (
                with_names(result, names, self.parents) if all(names_of(each) == names for each in args[0]) else result
            )
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle is of a plain array, which opens without mltorch."""
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class NamedSparse(_Named, sp.csr_array):
    """A CSR matrix."""


def with_names(matrix: Any, names: list[str], parents: np.ndarray | None = None) -> Any:
    named = NamedSparse(matrix) if sp.issparse(matrix) else matrix.view(NamedArray)
    named.column_names, named.parents = names, parents
    return named


def names_of(matrix: Any) -> list[str] | None:
    names = matrix.column_names if isinstance(matrix, _Named) else None
    return names if names is not None and matrix.shape[1:] == (len(names),) else None


def parents_of(matrix: Any) -> np.ndarray | None:
    return matrix.parents if names_of(matrix) else None

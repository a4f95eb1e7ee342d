"""Applying an estimator's `categorical_features` parameter to a table."""

from dataclasses import replace
from typing import Any

import numpy as np

from mltorch.columns.frames import category_text
from mltorch.columns.table import CATEGORY, NUMBER, Column, Table, is_number
from mltorch.features.containers import Matrix


def declare_categorical_columns(table: Table, nominal: np.ndarray) -> Table:
    """With `categorical_features` given, the chosen columns are categories, and no other is."""
    declared = {j: Column(NUMBER) for j in table.categories if not nominal[j]}
    for j in np.flatnonzero(nominal).tolist():
        is_numeric = j not in table.categories and (j not in table.arrays or is_number(table.arrays[j].type))
        declared[j] = Column(NUMBER if is_numeric else CATEGORY)  # numbers get their codes from `NumberCoder`
    return replace(table, declared=table.declared | declared)


def list_categories(column: np.ndarray) -> list[str]:
    values = np.unique(column)
    return [category_text(value) for value in values.tolist() if value == value]


def get_column_values(matrix: Matrix, columns: list[int]) -> dict[int, np.ndarray]:
    """The values of the ascending `columns`. A sparse one gives its stored values, and one 0 if it has any."""
    if isinstance(matrix, np.ndarray) or not columns:
        return {j: matrix[:, j] for j in columns}
    cells = np.flatnonzero(np.bincount(columns, minlength=matrix.shape[1])[matrix.indices])
    cells = cells[np.argsort(matrix.indices[cells], kind="stable")]
    parts = np.split(matrix.data[cells], np.searchsorted(matrix.indices[cells], columns[1:]))
    return {j: np.append(part, [0] * (len(part) < matrix.shape[0])) for j, part in zip(columns, parts, strict=True)}


def read_categorical_mask(categorical_features: Any, table: Table) -> np.ndarray:
    n_columns, values = len(table.names), np.asarray([] if categorical_features is None else categorical_features)
    mask = np.zeros(n_columns, bool)
    if values.ndim == 1 and values.dtype == bool and len(values) == n_columns:
        return values
    if values.ndim == 1 and values.dtype.kind in "UO":
        for name in values.tolist():
            if table.positional or name not in table.names:
                raise ValueError(f"categorical_features names {name!r}, which is not a named column of X.")
        return np.isin(np.array(table.names), values)
    if values.ndim != 1 or (
        values.size and (values.dtype.kind not in "iu" or values.min() < 0 or values.max() >= n_columns)
    ):
        raise ValueError(
            f"categorical_features must be 'auto', None, a mask of {n_columns} booleans, or a list of column "
            f"names or positions, got {categorical_features!r}."
        )
    mask[values.astype(np.int64)] = True
    return mask

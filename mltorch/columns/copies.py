"""Rows that are equal, and whether they can be so by chance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mltorch.columns.table import TEXT, Table, is_list, texts_of
from mltorch.columns.words import Words

_CHANCE = 0.02  # the number of copies that a row must be expected to have by chance, at most
_TEXT_CHANCE = 1e-6  # that two texts are written alike, which the column's own counts cannot show
_MOST_COPIES = 20  # beyond this, and a 20th of the data, equal rows are a common kind of row


def first_equal(table: Table, columns: Sequence[int] | None = None) -> np.ndarray:
    """For each row, the first one that equals it in these columns, by default all."""
    columns = range(len(table.names)) if columns is None else columns
    rows, group = np.arange(table.n_rows), np.zeros(table.n_rows, np.int64)
    if sp.issparse(table.matrix):
        group = pd.factorize(_row_hashes(table.select([j for j in columns if j not in table.arrays]).matrix))[0]
        columns = [j for j in columns if j in table.arrays]
    for column in columns:  # each parts the groups further, and rows that are left alone drop out
        codes = _codes(table, column, rows)
        group = pd.factorize(group * (codes.max() + 1) + codes)[0]
        repeated = np.bincount(group)[group] > 1
        rows, group = rows[repeated], group[repeated]
        if not len(rows):
            break
    first = np.arange(table.n_rows)
    _, starts, places = np.unique(group, return_index=True, return_inverse=True)
    first[rows] = rows[starts][places]
    return first


def first_copy(table: Table, first: np.ndarray | None = None) -> np.ndarray:
    """Like `first_equal`, which gives `first`, but a row that could equal others by chance stands for itself.

    A row's chance is the product of its values' shares in their columns.
    """
    first, own = first_equal(table) if first is None else first, np.arange(table.n_rows)
    sizes = np.bincount(first, minlength=table.n_rows)
    leaders = np.flatnonzero((sizes > 1) & (sizes <= max(_MOST_COPIES, table.n_rows // 20)))
    is_copied = np.zeros(table.n_rows, bool)
    if len(leaders):
        is_copied[leaders] = _is_unlikely(table, leaders)
    return np.where(is_copied[first], first, own)


def _is_unlikely(table: Table, rows: np.ndarray) -> np.ndarray:
    limit, is_sparse = np.log(_CHANCE / table.n_rows), sp.issparse(table.matrix)
    log_chance = _sparse_log_chances(table.matrix, rows) if is_sparse else np.zeros(len(rows))
    for column in table.arrays if is_sparse else range(len(table.names)):
        if log_chance.max() < limit:
            break
        codes = _codes(table, column, np.arange(table.n_rows))
        log_chance += np.log(np.bincount(codes)[codes[rows]] / table.n_rows)
        if table.kind(column) == TEXT:
            log_chance += np.log(_TEXT_CHANCE) * (codes[rows] > 0)
    return log_chance < limit


def _codes(table: Table, column: int, rows: np.ndarray) -> np.ndarray:
    """Equal values get equal codes, and a missing one 0."""
    if column not in table.arrays:
        return pd.factorize(table.matrix[rows, column])[0] + 1
    cells = table.arrays[column]
    cells = cells if len(rows) == table.n_rows else cells.take(rows)
    one = Table.of_arrays([table.names[column]], [texts_of(cells.to_pylist()) if is_list(cells.type) else cells])
    return Words.exactly(one.text(0)).places + 1


def _cell_hashes(matrix: sp.csr_array) -> np.ndarray:
    return pd.util.hash_array(pd.util.hash_array(matrix.data) + matrix.indices.astype(np.uint64))


def _row_sums(matrix: sp.csr_array, by_cell: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([np.zeros(1, by_cell.dtype), by_cell.cumsum()])[matrix.indptr])


def _row_hashes(matrix: sp.csr_array) -> np.ndarray:
    return _row_sums(matrix, _cell_hashes(matrix) * (matrix.data != 0))


def _sparse_log_chances(matrix: sp.csr_array, rows: np.ndarray) -> np.ndarray:
    n_rows, own = matrix.shape[0], matrix[rows]
    cells, distinct = pd.factorize(_cell_hashes(own))
    found = pd.Index(distinct).get_indexer(_cell_hashes(matrix))
    counts = np.bincount(found + 1, minlength=len(distinct) + 1)[1:].clip(1)
    of_zero = np.log(np.maximum(1, n_rows - np.bincount(matrix.indices, minlength=matrix.shape[1])) / n_rows)
    return of_zero.sum() + _row_sums(own, np.log(counts[cells] / n_rows) - of_zero[own.indices])

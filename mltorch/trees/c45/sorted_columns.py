"""The training features, sorted once for all the trees that grow on them.

A column is a list of 64-bit entries in order of value, unknown values last. An entry holds all that a scan
needs, so that scans and partitions read memory in order:

    | rank of the value: 24 | span: 15 | row: 24 | class, for a binary target: 1 |

The span is the number of higher values too close to this one for a cut to lie between them. A nominal value's
rank is its code. A sparse column leaves out the rows that hold its *implicit* value. A *flag* is a sparse
nominal column with two values and no unknown one.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.features.containers import Matrix
from mltorch.runtime.compiled import as_int, inlined, kernel
from mltorch.runtime.threads import map_threads, spans

ROW_MASK = (1 << 24) - 1
SPAN_MASK = (1 << 15) - 1
UNKNOWN = (1 << 24) - 1  # the rank of an unknown value
MAX_ROWS = ROW_MASK - 1
DENSE = -1  # in place of an implicit rank
AHEAD = 512  # entries to prefetch; without that, lists too large for the cache take twice as long per row

_SPARSE_BELOW = 0.1  # share of non-zeros under which skipping the zeros beats the faster dense scans
_CELLS_PER_TASK = 1 << 17


class Columns(NamedTuple):
    entries: np.ndarray  # uint64; all the lists, end to end
    values: np.ndarray  # float64; from each list's start, its distinct values by rank
    start: np.ndarray  # (columns,)
    stop: np.ndarray  # (columns,)
    n_values: np.ndarray  # (columns,) 0 for a numeric column
    implicit: np.ndarray  # (columns,) the implicit value's rank, or DENSE
    zero_reach: np.ndarray  # (columns,) as `reach_of`, for a numeric column's implicit zero
    is_flag: np.ndarray  # (columns,)
    is_coded: np.ndarray  # (columns,) nominal, and so can meet an unseen value; 0/1 columns cannot
    place: np.ndarray  # (columns,) a dense column's row in `ranks`
    ranks: np.ndarray  # (dense columns, rows)
    row_start: np.ndarray  # the sparse columns again, row by row: a CSR matrix of ranks
    row_columns: np.ndarray
    row_ranks: np.ndarray
    n_features: int  # the columns from here on are labels
    has_unknown: bool


@inlined
def rank_of(entry: np.uint64) -> int:
    return as_int(entry >> np.uint64(40))


@inlined
def row_of(entry: np.uint64) -> int:
    return as_int(entry >> np.uint64(1)) & ROW_MASK


@inlined
def class_of(entry: np.uint64) -> int:
    return as_int(entry) & 1


@inlined
def reach_of(entry: np.uint64) -> int:
    """The highest rank that is too close to this entry's for a cut."""
    return rank_of(entry) + (as_int(entry >> np.uint64(25)) & SPAN_MASK)


@inlined
def rank_at(columns: Columns, row: int, column: int) -> int:
    """Look one cell up."""
    if columns.implicit[column] == DENSE:
        return as_int(columns.ranks[columns.place[column], row])
    low, size = columns.row_start[row], columns.row_start[row + 1] - columns.row_start[row]
    while size > 1:
        half = size >> 1
        low += half * (columns.row_columns[np.uintp(low + half)] <= column)
        size -= half
    found = size == 1 and columns.row_columns[low] == column
    return as_int(columns.row_ranks[low]) if found else columns.implicit[column]


def sort_columns(
    X: Matrix, n_values: np.ndarray, is_coded: np.ndarray, labels: sp.csc_array | None, threads: int
) -> Columns:
    """Sort the encoded features, followed by `labels` as 0/1 columns."""
    n_rows, n_features = X.shape
    if n_rows > MAX_ROWS:
        raise ValueError(f"C4.5 takes at most {MAX_ROWS:,} training rows, got {n_rows:,}.")
    dense, is_dense, sparse, implicit_value = _separate(X, n_values)
    if labels is not None:
        sparse = sp.hstack([sparse, labels], format="csc", dtype=np.float64)
        n_values = np.append(n_values, np.full(labels.shape[1], 2))
        is_dense, is_coded, implicit_value = (
            np.pad(array, (0, labels.shape[1])) for array in (is_dense, is_coded, implicit_value)
        )

    # Dense lists come first. Each sparse list has room for its implicit value's place in `values`.
    stored = np.diff(sparse.indptr)
    place = np.cumsum(is_dense) - 1
    sparse_start = dense.size + sparse.indptr[:-1].astype(np.int64) + np.arange(len(stored))
    start = np.where(is_dense, place * n_rows, sparse_start)
    size = dense.size + sparse.nnz + len(stored)
    columns = Columns(
        entries=np.empty(size, np.uint64),
        values=np.empty(size),
        start=start,
        stop=start + np.where(is_dense, n_rows, stored),
        n_values=n_values.astype(np.int64),
        implicit=np.full(len(stored), DENSE),
        zero_reach=np.zeros(len(stored), np.int64),
        is_flag=~is_dense & (n_values == 2),
        is_coded=np.array(is_coded),
        place=place,
        ranks=np.empty(dense.shape, np.uint32),
        row_start=np.zeros(n_rows + 1, np.int64),
        row_columns=np.empty(sparse.nnz, np.uint32),
        row_ranks=np.empty(sparse.nnz, np.uint32),
        n_features=n_features,
        has_unknown=False,
    )
    dense_ids = np.flatnonzero(is_dense)

    def sort_dense(part: slice) -> bool:
        block = np.ascontiguousarray(dense[part])
        order = np.argsort(block, axis=1)
        ordered = np.take_along_axis(block, order, axis=1).ravel()
        bounds = np.arange(len(block) + 1) * n_rows
        return _write_lists(columns, dense_ids[part], bounds, order.ravel(), ordered, np.empty(0))

    parts = spans(len(dense), _CELLS_PER_TASK // n_rows)
    unknown = any(map_threads(sort_dense, parts, threads))
    if len(dense_ids) < len(stored):
        unknown |= _sort_sparse(columns, sparse, np.flatnonzero(~is_dense), implicit_value)
    return columns._replace(has_unknown=unknown)


def _separate(X: Matrix, n_values: np.ndarray) -> tuple[np.ndarray, np.ndarray, sp.csc_array, np.ndarray]:
    """The dense columns as rows and their mask; the other columns' stored cells and implicit values."""
    n_rows, n_features = X.shape
    implicit = np.zeros(n_features)
    if isinstance(X, np.ndarray):
        filled = np.count_nonzero(X, axis=0)
        implicit[(n_values == 2) & (2 * filled > n_rows)] = 1
    else:
        X = X.tocsc()
        filled = np.diff(X.indptr)
    is_dense = (n_values != 2) & (filled >= _SPARSE_BELOW * n_rows)
    if is_dense.all() and isinstance(X, np.ndarray):
        return X.T, is_dense, sp.csc_array(X.shape), implicit
    if isinstance(X, np.ndarray):
        column, row = np.divmod(np.flatnonzero(((X != implicit) & ~is_dense).T), n_rows)  # noqa: SIM300
        bounds = np.searchsorted(column, np.arange(n_features + 1))
        return X.T[is_dense], is_dense, sp.csc_array((X[row, column], row, bounds), shape=X.shape), implicit
    keep = np.repeat(~is_dense, filled)
    bounds = np.append(0, np.cumsum(filled * ~is_dense))
    sparse = sp.csc_array((X.data[keep], X.indices[keep], bounds), shape=X.shape)
    return X[:, is_dense].T.toarray(), is_dense, sparse, implicit


def _sort_sparse(columns: Columns, sparse: sp.csc_array, ids: np.ndarray, implicit: np.ndarray) -> bool:
    rows, values = sparse.indices.astype(np.int64), sparse.data
    if not columns.is_flag[ids].all() or np.isnan(values).any():
        order = np.lexsort((values, np.repeat(np.arange(sparse.shape[1]), np.diff(sparse.indptr))))
        rows, values = rows[order], values[order]
    bounds = np.append(sparse.indptr[ids], sparse.nnz).astype(np.int64)
    unknown = _write_lists(columns, ids, bounds, rows, np.array(values), implicit[ids])
    np.cumsum(np.bincount(rows, minlength=sparse.shape[0]), out=columns.row_start[1:])
    _write_rows(columns, ids, columns.row_start.copy())
    return unknown


@kernel
def _write_lists(
    columns: Columns, ids: np.ndarray, bounds: np.ndarray, rows: np.ndarray, values: np.ndarray, implicit: np.ndarray
) -> bool:
    """Encode columns from their cells in order of value, and say whether any value is unknown."""
    any_unknown = False
    for i, column in enumerate(ids):
        own_rows, own_values = rows[bounds[i] : bounds[i + 1]], values[bounds[i] : bounds[i + 1]]
        entries = columns.entries[columns.start[column] : columns.stop[column]]
        distinct = columns.values[columns.start[column] :]
        known = len(entries)
        while known and np.isnan(own_values[known - 1]):
            known -= 1
            entries[known] = _entry(as_int(UNKNOWN), as_int(0), own_rows[known])
            any_unknown = True
            columns.is_flag[column] = False
        if columns.n_values[column]:
            for j in range(known):
                entries[j] = _entry(as_int(own_values[j]), as_int(0), own_rows[j])
            if len(implicit):
                columns.implicit[column] = as_int(implicit[i])
        else:
            columns.implicit[column], columns.zero_reach[column] = _write_numeric(
                entries, distinct, own_rows, own_values[:known], len(implicit) > 0
            )
        if not len(implicit):
            ranks = columns.ranks[columns.place[column]]
            for entry in entries:
                ranks[row_of(entry)] = rank_of(entry)
    return any_unknown


@inlined
def _write_numeric(
    entries: np.ndarray, distinct: np.ndarray, rows: np.ndarray, values: np.ndarray, sparse: bool
) -> tuple[int, int]:
    """Rank one column's known values. Returns the rank and reach of its implicit zero, or DENSE."""
    count, zero = 0, as_int(DENSE)
    for j in range(len(values) + 1):
        if sparse and zero == DENSE and (j == len(values) or values[j] > 0):
            zero, distinct[count] = count, 0.0
            count += 1
        if j < len(values):
            distinct[count] = values[j]
            count += count == 0 or values[j] > distinct[count - 1]
            entries[j] = count - 1
    if count == 0:
        return zero, zero
    # J48 cuts only gaps above 1e-5, which would leave a feature on a tiny scale unsplittable.
    gap, reach = min(1e-5, (distinct[count - 1] - distinct[0]) / 100), as_int(0)
    for j in range(len(values)):
        rank = as_int(entries[j])
        reach = _last_within(distinct[:count], max(reach, rank), values[j] + gap)
        entries[j] = _entry(rank, min(reach - rank, SPAN_MASK), rows[j])
    return zero, _last_within(distinct[:count], zero, gap) if sparse else zero


@inlined
def _last_within(distinct: np.ndarray, rank: int, limit: float) -> int:
    while rank + 1 < len(distinct) and distinct[rank + 1] <= limit:
        rank += 1
    return rank


@inlined
def _entry(rank: int, span: int, row: int) -> np.uint64:
    return np.uint64(rank) << np.uint64(40) | np.uint64(span << 25 | row << 1)


@kernel
def _write_rows(columns: Columns, ids: np.ndarray, cursor: np.ndarray) -> None:
    for column in ids:
        for entry in columns.entries[columns.start[column] : columns.stop[column]]:
            at = cursor[row_of(entry)]
            columns.row_columns[at], columns.row_ranks[at] = column, rank_of(entry)
            cursor[row_of(entry)] = at + 1

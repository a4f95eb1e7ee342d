"""The one reading of a Y argument: a 0/1 matrix in any container, a frame of labels, or lists of tags."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from mltorch.columns.frames import as_column, as_frame, cells_of, table_of
from mltorch.columns.label_columns import UNKNOWN, WRONG, LabelValues, label_matrix, read_numbers, settle_signs
from mltorch.columns.limits import has_many_labels
from mltorch.columns.named import names_of, parents_of
from mltorch.columns.table import Table, is_list, texts_of
from mltorch.columns.tags import read_tags
from mltorch.runtime.threads import spans

LABEL_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
_ELEMENTS_PER_BLOCK = 1 << 22
_COLLECTIONS = list, tuple, set, frozenset, np.ndarray


def read_labels(Y: Any, name: str = "Y") -> LabelValues:
    """NaN, None and a masked cell are unknown. A tensor must have been made an array."""
    return read_compact_labels(Y, name).expand_unknown_rows()


def read_compact_labels(Y: Any, name: str = "Y") -> LabelValues:
    """Like `read_labels`, but rows whose labels are all unknown may be flagged in `unknown_rows`."""
    if isinstance(Y, LabelValues):
        return Y
    if (frame := as_frame(Y)) is not None:
        table = table_of(frame)
        if len(table.names) == 1 and table.arrays and is_list(table.arrays[0].type):
            return read_tags(table, 0)
        if table.arrays or table.categories:
            found = label_matrix(table, list(range(len(table.names))), blank_may_be_no=False)
        else:
            found = _read_matrix(table.matrix if sp.issparse(table.matrix) else frame.to_numpy(), name)
        return found._replace(names=list(map(str, range(len(table.names)))) if table.positional else table.names)
    if (cells := _as_tag_lists(Y)) is not None:
        return read_tags(Table.of_arrays([name], [cells]), 0)
    if (column := as_column(Y)) is not None and is_list(column.type):
        return read_tags(Table.of_arrays([name], [column]), 0)
    return _read_matrix(Y, name)._replace(names=names_of(Y), parents=parents_of(Y))


def _as_tag_lists(Y: Any) -> pa.Array | None:
    """Rows that are sets, that differ in length or that hold text. Equal-length rows of numbers are a matrix."""
    is_objects = isinstance(Y, pd.Series | np.ndarray) and Y.ndim == 1 and Y.dtype == object
    if not (is_objects or isinstance(Y, list | tuple)) or not any(isinstance(row, _COLLECTIONS) for row in Y):
        return None
    rows = [row if isinstance(row, _COLLECTIONS) else None if pd.isna(row) else [row] for row in Y]
    if len({-1 if row is None else len(row) for row in rows}) == 1 and not any(
        isinstance(row, set | frozenset) for row in rows
    ):
        words = {cell for row in rows for cell in (() if row is None else row) if isinstance(cell, str)}
        if rows[0] is not None and len(rows[0]) and words <= {"0", "1"} and not is_objects:
            return None
    items = [cell for row in rows if row is not None for cell in row]
    bounds = pa.array(np.cumsum([0, *(0 if row is None else len(row) for row in rows)]))
    return pa.LargeListArray.from_arrays(bounds, texts_of(items), mask=pa.array([row is None for row in rows]))


def _read_matrix(Y: Any, name: str) -> LabelValues:
    mask = np.ma.getmaskarray(Y) if isinstance(Y, np.ma.MaskedArray) else None
    Y = Y if sp.issparse(Y) else np.asarray(Y)
    if Y.ndim != 2 or Y.shape[1] == 0:
        raise ValueError(
            f"{name} must be a 0/1 matrix of shape (rows, labels), or a list of tags for each row, got shape "
            f"{Y.shape}. For one label use y.reshape(-1, 1); for tags in one string, datasets.load(frame, tags=...)."
        )
    dtype = Y.dtype.name if Y.dtype.name in LABEL_DTYPES else "int64"
    unknown_rows = None
    if mask is None and Y.dtype.kind == "f" and has_many_labels(*Y.shape):
        Y, unknown_rows = _flag_unknown_rows(sp.csr_array(Y) if sp.issparse(Y) else Y)
    if sp.issparse(Y):
        Y = sp.csr_array(Y, copy=True)
        Y.sum_duplicates()
        Y.eliminate_zeros()
        values = sp.csr_array((read_numbers(Y.data), Y.indices, Y.indptr), shape=Y.shape)
        cells, has_zero = values.data, Y.nnz < Y.shape[0] * Y.shape[1]
    elif Y.dtype.kind not in "biuf":
        table = Table.of_arrays([f"y{j}" for j in range(Y.shape[1])], [cells_of(own.tolist()) for own in Y.T])
        return label_matrix(table, list(range(Y.shape[1])), blank_may_be_no=False)
    else:
        values = cells = read_numbers(Y)
        if mask is not None:
            cells[mask] = UNKNOWN
        has_zero = not cells.all()
    if cells.min(initial=0) < UNKNOWN:
        settle_signs(cells, has_zero)
        for row, column in zip(*(values == WRONG).nonzero(), strict=True):
            raise ValueError(
                f"{name} must hold only 0 and 1, got {Y[row, column].item()!r} in row {row}, column {column}. An "
                "unknown label is NaN; rows of label numbers must be sets."
            )
    return LabelValues(values, dtype=dtype, unknown_rows=unknown_rows)


def _flag_unknown_rows(Y: Any) -> tuple[Any, np.ndarray | None]:
    """Return `Y` with its all-NaN rows emptied, and their mask. Blocks of rows bound the temporary memory."""
    if not (Y[:, :1] != Y[:, :1]).sum():
        return Y, None
    blocks, masks = [], []
    for rows in spans(Y.shape[0], max(1, _ELEMENTS_PER_BLOCK // Y.shape[1])):
        block = Y[rows]
        masks.append((block != block).sum(axis=1) == Y.shape[1])
        known_rows = np.flatnonzero(~masks[-1])
        cells = sp.coo_array(block[known_rows])
        blocks.append(sp.csr_array((cells.data, (known_rows[cells.row], cells.col)), shape=block.shape))
    unknown_rows = np.concatenate(masks)
    return (sp.vstack(blocks, format="csr"), unknown_rows) if unknown_rows.any() else (Y, None)

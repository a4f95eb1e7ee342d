"""Labels from columns of 0 and 1, or of other ways to say yes and no."""

import mmap
import re
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from mltorch.columns.label_checks import check_known_negatives
from mltorch.columns.label_options import DEFAULT_LABEL_OPTIONS, UNKNOWN as UNKNOWN, LabelOptions
from mltorch.columns.limits import MAX_DENSE_CELLS, DataError, check_cells, has_many_labels
from mltorch.columns.numbers import plain_numbers
from mltorch.columns.table import ZERO_ONE, Table
from mltorch.columns.words import NO_VALUE, SPREADSHEET_ERRORS, Words
from mltorch.runtime.threads import count_threads, map_threads

# What else a cell can be, until the other cells settle it.
WRONG, MINUS_ONE, BLANK, _CROSS, _TICK = range(-2, -7, -1)
_WORDS = (
    dict.fromkeys("1 +1 true t yes y on pos positive + wahr ja j vrai oui verdadero si sí".split(), 1)  # noqa: SIM905
    | dict.fromkeys("0 false f no n off neg negative - falsch nein faux non falso".split(), 0)  # noqa: SIM905
    | dict.fromkeys([*NO_VALUE, *map(str.lower, SPREADSHEET_ERRORS)], UNKNOWN)
    | dict.fromkeys("✓✔☑✅", _TICK)
    | dict.fromkeys("x×✗✘*", _CROSS)
    | {"-1": MINUS_ONE, "−1": MINUS_ONE, "": BLANK}
)


class LabelValues(NamedTuple):
    """Labels as they were read from a table or an argument."""

    values: Any  # int8 of shape (rows, labels), dense or sparse: 1, 0 or UNKNOWN
    names: list[str] | None = None
    notes: Sequence[str] = ()
    from_tags: bool = False
    dtype: str = "int64"  # of the caller's matrix
    parents: np.ndarray | None = None  # of a hierarchy: pairs of a child's column and its parent's
    stays_sparse: bool = False  # whatever its size
    unknown_rows: np.ndarray | None = None  # a mask of rows whose labels are all unknown; they are 0 in `values`

    def take(self, rows: np.ndarray) -> "LabelValues":
        """Return the labels of the row indices `rows`."""
        unknown_rows = None if self.unknown_rows is None else self.unknown_rows[rows]
        return self._replace(values=self.values[rows], unknown_rows=unknown_rows)

    def find_unknown_rows(self) -> np.ndarray:
        """Return the mask of the rows whose labels are all unknown, whether they are flagged or stored per label."""
        row_count, label_count = self.values.shape
        mask = np.zeros(row_count, bool) if self.unknown_rows is None else self.unknown_rows
        return mask | ((self.values == UNKNOWN).sum(axis=1) == label_count) if self._has_unknown_values() else mask

    def count_unknown(self) -> np.ndarray:
        """Return, per label, the number of rows in which it is unknown."""
        counts = np.full(self.values.shape[1], 0 if self.unknown_rows is None else self.unknown_rows.sum())
        return counts + (self.values == UNKNOWN).sum(axis=0) if self._has_unknown_values() else counts

    def expand_unknown_rows(self) -> "LabelValues":
        """Return the labels with UNKNOWN stored for every label of the flagged rows, and without flags."""
        if self.unknown_rows is None:
            return self
        if sp.issparse(self.values):
            unknown_row = sp.csr_array(np.full((1, self.values.shape[1]), UNKNOWN, np.int8))
            values = self.values + sp.csr_array(self.unknown_rows[:, None], dtype=np.int8) @ unknown_row
        else:
            values = np.where(self.unknown_rows[:, None], np.int8(UNKNOWN), self.values)
        return self._replace(values=values, unknown_rows=None)

    def get_matrix_dtype(self) -> str:
        """Return the dtype of `matrix()`."""
        if not self.count_unknown().any():
            return "int32"
        return "float32" if has_many_labels(*self.values.shape) else "float64"

    def matrix(self) -> Any:
        """Return 0 and 1, with NaN for an unknown label. The matrix is dense unless it is too large."""
        dtype, shape = np.dtype(self.get_matrix_dtype()), self.values.shape
        if self.stays_sparse or shape[0] * shape[1] > MAX_DENSE_CELLS:
            cells = sp.csr_array(self.expand_unknown_rows().values)
            return sp.csr_array((_decode_labels(cells.data, dtype), cells.indices, cells.indptr), shape=shape)
        if sp.issparse(self.values) and has_many_labels(*shape):
            # Only the pages that are written take memory. NumPy's allocator requests huge pages, which defeat that.
            buffer = mmap.mmap(-1, shape[0] * shape[1] * dtype.itemsize, access=mmap.ACCESS_COPY)
            matrix, cells = np.frombuffer(buffer, dtype).reshape(shape), sp.coo_array(self.values)
            matrix[cells.row, cells.col] = _decode_labels(cells.data, dtype)
        else:
            matrix = _decode_labels(self.values.toarray() if sp.issparse(self.values) else self.values, dtype)
        if self.unknown_rows is not None and dtype.kind == "f":
            matrix[self.unknown_rows] = np.nan
        return matrix

    def _has_unknown_values(self) -> bool:
        return bool((self.values.data if sp.issparse(self.values) else self.values).min(initial=0) == UNKNOWN)


def _decode_labels(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    decoded = values.astype(dtype, order="C")
    if dtype.kind == "f":
        decoded[values == UNKNOWN] = np.nan
    return decoded


def read_numbers(values: np.ndarray, missing: int = UNKNOWN) -> np.ndarray:
    """1, 0, `missing` for NaN, MINUS_ONE or WRONG."""
    ones = values == 1
    cells, others = ones.view(np.int8), (values != 0) ^ ones
    if others.any():
        odd = values[others]
        cells[others] = np.where(odd != odd, missing, np.where(odd == -1, MINUS_ONE, WRONG))
    return cells


def settle_signs(cells: np.ndarray, has_zero: bool) -> None:
    """In place: -1 is no where 1 is the only other value. Beside 0 it could mean either no or unknown."""
    cells[cells == MINUS_ONE] = WRONG if has_zero or not (cells == 1).any() else 0


def label_matrix(
    table: Table, columns: list[int], options: LabelOptions = DEFAULT_LABEL_OPTIONS, *, blank_may_be_no: bool = True
) -> LabelValues:
    """Read one label from each of `columns`. See `_resolve_blanks` for blank cells without `options.blank_label`."""
    names = [table.names[j] for j in columns]
    blank = BLANK if blank_may_be_no and not table.all_features else UNKNOWN
    blank = blank if options.blank_label is None else options.blank_label
    is_large = table.n_rows * len(columns) > MAX_DENSE_CELLS and sp.issparse(table.matrix) and not table.arrays
    if is_large and not options.unknown_values:
        stored = table.matrix[:, columns]
        stored.data = read_numbers(stored.data, UNKNOWN if blank == BLANK else blank)
        if stored.data.min(initial=0) >= UNKNOWN and all(
            table.categories.get(j, ZERO_ONE) == ZERO_ONE for j in columns
        ):
            return LabelValues(stored, names)
    check_cells(table.n_rows, len(columns), "labels")
    Y = _read_cells(table, columns, BLANK)
    for index, column in enumerate(columns if options.unknown_values else ()):
        words = Words.of(table.text(column))
        Y[np.array([*map(options.is_unknown, words.words.to_pylist()), False])[words.places], index] = UNKNOWN
    if Y.min(initial=0) >= UNKNOWN:
        return LabelValues(Y, names)
    if blank_may_be_no:
        _mark_option_columns(table, columns, Y)
    is_blank, is_mark, has_zero = Y == BLANK, (Y == _CROSS) | (Y == _TICK), bool((Y == 0).any())
    Y[Y == _CROSS] = WRONG if (Y == _TICK).any() else 1  # beside ticks, a cross may mean no
    Y[Y == _TICK] = 1
    settle_signs(Y, has_zero)
    for row, index in np.argwhere(Y == WRONG)[:1]:
        value = table.text(columns[index])[row].as_py()[:40]
        advice = "For columns of tags, give tags= (--tags)."
        if (Y >= 0).any():
            advice = f"If that value means unknown, give unknown_label= (--unknown-label={shlex.quote(value)})."
            advice += " If a blank cell means 0, also give blank_label=0 (--blank-label 0)." if is_blank.any() else ""
            advice += " For a column of tags, give tags= (--tags)." if len(columns) == 1 else ""
        raise DataError(
            f"{table.where(row)}: the label {names[index]!r} must be 0/1, -1/1, true/false, yes/no or x/blank, got "
            f"{value!r}. {advice}"
        )
    if blank != BLANK:
        Y[is_blank] = blank
        return LabelValues(Y, names)
    return LabelValues(Y, names, _resolve_blanks(Y, names, is_blank, is_mark.any(axis=0)))


def _resolve_blanks(Y: np.ndarray, names: list[str], is_blank: np.ndarray, has_marks: np.ndarray) -> list[str]:
    """Fill the blank cells of `Y` in place, and return the warnings.

    A blank is 0 if no label has an explicit negative, or if its column holds only marks. Otherwise it is unknown.
    """
    negatives = (Y == 0).sum(axis=0)
    is_blank_negative = (has_marks & (negatives == 0)) | (not negatives.any())
    check_known_negatives(names, (Y == 1).sum(axis=0), negatives, is_blank.sum(axis=0) * ~is_blank_negative)
    Y[is_blank] = UNKNOWN
    Y[is_blank & is_blank_negative] = 0
    if negatives.any() or has_marks.any() or not is_blank.any():
        return []
    return ["No label is ever written as 0 or no, so an empty cell is taken for 0, and not as unknown."]


def _mark_option_columns(table: Table, columns: list[int], Y: np.ndarray) -> None:
    """In `Y`, replace WRONG by a tick in the columns that hold one option's text or nothing.

    The text must be part of the column's name, unless there are several columns and all are of this form.
    """
    is_invalid, has_value = Y == WRONG, (Y != BLANK) & (Y != UNKNOWN)
    option_texts = {}
    for index in np.flatnonzero(is_invalid.any(axis=0) & (is_invalid == has_value).all(axis=0)).tolist():
        texts = Words.of(table.text(columns[index]).filter(is_invalid[:, index])).words.to_pylist()
        if len({text.casefold() for text in texts}) == 1:
            option_texts[index] = texts[0].casefold()
    are_all_options = len(columns) > 1 and len(option_texts) == has_value.any(axis=0).sum() and (Y == BLANK).any()
    for index, text in option_texts.items():
        if are_all_options or (not text.isdigit() and text in table.names[columns[index]].casefold()):
            Y[is_invalid[:, index], index] = _TICK


def is_label_value(word: str) -> bool:
    return _plain_spelling(word) in _WORDS


def _plain_spelling(word: str) -> str:
    return re.sub(r"(?<=[01])([.,]0*)?(e\+0+)?$", "", word.strip().lower())


def _read_cells(table: Table, columns: list[int], missing: int) -> np.ndarray:
    def read(j: int) -> np.ndarray:
        cells = table.arrays.get(j)
        if cells is not None and pa.types.is_integer(cells.type) and not cells.null_count:
            return read_numbers(cells.to_numpy())
        values = None if cells is None else plain_numbers(cells)
        if values is not None and not np.isnan(values).any():
            return read_numbers(values)
        words = Words.exactly(table.text(j))
        spellings = map(_plain_spelling, words.words.to_pylist())
        return np.array([*(_WORDS.get(word, WRONG) for word in spellings), missing], np.int8)[words.places]

    worded = [at for at, j in enumerate(columns) if j in table.arrays or table.categories.get(j, ZERO_ONE) != ZERO_ONE]
    if len(worded) == len(columns):
        Y = np.empty((table.n_rows, len(columns)), np.int8, order="F")
    elif sp.issparse(table.matrix):
        stored = table.matrix[:, columns]
        stored.data = read_numbers(stored.data, missing)
        Y = stored.toarray()
    else:
        Y = read_numbers(table.numbers(columns), missing)
    threads = count_threads(-1) if table.n_rows > 5000 else 1
    for at, cells in zip(worded, map_threads(read, [columns[at] for at in worded], threads), strict=True):
        Y[:, at] = cells
    return Y

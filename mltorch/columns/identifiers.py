"""Columns that only name their rows. In a file sorted by label, a running number gives the labels away."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mltorch.columns.copies import first_equal
from mltorch.columns.table import Table
from mltorch.columns.words import Words

_FEWEST_NAMED, _FEWEST_UNNAMED = 5, 20  # distinct values, with and without a telling name
_ROW_NUMBER = re.compile(r"|unnamed:? ?_?\d+(\.\d+)?|__index_level_\d+__|index|idx|row|level_0|\.\.\.1|#", re.I)
# A name's last word. The likely ones may also end a measure's name, as in heat index.
_SURE, _LIKELY = "id|ids|sku|serial|uuid|guid|isbn|ean|upc|asin", "key|no|nr|num|number|index|idx|ref|#"
_VARIABLE_NAME = re.compile(r"(?i)[xyzt]|[xfv]_?\d+")  # as in generated data, where a feature may be a range
MAX_MEAN_STEP = 24  # of a counter with gaps. A sorted measurement with steps this small would have ties.
MIN_ROWS_PER_KEY = 5  # on average. Fewer adjacent rows with one key are the lines of one item.


def is_row_number_name(name: str) -> bool:
    """The names under which pandas, R and spreadsheets save a row's position."""
    return bool(_ROW_NUMBER.fullmatch(name))


def has_name_suffix(name: str, pattern: str) -> bool:
    """Return whether the last word of `name` matches `pattern`, unless it follows "per" as in `cost per sku`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().rstrip(". ")
    return bool(re.search(rf"(^|[\W_])({pattern})$", words)) and not re.search(r"(^|[\W_])per[\W_]", words)


def is_identifier_name(name: str) -> bool:
    return (
        is_row_number_name(name)
        or has_name_suffix(name, _SURE)
        or bool(re.match(r"(?i:id[\W_]|(user|item|doc|order|customer|product|store)id$)|[A-Z]+ID$", name))
    )


def may_be_identifier_name(name: str) -> bool:
    return is_identifier_name(name) or has_name_suffix(name, _LIKELY)


def is_named_identifier(name: str, n_distinct: int, n_known: int) -> bool:
    """A telling name, and a value of its own for at least every other row."""
    return n_distinct >= _FEWEST_NAMED and 2 * n_distinct >= n_known and is_identifier_name(name)


def is_free_text(cells: Words) -> bool:
    """Whether the cells are mostly different phrases, and not a set of categories."""
    n_distinct, n_known, sample = len(cells.words), cells.n_known, cells.words[:500]
    if n_distinct < 10 or not cells.matches(r"\s|[^ -~]").any():
        return False
    # Scripts without spaces have about two characters to a word.
    unspaced = pc.count_substring_regex(sample, r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]").to_numpy()
    words = 1 + (pc.count_substring_regex(sample, r"[^\s,;|]\s+\pL").to_numpy() + unspaced / 2).mean()
    return bool(words >= (1.8 if n_distinct >= 0.9 * n_known else 3 if 5 * n_distinct > n_known else 8))


def is_code_for_each_row(cells: Words) -> bool:
    return len(cells.words) >= max(_FEWEST_UNNAMED, 0.9 * cells.n_known)


def counting_columns(matrix: np.ndarray) -> np.ndarray:
    """Return the columns that could hold a counter or a code: in a sample of rows, integers that are not flags."""
    sample = np.concatenate([matrix[:32], matrix[:: 1 + len(matrix) // 32]])
    integer_columns = np.flatnonzero(((sample == np.floor(sample)) | np.isnan(sample)).all(axis=0))
    return integer_columns[np.fmax.reduce(abs(sample), initial=0)[integer_columns] >= 2]


def is_counter(values: np.ndarray) -> bool:
    """Return whether integers without NaN look like a running number, whatever their column's name.

    They never repeat, and either fill much of their range, or are sorted and have small steps. A sorted measurement,
    such as a mileage, has large irregular steps or ties.
    """
    steps = np.diff(np.sort(values))
    if len(values) < _FEWEST_UNNAMED or steps.min() == 0:
        return False
    if _is_in_order(values):
        return _is_dense(steps) or bool(steps.min() == 1 and steps.mean() <= MAX_MEAN_STEP)
    return _is_dense(steps) and bool(len(values) >= 30 or steps.max() == steps.min())


def is_running_number(table: Table, column: int) -> bool:
    """Return whether a number column of a typed table counts its rows or items.

    The values decide. A name such as `id` only lowers the evidence that is needed.
    """
    values, name = table.matrix[:, column], table.names[column]
    values = values[~np.isnan(values)]
    is_named = is_identifier_name(name)
    is_likely = is_named or (has_name_suffix(name, _LIKELY) and not has_name_suffix(name, "index|idx"))
    head = values[:2000]
    if _VARIABLE_NAME.fullmatch(name) or not (is_likely or len(np.unique(head)) == len(head) or _is_in_order(head)):
        return False
    distinct = np.unique(values)
    if len(distinct) < _FEWEST_NAMED or not (np.isfinite(distinct) & (distinct == np.floor(distinct))).all():
        return False
    if is_named_identifier(name, len(distinct), len(values)):
        return True
    if not is_likely and _is_time_axis(name, distinct):
        return False
    if len(distinct) == len(values):
        return is_counter(values) or (is_likely and (len(values) >= _FEWEST_UNNAMED or _is_in_order(values)))
    if len(distinct) < max(_FEWEST_UNNAMED, len(values) / 20):
        return False
    is_contiguous = np.count_nonzero(np.diff(values)) < 1.1 * len(distinct)
    if name.lower() == "id" or (is_named and is_contiguous and len(values) < MIN_ROWS_PER_KEY * len(distinct)):
        return True
    if len(table.names) == 1 or not (is_likely or (_is_dense(np.diff(distinct)) and _is_in_order(values))):
        return False
    # A counter may repeat where the whole row does.
    item_count = len(np.unique(first_equal(table, [j for j in range(len(table.names)) if j != column])))
    return len(distinct) >= 0.98 * len(np.unique(first_equal(table))) and 2 * item_count > len(distinct)


def _is_time_axis(name: str, distinct: np.ndarray) -> bool:
    """Return whether the ascending values are years, dates such as 20240325, or Unix times whole minutes apart."""
    if distinct[0] >= 1e8:
        return not (np.diff(distinct) % 60).any()
    if distinct[0] >= 1900_01_01 and distinct[-1] <= 2200_12_31:
        return bool(
            pd.to_datetime(distinct.astype(np.int64).astype(str), format="%Y%m%d", errors="coerce").notna().all()
        )
    return bool(distinct[0] >= 1000 and distinct[-1] <= 2200) and has_name_suffix(name, "year")


def _is_dense(steps: np.ndarray) -> bool:
    return bool(np.percentile(steps, 90) <= 5 * steps.min() and np.mean(steps == steps.min()) >= 0.25)


def _is_in_order(values: np.ndarray) -> bool:
    """Whether new values nearly always come in ascending order, or in descending."""
    steps = np.sign(np.diff(pd.unique(values)))
    return bool(abs(steps.sum()) >= 0.9 * len(steps))

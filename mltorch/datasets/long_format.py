"""Tables with one tag to a row, in which an item with several tags is repeated."""

import re

import numpy as np
import scipy.sparse as sp

from mltorch.columns.copies import first_copy, first_equal
from mltorch.columns.identifiers import is_row_number_name, may_be_identifier_name
from mltorch.columns.label_columns import LabelValues
from mltorch.columns.limits import DataError
from mltorch.columns.table import Table

_ITEM = re.compile(r"(?i)item|product|doc(ument)?|sample|name|file(name)?|url")


def find_items(
    table: Table, features: list[int], others: list[int], labels: LabelValues, merge: bool | None
) -> np.ndarray | None:
    """For each row the first row of its item, or None if every row is an item.

    `others` are the columns that were left out, which may still name the items. Unless `merge` says so, rows are one
    item only where their being equal is no accident: a column names the item, the values are too particular, or the
    rows are next to each other and never repeat a tag.
    """
    if not may_be_long(labels, merge):
        return None
    tags, own = sp.csr_array(labels.values), np.arange(table.n_rows)
    names = {j: table.names[j] for j in features + others}
    keys = {
        j: first_equal(table, [j]) for j, name in names.items() if may_be_identifier_name(name) or _ITEM.fullmatch(name)
    }
    unique = [j for j, first in keys.items() if (first == own).all()]
    columns = [j for j in features if j not in unique]
    for key, first in keys.items():
        if key not in unique and _never_repeats_a_tag(tags, first):
            return _by_key(table, key, first, columns, merge)
    first = first_equal(table, columns)
    if not columns or (first == own).all():
        return None
    if merge:
        return first
    is_tidy = _never_repeats_a_tag(tags, first) and (np.diff(first) >= 0).all() and (first != own).mean() >= 0.05
    if is_tidy and all(is_row_number_name(names[j]) for j in unique):  # else each row has a name of its own
        return first
    has_several = np.diff(_united(tags, first).indptr).max() > 1
    is_particular = (first_copy(table.select(columns)) != own).sum() >= 0.9 * (first != own).sum()
    return first if has_several and is_particular else None


def _never_repeats_a_tag(tags: sp.csr_array, first: np.ndarray) -> bool:
    sizes, n_tags = np.bincount(first, minlength=len(first)), np.diff(_united(tags, first).indptr)
    return bool((n_tags == sizes)[sizes > 1].mean() >= 0.95)


def _by_key(table: Table, key: int, first: np.ndarray, columns: list[int], merge: bool | None) -> np.ndarray | None:
    """The items that a column names, if no feature differs within one. A few repeated names may be chance."""
    if (first_equal(table, [key, *columns]) == first).all():
        return first
    differing = [table.names[j] for j in columns if (first_equal(table, [key, j]) != first).any()]
    if merge or (len(differing) < len(set(columns) - {key}) and (first != np.arange(len(first))).sum() >= 20):
        raise DataError(
            f"it seems to have one tag to a row, for the items in {table.names[key]!r}, but {differing[0]!r} differs "
            "within an item. Leave that out with ignore= (--ignore), or keep the rows apart with merge_rows=False "
            "(--no-merge-rows)."
        )
    return None


def may_be_long(labels: LabelValues, merge: bool | None) -> bool:
    """Whether the user says so or, failing that, no row has more than one tag."""
    if merge is not None:
        return merge
    return labels.from_tags and all(
        (part == 1).sum(axis=1).max() <= 1 for part in (labels.values[:1000], labels.values)
    )


def merge_items(table: Table, labels: LabelValues, first: np.ndarray) -> tuple[Table, LabelValues]:
    rows = np.unique(first)
    note = (
        f"Rows that differ only in their tags are merged: {table.n_rows:,} rows are {len(rows):,} items. "
        "merge_rows=False (--no-merge-rows) keeps them apart."
    )
    is_unknown = labels.find_unknown_rows()
    unknown_items = np.bincount(first, ~is_unknown, len(first)) == 0
    # An item with both tags and an unknown row keeps those tags, and its other labels are unknown.
    values = sp.csr_array(labels._replace(unknown_rows=is_unknown & ~unknown_items[first]).expand_unknown_rows().values)
    values = sp.csr_array(values.multiply(~unknown_items[first, None]))
    present, unknown = (_united(values == value, first)[rows].astype(np.int8) for value in (1, -1))
    merged, unknown_rows = present - (unknown - unknown * present), unknown_items[rows] if is_unknown.any() else None
    return table.take(rows), labels._replace(values=merged, notes=[*labels.notes, note], unknown_rows=unknown_rows)


def _united(matrix: sp.csr_array, first: np.ndarray) -> sp.csr_array:
    """Each item's tags, in its first row."""
    n_rows = len(first)
    return sp.csr_array((np.ones(n_rows, bool), (first, np.arange(n_rows))), shape=(n_rows, n_rows)) @ matrix.astype(
        bool
    )

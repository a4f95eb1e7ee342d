"""The labels of Clus's `hierarchical` ARFF attribute."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mltorch.columns.label_columns import LabelValues
from mltorch.columns.limits import DataError, check_columns
from mltorch.columns.parents import MOST_LEVELS, pairs_of, with_ancestors
from mltorch.columns.table import Table, whole

_ROOT = "root"
_NO_CLASS = (_ROOT, "none", "")


def read_classes(table: Table, column: int) -> LabelValues:
    """A cell lists its most specific classes, parted by @. Every class of the header is a label."""
    names, links = _declared(table.classes or [])
    cells = whole(table.text(column).cast(pa.string()))
    lists = pc.split_pattern(cells.fill_null(""), "@")
    words, rows = pc.utf8_trim_whitespace(lists.flatten()), pc.list_parent_indices(lists).to_numpy()
    places = pc.index_in(words, pa.array(names, pa.string())).fill_null(-1).to_numpy()
    is_nothing = pc.is_in(words, pa.array(_NO_CLASS)).to_numpy(zero_copy_only=False)
    for at in np.flatnonzero((places < 0) & ~is_nothing)[:1]:
        raise DataError(f"{table.where(rows[at])}: {words[at].as_py()[:40]!r} is not a class of the hierarchy.")
    is_class, shape = places >= 0, (table.n_rows, len(names))
    values = sp.csr_array((is_class[is_class], (rows[is_class], places[is_class])), shape=shape).astype(np.int8)
    unknown_rows = cells.is_null().to_numpy(zero_copy_only=False) if cells.null_count else None
    return with_ancestors(LabelValues(values, names, unknown_rows=unknown_rows), pairs_of(links, names))


def _declared(classes: list[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """The labels, and each child with its parent. A tree is declared by paths, and a graph by parent/child pairs."""
    paths = [each.split("/") for each in classes]
    check_columns(sum(map(len, paths)))
    if (depth := max(map(len, paths), default=0)) > MOST_LEVELS:  # the prefixes of a path take quadratic memory
        raise DataError(f"the hierarchy has {depth:,} levels, and the limit is {MOST_LEVELS} levels.")
    if all(len(path) == 2 for path in paths) and any(path[0] == _ROOT for path in paths):
        links = [(child, parent) for parent, child in paths]
    else:
        links = [("/".join(path[:at]), "/".join(path[: at - 1])) for path in paths for at in range(1, len(path) + 1)]
    return [
        name for name in dict.fromkeys(name for link in links for name in link[::-1]) if name not in (_ROOT, "")
    ], links

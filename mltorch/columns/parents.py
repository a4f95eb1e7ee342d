"""A hierarchy of labels, as pairs of a child's column and its parent's. A label may have several parents."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp

from mltorch.columns.label_columns import UNKNOWN, LabelValues
from mltorch.columns.limits import DataError

MOST_LEVELS = 100


def pairs_of(links: Iterable[tuple[str, str]], names: list[str]) -> np.ndarray | None:
    """From the names of children and parents. Links to other names are passed over."""
    places = {name: at for at, name in enumerate(names)}
    pairs = sorted({(places[child], places[parent]) for child, parent in links if child in places and parent in places})
    return np.array(pairs, np.int64) if pairs else None


def depths(pairs: np.ndarray, n_labels: int) -> np.ndarray:
    """The length of each label's longest path to a root."""
    found = np.zeros(n_labels, np.int64)
    for _ in range(MOST_LEVELS):
        if (found[pairs[:, 0]] > found[pairs[:, 1]]).all():
            return found
        np.maximum.at(found, pairs[:, 0], found[pairs[:, 1]] + 1)
    raise DataError(f"the hierarchy has a label that is its own ancestor, or more than {MOST_LEVELS} levels.")


def with_ancestors(labels: LabelValues, pairs: np.ndarray | None) -> LabelValues:
    """Every row also gets the ancestors of its labels."""
    if pairs is None:
        return labels
    n_labels, has = labels.values.shape[1], sp.csr_array(labels.values == 1)
    upwards = sp.csr_array((np.ones(len(pairs), bool), pairs.T), shape=(n_labels, n_labels))
    for _ in range(depths(pairs, n_labels).max()):
        has = has + has @ upwards
    values = has.astype(np.int8) + UNKNOWN * (sp.csr_array(labels.values == UNKNOWN) > has).astype(np.int8)
    return labels._replace(values=values if sp.issparse(labels.values) else values.toarray(), parents=pairs)

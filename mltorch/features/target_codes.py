"""A category as a few numbers, however many values its column has."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

MOST_ONE_HOT = 32
_FOLDS = 5

# Asked only if a column needs it: a few summaries of each training row's labels, with mean 0 and variance 1 or less,
# and a number for each row that its copies share.
type Targets = Callable[[], tuple[np.ndarray, np.ndarray]]


def category_table(codes: np.ndarray, n_values: int, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """A row of numbers for each category and then one for the unknown; and the numbers of the training rows.

    The commonest values are one-hot. If there are more, each also has its rows' mean targets, shrunk towards 0 by as
    much as the column is noise (Micci-Barreca, 2001). A training row takes those from the other folds, or they would
    give its labels away.
    """
    codes = np.where(codes >= 0, codes, n_values).astype(np.int64)
    counts = np.bincount(codes, minlength=n_values + 1)[:-1]
    common = np.sort(np.argsort(-counts, kind="stable")[:MOST_ONE_HOT])
    table = np.zeros((n_values + 1, len(common)), np.float32)
    table[common, np.arange(len(common))] = 0.5**0.5
    if n_values <= MOST_ONE_HOT:
        return table, table[codes]
    values, groups = targets()
    members = sp.csr_array((codes < n_values, (codes, np.arange(len(codes)))), (n_values + 1, len(codes)), np.float64)
    sums, sizes = members @ values, members.sum(axis=1)[:, None]
    # The share of the variance that lies between categories, from the pairs of rows within one.
    alike = ((sums**2).sum() - (members @ values**2).sum()) / max(1, (sizes * (sizes - 1)).sum())
    share = np.clip(alike / max((values**2).sum(axis=1).mean(), 1e-12), 0.01, 0.7)
    damping, own = 1 / share - 1, np.empty(values.shape, np.float32)
    for fold in range(_FOLDS):
        rows = groups % _FOLDS == fold
        inside = members[:, rows]
        means = (sums - inside @ values[rows]) / (sizes - inside.sum(axis=1)[:, None] + damping)
        own[rows] = means[codes[rows]]
    return np.hstack([table, sums / (sizes + damping)], dtype=np.float32), np.hstack([table[codes], own])

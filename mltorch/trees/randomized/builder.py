"""Fitting a forest of multi-label trees on all cores."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.columns.inputs import canonical_csr
from mltorch.features.containers import Matrix, stored_values
from mltorch.runtime.threads import interruptible, map_threads
from mltorch.trees.packed.layout import PackedTrees, TreeArrays
from mltorch.trees.packed.predictor import Predictor
from mltorch.trees.randomized.grower import Data, Scratch, Tree, grow

_SPARSE_BELOW = 0.2  # share of non-zeros; the values decide, so that the container does not change the model


class Bag(NamedTuple):
    """What one tree learns from."""

    rows: np.ndarray
    labels: sp.csr_array  # of all rows
    seed: int


def fit_forest(
    X: Matrix, bags: Iterable[Bag], weights: np.ndarray, n_labels: int, n_drawn: int, min_split: int, threads: int
) -> Predictor:
    """One tree per bag, on X without unknown values."""
    n_rows, n_features = X.shape
    if np.count_nonzero(stored_values(X)) < _SPARSE_BELOW * n_rows * n_features:
        dense, sparse = np.empty((0, 0), X.dtype), canonical_csr(X)
    else:
        dense = np.array(X.T if isinstance(X, np.ndarray) else X.T.toarray(), order="C")
        sparse = sp.csr_array((1, 1))
    data = Data(
        dense,
        sparse.indptr.astype(np.int64),
        sparse.indices.astype(np.uint32),
        sparse.data.copy(),
        np.empty(0, np.int64),
        np.empty(0, np.uint32),
        weights,
        n_labels,
        n_drawn,
        min_split,
        np.zeros(1, bool),
    )
    local = threading.local()

    def fit(bag: Bag) -> TreeArrays:
        if not hasattr(local, "work"):
            local.work = _allocate(data, n_features)
        work, Y = local.work._replace(rows=bag.rows.astype(np.uint32)), bag.labels
        work.state[0], work.features[:] = bag.seed, np.arange(n_features)
        by_node = [np.empty(2 * len(bag.rows), kind) for kind in (np.int32, np.int32, np.float64)]
        by_leaf = [np.empty(len(bag.rows), np.int32), np.empty(Y.nnz, np.int32), np.empty(Y.nnz)]
        tree = Tree(np.zeros(3, np.int64), *by_node, *by_leaf)
        starts, labels = Y.indptr.astype(np.int64, copy=False), Y.indices.astype(np.int32, copy=False).view(np.uint32)
        grow(data._replace(label_starts=starts, labels=labels), work, tree)
        if data.stopped[0]:
            raise InterruptedError
        nodes, leaves, cells = tree.used
        by_node = [array[:nodes].copy() for array in (tree.feature, tree.child, tree.value)]
        by_leaf = [tree.sizes[:leaves].copy(), tree.classes[:cells].copy(), tree.shares[:cells].copy()]
        return TreeArrays._make([np.zeros(1, np.int32), *by_node, np.ones(nodes, np.float32), *by_leaf])

    trees = interruptible(lambda: map_threads(fit, bags, threads), lambda: data.stopped.fill(True))
    n_trees = len(trees)
    return Predictor.pack(PackedTrees.join(trees, np.zeros(n_features), n_labels), n_features, n_trees)


def _allocate(data: Data, n_features: int) -> Scratch:
    n_rows, n_labels, n_cells = len(data.weights), data.n_labels, len(data.values)

    def indices(size: int) -> np.ndarray:
        return np.zeros(size, np.uint32)

    return Scratch(
        state=np.zeros(1, np.uint64),
        rows=indices(n_rows),
        first=np.empty(2 * n_rows, np.int64),
        stop=np.empty(2 * n_rows, np.int64),
        totals=np.zeros(n_labels),
        part=np.zeros(n_labels),
        present=indices(n_labels + 1),
        touched=indices(n_labels + 1),
        features=indices(n_features),
        sizes=np.zeros(n_features, np.int32),
        cursors=indices(n_features),
        cell_rows=indices(n_cells + 1),
        cell_values=np.empty(max(n_cells + 1, n_rows)),
        side=indices(n_rows + 1),
        best_side=indices(n_rows),
        marks=np.zeros(n_rows, np.int8),
    )

"""Fitting a label tree: clustering the labels, and a linear model for the children of each node."""

import threading
from math import ceil
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.linear.beam import WEIGHT_STEP, LabelForest
from mltorch.linear.clustering import cluster_by_cosine
from mltorch.linear.dual_descent import Rows, Task, solve
from mltorch.runtime.compiled import kernel
from mltorch.runtime.lanes import LANES, lane_rows
from mltorch.runtime.threads import check_not_interrupted, spans

_TOLERANCE, _MOST_PASSES = 0.1, 20


class Settings(NamedTuple):
    leaf_size: int
    C: float
    prune: float


class Node(NamedTuple):
    children: list[np.ndarray]  # the labels below each
    first_child: int  # its place among the tree's nodes, or −1 if the children are labels


class Model(NamedTuple):
    """A node's weights, by feature."""

    features: np.ndarray  # ascending. The constant one comes last.
    sizes: np.ndarray
    children: np.ndarray
    weights: np.ndarray


class TreeBuilder:
    """Its methods may run in several threads at once."""

    def __init__(
        self, X: sp.csr_array, Y: sp.csc_array, unknown: sp.csc_array | None, weights: np.ndarray, settings: Settings
    ) -> None:
        self.data, self.width, self.local = Rows.of(X), X.shape[1], threading.local()
        self.Y, self.unknown, self.costs, self.settings = (
            Y,
            unknown,
            (settings.C * weights).astype(np.float32),
            settings,
        )
        self.labels = Rows.of(unit_rows(Y.T.astype(np.float32) @ X))  # each is the mean direction of its rows

    def cluster(self, rng: np.random.Generator) -> list[Node]:
        """The root first, and each node's children side by side."""
        waiting, nodes = [np.arange(self.Y.shape[1])], []
        for labels in waiting:
            check_not_interrupted()
            if len(labels) <= self.settings.leaf_size:
                nodes.append(Node(list(labels[:, None]), -1))
                continue
            count = min(LANES, ceil(len(labels) / self.settings.leaf_size))
            points, features = self._own_part(self.labels, labels)
            groups = cluster_by_cosine(points, len(features), count, rng)
            nodes.append(Node([labels[groups == group] for group in range(count)], len(waiting)))
            waiting += nodes[-1].children
        return nodes

    def fit(self, node: Node, is_root: bool, seed: int) -> Model:
        """On the rows that have a label below the node; the root's on all."""
        below, n_children = np.concatenate(node.children), len(node.children)
        owners = np.arange(n_children).repeat([len(each) for each in node.children])
        has = self.Y[:, below]
        rows = np.arange(self.Y.shape[0]) if is_root else np.unique(has.indices).astype(np.int64)
        data, features = self._own_part(self.data, rows)
        signs = np.full((len(rows), n_children), -1, np.int8)
        for cells, sign in (
            [(has, 1)] if self.unknown is None or not len(rows) else [(self.unknown[:, below], 0), (has, 1)]
        ):
            places = cells.indices if is_root else rows.searchsorted(cells.indices).clip(max=len(rows) - 1)
            is_here = rows[places] == cells.indices
            signs[places[is_here], owners.repeat(np.diff(cells.indptr))[is_here]] = sign
        kept = []
        for lanes in spans(n_children, LANES):
            costs, weights = lane_rows(len(rows)), lane_rows(len(features) + 1)
            costs[:, : lanes.stop - lanes.start] = signs[:, lanes] * self.costs[rows, None]
            if len(rows):
                solve(
                    data,
                    Task.start(np.arange(len(rows)), costs, weights, "squared_hinge"),
                    _TOLERANCE,
                    _MOST_PASSES,
                    seed,
                )
            else:
                weights[-1, : lanes.stop - lanes.start] = -1
            at = np.flatnonzero(abs(weights) >= max(self.settings.prune, WEIGHT_STEP))
            kept.append((np.append(features, self.width)[at // LANES], lanes.start + at % LANES, weights.ravel()[at]))
        columns, children, values = map(np.concatenate, zip(*kept, strict=True))
        order, (features, sizes) = columns.argsort(kind="stable"), np.unique(columns, return_counts=True)
        steps = np.rint(values[order] / WEIGHT_STEP).clip(-32767, 32767).astype(np.int16)
        return Model(features.astype(np.int32), sizes.astype(np.uint8), children[order].astype(np.uint8), steps)

    def _own_part(self, data: Rows, rows: np.ndarray) -> tuple[Rows, np.ndarray]:
        """These rows with only the features that they have, so that a node's weights fit in the cache."""
        if not hasattr(self.local, "places"):
            self.local.places = np.full(self.width, -1, np.int32)
        starts = np.append(0, (data.starts[rows + 1] - data.starts[rows]).cumsum())
        part = Rows(starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32), data.norms[rows])
        features = np.empty(min(self.width, starts[-1]), np.int64)
        return part, features[: _renumber(data, rows, self.local.places, part, features)]


def unit_rows(X: sp.csr_array) -> sp.csr_array:
    X = sp.csr_array(X, dtype=np.float32)
    lengths = np.sqrt(sp.csr_array((X.data**2, X.indices, X.indptr), shape=X.shape).sum(axis=1)).clip(1e-20)
    return sp.csr_array((X.data / lengths.repeat(np.diff(X.indptr)), X.indices, X.indptr), shape=X.shape)


def pack(trees: list[list[Node]], models: list[Model], width: int, n_labels: int) -> LabelForest:
    roots = np.cumsum([0, *map(len, trees)])[:-1]
    targets = [
        -1 - np.concatenate(node.children)
        if node.first_child < 0
        else root + node.first_child + np.arange(len(node.children))
        for root, nodes in zip(roots, trees, strict=True)
        for node in nodes
    ]
    child_starts, starts = (np.cumsum([0, *map(len, own)]) for own in (targets, [model.features for model in models]))
    features, sizes, children, weights = map(np.concatenate, zip(*models, strict=True))
    return LabelForest(
        roots, child_starts, np.concatenate(targets), starts, features, sizes, children, weights, width, n_labels
    )


@kernel
def _renumber(data: Rows, rows: np.ndarray, places: np.ndarray, out: Rows, features: np.ndarray) -> int:
    count = written = 0
    for row in rows:
        for at in range(data.starts[row], data.starts[row + 1]):
            column = data.columns[at]
            if places[column] < 0:
                places[column], features[count] = count, column
                count += 1
            out.columns[written], out.values[written] = places[column], data.values[at]
            written += 1
    for feature in features[:count]:
        places[feature] = -1
    return count

"""The kernel that fits a batch of trees and writes them out in the layout of `PackedTrees`."""

from typing import NamedTuple

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, kernel, routine
from mltorch.runtime.intrinsics import by_reference
from mltorch.trees.c45.descent import FRESH
from mltorch.trees.c45.grower import grow
from mltorch.trees.c45.pruner import collapse, prune
from mltorch.trees.c45.sorted_columns import Columns
from mltorch.trees.c45.splitting import is_many_valued
from mltorch.trees.c45.workspace import MAX_TALLIED_CLASSES, TOLERANCE, Record, Settings, Workspace
from mltorch.trees.packed.layout import LEAF


class Batch(NamedTuple):
    bounds: np.ndarray  # tree t has rows[bounds[t] : bounds[t + 1]], and the same part of `targets`
    rows: np.ndarray
    targets: np.ndarray  # empty for ML-C4.5, whose targets are in the workspace
    n_classes: np.ndarray  # (trees,)
    label_masks: np.ndarray  # (trees, label columns)
    weights: np.ndarray  # by training row; empty if all are 1
    binary: bool  # whether a node's answer is a probability, or a row of the distributions


class Output(NamedTuple):
    """The arrays of `PackedTrees`, and how much of them is filled: nodes, distributions, their cells."""

    used: np.ndarray
    roots: np.ndarray
    feature: np.ndarray
    child: np.ndarray
    value: np.ndarray
    weight: np.ndarray
    source: np.ndarray  # each node's place in the workspace
    indptr: np.ndarray
    classes: np.ndarray
    shares: np.ndarray


@kernel
def fit_batch(shared: Columns, batch: Batch, settings: Settings, own: Workspace, out: Output) -> bool:
    """Returns False if the workspace or the output was too small."""
    columns, work = by_reference(shared), by_reference(own)
    tree = work.tree[0]
    tree.min_leaf, tree.confidence, tree.z, tree.prune = settings
    tree.multilabel = len(batch.targets) == 0
    for t in range(len(batch.n_classes)):
        rows = batch.rows[batch.bounds[t] : batch.bounds[t + 1]]
        for i, row in enumerate(rows):
            work.repeats[row] += 1
            if not tree.multilabel:
                work.target[row] = batch.targets[batch.bounds[t] + i]
        _describe_tree(columns, batch, t, tree)
        _load_root(work, rows, batch.weights)
        grow(columns, work, batch.label_masks[t])
        if tree.full:
            return False
        collapse(work)
        _load_root(work, rows, batch.weights)
        prune(columns, work)
        out.roots[t] = out.used[0]
        if tree.full or not _write_tree(columns, work, batch.binary, out):
            return False
        for row in rows:
            work.repeats[row] = 0
    return True


@inlined
def _describe_tree(columns: Columns, batch: Batch, t: int, tree: Record) -> None:
    tree.n_rows, tree.n_classes = batch.bounds[t + 1] - batch.bounds[t], batch.n_classes[t]
    plain = not (tree.multilabel or columns.has_unknown or len(batch.weights))
    tree.tallied = plain and tree.n_classes <= MAX_TALLIED_CLASSES and len(columns.row_columns) > 0
    tree.stride = 2 if tree.n_classes <= 2 else 4 if tree.n_classes <= 4 else 8
    tree.fewest_rows = 1 if len(batch.weights) else as_int(np.ceil(tree.min_leaf - TOLERANCE))
    fewest, most = columns.n_values[0], 0
    for n_values in columns.n_values[: columns.n_features]:
        fewest, most = min(fewest, n_values), max(most, n_values)
    for offered in batch.label_masks[t]:
        fewest = min(fewest, 2) if offered else fewest
    tree.average_all = is_many_valued(tree, fewest)
    # With two-way tests every leaf weighs at least min_leaf, so errors of up to half that are outvoted in
    # every leaf below: the subtree would be collapsed again, and need not be grown.
    tree.hopeless_errors = tree.min_leaf / 2 if most <= 2 else TOLERANCE


@inlined
def _load_root(work: Workspace, rows: np.ndarray, weights: np.ndarray) -> None:
    root = work.frames[0]
    root.node = root.rows = root.lists = root.n_lists = root.flags = root.n_flags = root.flags_top = 0
    root.span, root.cursor, root.weighted = 1, FRESH, len(weights) > 0
    root.n_rows = root.rows_top = len(rows)
    for i, row in enumerate(rows):
        work.rows[i] = row
        if len(weights):
            work.weights[i] = weights[row]


@routine
def _write_tree(columns: Columns, work: Workspace, binary: bool, out: Output) -> bool:
    """Breadth first, so that siblings stay together."""
    tree = work.tree[0]
    at, end = out.used[0], out.used[0] + 1
    if at + tree.n_nodes > len(out.child) or out.used[2] + tree.n_pooled > len(out.shares):
        return False
    out.source[at] = 0
    while at < end:
        node = work.nodes[out.source[at]]
        out.feature[at], out.weight[at] = node.column, node.weight
        out.child[at] = at if node.column == LEAF else end
        if node.column != LEAF and not columns.is_coded[node.column]:
            numeric = columns.n_values[node.column] == 0
            out.value[at] = columns.values[columns.start[node.column] + node.rank] if numeric else 0.0
        elif node.weight > 0:
            out.value[at] = _write_answer(work, node, binary, out)
        for child in range(node.child, node.child + node.n_children):
            out.source[end], out.value[end] = child, out.value[at]  # what an empty leaf answers
            end += 1
        at += 1
    out.used[0] = end
    return True


@inlined
def _write_answer(work: Workspace, node: Record, binary: bool, out: Output) -> float:
    positive = 0.0
    for at in range(node.pooled, node.pooled + node.n_pooled):
        share = min(1.0, work.pool_counts[at] / node.weight)
        if not binary:
            out.classes[out.used[2]], out.shares[out.used[2]] = work.pool_classes[at], share
            out.used[2] += 1
        elif work.pool_classes[at] == 1:
            positive = share
    if binary:
        return positive
    out.used[1] += 1
    out.indptr[out.used[1]] = out.used[2]
    return out.used[1] - 1.0

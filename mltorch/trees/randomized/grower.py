"""Growing one extremely randomised tree on all labels.

A node draws some of the features that vary in it, and a random threshold for each. It takes the test that most
reduces the labels' summed variance. Labels are sparse, so the cost follows those that rows have, and not all.
"""

from typing import NamedTuple

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, kernel, routine
from mltorch.runtime.intrinsics import uniform
from mltorch.trees.packed.layout import LEAF


class Data(NamedTuple):
    dense: np.ndarray  # (features, rows), or no rows if the features are sparse:
    starts: np.ndarray  # then they are this CSR matrix
    columns: np.ndarray
    values: np.ndarray
    label_starts: np.ndarray  # the labels, as a CSR matrix
    labels: np.ndarray
    weights: np.ndarray  # by row
    n_labels: int
    n_drawn: int
    min_split: int
    stopped: np.ndarray  # one flag, which is set on Ctrl-C


class Scratch(NamedTuple):
    state: np.ndarray  # the random generator's
    rows: np.ndarray  # each node's are consecutive
    first: np.ndarray  # by node: its part of `rows`
    stop: np.ndarray
    totals: np.ndarray  # by label, in the node
    part: np.ndarray  # by label, on one side of a test
    present: np.ndarray
    touched: np.ndarray
    features: np.ndarray
    sizes: np.ndarray  # by feature, for sparse data: its cells in the node
    cursors: np.ndarray
    cell_rows: np.ndarray
    cell_values: np.ndarray
    side: np.ndarray
    best_side: np.ndarray
    marks: np.ndarray  # by row; all zero between nodes


class Tree(NamedTuple):
    """The arrays of `TreeArrays`, and how much of them is filled: nodes, leaves, their cells."""

    used: np.ndarray
    feature: np.ndarray
    child: np.ndarray
    value: np.ndarray
    sizes: np.ndarray
    classes: np.ndarray
    shares: np.ndarray


class _Node(NamedTuple):
    n_rows: int
    weight: float
    mass: float  # the sum of the squares of its labels' weights


class _Test(NamedTuple):
    score: float
    feature: int
    threshold: float
    size: int  # of the side listed in `best_side`
    is_right: bool


@kernel
def grow(data: Data, work: Scratch, tree: Tree) -> None:
    tree.used[0], tree.used[1], tree.used[2] = 1, 0, 0
    work.first[0], work.stop[0], node = 0, len(work.rows), 0
    while node < tree.used[0] and not data.stopped[0]:
        rows = work.rows[work.first[node] : work.stop[node]]
        n_present, weight = _count_labels(data, rows, work.totals, work.present)
        present, mass, pure = work.present[:n_present], 0.0, True
        for label in present:
            mass += work.totals[label] ** 2
            pure &= work.totals[label] == weight
        test, whole = _Test(-1.0, LEAF, 0.0, 0, False), _Node(len(rows), weight, mass)
        if len(rows) >= data.min_split and not pure:
            test = (
                _draw_dense(data, work, rows, whole) if data.dense.shape[1] else _draw_sparse(data, work, rows, whole)
            )
        tree.feature[node] = test.feature
        if test.feature == LEAF:
            _write_leaf(work, tree, node, present, weight)
        else:
            _write_test(work, tree, node, rows, test)
        for label in present:
            work.totals[label] = 0
        node += 1


@inlined
def _draw_feature(work: Scratch, drawn: int, available: int) -> int:
    """The next step of a shuffle of `work.features`."""
    at = drawn + as_int(uniform(work.state) * (available - drawn))
    work.features[drawn], work.features[at] = work.features[at], work.features[drawn]
    return as_int(work.features[drawn])


@inlined
def _count_labels(data: Data, rows: np.ndarray, counts: np.ndarray, seen: np.ndarray) -> tuple[int, float]:
    """Add the rows' weights to their labels' counts. Returns how many labels were `seen`, and the summed weight."""
    n_seen, total = 0, 0.0
    for row in rows:
        weight = data.weights[row]
        total += weight
        for at in range(data.label_starts[row], data.label_starts[row + 1]):
            label = seen[np.uintp(n_seen)] = data.labels[np.uintp(at)]
            n_seen += counts[label] == 0
            counts[label] += weight
    return n_seen, total


@routine
def _draw_dense(data: Data, work: Scratch, rows: np.ndarray, node: _Node) -> _Test:
    best, varying, values = _Test(-1.0, LEAF, 0.0, 0, False), 0, work.cell_values[: len(rows)]
    for drawn in range(len(work.features)):
        feature = _draw_feature(work, drawn, len(work.features))
        column = data.dense[feature]
        for i, row in enumerate(rows):
            values[i] = column[row]
        best, varies = _try(data, work, rows, values, node, feature, best)
        varying += varies
        if varying == data.n_drawn:
            break
    return best


@routine
def _draw_sparse(data: Data, work: Scratch, rows: np.ndarray, node: _Node) -> _Test:
    """Draws among the features that some row has, and collects the cells of those drawn in one more pass."""
    available = _count_cells(data, work, rows)
    best, drawn, varying = _Test(-1.0, LEAF, 0.0, 0, False), 0, 0
    while drawn < available and varying < data.n_drawn:
        batch, top = work.features[drawn : min(available, drawn + data.n_drawn - varying)], 1
        for _ in range(len(batch)):
            feature = _draw_feature(work, drawn, available)
            work.cursors[feature] = top
            drawn, top = drawn + 1, top + work.sizes[feature]
        for row in rows:
            for at in range(data.starts[row], data.starts[row + 1]):
                column = data.columns[np.uintp(at)]
                if work.cursors[column]:
                    work.cell_rows[work.cursors[column]], work.cell_values[work.cursors[column]] = (
                        row,
                        data.values[at],
                    )
                    work.cursors[column] += 1
        for column in batch:
            cells = slice(work.cursors[column] - work.sizes[column], as_int(work.cursors[column]))
            best, varies = _try(data, work, work.cell_rows[cells], work.cell_values[cells], node, as_int(column), best)
            varying += varies
            work.cursors[column] = 0
    for column in work.features[:available]:
        work.sizes[column] = 0
    return best


@inlined
def _count_cells(data: Data, work: Scratch, rows: np.ndarray) -> int:
    available = 0
    for row in rows:
        for at in range(data.starts[row], data.starts[row + 1]):
            column = data.columns[np.uintp(at)]
            if work.sizes[column] == 0:
                work.features[np.uintp(available)] = column
                available += 1
            work.sizes[column] += 1
    return available


@inlined
def _try(
    data: Data, work: Scratch, rows: np.ndarray, values: np.ndarray, node: _Node, feature: int, best: _Test
) -> tuple[_Test, bool]:
    """The better of `best` and a random test of one feature, whose other rows hold 0, and whether it varies."""
    low = high = values[0] if len(rows) == node.n_rows else 0.0
    for value in values:
        low, high = min(low, value), max(high, value)
    if low == high:
        return best, False
    share = uniform(work.state)
    threshold = low * (1 - share) + high * share
    threshold = threshold if low <= threshold < high else low
    # List the side without the zeros, or else the one that is likely to be smaller.
    is_right, size = share > 0.5 if len(rows) == node.n_rows else threshold >= 0, 0
    for i, row in enumerate(rows):
        work.side[np.uintp(size)] = row
        size += (values[i] > threshold) == is_right

    # The variance left is a constant less the sum, over both sides and all labels, of count² / rows.
    own, others, (n_touched, weight) = 0.0, node.mass, _count_labels(data, work.side[:size], work.part, work.touched)
    for label in work.touched[:n_touched]:
        count = work.part[label]
        own += count * count
        others += count * (count - 2 * work.totals[label])
        work.part[label] = 0
    score = own / weight + max(others, 0.0) / max(node.weight - weight, 1e-9)
    if score <= best.score:
        return best, True
    for i in range(size):
        work.best_side[i] = work.side[i]
    return _Test(score, feature, threshold, size, is_right), True


@inlined
def _write_test(work: Scratch, tree: Tree, node: int, rows: np.ndarray, test: _Test) -> None:
    listed, kept = work.best_side[: test.size], 0
    for row in listed:
        work.marks[row] = 1
    for row in rows:
        rows[np.uintp(kept)] = row
        kept += 1 - work.marks[row]
    for i, row in enumerate(listed):
        rows[kept + i], work.marks[row] = row, 0
    child, middle = tree.used[0], work.first[node] + kept
    tree.child[node], tree.value[node], tree.used[0] = child, test.threshold, child + 2
    back, front = child + test.is_right, child + 1 - test.is_right
    work.first[front], work.stop[front], work.first[back], work.stop[back] = (
        work.first[node],
        middle,
        middle,
        work.stop[node],
    )


@inlined
def _write_leaf(work: Scratch, tree: Tree, node: int, present: np.ndarray, weight: float) -> None:
    tree.child[node], tree.value[node], tree.sizes[tree.used[1]] = node, tree.used[1], len(present)
    for i, label in enumerate(present):
        tree.classes[tree.used[2] + i], tree.shares[tree.used[2] + i] = label, work.totals[label] / weight
    tree.used[1] += 1
    tree.used[2] += len(present)

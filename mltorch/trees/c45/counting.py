"""What growing and pruning both ask of a node's rows: their classes, entropy and branches."""

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, routine
from mltorch.trees.c45.sorted_columns import DENSE, UNKNOWN, Columns, rank_at, rank_of, row_of
from mltorch.trees.c45.workspace import TOLERANCE, Record, Workspace

NO_BRANCH = -1  # the branch of a row whose value is unknown


@inlined
def xlogx(table: np.ndarray, x: float) -> float:
    whole = as_int(x)
    if whole == x and 0 <= whole < len(table):
        return table[whole]
    return x * np.log2(x) if x >= TOLERANCE else 0.0


@inlined
def entropy(work: Workspace, counts: np.ndarray, total: float, mass: float) -> float:
    """Entropy in weight × bits, given `mass`, the sum of n log n over the counts."""
    if work.tree[0].multilabel:
        labels = work.present[: work.tree[0].n_present]
        return _absent_mass(work.xlogx, labels, counts, total, work.tree[0].whole) - mass
    return xlogx(work.xlogx, total) - mass


@routine
def _absent_mass(table: np.ndarray, labels: np.ndarray, counts: np.ndarray, total: float, whole: int) -> float:
    """ML-C4.5 sums a two-class entropy over the labels; this is the part from the rows without each."""
    mass = len(labels) * xlogx(table, total)
    if whole:
        for label in labels:
            mass -= table[np.uintp(as_int(total - counts[label]))]
        return mass
    for label in labels:
        mass -= xlogx(table, total - counts[label])
    return mass


@inlined
def classes_of(work: Workspace, row: int) -> slice:
    """The row's part of `work.target`."""
    return slice(work.target_start[row], work.target_start[row + 1])


@inlined
def add_count(work: Workspace, index: int, weight: float) -> None:
    tree = work.tree[0]
    work.present[tree.n_present] = index
    tree.n_present += work.counts[index] == 0
    work.counts[index] += weight


@inlined
def clear_counts(work: Workspace) -> None:
    for index in work.present[: work.tree[0].n_present]:
        work.counts[index] = 0
    work.tree[0].n_present = 0


@inlined
def count_row(work: Workspace, frame: Record, at: int) -> float:
    """Add the row at a place of the frame to the counts, and return its weight."""
    weight = work.weights[at] if frame.weighted else 1.0
    for index in work.target[classes_of(work, work.rows[at])]:
        add_count(work, as_int(index), weight)
    return weight


@routine
def count_classes(work: Workspace, frame: Record) -> float:
    """Set `work.counts` and `work.present` from the frame's rows, and return their weight."""
    tree = work.tree[0]
    clear_counts(work)
    tree.counted, tree.whole = frame.node, not frame.weighted
    rows = work.rows[frame.rows : frame.rows + frame.n_rows]
    if tree.n_classes == 2 and not frame.weighted and not tree.multilabel:
        positives = 0
        for row in rows:
            positives += work.target[row]
        for index, count in enumerate((len(rows) - positives, positives)):
            if count:
                add_count(work, index, float(count))
        return float(len(rows))
    if tree.n_classes < len(rows) and not frame.weighted and not tree.multilabel:
        whole = work.whole_counts
        for row in rows:
            whole[work.target[row]] += 1
        for index in range(tree.n_classes):
            if whole[index]:
                add_count(work, index, float(whole[index]))
                whole[index] = 0
        return float(len(rows))
    total = 0.0
    for at in range(frame.rows, frame.rows + frame.n_rows):
        total += count_row(work, frame, at)
    return total


@routine
def errors_as_leaf(work: Workspace, total: float) -> float:
    """The weight of the wrong decisions of a leaf with `work.counts`."""
    largest = wrong_labels = 0.0
    for index in work.present[: work.tree[0].n_present]:
        largest = max(largest, work.counts[index])
        wrong_labels += min(work.counts[index], total - work.counts[index])
    return max(0.0, wrong_labels if work.tree[0].multilabel else total - largest)


@routine
def assign_branches(columns: Columns, work: Workspace, node: Record, rows: np.ndarray) -> None:
    """Set `work.branch` of each row by the node's test."""
    column = node.column
    cut = -1 if columns.n_values[column] else node.rank
    entries = columns.entries[columns.start[column] : columns.stop[column]]
    if columns.implicit[column] != DENSE and len(entries) < 8 * len(rows):
        # Writing to rows outside the node does no harm, and saves a search per row.
        usual = _branch(columns.implicit[column], cut)
        for row in rows:
            work.branch[row] = usual
        for entry in entries:
            work.branch[row_of(entry)] = _branch(rank_of(entry), cut)
    else:
        for row in rows:
            work.branch[row] = _branch(rank_at(columns, row, column), cut)


@inlined
def _branch(rank: int, cut: int) -> int:
    if rank == UNKNOWN:
        return NO_BRANCH
    return rank if cut < 0 else as_int(rank > cut)


@routine
def share_out(columns: Columns, work: Workspace, node: Record, frame: Record) -> None:
    """Send the frame's rows through the node's test.

    Sets `work.branch`, the frame's `n_unknown`, and each child's `n_rows` and `share` of the known rows.
    """
    rows = work.rows[frame.rows : frame.rows + frame.n_rows]
    children = work.nodes[node.child : node.child + node.n_children]
    assign_branches(columns, work, node, rows)
    frame.n_unknown = 0
    if len(children) == 2 and not frame.weighted and not columns.has_unknown:
        right = 0
        for row in rows:
            right += work.branch[row]
        children[0].n_rows, children[1].n_rows = len(rows) - right, right
        return
    for child in children:
        child.n_rows, child.share = 0, 0.0
    known = 0.0
    for i, row in enumerate(rows):
        if work.branch[row] == NO_BRANCH:
            frame.n_unknown += 1
        else:
            weight = work.weights[frame.rows + i] if frame.weighted else 1.0
            children[work.branch[row]].n_rows += 1
            children[work.branch[row]].share += weight
            known += weight
    for child in children:
        share = child.share / known if known > TOLERANCE else 1 / len(children)
        child.share = share if share > TOLERANCE else 0.0

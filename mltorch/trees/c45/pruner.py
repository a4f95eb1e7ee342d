"""Pruning one tree: collapse, then error-based pruning with subtree raising."""

from mltorch.runtime.compiled import inlined, routine, spliced
from mltorch.trees.c45.counting import count_classes, errors_as_leaf
from mltorch.trees.c45.descent import FRESH, enter_child, group_rows
from mltorch.trees.c45.raising import absorb_others, estimate_errors, try_raising
from mltorch.trees.c45.sorted_columns import Columns
from mltorch.trees.c45.workspace import CUT_OFF, ENLARGED, NO_ARRIVAL, PRUNED, TOLERANCE, UNCOUNTED, Record, Workspace
from mltorch.trees.packed.layout import LEAF

_SLACK = 0.1 + TOLERANCE  # by how much the smaller tree may be estimated worse


@inlined
def collapse(work: Workspace) -> None:
    """Turn every subtree that corrects no training error into a leaf. Children follow their parents."""
    for at in range(work.tree[0].n_nodes - 1, -1, -1):
        node = work.nodes[at]
        node.estimate = node.errors if node.column == LEAF else _sum_estimates(work, node)
        if node.estimate >= node.errors - 1e-3:
            node.column, node.n_children = LEAF, 0


@inlined
def _sum_estimates(work: Workspace, node: Record) -> float:
    total = 0.0
    for child in work.nodes[node.child : node.child + node.n_children]:
        total += child.estimate
    return total


@routine
def prune(columns: Columns, work: Workspace) -> None:
    """Send frame 0's rows down, counting each node, and decide on each on the way back up.

    A node that changes is visited again. Also run for an unpruned tree, to give its leaves their counts.
    """
    tree = work.tree[0]
    tree.n_pooled, depth = 0, 1
    for row in work.rows[: work.frames[0].n_rows]:
        work.sent_to[row] = 0  # the root, which is nobody's branch
    while depth and not tree.full:
        frame = work.frames[depth - 1]
        node = work.nodes[frame.node]
        if frame.cursor == FRESH and node.state != PRUNED:
            _arrive(columns, work, frame)
        if node.state != PRUNED and frame.cursor < node.n_children:
            enter_child(work, frame, work.frames[depth])
            depth += 1
        elif node.state != PRUNED and node.column != LEAF and tree.prune and _simplify(columns, work, depth):
            frame.cursor = FRESH
        else:
            node.state = UNCOUNTED if columns.has_unknown else PRUNED  # a raise above may change unknown rows' shares
            depth -= 1


@spliced
def _arrive(columns: Columns, work: Workspace, frame: Record) -> None:
    node = work.nodes[frame.node]
    frame.cursor = frame.n_unknown = 0
    answers = node.column == LEAF or columns.is_coded[node.column]
    if answers or node.state == UNCOUNTED:
        _count(work, frame)
    if answers:
        _keep_counts(work, node)
    if node.column == LEAF:
        node.estimate = estimate_errors(work.tree[0], node.weight, node.errors)
    elif node.state == UNCOUNTED:
        group_rows(columns, work, frame)


@routine
def _count(work: Workspace, frame: Record) -> None:
    node = work.nodes[frame.node]
    node.weight = count_classes(work, frame)
    node.errors = errors_as_leaf(work, node.weight)


@routine
def _keep_counts(work: Workspace, node: Record) -> None:
    tree = work.tree[0]
    if tree.n_present > node.n_pooled:
        node.pooled = tree.n_pooled
        tree.n_pooled += tree.n_present
    node.n_pooled = tree.n_present
    if tree.n_pooled > len(work.pool_counts):
        tree.full = True
        return
    for i, index in enumerate(work.present[: tree.n_present]):
        work.pool_classes[node.pooled + i], work.pool_counts[node.pooled + i] = index, work.counts[index]


@spliced
def _simplify(columns: Columns, work: Workspace, depth: int) -> bool:
    """Replace the top frame's node with a leaf or its heaviest branch, if that is estimated no worse."""
    frame = work.frames[depth - 1]
    node = work.nodes[frame.node]
    heaviest, most = node.child, 0.0
    for at in range(node.child, node.child + node.n_children):
        if work.nodes[at].weight > most - TOLERANCE:
            heaviest, most = at, work.nodes[at].weight
    branch = work.nodes[heaviest]
    node.estimate = _sum_estimates(work, node)
    as_leaf = estimate_errors(work.tree[0], node.weight, node.errors)
    if node.state == ENLARGED and as_leaf < node.estimate + _SLACK:  # more rows never mean fewer errors
        _count(work, frame)
        as_leaf = estimate_errors(work.tree[0], node.weight, node.errors)
    as_branch = as_leaf if branch.column == LEAF else try_raising(columns, work, depth, heaviest)
    if as_leaf < min(as_branch, node.estimate) + _SLACK:
        _cut_off(work, node, frame.node)
        node.column, node.n_children = LEAF, 0
    elif as_branch < node.estimate + _SLACK:
        if not columns.has_unknown:
            absorb_others(work, depth, heaviest)
            node.state = ENLARGED
        _cut_off(work, node, heaviest)
        node.column, node.rank = branch.column, branch.rank
        node.child, node.n_children = branch.child, branch.n_children
    else:
        return False
    return True


@routine
def _cut_off(work: Workspace, node: Record, spared: int) -> None:
    """Mark all that is below the node, but for one branch. The nodes still to do are linked by `arrival`."""
    pending = NO_ARRIVAL
    while True:
        for at in range(node.child, node.child + node.n_children):
            if at != spared:
                work.nodes[at].state, work.nodes[at].arrival, pending = CUT_OFF, pending, at
        if pending == NO_ARRIVAL:
            return
        node = work.nodes[pending]
        pending = node.arrival

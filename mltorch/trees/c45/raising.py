"""Subtree raising: what a branch would err with all its parent's rows, and moving those rows into it.

Trees on sparse data are chains of hundreds of tests, and each raise has the chain below it pruned again. Without
unknown values a branch's own rows stay where they are, so all the work here follows the *other* rows.
"""

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, routine, spliced
from mltorch.trees.c45.counting import add_count, clear_counts, count_classes, count_row, errors_as_leaf
from mltorch.trees.c45.descent import FRESH, copy_rows, enter_child, group_rows, put_back, set_aside, start_copy
from mltorch.trees.c45.sorted_columns import DENSE, Columns, rank_at
from mltorch.trees.c45.workspace import CUT_OFF, ENLARGED, NO_ARRIVAL, TOLERANCE, Record, Workspace
from mltorch.trees.packed.layout import LEAF


@routine
def estimate_errors(tree: Record, weight: float, errors: float) -> float:
    """C4.5's pessimistic estimate for a leaf. ML-C4.5's leaves make one decision per row and label."""
    if weight < TOLERANCE:
        return 0.0
    n = weight * tree.n_classes if tree.multilabel else weight
    whole = max(errors, 1.0)
    if whole + 0.5 >= n:
        bound = max(n, whole)
    else:
        rate, z = (whole + 0.5) / n, tree.z
        margin = z * np.sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))
        bound = n * (rate + z * z / (2 * n) + margin) / (1 + z * z / n)
    if errors >= 1:
        return bound
    flawless = n * (1 - tree.confidence ** (1 / n))
    return flawless + errors * (bound - flawless)


@spliced
def try_raising(columns: Columns, work: Workspace, depth: int, heaviest: int) -> float:
    """The estimated errors of a branch that gets all its parent's rows."""
    if columns.has_unknown:
        return _resend_all(columns, work, depth, heaviest)
    return _send_others(columns, work, work.frames[depth - 1], heaviest)


@routine
def _resend_all(columns: Columns, work: Workspace, base: int, heaviest: int) -> float:
    """More rows change the shares of those with unknown values, so every count is taken afresh."""
    parent, frame = work.frames[base - 1], work.frames[base]
    start_copy(parent, frame, heaviest)
    copy_rows(work, parent, frame, parent.rows, parent.rows + parent.n_rows, 1.0)
    total, depth = 0.0, base + 1
    while depth > base and not work.tree[0].full:
        frame = work.frames[depth - 1]
        node = work.nodes[frame.node]
        if frame.n_rows == 0 or node.column == LEAF:
            weight = count_classes(work, frame)
            total += estimate_errors(work.tree[0], weight, errors_as_leaf(work, weight))
            depth -= 1
        elif frame.cursor == FRESH:
            group_rows(columns, work, frame)
        elif frame.cursor < node.n_children:
            enter_child(work, frame, work.frames[depth])
            depth += 1
        else:
            depth -= 1
    return total


@routine
def _send_others(columns: Columns, work: Workspace, parent: Record, heaviest: int) -> float:
    """Only the leaves that the other rows reach are estimated again."""
    branch = work.nodes[heaviest]
    _find_landings(columns, work, parent, heaviest)
    total = branch.estimate
    for reached in work.spare_rows[: _list_arrivals(work, parent, branch)]:
        leaf = work.nodes[reached]
        clear_counts(work)
        for at in range(leaf.pooled, leaf.pooled + leaf.n_pooled):
            add_count(work, as_int(work.pool_classes[at]), work.pool_counts[at])
        weight = leaf.weight
        while leaf.arrival != NO_ARRIVAL:
            weight += count_row(work, parent, parent.rows + leaf.arrival)
            leaf.arrival = work.links[leaf.arrival]
        total += estimate_errors(work.tree[0], weight, errors_as_leaf(work, weight)) - leaf.estimate
    return total


@inlined
def _other(parent: Record, branch: Record, i: int) -> int:
    """The place of the ith of the parent's rows that are not the branch's."""
    return parent.rows + i + branch.n_rows * (parent.rows + i >= branch.rows)


@spliced
def _find_landings(columns: Columns, work: Workspace, parent: Record, heaviest: int) -> None:
    """Find the leaf that each row of the other branches would reach. An earlier answer holds while its leaf does."""
    branch, walking, n_walking = work.nodes[heaviest], work.spare_rows, 0
    for i in range(parent.n_rows - branch.n_rows):
        row = work.rows[np.uintp(_other(parent, branch, i))]
        if work.sent_to[row] != heaviest or work.nodes[work.landing[row]].state == CUT_OFF:
            work.sent_to[row] = work.landing[row] = heaviest
            walking[n_walking] = row
            n_walking += 1
    if columns.ranks.size < len(columns.row_columns):
        for row in walking[:n_walking]:
            work.landing[row] = _leaf_of(columns, work, row, heaviest)
        return
    while n_walking:  # dense rows advance together, so that they wait for memory at the same time
        going = 0
        for row in walking[:n_walking]:
            node = work.nodes[work.landing[row]]
            work.landing[row] = at = _child_for(node, rank_at(columns, row, node.column))
            walking[np.uintp(going)] = row
            going += work.nodes[np.uintp(at)].column != LEAF
        n_walking = going


@inlined
def _child_for(node: Record, rank: int) -> int:
    return node.child + (rank if node.n_children > 2 else rank > node.rank)


@inlined
def _leaf_of(columns: Columns, work: Workspace, row: int, at: int) -> int:
    """The walk is long, so the sparse row is first spread out for direct look-up."""
    stored, ranks = slice(columns.row_start[row], columns.row_start[row + 1]), work.row_ranks
    own_columns, own_ranks = columns.row_columns[stored], columns.row_ranks[stored]
    for i, column in enumerate(own_columns):
        ranks[column] = own_ranks[i]
    node = work.nodes[at]
    while node.column != LEAF:
        rank = ranks[np.uintp(node.column)]
        if rank == 0:  # the usual case in sparse data, and a branch that lets the processor run ahead
            at = node.child
        else:
            rank = as_int(columns.ranks[columns.place[node.column], row]) if rank == DENSE else rank
            at = _child_for(node, rank)
        node = work.nodes[np.uintp(at)]
    for column in own_columns:
        ranks[column] = columns.implicit[column]
    return at


@routine
def _list_arrivals(work: Workspace, parent: Record, branch: Record) -> int:
    """Link the other rows to their leaves, list those in `work.spare_rows`, and return their number."""
    n_leaves = 0
    for i in range(parent.n_rows - branch.n_rows):
        at = _other(parent, branch, i)
        work.spare_rows[n_leaves] = reached = work.landing[work.rows[at]]
        leaf = work.nodes[reached]
        n_leaves += leaf.arrival == NO_ARRIVAL
        work.links[at - parent.rows], leaf.arrival = leaf.arrival, at - parent.rows
    return n_leaves


@routine
def absorb_others(work: Workspace, base: int, heaviest: int) -> None:
    """After `try_raising`, lay the top frame's rows out leaf by leaf, and mark the nodes that gained some."""
    parent = work.frames[base - 1]
    _list_arrivals(work, parent, work.nodes[heaviest])
    set_aside(work, parent)
    end, depth = parent.rows, base + 1
    start_copy(parent, work.frames[base], heaviest)
    while depth > base:
        frame = work.frames[depth - 1]
        node = work.nodes[frame.node]
        if frame.cursor == FRESH:
            own, node.rows, frame.cursor = node.rows - parent.rows, end, 0
            if node.column == LEAF:
                for i in range(own, own + node.n_rows):
                    end = put_back(work, parent, i, end)
                while node.arrival != NO_ARRIVAL:
                    end = put_back(work, parent, node.arrival, end)
                    node.weight += work.spare_weights[node.arrival] if parent.weighted else 1.0
                    node.arrival = work.links[node.arrival]
        if frame.cursor < node.n_children:
            work.frames[depth].node, work.frames[depth].cursor = node.child + frame.cursor, FRESH
            frame.cursor += 1
            depth += 1
            continue
        depth -= 1
        if end - node.rows > node.n_rows:
            node.n_rows, node.state = end - node.rows, ENLARGED
            if node.column != LEAF:
                node.weight = 0.0
                for child in work.nodes[node.child : node.child + node.n_children]:
                    node.weight += child.weight

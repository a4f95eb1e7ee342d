"""Growing one tree, depth first, on a stack of frames.

A frame is divided in two at a time, so a test with many branches takes several rounds of halving. The heavier
half stays in the frame's memory and the lighter one goes on top, which keeps the stacks shallow.
"""

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, routine, spliced
from mltorch.runtime.intrinsics import prefetch
from mltorch.trees.c45.counting import NO_BRANCH, assign_branches, count_classes, errors_as_leaf, share_out
from mltorch.trees.c45.flags import divide_flags, tally_root
from mltorch.trees.c45.sorted_columns import AHEAD, DENSE, Columns, rank_of, row_of
from mltorch.trees.c45.splitting import choose_test
from mltorch.trees.c45.workspace import NO_ARRIVAL, TOLERANCE, UNCOUNTED, Record, Workspace
from mltorch.trees.packed.layout import LEAF

HEAVY, LIGHT = 1, 2  # bits of `work.side`
_LONG = 8 * AHEAD  # a list that is worth prefetching
_OFTEN = 5  # stands for that many repeats of a row, or more


@routine
def grow(columns: Columns, work: Workspace, label_mask: np.ndarray) -> None:
    """Grow from the rows of frame 0. Sets `tree.full` if a stack is too small."""
    tree, root = work.tree[0], work.frames[0]
    _make_leaf(work.nodes[0])
    tree.n_nodes = 1
    if not _settle(work, root):
        return
    _list_root(columns, work, root, label_mask)
    if tree.tallied:
        tally_root(columns, work, root, label_mask)
    depth = 1
    while depth and not tree.full:
        frame = work.frames[depth - 1]
        if frame.span > 1:
            rows = work.rows[frame.rows : frame.rows + frame.n_rows]
            assign_branches(columns, work, work.nodes[frame.parent], rows)
        elif frame.span == 0 or not _branch_out(columns, work, frame):
            depth -= 1
            continue
        _divide(columns, work, frame, work.frames[depth])
        depth += 1


@inlined
def _make_leaf(node: Record) -> None:
    node.column, node.n_children, node.weight, node.errors = LEAF, 0, 0.0, 0.0
    node.rank, node.pooled, node.n_pooled, node.arrival, node.state = 0, 0, 0, NO_ARRIVAL, UNCOUNTED


@routine
def _settle(work: Workspace, frame: Record) -> bool:
    """Count the rows that have reached their node, and say whether it is worth splitting."""
    tree, node = work.tree[0], work.nodes[frame.node]
    node.weight = count_classes(work, frame)
    node.errors = errors_as_leaf(work, node.weight)
    return node.weight > 2 * tree.min_leaf - TOLERANCE and node.errors > tree.hopeless_errors


@routine
def _list_root(columns: Columns, work: Workspace, root: Record, label_mask: np.ndarray) -> None:
    """Copy this tree's rows out of the shared sorted lists."""
    tree, top, most = work.tree[0], 0, 0
    for row in range(len(work.side)):
        work.side[row] = 0
    for row in work.rows[: root.n_rows]:
        most = max(most, work.repeats[row])
        work.side[row] = 2 * min(work.repeats[row], _OFTEN) + (0 if tree.multilabel else work.target[row] & 1)
    tallied = tree.tallied != 0
    for column, is_flag in enumerate(columns.is_flag):
        if tallied & is_flag:
            continue
        if column >= columns.n_features and not label_mask[column - columns.n_features]:
            continue
        if top + root.n_rows + _OFTEN > len(work.entries):
            tree.full = True
            return
        source = columns.entries[columns.start[column] : columns.stop[column]]
        listed = work.lists[root.n_lists]
        listed.column, listed.start = column, top
        listed.size = _select(source, work.entries[top:], work.repeats, work.side, most > 1)
        root.n_lists += _can_split(columns, work, listed, root.n_rows)
        top += listed.size
    root.lists_top, root.entries_top = root.n_lists, top


@routine
def _select(source: np.ndarray, out: np.ndarray, repeats: np.ndarray, marks: np.ndarray, bootstrap: bool) -> int:
    """A row's mark is its repeats and its class in one byte, so that all the marks stay in the cache."""
    if bootstrap:
        return _copy_marked(source, out, repeats, marks, as_int(_OFTEN - 1))
    return _copy_marked(source, out, repeats, marks, as_int(1))


@inlined
def _copy_marked(source: np.ndarray, out: np.ndarray, repeats: np.ndarray, marks: np.ndarray, copies: int) -> int:
    """Always writing a few `copies` is nearly always enough, and free of unpredictable branches."""
    size = 0
    for i, entry in enumerate(source):
        prefetch(source, i + AHEAD)
        prefetch(out, size + AHEAD)
        mark = marks[row_of(entry)]
        marked, times = entry | np.uint64(mark & 1), as_int(mark >> 1)
        for j in range(copies):
            out[np.uintp(size + j)] = marked
        if copies > 1 and times == _OFTEN:
            times = as_int(repeats[row_of(entry)])
            for j in range(times):
                out[np.uintp(size + j)] = marked
        size += times
    return size


@inlined
def _can_split(columns: Columns, work: Workspace, listed: Record, n_rows: int) -> bool:
    """False for a list with too few rows for a branch, or with one value for all; no node below needs it."""
    if listed.size < work.tree[0].fewest_rows:
        return False
    if listed.size < n_rows and columns.implicit[listed.column] != DENSE:
        return True
    return rank_of(work.entries[listed.start]) != rank_of(work.entries[listed.start + listed.size - 1])


@spliced
def _branch_out(columns: Columns, work: Workspace, frame: Record) -> bool:
    """Give the frame's node a test and children, if it has a valid split, and send the frame on to them."""
    tree, node = work.tree[0], work.nodes[frame.node]
    if tree.counted != frame.node:
        count_classes(work, frame)
    choose_test(columns, work, frame)
    if node.column == LEAF:
        return False
    node.child, node.n_children = tree.n_nodes, max(2, columns.n_values[node.column])
    tree.n_nodes += node.n_children
    if tree.n_nodes > len(work.nodes):
        tree.full = True
        return False
    for child in work.nodes[node.child : tree.n_nodes]:
        _make_leaf(child)
    share_out(columns, work, node, frame)
    frame.parent, frame.node, frame.span = frame.node, node.child, node.n_children
    return True


@spliced
def _divide(columns: Columns, work: Workspace, heavy: Record, light: Record) -> None:
    """Share the frame `heavy`'s sibling nodes, and their rows, with `light`. One with no more work gets a span of 0."""
    if (
        heavy.rows_top + heavy.n_rows >= len(work.rows)
        or heavy.lists_top + heavy.n_lists >= len(work.lists)
        or heavy.flags_top + heavy.n_flags >= len(work.flags)
    ):
        work.tree[0].full = True
        return
    _divide_rows(work, heavy, light)
    for frame in (light, heavy):
        if frame.span == 1 and frame.n_unknown:
            _reweigh_unknown(work, frame)
        if frame.n_rows == 0 or (frame.span == 1 and not _settle(work, frame)):
            frame.span = 0
    if heavy.span or light.span:
        if heavy.n_flags:
            divide_flags(columns, work, heavy, light)
        _divide_lists(columns, work, heavy, light)


@inlined
def _divide_rows(work: Workspace, heavy: Record, light: Record) -> None:
    first, middle, stop = heavy.node, heavy.node + heavy.span // 2, heavy.node + heavy.span
    lower = upper = 0
    for at in range(first, stop):
        lower += work.nodes[at].n_rows * (at < middle)
        upper += work.nodes[at].n_rows * (at >= middle)
    light.node, light.span = (first, middle - first) if lower < upper else (middle, stop - middle)
    heavy.node, heavy.span = (middle, stop - middle) if lower < upper else (first, middle - first)
    light.parent, light.weighted, light.n_unknown = heavy.parent, heavy.weighted, heavy.n_unknown
    light.rows, light.lists, light.flags = heavy.rows_top, heavy.lists_top, heavy.flags_top
    light.n_lists, light.n_flags, light.flags_top = 0, 0, heavy.flags_top

    boundary = middle - work.nodes[heavy.parent].child
    lower_side, upper_side = (LIGHT, HEAVY) if lower < upper else (HEAVY, LIGHT)
    unknown_side = HEAVY | LIGHT if min(lower, upper) else HEAVY
    # A row is written to both sides and only the cursors of its own advance, so there is no branch to mispredict.
    to_heavy, to_light, weighted = heavy.rows, light.rows, heavy.weighted
    for at in range(heavy.rows, heavy.rows + heavy.n_rows):
        row = work.rows[np.uintp(at)]
        side = upper_side if work.branch[row] >= boundary else lower_side
        work.side[row] = side = unknown_side if work.branch[row] == NO_BRANCH else side
        work.rows[np.uintp(to_heavy)] = work.rows[np.uintp(to_light)] = row
        if weighted:
            work.weights[to_heavy] = work.weights[to_light] = work.weights[at]
        to_heavy += side & 1
        to_light += side >> 1
    heavy.n_rows, light.n_rows, light.rows_top = to_heavy - heavy.rows, to_light - light.rows, to_light


@inlined
def _reweigh_unknown(work: Workspace, frame: Record) -> None:
    """A row with an unknown value enters each branch with that branch's share of its weight."""
    share = work.nodes[frame.node].share
    for at in range(frame.rows, frame.rows + frame.n_rows):
        weight = work.weights[at] if frame.weighted else 1.0
        work.weights[at] = weight * share if work.branch[work.rows[at]] == NO_BRANCH else weight
    frame.weighted = True
    if share == 0:
        frame.n_rows = 0


@routine
def _divide_lists(columns: Columns, work: Workspace, heavy: Record, light: Record) -> None:
    top, kept = heavy.entries_top, 0
    for at in range(heavy.lists, heavy.lists + heavy.n_lists):
        column, start, size = work.lists[at].column, work.lists[at].start, work.lists[at].size
        if top + min(size, light.n_rows) >= len(work.entries):
            work.tree[0].full = True
            return
        stays, moves = work.lists[heavy.lists + kept], work.lists[light.lists + light.n_lists]
        stays.column, stays.start, moves.column, moves.start = column, start, column, top
        entries, out = work.entries[start : start + size], work.entries[top:]
        if size > _LONG:
            stays.size, moves.size = _partition(entries, out, work.side, as_int(AHEAD))
        else:
            stays.size, moves.size = _partition(entries, out, work.side, as_int(0))
        kept += _can_split(columns, work, stays, heavy.n_rows)
        light.n_lists += _can_split(columns, work, moves, light.n_rows)
        top += moves.size
    heavy.n_lists, light.lists_top, light.entries_top = kept, light.lists + light.n_lists, top


@inlined
def _partition(entries: np.ndarray, out: np.ndarray, sides: np.ndarray, ahead: int) -> tuple[int, int]:
    """Keep the heavy side's entries in place and copy the light side's out, both in order."""
    stay = move = 0
    for i, entry in enumerate(entries):
        if ahead:
            prefetch(entries, i + ahead)
        side = as_int(sides[row_of(entry)])
        entries[np.uintp(stay)] = out[np.uintp(move)] = entry
        stay += side & 1
        move += side >> 1
    return stay, move

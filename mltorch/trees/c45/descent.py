"""Sending a frame's rows down a finished tree, as pruning does."""

import numpy as np

from mltorch.runtime.compiled import inlined, routine
from mltorch.trees.c45.counting import NO_BRANCH, share_out
from mltorch.trees.c45.sorted_columns import Columns
from mltorch.trees.c45.workspace import Record, Workspace

FRESH = -1  # the cursor of a frame that has not been visited


@routine
def group_rows(columns: Columns, work: Workspace, frame: Record) -> None:
    """Reorder the frame's rows by branch, the unknown ones last, and tell each child where its own are."""
    node = work.nodes[frame.node]
    share_out(columns, work, node, frame)
    children = work.nodes[node.child : node.child + node.n_children]
    unknown = frame.rows
    for child in children:
        child.rows = unknown
        unknown += child.n_rows
    frame.cursor = 0
    rows = work.rows
    if len(children) == 2 and not frame.weighted and not frame.n_unknown:
        left, right = frame.rows, 0
        for row in rows[frame.rows : frame.rows + frame.n_rows]:
            rows[np.uintp(left)] = work.spare_rows[np.uintp(right)] = row
            left += 1 - work.branch[row]
            right += work.branch[row]
        for i in range(right):
            rows[np.uintp(left + i)] = work.spare_rows[i]
        return
    set_aside(work, frame)
    for i, row in enumerate(work.spare_rows[: frame.n_rows]):
        if work.branch[row] == NO_BRANCH:
            unknown = put_back(work, frame, i, unknown)
        else:
            children[work.branch[row]].rows = put_back(work, frame, i, children[work.branch[row]].rows)
    for child in children:
        child.rows -= child.n_rows


@routine
def set_aside(work: Workspace, frame: Record) -> None:
    """Copy the frame's rows, so that they can be put back in another order."""
    for i in range(frame.n_rows):
        work.spare_rows[i] = work.rows[np.uintp(frame.rows + i)]
    for i in range(frame.n_rows if frame.weighted else 0):
        work.spare_weights[i] = work.weights[np.uintp(frame.rows + i)]


@inlined
def put_back(work: Workspace, frame: Record, i: int, at: int) -> int:
    """Write the ith row that was set aside to a place, and return the next place."""
    work.rows[np.uintp(at)] = work.spare_rows[np.uintp(i)]
    if frame.weighted:
        work.weights[np.uintp(at)] = work.spare_weights[np.uintp(i)]
    return at + 1


@inlined
def start_copy(frame: Record, copy: Record, node: int) -> None:
    """Make `copy` an empty frame for a node, whose stack space starts where that of `frame` ends."""
    copy.node, copy.cursor, copy.weighted = node, FRESH, frame.weighted
    copy.rows, copy.rows_top, copy.n_rows = frame.rows_top, frame.rows_top, 0


@routine
def copy_rows(work: Workspace, frame: Record, copy: Record, start: int, stop: int, share: float) -> None:
    if copy.rows_top + stop - start > len(work.rows):
        work.tree[0].full = True
        return
    for i in range(stop - start):
        work.rows[copy.rows_top + i] = work.rows[start + i]
        work.weights[copy.rows_top + i] = share * (work.weights[start + i] if frame.weighted else 1.0)
    copy.n_rows += stop - start
    copy.rows_top += stop - start


@inlined
def enter_child(work: Workspace, frame: Record, below: Record) -> None:
    start_copy(frame, below, work.nodes[frame.node].child + frame.cursor)
    frame.cursor += 1
    child, stop = work.nodes[below.node], frame.rows + frame.n_rows
    if frame.n_unknown and child.share:
        copy_rows(work, frame, below, child.rows, child.rows + child.n_rows, 1.0)
        copy_rows(work, frame, below, stop - frame.n_unknown, stop, child.share)
        below.weighted = True
    else:
        below.rows, below.n_rows = child.rows, child.n_rows

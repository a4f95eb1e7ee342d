"""The memory in which one thread grows and prunes its trees, one after another.

The stacks have a fixed size. A kernel that runs out of one says so, and is called again with larger ones.
"""

from typing import Any, NamedTuple

import numpy as np

from mltorch.trees.c45.sorted_columns import Columns

type Record = Any  # one element of a structured array below; compiled code handles it by reference

NO_ARRIVAL = -1  # ends a leaf's list of the rows that would reach it if a branch were raised
TOLERANCE = 1e-6  # of every "above", "at most" and "equal" in C4.5
MAX_TALLIED_CLASSES = 8
# A node's state in pruning. ENLARGED has gained rows from a raised branch's siblings: its weight is up to date, but
# its `errors` are from before, and so a lower bound. CUT_OFF is no longer part of the tree.
UNCOUNTED, ENLARGED, PRUNED, CUT_OFF = range(4)


TREE = np.dtype(  # the tree in hand
    [
        ("n_rows", "i8"),
        ("n_classes", "i8"),
        ("n_nodes", "i8"),
        ("n_present", "i8"),  # classes in `Workspace.present`
        ("n_pooled", "i8"),  # cells in use in `Workspace.pool_classes` and `pool_counts`
        ("counted", "i8"),  # the node that `Workspace.counts` describes
        ("multilabel", "i8"),  # whether this is ML-C4.5's tree
        ("tallied", "i8"),  # whether its 0/1 features are counted by class, as in flags.py, and not listed
        ("stride", "i8"),  # counts for each feature in `Workspace.tallies`
        ("fewest_rows", "i8"),  # that a branch can have
        ("average_all", "i8"),  # whether many-valued features enter the average gain, as no others exist
        ("prune", "i8"),
        ("full", "i8"),  # whether a stack ran out, which ends the work
        ("whole", "i8"),  # whether every row of the counted node weighs 1
        ("min_leaf", "f8"),
        ("confidence", "f8"),
        ("z", "f8"),
        ("hopeless_errors", "f8"),  # a node with no more errors is not split, since pruning would undo it
    ]
)
NODE = np.dtype(
    [
        ("column", "i8"),  # that it tests, or LEAF
        ("rank", "i8"),  # rows whose value has at most this rank go left
        ("child", "i8"),  # the first; the others follow it
        ("n_children", "i8"),
        ("rows", "i8"),  # where its rows start in `Workspace.rows`
        ("n_rows", "i8"),
        ("pooled", "i8"),  # where its class counts start in the pool
        ("n_pooled", "i8"),
        ("arrival", "i8"),  # the first of the rows that would reach this leaf if a branch were raised
        ("state", "i8"),  # in pruning
        ("weight", "f8"),
        ("errors", "f8"),  # on its training rows, as a leaf
        ("estimate", "f8"),  # of its subtree's errors on new rows
        ("share", "f8"),  # that it gets of a row whose value for the parent's test is unknown
    ]
)
# A frame is a set of rows on its way down the tree, to one node or to a run of siblings. It owns a part of each stack
# in the workspace, and knows where the free space above that part begins.
FRAME = np.dtype(
    [
        ("node", "i8"),  # the first of the siblings
        ("span", "i8"),  # their number; 0 when there is nothing left to do
        ("parent", "i8"),
        ("weighted", "i8"),  # whether its rows have entries in `Workspace.weights`
        ("rows", "i8"),  # where its part of `Workspace.rows` starts
        ("n_rows", "i8"),
        ("lists", "i8"),  # likewise of `Workspace.lists`: the columns that can still split it
        ("n_lists", "i8"),
        ("flags", "i8"),  # likewise of `Workspace.flags`
        ("n_flags", "i8"),
        ("rows_top", "i8"),  # the first free place of each stack
        ("lists_top", "i8"),
        ("flags_top", "i8"),
        ("entries_top", "i8"),
        ("cursor", "i8"),  # in pruning, the next child to visit
        ("n_unknown", "i8"),  # rows whose value for the test is unknown
    ]
)
# One column's entries for a frame's rows, in order of value: a part of `Workspace.entries`.
LIST = np.dtype([("column", "i8"), ("start", "i8"), ("size", "i8")])
# A valid split. A cut lies between the ranks `below` and `above`; `spread` is the split information.
SPLIT = np.dtype([("column", "i8"), ("below", "i8"), ("above", "i8"), ("gain", "f8"), ("spread", "f8")])


class Settings(NamedTuple):
    min_leaf: float
    confidence: float
    z: float  # the normal quantile at 1 - confidence
    prune: bool


class Workspace(NamedTuple):
    tree: np.ndarray
    xlogx: np.ndarray  # n log2 n for every whole count
    # by training row
    repeats: np.ndarray  # times that the row is in this tree's sample
    target: np.ndarray  # a row's classes are target[target_start[row] : target_start[row + 1]]
    target_start: np.ndarray  # a row has one class, except in ML-C4.5, whose classes are the labels
    weight: np.ndarray  # in the node in hand
    branch: np.ndarray  # that the test in hand sends it down
    side: np.ndarray  # which halves of a divided frame it goes to
    sent_to: np.ndarray  # the last branch down which the row was sent to try raising that branch
    landing: np.ndarray  # the leaf that it reached there
    # by class
    counts: np.ndarray  # in the node in hand, and zero for all but the `present` classes
    present: np.ndarray
    whole_counts: np.ndarray  # all zero between uses
    bags: np.ndarray  # (3, classes) for scans; all zero between them
    touched: np.ndarray
    in_bag: np.ndarray
    first_steps: np.ndarray  # where its part of `steps` starts
    cursors: np.ndarray  # the same, except during a scan
    # by position in a node
    prefix: np.ndarray
    steps: np.ndarray
    links: np.ndarray
    spare_rows: np.ndarray
    spare_weights: np.ndarray
    # by column
    row_ranks: np.ndarray  # the implicit ranks, except while they hold one row
    splits: np.ndarray
    gains: np.ndarray
    flag_counts: np.ndarray  # (columns * classes,) all zero between uses
    # stacks
    nodes: np.ndarray
    frames: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    lists: np.ndarray
    entries: np.ndarray
    flags: np.ndarray
    tallies: np.ndarray
    pool_classes: np.ndarray  # the class counts that nodes keep
    pool_counts: np.ndarray


def make_workspace(columns: Columns, n_classes: int, labels: Any, scale: int) -> Workspace:
    """Memory for trees of up to `n_classes`. `labels` is ML-C4.5's CSR target, else None.

    Stacks are generous, since pages that are never touched cost nothing.
    """
    n_rows, n_columns = len(columns.row_start) - 1, len(columns.start)
    whole = np.arange(n_rows + 1.0)
    n_nodes = scale * 4 * (n_rows + int(columns.n_values.max()) + 8)
    n_stacked = scale * 8 * (n_rows + 8)
    n_lists = scale * 16 * n_columns
    n_classes = max(n_classes, MAX_TALLIED_CLASSES)
    return Workspace(
        tree=np.zeros(1, TREE),
        xlogx=whole * np.log2(np.maximum(whole, 1)),
        repeats=np.zeros(n_rows, np.uint32),
        target=np.zeros(n_rows, np.uint32) if labels is None else labels.indices.astype(np.uint32),
        target_start=np.arange(n_rows + 1) if labels is None else labels.indptr.astype(np.int64),
        weight=np.ones(n_rows),
        branch=np.empty(n_rows, np.int32),
        side=np.empty(n_rows, np.uint8),
        sent_to=np.empty(n_rows, np.uint32),
        landing=np.empty(n_rows, np.uint32),
        counts=np.zeros(n_classes),
        present=np.empty(n_classes + 1, np.uint32),
        whole_counts=np.zeros(n_classes, np.uint32),
        bags=np.zeros((3, n_classes)),
        touched=np.empty(n_classes + 1, np.uint32),
        in_bag=np.empty(n_classes + 1, np.uint32),
        first_steps=np.empty(n_classes, np.uint32),
        cursors=np.empty(n_classes, np.uint32),
        prefix=np.empty(n_rows // 8 + 2, np.int64),
        steps=np.empty(n_rows),
        links=np.empty(n_rows, np.int64),
        spare_rows=np.empty(n_rows + 1, np.uint32),
        spare_weights=np.empty(n_rows + 1),
        row_ranks=columns.implicit.copy(),
        splits=np.empty(n_columns + 1, SPLIT),
        gains=np.empty(n_columns),
        flag_counts=np.zeros(n_columns * MAX_TALLIED_CLASSES, np.uint32),
        nodes=np.empty(n_nodes, NODE),
        frames=np.empty(n_nodes, FRAME),
        rows=np.empty(n_stacked, np.uint32),
        weights=np.empty(n_stacked),
        lists=np.empty(n_lists, LIST),
        entries=np.empty(scale * 3 * (len(columns.entries) + 8), np.uint64),
        flags=np.empty(n_lists, np.uint32),
        tallies=np.empty(n_lists * MAX_TALLIED_CLASSES, np.uint32),
        pool_classes=np.empty(8 * n_stacked + n_classes, np.uint32),
        pool_counts=np.empty(8 * n_stacked + n_classes),
    )

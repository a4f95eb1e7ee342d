"""Choosing a node's test: the best gain ratio among the splits of at least average gain."""

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, routine, spliced
from mltorch.trees.c45.counting import entropy
from mltorch.trees.c45.cuts import best_binary_cut, best_multiclass_cut, count_cuts, count_positives
from mltorch.trees.c45.flags import flag_spread, score_flags
from mltorch.trees.c45.scans import finish_cut, mass_of, scan_nominal, scan_numeric, smallest_side
from mltorch.trees.c45.sorted_columns import DENSE, UNKNOWN, Columns, rank_of, row_of
from mltorch.trees.c45.workspace import TOLERANCE, Record, Workspace
from mltorch.trees.packed.layout import LEAF


@inlined
def is_many_valued(tree: Record, n_values: int) -> bool:
    """Such a feature's gain is inflated, so it is left out of the average."""
    return n_values > 0 and n_values > 0.3 * tree.n_rows - TOLERANCE


@routine
def choose_test(columns: Columns, work: Workspace, frame: Record) -> None:
    """Set the column and rank of the frame's node, whose classes are in `work.counts`."""
    tree, node = work.tree[0], work.nodes[frame.node]
    mass = mass_of(work, work.counts)
    n_splits = _score_lists(columns, work, frame, node.weight, mass)
    flag_gains = score_flags(work, frame, entropy(work, work.counts, node.weight, mass)) if tree.tallied else 0.0

    summed, averaged = 0.0, 0
    if tree.average_all or not is_many_valued(tree, as_int(2)):
        summed, averaged = flag_gains, frame.n_flags
    for split in work.splits[:n_splits]:
        if tree.average_all or not is_many_valued(tree, columns.n_values[split.column]):
            summed += split.gain
            averaged += 1
    if averaged == 0:
        return
    least_gain = summed / averaged - 1e-3

    # Splits and flags are each in column order; ties go to the earlier column, so walk them merged.
    flags = work.flags[frame.flags : frame.flags + frame.n_flags]
    work.splits[n_splits].column = len(columns.start)
    best_ratio = 0.0
    below = above = i = as_int(0)
    for at, split in enumerate(work.splits[: n_splits + 1]):
        while i < len(flags) and flags[np.uintp(i)] < split.column:
            if work.gains[np.uintp(i)] >= least_gain:
                ratio = _ratio(work.gains[np.uintp(i)], flag_spread(work, frame, i), node.weight)
                if ratio > best_ratio + TOLERANCE:
                    best_ratio, node.column = ratio, flags[i]
            i += 1
        if at < n_splits and split.gain >= least_gain:
            ratio = _ratio(split.gain, split.spread, node.weight)
            if ratio > best_ratio + TOLERANCE:
                best_ratio, node.column, below, above = ratio, split.column, split.below, split.above
    if node.column != LEAF and columns.n_values[node.column] == 0:
        node.rank = _threshold(columns, work, node.column, below, above)


@inlined
def _ratio(gain: float, spread: float, total: float) -> float:
    return gain * total / spread if spread >= TOLERANCE else 0.0


@routine
def _score_lists(columns: Columns, work: Workspace, frame: Record, total: float, mass: float) -> int:
    """Put the valid splits of the listed columns into `work.splits`, and return their number."""
    tree = work.tree[0]
    plain = not frame.weighted and not tree.multilabel
    if frame.n_lists and (frame.weighted or columns.has_unknown):
        for at in range(frame.rows, frame.rows + frame.n_rows):
            work.weight[work.rows[at]] = work.weights[at] if frame.weighted else 1.0
    if frame.n_lists and plain and (tree.n_classes > 2 or columns.has_unknown):
        _write_steps(work)
    first = as_int(np.ceil(smallest_side(tree, total) - TOLERANCE))
    n_splits = 0
    for listed in work.lists[frame.lists : frame.lists + frame.n_lists]:
        if tree.full:  # set from outside, on Ctrl-C
            break
        entries = work.entries[listed.start : listed.start + listed.size]
        split = work.splits[n_splits]
        split.column = listed.column
        if plain and columns.is_flag[listed.column]:
            n_splits += _scan_flag(work, entries, frame.n_rows, split)
        elif columns.n_values[listed.column]:
            n_splits += scan_nominal(columns, work, entries, total, mass, split)
        elif plain and len(entries) == frame.n_rows and rank_of(entries[len(entries) - 1]) != UNKNOWN:
            n_splits += _scan_plain(work, entries, first, split)
        else:
            n_splits += scan_numeric(columns, work, entries, frame.n_rows, total, split)
    return n_splits


@inlined
def _write_steps(work: Workspace) -> None:
    """For each class in turn, how the sum of n log n changes as each of its rows moves left."""
    table, at = work.xlogx, 0
    for index in work.present[: work.tree[0].n_present]:
        count, work.first_steps[index] = as_int(work.counts[index]), at
        work.cursors[index] = at
        for moved in range(count):
            work.steps[at] = table[moved + 1] - table[moved] + table[count - moved - 1] - table[count - moved]
            at += 1


@inlined
def _scan_flag(work: Workspace, entries: np.ndarray, n_rows: int, split: Record) -> bool:
    """For a flag that is listed, since there are too many classes to tally."""
    table, gain = work.xlogx, 0.0
    for entry in entries:
        index = work.target[row_of(entry)]
        gain += work.steps[work.cursors[index]]
        work.cursors[index] += 1
    for entry in entries:
        index = work.target[row_of(entry)]
        work.cursors[index] = work.first_steps[index]
    split.spread = table[n_rows] - table[len(entries)] - table[np.uintp(n_rows - len(entries))]
    split.gain = (gain + split.spread) / n_rows if gain + split.spread >= TOLERANCE else 0.0
    return min(len(entries), n_rows - len(entries)) >= work.tree[0].fewest_rows


@spliced
def _scan_plain(work: Workspace, entries: np.ndarray, first: int, split: Record) -> bool:
    tree, rows = work.tree[0], len(entries)
    if tree.n_classes == 2:  # first, since it has work to do while the list is on its way from memory
        count_positives(entries, work.prefix, as_int(work.counts[1]))
    cuts = count_cuts(entries, first, rows - first) if rows >= 2 * first else 0
    if cuts == 0:
        return False
    if tree.n_classes == 2:
        needed = work.xlogx[cuts] / cuts + TOLERANCE * rows
        size, gain = best_binary_cut(entries, work.xlogx, work.prefix, as_int(work.counts[1]), first, needed)
    else:
        size, gain = best_multiclass_cut(entries, work.xlogx, work.target, work.cursors, work.steps, first)
        for index in work.present[: tree.n_present]:
            work.cursors[index] = work.first_steps[index]
    if size == 0:
        return False
    split.below, split.above = rank_of(entries[size - 1]), rank_of(entries[size])
    return finish_cut(work.xlogx, split, gain, cuts, float(size), float(rows), float(rows))


@routine
def _threshold(columns: Columns, work: Workspace, column: int, below: int, above: int) -> int:
    """The rank of the largest value among this tree's rows that does not exceed the cut's midpoint."""
    values = columns.values[columns.start[column] :]
    entries = columns.entries[columns.start[column] : columns.stop[column]]
    middle = values[below] / 2 + values[above] / 2
    low, high = 0, len(entries)
    while low < high:
        half = (low + high) >> 1
        if rank_of(entries[half]) < above and values[rank_of(entries[half])] <= middle:
            low = half + 1
        else:
            high = half
    while low and work.repeats[row_of(entries[low - 1])] == 0:
        low -= 1
    rank = max(below, rank_of(entries[low - 1])) if low else below
    zero = columns.implicit[column]
    if zero != DENSE and rank < zero < above and middle >= 0:
        listed = 0
        for entry in entries:
            listed += work.repeats[row_of(entry)]
        if listed < work.tree[0].n_rows:
            return zero
    return rank

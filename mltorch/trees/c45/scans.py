"""The general scans of one column's list: any weights, unknown values, implicit values and targets.

Each fills in `split` and says whether the split is valid.
"""

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, routine
from mltorch.trees.c45.counting import classes_of, entropy, xlogx
from mltorch.trees.c45.sorted_columns import DENSE, UNKNOWN, Columns, rank_of, reach_of, row_of
from mltorch.trees.c45.workspace import TOLERANCE, Record, Workspace


@inlined
def smallest_side(tree: Record, known: float) -> float:
    """The least weight on each side of a numeric cut."""
    side = 0.1 * known / (2 if tree.multilabel else tree.n_classes)
    return tree.min_leaf if side < tree.min_leaf + TOLERANCE else min(side, 25.0)


@inlined
def finish_cut(
    table: np.ndarray, split: Record, gain: float, cuts: int, left: float, known: float, total: float
) -> bool:
    """Charge the best cut for the number of cuts that it was chosen from."""
    split.gain = (gain - np.log2(cuts)) / total
    split.spread = xlogx(table, total) - xlogx(table, left) - xlogx(table, known - left) - xlogx(table, total - known)
    return split.gain > TOLERANCE


@inlined
def _add(table: np.ndarray, counts: np.ndarray, index: int, weight: float) -> float:
    """Add to a count, and return the change in its n log n."""
    before = counts[index]
    counts[index] = before + weight
    return xlogx(table, before + weight) - xlogx(table, before)


@inlined
def _take(work: Workspace, entries: np.ndarray, counts: np.ndarray) -> float:
    """Take the entries' rows out of `counts`, and return their weight."""
    total = 0.0
    for entry in entries:
        weight = work.weight[row_of(entry)]
        total += weight
        for index in work.target[classes_of(work, row_of(entry))]:
            counts[index] -= weight
    return total


@inlined
def _count_known(entries: np.ndarray) -> int:
    known = len(entries)
    while known and rank_of(entries[known - 1]) == UNKNOWN:
        known -= 1
    return known


@inlined
def mass_of(work: Workspace, counts: np.ndarray) -> float:
    mass = 0.0
    for index in work.present[: work.tree[0].n_present]:
        mass += xlogx(work.xlogx, counts[index])
    return mass


@routine
def scan_numeric(
    columns: Columns, work: Workspace, entries: np.ndarray, n_rows: int, total: float, split: Record
) -> bool:
    """Move the rows from right to left in order of value, those with the implicit zero all at once."""
    tree, table = work.tree[0], work.xlogx
    present = work.present[: tree.n_present]
    left, right, zeros = work.bags[0], work.bags[1], work.bags[2]
    n_known, n_zeros = _count_known(entries), n_rows - len(entries)
    for index in present:
        right[index] = work.counts[index]
    known = total - _take(work, entries[n_known:], right)
    side = smallest_side(tree, known) - TOLERANCE
    zero_rank, zero_weight = columns.implicit[split.column], 0.0
    if n_zeros:
        for index in present:
            zeros[index] = right[index]
        zero_weight = known - _take(work, entries[:n_known], zeros)

    left_mass, right_mass = 0.0, mass_of(work, right)
    before = entropy(work, right, known, right_mass)
    moved = best = best_left = 0.0
    i = cuts = 0
    below = reach = as_int(UNKNOWN)
    while (i < n_known or n_zeros) and known - moved > side:
        at_zero = n_zeros > 0 and (i == n_known or rank_of(entries[i]) > zero_rank)
        rank = zero_rank if at_zero else rank_of(entries[i])
        if rank > reach and moved > side:
            cuts += 1
            after = entropy(work, left, moved, left_mass) + entropy(work, right, known - moved, right_mass)
            if before - after > best + TOLERANCE * total:
                best, best_left, split.below, split.above = before - after, moved, below, rank
        if at_zero:
            classes, weight, reach = present, zero_weight, columns.zero_reach[split.column]
            n_zeros = 0
        else:
            row = row_of(entries[i])
            classes, weight, reach = (work.target[classes_of(work, row)], work.weight[row], reach_of(entries[i]))
            i += 1
        for index in classes:
            amount = zeros[index] if at_zero else weight
            left_mass += _add(table, left, index, amount)
            right_mass += _add(table, right, index, -amount)
        moved += weight
        below = rank
    for index in present:
        left[index] = right[index] = zeros[index] = 0
    enough = n_rows - (len(entries) - n_known) > 2 * side + TOLERANCE
    return enough and best > 0 and finish_cut(table, split, best, cuts, best_left, known, total)


@routine
def scan_nominal(
    columns: Columns, work: Workspace, entries: np.ndarray, total: float, mass: float, split: Record
) -> bool:
    """Take each value's rows out of the node's counts, unknown first; the implicit value's remain.

    The cost follows the list and not the number of classes, of which label powerset has thousands.
    """
    tree, table = work.tree[0], work.xlogx
    bag, rest, taken = work.bags[0], work.counts, work.bags[1]
    remaining, spread, gain = total, xlogx(table, total), entropy(work, rest, total, mass)
    heavy_branches = n_taken = 0
    stop = len(entries)
    while stop:
        rank, weight, n_touched = rank_of(entries[stop - 1]), 0.0, n_taken
        while stop and rank_of(entries[stop - 1]) == rank:
            stop -= 1
            row = row_of(entries[stop])
            weight += work.weight[row]
            for index in work.target[classes_of(work, row)]:
                work.in_bag[n_touched - n_taken] = index
                n_touched += bag[index] == 0
                bag[index] += work.weight[row]
        touched, bag_mass = work.in_bag[: n_touched - n_taken], 0.0
        for index in touched:
            bag_mass += xlogx(table, bag[index])
        if rank != UNKNOWN:
            gain -= entropy(work, bag, weight, bag_mass)
            heavy_branches += weight > tree.min_leaf - TOLERANCE
        for index in touched:
            if taken[index] == 0:
                work.touched[n_taken], taken[index] = index, rest[index]
                n_taken += 1
            mass += _add(table, rest, index, -bag[index])
            bag[index] = 0
        remaining -= weight
        spread -= xlogx(table, weight)
        if rank == UNKNOWN:
            gain = entropy(work, rest, remaining, mass)
    if columns.implicit[split.column] != DENSE:
        gain -= entropy(work, rest, remaining, mass)
        heavy_branches += remaining > tree.min_leaf - TOLERANCE
        spread -= xlogx(table, remaining)
    for index in work.touched[:n_taken]:
        rest[index], taken[index] = taken[index], 0
    split.gain, split.spread = gain / total if abs(gain) >= TOLERANCE else 0.0, spread
    return heavy_branches >= 2

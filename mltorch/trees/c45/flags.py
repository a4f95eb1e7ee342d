"""Flags, counted by class and not listed: the fast path for 0/1 data, few classes and unit weights.

A frame holds the flags that can still split its rows, and for each the rows per class that have it. Only the
lighter child is counted; the heavier one's tallies are what is left of the parent's. A flag's tallies are padded
to a *stride* of 2, 4 or 8 classes, and the loops are compiled for each, which lets the compiler unroll them.
"""

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, routine, spliced
from mltorch.trees.c45.sorted_columns import Columns
from mltorch.trees.c45.workspace import TOLERANCE, Record, Workspace


@inlined
def count_flags(columns: Columns, work: Workspace, frame: Record) -> None:
    stride = work.tree[0].stride
    for row in work.rows[frame.rows : frame.rows + frame.n_rows]:
        counts = work.flag_counts[work.target[row] :]
        for column in columns.row_columns[columns.row_start[row] : columns.row_start[row + 1]]:
            counts[np.uintp(column * stride)] += 1


@inlined
def clear_flags(columns: Columns, work: Workspace, frame: Record) -> None:
    stride = work.tree[0].stride
    size = len(columns.start) * stride
    if size * len(work.repeats) < 32 * frame.n_rows * len(columns.row_columns):
        for i in range(size):
            work.flag_counts[i] = 0
        return
    for row in work.rows[frame.rows : frame.rows + frame.n_rows]:
        counts = work.flag_counts[work.target[row] :]
        for column in columns.row_columns[columns.row_start[row] : columns.row_start[row + 1]]:
            counts[np.uintp(column * stride)] = 0


@routine
def tally_root(columns: Columns, work: Workspace, root: Record, label_mask: np.ndarray) -> None:
    stride, least, kept = work.tree[0].stride, work.tree[0].fewest_rows, 0
    count_flags(columns, work, root)
    counts, most = work.flag_counts, root.n_rows - least
    for column in range(len(columns.start)):
        first = np.uintp(column * stride)
        rows = as_int(counts[first] + counts[first + np.uintp(1)])
        for c in range(2, stride):
            rows += counts[first + np.uintp(c)]
        work.flags[np.uintp(kept)] = column
        kept += (rows >= least) & (rows <= most)
    root.n_flags = 0
    for column in work.flags[:kept]:
        for c in range(stride):
            work.tallies[np.uintp(root.n_flags * stride + c)] = counts[np.uintp(column * stride + c)]
        work.flags[np.uintp(root.n_flags)] = column
        offered = column < columns.n_features or label_mask[column - columns.n_features]
        root.n_flags += offered & columns.is_flag[column]
    root.flags_top = root.n_flags
    clear_flags(columns, work, root)


@inlined
def _divide(
    flags: np.ndarray, tallies: np.ndarray, counts: np.ndarray, heavy: Record, light: Record, least: int, stride: int
) -> None:
    n_heavy, n_light, to_heavy, to_light = heavy.n_rows, light.n_rows, heavy.flags, light.flags
    for at in range(heavy.flags, heavy.flags + heavy.n_flags):
        column = flags[np.uintp(at)]
        in_heavy = in_light = 0
        for c in range(stride):
            count = as_int(counts[np.uintp(column * stride + c)])
            others = tallies[np.uintp(at * stride + c)] - count
            tallies[np.uintp(to_light * stride + c)] = count
            tallies[np.uintp(to_heavy * stride + c)] = others
            in_light += count
            in_heavy += others
        flags[np.uintp(to_heavy)] = flags[np.uintp(to_light)] = column
        to_heavy += (in_heavy >= least) & (n_heavy - in_heavy >= least)
        to_light += (in_light >= least) & (n_light - in_light >= least)
    heavy.n_flags, light.n_flags = to_heavy - heavy.flags, to_light - light.flags
    light.flags_top = to_light


@routine
def _divide_by_stride(
    flags: np.ndarray, tallies: np.ndarray, counts: np.ndarray, heavy: Record, light: Record, least: int, stride: int
) -> None:
    if stride == 2:
        _divide(flags, tallies, counts, heavy, light, least, as_int(2))
    elif stride == 4:
        _divide(flags, tallies, counts, heavy, light, least, as_int(4))
    else:
        _divide(flags, tallies, counts, heavy, light, least, as_int(8))


@routine
def divide_flags(columns: Columns, work: Workspace, heavy: Record, light: Record) -> None:
    """Give both halves of a divided frame their counts. Each has its own rows, and `heavy` the parent's counts."""
    count_flags(columns, work, light)
    _divide_by_stride(
        work.flags, work.tallies, work.flag_counts, heavy, light, work.tree[0].fewest_rows, work.tree[0].stride
    )
    clear_flags(columns, work, light)


@inlined
def _score(
    table: np.ndarray,
    tallies: np.ndarray,
    totals: np.ndarray,
    gains: np.ndarray,
    n_rows: int,
    before: float,
    stride: int,
) -> float:
    scale, summed = 1 / n_rows, 0.0
    for i in range(len(gains)):
        gain, rows = before, 0
        for c in range(stride):
            count = tallies[np.uintp(i * stride + c)]
            gain += table[count] + table[np.uintp(totals[c] - count)]
            rows += count
        gain -= table[np.uintp(rows)] + table[np.uintp(n_rows - rows)]
        gains[i] = gain = gain * scale if gain >= TOLERANCE else 0.0
        summed += gain
    return summed


@routine
def _score_by_stride(
    table: np.ndarray, tallies: np.ndarray, totals: np.ndarray, gains: np.ndarray, n_rows: int, before: float
) -> float:
    if len(totals) == 2:
        return _score(table, tallies, totals, gains, n_rows, before, as_int(2))
    if len(totals) == 4:
        return _score(table, tallies, totals, gains, n_rows, before, as_int(4))
    return _score(table, tallies, totals, gains, n_rows, before, as_int(8))


@spliced
def score_flags(work: Workspace, frame: Record, before: float) -> float:
    """Set `work.gains` of the frame's flags, all of which are valid splits, and return their sum."""
    totals = work.touched[: work.tree[0].stride]
    for c in range(len(totals)):
        totals[c] = work.counts[c]
    tallies = work.tallies[frame.flags * len(totals) :]
    return _score_by_stride(work.xlogx, tallies, totals, work.gains[: frame.n_flags], frame.n_rows, before)


@inlined
def flag_spread(work: Workspace, frame: Record, i: int) -> float:
    """The split information of the frame's flag i."""
    stride, rows = work.tree[0].stride, 0
    for c in range(stride):
        rows += work.tallies[np.uintp((frame.flags + i) * stride + c)]
    return work.xlogx[frame.n_rows] - work.xlogx[np.uintp(rows)] - work.xlogx[np.uintp(frame.n_rows - rows)]

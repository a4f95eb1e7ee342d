"""Fast searches for the best cut of a numeric column, where every row is listed, known and weighs 1.

Both take a node's list, the sizes that a left side may have, and return the size of the best one with its
gain in rows × bits (size 0 if there is none). Going upwards, a cut replaces the best so far only if its gain
is higher by the tolerance. `scans.scan_numeric` is the general form.
"""

import numpy as np

from mltorch.runtime.compiled import inlined, routine
from mltorch.runtime.intrinsics import prefetch
from mltorch.trees.c45.sorted_columns import AHEAD, class_of, rank_of, reach_of, row_of
from mltorch.trees.c45.workspace import TOLERANCE


@inlined
def is_cut(entries: np.ndarray, size: int) -> bool:
    """Whether a cut may follow the first `size` entries."""
    return rank_of(entries[np.uintp(size)]) > reach_of(entries[np.uintp(size - 1)])


@inlined
def count_cuts(entries: np.ndarray, first: int, last: int) -> int:
    lower, upper = entries[first - 1 : last], entries[first : last + 1]
    count = 0
    for i in range(len(lower)):
        count += rank_of(upper[i]) > reach_of(lower[i])
    return count


@routine
def count_positives(entries: np.ndarray, prefix: np.ndarray, positives: int) -> None:
    """Set `prefix` to the positive rows before each block of 8."""
    prefix[0] = left = 0
    for block in range(len(entries) >> 3):
        prefetch(entries, min(8 * block + AHEAD, len(entries)))
        for i in range(8):
            left += class_of(entries[np.uintp(8 * block + i)])
        prefix[block + 1] = left
    prefix[(len(entries) + 7) >> 3] = positives


@inlined
def _entropy_after(table: np.ndarray, rows: int, positives: int, size: int, left: int) -> float:
    """Of two classes, cut so that `size` rows with `left` positives are on the left."""
    right = positives - left
    return (table[np.uintp(size)] - table[np.uintp(left)] - table[np.uintp(size - left)]) + (
        table[np.uintp(rows - size)] - table[np.uintp(right)] - table[np.uintp(rows - size - right)]
    )


@inlined
def _least_entropy(table: np.ndarray, prefix: np.ndarray, rows: int, positives: int, start: int, stop: int) -> float:
    """A bound for the cuts within the blocks [start, stop).

    Entropy is concave in the class counts, so over any order of these rows it is least with one class first,
    or at either end.
    """
    size, left = 8 * start, prefix[np.uintp(start)]
    end, more = min(8 * stop, rows), prefix[np.uintp(stop)] - left
    return min(
        min(
            _entropy_after(table, rows, positives, size + more, left + more),
            _entropy_after(table, rows, positives, end - more, left),
        ),
        min(
            _entropy_after(table, rows, positives, size, left), _entropy_after(table, rows, positives, end, left + more)
        ),
    )


@routine
def best_binary_cut(
    entries: np.ndarray, table: np.ndarray, prefix: np.ndarray, positives: int, first: int, needed: float
) -> tuple[int, float]:
    """For two classes, after `count_positives`. Skips the blocks of rows in which no cut can win, or gain `needed`."""
    rows = len(entries)
    last, blocks = rows - first, (rows + 7) >> 3
    before = table[rows] - table[positives] - table[rows - positives]
    tolerance = TOLERANCE * rows

    floor = needed
    for block in range((first + 7) >> 3, (last >> 3) + 1, 1 + (rows >> 8)):
        gain = before - _entropy_after(table, rows, positives, 8 * block, prefix[np.uintp(block)])
        floor = max(floor, gain - 3 * tolerance if is_cut(entries, 8 * block) else 0.0)

    while True:
        best_size, to_beat, best = 0, floor, 0.0
        block, clear = first >> 3, True
        while 8 * block <= last:
            width = 64 if block & 63 == 0 and rows > 4096 else 8 if block & 7 == 0 and rows > 256 else 1
            while width and (
                before - _least_entropy(table, prefix, rows, positives, block, min(block + width, blocks)) > to_beat
            ):
                width >>= 3
            if width == 0:
                left = prefix[np.uintp(block)]
                for size in range(8 * block, min(8 * block + 8, last + 1)):
                    gain = before - _entropy_after(table, rows, positives, size, left)
                    if gain > to_beat and size >= first and is_cut(entries, size):
                        if best_size == 0:
                            clear = gain > floor + tolerance or floor <= tolerance
                        best_size, best, to_beat = size, gain, gain + tolerance
                    left += class_of(entries[np.uintp(size)])
            block += max(1, width)
        if clear:
            return best_size, best
        # The first cut above the floor might not have replaced one just below it. Where the gain rises by
        # less than the tolerance from row to row, as it does for a rare class, that holds of any floor.
        floor = tolerance


@routine
def best_multiclass_cut(
    entries: np.ndarray, table: np.ndarray, target: np.ndarray, cursors: np.ndarray, steps: np.ndarray, first: int
) -> tuple[int, float]:
    """For any classes. `steps[cursors[c]]` is what the next row of class c adds to the sum of n log n."""
    rows = len(entries)
    tolerance = TOLERANCE * rows
    best_size, best, to_beat = 0, 0.0, tolerance
    mass = table[rows]
    for size in range(1, rows - first + 1):
        index = target[row_of(entries[np.uintp(size - 1)])]
        mass += steps[cursors[index]]
        cursors[index] += 1
        gain = mass - (table[np.uintp(size)] + table[np.uintp(rows - size)])
        if gain > to_beat and size >= first and is_cut(entries, size):
            best_size, best, to_beat = size, gain, gain + tolerance
    return best_size, best

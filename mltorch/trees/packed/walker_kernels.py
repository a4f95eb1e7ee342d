"""The compiled walker's kernels. They check no bounds: `PackedTrees.check` does that for trees from a file."""

from typing import NamedTuple

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, kernel
from mltorch.runtime.intrinsics import lowest_bit

TILE = 512  # walks that advance together


class Nodes(NamedTuple):
    feature: np.ndarray
    child: np.ndarray
    value: np.ndarray
    n_values: np.ndarray


@inlined
def _advance(nodes: Nodes, X: np.ndarray, careful: bool, walks: np.ndarray, count: int, out: np.ndarray) -> None:
    """Finish the walks (node, row, place in `out`), none of which starts at a leaf.

    They advance a level at a time, so that the loads of different walks overlap and no branch is mispredicted.
    """
    at, rows, places = walks[0], walks[1], walks[2]
    while count:
        going = 0
        for i in range(count):
            node, row, place = at[i], rows[i], places[i]
            column = np.uint32(nodes.feature[node])
            x = X[row, column]
            following = np.uint32(nodes.child[node] + (x > nodes.value[node]))
            if careful:
                if np.isnan(x) or (nodes.n_values[column] and not 0 <= x < nodes.n_values[column]):
                    out[place] = node
                    continue
                if nodes.n_values[column]:
                    following = np.uint32(nodes.child[node] + as_int(x))
            out[place] = at[np.uintp(going)] = following
            rows[np.uintp(going)], places[np.uintp(going)] = row, place
            going += nodes.feature[following] >= 0
        count = going


@kernel
def walk_grid(
    nodes: Nodes,
    X: np.ndarray,
    careful: bool,
    roots: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    walks: np.ndarray,
) -> None:
    flat = out.reshape(-1)
    for first in range(start, stop, TILE):
        size, count = min(TILE, stop - first), 0
        for tree, root in enumerate(roots):
            place = tree * out.shape[1] + first
            if nodes.feature[root] < 0:
                for i in range(size):
                    flat[np.uintp(place + i)] = root
            else:
                at, rows, places = walks[0, count:], walks[1, count:], walks[2, count:]
                for i in range(size):
                    at[i], rows[i], places[i] = root, first + i, place + i
                count += size
            if count + size > TILE or tree == len(roots) - 1:
                _advance(nodes, X, careful, walks, count, flat)
                count = 0


@kernel
def walk_chains(
    nodes: Nodes,
    X: np.ndarray,
    careful: bool,
    roots: np.ndarray,
    slots: np.ndarray,
    threshold: float,
    start: int,
    stop: int,
    out: np.ndarray,
    reached: np.ndarray,
    walks: np.ndarray,
) -> None:
    """`roots` and `slots` are (steps, chains). The slots are the last columns of X, and the rows of `out`."""
    own, first_slot = X[start:stop], X.shape[1] - len(out)
    for step in range(len(roots)):
        walk_grid(nodes, own, careful, roots[step], as_int(0), stop - start, reached, walks)
        for chain in range(slots.shape[1]):
            slot = slots[step, chain]
            answers = out[slot, start:stop]
            for row in range(stop - start):
                answers[row] = nodes.value[np.uint32(reached[chain, row])]
                own[row, np.uintp(first_slot + slot)] = answers[row] >= threshold


@kernel
def walk_list(nodes: Nodes, X: np.ndarray, walks: np.ndarray, out: np.ndarray) -> None:
    count = 0
    for i in range(len(out)):
        out[i] = walks[0, i]
        for field in range(3):
            walks[field, count] = walks[field, i]
        count += nodes.feature[out[i]] >= 0
    _advance(nodes, X, True, walks, count, out)


@kernel
def walk_bits(
    nodes: Nodes, X: np.ndarray, roots: np.ndarray, start: int, stop: int, out: np.ndarray, bits: np.ndarray
) -> None:
    """As `walk_grid`, where every test is "above 0": 64 rows pass a node at once, as the bits of a word.

    `bits` has a word for each column, and room for 65 pending (node, rows).
    """
    pending = bits[X.shape[1] :]
    for first in range(start, stop, 64):
        size = min(64, stop - first)
        for column in range(X.shape[1]):
            bits[column] = 0
        for i in range(size):
            for column in range(X.shape[1]):
                bits[column] |= as_int(X[first + i, column] > 0) << i
        for tree, root in enumerate(roots):
            reached, top = out[tree, first:], 2
            pending[0], pending[1] = root, -1 if size == 64 else (1 << size) - 1
            while top:
                top -= 2
                node, rows = np.uintp(pending[top]), pending[top + 1]
                while nodes.feature[node] >= 0:
                    right = rows & bits[np.uint32(nodes.feature[node])]
                    if right == rows:
                        node = np.uintp(nodes.child[node] + 1)
                    else:
                        pending[np.uintp(top)], pending[np.uintp(top + 1)] = nodes.child[node] + 1, right
                        top += 2 * (right != 0)
                        node, rows = np.uintp(nodes.child[node]), rows ^ right
                while rows:
                    reached[np.uintp(lowest_bit(rows))] = node
                    rows &= rows - 1

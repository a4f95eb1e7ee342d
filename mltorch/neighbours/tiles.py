"""The CPU's shortlist: float32 distances in tiles that fit the cache, sifted by a compiled kernel.

`cdist` and `topk` write and read every distance through main memory. Here each tile is used while it is hot,
and within one set of points it serves its rows and its columns, which halves the arithmetic.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mltorch.neighbours.points import Points
from mltorch.runtime.algebra import product
from mltorch.runtime.compiled import as_int, inlined, kernel
from mltorch.runtime.devices import CPU, to_device
from mltorch.runtime.intrinsics import lowest_bit
from mltorch.runtime.sparse_rows import add_product
from mltorch.runtime.threads import map_threads, serial_blas, spans

_TILE = 512
_RUN = 32  # distances ruled out at once


class _Lists(NamedTuple):
    """The nearest so far for some rows, in order. A key is a distance's 32 bits followed by an index's."""

    keys: np.ndarray  # (rows, size)
    limits: np.ndarray  # each row's last distance again, contiguous


def shortlist_tiles(points: Points, queries: Points, size: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The squared distances and indices of each query's `size` nearest points, itself left out."""
    limits = np.full(len(queries), np.inf, np.float32)
    lists = _Lists(np.full((len(queries), size), int(limits.view(np.int32)[0]) << 32), limits)
    same, local = queries is points, threading.local()
    row_blocks, column_blocks = spans(len(queries), _TILE), spans(len(points), _TILE)
    locks = [threading.Lock() for _ in row_blocks]
    fill = _tile_filler(points, queries)

    def sift(place: tuple[int, int]) -> None:
        i, j = place
        rows, columns = row_blocks[i], column_blocks[j]
        if not hasattr(local, "buffer"):
            local.buffer = np.empty(_TILE * _TILE, np.float32)
        shape = rows.stop - rows.start, columns.stop - columns.start
        tile = local.buffer[: shape[0] * shape[1]].reshape(shape)
        fill(rows, columns, tile)
        if same and i == j:
            np.fill_diagonal(tile, np.nan)
        mirror = same and i != j
        with locks[i], locks[j] if mirror else threading.Lock():
            _sift(tile, lists, rows.start, columns.start, mirror)

    if same:  # by diagonals, so that tiles in hand at the same time seldom share rows
        places = [(i, i + step) for step in range(len(row_blocks)) for i in range(len(row_blocks) - step)]
    else:
        places = [(i, j) for j in range(len(column_blocks)) for i in range(len(row_blocks))]
    with serial_blas:
        map_threads(sift, places, threads)
    return (lists.keys >> 32).astype(np.int32).view(np.float32), lists.keys & 0xFFFFFFFF


def _tile_filler(points: Points, queries: Points) -> Callable[[slice, slice, np.ndarray], object]:
    if points.is_dense:  # one product gives |q|² − 2 q·p + |p|²
        left, right = (
            to_device(each, CPU) for each in (queries.augmented(1, 0, np.float32), points.augmented(-2, 1, np.float32))
        )
        return lambda rows, columns, tile: product(left[rows], right[columns].T, to_device(tile, CPU))
    lefts = [queries.matrix[rows].astype(np.float32) for rows in spans(len(queries), _TILE)]
    rights = [(-2 * points.matrix[columns].T).tocsr().astype(np.float32) for columns in spans(len(points), _TILE)]

    def fill(rows: slice, columns: slice, tile: np.ndarray) -> None:
        np.add(queries.norms[rows, None], points.norms[columns], out=tile, dtype=np.float32)
        add_product(lefts[rows.start // _TILE], rights[columns.start // _TILE], tile)

    return fill


@kernel
def _sift(tile: np.ndarray, lists: _Lists, first_row: int, first_column: int, mirror: bool) -> None:
    """Offer each distance to its row's list and, with `mirror`, to its column's."""
    width = tile.shape[1]
    theirs = lists.limits[first_column if mirror else 0 :]
    for i in range(len(tile)):
        row, distances = first_row + i, tile[i]
        for start in range(0, width, _RUN):
            near = (
                (1 << (width - start)) - 1
                if start + _RUN > width
                else _within(distances, start, lists.limits[row], theirs, mirror)
            )
            while near:
                j = start + lowest_bit(near)
                near &= near - 1
                if distances[np.uintp(j)] <= lists.limits[row]:
                    _insert(lists, row, distances[np.uintp(j)], first_column + j)
                if mirror and distances[np.uintp(j)] <= theirs[np.uintp(j)]:
                    _insert(lists, first_column + j, distances[np.uintp(j)], row)


@inlined
def _within(distances: np.ndarray, start: int, limit: float, limits: np.ndarray, mirror: bool) -> int:
    """A bit for each distance of the run that may enter a list. These loops compile to a few vector operations."""
    bits = np.uint32(0)
    if mirror:
        for j in range(_RUN):
            distance = distances[np.uintp(start + j)]
            bits = np.uint32(bits | ((distance <= limit) | (distance <= limits[np.uintp(start + j)])) << j)
    else:
        for j in range(_RUN):
            bits = np.uint32(bits | (distances[np.uintp(start + j)] <= limit) << j)
    return as_int(bits)


@inlined
def _insert(lists: _Lists, row: int, distance: float, index: int) -> None:
    """Floats that are not negative sort as their bits do. Passing the larger key on has no branch to mispredict."""
    keys, key = lists.keys[row], as_int(max(np.float32(distance).view(np.int32), 0)) << 32 | index
    first = len(keys) - 1
    if key > keys[first]:  # as near as the last, as many are in 0/1 data
        return
    while first and key < keys[np.uintp(first)]:
        first = max(0, first - 16)
    keys = keys[first:]
    for at in range(len(keys)):
        keys[at], key = min(keys[at], key), max(keys[at], key)
    lists.limits[row] = np.int32(keys[len(keys) - 1] >> 32).view(np.float32)

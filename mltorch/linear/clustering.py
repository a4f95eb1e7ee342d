"""Balanced k-means, which shares labels out among a node's children."""

import numpy as np

from mltorch.linear.dual_descent import Rows, margins
from mltorch.runtime.compiled import kernel
from mltorch.runtime.lanes import LANES, lane_rows

_ROUNDS = 8


def even_sizes(total: int, count: int) -> np.ndarray:
    return (total + np.arange(count)) // count


def assign_evenly(distances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A group for each row of (items, groups). The items that would lose most by missing their nearest choose first."""
    preferences, nearest = distances.argsort(kind="stable"), np.sort(distances)
    groups, order = np.empty(len(distances), np.int64), (nearest[:, 0] - nearest[:, 1]).argsort(kind="stable")
    _choose_in_turn(preferences, order, sizes.copy(), groups)
    return groups


def cluster_by_cosine(points: Rows, width: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """The group of each of the rows, which have length 1. There may be up to `LANES` groups."""
    everyone, sizes = np.arange(len(points.norms)), even_sizes(len(points.norms), count)
    groups = np.full(len(everyone), -1)
    groups[rng.choice(everyone, count, replace=False)] = np.arange(count)
    for _ in range(_ROUNDS):
        _sum_by_group(points, groups, centres := lane_rows(width + 1))
        lengths = np.sqrt(np.einsum("ij,ij->j", centres, centres)).clip(1e-9)
        before, groups = groups, assign_evenly(-(margins(points, centres, everyone) / lengths)[:, :count], sizes)
        if (before != groups).mean() < 0.005:
            break
    return groups


@kernel
def _choose_in_turn(preferences: np.ndarray, order: np.ndarray, room: np.ndarray, groups: np.ndarray) -> None:
    for item in order:
        for group in preferences[item]:
            if room[group]:
                groups[item] = group
                room[group] -= 1
                break


@kernel
def _sum_by_group(points: Rows, groups: np.ndarray, sums: np.ndarray) -> None:
    for row, group in enumerate(groups):
        if 0 <= group < LANES:
            for at in range(points.starts[row], points.starts[row + 1]):
                sums[points.columns[at], group] += points.values[at]

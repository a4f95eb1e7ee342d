"""Sharing rows, or groups of rows, among folds so that every label is spread evenly.

The measure is chi-squared: the sum over labels and folds of (count − even share)² / the label's total. The
rarest labels' rows are placed first, as in Sechidis et al.'s iterative stratification; swaps between folds then
mend what that greedy pass leaves.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.runtime.compiled import inlined, kernel

_SWAP_ROUNDS = 40  # partners tried for each unit
_LEAST_TRIALS = 30_000  # small data can afford more


class _Units(NamedTuple):
    """Rows or groups: a CSR matrix of their label counts, each divided by the root of its label's total."""

    starts: np.ndarray
    labels: np.ndarray
    amounts: np.ndarray
    sizes: np.ndarray


def assign_groups(labels: sp.csr_array, groups: np.ndarray, shares: Any, rng: np.random.Generator) -> np.ndarray:
    """The fold of each row, from its labels and its group. The groups count from 0."""
    members = sp.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    return assign_folds(members @ labels, np.bincount(groups), shares, rng)[groups]


def assign_folds(counts: sp.csr_array, sizes: np.ndarray, shares: Any, rng: np.random.Generator) -> np.ndarray:
    """The fold of each unit, from the (units, labels) counts and the units' numbers of rows.

    `shares` is a number of equal folds, or each fold's share of the rows.
    """
    shares = np.full(shares, 1 / shares) if np.ndim(shares) == 0 else np.asarray(shares)
    n_folds, room = len(shares), (sizes.sum() * shares + 1e-6).astype(np.int64)
    room[np.argsort((room - sizes.sum() * shares).round(6), kind="stable")[: int(sizes.sum() - room.sum())]] += 1
    scales = shares.max() / shares  # by which a fold's counts compare with the largest's
    totals = counts.sum(axis=0).astype(np.float64)
    scaled = counts.data / np.sqrt(totals[counts.indices])
    units = _Units(counts.indptr.astype(np.int64), counts.indices.astype(np.int64), scaled, sizes.astype(np.int64))
    rarest = np.full(len(sizes), np.inf)
    filled = np.flatnonzero(np.diff(counts.indptr))
    rarest[filled] = np.minimum.reduceat(totals[counts.indices], counts.indptr[filled])
    shuffled = rng.permutation(len(sizes))
    order = shuffled[np.lexsort((rarest[shuffled], -sizes[shuffled]))]

    folds, loads, rows = np.empty(len(sizes), np.int64), np.zeros((counts.shape[1], n_folds)), np.zeros(n_folds)
    _place(units, order, folds, loads, rows, scales, room, np.empty(n_folds))
    steps = rng.integers(1, max(2, len(sizes)), max(_SWAP_ROUNDS, _LEAST_TRIALS // len(sizes)))
    _swap(units, steps, folds, loads, rows, scales, np.zeros(counts.shape[1]))
    return folds


@kernel
def _place(
    units: _Units,
    order: np.ndarray,
    folds: np.ndarray,
    loads: np.ndarray,
    rows: np.ndarray,
    scales: np.ndarray,
    room: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Put each unit where its labels are scarcest, among the folds with room for it, or else in the smallest.

    `loads` and `rows` are the folds' counts times their `scales`.
    """
    total = 0
    for size in units.sizes:
        total += size
    for placed, unit in enumerate(order):
        smallest = 0
        for fold in range(len(rows)):
            costs[fold] = 1e-9 * rows[fold] / total
            smallest = fold if rows[fold] < rows[smallest] else smallest
        for at in range(units.starts[unit], units.starts[unit + 1]):
            for fold in range(len(rows)):
                amount = units.amounts[at]
                costs[fold] += amount * (loads[units.labels[at], fold] + amount * (scales[fold] - 1) / 2)
        best = smallest
        for fold in range(len(rows)):
            if (
                placed >= len(rows)
                and units.sizes[unit] <= room[fold]
                and (costs[fold] < costs[best] or room[best] <= 0)
            ):
                best = fold
        folds[unit] = best
        room[best] -= units.sizes[unit]
        rows[best] += units.sizes[unit] * scales[best]
        _add(units, unit, loads[:, best], scales[best])


@kernel
def _swap(
    units: _Units,
    steps: np.ndarray,
    folds: np.ndarray,
    loads: np.ndarray,
    rows: np.ndarray,
    scales: np.ndarray,
    own: np.ndarray,
) -> None:
    """Try each unit with the one `step` further on, for each step, and swap them if that evens the labels out."""
    n_units, fair = len(folds), 0.0
    for count in rows:
        fair += count / len(rows)
    for step in steps:
        for u in range(n_units):
            v = u + step if u + step < n_units else u + step - n_units
            a, b, moved = folds[u], folds[v], units.sizes[u] - units.sizes[v]
            if a == b:
                continue
            # Half the change in chi-squared, where the rows themselves count as ten labels.
            both = (scales[a] + scales[b]) / 2
            change = 10 * moved * (moved * both + rows[b] - rows[a]) / (fair * len(rows))
            for at in range(units.starts[u], units.starts[u + 1]):
                label, amount = np.uintp(units.labels[at]), units.amounts[at]
                change += amount * (amount * both + loads[label, b] - loads[label, a])
                own[label] = amount
            for at in range(units.starts[v], units.starts[v + 1]):
                label, amount = np.uintp(units.labels[at]), units.amounts[at]
                change += amount * (amount * both + loads[label, a] - loads[label, b] - 2 * both * own[label])
            for label in units.labels[units.starts[u] : units.starts[u + 1]]:
                own[label] = 0
            if change < 1e-12:  # a swap that changes nothing may open the way to one that does
                for unit, source, target in ((u, a, b), (v, b, a)):
                    _add(units, unit, loads[:, source], -scales[source])
                    _add(units, unit, loads[:, target], scales[target])
                folds[u], folds[v], rows[a], rows[b] = b, a, rows[a] - moved * scales[a], rows[b] + moved * scales[b]


@inlined
def _add(units: _Units, unit: int, load: np.ndarray, factor: float) -> None:
    for at in range(units.starts[unit], units.starts[unit + 1]):
        load[units.labels[at]] += factor * units.amounts[at]

"""Fitted label trees as flat arrays, and beam search in them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mltorch.linear.dual_descent import Rows
from mltorch.runtime.compiled import as_int, inlined, kernel
from mltorch.runtime.intrinsics import prefetch

WEIGHT_STEP = 1 / 2048  # weights are kept as int16 multiples of this
MOST_CHILDREN = 255
_TOGETHER = 32  # features that are looked up side by side, so that their cache misses overlap


class _Arrays(NamedTuple):
    roots: np.ndarray
    child_starts: np.ndarray
    targets: np.ndarray
    feature_starts: np.ndarray
    features: np.ndarray
    cell_starts: np.ndarray
    children: np.ndarray
    weights: np.ndarray
    constant: int  # the number of the constant feature


class _Scratch(NamedTuple):
    margins: np.ndarray  # by child
    places: np.ndarray  # of the features that are being looked up
    nodes: np.ndarray  # (2, beam): this level's and the next's
    chances: np.ndarray  # (2, beam)
    sums: np.ndarray  # by label; all 0 between rows
    touched: np.ndarray


@dataclass
class LabelForest:
    roots: np.ndarray
    child_starts: np.ndarray  # by node: its part of `targets`
    targets: np.ndarray  # by child: a later node, or −1 less a label
    feature_starts: np.ndarray  # by node: its part of `features`
    features: np.ndarray  # ascending within a node
    sizes: np.ndarray  # beside `features`: the number of its cells
    children: np.ndarray  # by cell: the child whose weight it is
    weights: np.ndarray  # by cell
    width: int
    n_labels: int

    @cached_property
    def _arrays(self) -> _Arrays:
        cell_starts = np.zeros(len(self.sizes) + 1, np.int64)
        np.cumsum(self.sizes, dtype=np.int64, out=cell_starts[1:])
        nodes = self.roots, self.child_starts, self.targets, self.feature_starts
        return _Arrays(*nodes, self.features, cell_starts, self.children, self.weights, self.width)

    def search(self, rows: Rows, beam: int, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's k best labels, and their mean scores over the trees. The first labels fill a short list."""
        if len(rows.columns) and rows.columns.max() >= self.width:
            raise ValueError("its trees do not fit its features")
        labels, scores = np.zeros((len(rows.norms), k), np.int64), np.full((len(rows.norms), k), -1.0)
        levels = np.empty((2, beam), np.int64), np.empty((2, beam))
        scratch = _Scratch(
            np.empty(MOST_CHILDREN + 1, np.float32),
            np.empty(_TOGETHER, np.uint64),
            *levels,
            np.zeros(self.n_labels),
            np.empty(self.n_labels + 1, np.int64),
        )
        _search(self._arrays, rows, scratch, labels, scores)
        return labels, scores / len(self.roots)

    def check(self) -> None:
        """Raise ValueError unless trees read from a file are safe for the search, which checks nothing."""
        counts, n_nodes = np.diff(self.child_starts), len(self.child_starts) - 1
        kinds = [
            array.dtype.str[1:]
            for array in (self.roots, self.child_starts, self.targets, self.feature_starts, self.sizes, self.children)
        ]
        if (
            kinds != ["i8"] * 4 + ["u1"] * 2
            or (self.child_starts[0], self.feature_starts[0]) != (0, 0)
            or (self.child_starts[-1], len(self.feature_starts)) != (len(self.targets), n_nodes + 1)
            or not self.feature_starts[-1] == len(self.features) == len(self.sizes)
            or not self.sizes.sum(dtype=np.int64) == len(self.children) == len(self.weights)
            or not 0 <= counts.min() <= counts.max() <= MOST_CHILDREN
            or (np.diff(self.feature_starts) < 0).any()
            or not 0 <= self.roots.min() <= self.roots.max() < n_nodes
            or not -self.n_labels <= self.targets.min() <= self.targets.max() < n_nodes
            or ((self.targets >= 0) & (self.targets <= np.arange(n_nodes).repeat(counts))).any()
        ):
            raise ValueError("its label trees are inconsistent")


@kernel
def _search(trees: _Arrays, rows: Rows, work: _Scratch, labels: np.ndarray, scores: np.ndarray) -> None:
    """A child's chance is its parent's times exp(−loss), the squared hinge loss of choosing it."""
    for row in range(len(labels)):
        n_touched = 0
        for root in trees.roots:
            level, work.nodes[0, 0], work.chances[0, 0] = 0, root, 1.0
            for at in range(1, work.nodes.shape[1]):
                work.chances[0, at] = -1
            while work.chances[level, 0] >= 0:
                for at in range(work.nodes.shape[1]):
                    work.chances[1 - level, at] = -1
                for at, node in enumerate(work.nodes[level]):
                    if work.chances[level, at] >= 0:
                        n_touched = _expand(trees, rows, row, node, work.chances[level, at], work, 1 - level, n_touched)
                level = 1 - level
        for label in work.touched[:n_touched]:
            if work.sums[label] >= scores[row, -1]:
                _offer(labels[row], scores[row], label, work.sums[label])
        spare = 0
        for at in range(n_touched, labels.shape[1]):
            while work.sums[spare] > 0:
                spare += 1
            labels[row, at], scores[row, at], spare = spare, 0, spare + 1
        for label in work.touched[:n_touched]:
            work.sums[label] = 0


@inlined
def _expand(
    trees: _Arrays, rows: Rows, row: int, node: int, chance: float, work: _Scratch, level: int, n_touched: int
) -> int:
    """Offer the node's children to the beam of that level, or add them to the labels' sums."""
    targets = trees.targets[trees.child_starts[node] : trees.child_starts[node + 1]]
    for child in range(len(targets)):
        work.margins[child] = 0
    last = trees.feature_starts[node + 1] - 1
    if last >= trees.feature_starts[node]:
        for first in range(rows.starts[row], rows.starts[row + 1], _TOGETHER):
            stop = min(first + _TOGETHER, rows.starts[row + 1])
            _add_features(trees, node, rows.columns[first:stop], rows.values[first:stop], work)
        if trees.features[last] == trees.constant:
            _add_cells(trees, last, np.float32(1), work.margins)
    for child in range(len(targets)):
        work.margins[child] = _chance(work.margins[child])
    for child, target in enumerate(targets):
        own = chance * work.margins[child] + 1e-300
        if target >= 0:
            _offer(work.nodes[level], work.chances[level], target, own)
        else:
            work.touched[n_touched] = -1 - target
            n_touched += work.sums[-1 - target] == 0
            work.sums[-1 - target] += own
    return n_touched


@inlined
def _chance(steps: Any) -> Any:
    """exp(−loss), as the 64th power of a short series, which a loop can vectorise."""
    one = np.float32(1)
    short = min(max(one - steps * np.float32(WEIGHT_STEP), np.float32(0)), np.float32(8))
    t = short * short * np.float32(-1 / 64)
    power = one + t * (one + t * (np.float32(1 / 2) + t * (np.float32(1 / 6) + t * np.float32(1 / 24))))
    for _ in range(6):
        power *= power
    return power


@inlined
def _add_features(trees: _Arrays, node: int, features: np.ndarray, values: np.ndarray, work: _Scratch) -> None:
    """Binary searches in step, without a branch to mispredict."""
    count, places = trees.feature_starts[node + 1] - trees.feature_starts[node], work.places
    for at in range(len(features)):
        places[at] = trees.feature_starts[node]
    while count > 1:
        half = np.uint64(count >> 1)
        for at, feature in enumerate(features):
            places[at] += half * np.uint64(trees.features[places[at] + half] <= feature)
        count -= count >> 1
    for at in range(len(features)):
        prefetch(trees.children, trees.cell_starts[places[at]]), prefetch(trees.weights, trees.cell_starts[places[at]])
    for at, feature in enumerate(features):
        if trees.features[places[at]] == feature:
            _add_cells(trees, as_int(places[at]), values[at], work.margins)


@inlined
def _add_cells(trees: _Arrays, place: int, value: Any, margins: np.ndarray) -> None:
    for cell in range(trees.cell_starts[place], trees.cell_starts[place + 1]):
        margins[trees.children[np.uintp(cell)]] += value * np.float32(trees.weights[np.uintp(cell)])


@inlined
def _offer(items: np.ndarray, scores: np.ndarray, item: int, score: float) -> None:
    """Into a list that is sorted from the best, the lower item first among equals."""
    at = len(items)
    while at and (score > scores[at - 1] or (score == scores[at - 1] and item < items[at - 1])):
        at -= 1
        if at + 1 < len(items):
            items[at + 1], scores[at + 1] = items[at], scores[at]
    if at < len(items):
        items[at], scores[at] = item, score

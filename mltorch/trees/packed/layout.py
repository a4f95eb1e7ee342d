"""Fitted trees as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.runtime.devices import DeviceCache

LEAF = -1  # in place of the feature that a node tests


class TreeArrays(NamedTuple):
    """Some trees in the layout of `PackedTrees`, with their distributions as the parts of a CSR matrix."""

    roots: np.ndarray
    feature: np.ndarray
    child: np.ndarray
    value: np.ndarray
    weight: np.ndarray
    sizes: np.ndarray  # cells in each distribution
    classes: np.ndarray
    shares: np.ndarray


@dataclass
class PackedTrees(DeviceCache):
    """Any number of trees, each in one run of nodes. A node's children are consecutive and come after it.

    A numeric test sends values above its threshold to the second child; a nominal one has a child per code.
    Leaves have an *answer*, and so do nominal tests, for the values that they never saw. In binary trees it
    is the positive class's probability, and otherwise the number of a row of `distributions`.
    """

    roots: np.ndarray  # (trees,) int32
    feature: np.ndarray  # (nodes,) int32: the input column tested, or LEAF
    child: np.ndarray  # (nodes,) int32: the first child; a leaf points to itself
    value: np.ndarray  # (nodes,) float64: the threshold or the answer
    weight: np.ndarray  # (nodes,) float32: siblings share a row with an unknown value in this proportion
    n_values: np.ndarray  # (input columns,) int32: branches of a nominal test, 0 for a numeric one
    distributions: sp.csr_array | None

    @classmethod
    def join(cls, parts: list[TreeArrays], n_values: np.ndarray, n_classes: int | None) -> "PackedTrees":
        """Pack the parts, which are used up, into one. `n_classes` is None for binary trees."""
        n_values = n_values.astype(np.int32)
        if sum(len(part.child) for part in parts) >= 2**31:
            raise ValueError("The trees have more than 2^31 nodes in all, which is more than a model can hold.")
        nodes = answers = 0
        for part in parts:
            part.roots[:] += nodes
            part.child[:] += nodes
            if n_classes is not None:
                part.value[_has_answer(part.feature, n_values)] += answers
            nodes, answers = nodes + len(part.child), answers + len(part.sizes)
        fields: list[Sequence[np.ndarray]] = list(zip(*parts, strict=True))
        parts.clear()
        # One field at a time, so that the trees are never in memory twice.
        roots, feature, child, value, weight, sizes, classes, shares = (
            np.concatenate(fields.pop(0)) for _ in TreeArrays._fields
        )
        table = None
        if n_classes is not None:
            # With 64-bit bounds SciPy would make a 64-bit copy of the classes.
            bounds = np.append(0, np.cumsum(sizes)).astype(np.int32 if len(shares) < 2**31 else np.int64)
            table = sp.csr_array((shares, classes, bounds), shape=(answers, n_classes))
        return cls(roots, feature, child, value, weight, n_values, table)

    @cached_property
    def has_nominal(self) -> bool:
        return bool(self.n_values.any())

    @cached_property
    def only_flags(self) -> bool:
        """Whether every test asks if a value is above 0."""
        return not self.has_nominal and not ((self.feature != LEAF) & (self.value != 0)).any()

    @property
    def steps_per_walk(self) -> int:
        """An estimate, as if the trees were balanced."""
        return (len(self.child) // len(self.roots)).bit_length()

    @cached_property
    def depths(self) -> np.ndarray:
        """Of each tree."""
        depths = np.zeros(len(self.roots), np.int64)
        nodes, trees, depth = self.roots, np.arange(len(self.roots)), 0
        while len(nodes):
            depths[trees] = depth
            trees, nodes = np.repeat(trees, self._count_children(nodes)), self._children(nodes)
            depth += 1
        return depths

    @cached_property
    def answer_trees(self) -> np.ndarray:
        """The tree that each row of `distributions` belongs to."""
        assert self.distributions is not None
        nodes = np.flatnonzero(_has_answer(self.feature, self.n_values))
        trees = np.zeros(self.distributions.shape[0], np.int64)
        trees[self.value[nodes].astype(np.int64)] = np.searchsorted(self.roots, nodes, side="right") - 1
        return trees

    @cached_property
    def parents(self) -> np.ndarray:
        """Of each node. A root is its own."""
        nodes = np.arange(len(self.child))
        parents = nodes.copy()
        parents[self._children(nodes)] = np.repeat(nodes, self._count_children(nodes))
        return parents

    @cached_property
    def shares(self) -> np.ndarray:
        """Of each node, in a row whose value for its parent's test is unknown."""
        weights = self.weight.astype(np.float64)
        weights[self.roots] = 0
        return weights / np.bincount(self.parents, weights).clip(1e-300)[self.parents]

    @cached_property
    def has_answer(self) -> np.ndarray:
        return _has_answer(self.feature, self.n_values)

    def _count_children(self, nodes: np.ndarray) -> np.ndarray:
        feature = self.feature[nodes]
        return np.where(feature == LEAF, 0, np.maximum(2, self.n_values[feature]))

    def _children(self, nodes: np.ndarray) -> np.ndarray:
        counts = self._count_children(nodes)
        return np.repeat(self.child[nodes] - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())

    def check(self) -> None:
        """Raise ValueError unless trees read from a file are safe for the walkers, which check nothing."""
        n_nodes = len(self.feature)
        layout = [(self.feature, "i4"), (self.child, "i4"), (self.value, "f8"), (self.weight, "f4")]
        if any(array.dtype != kind or array.shape != (n_nodes,) for array, kind in layout) or any(
            array.dtype != "i4" or array.ndim != 1 or array.size == 0 or array.min() < 0
            for array in (self.roots, self.n_values)
        ):
            raise ValueError("a tree's arrays have the wrong type or size")
        if self.roots.max() >= n_nodes or self.feature.min() < LEAF or self.feature.max() >= len(self.n_values):
            raise ValueError("a tree refers to a node or feature that does not exist")
        is_leaf = self.feature == LEAF
        tests, leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
        first = self.child[tests].astype(np.int64)
        ends = first + self._count_children(tests)
        # No two runs of children overlap if, with both in order, each ends before the next begins.
        if (
            (self.child[leaves] != leaves).any()
            or (first <= tests).any()
            or ends.max(initial=0) > n_nodes
            or (np.sort(ends, kind="stable")[:-1] > np.sort(first, kind="stable")[1:]).any()
        ):
            raise ValueError("a tree's nodes are not linked as a tree")
        answers = self.value[_has_answer(self.feature, self.n_values) if self.has_nominal else leaves]
        highest = 1 if self.distributions is None else self.distributions.shape[0] - 1
        if not (((answers >= 0) & (answers <= highest)).all() and (self.weight >= 0).all()):
            raise ValueError("a tree's leaves are out of range")


def _has_answer(feature: np.ndarray, n_values: np.ndarray) -> np.ndarray:
    return (feature == LEAF) | (n_values[feature] > 0)

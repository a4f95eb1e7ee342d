"""Summing shallow trees whose leaves hold a few labels' values, as boosting's do."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from mltorch.runtime.compiled import kernel
from mltorch.runtime.devices import DeviceCache, chunks, join_chunks, runs_compiled, to_device
from mltorch.runtime.lanes import LANES, add_in_float64, lane_rows, load
from mltorch.trees.packed.layout import LEAF, PackedTrees
from mltorch.trees.packed.walkers import walk_trees

_TILE = 256  # rows that go down a tree together


class _Nodes(NamedTuple):
    """A leaf tests column 0 against infinity, so a row stays there without a branch."""

    feature: np.ndarray
    child: np.ndarray
    threshold: np.ndarray
    answer: np.ndarray  # a row of `answers`
    answers: np.ndarray  # lanes


class _Group(NamedTuple):
    """A run of trees that serve the same labels."""

    labels: np.ndarray
    trees: slice


class LaneSums(DeviceCache):
    """For numeric tests, and trees in which every leaf has values for the same labels, `LANES` at most."""

    def __init__(self, packed: PackedTrees) -> None:
        table = packed.distributions
        assert table is not None
        is_leaf, sizes = packed.feature == LEAF, np.diff(table.indptr)
        if sizes.min() < 1 or sizes.max() > LANES:
            raise ValueError("a boosted tree's leaves have the wrong number of values")
        answer, answers = np.where(is_leaf, packed.value, 0).astype(np.uint32), lane_rows(len(sizes))
        answers[np.arange(LANES) < sizes[:, None]] = table.data
        tests = packed.feature.clip(0).view(np.uint32), packed.child.view(np.uint32)
        self.nodes = _Nodes(*tests, np.where(is_leaf, np.inf, packed.value), answer, answers)
        leftmost = packed.roots
        for _ in range(packed.depths.max()):
            leftmost = packed.child[leftmost]
        self.packed, self.width, self.groups = packed, table.shape[1], []
        starts = table.indptr[answer[leftmost]]
        bounds = np.flatnonzero(np.diff(table.indices[starts], prepend=-1, append=-1)).tolist()
        for first, stop in pairwise(bounds):
            labels = table.indices[starts[first] :][: sizes[answer[leftmost[first]]]]
            self.groups.append(_Group(labels.astype(np.int64), slice(first, stop)))

    def __call__(self, X: torch.Tensor) -> torch.Tensor:
        """The sum of all the trees' answers: (rows, labels)."""
        X, out = X.contiguous(), X.new_zeros(len(X), self.width)
        add_up = self._compiled_sums if runs_compiled(X.device) else self._tensor_sums
        for labels, trees in self.groups:
            out.index_add_(1, to_device(labels, X.device), add_up(X, trees)[:, : len(labels)])
        return out

    def _compiled_sums(self, X: torch.Tensor, trees: slice) -> torch.Tensor:
        sums, roots, depths = np.zeros((len(X), LANES)), self.packed.roots[trees], self.packed.depths[trees]
        _sum_trees(self.nodes, X.numpy(), roots, depths, sums, np.empty(_TILE, np.uint32))
        return torch.from_numpy(sums)

    def _tensor_sums(self, X: torch.Tensor, trees: slice) -> torch.Tensor:
        value, answers = self.packed.on(X.device, "value"), self.on(X.device, "_answers")
        parts = chunks(len(X), 72 * (trees.stop - trees.start), X.device)
        leaves = (value[walk_trees(self.packed, X[rows], trees, False, 1)].long() for rows in parts)
        return join_chunks([embedding_bag(each.T.contiguous(), answers, mode="sum") for each in leaves])

    @cached_property
    def _answers(self) -> np.ndarray:
        return self.nodes.answers.astype(np.float64)


@kernel
def _sum_trees(
    nodes: _Nodes, X: np.ndarray, roots: np.ndarray, depths: np.ndarray, out: np.ndarray, reached: np.ndarray
) -> None:
    """Rows go down a level at a time, so that none waits for its own last step."""
    for first in range(0, len(X), _TILE):
        own, totals = X[first : first + _TILE], out[first : first + _TILE]
        for tree, root in enumerate(roots):
            for row in range(len(own)):
                reached[row] = root
            for _ in range(depths[tree]):
                for row in range(len(own)):
                    node = reached[row]
                    reached[row] = nodes.child[node] + (own[row, nodes.feature[node]] > nodes.threshold[node])
            for row in range(len(own)):
                add_in_float64(totals, row, load(nodes.answers, nodes.answer[reached[row]]))

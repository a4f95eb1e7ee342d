"""Rows with unknown values on a GPU.

C4.5 sends such a row down every branch. The CPU follows just those walks, whose number the host would have to learn
from a GPU at every level. So here each row's share in every node is computed, as a product along the node's path.
"""

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.runtime.devices import chunks, to_device
from mltorch.runtime.sparse_rows import SparseRows
from mltorch.trees.packed.layout import LEAF, PackedTrees


def summed_answers(
    packed: PackedTrees, X: torch.Tensor, trees: slice, trees_per_sum: int, table: sp.csr_array | None
) -> torch.Tensor:
    """The answers' rows of `table`, or the answers themselves, summed over runs of trees: (sums, rows, width)."""
    bounds = np.append(packed.roots, len(packed.child))[trees.start : trees.stop + 1 : trees_per_sum]
    nodes = slice(int(bounds[0]), int(bounds[-1]))
    ends = nodes.start + np.flatnonzero(packed.has_answer[nodes])
    answers = (
        sp.csr_array(packed.value[ends, None]) if table is None else table[packed.value[ends].astype(int)]
    ).tocoo()
    width, sources = answers.shape[1], ends[answers.row]
    targets = (bounds.searchsorted(sources, side="right") - 1) * width + answers.col
    shape = (len(bounds) - 1) * width, nodes.stop - nodes.start
    totals = SparseRows(sp.csr_array((answers.data, (targets, sources - nodes.start)), shape=shape))
    rounds = int(packed.depths[trees].max()).bit_length()
    parts = [totals.times(_ending(packed, X[rows], nodes, rounds)) for rows in chunks(len(X), 48 * shape[1], X.device)]
    return torch.cat(parts, dim=1).view(-1, width, len(X)).transpose(1, 2).contiguous()


def _ending(packed: PackedTrees, X: torch.Tensor, nodes: slice, rounds: int) -> torch.Tensor:
    """The share of each row that ends in each node: (nodes, rows)."""
    feature, child, value, parents, shares = (
        packed.on(X.device, name)[nodes] for name in ("feature", "child", "value", "parents", "shares")
    )
    x, branches = X.T[feature.clamp(min=0)], packed.on(X.device, "n_values")[feature][:, None]
    taken = torch.where(branches > 0, x, x > value[:, None]) + child[:, None]
    stays = (feature == LEAF)[:, None] | ((branches > 0) & ((x < 0) | (x >= branches)))
    own, above = to_device(np.arange(nodes.start, nodes.stop), X.device), parents - nodes.start
    reach = torch.where(x.isnan()[above], shares[:, None], taken[above].floor() == own[:, None])
    reach.masked_fill_((parents == own)[:, None], 1)
    for _ in range(rounds):  # each doubles the length of the paths
        reach, above = reach * reach[above], above[above]
    return reach.mul_(stays)

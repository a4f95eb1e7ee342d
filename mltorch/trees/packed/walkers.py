"""Sending rows down trees: a compiled walker for the CPU, and a tensor walker for CUDA.

Both take a row as far as it goes by itself: to a leaf, or to a test of a value that is unknown or was never
seen. Nodes come back as int32.
"""

import numpy as np
import torch

from mltorch.runtime.devices import runs_compiled, to_device
from mltorch.runtime.threads import map_threads, spans
from mltorch.trees.packed.layout import PackedTrees
from mltorch.trees.packed.walker_kernels import TILE, Nodes, walk_bits, walk_chains, walk_grid, walk_list

_STEPS_PER_THREAD = 100_000  # below this, starting a thread costs more than it saves


def walk_trees(packed: PackedTrees, X: torch.Tensor, trees: slice, has_unknown: bool, threads: int) -> torch.Tensor:
    """Every row of X from the root of every tree in `trees`: (trees, rows)."""
    roots, n_rows = packed.roots[trees], len(X)
    if not runs_compiled(X.device):
        return _walk_tensors(packed, X, trees)
    out, arrays, values = np.empty((len(roots), n_rows), np.int32), _arrays(packed), X.numpy()
    careful = has_unknown or packed.has_nominal
    # Packing a row into bits costs about a step for every 4 columns.
    as_bits = n_rows >= 16 and not careful and packed.only_flags and 8 * packed.depths[trees].sum() > X.shape[1]

    def walk(own: slice, rows: slice) -> None:
        if as_bits:
            walk_bits(arrays, values, roots[own], rows.start, rows.stop, out[own], np.empty(X.shape[1] + 130, np.int64))
        else:
            walk_grid(
                arrays, values, careful, roots[own], rows.start, rows.stop, out[own], np.empty((3, TILE), np.uint32)
            )

    threads = _useful_threads(packed, out.size, threads)
    if threads > 1:
        row_parts = spans(n_rows, max(64 if as_bits else TILE, -(-n_rows // (4 * threads))))
        tree_parts = spans(len(roots), -(-len(roots) * len(row_parts) // (4 * threads)))
        map_threads(lambda part: walk(*part), [(own, rows) for rows in row_parts for own in tree_parts], threads)
    else:
        walk(slice(None), slice(0, n_rows))
    return torch.from_numpy(out)


def walk_in_turn(
    packed: PackedTrees, X: torch.Tensor, slots: np.ndarray, threshold: float, threads: int
) -> torch.Tensor:
    """`banks.ask_in_turn` in one compiled call, for binary trees and known values on the CPU."""
    out, values, roots = np.empty((slots.size, len(X))), X.numpy(), packed.roots.reshape(slots.shape)
    shared = _arrays(packed), values, packed.has_nominal, roots, slots, threshold

    def walk(rows: slice) -> None:
        reached = np.empty((slots.shape[1], rows.stop - rows.start), np.int32)
        walk_chains(*shared, rows.start, rows.stop, out, reached, np.empty((3, TILE), np.uint32))

    threads = _useful_threads(packed, out.size, threads)
    map_threads(walk, spans(len(values), min(TILE, -(-len(values) // threads))), threads)
    return torch.from_numpy(out)


def _useful_threads(packed: PackedTrees, n_walks: int, threads: int) -> int:
    return max(1, min(threads, n_walks * packed.steps_per_walk // _STEPS_PER_THREAD))


def _arrays(packed: PackedTrees) -> Nodes:
    return Nodes(packed.feature, packed.child, packed.value, packed.n_values)


def walk_on(packed: PackedTrees, X: torch.Tensor, rows: torch.Tensor, nodes: torch.Tensor) -> torch.Tensor:
    """Each of `rows` onwards from its own node, on the CPU."""
    out = np.empty(len(nodes), np.int32)
    walks = np.stack([nodes.numpy(), rows.numpy(), np.arange(len(out))]).astype(np.uint32)
    walk_list(_arrays(packed), X.numpy(), walks, out)
    return torch.from_numpy(out)


def _walk_tensors(packed: PackedTrees, X: torch.Tensor, trees: slice) -> torch.Tensor:
    """One gather per level for all walks. The deepest trees come first, and the others drop out as they end."""
    feature, child, value, n_values = (packed.on(X.device, name) for name in Nodes._fields)
    order = np.argsort(-packed.depths[trees], kind="stable")
    depths, rows = packed.depths[trees][order], torch.arange(len(X), device=X.device)
    out = to_device(packed.roots[trees][order], X.device)[:, None].repeat(1, len(X))
    for level in range(depths[0]):
        nodes = out[: np.count_nonzero(depths > level)]
        column = feature[nodes].clamp_(min=0)  # a leaf tests column 0, and stays whatever it finds
        x, first = X[rows, column], child[nodes]
        branch, moves = (x > value[nodes]).int(), (first != nodes) & ~x.isnan()
        if packed.has_nominal:
            branches = n_values[column]
            branch = torch.where(branches > 0, x.int(), branch)
            moves &= (branches == 0) | ((x >= 0) & (x < branches))
        torch.where(moves, first + branch, nodes, out=nodes)
    return out[to_device(order.argsort(), X.device)]

"""The k nearest points, exactly, with equal distances going to the lower index.

Fast distances give each query a shortlist of a few more than k. Where their error could change who is among
the k, the shortlist is settled by exact distances; where it could hide a point beyond it, the list is redone
longer. So the result depends on neither the device nor the batch.
"""

import numpy as np
import torch

from mltorch.neighbours.points import Points
from mltorch.neighbours.tiles import shortlist_tiles
from mltorch.runtime.devices import CPU, PRODUCTS_PER_STEP, chunks, runs_compiled, to_device
from mltorch.runtime.workers import Workers

_SPARE = 3
_SPARE_ON_GPU = 22  # where a longer list costs next to nothing, and redoing one costs the CPU's time
_TIE = 1e-12  # relative difference under which exact distances count as equal
_FLOAT32_NORMS = 1e-20, 1e30  # squared norms that float32 handles without underflow or overflow

type Shortlist = tuple[np.ndarray, np.ndarray]  # the distances in order, and the points' indices: (queries, size)


def search_steps(n_points: int, cells_per_point: int) -> int:
    """Roughly what one query costs."""
    return n_points * (20 + cells_per_point) // PRODUCTS_PER_STEP


def nearest(points: Points, queries: Points, k: int, device: torch.device, threads: int) -> torch.Tensor:
    """The indices of each query's neighbours, in no set order: (queries, k).

    If `queries` is `points` itself, a point is not its own neighbour. The device makes the shortlists, and sends them
    to the host at once, which settles the few that are in doubt.
    """
    available, same = len(points) - (queries is points), queries is points
    exact, rows = points.on_lattice and queries.on_lattice, np.arange(len(queries))
    size = k if exact else min(k + (_SPARE if runs_compiled(device) else _SPARE_ON_GPU), available)
    own = rows if same else None
    if not (exact or _FLOAT32_NORMS[0] < max(points.norms.max(), queries.norms.max()) < _FLOAT32_NORMS[1]):
        distances, indices = _shortlist(points, queries, own, size, Workers(device, threads))
    elif runs_compiled(device):
        distances, indices = shortlist_tiles(points, queries, size, threads)
    else:
        distances, indices = _shortlist(points.single, queries.single, own, size, Workers(device, threads), exact)
    neighbours = indices[:, :k].copy()

    def decide(rows: np.ndarray, distances: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Write the neighbours of the rows that this shortlist decides, and return the other rows."""
        kth = distances[:, k - 1].astype(np.float64)
        doubt = 2 * _error(points, queries.norms[rows], kth, distances.dtype)
        complete = (distances[:, -1] > kth + doubt) | (indices.shape[1] == available)
        close = np.flatnonzero(complete & (distances[:, k] <= kth + doubt))
        neighbours[rows] = indices[:, :k]
        beyond = distances[close] - kth[close, None]
        settled = np.copysign(np.inf, beyond)  # surely in, or surely out
        at, nth = np.nonzero(~(abs(beyond) > doubt[close, None]))
        settled[at, nth] = points.exact_distances(queries, rows[close[at]], indices[close[at], nth, None])[:, 0]
        neighbours[rows[close]] = _choose(settled, indices[close], k, len(points))
        return rows[~complete]

    def redo(rows: np.ndarray) -> np.ndarray:
        asked = Points(queries.matrix[rows])
        return decide(rows, *_shortlist(points, asked, rows if same else None, size, Workers(CPU, threads)))

    rows = rows[:0] if exact or k == available else decide(rows, distances, indices)
    while len(rows):
        size = min(8 * size, available)
        rows = np.concatenate([redo(rows[part]) for part in chunks(len(rows), 64 * size, CPU)])
    return to_device(neighbours, device)


def _shortlist(
    points: Points, queries: Points, own: np.ndarray | None, size: int, workers: Workers, exact: bool = False
) -> Shortlist:
    """The tensor form of `shortlist_tiles`, in the points' own type. `own` is the point that each query is."""
    device = workers.device

    def sift(rows: slice) -> torch.Tensor:
        distances = points.squared_distances(queries, rows, device)
        if exact:  # whole quarters, so a fraction of one can carry the index
            order = torch.arange(len(points), dtype=torch.float64, device=device) / len(points)
            distances = distances.mul_(4).round_() + order
        if own is not None:
            distances.scatter_(1, to_device(own[rows, None], device), torch.inf)
        return torch.stack([each.double() for each in distances.topk(size, largest=False)])

    parts = workers.map(sift, chunks(len(queries), 4 * points.bytes_per_query(device), device))
    distances, indices = torch.cat(parts, dim=1).cpu().numpy()
    return distances.astype(points.matrix.dtype), indices.astype(np.int64)


def _error(points: Points, norms: np.ndarray, kth: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A bound on the error of a squared distance from a product and two norms, for points about as near as the kth."""
    terms = points.matrix.shape[1] if points.is_dense else int(np.diff(points.matrix.indptr).max())
    reach = 2 * np.sqrt(norms) + np.sqrt(abs(kth))  # at least |query| + |point|
    return (terms + 8) * float(np.finfo(dtype).eps) * reach**2 + _TIE * abs(kth) + np.finfo(dtype).tiny


def _choose(distances: np.ndarray, indices: np.ndarray, k: int, n_points: int) -> np.ndarray:
    """All that are nearer than the kth, then the lowest indices among those as near."""
    kth = np.partition(distances, k - 1)[:, k - 1, None]
    tier = (distances >= kth * (1 - _TIE)).astype(np.int64) + (distances > kth * (1 + _TIE))
    return np.partition(tier * n_points + indices, k - 1)[:, :k] % n_points

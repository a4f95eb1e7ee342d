"""Kernel ridge regression of many targets, with the values that rows would have had if left out of training.

Kernels have the type of the points, as a rule float32. Only the low-rank system is summed and solved in float64.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from mltorch.neighbours.points import Points
from mltorch.runtime.algebra import Cholesky, apply_, bands, product
from mltorch.runtime.devices import chunks, to_device
from mltorch.runtime.threads import spans
from mltorch.runtime.workers import Workers

_GRAM_ROWS = 4096  # whose products are summed in float32, before they are added to the float64 total
_DEFLATED = 64  # directions


class Kernel(NamedTuple):
    name: str
    gamma: float
    unit: float  # the mean squared distance between training rows

    def of(self, squared: torch.Tensor) -> torch.Tensor:
        """From squared distances, in place."""
        if self.name == "rbf":
            return apply_("exp", squared.mul_(-self.gamma / self.unit).clamp_(-60, 0))
        # The root would magnify the rounding error in the distance between equal rows.
        torch.nn.functional.threshold(squared, 32 * torch.finfo(squared.dtype).eps * self.unit, 0, inplace=True)
        return apply_("exp", apply_("sqrt", squared).mul_(-self.gamma / self.unit**0.5).clamp_(min=-60))


class Problem(NamedTuple):
    points: Points
    targets: Callable[[slice | np.ndarray], np.ndarray]  # of some rows, less their means: (rows, targets)
    weights: np.ndarray  # of the rows
    judged: np.ndarray  # the rows whose held-out values are wanted
    groups: np.ndarray  # by judged row. A group is left out together.


class Solution(NamedTuple):
    centres: Points
    weights: np.ndarray  # (centres, targets), in the points' type
    held_out: np.ndarray  # (judged rows, targets)


def similarities(
    centres: Points, kernel: Kernel, points: Points, rows: slice, workers: Workers
) -> Iterator[tuple[slice, torch.Tensor]]:
    """The kernel between some rows and the centres, a few rows at a time."""
    for chunk in chunks(rows.stop, 2 * centres.bytes_per_query(workers.device), workers.device, rows.start):
        for own in bands(chunk.stop, workers, chunk.start):
            yield own, kernel.of(centres.squared_distances(points, own, workers.device))


def solve_exactly(problem: Problem, kernel: Kernel, alpha: float, workers: Workers) -> Solution:
    """The judged rows come last, so that the factor's last block gives their part of the inverse."""
    device, n_judged = workers.device, len(problem.judged)
    order = np.append(np.setdiff1d(np.arange(len(problem.points)), problem.judged), problem.judged)
    centres = Points(problem.points.matrix[order])
    system = _lower_triangle(centres, kernel.of, workers)
    system.diagonal().add_(to_device(alpha / problem.weights[order], device, system.dtype))
    factor, targets = Cholesky(system, workers), problem.targets(order)
    weights = factor.solve(to_device(targets, device)).cpu().numpy()
    judged = slice(len(order) - n_judged, None)
    inverse = factor.inverse_corner(n_judged) if n_judged else system[:0, :0]
    return Solution(centres, weights, targets[judged] - _solve_by_group(inverse, weights[judged], problem.groups))


def solve_low_rank(problem: Problem, chosen: np.ndarray, kernel: Kernel, alpha: float, workers: Workers) -> Solution:
    """Nyström's form: with K from all rows to the chosen ones, and C among those, solve (KᵀK + α C) w = KᵀY."""
    centres, device = Points(problem.points.matrix[chosen]), workers.device
    among = _lower_triangle(centres, kernel.of, workers).tril_()
    among += among.tril(-1).T
    system, moments = _normal_equations(problem, centres, kernel, _largest_directions(among), workers)
    _add_to(system, among, workers, alpha)
    # Against the rounding in C, and for centres that are equal.
    system.diagonal().mul_(1 + 1e-9).add_(alpha * len(centres) * torch.finfo(among.dtype).eps)
    factor = Cholesky(system, workers)
    weights = factor.solve(moments).to(among.dtype)
    judged, held_out = Points(problem.points.matrix[problem.judged]), problem.targets(problem.judged)
    if len(judged):
        similar = torch.cat([own for _, own in similarities(centres, kernel, judged, slice(0, len(judged)), workers)])
        roots = np.sqrt(problem.weights[problem.judged, None])
        residuals = (held_out - product(similar, weights).cpu().numpy()) * roots
        leverage = factor.forward((similar * to_device(roots, device, similar.dtype)).T)
        held_out = held_out - _solve_by_group(leverage, residuals, problem.groups, from_identity=True) / roots
    return Solution(centres, weights.cpu().numpy(), held_out)


def _largest_directions(among: torch.Tensor) -> torch.Tensor:
    """Roughly the leading eigenvectors, as orthonormal columns."""
    directions = among[:, :: -(-len(among) // _DEFLATED)].contiguous()
    for _ in range(2):
        directions = torch.linalg.qr(product(among, directions)).Q
    return directions.contiguous()


def _normal_equations(
    problem: Problem, centres: Points, kernel: Kernel, largest: torch.Tensor, workers: Workers
) -> tuple[torch.Tensor, torch.Tensor]:
    """KᵀK and KᵀY in float64, from products in the points' type.

    KᵀK is so large in a few directions U that float32 would lose all the others. So K is split into Z Uᵀ and the
    remainder B, and the products are those of [B, Z].
    """
    size, device, width = len(centres), workers.device, sum(largest.shape)
    roots = to_device(np.sqrt(problem.weights[:, None]), device, largest.dtype)

    def multiply(rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
        block = largest.new_empty(rows.stop - rows.start, width)
        for own, similar in similarities(centres, kernel, problem.points, rows, workers):
            part, along = (
                block[own.start - rows.start : own.stop - rows.start],
                product(similar.mul_(roots[own]), largest),
            )
            part[:, size:] = along
            torch.sub(similar, product(along, largest.T), out=part[:, :size])
        targets = to_device(problem.targets(rows), device, block.dtype) * roots[rows]
        return product(block.T, block), product(block.T, targets)

    gram = torch.zeros(width, width, dtype=torch.float64, device=device)
    moments = gram.new_zeros(width, problem.targets(slice(0, 1)).shape[1])
    parts = spans(len(problem.points), _GRAM_ROWS)
    for wave in spans(len(parts), min(8, workers.threads) if workers.on_cpu else 1):  # and so summed in a fixed order
        for own_gram, own_moments in workers.map(multiply, parts[wave]):
            _add_to(gram, own_gram, workers)
            moments += own_moments
    U = largest.double()
    corner = gram[size:, size:].tril() + gram[size:, size:].tril(-1).T
    mixed = gram[size:, :size].T + U @ corner / 2
    system = product(torch.cat([mixed, U], dim=1), torch.cat([U, mixed], dim=1).T)
    system += gram[:size, :size]
    return system, moments[:size] + U @ moments[size:]


def _add_to(total: torch.Tensor, part: torch.Tensor, workers: Workers, factor: float = 1) -> None:
    """To the lower triangle at least. In bands, since the part is first copied to the total's type."""
    workers.map(
        lambda rows: total[rows, : rows.stop].add_(part[rows, : rows.stop], alpha=factor), bands(len(total), workers)
    )


def _solve_by_group(V: torch.Tensor, values: np.ndarray, groups: np.ndarray, from_identity: bool = False) -> np.ndarray:
    """For each group g of columns, the solution x of VgᵀVg x = values[g], or else of (I − VgᵀVg) x = values[g]."""
    out, order = np.empty(values.shape), groups.argsort(kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    for size in np.unique(sizes).tolist():
        members = order[sizes == size].reshape(-1, size)
        if from_identity and size > len(V):  # by Woodbury's identity, which solves the smaller system
            for rows in members:
                block = V[:, to_device(rows, V.device)].cpu().numpy().astype(np.float64)
                system = (1 + 1e-9) * np.eye(len(V)) - block @ block.T
                out[rows] = values[rows] + block.T @ np.linalg.solve(system, block @ values[rows])
            continue
        if size == 1:
            blocks = torch.linalg.vector_norm(V, dim=0).square().cpu().numpy()[members][:, :, None]
        else:
            columns = V.T[to_device(members, V.device)]
            blocks = product(columns, columns.mT).cpu().numpy()
        blocks = (1 + 1e-9) * np.eye(size) - blocks if from_identity else blocks.astype(np.float64)
        out[members] = values[members] / blocks if size == 1 else np.linalg.solve(blocks, values[members])
    return out


def _lower_triangle(points: Points, of: Callable[[torch.Tensor], torch.Tensor], workers: Workers) -> torch.Tensor:
    """A function of the squared distances among the points. The rest of the matrix is left as it comes."""
    device = workers.device
    out = torch.empty(len(points), len(points), dtype=getattr(torch, points.matrix.dtype.name), device=device)

    def write(rows: slice) -> None:
        squared = points.squared_distances(points, rows, device, rows.stop)
        squared[:, rows].diagonal().zero_()
        out[rows, : rows.stop] = of(squared)

    whole = chunks(len(points), 2 * points.bytes_per_query(device), device)
    workers.map(write, [rows for chunk in whole for rows in bands(chunk.stop, workers, chunk.start)][::-1])
    return out


def best_settings(
    sample: Points,
    targets: np.ndarray,
    groups: np.ndarray,
    kernels: Sequence[Kernel],
    alphas: np.ndarray,
    workers: Workers,
) -> tuple[Kernel, float]:
    """The kernel and penalty with the least error when each of the rows' `groups` is left out in turn."""
    squared = _lower_triangle(sample, lambda own: own, workers).tril_()
    wanted = to_device(targets, workers.device, squared.dtype)
    compute_errors = leave_one_out if len(np.unique(groups)) == len(groups) else partial(leave_group_out, groups=groups)
    errors = torch.stack(
        workers.map(lambda kernel: compute_errors(kernel.of(squared.clone()), wanted, alphas), kernels)
    )
    # The first that is as good as the best, so that the last bits, which differ between devices, do not choose.
    kernel, alpha = divmod(int((errors <= errors.min() * (1 + 1e-4)).int().argmax()), len(alphas))
    return kernels[kernel], float(alphas[alpha])


def leave_one_out(kernel: torch.Tensor, targets: torch.Tensor, alphas: np.ndarray) -> torch.Tensor:
    """The mean squared error for each penalty. A row's residual is its weight over the inverse's diagonal."""
    spectrum, basis = torch.linalg.eigh(kernel)
    inverses = 1 / (spectrum.clamp(min=0) + to_device(alphas, kernel.device, kernel.dtype)[:, None])
    rotated, diagonals = product(basis.T, targets), product(inverses, basis.square().T)
    return torch.stack(
        [
            (product(basis, inverse[:, None] * rotated) / diagonal[:, None]).square().mean()
            for inverse, diagonal in zip(inverses, diagonals, strict=True)
        ]
    )


def leave_group_out(
    kernel: torch.Tensor, targets: torch.Tensor, alphas: np.ndarray, groups: np.ndarray
) -> torch.Tensor:
    """The mean squared error for each penalty. A group's residuals solve its diagonal block of the inverse."""
    spectrum, basis = torch.linalg.eigh(kernel)
    rotated, errors = product(basis.T, targets), []
    for alpha in alphas.tolist():
        inverse = 1 / (spectrum.clamp(min=0)[:, None] + alpha)
        weights = product(basis, inverse * rotated).cpu().numpy()
        errors.append(np.square(_solve_by_group(inverse.sqrt() * basis.T, weights, groups)).mean())
    return to_device(np.array(errors), kernel.device, kernel.dtype)

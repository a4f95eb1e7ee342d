"""Matrix products and the Cholesky solve, on either device."""

from typing import Any, Literal

import numpy as np
import torch

from mltorch.runtime.devices import runs_compiled
from mltorch.runtime.threads import spans
from mltorch.runtime.workers import Workers

_LIGHT_CELLS = 1 << 18
_BAND = 256  # rows or columns that are worked on together. It is fixed, so that no result depends on the threads.


def precision(n_rows: int, width: int, device: torch.device) -> Any:
    """The type of a model's products: float32, but float64 where they take the CPU no time either way."""
    return np.float64 if runs_compiled(device) and n_rows * max(n_rows, width) <= _LIGHT_CELLS else np.float32


def product(left: torch.Tensor, right: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
    """`left @ right`. On the CPU NumPy's is as fast as PyTorch's, and on AMD's processors twice as fast."""
    if not left.is_cpu:
        return torch.matmul(left, right, out=out)
    if out is None:
        return torch.from_numpy(left.numpy() @ right.numpy())
    np.matmul(left.numpy(), right.numpy(), out=out.numpy())
    return out


def apply_(name: Literal["exp", "sqrt", "tanh"], values: torch.Tensor) -> torch.Tensor:
    """That function, in place. On the CPU NumPy's is up to several times faster."""
    if not values.is_cpu:
        return getattr(values, f"{name}_")()
    getattr(np, name)(array := values.numpy(), out=array)
    return values


def bands(total: int, workers: Workers, start: int = 0) -> list[slice]:
    """Parts that stay in a core's cache. A GPU takes all at once."""
    return spans(total, _BAND if workers.on_cpu else total, start)


class Cholesky:
    """The factor L of a positive definite matrix L Lᵀ, of which only the lower triangle is read.

    On the CPU it overwrites the matrix, a band of columns at a time, so that nearly all the work is in `product`.
    A matrix that is not positive definite raises `torch.linalg.LinAlgError`.
    """

    def __init__(self, matrix: torch.Tensor, workers: Workers) -> None:
        self.workers, self.lower = workers, matrix if workers.on_cpu else torch.linalg.cholesky(matrix)
        for band in bands(len(matrix), workers) if workers.on_cpu else ():
            self._factor(band)

    def _factor(self, band: slice) -> None:
        lower, done = self.lower, slice(0, band.start)

        def remainder(rows: slice) -> torch.Tensor:
            return lower[rows, band].sub_(product(lower[rows, done], lower[band, done].T))

        corner = lower[band, band].copy_(torch.linalg.cholesky(remainder(band)))
        self.workers.map(
            lambda rows: lower[rows, band].copy_(
                torch.linalg.solve_triangular(corner.T, remainder(rows), upper=True, left=False)
            ),
            bands(len(lower), self.workers, band.stop),
        )

    def solve(self, values: torch.Tensor) -> torch.Tensor:
        """(L Lᵀ)⁻¹ values."""
        out = self.forward(values)

        def back(own: torch.Tensor) -> None:
            for band in reversed(bands(len(own), self.workers)):
                own[band] -= product(self.lower[band.stop :, band].T, own[band.stop :])
                own[band] = torch.linalg.solve_triangular(self.lower[band, band].T, own[band], upper=True)

        self.workers.map(back, (out[:, columns] for columns in bands(out.shape[1], self.workers)))
        return out

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        """L⁻¹ values."""
        out = values.to(self.lower.dtype, copy=True, memory_format=torch.contiguous_format)
        self.workers.map(self._substitute, (out[:, columns] for columns in bands(out.shape[1], self.workers)))
        return out

    def inverse_corner(self, size: int) -> torch.Tensor:
        """The last `size` rows and columns of L⁻¹. With these as V, the matrix's inverse ends in VᵀV."""
        out = torch.eye(size, dtype=self.lower.dtype, device=self.lower.device)
        self.workers.map(self._substitute, (out[own.start :, own] for own in bands(size, self.workers)))
        return out

    def _substitute(self, values: torch.Tensor) -> None:
        """In place, by as many of the factor's last rows as there are."""
        lower = self.lower[-len(values) :, -len(values) :]
        for band in bands(len(values), self.workers):
            values[band] -= product(lower[band, : band.start], values[: band.start])
            values[band] = torch.linalg.solve_triangular(lower[band, band], values[band], upper=False)

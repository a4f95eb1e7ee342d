"""A set of points, dense or sparse, and distances to it on either device."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.features.containers import Matrix, stored_values
from mltorch.runtime.algebra import product
from mltorch.runtime.devices import CPU, DeviceCache, chunks, runs_compiled, to_device
from mltorch.runtime.sparse_rows import SparseRows, add_product
from mltorch.runtime.threads import spans

_FARTHEST = 1e15  # a coordinate whose square float32 still holds, many times over


@dataclass
class Points(DeviceCache):
    matrix: Matrix  # (points, width). Distances have its type, float32 or float64.

    def __len__(self) -> int:
        return self.matrix.shape[0]

    @property
    def is_dense(self) -> bool:
        return isinstance(self.matrix, np.ndarray)

    @cached_property
    def norms(self) -> np.ndarray:
        """Squared."""
        return np.einsum("ij,ij->i", self.matrix, self.matrix) if self.is_dense else self.matrix.power(2).sum(axis=1)

    @cached_property
    def on_lattice(self) -> bool:
        """Whether all coordinates are small multiples of 1/2, so that even float32 distances are exact."""
        values = stored_values(self.matrix).ravel()
        doubled = (2 * values[part] for part in spans(len(values), 1 << 13))
        halves = (np.array_equal(np.rint(part), part) for part in doubled)
        return all(halves) and bool(self.norms.max() < 1 << 17)

    @property
    def cells_per_point(self) -> int:
        return 1 + stored_values(self.matrix).size // max(1, len(self))

    def as_type(self, dtype: Any) -> "Points":
        if self.matrix.dtype == dtype:
            return self
        with np.errstate(over="ignore"):
            matrix = self.matrix.astype(dtype)
        stored_values(matrix).clip(-_FARTHEST, _FARTHEST, out=stored_values(matrix))
        return Points(matrix)

    @cached_property
    def single(self) -> "Points":
        return self.as_type(np.float32)

    def dense_rows(self, rows: slice | torch.Tensor, device: torch.device) -> torch.Tensor:
        """Sparse points go to the device as they are, once, and become dense there."""
        if self.is_dense:
            matrix = self.on(device, "matrix")
            return matrix[rows] if isinstance(rows, slice) else matrix.index_select(0, rows)
        return self._table.dense(torch.arange(len(self), device=device)[rows] if isinstance(rows, slice) else rows)

    def bytes_per_query(self, device: torch.device) -> int:
        """What `squared_distances` needs for each of its rows."""
        stays_sparse = not self.is_dense and runs_compiled(device)
        return self.matrix.dtype.itemsize * (len(self) + (0 if stays_sparse else 2 * self.matrix.shape[1]))

    def squared_distances(
        self, queries: "Points", rows: slice, device: torch.device, count: int | None = None
    ) -> torch.Tensor:
        """From some of the queries to the first `count` points. Fast, with an error in proportion to the norms."""
        if self.is_dense and runs_compiled(device):
            left = to_device(Points(queries.matrix[rows]).augmented(1, 0, self.matrix.dtype), CPU)
            return product(left, self.on(CPU, "_augmented")[:count].T)
        if self.is_dense:
            pairs = queries.dense_rows(rows, device), self.on(device, "matrix")[:count]
            return torch.cdist(*pairs, compute_mode="use_mm_for_euclid_dist").square_()
        squared = queries.on(device, "norms")[rows, None] + self.on(device, "norms")
        if runs_compiled(device):
            add_product(queries.matrix[rows], self._by_column, squared.numpy())
        else:
            squared.sub_(self._table.times(queries.dense_rows(rows, device).T).T, alpha=2)
        return squared[:, :count]

    def augmented(self, factor: int, norm_at: int, dtype: Any) -> np.ndarray:
        """With the norms and 1 as two more columns, so that one product gives |q|² − 2 q·p + |p|²."""
        out = np.empty((len(self), 2 + self.matrix.shape[1]), dtype)
        out[:, norm_at], out[:, 1 - norm_at] = self.norms, 1
        np.multiply(self.matrix, factor, out=out[:, 2:], casting="same_kind")
        return out

    def exact_distances(self, queries: "Points", rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Squared, from each of the queries' `rows` to its own `chosen` points, by subtracting coordinates."""
        owners, others, out = rows.repeat(chosen.shape[1]), chosen.ravel(), np.empty(chosen.size)
        for part in chunks(len(others), 128 * self.cells_per_point, CPU):
            out[part] = Points(queries.matrix[owners[part]] - self.matrix[others[part]]).norms
        return out.reshape(chosen.shape)

    @cached_property
    def _augmented(self) -> np.ndarray:
        return self.augmented(-2, 1, self.matrix.dtype)

    @cached_property
    def _by_column(self) -> sp.csr_array:
        return (-2 * self.matrix.T).tocsr()

    @cached_property
    def _table(self) -> SparseRows:
        return SparseRows(self.matrix)

    def __getstate__(self) -> dict[str, Any]:
        return {"matrix": self.matrix}

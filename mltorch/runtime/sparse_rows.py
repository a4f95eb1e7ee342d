"""Row look-ups in a sparse matrix, on either device."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch.nn.functional import embedding_bag

from mltorch.runtime.compiled import kernel
from mltorch.runtime.devices import DeviceCache, chunks, runs_compiled

_MOST_DENSE_CELLS = 1 << 25


class SparseRows(DeviceCache):
    def __init__(self, matrix: sp.csr_array) -> None:
        self.matrix, self.width = matrix, matrix.shape[1]
        self.starts = matrix.indptr[:-1].astype(np.int64)
        self.sizes = np.diff(matrix.indptr).astype(np.int64)
        self.columns, self.values = (
            matrix.indices,
            matrix.data if matrix.dtype.kind == "f" else matrix.data.astype(float),
        )
        self.largest = int(self.sizes.max(initial=0))

    def add_rows(
        self, out: torch.Tensor, targets: torch.Tensor, rows: torch.Tensor, factors: torch.Tensor | None = None
    ) -> None:
        """out[targets] += factors * self[rows]. Unlike `index_add_`, `index_put_` sums in a fixed order."""
        device = out.device
        if runs_compiled(device):
            if len(rows) and not 0 <= rows.numpy().min() <= rows.numpy().max() < len(self.starts):
                raise ValueError("a tree answers with a row that its table does not have")
            scales = np.empty(0) if factors is None else factors.numpy()
            _add_rows(
                out.numpy(), targets.numpy(), rows.numpy(), scales, self.starts, self.sizes, self.columns, self.values
            )
            return
        # Every row is padded with zeros to the longest, so that the host need not wait to learn their sizes.
        steps = torch.arange(self.largest, device=device)
        for part in chunks(len(rows) if self.largest else 0, 96 * self.largest, device):
            is_cell = steps < self.on(device, "sizes")[rows[part], None]
            cells = (self.on(device, "starts")[rows[part], None] + steps) * is_cell
            values = self.on(device, "values")[cells] * (is_cell if factors is None else is_cell * factors[part, None])
            places = targets[part, None] * out.shape[1] + torch.where(is_cell, self.on(device, "columns")[cells], steps)
            out.view(-1).index_put_((places.view(-1),), values.view(-1).to(out.dtype), accumulate=True)

    def dense(self, rows: torch.Tensor, width: int | None = None) -> torch.Tensor:
        """The given rows, made dense on their device, with zeros up to `width`."""
        kind = getattr(torch, self.values.dtype.name)
        out = torch.zeros(len(rows), width or self.width, dtype=kind, device=rows.device)
        self.add_rows(out, torch.arange(len(rows), device=rows.device), rows)
        return out

    def times(self, dense: torch.Tensor) -> torch.Tensor:
        """The matrix times a dense one of its own type, on that one's device."""
        columns, starts, values = (self.on(dense.device, name) for name in ("columns", "starts", "values"))
        return embedding_bag(columns.long(), dense.contiguous(), starts, mode="sum", per_sample_weights=values)

    def mask(self, rows: torch.Tensor) -> torch.Tensor:
        """Where the given rows are not zero: (rows, width)."""
        if len(self.starts) * self.width <= _MOST_DENSE_CELLS:
            return self.on(rows.device, "_dense").index_select(0, rows)
        return self.dense(rows) != 0

    @cached_property
    def _dense(self) -> np.ndarray:
        return self.matrix.astype(bool, copy=False).toarray()


@kernel
def _add_rows(
    out: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    factors: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    for i, row in enumerate(rows):
        own, factor = out[targets[i]], factors[i] if len(factors) else 1.0
        for at in range(starts[row], starts[row] + sizes[row]):
            own[np.uintp(columns[np.uintp(at)])] += factor * values[np.uintp(at)]


def add_product(left: sp.csr_array, right: sp.csr_array, out: np.ndarray) -> None:
    """out += left @ right, where that is dense."""
    _add_product((left.indptr, left.indices, left.data), (right.indptr, right.indices, right.data), out)


@kernel
def _add_product(left: tuple[np.ndarray, ...], right: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    (starts, columns, values), (their_starts, their_columns, their_values) = left, right
    for row in range(len(out)):
        own = out[row]
        for at in range(starts[row], starts[row + 1]):
            for other in range(their_starts[columns[at]], their_starts[columns[at] + 1]):
                own[np.uintp(their_columns[np.uintp(other)])] += values[at] * their_values[np.uintp(other)]


def ranges(starts: torch.Tensor, sizes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """All the ranges end to end: which range each number is from, and the number."""
    owner = torch.repeat_interleave(sizes)
    return owner, (starts + sizes - sizes.cumsum(0)).index_select(0, owner) + torch.arange(
        len(owner), device=owner.device
    )

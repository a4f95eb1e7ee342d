"""Tensors, rows and weights in any container, and answering in the caller's kind."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from mltorch.runtime.devices import deliver, from_tensor as from_tensor

type Matrix = Any  # a 2-D np.ndarray or an sp.csr_array; SciPy ships no types


def stored_values(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def count_values(matrix: Matrix) -> int:
    """Those other than 0, which is the same in any container."""
    return int(np.count_nonzero(stored_values(matrix)))


def add_to_columns(matrix: sp.csr_array, amounts: np.ndarray) -> sp.csr_array:
    """Only the columns with an amount other than 0 become dense."""
    return (
        matrix + sp.csr_array(np.ones((matrix.shape[0], 1))) @ sp.csr_array(amounts[None]) if amounts.any() else matrix
    )


def take_rows(data: Any, rows: Any) -> Any:
    """Some rows of any container, by position."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.iloc[rows]
    data = from_tensor(data)
    return (data.tocsr() if sp.issparse(data) else np.asanyarray(data))[rows]


def like_input(result: torch.Tensor, X: Any) -> Any:
    """A tensor on X's device if X is a tensor, else a NumPy array."""
    result = result.contiguous()
    return deliver(result, X.device) if isinstance(X, torch.Tensor) else result.cpu().numpy()


def as_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Validated row weights, with a mean of at least 1 among those above 0, or None if every row weighs 1."""
    if sample_weight is None:
        return None
    weights = np.array(from_tensor(sample_weight), dtype=np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), one per row, got {weights.shape}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError("sample_weight must be finite and not negative, with a weight above zero.")
    # C4.5 counts weights as rows, so those that sum to 1 would leave it no two rows to split.
    weights /= min(1, weights[weights > 0].mean())
    return None if np.allclose(weights, 1, rtol=1e-12, atol=0) else weights

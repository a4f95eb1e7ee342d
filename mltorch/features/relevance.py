"""How much each column of some points says about the labels."""

import numpy as np
import scipy.sparse as sp

from mltorch.features.containers import Matrix


def relevance(points: Matrix, targets: np.ndarray) -> np.ndarray:
    """The share of the targets' variance that a column explains by itself, less what chance would explain.

    The targets have mean 0. A dense column counts with its square too, for labels that depend on its extremes.
    """
    n_rows, targets = points.shape[0], targets.astype(np.float32)
    # Chance explains a share of 1 / rows. That varies the less, the more independent targets there are.
    gram = targets.T.astype(np.float64) @ targets
    whole = max(np.trace(gram), 1e-30)
    spread = np.sqrt(2 * np.square(gram).sum()) / whole

    def explained(columns: Matrix) -> np.ndarray:
        squares = (columns * columns).sum(axis=0) - columns.sum(axis=0) ** 2 / n_rows
        shares = np.square(columns.T @ targets).sum(axis=1) / whole / np.where(squares > 1e-6, squares, np.inf)
        return (shares - (1 + spread) / n_rows).clip(0)

    if sp.issparse(points):
        return explained(points)
    centred = points - points.mean(axis=0)
    squares = centred * centred
    squares -= centred * ((squares * centred).sum(axis=0) / squares.sum(axis=0).clip(1e-12))
    squares -= squares.mean(axis=0)
    return explained(centred) + explained(squares * (abs(squares).max(axis=0) > 1e-3))

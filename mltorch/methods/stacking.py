"""How much to trust each of several models, label by label, from their held-out scores."""

import numpy as np
from scipy.optimize import nnls

# In units of the noise in one label's rows:
_TOWARDS_EQUAL = 30  # pulls the common weights towards their mean
_TOWARDS_COMMON = 200  # pulls a label's weights towards the common ones


def learn_weights(scores: np.ndarray, truth: np.ndarray, cell_weights: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Least squares with no weight below 0, on scores and labels less the priors.

    `scores` is (members, rows, labels), and the result (members, labels). A member that is of no use overall gets 0.
    """
    n_members, roots = len(scores), np.sqrt(cell_weights)
    centred, wanted = ((scores - priors) * roots).transpose(2, 0, 1).copy(), ((truth - priors) * roots).T
    grams, moments = centred @ centred.mT, (centred @ wanted[:, :, None])[:, :, 0]
    noise = max(np.square(wanted).sum() / (4 * cell_weights * priors * (1 - priors)).sum().clip(1e-9), 1e-3)
    pull = _TOWARDS_EQUAL * noise * (np.eye(n_members) - 1 / n_members)
    # The last terms hold the sum near 1 where there is little to learn from.
    common = _solve(grams.sum(axis=0) + pull + noise, moments.sum(axis=0) + noise)
    is_used, weights = common >= min(0.04, common.max()), np.zeros(moments.shape)
    pull = _TOWARDS_COMMON * noise
    common = common[is_used] * common.sum() / max(common[is_used].sum(), 1e-9)
    for label, (gram, moment) in enumerate(zip(grams[:, is_used][:, :, is_used], moments[:, is_used], strict=True)):
        weights[label, is_used] = _solve(gram + pull * np.eye(len(common)), moment + pull * common)
    return np.maximum(weights.T, 1e-3 * is_used[:, None])


def _solve(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    root = np.linalg.cholesky(gram).T
    return nnls(root, np.linalg.solve(root.T, moments))[0]

"""Subsampling very large training data without losing its rare labels."""

import numpy as np
import scipy.sparse as sp


def sample_rows(Y: sp.csr_array, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted indices of about `size` rows, and their inverse inclusion probabilities.

    Up to half of the sample is divided equally among the labels, so a label with fewer rows than its quota keeps all.
    """
    row_count, label_count = Y.shape
    counts, has_labels = np.bincount(Y.indices, minlength=label_count), np.diff(Y.indptr) > 0
    rarest_counts = np.full(row_count, np.inf)
    rarest_counts[has_labels] = np.minimum.reduceat(counts[Y.indices], Y.indptr[:-1][has_labels])
    quota_rates = np.minimum(1, size / (2 * label_count) / rarest_counts)
    uniform_rate = (size - quota_rates.sum()) / (row_count - quota_rates.sum())
    probabilities = quota_rates + (1 - quota_rates) * uniform_rate
    rows = np.flatnonzero(rng.random(row_count) < probabilities)
    return rows, 1 / probabilities[rows]

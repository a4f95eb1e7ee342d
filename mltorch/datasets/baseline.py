"""What can be had without looking at the features, which any useful model must beat."""

import numpy as np


def select_micro_f1_labels(positives: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the mask of the constant label set with the best micro F1, and that F1.

    `positives` and `totals` are, for each label, the weight of the rows that have it and of those in which it is known.
    """
    order = np.argsort(-positives / np.where(totals > 0, totals, 1), kind="stable")
    f1_scores = 2 * positives[order].cumsum() / np.maximum(totals[order].cumsum() + positives.sum(), 1e-300)
    return (order.argsort() <= f1_scores.argmax()) & (positives > 0), float(f1_scores.max())

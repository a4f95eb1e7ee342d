"""Detecting labels whose relation to the features has changed in the latest training rows."""

import numpy as np

MIN_RECENT_ROWS = 100
_MAX_RECENT_FRACTION = 0.5
_MAX_SKILL = -0.25  # the Brier skill score of the recent rows, below which a label has drifted
_MAX_Z_SCORE = -5


def detect_concept_drift(
    y_true: np.ndarray, scores: np.ndarray, weights: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, int]:
    """Return the indices of the drifted labels, and the index of the first row after the latest change point.

    `y_true`, the out-of-fold `scores` and `weights` have shape (n_rows, n_labels), with rows in time order. A label has
    drifted if, from some row on, its scores are much worse than its prior, and significantly so.
    """
    max_size = int(_MAX_RECENT_FRACTION * len(y_true))
    if max_size < MIN_RECENT_ROWS:
        return np.empty(0, np.int64), 0
    prior_errors = (weights * np.square(y_true - priors))[::-1][:max_size]
    gains = prior_errors - (weights * np.square(y_true - scores))[::-1][:max_size]
    # Entry i of each sum covers the latest MIN_RECENT_ROWS + i rows.
    gain_sums, square_sums, error_sums = (
        terms.cumsum(axis=0)[MIN_RECENT_ROWS - 1 :] for terms in (gains, np.square(gains), prior_errors)
    )
    worst = gain_sums.argmin(axis=0), np.arange(y_true.shape[1])
    has_drifted = (
        (gain_sums[worst] < _MAX_SKILL * error_sums[worst])
        & (gain_sums[worst] < _MAX_Z_SCORE * np.sqrt(square_sums[worst]))
        & (gain_sums[0] < _MAX_SKILL * error_sums[0])  # The change has not been reversed since.
    )
    return np.flatnonzero(has_drifted), len(y_true) - MIN_RECENT_ROWS - int(worst[0][has_drifted].min(initial=max_size))

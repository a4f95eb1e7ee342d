"""The row weights of `evaluate_model` and `tune_model`."""

from typing import Any

import numpy as np

from mltorch.columns.frames import check_same_order
from mltorch.inspection.labelled import Labelled
from mltorch.metrics.inputs import read_sample_weight


def resolve_sample_weight(data: Labelled, source: Any, sample_weight: Any) -> np.ndarray | None:
    """Return `sample_weight`, or else the weights that `data` has, validated. None means that every row counts once."""
    check_same_order(X=source, sample_weight=sample_weight)
    if sample_weight is not None:
        weights = read_sample_weight(sample_weight, data.source_row_count)[data.source_rows]
    elif data.weights is not None:
        weights = read_sample_weight(data.weights, data.labels.n_rows)
    else:
        return None
    return None if (weights == 1).all() else weights

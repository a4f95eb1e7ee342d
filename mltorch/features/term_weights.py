"""Recognising a document-term matrix among numeric features, and scaling its rows to unit length.

The length of such a row reflects the length of the document and not its subject.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mltorch.features.containers import Matrix
from mltorch.features.relevance import relevance
from mltorch.features.schema import Schema

_SAMPLE_SIZE = 2000
_MIN_TERM_COUNT = 50
_MIN_VOCABULARY_SIZE = 500  # Fewer columns may be amounts per category, so they must also factorise like term weights.
_MAX_MEDIAN_LOG_RESIDUAL, _MAX_COLUMN_FACTOR = 0.15, 15
_MIN_TERMS_PER_ROW = 3  # With fewer, normalising would erase the values themselves.
_MAX_DENSITY = 0.2
_MIN_RELEVANCE_RATIO, _MIN_RELEVANCE_GAIN = 2.0, 0.03
_MEASUREMENT_DENSITY = 0.95  # A column that is nonzero this often may be a measurement beside the terms.


def find_term_weights(schema: Schema, matrix: Matrix) -> np.ndarray | None:
    """Return the indices of the features that are term counts or weights, or None if there are none.

    They are many, non-negative and mostly zero, and not mostly 0/1 indicators.
    """
    is_term = np.zeros(schema.n_features, bool)
    is_term[: len(schema.sources)] = ~schema.is_coded[: len(schema.sources)]
    if is_term.sum() < _MIN_TERM_COUNT or schema.is_binary[is_term].all():
        return None
    sample = matrix[:: 1 + matrix.shape[0] // _SAMPLE_SIZE]
    sample = sp.csr_array(sample[:, : len(schema.sources)])
    row_count, counts = sample.shape[0], np.bincount(sample.indices, minlength=schema.n_features)
    is_term[sample.indices[~(sample.data >= 0)]] = False
    is_dense = is_term & (counts >= _MEASUREMENT_DENSITY * row_count)
    with np.errstate(over="ignore"):
        squares = sample.power(2)
    dense_norms, term_norms = (squares[:, np.flatnonzero(mask)].sum(axis=1) for mask in (is_dense, is_term))
    if np.mean(dense_norms > term_norms / 2) > 0.5:
        is_term &= ~is_dense
    term_count, nonzero_count = is_term.sum(), counts[is_term].sum()
    is_sparse = _MIN_TERMS_PER_ROW * row_count <= nonzero_count <= _MAX_DENSITY * row_count * term_count
    is_weighted = counts[is_term & ~schema.is_binary].sum() >= nonzero_count / 4
    if not (term_count >= _MIN_TERM_COUNT and is_sparse and is_weighted):
        return None
    features = np.flatnonzero(is_term)
    return features if term_count >= _MIN_VOCABULARY_SIZE or _is_factorizable(sample[:, features]) else None


def _is_factorizable(weights: sp.csr_array) -> bool:
    """Return whether most nonzero values are a row factor times a column factor, as those of terms that occur once are.

    The factors are fitted to the logarithms by Tukey's median polish. Inverse document frequencies span a narrow range,
    so a much larger column factor shows a quantity among codes or counts.
    """
    entries = weights.tocoo()
    residuals, column_effects = pd.Series(np.log(entries.data)), 0
    for _ in range(3):
        residuals -= residuals.groupby(entries.row).transform("median")
        medians = residuals.groupby(entries.col).transform("median")
        residuals, column_effects = residuals - medians, medians + column_effects
    effects = np.asarray(column_effects)[np.bincount(entries.col)[entries.col] >= 5]
    has_narrow_range = len(effects) == 0 or effects.max() - np.median(effects) < np.log(_MAX_COLUMN_FACTOR)
    return bool(residuals.abs().median() < _MAX_MEDIAN_LOG_RESIDUAL and has_narrow_range)


def are_magnitudes_informative(values: Matrix, targets: np.ndarray) -> bool:
    """Return whether normalising the rows would clearly hide the centred `targets`, as for amounts per product."""
    values = sp.csr_array(values, copy=True)
    values.data = np.nan_to_num(values.data)
    raw, normalized = (
        relevance(matrix / np.median(matrix.data), targets).sum()
        for matrix in (values, normalize_rows(values, np.arange(values.shape[1])))
    )
    return bool(raw > _MIN_RELEVANCE_RATIO * normalized + _MIN_RELEVANCE_GAIN)


def normalize_rows(matrix: Matrix, features: np.ndarray | None) -> Matrix:
    """Return `matrix` with these `features` of each row divided by their L2 norm. Missing values stay missing."""
    if features is None:
        return matrix
    if isinstance(matrix, np.ndarray):
        result, values = matrix.copy(), matrix[:, features]
        norms = np.sqrt(np.nansum(values * values, axis=1, keepdims=True))
        result[:, features] = values / np.where(norms > 0, norms, 1)
        return result
    is_selected = np.bincount(features, minlength=matrix.shape[1]).astype(bool)[matrix.indices]
    squares = np.where(is_selected & ~np.isnan(matrix.data), np.square(matrix.data), 0)
    norms = np.sqrt(sp.csr_array((squares, matrix.indices, matrix.indptr), matrix.shape).sum(axis=1))
    divisors = np.where(is_selected, np.where(norms > 0, norms, 1).repeat(np.diff(matrix.indptr)), 1)
    return sp.csr_array((matrix.data / divisors, matrix.indices, matrix.indptr), matrix.shape)

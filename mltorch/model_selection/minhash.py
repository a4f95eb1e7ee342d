"""MinHash signatures of texts, by which a model recognises near-duplicates of training texts that it does not store."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mltorch.features.containers import Matrix
from mltorch.features.schema import Schema
from mltorch.model_selection.duplicates import get_word_slices

SIGNATURE_LENGTH = 24  # bytes, in bands of four
_MIN_EQUAL_BYTES = 15
_MIN_WORD_COUNT = 4


def compute_signatures(schema: Schema, matrix: Matrix) -> np.ndarray:
    """Return uint8 signatures of shape (n_text_columns, n_rows, SIGNATURE_LENGTH). That of a short text is all 0."""
    slices = get_word_slices(schema)
    signatures = np.zeros((len(slices), matrix.shape[0], SIGNATURE_LENGTH), np.uint8)
    for column_signatures, words in zip(signatures, slices, strict=True):
        terms = sp.csr_array(matrix[:, words])
        rows = np.flatnonzero(np.diff(terms.indptr) >= _MIN_WORD_COUNT)
        terms = terms[rows]
        distinct_terms, inverse = np.unique(terms.indices, return_inverse=True)
        for index in range(SIGNATURE_LENGTH if len(rows) else 0):
            hashes = pd.util.hash_array(distinct_terms.astype(np.int64) * SIGNATURE_LENGTH + index)
            column_signatures[rows, index] = np.minimum.reduceat(hashes[inverse], terms.indptr[:-1]).astype(np.uint8)
    return signatures


def find_matches(known: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the mask of the `known` rows that nearly equal one of the `queries` in some text column."""
    is_matched = np.zeros(known.shape[1], bool)
    for known_rows, query_rows in zip(known, queries, strict=True):
        for known_keys, query_keys in zip(known_rows.view(np.uint32).T, query_rows.view(np.uint32).T, strict=True):
            order = query_keys.argsort()
            candidates = order[query_keys[order].searchsorted(known_keys).clip(max=len(order) - 1)]
            is_matched |= (known_keys > 0) & ((known_rows == query_rows[candidates]).sum(axis=1) >= _MIN_EQUAL_BYTES)
    return is_matched

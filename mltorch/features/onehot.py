"""Encoded features as plain numbers, for learners that know nothing of nominal columns."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mltorch.features.categories import UNSEEN
from mltorch.features.containers import Matrix
from mltorch.features.schema import Schema
from mltorch.runtime.checks import with_small_indices

MAX_DENSE_CELLS = 1 << 28


@dataclass
class OneHot:
    """Keeps numeric and two-valued columns, and follows them with one column per value of the others.

    An unseen value lies midway in a two-valued column. Like an unknown one, it sets none of the one-hot columns.
    """

    schema: Schema
    sparse: bool  # whether the result is a CSR matrix; some learners must predict on what they were trained on

    @classmethod
    def choose(cls, schema: Schema, matrix: Matrix, allow_sparse: bool) -> "OneHot":
        """Sparse for sparse input, and for categories so many that a dense result would be large."""
        hot_cells = matrix.shape[0] * int(schema.n_values[schema.n_values > 2].sum())
        return cls(schema, allow_sparse and (sp.issparse(matrix) or hot_cells > MAX_DENSE_CELLS // 16))

    @property
    def sources(self) -> np.ndarray:
        """For each column of the result, the feature that it comes from."""
        n_values = self.schema.n_values
        hot = np.flatnonzero(n_values > 2)
        return np.append(np.flatnonzero(n_values <= 2), np.repeat(hot, n_values[hot]))

    def transform(self, matrix: Matrix) -> Matrix:
        if not self.sparse and (sp.issparse(matrix) or self.schema.categories):
            n_rows, width = matrix.shape[0], len(self.sources)
            if n_rows * width > max(MAX_DENSE_CELLS, 2 * matrix.size):
                raise ValueError(
                    f"The base learner needs dense input, and {n_rows:,} rows of {width:,} columns are too many "
                    "to make dense. Choose one that takes sparse input, or leave out identifier-like columns."
                )
        if self.schema.categories:
            matrix = self._expand(matrix)
        if not self.sparse:
            return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        return with_small_indices(sp.csr_array(matrix))

    def _expand(self, matrix: Matrix) -> Matrix:
        is_hot = self.schema.n_values > 2
        plain, coded = matrix[:, ~is_hot], self.schema.is_coded[~is_hot]
        if isinstance(plain, np.ndarray):
            plain[(plain == UNSEEN) & coded] = 0.5
        else:
            plain.data[(plain.data == UNSEEN) & coded[plain.indices]] = 0.5
        if not is_hot.any():
            return plain
        codes, sizes = matrix[:, is_hot], self.schema.n_values[is_hot]
        codes = codes if isinstance(codes, np.ndarray) else codes.toarray()
        rows, columns = np.nonzero(codes >= 0)
        places = (np.cumsum(sizes) - sizes)[columns] + codes[rows, columns].astype(np.int64)
        if isinstance(plain, np.ndarray) and not self.sparse:
            out = np.zeros((len(codes), plain.shape[1] + sizes.sum()))
            out[:, : plain.shape[1]], out[rows, plain.shape[1] + places] = plain, 1
            return out
        hot = sp.csr_array((np.ones(len(rows)), (rows, places)), shape=(len(codes), sizes.sum()))
        return sp.hstack([sp.csr_array(plain), hot], format="csr")

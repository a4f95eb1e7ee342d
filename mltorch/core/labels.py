"""The training labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mltorch.columns.label_columns import UNKNOWN, LabelValues
from mltorch.columns.labels import read_compact_labels
from mltorch.columns.parents import with_ancestors
from mltorch.features.containers import Matrix, from_tensor
from mltorch.runtime.checks import make_rng


@dataclass
class Labels:
    """A 0/1 matrix kept by column, so that it is never dense as a whole."""

    matrix: sp.csc_array
    unknown: sp.csc_array | None = None  # the cells whose label is not known; they are 0 in `matrix`
    parents: np.ndarray | None = None  # of a hierarchy: pairs of a child and its parent

    @classmethod
    def read(cls, Y: Any, n_rows: int | None = None) -> "Labels":
        """Validate Y, in any container."""
        return cls.of(read_targets(Y, n_rows))

    @classmethod
    def of(cls, labels: LabelValues) -> "Labels":
        values = labels.expand_unknown_rows().values
        present, unknown = (_by_column(values == value) for value in (1, UNKNOWN))
        return cls(present, unknown if unknown.nnz else None, labels.parents)

    @property
    def n_rows(self) -> int:
        return self.matrix.shape[0]

    @property
    def n_labels(self) -> int:
        return self.matrix.shape[1]

    @cached_property
    def by_row(self) -> sp.csr_array:
        return self.matrix.tocsr()

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.matrix.indptr)

    @cached_property
    def together(self) -> Matrix:
        """The number of rows that have both labels: (labels, labels), sparse for over 2,000 labels."""
        ones = self.matrix.astype(np.float64)
        both = ones.T @ ones
        return both.toarray() if self.n_labels <= 2000 else both

    def rows_with(self, label: int) -> np.ndarray:
        return self.matrix.indices[self.matrix.indptr[label] : self.matrix.indptr[label + 1]]

    def any_of(self, *labels: int) -> np.ndarray:
        """The mask of the rows that have at least one of the labels."""
        mask = np.zeros(self.n_rows, bool)
        for label in labels:
            mask[self.rows_with(label)] = True
        return mask

    def take(self, rows: np.ndarray) -> "Labels":
        unknown = None if self.unknown is None else self._unknown_by_row[rows].tocsc()
        return Labels(self.by_row[rows].tocsc(), unknown if unknown is not None and unknown.nnz else None, self.parents)

    def of_first(self, count: int) -> "Labels":
        """Only so many of the labels."""
        return Labels(self.matrix[:, :count], None if self.unknown is None else self.unknown[:, :count])

    def with_ancestors(self, pairs: np.ndarray) -> "Labels":
        unknown = 0 if self.unknown is None else UNKNOWN * self.unknown.astype(np.int8)
        return Labels.of(with_ancestors(LabelValues(self.matrix.astype(np.int8) + unknown), pairs))

    @cached_property
    def _unknown_by_row(self) -> sp.csr_array:
        return sp.csr_array(self.unknown)

    @property
    def unknown_by_row(self) -> sp.csr_array | None:
        return None if self.unknown is None else self._unknown_by_row

    def with_gaps(self) -> np.ndarray:
        """Dense, with NaN for a label that is unknown."""
        values = self.by_row.toarray()
        return values if self.unknown is None else np.where(self._unknown_by_row.toarray(), np.float32("nan"), values)

    @property
    def strata(self) -> sp.csr_array:
        """What folds should share out evenly: the rows that have each label, and those in which it is unknown."""
        return self.by_row if self.unknown is None else sp.hstack([self.by_row, self._unknown_by_row], "csr")

    def known(self, rows: slice | np.ndarray) -> np.ndarray | None:
        """The mask of these rows' known labels, or None if no label is unknown."""
        return None if self.unknown is None else ~self._unknown_by_row[rows].toarray()

    @cached_property
    def n_known(self) -> np.ndarray:
        """The number of rows in which each label is known."""
        return self.n_rows - (np.zeros(self.n_labels, int) if self.unknown is None else np.diff(self.unknown.indptr))

    @property
    def always_some(self) -> bool:
        """Whether every row has a label, leaving aside those of which nothing is known."""
        has = np.diff(self.by_row.indptr) > 0
        might = has if self.unknown is None else has | (np.diff(self._unknown_by_row.indptr) == self.n_labels)
        return bool(might.all())

    def rows_known(self, label: int) -> np.ndarray:
        """The mask of the rows for which the label is known."""
        return ~Labels(self.unknown).any_of(label) if self.unknown is not None else np.ones(self.n_rows, bool)


def read_targets(Y: Any, n_rows: int | None) -> LabelValues:
    if Y is None:
        raise ValueError("A multi-label classifier requires y to be passed, but the target y is None.")
    labels = read_compact_labels(from_tensor(Y))
    if n_rows not in (None, labels.values.shape[0]):
        raise ValueError(f"X has {n_rows} rows but Y has {labels.values.shape[0]}.")
    if labels.values.shape[1] == 0:
        raise ValueError("Y holds no tags.")
    return labels


def _by_column(mask: Matrix) -> sp.csc_array:
    if sp.issparse(mask):
        return sp.csc_array(mask)
    rows, columns = np.divmod(np.flatnonzero(mask), max(1, mask.shape[1]))  # several times faster than `nonzero`
    return sp.csc_array((np.ones(len(rows), bool), (rows, columns)), shape=mask.shape)


def label_order(order: Any, n_labels: int, random_state: Any) -> np.ndarray:
    """Read an `order` parameter."""
    if order is None:
        return np.arange(n_labels)
    if isinstance(order, str) and order == "random":
        return make_rng(random_state).permutation(n_labels)
    given = np.asarray(order)
    if given.dtype.kind not in "iu" or given.ndim != 1 or not np.array_equal(np.sort(given), np.arange(n_labels)):
        raise ValueError(f"order must be None, 'random' or each of 0 to {n_labels - 1} once, got {order!r}.")
    return given.astype(np.int64)

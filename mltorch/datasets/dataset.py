"""A multi-label dataset, and its summary."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from mltorch.columns.copies import first_equal
from mltorch.columns.frames import as_rows, check_same_order, encoder_of, with_encoder
from mltorch.columns.inputs import as_table, holds_only_0_and_1
from mltorch.columns.kinds import ColumnReader, without_identifiers
from mltorch.columns.label_columns import LabelValues
from mltorch.columns.labels import read_compact_labels
from mltorch.columns.limits import NO_TEXT, DataError
from mltorch.columns.named import names_of, with_names
from mltorch.columns.parents import depths, pairs_of, with_ancestors
from mltorch.columns.row_metadata import RowMetadata, attach_row_metadata, encode_groups, encode_time
from mltorch.columns.table import CATEGORY, NUMBER, VECTOR, Table, texts_of
from mltorch.columns.vectors import vector_of
from mltorch.datasets.baseline import select_micro_f1_labels
from mltorch.output.escaping import shape_in_words


class _LazyLabelMatrix:
    """The descriptor of `Dataset.Y`. It holds compact `LabelValues` until the matrix is first accessed."""

    def __get__(self, dataset: Any, owner: Any = None) -> Any:
        if dataset is None:
            raise AttributeError("Y")  # tells `dataclass` that the field has no default
        if isinstance(labels := vars(dataset)["Y"], LabelValues):
            vars(dataset)["Y"] = with_names(labels.matrix(), labels.names or [], labels.parents)
        return vars(dataset)["Y"]

    def __set__(self, dataset: Any, value: Any) -> None:
        vars(dataset)["Y"] = value


@dataclass(eq=False, repr=False)
class Dataset:
    """Features and labels, ready for `fit(data.X, data.Y)`. It takes whatever `fit` does.

    Attributes
    ----------
    X : DataFrame or CSR matrix of shape (rows, features)
        A DataFrame has numbers as floats, categories as such, times as datetimes and text as strings. Sparse files of
        numbers or 0/1 values give CSR.
    Y : ndarray of shape (rows, labels)
        0 and 1; floats, with NaN, if any label is unknown. Beyond 500 million cells it is a CSR matrix.
    feature_names, label_names : list of str
        By default the columns of frames, the tags, or x0, x1, … and y0, y1, …
    name : str
    weights : ndarray of shape (rows,) or None
        Row weights, such as an ARFF file's. Studies and `train` fit with them.
    groups : ndarray of shape (rows,) or None
        Rows with the same value stay on one side of every split.
    time : ndarray of shape (rows,) or None
        Each row's timestamp or number, by which validation splits are made. A DataFrame or CSR `X` carries `groups` and
        `time` to `fit`.
    files : list of Path
        Where it was read from.
    left_out : dict
        The columns that are neither features nor labels, each with the reason.
    notes : list of str
        What was left out or merged in reading.
    parents : dict
        For labels in a hierarchy, each child's parents by name. Every row gets the ancestors of its labels, and `Y`
        takes the hierarchy along to `fit`.
    """

    X: Any
    Y: Any = _LazyLabelMatrix()
    feature_names: list[str] = field(default_factory=list)
    label_names: list[str] = field(default_factory=list)
    name: str = "data"
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    files: list[Path] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    parents: dict[str, list[str]] = field(default_factory=dict)
    from_tags: bool = False  # whether a label that it does not name is one that no row has
    embedded: dict[str, Any] = field(default_factory=dict)  # a study's embeddings of the texts, by encoder
    time: np.ndarray | None = None

    def __post_init__(self) -> None:
        check_same_order(X=self.X, Y=vars(self)["Y"])
        X = as_rows(self.X)
        labels = self.get_label_values()
        n_rows, n_labels = labels.values.shape
        self.from_tags |= labels.from_tags
        if X.ndim != 2 and (X.ndim != 1 or X.dtype.kind in "biuf"):
            raise ValueError(f"X must be (rows, features), or a list of texts, got shape {tuple(X.shape)}.")
        if X.shape[0] != n_rows:
            raise ValueError(f"X has {X.shape[0]} rows but Y has {n_rows}.")
        own = list(X.columns) if isinstance(X, pd.DataFrame) else names_of(X)
        self.feature_names = _names("feature_names", list(self.feature_names) or own, "x", (*X.shape, 1)[1])
        self.label_names = _names("label_names", list(self.label_names) or labels.names, "y", n_labels)
        self.X = with_names(X.tocsr(), self.feature_names) if sp.issparse(X) else X
        if sp.issparse(X):
            self.X.row_metadata = self.get_row_metadata()
        elif isinstance(X, pd.DataFrame) and (self.groups is not None or self.time is not None):
            self.X = attach_row_metadata(X, self.get_row_metadata())
        for name in {name for link in self.links for name in link}.difference(self.label_names):
            raise ValueError(f"parents names {name!r}, which is not a label.")
        labels = with_ancestors(labels, pairs_of(self.links, self.label_names))
        self.Y = labels._replace(names=self.label_names, dtype=labels.get_matrix_dtype(), from_tags=False)
        self.parents = {}
        for child, parent in () if labels.parents is None else labels.parents.tolist():
            self.parents.setdefault(self.label_names[child], []).append(self.label_names[parent])

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}: {self.shape_in_words()})"

    @property
    def links(self) -> list[tuple[str, str]]:
        """Each child with each of its parents."""
        return [
            (child, each) for child, own in self.parents.items() for each in ([own] if isinstance(own, str) else own)
        ]

    def get_label_values(self) -> LabelValues:
        """Return the labels in compact form, which `fit` also takes, without building the matrix `Y`."""
        return read_compact_labels(vars(self)["Y"])

    def get_row_metadata(self) -> RowMetadata:
        """Return `groups` and `time`, validated and encoded."""
        row_count = self.X.shape[0]
        return RowMetadata(
            None if self.groups is None else encode_groups(self.groups, row_count),
            None if self.time is None else encode_time(self.time, row_count),
        )

    def with_encoder(self, encoder: Any) -> "Dataset":
        """The same data, whose texts any method will embed with this sentence-transformers model, unless it is None."""
        if encoder is not None and not self.settled().arrays:
            raise DataError(f"{self.name}: {NO_TEXT}")
        return self if encoder is None else replace(self, X=with_encoder(self.X, encoder))

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    def shape_in_words(self) -> str:
        return shape_in_words(self.n_rows, len(self.feature_names), len(self.label_names))

    def _table(self) -> Table:
        return replace(as_table(self.X), names=self.feature_names)

    def _read_kinds(self) -> Table:
        """The features with each column's kind decided, identifiers included."""
        return ColumnReader().read(self._table())

    def settled(self) -> Table:
        """The features as an estimator reads them."""
        return without_identifiers(self._read_kinds())[0]

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of each feature column: number, category, time, text, tags, code, vector or identifier."""
        table = self._read_kinds()
        kinds = {name: table.kind(j) or NUMBER for j, name in enumerate(table.names)}
        vectors = {name: vector for name in kinds if (vector := vector_of(name)) and f"{vector}[0]" in kinds}
        return {vectors.get(name, name): VECTOR if name in vectors else kind for name, kind in kinds.items()}

    def describe(self) -> dict[str, Any]:
        """The usual statistics of a multi-label dataset.

        Cardinality is the mean number of labels of a row, and density that over the number of labels. A label's
        imbalance is the commonest label's count over its own; those that never occur are left out of it. Only labels
        that are known to be present are counted. The baseline ignores the features: it gives every row the best
        constant label set.
        """
        labels = self.get_label_values()
        present = sp.csr_array(labels.values == 1, dtype=np.float64)
        counts, unknown_counts = present.sum(axis=0), labels.count_unknown()
        imbalance = counts.max() / counts[counts > 0] if counts.any() else np.array([np.nan])
        pairs = pairs_of(self.links, self.label_names)
        levels = {"levels": int(depths(pairs, len(counts)).max()) + 1} if pairs is not None else {}
        return {
            "rows": self.n_rows,
            "features": len(self.feature_names),
            "nominal_features": self._count_nominal(),
            "labels": len(counts),
            **levels,
            "cardinality": float(counts.sum() / self.n_rows),
            "density": float(counts.sum() / (self.n_rows * len(counts))),
            "label_sets": len(np.unique(first_equal(Table(self.label_names, self.n_rows, present)))),
            "rows_without_labels": int((np.diff(present.indptr) == 0).sum()),
            "unused_labels": int((counts == 0).sum()),
            "unknown_labels": int(unknown_counts.sum()),
            "mean_imbalance": float(imbalance.mean()),
            "max_imbalance": float(imbalance.max()),
            "baseline_micro_f1": select_micro_f1_labels(counts, self.n_rows - unknown_counts)[1],
        }

    def _count_nominal(self) -> int:
        """As `categorical_features="auto"` counts them."""
        table = self._read_kinds()
        is_nominal = holds_only_0_and_1(table.matrix)
        for j, column in table.declared.items():
            is_nominal[j] = column.kind == CATEGORY or (is_nominal[j] and column.kind in (NUMBER, VECTOR))
        return int(is_nominal.sum())

    def checksum(self) -> str:
        """A SHA-256 of the values, their types and the columns' names, wherever they were read from."""
        table = self._table()
        facts = self.feature_names, self.label_names, self.Y.shape, sorted(table.categories.items())
        digest = hashlib.sha256(repr((*facts, self.parents) if self.parents else facts).encode())
        digest.update("\0".join(filter(None, encoder_of(self.X) or ())).encode())
        parts: list[Any] = [self.Y == 1, self.Y != self.Y]
        parts = [np.array(own.nonzero(), np.int64) if sp.issparse(own) else np.packbits(own) for own in parts]
        if sp.issparse(X := table.matrix):
            parts += [X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data]
        elif X is not None:
            parts.append(X.T)
        for j, cells in table.arrays.items():
            cells = texts_of(cells.to_pylist()) if pa.types.is_nested(cells.type) else table.text(j)
            parts.append(pd.util.hash_array(cells.cast(pa.large_string()).to_numpy(zero_copy_only=False)))
        for part in parts:
            digest.update(np.ascontiguousarray(part).data)
        return digest.hexdigest()


def _names(argument: str, given: list[Any] | None, prefix: str, count: int) -> list[str]:
    names = given or [f"{prefix}{j}" for j in range(count)]
    if len(names) != count:
        raise ValueError(f"{argument} must have {count} names, got {len(names)}.")
    return [str(name) for name in names]

"""A training set and its test set as one dataset."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from mltorch.columns.frames import encoder_of, frame_of
from mltorch.columns.inputs import as_table
from mltorch.columns.kinds import ColumnReader
from mltorch.columns.label_columns import UNKNOWN, LabelValues
from mltorch.columns.label_matching import respelled
from mltorch.columns.labels import read_labels
from mltorch.columns.limits import DataError
from mltorch.columns.names import find_columns
from mltorch.columns.table import CATEGORY, Table, is_text
from mltorch.datasets.dataset import Dataset


def join(train: Dataset, test: Dataset) -> Dataset:
    """The test rows after the training rows, with columns matched by name.

    A label that only one side has is 0 on the other, since a column of tags names only those that occur. So is a
    feature of sparse data.
    """
    theirs = respelled(test.label_names, train.label_names)
    if set(theirs).isdisjoint(train.label_names):
        raise DataError(f"The test set {test.name} has none of the labels of {train.name}.")
    places = {name: at for at, name in enumerate(dict.fromkeys(train.label_names + theirs))}
    own, other = (sp.coo_array(read_labels(each.Y).values) for each in (train, test))
    rows, columns = (
        np.append(own.row, train.n_rows + other.row),
        np.append(own.col, np.take([places[name] for name in theirs], other.col)),
    )
    cells, shape = np.append(own.data, other.data), (train.n_rows + test.n_rows, len(places))
    has, unknown = (sp.csr_array((cells == value, (rows, columns)), shape=shape) for value in (1, UNKNOWN))
    Y = LabelValues((has > unknown).astype(np.int8) + UNKNOWN * unknown.astype(np.int8), list(places))
    weights = None
    if train.weights is not None or test.weights is not None:
        weights = np.concatenate(
            [np.ones(data.n_rows) if data.weights is None else data.weights for data in (train, test)]
        )
    X, names = _join_features(train, test)
    return Dataset(
        X, Y, names, name=train.name, weights=weights, files=train.files + test.files, parents=train.parents
    ).with_encoder(encoder_of(train.X))


def _join_features(train: Dataset, test: Dataset) -> tuple[pd.DataFrame | sp.csr_array | np.ndarray, list[str]]:
    if train.X.ndim == 1:
        return np.concatenate([train.X, test.X]), train.feature_names
    own = train.settled()
    table = replace(as_table(test.X), names=test.feature_names, open_ended=sp.issparse(test.X))
    other = read_like(table, own, ColumnReader())
    return frame_of(replace(Table.join([own, other]), declared=own.declared)), own.names


def read_like(table: Table, training: Table, reader: ColumnReader) -> Table:
    """The columns of a settled training table, each of its kind, with new categories after its own."""
    table, found = find_columns(table, training.names)
    if None in found and not table.open_ended:
        raise DataError(f"the test set has no column {training.names[found.index(None)]!r}.")
    table = replace(table.select([-1 if at is None else at for at in found]), names=training.names)
    reader.known = {j: replace(own, words=training.categories.get(j)) for j, own in training.declared.items()}

    def is_worded(j: int) -> bool:
        return j in table.categories or is_text(table.arrays.get(j, pa.nulls(0)).type)

    numbered = {j: table.text(j) for j in training.categories if training.kind(j) == CATEGORY and not is_worded(j)}
    return reader.read(replace(table, arrays=table.arrays | numbered))

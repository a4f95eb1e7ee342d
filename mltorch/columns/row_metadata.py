"""Row groups and timestamps that accompany X, so that `fit(data.X, data.Y)` validates as `load` was told to."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mltorch.columns.limits import warn_of

_ATTRS_KEY = "mltorch row metadata"
_KEY_SAMPLE_SIZE = 1000  # rows that are used to select the key column


class RowMetadata(NamedTuple):
    """What a validation split needs to know about each row, beyond its features."""

    groups: np.ndarray | None = None  # int64 codes of shape (n_rows,)
    time: np.ndarray | None = None  # float64 of shape (n_rows,), in any unit

    def take(self, rows: Any) -> "RowMetadata":
        return RowMetadata(*(None if values is None else values[rows] for values in self))


def encode_groups(groups: Any, row_count: int) -> np.ndarray:
    """Return a code from 0 for each row's group."""
    if groups is None or np.shape(groups) != (row_count,):
        received = None if groups is None else f"shape {np.shape(groups)}"
        raise ValueError(f"groups must give a group for each of the {row_count} rows, got {received}.")
    codes = pd.factorize(np.asarray(groups))[0].astype(np.int64)
    if codes.min() < 0:
        raise ValueError(f"groups has a missing value in row {codes.argmin()}.")
    return codes


def encode_time(time: Any, row_count: int) -> np.ndarray:
    """Return datetimes as seconds since 1970, and numbers as they are."""
    if np.shape(time) != (row_count,):
        raise ValueError(f"time must have shape ({row_count},), got {np.shape(time)}.")
    values = pd.Series(time)
    if pd.api.types.is_datetime64_any_dtype(values):
        values = (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    if not pd.api.types.is_numeric_dtype(values):
        raise ValueError(f"time must hold datetimes or numbers, got dtype {values.dtype}.")
    if values.isna().any():
        raise ValueError(f"time has a missing value in row {values.isna().argmax()}.")
    return values.to_numpy(np.float64)


def attach_row_metadata(frame: pd.DataFrame, metadata: RowMetadata) -> pd.DataFrame:
    """Return a view of `frame` whose `attrs` hold `metadata`, which then follows any selection of its rows.

    The value is one JSON string, because pandas deep-copies `attrs` in every operation and writes them to Parquet.
    """
    view = frame.copy(deep=False)
    view.attrs.pop(_ATTRS_KEY, None)
    if metadata.groups is None and metadata.time is None:
        return view
    sample_hashes = (_hash_column(column) for _, column in view.head(_KEY_SAMPLE_SIZE).items())
    key_index = int(np.argmax([len(pd.unique(hashes)) for hashes in sample_hashes]))
    arrays = {"keys": _hash_column(view.iloc[:, key_index]), "index": _hash_column(view.index), **metadata._asdict()}
    encoded = {name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items() if array is not None}
    view.attrs[_ATTRS_KEY] = json.dumps({"key_column": str(view.columns[key_index]), **encoded})
    return view


def get_row_metadata(X: Any, groups: np.ndarray | None = None) -> RowMetadata:
    """Return the metadata that X carries if it derives from the `X` of a `Dataset`. `groups` replace its own."""
    metadata = _match_rows(X) if isinstance(X, pd.DataFrame) else getattr(X, "row_metadata", None) or RowMetadata()
    if metadata is None and groups is None:
        warn_of(
            [
                "X was loaded with groups= or time=, but its index or values have changed, so its rows cannot be "
                "matched. Pass groups= to fit, or fit on Dataset(X, Y, groups=..., time=...).X."
            ]
        )
    metadata = metadata or RowMetadata()
    return metadata if groups is None else metadata._replace(groups=groups)


def _match_rows(X: pd.DataFrame) -> RowMetadata | None:
    """Return the metadata in `X.attrs`, or None if its rows cannot be matched.

    Rows are matched by index label, and verified by the column with the most distinct values. If the index was reset,
    they are matched by that column alone.
    """
    if _ATTRS_KEY not in X.attrs:
        return RowMetadata()
    stored = json.loads(X.attrs[_ATTRS_KEY])

    def decode(name: str, dtype: Any) -> Any:
        return np.frombuffer(base64.b64decode(stored[name]), dtype) if name in stored else None

    stored_keys, stored_index = decode("keys", np.uint64), decode("index", np.uint64)
    for _, column in X.loc[:, X.columns.astype(str) == stored["key_column"]].items():
        keys = _hash_column(column)
        for known, requested in ((stored_index, _hash_column(X.index)), (stored_keys, keys)):
            if (lookup := pd.Index(known)).is_unique:
                rows = lookup.get_indexer(requested)
                if rows.min(initial=0) >= 0 and np.array_equal(stored_keys[rows], keys):
                    return RowMetadata(decode("groups", np.int64), decode("time", np.float64)).take(rows)
    return None


def _hash_column(column: pd.Series | pd.Index) -> np.ndarray:
    values = column.astype(str) if column.dtype == object else column  # lists are not hashable
    return pd.util.hash_pandas_object(values, index=False, categorize=False).to_numpy()

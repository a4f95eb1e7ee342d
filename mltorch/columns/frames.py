"""The adapter between tables and the frames of pandas, polars, Arrow and whatever else narwhals knows."""

import datetime as dt
import json
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from mltorch.columns.encoder_spec import EncoderSpec, make_encoder_spec
from mltorch.columns.identifiers import counting_columns
from mltorch.columns.table import (
    CATEGORY,
    DERIVED_ONLY_KINDS,
    IDENTIFIER,
    NUMBER,
    TEXT,
    TIME,
    ZERO_ONE,
    Cells,
    Column,
    Table,
    is_list,
    is_text,
    numbered,
    texts_of,
)
from mltorch.columns.times import as_datetimes, seconds_of
from mltorch.columns.zones import restore_utc_offsets, serialize_utc_offsets

_SETTLED = "mltorch"  # the key in `DataFrame.attrs` of what was settled about the columns, and their types do not show
_VALUES = str, bytes, Real, Decimal, np.bool_, dt.date, dt.time, dt.timedelta, list, tuple, set, frozenset, np.ndarray
_ENCODER = "mltorch encoder"
_UTC_OFFSETS = "mltorch utc offsets"  # by column name, since the datetimes themselves are in UTC
LOADED = "mltorch loaded"  # likewise: `load` has seen to it that no column restates the labels, or was told to keep it


def as_frame(data: Any) -> pd.DataFrame | pa.Table | None:
    """A pandas frame as it is, another library's as an Arrow table, and None for what is no frame."""
    if isinstance(data, pd.DataFrame | pa.Table):
        return data
    if isinstance(data, pa.RecordBatch):
        return pa.table(data)
    if isinstance(data, np.ndarray):
        return pd.DataFrame(data) if data.dtype.names else None
    frame = nw.from_native(data, pass_through=True)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    return frame.to_arrow() if isinstance(frame, nw.DataFrame) else None


def as_column(data: Any) -> Cells | None:
    """A series or Arrow array of any library as Arrow cells, and None for anything else."""
    if isinstance(data, pd.Series):
        return _pandas_cells(data)
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return _usual_type(data)
    series = nw.from_native(data, series_only=True, pass_through=True)
    return _usual_type(series.to_arrow()) if isinstance(series, nw.Series) else None


def as_rows(X: Any) -> Any:
    """X as something with a shape, whose rows can be taken: a pandas frame or series, an array or a sparse matrix."""
    if isinstance(X, pd.DataFrame | pd.Series) or sp.issparse(X) or np.ma.isMaskedArray(X):
        return X
    if (frame := as_frame(X)) is not None:
        return frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()
    is_texts = isinstance(X, list | tuple) and any(isinstance(each, str) for each in X[:1])
    array = np.array(X, object) if is_texts else np.asarray(X)
    return np.asarray(X, dtype=object) if array.dtype.kind in "US" else array  # keeps a list's numbers


def table_of(frame: pd.DataFrame | pa.Table) -> Table:
    return _from_pandas(frame) if isinstance(frame, pd.DataFrame) else from_arrow(frame, frame.schema)


def from_arrow(rows: pa.Table, schema: pa.Schema, **facts: Any) -> Table:
    """`schema` has the types as they were declared, and tells which columns pandas made of its index."""
    declared = {field.name: Column(CATEGORY) for field in schema if pa.types.is_dictionary(field.type)}
    pandas_metadata = schema.pandas_metadata or {}
    for column in pandas_metadata.get("columns", ()):  # Parquet stores these pandas types as plain integers.
        name, dtype = column.get("field_name"), str(column.get("numpy_type"))
        if column.get("pandas_type") == "categorical":
            declared[name] = Column(CATEGORY)
        elif dtype.startswith(("period[", "interval[")) and (j := rows.schema.get_field_index(name)) >= 0:
            rows = rows.set_column(j, name, _convert_pandas_extension(rows[j], dtype))
    stored = pandas_metadata.get("index_columns", ())
    declared |= {name: Column(IDENTIFIER) for name in stored if isinstance(name, str)}
    while any(pa.types.is_struct(field.type) and field.type.num_fields for field in rows.schema):
        rows = rows.flatten()
    names = ["" if name.startswith("__index_level_") else name for name in rows.column_names]
    kinds = {j: declared[name] for j, name in enumerate(rows.column_names) if name in declared}
    return Table.of_arrays(numbered(names), map(_usual_type, rows.columns), declared=kinds, **facts)


def _usual_type(cells: Cells) -> Cells:
    """Without the newer layouts and half floats, which few of Arrow's functions take."""
    kind = cells.type
    if (supported_type := _replace_string_views(kind)) != kind:
        return _usual_type(cells.cast(supported_type))
    if pa.types.is_dictionary(kind) and not is_text(kind):
        return _usual_type(cells.cast(kind.value_type))
    if isinstance(kind, pa.UuidType) or kind == pa.binary(16):
        values = cells.cast(pa.binary(16)).to_pylist()
        return texts_of(None if value is None else UUID(bytes=value) for value in values)
    if isinstance(kind, pa.BaseExtensionType):
        return _usual_type(cells.cast(kind.storage_type))
    return cells.cast(pa.float32()) if pa.types.is_float16(kind) else cells


def _replace_string_views(dtype: pa.DataType) -> pa.DataType:
    """Return `dtype` with large strings for string views, which polars also exports within dictionaries and lists."""
    if pa.types.is_string_view(dtype):
        return pa.large_string()
    is_dictionary = pa.types.is_dictionary(dtype)
    if (is_dictionary or is_list(dtype)) and (
        value_type := _replace_string_views(dtype.value_type)
    ) != dtype.value_type:
        return pa.dictionary(pa.int32(), value_type) if is_dictionary else pa.large_list(value_type)
    return dtype


def _convert_pandas_extension(cells: Cells, dtype: str) -> Cells:
    """Return an Arrow column of pandas periods or intervals as the same column of a pandas frame is read."""
    storage = cells.cast(getattr(cells.type, "storage_type", cells.type))
    if not (pa.types.is_int64(storage.type) or pa.types.is_struct(storage.type)):  # The metadata is out of date.
        return cells
    return _pandas_cells(pd.Series(pd.api.types.pandas_dtype(dtype).__from_arrow__(storage)))


def _from_pandas(frame: pd.DataFrame) -> Table:
    labels = frame.columns.tolist()
    positional = labels == list(range(len(labels)))
    names = [f"x{j}" for j in labels] if positional else numbered(list(map(str, labels)))
    table = Table(names, len(frame), positional=positional)
    plain = np.array([isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes], bool)
    if plain.all():
        table.matrix = frame.to_numpy(np.float64)
    elif all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes):
        table.matrix = sp.csr_array(frame.sparse.to_coo(), dtype=np.float64)
    else:
        table.matrix = np.zeros(frame.shape, order="F")
        if plain.any():
            table.matrix[:, plain] = frame.loc[:, plain].to_numpy(np.float64)
        others = frame.loc[:, ~plain] if plain.any() else frame
        codes, texts = {}, {}  # the latter by type, which many columns may share
        for j, (_, column) in zip(np.flatnonzero(~plain).tolist(), others.items(), strict=True):
            if isinstance(values := column.array, pd.Categorical):
                if id(values.dtype) not in texts:
                    texts[id(values.dtype)] = [category_text(value) for value in values.categories.tolist()]
                table.categories[j], codes[j] = texts[id(values.dtype)], values.codes
            else:
                table.arrays[j] = _pandas_cells(column)
        if codes:
            block = np.stack(list(codes.values()))
            table.matrix.T[list(codes)] = np.where(block < 0, np.nan, block) if block.min(initial=0) < 0 else block
    if settled := frame.attrs.get(_SETTLED):
        table.declared = _still_fitting(table, {name: Column(*fields) for name, fields in json.loads(settled).items()})
    offsets_by_name = json.loads(frame.attrs.get(_UTC_OFFSETS, "{}"))
    for j, cells in table.arrays.items():
        if names[j] in offsets_by_name and pa.types.is_timestamp(cells.type):
            table.utc_offsets[j] = restore_utc_offsets(offsets_by_name[names[j]], seconds_of(cells), frame.index)
    return table


def _still_fitting(table: Table, settled: dict[str, Column]) -> dict[int, Column]:
    """What `frame_of` noted, for the columns that the user has not changed in type since."""

    def fits(j: int, kind: str) -> bool:
        if kind == IDENTIFIER:
            return j not in table.categories
        if j not in table.arrays:
            return kind == NUMBER and j not in table.categories
        return kind in ((TIME,) if pa.types.is_temporal(table.arrays[j].type) else (TEXT, *DERIVED_ONLY_KINDS))

    return {j: settled[name] for j, name in enumerate(table.names) if name in settled and fits(j, settled[name].kind)}


def category_text(value: Any) -> str:
    """Categories are matched by their text, in which 1, 1.0 and True are the same."""
    if isinstance(value, str):
        return value
    if isinstance(value, (float, int, Real, np.bool_)) and float(value).is_integer():
        return str(int(value))  # type: ignore[arg-type]
    return str(value)


def _pandas_cells(column: pd.Series) -> Cells:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    elif isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    elif isinstance(column.dtype, pd.IntervalDtype):
        column = column.astype("string")
    if column.dtype == object or column.dtype.kind == "c":
        return cells_of(column.to_numpy(object, na_value=None))
    return _usual_type(pa.array(column, from_pandas=True))


def cells_of(values: Sequence[Any] | np.ndarray) -> pa.Array:
    """A column of Python values, of which None and NaN are missing. One of mixed types becomes text."""
    types = set(map(type, values)) - {type(None)}
    if UUID in types:
        return texts_of(values)
    if not all(issubclass(each, _VALUES) for each in types):  # refused only if the column is used
        return pa.nulls(len(values), pa.struct([]))
    is_number = [issubclass(each, Real) and each is not bool for each in types]
    is_sequence = [issubclass(each, list | tuple | set | np.ndarray) for each in types]
    if len(types) == 1 or all(is_number) or all(is_sequence):
        try:
            return _usual_type(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError):
            pass  # lists of mixed types, or a whole number beyond 64 bits
    return texts_of(values)


def frame_of(table: Table) -> pd.DataFrame | sp.csr_array:
    """A settled table as a frame in which each column has its kind's type, or as a matrix if it is sparse.

    Reading the frame again gives the same kinds, also for some of its rows.
    """
    if sp.issparse(table.matrix):
        if not table.arrays and all(own == ZERO_ONE for own in table.categories.values()):
            return table.matrix
        matrix = table.numbers(range(len(table.names)))
    else:
        matrix = table.matrix
    typed: dict[int, Any] = {j: cells.to_pandas() for j, cells in table.arrays.items()}
    typed |= {j: as_datetimes(matrix[:, j]) for j, column in table.declared.items() if column.kind == TIME}
    types: dict[tuple[str, ...], pd.CategoricalDtype] = {}  # slow to make, and so shared
    for j, words in table.categories.items():
        if table.kind(j) in DERIVED_ONLY_KINDS:
            typed[j] = table.text(j).cast(pa.large_string()).to_pandas()
            continue
        if (key := tuple(words)) not in types:
            types[key] = pd.CategoricalDtype(pd.Index(key, dtype=object))
        codes = np.fmax(matrix[:, j], -1).astype(np.int32)  # NaN gives way
        typed[j] = pd.Categorical.from_codes(codes, dtype=types[key], validate=False)
    if typed:  # copying joins the number columns into one block, without which a wide frame is slow to use
        frame = pd.DataFrame(
            {name: typed.get(j, matrix[:, j]) for j, name in enumerate(table.names)}, copy=len(table.names) > 50
        )
    else:
        frame = pd.DataFrame(matrix, columns=table.names, copy=False)
    settled = {j: Column(NUMBER) for j in counting_columns(matrix).tolist() if j not in typed}
    settled |= {
        j: declared
        for j, declared in table.declared.items()
        if declared.kind in (TEXT, *DERIVED_ONLY_KINDS) or declared.style or declared.unit
    }
    if settled:  # as text, which pandas copies quickly with every operation
        frame.attrs[_SETTLED] = json.dumps({table.names[j]: [c.kind, c.style, c.unit] for j, c in settled.items()})
    if offsets := {j: offsets for j, offsets in table.utc_offsets.items() if offsets[~np.isnan(matrix[:, j])].any()}:
        frame.attrs[_UTC_OFFSETS] = json.dumps(
            {table.names[j]: serialize_utc_offsets(matrix[:, j], offsets[j]) for j in offsets}
        )
    return frame


def with_identifiers_noted(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A view in which these columns stay identifiers, also in a choice of rows that does not show it."""
    settled = json.loads(frame.attrs.get(_SETTLED, "{}")) | {name: [IDENTIFIER] for name in names}
    noted = frame.copy(deep=False)
    noted.attrs = frame.attrs | {_SETTLED: json.dumps(settled)}
    return noted


def check_same_order(**arguments: Any) -> None:
    """Rows are paired by position, so pandas objects with one index in different orders are a mistake."""
    indexed = [(name, data.index) for name, data in arguments.items() if isinstance(data, pd.DataFrame | pd.Series)]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if len(index) != len(first) or index.equals(first):
            continue
        # An index that merely counts may share most of its numbers with another by chance.
        counts = isinstance(index, pd.RangeIndex) or isinstance(first, pd.RangeIndex)
        if min(index.isin(first).mean(), first.isin(index).mean()) >= (1 if counts else 0.95):
            raise ValueError(
                f"{first_name} and {name} have the same index in different orders, and rows are paired by position. "
                f"Align them, as in {name}.loc[{first_name}.index], or reset both indexes."
            )


def with_encoder(X: Any, encoder: Any) -> Any:
    """A frame that tells `fit` to embed its texts."""
    frame = X.copy(deep=False) if isinstance(X, pd.DataFrame) else pd.DataFrame({"text": X})
    frame.attrs = frame.attrs | {_ENCODER: make_encoder_spec(encoder)}
    return frame


def encoder_of(X: Any) -> EncoderSpec | None:
    return make_encoder_spec(X.attrs.get(_ENCODER)) if isinstance(X, pd.DataFrame) else None

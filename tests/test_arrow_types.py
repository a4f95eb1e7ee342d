"""Parquet encodings and Arrow types, which must give the values of the frame that they came from."""

import uuid
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mltorch.datasets import DataError, load
from mltorch.datasets.formats import parquet

pytestmark = pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_strings_are_read(tmp_path, encoding):
    columns = {"colour": ["red", "rose", None] * 900, "shape": ["round"] * 2700, "tags": [["a"], ["a", "b"], []] * 900}
    encodings = {"colour": encoding, "tags.list.element": encoding}
    path = tmp_path / "delta.parquet"
    pq.write_table(pa.table(columns), path, use_dictionary=["shape"], column_encoding=encodings, row_group_size=2000)
    data = load(path, tags="tags")
    assert pa.table(data.X).to_pydict() == {"colour": columns["colour"], "shape": columns["shape"]}
    assert data.Y.tolist() == [[1, 0], [1, 1], [0, 0]] * 900


def test_shared_prefixes_cannot_expand_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "FREE_BINARY_BYTES", 1 << 20)
    table, path = pa.table({"note": ["x" * 5000] * 3000, "y": [1] * 3000}), tmp_path / "delta.parquet"
    options = {"use_dictionary": ["y"], "column_encoding": {"note": "DELTA_BYTE_ARRAY"}, "write_statistics": False}
    pq.write_table(table, path, **options)
    with pytest.raises(DataError, match="unpacks to more than"):
        load(path, labels="y")


def test_int96_timestamps_do_not_overflow(tmp_path):
    times = [datetime(9999, 12, 31), datetime(1500, 1, 1), datetime(2024, 3, 25, 14, 30)]
    path = tmp_path / "spark.parquet"
    pq.write_table(pa.table({"until": times, "y": [0, 1, 1]}), path, use_deprecated_int96_timestamps=True)
    assert load(path, labels="y").X["until"].tolist() == times


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (pd.Categorical([30, 10, None, 20]), "category"),
        (pd.Categorical([0.5, 1.5, None, 0.5]), "category"),
        (pd.PeriodIndex(["2024-03", "1999-12", None, "2024-01"], freq="M"), "time"),
        (pd.period_range("2024-01-01", periods=4, freq="D"), "time"),
        (pd.period_range("2024Q1", periods=4, freq="Q-MAR"), "time"),
        (pd.interval_range(0, 4), "category"),
    ],
)
def test_pandas_types_are_read_from_parquet_and_arrow_as_from_the_frame(tmp_path, column, kind):
    frame = pd.DataFrame({"c": column, "y": [0, 1, 1, 0]})
    frame.to_parquet(path := tmp_path / "frame.parquet")
    for source in (path, pa.table(frame)):
        data = load(source, labels="y")
        assert data.kinds == {"c": kind}
        pd.testing.assert_frame_equal(data.X, load(frame, labels="y").X)


def test_an_arrow_table_of_polars_categoricals_is_read():
    frame = pl.DataFrame(
        {"code": ["01", "1", None], "size": ["S", "L", "S"], "tags": [["a"], ["a", "b"], []]},
        {"code": pl.Categorical, "size": pl.Enum(["S", "L"]), "tags": pl.List(pl.Categorical)},
    )
    data = load(pa.table(frame), tags="tags")
    assert pa.table(data.X).to_pydict() == {"code": ["01", "1", None], "size": ["S", "L", "S"]}
    assert data.Y.tolist() == [[1, 0], [1, 1], [0, 0]]


def test_a_uuid_is_its_canonical_text(tmp_path):
    rng = np.random.default_rng(0)
    keys = [uuid.UUID(bytes=rng.bytes(16)) for _ in range(30)]
    columns = {"record": keys, "tenant": keys[:3] * 10}
    arrays = {name: pa.array([key.bytes for key in values], pa.uuid()) for name, values in columns.items()}
    pq.write_table(table := pa.table(arrays | {"y": [0, 1] * 15}), path := tmp_path / "keys.parquet")
    for source in (path, table, pd.DataFrame(columns).assign(y=1)):
        data = load(source, labels="y")
        assert data.left_out == {"record": "identifier"} and data.X["tenant"].tolist() == list(map(str, keys[:3])) * 10

"""JSON Lines, Excel and fastText, and one table in every format and frame library."""

import io
import json
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from mltorch import BinaryRelevance, predict_file
from mltorch.datasets import DataError, load, save_arff
from mltorch.datasets.formats import streams
from tests.helpers import make, numeric_data, saved

COLUMNS = {
    "float": lambda rng, n: rng.normal(size=n).round(6),
    "count": lambda rng, n: rng.integers(0, 9, n),
    "flag": lambda rng, n: rng.random(n) < 0.5,
    "digits": lambda rng, n: rng.integers(0, 500, n).astype(str),
    "unit": lambda rng, n: [f"{value} kg" for value in rng.integers(1, 20, n)],
    "word": lambda rng, n: rng.choice(["NA", "EU", "dark, blue", "é", 'a "b"'], n),
    "time": lambda rng, n: pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 10**6, n), "min"),
    "text": lambda rng, n: [" ".join(rng.choice(list("abcdefghij"), 6)) for _ in range(n)],
    "vector": lambda rng, n: rng.random((n, 3)).round(5).tolist(),
    "sku": lambda rng, n: np.arange(n) + 100,
}


@pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")
@settings(max_examples=25)
@given(st.lists(st.sampled_from(list(COLUMNS)), max_size=6, unique=True), st.integers(0, 10**6), st.booleans())
def test_a_table_gives_the_same_model_from_every_format_and_frame_library(tmp_path_factory, kinds, seed, has_gaps):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("table")
    X = pd.DataFrame({kind: COLUMNS[kind](rng, 40) for kind in kinds} | {"x": rng.random(40).round(6)})
    if has_gaps:
        X = X.mask((rng.random(X.shape) < 0.1) & ~X.columns.isin(["sku", "x"]))
    tags = [[tag for tag in ("elm", "red oak", "pine, old") if rng.random() < 0.5] for _ in range(40)]
    frame = X.assign(tags=tags)

    def fitted(X, Y):
        return make("forest:n_estimators=3").fit(X, Y)

    model, typed = fitted(X, tags), pa.Table.from_pandas(frame, preserve_index=False)
    expected = model.predict_proba(X)
    frames = [frame, frame.convert_dtypes(), typed, typed.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(typed)]
    files = [saved(folder, frame, format) for format in ("csv", "tsv", "parquet", "jsonl", "xlsx")]
    save_arff(load(frame, tags="tags"), folder / "a.arff")
    for source in [*frames, frames[-1].lazy(), *files, folder / "a.arff"]:
        data = load(source, **{} if str(source).endswith(".arff") else {"tags": "tags"})
        assert data.label_names == model.label_names_
        assert_array_equal(fitted(data.X, data.Y).predict_proba(data.X), expected)
    for own in (typed.drop_columns("tags"), pl.from_arrow(typed).drop("tags")):
        assert_array_equal(fitted(own, tags).predict_proba(X), expected)
    for own in frames:
        assert_array_equal(model.predict_proba(own), expected)
    for path in files:
        predict_file(model, path, folder / "out.parquet", scores=True)
        assert_array_equal(pd.read_parquet(folder / "out.parquet"), expected)


@pytest.mark.parametrize("block", [10, 1 << 20])
def test_json_lines_with_missing_nested_and_mixed_values(tmp_path, monkeypatch, block):
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", block)
    rows = [
        {"n": 1, "tags": [], "size": {"w": 2}},
        {"tags": ["2024-01-01"], "n": 2.5, "k": "u"},
        {"n": "?", "k": "v", "tags": ["a"]},
    ]
    (path := tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    data = load(path, tags="tags")
    assert_array_equal(data.X[["n", "size.w"]], [[1, 2], [2.5, np.nan], [np.nan, np.nan]])
    assert data.X["k"].cat.codes.tolist() == [-1, 0, 1]
    assert (data.label_names, data.Y.tolist()) == (["2024-01-01", "a"], [[0, 0], [1, 0], [0, 1]])
    for text, message in (
        ('{"n": 1}\n\n{"n": ', "line 3 is not JSON Lines"),
        ('[{"n": 1}]', "it is no object"),
        ('{"n":' * 10**5, "too deeply"),
    ):
        path.write_text(text)
        with pytest.raises(DataError, match=message):
            load(path, tags="tags")


def test_what_predict_writes_is_read_again(tmp_path):
    X, Y = numeric_data()
    frame = pd.DataFrame(X).add_prefix("x")
    model = BinaryRelevance().fit(frame, Y)
    for suffix in ("jsonl", "parquet", "csv"):
        predict_file(model, saved(tmp_path, frame), tmp_path / f"out.{suffix}", id_column="x0")
        assert_array_equal(load(tmp_path / f"out.{suffix}", tags="labels").Y, model.predict(frame))


def workbook(tmp_path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def test_a_workbook_as_people_keep_it(tmp_path, monkeypatch):
    rows = [
        ["Stock"],
        [],
        [None, "price ", "code", "tags"],
        [None, 1.5, 7, "a;b"],
        [],
        [None, "n/a", "K", "b"],
        [None, "2", "L", None],
    ]
    data = load(workbook(tmp_path, Data=rows), tags="tags")
    assert_array_equal(data.X["price"], [1.5, np.nan, 2])
    assert (data.X["code"].tolist(), data.Y.tolist()) == (["7", "K", "L"], [[1, 1], [0, 1], [0, 0]])
    with pytest.raises(DataError, match="row 8: 'many', in the number column 'price'"):
        load(workbook(tmp_path, Data=[*rows, [None, "many", "K", "a"]]), tags="tags")
    assert load(workbook(tmp_path, Notes=[["about"]], Data=rows), tags="tags").checksum() == data.checksum()
    with pytest.raises(DataError, match="formulas that were never calculated"):
        load(workbook(tmp_path, Data=[*rows, [None, "=B4*2", "K", "a"]]), tags="tags")
    path = workbook(tmp_path, Notes=rows[:4], Data=rows)
    with pytest.raises(DataError, match=r"'Notes', 'Data'.*--sheet"):
        load(path, tags="tags")
    assert load(path, tags="tags", sheet="data").checksum() == data.checksum()
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ImportError, match=r'pip install ".\[excel\]"'):
        load(path, tags="tags")


def test_fasttext_lines(tmp_path):
    lines = "__label__sauce __label__cheese How much starch?\n\nmelting\t__label__cheese  slowly \nno label here\n"
    (path := tmp_path / "cooking.train").write_text(lines * 4)
    data = load(path, merge_rows=False)
    assert data.X["text"][:3].tolist() == ["How much starch?", "melting slowly", "no label here"]
    assert (data.label_names, data.Y[:3].tolist(), data.kinds) == (
        ["cheese", "sauce"],
        [[1, 1], [1, 0], [0, 0]],
        {"text": "text"},
    )
    (tmp_path / "new.txt").write_text("how much STARCH\n\nmelting, slowly\n")
    predict_file(BinaryRelevance().fit(data.X, data.Y), tmp_path / "new.txt", out := io.StringIO(), format="fasttext")
    assert out.getvalue().splitlines() == ["labels", '"cheese;sauce"', '""', "cheese"]


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_features_do_not_shift_between_fit_and_predict_file(tmp_path, zero_based):
    X, Y = numeric_data()
    new = X * [0, 1, 1, 1, 1, 0]
    for name, rows in (("train.svm", X), ("new.svm", new)):
        dump_svmlight_file(sp.csr_matrix(rows), Y, str(tmp_path / name), multilabel=True, zero_based=zero_based)
    data = load(tmp_path / "train.svm")
    named, unnamed = BinaryRelevance().fit(data.X[:100], data.Y[:100]), BinaryRelevance().fit(X[:100], Y[:100])
    for model, name, rows in ((named, "train.svm", X), (named, "new.svm", new), (unnamed, "train.svm", X)):
        predict_file(model, tmp_path / name, out := io.StringIO(), scores=True)
        assert pd.read_csv(io.StringIO(out.getvalue())).to_numpy() == pytest.approx(model.predict_proba(rows))
    assert_array_equal(named.predict(load(tmp_path / "new.svm").X), named.predict(new))
    with pytest.raises(DataError, match="count from 0 or from 1"):
        predict_file(unnamed, tmp_path / "new.svm", io.StringIO())


def test_a_model_names_its_labels_as_the_file_does(tmp_path):
    (tmp_path / "a.svm").write_text("1 1:1\n1 1:1\n2 2:1\n2 2:1\n")
    data = load(tmp_path / "a.svm")
    predict_file(BinaryRelevance().fit(data.X, data.Y), tmp_path / "a.svm", out := io.StringIO())
    assert out.getvalue().split() == ["labels", "y1", "y1", "y2", "y2"]

"""CSV and the other formats."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from mltorch.datasets import DataError, Dataset, load, make_mediamill_shaped, save_arff
from mltorch.datasets.formats import streams
from mltorch.datasets.formats.delimited import read_delimited
from mltorch.datasets.formats.options import FileOptions
from tests.helpers import make, numeric_data

ROWS = [
    ["price", "kind", "new", "tag_a", "tag_b"],
    ["1234.5", "dark blue", "1", "1", "0"],
    ["", "red", "0", "0", "1"],
    ["-0.25", "", "1", "1", "1"],
]


def table(rows=ROWS, separator=",", **replacements):
    return "".join(separator.join(replacements.get(cell, cell) for cell in row) + "\n" for row in rows)


CLEAN = table()


def read(tmp_path, text, name="toy.csv", **options):
    (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(path, **({} if "tags" in options or name.endswith("svm") else {"labels": "tag_*"}) | options)


def test_reads_the_values(tmp_path):
    data = read(tmp_path, CLEAN)
    assert_array_equal(data.X[["price", "new"]], [[1234.5, 1], [np.nan, 0], [-0.25, 1]])
    assert data.X["kind"].cat.codes.tolist() == [0, 1, -1]
    assert (data.Y.tolist(), data.label_names) == ([[1, 0], [0, 1], [1, 1]], ["tag_a", "tag_b"])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        table(separator="\t"),
        table(separator="|"),
        table(separator=";").replace(".", ","),
        table(separator=";", **{"1234.5": "1.234,5", "-0.25": "−0,25"}),
        table(**{"1234.5": '"1,234.5"'}),
        "sep=;\n" + table(separator=";"),
        "Stock list, spring\n\n" + CLEAN,
        "Stock list,,,,\nExported,2024,,,\n,,,,\n" + CLEAN,
        CLEAN.replace("\n", "\n\n ,,,,\n  \n"),
        CLEAN.replace("\n", ",,\n"),
        table(separator=" , "),
        table(separator=", ", **{"dark blue": '"dark blue"'}),
        table([[f'"{cell}"' for cell in row] for row in ROWS]),
        table(**{"1": "Yes", "0": "NO", "": "N/A"}),
        table(**{"1": "TRUE", "0": "false", "": "?"}),
        table(**{"1": "1.0", "0": "0.0"}),
        table([[str(i - 1) if i else "", *row] for i, row in enumerate(ROWS)]),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).checksum() == read(tmp_path, CLEAN).checksum()


@pytest.mark.parametrize("labels", [["tag_a", "tag_b"], "tag_b, TAG_A", "tag_?", "last:2", -2])
def test_ways_to_name_the_labels(tmp_path, labels):
    data = read(tmp_path, CLEAN, labels=labels, ignore="ne*", nominal=["price"])
    assert (data.feature_names, data.label_names) == (["price", "kind"], ["tag_a", "tag_b"])
    assert list(data.X["price"].cat.categories) == ["-0.25", "1234.5"]


@pytest.mark.parametrize(
    "cells",
    [["a;b c", "", "b c"], ['"a, b c"', " ", "b c"], ["a|b c|a", "", "b c"], ["\"['a', 'b c']\"", "[]", "['b c']"]],
)
def test_one_column_of_tags(tmp_path, cells):
    data = read(tmp_path, table([["x", "tags"], *zip("123", cells, strict=True), ["4", "a"]]), tags="Tags")
    assert (data.label_names, data.Y.tolist()) == (["a", "b c"], [[1, 1], [0, 0], [0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("\n" + table(**{"-0.25": "n0ne"}), {}, "line 5: 'n0ne', in the number column 'price'.*nominal="),
        (table(**{"1234.5": "5%", "-0.25": "0.07"}), {}, "in the number column.*5% may equal 5 or 0.05"),
        (table(**{"-0.25": "inf"}), {}, "line 4: 'inf'"),
        (table(separator=";", **{"1234.5": "1,234", "-0.25": "2,500"}), {}, "line 2: in '1,234'.*decimal="),
        (CLEAN + '2,"two\nlines",1,1,0\n,,,,\n3,red,1,2,0\n', {}, "line 8: the label 'tag_a' must be 0/1"),
        (CLEAN + "3,red,1,maybe,0\n", {}, "line 5: the label 'tag_a' must be 0/1, .* got 'maybe'"),
        (CLEAN + "3,red", {}, "line 5 has 2 cells"),
        (CLEAN + '3,red,1,1,"0\n4,red,1,1,0\n', {}, "line 5: a quote is not closed"),
        (table(ROWS[1:]), {}, "line 1 holds numbers.*header_line="),
        (table(kind="tag_a"), {"labels": "tag_a"}, "two columns are named 'tag_a'"),
        (table(kind=""), {}, "column 2 holds values but has no name"),
        (CLEAN, {"labels": "tag_c"}, "no such column. Did you mean"),
        (CLEAN, {"labels": None}, "does not say which columns are the labels"),
        (table(red="rosé").encode("cp1252"), {}, "not utf-8 text.*encoding="),
        (CLEAN.encode("utf-16-le"), {}, "not utf-8 text"),
        ("x,tags\n1,a;b\n2,a|b\n", {"tags": "tags"}, "tag_separator="),
        ("k,x,tags\n" + "u,1.5,a\n" * 6 + "Total,9,\n", {"tags": "tags"}, "line 8 holds the totals"),
        ("x;tag_a\n999;0\n2.500;1\n", {}, "line 3: in '2.500'.*decimal="),
        ("x;tag_a\n12,50 €;1\n13 €;1\n7 $;0\n", {}, "line 4: '7 .'.*the unit '€'"),
        ("", {}, "the file is empty"),
        (table(ROWS[:1]), {}, "no rows"),
    ],
)
def test_a_doubtful_file_names_the_cause_and_the_option(tmp_path, text, options, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, text, **options)


def test_options_settle_a_doubtful_file(tmp_path):
    thousands = table(separator=";", **{"1234.5": "1,234", "-0.25": "2,500"})
    assert [read(tmp_path, thousands, decimal=mark).X["price"][0] for mark in ",."] == [1.234, 1234]
    assert read(tmp_path, "a;b;tag_a\n0,5;1.200;1\n").X.to_numpy().tolist() == [[0.5, 1200]]
    assert read(tmp_path, table(ROWS[1:]), header_line=0, labels="last:2").Y.tolist() == [[1, 0], [0, 1], [1, 1]]
    assert read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16").checksum() == read(tmp_path, CLEAN).checksum()


def test_categories_differ_by_case_only_if_they_are_short_codes(tmp_path):
    data = read(tmp_path, "colour,grade,tag_a\nRED,a,1\nblue,A,1\nRed,a,0\nRed,a,0\n")
    assert data.X.to_dict("list") == {"colour": ["Red", "blue", "Red", "Red"], "grade": ["a", "A", "a", "a"]}


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.floats(allow_infinity=False), st.text('ab,;"\n\t ', max_size=5)), min_size=1, max_size=30),
    st.sampled_from(",;\t"),
)
def test_what_pandas_writes_reads_back_in_any_blocks(tmp_path_factory, rows, separator):
    frame = pd.DataFrame({"x": [x for x, _ in rows], "text": [f"<{text}>" for _, text in rows], "tag_a": 1})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_CHARACTERS", 40)
        data = read(
            tmp_path_factory.mktemp("csv"),
            frame.to_csv(sep=separator, index=False),
            nominal="text",
            separator=separator,
        )
    assert_array_equal(data.X["x"], frame["x"])
    assert data.X["text"].tolist() == frame["text"].tolist()


@pytest.mark.parametrize("block", [25, 200, 1 << 20])
@pytest.mark.parametrize("untidy", [0, 0.2])
def test_every_row_knows_its_line_and_asking_does_not_read_the_file_for_each(tmp_path, monkeypatch, block, untidy):
    rng, text, expected = np.random.default_rng(0), "A title\n\nx,note\n", []
    for row in range(60):
        text += "\n" * (rng.random() < untidy)
        expected.append(f"line {len(text.splitlines()) + 1}")
        text += f'{row},"two\nlines"\n' if rng.random() < untidy else f"{row},one\n"
    (path := tmp_path / "a.csv").write_text(text)
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", block)
    tables, opened, open_bytes = list(read_delimited(path, FileOptions())), [], streams.open_bytes
    monkeypatch.setattr(streams, "open_bytes", lambda path: opened.append(path) or open_bytes(path))
    assert [table.where(row) for table in tables for row in range(table.n_rows)] == expected
    assert len(opened) <= (len(tables) if untidy else 0)


@pytest.fixture
def every_format(tmp_path):
    X, Y = numeric_data(150, 5, 3)
    X[X < 0.45], X[:, 1] = 0, X[:, 1] > 0.5
    data = Dataset(X, Y)
    frame, sparse = (pd.DataFrame(np.hstack([X, Y]), columns=data.feature_names + data.label_names), sp.csr_matrix(X))
    save_arff(data, tmp_path / "dense.arff")
    save_arff(Dataset(sparse, Y), tmp_path / "sparse.arff")
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_csv(tmp_path / "a.tsv", sep="\t")
    frame.sample(frac=1, random_state=0).sort_index().astype({"x1": bool, "y0": bool, "y1": int}).to_parquet(
        tmp_path / "a.parquet", index=True
    )
    np.savez(tmp_path / "a.npz", X=X, Y=Y)
    np.savez_compressed(
        tmp_path / "sparse.npz",
        X_data=sparse.data,
        X_indices=sparse.indices,
        X_indptr=sparse.indptr,
        X_shape=sparse.shape,
        Y=Y,
    )
    dump_svmlight_file(sparse, Y, str(tmp_path / "a.svm"), multilabel=True)
    (tmp_path / "extreme.txt").write_text("150 5 3\n" + (tmp_path / "a.svm").read_text())
    for name, module, suffix in (
        ("a.csv", gzip, "gz"),
        ("dense.arff", bz2, "bz2"),
        ("a.svm", lzma, "xz"),
        ("a.parquet", gzip, "gz"),
    ):
        (tmp_path / f"{name}.{suffix}").write_bytes(module.compress((tmp_path / name).read_bytes()))
    with zipfile.ZipFile(tmp_path / "packed.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "a.csv", "a.csv")
    return data, [path for path in tmp_path.iterdir() if path.suffix != ".xml"]


@pytest.mark.parametrize("spec", ["default", "clr", "mlknn"])
def test_the_same_data_in_every_format_gives_identical_predictions(every_format, spec):
    data, paths = every_format
    expected = make(spec).fit(data.X, data.Y).predict(data.X)
    assert len(paths) == 14
    for path in paths:
        own = load(path, labels="y*")
        assert (own.feature_names, own.label_names) == (data.feature_names, data.label_names), path
        assert_array_equal(make(spec).fit(own.X, own.Y).predict(own.X), expected)


def test_parquet_lists_of_tags(tmp_path):
    pd.DataFrame(
        {"x": [1, 2, 3], "kind": pd.Categorical(["u", None, "v"]), "tags": [["a", "b;c"], [], ["a"]]}
    ).to_parquet(tmp_path / "a.parquet")
    data = load(tmp_path / "a.parquet", tags="tags")
    assert (data.label_names, data.Y.tolist(), data.X["kind"].cat.codes.tolist()) == (
        ["a", "b;c"],
        [[1, 1], [0, 0], [1, 0]],
        [0, -1, 1],
    )


def test_libsvm_counts_from_1_unless_it_has_a_0(tmp_path):
    data = read(tmp_path, "1, 3 2:0.5 # note\n 1:2\n\n2\n", "a.svm")
    assert (data.feature_names, data.label_names) == (["x1", "x2"], ["y1", "y2", "y3"])
    assert (data.X.toarray().tolist(), data.Y.tolist()) == (
        [[0, 0.5], [2, 0], [0, 0]],
        [[1, 0, 1], [0, 0, 0], [0, 1, 0]],
    )
    for text, message in [
        ("1 1:1\n1 1:1\n2 3:x\n1 1:1\n", "line 3"),
        ("3 2 2\n1 1:1\n", "announces 3 rows"),
        ("-1 1:1\n", "line 1: a label must be"),
    ]:
        with pytest.raises(DataError, match=message):
            read(tmp_path, text, "a.svm")


def test_npz_never_unpickles(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.array([[print]]), Y=[[1]])
    with pytest.raises(DataError, match="allow_pickle"):
        load(tmp_path / "a.npz")


def test_mediamill_shaped_has_the_promised_shape():
    data = make_mediamill_shaped()
    facts, counts = data.describe(), data.Y.sum(axis=0)
    assert (facts["rows"], facts["features"], facts["labels"], round(facts["cardinality"], 1)) == (
        43_907,
        120,
        101,
        4.4,
    )
    assert facts["label_sets"] >= 6000 and 25 <= counts.min() <= 35 and 33_500 <= counts.max() <= 34_500
    assert len(make("br").fit(data.X, data.Y[:, [counts.argmax()]]).bank_.predictor.packed.child) > 2000

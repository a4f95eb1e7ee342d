import shutil

import arff
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_array_equal

from mltorch.datasets import DataError, Dataset, load, save_arff
from mltorch.datasets.catalog import CATALOG, is_benchmark
from mltorch.datasets.formats import streams
from tests.helpers import public

HEADER = """@relation 'toy: -C -2'
@attribute size numeric
@attribute colour {red,'dark blue'}
@attribute a {0,1}
@attribute b {0,1}
@data
"""
CLEAN = HEADER + "1.5,red,1,0\n?,'dark blue',0,1\n0,?,1,1\n"


def read(tmp_path, text, **options):
    (path := tmp_path / "toy.arff").write_bytes(text.encode())
    return load(path, **options)


def test_every_public_file_has_its_documented_shape(shared):
    lines = [
        line.strip("| \n").split(" | ")
        for line in (shared / "datasets" / "README.md").read_text().splitlines()
        if line.startswith("| ")
    ][1:]
    assert {line[0] for line in lines} == {folder.name for folder in (shared / "datasets").iterdir() if folder.is_dir()}
    for name, rows, features, nominal, labels, cardinality, sets, kind in lines:
        data = public(shared, name)
        facts = data.describe()
        assert [facts[key] for key in ("rows", "features", "labels", "label_sets")] == [
            int(rows),
            int(features),
            int(labels),
            int(sets),
        ]
        assert name not in CATALOG or is_benchmark(name, int(rows), int(features), int(labels))
        assert facts["cardinality"] == pytest.approx(float(cardinality), abs=6e-4)
        assert sp.issparse(data.X) == (kind == "sparse")
        assert (facts["nominal_features"] if kind == "sparse" else (data.X.dtypes == "category").sum()) == int(nominal)


@pytest.mark.parametrize("name", ["emotions", "flags-missing", "medical"])
def test_values_equal_liac_arffs(shared, name):
    theirs = arff.loads((shared / "datasets" / name / f"{name}.arff").read_text(), encode_nominal=True)
    data = public(shared, name)
    X = (
        data.X.toarray()
        if sp.issparse(data.X)
        else data.X.apply(lambda each: each.cat.codes.replace(-1, np.nan) if each.dtype == "category" else each)
    )
    assert_array_equal(np.hstack([X, data.Y]), np.array(theirs["data"], float))
    assert data.feature_names + data.label_names == [name for name, _ in theirs["attributes"]]


def test_medicals_rewritten_relation_name_is_no_evidence(shared, tmp_path):
    assert public(shared, "medical").label_names[0].startswith("Class-0")
    shutil.copy(shared / "datasets" / "medical" / "medical.arff", tmp_path)
    with pytest.raises(DataError, match="Weka filters have since rewritten"):
        load(tmp_path / "medical.arff")
    assert_array_equal(load(tmp_path / "medical.arff", labels="last:45").Y, public(shared, "medical").Y)


def test_genbase_keeps_its_declared_order(shared):
    X = public(shared, "genbase").X
    assert list(X["PS00010"].cat.categories) == ["YES", "NO"] and len(X["protein"].cat.categories) == 662


def test_reads_the_values(tmp_path):
    data = read(tmp_path, CLEAN)
    expected = pd.DataFrame(
        {
            "size": [1.5, np.nan, 0],
            "colour": pd.Categorical.from_codes([0, 1, -1], pd.Index(["red", "dark blue"], dtype=object)),
        }
    )
    pd.testing.assert_frame_equal(data.X, expected)
    assert (data.Y.tolist(), data.label_names, data.weights) == ([[1, 0], [0, 1], [1, 1]], ["a", "b"], None)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("@attribute", "  @ATTRIBUTE\t")
        .replace("@data", "@DATA")
        .replace("numeric", "REAL")
        .replace("@relation", "@Relation"),
        "% about\n\n" + CLEAN.replace("\n", " % note, with 'a quote\n \n"),
        CLEAN.replace(",", " , ").replace("'dark blue'", '"dark blue"'),
        HEADER + "1.5\tred\t1\t0\n?\t'dark blue'\t0\t1\n'0'\t?\t'1'\t1\n",
        HEADER.replace(",", " ") + "1.5 red 1 0\n?  'dark blue' 0 1 % a, b\n0 ?, 1 1\n",
        HEADER + "{0 1.5 2 1}\n?,dark blue,0,1\n{1 ? 2 1 3 1}\n",
        HEADER + "{0 1.5,2 1}\n{ 3 1, 0 ?, 1 'dark blue' }\n0,?,1,1\n",
        HEADER + "1.5,red,1,0,{2.5}\n{0 ?,1 'dark blue',3 1}, {3}\n0,?,1,1 {1}\n",
        HEADER.replace("a {0,1}", "a {1,0}").replace("b {0,1}", "b numeric")
        + "{0 1.5}\n{0 ?,1 'dark blue',2 0,3 1}\n{1 ?,3 1.0}\n",
        HEADER.replace("a {0,1}", "a {YES,no}") + "15e-1,red,YES,0\n?,'dark blue',no,1\n0,?,YES,1\n",
    ],
)
@pytest.mark.parametrize("block", [7, 1 << 20])
def test_files_as_people_save_them(tmp_path, text, block, monkeypatch):
    expected = read(tmp_path, CLEAN).checksum()
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", block)
    data = read(tmp_path, text)
    assert data.checksum() == expected
    assert data.weights is None if "{3}" not in text else data.weights.tolist() == [2.5, 3, 1]


def test_odd_names_and_scattered_labels_from_nested_xml(tmp_path):
    (tmp_path / "toy.xml").write_text(
        '<labels xmlns="http://mulan.sourceforge.net/labels"><label name="it\'s"><label name="0"/></label></labels>'
    )
    data = read(
        tmp_path,
        "@relation 'x: -C 1'\n@attribute - {0,1}\n@attribute 0 {0,1}\n@attribute / numeric\n"
        "@attribute 'it\\'s' {0,1}\n@data\n{1 1,2 4}\n{0 1,3 1}\n",
    )
    assert (data.feature_names, data.label_names) == (["-", "/"], ["0", "it's"])
    assert (data.X.toarray().tolist(), data.Y.tolist()) == ([[0, 4], [1, 0]], [[1, 1], [0, 1]])  # with the parent


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN[:-4], "line 9: the row ends early"),
        (CLEAN[:70], "line 3: .*not closed"),
        (HEADER[:-6], "no @data line"),
        (HEADER, "no rows"),
        (CLEAN + "1,red,1,0,1\n", "line 10: the row has more values"),
        (CLEAN + "\n1,pink,1,0\n", "line 11: 'pink' is not a declared value of 'colour'"),
        (CLEAN + "1.2.3,red,1,0\n", "line 10: 'size' must be a finite number or \\?, got '1.2.3'"),
        (CLEAN + "1e999,red,1,0\n", "line 10: 'size' must be a finite number"),
        (CLEAN + "1,'red,1,0\n", "line 10: a quote is not closed"),
        (CLEAN + "{1000000000000 1}\n", "line 10: a sparse value must be an index below 4"),
        (CLEAN + "{0 1,0 2}\n", "line 10: the row gives one index twice"),
        (CLEAN + "{0 1,2", "line 10: the row ends early"),
        (CLEAN.replace("numeric", "relational"), "line 2: the attribute 'size' has the type"),
        (CLEAN.replace(": -C -2", ""), "does not say which columns are the labels"),
    ],
)
def test_a_malformed_file_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(DataError, match=f"toy.arff: .*{message}"):
        read(tmp_path, text)


words = st.text(
    st.characters(exclude_categories=["Cs", "Cc", "Cn"]) | st.sampled_from(" ,'\"\\%{}?\t\n"), min_size=1, max_size=6
)


@settings(max_examples=80)
@given(
    st.lists(words, min_size=4, max_size=4, unique=True),
    st.lists(words, min_size=1, max_size=3, unique=True),
    st.lists(st.floats(allow_infinity=False), min_size=1, max_size=5),
    st.booleans(),
)
def test_what_we_write_reads_back(tmp_path_factory, names, categories, numbers, sparse):
    rng, numbers = np.random.default_rng(0), np.array(numbers) + 0.0
    numbers[np.isnan(numbers)] = np.nan
    nominal = pd.Categorical.from_codes(
        rng.integers(-1, len(categories), len(numbers)), pd.Index(categories, dtype=object)
    )
    X = (
        sp.csr_array(np.column_stack([numbers, np.full(len(numbers), 2)]))
        if sparse
        else pd.DataFrame({names[0]: numbers, names[1]: nominal})
    )
    data = Dataset(X, rng.integers(0, 2, (len(numbers), 2)), names[:2], names[2:])
    save_arff(data, path := tmp_path_factory.mktemp("arff") / "data.arff")
    assert load(path).checksum() == data.checksum()

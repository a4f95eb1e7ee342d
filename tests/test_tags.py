"""Labels as they come: in a column of tags, in columns of their own, or as lists in Python."""

import csv
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.tree import DecisionTreeClassifier

from mltorch import BinaryRelevance, MLkNN, compare, metrics
from mltorch.datasets import DataError, DataWarning, load
from mltorch.evaluation import IterativeStratifiedKFold
from tests.helpers import numeric_data, saved

NAN = np.nan


def tags_of(data):
    return [{name for name, on in zip(data.label_names, row, strict=True) if on == 1} for row in data.Y]


def read(tmp_path, cells, format="csv", **options):
    frame = pd.DataFrame({"x": np.arange(len(cells)) / 7, "tags": cells})
    return load(saved(tmp_path, frame, format), tags="tags", **options)


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ("['oak, red', 'pine']", ["oak, red", "pine"]),
        (r'["\u00e9rable"]', ["érable"]),
        ('["kids\'"]', ["kids'"]),
        ("['red oak']", ["red oak"]),
        ("oak (red, white), pine", ["oak (red, white)", "pine"]),
        ("(old) oak; pine (red)", ["(old) oak", "pine (red)"]),
        ('"oak; red"; pine', ["oak; red", "pine"]),
        ("kids', men's, 12\" pipe", ["kids'", "men's", '12" pipe']),
        ('{oak,"red pine",NULL}', ["oak", "red pine"]),
        ("ARRAY['kids''', 'oak']", ["kids'", "oak"]),
        ("[red oak, pine]", ["red oak", "pine"]),
        ("['None', 'NA']", ["None", "NA"]),
        ("oak(red)", ["oak(red)"]),
        ("[3 17]", ["3", "17"]),
        *(
            (cell, ["oak", "pine"])
            for cell in (
                "('oak', 'pine')",
                "{'oak', 'pine'}",
                "{oak,pine}",
                "['oak' 'pine']",
                "['oak'\n 'pine']",
                "[u'oak', u'pine',]",
                "'oak', 'pine'",
                "array(['oak', 'pine'], dtype='<U4')",
                "[np.str_('oak'), np.str_('pine')]",
                "frozenset({'oak', 'pine'})",
                'c("oak", "pine")',
                "List(oak, pine)",
                "WrappedArray(oak, pine)",
                "[:oak, :pine]",
                '#{"oak" "pine"}',
                '["oak"; "pine"]',
                "[oak|pine]",
                "<oak><pine>",
                "oak、pine",
                "'{oak,pine}'",
                "[‘oak’, ‘pine’]",
                r'"[\"oak\", \"pine\"]"',
            )
        ),
        *((cell, []) for cell in ("None", "-", "none", "—", "[]", "{}", "()", "set()", "character(0)")),
    ],
)
def test_lists_in_a_cell(tmp_path, cell, tags):
    assert tags_of(read(tmp_path, [cell, "elm"])) == [set(tags), {"elm"}]


@pytest.mark.parametrize(
    "cell",
    [
        "['oak', 'pine'",
        "['oak, 'pine']",
        "oak (red, pine",
        "oak, pine]",
        '"oak, pine',
        "['a' ... 'z']",
        '{"oak": 1}',
        "[['oak'], ['pine']]",
    ],
)
def test_a_broken_list_is_refused_with_its_line(tmp_path, cell):
    with pytest.raises(DataError, match=r"line 3: .*in 'tags'"):
        read(tmp_path, ["elm", cell])


def test_a_given_separator_lets_a_tag_have_any_sign(tmp_path):
    assert tags_of(read(tmp_path, [":);'90s", "a, b"], tag_separator=";")) == [{":)", "'90s"}, {"a, b"}]


def csv_cell(tags):
    csv.writer(out := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="").writerow(tags)
    return out.getvalue()


WRITERS = {
    "json": json.dumps,
    "json as it is": lambda tags: json.dumps(tags, ensure_ascii=False),
    "repr": repr,
    "tuple": lambda tags: repr(tuple(tags)),
    "set": lambda tags: repr(set(tags)),
    "numpy": lambda tags: str(np.array(tags, object)),
    "numpy repr": lambda tags: repr(np.array(tags, object)),
    "csv": csv_cell,
}
characters = st.characters(exclude_categories=["Cs"]) | st.sampled_from(" ,;|'\"\\[](){}\n\t")


@pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")
@settings(max_examples=400)
@given(
    st.lists(st.lists(st.text(characters, min_size=1, max_size=6), max_size=4), max_size=3),
    st.sampled_from(list(WRITERS)),
)
def test_tags_read_back_unchanged(tmp_path_factory, rows, writer):
    rows = [*rows, ["oak", "pine"]]
    frame = pd.DataFrame({"x": np.arange(len(rows)) / 7, "tags": list(map(WRITERS[writer], rows))})
    # A text file cannot hold a raw NUL, and a raw carriage return in it is a line ending.
    in_file = not frame["tags"].str.contains("[\0\r]").any()
    for source in (frame, saved(tmp_path_factory.mktemp("tags"), frame)) if in_file else [frame]:
        assert tags_of(load(source, tags="tags")) == list(map(set, rows))


@pytest.mark.parametrize("format", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize(
    "write", [list, str, lambda row: str(np.array(row, float)), lambda row: ";".join(map(str, row))]
)
def test_lists_of_0_and_1_are_labels_by_position(tmp_path, format, write):
    Y = [[1, 0, 1], [0, 0, 0], [0, 1, 1]]
    data = read(tmp_path, list(map(write, Y)), format)
    assert (data.label_names, data.Y.tolist()) == (["tags[0]", "tags[1]", "tags[2]"], Y)


@pytest.mark.parametrize(
    "cell",
    [
        "[np.True_, np.False_, np.True_]",
        "{t,f,t}",
        "c(1L, 0L, 1L)",
        "['yes','no','yes']",
        "Y;N;Y",
        "[1.e+00 0.e+00 1.e+00]",
    ],
)
def test_other_spellings_of_labels_by_position(tmp_path, cell):
    assert read(tmp_path, [cell, cell]).Y.tolist() == [[1, 0, 1]] * 2


def test_lists_of_label_numbers_are_tags_and_uneven_or_soft_ones_are_refused(tmp_path):
    data = read(tmp_path, ["[0, 1]", "[1]", "[10, 2]"])
    assert (data.label_names, data.Y.tolist()) == (["0", "1", "2", "10"], [[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1]])
    assert read(tmp_path, ["101", "001"]).Y.tolist() == [[1, 0, 1], [0, 0, 1]]
    for cells, message in ((["[1, 0, 1]"] * 2 + ["[1, 0]"], "line 4: .*equally long"), (["[0.9, 0.2]"], "must be 0/1")):
        with pytest.raises(DataError, match=message):
            read(tmp_path, cells)


def test_arrows_lists_are_taken_as_they_are(tmp_path):
    for kind in (pa.list_(pa.string(), 2), pa.large_list(pa.large_string())):
        tags = pa.array([["NA", "None"], ["a;b", " NA"]], kind)
        pq.write_table(pa.table({"x": [0.5, 1.5], "tags": tags}), tmp_path / "a.parquet")
        assert tags_of(load(tmp_path / "a.parquet", tags="tags")) == [{"NA", "None"}, {"a;b", " NA"}]


def test_a_gap_among_tags_is_unknown_unless_it_is_a_tag(tmp_path):
    assert_array_equal(read(tmp_path, ["oak;pine", "N/A", "", "?"]).Y, [[1, 1], [NAN, NAN], [0, 0], [NAN, NAN]])
    assert_array_equal(read(tmp_path, [["oak"], None, []], "parquet").Y, [[1], [NAN], [0]])
    assert_array_equal(read(tmp_path, [["oak"], None], "jsonl").Y, [[1], [0]])
    assert tags_of(read(tmp_path, ["NA", "EU"])) == [{"NA"}, {"EU"}]
    assert tags_of(read(tmp_path, ["none", "oak;none"])) == [{"none"}, {"oak", "none"}]


def test_codes_are_kept_apart_and_merged_words_are_named(tmp_path):
    with pytest.warns(DataWarning, match="'red' into 'Red'"):
        data = read(tmp_path, ["CO;Red", "Co;red", "Red"])
    assert tags_of(data) == [{"CO", "Red"}, {"Co", "Red"}, {"Red"}]


@pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")
@pytest.mark.parametrize("header", ["id,x,tag", "thing,x,tag"])
def test_one_tag_to_a_row_is_merged_into_items(tmp_path, header):
    (path := tmp_path / "a.csv").write_text(f"{header}\n1,0.5,oak\n1,0.5,pine\n2,0.7,oak\n3,0.5,elm\n")
    with pytest.warns(DataWarning, match=r"4 rows are 3 items.*--no-merge-rows"):
        assert tags_of(load(path, tags="tag")) == [{"oak", "pine"}, {"oak"}, {"elm"}]
    assert len(load(path, tags="tag", merge_rows=False).Y) == 4


@pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")
def test_an_exploded_frame_is_merged_in_any_order_and_chance_equals_are_not(tmp_path):
    X, Y = numeric_data(100)
    tags = [{*np.array(list("abcd"))[row == 1], "z"} for row in Y]
    long = pd.DataFrame(X).assign(tag=list(map(sorted, tags))).explode("tag").sample(frac=1, random_state=0)
    long.reset_index(drop=True).to_csv(tmp_path / "a.csv")
    data = load(tmp_path / "a.csv", tags="tag")
    assert tags_of(data) == [tags[row] for row in long.index.unique()]
    rng = np.random.default_rng(0)
    coarse = pd.DataFrame(
        {"a": rng.integers(0, 4, 100), "b": rng.integers(0, 9, 100), "tag": rng.choice(list("uvw"), 100)}
    )
    assert len(load(coarse, tags="tag").Y) == 100
    assert len(load(coarse, tags="tag", merge_rows=True).Y) == len(coarse.groupby(["a", "b"]))


@pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")
def test_a_column_names_the_items_only_if_they_never_repeat_a_tag():
    rng = np.random.default_rng(0)
    shops = pd.DataFrame(
        {"size": rng.choice(list("SML"), 200), "store_id": rng.integers(1, 4, 200), "tag": rng.choice(list("uvw"), 200)}
    )
    assert len(load(shops, tags="tag").Y) == 200
    long = pd.DataFrame(
        {"item_id": np.arange(60) // 2, "x": rng.random(30).repeat(2), "tag": ["u", "v"] * 30, "conf": rng.random(60)}
    )
    with pytest.raises(DataError, match=r"'conf' differs within an item.*--ignore.*--no-merge-rows"):
        load(long, tags="tag")
    assert load(long, tags="tag", ignore="conf").Y.tolist() == [[1, 1]] * 30


def read_columns(tmp_path, a, b, format="csv"):
    return load(saved(tmp_path, pd.DataFrame({"x": np.arange(len(a)) / 7, "a": a, "b": b}), format), labels="a,b").Y


@pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")
@pytest.mark.parametrize("format", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize(
    ("yes", "no"),
    [(1, -1), ("Y", "N"), ("t", "f"), ("x", None), ("✓", None), (1, None), ("+1", "-1"), (True, False), ("ja", "nein")],
)
def test_ways_to_say_yes_and_no(tmp_path, format, yes, no):
    assert read_columns(tmp_path, [yes, no, no], [yes, yes, no], format).tolist() == [[1, 1], [0, 1], [0, 0]]


def test_gaps_among_0_and_1_are_unknown_and_never_taken_for_0(tmp_path):
    Y = read_columns(tmp_path, ["1", "?", "0"], ["1", None, "1"])
    assert_array_equal(Y, [[1, 1], [NAN, NAN], [0, 1]])
    with pytest.raises(DataError, match=r"line 3: the label 'a' must be .* got '-1'"):
        read_columns(tmp_path, [1, -1, 0], [1, 0, 0])


def test_tox21_keeps_every_row(shared, run):
    path = shared / "applied" / "tables" / "tox21.csv.gz"
    assert_array_equal(load(path, labels="y_*", ignore="fold").Y, pd.read_csv(path).filter(regex="^y_"))
    assert "Unknown labels" in run("info", path, "--labels", "y_*")[1]


def test_binary_relevance_fits_each_label_on_its_known_rows_and_the_others_refuse():
    X, Y = numeric_data()
    hidden = np.random.default_rng(0).random(Y.shape) < 0.3
    expected = [
        BinaryRelevance().fit(X[~rows], Y[~rows][:, [j]]).predict_proba(X)[:, 0] for j, rows in enumerate(hidden.T)
    ]
    for given_labels in (
        np.ma.array(Y, mask=hidden),
        np.where(hidden, NAN, Y),
        pd.DataFrame(Y, dtype="Int64").mask(hidden),
    ):
        assert_array_equal(BinaryRelevance().fit(X, given_labels).predict_proba(X).T, expected)
        with pytest.raises(ValueError, match=f"{hidden.sum()} unknown labels.*MLkNN cannot use them; BinaryRelevance"):
            MLkNN().fit(X, given_labels)
        assert metrics.hamming_loss(given_labels, 1 - Y * hidden) == pytest.approx((Y == 0)[~hidden].mean())
    data = load(pd.DataFrame(X).assign(a=np.where(hidden[:, 0], NAN, Y[:, 0])), labels="a")
    failures = compare(data, ["br", "mlknn", DecisionTreeClassifier()], folds=2).failures()
    assert list(failures["method"]) == ["mlknn", "DecisionTreeClassifier"]
    assert failures["error"].str.contains("unknown labels.*AutoClassifier").all()


NAMES = np.array(["ash", "elm", "oak", "pine"])


@pytest.mark.parametrize(
    "form",
    [list, lambda rows: list(map(set, rows)), pd.Series, pl.Series, pa.array, lambda rows: pd.DataFrame({"t": rows})],
)
def test_fit_and_the_splitters_take_lists_of_tags(form):
    X, Y = numeric_data()
    tags = form([NAMES[row == 1].tolist() for row in Y])
    model = BinaryRelevance().fit(X, tags)
    assert model.label_names_ == list(NAMES)
    assert_array_equal(model.predict_proba(X), BinaryRelevance().fit(X, Y).predict_proba(X))
    assert model.score(X, tags) == model.score(X, Y) == metrics.subset_accuracy(Y, model.predict(X))
    assert_array_equal(*(next(IterativeStratifiedKFold().split(X, each))[1] for each in (tags, Y)))


def test_metrics_match_tags_by_name():
    X, Y = numeric_data()
    tags = [NAMES[row == 1].tolist() for row in Y]
    P, S = BinaryRelevance().fit(X, tags).predict_with_scores(X)
    assert metrics.evaluate(tags, P, S) == metrics.evaluate(Y, np.asarray(P), np.asarray(S))
    # As many tags as the model has, but one is new and one is absent.
    new = [["yew" if tag == "ash" else tag for tag in row] for row in tags]
    truth = MultiLabelBinarizer(classes=[*NAMES, "yew"]).fit_transform(new)
    expected = metrics.evaluate(truth, np.pad(P, ((0, 0), (0, 1))), np.pad(S, ((0, 0), (0, 1)), constant_values=-1))
    assert metrics.evaluate(new, P, S) == expected
    assert metrics.evaluate(new, np.asarray(P), np.asarray(S), label_names=NAMES) == expected
    assert metrics.micro_f1(new, [NAMES[row == 1].tolist() for row in P]) == expected["micro_f1"]
    assert metrics.label_report(new, P).index.tolist() == [*NAMES, "yew"]
    with pytest.raises(ValueError, match="label_names="):
        metrics.micro_f1([row[:1] for row in tags[:2]], np.asarray(P[:2]))
    scoring = metrics.scorer("micro_f1")
    assert_array_equal(
        *(
            cross_val_score(BinaryRelevance(), X, each, scoring=scoring, cv=IterativeStratifiedKFold(3))
            for each in (tags, Y)
        )
    )


def test_tags_are_matched_with_labels_in_any_order():
    X, Y = numeric_data()
    frame, tags = pd.DataFrame(Y, columns=NAMES[::-1]), [NAMES[::-1][row == 1].tolist() for row in Y]
    model = BinaryRelevance().fit(X, frame)
    assert model.score(X, tags) == model.score(X, Y) == metrics.scorer("subset_accuracy")(model, X, tags)
    with pytest.raises(ValueError, match="same columns in different orders"):
        model.score(X, frame[NAMES])

"""Label layouts of real exports: each is read correctly, or refused with advice that gives the correct labels."""

import csv
import json
import re
import shlex
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_array_equal

from mltorch import evaluate_model, load_model, predict_file, tune_model
from mltorch.datasets import DataError, load
from mltorch.datasets.formats import streams
from tests.helpers import make, saved

pytestmark = pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")
TAGS = ["ash", "elm", "oak", "pine"]
ROW_COUNT = 60


def make_tag_lists(tags=TAGS, seed=0, row_count=ROW_COUNT, is_sorted=True):
    rng = np.random.default_rng(seed)
    rows = [rng.choice(len(tags), rng.integers(1, 4), replace=False) for _ in range(row_count)]
    return [[tags[index] for index in (sorted(row) if is_sorted else row)] for row in rows]


def make_frame(**columns):
    row_count = len(next(iter(columns.values())))
    return pd.DataFrame({"x": np.random.default_rng(9).random(row_count).round(4), **columns})


def write_rows(path, rows, delimiter=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def write_json_lines(directory, cells):
    rows = (json.dumps({"x": index / 7, "tags": cell}) + "\n" for index, cell in enumerate(cells))
    (path := directory / "rows.jsonl").write_text("".join(rows))
    return path


def assert_tags_equal(data, expected):
    actual = [{name for name, value in zip(data.label_names, row, strict=True) if value == 1} for row in data.Y]
    assert actual == list(map(set, expected))
    assert set(data.label_names) == set().union(*expected) and not np.isnan(data.Y).any()


def load_with_advice(source, option, **arguments):
    """Expect a refusal, and load with the first value that it suggests for `option`."""
    with pytest.raises(DataError) as refusal:
        load(source, **arguments)
    value = shlex.split(re.search(rf"\({option}[ =](.*?)\)[. ]", str(refusal.value))[1])[0]
    return load(source, **arguments, **{option[2:].replace("-", "_"): int(value) if value.isdigit() else value})


def assert_evaluation_finds_labels(path, data, **arguments):
    """`evaluate_model` must read the same labels from `path` as `load` did."""
    model = make("br").fit(data.X, data.Y)
    actual, expected = (
        evaluate_model(model, source, details=False, metrics=["micro_f1"], **options)
        for source, options in ((path, arguments), (data, {}))
    )
    pd.testing.assert_frame_equal(actual.labels, expected.labels)
    return model


@pytest.mark.parametrize("zero_columns", [[0], [0, 1, 2, 3]])
def test_stray_zeros_among_blanks_require_blank_label(tmp_path, zero_columns):
    Y = np.array([[tag in row for tag in TAGS] for row in make_tag_lists()], int)
    cells = np.where(Y, "1", "")
    cells[Y.argmin(axis=0)[zero_columns], zero_columns] = "0"
    path = saved(tmp_path, make_frame(**dict(zip(TAGS, cells.T, strict=True))))
    assert_array_equal((data := load_with_advice(path, "--blank-label", labels=TAGS)).Y, Y)
    assert_array_equal(np.isnan(load(path, labels=TAGS, blank_label="unknown").Y), cells == "")
    assert_evaluation_finds_labels(path, data, blank_label=0)


@pytest.mark.parametrize("format", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize("marker", [-1.0, 99, "unsure"])
def test_unknown_label_and_blank_label(tmp_path, format, marker):
    codes = np.random.default_rng(0).integers(4, size=(ROW_COUNT, 4))
    values = np.array(["0", "1", marker, None] if isinstance(marker, str) else [0, 1, marker, np.nan])[codes]
    path = saved(tmp_path, make_frame(**dict(zip(TAGS, values.T, strict=True))), format)
    assert_array_equal(
        load_with_advice(path, "--unknown-label", labels=TAGS).Y, np.array([0, 1, np.nan, np.nan])[codes]
    )
    data = load(path, labels=TAGS, unknown_label=marker, blank_label=0)
    assert_array_equal(data.Y, np.array([0, 1, np.nan, 0])[codes])
    assert_evaluation_finds_labels(path, data, unknown_label=marker, blank_label=0)


def test_unknown_label_and_blank_label_apply_to_tags():
    frame, unknown = make_frame(tags=["ash;elm", "TODO", "", "ash"]), [np.nan, np.nan]
    assert_array_equal(load(frame, tags="tags", unknown_label="todo").Y, [[1, 1], unknown, [0, 0], [1, 0]])
    assert_array_equal(load(frame, tags="tags", unknown_label="todo", blank_label="unknown").Y[2], unknown)
    with pytest.raises(DataError, match="must be 0, 1 or 'unknown', got 2"):
        load(frame, tags="tags", blank_label=2)


@settings(max_examples=30)
@given(st.sampled_from(["#", "+", "/", " & ", "::", " / ", "~", "_"]), st.integers(0, 99), st.booleans())
def test_an_unusual_delimiter_is_named_in_the_refusal(delimiter, seed, is_sorted):
    rows = make_tag_lists(seed=seed, is_sorted=is_sorted)
    frame = make_frame(tags=list(map(delimiter.join, rows)))
    assert_tags_equal(load_with_advice(frame, "--tag-separator", tags="tags"), rows)
    assert len(load(frame, tags="tags", tag_separator=";").label_names) == frame["tags"].nunique()


@pytest.mark.parametrize(
    "tags",
    [
        ["tree/oak", "tree/elm", "shrub/box", "tree", "shrub"],
        ["c", "c++", "c#", "f#", "objective-c"],
        ["01", "02", "01/01", "01/03", "02/05"],
        ["1", "2", "1.2", "2.1"],
        ["sci-fi", "non-fiction", "fiction", "r&b"],
    ],
)
@pytest.mark.parametrize("max_tags", [1, 3])
def test_punctuation_within_tags_is_no_delimiter(tags, max_tags):
    rows = [row[:max_tags] for row in make_tag_lists(tags, is_sorted=False)]
    assert_tags_equal(load(make_frame(tags=list(map(";".join, rows))), tags="tags"), rows)


@pytest.mark.parametrize("delimiter", [", ", ","])
def test_options_that_contain_commas_are_rejoined(tmp_path, delimiter):
    rows = make_tag_lists(["Bus", "Bike, scooter or skates", "Yes, on foot", "Yes, by car", "Tram, train, or ferry"])
    path = saved(tmp_path, make_frame(tags=list(map(delimiter.join, rows))))
    assert_tags_equal(data := load(path, tags="tags"), rows)
    assert_evaluation_finds_labels(path, data)
    assert_tags_equal(load(pd.read_csv(path)[:1], tags="tags", like=data), rows[:1])


def test_tags_that_always_occur_together_are_ambiguous(tmp_path):
    rows = make_tag_lists(["Lyon", "Portland, Oregon", "Turin", "Oslo"])
    path = saved(tmp_path, make_frame(tags=list(map(", ".join, rows))))
    with pytest.raises(DataError, match=r"--whole-tag 'Portland, Oregon'\).*--tag-separator"):
        load(path, tags="tags")
    assert_tags_equal(data := load(path, tags="tags", whole_tags="Portland, Oregon"), rows)
    assert_tags_equal(load(path, tags="tags", tag_separator=","), [", ".join(row).split(", ") for row in rows])
    assert_evaluation_finds_labels(path, data)


@pytest.mark.parametrize(
    ("header", "tags"), [(["Labels"] * 3, "Labels"), (["tag1", "tag2", "tag3"], "tag*"), (["Labels", "", ""], "Labels")]
)
def test_tags_in_several_columns_are_united(tmp_path, header, tags):
    rows = make_tag_lists(["ash", "red elm", "oak", "pine"], is_sorted=False)
    cells = [[index / 7, *row, *[""] * (3 - len(row))] for index, row in enumerate(rows)]
    path = write_rows(tmp_path / "issues.csv", [["x", *header], *cells])
    for source in (path, pd.read_csv(path)):
        assert_tags_equal(data := load(source, tags=tags), rows)
        assert data.feature_names == ["x"]
        assert_evaluation_finds_labels(source, data)


def test_columns_with_different_tags_through_the_commands(tmp_path, run):
    trees, soils = make_tag_lists(), make_tag_lists(["clay", "loam", "sand"], seed=1)
    frame = make_frame(trees=list(map(";".join, trees)), soils=list(map("|".join, soils)), a=0.5, b=1.5)
    path = saved(tmp_path, frame)
    data = load(path, tags=["trees", "soils"], ignore=["a", "b"])
    assert_tags_equal(data, [first + second for first, second in zip(trees, soils, strict=True)])
    assert run(*f"train {path} --tags trees --tags soils --ignore a --ignore b --method br -o m".split())[0] == 0
    model = load_model(tmp_path / "m")
    assert (model.label_names_, model.schema_.names) == (data.label_names, ["x"])
    assert_evaluation_finds_labels(path, data)
    assert tune_model(model, path).held_out_ == tune_model(model, data).held_out_


def test_an_unknown_cell_affects_only_its_columns_tags():
    frame = make_frame(trees=["ash", "?", "?", "elm"], soils=["clay", "clay", "?", ""])
    expected = [[1, 1, 0], [np.nan, 1, np.nan], [np.nan] * 3, [0, 0, 1]]
    assert_array_equal(load(frame, tags="trees,soils").Y, expected)


@pytest.mark.parametrize(("delimiter", "block_size"), [("\t", 1 << 20), (",", 1 << 20), (";", 400)])
def test_trailing_cells_are_tags(tmp_path, monkeypatch, delimiter, block_size):
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", block_size)
    rows = make_tag_lists(is_sorted=False)
    cells = [[round(index / 7, 3), *row] for index, row in enumerate(rows)]
    path = write_rows(tmp_path / "tracks.csv", [["x", "tags"], *cells], delimiter)
    assert_tags_equal(data := load(path, tags="tags"), rows)
    assert predict_file(assert_evaluation_finds_labels(path, data), path, tmp_path / "out.csv") == ROW_COUNT


def test_cells_shifted_by_an_unquoted_comma_are_not_tags(tmp_path):
    (path := tmp_path / "notes.csv").write_text("text,tags\n" + "tall,ash\nwide,elm\n" * 5 + "old, bent,elm\n")
    with pytest.raises(DataError, match="line 12 has 3 cells"):
        load(path, tags="tags")


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_option_columns(tmp_path, format):
    options = ["Bus", "Bike, Scooter", "On foot", "Tram"]
    rows = make_tag_lists(options)
    columns = {f"Q3_{index}": [tag if tag in row else None for row in rows] for index, tag in enumerate(options)}
    path = saved(tmp_path, make_frame(**columns), format)
    by_column, by_tag = load(path, labels="Q3_*"), load(path, tags="Q3_*")
    assert_array_equal(by_column.Y, [[tag in row for tag in options] for row in rows])
    assert_tags_equal(by_tag, rows)
    for data in (by_column, by_tag):
        assert_evaluation_finds_labels(path, data)
    with pytest.raises(DataError, match=r"yes/no values.*--labels"):
        load(make_frame(a=["x", None], b=["x", "x"]), tags=["a", "b"])


@pytest.mark.parametrize("tags", ["tags", "tags.choices"])
def test_objects_beside_bare_strings(tmp_path, tags):
    rows = make_tag_lists(["ash", "red elm", "oak, cork", "pine"])
    cells = [row[0] if len(row) == 1 else {"choices": row} for row in rows]
    serialized = make_frame(tags=[cell if isinstance(cell, str) else json.dumps(cell) for cell in cells])
    for source in (saved(tmp_path, serialized), write_json_lines(tmp_path, cells), make_frame(tags=cells)):
        assert_tags_equal(data := load(source, tags=tags), rows)
        assert data.feature_names == ["x"]
        assert_evaluation_finds_labels(source, data, **{"tags": tags} if isinstance(source, pd.DataFrame) else {})


@pytest.mark.parametrize("format", ["jsonl", "parquet", "csv"])
def test_a_key_selects_the_tags_in_lists_of_objects(tmp_path, format):
    rows = [*make_tag_lists(), []]
    path = saved(tmp_path, make_frame(tags=[[{"id": len(tag), "name": tag} for tag in row] for row in rows]), format)
    with pytest.raises(DataError, match=r"keys 'id', 'name'.*--tags tags\.KEY"):
        load(path, tags="tags")
    assert_tags_equal(data := load(path, tags="tags.name"), rows)
    assert_evaluation_finds_labels(path, data)
    assert_tags_equal(
        load(write_json_lines(tmp_path, [[{"uri": tag} for tag in row] for row in rows]), tags="tags"), rows
    )


@pytest.mark.parametrize("delimiter", [" ", "", ", ", "\t"])
def test_tags_in_angle_brackets(delimiter):
    rows = make_tag_lists([f"https://example.org/{tag}" for tag in TAGS])
    assert_tags_equal(
        load(make_frame(tags=[delimiter.join(f"<{tag}>" for tag in row) for row in rows]), tags="tags"), rows
    )


@pytest.mark.parametrize("rare_tags", [["yew"], ["yew", "fir"]])
def test_a_question_with_the_same_options_is_a_feature(rare_tags):
    past, present = make_tag_lists(seed=1), make_tag_lists(seed=2)
    for row in (*past[:3], *present[:3]):
        row += rare_tags
    data = load(make_frame(past=list(map(";".join, past)), present=list(map(";".join, present))), tags="present")
    assert_tags_equal(data, present)
    assert "past" not in data.left_out and len(data.feature_names) > 1


@pytest.mark.parametrize("repeat", ["x,tags", "\ufeffx,tags", '"X","Tags"'])
def test_a_repeated_header_is_dropped(tmp_path, repeat):
    rows = make_tag_lists()
    lines = [f"{index / 7},{';'.join(row)}" for index, row in enumerate(rows)]
    (path := tmp_path / "joined.csv").write_text(
        text := "\n".join(["x,tags", *lines[:30], repeat, *lines[30:]]), "utf-8"
    )
    for source in (path, pd.read_csv(path)):
        assert_tags_equal(data := load(source, tags="tags"), rows)
        assert_evaluation_finds_labels(source, data)
    for suffix, message in (("\nabc,oak", "line 63: 'abc'"), ("\ntags,x", "line 63 repeats the header")):
        path.write_text(text + suffix, "utf-8")
        with pytest.raises(DataError, match=message):
            load(path, tags="tags")


def test_a_partly_repeated_header_is_refused():
    frame = pd.DataFrame({"soil": ["clay", "soil", "sand"], "tags": ["ash", "tags", "elm"], "file": ["a", "b", "b"]})
    with pytest.raises(DataError, match="row 2 repeats the column names 'tags' and 'soil'"):
        load(frame, tags="tags")


def test_a_row_of_units_requires_skip_rows():
    Y = np.random.default_rng(0).integers(2, size=(ROW_COUNT, 2))
    frame = pd.concat([pd.DataFrame({"x": ["cm"], "a": ["-"], "b": ["-"]}), make_frame(a=Y[:, 0], b=Y[:, 1])])
    assert_array_equal(load_with_advice(frame, "--skip-rows", labels="a,b").Y, Y)


@pytest.mark.parametrize("format", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "header_rows",
    [
        [["Trunk width", "Which trees grow here?"]],
        [["Trunk width", "Species"]],
        [["x", "Select all the trees, if any"]],
        [["Trunk width", "Trees seen"], ['{"ImportId":"QID1"}', '{"ImportId":"QID2"}']],
    ],
)
def test_question_rows_require_skip_rows(tmp_path, format, header_rows):
    rows = make_tag_lists()
    frame = make_frame(trees=list(map(",".join, rows)))
    path = saved(tmp_path, pd.concat([pd.DataFrame(header_rows, columns=frame.columns), frame]), format)
    assert_tags_equal(data := load_with_advice(path, "--skip-rows", tags="trees"), rows)
    assert_array_equal(data.X["x"], frame["x"])
    model = assert_evaluation_finds_labels(path, data, skip_rows=len(header_rows))
    assert predict_file(model, path, tmp_path / "out.csv", skip_rows=len(header_rows)) == ROW_COUNT


def test_skip_rows_keeps_line_numbers_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 30)
    (path := tmp_path / "survey.csv").write_text("x,a,b\n" + "width,Is it?,Was it?\n" * 3 + "1,0,1\n" * 20 + "1,7,0\n")
    with pytest.raises(DataError, match="line 25: the label 'a'"):
        load(path, labels="a,b", skip_rows=3)


def test_a_rare_tag_in_the_first_row_is_data():
    rows = [["giant redwood"], *make_tag_lists()]
    assert_tags_equal(load(make_frame(tags=list(map(";".join, rows))), tags="tags"), rows)


@pytest.mark.parametrize(
    "preamble",
    [
        "# Field notes\n# plots=60, year=2020\n# x, tags\n",
        "# plots=60, year=2020\nx,tags\n",
        "# Field notes\n#\n# a, b, c\nx,tags\n",
        "#Field notes\n#x,tags\n",
    ],
)
def test_comment_lines(tmp_path, preamble):
    rows = make_tag_lists()
    lines = (f'{index / 7}, "{",".join(row)}"\n' for index, row in enumerate(rows))
    (path := tmp_path / "plots.csv").write_text(preamble + "".join(lines))
    for header_line in (None, preamble.count("\n")):
        assert_tags_equal(data := load(path, tags="tags", header_line=header_line), rows)
        assert data.feature_names == ["x"]


def test_an_ambiguous_comment_requires_header_line(tmp_path):
    (path := tmp_path / "plots.csv").write_text("# Notes\n# soil, wet\nclay,yes\nsand,no\n")
    with pytest.raises(DataError, match=r"line 2, or line 3.*--header-line"):
        load(path, labels="last:1")
    assert load(path, labels="last:1", header_line=2).Y.tolist() == [[1], [0]]


def test_integer_tags_written_as_floats():
    data = load(make_frame(tags=["1.0", "1;2", "3.0", "2.00"]), tags="tags")
    assert_tags_equal(data, [["1"], ["1", "2"], ["3"], ["2"]])
    assert_evaluation_finds_labels(make_frame(tags=["1.0", "2;1", "3", "2"]), data)
    assert load(make_frame(tags=["1.0;1.5", "2.0;3"]), tags="tags").label_names == ["1.0", "1.5", "2.0", "3"]


def test_null_beside_an_empty_list_is_unknown_among_bare_strings(tmp_path):
    path = write_json_lines(tmp_path, [["ash", "elm"], None, [], "ash"])
    assert_array_equal(load(path, tags="tags").Y, [[1, 1], [np.nan, np.nan], [0, 0], [1, 0]])
    assert_array_equal(load(path, tags="tags", blank_label=0).Y[1], [0, 0])


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#WERT!", "Err:502"])
def test_spreadsheet_errors_are_unknown(tmp_path, error):
    path = saved(tmp_path, make_frame(tags=["#ash;elm", error, f"elm;{error}"], a=["1", error, "0"]))
    assert_array_equal(load(path, tags="tags", ignore="a").Y, [[1, 1], [np.nan, np.nan], [np.nan, 1]])
    assert_array_equal(load(path, labels="a", ignore="tags").Y, [[1], [np.nan], [0]])


@pytest.mark.parametrize("text", ["word; " * 22_000 + "end", "word, word; " * 12_000 + "end"])
def test_a_long_first_cell_with_semicolons(tmp_path, text):
    path = write_rows(tmp_path / "long.csv", [["text", "tags"], [text, "ash;elm"], ["short; brief", "oak"]])
    assert_tags_equal(data := load(path, tags="tags", text="text"), [["ash", "elm"], ["oak"]])
    assert data.X["text"][0] == text and csv.field_size_limit() == 131_072


def test_a_deep_hierarchy_is_refused_before_its_paths_are_expanded(tmp_path):
    header = f"@relation r\n@attribute x numeric\n@attribute class hierarchical {'/'.join(['a'] * 50_000)}\n"
    (path := tmp_path / "deep.arff").write_text(header + "@data\n1,a\n")
    with pytest.raises(DataError, match="50,000 levels, and the limit is 100"):
        load(path)


def test_unknown_rows_take_no_memory_per_label():
    row_count, label_count = 16_000, 4000
    cells = ["?" if row % 5 == 0 else f"t{row % 3999};t3999" for row in range(row_count)]
    frame = make_frame(tags=cells)
    tracemalloc.start()
    try:
        data = load(frame, tags="tags")
        statistics, peak_bytes = data.describe(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < statistics["unknown_labels"] == row_count // 5 * label_count
    assert np.isnan(data.Y[::5]).all() and (data.Y[1::5].sum(axis=1) == 2).all()
    for matrix in (data.Y, sp.csr_array(data.Y)):
        data.Y = matrix
        labels = data.get_label_values()
        assert_array_equal(labels.unknown_rows, np.arange(row_count) % 5 == 0)
        assert labels.values.nnz == 2 * (row_count - row_count // 5)


def test_unknown_rows_do_not_affect_fitting_or_evaluation():
    frame = make_frame(tags=["?" if index % 4 == 0 else ";".join(row) for index, row in enumerate(make_tag_lists())])
    data, known = load(frame, tags="tags"), load(frame[frame["tags"] != "?"], tags="tags")
    model, expected = (make("linear").fit(source.X, source.Y) for source in (data, known))
    assert_array_equal(model.predict_proba(data.X), expected.predict_proba(data.X))
    with_unknown, without_unknown = evaluate_model(model, frame), evaluate_model(model, known)
    pd.testing.assert_frame_equal(with_unknown.metrics, without_unknown.metrics)
    known_rows = np.flatnonzero(frame["tags"] != "?")
    assert_array_equal(with_unknown.details.worst_rows["row"], known_rows[without_unknown.details.worst_rows["row"]])


@pytest.mark.parametrize(
    ("tags", "max_tags"),
    [
        (["rock", "pop", "folk", "punk", "pop rock", "folk rock", "punk rock"], 3),
        (["python", "django", "sql", "server", "python-django", "sql-server", "django-server"], 3),
        (["TCP/IP", "TCP", "IP", "UDP"], 1),
        (["1.0", "2.0", "10", "bug"], 3),
    ],
)
def test_compound_tags_and_versions_are_read_as_written(tags, max_tags):
    rows = [row[:max_tags] for row in make_tag_lists(tags, is_sorted=False)]
    assert_tags_equal(load(make_frame(tags=list(map(";".join, rows))), tags="tags"), rows)


@pytest.mark.parametrize("delimiter", [";#", "<br>", " / ", " - ", " & "])
def test_the_suggested_delimiter_is_complete(delimiter):
    rows = make_tag_lists([*TAGS, "AC/DC", "sci-fi", "R&B"], is_sorted=False, row_count=200)
    frame = make_frame(tags=list(map(delimiter.join, rows)))
    assert_tags_equal(load_with_advice(frame, "--tag-separator", tags="tags"), rows)


def test_a_thousands_separator_does_not_split_a_tag(tmp_path):
    rows = make_tag_lists(["Cash", "Card", "$1,000 or more", "Loan"])
    path = saved(tmp_path, make_frame(tags=list(map(", ".join, rows))))
    assert_tags_equal(data := load(path, tags="tags"), rows)
    assert_evaluation_finds_labels(path, data)


def test_lowercase_tags_after_capitalized_tags_are_not_merged():
    rows = [[issue_type, priority] for issue_type in ("Bug", "Task") for priority in ("urgent", "minor")] * 10
    frame = make_frame(tags=list(map(", ".join, rows)))
    with pytest.raises(DataError, match=r"--whole-tag.*--tag-separator"):
        load(frame, tags="tags")
    assert_tags_equal(load(frame, tags="tags", tag_separator=","), rows)


@pytest.mark.parametrize("name", ["Q5.1", "Q5 (2024)"])
def test_a_similarly_named_column_stays_a_feature(name):
    rows = make_tag_lists()
    data = load(make_frame(**{"Q5": list(map(";".join, rows)), name: np.arange(ROW_COUNT) / 7}), tags="Q5")
    assert_tags_equal(data, rows)
    assert data.feature_names == ["x", name]


def test_rare_negatives_are_accepted_if_other_labels_have_zeros_and_blanks():
    Y = np.column_stack([np.arange(120) % 2, np.arange(120) % 60 != 1]).astype(float)
    Y[::3] = np.nan
    assert_array_equal(load(make_frame(a=Y[:, 0], b=Y[:, 1]), labels="a,b").Y, Y)


@pytest.mark.parametrize("header_row", [["Open-Ended Response", "Response"], ["場所", "該当するものは\uff1f"]])
def test_a_question_row_above_text_requires_skip_rows(tmp_path, header_row):
    rows = make_tag_lists()
    cells = [[f"plot {index % 3}", ";".join(row)] for index, row in enumerate(rows)]
    path = write_rows(tmp_path / "survey.csv", [["Q1", "Q2"], header_row, *cells])
    assert_tags_equal(load_with_advice(path, "--skip-rows", tags="Q2", merge_rows=False), rows)

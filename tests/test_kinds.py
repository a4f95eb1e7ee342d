"""Each column's kind and values, which are the same in a file and in a frame, and are kept by the model."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mltorch import BinaryRelevance, C45Classifier, compare, load_model, predict_file, save_model
from mltorch.datasets import DataError, DataWarning, load, save_arff
from mltorch.features.schema import Schema
from tests.helpers import ALL, make, saved

TIMES = pd.to_datetime(["2024-03-25 14:30", "1999-12-01 00:00", None, "2024-01-02 09:05"])


def both_ways(tmp_path, cells, **options):
    """The column as `load` reads it from a CSV file. As strings in a frame it must give a model the same values."""
    frame = pd.DataFrame({"c": cells, "a": np.arange(len(cells)) % 2})
    data = load(saved(tmp_path, frame), labels="a", **options)
    if not options:
        assert_array_equal(Schema.learn(frame[["c"]], "auto")[1].matrix, Schema.learn(data.X, "auto")[1].matrix)
    return data.X["c"]


def scores_of_file(model, path, **options):
    predict_file(model, path, out := io.StringIO(), scores=True, **options)
    return pd.read_csv(io.StringIO(out.getvalue()), skip_blank_lines=False).to_numpy()


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S +0000",
        "%Y%m%dT%H%M%S",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%Y:%m:%d %H:%M:%S",
        "%Y年%m月%d日 %H:%M",
    ],
)
def test_times_as_they_are_written(tmp_path, pattern):
    assert_array_equal(both_ways(tmp_path, TIMES.strftime(pattern)), TIMES)


def test_zones_clocks_and_months(tmp_path):
    cells = [
        "2024-03-25T16:30:00+02:00",
        "2024-03-25T14:30:00Z",
        "2024-03-25 16:30:00 GMT+0200",
        "2024-03-25 09:30 EST",
    ]
    assert both_ways(tmp_path, cells).tolist() == [TIMES[0]] * 4
    assert both_ways(tmp_path, ["25-Dec-75", "2024Q3", "03/2024"]).dt.strftime("%Y-%m").tolist() == [
        "1975-12",
        "2024-07",
        "2024-03",
    ]
    assert both_ways(tmp_path, ["9:05", "14:30", "11:00 pm"]).dt.strftime("%H%M").tolist() == ["0905", "1430", "2300"]
    assert both_ways(tmp_path, ["2024-03", "1999-12"]).dt.month.tolist() == [3, 12]


def test_day_or_month_first_is_settled_by_the_column_or_asked_for(tmp_path):
    with pytest.raises(DataError, match=r"line 3: '01/02/2024'.*--date-order"):
        both_ways(tmp_path, ["03/03/2024", "01/02/2024"])
    assert [both_ways(tmp_path, ["01/02/2024"], date_order=first)[0].month for first in ("day", "month")] == [2, 1]
    with pytest.raises(DataError, match="--date-order"):
        both_ways(tmp_path, ["24-03-25", "24-03-26"])
    assert both_ways(tmp_path, ["24-03-25"], date_order="year")[0] == pd.Timestamp("2024-03-25")
    for wrong in ("02/25/2024", "31/02/2024", "soon"):
        with pytest.raises(DataError, match=f"line 4: '{wrong}', in the time column 'c'"):
            both_ways(tmp_path, ["25/02/2024", "26/02/2024", wrong])


def dated(n_rows=120):
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(
        np.random.default_rng(0).choice(700, n_rows, replace=False), "D"
    )
    return pd.DataFrame({"when": days, "late": (days > "2024-01-15").astype(int)})


def test_time_is_a_number_in_every_format(tmp_path):
    frame = dated()
    save_arff(load(frame, labels="late"), tmp_path / "a.arff")
    rows = "".join(f"'{when:%d|%m|%y}',{late}\n" for when, late in frame.itertuples(index=False))
    (tmp_path / "b.arff").write_text(
        f"@relation r\n@attribute when date \"dd'|'MM|yy\"\n@attribute late {{0,1}}\n@data\n{rows}"
    )
    sources = [saved(tmp_path, frame, format) for format in ("csv", "parquet", "jsonl", "xlsx")]
    sources += [tmp_path / "a.arff", tmp_path / "b.arff", pl.from_pandas(frame).cast({"when": pl.Date})]
    sources += [
        frame.assign(when=each)
        for each in (frame["when"].dt.date, frame["when"].dt.to_period("D"), frame["when"].dt.tz_localize("UTC"))
    ]
    for source in sources:
        data = load(source, labels="late")
        assert data.kinds == {"when": "time"}
        assert_array_equal(data.X["when"], frame["when"])
    assert compare(data, "br", cv="weka", folds=3)["subset_accuracy"].mean() > 0.97
    assert "when <= 2024-01-" in C45Classifier().fit(data.X, data.Y[:, 0]).export_text()


def test_a_model_keeps_the_date_order_the_decimal_mark_and_the_unit(tmp_path):
    frame = dated().assign(load=np.linspace(500, 3000, 120).round(1))
    frame["heavy"] = (frame["load"] > 1500).astype(int)
    written = frame.assign(
        when=frame["when"].dt.strftime("%d/%m/%Y"),
        load=frame["load"].map("{:,} kg".format).str.translate(str.maketrans(".,", ",.")),
    )
    data = load(written, labels="late,heavy")
    new = pd.DataFrame({"load": ["2.500 kg", "2,500"], "when": ["01/02/2024", "02/01/2024"]})
    new.to_csv(tmp_path / "new.csv", sep=";", index=False)
    for X in (data.X, written[["when", "load"]]):
        save_model(BinaryRelevance().fit(X, data.Y), tmp_path / "m")
        model = load_model(tmp_path / "m")
        assert model.predict(new).tolist() == scores_of_file(model, tmp_path / "new.csv").tolist() == [[1, 1], [0, 0]]
    for wrong, message in (({"load": "12 lb"}, "the unit 'kg'"), ({"when": 20240201}, "held dates")):
        with pytest.raises(ValueError, match=message):
            model.predict(new.assign(**wrong))


def test_na_is_a_category_among_categories_and_a_gap_among_numbers(tmp_path):
    assert both_ways(tmp_path, ["NA", "EU", "", "N/A"]).tolist()[:2] == ["NA", "EU"]
    assert both_ways(tmp_path, ["NA", "EU", "", "N/A"]).isna().tolist() == [False, False, True, True]
    assert_array_equal(both_ways(tmp_path, ["NA", "1.5", "null"]), [np.nan, 1.5, np.nan])
    data = load(path := saved(tmp_path, pd.DataFrame({"region": ["NA", "EU"] * 20, "far": [1, 0] * 20})), labels="far")
    assert_array_equal(scores_of_file(BinaryRelevance().fit(data.X, data.Y), path), data.Y)


@pytest.mark.parametrize(
    "cells", [["AABB", "AaBb", "aabb"], ["AABB", "aabb"], ["CO", "Co", "co"], ["TP53", "Tp53"], ["mOhm", "MOhm"]]
)
def test_codes_that_differ_in_case_are_kept_apart(tmp_path, cells):
    assert both_ways(tmp_path, cells).tolist() == cells


def test_an_accent_is_one_letter_however_it_is_stored(tmp_path):
    assert both_ways(tmp_path, ["rose\u0301", "ros\u00e9", "red"]).tolist() == ["ros\u00e9", "ros\u00e9", "red"]


def test_words_that_differ_in_case_are_merged_and_named(tmp_path):
    with pytest.warns(DataWarning, match=r"In 'c'.*'RED' into 'Red', 'red' into 'Red'"):
        assert both_ways(tmp_path, ["RED", "Red", "red ", "Red", "blue"]).tolist() == ["Red"] * 4 + ["blue"]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_one_columns_decimal_comma_does_not_make_anothers_point_part_thousands(tmp_path, separator):
    frame = pd.DataFrame({"p": ["1,5", "2,25"], "q": ["1.125", "2.375"], "a": [0, 1]})
    frame.to_csv(path := tmp_path / "a.csv", sep=separator, index=False)
    if separator == ",":
        assert load(path, labels="a").X.to_numpy().tolist() == [[1.5, 1.125], [2.25, 2.375]]
    else:
        with pytest.raises(DataError, match=r"in '1.125', in the column 'q'.*--decimal"):
            load(path, labels="a")
    frame.assign(q=["1.125", "0.5"]).to_csv(path, sep=separator, index=False)
    assert load(path, labels="a").X.to_numpy().tolist() == [[1.5, 1.125], [2.25, 0.5]]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12", " 13.5", "1e3"], [12, 13.5, 1000]),
        (["12 kg", "13 kg", "1.5KG"], [12, 13, 1.5]),
        (["$1,200.50", "-$3"], [1200.5, -3]),
        (["12,5 €", "7 €"], [12.5, 7]),
        (["20°C", "-4.5°C", "3"], [20, -4.5, 3]),
    ],
)
def test_numbers_held_as_text_and_with_a_unit(tmp_path, cells, values):
    assert both_ways(tmp_path, cells).tolist() == values


def test_mixed_units_are_refused_by_name_and_codes_are_categories(tmp_path):
    with pytest.raises(DataError, match=r"'900 g', in the number column 'weight'.*mltorch.datasets.load"):
        BinaryRelevance().fit(pd.DataFrame({"weight": ["12 kg", "13 kg", "900 g"]}), [[1], [0], [1]])
    for cells in (
        ["1st", "2nd", "3rd"],
        ["12A", "12B", "3C"],
        ["10-20", "20-30"],
        ["1.10.2", "1.9.14"],
        ["3 months", "1 year"],
    ):
        assert both_ways(tmp_path, cells).tolist() == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["2WD", "4WD", "AWD"],
        ["1", "2", "3", "4+"],
        ["2010-11", "2011-12", "2012-13"],
        ["1:10", "1:50", "1:100"],
        ["Marvel 2012", "Marvel 2013"],
        ["(0, 18]", "(18, 40]", "(40, inf]"],
    ],
)
def test_categories_that_look_like_values(tmp_path, cells):
    assert both_ways(tmp_path, cells * 4).tolist() == cells * 4


def test_a_list_of_strings_is_text_and_one_of_arrays_is_vectors():
    Y = [[1], [0], [1], [0]] * 5
    assert BinaryRelevance().fit(["good oak", "bad pine", "good pine", "bad oak"] * 5, Y).predict(
        ["very good", "bad elm"]
    ).tolist() == [[1], [0]]
    vectors = pd.Series([np.array([0.5, y[0] / 3]) for y in Y])
    assert BinaryRelevance().fit(vectors, Y).predict(vectors).tolist() == Y


def test_declared_types_win_over_guesses(tmp_path):
    frame = pd.DataFrame({"zip": pd.Categorical(["01", "1", "2024-01-01"]), "a": [0, 1, 1]})
    for source in (frame, saved(tmp_path, frame, "parquet"), pl.from_pandas(frame)):
        assert load(source, labels="a").X["zip"].tolist() == frame["zip"].tolist()


@pytest.mark.parametrize("format", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("form", [list, np.array])
def test_lists_of_numbers_are_a_block_of_features(tmp_path, format, form):
    block = np.random.default_rng(0).normal(size=(60, 30)).round(4)
    frame = pd.DataFrame({"emb": [form(row.tolist()) for row in block[:-1]] + [None], "x": 0.5, "a": block[:, 7] > 0})
    block[-1] = np.nan
    data = load(path := saved(tmp_path, frame, format), labels="a")
    assert data.kinds == {"emb": "vector", "x": "number"} and data.feature_names[7] == "emb[7]"
    assert_array_equal(data.X.iloc[:, :30], block)
    for X in (data.X, frame[["emb", "x"]]):
        model = BinaryRelevance().fit(X, data.Y)
        assert_array_equal(model.predict(frame)[:-1], data.Y[:-1])
        assert_allclose(scores_of_file(model, path), model.predict_proba(data.X))
    for length, message in ((29, "lacks 1 of the 31"), (31, "longer than those in training")):
        with pytest.raises(DataError, match=message):
            model.predict(frame[:1].assign(emb=[[0.5] * length]))
    frame.at[3, "emb"] = form([1.5, 2.5])
    with pytest.raises(DataError, match="the list in 'emb' has 2 numbers, and most have 30"):
        load(saved(tmp_path, frame, format), labels="a")


def reviews(n_rows=200):
    rng = np.random.default_rng(0)
    Y = rng.integers(0, 2, (n_rows, 2))
    filler = [" ".join(rng.choice("the a of box came and it was very".split(), 7)) for _ in Y]  # noqa: SIM905
    return [f"{words}{', Broken!' * a}{' 很慢' * b}" for words, (a, b) in zip(filler, Y, strict=True)], Y


@pytest.mark.parametrize("spec", ALL)
def test_free_text_is_its_words(spec, tmp_path):
    texts, Y = reviews()
    frame = pd.DataFrame({"note": texts, "kind": ["u", "v"] * 100})
    for X in (texts, frame):
        save_model(make(spec).fit(X[:150], Y[:150]), tmp_path / "m")
        scores = load_model(tmp_path / "m").predict_proba(X[150:])
        differ = Y[150:, 0] != Y[150:, 1]
        assert ((scores[:, 0] > scores[:, 1]) == Y[150:, 0])[differ].mean() > 0.85


def test_two_columns_of_one_name_are_told_apart(tmp_path):
    (tmp_path / "a.csv").write_text("x,x,x (2),a\n1,2,3,1\n")
    (tmp_path / "a.arff").write_text(
        "@relation r\n" + "".join(f"@attribute '{n}' real\n" for n in ("x", "x", "x (2)", "a")) + "@data\n1,2,3,1\n"
    )
    for source in (
        tmp_path / "a.csv",
        tmp_path / "a.arff",
        pd.DataFrame([[1, 2, 3, 1]], columns=["x", "x", "x (2)", "a"]),
    ):
        assert load(source, labels="a").X.iloc[0].to_dict() == {"x": 1, "x (3)": 2, "x (2)": 3}


@pytest.mark.parametrize("gap", [",,", ", ,", ",", '"","",""'])
def test_an_empty_row_gets_an_empty_prediction(tmp_path, gap):
    model = BinaryRelevance().fit(pd.DataFrame({"x": [0.1, 0.2, 0.8, 0.9], "y": 0.5}), [[1, 0], [1, 0], [1, 1], [1, 1]])
    (path := tmp_path / "new.csv").write_text(f"k,x,y\nu,0.1,1\n{gap}\n\nv,0.9,1\n")
    assert predict_file(model, path, tmp_path / "out.jsonl", id_column="k") == 3
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [list(row.values()) for row in rows] == [["u", ["y0"]], [None, []], ["v", ["y0", "y1"]]]
    assert_array_equal(scores_of_file(model, path), [[1, 0], [np.nan, np.nan], [1, 1]])


def test_info_shows_each_kind_and_what_was_left_out_or_merged(run, tmp_path):
    texts, Y = reviews(120)
    frame = dated().assign(
        sku=range(120), note=texts, colour=["Red", "red", "Red", "blue"] * 30, size=Y[:, 0] / 3, junk=1
    )
    status, out, errors = run(
        "info", saved(tmp_path, frame.assign(emb=[[0.5, 1.5]] * 120)), "--labels", "late", "--ignore", "junk"
    )
    lines = {" ".join(line.split()) for line in out.splitlines()}
    assert status == 0 and not errors and "'red' into 'Red'" in out
    assert lines >= {"when time", "note text", "colour category", "size number", "emb vector"}
    assert lines >= {"sku left out: identifier", "junk left out: ignored"}

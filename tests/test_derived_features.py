"""Calendar fields, time differences, codes and tag sets: their types, their values, and their use by every command."""

import io
import json
import zipfile
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mltorch import BinaryRelevance, compare, describe_model, load_model, predict_file, save_model
from mltorch.datasets import DataError, load
from mltorch.datasets.joining import join
from mltorch.features.schema import Schema
from mltorch.inspection.drift import drift_table
from tests.helpers import ALL, make, saved

pytestmark = pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")
LABEL_SOURCES = {"weekend": "ordered", "slow": "arrived", "north": "address", "fragile": "keywords", "vip": "buyer_id"}
EXPECTED_KINDS = {"ordered": "time", "arrived": "time", "address": "code", "keywords": "tags", "buyer_id": "category"}


def make_postcodes(areas, rng):
    letters = rng.choice(list("ABDEFGHJLN"), (len(areas), 2))
    return [
        f"{area}{rng.integers(1, 15)} {rng.integers(10)}{a}{b}" for area, (a, b) in zip(areas, letters, strict=True)
    ]


def make_shipments(row_count=300, seed=0):
    """Return features in order of time, and labels that each depend on one column."""
    rng = np.random.default_rng(seed)
    ordered = pd.Timestamp("2022-01-13") + pd.to_timedelta(np.sort(rng.integers(0, 1100, row_count)), "D")
    days, areas = rng.choice([1, 2, 3, 15, 16, 17], row_count), rng.choice(["LS", "NE", "SW", "CF"], row_count)
    keywords = [
        rng.choice(["glass", "red", "big box", "gift", "toy"], rng.integers(1, 4), False).tolist() for _ in days
    ]
    buyers = rng.integers(810, 816, row_count)
    X = pd.DataFrame(
        {
            "ordered": ordered.strftime("%d/%m/%Y"),
            "arrived": (ordered + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d"),
            "address": make_postcodes(areas, rng),
            "keywords": [", ".join(words) for words in keywords],
            "buyer_id": buyers,
        }
    )
    labels = [
        ordered.day_of_week >= 5,
        days > 9,
        np.isin(areas, ["LS", "NE"]),
        ["glass" in k for k in keywords],
        buyers % 2,
    ]
    return X, pd.DataFrame(dict(zip(LABEL_SOURCES, labels, strict=True))).astype(int)


def decode_features(X, new_rows=None):
    """Return the features that a schema fitted on X gives for `new_rows`, by name, with categories as their text."""
    schema, features = Schema.learn(X, "auto")
    matrix = (features if new_rows is None else schema.encode(new_rows, "")).matrix
    columns = dict(zip(schema.feature_names(), sp.csr_array(matrix).toarray().T.tolist(), strict=True))
    for index, categories in schema.categories.items():
        name = schema.feature_names()[index]
        columns[name] = [categories[int(code)] if code >= 0 else None for code in columns[name]]
    return columns


def load_column(tmp_path, name, cells, format="csv", **options):
    frame = pd.DataFrame({name: cells, "size": 1, "label": np.arange(len(cells)) % 2})
    return load(saved(tmp_path, frame, format), labels="label", **options)


def predict_file_scores(model, path):
    predict_file(model, path, output := io.StringIO(), scores=True)
    return pd.read_csv(io.StringIO(output.getvalue())).to_numpy()


ZONED_TIMES = st.builds(
    lambda time, quarters: time.replace(microsecond=0, tzinfo=timezone(timedelta(minutes=15 * quarters))),
    st.datetimes(datetime(1901, 1, 1), datetime(2200, 1, 1)),
    st.integers(-48, 56),
)


@settings(max_examples=25)
@given(st.lists(ZONED_TIMES, min_size=1, max_size=8))
def test_calendar_fields_are_in_each_rows_local_time(times):
    times = [*times, datetime(2024, 3, 4, 5, tzinfo=UTC), datetime(2024, 6, 8, 9, tzinfo=UTC)]
    frame = pd.DataFrame({"sent": [time.isoformat() for time in times]})
    loaded = load(frame.assign(label=1), labels="label").X
    for X, rows in ((frame, times), (loaded, times), (loaded[::-1], times[::-1])):
        features = decode_features(X)
        assert features["sent"] == [time.timestamp() for time in rows]
        assert features["sent: weekday"] == [time.strftime("%a") for time in rows]
        assert features["sent: month"] == [time.strftime("%b") for time in rows]
        assert features["sent: hour"] == [str(time.hour) for time in rows]
        assert_allclose(features["sent: time of day"], [t.hour + t.minute / 60 + t.second / 3600 for t in rows])


def test_a_named_zone_follows_daylight_saving_time(tmp_path):
    times = pd.date_range("2024-03-01", periods=40, freq="31h", tz="America/New_York")
    frame = pd.DataFrame({"sent": times, "label": 1})
    for source in (frame, pl.from_pandas(frame), saved(tmp_path, frame), saved(tmp_path, frame, "parquet")):
        X = load(source, labels="label").X
        assert decode_features(X)["sent: hour"] == list(map(str, times.hour))
        assert decode_features(X[20:].reset_index(drop=True))["sent: hour"] == list(map(str, times.hour[20:]))


def test_only_varying_fields_and_differences_are_features():
    mondays = pd.date_range("2024-01-01", periods=10, freq="7D")
    frame = pd.DataFrame({"start": mondays, "billed": mondays + pd.Timedelta(days=7), "clock": "09:30"})
    frame["end"] = (mondays + pd.to_timedelta(14 * np.arange(10), "D")).where(np.arange(10) != 3)
    features = decode_features(frame)
    assert set(features) - set(frame) == {
        *("start: month", "billed: month", "end: month", "end: days since start", "end: days since billed")
    }
    assert_array_equal(features["end: days since start"], [0, 14, 28, np.nan, 56, 70, 84, 98, 112, 126])
    assert features["end: month"][2:5] == ["Feb", None, "Mar"]
    assert set(decode_features(pd.DataFrame({"period": ["2024-01", "2024-02"]}))) == {"period", "period: month"}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("zip", ["01234", "99501", "10001"]),
        ("branch", ["007", "120", "033"]),
        ("department", ["01", "75", "13", "09", "44", "62", "59", "69", "31", "33", "06", "2A"]),
        *((name, ["5164", "5390", "5001"]) for name in ("customer_id", "StoreID", "Account No", "product code", "PLZ")),
        ("user_id", [str(2**60 + offset) for offset in range(3)]),
    ],
)
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_recurring_codes_are_categories(tmp_path, name, values, format):
    data = load_column(tmp_path, name, values * 10, format)
    assert data.kinds[name] == "category" and data.X[name].tolist() == values * 10


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("rooms", ["1", "2", "12"]),
        ("passenger_number", ["1", "2", "12"]),
        ("minutes", ["05", "7", "130"]),
        ("length", ["1200 mm", "1350 mm", "2000 mm"]),
        ("code", ["0", "0", "3"]),
        *((name, ["120", "340", "515"]) for name in ("lines_of_code", "LinesOfCode", "PAID", "votes_no", "num_ids")),
    ],
)
def test_counts_and_measurements_stay_numbers(tmp_path, name, cells):
    assert load_column(tmp_path, name, cells * 10).X[name].tolist() == [float(c.split()[0]) for c in cells] * 10


def test_keep_and_categorical_features_leave_an_integer_key_a_number(tmp_path):
    assert load_column(tmp_path, "shop_id", [3, 5, 9] * 10, keep="shop_id").kinds["shop_id"] == "number"
    frame = pd.DataFrame({"shop_id": [3.0, 5, 9] * 10})
    assert Schema.learn(frame, None)[0].n_values.tolist() == [0]
    assert Schema.learn(frame, "auto")[0].n_values.tolist() == [3]
    assert frame["shop_id"].tolist() == [3, 5, 9] * 10


def test_a_key_stays_a_category_in_a_file_that_is_sorted_by_it(tmp_path):
    assert load_column(tmp_path, "customer_id", np.arange(100, 140).repeat(8)).kinds["customer_id"] == "category"


@pytest.mark.parametrize(
    ("name", "pattern", "regions"),
    [
        ("where", "{region}{digit} {other}{letters}", ["L", "LS", "EH"]),
        ("where", "{region}{digit}{other}{letters}", ["bt", "ne", "sw"]),
        ("where", "{region}{digit}B {other}{letters[0]}{digit}", ["K", "M", "V"]),
        ("where", "{region}{digit}{other} {letters}", ["10", "35", "97"]),
        ("where", "{region}{digit}{other}-{number:04}", ["021", "606", "941"]),
        ("Postal Code", "{region}{number:04}", ["0", "4", "8"]),
        ("item", "{region}-{number}{other}", ["TOY", "FOOD", "TOOL"]),
    ],
)
def test_a_new_code_is_predicted_from_its_prefix(tmp_path, name, pattern, regions):
    rng = np.random.default_rng(0)
    region_indices = rng.integers(0, 3, 150)
    codes = [
        pattern.format(
            region=regions[index],
            digit=rng.integers(1, 10),
            other=rng.integers(10),
            letters="".join(rng.choice(list("ABDEHJNPRT"), 2)),
            number=rng.integers(10_000),
        )
        for index in region_indices
    ]
    data, Y = load_column(tmp_path, name, codes[:120]), np.eye(3, dtype=int)[region_indices]
    assert data.kinds[name] == "code" and data.X[name].tolist() == codes[:120]
    new_rows = pd.DataFrame({name: [code.lower() for code in codes[120:]], "size": 1})
    assert_array_equal(BinaryRelevance().fit(data.X, Y[:120]).predict(new_rows), Y[120:])


def test_a_zip_code_that_lost_its_leading_zero_keeps_its_category_and_prefix():
    codes = [f"{region}{number:03}" for region in ("02", "21", "94") for number in range(10)]
    features = decode_features(pd.DataFrame({"zip": codes * 4}), pd.DataFrame({"zip": [2003, 2999, 21003]}))
    assert features == {"zip": ["02003", None, "21003"], "zip: prefix 1": ["0", "0", "2"]}


@pytest.mark.parametrize("pattern", ["{:06}", "INV-{:04}", "{letter}{:05}"])
def test_a_running_code_is_an_identifier_and_gives_no_prefixes(tmp_path, pattern):
    codes = [pattern.format(row, letter="AB"[row % 2]) for row in np.random.default_rng(0).permutation(200)]
    assert load_column(tmp_path, "entry", codes).left_out == {"entry": "identifier"}


@pytest.mark.parametrize(
    ("format", "format_cell"),
    [
        *(("csv", function) for function in (", ".join, ";".join, " | ".join, str, json.dumps)),
        *((format, list) for format in ("parquet", "jsonl")),
    ],
)
def test_each_keyword_is_an_indicator(tmp_path, format, format_cell):
    keywords = [cell.split(", ") for cell in make_shipments(60)[0]["keywords"]] + [[]]
    cells = list(map(format_cell, keywords))
    expected = {f"words: {tag}": [float(tag in row) for row in keywords] for tag in set().union(*keywords)}
    data = load_column(tmp_path, "words", cells, format)
    assert data.kinds["words"] == "tags"
    for X in (data.X[["words"]], pd.DataFrame({"words": cells}), pl.DataFrame({"words": cells})):
        assert decode_features(X) == expected
    features = decode_features(data.X, pd.DataFrame({"words": [format_cell(["GIFT", "unseen"])], "size": 0}))
    assert {name for name, values in features.items() if values == [1]} == {"words: gift"}


@settings(max_examples=25)
@given(st.lists(st.lists(st.sampled_from(["a,b", "c;d", 'say "x"', "[e", "é", "f g"]), min_size=1), min_size=1))
def test_the_items_of_a_list_are_never_split(lists):
    features = decode_features(load(pd.DataFrame({"c": lists * 2, "label": 1}), labels="label").X)
    assert features == {f"c: {tag}": [float(tag in row) for row in lists * 2] for tag in set().union(*lists)}


def test_many_tags_and_lists_of_integer_codes_give_sparse_indicators():
    rng = np.random.default_rng(0)
    lists = [rng.choice(90, rng.integers(1, 6), replace=False).tolist() for _ in range(400)]
    schema, features = Schema.learn(pd.DataFrame({"parts": lists}), "auto")
    assert sp.issparse(features.matrix) and schema.is_binary.all() and not schema.is_term.any()
    assert_array_equal(features.matrix.toarray(), [[code in row for code in range(90)] for row in lists])


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["Leeds, UK", "York, UK", "Lyon, FR", "Nice, FR"] * 5, "category"),
        (["Call, text or chat", "Post", "Email"] * 5, "category"),
        ([f"well, order {row} came late, and it was wet" for row in range(30)], "text"),
    ],
)
def test_a_comma_alone_does_not_make_a_tag_set(tmp_path, cells, kind):
    assert load_column(tmp_path, "c", cells).kinds["c"] == kind


@pytest.mark.parametrize("lists", [[f"{a},{b}" for b in range(7) for a in range(1, b)], ["1,2,3", "2,4,6", "5,1"]])
def test_lists_among_single_codes_are_sets(tmp_path, lists):
    cells = (list("123456") + lists) * 3
    features = decode_features(load_column(tmp_path, "pets", cells).X[["pets"]])
    assert features == {f"pets: {code}": [float(code in cell) for cell in cells] for code in "123456"}


def test_a_column_that_may_be_codes_or_decimals_is_refused_and_each_option_reads_it(tmp_path):
    cells = ["1", "2", "1,2", "3", "4"] * 4
    with pytest.raises(DataError, match=r"line 4: '1,2'.*--decimal.*--nominal"):
        load_column(tmp_path, "pets", cells)
    assert load_column(tmp_path, "pets", cells, decimal=",").X["pets"].tolist() == [1, 2, 1.2, 3, 4] * 4
    assert load_column(tmp_path, "pets", cells, nominal="pets").X["pets"].tolist() == cells
    assert decode_features(load_column(tmp_path, "pets", cells, decimal=".").X)["pets: 2"] == [0, 1, 1, 0, 0] * 4


@pytest.mark.parametrize(("other_cell", "kind"), [("0.25", "tags"), ("0,25", "number")])
def test_another_columns_decimal_separator_decides_between_codes_and_decimals(other_cell, kind):
    frame = pd.DataFrame({"pets": ["1", "2", "1,2", "3", "4"] * 4, "rate": other_cell, "label": 1})
    assert load(frame, labels="label").kinds == {"pets": kind, "rate": "number"}


@pytest.mark.parametrize("values", [np.arange(2, 11).repeat(3) / 2, np.arange(10, 100) / 10])
def test_decimal_commas_stay_numbers(tmp_path, values):
    assert_array_equal(load_column(tmp_path, "c", [f"{v:g}".replace(".", ",") for v in values]).X["c"], values)


def test_a_percentage_is_its_number_unless_the_column_mixes_scales(tmp_path):
    assert load_column(tmp_path, "c", ["31%", "0.5 %", "-2%", "0"]).X["c"].tolist() == [31, 0.5, -2, 0]
    assert load_column(tmp_path, "c", ["12,5%", "7%"]).X["c"].tolist() == [12.5, 7]
    for cells, line in ((["31%", "20%", "0.31"], "line 4: '0.31'"), (["0.2", "31%", "0.4"], "line 3: '31%'")):
        with pytest.raises(DataError, match=f"{line}.*every value needs the sign"):
            load_column(tmp_path, "c", cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "2"],
        ["2024-03-25", "2024-04-02"],
        ["red", "blue"],
        ["red"],
        ["red;blue", "red", "blue"],
        [f"note number {row} of many" for row in range(12)],
    ],
)
def test_spreadsheet_errors_are_missing_values(tmp_path, cells):
    errors = ["#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#WERT!", "Err:502"]
    expected = load_column(tmp_path, "c", cells * 2 + [""] * len(errors)).X
    pd.testing.assert_frame_equal(load_column(tmp_path, "c", cells * 2 + errors).X, expected)
    schema = Schema.learn(expected, "auto")[0]
    encoded = [schema.encode(pd.DataFrame({"c": [cell], "size": 1}), "").matrix for cell in ("#REF!", None)]
    assert_array_equal(*(sp.csr_array(matrix).toarray() for matrix in encoded))


@pytest.mark.parametrize("spec", ALL)
def test_every_method_ranks_later_rows_and_predicts_a_one_row_file(spec, tmp_path):
    X, Y = make_shipments()
    save_model(make(spec).fit(X[:240], Y[:240]), tmp_path / "model")
    model = load_model(tmp_path / "model")
    scores, is_positive = np.asarray(model.predict_proba(X[240:])), Y[240:].to_numpy(bool)
    label_pairs = is_positive[:, :, None] & ~is_positive[:, None, :]
    assert (scores[:, :, None] > scores[:, None, :])[label_pairs].mean() > 0.75
    assert_allclose(predict_file_scores(model, saved(tmp_path, X[-1:])), scores[-1:], atol=1e-4)


@pytest.mark.parametrize("spec", ["br", "linear"])
def test_explanations_name_the_source_column(spec):
    X, Y = make_shipments()
    model = make(spec).fit(X[:240], Y[:240])
    reasons = model.explain(X[240:], n_features=1)
    assert reasons.groupby("label")["feature"].agg(lambda names: names.mode()[0]).to_dict() == LABEL_SOURCES
    assert set(model.explain(X[240:], n_features=None)["feature"]) <= set(X) and not reasons["is_word"].any()


def test_drift_in_one_derived_feature_is_reported_under_its_column():
    (X, Y), (new_rows, _) = make_shipments(), make_shipments(seed=1)
    model = BinaryRelevance().fit(X, Y)

    def find_drifted_columns(rows):
        histograms = model.profile_.count(model.schema_, model.schema_.encode(rows, "").matrix)
        table = drift_table(model.schema_, model.profile_, histograms)
        assert sorted(table.index) == sorted(X)
        return table.index[table["drifted"]].tolist()

    assert find_drifted_columns(new_rows) == []
    assert find_drifted_columns(new_rows.assign(keywords=new_rows["keywords"] + ", toy")) == ["keywords"]
    next_day = pd.to_datetime(new_rows["ordered"], dayfirst=True) + pd.Timedelta(days=1)
    assert find_drifted_columns(new_rows.assign(arrived=next_day)) == ["arrived"]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_test_set_and_a_study_take_the_training_types(tmp_path, format):
    X, Y = make_shipments()
    frame = X.join(Y).assign(keywords=X["keywords"].str.split(", ") if format == "parquet" else X["keywords"])
    train = load(saved(tmp_path, frame[:297], format), labels=list(Y))
    test = load(saved(tmp_path, frame[297:], format), labels=list(Y), like=train)
    model = BinaryRelevance().fit(train.X, train.Y)
    assert train.kinds == test.kinds == describe_model(model).columns == EXPECTED_KINDS
    assert_array_equal(model.predict(test.X), Y[297:])
    assert decode_features(joined := join(train, test).X) == decode_features(X) and len(joined) == 300
    assert compare(train, "br", folds=2, metrics=["micro_f1"], on_error="raise")["micro_f1"].min() > 0.95


def test_info_names_the_types(run, tmp_path):
    X, Y = make_shipments(60)
    status, output, _ = run("info", saved(tmp_path, X.join(Y)), "--labels", "last:5")
    lines = {" ".join(line.split()) for line in output.splitlines()}
    assert status == 0 and lines >= {f"{name} {kind}" for name, kind in EXPECTED_KINDS.items()}


def test_a_format_4_model_keeps_only_the_seconds_of_a_time():
    schema = load_model(Path(__file__).parent / "stored" / "models-4" / "kinds.mltorch").schema_
    assert [name for name in schema.feature_names() if name.startswith("sold")] == ["sold"]


@pytest.mark.parametrize(("original", "damaged"), [('"weekday"', '"season"'), ('"leading letters"', '"(a"')])
def test_a_model_with_an_unknown_derived_feature_is_refused(tmp_path, original, damaged):
    save_model(BinaryRelevance().fit(*make_shipments(60)), tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as source, zipfile.ZipFile(tmp_path / "damaged", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(original.encode(), damaged.encode()))
    with pytest.raises(ValueError, match="cannot have"):
        load_model(tmp_path / "damaged")

"""Whatever would flatter a score: identifiers, copies of rows, and columns that restate the labels."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from mltorch import BinaryRelevance, compare, cross_validate
from mltorch.datasets import DataError, Dataset, DataWarning, load, save_arff
from mltorch.evaluation import WekaKFold
from mltorch.model_selection.kfold import create_splitter
from tests.helpers import public, saved

pytestmark = pytest.mark.filterwarnings("ignore::mltorch.datasets.DataWarning")
N = 200


def noise(seed=0):
    """Features that say nothing, in rows that are sorted by tag."""
    frame = pd.DataFrame(np.random.default_rng(seed).random((N, 4)).round(5), columns=list("pqrs"))
    return frame.assign(tags=np.repeat(["oak", "oak;pine", "pine", "elm", "ash;elm"], N // 5))


def f1(data, method="br", **options):
    return compare(data, method, folds=4, metrics=["micro_f1"], on_error="raise", **options)["micro_f1"].mean()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, np.arange(N) + 1) for name in ("sku", "No", "Unnamed: 0", "lfd", "编号")),
        *((name, np.arange(N) + 7001) for name in ("Sale No", "Sales Order", "Weight Ticket", "Day Book", "total")),
        ("Sales Order", np.random.default_rng(0).integers(1, 4, N).cumsum()),
        ("entry", 5000 - 10 * np.arange(N)),
        ("record", np.sort(np.random.default_rng(0).choice(2 * N, N, replace=False))),
        ("customerId", np.sort(np.random.default_rng(0).choice(10**9, N))),
        ("PMID", np.random.default_rng(0).integers(1, 40, N).cumsum()),
        ("id", np.arange(N) // 3),
        ("code", [f"K-{i:04}" for i in range(N)]),
        ("id", [f"{i}A" if i % 3 == 0 else str(i) for i in range(N)]),
    ],
)
def test_an_identifier_is_left_out_and_said_to_be(tmp_path, name, values):
    frame = noise().assign(**{name: values})
    for source in (saved(tmp_path, frame), saved(tmp_path, frame.sample(frac=1, random_state=0), "parquet"), frame):
        with pytest.warns(DataWarning, match=f"'{name}' looks like an identifier.*--keep"):
            data = load(source, tags="tags")
        assert (data.feature_names, data.left_out) == (list("pqrs"), {name: "identifier"})
    with pytest.warns(DataWarning, match=f"'{name}' looks like an identifier"):
        model = BinaryRelevance().fit(frame.drop(columns="tags"), data.Y)
    expected = BinaryRelevance().fit(data.X, data.Y).predict_proba(data.X)
    assert_array_equal(model.predict_proba(frame), expected)
    assert_array_equal(model.predict_proba(data.X), expected)


def test_a_number_that_only_ascends_is_left_out_of_every_shuffled_fold():
    frame = noise().assign(ticket=np.random.default_rng(0).integers(1, 40, N).cumsum())
    assert load(frame, tags="tags").left_out == {"ticket": "identifier"}
    assert f1(Dataset(frame.drop(columns="tags"), frame["tags"].str.split(";"))) < 0.5


def test_keep_and_arff_keep_a_running_number_in_every_fold(tmp_path):
    frame = noise().assign(sku=np.arange(N))
    assert f1(load(frame, tags="tags")) < 0.5
    assert f1(Dataset(frame.drop(columns="tags"), frame["tags"].str.split(";"))) < 0.5
    kept = load(frame, tags="tags", keep="sku")
    save_arff(kept, tmp_path / "a.arff")
    assert f1(kept) == f1(load(tmp_path / "a.arff")) > 0.9


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", 1800 + np.arange(N)),
        ("price", np.sort(np.random.default_rng(0).choice(10**6, N, replace=False))),
        ("rooms", np.random.default_rng(0).integers(1, 60, N)),
        ("number_of_parts", np.random.default_rng(0).integers(1, 10**5, N)),
        ("temp", np.sort(np.random.default_rng(0).integers(0, 90, N))),
        *((name, np.random.default_rng(0).integers(1, 900, N).cumsum()) for name in ("mileage", "Laufleistung")),
        ("mileage", np.sort(np.random.default_rng(0).integers(0, 150_000, N))),
        ("logged", 1_700_000_000 + 3600 * np.arange(N)),
        ("sold", pd.date_range("2024-01-01", periods=N).strftime("%Y%m%d").astype(int)),
        ("heat_index", np.random.default_rng(0).integers(1, 900, N)),
        ("NO", np.random.default_rng(0).integers(1, 300, N)),
        ("price index", np.arange(N) / 7),
    ],
)
def test_a_measure_is_no_identifier(name, values):
    assert load(noise().assign(**{name: values}), tags="tags").kinds[name] == "number"


def test_a_named_index_is_an_identifier(tmp_path):
    frame = noise().set_index(pd.Index(np.arange(N) ** 2, name="article"))
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", frame):
        assert load(source, tags="tags").left_out == {"article": "identifier"}
        assert load(source, tags="tags", keep="article").feature_names == [*"pqrs", "article"]


@pytest.mark.parametrize("numbers", [np.tile(np.arange(N), 2), np.arange(2 * N)])
def test_copies_stay_in_one_fold_unless_a_split_is_named(numbers):
    once = noise().assign(tags=noise()["tags"].sample(frac=1, random_state=0).to_numpy())
    data = load(pd.concat([once, once]).assign(entry=numbers), tags="tags")
    assert data.feature_names == list("pqrs")
    with pytest.warns(DataWarning, match="200 rows are copies of others"):
        assert f1(data, "brknn:k=1") < 0.45
    with pytest.warns(DataWarning, match="tested with a copy among the training rows"):
        assert f1(data, "brknn:k=1", cv="weka") > 0.75
    assert f1(replace(data, groups=np.arange(2 * N) // 2 + np.arange(2 * N) % 2 * N), "brknn:k=1") < 0.45


def test_a_copy_may_differ_in_its_source_and_its_last_digits():
    X = noise().drop(columns="tags")
    both = pd.concat([X.assign(source="a"), X.astype(np.float32).assign(source="b")], ignore_index=True)
    assert_array_equal(create_splitter(both, np.eye(2 * N, 2)).duplicates, np.tile(np.arange(N), 2))


def test_copies_are_found_in_sparse_rows_and_texts_but_not_where_they_are_chance():
    rng = np.random.default_rng(0)
    Y, twice = rng.integers(0, 2, (2 * N, 2)), np.tile(np.arange(N), 2)
    sparse = sp.csr_array(rng.random((N, 300)) < 0.05)
    texts = [f"a text on item {i} of the list" for i in twice]
    for X in (sparse[twice], texts):
        assert_array_equal(create_splitter(X, Y).duplicates, twice)
    for X in (
        rng.integers(0, 3, (2 * N, 4)),
        sp.csr_array(rng.random((2 * N, 12)) < 0.1),
        np.eye(5).repeat(4, 1)[twice % 5],
    ):
        assert create_splitter(X, Y).duplicate_count == 0


def test_copies_between_training_and_test_file_are_counted(run, tmp_path):
    warnings.simplefilter("default")
    saved(tmp_path, noise(), name="train"), saved(tmp_path, pd.concat([noise()[:30], noise(1)[:50]]), name="test")
    status, _, errors = run(
        *["compare", "train.csv", "--test", "test.csv", "--tags", "tags", "--methods", "br", "--out", "study"]
    )
    assert status == 0 and "30 of the 80 test rows are copies of training rows" in errors
    assert "30 of the 80 test rows" in (tmp_path / "study" / "report.html").read_text()


def test_a_public_dataset_keeps_its_published_folds(shared):
    data = public(shared, "enron")
    with pytest.warns(DataWarning, match="tested with a copy"):
        results = cross_validate(BinaryRelevance(), data, folds=2)
    assert results.settings["datasets"]["enron"]["split"] == repr(WekaKFold(2))


def with_labels():
    frame = noise().sample(frac=1, random_state=0)
    return frame.assign(**{tag: frame["tags"].str.contains(tag).astype(int) for tag in ("oak", "pine", "elm", "ash")})


@pytest.mark.parametrize(
    "spell",
    [
        lambda tags: tags,
        lambda tags: tags.str.upper().str.replace(";", " "),
        lambda tags: tags.str.split(";").map(str),
        lambda tags: tags.str.split(";"),
        lambda tags: tags.str.replace(";", "_"),
        lambda tags: [[float(tag in cell) for tag in ("oak", "pine", "elm")] for cell in tags],
        lambda tags: ["".join(str(int(tag in cell)) for tag in ("oak", "pine", "elm")) for cell in tags],
        lambda tags: tags.replace({"oak": "Eiche", "pine": "Kiefer", "elm": "Ulme", "ash": "Esche"}, regex=True),
    ],
)
@pytest.mark.parametrize("labels", ["oak,pine,elm,ash", "oak,pine"])
def test_a_column_of_tags_beside_the_labels_is_refused_by_name(spell, labels):
    frame = with_labels().assign(tags=lambda frame: spell(frame["tags"]))
    with pytest.raises(DataError, match=r"'tags' restates the labels.*--ignore"):
        load(frame, labels=labels)
    assert "tags" not in load(frame, labels=labels, ignore="tags").feature_names


def test_label_columns_beside_the_tags_are_refused_by_name():
    frame = with_labels().rename(columns={"oak": "is_oak"})
    with pytest.raises(DataError, match="'is_oak' restates the labels"):
        load(frame, tags="tags")
    assert "is_oak" in load(frame, tags="tags", keep="is_oak,pine,elm,ash").feature_names


def test_a_feature_that_merely_predicts_a_label_is_kept():
    frame = with_labels()
    words = [f"item {i} is made of {tags.replace(';', ' and ')} wood" for i, tags in enumerate(frame.pop("tags"))]
    frame = frame.assign(hard=frame["oak"], region=np.where(frame["pine"], "north", "south"), note=words)
    assert load(frame, labels="oak,pine,elm,ash").feature_names == [*"pqrs", "hard", "region", "note"]


def test_fit_refuses_a_frame_that_still_has_its_labels_and_leaves_out_customers_numbers():
    rng = np.random.default_rng(0)
    Y = pd.DataFrame(rng.integers(2, size=(60, 3)), columns=["oak", "elm", "ash"])
    X, tags = pd.DataFrame({"size": rng.random(60)}), [list(Y.columns[row == 1]) for row in Y.to_numpy()]
    for frame, labels in ((X.join(Y), Y), (X.assign(tags=list(map(";".join, tags))), tags)):
        with pytest.raises(ValueError, match="restates the labels"):
            BinaryRelevance().fit(frame, labels)
    kept = load(X.join(Y).assign(is_oak=Y.oak), labels=list(Y), keep="is_oak")
    assert BinaryRelevance().fit(kept.X[:50], kept.Y[:50]).n_features_in_ == 2
    numbered = X.join(Y).assign(**{"Kunden-Nr": rng.choice(10**6, 60, replace=False)})
    assert load(numbered, labels=list(Y)).left_out == {"Kunden-Nr": "identifier"}

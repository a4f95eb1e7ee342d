"""Saving and loading models, and predicting files."""

import csv
import io
import json
import random
import re
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import mltorch
from mltorch import BinaryRelevance, TunedThreshold, load_model, predict_file, save_model
from mltorch.datasets import DataError, Dataset, DataWarning, load, save_arff
from mltorch.datasets.formats import streams
from mltorch.methods.powerset import describe_unscored_labels
from tests.helpers import ALL, make, mixed_data, numeric_data

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("spec", "base"), [(spec, None) for spec in ALL] + [("cc", base) for base in ("cart", "logistic", "svm", "nb")]
)
def test_a_model_comes_back_whole(spec, base, tmp_path):
    frame, Y = mixed_data()
    for X in (frame, sp.random_array((120, 300), density=0.02, format="csr", rng=0)):
        model = make(spec, base, n_jobs=1).fit(X, pd.DataFrame(Y, columns=list("pqrs")))
        save_model(model, tmp_path / "model")
        loaded = load_model(tmp_path / "model", device="cpu")
        assert_array_equal(loaded.predict_with_scores(X), model.predict_with_scores(X))
        assert (repr(loaded), loaded.label_names_, loaded.schema_.names) == (
            repr(model),
            list("pqrs"),
            model.schema_.names,
        )


def test_files_of_every_released_format_give_their_answers():
    kinds = set()
    for folder in STORED.glob("models-*"):
        X, answers = (pd.read_csv(folder / "rows.csv"), np.load(folder / "answers.npz"))
        for path in folder.glob("*.mltorch"):
            model = load_model(path)
            kinds.add(type(model).__name__)
            assert_array_equal(model.predict(X), answers[f"{path.stem} predict"])
            assert_allclose(model.predict_proba(X), answers[f"{path.stem} predict_proba"], atol=1e-6)
    assert kinds == {name for name in mltorch.__all__ if name[0].isupper()}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_base_learners_of_an_earlier_scikit_learn_open(tmp_path):
    """The files are those of mltorch 0.2.0 with scikit-learn 1.9."""
    folder = STORED / "scikit-learn-1.9"
    answers = np.load(folder / "answers.npz")
    for base in ("logistic", "svm", "nb"):
        save_model(load_model(folder / f"{base}.mltorch"), tmp_path / base)
        assert_allclose(load_model(tmp_path / base).predict_proba(answers["X"]), answers[base], atol=1e-12)
    with pytest.raises(ImportError, match=r"scikit-learn==1\.9"):
        load_model(folder / "adaboost.mltorch", trusted=["sklearn.tree._tree.Tree"])


def test_a_model_whose_feature_range_overflows_loads_again(tmp_path):
    X, Y = mixed_data(40, missing=False)
    X.loc[:1, "a"] = [-1.7e308, 1.7e308]
    with np.errstate(over="ignore"):
        save_model(model := make("mlknn:k=3").fit(X, Y), tmp_path / "m")
    assert_array_equal(load_model(tmp_path / "m").predict_proba(X), model.predict_proba(X))


def test_a_migrated_model_refits_as_it_was_fitted_and_saves_again(tmp_path):
    model, (X, Y) = load_model(STORED / "models-1" / "default.mltorch"), mixed_data(40)
    save_model(model, tmp_path / "m")
    assert_array_equal(load_model(tmp_path / "m").predict_proba(X), model.predict_proba(X))
    assert_allclose(clone(model).fit(X, Y).predict_proba(X), model.predict_proba(X), atol=1e-6)


def rewritten(source, target, change):
    """A valid zip in which `change(name, content)` has replaced each member."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def test_label_sets_that_do_not_exist_are_refused_before_compiled_code_reads_them(tmp_path, monkeypatch):
    model = make("rakel").fit(*mixed_data(40))
    model.bank_.label_sets.starts += 10**12
    save_model(model, tmp_path / "m")
    monkeypatch.setattr("mltorch.runtime.sparse_rows._MOST_DENSE_CELLS", 0)
    with pytest.raises(ValueError, match="is damaged"):
        load_model(tmp_path / "m")


@pytest.mark.parametrize("change", [lambda o: o + 10**9, lambda o: o * 0, lambda o: o[1:], lambda o: o[:, 1:]])
def test_chains_that_do_not_fit_are_refused_before_compiled_code_follows_them(change, tmp_path):
    model = make("ecc:n_chains=2").fit(*numeric_data(40))
    model.orders_ = change(model.orders_)
    save_model(model, tmp_path / "m")
    with pytest.raises(ValueError, match="its chains do not fit its labels"):
        load_model(tmp_path / "m")


def test_an_inner_model_with_other_labels_is_refused(tmp_path):
    X, Y = numeric_data(40)
    model = make("br:tune=top_k").fit(X, Y)
    model.estimator_ = make("br").fit(X, Y[:, :1])
    save_model(model, tmp_path / "m")
    with pytest.raises(ValueError, match="disagree about the number of labels"):
        load_model(tmp_path / "m")


def test_too_few_values_for_unknown_cells_show_when_loading(tmp_path):
    model = make("mlknn").fit(*numeric_data(40))
    model.scaler_.filler.fill = model.scaler_.filler.fill[1:]
    save_model(model, tmp_path / "m")
    with pytest.raises(ValueError, match="values for unknown cells"):
        load_model(tmp_path / "m")


def test_a_model_fitted_on_cuda_opens_without_it(tmp_path):
    path = rewritten(
        STORED / "models-1" / "tuned.mltorch",
        tmp_path / "m",
        lambda _, data: data.replace(b'"cpu"', b'"cuda:7"').replace(b'"device": "auto"', b'"device": "cuda"'),
    )
    assert load_model(path).predict(mixed_data(40)[0]).shape == (40, 4)


def test_damaged_newer_and_foreign_files_are_named(tmp_path):
    source = STORED / "models-1" / "br.mltorch"
    data = source.read_bytes()
    for broken in (data[:-30], b"", data[:300] + bytes([data[300] ^ 1]) + data[301:]):
        (tmp_path / "m").write_bytes(broken)
        with pytest.raises(ValueError, match="is damaged"):
            load_model(tmp_path / "m")
    for old, new, message in [
        (b'"mltorch_model": 1', b'"mltorch_model": 99', "has model format 99.*Upgrade mltorch"),
        (b"BinaryRelevance", b"load_model", "unknown kind 'load_model'"),
        (b'"n_rows_"', b'"predict"', "not fitted state"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_model(rewritten(source, tmp_path / "m", lambda _, data, old=old, new=new: data.replace(old, new)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cc", "lp", "mlknn", "default", "cart"])
def test_wrong_arrays_never_reach_a_kernel(name, tmp_path):
    source, rng, refused = STORED / "models-1" / f"{name}.mltorch", random.Random(0), 0
    X, members = mixed_data(40)[0], zipfile.ZipFile(source).namelist()[:-1]

    def change(member, data):
        array = np.load(io.BytesIO(data)) if member == victim else np.empty(0)
        if not array.size:
            return data
        array.flat[rng.randrange(array.size)] = rng.choice([-2, 0, 10**9])
        np.save(out := io.BytesIO(), rng.choice([array, array, array[1:], array.astype(np.int8)]))
        return out.getvalue()

    for _ in range(120):
        victim = rng.choice(members)
        try:
            model = load_model(rewritten(source, tmp_path / "m", change))
        except ValueError:
            refused += 1
        else:
            with suppress(ValueError, IndexError, RuntimeError):  # anything but a crash
                model.predict_proba(X)
    assert refused > 30


def double(X):
    return 2 * X


def test_a_base_learner_with_code_needs_trust(tmp_path):
    X, Y = numeric_data()
    model = BinaryRelevance(make_pipeline(FunctionTransformer(double), LogisticRegression()), n_jobs=1).fit(X, Y)
    save_model(model, tmp_path / "m")
    with pytest.raises(ValueError, match=r"could run code when loaded: .*double"):
        load_model(tmp_path / "m")
    assert_array_equal(load_model(tmp_path / "m", trusted=[f"{__name__}.double"]).predict(X), model.predict(X))


def test_a_fitted_forest_inside_a_tuned_threshold_is_kept(tmp_path):
    X, Y = numeric_data()
    save_model(model := TunedThreshold(RandomForestClassifier(3)).fit(X, Y), tmp_path / "m")
    assert_array_equal(load_model(tmp_path / "m", trusted=["sklearn.tree._tree.Tree"]).predict(X), model.predict(X))


def test_a_failed_save_leaves_the_old_file_and_names_the_extra(tmp_path, monkeypatch):
    (tmp_path / "m.mltorch").write_text("old")
    monkeypatch.setitem(sys.modules, "skops.io", None)
    with pytest.raises(ImportError, match=r'pip install ".\[skops\]"'):
        save_model(make("br", "nb", n_jobs=1).fit(*numeric_data()), tmp_path / "m.mltorch")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


NAMES = ["=cmd()", "plain", "a,b", "ü"]


@pytest.fixture
def trained(tmp_path):
    X, Y = mixed_data()
    X["size"] = X["size"].map({"big": "01", "small": "1"}).astype("category")
    model = make("br").fit(X, pd.DataFrame(Y, columns=NAMES))
    save_model(model, tmp_path / "model.csv")
    new = X.assign(colour=X["colour"].cat.rename_categories({"red": "unseen"}))
    ids = [f"{i:03}" for i in range(118)] + ["@sum", "x;=1"]
    new.assign(key=ids, plain="maybe").rename(columns={"a": "A"}).iloc[:, ::-1].to_csv(
        tmp_path / "new.csv", index=False, sep=";", decimal=","
    )
    return model, new, ids


@pytest.mark.parametrize("block", [900, 1 << 20])
def test_predicts_by_column_name_into_every_format(trained, tmp_path, monkeypatch, block):
    model, new, ids = trained
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", block)
    expected = [[name for name, on in zip(NAMES, row, strict=True) if on] for row in model.predict(new)]
    for suffix in ("csv", "jsonl", "parquet"):
        assert (
            predict_file(tmp_path / "model.csv", tmp_path / "new.csv", tmp_path / f"out.{suffix}", id_column="key")
            == 120
        )
        predict_file(model, tmp_path / "new.csv", tmp_path / f"scores.{suffix}", scores=True)
    rows = [{"key": key, "labels": names} for key, names in zip(ids, expected, strict=True)]
    assert [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()] == rows
    assert pd.read_parquet(tmp_path / "out.parquet")["labels"].map(list).tolist() == expected
    cells = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [[cell.removeprefix("'") for cell in row] for row in cells[1:]] == [
        [key, ";".join(names)] for key, names in zip(ids, expected, strict=True)
    ]
    assert not any(cell.startswith(("=", "@")) for row in cells for cell in row)
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert list(scores) == ["'=cmd()", *NAMES[1:]]
    assert_array_equal(scores, model.predict_proba(new))
    assert_array_equal(pd.read_parquet(tmp_path / "scores.parquet"), model.predict_proba(new))


def test_no_output_overwrites_an_input_or_is_left_half_written(trained, tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "new.csv")
    for output in ("new.csv", "link.csv", "model.csv"):
        with pytest.raises(ValueError, match="is also an input"):
            predict_file(tmp_path / "model.csv", tmp_path / "new.csv", tmp_path / output)
    trained[1].drop(columns="b").to_csv(tmp_path / "short.csv")
    with pytest.raises(DataError, match="lacks 1 of the 6 columns that the model needs: 'b'"):
        predict_file(trained[0], tmp_path / "short.csv", tmp_path / "out.csv")
    assert not list(tmp_path.glob("*out.csv"))


def test_a_file_that_cannot_be_the_models_is_pointed_out(trained, tmp_path):
    trained[1].assign(colour="rot").to_csv(tmp_path / "other.csv")
    with pytest.warns(DataWarning, match="column 'colour' occurred in training"):
        predict_file(trained[0], tmp_path / "other.csv", io.StringIO())
    np.savez(tmp_path / "wide.npz", X=np.ones((2, 7)))
    with pytest.raises(DataError, match="7 features without names, but the model has 6"):
        predict_file(make("br").fit(*numeric_data()), tmp_path / "wide.npz", io.StringIO())


def test_a_model_from_one_format_predicts_another(tmp_path):
    X, Y = numeric_data()
    X[X < 0.5], X[:10, -1] = 0, 0
    save_arff(Dataset(sp.csr_array(X), Y), tmp_path / "a.arff")
    data = load(tmp_path / "a.arff")
    save_model(
        model := make("br").fit(data.X, data.Y),
        tmp_path / "m",
        feature_names=data.feature_names,
        label_names=data.label_names,
    )
    (tmp_path / "a.svm").write_text(
        "".join(" " + " ".join(f"{j}:{x}" for j, x in enumerate(row) if x) + " \n" for row in X[:10] if row.any())
    )
    pd.DataFrame(X, columns=data.feature_names).to_parquet(tmp_path / "a.parquet")
    for name, rows in (("a.arff", X), ("a.parquet", X), ("a.svm", X[:10][X[:10].any(axis=1)])):
        predict_file(tmp_path / "m", tmp_path / name, tmp_path / "out.parquet", scores=True)
        assert_array_equal(pd.read_parquet(tmp_path / "out.parquet"), model.predict_proba(rows))


def make_weighted_pipeline(requests):
    """`requests` has the sample_weight request of the scaler and of the classifier. None leaves one unset."""
    steps = StandardScaler(), LogisticRegression()
    for step, request in zip(steps, requests, strict=True):
        if request is not None:
            step.set_fit_request(sample_weight=request)
    return make_pipeline(*steps)


@pytest.mark.parametrize("requests", [(None, None), (False, True), (None, True), (True, True)])
def test_pipeline_base_learner_gets_weights_under_metadata_routing(requests):
    X, Y = numeric_data()
    weights = np.random.default_rng(0).random(len(X)) * 9 + 1
    scaler_request = sklearn.get_config().get("enable_metadata_auto_requests") if requests[0] is None else requests[0]
    scaled = StandardScaler().fit(X, sample_weight=weights if scaler_request else None).transform(X)
    expected = [LogisticRegression().fit(scaled, y, weights).predict_proba(scaled)[:, 1] for y in Y.T]
    with sklearn.config_context(enable_metadata_routing=True):
        model = BinaryRelevance(make_weighted_pipeline(requests), n_jobs=1).fit(X, Y, sample_weight=weights)
        assert_allclose(model.predict_proba(X).T, expected, atol=1e-8)


@pytest.mark.parametrize("base_learner", [AdaBoostClassifier(n_estimators=2), BaggingClassifier(n_estimators=2)])
def test_metadata_routing_changes_no_result_of_an_ensemble_without_requests(base_learner):
    (X, Y), weights = numeric_data(), np.tile([1, 5], 60)
    model = BinaryRelevance(base_learner, random_state=0, n_jobs=1)
    expected = model.fit(X, Y, sample_weight=weights).predict_proba(X)
    with sklearn.config_context(enable_metadata_routing=True):
        assert_array_equal(model.fit(X, Y, sample_weight=weights).predict_proba(X), expected)


@pytest.mark.parametrize(("n_models", "k", "unscored_count"), [(6, 3, 27), (11, 4, 1), (15, 3, 0), (None, 3, 0)])
def test_rakel_summary_counts_unscored_labels(n_models, k, unscored_count):
    X, Y = numeric_data(40, 4, 45)
    model = make("rakel", n_models=n_models, k=k).fit(X, Y)
    assert 45 - len(np.unique(model.subsets_)) == unscored_count
    assert (
        f"never scores {unscored_count} of the 45 labels" in model.summary() if unscored_count else not model.summary()
    )
    assert describe_unscored_labels(TunedThreshold(clone(model)), 45) == model.summary()


def iterate_invalid_arrays(array):
    """Yield copies of `array` with a value that no fit produces: NaN, or an index far out of range."""
    if array.size and (array.dtype.kind == "f" or (array.dtype.kind == "i" and array.itemsize >= 4)):
        for value in (np.nan,) if array.dtype.kind == "f" else (10**9, -(10**9)):
            edited = array.copy()
            edited.flat[-1] = value
            yield edited


@pytest.mark.parametrize("path", sorted((STORED / "models-4").glob("*.mltorch")), ids=lambda path: path.stem)
def test_nan_or_bad_index_in_any_array_is_refused(path, tmp_path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    # NaN is valid in these, and predictions do not read the counts in the others.
    exempt_pattern = r'"(?:draws|edges|mean_scores_|histograms|classes_)": \{"array": "(\d+\.npy)"'
    exempt_names = {"manifest.json", *re.findall(exempt_pattern, members["manifest.json"].decode())}
    for name in sorted(members.keys() - exempt_names):
        for array in iterate_invalid_arrays(np.load(io.BytesIO(members[name]))):
            np.save(buffer := io.BytesIO(), array)
            rewritten(path, tmp_path / "m", lambda key, data, name=name: buffer.getvalue() if key == name else data)
            with pytest.raises(ValueError, match="is damaged"):
                load_model(tmp_path / "m")


@pytest.mark.parametrize(("name", "attribute"), [("rpc", "threshold_"), ("ridge", "gamma_"), ("linear", "C_")])
def test_nan_in_the_manifest_is_refused(name, attribute, tmp_path):
    def replace_value(_, data):
        return re.sub(rb'("%s": )[^,}]+' % attribute.encode(), rb"\1NaN", data)

    with pytest.raises(ValueError, match=f"{attribute} must be finite, got nan"):
        load_model(rewritten(STORED / "models-4" / f"{name}.mltorch", tmp_path / "m", replace_value))


def test_huge_array_header_is_damage_and_not_lack_of_memory(tmp_path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    )
    source = STORED / "models-4" / "br.mltorch"
    with pytest.raises(ValueError, match=r"is damaged.*declares shape"):
        load_model(rewritten(source, tmp_path / "m", lambda name, data: header.getvalue() if name == "0.npy" else data))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("spec", ALL)
def test_model_of_degenerate_data_passes_validation(spec, tmp_path):
    X, Y = numeric_data(40)
    X[:, 0], X[:, 1], X[:39, 2], X[:, 3], Y[:, 0], Y[:, 1] = np.nan, 7, np.nan, X[:, 3] * 1e30, 0, 1
    for features in (X, X[:, :2]):
        save_model(model := make(spec).fit(features, Y), tmp_path / "m")
        assert_array_equal(load_model(tmp_path / "m").predict(features), model.predict(features))


@pytest.mark.parametrize(("name", "attribute"), [("mlknn", "posterior_"), ("c45", "classes_")])
def test_table_too_short_for_its_indices_is_refused(name, attribute, tmp_path):
    model = load_model(STORED / "models-4" / f"{name}.mltorch")
    setattr(model, attribute, getattr(model, attribute)[..., :-1])
    save_model(model, tmp_path / "m")
    with pytest.raises(ValueError, match="has a shape that does not match"):
        load_model(tmp_path / "m")

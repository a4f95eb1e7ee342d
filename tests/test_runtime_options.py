"""Options and settings that reach from the commands down to the runtime."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mltorch import BinaryRelevance, MultiLabelLinear, TunedThreshold, compare, load_model, save_model
from mltorch.datasets import Dataset, load, make_synthetic_text
from mltorch.features.embedding import Embedding
from tests.helpers import make, numeric_data, saved

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize("literal", ["#N/A", "#REF!", "#DIV/0!"])
def test_excel_error_is_unknown_in_features_labels_and_tags(tmp_path, literal):
    frame = pd.DataFrame({"x": [1.234, literal, 2.5, 4.125], "a": [1, 0, literal, 0], "b": [0, 1, 1, 0]})
    data = load(saved(tmp_path, frame, "xlsx"), labels="a,b")
    assert_array_equal(data.X["x"], [1.234, np.nan, 2.5, 4.125])
    assert_array_equal(data.Y, [[1, 0], [0, 1], [np.nan, 1], [0, 0]])
    data = load(saved(tmp_path, frame[["x"]].assign(tags=["p", "q", literal, "p;q"]), "xlsx"), tags="tags")
    assert_array_equal(data.Y, [[1, 0], [0, 1], [np.nan, np.nan], [1, 1]])


@pytest.mark.parametrize("command", ["evaluate m rows.csv", "compare synthetic --methods br --folds 2"])
def test_csv_export_replaces_a_file_only_with_overwrite(run, command):
    X, Y = numeric_data(40)
    pd.DataFrame(X).add_prefix("x").assign(a=Y[:, 0], b=Y[:, 1]).to_csv("rows.csv", index=False)
    run("train", "rows.csv", "--labels", "a,b", "--method", "br", "-o", "m")
    arguments = [*command.split(), "--export", "out.csv"]
    assert run(*arguments)[0] == 0
    Path("out.csv").write_text(annotated := Path("out.csv").read_text() + "checked\n")
    assert "--overwrite" in run(*arguments)[0] and Path("out.csv").read_text() == annotated
    assert run(*arguments, "--overwrite")[0] == 0 and "checked" not in Path("out.csv").read_text()


def test_train_and_compare_count_unscored_labels(run):
    assert "never scores 3 of the 6 labels" in run("train", "synthetic", "--method", "rakel:n_models=1", "-o", "m")[1]
    assert "never scores 3 of the 6" in run("compare", "synthetic", "--methods", "rakel:n_models=1", "--folds", 2)[2]


def test_default_device_changes_no_study():
    methods = ["br:tune=per_label", "br:tune=global", RandomForestClassifier(2)]
    options = {"folds": 2, "metrics": ["micro_f1", "ps_precision_at_1"], "on_error": "raise"}
    expected = compare(data := Dataset(*numeric_data(60)), methods, **options)
    with torch.device("meta"):
        assert_array_equal(compare(data, methods, **options)[options["metrics"]], expected[options["metrics"]])


def test_model_with_metadata_requests_is_saved(tmp_path):
    (X, Y), weights = numeric_data(), np.tile([1, 5], 60)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), LogisticRegression().set_fit_request(sample_weight=True))
        save_model(model := BinaryRelevance(pipeline, n_jobs=1).fit(X, Y, sample_weight=weights), tmp_path / "m")
        forest = make_pipeline(StandardScaler(), RandomForestClassifier(2))
        assert TunedThreshold(forest).fit(X, Y, sample_weight=weights).predict(X).shape == Y.shape
    assert_array_equal(load_model(tmp_path / "m").predict_proba(X), model.predict_proba(X))


def test_encoder_prefix_is_used_and_stored(run):
    try:
        encoder = Embedding.named(ENCODER)
    except ValueError as error:
        pytest.skip(str(error))
    data, options = make_synthetic_text(30), {"encoder": ENCODER, "encoder_prefix": "query: "}
    data.X.assign(y=data.Y[:, 0]).to_csv("t.csv", index=False)
    arguments = ["t.csv", "--labels", "y", "--text", "text", "--encoder-prefix", "query: "]
    assert "requires encoder=" in run("info", *arguments)[0]
    assert run("train", *arguments, "--encoder", ENCODER, "--method", "mlknn", "-o", "m")[0] == 0
    expected = encoder.transform(pa.array(["query: late parcel"]))
    for model in (load_model("m"), MultiLabelLinear(**options).fit(data.X, data.Y)):
        assert_allclose(model.schema_.texts[0][-1].transform(pa.array(["late parcel"])), expected, atol=1e-6)
    study_options = {"folds": 2, "metrics": ["ranking_loss"], "cv": "weka", "on_error": "raise"}
    prefixed = Dataset("query: " + data.X, data.Y)
    assert_allclose(
        compare(Dataset(data.X, data.Y), [make("mlknn:k=3")], **options, **study_options)["ranking_loss"],
        compare(prefixed, [make("mlknn:k=3")], encoder=ENCODER, **study_options)["ranking_loss"],
    )

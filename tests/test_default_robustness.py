"""The native methods on inputs of awkward scale and shape."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from mltorch import AutoClassifier, LabelTree, metrics, save_model, tune_model
from mltorch.datasets import Dataset, load
from mltorch.features.schema import Schema
from mltorch.features.term_weights import find_term_weights
from tests.helpers import make


def make_term_counts(row_count=300, term_count=200, seed=0):
    rng = np.random.default_rng(seed)
    Y = rng.random((row_count, 4)) < 0.3
    rates = 0.02 + Y @ (0.6 * (rng.random((4, term_count)) < 0.1))
    return rng.poisson(rates).astype(float), Y


def make_catalogue(row_count, label_count, seed=0):
    """Return short texts whose two or three labels each contribute a word, half of the time."""
    rng = np.random.default_rng(seed)
    words = np.array(
        [
            "".join(letters)
            for letters in np.random.default_rng(0).choice(list("abcdefghijklmnopqrst"), (label_count + 300, 7))
        ]
    )
    tags = [rng.choice(label_count, rng.integers(2, 4), replace=False) for _ in range(row_count)]
    texts = [" ".join([*words[labels[rng.random(len(labels)) < 0.5]], *rng.choice(words[-300:], 5)]) for labels in tags]
    return texts, [[f"t{label}" for label in labels] for labels in tags]


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "spec",
    [
        "default",
        "ridge",
        "forest:n_estimators=10",
        "blend:n_estimators=10",
        "boosting:max_rounds=20",
        "mlp:max_steps=20",
        "linear",
        "labeltree",
    ],
)
def test_scores_do_not_depend_on_the_scale_of_term_weight_rows(spec, container):
    X, Y = make_term_counts()
    scaled = X * 2.0 ** np.random.default_rng(1).integers(-6, 7, (len(X), 1))  # powers of 2 add no rounding error
    expected = make(spec).fit(container(X[:250]), Y[:250]).predict_proba(container(X[250:]))
    assert_allclose(
        make(spec).fit(container(scaled[:250]), Y[:250]).predict_proba(container(scaled[250:])), expected, atol=1e-5
    )
    assert metrics.evaluate(Y[250:], None, expected, metrics="macro_roc_auc")["macro_roc_auc"] > 0.8


def test_measurements_and_indicators_are_not_taken_for_term_weights():
    def find(X):
        schema, features = Schema.learn(X, "auto")
        return find_term_weights(schema, features.matrix)

    rng, counts = np.random.default_rng(0), make_term_counts()[0]
    one_amount_per_row = np.eye(200)[rng.integers(200, size=300)] * rng.lognormal(size=(300, 1))
    for X in (
        counts > 0,
        rng.lognormal(size=(300, 200)),
        counts * rng.normal(size=counts.shape),
        one_amount_per_row,
        counts * np.r_[300, np.ones(199)],
    ):
        assert find(X) is None
    assert find(np.column_stack([rng.uniform(20, 80, 300), counts])).tolist() == list(range(1, 201))


def test_the_default_reaches_the_published_precision_on_eurlex(shared):
    train = load(shared / "applied" / "eurlex4k" / "train.svm.gz")
    test = load(shared / "applied" / "eurlex4k" / "test.svm.gz", like=train)
    top_labels = np.array(train.label_names)[
        AutoClassifier(random_state=1).fit(train.X, train.Y).predict_top(test.X, 5)[0]
    ]
    names = np.array(test.label_names)
    hits = np.array([np.isin(top, names[row == 1]) for top, row in zip(top_labels, test.Y, strict=True)])
    assert hits[:, 0].mean() >= 0.81 and hits[:, :3].mean() >= 0.68 and hits.mean() >= 0.56


@pytest.mark.parametrize(("row_count", "label_count"), [(150, 500), (1000, 1500), (1000, 8000), (3000, 1000)])
def test_cardinality_f1_and_model_size_are_plausible_for_any_ratio_of_rows_to_labels(row_count, label_count, tmp_path):
    (texts, tags), (test_texts, test_tags) = (
        make_catalogue(row_count, label_count),
        make_catalogue(1500, label_count, 1),
    )

    def compute_f1(predictions):
        hit_count = sum(len(set(predicted) & set(true)) for predicted, true in zip(predictions, test_tags, strict=True))
        return 2 * hit_count / (sum(map(len, predictions)) + sum(map(len, test_tags)))

    model = AutoClassifier(random_state=0).fit(texts, tags)
    predictions = model.predict_tags(test_texts)
    assert 1 <= np.mean([len(predicted) for predicted in predictions]) < 6
    assert compute_f1(predictions) >= compute_f1(LabelTree(random_state=0).fit(texts, tags).predict_tags(test_texts))
    save_model(model, tmp_path / "model.mltorch")
    assert (tmp_path / "model.mltorch").stat().st_size < 10_000 * row_count


def test_cardinality_is_plausible_on_numeric_noise_with_more_labels_than_rows():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(400, 8)), rng.random((300, 900)) < 2.5 / 900
    assert AutoClassifier(random_state=0).fit(X[:300], Y).predict(X[300:]).sum(axis=1).mean() < 15


@pytest.mark.parametrize("tree_count", [1, 3])
def test_a_label_tree_learns_from_its_validation_rows(tree_count):
    X = sp.eye_array(2400, format="csr") + sp.eye_array(2400, k=1) / 4
    model = LabelTree(tree_count, C=10, random_state=0).fit(X, sp.eye_array(2400, format="csr"))
    assert model.held_out_["rows"] > 100
    assert (model.predict_top(X, 1)[0][:, 0] == np.arange(2400)).all()


@pytest.mark.parametrize("strategy", ["per_label", "global"])
def test_an_empty_text_gets_no_tag_under_a_required_precision(strategy):
    rng = np.random.default_rng(0)
    is_late = rng.random(1200) < 0.6
    texts = [
        f"my order {'is late' if late else 'was charged twice'} number {row % 50}" for row, late in enumerate(is_late)
    ]
    texts[-30:], is_late[-30:] = [""] * 30, rng.random(30) < 0.5
    frame = pd.DataFrame({"text": texts, "tags": np.where(is_late, "delivery", "billing")})
    train = load(frame[:600], tags="tags", merge_rows=False, text="text")
    model = AutoClassifier(random_state=0).fit(train.X, train.Y)
    validation = load(frame[600:], tags="tags", merge_rows=False, like=train)
    tuned = tune_model(model, validation, precision=0.95, strategy=strategy)
    assert model.predict_tags([""]) != [[]]
    assert tuned.predict_tags(["", "my order is late"]) == [[], ["delivery"]]


@pytest.mark.parametrize("spec", ["linear", "ridge", "default"])
@pytest.mark.parametrize("rule", [{"top_k": 1}, {"top_k": 2}, {"threshold": 0.5}, {"top_k": 2, "threshold": 0.3}])
def test_an_overridden_decision_never_gives_a_child_without_its_parents(spec, rule):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    Y = np.column_stack([X[:, 0] > 0.8, X[:, 0] < -0.8, np.zeros(400), X[:, 1] > 1])
    parents = {"oak": ["tree"], "elm": ["tree"], "tree": ["plant"]}
    data = Dataset(X, Y, label_names=["oak", "elm", "tree", "plant"], parents=parents)
    predictions = make(spec).fit(data.X, data.Y).predict_tags(3 * X, **rule)
    assert all(set(parents.get(tag, ())) <= set(tags) for tags in predictions for tag in tags)
    assert max(map(len, predictions)) == rule.get("top_k", 3)


@pytest.mark.parametrize("target", ["single amounts", "the total"])
def test_sparse_amounts_keep_their_magnitudes(target):
    rng = np.random.default_rng(0)
    width = 60 if target == "single amounts" else 600
    X = rng.lognormal(3, 1, (1500, width)) * (rng.random((1500, width)) < 7 / width)
    Y = X[:, :4] > 20 if target == "single amounts" else X.sum(axis=1, keepdims=True) > [150, 300]
    assert make("ridge").fit(X, Y).scaler_.normalized is None


@pytest.mark.parametrize(
    "vectorizer", [CountVectorizer(), TfidfVectorizer(norm=None), TfidfVectorizer(sublinear_tf=True)]
)
def test_a_small_vocabulary_is_recognised_under_any_weighting(vectorizer):
    words = np.array([f"word{index}" for index in range(120)])
    texts = [" ".join(words.repeat(counts.astype(int))) for counts in make_term_counts(300, 120)[0]]
    schema, features = Schema.learn(vectorizer.fit_transform(texts), "auto")
    assert len(find_term_weights(schema, features.matrix)) == schema.n_features

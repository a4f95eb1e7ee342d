"""Explanations find a planted cause, and equal a naive twin that changes the raw rows."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from sklearn.linear_model import LogisticRegression

from mltorch import BinaryRelevance, MultiLabelLinear, load_model, predict_file, save_model
from mltorch.columns.limits import DataWarning
from tests.helpers import ALL, make, mixed_data, run_cli, saved

CAUSES = {"dear": "price", "red": "colour", "gift": "coupon"}
WORDS = {"billing": "invoice", "delivery": "parcel"}


def planted_table(n_rows=400, n_noise=3, seed=0):
    """Red is the commonest colour, and it is a coupon's mere presence that counts."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_noise))).add_prefix("noise")
    X["price"] = rng.lognormal(size=n_rows)
    X["colour"] = rng.choice(["red", "green", "blue"], n_rows, p=[0.45, 0.3, 0.25])
    X["coupon"] = np.where(rng.random(n_rows) < 0.4, rng.random(n_rows), np.nan)
    return X, pd.DataFrame({"dear": X.price > 1.5, "red": X.colour == "red", "gift": X.coupon.notna()}).astype(int)


def planted_texts(n_rows=300, length=12, seed=0):
    rng = np.random.default_rng(seed)
    filler = ["".join(rng.choice(list("bdfgkmstuwz"), 6)) for _ in range(10 * length)]
    Y = pd.DataFrame(rng.random((n_rows, 2)) < 0.4, columns=list(WORDS)).astype(int)
    rows = [
        [*rng.choice(filler, length), *(f"{WORDS[name].title()}," for name in Y if row[name])]
        for _, row in Y.iterrows()
    ]
    return [" ".join(rng.permutation(words)) for words in rows], Y


def share_found(model, X, Y, causes):
    """Of the labels that are rightly predicted, the share whose first reason is their cause."""
    first = model.explain(X).drop_duplicates(["row", "label"])
    first = first[first.label.isin(causes) & (Y.to_numpy()[first.row, Y.columns.get_indexer(first.label)] == 1)]
    assert len(first) > 0.3 * Y[list(causes)].to_numpy().sum()
    return ((first.feature == first.label.map(causes)) & (first.contribution > 0)).mean()


@pytest.mark.parametrize("spec", ALL)
def test_every_method_finds_a_planted_number_and_category(spec):
    X, Y = planted_table(n_noise=1)
    X, Y = X.drop(columns="coupon"), Y.drop(columns="gift").assign(other=(X.noise0 > 0).astype(int))
    assert share_found(make(spec).fit(X, Y), X[:80], Y[:80], {"dear": "price", "red": "colour"}) >= 0.8


@pytest.mark.parametrize("n_noise", [3, 60, 400])
def test_the_default_finds_the_causes_among_any_number_of_columns(n_noise):
    X, Y = planted_table(n_noise=n_noise)
    assert share_found(make("default").fit(X, Y), X[:60], Y[:60], CAUSES) >= 0.95


@pytest.mark.parametrize("length", [12, 150])
@pytest.mark.parametrize("spec", ["default", "linear", "labeltree", "br", "boosting"])
def test_a_planted_word_is_found_whole(spec, length):
    texts, Y = planted_texts(length=length)
    model = make(spec).fit(texts, Y)
    assert share_found(model, texts[:40], Y[:40], WORDS) >= 0.95
    assert model.explain(texts[:5]).is_word.all()


def test_words_columns_and_vectors_are_explained_together():
    (texts, tags), (X, Y), rng = planted_texts(400), planted_table(), np.random.default_rng(1)
    vectors = rng.normal(size=(400, 20))
    X = X.assign(body=texts, title=planted_texts(400, seed=2)[0], shape=list(vectors))
    Y = Y.join(tags).assign(round=(vectors[:, :4].sum(axis=1) > 1).astype(int))
    assert share_found(make("default").fit(X, Y), X[:60], Y[:60], CAUSES | WORDS | {"round": "shape"}) >= 0.9


def test_text_without_spaces_is_explained_by_its_characters():
    rng = np.random.default_rng(0)
    Y = pd.DataFrame({"cat": rng.random(200) < 0.4}).astype(int)
    texts = ["".join(rng.permutation([*rng.choice(list("山川日月火水木金土人口手"), 8), *"猫" * y])) for y in Y.cat]
    assert share_found(make("linear").fit(texts, Y), texts[:40], Y[:40], {"cat": "猫"}) == 1


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from(["br", "mlknn:k=3", "forest:n_estimators=5", "cc"]))
def test_contributions_are_those_of_changing_one_raw_cell_at_a_time(seed, spec):
    X, Y = mixed_data(80, seed, missing=False)
    model, rows = make(spec).fit(X, Y), X[:6]
    found = model.explain(rows, None, labels=range(4)).set_index(["row", "label", "feature"]).contribution
    for name in X:
        if name in "abc":
            typical = pd.Series(0.25, np.sort(X[name]).reshape(4, -1).mean(axis=1))
        else:
            typical = X[name].value_counts(normalize=True)
        changed = sum(chance * model.predict_proba(rows.assign(**{name: value})) for value, chance in typical.items())
        for (row, label), fall in np.ndenumerate(model.predict_proba(rows) - changed):
            assert found.get((row, f"y{label}", name), 0) == pytest.approx(fall, abs=1e-9)


@pytest.mark.parametrize("model", [MultiLabelLinear(1.0, scaling=None), BinaryRelevance(LogisticRegression(alpha=20))])
def test_a_linear_model_is_explained_by_coefficient_times_distance_from_the_mean(model):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(2, size=(200, 3)), rng.random(200) < 0.3])
    model.fit(X, Y := (X @ rng.normal(size=(4, 2)) + rng.normal(size=(200, 2)) > 0).astype(int))
    weights = getattr(model, "coef_", None)
    weights = np.vstack([LogisticRegression(alpha=20).fit(X, y).coef_ for y in Y.T]) if weights is None else weights
    found = model.explain(X[:9], None, labels=[0, 1]).sort_values(["row", "label", "feature"]).contribution
    np.testing.assert_allclose(found, ((X[:9] - X.mean(axis=0))[:, None] * weights).ravel(), atol=1e-6)


def test_the_words_of_a_linear_model_add_up_to_its_margin():
    texts, Y = planted_texts()
    model = MultiLabelLinear(1.0, loss="logistic", calibrate=False).fit(texts, Y)
    new = [*texts[:8], "Invoices?! (e-mail: parcel-invoice)", "qqq", ""]
    sums = model.explain(new, None, labels="billing").groupby("row").contribution.sum().reindex(range(11), fill_value=0)
    scores = model.predict_proba(new)[:, 0]
    assert np.ptp(np.log(scores / (1 - scores)) - sums) < 1e-4


def test_neither_the_container_nor_the_batch_matters():
    rng = np.random.default_rng(0)
    X = rng.random((200, 300)) * (rng.random((200, 300)) < 0.1)
    model = make("br").fit(sp.csr_array(X), (X[:, :3] > 0).astype(int))
    whole = model.explain(X[:30])
    pd.testing.assert_frame_equal(whole, model.explain(sp.csr_array(X[:30])))
    pd.testing.assert_frame_equal(whole[whole.row < 10], model.explain(X[:10]))
    assert len(whole) and (whole.feature.str[1:] == whole.label.str[1:]).all()
    assert model.explain(np.zeros((2, 300))).empty


def test_a_file_is_explained_as_python_explains_it(tmp_path):
    X, Y = planted_table()
    save_model(model := make("br").fit(X, Y), tmp_path / "m.mltorch")
    path = saved(tmp_path, X[:20])
    predict_file(model, path, tmp_path / "out.jsonl", explain=True)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    found = pd.DataFrame([{"row": at, **reason} for at, row in enumerate(rows) for reason in row["reasons"]])
    pd.testing.assert_frame_equal(found, load_model(tmp_path / "m.mltorch").explain(X[:20], 3), check_dtype=False)
    lines = run_cli("predict", tmp_path / "m.mltorch", path, "--explain").stdout.splitlines()
    assert lines[0] == "labels,scores,reasons" and "red: colour +0.47" in "".join(lines)


def test_wrong_questions_are_refused_and_an_old_model_says_what_it_lacks():
    X, Y = planted_table()
    model = make("br").fit(X, Y)
    with pytest.raises(ValueError, match=r"no label 'reed'.*'red'"):
        model.explain(X, labels="reed")
    with pytest.raises(ValueError, match="n_features"):
        model.explain(X, 0)
    expected, model.profile_ = model.explain(X), None
    with pytest.warns(DataWarning, match="Train it again"):
        pd.testing.assert_frame_equal(model.explain(X), expected)


def test_trees_are_printed(tmp_path):
    X = pd.DataFrame({"price": [1, 2, 3, 7, 8, 9] * 2, "colour": ["red"] * 6 + ["blue"] * 6})
    tags = [["dear"] * (price > 5) + ["red"] * (colour == "red") for price, colour in X.to_numpy()]
    model = make("br").fit(X, tags)
    assert model.export_text("dear") == "== dear ==\nprice <= 3: no (6)\nprice > 3: yes (6)"
    assert model.export_text().endswith("== red ==\ncolour = blue: no (6)\ncolour = red: yes (6)")
    leaves = {line.partition(": ")[2] for line in make("mlc45").fit(X, tags).export_text().splitlines()}
    assert leaves == {"", "(none) (3)", "dear 100% (3)", "red 100% (3)", "dear 100%, red 100% (3)"}
    save_model(make("br:tune=global").fit(X, tags), tmp_path / "m.mltorch")
    assert run_cli("info", tmp_path / "m.mltorch", "--trees").stdout == model.export_text() + "\n"
    with pytest.raises(ValueError, match=r"Only C4\.5"):
        make("br", "cart").fit(X, tags).export_text()

"""Evaluating a fitted model: the figures against the whole matrices, the intervals against a plain bootstrap."""

import html.parser
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from sklearn.metrics import precision_recall_curve

from mltorch import compare, evaluate_model, metrics, save_model, tune_model
from mltorch.columns.limits import DataError, DataWarning
from mltorch.datasets import Dataset, load, save_arff
from mltorch.inspection import evaluation
from tests.helpers import make, mixed_data, numeric_data, run_cli, saved
from tests.test_explanations import CAUSES, WORDS, planted_table, planted_texts

NAMES = np.array(["big cat", "dog", "eel", "fox"])


@pytest.fixture(scope="module")
def parts():
    X, Y = mixed_data(900)
    Y = pd.DataFrame(np.array(Y), columns=NAMES)
    return (
        make("forest:n_estimators=20").fit(X[:400], Y[:400]),
        X[400:].reset_index(drop=True),
        Y[400:].reset_index(drop=True),
    )


def tags_of(Y, separator=";"):
    return [separator.join(Y.columns[row == 1]) for row in Y.to_numpy()]


def values(*arguments, **options):
    return evaluate_model(*arguments, details=False, **options).metrics["value"].to_dict()


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.integers(0, 1000),
    st.sampled_from([0, 0.2]),
    st.sampled_from(["worst", "average"]),
    st.sampled_from([None, 0, 1]),
)
def test_chunks_give_the_figures_of_the_whole(seed, unknown, ties, zero_division):
    X, Y = numeric_data(150, seed=seed)
    model, truth = (
        make("br").fit(X[:80], Y[:80]),
        np.where(np.random.default_rng(seed).random(Y.shape) < unknown, np.nan, Y),
    )
    options = {"metrics": metrics.ALL_METRICS, "ties": ties, "zero_division": zero_division}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluation, "CELLS_AT_ONCE", 130)
        found = evaluate_model(model, X, truth, **options)
    table = found.metrics
    assert table["value"].to_dict() == pytest.approx(metrics.evaluate(truth, *model.predict_with_scores(X), **options))
    assert ((table.low <= table["value"]) & (table["value"] <= table.high)).all()
    report = metrics.label_report(truth, *model.predict_with_scores(X))
    np.testing.assert_allclose(found.labels[report.columns], report)


@pytest.mark.parametrize("n_rows", [300, 3000])
def test_intervals_are_those_of_a_plain_bootstrap(n_rows):
    X, Y = numeric_data(200 + n_rows)
    model, X, Y = make("ridge").fit(X[:200], Y[:200]), X[200:], np.array(Y[200:])
    table, outputs = evaluate_model(model, X, Y, details=False).metrics, model.predict_with_scores(X)
    draws = np.random.default_rng(0).integers(n_rows, size=(400, n_rows))
    plain = pd.DataFrame(
        metrics.evaluate(Y[own], *(each[own] for each in outputs), metrics=table.index) for own in draws
    )
    np.testing.assert_allclose(table.high - table.low, plain.quantile(0.975) - plain.quantile(0.025), rtol=0.25)


def test_the_baseline_is_that_of_a_study():
    X, Y = numeric_data(300)
    names = ["micro_f1", "hamming_loss", "ranking_loss", "micro_pr_auc", "ps_precision_at_3"]
    study = compare(Dataset(X[:200], Y[:200]), "br", test=Dataset(X[200:], Y[200:]), metrics=names)
    found = evaluate_model(make("br").fit(X[:200], Y[:200]), X[200:], Y[200:], metrics=names).metrics
    assert found.baseline.to_dict() == pytest.approx(study.settings["datasets"]["data"]["baseline"])
    assert found["value"].to_dict() == pytest.approx(study.iloc[0][names].to_dict())


@pytest.mark.parametrize("format", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
def test_the_labels_are_found_in_any_file(parts, format, tmp_path):
    model, X, Y = parts
    wanted = pytest.approx(values(model, X, Y))
    shuffled = Y[Y.columns[::-1]].rename(columns=str.upper).replace({0: "no", 1: "yes"})
    assert values(model, saved(tmp_path, shuffled.join(X), format)) == wanted
    assert (
        values(
            model,
            saved(tmp_path, X.assign(note="a dog barks", topics=tags_of(Y.rename(columns=str.upper), "|")), format),
        )
        == wanted
    )


def test_frames_datasets_arff_and_one_tag_to_a_row(parts, tmp_path):
    model, X, Y = parts
    wanted, frame = pytest.approx(values(model, X, Y)), X.assign(tags=tags_of(Y))
    save_arff(data := load(frame, tags="tags", tag_separator=";"), tmp_path / "rows.arff")
    assert (
        values(model, frame) == wanted
        and values(model, data) == wanted
        and values(model, tmp_path / "rows.arff") == wanted
    )
    assert values(model, X, np.array(Y)) == wanted
    long = frame.assign(item=[f"i{row}" for row in X.index], tags=frame.tags.str.split(";")).explode("tags")
    with pytest.warns(DataWarning, match="merged"):
        assert values(model, saved(tmp_path, long)) == wanted


def test_new_and_absent_labels_are_counted(parts, tmp_path):
    model, X, Y = parts
    other = Y.assign(fox=0, gnu=(X.index % 5 == 0).astype(int))
    path = saved(tmp_path, X.assign(tags=tags_of(other)))
    found, predicted = evaluate_model(model, path), np.pad(model.predict(X), ((0, 0), (0, 1)))
    assert (found.new_labels, found.absent_labels) == (
        ["gnu"],
        ["fox"],
    ) and "100 uses count as misses" in found.other_notes[0]
    assert found.metrics.loc["micro_f1", "value"] == pytest.approx(metrics.micro_f1(np.array(other), predicted))
    ignoring = values(model, path, ignore_new_labels=True)["micro_f1"]
    assert ignoring == pytest.approx(metrics.micro_f1(np.array(other)[:, :4], predicted[:, :4]))
    # A column that is not there says nothing of its label.
    without = values(model, saved(tmp_path, X.join(Y.drop(columns="fox"))))["micro_f1"]
    assert without == pytest.approx(metrics.micro_f1(np.array(Y)[:, :3], predicted[:, :3]))


def test_a_file_without_the_labels_or_with_two_sets_is_refused(parts, tmp_path):
    model, X, Y = parts
    with pytest.raises(DataError, match="no column has the model's labels"):
        values(model, saved(tmp_path, X))
    path = saved(tmp_path, X.assign(truth=tags_of(Y), guess=tags_of(Y[::-1]), other="x;y"))
    with pytest.raises(DataError, match="both 'truth' and 'guess'"):
        values(model, path)
    with pytest.raises(DataError, match="none of its labels"):
        values(model, path, tags="other")
    assert values(model, path, tags="truth", top_k=1)["micro_precision"] == pytest.approx(
        values(model, X, Y)["precision_at_1"], abs=0.02
    )


def test_a_row_of_totals_is_refused(parts, tmp_path):
    model, X, Y = parts
    rows = pd.concat([X.assign(tags=tags_of(Y)), X[["a", "b", "c"]].sum().to_frame().T])
    with pytest.raises(DataError, match="line 502 holds the totals"):
        values(model, saved(tmp_path, rows))


def test_the_details_find_what_was_planted(tmp_path):
    (X, Y), (new, truth) = planted_table(600), planted_table(500, seed=1)
    model, lacking, extra = make("default").fit(X, Y), truth.index[truth.red == 1][0], truth.index[truth.red == 0][0]
    truth.loc[[lacking, extra], "red"] = [0, 1]
    swapped = truth.index[(truth.gift == 1) & (new.price < 0.8) & (truth.index > 50)][:9]
    truth.loc[swapped, ["gift", "dear"]] = [0, 1]
    new = new.assign(
        noise0=new.noise0 + 1, noise1=new.noise1.mask(new.index % 3 == 0), key=[f"k{row}" for row in new.index]
    )
    found = evaluate_model(model, saved(tmp_path, new.assign(tags=tags_of(truth))), id_column="key")
    details = found.details
    assert set(found.drift.index[found.drift.drifted]) == {"noise0", "noise1"}
    assert details.confusions.iloc[0].tolist()[:3] == ["dear", "gift", 9]
    assert set(details.worst_rows.row[:9]) == set(swapped)
    doubted = details.likely_mislabelled.query("label == 'red'")
    assert doubted[["row", "tagged"]].to_numpy().tolist() == [[lacking, False], [extra, True]]
    assert doubted["where"].iloc[0] == f"line {lacking + 2}, key k{lacking}"
    assert details.importance.groupby("label").feature.first().to_dict() == CAUSES
    precision, recall, _ = precision_recall_curve(truth.dear, model.predict_proba(new)[:, 0])
    curve = details.curves.query("label == 'dear'")
    assert len(curve) > 50 and np.trapezoid(curve.precision, curve.recall) == pytest.approx(
        -np.trapezoid(precision, recall), abs=0.03
    )
    assert details.calibration.cells.sum() == 1500


@pytest.mark.parametrize("n_rows", [5, 40, 2000])
def test_unchanged_columns_do_not_drift_and_another_language_does(n_rows):
    (X, Y), (texts, _) = planted_table(2500, 30), planted_texts(2500)
    X = X.assign(body=texts, shop=[f"s{row * 7 % 300}" for row in range(2500)])
    model, new = make("br").fit(X[:500], Y[:500]), X[500:][:n_rows]
    assert not evaluate_model(model, new, Y[500:][:n_rows], details=False).drift.drifted.any()
    if n_rows == 2000:
        drift = evaluate_model(
            model, new.assign(body="ein ganz anderer Text", colour="pink"), Y[500:], details=False
        ).drift
        assert set(drift.index[drift.drifted]) == {"body", "colour"}


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self.text += data


def test_the_command_exports_and_users_text_stays_text(tmp_path):
    hostile = ["<script>alert(1)</script>", "=cmd() $x^ {{ 7*7 }} [red]"]
    texts, Y = planted_texts()
    Y.columns = hostile
    save_model(make("linear").fit(pd.DataFrame({"<u>text": texts}), Y), model := tmp_path / "m.mltorch")
    rows = pd.DataFrame({"<u>text": [f"<iframe onload=x> {text}" for text in texts]}).join(
        Y[::-1].reset_index(drop=True)
    )
    path, outputs = saved(tmp_path, rows), [tmp_path / f"out.{ending}" for ending in ("json", "csv", "html")]
    for _ in range(2):  # which replaces its own outputs
        done = run_cli(
            "evaluate", model, path, "--overwrite", *(part for each in outputs for part in ("--export", each))
        )
        assert done.returncode == 0 and hostile[1] in done.stdout and "No features" in done.stdout, done.stderr
    content = json.loads(outputs[0].read_text(), parse_constant=pytest.fail)
    assert (
        content["metrics"] == pytest.approx(values(model, path))
        and [each["label"] for each in content["labels"]] == hostile
    )
    assert pd.read_csv(outputs[1]).label.tolist() == [hostile[0], f"'{hostile[1]}"]
    page = Page(outputs[2].read_text())
    assert page.tags.isdisjoint({"script", "iframe", "u", "onload"})
    assert all(part in page.text for part in (*hostile, "<iframe onload=x>", "<u>text", *WORDS.values()))
    for output in (path, saved(tmp_path, rows, name="other")):
        assert run_cli("evaluate", model, path, "--export", output).returncode == 1 and len(pd.read_csv(output)) == 300


def test_many_labels_are_evaluated_and_tuned_from_lists(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(3000, size=(9000, 2))
    Y = sp.csr_array((np.ones(18000, bool), (np.arange(9000).repeat(2), labels.ravel())), shape=(9000, 3000)).astype(
        int
    )
    X = sp.csr_array(Y.multiply(rng.random((9000, 1)) < 0.8) + sp.random_array((9000, 3000), density=3e-4, rng=rng))
    model, X, Y = make("labeltree:n_trees=1").fit(X[:8000], Y[:8000]), X[8000:], Y[8000:]
    monkeypatch.setattr(type(model), "_scores", None)  # which would give all of them
    found, names = evaluate_model(model, X, Y), ["precision_at_1", "ndcg_at_5"]
    assert found.metrics["value"][names].to_dict() == pytest.approx(
        metrics.evaluate_top(Y, model.predict_top(X)[0], metrics=names)
    )
    right = sum(int(Y[row, int(tag[1:])]) for row, tags in enumerate(model.predict_tags(X)) for tag in tags)
    assert found.metrics.loc["micro_recall", "value"] == pytest.approx(right / Y.sum()) and len(found.labels) == 3000
    found.export(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 400_000
    tuned = tune_model(model, X, Y, tune_for="example_f1")
    assert values(tuned, X, Y)["example_f1"] == pytest.approx(tuned.held_out_["example_f1"])
    assert tuned.held_out_["example_f1"] >= found.metrics.loc["example_f1", "value"] - 0.005


def test_training_rows_are_noticed_unless_rows_repeat_by_chance():
    for X, Y in (planted_table(1000), planted_texts(1000)):
        model = make("linear").fit(X[:600], Y[:600])
        assert "About 50% of these rows" in evaluate_model(model, X[200:], Y[200:], details=False).notes[0]
        assert not evaluate_model(model, X[600:], Y[600:], details=False).notes
        with pytest.warns(DataWarning, match="100% of these rows"):
            tune_model(model, X[:300], Y[:300])
    X = np.random.default_rng(0).integers(5, size=(1000, 4))
    assert not evaluate_model(make("br").fit(X[:600], Y[:600]), X[600:], Y[600:], details=False).other_notes


def test_a_label_that_a_libsvm_file_never_names_is_0(tmp_path):
    model = make("br").fit(np.eye(3).repeat(4, axis=0), np.eye(3).repeat(4, axis=0))
    (path := tmp_path / "rows.svm").write_text("1 0:1\n1 1:1\n2 2:1\n")
    assert values(model, path)["micro_f1"] == values(model, load(path))["micro_f1"] == pytest.approx(2 / 3)

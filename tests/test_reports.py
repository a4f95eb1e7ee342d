"""Significance tests, and the outputs of a study."""

import csv
import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mltorch import compare
from mltorch.datasets import make_synthetic
from mltorch.evaluation import Results, export, friedman_test, paired_t_test


def results_of(values, metric="example_f1"):
    """From an array of shape (datasets, methods, folds)."""
    rows = [(f"d{d}", f"m{m}", fold, 90, 10, value, 1, 1, "") for (d, m, fold), value in np.ndenumerate(values)]
    return Results(
        rows,
        columns=[
            "dataset",
            "method",
            "fold",
            "train_rows",
            "test_rows",
            metric,
            "fit_seconds",
            "predict_seconds",
            "error",
        ],
    )


def test_t_tests():
    values = np.random.default_rng(0).normal([[[0], [3], [0]]], 1, (1, 3, 10))
    values[0, 2] = values[0, 0]
    plain, corrected = (paired_t_test(results_of(values), "example_f1", "m0", corrected=each) for each in (False, True))
    assert plain.loc[0, ["t", "p"]].tolist() == pytest.approx(stats.ttest_rel(values[0, 1], values[0, 0])[:2])
    assert corrected.loc[0, "t"] == pytest.approx(plain.loc[0, "t"] * np.sqrt(0.1 / (0.1 + 1 / 9)))
    assert (plain["verdict"].tolist(), plain.loc[1, "p"]) == (["better", ""], 1)
    assert (
        paired_t_test(results_of(values, "one_error"), "one_error", "m0", corrected=False).loc[0, "verdict"] == "worse"
    )


def test_friedman_with_nemenyi_and_wilcoxon_holm():
    values = np.random.default_rng(0).normal([[[0], [0.2], [1.6], [4]]], 1, (14, 4, 1))
    test = friedman_test(results_of(values), "example_f1")
    assert (test.statistic, test.p) == pytest.approx(stats.friedmanchisquare(*values[:, :, 0].T))
    assert test.average_ranks.sort_index().tolist() == pytest.approx(
        stats.rankdata(-values[:, :, 0], axis=1).mean(axis=0)
    )
    assert test.critical_difference == pytest.approx(2.569 * np.sqrt(20 / 84), abs=1e-3)  # Demšar's Table 5
    gaps = abs(test.average_ranks.sort_index().to_numpy()[:, None] - test.average_ranks.sort_index().to_numpy())
    assert ((test.pairwise_p < 0.05) == (gaps > test.critical_difference)).all(axis=None)
    assert all(np.ptp(test.average_ranks[group]) <= test.critical_difference for group in test.groups())
    assert any({"m0", "m1"} <= set(group) for group in test.groups())
    holm = friedman_test(results_of(values[:, :3]), "example_f1", post_hoc="wilcoxon-holm").pairwise_p
    raw = sorted(stats.wilcoxon(values[:, a, 0], values[:, b, 0]).pvalue for a, b in ((0, 1), (0, 2), (1, 2)))
    assert sorted(holm.to_numpy()[np.triu_indices(3, 1)]) == pytest.approx(
        np.maximum.accumulate(np.multiply(raw, [3, 2, 1])).clip(max=1)
    )


def test_identical_methods_do_not_differ():
    test = friedman_test(results_of(np.ones((3, 3, 2))), "example_f1", post_hoc="wilcoxon-holm")
    assert (test.p, test.groups()) == (1, [["m0", "m1", "m2"]])


HOSTILE = "=1+<script>alert(1)</script> $\\bad{$ & 50%_|[x](y)"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    datasets = {HOSTILE: make_synthetic(80), "other": make_synthetic(80, random_state=1)}
    results = compare(
        datasets, {"br": "br", HOSTILE: "mlknn", "broken": "mlknn:k=99"}, folds=2, metrics=["hamming_loss"]
    )
    folder = tmp_path_factory.mktemp("outputs")
    for suffix in ("csv", "json", "md", "tex", "html"):
        export(results, folder / f"a.{suffix}", baseline="br")
    return results, {path.suffix: path.read_text() for path in folder.iterdir()}


def test_csv_and_json_hold_every_fold(outputs):
    results, texts = outputs
    rows = list(csv.DictReader(texts[".csv"].splitlines()))
    assert rows[0]["dataset"] == "'" + HOSTILE and float(rows[0]["hamming_loss"]) == results["hamming_loss"][0]
    stored = json.loads(texts[".json"], parse_constant=pytest.fail)
    pd.testing.assert_frame_equal(pd.DataFrame(stored["folds"]), pd.DataFrame(results))
    assert stored["settings"]["datasets"]["other"]["sha256"] == make_synthetic(80, random_state=1).checksum()


def test_names_stay_text_in_markdown_and_latex(outputs):
    results, texts = outputs
    best = f"{results.means('hamming_loss').loc['other'].min():.4f}"
    assert f"**{best} ± " in texts[".md"] and rf"\textbf{{{best} $\pm$" in texts[".tex"]
    assert r"\<script\>" in texts[".md"] and r"\_\|\[x\](y)" in texts[".md"]
    assert r"\$\textbackslash{}bad\{\$ \& 50\%\_\textbar{}" in texts[".tex"]
    assert "failed" in texts[".md"] and "failed" in texts[".tex"]


def test_the_report_is_self_contained_and_names_stay_text(outputs):
    tags, words = [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, data):
            words.append(data)

    Reader().feed(outputs[1][".html"])
    assert HOSTILE in words and "script" not in {tag for tag, _ in tags}
    assert [own["src"][:18] for _, own in tags if "src" in own] == ["data:image/svg+xml"] * 3
    assert all(own["href"].startswith("#") for _, own in tags if "href" in own)
    assert any("Lower k" in word for word in words)

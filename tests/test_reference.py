"""Mulan's answers on the public datasets, and the MCML paper's figures."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from mltorch import compare, metrics
from mltorch.core.queries import Queries
from mltorch.evaluation import WekaKFold, reproduce
from mltorch.features.containers import take_rows
from mltorch.runtime.devices import CPU
from tests.helpers import make, public

PAPER = ["emotions", "scene", "yeast", "medical", "genbase", "enron"]
DATASETS = [*PAPER, "flags", "flags-missing", "corel5k"]


def reference(shared, name):
    return dict(np.load(shared / "reference" / f"{name}.npz"))


def fitted_folds(shared, name, method):
    """Each fold that Mulan predicted: the model, the test rows, and their places in Mulan's results."""
    data, theirs = public(shared, name), reference(shared, name)
    declared = "auto" if sp.issparse(data.X) else (data.X.dtypes == "category").to_numpy()
    for fold in np.unique(theirs["fold"][theirs["rows"]]):
        train = theirs["fold"] != fold
        model = make(method, categorical_features=declared).fit(take_rows(data.X, train), data.Y[train])
        yield model, take_rows(data.X, ~train), theirs["fold"][theirs["rows"]] == fold


CASES = [
    (name, method)
    for name in DATASETS
    for method in ("br", "lp", "cc", "clr")
    if name != "corel5k" or method in ("br", "lp")
]
CASES.remove(("enron", "lp"))


@pytest.mark.parametrize(("name", "method"), [*CASES, ("emotions", "mlknn"), ("yeast", "mlknn")])
def test_scores_equal_mulans(shared, name, method):
    theirs = reference(shared, name)
    scores, predictions = np.empty((2, *theirs[f"{method}_scores"].shape))
    for model, X, places in fitted_folds(shared, name, method):
        predictions[places], scores[places] = model.predict_with_scores(X)
    assert_allclose(scores, theirs[f"{method}_scores"], atol=1e-6, rtol=0)
    if method != "lp":  # Mulan breaks its ties at random
        assert_array_equal(predictions, theirs[f"{method}_predictions"])


def test_lp_on_enron_equals_mulans_own_scores(shared):
    """This one reference holds stock Mulan's score: the best set's probability p for its labels, and 1 - p for
    the others. So Mulan's set must be one of our most probable, and p ours."""
    theirs = reference(shared, "enron")
    for model, X, places in fitted_folds(shared, "enron", "lp"):
        bank, chosen = model.bank_, theirs["lp_predictions"][places].astype(bool)
        inputs = bank.inputs(Queries(model._encode(X), CPU, 1))
        shares = bank.predictor.mean_rows(inputs, slice(0, 1), bank.predictor.probabilities)[0].numpy()
        classes = (chosen[:, None] == bank.label_sets.sets.toarray()).all(axis=2).argmax(axis=1)
        best = shares.max(axis=1, keepdims=True)
        assert_allclose(shares[np.arange(len(shares)), classes], best[:, 0])
        assert_allclose(np.where(chosen, best, 1 - best), theirs["lp_scores"][places], atol=1e-6)


@pytest.fixture(scope="module")
def mulan(shared):
    return pd.read_csv(shared / "reference" / "mulan_metrics.csv").set_index(["dataset", "method", "fold"]).sort_index()


@pytest.mark.parametrize("name", DATASETS)
def test_folds_and_metrics_equal_mulans(shared, mulan, name):
    theirs, Y = reference(shared, name), public(shared, name).Y
    for fold, (_, test) in enumerate(WekaKFold().split(Y)):
        assert_array_equal(test, np.flatnonzero(theirs["fold"] == fold))
    names, checked = [column for column in mulan.columns if "seconds" not in column], 0
    for (method, fold), expected in mulan.loc[name].iterrows():
        places = theirs["fold"][theirs["rows"]] == fold
        if f"{method}_scores" in theirs and places.any():
            outputs = theirs[f"{method}_predictions"][places], theirs[f"{method}_scores"][places]
            found = metrics.evaluate(Y[theirs["rows"][places]], *outputs, metrics=names, ties="mulan", zero_division=1)
            assert found == pytest.approx(expected[names].to_dict(), abs=1e-7), (method, fold)
            checked += 1
    assert checked >= 3


@pytest.mark.parametrize("name", ["scene", "medical", "genbase", "enron"])
def test_mlknn_is_close_to_mulans_where_distances_tie(shared, mulan, name):
    data, names = public(shared, name), list(metrics.PAPER_METRICS)
    difference = compare(data, "mlknn", ties="mulan")[names].mean() - mulan.loc[name, "mlknn"][names].mean()
    difference["coverage"] /= len(data.label_names)
    assert difference.abs().max() <= 0.01, difference


def test_reproduce_mcml_gives_the_printed_figures(shared):
    table = reproduce("mcml", data_dir=shared / "datasets").beside_printed().set_index(["dataset", "method", "metric"])
    listed = pd.read_csv(shared / "reference" / "mcml_paper.csv").replace(regex={"^coverage.*": "normalized_coverage"})
    listed = listed.set_index(["dataset", "method", "metric"]).loc[table.index]
    assert len(table) == 96
    assert_array_equal(table[["printed_mean", "printed_std"]], listed[["mean", "std"]])
    gaps = (
        (table["mean"] - table["printed_mean"])
        .abs()
        .drop(("genbase", "cc", "normalized_coverage"))
        .groupby("method")
        .max()
    )
    assert max(gaps["cc"], gaps["clr"]) <= 0.0003
    assert gaps["mlknn"] <= 0.01


@pytest.mark.parametrize("spec", ["rakel", "rakel:n_models=6", "rakel:disjoint=true,k=4"])
@pytest.mark.parametrize("name", ["emotions", "medical", "flags-missing"])
def test_rakel_is_exactly_the_vote_of_label_powersets_on_its_subsets(shared, name, spec):
    """Label powerset equals Mulan's, so this leaves only the draw of the subsets to chance."""
    data = public(shared, name)
    train, test = next(WekaKFold().split(data.Y))
    X, Y, new = take_rows(data.X, train), np.asarray(data.Y[train]), take_rows(data.X, test)
    model = make(spec).fit(X, Y)
    votes, voters = np.zeros((len(test), Y.shape[1])), np.zeros(Y.shape[1])
    for subset in (padded[padded >= 0] for padded in model.subsets_):
        votes[:, subset] += make("lp").fit(X, Y[:, subset]).predict(new)
        voters[subset] += 1
    expected = votes / voters.clip(1)
    assert_array_equal(model.predict_with_scores(new), (expected >= 0.5, expected))


RANDOM = {"ecc": "ecc", "rakel": "rakel", "homer": "homer:partition=random"}


@pytest.mark.parametrize(
    "name",
    [
        "emotions",
        "medical",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("scene", "yeast", "genbase", "enron")),
    ],
)
def test_random_methods_are_level_with_mulans(shared, mulan, name):
    """Mulan's figure is one draw, so the noise is the spread over seeds, with its own over folds."""
    methods = {key: spec for key, spec in RANDOM.items() if key in mulan.loc[name].index}
    signs = {"hamming_loss": -1, "example_f1": 1}
    runs = [compare(public(shared, name), methods, cv=WekaKFold(), metrics=signs, seed=seed) for seed in range(5)]
    for method in methods:
        for metric, sign in signs.items():
            ours, theirs = pd.concat([run.means(metric) for run in runs])[method], mulan.loc[name, method][metric]
            assert sign * (ours.mean() - theirs.mean()) >= -2 * np.hypot(ours.std(), theirs.sem()), (method, metric)

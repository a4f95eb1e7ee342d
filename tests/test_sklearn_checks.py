"""scikit-learn's estimator checks.

They know no classifier that takes only a 0/1 matrix: they pass one column of any class values. So each method is
checked as a subclass that first turns such a target into labels, which lets all but the exemptions below run.
"""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.utils import assert_all_finite
from sklearn.utils.estimator_checks import estimator_checks_generator

from mltorch import C45Classifier
from tests.helpers import ALL, make

_WEIGHTS = "C4.5 counts rows as well as weights, so a weight of 2 is not a repeated row."
_CLASSES = "It needs a target of classes, where these estimators take only a 0/1 matrix."
_WORDS = "It looks for scikit-learn's words; ours say that Y must be 0 and 1."
_SHAPES = "It wants one column of predictions with two of scores. Sparse input has its own tests."
FOR_ALL = {
    "check_sample_weight_equivalence_on_dense_data": _WEIGHTS,
    "check_sample_weight_equivalence_on_sparse_data": _WEIGHTS,
}
FOR_MULTILABEL = {
    "check_classifiers_train": _CLASSES,
    "check_classifiers_classes": _CLASSES,
    "check_classifiers_one_label": _CLASSES,
    "check_classifiers_regression_target": _WORDS,
    "check_classifier_not_supporting_multiclass": _WORDS,
    "check_estimator_sparse_array": _SHAPES,
    "check_estimator_sparse_matrix": _SHAPES,
    "check_classifiers_multilabel_output_format_decision_function": "There is no decision_function.",
}
EXACT_SCORES = {"check_classifiers_multilabel_output_format_predict_proba": "It forbids the 0 and 1 that leaves give."}
OWN_DECISIONS = {
    "check_classifier_multioutput": "It wants predict to be predict_proba rounded, and these methods decide otherwise."
}


def exemptions(spec):
    name = spec.partition(":")[0]
    if name == "c45":
        return FOR_ALL
    exact = (
        EXACT_SCORES
        if name not in ("mlknn", "iblr", "bpmll", "ridge", "blend", "default", "boosting", "mlp", "linear", "labeltree")
        else {}
    )
    # RAkEL, BRkNN, ML-C4.5 and the forest have scores of exactly 0.5, which count as relevant but round to 0.
    own = (
        OWN_DECISIONS
        if name in ("lp", "ps", "rakel", "rpc", "clr", "mcml", "homer", "brknn", "mlc45", "forest", "blend", "default")
        or "tune" in spec
        else {}
    )
    return FOR_ALL | FOR_MULTILABEL | exact | own


class Scored:
    def score(self, X, y):
        return super().score(X, as_labels(y))


class Labelled(Scored):
    def fit(self, X, y, **options):
        return super().fit(X, as_labels(y), **options)


class Weighted(Scored):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, as_labels(y), sample_weight)


def as_labels(y):
    if y is None or sp.issparse(y):
        return y
    y = np.asarray(y)
    if y.size == 0 or (y.ndim == 2 and y.shape[1] > 1):
        return y
    assert_all_finite(y)
    first = y.ravel() == y.ravel()[0]
    return np.column_stack([first, ~first])


def checked(spec):
    model = make(spec, n_jobs=1)
    if "estimator" in model.get_params() and "tune" not in spec:
        model.set_params(estimator=None)
    name = f"Checked{type(model).__name__}"
    mixin = Weighted if "sample_weight" in model.fit.__code__.co_varnames else Labelled
    globals()[name] = kind = type(name, (mixin, type(model)), {"__module__": __name__})
    return kind(**model.get_params(deep=False))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("spec", ["c45", *ALL])
def test_estimator_checks(spec):
    exempt = exemptions(spec)
    passed, failed = 0, {}
    for estimator, check in estimator_checks_generator(C45Classifier() if spec == "c45" else checked(spec)):
        name = getattr(check, "func", check).__name__
        if name in exempt or "array_api" in name:  # which we do not claim
            continue
        try:
            check(estimator)
            passed += 1
        except Exception as error:
            failed[name] = f"{type(error).__name__}: {error}"[:300]
    assert not failed, "\n".join(f"{name}: {error}" for name, error in failed.items())
    assert passed >= 35

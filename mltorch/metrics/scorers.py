"""The metrics as scikit-learn scorers, for any multi-label estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from mltorch.columns.frames import check_same_order
from mltorch.metrics.evaluator import Evaluator, check_metric, greater_is_better, needs_scores


def scores_of(estimator: Any, X: Any) -> Any:
    """(rows, labels) scores: probabilities, or failing that margins, or failing that the predictions."""
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(estimator, name))
    scores = getattr(estimator, method)(X)
    if not isinstance(scores, list):
        return scores
    # scikit-learn's multi-output estimators give a (rows, classes) array per label, with one class if it is constant.
    return np.column_stack(
        [own[:, np.asarray(classes) == 1].sum(axis=1) for own, classes in zip(scores, estimator.classes_, strict=True)]
    )


@dataclass(frozen=True)
class Scorer:
    name: str
    ties: str
    empty_rows: str
    zero_division: int | None

    def __call__(self, estimator: Any, X: Any, Y: Any, sample_weight: Any = None) -> float:
        check_same_order(X=X, Y=Y, sample_weight=sample_weight)
        predictions, scores = (
            (None, scores_of(estimator, X)) if needs_scores(self.name) else (estimator.predict(X), None)
        )
        evaluator = Evaluator(Y, predictions, scores, self.ties, self.empty_rows, self.zero_division, sample_weight)
        value = float(evaluator.value(self.name))
        return value if greater_is_better(self.name) else -value

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask this of each scorer in a dict, and fail on one that cannot answer."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        """With scikit-learn's metadata routing on, weights are taken whenever they are given."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=True)
        return request


def scorer(name: str, *, ties: str = "worst", empty_rows: str = "skip", zero_division: int | None = None) -> Scorer:
    """A value for scikit-learn's `scoring=`. Losses are negated, so that greater is always better."""
    return Scorer(check_metric(name), ties, empty_rows, zero_division)

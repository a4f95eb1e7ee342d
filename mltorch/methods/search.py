"""Choosing a method's parameters by cross-validation on its training rows."""

from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from mltorch.core.base import MultiLabelClassifier
from mltorch.core.cloning import seeded_clone, weight_options
from mltorch.core.decisions import Decision
from mltorch.core.outputs import LISTED, Prediction, Top
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.methods.knn import MLkNN
from mltorch.methods.wrapper import Wrapper
from mltorch.metrics.evaluator import Evaluator, greater_is_better
from mltorch.metrics.lists import ListEvaluator, suits_lists
from mltorch.runtime.checks import make_rng
from mltorch.runtime.devices import CPU

MOST_CANDIDATES = 1000
_FIXED = ("categorical_features", "encoder", "encoder_prefix", "device", "n_jobs")  # fixed before the search


class ParameterSearch(Wrapper):
    """One of mltorch's methods, with the combination of parameters that does best in cross-validation.

    Unlike scikit-learn's `GridSearchCV` it stratifies by all labels, honours groups, time and duplicates, reads the
    columns only once, and can be saved with `save_model`.

    Parameters
    ----------
    estimator : mltorch estimator, default=None
        None is `MLkNN()`.
    grid : dict, default=None
        The values to try for each parameter, in up to 1,000 combinations. The earlier wins among equals.
    metric : str, default="micro_f1"
        Any metric of `metrics.evaluate`.
    cv : int, default=3
        Folds of the training rows.

    Attributes
    ----------
    estimator_
        Fitted on all training rows, with the best parameters.
    best_params_ : dict
    mean_scores_ : ndarray of shape (combinations,)
        The metric over the folds, in the order of scikit-learn's `ParameterGrid`.

    References
    ----------
    Cawley and Talbot (2010). On over-fitting in model selection and subsequent selection bias in performance
    evaluation. JMLR 11.

    Examples
    --------
    >>> X = [[value] for value in range(30)]
    >>> Y = [[value < 15, value > 20] for value in range(30)]
    >>> ParameterSearch(grid={"k": [19, 3]}, random_state=0).fit(X, Y).best_params_
    {'k': 3}
    """

    def __init__(
        self,
        estimator: Any = None,
        grid: dict[str, Any] | None = None,
        *,
        metric: str = "micro_f1",
        cv: int = 3,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.estimator = estimator
        self.grid = grid
        self.metric = metric
        self.cv = cv
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    @property
    def _takes_unknown_labels(self) -> bool:  # type: ignore[override]
        return getattr(self.estimator, "_takes_unknown_labels", False)

    def _fit(self, training: Training) -> None:
        method, sign = (
            MLkNN() if self.estimator is None else self.estimator,
            1 if greater_is_better(self.metric) else -1,
        )
        if not isinstance(method, MultiLabelClassifier):
            raise ValueError(f"estimator must be one of mltorch's, got {method!r}. For others use GridSearchCV.")
        candidates, rng = list(check_grid(self.grid or {})), make_rng(self.random_state)
        splits, seed = self._make_splits(training, rng), int(rng.integers(2**30))
        weight_options(method, training.weights)  # which refuses those that it cannot take

        def fitted(parameters: dict[str, Any], rows: Training) -> MultiLabelClassifier:
            return seeded_clone(clone(method).set_params(**parameters), seed)._fit_validated(rows)

        scores = np.empty((len(splits), len(candidates)))
        for fold, split in enumerate(splits):
            kept, judged = map(training.take, split)
            scores[fold] = [self._judge(fitted(each, kept), judged) for each in candidates]
        self.mean_scores_ = np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan)
        self.best_params_ = candidates[int(np.nan_to_num(sign * self.mean_scores_, nan=-np.inf).argmax())]
        self.estimator_ = fitted(self.best_params_, training)

    def _judge(self, model: MultiLabelClassifier, judged: Training) -> float:
        queries, labels = judged.queries(judged.all_rows), judged.labels
        if model._lists_only_some and suits_lists(self.metric):
            top = model._all_top(queries, LISTED, CPU)
            lists = ListEvaluator(labels.by_row, labels.unknown_by_row, top.labels.numpy(), judged.weights)
            return lists.value(self.metric, top.relevant.numpy())
        relevant, scores = model._answer(queries, None, None)
        return float(Evaluator(labels.with_gaps(), relevant, scores, sample_weight=judged.weights).value(self.metric))

    def _predict(self, queries: Queries) -> Prediction:
        inner = self.estimator_
        return Prediction(*inner._in_chunks(queries, inner._predict, queries.device, "bool", "float64"))

    def _decide(self, queries: Queries) -> torch.Tensor:
        inner = self.estimator_
        return inner._in_chunks(queries, lambda part: [inner._decide(part)], queries.device, "bool")[0]

    def _top(self, queries: Queries, k: int) -> Top:
        return self.estimator_._all_top(queries, k, queries.device)

    def _decision(self) -> Decision | None:
        return self.estimator_._decision()

    def summary(self) -> str:
        """What was chosen in fitting."""
        inner, chosen = super().summary(), ", ".join(f"{name}={value}" for name, value in self.best_params_.items())
        best = (np.nanmax if greater_is_better(self.metric) else np.nanmin)(self.mean_scores_)
        line = f"Of {len(self.mean_scores_)} settings, {chosen} did best in cross-validation: {self.metric} {best:.3f}."
        line += f" The rows were split {self.validation_split_}." if self.validation_split_ else ""
        return f"{' '.join(line.split())}\n{inner}".strip()


def check_grid(grid: dict[str, Any]) -> ParameterGrid:
    if not isinstance(grid, dict):
        raise ValueError(f"grid must be a dict from a parameter to its values, got {type(grid).__name__}.")
    for name in grid.keys() & _FIXED:
        raise ValueError(f"{name} cannot be searched. Give it one value, or compare a method for each.")
    if len(combinations := ParameterGrid(grid)) > MOST_CANDIDATES:
        raise ValueError(f"The values make {len(combinations):,} combinations, and the limit is {MOST_CANDIDATES:,}.")
    return combinations

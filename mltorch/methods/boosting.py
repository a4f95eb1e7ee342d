"""Gradient boosting with trees that several labels share."""

from typing import Any

import numpy as np
import torch
from scipy.special import expit

from mltorch.core.held_out_classifier import HeldOutClassifier
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.features.geometry import reweigh
from mltorch.features.schema import Features
from mltorch.runtime.checks import check_integer, check_number, make_rng
from mltorch.trees.boosted.builder import Settings, fit_boosted

MOST_FEATURES = 600


class MultiLabelBoosting(HeldOutClassifier):
    """Gradient-boosted trees on the logistic loss. Each tree has a value for up to 15 labels in its leaves.

    The model is the mean of several boosters. Each leaves out a fold of the rows, and these decide when to stop. Of
    more than 600 features, the trees see those that say most about the labels. A label is relevant from 0.5.

    Parameters
    ----------
    max_rounds : int, default=400
        The most trees for a label in a booster.
    learning_rate : float, default=0.08
        The share of its Newton step that each tree takes.
    max_depth : int, default=6
        Of a tree; at most 10.
    max_features : float, default=0.15
        The share of the features that each node tries.
    penalty : float, default=1
        The L2 penalty on a leaf's values.
    n_boosters : int, default=4
        At least 2. Beyond 6,000 rows there are two, which each leave out a twentieth or less.

    References
    ----------
    Friedman (2001). Greedy function approximation: a gradient boosting machine. Annals of Statistics 29.

    Zhang and Jung (2021). GBDT-MO: gradient-boosted decision trees for multiple outputs. IEEE TNNLS 32.

    Examples
    --------
    >>> X = [[row / 40] for row in range(40)]
    >>> Y = [[1, 0, 0]] * 20 + [[0, 1, 1]] * 20
    >>> MultiLabelBoosting(random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        *,
        max_rounds: int = 400,
        learning_rate: float = 0.08,
        max_depth: int = 6,
        max_features: float = 0.15,
        penalty: float = 1.0,
        n_boosters: int = 4,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.max_rounds = max_rounds
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.max_features = max_features
        self.penalty = penalty
        self.n_boosters = n_boosters
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _steps_to_fit(self, training: Training) -> float:
        return 1

    def _fit_and_judge(self, training: Training) -> np.ndarray:
        settings = Settings(
            check_integer("max_rounds", self.max_rounds, 1),
            check_number("learning_rate", self.learning_rate, 0, 1, above=True),
            int(check_number("max_depth", check_integer("max_depth", self.max_depth, 1), 1, 10)),
            check_number("max_features", self.max_features, 0, 1, above=True),
            check_number("penalty", self.penalty, 0, above=True),
        )
        (geometry, points), rng = training.geometry("rank"), make_rng(self.random_state)
        folds = training.get_validation_set(rng).make_bagging_folds(check_integer("n_boosters", self.n_boosters, 2))
        self.geometry_ = geometry.weighted(training.most_relevant(points, MOST_FEATURES))
        X = reweigh(points, self.geometry_.weights)
        labels, X = training.labels, X if isinstance(X, np.ndarray) else X.toarray()
        weights, priors = training.row_weights, training.priors(0.5)
        fitted = fit_boosted(X, labels.matrix, labels.unknown, weights, priors, folds, settings, rng, training.threads)
        self.predictor_, self.intercepts_ = fitted.predictor, fitted.intercepts
        return expit(fitted.held_out)

    def _bytes_per_row(self) -> int:
        return super()._bytes_per_row() + 8 * self.predictor_.width + 4 * self.predictor_.trees_per_model

    def _steps_per_row(self) -> int:
        return self.predictor_.steps_per_row

    def _scores(self, queries: Queries) -> torch.Tensor:
        trees, features = self.predictor_, Features(self.geometry_.transform(queries.features), has_unknown=False)
        sums = trees.boosted_mean(trees.inputs(features, *queries[1:3]))
        return sums.add_(self.on(queries.device, "intercepts_")).sigmoid_()

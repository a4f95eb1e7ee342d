"""A fixed blend of kernel ridge and a forest."""

from typing import Any

import numpy as np
import torch

from mltorch.core.held_out_classifier import HeldOutClassifier
from mltorch.core.queries import Cost, Queries
from mltorch.core.training import Training
from mltorch.features.schema import Features
from mltorch.features.text import WORDS, Detail
from mltorch.methods.forest import MultiLabelForest
from mltorch.methods.ridge import MultiLabelKernelRidge
from mltorch.runtime.checks import check_number


class RidgeForestBlend(HeldOutClassifier):
    """A weighted mean of the scores of `MultiLabelKernelRidge` and `MultiLabelForest`.

    The kernel is smooth and uses all features together; the trees pick out single features and sharp edges.

    Parameters
    ----------
    ridge_weight : float, default=0.7
        The ridge's share of the score; the forest has the rest.
    threshold : float, default=0.45
        The score from which a label is relevant. A little under 0.5 gains F1 at almost no cost in Hamming loss.
    n_estimators : int, default=100
        Trees in the forest.
    calibrate : bool, default=True
        Whether the ridge's values are turned into probabilities, learned from its leave-one-out values.
    scaling : {"mixed", "rank", "robust", "range"}, default="mixed"
        The ridge's. Unless it is "range", the forest draws its thresholds from ranks.

    Attributes
    ----------
    ridge_, forest_
        The two fitted models.

    References
    ----------
    Saunders, Gammerman and Vovk (1998). Ridge regression learning algorithm in dual variables. ICML.

    Kocev, Vens, Struyf and Džeroski (2007). Ensembles of multi-objective decision trees. ECML.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> RidgeForestBlend(random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        *,
        ridge_weight: float = 0.7,
        threshold: float = 0.45,
        n_estimators: int = 100,
        calibrate: bool = True,
        scaling: str = "mixed",
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.ridge_weight = ridge_weight
        self.threshold = threshold
        self.n_estimators = n_estimators
        self.calibrate = calibrate
        self.scaling = scaling
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _fit_and_judge(self, training: Training) -> np.ndarray:
        check_number("ridge_weight", self.ridge_weight, 0, 1)
        check_number("threshold", self.threshold, 0, 1)
        ridge = MultiLabelKernelRidge(calibrate=self.calibrate, scaling=self.scaling, random_state=self.random_state)
        self.ridge_ = ridge._fit_validated(training)
        scaling = "range" if self.scaling == "range" else "rank"
        forest = MultiLabelForest(self.n_estimators, scaling=scaling, random_state=self.random_state)
        self.forest_ = forest._fit_validated(training)
        return np.empty((0, self.n_labels_))  # these trees leave no row out

    def _text_detail(self) -> Detail:
        return WORDS

    def _steps_to_fit(self, training: Training) -> float:
        return 0  # each part chooses its own device

    def _cost(self, features: Features) -> Cost:
        return super()._cost(features).with_parts(part._cost(features) for part in (self.ridge_, self.forest_))

    def _threshold(self) -> float:
        return self.threshold

    def _scores(self, queries: Queries) -> torch.Tensor:
        return self.forest_._all_scores(queries).lerp(self.ridge_._all_scores(queries), self.ridge_weight)

"""ML-C4.5: one tree for all labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mltorch.core.base import WeightedClassifier
from mltorch.core.outputs import Prediction
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.features.schema import Features
from mltorch.trees.c45.builder import Subproblem, TrainingSet, fit_trees
from mltorch.trees.c45.classifier import tree_settings
from mltorch.trees.c45.printing import leaf_counts, tree_text


class MLC45(WeightedClassifier):
    """Clare and King's C4.5, with entropy summed over the labels.

    A label's score is its frequency in the leaf, and it is relevant from 0.5. Pruning counts every wrong label
    of every row as an error.

    References
    ----------
    Clare and King (2001). Knowledge discovery in multi-label phenotype data. PKDD.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> MLC45().fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        *,
        min_samples_leaf: float = 2,
        confidence: float = 0.25,
        prune: bool = True,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.min_samples_leaf = min_samples_leaf
        self.confidence = confidence
        self.prune = prune
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _fit(self, training: Training) -> None:
        data = TrainingSet(training.features, training.schema, training.weights, training.threads)
        whole = Subproblem(training.all_rows, np.empty(0), self.n_labels_)
        self.predictor_ = fit_trees(data, [whole], tree_settings(self), binary=False, multilabel=training.labels.by_row)

    def export_text(self, feature_names: Sequence[str] | None = None) -> str:
        """The tree as indented text. A leaf shows its labels, each with its frequency, and its training weight."""
        self._check_fitted()
        table, names = self.predictor_.packed.distributions, self._names
        assert table is not None

        def answer(value: float, weight: float) -> str:
            own = slice(*table.indptr[int(value) : int(value) + 2])
            shares = sorted(zip(table.indices[own], table.data[own], strict=True))
            labels = ", ".join(f"{names[label]} {share:.0%}" for label, share in shares if share >= 0.5)
            return f"{labels or '(none)'} {leaf_counts(weight, 1)}"

        return tree_text(self.predictor_, self.schema_, answer, feature_names)

    def _bytes_per_row(self) -> int:
        return super()._bytes_per_row() + 8 * self.predictor_.width

    def _steps_per_row(self) -> int:
        return self.predictor_.steps_per_row + self.n_labels_

    def _steps_to_fit(self, training: Training) -> float:
        return 0

    def _has_small_steps(self, features: Features) -> bool:
        return features.has_unknown

    def _predict(self, queries: Queries) -> Prediction:
        tree = self.predictor_
        return Prediction.from_scores(tree.mean_rows(tree.inputs(*queries[:3]), slice(0, 1), tree.probabilities)[0])

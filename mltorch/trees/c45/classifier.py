"""C4.5 as a scikit-learn classifier."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from mltorch.columns.frames import check_same_order
from mltorch.features.containers import as_weights, from_tensor, like_input
from mltorch.features.estimator import TableClassifier
from mltorch.features.schema import Schema
from mltorch.runtime.checks import check_choice, check_number
from mltorch.runtime.devices import CPU, chunks, place, read_device
from mltorch.runtime.threads import count_threads
from mltorch.trees.c45.builder import Subproblem, TrainingSet, fit_trees
from mltorch.trees.c45.printing import leaf_counts, tree_text
from mltorch.trees.c45.workspace import Settings
from mltorch.trees.packed.layout import LEAF


def tree_settings(tree: Any) -> Settings:
    """The validated `min_samples_leaf`, `confidence` and `prune` of an estimator."""
    confidence = check_number("confidence", tree.confidence, 0, 0.5, above=True)
    check_choice("prune", tree.prune, (True, False))
    min_leaf = check_number("min_samples_leaf", tree.min_samples_leaf, 1)
    return Settings(min_leaf, confidence, -NormalDist().inv_cdf(confidence), bool(tree.prune))


class C45Classifier(TableClassifier):
    """Quinlan's C4.5 decision tree, with the defaults and the results of Weka's J48.

    It splits by gain ratio on numeric and nominal features, sends a row with an unknown value (NaN) down every
    branch, and prunes by estimated error with subtree raising.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    n_leaves_ : int

    References
    ----------
    Quinlan (1993). C4.5: Programs for Machine Learning. Morgan Kaufmann.

    Examples
    --------
    >>> tree = C45Classifier().fit([[0.1], [0.2], [0.8], [0.9]], ["low", "low", "high", "high"])
    >>> print(tree.export_text())
    x0 <= 0.2: low (2)
    x0 > 0.2: high (2)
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow and prune the tree on X of shape (rows, features) and y of shape (rows,).

        Weights count as rows do, so those with a mean under 1 are rescaled to 1.
        """
        self._forget()
        settings = tree_settings(self)
        read_device(self.device)
        check_same_order(X=X, y=y, sample_weight=sample_weight)
        self.schema_, features = Schema.learn(
            X, self.categorical_features, self._text_detail(), None, self._named_device()
        )
        if np.ma.is_masked(y):
            raise ValueError("y has masked values. Leave out the rows whose class is unknown.")
        y = column_or_1d(from_tensor(y), warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        if len(y) != features.n_rows:
            raise ValueError(f"X has {features.n_rows} rows but y has {len(y)}.")
        classes, target = np.unique(y, return_inverse=True)
        weights = as_weights(sample_weight, len(y))
        rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        data = TrainingSet(features, self.schema_, weights, count_threads(self.n_jobs))
        self.predictor_ = fit_trees(data, [Subproblem(rows, target[rows], len(classes))], settings, binary=False)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Any:
        """Class frequencies in the leaves reached, of shape (rows, classes)."""
        return like_input(self._probabilities(X), X)

    def predict(self, X: Any) -> Any:
        """The most probable class of each row, the first of `classes_` among equals."""
        best = self._probabilities(X).argmax(1)
        predicted = self.classes_[best.cpu().numpy()]
        numeric = predicted.dtype.kind in "biuf"
        return like_input(torch.from_numpy(predicted), X) if numeric else predicted

    def _probabilities(self, X: Any) -> torch.Tensor:
        features, tree = self._encode(X), self.predictor_
        device = read_device(self.device) or (
            CPU if features.has_unknown else place(features.n_rows * tree.steps_per_row)
        )
        parts = []
        for rows in chunks(
            features.n_rows, 8 * (tree.width + len(self.classes_)), device, host_bytes=16 * features.cells_per_row
        ):
            inputs = tree.inputs(features.take(rows), device, count_threads(self.n_jobs))
            parts.append(tree.mean_rows(inputs, slice(0, 1), tree.probabilities)[0])
        return torch.cat(parts)

    @property
    def n_leaves_(self) -> int:
        return int((self.predictor_.packed.feature == LEAF).sum())

    def export_text(self, feature_names: Sequence[str] | None = None) -> str:
        """The tree as indented text. A leaf shows its class, its training weight and how much of that is wrong."""
        self._check_fitted()
        table = self.predictor_.packed.distributions
        assert table is not None
        best, shares = table.argmax(axis=1), table.max(axis=1).toarray()

        def answer(value: float, weight: float) -> str:
            return f"{self.classes_[best[int(value)]]} {leaf_counts(weight, shares[int(value)])}"

        return tree_text(self.predictor_, self.schema_, answer, feature_names)

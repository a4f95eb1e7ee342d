"""Binary relevance."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from mltorch.core.banks import THRESHOLD, TreeBank, ask_binary
from mltorch.core.engine import Subproblem, TransformationMethod
from mltorch.core.explanations import LOG_ODDS, SCORE
from mltorch.core.outputs import Prediction
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.trees.c45.printing import leaf_counts, tree_text


def one_per_label(training: Training) -> Iterator[Subproblem]:
    """Each on the rows for which its label is known."""
    labels = training.labels
    for label in range(labels.n_labels):
        rows = np.flatnonzero(labels.rows_known(label))
        rows = rows if len(rows) else training.all_rows  # as may be in an inner fold
        yield Subproblem(rows, labels.any_of(label)[rows])


class BinaryRelevance(TransformationMethod):
    """One binary model per label. Its probability is the score, and the label is relevant from 0.5.

    A label that is unknown (NaN) in a row leaves that row out of its own model only.

    References
    ----------
    Boutell, Luo, Shen and Brown (2004). Learning multi-label scene classification. Pattern Recognition 37.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.8], [0.9]]
    >>> BinaryRelevance().fit(X, [[1, 0], [1, 0], [1, 1], [1, 1]]).predict([[0.7]]).tolist()
    [[1, 1]]
    """

    _takes_unknown_labels = True

    def _fit(self, training: Training) -> None:
        self._fit_bank(training, one_per_label(training))

    def _predict(self, queries: Queries) -> Prediction:
        relevant, scores = ask_binary(self.bank_, self.bank_.inputs(queries))
        return Prediction(relevant.T, scores.T)

    def _contributes_to(self) -> str:
        """In log-odds, taking a column away changes a linear model by exactly its term."""
        last = self.estimator[-1] if isinstance(self.estimator, Pipeline) else self.estimator
        return (
            LOG_ODDS
            if type(last).__name__.startswith(("LogisticRegression", "LinearSVC", "RidgeClassifier"))
            else SCORE
        )

    def export_text(self, labels: Any = None, feature_names: Sequence[str] | None = None) -> str:
        """The C4.5 trees of these labels, by default all, as indented text.

        A leaf shows its answer, its training weight and how much of that is wrong.
        """
        self._check_fitted()
        if not isinstance(self.bank_, TreeBank) or self.bank_.predictor.from_sklearn:
            raise ValueError("Only C4.5 trees, the default base learner, can be printed.")
        trees, names = self.bank_.predictor, self._names

        def answer(share: float, weight: float) -> str:
            return f"{'yes' if share >= THRESHOLD else 'no'} {leaf_counts(weight, max(share, 1 - share))}"

        return "\n\n".join(
            f"== {names[j]} ==\n{tree_text(trees, self.schema_, answer, feature_names, trees.packed.roots[j])}"
            for j in (range(self.n_labels_) if labels is None else self._find_labels(labels))
        )

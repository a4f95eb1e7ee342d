"""The base of the methods that can be stacked."""

from abc import abstractmethod

import numpy as np
import torch

from mltorch.core.base import WeightedClassifier
from mltorch.core.decisions import Decision
from mltorch.core.hierarchy import Hierarchy
from mltorch.core.outputs import Prediction
from mltorch.core.queries import Queries
from mltorch.core.training import Training


class HeldOutClassifier(WeightedClassifier):
    """A method whose fit also gives held-out scores, at little cost. It takes unknown labels.

    If every training row has a label, so has every prediction. In a hierarchy a label brings its ancestors.
    """

    _takes_unknown_labels = True

    @abstractmethod
    def _fit_and_judge(self, training: Training) -> np.ndarray:
        """Fit, and return the scores that the rows of `training.hold_out`, if any, would have as new rows."""

    @abstractmethod
    def _scores(self, queries: Queries) -> torch.Tensor:
        """For one chunk of rows."""

    def _fit(self, training: Training) -> None:
        pairs, self.never_empty_ = training.labels.parents, training.labels.always_some
        self.hierarchy_ = None if pairs is None else Hierarchy(pairs, self.n_labels_)
        self._held_out_ = self._fit_and_judge(training)
        if training.hold_out is None:
            del self._held_out_

    def _fit_holding_out(self, training: Training) -> np.ndarray:
        """Fit, and return the held-out scores."""
        scores = self._fit_validated(training)._held_out_
        del self._held_out_
        return scores

    def _threshold(self) -> float:
        return 0.5

    def _decision(self) -> Decision:
        thresholds = self._with_constants(self._threshold())
        return Decision(thresholds, never_empty=self.never_empty_, hierarchy=self.hierarchy_)

    def _predict(self, queries: Queries) -> Prediction:
        scores = self._scores(queries)
        return Prediction(self._decision()(scores), scores)

"""What a model gives for some rows: scores of all labels, lists of the best, or only the chosen ones."""

from typing import NamedTuple

import numpy as np
import torch

from mltorch.core.decisions import top_labels

LISTED = 100  # the most labels of a row that are scored or predicted, where there are very many
CELLS_AT_ONCE = 1 << 21  # of scores, where rows are worked through without keeping those


class Prediction(NamedTuple):
    """Both (rows, labels)."""

    relevant: torch.Tensor
    scores: torch.Tensor

    @classmethod
    def from_scores(cls, scores: torch.Tensor, threshold: float = 0.5) -> "Prediction":
        return cls(scores >= threshold, scores)

    @classmethod
    def from_top(cls, scores: torch.Tensor, count: int | torch.Tensor) -> "Prediction":
        """The `count` best labels of each row, the earlier among equals."""
        return cls(top_labels(scores, count), scores)


class Top(NamedTuple):
    """Each row's best labels, from the best. All are (rows, k)."""

    labels: torch.Tensor
    scores: torch.Tensor
    relevant: torch.Tensor

    @classmethod
    def of(cls, prediction: Prediction, k: int) -> "Top":
        """The earlier label comes first among equals."""
        scores, labels = (each[:, :k] for each in prediction.scores.sort(dim=1, descending=True, stable=True))
        return cls(labels, scores, prediction.relevant.gather(1, labels))


class Chosen(NamedTuple):
    """The labels that some rows are given, a row after another."""

    rows: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    def take(self, mask: np.ndarray) -> "Chosen":
        return Chosen(*(each[mask] for each in self))

    def without(self, is_left_out: np.ndarray) -> "Chosen":
        """The mask is by row."""
        return self.take(~is_left_out[self.rows])

    def best_first(self) -> "Chosen":
        return self.take(np.lexsort((self.labels, -self.scores, self.rows)))

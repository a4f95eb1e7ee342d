"""Metrics of predicted label sets, all from the counts of true, predicted and correctly predicted labels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Counts(NamedTuple):
    """By row, by label or in total, as float64."""

    correct: torch.Tensor
    true: torch.Tensor
    predicted: torch.Tensor

    @classmethod
    def along(
        cls, dim: int, true: torch.Tensor, predicted: torch.Tensor, weights: torch.Tensor | None = None
    ) -> "Counts":
        """`weights` are the rows', for counts by label."""
        masks = (true & predicted, true, predicted)
        if weights is not None:
            return cls(*(weights @ mask.double() for mask in masks))
        return cls(*(mask.view(torch.uint8).sum(dim, dtype=torch.int32).double() for mask in masks))

    def total(self) -> "Counts":
        return Counts(*(count.sum() for count in self))

    @property
    def is_empty(self) -> torch.Tensor:
        """Where nothing is true and nothing is predicted."""
        return self.true + self.predicted == 0

    def _ratio(self, part: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
        """0/0 is NaN where nothing is true and nothing is predicted, and otherwise 0."""
        return torch.where(self.is_empty, torch.nan, (part / whole).nan_to_num(0.0))

    def precision(self) -> torch.Tensor:
        return self._ratio(self.correct, self.predicted)

    def recall(self) -> torch.Tensor:
        return self._ratio(self.correct, self.true)

    def f1(self) -> torch.Tensor:
        return self._ratio(2 * self.correct, self.true + self.predicted)

    def jaccard(self) -> torch.Tensor:
        return self._ratio(self.correct, self.true + self.predicted - self.correct)

    def wrong(self) -> torch.Tensor:
        return self.true + self.predicted - 2 * self.correct


# From the counts by row and the number of known labels to each row's value, NaN for 0/0.
BY_ROW: dict[str, Callable[[Counts, Any], torch.Tensor]] = {
    "hamming_loss": lambda counts, n_labels: counts.wrong() / n_labels,
    "subset_accuracy": lambda counts, _: (counts.wrong() == 0).double(),
    "example_precision": lambda counts, _: counts.precision(),
    "example_recall": lambda counts, _: counts.recall(),
    "example_f1": lambda counts, _: counts.f1(),
    "jaccard": lambda counts, _: counts.jaccard(),
}
BY_LABEL = tuple(f"{mean}_{ratio}" for mean in ("micro", "macro") for ratio in ("precision", "recall", "f1"))
ZERO_DIVISIONS = (None, 0, 1)


def fill_empty(values: torch.Tensor, zero_division: int | None) -> torch.Tensor:
    """With nothing true and nothing predicted the answer is right, unless `zero_division` is 0."""
    return values.nan_to_num(1.0 if zero_division is None else float(zero_division))


def mean_over_labels(name: str, counts: Counts, zero_division: int | None) -> torch.Tensor:
    """One of `BY_LABEL`. By default a macro mean leaves out the labels that are neither true nor predicted."""
    mean, ratio = name.split("_")
    values = getattr(counts.total() if mean == "micro" else counts, ratio)()
    return fill_empty(values.nanmean(), None) if zero_division is None else fill_empty(values, zero_division).mean()

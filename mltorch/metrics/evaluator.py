"""Metrics by name, sharing the work that they have in common."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import pandas as pd
import torch

from mltorch.metrics.inputs import read_arguments
from mltorch.metrics.lists import AT_K
from mltorch.metrics.ranking import TIES, Ranking, weighted_areas
from mltorch.metrics.sets import BY_LABEL, BY_ROW, ZERO_DIVISIONS, Counts, fill_empty, mean_over_labels
from mltorch.runtime.checks import check_choice, suggest
from mltorch.runtime.devices import chunks, deliver

RANKING = ("ranking_loss", "one_error", "coverage", "normalized_coverage", "average_precision")
CURVES = ("micro_roc_auc", "macro_roc_auc", "micro_pr_auc", "macro_pr_auc")
PAPER_METRICS = (
    "hamming_loss",
    "ranking_loss",
    "one_error",
    "coverage",
    "average_precision",
    "subset_accuracy",
    "example_precision",
    "example_recall",
    "example_f1",
)
_OTHERS = (
    *BY_ROW,
    *BY_LABEL,
    *RANKING,
    *CURVES,
    *(f"{kind}_at_{k}" for kind in ("precision", "ndcg") for k in (1, 3, 5)),
)
LOWER_IS_BETTER = ("loss", "error", "coverage", "cost")  # the endings of such metrics' names
ALL_METRICS = tuple(dict.fromkeys(PAPER_METRICS + _OTHERS))


def check_metric(name: str) -> str:
    if name not in ALL_METRICS and not AT_K.fullmatch(str(name)):
        raise ValueError(
            f"Unknown metric {name!r}.{suggest(name, ALL_METRICS)} The metrics are {', '.join(ALL_METRICS)}."
        )
    return name


def needs_scores(name: str) -> bool:
    return check_metric(name) not in BY_ROW and name not in BY_LABEL


def greater_is_better(name: str) -> bool:
    return not check_metric(name).endswith(LOWER_IS_BETTER)


class Evaluator:
    """One set of true labels, predictions and scores."""

    def __init__(
        self,
        Y: Any,
        predictions: Any,
        scores: Any,
        ties: str = "worst",
        empty_rows: str = "skip",
        zero_division: int | None = None,
        sample_weight: Any = None,
        label_names: Iterable[str] | None = None,
        ignore_index: int | None = None,
    ) -> None:
        check_choice("ties", ties, TIES)
        check_choice("empty_rows", empty_rows, ("skip", "one"))
        check_choice("zero_division", zero_division, ZERO_DIVISIONS)
        self.ties, self.empty_rows, self.zero_division = ties, empty_rows, zero_division
        self.true, predicted, scored, self.known, self.weights, self.n_true, self.names, self.home = read_arguments(
            Y, predictions, scores, sample_weight, label_names, ignore_index
        )
        if predicted is not None:
            self.predicted = predicted
        if scored is not None:
            self.scores = scored

    @cached_property
    def label_counts(self) -> Counts:
        return Counts.along(0, self.true, self.predicted, self.weights)

    @cached_property
    def _row_counts(self) -> Counts:
        return Counts.along(1, self.true, self.predicted)

    @cached_property
    def _n_known(self) -> Any:
        """In each row."""
        return self.true.shape[1] if self.known is None else self.known.sum(1).double()

    @cached_property
    def _row_rankings(self) -> list[Ranking]:
        return self._rank(lambda cells: cells, self.ties)

    @cached_property
    def _label_rankings(self) -> list[Ranking]:
        return self._rank(torch.t, "worst")

    @cached_property
    def _cell_rankings(self) -> list[Ranking]:
        return self._rank(_as_one_row, "worst")

    def _rank(self, arrange: Callable[[torch.Tensor], torch.Tensor], ties: str) -> list[Ranking]:
        true, scores = arrange(self.true), arrange(self.scores)
        parts = chunks(len(scores), 48 * scores.shape[1], scores.device)
        return [
            Ranking(
                true[part].contiguous(),
                scores[part].contiguous(),
                ties,
                None if self.known is None else arrange(self.known)[part].contiguous(),
                self.n_true if len(parts) == 1 else None,
            )
            for part in parts
        ]

    def _row_values(self, name: str) -> torch.Tensor:
        if name in BY_ROW:
            return fill_empty(BY_ROW[name](self._row_counts, self._n_known), self.zero_division)
        if name == "normalized_coverage":
            return self._row_values("coverage") / self._n_known
        at_k = AT_K.fullmatch(name)
        if at_k and at_k[1]:
            raise ValueError(f"{name} needs the training labels' propensities. Use evaluate_top, or a study.")
        method, arguments = (f"{at_k[2]}_at", [int(at_k[3])]) if at_k else (name, [])
        values = torch.cat([getattr(ranking, method)(*arguments) for ranking in self._row_rankings])
        return values.nan_to_num(1.0) if self.empty_rows == "one" else values

    def row_terms(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        """For a metric that is a mean over rows, each one's weighted value, or NaN, and its weight."""
        values, weights = self._row_values(name), self.weights
        if self.known is not None:  # a row with no known label is left out, and Hamming loss is a share of cells
            counted = self._n_known / self.true.shape[1] if name == "hamming_loss" else self._n_known.clamp(max=1)
            weights = counted if weights is None else weights * counted
        return (values, values == values) if weights is None else (values * weights, weights * (values == values))

    def row_sums(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        values, weights = self.row_terms(name)
        return values.nansum(), weights.sum().double()

    def areas(self, name: str) -> torch.Tensor:
        """For a curve, its area for each label (macro) or for all cells together (micro)."""
        if self.weights is not None:
            weights = self.weights[:, None] * (torch.ones_like(self.true) if self.known is None else self.known)
            arrange = torch.t if name.startswith("macro") else _as_one_row
            return weighted_areas(arrange(self.true), arrange(self.scores), arrange(weights), "roc" in name)
        rankings = self._label_rankings if name.startswith("macro") else self._cell_rankings
        return torch.cat([each.roc_auc() if "roc" in name else each.average_precision() for each in rankings])

    def value(self, name: str) -> torch.Tensor:
        if name in BY_LABEL:
            return mean_over_labels(name, self.label_counts, self.zero_division)
        return self.areas(name).nanmean() if name in CURVES else torch.div(*self.row_sums(name))


def _as_one_row(cells: torch.Tensor) -> torch.Tensor:
    return cells.reshape(1, -1)


def evaluate(
    Y: Any,
    predictions: Any = None,
    scores: Any = None,
    *,
    metrics: Iterable[str] | None = None,
    ties: str = "worst",
    empty_rows: str = "skip",
    zero_division: int | None = None,
    sample_weight: Any = None,
    label_names: Iterable[str] | None = None,
) -> dict[str, Any]:
    """Many metrics at once, with the ranking done once.

    Parameters
    ----------
    Y, predictions : 0/1 matrices of shape (rows, labels), or lists of tags for each row
        NaN in Y is an unknown label, which every metric leaves out.
    scores : matrix of shape (rows, labels)
        Any real numbers, higher for more relevant.
    metrics : names, default=None
        By default, every metric that the given arguments allow.
    ties : {"worst", "average", "mulan"}, default="worst"
        Tied scores count against the model as in scikit-learn, by their expectation over random orders, or
        with the later column first.
    empty_rows : {"skip", "one"}, default="skip"
        Whether average precision leaves out a row with no true label, or counts 1 as scikit-learn does.
    zero_division : {None, 0, 1}, default=None
        For a row or label with nothing true and nothing predicted. By default a row counts 1, and a macro mean leaves
        the label out. 0 counts both as 0, as scikit-learn does, and 1 as 1, as Mulan does.
    sample_weight : array of shape (rows,), default=None
    label_names : list of str, default=None
        The columns of the matrices, to match them with lists of tags. Frames have their own, and so has the output of
        a model that was fitted on tags. Otherwise they must be exactly the tags that occur, sorted.

    Returns
    -------
    dict of float, or of scalar tensors on the arguments' device if any argument is a tensor.

    Examples
    --------
    >>> evaluate([[1, 0, 1]], [[1, 0, 0]], [[0.9, 0.4, 0.3]], metrics=["example_recall", "ranking_loss"])
    {'example_recall': 0.5, 'ranking_loss': 0.5}
    """

    def possible(name: str) -> bool:
        return (scores if needs_scores(name) else predictions) is not None

    names = list(
        filter(possible, ALL_METRICS) if metrics is None else [metrics] if isinstance(metrics, str) else metrics
    )
    for name in names:
        if not possible(name):
            raise ValueError(f"{name} needs {'scores' if needs_scores(name) else 'predictions'}, which were not given.")
    if not names:
        raise ValueError("There is nothing to evaluate: give predictions or scores, and at least one metric.")
    evaluator = Evaluator(Y, predictions, scores, ties, empty_rows, zero_division, sample_weight, label_names)
    values = torch.stack([evaluator.value(name) for name in names])
    tensors = any(isinstance(each, torch.Tensor) for each in (Y, predictions, scores))
    return dict(zip(names, deliver(values, evaluator.home).unbind() if tensors else values.tolist(), strict=True))


def label_report(
    Y: Any, predictions: Any, scores: Any = None, *, label_names: Iterable[str] | None = None
) -> pd.DataFrame:
    """A row per label: its support, predicted count, precision, recall, F1 and, given scores, ROC and PR AUC.

    What is undefined for a label is NaN, and is left out of the macro means.
    """
    evaluator = Evaluator(Y, predictions, scores, label_names=label_names)
    counts = evaluator.label_counts
    return label_table(evaluator.names or range(len(counts.true)), counts, None if scores is None else evaluator)


def label_table(names: Iterable[Any], counts: Counts, scored: Evaluator | None) -> pd.DataFrame:
    columns = {"support": counts.true.long(), "predicted": counts.predicted.long()}
    columns |= {"precision": counts.precision(), "recall": counts.recall(), "f1": counts.f1()}
    if scored:
        columns |= {name: scored.areas(f"macro_{name}") for name in ("roc_auc", "pr_auc")}
    return pd.DataFrame(
        {name: values.cpu().numpy() for name, values in columns.items()}, pd.Index(list(names), name="label")
    )

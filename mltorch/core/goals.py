"""What a user wants of the decisions: the best value of a metric, or a precision or recall for each label."""

from typing import NamedTuple

import numpy as np
import torch

from mltorch.core.decisions import Decision
from mltorch.core.labels import Labels
from mltorch.core.tuning import STRATEGIES, Tuner, check_tunable, tune_on_lists
from mltorch.metrics.evaluator import Evaluator, check_metric, needs_scores
from mltorch.metrics.lists import ListEvaluator
from mltorch.runtime.checks import check_choice, check_number

_NEVER = 2.0  # above every score
_FEWEST_FLAWLESS = 5  # so many predictions without a mistake count as any precision
_REPORTED = ("micro_f1", "micro_precision", "micro_recall")


class Scored(NamedTuple):
    """Rows that the model was not fitted on."""

    labels: Labels
    scores: torch.Tensor  # on the CPU: of all labels, or of those `listed`
    weights: np.ndarray | None
    listed: torch.Tensor | None = None

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.scores)) if self.weights is None else self.weights / self.weights.mean()

    @property
    def support(self) -> np.ndarray:
        """The weight of each label's true rows."""
        return self.row_weights @ self.labels.matrix

    def lists(self) -> ListEvaluator:
        assert self.listed is not None
        return ListEvaluator(self.labels.by_row, self.labels.unknown_by_row, self.listed.numpy(), self.weights)

    def cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Beside the scores: the label, whether the row has it, and the row's weight, or 0 if that is unknown."""
        if self.listed is not None:
            lists = self.lists()
            return lists.labels, lists.hits, self.row_weights[:, None] * lists.is_known
        truth = self.labels.with_gaps()
        columns = np.broadcast_to(np.arange(truth.shape[1]), truth.shape)
        return columns, truth == 1, self.row_weights[:, None] * (truth == truth)


class Goal(NamedTuple):
    strategy: str
    metric: str
    precision: float | None
    recall: float | None

    def checked(self) -> "Goal":
        check_choice("strategy", self.strategy, STRATEGIES)
        if self.strategy == "cardinality":
            check_metric(self.metric)
        else:
            check_tunable("metric", self.metric)
        if self.precision is not None and self.recall is not None:
            raise ValueError("Require a precision or a recall, not both: a threshold that raises one lowers the other.")
        for name, level in (("precision", self.precision), ("recall", self.recall)):
            if level is not None:
                check_number(name, level, 0, 1, above=True)
                check_choice(f"With a {name}, strategy", self.strategy, ("per_label", "global"))
        return self

    @property
    def level(self) -> float | None:
        return self.precision or self.recall

    @property
    def _kind(self) -> str:
        return "precision" if self.precision else "recall"

    def in_words(self) -> str:
        if self.level:
            return f"a {'micro ' * (self.strategy == 'global')}{self._kind} of {self.level:g}"
        return "the cardinality" if self.strategy == "cardinality" else self.metric

    def decision(self, scored: Scored, never_empty: bool) -> Decision:
        (labels, hits, weights), scores, support = scored.cells(), scored.scores.numpy(), scored.support
        if self.level:
            used, is_pooled = (weights > 0) & (scores > 0), self.strategy == "global"
            cells = _Cells(labels[used] * (not is_pooled), scores[used], hits[used], weights[used])
            found = _thresholds_for(self._kind, self.level, cells, support.sum(keepdims=True) if is_pooled else support)
            return Decision(found.repeat(len(support)) if is_pooled else found)
        if scored.listed is None:
            return Tuner(hits, scores, self.metric, weights, never_empty=never_empty).decision(self.strategy)
        check_choice("strategy, for a model that scores only its best labels,", self.strategy, ("global",))
        threshold = tune_on_lists(scored.lists(), scores, self.metric, never_empty)[0]
        return Decision(np.full(len(support), threshold), never_empty=never_empty)

    def judge(self, scored: Scored, decision: Decision) -> tuple[np.ndarray, dict[str, float]]:
        """The labels that fall short of the required level, if any, and the metrics on these rows."""
        names = [name for name in dict.fromkeys([self.metric, *_REPORTED]) if not needs_scores(name)]
        if scored.listed is None:
            relevant = decision(scored.scores).numpy()
            evaluator = Evaluator(scored.labels.with_gaps(), relevant, None, sample_weight=scored.weights)
            figures = {name: float(evaluator.value(name)) for name in names}
        else:
            relevant, lists = decision.of_lists(scored.listed, scored.scores).numpy(), scored.lists()
            figures = {name: lists.value(name, relevant) for name in names}
        (labels, hits, weights), support = scored.cells(), scored.support
        correct, given = (np.bincount(labels[own], weights[own], len(support)) for own in (relevant & hits, relevant))
        wholes = given if self.precision else support
        is_short = correct < (self.level or 0) * wholes * (1 - 1e-12)
        if self.level and self.strategy == "per_label":
            is_short |= wholes == 0
        return np.flatnonzero(is_short), {"rows": len(relevant), **figures}


class _Cells(NamedTuple):
    """The known cells of validation rows whose score is above 0."""

    labels: np.ndarray
    scores: np.ndarray
    hits: np.ndarray  # whether the row has the label
    weights: np.ndarray  # the rows', with a mean of 1


def _thresholds_for(kind: str, level: float, cells: _Cells, support: np.ndarray) -> np.ndarray:
    """For precision the lowest threshold that reaches `level`, and for recall the highest.

    The edge of what the validation rows allow would fall short on new ones, so one more mistake is counted in. A label
    that cannot reach the precision is never predicted. `support` is the weight of each label's true rows.
    """
    order, thresholds = cells.labels.argsort(kind="stable"), np.full(len(support), _NEVER)
    bounds = cells.labels[order].searchsorted(np.arange(len(support) + 1))
    for label in np.flatnonzero((support > 0) & (np.diff(bounds) > 0)):
        own = order[bounds[label] : bounds[label + 1]]
        own = own[np.argsort(-cells.scores[own])]
        scores = np.append(cells.scores[own], 0)
        ends = np.flatnonzero(scores[:-1] > scores[1:])
        correct, given = ((cells.weights[own] * each).cumsum()[ends] for each in (cells.hits[own], 1))
        if kind == "precision":
            reaches = (correct >= level * (given + 1)) | ((correct == given) & (given >= _FEWEST_FLAWLESS))
            wanted = correct[reaches].max(initial=0)
        else:
            reaches, wanted = correct > 0, min(level * (support[label] + 1), correct[-1])
        for end in ends[reaches & (correct >= wanted)][:1]:  # a lower one would add nothing but mistakes
            thresholds[label] = (scores[end] + scores[end + 1]) / 2
    if kind == "recall" and (is_set := thresholds < _NEVER).any():
        thresholds[~is_set] = np.median(thresholds[is_set])
    return thresholds

"""Learning a decision from held-out scores."""

import numpy as np
import torch

from mltorch.core.decisions import Decision
from mltorch.metrics.evaluator import greater_is_better
from mltorch.metrics.lists import ListEvaluator
from mltorch.metrics.sets import BY_LABEL, BY_ROW, Counts, fill_empty
from mltorch.runtime.checks import check_choice

STRATEGIES = ("global", "per_label", "cardinality", "top_k")
_HALF_OWN = 10  # a label with so many rows has a threshold midway between its own best and the common one
_MAX_CARDINALITY, _MAX_CARDINALITY_RATIO = 10, 4  # A common threshold exceeds at most one, on the validation rows.
_ALWAYS, _NEVER = 1e300, -1e300  # in place of the score of a label whose decision no threshold changes


def check_tunable(name: str, metric: str) -> None:
    if str(metric).endswith(("precision", "recall")):
        raise ValueError(
            f"{metric} alone has no best threshold: precision is best with next to no labels, and recall with "
            "all. Tune for an F1 or jaccard, which weigh both, or require a level with `mltorch tune` "
            "(precision= or recall= in Python)."
        )
    check_choice(name, metric, [*BY_ROW, *BY_LABEL])


def tune_on_lists(lists: ListEvaluator, scores: np.ndarray, metric: str, never_empty: bool) -> tuple[float, np.ndarray]:
    """The best common threshold for the scores of top lists, and which labels it takes."""
    sign, labels = 1 if greater_is_better(metric) else -1, torch.from_numpy(lists.labels)

    def decide(cut: float) -> np.ndarray:
        rule = Decision(np.full(lists.true.shape[1], cut), never_empty=never_empty)
        return rule.of_lists(labels, torch.from_numpy(scores)).numpy()

    best = max([0.5, *np.geomspace(0.02, 0.8, 40).tolist()], key=lambda cut: sign * lists.value(metric, decide(cut)))
    return best, decide(best)


class Tuner:
    """Searches on the CPU, where stepping from label to label waits for no device.

    `weights` are by cell, and 0 for a label that is unknown. Scores that are `calibrated` count as evidence beside the
    labels, which steadies the thresholds.
    """

    def __init__(
        self,
        true: np.ndarray,
        scores: np.ndarray,
        metric: str,
        weights: np.ndarray | None = None,
        *,
        never_empty: bool = False,
        calibrated: bool = False,
    ) -> None:
        self.metric, self.never_empty, self.sign = metric, never_empty, 1 if greater_is_better(metric) else -1
        weights = np.ones(true.shape) if weights is None else weights
        self.support = torch.from_numpy(((true > 0) & (weights > 0)).sum(axis=0))
        true = (true + scores) / 2 if calibrated and (metric in BY_LABEL or metric == "hamming_loss") else true
        self.true, self.plain = torch.from_numpy(true * (weights > 0)).double(), torch.from_numpy(scores)
        self.weights, self.known = torch.from_numpy(weights.max(axis=1)), torch.from_numpy(weights > 0)
        self.scores = self.plain.double().clone()
        if never_empty:
            self.scores.scatter_(1, self.scores.argmax(1, keepdim=True), _ALWAYS)
        self.scores.masked_fill_(~self.known, _NEVER)

    def decision(self, strategy: str) -> Decision:
        if strategy == "top_k":
            places = self.plain.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
            most = max(1, int(self.true.sum(1).max().round()))
            return Decision(
                None, 1 + int(self._merits(places.clamp(max=most).masked_fill(~self.known, most), most).argmax())
            )
        common = self._common(strategy == "cardinality")
        thresholds = torch.full_like(self.scores[0], common)
        if strategy == "per_label":
            thresholds.lerp_(self.by_label(common), self.support.double() / (self.support + _HALF_OWN))
        return Decision(thresholds.numpy(), never_empty=self.never_empty)

    def _common(self, by_cardinality: bool) -> float:
        cuts, sizes = _cuts(self.scores.flatten())
        wanted = float(self.true.sum())
        if by_cardinality:
            row_indices = self.scores.flatten().argsort(descending=True) // self.scores.shape[1]
            predicted_weights = _running_total(self.weights[row_indices].double())[sizes]
            return float(cuts[(predicted_weights - (self.weights * self.true.sum(1)).sum()).abs().argmin()])
        tried = np.append(np.geomspace(1, self.true.numel(), 30), wanted * np.linspace(0.3, 2, 86))
        if not self.metric.startswith(
            "macro"
        ):  # If scores say little, F1 is highest with nearly every label predicted.
            tried = tried.clip(max=max(_MAX_CARDINALITY * len(self.true), _MAX_CARDINALITY_RATIO * wanted))
        # The cuts that predict about those numbers of labels, and 0.5, which wins among equals.
        rising = torch.cat(
            [cuts[np.searchsorted(sizes.numpy(), tried).clip(max=len(cuts) - 1)], cuts.new_full((1,), 0.5)]
        ).unique()
        merits = self._merits(len(rising) - torch.bucketize(self.scores, rising, right=True), len(rising)).flip(0)
        return float(rising[(merits + 1e-12 * (rising == 0.5)).argmax()])

    def _merits(self, turns: torch.Tensor, count: int) -> torch.Tensor:
        """The merit after each of `count` turns, if each cell is predicted from its own turn on."""
        by_row, (n_rows, n_labels) = self.metric in BY_ROW, self.true.shape
        size = n_rows if by_row else n_labels
        owners = torch.arange(size, device=turns.device).view((size, 1) if by_row else (size,))
        weights = torch.ones_like(self.true) if by_row else self.weights[:, None].expand_as(self.true)
        places = (turns * size + owners).flatten()
        correct, predicted = (
            torch.bincount(places, each.flatten(), (count + 1) * size).view(-1, size)[:-1].cumsum(0)
            for each in (self.true * weights, weights)
        )
        counts = Counts(correct, (self.true * weights).sum(int(by_row)), predicted)
        if by_row:
            return self._of_rows(counts).sum(1)
        average, ratio = self.metric.split("_")
        if average == "micro":
            counts = Counts(*(each.sum(-1, keepdim=True) for each in counts))
        return fill_empty(getattr(counts, ratio)().nanmean(1), None)

    def _of_rows(self, counts: Counts) -> torch.Tensor:
        return self.sign * self.weights * fill_empty(BY_ROW[self.metric](counts, self.true.shape[1]), None)

    def by_label(self, start: float) -> torch.Tensor:
        """Give each label in turn its best threshold, with the others held. Twice, if they depend on each other."""
        thresholds = torch.full_like(self.scores[0], start)
        predicted = (self.scores >= start).double()
        counts = Counts((self.true * predicted).sum(1), self.true.sum(1), predicted.sum(1))
        for label in self.support.nonzero()[:, 0].tolist() * (1 if self.metric.startswith("macro") else 2):
            true, scores = self.true[:, label], self.scores[:, label]
            held = (scores >= thresholds[label]).double()
            off = Counts(counts.correct - true * held, counts.true, counts.predicted - held)
            order, (cuts, sizes) = scores.argsort(descending=True), _cuts(scores)
            merits = (self._gains_by_row if self.metric in BY_ROW else self._gains_by_label)(off, true, order)
            best = merits[sizes].argmax()
            if merits[sizes[best]] > merits[int(held.sum())] + 1e-12:
                thresholds[label] = cuts[best]
            held = (scores >= thresholds[label]).double()
            counts = Counts(off.correct + true * held, off.true, off.predicted + held)
        return thresholds

    def _gains_by_row(self, off: Counts, true: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
        """The merit, up to a constant, of giving a label to the first 0, 1, … rows in `order`. `off` lacks it."""
        on = Counts(off.correct + true, off.true, off.predicted + 1)
        return _running_total((self._of_rows(on) - self._of_rows(off))[order])

    def _gains_by_label(self, off: Counts, true: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
        """As `_gains_by_row`. A micro average pools the other labels' counts with this one's; a macro one does not."""
        (average, ratio), weights, zero = self.metric.split("_"), self.weights, true.new_zeros(())
        rest = Counts(*(weights @ each for each in off)) if average == "micro" else Counts(zero, weights @ true, zero)
        correct, predicted = _running_total((true * weights)[order]), _running_total(weights[order])
        return getattr(Counts(rest.correct + correct, rest.true, rest.predicted + predicted), ratio)()


def _running_total(values: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(values.cumsum(0), (1, 0))


def _cuts(scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Every threshold that makes a difference, from the highest, and how many scores reach it."""
    values, counts = np.unique(scores[scores.abs() < _ALWAYS].numpy(), return_counts=True)
    values, counts = (values[::-1], counts[::-1]) if len(values) else (np.array([0.5]), np.array([0]))
    edges = np.concatenate([values[:1] + 2e-9, values, values[-1:]])
    sizes = np.append(0, counts.cumsum()) + int((scores == _ALWAYS).sum())
    return torch.from_numpy((edges[:-1] + edges[1:]) / 2), torch.from_numpy(sizes)

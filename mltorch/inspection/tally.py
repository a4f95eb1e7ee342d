"""One model's answers to labelled rows, collected a chunk at a time, and their metrics."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from mltorch.core.labels import Labels
from mltorch.core.outputs import LISTED, Prediction, Top
from mltorch.inspection.bootstrap import BLOCKS, Bootstrap
from mltorch.metrics.evaluator import CURVES, Evaluator, label_table
from mltorch.metrics.lists import AT_K, ListEvaluator
from mltorch.metrics.sets import BY_LABEL, Counts, mean_over_labels


class Rules(NamedTuple):
    metrics: list[str]
    ties: str
    zero_division: int | None
    weights: np.ndarray  # the labels' inverse propensities
    sample_weight: np.ndarray | None  # by row

    @property
    def list_length(self) -> int:
        return max([LISTED, *(int(found[3]) for name in self.metrics if (found := AT_K.fullmatch(name)))])


class Cells(NamedTuple):
    """Cells whose label is known."""

    rows: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    is_true: np.ndarray
    is_predicted: np.ndarray

    def take(self, chosen: np.ndarray) -> "Cells":
        return Cells(*(each[chosen] for each in self))


class Tally:
    """It keeps the cells that are true or predicted, sums by block, and all the scores of the `sampled` rows."""

    def __init__(self, labels: Labels, rules: Rules, bootstrap: Bootstrap, sampled: np.ndarray) -> None:
        self.labels, self.rules, self.bootstrap, self.sampled = labels, rules, bootstrap, sampled
        self.sums = {name: np.zeros((2, BLOCKS)) for name in rules.metrics if name not in (*BY_LABEL, *CURVES)}
        self._cells: list[tuple[np.ndarray, ...]] = []
        self._scores: list[np.ndarray] = []
        self._listed: list[np.ndarray] = []

    def add(self, rows: np.ndarray, answers: Prediction | Top) -> None:
        """A label that is new to the model has the score 0."""
        own, is_kept = self.labels.take(rows), np.isin(rows, self.sampled)
        if isinstance(answers, Top):
            scores, by_lists = answers.scores.numpy(), list(self.sums)
            self._add_listed_cells(rows, self._add_lists(rows, own, answers, by_lists), answers)
            self._listed.append(answers.labels.numpy()[is_kept])
        else:
            width = own.n_labels - answers.scores.shape[1]
            relevant, scores = (np.pad(each.numpy(), ((0, 0), (0, width))) for each in answers)
            truth, by_lists = own.with_gaps(), [name for name in self.sums if name.startswith("ps_")]
            if by_lists:
                self._add_lists(rows, own, Top.of(answers, self.rules.list_length), by_lists)
            evaluator = Evaluator(truth, relevant, scores, self.rules.ties, zero_division=self.rules.zero_division)
            for name in self.sums.keys() - by_lists:
                self._add_terms(name, rows, *(each.numpy() for each in evaluator.row_terms(name)))
            at = ((truth == 1) | (relevant & (truth == 0))).nonzero()
            self._cells.append((rows[at[0]], at[1], scores[at], truth[at] == 1, relevant[at]))
        self._scores.append(scores[is_kept])

    def _add_lists(self, rows: np.ndarray, labels: Labels, top: Top, names: list[str]) -> ListEvaluator:
        lists = ListEvaluator(labels.by_row, labels.unknown_by_row, top.labels.numpy())
        for name in names:
            terms = lists.row_terms(name, top.relevant.numpy(), self.rules.weights, self.rules.zero_division)
            self._add_terms(name, rows, *terms)
        return lists

    def _add_listed_cells(self, rows: np.ndarray, lists: ListEvaluator, top: Top) -> None:
        relevant = top.relevant.numpy()
        at = (lists.hits | (relevant & lists.is_known)).nonzero()
        self._cells.append((rows[at[0]], lists.labels[at], top.scores.numpy()[at], lists.hits[at], relevant[at]))
        listed = sp.csr_array((lists.hits[at], (at[0], lists.labels[at])), shape=lists.true.shape)
        owners, labels = (lists.true > listed).nonzero()
        nothing = np.zeros(len(labels), bool)  # true labels that are not listed have no score, and are not predicted
        self._cells.append((rows[owners], labels, nothing * 0.0, ~nothing, nothing))

    def _add_terms(self, name: str, rows: np.ndarray, *terms: np.ndarray) -> None:
        blocks, row_weights = self.bootstrap.blocks[rows], self.bootstrap.row_weights[rows]
        self.sums[name] += [np.bincount(blocks, np.nan_to_num(each) * row_weights, BLOCKS) for each in terms]

    def _get_weights(self, row_indices: np.ndarray) -> np.ndarray | None:
        return None if self.rules.sample_weight is None else self.rules.sample_weight[row_indices]

    @cached_property
    def cells(self) -> Cells:
        return Cells(*map(np.concatenate, zip(*self._cells, strict=True)))

    @cached_property
    def _matrices(self) -> list[sp.coo_array]:
        """The correct, the true and the predicted cells."""
        rows, labels, _, is_true, is_predicted = self.cells
        masks = is_true & is_predicted, is_true, is_predicted
        return [sp.coo_array((own[own], (rows[own], labels[own])), shape=self.labels.matrix.shape) for own in masks]

    @cached_property
    def counts(self) -> Counts:
        by_label = (np.bincount(each.col, self._get_weights(each.row), self.labels.n_labels) for each in self._matrices)
        return Counts(*(torch.from_numpy(each).double() for each in by_label))

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The truth and the scores of all labels."""
        return self.labels.take(self.sampled).with_gaps(), np.concatenate(self._scores)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._sample[0], None, self._sample[1], sample_weight=self._get_weights(self.sampled))

    def scored_cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The label, score, truth and row weight of each known cell of the sampled rows that has a score."""
        row_weights = self.bootstrap.row_weights[self.sampled]
        if self._listed:
            own = self.labels.take(self.sampled)
            lists = ListEvaluator(own.by_row, own.unknown_by_row, np.concatenate(self._listed))
            return (
                lists.labels[lists.is_known],
                np.concatenate(self._scores)[lists.is_known],
                lists.hits[lists.is_known],
                row_weights[lists.is_known.nonzero()[0]],
            )
        (truth, scores), known = self._sample, (~np.isnan(self._sample[0])).nonzero()
        return known[1], scores[known], truth[known] == 1, row_weights[known[0]]

    def value(self, name: str) -> float:
        if name in BY_LABEL:
            return float(mean_over_labels(name, self.counts, self.rules.zero_division))
        if name in CURVES:
            return float(self._evaluator.value(name))
        part, whole = self.sums[name].sum(axis=1)
        return float(part / whole) if whole else np.nan

    def resampled(self) -> dict[str, np.ndarray]:
        found = {name: self.bootstrap.ratios(sums) for name, sums in self.sums.items()}
        for name in self.rules.metrics:
            if name in BY_LABEL:
                found[name] = self.bootstrap.label_means(name, self._matrices, self.rules.zero_division)
            elif name not in found:
                found |= self.bootstrap.areas(name.partition("_")[0], self.sampled, *self._sample)
        return found

    def by_label(self, names: list[str]) -> pd.DataFrame:
        table = label_table(names, self.counts, None if self._listed else self._evaluator)
        if self.rules.sample_weight is None:
            return table
        return table.assign(support=self.counts.true.numpy(), predicted=self.counts.predicted.numpy())

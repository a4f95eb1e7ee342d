"""The baseline of studies and of `evaluate_model`: for each metric, the constant prediction that is best for it."""

import math
import warnings
from collections.abc import Callable
from functools import cached_property
from itertools import permutations, product
from typing import Any

import numpy as np

from mltorch.columns.limits import check_cells
from mltorch.core.labels import Labels
from mltorch.datasets import Dataset
from mltorch.datasets.baseline import select_micro_f1_labels
from mltorch.evaluation.constant_evaluator import ConstantEvaluator
from mltorch.evaluation.folds import Task, get_sample_weight
from mltorch.evaluation.own_metrics import OwnMetric
from mltorch.evaluation.results import higher_wins
from mltorch.metrics.evaluator import CURVES
from mltorch.metrics.lists import AT_K, weights_of_counts
from mltorch.metrics.sets import BY_LABEL, BY_ROW
from mltorch.runtime.devices import CPU
from mltorch.runtime.workers import own_arithmetic

MAX_EXHAUSTIVE_SET_LABELS, MAX_EXHAUSTIVE_RANKING_LABELS = 8, 5  # Up to these label counts, every candidate is tried.
MAX_SEARCH_ELEMENTS = 1 << 16  # The most elements (of all candidates) in one step of a local search.
MAX_CUSTOM_METRIC_ELEMENTS = 1 << 20  # A user's metric selects its candidate on a sample of this many (rows x labels).
MAX_SEARCH_STEPS, MAX_MOVABLE_LABELS, FREQUENT_SET_COUNT = 20, 12, 32
_NO_CLOSED_FORM = ("jaccard", "coverage", "normalized_coverage", "average_precision")


class BaselineSelector:
    """Selects the best constant prediction for each metric, in the form that `ConstantEvaluator.evaluate` takes.

    The selection is optimal where there is a closed form or every candidate is tried. Otherwise, for `_NO_CLOSED_FORM`
    and for per-row metrics with unknown labels, it is the result of a bounded local search.

    Parameters
    ----------
    rows : ConstantEvaluator
        The training rows.
    label_counts : pair of ndarray, optional
        For a fitted model, whose training rows are gone: each label's number of positive and of known training rows.
        `rows` are then the evaluated rows. They serve only the set metrics that depend on label co-occurrence, of which
        the counts say nothing. Labels of `rows` beyond the counts are new, so they are never predicted.
    """

    def __init__(self, rows: ConstantEvaluator, label_counts: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        self.rows, self.has_training_rows = rows, label_counts is None
        counts = label_counts or (rows.positive_weights, rows.positive_weights + rows.negative_weights)
        self.is_predictable = np.arange(rows.label_count) < len(counts[0])
        self.positives, self.totals = (np.pad(array, (0, rows.label_count - len(array))) for array in counts)
        self.frequencies = self._divide_by_totals(self.positives)

    def select(self, metric: str) -> np.ndarray:
        if metric in CURVES:
            return self.frequencies
        if metric in BY_LABEL or metric == "hamming_loss":
            return self._select_set_by_frequency(metric)
        return self._search_sets(metric) if metric in BY_ROW else self._search_rankings(metric)

    def _divide_by_totals(self, sums: np.ndarray) -> np.ndarray:
        return sums / np.where(self.totals > 0, self.totals, 1)

    def _select_set_by_frequency(self, metric: str) -> np.ndarray:
        match metric:
            case "hamming_loss":
                return self.frequencies > 0.5
            case "micro_f1":
                return select_micro_f1_labels(self.positives, self.totals)[0]
            case "micro_precision":
                return _select_top(self.frequencies, 1) & (self.positives > 0)
            case "micro_recall":
                return self.is_predictable & self.positives.any()
        return self.positives > 0  # A macro mean: a label that is not predicted would contribute 0.

    @cached_property
    def set_sizes(self) -> np.ndarray:
        """The sizes of the candidate sets: each up to 32, and then a geometric sequence."""
        label_count = int(self.is_predictable.sum())
        sizes = np.append(np.arange(1, 33), np.geomspace(32, max(32, label_count), 12).round())
        return np.unique(sizes.clip(max=label_count).astype(np.int64))

    def _search_sets(self, metric: str) -> np.ndarray:
        rows, label_count = self.rows, self.rows.label_count
        if label_count <= MAX_EXHAUSTIVE_SET_LABELS:
            return self._select_best(
                metric, np.array([*product((False, True), repeat=label_count)]) & self.is_predictable
            )
        candidates = [np.zeros(label_count, bool), self.is_predictable, _select_top(rows.positive_weights, 1)]
        if metric == "subset_accuracy" or rows.has_unknown or metric == "jaccard":
            frequent_rows = np.argsort(-rows.row_weights, kind="stable")[:FREQUENT_SET_COUNT]
            candidates += [*rows.positive[frequent_rows].toarray(), self.frequencies > 0.5]
        if metric in ("example_f1", "jaccard"):
            # For a given set size, F1 is a sum over the predicted labels (the general F-measure maximizer).
            for size in self.set_sizes:
                gains = (rows.row_weights / (rows.cardinalities + size)) @ rows.positive
                candidates.append(_select_top(gains * self.is_predictable, size))
        best = self._select_best(metric, np.array(candidates) & self.is_predictable)
        flip_count = min(64, MAX_SEARCH_ELEMENTS // max(1, rows.row_count))
        if not (metric in _NO_CLOSED_FORM or rows.has_unknown):
            return best
        frequent_labels = np.argsort(-self.frequencies, kind="stable")[: min(flip_count, self.is_predictable.sum())]
        flips = frequent_labels[:, None] == np.arange(label_count)
        return self._search_locally(metric, best, lambda mask: mask ^ flips)

    def _search_rankings(self, metric: str) -> np.ndarray:
        rows, label_count = self.rows, self.rows.label_count
        gains = self.frequencies
        if self.has_training_rows:
            gains = self._divide_by_totals((rows.row_weights / self._get_row_normalizers(metric)) @ rows.positive)
        order = np.argsort(-gains * (rows.inverse_propensities if metric.startswith("ps_") else 1), kind="stable")
        if not (self.has_training_rows and (metric in _NO_CLOSED_FORM or rows.has_unknown)):
            return order
        if label_count <= MAX_EXHAUSTIVE_RANKING_LABELS:
            return self._select_best(metric, np.array([*permutations(order)]))
        element_count = rows.positive.nnz + rows.unknown.nnz + label_count
        movable_count = min(label_count, MAX_MOVABLE_LABELS, math.isqrt(MAX_SEARCH_ELEMENTS // element_count))
        if movable_count < 2:
            return order
        moves = np.tile(np.arange(label_count), (movable_count * (movable_count - 1), 1))
        for move, (source, target) in zip(moves, permutations(range(movable_count), 2), strict=True):
            # The label at `source` moves to `target`, and those between shift by one.
            move[min(source, target) : max(source, target) + 1] = (
                [*range(source + 1, target + 1), source] if source < target else [source, *range(target, source)]
            )
        return self._search_locally(metric, order, lambda current: current[moves])

    def _get_row_normalizers(self, metric: str) -> np.ndarray:
        """Return the number by which `metric` divides each row's sum over its positive labels."""
        cardinalities, top_k = self.rows.cardinalities.clip(1), AT_K.fullmatch(metric)
        if metric == "ranking_loss":
            return cardinalities * (self.rows.known_label_counts - cardinalities).clip(1)
        if top_k and top_k[2] == "ndcg":
            ideal_gains = (1 / np.log2(np.arange(cardinalities.max(initial=1)) + 2)).cumsum()
            return ideal_gains[cardinalities.clip(max=int(top_k[3])) - 1]
        is_per_positive = metric == "average_precision" or (top_k and top_k[2] == "recall")
        return cardinalities if is_per_positive else np.ones_like(cardinalities)

    def _select_best(self, metric: str, candidates: np.ndarray) -> np.ndarray:
        return candidates[_find_best_index(metric, self.rows.evaluate(metric, candidates))]

    def _search_locally(
        self, metric: str, current: np.ndarray, get_neighbours: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        for _ in range(MAX_SEARCH_STEPS):
            previous, current = current, self._select_best(metric, np.vstack([current, get_neighbours(current)]))
            if np.array_equal(previous, current):
                break
        return current

    def list_candidate_sets(self) -> list[np.ndarray]:
        """Return the best set for each built-in metric, the empty set, and the sets of the most frequent labels."""
        masks = [self.select(metric) for metric in (*BY_LABEL, *BY_ROW)]
        return _drop_duplicates(masks + [_select_top(self.frequencies, size) for size in (0, *self.set_sizes)])

    def list_candidate_scores(self) -> list[np.ndarray]:
        """Return the label frequencies, and evenly spaced scores in the best order for each kind of ranking metric."""
        orders = map(self.select, ("one_error", "ranking_loss", "coverage", "average_precision", "ndcg_at_5"))
        return _drop_duplicates([self.frequencies, *(1 - (order.argsort() + 0.5) / len(order) for order in orders)])


def _select_top(gains: np.ndarray, size: int) -> np.ndarray:
    mask = np.zeros(len(gains), bool)
    mask[np.argpartition(-gains, size - 1)[:size]] = True
    return mask


def _drop_duplicates(arrays: list[np.ndarray]) -> list[np.ndarray]:
    return list({array.tobytes(): array for array in arrays}.values())


def _find_best_index(metric: str, values: np.ndarray) -> int:
    """NaN is worst. Among values that differ only by rounding, the first wins."""
    objectives = np.where(np.isnan(values), -np.inf, values if higher_wins(metric) else -values)
    return int(np.isclose(objectives, objectives.max(), rtol=1e-12, atol=0).argmax())


def compute_baseline(selector: BaselineSelector, test_rows: ConstantEvaluator, metrics: list[str]) -> dict[str, float]:
    """Return each built-in metric's value on `test_rows`, for the constant prediction that is selected for it."""
    with own_arithmetic(CPU):  # The operations are too small for PyTorch's threads.
        return {metric: float(test_rows.evaluate(metric, selector.select(metric)[None])[0]) for metric in metrics}


def compute_study_baseline(data: Dataset, tasks: list[Task]) -> dict[str, float]:
    """Return each metric's mean baseline over the folds. `tasks` are those of one method on `data`."""
    labels, fold_values = Labels.read(data.Y), []
    for task in tasks:
        if task.many_labels and (dense_metrics := [name for name in task.metrics if name not in task.of_lists]):
            check_cells(len(task.test), labels.n_labels, f"labels, which {dense_metrics[0]} needs scores for,")
        train_labels = labels.take(task.train)
        options = weights_of_counts(train_labels.counts, train_labels.n_rows), task.zero_division
        selector = BaselineSelector(ConstantEvaluator(train_labels, get_sample_weight(data, task.train), *options))
        test_rows = ConstantEvaluator(labels.take(task.test), get_sample_weight(data, task.test), *options)
        values = compute_baseline(selector, test_rows, [name for name in task.metrics if name not in task.own])
        values |= {name: _compute_custom_baseline(metric, selector, data, task) for name, metric in task.own.items()}
        fold_values.append(values)
    defined = {name: [values[name] for values in fold_values if np.isfinite(values[name])] for name in tasks[0].metrics}
    return {name: float(np.mean(values)) for name, values in defined.items() if values}


def _compute_custom_baseline(metric: OwnMetric, selector: BaselineSelector, data: Dataset, task: Task) -> float:
    """Select the label set and then the scores on the training rows, and return `metric` on the test rows."""

    def evaluate_constant(row_indices: np.ndarray, outputs: list[np.ndarray]) -> float:
        tiled: Any = [np.broadcast_to(output, (len(row_indices), len(output))) for output in outputs]
        return metric(data.Y[row_indices], tiled, get_sample_weight(data, row_indices))

    def evaluate_candidate(output_index: int, candidate: np.ndarray) -> float:
        try:
            return evaluate_constant(sample, [*best[:output_index], candidate, *best[output_index + 1 :]])
        except ValueError:  # Undefined for this candidate. A metric that always fails raises on the test rows.
            return np.nan

    sample_size = max(len(task.test), MAX_CUSTOM_METRIC_ELEMENTS // selector.rows.label_count)
    sample = np.sort(np.random.default_rng(0).permutation(task.train)[:sample_size])
    best = [selector.select("micro_f1"), selector.frequencies]
    with warnings.catch_warnings(action="ignore"):  # Such as scikit-learn's about an empty prediction.
        for output_index in metric.takes:
            candidates = selector.list_candidate_scores() if output_index else selector.list_candidate_sets()
            values = np.array([evaluate_candidate(output_index, candidate) for candidate in candidates])
            best[output_index] = candidates[_find_best_index(metric.name, values)]
        return evaluate_constant(task.test, best)

"""The metric values of constant predictions, computed from the distinct label sets of the rows."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.core.labels import Labels
from mltorch.core.outputs import CELLS_AT_ONCE
from mltorch.metrics.evaluator import CURVES
from mltorch.metrics.lists import AT_K, ListEvaluator
from mltorch.metrics.ranking import weighted_areas
from mltorch.metrics.sets import BY_LABEL, BY_ROW, Counts, fill_empty, mean_over_labels
from mltorch.runtime.threads import spans

MAX_SKIPPED_LABELS = 1000  # The most unknown labels by which a top-k list is extended.


class ConstantEvaluator:
    """Evaluates predictions that are the same for every row. Rows with equal labels are merged, and weights summed.

    Parameters
    ----------
    labels : Labels
    sample_weight : ndarray of shape (n_rows,) or None
    inverse_propensities : ndarray of shape (n_labels,)
        The label weights of the propensity-scored metrics.
    zero_division : {None, 0, 1}
    """

    def __init__(
        self,
        labels: Labels,
        sample_weight: np.ndarray | None,
        inverse_propensities: np.ndarray,
        zero_division: int | None,
    ) -> None:
        self.label_count, self.inverse_propensities = labels.n_labels, inverse_propensities
        self.zero_division, self.has_unknown = zero_division, labels.unknown is not None
        unknown = labels.unknown_by_row if self.has_unknown else sp.csr_array(labels.matrix.shape, dtype=bool)
        assert unknown is not None
        label_keys = np.random.default_rng(0).integers(2**64, size=(2, self.label_count), dtype=np.uint64)
        row_hashes = labels.by_row @ label_keys[0] + unknown @ label_keys[1]
        _, first_indices, inverse_indices = np.unique(row_hashes, return_index=True, return_inverse=True)
        weights = np.bincount(inverse_indices, sample_weight).astype(np.float64)
        is_counted = (weights > 0) & (np.diff(unknown.indptr)[first_indices] < self.label_count)
        self.row_weights, row_indices = weights[is_counted], first_indices[is_counted]
        self.positive, self.unknown = labels.by_row[row_indices], unknown[row_indices]
        self.row_count, self.cardinalities = len(row_indices), np.diff(self.positive.indptr)
        self.known_label_counts = self.label_count - np.diff(self.unknown.indptr)

    @cached_property
    def positive_weights(self) -> np.ndarray:
        """For each label, the total weight of the rows that have it."""
        return self.row_weights @ self.positive

    @cached_property
    def negative_weights(self) -> np.ndarray:
        """For each label, the total weight of the rows that are known not to have it."""
        total = self.row_weights.sum()
        weights = total - self.positive_weights - self.row_weights @ self.unknown
        return np.where(weights > 1e-12 * total, weights, 0)

    def evaluate(self, metric: str, candidates: np.ndarray) -> np.ndarray:
        """Return the value of `metric` for each row of `candidates`, which has shape (n_candidates, n_labels).

        A candidate is a label mask for a set metric, scores for an AUC, and label indices from the best for a ranking.
        """
        if not self.row_count:
            return np.full(len(candidates), np.nan)
        if metric in BY_LABEL:
            return np.array([self._compute_label_mean(metric, mask) for mask in candidates])
        if metric in CURVES:
            return np.array([self._compute_auc(metric, scores) for scores in candidates])
        if metric in BY_ROW:
            batches = spans(len(candidates), max(1, CELLS_AT_ONCE // max(self.row_count, self.label_count)))
            return np.concatenate([self._compute_row_means(metric, candidates[batch]) for batch in batches])
        if top_k := AT_K.fullmatch(metric):
            return np.array([self._compute_top_k_mean(metric, order, int(top_k[3])) for order in candidates])
        return self._compute_ranking_means(metric, candidates)

    def _compute_label_mean(self, metric: str, mask: np.ndarray) -> float:
        positive = self.positive_weights
        counts = Counts(*map(torch.from_numpy, (positive * mask, positive, (positive + self.negative_weights) * mask)))
        return float(mean_over_labels(metric, counts, self.zero_division))

    def _compute_auc(self, metric: str, scores: np.ndarray) -> float:
        """Each label contributes two weighted items with the same score: its positive and its negative rows."""
        weights = np.column_stack([self.positive_weights, self.negative_weights])
        items = np.tile([True, False], (self.label_count, 1)), scores[:, None].repeat(2, axis=1), weights
        shape = (1, -1) if metric.startswith("micro") else weights.shape
        is_positive, item_scores, item_weights = (torch.from_numpy(array.reshape(shape)) for array in items)
        return float(weighted_areas(is_positive, item_scores, item_weights, "roc" in metric).nanmean())

    def _compute_row_means(self, metric: str, masks: np.ndarray) -> np.ndarray:
        columns = masks.T.astype(np.float64)
        correct, predicted = self.positive @ columns, columns.sum(axis=0) - self.unknown @ columns
        counts = Counts(*map(torch.from_numpy, (correct, self.cardinalities[:, None] * 1.0, predicted)))
        values = BY_ROW[metric](counts, torch.from_numpy(self.known_label_counts[:, None]))
        weights = self.row_weights * (self.known_label_counts if metric == "hamming_loss" else 1)
        return np.einsum("i,ij", weights, fill_empty(values, self.zero_division).numpy()) / weights.sum()

    def _compute_top_k_mean(self, metric: str, order: np.ndarray, k: int) -> float:
        top_labels = order[: k + min(self.label_count - self.known_label_counts.min(), MAX_SKIPPED_LABELS)]
        sums = np.zeros(2)
        for rows in spans(self.row_count, CELLS_AT_ONCE // len(top_labels)):
            label_lists = np.tile(top_labels, (rows.stop - rows.start, 1))
            lists = ListEvaluator(self.positive[rows], self.unknown[rows] if self.has_unknown else None, label_lists)
            row_terms = lists.row_terms(metric, lists.hits, self.inverse_propensities)
            sums += [(terms * self.row_weights[rows]).sum() for terms in row_terms]
        return sums[0] / sums[1] if sums[1] else np.nan

    def _compute_ranking_means(self, metric: str, orders: np.ndarray) -> np.ndarray:
        """An order has no ties, so these metrics follow from the ranks of the positive labels, with no dense scores."""
        row_indices = np.arange(self.row_count).repeat(self.cardinalities)
        cardinalities, known_counts = self.cardinalities[row_indices], self.known_label_counts[row_indices]
        positives_above = np.arange(len(row_indices)) - self.positive.indptr[row_indices]
        ranks, total_weight = self._rank_positive_labels(orders), self.row_weights.sum()
        if metric == "ranking_loss":
            terms = (ranks - positives_above) / (cardinalities * (known_counts - cardinalities)).clip(1)
        elif metric == "average_precision":
            terms = (positives_above + 1) / cardinalities / (ranks + 1)
            total_weight = self.row_weights[self.cardinalities > 0].sum() or np.nan
        elif metric == "one_error":
            terms = ranks == 0
        else:
            terms = ranks * ((positives_above + 1 == cardinalities) / (1 if metric == "coverage" else known_counts))
        means = (terms * self.row_weights[row_indices]).sum(axis=1) / total_weight
        return (1 - means).clip(0) if metric == "one_error" else means

    def _rank_positive_labels(self, orders: np.ndarray) -> np.ndarray:
        """Return, for each order, each row's ascending ranks of its positive labels among its known ones, from 0."""
        label_ranks = orders.argsort(axis=1)

        def compute_sorted_keys(matrix: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
            row_offsets = self.label_count * np.arange(self.row_count).repeat(np.diff(matrix.indptr))
            return np.sort(row_offsets + label_ranks[:, matrix.indices], axis=1), row_offsets

        keys, row_offsets = compute_sorted_keys(self.positive)
        if self.has_unknown:
            unknown_before_row = self.unknown.indptr[:-1].repeat(self.cardinalities)
            for order_keys, unknown_keys in zip(keys, compute_sorted_keys(self.unknown)[0], strict=True):
                order_keys -= unknown_keys.searchsorted(order_keys) - unknown_before_row
        return keys - row_offsets

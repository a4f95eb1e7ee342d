"""Metrics from each row's list of top labels, for labels too many to score them all. Nothing here is dense."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.columns.label_columns import UNKNOWN
from mltorch.columns.labels import read_labels
from mltorch.metrics.inputs import read_sample_weight
from mltorch.metrics.sets import BY_LABEL, BY_ROW, ZERO_DIVISIONS, Counts, fill_empty, mean_over_labels
from mltorch.runtime.checks import check_choice
from mltorch.runtime.devices import from_tensor

AT_K = re.compile(r"(ps_)?(precision|recall|ndcg)_at_([1-9]\d*)")
LIST_METRICS = (
    *(f"precision_at_{k}" for k in (1, 3, 5)),
    "recall_at_5",
    "ndcg_at_5",
    "ps_precision_at_5",
    "ps_ndcg_at_5",
    "micro_f1",
    "macro_f1",
)


def suits_lists(name: str) -> bool:
    return name in (*BY_ROW, *BY_LABEL) or bool(AT_K.fullmatch(name))


def inverse_propensities(Y: Any, A: float = 0.55, B: float = 1.5) -> np.ndarray:
    """Each label's weight in the propensity-scored metrics, from the training labels (Jain et al., 2016)."""
    values = read_labels(from_tensor(Y)).values
    return weights_of_counts((values == 1).sum(axis=0), values.shape[0], A, B)


def weights_of_counts(counts: np.ndarray, n_rows: int, A: float = 0.55, B: float = 1.5) -> np.ndarray:
    return 1 + (np.log(n_rows) - 1) * ((B + 1) / (counts + B)) ** A


class ListEvaluator:
    """True labels, and lists of labels. An unknown label is struck from its row's list."""

    def __init__(
        self,
        true: sp.csr_array,
        unknown: sp.csr_array | None,
        labels: np.ndarray,
        sample_weight: np.ndarray | None = None,
    ) -> None:
        self.row_weights = np.ones(len(labels)) if sample_weight is None else sample_weight
        self.true, self.labels, self.n_true = true, labels, np.diff(true.indptr)
        self.n_known = true.shape[1] - (0 * self.n_true if unknown is None else np.diff(unknown.indptr))
        self.hits = _look_up(true, labels)
        self.is_known = np.ones(labels.shape, bool) if unknown is None else ~_look_up(unknown, labels)

    def value(
        self, name: str, relevant: np.ndarray, weights: np.ndarray | None = None, zero_division: int | None = None
    ) -> float:
        """`relevant` marks the predicted sets in the lists, and `weights` are the labels' inverse propensities."""
        if name in BY_LABEL:
            chosen = relevant & self.is_known
            hits, true_rows = chosen & self.hits, np.arange(len(chosen)).repeat(self.n_true)
            cells = (
                (hits.nonzero()[0], self.labels[hits]),
                (true_rows, self.true.indices),
                (chosen.nonzero()[0], self.labels[chosen]),
            )
            by_label = (np.bincount(columns, self.row_weights[rows], self.true.shape[1]) for rows, columns in cells)
            counts = Counts(*(torch.from_numpy(sums).double() for sums in by_label))
            return float(mean_over_labels(name, counts, zero_division))
        parts, wholes = (terms * self.row_weights for terms in self.row_terms(name, relevant, weights, zero_division))
        return float(parts.sum() / max(wholes.sum(), 1e-300))

    def row_terms(
        self, name: str, relevant: np.ndarray, weights: np.ndarray | None = None, zero_division: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For a metric that is no mean over labels: what each row adds to its numerator and its denominator."""
        if name not in BY_ROW:
            return self._at_k(name, weights)
        chosen = relevant & self.is_known
        by_row = (chosen & self.hits).sum(axis=1), self.n_true, chosen.sum(axis=1), self.n_known
        correct, true, predicted, known = (torch.from_numpy(each).double() for each in by_row)
        values = fill_empty(BY_ROW[name](Counts(correct, true, predicted), known), zero_division).numpy()
        counted = self.n_known if name == "hamming_loss" else self.n_known > 0
        return values * counted, counted

    def _at_k(self, name: str, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """A propensity-scored metric is a share of the best that any lists could score."""
        found = AT_K.fullmatch(name)
        assert found
        is_scored, kind, k = found[1], found[2], int(found[3])
        if self.labels.shape[1] < min(k, self.true.shape[1]):
            raise ValueError(f"{name} needs lists of {k} labels, and these have {self.labels.shape[1]}.")
        if is_scored and np.shape(weights) != self.true.shape[1:]:  # type: ignore[arg-type]
            raise ValueError(f"{name} needs weights=inverse_propensities(training labels), one for each label.")
        by_rank = np.append(1 / np.log2(np.arange(k) + 2) if kind == "ndcg" else np.ones(k), 0)
        gains = self.hits * by_rank[(self.is_known.cumsum(axis=1) - 1).clip(0, k)]
        wholes = {"precision": self.n_known.clip(1, k), "recall": self.n_true.clip(1)}
        whole = wholes.get(kind, by_rank.cumsum()[self.n_true.clip(1, k) - 1])
        if weights is None or not is_scored:
            return gains.sum(axis=1) / whole, self.n_known > 0
        rows, own = np.arange(len(whole)).repeat(self.n_true), weights[self.true.indices]
        ranks = np.arange(len(rows)) - self.true.indptr[rows]
        best = own[np.lexsort((-own, rows))] * by_rank[ranks.clip(max=k)] / whole[rows]
        return (gains * weights[self.labels]).sum(axis=1) / whole, np.bincount(rows, best, len(whole))


def _look_up(matrix: sp.csr_array, labels: np.ndarray) -> np.ndarray:
    return matrix[np.arange(len(labels)).repeat(labels.shape[1]), labels.ravel()].reshape(labels.shape)


def _to_dense_array(data: Any) -> np.ndarray:
    """For the arguments of shape (rows, k), which are small."""
    data = from_tensor(data)
    return data.toarray() if sp.issparse(data) else np.asarray(data)


def evaluate_top(
    Y: Any,
    labels: Any,
    relevant: Any = None,
    *,
    metrics: Iterable[str] | None = None,
    weights: Any = None,
    zero_division: int | None = None,
    sample_weight: Any = None,
) -> dict[str, float]:
    """Metrics of the lists that `predict_top` gives.

    Parameters
    ----------
    Y : 0/1 matrix of shape (rows, labels), as a rule sparse
    labels : array of shape (rows, k)
        Each row's columns of Y, the best first.
    relevant : mask of shape (rows, k), optional
        Which of them are predicted, for the metrics of sets. By default all are.
    metrics : names, default=None
        `precision_at_5`, `recall_at_5` or `ndcg_at_5`, for any k; these with `ps_` in front, which are
        propensity-scored; and any metric of sets. The default is those of `LIST_METRICS` that the arguments allow.
    weights : array of shape (labels,), optional
        For the propensity-scored metrics: `inverse_propensities` of the training labels.
    zero_division : {None, 0, 1}, default=None
        As in `evaluate`.
    sample_weight : array of shape (rows,), optional

    Examples
    --------
    >>> evaluate_top([[1, 0, 1, 0]], [[2, 1]], metrics=["precision_at_1", "recall_at_2"])
    {'precision_at_1': 1.0, 'recall_at_2': 0.5}
    """
    check_choice("zero_division", zero_division, ZERO_DIVISIONS)
    values, labels = read_labels(from_tensor(Y)).values, _to_dense_array(labels)
    if labels.ndim != 2 or labels.dtype.kind not in "iu" or len(labels) != values.shape[0] or not labels.size:
        raise ValueError(f"labels must be column numbers of shape ({values.shape[0]}, k), got {labels.shape}.")
    if not 0 <= labels.min() <= labels.max() < values.shape[1] or (np.diff(np.sort(labels)) == 0).any():
        raise ValueError(f"labels must be from 0 to {values.shape[1] - 1}, and none twice in a row's list.")
    chosen = np.ones(labels.shape, bool) if relevant is None else _to_dense_array(relevant).astype(bool)
    if chosen.shape != labels.shape:
        raise ValueError(f"relevant has shape {chosen.shape}, but labels has {labels.shape}.")
    if sample_weight is not None:
        sample_weight = read_sample_weight(sample_weight, len(labels))
    evaluator = ListEvaluator(sp.csr_array(values == 1), sp.csr_array(values == UNKNOWN), labels, sample_weight)

    def is_allowed(name: str) -> bool:
        return not (found := AT_K.fullmatch(name)) or (
            int(found[3]) <= labels.shape[1] and (weights is not None or not found[1])
        )

    names = list(
        filter(is_allowed, LIST_METRICS) if metrics is None else [metrics] if isinstance(metrics, str) else metrics
    )
    for name in names:
        if not suits_lists(name):
            raise ValueError(
                f"{name!r} is no metric of top lists. Those are the metrics of sets, and such as {LIST_METRICS[2:7]}."
            )
    weights = None if weights is None else np.asarray(from_tensor(weights), np.float64)
    return {name: evaluator.value(name, chosen, weights, zero_division) for name in names}

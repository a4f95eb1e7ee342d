"""A function for each metric. Arguments, tie rules and results are as in `evaluate`."""

from typing import Any

from mltorch.metrics.evaluator import evaluate
from mltorch.runtime.checks import check_integer


def _one(name: str, Y: Any, **arguments: Any) -> Any:
    return evaluate(Y, metrics=[name], **arguments)[name]


def hamming_loss(Y: Any, predictions: Any) -> Any:
    """The share of labels that are wrong."""
    return _one("hamming_loss", Y, predictions=predictions)


def subset_accuracy(Y: Any, predictions: Any) -> Any:
    """The share of rows whose label set is exactly right."""
    return _one("subset_accuracy", Y, predictions=predictions)


def example_precision(Y: Any, predictions: Any, *, zero_division: int | None = None) -> Any:
    """The mean over rows of the share of predicted labels that are true."""
    return _one("example_precision", Y, predictions=predictions, zero_division=zero_division)


def example_recall(Y: Any, predictions: Any, *, zero_division: int | None = None) -> Any:
    """The mean over rows of the share of true labels that are predicted."""
    return _one("example_recall", Y, predictions=predictions, zero_division=zero_division)


def example_f1(Y: Any, predictions: Any, *, zero_division: int | None = None) -> Any:
    """The mean over rows of the harmonic mean of precision and recall."""
    return _one("example_f1", Y, predictions=predictions, zero_division=zero_division)


def jaccard(Y: Any, predictions: Any, *, zero_division: int | None = None) -> Any:
    """The mean over rows of the sets' intersection over their union."""
    return _one("jaccard", Y, predictions=predictions, zero_division=zero_division)


def micro_precision(Y: Any, predictions: Any, *, zero_division: int | None = None) -> Any:
    """Precision over all cells together."""
    return _one("micro_precision", Y, predictions=predictions, zero_division=zero_division)


def micro_recall(Y: Any, predictions: Any, *, zero_division: int | None = None) -> Any:
    """Recall over all cells together."""
    return _one("micro_recall", Y, predictions=predictions, zero_division=zero_division)


def micro_f1(Y: Any, predictions: Any, *, zero_division: int | None = None) -> Any:
    """F1 over all cells together."""
    return _one("micro_f1", Y, predictions=predictions, zero_division=zero_division)


def macro_precision(Y: Any, predictions: Any, *, zero_division: int | None = None) -> Any:
    """The mean over labels of precision."""
    return _one("macro_precision", Y, predictions=predictions, zero_division=zero_division)


def macro_recall(Y: Any, predictions: Any, *, zero_division: int | None = None) -> Any:
    """The mean over labels of recall."""
    return _one("macro_recall", Y, predictions=predictions, zero_division=zero_division)


def macro_f1(Y: Any, predictions: Any, *, zero_division: int | None = None) -> Any:
    """The mean over labels of F1."""
    return _one("macro_f1", Y, predictions=predictions, zero_division=zero_division)


def ranking_loss(Y: Any, scores: Any, *, ties: str = "worst") -> Any:
    """The mean share of a row's (relevant, irrelevant) pairs that are in the wrong order."""
    return _one("ranking_loss", Y, scores=scores, ties=ties)


def one_error(Y: Any, scores: Any, *, ties: str = "worst") -> Any:
    """The share of rows whose top label is not relevant."""
    return _one("one_error", Y, scores=scores, ties=ties)


def coverage(Y: Any, scores: Any, *, ties: str = "worst", normalize: bool = False) -> Any:
    """The mean rank of the worst relevant label, less 1. `normalize` divides by the number of labels."""
    return _one("normalized_coverage" if normalize else "coverage", Y, scores=scores, ties=ties)


def average_precision(Y: Any, scores: Any, *, ties: str = "worst", empty_rows: str = "skip") -> Any:
    """The mean, over each row's relevant labels, of the share of relevant ones at or above it."""
    return _one("average_precision", Y, scores=scores, ties=ties, empty_rows=empty_rows)


def precision_at_k(Y: Any, scores: Any, k: int, *, ties: str = "worst") -> Any:
    """The mean share of the top k labels that are relevant."""
    return _one(f"precision_at_{check_integer('k', k, 1)}", Y, scores=scores, ties=ties)


def ndcg_at_k(Y: Any, scores: Any, k: int, *, ties: str = "worst") -> Any:
    """The mean discounted gain of the top k labels over the best possible; 0 for a row with no label."""
    return _one(f"ndcg_at_{check_integer('k', k, 1)}", Y, scores=scores, ties=ties)


def micro_roc_auc(Y: Any, scores: Any) -> Any:
    """The area under the ROC curve of all cells together."""
    return _one("micro_roc_auc", Y, scores=scores)


def macro_roc_auc(Y: Any, scores: Any) -> Any:
    """The mean area under the ROC curve, over the labels that are neither always nor never true."""
    return _one("macro_roc_auc", Y, scores=scores)


def micro_pr_auc(Y: Any, scores: Any) -> Any:
    """The area under the precision-recall steps of all cells together."""
    return _one("micro_pr_auc", Y, scores=scores)


def macro_pr_auc(Y: Any, scores: Any) -> Any:
    """The mean area under the precision-recall steps, over the labels that are ever true."""
    return _one("macro_pr_auc", Y, scores=scores)

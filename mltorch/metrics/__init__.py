"""Multi-label metrics as tensor functions, torchmetrics classes and scikit-learn scorers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mltorch.metrics.evaluator import ALL_METRICS, PAPER_METRICS, evaluate, greater_is_better, label_report
from mltorch.metrics.functions import (
    average_precision,
    coverage,
    example_f1,
    example_precision,
    example_recall,
    hamming_loss,
    jaccard,
    macro_f1,
    macro_pr_auc,
    macro_precision,
    macro_recall,
    macro_roc_auc,
    micro_f1,
    micro_pr_auc,
    micro_precision,
    micro_recall,
    micro_roc_auc,
    ndcg_at_k,
    one_error,
    precision_at_k,
    ranking_loss,
    subset_accuracy,
)
from mltorch.metrics.lists import LIST_METRICS, evaluate_top, inverse_propensities
from mltorch.metrics.scorers import scorer

if TYPE_CHECKING:
    from mltorch.metrics.classes import *  # noqa: F403

__all__ = [
    "ALL_METRICS",
    "LIST_METRICS",
    "PAPER_METRICS",
    "average_precision",
    "coverage",
    "evaluate",
    "evaluate_top",
    "example_f1",
    "example_precision",
    "example_recall",
    "greater_is_better",
    "hamming_loss",
    "inverse_propensities",
    "jaccard",
    "label_report",
    "macro_f1",
    "macro_pr_auc",
    "macro_precision",
    "macro_recall",
    "macro_roc_auc",
    "micro_f1",
    "micro_pr_auc",
    "micro_precision",
    "micro_recall",
    "micro_roc_auc",
    "ndcg_at_k",
    "one_error",
    "precision_at_k",
    "ranking_loss",
    "scorer",
    "subset_accuracy",
]


def __getattr__(name: str) -> Any:
    """The classes load on first use, because torchmetrics takes a second to import."""
    if name[0].isupper():
        return getattr(import_module("mltorch.metrics.classes"), name)
    raise AttributeError(f"module 'mltorch.metrics' has no attribute {name!r}")

"""Splitters, cross-validation, studies, significance tests and reports."""

from mltorch.evaluation.papers import reproduce
from mltorch.evaluation.report import export
from mltorch.evaluation.results import Results
from mltorch.evaluation.significance import RankTest, friedman_test, paired_t_test
from mltorch.evaluation.splitters import (
    GivenSplit,
    IterativeStratifiedGroupKFold,
    IterativeStratifiedKFold,
    IterativeStratifiedSplit,
    Repeated,
    WekaKFold,
    train_test_split,
)
from mltorch.evaluation.study import compare, cross_validate, load_study
from mltorch.model_selection.kfold import ValidationKFold

__all__ = [
    "GivenSplit",
    "IterativeStratifiedGroupKFold",
    "IterativeStratifiedKFold",
    "IterativeStratifiedSplit",
    "RankTest",
    "Repeated",
    "Results",
    "ValidationKFold",
    "WekaKFold",
    "compare",
    "cross_validate",
    "export",
    "friedman_test",
    "load_study",
    "paired_t_test",
    "reproduce",
    "train_test_split",
]

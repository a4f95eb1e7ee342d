"""The one engine that fits a method's subproblems, whatever the base learner."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from mltorch.core.banks import Bank, EstimatorBank, TreeBank
from mltorch.core.base import WeightedClassifier
from mltorch.core.cloning import fit_clone, weight_parameter
from mltorch.core.foreign import has_own_decision
from mltorch.core.powersets import PowersetEncoder
from mltorch.core.queries import Cost
from mltorch.core.training import Training
from mltorch.features.onehot import OneHot
from mltorch.features.schema import Features
from mltorch.features.text import PRESENCE, WORDS, Detail
from mltorch.runtime.checks import make_rng
from mltorch.trees.c45.builder import Subproblem, TrainingSet, fit_trees
from mltorch.trees.c45.classifier import C45Classifier, tree_settings
from mltorch.trees.packed import from_sklearn
from mltorch.trees.packed.layout import PackedTrees
from mltorch.trees.packed.predictor import Predictor

MAX_MODELS = 2_000_000


class TransformationMethod(WeightedClassifier):
    """A method that is a list of single-label subproblems and a reduction of their answers."""

    bank_: Bank

    def __init__(
        self,
        estimator: Any = None,
        *,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.estimator = estimator
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _bytes_per_row(self) -> int:
        return super()._bytes_per_row() + self.bank_.bytes_per_row

    def _steps_per_row(self) -> int:
        return self.bank_.predictor.steps_per_row if isinstance(self.bank_, TreeBank) else 0

    def _text_detail(self) -> Detail:
        is_tree = not hasattr(self.estimator, "__sklearn_tags__") or isinstance(self.estimator, C45Classifier | type)
        is_tree = is_tree or from_sklearn.count_trees(self.estimator) > 0
        return PRESENCE if is_tree or not get_tags(self.estimator).input_tags.sparse else WORDS

    def _steps_to_fit(self, training: Training) -> float:
        return 0

    def _has_small_steps(self, features: Features) -> bool:
        return features.has_unknown

    def _cost(self, features: Features) -> Cost:
        cost, on_host = super()._cost(features), isinstance(self.bank_, EstimatorBank) or self.bank_.encoder is not None
        return cost._replace(host_bytes=max(cost.host_bytes, self.bank_.bytes_per_row)) if on_host else cost

    def _check_model_count(self, count: int, advice: str) -> None:
        if count > MAX_MODELS:
            raise ValueError(
                f"{type(self).__name__} on {self.n_labels_:,} labels needs {count:,} models, and the limit is "
                f"{MAX_MODELS:,}: they would not fit in memory. {advice}"
            )

    def _fit_bank(
        self,
        training: Training,
        subproblems: Iterable[Subproblem],
        *,
        powersets: PowersetEncoder | None = None,
        n_lanes: int = 0,
    ) -> None:
        """Fit the subproblems, which are binary unless they come from `powersets`.

        `n_lanes` is the number of copies of the labels that they read, 0 if none has label columns.
        """
        estimator = C45Classifier() if self.estimator is None else self.estimator
        if type(estimator) is not C45Classifier:
            seed = int(make_rng(self.random_state).integers(2**30))
            self.bank_ = _fit_clones(estimator, training, subproblems, powersets, n_lanes, seed)
            return
        labels = training.labels.matrix if n_lanes else None
        data = TrainingSet(training.features, training.schema, training.weights, training.threads, labels, n_lanes)
        predictor = fit_trees(data, subproblems, tree_settings(estimator), binary=powersets is None)
        self.bank_ = TreeBank(predictor, None, powersets.label_sets() if powersets else None)


def _fit_clones(
    estimator: Any,
    training: Training,
    subproblems: Iterable[Subproblem],
    powersets: PowersetEncoder | None,
    n_lanes: int,
    seed: int,
) -> Bank:
    if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__") or not is_classifier(estimator):
        raise ValueError(
            f"estimator must be an instance of a scikit-learn classifier, or None for C4.5, got {estimator!r}."
        )
    if training.weights is not None and weight_parameter(estimator) is None:
        raise ValueError(f"sample_weight was given, but {type(estimator).__name__} does not take it.")
    features, labels, n_trees = training.features, training.labels, from_sklearn.count_trees(estimator)
    # scikit-learn's trees take NaN only in dense input.
    allow_sparse = get_tags(estimator).input_tags.sparse and not (n_trees and features.has_unknown)
    encoder = OneHot.choose(training.schema, features.matrix, allow_sparse)
    X, slots = encoder.transform(features.matrix), []
    n_slots, binary = n_lanes * labels.n_labels, powersets is None

    def tasks() -> Iterator[Any]:
        for i, task in enumerate(subproblems):
            seen = np.empty(0, np.int64) if task.label_columns is None else task.label_columns
            slots.append(seen + task.lane * labels.n_labels)
            extra = labels.by_row[task.rows][:, seen] if len(seen) else None
            yield delayed(fit_clone)(estimator, X, task.rows, extra, task.target, training.weights, seed + i)

    # Trees release the GIL. Others get processes: liblinear and libsvm share one random generator among threads.
    models = Parallel(training.threads, prefer="threads" if n_trees else "processes", return_as="generator")(tasks())
    if not n_trees:
        fitted = list(models)
        label_sets = powersets.label_sets() if powersets else None
        return EstimatorBank(fitted, slots, n_slots, encoder, label_sets, has_own_decision(estimator))
    parts, width = [], X.shape[1]
    for i, model in enumerate(models):  # packed one by one, since scikit-learn's trees are many times larger
        if isinstance(model, int):
            parts += [from_sklearn.constant(model, binary) for _ in range(n_trees)]
        else:
            parts += from_sklearn.convert(model, np.append(np.arange(width), width + slots[i]), binary)
    label_sets = powersets.label_sets() if powersets else None
    n_classes = label_sets.most_classes if label_sets else None
    packed = PackedTrees.join(parts, np.zeros(width + n_slots), n_classes)
    return TreeBank(Predictor.pack(packed, width, n_trees, from_sklearn=True), encoder, label_sets)

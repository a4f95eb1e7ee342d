"""Choosing where any method's scores turn into labels."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from mltorch.columns.frames import as_rows, check_same_order, frame_of
from mltorch.columns.label_matching import match_labels
from mltorch.columns.limits import DataError
from mltorch.columns.table import Table
from mltorch.core.base import MultiLabelClassifier
from mltorch.core.cloning import fit_with_weights, margins_to_probabilities, seeded_clone, weight_options
from mltorch.core.decisions import Decision
from mltorch.core.foreign import reads_columns
from mltorch.core.goals import Goal, Scored
from mltorch.core.hierarchy import Hierarchy
from mltorch.core.labels import Labels, read_targets
from mltorch.core.outputs import LISTED, Prediction, Top
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.features.containers import as_weights, from_tensor
from mltorch.features.onehot import OneHot
from mltorch.features.schema import Features, Schema
from mltorch.methods.blend import RidgeForestBlend
from mltorch.methods.wrapper import Wrapper, facts_of_training
from mltorch.metrics.scorers import scores_of
from mltorch.output.escaping import some_of
from mltorch.runtime.checks import make_rng, with_small_indices
from mltorch.runtime.devices import CPU, to_device


class TunedThreshold(Wrapper):
    """Any method, with its decisions tuned on cross-validated scores, or on validation rows. Scores are unchanged.

    If every training row has a label, so has every prediction, unless a precision or recall is required.

    Parameters
    ----------
    estimator : multi-label estimator, default=None
        One of mltorch's or scikit-learn's; a pipeline that picks columns or reads text gets X as it is.
        None is `RidgeForestBlend()`. One in a `FrozenEstimator` is not fitted again, as with `cv="prefit"`.
    strategy : {"global", "per_label", "cardinality", "top_k"}, default=None
        One threshold; one for each label, the nearer to that one the rarer the label; the threshold that predicts as
        many labels as the training rows have, whatever the metric; or the best number of top labels for every row.
        None is "global" for a metric, and "per_label" for a precision or recall.
    metric : str, default="micro_f1"
        Any metric of label sets, but precision or recall alone.
    precision, recall : float, default=None
        In place of `metric`: what each label must reach, or with "global" all labels together, with a margin of one
        more mistake. A label whose own threshold cannot reach the precision is never predicted.
    cv : int or "prefit", default=5
        Folds of the training rows, which honour groups, time and duplicates. With "prefit" the estimator is fitted
        already, and `fit` takes validation rows that it has not seen.

    Attributes
    ----------
    estimator_
        Fitted on all training rows, or the one that was given fitted.
    thresholds_ : ndarray of shape (labels,), or None for "top_k"
    k_ : int, or None but for "top_k"
    unreached_ : list of str
        The labels that do not reach the required precision or recall.
    held_out_ : dict
        Metrics of the tuned decisions, with the number of `rows` that they were tuned on.

    References
    ----------
    Yang (2001). A study of thresholding strategies for text categorization. SIGIR.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> TunedThreshold(metric="example_f1", cv=3, random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    cv: Any
    encoder_: OneHot | None

    def __init__(
        self,
        estimator: Any = None,
        *,
        strategy: str | None = None,
        metric: str = "micro_f1",
        precision: float | None = None,
        recall: float | None = None,
        cv: int | str = 5,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.estimator = estimator
        self.strategy = strategy
        self.metric = metric
        self.precision = precision
        self.recall = recall
        self.cv = cv
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    @property
    def thresholds_(self) -> np.ndarray | None:
        return self.decision_.thresholds

    @property
    def k_(self) -> int | None:
        return self.decision_.top_k

    @property
    def unreached_(self) -> list[str]:
        return np.array(self._names, object)[self.short_labels_].tolist()

    def _fitted_already(self) -> Any:
        """The estimator, if it is to be used as it is."""
        if isinstance(self.estimator, FrozenEstimator):
            return self.estimator.estimator
        if not (isinstance(self.cv, str) and self.cv == "prefit"):
            return None
        advice = (
            'cv="prefit" needs a fitted estimator. To keep one fitted through cloning, put it in a FrozenEstimator.'
        )
        check_is_fitted(RidgeForestBlend() if self.estimator is None else self.estimator, msg=advice)
        return self.estimator

    @property
    def _passes_columns(self) -> bool:
        if self.estimator is None or isinstance(self.estimator, MultiLabelClassifier):
            return False
        return self._fitted_already() is not None or reads_columns(self.estimator)

    @property
    def _has_features(self) -> bool:
        return not self.reads_columns_

    @property
    def _takes_unknown_labels(self) -> bool:  # type: ignore[override]
        return super()._takes_unknown_labels or self._fitted_already() is not None

    @cached_property
    def _constant_(self) -> np.ndarray:
        """On validation rows the thresholds alone decide, as they were judged."""
        return super()._constant_ if self._fitted_already() is None else np.full(self.n_labels_, np.nan)

    def _learn_columns(self, X: Any) -> tuple[Schema, Features]:
        X = from_tensor(X)
        return (
            (Schema.as_it_comes(X), Features(as_rows(X), False)) if self._passes_columns else super()._learn_columns(X)
        )

    def _encode(self, X: Any) -> Features:
        self._check_fitted()
        if self._has_features:
            return super()._encode(X)
        rows = frame_of(X) if isinstance(X, Table) else as_rows(from_tensor(X))  # a table comes from a file
        if isinstance(X, Table) and X.positional and isinstance(rows, pd.DataFrame):
            rows = rows.to_numpy().ravel() if X.arrays and len(X.names) == 1 else rows.to_numpy()
        return Features(rows, False)

    def _goal(self) -> Goal:
        usual = "global" if (self.precision, self.recall) == (None, None) else "per_label"
        return Goal(
            usual if self.strategy is None else self.strategy, self.metric, self.precision, self.recall
        ).checked()

    def _validate_and_fit(self, X: Any, Y: Any, sample_weight: Any, groups: Any) -> Self:
        if not isinstance(model := self._fitted_already(), MultiLabelClassifier):
            return super()._validate_and_fit(X, Y, sample_weight, groups)
        check_same_order(X=X, Y=Y, sample_weight=sample_weight)
        queries = model._queries(X)
        given = read_targets(Y, queries.features.n_rows)
        try:
            labels = match_labels(given, model.label_names_, model.n_labels_).labels
        except DataError as error:
            raise DataError(f"Y: {error}") from None
        weights = as_weights(sample_weight, queries.features.n_rows)
        return self._tune_fitted(model, [queries], Labels.of(labels), weights, model._hierarchy)

    def _tune_fitted(
        self,
        model: MultiLabelClassifier,
        batches: Iterable[Queries],
        labels: Labels,
        weights: np.ndarray | None,
        hierarchy: Hierarchy | None,
    ) -> Self:
        """`labels` start with the model's. What it knows of its training data becomes this one's."""
        self._forget()
        goal, own = self._goal(), model._decision()
        self.__dict__.update(facts_of_training(model), _copies={}, validation_split_=None)
        self.reads_columns_, self.encoder_, self.estimator_ = not model._has_features, None, model
        labels = labels.of_first(model.n_labels_)
        if not labels.counts.any():
            raise ValueError("No row has any of the model's labels, so there is nothing to tune on.")
        labels = labels.with_ancestors(hierarchy.pairs) if hierarchy else labels
        if model._lists_only_some:
            tops = [model._all_top(each, LISTED, CPU) for each in batches]
            scored = Scored(
                labels, torch.cat([top.scores for top in tops]), weights, torch.cat([top.labels for top in tops])
            )
        else:
            scored = Scored(labels, torch.cat([model._all_scores(each).cpu() for each in batches]), weights)
        self._tune(goal, scored, own.never_empty if own else labels.always_some, hierarchy)
        return self

    def _fit(self, training: Training) -> None:
        goal, self.reads_columns_, self.encoder_ = self._goal(), self._passes_columns, None
        if (model := self._fitted_already()) is not None:
            self.estimator_, rows = model, training.all_rows
            scores = self._scores_of_rows(training, rows)
        else:
            rows, scores = self._cross_validate(training)
        labels = training.labels
        hierarchy = None if labels.parents is None else Hierarchy(labels.parents, self.n_labels_)
        scored = Scored(labels.take(rows), scores, None if training.weights is None else training.weights[rows])
        self._tune(goal, scored, labels.always_some, hierarchy)

    def _tune(self, goal: Goal, scored: Scored, never_empty: bool, hierarchy: Hierarchy | None) -> None:
        self.decision_ = replace(goal.decision(scored, never_empty), hierarchy=hierarchy)
        if goal.precision and self._has_features and not self.schema_.sources:
            self.decision_.thresholds = np.maximum(np.asarray(self.thresholds_), self._compute_threshold_floors(goal))
        self.short_labels_, self.held_out_ = goal.judge(scored, self.decision_)

    def _compute_threshold_floors(self, goal: Goal) -> np.ndarray:
        """Return thresholds just above the scores of an empty text, where those are below the required precision.

        The precision of all predictions above a threshold may hide that the lowest-scoring ones rest on no evidence.
        """
        scores = self._scores(self._queries(self.schema_.blank_row()))[0].cpu().numpy()
        floors = np.where(scores < goal.precision, scores * (1 + 1e-3), 0)  # a margin for float32 rounding
        return floors.max(keepdims=True) if goal.strategy == "global" else floors

    def _cross_validate(self, training: Training) -> tuple[np.ndarray, torch.Tensor]:
        """The tested rows and their held-out scores. It leaves `estimator_` fitted on all rows."""
        if not (self.estimator is None or isinstance(self.estimator, MultiLabelClassifier) or self.reads_columns_):
            takes_sparse = get_tags(self.estimator).input_tags.sparse
            self.encoder_ = OneHot.choose(training.schema, training.features.matrix, takes_sparse)
        rng = make_rng(self.random_state)
        splits, seed = self._make_splits(training, rng), int(rng.integers(2**30))
        scores = torch.empty(self.n_rows_, self.n_labels_, dtype=torch.float64, device=CPU)
        for train, test in splits:
            self._fit_estimator(training.take(train), seed)
            scores[test] = self._scores_of_rows(training, test)
        self._fit_estimator(training, seed)
        rows = np.sort(np.concatenate([test for _, test in splits]))
        return rows, scores[rows]

    def _scores_of_rows(self, training: Training, rows: np.ndarray) -> torch.Tensor:
        return self._in_chunks(training.queries(rows), lambda part: [self._scores(part)], CPU, "float64")[0]

    def _fit_estimator(self, training: Training, seed: int) -> None:
        self.estimator_ = seeded_clone(RidgeForestBlend() if self.estimator is None else self.estimator, seed)
        weight_options(self.estimator_, training.weights)  # which refuses those that it cannot take
        if self._is_ours:
            self.estimator_._fit_validated(training)
        else:
            Y = training.labels.by_row.toarray().astype(np.int64)
            fit_with_weights(self.estimator_, self._own_input(training.features), Y, training.weights)

    def _own_input(self, features: Features) -> Any:
        """A copy, since an estimator from elsewhere may work in place."""
        X = self.encoder_.transform(features.matrix) if self.encoder_ else features.matrix
        return with_small_indices(X.tocsr()).copy() if sp.issparse(X) else X.copy()

    def _scores(self, queries: Queries) -> torch.Tensor:
        if self._is_ours:
            return self.estimator_._all_scores(queries)
        scores = scores_of(self.estimator_, self._own_input(queries.features))
        margins = not hasattr(self.estimator_, "predict_proba") and hasattr(self.estimator_, "decision_function")
        return to_device(
            margins_to_probabilities(scores, exclusive=False) if margins else np.asarray(scores),
            queries.device,
            torch.float64,
        )

    def _decision(self) -> Decision:
        return self.decision_

    def _predicts_from_lists(self) -> bool:
        is_fitted = "decision_" in vars(self)
        return is_fitted and super()._predicts_from_lists() and not self.decision_.hierarchy

    def _top(self, queries: Queries, k: int) -> Top:
        if not self._predicts_from_lists():
            return super()._top(queries, k)
        labels, scores, _ = self.estimator_._all_top(queries, k, queries.device)
        constant, relevant = self.on(scores.device, "_constant_")[labels], self.decision_.of_lists(labels, scores)
        return Top(labels, scores, torch.where(constant.isnan(), relevant, constant > 0))

    def _predict(self, queries: Queries) -> Prediction:
        scores = self._scores(queries)
        return Prediction(self._pin_constants(self.decision_(scores)).bool(), scores)

    def summary(self) -> str:
        """What the decisions were tuned for, and how well they did."""
        return "\n".join([super().summary(), *self._describe_tuning()]).strip()

    def _describe_tuning(self) -> list[str]:
        lines = [self._describe_validation(self.held_out_, self._goal().in_words())] if self.held_out_ else []
        if short := self.unreached_:
            fate = "fall short of it" if self._goal().strategy == "global" else "cannot reach it"
            is_silent = (np.take(np.asarray(self.thresholds_), self.short_labels_) > 1).all()
            fate += ", and are never predicted" if is_silent and not self.decision_.hierarchy else ""
            lines.append(f"{len(short):,} of {self.n_labels_:,} labels {fate}: {some_of(short)}.")
        return lines

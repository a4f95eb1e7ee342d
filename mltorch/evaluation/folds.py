"""One method on one fold: the unit of a study's work, wherever it runs."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from sklearn import get_config
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from mltorch.columns.limits import check_cells
from mltorch.columns.named import with_names
from mltorch.columns.parents import pairs_of
from mltorch.core.base import MultiLabelClassifier, describe_unknown_labels
from mltorch.core.cloning import fit_with_weights, is_metadata_requested
from mltorch.core.foreign import reads_columns, wants_plain_texts
from mltorch.core.outputs import LISTED, Prediction, Top
from mltorch.datasets import Dataset
from mltorch.evaluation.own_metrics import OwnMetric
from mltorch.evaluation.timing import time_call
from mltorch.features.containers import take_rows
from mltorch.features.embedding import Embedded, using
from mltorch.features.onehot import OneHot
from mltorch.features.schema import Schema
from mltorch.metrics.evaluator import evaluate, needs_scores
from mltorch.metrics.inputs import read_sample_weight
from mltorch.metrics.lists import AT_K, evaluate_top, inverse_propensities, suits_lists
from mltorch.metrics.scorers import scores_of
from mltorch.model_selection.kfold import ValidationKFold
from mltorch.runtime.checks import with_small_indices
from mltorch.runtime.devices import CPU

TIMES = ("fit_seconds", "predict_seconds")


class Task(NamedTuple):
    dataset: str
    method: str
    fold: int
    estimator: Any
    train: np.ndarray
    test: np.ndarray
    metrics: tuple[str, ...]
    ties: str
    zero_division: int | None
    many_labels: bool
    own: Mapping[str, OwnMetric]  # those of the metrics that are the user's

    @property
    def of_lists(self) -> list[str]:
        """The metrics that are computed from each row's top labels."""
        names = [name for name in self.metrics if name not in self.own]
        return [name for name in names if name.startswith("ps_") or (self.many_labels and suits_lists(name))]

    @property
    def needs_scores(self) -> bool:
        return any(1 in self.own[name].takes if name in self.own else needs_scores(name) for name in self.metrics)

    @property
    def list_length(self) -> int:
        return max([LISTED, *(int(found[3]) for name in self.metrics if (found := AT_K.fullmatch(name)))])

    def evaluate(
        self,
        Y_train: Any,
        Y: Any,
        sample_weight: np.ndarray | None,
        outputs: Callable[[], Any],
        lists: Callable[[], Any],
    ) -> dict[str, float]:
        """`outputs` gives the predictions and scores, and `lists` the top labels and the mask of those predicted."""
        values, others = {}, [name for name in self.metrics if name not in self.of_lists]
        if self.of_lists:
            options = {
                "metrics": self.of_lists,
                "weights": inverse_propensities(Y_train),
                "zero_division": self.zero_division,
                "sample_weight": sample_weight,
            }
            values = evaluate_top(Y, *lists(), **options)  # type: ignore[arg-type]
        if others:
            if self.many_labels:
                check_cells(Y.shape[0], Y.shape[1], f"labels, which {others[0]} needs scores for,")
            with torch.inference_mode():  # which makes small operations quicker
                found, ours = outputs(), [name for name in others if name not in self.own]
                if ours:
                    values |= evaluate(
                        Y,
                        *found,
                        metrics=ours,
                        ties=self.ties,
                        zero_division=self.zero_division,
                        sample_weight=sample_weight,
                    )
            values |= {name: metric(Y, found, sample_weight) for name, metric in self.own.items()}
        return {name: float(values[name]) for name in self.metrics}


def get_sample_weight(data: Dataset, row_indices: np.ndarray) -> np.ndarray | None:
    """Return the validated weights of the rows at `row_indices`, or None if `data` is unweighted."""
    return None if data.weights is None else read_sample_weight(data.weights, data.n_rows)[row_indices]


class Fold(NamedTuple):
    X_train: Any
    Y_train: np.ndarray
    X_test: Any
    Y_test: np.ndarray
    weights: np.ndarray | None  # of the training rows
    embedded: Mapping[str, Embedded]
    test_weights: np.ndarray | None
    train_groups: np.ndarray | None

    @classmethod
    def cut(cls, data: Dataset, task: Task) -> "Fold":
        Y = with_names(data.Y, data.label_names, pairs_of(data.links, data.label_names))
        return cls(
            take_rows(data.X, task.train),
            Y[task.train],
            take_rows(data.X, task.test),
            Y[task.test],
            get_sample_weight(data, task.train),
            data.embedded,
            get_sample_weight(data, task.test),
            None if data.groups is None else np.asarray(data.groups)[task.train],
        )

    def for_other(self, estimator: Any) -> "Fold":
        """A copy, since the estimator may write to it, and as numbers unless the estimator reads columns itself."""
        X_train, X_test = self.X_train, self.X_test
        if (n_unknown := int((self.Y_train != self.Y_train).sum())) and type(estimator).__module__.startswith(
            "sklearn."
        ):
            raise ValueError(describe_unknown_labels(n_unknown, type(estimator).__name__))
        if (isinstance(X_train, pd.DataFrame) or X_train.dtype == object) and not reads_columns(estimator):
            schema, features = Schema.learn(X_train, "auto")
            takes_sparse = get_tags(estimator).input_tags.sparse and not features.has_unknown
            encoder = OneHot.choose(schema, features.matrix, takes_sparse)
            X_train, X_test = encoder.transform(features.matrix), encoder.transform(schema.encode(X_test, "it").matrix)
        elif isinstance(X_train, pd.DataFrame) and X_train.shape[1] == 1 and wants_plain_texts(estimator):
            X_train, X_test = (X.iloc[:, 0].fillna("") for X in (X_train, X_test))
        X_train, X_test = (with_small_indices(X).copy() if sp.issparse(X) else X.copy() for X in (X_train, X_test))
        Y_train = sp.csr_array(self.Y_train, copy=True) if sp.issparse(self.Y_train) else np.array(self.Y_train)
        return self._replace(X_train=X_train, Y_train=Y_train, X_test=X_test)


type Outcome = dict[str, float] | Exception


def run_fold(task: Task, fold: Fold) -> Outcome:
    """The metrics and times, or the error with which the method failed."""
    try:
        with using(fold.embedded):
            return _fit_and_evaluate(task, fold)
    except Exception as error:
        return error


def _get_group_options(estimator: Any, groups: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return the arguments that pass `groups` to `estimator.fit`, or none if it does not take them."""
    if groups is None:
        return {}
    if get_config()["enable_metadata_routing"]:
        return {"groups": groups} if is_metadata_requested(estimator, "groups") else {}
    if isinstance(estimator, Pipeline):
        step_name, final_step = estimator.steps[-1]
        return {f"{step_name}__{name}": groups for name in _get_group_options(final_step, groups)}
    takes_groups = isinstance(estimator, GridSearchCV | RandomizedSearchCV) or has_fit_parameter(estimator, "groups")
    return {"groups": groups} if takes_groups else {}


def _fit_and_evaluate(task: Task, shared_fold: Fold) -> dict[str, float]:
    """Return the metric values and `TIMES`."""
    ours = isinstance(task.estimator, MultiLabelClassifier)

    def create_fit_call() -> Callable[[], tuple[Any, Fold]]:
        estimator = deepcopy(task.estimator)  # which is an unfitted clone already
        inputs = shared_fold if ours else shared_fold.for_other(estimator)
        options = _get_group_options(estimator, inputs.train_groups)
        if isinstance(getattr(estimator, "cv", None), ValidationKFold):  # `inputs` may have lost its times and texts
            estimator.cv = list(estimator.cv.split(shared_fold.X_train, shared_fold.Y_train, inputs.train_groups))

        def fit_estimator() -> tuple[Any, Fold]:
            fit_with_weights(estimator, inputs.X_train, inputs.Y_train, inputs.weights, **options)
            return estimator, inputs

        return fit_estimator

    (model, fold), fit_seconds = time_call(create_fit_call, (type(task.estimator), "fit"))
    seconds = {"fit_seconds": fit_seconds, "predict_seconds": 0.0}

    def outputs() -> tuple[Any, Any]:
        if ours:
            return model.predict_with_scores(fold.X_test)
        return model.predict(fold.X_test), scores_of(model, fold.X_test) if task.needs_scores or task.of_lists else None

    def lists() -> tuple[Any, Any]:
        if ours:
            top = model._all_top(model._queries(fold.X_test), task.list_length, CPU)
        else:
            whole = (
                torch.as_tensor(each.toarray() if sp.issparse(each) else np.asarray(each), device=CPU)
                for each in outputs()
            )
            top = Top.of(Prediction(*whole), task.list_length)
        return top.labels, top.relevant

    def time_prediction(predict: Callable[[], Any]) -> Any:
        result, seconds["predict_seconds"] = time_call(lambda: predict, (type(model), "predict"))
        return result

    timed_calls = partial(time_prediction, outputs), partial(time_prediction, lists)
    return task.evaluate(fold.Y_train, fold.Y_test, fold.test_weights, *timed_calls) | seconds

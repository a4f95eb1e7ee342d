"""Fitting and asking one clone of a scikit-learn classifier. Worker processes import this, so it is light."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from mltorch.runtime.checks import with_small_indices


def is_metadata_requested(estimator: Any, name: str) -> bool:
    """Whether metadata routing is enabled, and `estimator` or one within it has requested `name` in `fit`."""
    if not get_config()["enable_metadata_routing"]:
        return False
    with suppress(NotImplementedError):  # Raised by estimators without routing support, such as AdaBoost.
        return bool(get_routing_for_object(estimator).consumes("fit", [name]))
    return False


def weight_parameter(estimator: Any) -> str | None:
    """The name under which `fit` takes row weights, if it does."""
    if is_metadata_requested(estimator, "sample_weight"):
        return "sample_weight"
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        name = weight_parameter(last)
        return name and f"{step}__{name}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def weight_options(estimator: Any, weights: np.ndarray | None) -> dict[str, np.ndarray]:
    """The arguments of `fit` for a dataset's weights, which are refused if it takes none."""
    if weights is None or (weights == 1).all():
        return {}
    if (name := weight_parameter(estimator)) is None:
        raise ValueError(
            f"The data has row weights, but {type(estimator).__name__} does not take them. Choose a method that does "
            "(mlc45, or any with a base learner, such as br), or remove the weights."
        )
    return {name: weights}


def fit_with_weights(estimator: Any, X: Any, y: Any, weights: np.ndarray | None, **fit_params: Any) -> None:
    """Fit `estimator` with the row `weights`, whether or not scikit-learn's metadata routing is enabled.

    With routing, complete requests decide which steps receive the weights. Otherwise they are passed as without
    routing: to the estimator itself, or to the last step of a Pipeline.
    """
    if weights is None:
        estimator.fit(X, y, **fit_params)
        return
    if is_metadata_requested(estimator, "sample_weight"):
        with suppress(UnsetMetadataPassedError):
            estimator.fit(X, y, sample_weight=weights, **fit_params)
            return
    with config_context(enable_metadata_routing=False):
        name = weight_parameter(estimator)
        estimator.fit(X, y, **({name: weights} if name else weight_options(estimator, weights)), **fit_params)


def remove_metadata_requests(value: Any) -> Any:
    """Return `value`, or a copy without the `set_fit_request` settings of the estimators in it.

    Each setting refers back to its estimator, and skops cannot store a reference cycle. Prediction does not use them.
    """

    def find_requesters(part: Any) -> Iterator[BaseEstimator]:
        if isinstance(part, BaseEstimator):
            yield from [part] * ("_metadata_request" in vars(part))
            part = vars(part)
        if isinstance(part, list | tuple | dict):
            for item in part.values() if isinstance(part, dict) else part:
                yield from find_requesters(item)

    if next(find_requesters(value), None) is not None:
        for estimator in list(find_requesters(value := deepcopy(value))):
            vars(estimator).pop("_metadata_request", None)
    return value


def seeded_clone(estimator: Any, seed: int) -> Any:
    """A clone with `seed` wherever it has none. mltorch's own estimators pass theirs on, differently to each part."""
    model = clone(estimator)
    parameters = model.get_params(deep=not is_ours(model))
    return model.set_params(
        **{name: seed for name, value in parameters.items() if name.endswith("random_state") and value is None}
    )


def is_ours(estimator: Any) -> bool:
    """Whether it is one of mltorch's estimators, or a user's subclass of one."""
    return isinstance(estimator, BaseEstimator) and any(
        kind.__module__.startswith("mltorch.") for kind in type(estimator).__mro__
    )


def set_where_taken(estimator: Any, **parameters: Any) -> Any:
    """Set those of the parameters that the estimator has. A user's subclass need not have them all."""
    return estimator.set_params(
        **{name: parameters[name] for name in estimator.get_params(deep=False).keys() & parameters}
    )


def with_labels(X: Any, labels: Any) -> Any:
    """Always a new matrix, since a classifier may work in place."""
    if labels is None or labels.shape[1] == 0:
        return X.copy()
    if sp.issparse(X):
        return with_small_indices(sp.hstack([X, sp.csr_array(labels, dtype=np.float64)], format="csr"))
    return np.hstack([X, labels.toarray() if sp.issparse(labels) else labels])


def fit_clone(
    estimator: Any, X: Any, rows: np.ndarray, labels: Any, target: np.ndarray, weights: Any, seed: int
) -> Any:
    """A fitted clone, or the class itself for a constant target, which many classifiers refuse."""
    if (target == target[0]).all():
        return int(target[0])
    model = seeded_clone(estimator, seed)
    row_weights = None if weights is None else weights[rows]
    fit_with_weights(model, with_labels(X[rows], labels), target.astype(np.int64), row_weights)
    return model


def predicted_classes(model: Any, X: Any) -> np.ndarray:
    return np.full(X.shape[0], model) if isinstance(model, int) else np.asarray(model.predict(X), np.int64)


def margins_to_probabilities(margins: np.ndarray, exclusive: bool) -> np.ndarray:
    """By softmax where the columns exclude each other, and else by the sigmoid of each."""
    return softmax(margins, axis=1) if exclusive else expit(margins)


def class_probabilities(model: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """The classes that a model knows and their (rows, classes) probabilities.

    Without `predict_proba`, margins go through a sigmoid or softmax; without margins, the prediction gets 1.
    """
    if isinstance(model, int):
        return np.array([model]), np.ones((X.shape[0], 1))
    classes = np.asarray(model.classes_)
    if hasattr(model, "predict_proba"):
        return classes, model.predict_proba(X)
    by_pairs = any(isinstance(value, str) and value == "ovo" for value in model.get_params().values())
    if hasattr(model, "decision_function") and not by_pairs:
        margins = model.decision_function(X)
        is_binary = margins.ndim == 1
        return classes, margins_to_probabilities(
            np.column_stack([-margins, margins]) if is_binary else margins, not is_binary
        )
    return classes, (model.predict(X)[:, None] == classes).astype(np.float64)

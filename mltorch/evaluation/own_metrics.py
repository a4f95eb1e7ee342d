"""A user's own metrics in a study."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.metrics.evaluator import check_metric
from mltorch.runtime.importing import import_object, is_import_path

_TAKEN = ("dataset", "method", "fold", "train_rows", "test_rows", "fit_seconds", "predict_seconds", "error", "key")


class OwnMetric(NamedTuple):
    name: str
    function: Callable[..., Any]
    takes: tuple[int, ...]  # after the true labels: 0 for the predictions, and 1 for the scores
    takes_sample_weight: bool

    @classmethod
    def of(cls, name: str, function: Any) -> "OwnMetric":
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or name in _TAKEN:
            raise ValueError(f"A metric cannot be called {name!r}. Name it in a dict: metrics={{'my_loss': function}}.")
        given = inspect.signature(function).parameters.values() if callable(function) else []
        takes_sample_weight = any(parameter.name == "sample_weight" for parameter in given)
        positional = [
            each for each in given if each.kind <= each.POSITIONAL_OR_KEYWORD and each.name != "sample_weight"
        ]
        count = max(2, sum(each.default is each.empty for each in positional))
        if not count <= min(3, len(positional)) or positional[0].name == "estimator":
            raise ValueError(f"The metric {name} must be a function of (Y, predictions), (Y, scores) or all three.")
        wants_scores = re.search("score|prob", positional[1].name)
        return cls(name, function, (0, 1) if count == 3 else (1,) if wants_scores else (0,), takes_sample_weight)

    def __call__(self, Y: Any, outputs: tuple[Any, Any], sample_weight: np.ndarray | None) -> float:
        """It gets arrays of its own, which it may change."""
        arguments = Y, *((outputs[0] * 1, outputs[1])[at] for at in self.takes)
        options = {}
        if self.takes_sample_weight:
            options["sample_weight"] = np.ones(Y.shape[0]) if sample_weight is None else sample_weight.copy()
            parameter = inspect.signature(self.function).parameters["sample_weight"]
            if sample_weight is None and parameter.default is not parameter.empty:
                options.clear()
        try:
            value = self.function(
                *(each.toarray() if sp.issparse(each) else np.array(each) for each in arguments), **options
            )
        except Exception as error:
            raise ValueError(f"The metric {self.name} failed. {type(error).__name__}: {error}") from error
        if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
            raise ValueError(f"The metric {self.name} must return one number, got {type(value).__name__}.")
        return float(value)


def name_metrics(given: Any) -> tuple[tuple[str, ...], dict[str, OwnMetric]]:
    """All the names, and the user's own metrics. `given` has names, functions and import paths, or is a dict."""
    items = [given] if isinstance(given, str) or callable(given) else given
    names, own = [], {}
    for name, metric in items.items() if isinstance(items, Mapping) else ((None, each) for each in items):
        metric = metric if name is None or callable(metric) or isinstance(metric, str) else name
        if isinstance(metric, str) and not is_import_path(metric):
            names.append(check_metric(metric))
            continue
        function = import_object(metric) if isinstance(metric, str) else metric
        name = name or getattr(getattr(function, "func", function), "__name__", "")
        if name in own:
            raise ValueError(f"Two metrics are called {name}. Name them in a dict.")
        own[name] = OwnMetric.of(name, function)
        names.append(name)
    for name in (each for each in own if names.count(each) > 1):
        raise ValueError(f"Two metrics are called {name}. Name your own in a dict.")
    return tuple(dict.fromkeys(names)), own

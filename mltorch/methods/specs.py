"""Methods and base learners by name, as the command line writes them: `rakel:k=4,n_models=20`."""

import inspect
import re
from ast import literal_eval
from collections.abc import Iterable
from typing import Any

from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from mltorch.core.cloning import is_ours, seeded_clone, set_where_taken
from mltorch.core.engine import TransformationMethod
from mltorch.methods.registry import METHODS, estimator_class
from mltorch.methods.search import ParameterSearch, check_grid
from mltorch.methods.thresholds import TunedThreshold
from mltorch.metrics.evaluator import check_metric
from mltorch.metrics.scorers import scorer
from mltorch.model_selection.kfold import ValidationKFold
from mltorch.runtime.checks import check_choice, suggest
from mltorch.runtime.importing import import_object, is_import_path
from mltorch.trees.c45.classifier import C45Classifier

BASES = ("c45", "cart", "logistic", "svm", "nb", "forest")


def make_base(name: str) -> Any:
    """A base learner. Those that need it come behind an imputer and a scaler, as the step "model"."""
    check_choice("base", name, BASES)
    if name == "c45":
        return C45Classifier()
    from sklearn import ensemble, impute, linear_model, naive_bayes, pipeline, preprocessing, svm, tree

    if name == "cart":
        return tree.DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2)
    if name == "forest":
        return ensemble.RandomForestClassifier()
    models = {
        "logistic": linear_model.LogisticRegression(max_iter=1000),
        "svm": svm.SVC(),
        "nb": naive_bayes.GaussianNB(),
    }
    steps = [("fill", impute.SimpleImputer(keep_empty_features=True)), ("scale", preprocessing.MaxAbsScaler())]
    return pipeline.Pipeline([*steps, ("model", models[name])])


def split_methods(text: str) -> list[str]:
    """Cut a list at its commas, but not at those between one method's parameters."""
    specs: list[str] = []
    for part in _split(text):
        if specs and ":" in specs[-1] and re.match(r"\w+\s*=", part):
            specs[-1] += f",{part}"
        elif specs and "=" in specs[-1] and re.fullmatch(r"[\d.]+", part):
            raise ValueError(f"Values to search are parted by |, as in '{specs[-1]}|{part}'.")
        else:
            specs.append(part)
    return specs


def _split(text: str) -> list[str]:
    return [part.strip() for part in re.findall(r"(?:\[[^\]]*\]|[^,])+", text) if part.strip()]


def make_method(spec: str, base: Any = None) -> Any:
    """The estimator for a name or an import path, with optional parameters. `base` is a name or an estimator.

    Besides the estimator's own parameters there is `base`, as in `br:base=svm`, and `tune` and `tune_for`, which are
    the `strategy` and `metric` of a `TunedThreshold` around it. The default tunes itself. Values parted by | are
    searched, for the metric `search_for`.
    """
    name, method, settings = _find_method(spec)
    parameters = dict(map(_parse_parameter, _split(settings)))
    wraps = "tune" in parameters or "tune_for" not in method.get_params()
    names = {"tune": "strategy", "tune_for": "metric"} if wraps else {}
    tuning = {own: _only(key, parameters.pop(key)) for key, own in names.items() if key in parameters}
    metric = _only("search_for", parameters.pop("search_for")) if "search_for" in parameters else None
    if isinstance(method, TransformationMethod) and (name in METHODS or base is not None or "base" in parameters):
        bases = parameters.pop("base", ["c45" if base is None else base])
        parameters = {
            "estimator": [make_base(each.lower()) if isinstance(each, str) else clone(each) for each in bases]
        } | parameters
        method.set_params(estimator=parameters["estimator"][0])
    known = method.get_params()
    for key in parameters:
        if key not in known:
            own = ", ".join(method.get_params(deep=False))
            raise ValueError(f"{name} has no parameter {key!r}.{suggest(key, known)} Its parameters are {own}.")
    method.set_params(**{key: values[0] for key, values in parameters.items()})
    method = _searching(method, {key: values for key, values in parameters.items() if len(values) > 1}, metric)
    return TunedThreshold(method, **tuning) if tuning else method


def _find_method(spec: str) -> tuple[str, Any, str]:
    """The name, a new estimator, and the text of its parameters."""
    name, _, settings = (part.strip() for part in spec.partition(":"))
    if name.lower() in METHODS:
        return name.lower(), estimator_class(METHODS[name.lower()])(), settings
    if found := re.fullmatch(r"(\w+)(?::(.*))?", settings):  # as in module:Class
        name, settings = f"{name}:{found[1]}", found[2] or ""
    if not is_import_path(name):
        raise ValueError(
            f"Unknown method {name!r}.{suggest(name.lower(), METHODS)} The methods are {', '.join(METHODS)}; or give "
            "the import path of an estimator."
        )
    given = import_object(name)
    try:
        method = given() if isinstance(given, type) or inspect.isfunction(given) else given
    except TypeError as error:
        raise ValueError(
            f"{name} cannot be made without arguments ({error}). Name a function that returns one."
        ) from None
    if not (hasattr(method, "fit") and hasattr(method, "get_params")):
        raise ValueError(f"{name} is not a scikit-learn estimator, its class or a function that returns one.")
    return name, clone(method), settings


def _searching(method: Any, grid: dict[str, list[Any]], metric: str | None) -> Any:
    if not grid:
        if metric:
            raise ValueError("search_for needs a parameter with several values, as in mlknn:k=5|10|20.")
        return method
    check_grid(grid)
    metric = check_metric(metric or "micro_f1")
    if is_ours(method):
        return ParameterSearch(method, grid, metric=metric)
    folds = ValidationKFold(3)
    return GridSearchCV(method, grid, scoring=scorer(metric), cv=folds, error_score="raise")


def _only(key: str, values: list[Any]) -> Any:
    if len(values) > 1:
        raise ValueError(f"{key} takes one value, got {values}.")
    return values[0]


def check_base(base: Any, methods: Iterable[Any]) -> None:
    """Refuse a base learner that none of the methods from `make_method` uses."""
    if isinstance(base, str):
        check_choice("base", base.lower(), BASES)
    inner = (part for each in methods for part in (each, *each.get_params().values()))
    if base is not None and not any(isinstance(each, TransformationMethod) for each in inner):
        takers = [name for name, kind in METHODS.items() if issubclass(estimator_class(kind), TransformationMethod)]
        raise ValueError(
            f"base (--base) is given, but no method here has a base learner. These do: {', '.join(takers)}."
        )


def _parse_parameter(text: str) -> tuple[str, list[Any]]:
    key, equals, values = (part.strip() for part in text.partition("="))
    if not equals:
        raise ValueError(f"A method's parameter is written name=value, as in rakel:k=4; got {text!r}.")
    return key, [_parse_value(each.strip()) for each in values.split("|")]


def _parse_value(text: str) -> Any:
    try:
        return literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def configure(estimator: Any, *, seed: int, device: str | None, n_jobs: int | None) -> Any:
    """A clone, with `seed` wherever it has none. `device` and `n_jobs` are set where it has them, unless None."""
    estimator, given = seeded_clone(estimator, seed), {"device": device, "n_jobs": n_jobs}
    for part in [estimator, *filter(is_ours, estimator.get_params().values())]:
        offered = given if is_ours(part) else {"n_jobs": n_jobs}
        set_where_taken(part, **{name: value for name, value in offered.items() if value is not None})
    return estimator

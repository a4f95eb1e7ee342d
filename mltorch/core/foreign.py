"""What an estimator from elsewhere wants as input, and whether it decides by a rule of its own."""

from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

_KNOWN_LIBRARIES = ("sklearn", "mltorch", "lightgbm", "xgboost", "catboost")
_COLUMN_READERS = ("ColumnTransformer", "FunctionTransformer")
_DECIDERS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV", "DummyClassifier")


def _parts(estimator: Any) -> Iterator[Any]:
    yield estimator
    yield from (part for part in estimator.get_params().values() if hasattr(part, "fit") and not isinstance(part, type))


def _library(part: Any) -> str:
    return type(part).__module__.partition(".")[0]


def reads_columns(estimator: Any) -> bool:
    """Whether it may pick columns by name or read text, and so must get X as the user gave it.

    Only scikit-learn's other estimators are known to want nothing but numbers.
    """

    def reads(part: Any) -> bool:
        if (
            _library(part) != "sklearn"
            or type(part).__name__ in _COLUMN_READERS
            or getattr(part, "categorical_features", None) is not None
        ):
            return True
        tags = get_tags(part).input_tags
        return tags.string or tags.categorical

    return any(map(reads, _parts(estimator)))


def wants_plain_texts(estimator: Any) -> bool:
    """Whether it is a pipeline that starts with a text vectoriser, which would take a frame for its columns' names."""
    first = estimator.steps[0][1] if isinstance(estimator, Pipeline) else None
    return hasattr(first, "build_analyzer")


def has_own_decision(estimator: Any) -> bool:
    """Whether `predict` may be something other than the most probable class, as with a tuned threshold or an SVC."""
    return any(
        _library(part) not in _KNOWN_LIBRARIES
        or type(part).__name__ in _DECIDERS
        or getattr(part, "probability", 0) is True
        for part in _parts(estimator)
        if hasattr(part, "predict")
    )

"""The base of the estimators that tune another one."""

from copy import copy
from typing import Any

import numpy as np

from mltorch.core.base import MultiLabelClassifier, WeightedClassifier
from mltorch.core.cloning import set_where_taken
from mltorch.core.explanations import SCORE
from mltorch.core.queries import Cost
from mltorch.core.training import Training
from mltorch.features.schema import Features
from mltorch.features.text import WORDS, Detail
from mltorch.model_selection.validation import Split
from mltorch.runtime.checks import check_integer

_OF_THE_TRAINING_DATA = (
    "schema_",
    "profile_",
    "n_labels_",
    "label_names_",
    "label_counts_",
    "label_dtype_",
    "n_rows_",
    "classes_",
)


def facts_of_training(model: MultiLabelClassifier) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _OF_THE_TRAINING_DATA}


class Wrapper(WeightedClassifier):
    """Its scores are those of `estimator_`, which chooses its own device and chunks."""

    estimator: Any
    estimator_: Any
    cv: Any

    @property
    def _is_ours(self) -> bool:
        return isinstance(self.estimator_, MultiLabelClassifier)

    @property
    def _takes_unknown_labels(self) -> bool:  # type: ignore[override]
        return self.estimator is None or getattr(self.estimator, "_takes_unknown_labels", False)

    def _text_detail(self) -> Detail:
        return self.estimator._text_detail() if isinstance(self.estimator, MultiLabelClassifier) else WORDS

    def _make_splits(self, training: Training, rng: np.random.Generator) -> list[Split]:
        """Return `cv` splits of the training rows, or fewer if there are fewer groups or distinct times."""
        if self.n_rows_ < check_integer("cv", self.cv, 2):
            raise ValueError(f"cv={self.cv} needs at least as many training rows, got n_samples={self.n_rows_}.")
        splits, self.validation_split_ = training.splitter.make_splits(self.cv, rng)
        return splits

    def _inner_model(self) -> MultiLabelClassifier:
        """`estimator_`, with the names and the profile that only its wrapper was given."""
        inner = copy(self.estimator_)
        vars(inner).update(facts_of_training(self))
        return set_where_taken(inner, device=self._setting("device"), n_jobs=self._setting("n_jobs"))

    def _steps_to_fit(self, training: Training) -> float:
        return 0

    def _steps_per_row(self) -> int:
        return 0

    def _predicts_from_lists(self) -> bool:
        return self._is_ours and self.estimator_._predicts_from_lists()

    def _top_cost(self, features: Features, k: int) -> Cost:
        if self._predicts_from_lists():
            return self.estimator_._top_cost(features, k)._replace(steps=0)
        return super()._top_cost(features, k)

    def _linear_part(self) -> Any:
        return self.estimator_._linear_part() if self._is_ours else None

    def _contributes_to(self) -> str:
        return self.estimator_._contributes_to() if self._is_ours else SCORE

    def summary(self) -> str:
        """What was chosen in fitting."""
        self._check_fitted()
        return self.estimator_.summary() if self._is_ours else ""

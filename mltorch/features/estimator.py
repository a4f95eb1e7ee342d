"""What every mltorch estimator does with X."""

from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from mltorch.features.docstrings import complete_docstring
from mltorch.features.schema import Features, Schema
from mltorch.features.text import PRESENCE, Detail
from mltorch.runtime.devices import read_device


class TableClassifier(ClassifierMixin, BaseEstimator):
    """Learns the columns of X in `fit`, and encodes later input in the same way."""

    # The defaults of a subclass whose constructor does not take these.
    categorical_features: Any = "auto"
    device: str = "auto"
    n_jobs: int | None = -1
    encoder: Any = None
    encoder_prefix: str | None = None

    schema_: Schema
    classes_: np.ndarray

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__doc__ = complete_docstring(cls)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

    @property
    def n_features_in_(self) -> int:
        return self.schema_.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.schema_.names is None:
            raise AttributeError("feature_names_in_ is only there after fitting on named columns.")
        return np.array(self.schema_.names, dtype=object)

    def _forget(self) -> None:
        """Drop the last fit, so that one that fails leaves an unfitted estimator and not a mixture."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("__")]:
            delattr(self, name)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _check_loaded(self) -> None:
        """Raise ValueError unless state read from a file is consistent, beyond what each part checks itself."""
        if not isinstance(self.schema_, Schema) or not isinstance(self.classes_, np.ndarray):
            raise ValueError("its estimator is incomplete")

    def _text_detail(self) -> Detail:
        """Which terms of a text it takes."""
        return PRESENCE

    def _named_device(self) -> torch.device | None:
        return read_device(self.device)

    def _encode(self, X: Any) -> Features:
        self._check_fitted()
        return self.schema_.encode(X, type(self).__name__, self._named_device())

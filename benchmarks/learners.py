"""The strong learners that the default method is compared with, as multi-label estimators."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from benchmarks.harness import CORES, for_sklearn
from mltorch import RidgeForestBlend
from mltorch.features.onehot import OneHot
from mltorch.features.schema import Schema
from mltorch.metrics.scorers import scores_of
from mltorch.runtime.threads import map_threads, spans


class _Peer(ClassifierMixin, BaseEstimator):
    """Gets nominal features one-hot encoded, and predicts a label from a score of 0.45, as the blend does."""

    def fit(self, X: Any, Y: np.ndarray) -> "_Peer":
        self.schema_, features = Schema.learn(X, "auto")
        self.last_ = (None,)
        self.encoder_ = OneHot.choose(self.schema_, features.matrix, allow_sparse=True)
        self._fit(self.encoder_.transform(features.matrix), Y)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        if getattr(self, "last_", (None,))[0] is not X:  # a study asks for predictions and then for scores
            self.last_ = X, self._scores(self.encoder_.transform(self.schema_.encode(X, "peer").matrix))
        return self.last_[1]

    def predict(self, X: Any) -> np.ndarray:
        return (self.predict_proba(X) >= RidgeForestBlend().threshold).astype(int)


class _PerLabel(_Peer):
    """One label to a thread, which is faster than all threads on each label."""

    def _fit_labels(self, fit: Any, Y: np.ndarray) -> None:
        self.models_ = map_threads(
            lambda y: fit(y) if y.min() < y.max() else float(y[0]), np.ascontiguousarray(Y.T), CORES
        )

    def _ask_labels(self, ask: Any, n_rows: int) -> np.ndarray:
        return np.column_stack(
            [np.full(n_rows, model) if isinstance(model, float) else ask(model) for model in self.models_]
        )


class LightGBM(_PerLabel):
    """100 rounds and 63 bins. Each thread bins the features once, for all its labels."""

    def _fit(self, X: Any, Y: np.ndarray) -> None:
        import threading

        import lightgbm

        settings = {"objective": "binary", "max_bin": 63, "num_threads": 1, "verbose": -1, "seed": 0}
        local = threading.local()

        def fit(y: np.ndarray) -> Any:
            if not hasattr(local, "data"):
                local.data = lightgbm.Dataset(self._matrix(X), y, params=settings, free_raw_data=False).construct()
            return lightgbm.train(settings, local.data.set_label(y), 100)

        self._fit_labels(fit, Y)

    def _matrix(self, X: Any) -> Any:
        return sp.csr_matrix(for_sklearn(X)) if sp.issparse(X) else for_sklearn(X)

    def _scores(self, X: Any) -> np.ndarray:
        X = self._matrix(X)
        return self._ask_labels(lambda model: model.predict(X), X.shape[0])


class XGBoost(_PerLabel):
    """100 rounds and 63 bins, otherwise its defaults."""

    def _fit(self, X: Any, Y: np.ndarray) -> None:
        from xgboost import XGBClassifier

        X = for_sklearn(X)
        self._fit_labels(lambda y: XGBClassifier(n_estimators=100, max_bin=63, n_jobs=1, random_state=0).fit(X, y), Y)

    def _scores(self, X: Any) -> np.ndarray:
        return self._ask_labels(lambda model: model.predict_proba(for_sklearn(X))[:, 1], X.shape[0])


class RbfSvm(_PerLabel):
    """`SVC` with its default C and width, on range-scaled features. The labels share one kernel matrix."""

    def _fit(self, X: Any, Y: np.ndarray) -> None:
        from sklearn import config_context

        X = X.toarray() if sp.issparse(X) else X
        self.low_, self.range_ = X.min(axis=0), np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
        self.points_ = (X - self.low_) / self.range_
        self.gamma_ = 1 / (self.points_.shape[1] * self.points_.var())
        kernel = rbf_kernel(self.points_, gamma=self.gamma_)

        def fit(y: np.ndarray) -> SVC:
            with config_context(assume_finite=True):
                return SVC(kernel="precomputed", cache_size=1000).fit(kernel, y)

        self._fit_labels(fit, Y)

    def _scores(self, X: Any) -> np.ndarray:
        X = X.toarray() if sp.issparse(X) else X
        kernel = rbf_kernel((X - self.low_) / self.range_, self.points_, gamma=self.gamma_)
        return self._ask_labels(
            lambda model: expit(kernel[:, model.support_] @ model.dual_coef_[0] + model.intercept_), len(X)
        )


class ExtraTrees(_Peer):
    """300 multi-output trees on √features. With many labels a tree takes hundreds of megabytes, so the forest is
    grown when it is asked, a few trees at a time."""

    def _fit(self, X: Any, Y: np.ndarray) -> None:
        self.data_ = for_sklearn(X, "csc"), Y

    def _scores(self, X: Any) -> np.ndarray:
        total = np.zeros((X.shape[0], self.data_[1].shape[1]))
        for trees in spans(300, 4 if self.data_[1].size > 10**6 else 300):
            size = trees.stop - trees.start
            forest = ExtraTreesClassifier(size, max_features="sqrt", n_jobs=CORES, random_state=trees.start).fit(
                *self.data_
            )
            total += size * scores_of(forest, for_sklearn(X))
        return total / 300


PEERS = {"LightGBM": LightGBM(), "XGBoost": XGBoost(), "ExtraTrees": ExtraTrees(), "RBF SVM": RbfSvm()}

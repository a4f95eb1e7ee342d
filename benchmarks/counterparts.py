"""The methods that are not made of subproblems, each beside its nearest counterpart in scikit-learn."""

from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.neural_network import MLPClassifier

from benchmarks.harness import CORES, NOTICEABLE, Rows, best_time, first_fold, for_sklearn
from benchmarks.learners import LightGBM
from benchmarks.trees import entropy_tree
from mltorch import PrunedSets
from mltorch.methods.specs import make_method

DATASETS = ("yeast", "enron", "mediamill")
_MOST_ROWS = 4000  # on more, some of the peers take many minutes
_TUNED = "br:tune=per_label,tune_for=macro_f1"


class SearchAndRegressions:
    """IBLR from scikit-learn's parts."""

    def fit(self, X: Any, Y: np.ndarray) -> None:
        self.Y, self.index = Y, NearestNeighbors(n_neighbors=10, algorithm="brute", n_jobs=CORES).fit(X)
        self.models = OneVsRestClassifier(LogisticRegression(alpha=10, solver="newton-cholesky")).fit(
            self._counts(None), Y
        )

    def predict(self, X: Any) -> np.ndarray:
        return self.models.predict(self._counts(X))

    def _counts(self, X: Any) -> np.ndarray:
        return self.index.kneighbors_graph(X) @ self.Y


PAIRS: dict[str, Callable[[], Any]] = {
    "mlc45": entropy_tree,
    "ps": lambda: PrunedSets(entropy_tree()),
    "iblr": SearchAndRegressions,
    "forest": lambda: ExtraTreesRegressor(200, max_features="sqrt", n_jobs=CORES, random_state=0),
    "ridge:kernel=rbf,gamma=1,alpha=1,calibrate=false": lambda: KernelRidge(kernel="rbf"),
    "brknn": lambda: KNeighborsClassifier(10, algorithm="brute", n_jobs=CORES),
    "bpmll:hidden=64,epochs=20": lambda: MLPClassifier(64, "tanh", batch_size=128, max_iter=20, n_iter_no_change=20),
    "mlp": lambda: MLPClassifier((256, 256), batch_size=256, learning_rate_init=3e-3, early_stopping=True),
    "boosting": LightGBM,
    _TUNED: lambda: MultiOutputClassifier(TunedThresholdClassifierCV(entropy_tree(), scoring="f1"), n_jobs=CORES),
}
_NAMES = {
    "ps": "The same on DecisionTreeClassifier",
    "iblr": "NearestNeighbors and LogisticRegression",
    _TUNED: "TunedThresholdClassifierCV",
}


def case(spec: str, name: str, device: str) -> Rows:
    split = first_fold(name)
    X, Y = split.X[:_MOST_ROWS], split.Y[:_MOST_ROWS]
    if spec == _TUNED:  # the peer needs both classes in every fold, and takes seconds a label
        Y = Y[:, Y.sum(axis=0).argsort()[-6:]]
    model, peer = make_method(spec).set_params(device=device, categorical_features=split.nominal), PAIRS[spec]()
    model.fit(X[:100], Y[:100]).predict(X[:1])
    train, test = for_sklearn(X), for_sklearn(split.X_test)
    ours = best_time(lambda: model.fit(X, Y).predict(split.X_test))[0]
    with parallel_config("threading"):
        theirs = best_time(lambda: (peer.fit(train, Y), peer.predict(test)))[0]
    yield {
        "Method": f"`{spec}`",
        "Peer": _NAMES.get(spec, type(peer).__name__),
        "dataset": split.name,
        "ratios": theirs / ours if max(ours, theirs) >= NOTICEABLE else np.nan,
    }

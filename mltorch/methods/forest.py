"""A random forest of multi-label trees."""

from collections.abc import Iterator
from math import ceil, sqrt
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.core.held_out_classifier import HeldOutClassifier
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.features.containers import Matrix
from mltorch.features.geometry import Geometry
from mltorch.features.scaling import Filler
from mltorch.features.schema import Features
from mltorch.runtime.checks import check_choice, check_integer, check_number, make_rng
from mltorch.runtime.devices import CPU, chunks
from mltorch.trees.randomized.builder import Bag, fit_forest


class MultiLabelForest(HeldOutClassifier):
    """A forest of predictive clustering trees (RF-PCT), extremely randomised: each tree predicts all labels.

    A label's score is its mean frequency in the leaves, and it is relevant from 0.5. Each tree draws the unknown
    labels anew from their priors, and the scores are stretched to undo that.

    Parameters
    ----------
    n_estimators : int, default=200
        Trees in the forest.
    max_features : "sqrt", int or float, default="sqrt"
        The features drawn at each node: the root of their number, a count or a share.
    min_samples_split : int, default=None
        The fewest rows of a node that is split. The default is 2, or a 4000th of the rows if that is more,
        which bounds the size of the model.
    max_samples : float, default=1
        The share of the rows that each tree learns from, drawn without replacement.
    scaling : {"range", "rank"}, default="range"
        Thresholds are drawn evenly from a feature's range, with categories one-hot and an unknown value as the mean or
        mode. Or they are drawn from its ranks, which suits skewed columns, with many categories encoded compactly.
        Either way, rows of term counts or weights are scaled to unit length.

    References
    ----------
    Kocev, Vens, Struyf and Džeroski (2007). Ensembles of multi-objective decision trees. ECML.

    Geurts, Ernst and Wehenkel (2006). Extremely randomized trees. Machine Learning 63.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> MultiLabelForest(random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        n_estimators: int = 200,
        *,
        max_features: str | float = "sqrt",
        min_samples_split: int | None = None,
        max_samples: float = 1.0,
        scaling: str = "range",
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_split = min_samples_split
        self.max_samples = max_samples
        self.scaling = scaling
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _fit_and_judge(self, training: Training) -> np.ndarray:
        rng, share = make_rng(self.random_state), check_number("max_samples", self.max_samples, 0, 1, above=True)
        seeds = rng.integers(2**63, size=check_integer("n_estimators", self.n_estimators, 1))
        least = max(2, int(share * self.n_rows_) // 4000) if self.min_samples_split is None else self.min_samples_split
        least = check_integer("min_samples_split", least, 2)
        check_choice("scaling", self.scaling, ("range", "rank"))
        self.encoder_: Filler | Geometry
        if self.scaling == "rank" or training.term_weights is not None:
            self.encoder_, X = training.geometry("rank")
        else:
            self.encoder_ = Filler.learn(training.schema, training.features)
            X = self.encoder_.transform(training.features)
        labels, priors = training.labels, training.priors()
        self.stretch_ = None if labels.unknown is None else np.stack([priors, self.n_rows_ / labels.n_known.clip(1)])
        judged, groups = training.hold_out or (training.all_rows[:0], training.all_rows)
        left_out: list[np.ndarray] = []
        weights = training.row_weights

        def bags() -> Iterator[Bag]:
            known, unknown = _compact(labels.by_row), labels.unknown
            for seed in seeds:
                draws = rng.random(self.n_rows_)[groups] if share < 1 or training.weights is not None else 0 * groups
                is_in = draws < share * weights.clip(max=1)  # a leaf of one light row would count in full
                is_in |= not is_in.any()
                left_out.append((draws[judged] >= share) & ~is_in[judged])
                yield Bag(
                    np.flatnonzero(is_in),
                    known if unknown is None else labels.by_row + _drawn(unknown, priors, rng),
                    seed,
                )

        drawn = self._count_drawn(X.shape[1])
        self.predictor_ = fit_forest(X, bags(), weights.clip(1), self.n_labels_, drawn, least, training.threads)
        return self._out_of_bag(X[judged], torch.from_numpy(np.array(left_out)), priors, training)

    def _out_of_bag(self, X: Matrix, left_out: torch.Tensor, priors: np.ndarray, training: Training) -> np.ndarray:
        def score(rows: slice) -> np.ndarray:
            inputs = self.predictor_.inputs(Features(X[rows], has_unknown=False), CPU, 1)
            return self._stretched(self.predictor_.mean_of_some(inputs, left_out[:, rows])).numpy()

        parts = training.workers._replace(device=CPU).map(score, chunks(X.shape[0], 4 * self._bytes_per_row(), CPU))
        scores = np.concatenate([np.empty((0, self.n_labels_)), *parts])
        return np.where(np.isnan(scores), priors, scores)

    def _stretched(self, means: torch.Tensor) -> torch.Tensor:
        if self.stretch_ is None:
            return means
        priors, factors = self.on(means.device, "stretch_")
        return priors.addcmul(means - priors, factors).clamp_(0, 1)

    def _count_drawn(self, n_features: int) -> int:
        if self.max_features == "sqrt":
            return ceil(sqrt(n_features))
        if isinstance(self.max_features, float):
            return ceil(n_features * check_number("max_features", self.max_features, 0, 1, above=True))
        return check_integer("max_features, unless it is 'sqrt' or a share,", self.max_features, 1)

    def _bytes_per_row(self) -> int:
        return super()._bytes_per_row() + 8 * self.predictor_.width + 4 * self.predictor_.trees_per_model

    def _steps_per_row(self) -> int:
        return 8 * self.predictor_.steps_per_row  # these trees outgrow the cache, and each answers with a whole row

    def _steps_to_fit(self, training: Training) -> float:
        return 1

    def _scores(self, queries: Queries) -> torch.Tensor:
        trees, features = self.predictor_, Features(self.encoder_.transform(queries.features), has_unknown=False)
        inputs = trees.inputs(features, queries.device, queries.threads)
        return self._stretched(trees.mean_of_all(inputs))


def _compact(labels: sp.csr_array) -> sp.csr_array:
    """With the index types that the kernel takes, so that no tree needs a copy."""
    labels = labels.copy()
    labels.indices, labels.indptr = labels.indices.astype(np.int32), labels.indptr.astype(np.int64)
    return labels


def _drawn(unknown: sp.csc_array, priors: np.ndarray, rng: np.random.Generator) -> sp.csr_array:
    columns = np.repeat(np.arange(len(priors)), np.diff(unknown.indptr))
    is_on = rng.random(len(columns)) < priors[columns]
    return sp.csr_array((is_on[is_on], (unknown.indices[is_on], columns[is_on])), shape=unknown.shape)

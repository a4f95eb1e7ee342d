"""A linear model for each label, all fitted together."""

from math import ceil
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.special import expit

from mltorch.core.explanations import MARGIN
from mltorch.core.held_out_classifier import HeldOutClassifier
from mltorch.core.queries import Cost, Queries
from mltorch.core.training import Training
from mltorch.features.containers import add_to_columns
from mltorch.features.geometry import Geometry
from mltorch.features.scaling import Filler
from mltorch.features.schema import Features
from mltorch.features.text import EVERYTHING, Detail
from mltorch.linear.dual_descent import LOSSES, Rows, Task, margins, solve
from mltorch.methods.calibration import FEWEST_JUDGED, apply_calibration, calibrated, calibration_for, check_calibration
from mltorch.metrics.evaluator import Evaluator
from mltorch.runtime.algebra import precision, product
from mltorch.runtime.checks import check_choice, check_integer, check_number, make_rng
from mltorch.runtime.devices import CPU, PRODUCTS_PER_STEP, to_device
from mltorch.runtime.lanes import LANES, lane_rows
from mltorch.runtime.sparse_rows import SparseRows
from mltorch.runtime.threads import map_threads

MOST_WEIGHTS = 1 << 28
_ROUGH = 0.05  # the tolerance of the fits that only give held-out scores
_SHARPNESS = {"squared_hinge": 2.5, "logistic": 1.0}  # from a margin to rough log-odds
_FIRST_C = {"squared_hinge": 0.5, "logistic": 5.0}  # for rows of length 1
_C_STEP, _MOST_C_STEPS = 3.0, 5


class MultiLabelLinear(HeldOutClassifier):
    """Logistic regression or a linear SVM for each label, on sparse or dense features.

    It has LIBLINEAR's objective, in which the intercept is penalised too, and solves for sixteen labels in each pass
    over the rows. A label is relevant from a probability of 0.5. Features times labels may be up to 268 million.

    Parameters
    ----------
    C : float, default=None
        The inverse of the L2 penalty. By default it is the one whose held-out scores have the best micro PR AUC.
    loss : {"squared_hinge", "logistic"}, default="squared_hinge"
        The squared hinge is the quicker, since most rows soon drop out of its passes.
    calibrate : bool, default=True
        Whether probabilities are learned from held-out margins. Otherwise, or with under 100 rows, they are the
        sigmoid of the margin, or of 2.5 times it for the squared hinge.
    scaling : {"mixed", None}, default="mixed"
        Numbers are scaled robustly, as for `MultiLabelKernelRidge`. None takes them as they are.
    tol : float, default=0.01
        A label is solved when its duality gap is this share of its objective.
    max_passes : int, default=200
        The most passes over the rows.

    Attributes
    ----------
    C_ : float
    coef_ : ndarray of shape (labels, encoded features)
    intercept_ : ndarray of shape (labels,)

    References
    ----------
    Hsieh, Chang, Lin, Keerthi and Sundararajan (2008). A dual coordinate descent method for large-scale linear SVM.
    ICML.

    Yu, Huang and Lin (2011). Dual coordinate descent methods for logistic regression and maximum entropy models.
    Machine Learning 85.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> MultiLabelLinear(random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        C: float | None = None,
        *,
        loss: str = "squared_hinge",
        calibrate: bool = True,
        scaling: str | None = "mixed",
        tol: float = 0.01,
        max_passes: int = 200,
        encoder: Any = None,
        encoder_prefix: str | None = None,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.C = C
        self.loss = loss
        self.calibrate = calibrate
        self.scaling = scaling
        self.tol = tol
        self.max_passes = max_passes
        self.encoder = encoder
        self.encoder_prefix = encoder_prefix
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    @property
    def coef_(self) -> np.ndarray:
        return self.weights_.T

    def _text_detail(self) -> Detail:
        return EVERYTHING

    def _steps_to_fit(self, training: Training) -> float:
        return 1

    def _fit_and_judge(self, training: Training) -> np.ndarray:
        check_choice("loss", self.loss, LOSSES)
        check_choice("calibrate", self.calibrate, (True, False))
        check_choice("scaling", self.scaling, ("mixed", None))
        tolerance, rng = check_number("tol", self.tol, 0, above=True), make_rng(self.random_state)
        self.encoder_: Geometry | Filler
        if self.scaling:
            self.encoder_, X = training.geometry(self.scaling)
        else:
            self.encoder_ = Filler.learn(training.schema, training.features)
            X = self.encoder_.transform(training.features)
        if X.shape[1] * self.n_labels_ > MOST_WEIGHTS:
            raise ValueError(
                f"{X.shape[1]:,} features times {self.n_labels_:,} labels are more than the {MOST_WEIGHTS:,} weights "
                "that MultiLabelLinear can hold. Use LabelTree."
            )
        fits = _Fits(X, training, self.loss, check_integer("max_passes", self.max_passes, 1), int(rng.integers(2**62)))
        judges = training.hold_out is not None or ((self.calibrate or self.C is None) and self.n_rows_ >= FEWEST_JUDGED)
        folds = training.get_validation_set(rng).make_bagging_folds(4) if judges else [training.all_rows[:0]]
        self.C_ = fits.best_C(folds[:2]) if self.C is None else check_number("C", self.C, 0, above=True)
        self.sharpness_, judged = _SHARPNESS[self.loss], np.concatenate(folds)
        self.weights_, self.intercept_ = fits.weights(self.C_, tolerance, precision(self.n_rows_, X.shape[1], CPU))
        scores = expit((self.sharpness_ * fits.held_out(self.C_, folds, fits.groups).astype(np.float64)).clip(-30, 30))
        self.calibration_ = calibration_for(training, judged, scores) if self.calibrate else None
        return apply_calibration(scores, self.calibration_)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_calibration(self.calibration_, self.n_labels_)

    def _linear_part(self) -> "MultiLabelLinear":
        return self

    def _contributes_to(self) -> str:
        return MARGIN

    def _terms(
        self, features: Features, typical: Features, chances: np.ndarray, rows: np.ndarray, labels: np.ndarray
    ) -> sp.coo_array:
        """What each feature adds to the margin of each label in its row, beyond what its `typical` values would."""
        sources = (self.encoder_ if isinstance(self.encoder_, Geometry) else self.encoder_.encoder).sources
        points, usual = self.encoder_.transform(features), sp.coo_array(self.encoder_.transform(typical))
        centre = np.bincount(usual.col, usual.data * chances[usual.row, sources[usual.col]], len(sources))
        if isinstance(self.encoder_, Geometry) and self.encoder_.normalized is not None:
            centre[np.isin(sources, self.encoder_.normalized)] = 0  # a term is compared with its absence
        own = add_to_columns(sp.csr_array(points, dtype=np.float64), -centre)[rows].tocoo()
        amounts = own.data * self.weights_[own.col, labels[own.row]]
        return sp.coo_array((amounts, (own.row, sources[own.col])), shape=(len(rows), features.matrix.shape[1]))

    def _bytes_per_row(self) -> int:
        return 2 * super()._bytes_per_row()

    def _cost(self, features: Features) -> Cost:
        cost, cells = super()._cost(features), features.cells_per_row
        steps = cells * (4 + 10 * self.n_labels_ // PRODUCTS_PER_STEP) + 10 * self.n_labels_
        return cost._replace(bytes=cost.bytes + 32 * cells, steps=steps)

    def _scores(self, queries: Queries) -> torch.Tensor:
        device, X = queries.device, self.encoder_.transform(queries.features).astype(self.weights_.dtype, copy=False)
        weights = self.on(device, "weights_")
        sums = product(to_device(X, device), weights) if isinstance(X, np.ndarray) else SparseRows(X).times(weights)
        scores = (sums + self.on(device, "intercept_")).mul_(self.sharpness_).clamp_(-30, 30).sigmoid_()
        return scores if self.calibration_ is None else calibrated(scores, self.on(device, "calibration_"))


class _Fits:
    """Fits of groups of labels on parts of the training rows. Labels that are about equally common share a pass."""

    def __init__(self, X: Any, training: Training, loss: str, most_passes: int, seed: int) -> None:
        self.data, self.width = Rows.of(X), X.shape[1]
        self.training, self.loss, self.most_passes, self.seed = training, loss, most_passes, seed
        labels = training.labels
        self.groups = np.array_split(np.argsort(-labels.counts, kind="stable"), ceil(labels.n_labels / LANES))

    def _fit(self, labels: np.ndarray, left_out: np.ndarray, C: float, tolerance: float) -> np.ndarray:
        training, rows = self.training, np.delete(self.training.all_rows, left_out)
        signs = 2 * training.labels.matrix[:, labels].toarray().astype(np.float32) - 1
        if training.labels.unknown is not None:
            signs[training.labels.unknown[:, labels].toarray()] = 0
        costs = lane_rows(len(rows))
        costs[:, : len(labels)] = signs[rows] * (C if training.weights is None else C * training.weights[rows, None])
        task = Task.start(rows, costs, lane_rows(self.width + 1), self.loss)
        solve(self.data, task, tolerance, self.most_passes, self.seed)
        return task.weights

    def weights(self, C: float, tolerance: float, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        out = np.empty((self.width + 1, self.training.labels.n_labels), dtype)

        def fit(labels: np.ndarray) -> None:
            out[:, labels] = self._fit(labels, labels[:0], C, tolerance)[:, : len(labels)]

        map_threads(fit, self.groups, self.training.threads)
        return out[:-1], out[-1].astype(np.float64)

    def held_out(self, C: float, folds: list[np.ndarray], groups: list[np.ndarray]) -> np.ndarray:
        """The margins of the folds' rows, by all labels. Those of other groups are 0."""
        parts = [np.zeros((len(fold), self.training.labels.n_labels), np.float32) for fold in folds]

        def fit(job: tuple[np.ndarray, int]) -> None:
            labels, at = job
            weights = self._fit(labels, folds[at], C, _ROUGH)
            parts[at][:, labels] = margins(self.data, weights, folds[at])[:, : len(labels)]

        jobs = [(labels, at) for labels in groups for at, fold in enumerate(folds) if len(fold)]
        map_threads(fit, jobs, self.training.threads)
        return np.concatenate(parts)

    def best_C(self, folds: list[np.ndarray]) -> float:
        """From a start that suits the rows' length, step by step while the commonest labels gain."""
        first, labels = _FIRST_C[self.loss] / max(float(self.data.norms.mean()) - 1, 0.1), self.groups[0]
        judged = np.concatenate(folds)
        if len(judged) < FEWEST_JUDGED / 2:
            return 4 * first
        truth = np.where(self.training.cell_weights(judged) > 0, self.training.labels.by_row[judged].toarray(), np.nan)
        merits = dict[int, float]()

        def merit(step: int) -> float:
            if step not in merits:
                found = self.held_out(first * _C_STEP**step, folds, [labels])
                merits[step] = float(Evaluator(truth[:, labels], None, found[:, labels]).value("micro_pr_auc"))
            return merits[step]

        best, direction = 0, 1 if merit(1) > merit(0) else -1
        while abs(best) < _MOST_C_STEPS and merit(best + direction) > merit(best) + 5e-4:
            best += direction
        return first * _C_STEP**best

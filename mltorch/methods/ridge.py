"""Kernel ridge regression on all labels at once."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mltorch.core.held_out_classifier import HeldOutClassifier
from mltorch.core.queries import Queries
from mltorch.core.training import BY_RANK, Training
from mltorch.features.containers import Matrix
from mltorch.features.geometry import Geometry, reweigh
from mltorch.features.scaling import Scaler
from mltorch.features.text import WORDS, Detail
from mltorch.linear.kernel_ridge import (
    Kernel,
    Problem,
    Solution,
    best_settings,
    similarities,
    solve_exactly,
    solve_low_rank,
)
from mltorch.methods.calibration import (
    FEWEST_JUDGED,
    apply_calibration,
    calibrated,
    calibration_for,
    check_calibration,
    squash,
)
from mltorch.model_selection.validation import ValidationSet
from mltorch.neighbours.points import Points
from mltorch.runtime.algebra import precision, product
from mltorch.runtime.checks import check_choice, check_integer, check_number, make_rng
from mltorch.runtime.devices import PRODUCTS_PER_STEP
from mltorch.runtime.workers import Workers

MAX_EXACT_ROWS = 7000  # whose kernel matrix takes 200 MB
DEFAULT_COMPONENTS = 3000
_GAMMAS = {"exponential": (0.3, 1.0, 3.0), "rbf": (0.25, 0.5, 1.0, 2.0, 4.0)}
_AUTO = (("exponential", 0.3), ("exponential", 1.0), ("rbf", 0.5), ("rbf", 2.0))
_ALPHAS = np.logspace(-3, 1, 9)
_MOST_SAMPLED = 1200  # rows to choose the settings on
_MOST_JUDGED, _JUDGED_CELLS = 1500, 1 << 20  # rows, and rows × labels, to calibrate on


class MultiLabelKernelRidge(HeldOutClassifier):
    """Kernel ridge regression of all labels in one solve.

    What is not given is chosen by closed-form leave-one-out error on a sample of 400 to 1,200 rows. A label is
    relevant from a score of 0.5.

    Parameters
    ----------
    kernel : {"auto", "exponential", "rbf"}, default="auto"
        exp(−γ d) or exp(−γ d²), where d is the distance over its root mean square among the training rows.
    gamma, alpha : float, default=None
        The kernel's γ, and the penalty.
    n_components : int, default=None
        With fewer than the training rows, the Nyström form on that many random rows. By default the solve is exact
        up to 7,000 rows, and has 3,000 components beyond.
    scaling : {"mixed", "rank", "robust", "range"}, default="mixed"
        A number counts by its rank, by its value within fences against outliers, or half by each. These three clip new
        values, encode many categories compactly and leave embeddings and TF-IDF as they are. "range" is MLkNN's
        distance.
    relevance : float, default=0.5
        A feature's squared weight is its relevance to the labels, to this power; 0 weighs all alike. Not for "range".
    use_words : bool, default=True
        False leaves out the words and n-grams of texts, and keeps their embeddings and the other columns. Not for
        "range".
    calibrate : bool, default=True
        Whether scores are probabilities, learned from the values of 100 to 1,500 rows when left out with their
        copies. Otherwise, or with too few such rows, they are the regression's values, bent below 0.02 and
        above 0.98 to stay within (0, 1). Either way each label's rows keep their order.

    Attributes
    ----------
    kernel_, gamma_, alpha_
        As given or chosen.

    References
    ----------
    Saunders, Gammerman and Vovk (1998). Ridge regression learning algorithm in dual variables. ICML.

    Williams and Seeger (2001). Using the Nyström method to speed up kernel machines. NIPS.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> MultiLabelKernelRidge().fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        *,
        kernel: str = "auto",
        gamma: float | None = None,
        alpha: float | None = None,
        n_components: int | None = None,
        scaling: str = "mixed",
        relevance: float = 0.5,
        use_words: bool = True,
        calibrate: bool = True,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.alpha = alpha
        self.n_components = n_components
        self.scaling = scaling
        self.relevance = relevance
        self.use_words = use_words
        self.calibrate = calibrate
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _count_centres(self) -> int:
        n = self.n_rows_
        default = n if n <= MAX_EXACT_ROWS else DEFAULT_COMPONENTS
        return min(n, default if self.n_components is None else check_integer("n_components", self.n_components, 1))

    def _text_detail(self) -> Detail:
        return WORDS

    def _steps_to_fit(self, training: Training) -> float:
        size = self._count_centres()
        return self.n_rows_ * size * (size + training.features.cells_per_row + self.n_labels_) / PRODUCTS_PER_STEP

    def _fit_and_judge(self, training: Training) -> np.ndarray:
        n, rng = self.n_rows_, make_rng(self.random_state)
        check_choice("calibrate", self.calibrate, (True, False))
        check_choice("scaling", self.scaling, (*BY_RANK, "range"))
        strength = check_number("relevance", self.relevance, 0, 4) * (self.scaling != "range")
        self.scaler_: Geometry | Scaler
        if self.scaling == "range":
            self.scaler_ = Scaler.learn(training.schema, training.features)
            plain = self.scaler_.transform(training.features)
        else:
            self.scaler_, plain = training.geometry(self.scaling, self.use_words)
        if training.hold_out is None and self.calibrate and n >= FEWEST_JUDGED:
            count = int(np.clip(_JUDGED_CELLS // self.n_labels_, 2 * FEWEST_JUDGED, _MOST_JUDGED))
            count = min(count, n - self._count_centres() or n)  # a centre is not like a new row
            training = replace(training, hold_out=training.get_validation_set(rng, count))
        hold_out, weights = training.hold_out or ValidationSet(training.all_rows[:0], training.all_rows), None
        if strength and isinstance(self.scaler_, Geometry):
            self.scaler_ = self.scaler_.weighted(weights := training.feature_weights(self.scaler_, plain, strength))
        points, self.intercept_ = self._points(plain, weights, training), training.priors()
        self.unit_ = _mean_squared_distance(points)
        self._choose_settings(points, training, rng)
        centres = self._choose_centres(hold_out, rng)
        # Among many features some fit any labels by chance, and weighing them up would give a row's labels away.
        is_flattered = (
            weights is not None
            and training.learns_from_held_out
            and 20 * plain.shape[1] > training.splitter.independent_row_count
        )
        self.centres_, self.weights_, values = self._solve(
            points, centres, hold_out.rows[: n * (not is_flattered)], training
        )
        if is_flattered and isinstance(self.scaler_, Geometry):
            parts = []
            for fold in hold_out.make_folds(3):
                own = self._points(
                    plain, training.feature_weights(self.scaler_, plain, strength, without=fold), training
                )
                parts.append(self._solve(own, centres, fold, training).held_out)
            values = np.concatenate(parts)
        scores = squash(torch.from_numpy(values + self.intercept_)).numpy()
        self.calibration_ = calibration_for(training, hold_out.rows, scores) if self.calibrate else None
        return apply_calibration(scores, self.calibration_)

    def _points(self, plain: Matrix, weights: np.ndarray | None, training: Training) -> Points:
        points = Points(reweigh(plain, weights))
        return points.as_type(precision(self.n_rows_, points.cells_per_point, training.device))

    def _choose_settings(self, points: Points, training: Training, rng: np.random.Generator) -> None:
        """Use one row of each unit if there are enough units. Otherwise sample rows, and leave out a unit at a time."""
        kernels, alphas = self._choices()
        kernel, self.alpha_ = kernels[0], float(alphas[0])
        if len(kernels) * len(alphas) > 1:
            size, units = int(np.clip(self.n_rows_ // 4, 400, _MOST_SAMPLED)), training.splitter.units
            candidates = np.unique(units, return_index=True)[1]
            if 2 * len(candidates) < min(size, self.n_rows_):
                candidates = np.flatnonzero(training.splitter.is_scored)
            sample = np.sort(rng.permutation(candidates)[:size])
            arguments = Points(points.matrix[sample]), training.residuals(sample), units[sample]
            kernel, self.alpha_ = best_settings(*arguments, kernels, alphas, training.workers)
        self.kernel_, self.gamma_ = kernel[:2]

    def _choose_centres(self, hold_out: ValidationSet, rng: np.random.Generator) -> np.ndarray | None:
        """Of the low-rank form. As far as may be they are no held-out rows, which should be like new ones."""
        if (size := self._count_centres()) == self.n_rows_:
            return None
        shuffled = rng.permutation(self.n_rows_)
        return np.sort(shuffled[np.isin(shuffled, hold_out.rows).argsort(kind="stable")[:size]])

    def _solve(self, points: Points, centres: np.ndarray | None, judged: np.ndarray, training: Training) -> Solution:
        kernel = Kernel(self.kernel_, self.gamma_, _mean_squared_distance(points))
        groups = training.hold_out.units[judged] if training.hold_out else judged

        def solve(points: Points) -> Solution:
            problem = Problem(points, training.residuals, training.row_weights, judged, groups)
            if centres is None:
                return solve_exactly(problem, kernel, self.alpha_, training.workers)
            return solve_low_rank(problem, centres, kernel, self.alpha_, training.workers)

        try:
            return solve(points)
        except torch.linalg.LinAlgError:  # the penalty is below float32's rounding
            return solve(points.as_type(np.float64))

    def _choices(self) -> tuple[list[Kernel], np.ndarray]:
        check_choice("kernel", self.kernel, ("auto", *_GAMMAS))
        shapes = _AUTO if self.kernel == "auto" else [(self.kernel, gamma) for gamma in _GAMMAS[self.kernel]]
        if self.gamma is not None:
            shapes = list(dict.fromkeys((name, check_number("gamma", self.gamma, 0, above=True)) for name, _ in shapes))
        alphas = _ALPHAS if self.alpha is None else np.array([check_number("alpha", self.alpha, 1e-6)])
        return [Kernel(*shape, self.unit_) for shape in shapes], alphas

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_calibration(self.calibration_, self.n_labels_)

    def _bytes_per_row(self) -> int:
        return 2 * super()._bytes_per_row() + 24 * self.centres_.cells_per_point

    def _steps_per_row(self) -> int:
        return len(self.centres_) * (40 + self.centres_.cells_per_point + self.n_labels_) // PRODUCTS_PER_STEP + 1

    def _scores(self, queries: Queries) -> torch.Tensor:
        device, kernel = queries.device, Kernel(self.kernel_, self.gamma_, self.unit_)
        points = Points(self.scaler_.transform(queries.features)).as_type(self.weights_.dtype)
        parts = similarities(self.centres_, kernel, points, slice(0, len(points)), Workers(device, 1))
        values = torch.cat([product(similar, self.on(device, "weights_")) for _, similar in parts])
        scores = squash(values + self.on(device, "intercept_"))
        return scores if self.calibration_ is None else calibrated(scores, self.on(device, "calibration_"))


def _mean_squared_distance(points: Points) -> float:
    mean = points.matrix.mean(axis=0, dtype=np.float64)
    return max(
        2 * float(points.norms.mean(dtype=np.float64) - np.square(mean).sum()), 1e-6 * float(points.norms.mean()), 1e-12
    )

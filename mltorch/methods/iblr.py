"""IBLR-ML: instance-based learning as logistic regression on the neighbours' labels."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad, softplus

from mltorch.core.outputs import Prediction
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.methods.knn import NeighbourMethod
from mltorch.neighbours.search import nearest
from mltorch.runtime.algebra import product
from mltorch.runtime.checks import check_number
from mltorch.runtime.devices import chunk_bytes, to_device
from mltorch.runtime.threads import spans

MAX_LABELS = 2000  # the weights number labels × labels
_TOLERANCE = 1e-10  # a label is done when a Newton step would lower its loss by less than this share
_MOST_STEPS = 100
_LABELS_PER_THREAD = 32


class IBLR(NeighbourMethod):
    """A logistic regression for each label, on how many of the k neighbours have each of the labels.

    Unlike MLkNN it learns how one label among the neighbours speaks for or against another. A label's score is its
    probability, and it is relevant from 0.5. It takes up to 2,000 labels.

    Parameters
    ----------
    k : int, default=10
        Neighbours. A training row is not its own; equal distances go to the lower row index.
    C : float, default=0.1
        The inverse of the L2 penalty on the weights: 1 / `alpha` of scikit-learn's `LogisticRegression`. The paper
        has no penalty, which leaves a rare label without a finite solution.

    Attributes
    ----------
    weights_ : ndarray of shape (labels + 1, labels)
        Column j has the weight of each count for label j, and then its intercept.

    References
    ----------
    Cheng and Hüllermeier (2009). Combining instance-based learning and logistic regression for multilabel
    classification. Machine Learning 76.

    Examples
    --------
    >>> X, Y = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]], [[1, 0]] * 3 + [[0, 1]] * 3
    >>> IBLR(k=2).fit(X, Y).predict([[0.0], [1.0]]).tolist()
    [[1, 0], [0, 1]]
    """

    def __init__(
        self,
        k: int = 10,
        *,
        C: float = 0.1,
        scale: bool = True,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.k = k
        self.C = C
        self.scale = scale
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _fit(self, training: Training) -> None:
        penalty, device = 1 / check_number("C", self.C, 0, above=True), training.device
        if self.n_labels_ > MAX_LABELS:
            raise ValueError(f"IBLR takes up to {MAX_LABELS:,} labels, got {self.n_labels_:,}. Use MLkNN.")
        self._remember(training, own_row=True)
        neighbours = nearest(self.points_, self.points_, self.k_, device, training.threads)
        design = pad(self._count_labels(neighbours).double(), (0, 1), value=1)
        has = self._table_.mask(torch.arange(self.n_rows_, device=device))
        self.weights_ = np.zeros((self.n_labels_ + 1, self.n_labels_))
        varying = np.flatnonzero(np.isnan(self._constant_))

        def fit(some: slice) -> None:
            targets = has[:, to_device(varying[some], device)].T.double().contiguous()
            self.weights_[:, varying[some]] = fit_logistic(design, targets, penalty).T.cpu().numpy()

        at_once = _LABELS_PER_THREAD if training.workers.on_cpu else len(varying)
        training.workers.map(fit, spans(len(varying), min(at_once, chunk_bytes(device) // (8 * self.n_rows_))))

    def _predict(self, queries: Queries) -> Prediction:
        weights = self.on(queries.device, "weights_")
        logits = product(self._count_near(queries).double(), weights[:-1]).add_(weights[-1])
        return Prediction.from_scores(self._pin_constants(logits.sigmoid_()))


def fit_logistic(design: torch.Tensor, targets: torch.Tensor, penalty: float) -> torch.Tensor:
    """Newton's method for all rows of `targets` at once, each step halved until it lowers that target's loss.

    The last column of `design` is the intercept's, and has no penalty. Returns the weights: (targets, columns).
    """
    penalties = pad(design.new_full((design.shape[1] - 1,), penalty), (0, 1))
    solved = pad(targets.mean(1, keepdim=True).logit(), (design.shape[1] - 1, 0))
    active, squares = torch.arange(len(targets), device=design.device), design.square()

    def judge(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = product(weights, design.T)
        return (softplus(logits, threshold=40) - targets * logits).sum(1) + weights.square() @ penalties / 2, logits

    weights, (loss, logits) = solved.clone(), judge(solved)
    for _ in range(_MOST_STEPS):
        chances = logits.sigmoid_()
        gradient = product(chances - targets, design) + weights * penalties
        step = _newton_step(design, squares, chances.mul_(1 - chances), penalties, gradient, loss)
        gain = -(step * gradient).sum(1)
        while (worse := (trial := judge(weights + step))[0] > loss * (1 + 1e-13)).any():
            step[worse] /= 2
        solved[active] = weights = weights + step
        going = (gain > _TOLERANCE * loss).nonzero()[:, 0]
        active, targets, weights, loss, logits = (each[going] for each in (active, targets, weights, *trial))
        if not len(active):
            break
    return solved


def _newton_step(
    design: torch.Tensor,
    squares: torch.Tensor,
    curvature: torch.Tensor,
    penalties: torch.Tensor,
    gradient: torch.Tensor,
    loss: torch.Tensor,
) -> torch.Tensor:
    """By conjugate gradients, so that no Hessian is formed. It is rough at first, and more exact near the optimum."""
    sums = product(curvature, design)
    total = sums[:, -1:].clamp(min=1e-300)
    means = sums[:, :-1] / total
    variances = product(curvature, squares)[:, :-1] - means.square() * total + penalties[:-1]

    def precondition(residual: torch.Tensor) -> torch.Tensor:
        """The exact solve if the counts were uncorrelated."""
        slopes = (residual[:, :-1] - means * residual[:, -1:]) / variances
        return torch.cat([slopes, residual[:, -1:] / total - (means * slopes).sum(1, keepdim=True)], dim=1)

    step, residual = torch.zeros_like(gradient), -gradient
    direction = precondition(residual)
    size = (residual * direction).sum(1, keepdim=True)
    enough = size * (size / loss[:, None]).sqrt().clamp(1e-6, 0.05)
    for _ in range(2 * design.shape[1]):
        bent = product(product(direction, design.T).mul_(curvature), design) + direction * penalties
        length = (size / (direction * bent).sum(1, keepdim=True)).nan_to_num_(0, 0, 0)
        step, residual = step + length * direction, residual - length * bent
        towards = precondition(residual)
        size, before = (residual * towards).sum(1, keepdim=True), size
        if (size <= enough).all():
            break
        direction = towards + (size / before).nan_to_num_(0, 0, 0) * direction
    return step

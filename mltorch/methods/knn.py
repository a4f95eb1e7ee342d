"""Methods that count labels among a row's nearest neighbours."""

from typing import Any

import numpy as np
import torch

from mltorch.core.base import MultiLabelClassifier
from mltorch.core.outputs import Prediction
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.features.scaling import Scaler
from mltorch.features.text import SINGLE_WORDS, Detail
from mltorch.neighbours.points import Points
from mltorch.neighbours.search import nearest, search_steps
from mltorch.runtime.checks import check_choice, check_integer, check_number
from mltorch.runtime.devices import chunks, divide
from mltorch.runtime.sparse_rows import SparseRows


class NeighbourMethod(MultiLabelClassifier):
    """A method that keeps the training rows, and counts the labels of the k that are nearest to a row."""

    k: int
    scale: bool

    def _remember(self, training: Training, own_row: bool) -> None:
        self.k_ = check_integer("k", self.k, 1)
        check_choice("scale", self.scale, (True, False))
        if training.features.n_rows < self.k_ + own_row:
            raise ValueError(
                f"{type(self).__name__} with k={self.k} needs at least {self.k_ + own_row} training rows, "
                f"got n_samples={training.features.n_rows}. Lower k."
            )
        self.scaler_ = Scaler.learn(training.schema, training.features, self.scale, training.threads)
        self.points_ = Points(self.scaler_.transform(training.features, training.threads))
        self.labels_ = training.labels.by_row
        self._table_ = SparseRows(self.labels_)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        shapes = self.points_.matrix.shape, self.labels_.shape
        if (
            shapes != ((self.n_rows_, len(self.scaler_.columns)), (self.n_rows_, self.n_labels_))
            or not 1 <= self.k_ <= self.n_rows_
        ):
            raise ValueError("its training rows are inconsistent")
        self._table_ = SparseRows(self.labels_)

    def _bytes_per_row(self) -> int:
        return super()._bytes_per_row() + 32 * self.k_ + 16 * self.points_.cells_per_point

    def _steps_per_row(self) -> int:
        return search_steps(len(self.points_), self.points_.cells_per_point) + self.k_ * self.n_labels_ // 8 + 1

    def _text_detail(self) -> Detail:
        return SINGLE_WORDS

    def _steps_to_fit(self, training: Training) -> float:
        return self.n_rows_ * (1 + search_steps(self.n_rows_, training.features.cells_per_row)) / 2

    def _count_labels(self, neighbours: torch.Tensor) -> torch.Tensor:
        """How many of each row's neighbours have each label: (rows, labels)."""
        kind = torch.uint8 if self.k_ < 256 else torch.int32
        counts = torch.zeros(len(neighbours), self.n_labels_, dtype=kind, device=neighbours.device)
        for nth in neighbours.T.contiguous():
            counts += self._table_.mask(nth).view(torch.uint8)
        return counts.long()

    def _count_near(self, queries: Queries) -> torch.Tensor:
        points = Points(self.scaler_.transform(queries.features))
        return self._count_labels(nearest(self.points_, points, self.k_, queries.device, queries.threads))


class MLkNN(NeighbourMethod):
    """Zhang and Zhou's ML-kNN: the posterior of each label, given how many of the k neighbours have it.

    Parameters
    ----------
    k : int, default=10
        Neighbours. A training row is not its own; equal distances go to the lower row index.
    smoothing : float, default=1
        Added to every count behind the priors and likelihoods.

    Attributes
    ----------
    posterior_ : ndarray of shape (labels, k + 1)
        The score of each label for each count.

    References
    ----------
    Zhang and Zhou (2007). ML-KNN: a lazy learning approach to multi-label learning. Pattern Recognition 40.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> MLkNN(k=2).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        k: int = 10,
        *,
        smoothing: float = 1.0,
        scale: bool = True,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.k = k
        self.smoothing = smoothing
        self.scale = scale
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _fit(self, training: Training) -> None:
        s = check_number("smoothing", self.smoothing, 0, above=True)
        self._remember(training, own_row=True)
        device, n_rows, outcomes = training.device, len(self.points_), self.k_ + 1
        neighbours = nearest(self.points_, self.points_, self.k_, device, training.threads)

        # seen[label, has it, count]: training rows, by whether they have the label and how many neighbours do
        seen = torch.zeros(self.n_labels_ * 2 * outcomes, dtype=torch.int64, device=device)
        for rows in chunks(n_rows, 32 * self.n_labels_, device):
            has = self._table_.mask(torch.arange(rows.start, rows.stop, device=device))
            cells = self._count_labels(neighbours[rows]).add_(has, alpha=outcomes)
            cells += 2 * outcomes * torch.arange(self.n_labels_, device=device)
            seen += torch.bincount(cells.view(-1), minlength=len(seen))
        counts = seen.view(-1, 2, outcomes).cpu().numpy()
        totals = counts.sum(2, keepdims=True)
        joint = (s + totals) / (2 * s + n_rows) * (s + counts) / (s * outcomes + totals)  # prior × likelihood
        self.posterior_: np.ndarray = joint[:, 1] / joint.sum(1)

    def _predict(self, queries: Queries) -> Prediction:
        return Prediction.from_scores(self.on(queries.device, "posterior_").T.gather(0, self._count_near(queries)))


class BRkNN(NeighbourMethod):
    """Spyromitros, Tsoumakas and Vlahavas's BRkNN: a label's score is the share of neighbours that have it.

    Parameters
    ----------
    k : int, default=10
        Neighbours. Equal distances go to the lower row index.
    variant : {None, "a", "b"}, default=None
        None takes the labels with a share of at least 0.5. "a" takes the best label where that gives none.
        "b" takes as many of the best as the neighbours have on average. Ties go to the more frequent label
        in "a" and to the earlier one in "b".

    References
    ----------
    Spyromitros, Tsoumakas and Vlahavas (2008). An empirical study of lazy multilabel classification
    algorithms. SETN.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> BRkNN(k=3).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        k: int = 10,
        *,
        variant: str | None = None,
        scale: bool = True,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.k = k
        self.variant = variant
        self.scale = scale
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _fit(self, training: Training) -> None:
        check_choice("variant", self.variant, (None, "a", "b"))
        self._remember(training, own_row=False)

    def _steps_to_fit(self, training: Training) -> float:
        return 0

    def _predict(self, queries: Queries) -> Prediction:
        counts = self._count_near(queries)
        scores = divide(counts, self.k_)
        if self.variant == "b":
            mean_size = (2 * counts.sum(1, keepdim=True) + self.k_) // (2 * self.k_)  # halves round up
            return Prediction.from_top(scores, mean_size)
        plain = Prediction.from_scores(scores)
        if self.variant == "a":
            # Where no neighbour has any label, the label that is most frequent in training is the best.
            best = (counts * (self.n_rows_ + 1) + self.on(queries.device, "label_counts_")).argmax(1, keepdim=True)
            plain.relevant.scatter_(1, best, True)
        return plain

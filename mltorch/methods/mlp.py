"""A multilayer perceptron with one sigmoid output for each label."""

from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
import torch

from mltorch.core.held_out_classifier import HeldOutClassifier
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.features.geometry import reweigh
from mltorch.features.text import WORDS, Detail
from mltorch.neighbours.points import Points
from mltorch.networks.batches import steps_to_train
from mltorch.networks.early_stopping import Examples, Schedule, train
from mltorch.networks.layers import forward, split_layers
from mltorch.runtime.algebra import precision
from mltorch.runtime.checks import check_integer, check_number, make_rng
from mltorch.runtime.devices import PRODUCTS_PER_STEP
from mltorch.runtime.sparse_rows import SparseRows

MOST_INPUTS = 4000


class MultiLabelMLP(HeldOutClassifier):
    """Networks of ReLU layers on the logistic loss, trained with AdamW and dropout, and stopped early.

    The model is the mean of several networks. Each leaves out a fold of the rows, and keeps the
    running mean of its weights that did best on them. Of more than 4,000 features, they see those that say most about
    the labels. A label is relevant from 0.5.

    Parameters
    ----------
    hidden : sequence of int, default=(256, 256)
        The width of each hidden layer.
    dropout : float, default=0.2
        The share of the hidden units that each training row goes without.
    learning_rate : float, default=0.003
        Adam's step size.
    weight_decay : float, default=0.1
        Each step shrinks the weights by this, times the learning rate.
    batch_size : int, default=256
        Rows in a batch. Small data gets smaller ones.
    max_steps : int, default=6000
        The most batches that a network trains on.
    n_networks : int, default=4
        At least 2. Beyond 6,000 rows there are two, which each leave out a twentieth or less.

    References
    ----------
    Nam, Kim, Loza Mencía, Gurevych and Fürnkranz (2014). Large-scale multi-label text classification: revisiting
    neural networks. ECML PKDD.

    Loshchilov and Hutter (2019). Decoupled weight decay regularization. ICLR.

    Examples
    --------
    >>> X = [[row / 40] for row in range(40)]
    >>> Y = [[1, 0, 0]] * 20 + [[0, 1, 1]] * 20
    >>> MultiLabelMLP(hidden=[16], random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        *,
        hidden: Any = (256, 256),
        dropout: float = 0.2,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.1,
        batch_size: int = 256,
        max_steps: int = 6000,
        n_networks: int = 4,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.hidden = hidden
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.n_networks = n_networks
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _widths(self, n_inputs: int) -> list[int]:
        hidden = [check_integer("each width in hidden", width, 1) for width in np.ravel(self.hidden).tolist()]
        return [n_inputs, *hidden, self.n_labels_]

    def _schedule(self) -> Schedule:
        return Schedule(
            min(check_integer("batch_size", self.batch_size, 1), max(32, ceil(self.n_rows_ / 12))),
            check_integer("max_steps", self.max_steps, 1),
            check_number("learning_rate", self.learning_rate, 0, above=True),
            check_number("weight_decay", self.weight_decay, 0),
            check_number("dropout", self.dropout, 0, 0.95),
        )

    def _text_detail(self) -> Detail:
        return WORDS

    def _steps_to_fit(self, training: Training) -> float:
        widths, plan = self._widths(min(training.schema.n_features, MOST_INPUTS)), self._schedule()
        n_batches = 2 * min(plan.most_steps, 20 * self.n_rows_ // plan.batch_size)
        return steps_to_train(n_batches, plan.batch_size, sum(a * b for a, b in pairwise(widths)))

    def _fit_and_judge(self, training: Training) -> np.ndarray:
        (geometry, matrix), rng = training.geometry("mixed"), make_rng(self.random_state)
        folds = training.get_validation_set(rng).make_bagging_folds(check_integer("n_networks", self.n_networks, 2))
        self.geometry_ = geometry.weighted(training.most_relevant(matrix, MOST_INPUTS))
        points, labels = Points(reweigh(matrix, self.geometry_.weights)), training.labels
        unknown = None if labels.unknown is None else SparseRows(labels.unknown.tocsr())
        points = points.as_type(precision(len(points), points.matrix.shape[1], training.device))
        examples = Examples(points, SparseRows(labels.by_row), unknown, training.row_weights, training.priors(0.5))
        widths, plan = self._widths(points.matrix.shape[1]), self._schedule()
        fitted = training.workers.map(
            lambda own: train(examples, own[0], widths, plan, own[1], training.device),
            list(zip(folds, rng.spawn(len(folds)), strict=True)),
        )
        self.widths_, self.networks_ = widths, np.stack([parameters for parameters, _ in fitted])
        return np.concatenate([scores for _, scores in fitted])

    def _bytes_per_row(self) -> int:
        return super()._bytes_per_row() + 8 * sum(self.widths_)

    def _steps_per_row(self) -> int:
        return 1 + self.networks_.size // PRODUCTS_PER_STEP + 4 * self.n_labels_

    def _scores(self, queries: Queries) -> torch.Tensor:
        points = Points(self.geometry_.transform(queries.features)).as_type(self.networks_.dtype)
        X, networks = points.dense_rows(slice(None), queries.device), self.on(queries.device, "networks_")
        logits = torch.stack([forward(X, split_layers(own, self.widths_), "relu")[-1] for own in networks])
        return logits.mean(0).double().sigmoid_()

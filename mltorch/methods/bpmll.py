"""BP-MLL: a neural network trained to rank relevant labels above the others."""

from math import ceil
from typing import Any

import numpy as np
import torch

from mltorch.core.base import MultiLabelClassifier
from mltorch.core.outputs import Prediction
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.features.scaling import Scaler
from mltorch.neighbours.points import Points
from mltorch.networks.batches import batches, steps_to_train
from mltorch.networks.layers import Network, forward
from mltorch.runtime.algebra import apply_, precision, product
from mltorch.runtime.checks import check_integer, check_number, make_rng
from mltorch.runtime.devices import PRODUCTS_PER_STEP, chunks, to_device
from mltorch.runtime.sparse_rows import SparseRows

_LAYERS = (("hidden_weights_", "hidden_bias_"), ("output_weights_", "output_bias_"))


class BPMLL(MultiLabelClassifier):
    """Zhang and Zhou's network: one hidden layer, the pairwise exponential loss and a learned threshold.

    The threshold of a row is a linear function of its outputs. A score is the sigmoid of an output less that
    threshold, so it keeps the ranking and a label is relevant from 0.5. Training uses Adam on mini-batches.

    Parameters
    ----------
    hidden : int, default=None
        Hidden units. The default is a fifth of the inputs, as in the paper, but from 32 to 256.
    epochs : int, default=100
        Passes over the data. Large data gets fewer: training stops after `max_steps` batches.
    max_steps : int, default=5000
        The most batches to train on.
    batch_size : int, default=128
        Rows in a batch.
    learning_rate : float, default=0.003
        Adam's step size.
    weight_decay : float, default=0.0001
        The L2 penalty on the weights.

    References
    ----------
    Zhang and Zhou (2006). Multilabel neural networks with applications to functional genomics and text
    categorization. IEEE TKDE 18.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> BPMLL(random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        *,
        hidden: int | None = None,
        epochs: int = 100,
        max_steps: int = 5000,
        batch_size: int = 128,
        learning_rate: float = 3e-3,
        weight_decay: float = 1e-4,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.hidden = hidden
        self.epochs = epochs
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _count_hidden(self, width: int) -> int:
        return int(np.clip(width // 5, 32, 256)) if self.hidden is None else check_integer("hidden", self.hidden, 1)

    def _steps_to_fit(self, training: Training) -> float:
        size, width = check_integer("batch_size", self.batch_size, 1), training.schema.n_features
        n_batches = check_integer("epochs", self.epochs, 1) * ceil(self.n_rows_ / size)
        n_weights = self._count_hidden(width) * (width + self.n_labels_)
        return steps_to_train(min(n_batches, check_integer("max_steps", self.max_steps, 1)), size, n_weights)

    def _fit(self, training: Training) -> None:
        self.scaler_, device = Scaler.learn(training.schema, training.features), training.device
        points = Points(self.scaler_.transform(training.features))
        points, labels = (
            points.as_type(precision(len(points), points.matrix.shape[1], device)),
            SparseRows(training.labels.by_row),
        )
        self.hidden_weights_, self.hidden_bias_, self.output_weights_, self.output_bias_ = (
            part.cpu().numpy().copy() for layer in self._train(points, labels, device).layers for part in layer
        )

        # Least squares from each row's outputs, and a constant, to the threshold that would suit it best.
        gram = torch.eye(self.n_labels_ + 1, dtype=torch.float64, device=device) * 1e-6 * len(points)
        moments = torch.zeros_like(gram[0])

        def sums(part: slice) -> tuple[torch.Tensor, torch.Tensor]:
            outputs = self._outputs(points.dense_rows(part, device))
            best = best_thresholds(outputs, labels.mask(torch.arange(part.start, part.stop, device=device)))
            design = torch.nn.functional.pad(outputs, (0, 1), value=1)
            return product(design.T, design), best @ design

        for own_gram, own_moments in training.workers.map(sums, chunks(len(points), self._bytes_per_row(), device)):
            gram, moments = gram + own_gram, moments + own_moments
        self.threshold_weights_ = torch.linalg.solve(gram, moments).cpu().numpy()

    def _train(self, points: Points, labels: SparseRows, device: torch.device) -> Network:
        rng, width = make_rng(self.random_state), points.matrix.shape[1]
        hidden, left = self._count_hidden(width), self.max_steps
        rate = check_number("learning_rate", self.learning_rate, 0, above=True)
        penalty = check_number("weight_decay", self.weight_decay, 0)
        start = [
            rng.normal(size=(width, hidden)) / np.sqrt(1 + points.norms.mean()) / 2,
            rng.normal(size=(hidden, self.n_labels_)) / np.sqrt(hidden) / 2,
        ]
        weights = [to_device(each.astype(points.matrix.dtype), device) for each in start]
        network = Network([(each, each.new_zeros(each.shape[1])) for each in weights], "tanh")

        def gather(rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return points.dense_rows(rows, device), *pair_terms(labels.mask(rows), network.parameters.dtype)

        for _ in range(self.epochs):
            order = rng.permutation(len(points))[: left * self.batch_size]
            for X, *terms in batches(order, self.batch_size, gather, width + 3 * labels.width, device):
                values = network.forward(X)
                network.backward(values, pairwise_slopes(values.pop(), *terms))
                network.step(rate, penalty)
            if not (left := left - ceil(len(order) / self.batch_size)):
                break
        return network

    def _bytes_per_row(self) -> int:
        return 2 * super()._bytes_per_row() + 16 * sum(self.hidden_weights_.shape)

    def _steps_per_row(self) -> int:
        return (self.hidden_weights_.size + self.output_weights_.size) // PRODUCTS_PER_STEP + 4 * self.n_labels_

    def _outputs(self, X: torch.Tensor) -> torch.Tensor:
        layers = [(self.on(X.device, weights), self.on(X.device, biases)) for weights, biases in _LAYERS]
        return apply_("tanh", forward(X, layers, "tanh")[-1]).double()

    def _predict(self, queries: Queries) -> Prediction:
        points = Points(self.scaler_.transform(queries.features)).as_type(self.hidden_weights_.dtype)
        outputs = self._outputs(points.dense_rows(slice(None), queries.device))
        line = self.on(queries.device, "threshold_weights_")
        margins = outputs - (outputs @ line[:-1] + line[-1])[:, None]
        return Prediction.from_scores(self._pin_constants(torch.sigmoid(4 * margins)))


def pair_terms(relevant: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """What the loss needs of the labels.

    These are each output's sign, which is −1 if it is relevant; its weight in the mean over the row's outputs of its
    kind, with that sign; and the row's base, which is 2 if it lacks either kind, and else 0.
    """
    signs = relevant.to(dtype).mul_(-2).add_(1)
    excess, n_labels = signs.sum(1, keepdim=True), signs.shape[1]  # of irrelevant labels over relevant ones
    return signs, excess.add(signs, alpha=n_labels).reciprocal_().mul_(2), 2 * (excess.abs() == n_labels).to(dtype)


def pairwise_slopes(sums: torch.Tensor, signs: torch.Tensor, shares: torch.Tensor, bases: torch.Tensor) -> torch.Tensor:
    """The loss's slopes in the last layer's sums, whose tanh are the outputs.

    The loss is the mean of exp(irrelevant − relevant) over a row's pairs of outputs, which is a product of two means.
    A row that lacks one kind has no pairs; it is compared with an output of 0, so that it still teaches.
    """
    outputs = apply_("tanh", sums)
    terms = apply_("exp", outputs * signs).mul_(shares)
    both, difference = terms.abs().sum(1, keepdim=True).add_(bases), terms.sum(1, keepdim=True)
    terms *= torch.addcmul(both, signs, difference, value=-1)  # twice the mean of the other kind
    return terms.mul_(outputs.mul_(outputs).sub_(1)).mul_(-0.5 / len(sums))


def best_thresholds(outputs: torch.Tensor, relevant: torch.Tensor) -> torch.Tensor:
    """For each row, the middle of the gap between outputs at which the fewest labels are wrong."""
    ordered, order = outputs.sort(dim=1, stable=True)
    wrong = torch.nn.functional.pad((2 * relevant.gather(1, order).int() - 1).cumsum(1), (1, 0))  # up to a constant
    edges = torch.cat([ordered[:, :1] - 0.2, ordered, ordered[:, -1:] + 0.2], dim=1)
    return ((edges[:, :-1] + edges[:, 1:]) / 2).gather(1, wrong.argmin(1, keepdim=True))[:, 0]

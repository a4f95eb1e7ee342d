"""Classifier chains: each label's model also sees the labels before it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mltorch.core.banks import THRESHOLD, ask_in_turn
from mltorch.core.engine import Subproblem, TransformationMethod
from mltorch.core.labels import label_order
from mltorch.core.outputs import Prediction
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.features.schema import Features
from mltorch.runtime.checks import check_choice, check_integer, make_rng
from mltorch.runtime.devices import divide


class _Chains(TransformationMethod):
    def _fit_chains(self, training: Training, orders: np.ndarray, samples: list[np.ndarray]) -> None:
        """Chain c takes the labels in `orders[c]` and trains on the rows `samples[c]`, with the true labels."""

        def links() -> Iterator[Subproblem]:
            for step in range(self.n_labels_):  # step by step, so that the chains can advance together
                for chain, (order, rows) in enumerate(zip(orders, samples, strict=True)):
                    target = training.labels.any_of(order[step])[rows]
                    yield Subproblem(rows, target, label_columns=np.sort(order[:step]), lane=chain)

        self.orders_ = orders
        self._fit_bank(training, links(), n_lanes=len(orders))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        orders = self.orders_
        if (
            orders.dtype.kind != "i"
            or orders.shape[1:] != (self.n_labels_,)
            or (np.sort(orders) != np.arange(self.n_labels_)).any()
            or not orders.size == self.bank_.n_models == self.bank_.n_slots
        ):
            raise ValueError("its chains do not fit its labels")

    def _bytes_per_row(self) -> int:
        return super()._bytes_per_row() + 8 * self.orders_.size + len(self.orders_) * self.bank_.bytes_per_answer

    def _gains_from_gpu(self, features: Features) -> bool:
        return False  # each label waits for the one before, and the CPU runs a whole chain in one call

    def _predict(self, queries: Queries) -> Prediction:
        bank, n_chains = self.bank_, len(self.orders_)
        slots = np.add(self.orders_.T, self.n_labels_ * np.arange(n_chains), order="C")
        inputs = bank.inputs(queries)

        def mean(by_slot: torch.Tensor) -> torch.Tensor:
            first, *others = by_slot.split(self.n_labels_)
            return divide(sum(others, first), n_chains).T

        scores = mean(ask_in_turn(bank, inputs, slots))
        return Prediction((mean(inputs.labels.T) if bank.has_own_decision else scores) >= THRESHOLD, scores)


class ClassifierChain(_Chains):
    """Read et al.'s chain. The earlier labels are nominal features: true in training, predicted afterwards.

    Parameters
    ----------
    order : None, "random" or sequence of int, default=None
        The labels' positions in the order of the chain; None is Y's. The output is always in Y's order.

    Attributes
    ----------
    orders_ : ndarray of shape (1, labels)

    References
    ----------
    Read, Pfahringer, Holmes and Frank (2011). Classifier chains for multi-label classification. Machine
    Learning 85.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> ClassifierChain(order=[2, 0, 1]).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        order: Any = None,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(
            estimator,
            random_state=random_state,
            categorical_features=categorical_features,
            device=device,
            n_jobs=n_jobs,
        )
        self.order = order

    def _fit(self, training: Training) -> None:
        self._fit_chains(
            training, label_order(self.order, self.n_labels_, self.random_state)[None], [training.all_rows]
        )


class EnsembleClassifierChains(_Chains):
    """Chains in random orders. A label's score is their mean probability, and it is relevant from 0.5.

    With a base learner that decides by a rule of its own, it is relevant if half the chains say so.

    Parameters
    ----------
    n_chains : int, default=10
        Chains in the ensemble.
    bootstrap : bool, default=True
        Whether each chain trains on its own sample of full size, drawn with replacement.

    Attributes
    ----------
    orders_ : ndarray of shape (chains, labels)

    References
    ----------
    Read, Pfahringer, Holmes and Frank (2011). Classifier chains for multi-label classification. Machine
    Learning 85.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> EnsembleClassifierChains(bootstrap=False, random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_chains: int = 10,
        bootstrap: bool = True,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(
            estimator,
            random_state=random_state,
            categorical_features=categorical_features,
            device=device,
            n_jobs=n_jobs,
        )
        self.n_chains = n_chains
        self.bootstrap = bootstrap

    def _fit(self, training: Training) -> None:
        chains = range(check_integer("n_chains", self.n_chains, 1))
        rows = training.all_rows
        rng = make_rng(self.random_state)
        check_choice("bootstrap", self.bootstrap, (True, False))
        self._check_model_count(len(chains) * self.n_labels_, "Lower n_chains.")
        orders = np.array([rng.permutation(self.n_labels_) for _ in chains])
        self._fit_chains(
            training, orders, [np.sort(rng.choice(rows, len(rows))) if self.bootstrap else rows for _ in chains]
        )

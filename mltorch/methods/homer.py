"""HOMER: a hierarchy of small multi-label problems."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mltorch.core.banks import ask_all, ask_binary
from mltorch.core.engine import Subproblem, TransformationMethod
from mltorch.core.labels import Labels
from mltorch.core.outputs import Prediction
from mltorch.core.powersets import PowersetEncoder
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.linear.clustering import assign_evenly, even_sizes
from mltorch.runtime.checks import check_choice, check_integer, make_rng

_KMEANS_ROUNDS = 10


class HOMER(TransformationMethod):
    """Tsoumakas, Katakis and Vlahavas's balanced tree over the labels.

    A node's model predicts which of its children to enter, and a label is relevant if it is reached. The model
    trains on the rows with any label below the node, the root's on all rows. A label's score is the product of
    the probabilities along its path, so labels that are not reached are ranked too.

    Parameters
    ----------
    k : int, default=3
        Children of a node.
    partition : {"kmeans", "random"}, default="kmeans"
        How a node's labels are shared out: balanced k-means keeps together those that occur together.
    node_method : {"lp", "br"}, default="lp"
        A node's model: label powerset or binary relevance.

    Attributes
    ----------
    paths_ : ndarray of shape (depth, labels)
        Each label's steps from the root, as `node * k + child`; -1 once it is reached.

    References
    ----------
    Tsoumakas, Katakis and Vlahavas (2008). Effective and efficient multilabel classification in domains with
    large number of labels. ECML/PKDD Workshop on Mining Multidimensional Data.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> HOMER(k=2, random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        k: int = 3,
        partition: str = "kmeans",
        node_method: str = "lp",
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
        self.k = k
        self.partition = partition
        self.node_method = node_method

    def _fit(self, training: Training) -> None:
        k = min(check_integer("k", self.k, 2), self.n_labels_)
        check_choice("partition", self.partition, ("kmeans", "random"))
        check_choice("node_method", self.node_method, ("lp", "br"))
        labels, rng = training.labels, make_rng(self.random_state)
        encoder = PowersetEncoder(k) if self.node_method == "lp" else None
        nodes = [(np.arange(self.n_labels_), 0)]  # the labels below each, and its depth; grows as it is walked
        paths: list[np.ndarray] = []

        def subproblems() -> Iterator[Subproblem]:
            for node, (below, depth) in enumerate(nodes):
                clustered = self.partition == "kmeans" and len(below) > k
                groups = (
                    balanced_kmeans(labels, below, k, rng) if clustered else np.array_split(rng.permutation(below), k)
                )
                if depth == len(paths):
                    paths.append(np.full(self.n_labels_, -1))
                for child, group in enumerate(groups):
                    paths[depth][group] = node * k + child
                nodes.extend((group, depth + 1) for group in groups if len(group) > 1)

                masks = np.array([labels.any_of(*group.tolist()) for group in groups])
                rows = np.flatnonzero(masks.any(axis=0))
                rows = rows if node and len(rows) else training.all_rows
                if encoder:
                    yield encoder.subproblem(rows, [mask.nonzero()[0] for mask in masks.take(rows, axis=1)])
                else:
                    yield from (Subproblem(rows, mask[rows]) for mask in masks)

        self._fit_bank(training, subproblems(), powersets=encoder)
        self.paths_ = np.array(paths)

    def _bytes_per_row(self) -> int:
        return super()._bytes_per_row() + 16 * int(self.paths_.max())

    def _decide(self, queries: Queries) -> torch.Tensor:
        bank = self.bank_
        if bank.label_sets is None:
            return self._predict(queries).relevant
        return self._along_paths(ask_all(bank, bank.best_sets, bank.inputs(queries)))

    def _predict(self, queries: Queries) -> Prediction:
        bank, inputs = self.bank_, self.bank_.inputs(queries)
        if bank.label_sets is None:
            enters, chances = (answers[:, :, None] for answers in ask_binary(bank, inputs))
        else:
            enters = ask_all(bank, bank.best_sets, inputs)
            chances = ask_all(bank, bank.marginals, inputs)
        return Prediction(self._along_paths(enters), self._along_paths(chances))

    def _along_paths(self, outputs: torch.Tensor) -> torch.Tensor:
        """From (models, rows, children) to the product along each label's path, (rows, labels)."""
        steps = outputs.transpose(1, 2).flatten(0, 1)
        steps = torch.cat([steps, torch.ones_like(steps[:1])])  # for the -1 of a shorter path
        first, *others = self.on(outputs.device, "paths_")
        product = steps[first]
        for level in others:
            product *= steps[level]
        return product.T


def balanced_kmeans(labels: Labels, below: np.ndarray, k: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Cluster the labels' columns into k groups whose sizes differ by at most one."""
    products = labels.together[below[:, None], below]  # of the columns, which is all that distances need
    sizes = even_sizes(len(below), k)
    shares, groups, by_group = np.zeros((len(below), k)), np.full(len(below), -1), np.eye(k) / sizes
    shares[rng.choice(len(below), k, replace=False), np.arange(k)] = 1
    for _ in range(_KMEANS_ROUNDS):
        with_centres = products @ shares
        distances = (shares * with_centres).sum(0) - 2 * with_centres  # less each label's own norm
        before, groups = groups, assign_evenly(distances, sizes)
        if (groups == before).all():
            break
        shares = by_group.take(groups, axis=0)
    return [below[column > 0] for column in shares.T]

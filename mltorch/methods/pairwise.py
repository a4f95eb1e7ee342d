"""Ranking by votes between pairs of labels: RPC, CLR with its virtual label, and MCML with label features."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from math import comb, log
from typing import Any

import numpy as np
import torch

from mltorch.core.banks import ask_binary
from mltorch.core.engine import Subproblem, TransformationMethod
from mltorch.core.labels import label_order
from mltorch.core.outputs import Prediction
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.methods.relevance import one_per_label
from mltorch.runtime.checks import check_number
from mltorch.runtime.devices import divide, to_device


class _Pairwise(TransformationMethod):
    """One model per pair of labels, on the rows that have exactly one of the two. A tie goes to the first.

    A pair with no such row has no model and casts no vote. A calibrated method's bank starts with the virtual
    label's models, which are those of binary relevance.
    """

    _calibrated = True

    def _fit_pairs(self, training: Training, order: np.ndarray, uses_labels: bool = False) -> None:
        labels = training.labels
        self._check_pair_count()
        differ = labels.counts[:, None] + labels.counts > 2 * labels.together
        self.pairs_ = order[np.argwhere(np.triu(differ[np.ix_(order, order)], 1))]
        has = labels.matrix.T.toarray()

        def pairs() -> Iterator[Subproblem]:
            for i, j in self.pairs_:
                rows = (has[i] != has[j]).nonzero()[0]
                yield Subproblem(rows, has[i][rows], label_columns=self._label_features(i, j))

        virtual = one_per_label(training) if self._calibrated or not len(self.pairs_) else ()
        self._fit_bank(training, chain(virtual, pairs()), n_lanes=int(uses_labels))

    def _check_pair_count(self) -> None:
        self._check_model_count(comb(self.n_labels_, 2), "Use BinaryRelevance or HOMER, or fewer labels.")

    def _label_features(self, i: int, j: int) -> np.ndarray | None:
        return None

    def _rounds(self) -> Iterator[tuple[slice, int | None]]:
        """The pairs to evaluate together, each time with the label that later pairs may then read, if any."""
        yield slice(0, len(self.pairs_)), None

    def _vote(self, queries: Queries) -> tuple[torch.Tensor, torch.Tensor]:
        """The votes of the labels, (labels, rows), and of the virtual label, (rows,)."""
        bank, inputs, pairs = self.bank_, self.bank_.inputs(queries), self.on(queries.device, "pairs_")
        offset = bank.n_models - len(pairs)
        votes = torch.zeros(self.n_labels_, queries.features.n_rows, dtype=torch.int32, device=queries.device)
        if self._calibrated:
            votes += ask_binary(bank, inputs, slice(0, offset))[0]
        virtual = self.n_labels_ - votes.sum(0)
        for own, decided in self._rounds():
            for models in bank.groups(inputs, slice(offset + own.start, offset + own.stop)):
                first, second = pairs[models.start - offset : models.stop - offset].T
                wins = (bank.positive(inputs, models) >= 0.5).int()
                votes.index_add_(0, first, wins).index_add_(0, second, 1 - wins)
            if decided is not None:
                inputs.labels[:, decided] = votes[decided] >= virtual
        return votes, virtual

    def _predict(self, queries: Queries) -> Prediction:
        votes, virtual = self._vote(queries)
        relevant = self._pin_constants((votes >= virtual).T).bool()
        return Prediction(relevant, divide(votes.T, self.n_labels_))


class PairwiseRanking(_Pairwise):
    """Ranking by pairwise comparison (RPC). A label's score is its votes over the most that it could get.

    Parameters
    ----------
    threshold : float, default=None
        The score from which a label is relevant. Votes give only a ranking, so the default is the one that
        predicts as many labels, on a sample of the training rows, as those rows have.

    Attributes
    ----------
    pairs_ : ndarray of shape (models, 2)
    threshold_ : float

    References
    ----------
    Hüllermeier, Fürnkranz, Cheng and Brinker (2008). Label ranking by learning pairwise preferences.
    Artificial Intelligence 172.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> PairwiseRanking(threshold=0.5).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    _calibrated = False

    def __init__(
        self,
        estimator: Any = None,
        *,
        threshold: float | None = None,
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
        self.threshold = threshold

    def _fit(self, training: Training) -> None:
        if self.n_labels_ < 2:
            raise ValueError("PairwiseRanking needs at least 2 labels, got 1. Use BinaryRelevance.")
        self.threshold_ = 1.0 if self.threshold is None else check_number("threshold", self.threshold, 0, 1)
        self._fit_pairs(training, np.arange(self.n_labels_))
        if self.threshold is None:
            sample = training.queries(training.all_rows[:: 1 + self.n_rows_ // 256])
            votes = self._vote(sample)[0]
            # reaching[v]: the labels of a row that have at least v votes
            reaching = (
                np.bincount(votes.cpu().numpy().ravel(), minlength=self.n_labels_)[::-1].cumsum()[::-1] / votes.shape[1]
            )
            least = 1 + abs(reaching[1:] - self.label_counts_.sum() / self.n_rows_).argmin()
            self.threshold_ = float(least / (self.n_labels_ - 1))

    def _predict(self, queries: Queries) -> Prediction:
        scores = divide(self._vote(queries)[0].T, self.n_labels_ - 1)
        return Prediction.from_scores(self._pin_constants(scores), self.threshold_)


class CalibratedLabelRanking(_Pairwise):
    """Fürnkranz et al.'s CLR: pairwise votes, with a virtual label that parts the relevant from the rest.

    A label's score is its votes over the number of labels. It is relevant if it has at least as many votes as
    the virtual label.

    Attributes
    ----------
    pairs_ : ndarray of shape (pairs, 2)

    References
    ----------
    Fürnkranz, Hüllermeier, Loza Mencía and Brinker (2008). Multilabel classification via calibrated label
    ranking. Machine Learning 73.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> CalibratedLabelRanking().fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def _fit(self, training: Training) -> None:
        self._fit_pairs(training, np.arange(self.n_labels_))


class MCML(_Pairwise):
    """Guo and Fan's MCML: CLR in which a pair also sees the earlier labels that both its labels depend on.

    Two labels depend on each other if their mutual information, in nats, is above `lam * 4 * ln(N) / (2 * N)` for N
    training rows. At prediction a pair reads the predicted labels, never the true ones.

    Parameters
    ----------
    lam : float, default=5
        The paper's λ. Higher values select fewer labels; with none selected, MCML is CLR.
    order : None, "random" or sequence of int, default=None
        The labels' positions from earliest to latest; None is Y's order.

    Attributes
    ----------
    pairs_ : ndarray of shape (pairs, 2)
    selected_labels_ : dict
        For each pair (i, j), the labels that it sees.

    References
    ----------
    Guo and Fan. Multi-label classification via manipulating labels.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> MCML(lam=1).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        lam: float = 5.0,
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
        self.lam = lam
        self.order = order

    def _fit(self, training: Training) -> None:
        n = self.n_rows_
        least = check_number("lam", self.lam, 0) * 4 * log(n) / (2 * n)
        self.order_ = label_order(self.order, self.n_labels_, self.random_state)
        self._check_pair_count()
        together = to_device(training.labels.together, training.device)
        self.dependent_ = (mutual_information(together, n) > least).cpu().numpy()
        self._fit_pairs(training, self.order_, uses_labels=True)

    @cached_property
    def _earlier_(self) -> np.ndarray:
        """[i, l]: whether label l comes before label i, which depends on it."""
        place = np.argsort(self.order_)
        return self.dependent_ & (place < place[:, None])

    def _label_features(self, i: int, j: int) -> np.ndarray:
        return (self._earlier_[i] & self.dependent_[j]).nonzero()[0]

    @property
    def selected_labels_(self) -> dict[tuple[int, int], list[int]]:
        return {(i, j): self._label_features(i, j).tolist() for i, j in self.pairs_.tolist()}

    def _rounds(self) -> Iterator[tuple[slice, int | None]]:
        """Pairs are in order of their first label, which has all its votes once its own pairs are done."""
        stops = np.cumsum(np.bincount(self.pairs_[:, 0], minlength=self.n_labels_)[self.order_]).tolist()
        is_read, start = self._earlier_.sum(axis=0) > 0, 0
        for label, stop in zip(self.order_.tolist(), stops, strict=True):
            if is_read[label]:
                yield slice(start, stop), label
                start = stop
        yield slice(start, len(self.pairs_)), None


def mutual_information(together: torch.Tensor, n_rows: int) -> torch.Tensor:
    """Between all pairs of labels, in nats, from the (labels, labels) counts of rows that have both."""
    first, second = together.diagonal()[:, None], together.diagonal()

    def term(joint: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.xlogy(joint, joint * n_rows / (a * b).clamp(min=1)) / n_rows

    return (
        term(together, first, second)
        + term(first - together, first, n_rows - second)
        + term(second - together, n_rows - first, second)
        + term(n_rows - first - second + together, n_rows - first, n_rows - second)
    )

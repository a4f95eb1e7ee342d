"""Label powerset, and RAkEL, its ensemble on small sets of labels."""

from itertools import combinations
from math import ceil, comb
from numbers import Integral
from typing import Any

import numpy as np
import torch

from mltorch.core.engine import TransformationMethod
from mltorch.core.outputs import Prediction
from mltorch.core.powersets import PowersetEncoder
from mltorch.core.queries import Queries
from mltorch.core.training import Training
from mltorch.runtime.checks import check_choice, check_integer, make_rng

_ONLY = slice(0, 1)


class LabelPowerset(TransformationMethod):
    """One model, with a class for each label set seen in training.

    It predicts the most probable set, the more frequent in training among equals. A label's score is the summed
    probability of the sets that contain it.

    References
    ----------
    Boutell, Luo, Shen and Brown (2004). Learning multi-label scene classification. Pattern Recognition 37.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> LabelPowerset().fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def _fit(self, training: Training) -> None:
        labels, encoder = training.labels, PowersetEncoder(self.n_labels_)
        members = [labels.rows_with(label) for label in range(labels.n_labels)]
        self._fit_bank(training, [encoder.subproblem(training.all_rows, members)], powersets=encoder)

    def _decide(self, queries: Queries) -> torch.Tensor:
        return self.bank_.best_sets(self.bank_.inputs(queries), _ONLY)[0]

    def _predict(self, queries: Queries) -> Prediction:
        bank, inputs = self.bank_, self.bank_.inputs(queries)
        return Prediction(bank.best_sets(inputs, _ONLY)[0], bank.marginals(inputs, _ONLY)[0])


class RAkEL(TransformationMethod):
    """Random k-labelsets: label powerset on each of some subsets of the labels.

    A label's score is the mean vote of the models that have it, or 0 if none has. It is relevant from 0.5.

    Parameters
    ----------
    k : int, default=3
        Labels in a subset; all of them if there are fewer.
    n_models : int, default=None
        Distinct subsets, by default twice the labels, and never more than exist. They cover every label
        whenever `n_models * k` is enough. Otherwise `summary` counts the labels that are never scored.
    disjoint : bool, default=False
        Partition the labels instead, so that each is in exactly one subset.

    Attributes
    ----------
    subsets_ : ndarray of shape (models, k)
        The labels of each model. -1 pads the last of a partition.

    References
    ----------
    Tsoumakas, Katakis and Vlahavas (2011). Random k-labelsets for multilabel classification. IEEE TKDE 23.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> RAkEL(k=2, random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        k: int = 3,
        n_models: int | None = None,
        disjoint: bool = False,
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
        self.n_models = n_models
        self.disjoint = disjoint

    def _fit(self, training: Training) -> None:
        labels, rng = training.labels, make_rng(self.random_state)
        k = min(check_integer("k", self.k, 1), labels.n_labels)
        check_choice("disjoint", self.disjoint, (True, False))
        if self.disjoint:
            if self.n_models is not None:
                raise ValueError("n_models cannot be set with disjoint=True: it follows from k.")
            shuffled = rng.permutation(labels.n_labels)
            self.subsets_ = np.append(shuffled, np.full(-len(shuffled) % k, -1)).reshape(-1, k)
        else:
            wanted = 2 * labels.n_labels if self.n_models is None else check_integer("n_models", self.n_models, 1)
            self._check_model_count(min(wanted, comb(labels.n_labels, k)), "Lower n_models.")
            self.subsets_ = draw_subsets(labels.n_labels, k, wanted, rng)
        rows, encoder = training.all_rows, PowersetEncoder(k)
        subproblems = (
            encoder.subproblem(rows, [labels.rows_with(label) for label in subset if label >= 0])
            for subset in self.subsets_
        )
        self._fit_bank(training, subproblems, powersets=encoder)
        self.voters_ = np.bincount(self.subsets_[self.subsets_ >= 0], minlength=labels.n_labels)

    def _predict(self, queries: Queries) -> Prediction:
        bank, inputs, device = self.bank_, self.bank_.inputs(queries), queries.device
        subsets = self.on(device, "subsets_").clamp(min=0)  # a pad never votes, so any label can stand for it
        votes = torch.zeros(self.n_labels_, queries.features.n_rows, dtype=torch.int32, device=device)
        for models in bank.groups(inputs, slice(0, bank.n_models)):
            sets = bank.best_sets(inputs, models).transpose(1, 2).to(torch.int32, memory_format=torch.contiguous_format)
            votes.index_add_(0, subsets[models].flatten(), sets.flatten(0, 1))
        return Prediction.from_scores(self._pin_constants(votes.T.double() / self.on(device, "voters_").clamp(min=1)))

    def summary(self) -> str:
        """A note that counts the labels that are in no subset, or "" if there are none."""
        self._check_fitted()
        return _format_unscored_note(int((self.voters_ == 0).sum()), self.n_labels_, *self.subsets_.shape)


def describe_unscored_labels(estimator: Any, label_count: int) -> str:
    """Return the note that `RAkEL.summary` will give after a fit on `label_count` labels, or "".

    `estimator` is any unfitted estimator, and may wrap a RAkEL. The count does not depend on the seed, because
    `draw_subsets` repeats no label until it has used them all.
    """
    while estimator is not None and not isinstance(estimator, RAkEL):
        is_searched = {"k", "n_models"} & set(getattr(estimator, "grid", None) or ())
        estimator = None if is_searched else getattr(estimator, "estimator", None)
    n_models, k = getattr(estimator, "n_models", None) or 0, getattr(estimator, "k", 0)
    if not all(isinstance(value, Integral) and int(value) > 0 for value in (n_models, k)):
        return ""
    return _format_unscored_note(max(0, label_count - n_models * k), label_count, n_models, k)


def _format_unscored_note(unscored_count: int, label_count: int, n_models: int, k: int) -> str:
    if not unscored_count:
        return ""
    return (
        f"RAkEL with {n_models=} and {k=} never scores {unscored_count:,} of the {label_count:,} labels, which are in "
        f"no subset. n_models={ceil(label_count / k)} or more covers them all."
    )


def draw_subsets(n_labels: int, k: int, wanted: int, rng: np.random.Generator) -> np.ndarray:
    """Distinct random subsets. Rounds through the shuffled labels cover them all, and about equally often."""
    if wanted >= comb(n_labels, k):
        return np.array(list(combinations(range(n_labels), k)))
    drawn: dict[tuple[int, ...], None] = {}
    while len(drawn) < wanted:
        shuffled = rng.permutation(n_labels)
        for subset in np.sort(np.append(shuffled, shuffled[: -n_labels % k]).reshape(-1, k)).tolist():
            drawn[tuple(subset)] = None
    return np.array(list(drawn)[:wanted])

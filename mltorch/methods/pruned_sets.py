"""Pruned sets: label powerset on the label sets that are frequent enough to learn."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from mltorch.core.labels import Labels
from mltorch.core.training import Training
from mltorch.methods.powerset import LabelPowerset
from mltorch.runtime.checks import check_choice, check_integer
from mltorch.runtime.threads import spans

_PAIRS_AT_ONCE = 1 << 22  # of a rare set and a frequent one


class PrunedSets(LabelPowerset):
    """Label powerset without the rare label sets. A row with a rare set is used once for each of some frequent subsets.

    It predicts the most probable of the frequent sets. A label's score is the summed probability of the sets that
    contain it. A rare set with no frequent subset, other than the empty one, loses its rows.

    Parameters
    ----------
    p : int, default=3
        A set is frequent if more than `p` training rows have it. If none is, the most frequent sets count.
    strategy : {"a", "b"}, default="a"
        Which frequent subsets stand in for a rare set. "a" takes the `b` largest: among equals the more frequent, and
        then the one that occurs first. "b" takes all that have more than `b` labels.
    b : int, default=2
        The number of subsets under "a", and the size that they must exceed under "b".

    References
    ----------
    Read, Pfahringer and Holmes (2008). Multi-label classification using ensembles of pruned sets. ICDM.

    Examples
    --------
    >>> X, Y = [[0.1], [0.2], [0.8], [0.9], [1.0]], [[1, 0], [1, 0], [0, 1], [0, 1], [1, 1]]
    >>> PrunedSets(p=1).fit(X, Y).predict([[0.0], [1.0]]).tolist()
    [[1, 0], [0, 1]]
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        p: int = 3,
        strategy: str = "a",
        b: int = 2,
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
        self.p = p
        self.strategy = strategy
        self.b = b

    def _fit(self, training: Training) -> None:
        check_choice("strategy", self.strategy, ("a", "b"))
        by_row = training.labels.by_row
        places: dict[bytes, int] = {}  # of each distinct set, in order of first occurrence
        own_set = np.array(
            [places.setdefault(row.tobytes(), len(places)) for row in np.split(by_row.indices, by_row.indptr[1:-1])]
        )
        _, examples, counts = np.unique(own_set, return_index=True, return_counts=True)
        rows, sets = self._stand_ins(by_row[examples], counts)[own_set].sorted_indices().nonzero()
        super()._fit(replace(training.take(rows), labels=Labels(by_row[examples[sets]].tocsc())))

    def _stand_ins(self, sets: sp.csr_array, counts: np.ndarray) -> sp.csr_array:
        """[s, t]: whether a row with the set s is trained on with the set t."""
        is_frequent = counts > min(check_integer("p", self.p, 0), counts.max() - 1)
        frequent, rare, sizes = np.flatnonzero(is_frequent), np.flatnonzero(~is_frequent), np.diff(sets.indptr)
        ones, pairs, b = sets.astype(np.int32), [(frequent, frequent)], check_integer("b", self.b, 0)
        by_label = ones[frequent].T.tocsr()
        for some in spans(len(rare), _PAIRS_AT_ONCE // len(frequent)):
            shared = (ones[rare[some]] @ by_label).tocoo()
            is_subset = shared.data == sizes[frequent][shared.col]
            whole, part = rare[some][shared.row[is_subset]], frequent[shared.col[is_subset]]
            order = np.lexsort((part, -counts[part], -sizes[part], whole))
            whole, part = whole[order], part[order]
            rank = np.arange(len(whole)) - np.searchsorted(whole, whole)
            chosen = rank < b if self.strategy == "a" else sizes[part] > b
            pairs.append((whole[chosen], part[chosen]))
        cells = tuple(np.concatenate(pairs, axis=1))
        return sp.csr_array((np.ones(len(cells[0]), bool), cells), shape=(len(counts), len(counts)))

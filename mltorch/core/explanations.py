"""Why a row got a label: how far its score falls when one input at a time is given typical values.

All the changed rows of a batch are scored in one call. Where a row has many inputs, those that matter are first found
by changing whole groups. A linear model needs none of this, since its terms are the answer.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import logit

from mltorch.columns.limits import warn_of
from mltorch.columns.table import Table
from mltorch.core.occlusion import Inputs, Variants, find_cells
from mltorch.core.profile import Profile
from mltorch.core.queries import Queries
from mltorch.runtime.checks import check_integer
from mltorch.runtime.threads import spans

SCORE, LOG_ODDS, MARGIN = "score", "log-odds", "margin"  # what a contribution is a part of
_FEW_VARIANTS = 80  # a row that needs no more has all its inputs measured
_GROUPS, _KEPT = 30, 10  # of a row, in each round of screening
_MOST_CELLS = 1 << 22  # of the variants that are scored at once


class _Effects(NamedTuple):
    """How much inputs, or groups of them, add to the scores of the pairs of a row and a label."""

    pairs: np.ndarray
    causes: np.ndarray
    amounts: np.ndarray

    @classmethod
    def of(cls, matrix: sp.sparray) -> "_Effects":
        cells = sp.coo_array(matrix.tocsr())
        return cls(cells.row, cells.col, cells.data)

    def take(self, chosen: np.ndarray) -> "_Effects":
        return _Effects(*(each[chosen] for each in self))

    def ranked(self, most: int | None) -> tuple["_Effects", np.ndarray]:
        """Each pair's largest, in order, and their ranks."""
        own = self.take(np.lexsort((-abs(self.amounts), self.pairs)))
        own = own.take(own.amounts != 0)
        ranks = _places_in_runs(own.pairs)
        return (own, ranks) if most is None else (own.take(ranks < most), ranks[ranks < most])


def explain_pairs(
    model: Any, queries: Queries, table: Table | None, rows: np.ndarray, labels: np.ndarray, most: int | None
) -> pd.DataFrame:
    """The `most` largest contributions to each of `labels` in its row. The `rows` ascend, and `table` has the texts."""
    features, found = queries.features, [(rows[:0], np.empty(0, object), np.empty(0), np.empty(0, bool))]
    most = None if most is None else check_integer("n_features", most, 1)
    if model.profile_ is None:
        warn_of(["The model predates 0.3, so typical values come from these rows, which must be many. Train it again."])
    profile = model.profile_ or Profile.learn(model.schema_, features)
    per_row = (1 + features.cells_per_row + len(profile.features)) * max(2, len(rows) // features.n_rows)
    asked, places = np.unique(rows, return_inverse=True)
    for part in spans(len(asked), _MOST_CELLS // per_row):
        own, texts = slice(*places.searchsorted([part.start, part.stop])), table and table.take(asked[part])
        batch = queries._replace(features=features.take(asked[part]))
        inputs = Inputs.of(model.schema_, profile, batch.features, texts)
        effects = _Explainer(model, profile, batch, inputs, places[own] - part.start, labels[own]).explain(most)
        found.append(
            (own.start + effects.pairs, inputs.names[effects.causes], effects.amounts, inputs.is_word[effects.causes])
        )
    pairs, names, amounts, is_word = map(np.concatenate, zip(*found, strict=True))
    columns = {"row": rows[pairs], "label": np.array(model._names, object)[labels[pairs]], "feature": names}
    return pd.DataFrame(columns | {"contribution": amounts, "is_word": is_word})


class _Explainer:
    """For one batch of rows, and the `labels` that are asked about in each of `rows`, which ascend."""

    def __init__(
        self, model: Any, profile: Profile, queries: Queries, inputs: Inputs, rows: np.ndarray, labels: np.ndarray
    ) -> None:
        self.model, self.profile, self.queries, self.inputs = model, profile, queries, inputs
        self.rows, self.labels, self.n_rows = rows, labels, queries.features.n_rows
        bounds = rows.searchsorted(np.arange(self.n_rows + 1))
        self.pairs = sp.csr_array((np.arange(len(rows)), labels, bounds), shape=(self.n_rows, model.n_labels_))

    def explain(self, most: int | None) -> _Effects:
        return (self._linear_terms() if self.model._contributes_to() == MARGIN else self._measured(most)).ranked(most)[
            0
        ]

    def _linear_terms(self) -> _Effects:
        typical = self.inputs.typical_rows(self.profile)
        terms = self.model._linear_part()._terms(self.queries.features, *typical, self.rows, self.labels)
        cells = find_cells(self.inputs.cells, self.rows[terms.row], terms.col)
        terms = sp.csr_array(
            (terms.data[cells >= 0], (terms.row[cells >= 0], cells[cells >= 0])),
            (len(self.rows), self.inputs.cells.nnz),
        )
        return _Effects.of(terms @ self.inputs.shares.T)

    def _measured(self, most: int | None) -> _Effects:
        inputs = self.inputs
        self.scores = self._score(inputs.unchanged()).amounts
        is_open = inputs.weights.any(axis=1) & (np.diff(self.pairs.indptr) > 0)[inputs.rows]
        if most is not None and most <= _KEPT:
            if self.model._linear_part() is not None:  # which knows the words that are worth trying
                terms = self._linear_terms()
                named = terms.take(inputs.is_like_a_word[terms.causes]).ranked(most + 1)[0].causes
                is_open &= ~inputs.is_like_a_word | np.isin(np.arange(len(is_open)), named)
            costs = np.bincount(inputs.rows, (inputs.weights > 0).sum(axis=1) * is_open, self.n_rows)
            is_many = is_open & (costs > _FEW_VARIANTS)[inputs.rows]
            is_open &= ~is_many
            is_open[self._screened(np.flatnonzero(is_many), most)] = True
        chosen, draws = (inputs.weights * is_open[:, None]).nonzero()
        pairs, variants, amounts = self._falls(inputs.drawn(chosen, draws))
        weighted = amounts * inputs.weights[chosen, draws][variants]
        return _Effects.of(sp.coo_array((weighted, (pairs, chosen[variants])), (len(self.rows), len(is_open))))

    def _screened(self, suspects: np.ndarray, most: int) -> np.ndarray:
        """Each round keeps the third of a row's suspects whose groups matter most, until they are tried one by one."""
        found = [suspects[:0]]
        while len(suspects):
            rows = self.inputs.rows[suspects]
            sizes = np.bincount(rows)[rows]
            groups = np.unique(rows * _GROUPS + _places_in_runs(rows) * _GROUPS // sizes, return_inverse=True)[1]
            variants = self.inputs.opposed(suspects, groups)
            effects, ranks = self._falls(variants).ranked(_KEPT)
            best = np.full(len(variants.rows), np.inf)  # a group's best rank for any of its row's labels
            np.minimum.at(best, effects.causes, ranks)
            order = np.lexsort((best, variants.rows))
            is_kept = np.isfinite(best)
            is_kept[order[_places_in_runs(variants.rows[order]) >= _KEPT]] = False
            found.append(suspects[(sizes <= _GROUPS) & (best < most)[groups]])
            suspects = suspects[(sizes > _GROUPS) & is_kept[groups]]
        return np.concatenate(found)

    def _falls(self, variants: Variants) -> _Effects:
        found = self._score(variants)
        return found._replace(amounts=self.scores[found.pairs] - found.amounts)

    def _score(self, variants: Variants) -> _Effects:
        """Each variant's score for each label that is asked about in its row."""
        asked, cells = self.pairs[variants.rows].tocoo(), self.inputs.cells
        scores = np.empty(asked.nnz)
        width = cells.shape[1] if self.inputs.is_dense else cells.nnz // self.n_rows
        for part in spans(len(variants.rows), _MOST_CELLS // (width + self.model._scores_per_row())):
            own = slice(*asked.row.searchsorted([part.start, part.stop]))
            queries = self.queries._replace(features=self.inputs.features(variants.take(part)))
            scores[own] = self.model._scores_at(queries, asked.row[own] - part.start, asked.col[own])
        in_log_odds = self.model._contributes_to() == LOG_ODDS
        return _Effects(asked.data, asked.row, logit(scores.clip(1e-300, 1 - 1e-16)) if in_log_odds else scores)


def _places_in_runs(ascending: np.ndarray) -> np.ndarray:
    return np.arange(len(ascending)) - ascending.searchsorted(ascending)

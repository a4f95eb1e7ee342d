"""What every multi-label estimator makes of its scores: tags by name, other decisions, and explanations."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mltorch.columns.table import Table
from mltorch.core.decisions import Decision
from mltorch.core.explanations import SCORE, explain_pairs
from mltorch.core.outputs import CELLS_AT_ONCE, LISTED, Chosen, Prediction, Top
from mltorch.core.queries import Queries
from mltorch.features.schema import Features
from mltorch.runtime.checks import check_integer, check_number, suggest
from mltorch.runtime.devices import CPU
from mltorch.runtime.threads import spans


class TaggingMixin:
    """For `MultiLabelClassifier`, whose scores and top lists are all that it needs."""

    def _linear_part(self) -> Any:
        """The `MultiLabelLinear` that it is or has, if any."""
        return None

    def _contributes_to(self) -> str:
        """What the contributions of `explain` are parts of."""
        return SCORE

    def predict_tags(
        self: Any, X: Any, *, top_k: int | None = None, threshold: float | None = None, with_scores: bool = False
    ) -> list[Any]:
        """Each row's labels as a list of names: in Y's column order or, with any option, from the best.

        Parameters
        ----------
        top_k, threshold : optional
            In place of the model's own decision: so many best labels, those with at least this score, or both limits.
            In a hierarchy, a parent counts as at least as good as its children.
        with_scores : bool, default=False
            Give each row a dict from name to score.
        """
        queries = self._queries(X)
        chosen = self._choose(queries, top_k, threshold)
        chosen = chosen.best_first() if with_scores or (top_k, threshold) != (None, None) else chosen
        names, scores = np.array(self._names, object)[chosen.labels].tolist(), chosen.scores.tolist()
        bounds = pairwise(chosen.rows.searchsorted(np.arange(queries.features.n_rows + 1)).tolist())
        return [dict(zip(names[a:b], scores[a:b], strict=True)) if with_scores else names[a:b] for a, b in bounds]

    def _choose(self: Any, queries: Queries, top_k: int | None = None, threshold: float | None = None) -> Chosen:
        """In the order of rows and labels. Nothing of size rows × labels is made."""
        rule, found = self._rule(top_k, threshold), []
        length = None if self._hierarchy else top_k or (LISTED if self._predicts_from_lists() else None)
        for part in spans(queries.features.n_rows, CELLS_AT_ONCE // self._scores_per_row()):
            answers = self._answer(queries._replace(features=queries.features.take(part)), rule, length)
            rows, places = answers.relevant.numpy().nonzero()
            labels = answers.labels.numpy()[rows, places] if isinstance(answers, Top) else places
            found.append((part.start + rows, labels, answers.scores.numpy()[rows, places]))
        chosen = Chosen(*map(np.concatenate, zip(*found, strict=True)))
        return chosen.take(np.lexsort((chosen.labels, chosen.rows)))

    def _answer(self: Any, queries: Queries, rule: Decision | None, length: int | None) -> Any:
        """On the CPU: a `Top` of that `length` if there is one, and else a `Prediction`."""
        if length:
            top = self._all_top(queries, length, CPU)
            return top._replace(relevant=rule.of_lists(top.labels, top.scores)) if rule else top
        relevant, scores = self._in_chunks(queries, self._predict, CPU, "bool", "float64")
        if rule:
            relevant = rule(self._hierarchy.raise_parents(scores) if self._hierarchy else scores)
        return Prediction(relevant, scores)

    def _rule(self: Any, top_k: int | None, threshold: float | None) -> Decision | None:
        """The decision that a user asks for in place of the model's own."""
        if top_k is None and threshold is None:
            return None
        least = None if threshold is None else np.full(self.n_labels_, check_number("threshold", threshold, 0, 1))
        return Decision(least, None if top_k is None else check_integer("top_k", top_k, 1))

    def _scores_at(self: Any, queries: Queries, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if not self._predicts_from_lists():
            return self._all_scores(queries).cpu().numpy()[rows, labels]
        top = self._all_top(queries, LISTED, CPU)
        return (top.scores.numpy()[rows] * (top.labels.numpy()[rows] == labels[:, None])).sum(axis=1)

    def explain(
        self: Any,
        X: Any,
        n_features: int | None = 5,
        *,
        labels: Any = None,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> pd.DataFrame:
        """The columns and words that most moved the score of each predicted label.

        A contribution is how far the score would fall, on average, if the column had typical values from training, or
        if the word were left out. For the default method that is in log-odds, and for a linear model it is an exact
        term of the margin.

        Parameters
        ----------
        n_features : int, default=5
            The most for each row and label. With None or over 10, every one is measured, which is slow on wide data.
        labels : names or column numbers, optional
            Explain these in every row, predicted or not.
        top_k, threshold : optional
            Explain the labels that `predict_tags` gives with these.

        Returns
        -------
        DataFrame
            With the columns `row` (from 0), `label`, `feature`, `contribution` and `is_word`. The best label of a row
            comes first, and the largest contribution of a label, whether for or against it.
        """
        self._check_fitted()
        features, table = self._read_to_explain(X)
        queries = Queries(features, *self._resources())
        if labels is None:
            rows, asked, _ = self._choose(queries, top_k, threshold).best_first()
        else:
            asked = self._find_labels(labels)
            rows, asked = np.arange(features.n_rows).repeat(len(asked)), np.tile(asked, features.n_rows)
        return explain_pairs(self, queries, table, rows, asked, n_features)

    def _read_to_explain(self: Any, X: Any) -> tuple[Features, Table | None]:
        if not self._has_features:
            raise ValueError("A model around a pipeline that reads the columns itself cannot be explained.")
        return self.schema_.read(X, type(self).__name__, self._named_device())

    def _find_labels(self: Any, labels: Any) -> np.ndarray:
        """Column numbers, from names or, where the names are no numbers, from column numbers."""
        places = {name: j for j, name in enumerate(self._names)}
        if not any(map(str.isdigit, places)):
            places |= {str(j): j for j in range(self.n_labels_)}
        wanted = [str(labels)] if np.ndim(labels) == 0 else list(map(str, labels))
        for label in (each for each in wanted if each not in places):
            raise ValueError(f"The model has no label {label!r}.{suggest(label, self._names[:5000])}")
        return np.array([places[each] for each in dict.fromkeys(wanted)], np.int64)

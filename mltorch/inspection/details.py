"""What a report shows beyond the metrics. It takes a second look at a few rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mltorch.columns.inputs import as_table
from mltorch.columns.table import IDENTIFIER, TIME, Table, is_text
from mltorch.core.base import MultiLabelClassifier
from mltorch.core.explanations import explain_pairs
from mltorch.core.queries import Queries
from mltorch.inspection import mistakes
from mltorch.inspection.labelled import Labelled
from mltorch.inspection.tally import Cells, Tally
from mltorch.persistence.rows import Chunk

ALL_LABELS = "all labels"
_PLOTTED, _POINTS, _BINS = 6, 200, 10
_EXPLAINED_LABELS, _EXPLAINED_ROWS, _FEATURES = 100, 400, 6
_SHOWN_COLUMNS, _SHOWN_CHARACTERS = 6, 240


class Details(NamedTuple):
    """Frames, in which `row` counts from 0 and leaves out blank rows."""

    curves: pd.DataFrame  # precision and recall of all labels together, and of the commonest
    calibration: pd.DataFrame  # for ten bins of scores, the mean score and the share of cells that are true
    confusions: pd.DataFrame
    worst_rows: pd.DataFrame
    likely_mislabelled: pd.DataFrame
    importance: pd.DataFrame  # for the labels most predicted, the mean size of each feature's contribution

    @classmethod
    def of(
        cls, model: MultiLabelClassifier, data: Labelled, tally: Tally, labels: pd.DataFrame, rng: np.random.Generator
    ) -> "Details":
        names, scored = np.array(data.names, object), tally.scored_cells()
        worst = mistakes.worst_rows(tally.cells, names)
        doubted = mistakes.likely_mislabelled(tally.cells, labels.assign(support=data.labels.counts))
        asked = (
            _pairs_to_explain(tally.cells, rng)
            if model._has_features and model.profile_
            else tally.cells.take(np.arange(0))
        )
        shown, described, reasons = np.union1d(worst["row"], doubted["row"]), list[Any](), []
        for rows, chunk in data.chunks(_EXPLAINED_ROWS, np.union1d(shown, asked.rows).astype(np.int64)):
            if len(own := np.flatnonzero(np.isin(rows, shown))):
                described += zip(rows[own], _describe(chunk.take(own)), strict=True)
            if (is_here := np.isin(asked.rows, rows)).any():
                features, table = model._read_to_explain(chunk.X)
                pairs = rows.searchsorted(asked.rows[is_here]), asked.labels[is_here]
                reasons.append(explain_pairs(model, Queries(features, *model._resources()), table, *pairs, _FEATURES))
        texts = pd.DataFrame([(row, *own) for row, own in described], columns=["row", "where", "content"]).astype(
            {"row": "int64"}
        )
        return cls(
            _curves(
                *scored, tally.bootstrap.row_weights[tally.sampled] @ data.labels.take(tally.sampled).matrix, names
            ),
            _calibration(*scored[1:]),
            mistakes.confusions(tally.cells, names, data.labels.n_rows),
            worst.merge(texts, on="row", how="left").assign(row=data.source_rows[worst["row"]]),
            doubted.merge(texts, on="row", how="left").assign(row=data.source_rows[doubted["row"]]),
            _importance(reasons, pd.Series(names[asked.labels]).value_counts()),
        )


def _curves(
    labels: np.ndarray,
    scores: np.ndarray,
    hits: np.ndarray,
    weights: np.ndarray,
    support: np.ndarray,
    names: np.ndarray,
) -> pd.DataFrame:
    def curve(name: str, selection: np.ndarray | slice, positive_weight: float) -> pd.DataFrame:
        curve_scores, is_positive, curve_weights = scores[selection], hits[selection], weights[selection]
        positive_scores = np.sort(curve_scores[is_positive])
        indices = np.linspace(0, len(positive_scores) - 1, min(len(positive_scores), _POINTS)).astype(int)
        thresholds = np.unique(positive_scores[indices])
        bins = thresholds.searchsorted(curve_scores, "right")
        correct, predicted = (
            np.bincount(bins, bin_weights, len(thresholds) + 1)[:0:-1].cumsum()
            for bin_weights in (curve_weights * is_positive, curve_weights)
        )
        points = {
            "threshold": thresholds[::-1],
            "precision": correct / predicted,
            "recall": correct / (positive_weight or 1),
        }
        return pd.DataFrame({"label": name, **points})

    commonest = np.argsort(-support, kind="stable")[:_PLOTTED]
    return pd.concat(
        [curve(ALL_LABELS, slice(None), support.sum()), *(curve(names[j], labels == j, support[j]) for j in commonest)],
        ignore_index=True,
    )


def _calibration(scores: np.ndarray, hits: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    bins = (scores * _BINS).astype(np.int64).clip(0, _BINS - 1)
    cells, total, true = (np.bincount(bins, terms, _BINS) for terms in (None, scores * weights, hits * weights))
    bin_weights = np.maximum(np.bincount(bins, weights, _BINS), 1e-300)
    table = pd.DataFrame({"score": total / bin_weights, "share_true": true / bin_weights, "cells": cells})
    return table[cells > 0].reset_index(drop=True)


def _pairs_to_explain(cells: Cells, rng: np.random.Generator) -> Cells:
    """Equally many random predictions of each of the labels most predicted, by row."""
    own = cells.take(rng.permutation(np.flatnonzero(cells.is_predicted)))
    chosen = np.argsort(-np.bincount(own.labels), kind="stable")[: min(_EXPLAINED_LABELS, len(np.unique(own.labels)))]
    own = own.take(np.isin(own.labels, chosen))
    turns = pd.Series(own.labels).groupby(own.labels).cumcount().to_numpy()
    own = own.take(turns.argsort(kind="stable")[: max(_EXPLAINED_ROWS, 8 * len(chosen))])
    return own.take(own.rows.argsort(kind="stable"))


def _importance(reasons: list[pd.DataFrame], n_rows: pd.Series) -> pd.DataFrame:
    columns = ["label", "feature", "is_word", "importance"]
    if not reasons:
        return pd.DataFrame(columns=columns)
    found = pd.concat(reasons)
    found["importance"] = found["contribution"].abs() / found["label"].map(n_rows).astype(float)
    table = found.groupby(columns[:3], as_index=False)["importance"].sum()
    return (
        table.sort_values("importance", ascending=False, kind="stable")
        .groupby("label")
        .head(_FEATURES)
        .reset_index(drop=True)
    )


def _describe(chunk: Chunk) -> Iterator[tuple[str, str]]:
    """Where each row of a file is, and the start of what it holds."""
    table = as_table(chunk.X)
    columns = [] if sp.issparse(table.matrix) else [j for j in range(len(table.names)) if _is_shown(table, j)]
    columns = sorted(columns, key=lambda j: j not in table.arrays)[:_SHOWN_COLUMNS]  # texts first
    cells = {table.names[j]: table.text(j).to_pylist() for j in columns}
    for row in range(table.n_rows):
        where = [table.where(row)] * isinstance(chunk.X, Table) + [
            f"{name} {own[row]}" for name, own in chunk.ids.items()
        ]
        parts = [f"{name}: {own[row][:_SHOWN_CHARACTERS]}" for name, own in cells.items() if own[row]]
        content = "; ".join(parts)
        yield ", ".join(where), content[:_SHOWN_CHARACTERS] + "…" * (len(content) > _SHOWN_CHARACTERS)


def _is_shown(table: Table, column: int) -> bool:
    is_plain = column not in table.arrays or is_text(table.arrays[column].type)
    return is_plain and table.kind(column) not in (TIME, IDENTIFIER)

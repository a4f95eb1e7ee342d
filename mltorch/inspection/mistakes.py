"""Where a model and the labels disagree: between which labels, in which rows, and who is likely to be wrong."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mltorch.inspection.tally import Cells

_MOST = 20  # rows of each table
_SURE = 0.9
_TRUSTED_SUPPORT, _TRUSTED_F1 = 10, 0.6


def confusions(cells: Cells, names: np.ndarray, n_rows: int) -> pd.DataFrame:
    """Pairs of a label that was missed and one that the same row was wrongly given, from the commonest."""
    missed, given = (
        sp.csr_array((np.ones(own.sum()), (cells.rows[own], cells.labels[own])), shape=(n_rows, len(names)))
        for own in (~cells.is_predicted, ~cells.is_true)
    )
    pairs = (missed.T @ given).tocoo()
    top = np.lexsort((pairs.col, pairs.row, -pairs.data))[:_MOST]
    columns = {"missed": names[pairs.row[top]], "given": names[pairs.col[top]], "rows": pairs.data[top].astype(int)}
    return pd.DataFrame(columns | {"share_of_misses": pairs.data[top] / missed.sum(axis=0)[pairs.row[top]]})


def worst_rows(cells: Cells, names: np.ndarray) -> pd.DataFrame:
    """By the sum, over a row's wrong labels, of the score's distance from the truth."""
    wrong = cells.take(cells.is_true != cells.is_predicted)
    errors = np.bincount(wrong.rows, abs(wrong.is_true - wrong.scores) + 1e-9)
    rows = np.argsort(-errors, kind="stable")[: min(_MOST, np.count_nonzero(errors))]
    own = cells.take(np.isin(cells.rows, rows))
    kinds = {"missed": ~own.is_predicted, "wrongly_given": ~own.is_true, "right": own.is_true & own.is_predicted}
    lists = {
        kind: [names[own.labels[mask & (own.rows == row)]].tolist() for row in rows] for kind, mask in kinds.items()
    }
    return pd.DataFrame({"row": rows, "error": errors[rows], **lists})


def likely_mislabelled(cells: Cells, labels: pd.DataFrame) -> pd.DataFrame:
    """The wrong cells that the model is surest of, among the labels that it otherwise gets right."""
    is_trusted = ((labels["support"] >= _TRUSTED_SUPPORT) & (labels["f1"] >= _TRUSTED_F1)).to_numpy()
    own = cells.take((cells.is_true != cells.is_predicted) & is_trusted[cells.labels])
    sureness = abs(own.is_true - own.scores)
    order = np.argsort(-sureness, kind="stable")[: (sureness >= _SURE).sum()]
    # Scores near 0 are far commoner than those near 1, and must not crowd them out.
    own = own.take(np.concatenate([order[own.is_true[order] == value][: _MOST // 2] for value in (False, True)]))
    return pd.DataFrame(
        {"row": own.rows, "label": labels.index[own.labels], "tagged": own.is_true, "score": own.scores}
    )

"""Predicting a file into a file, a chunk of rows at a time."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from mltorch.core.explanations import explain_pairs
from mltorch.core.outputs import CELLS_AT_ONCE
from mltorch.core.queries import Queries
from mltorch.datasets.formats.options import ExpectedColumns, FileOptions
from mltorch.datasets.readers import read_tables, reading
from mltorch.output.files import PathLike
from mltorch.persistence.files import open_model
from mltorch.persistence.rows import Chunk, id_columns, read_chunks
from mltorch.persistence.writers import LABELS, REASONS, SCORES, open_writer
from mltorch.runtime.threads import spans

_EXPLAINED_AT_ONCE = 2000  # rows
_REASON = {"label": pa.string(), "feature": pa.string(), "contribution": pa.float64(), "is_word": pa.bool_()}


def predict_file(
    model: Any,
    source: PathLike,
    output: PathLike | TextIO,
    *,
    overwrite: bool = False,
    id_column: str | Sequence[str] | None = None,
    scores: bool = False,
    top_k: int | None = None,
    threshold: float | None = None,
    with_scores: bool = False,
    explain: bool = False,
    n_features: int = 3,
    trusted: Collection[str | type] = (),
    encoder: PathLike | None = None,
    device: str = "auto",
    n_jobs: int | None = -1,
    decimal: str | None = None,
    date_order: str | None = None,
    **file_options: Any,
) -> int:
    """Write a row of predictions for each row of `source`, and return their number.

    A row of empty cells gets no labels, and no scores.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file to load with `trusted`, `encoder`, `device` and `n_jobs`
    source : path
        Any format that `datasets.load` reads. Columns are matched by name, and others are ignored.
    output : path ending in .csv, .jsonl or .parquet, or a text stream for CSV
    overwrite : bool, default=False
        Replace `output` if it exists. Without it, only a Parquet file that this function wrote is replaced. `source`
        and the model file are never replaced.
    id_column : str or list of str, optional
        Columns to carry through as text.
    scores : bool, default=False
        Write a column of scores for each label, instead of the column "labels" with the predicted names.
    top_k, threshold, with_scores
        As in `predict_tags`. With any of them, or `explain`, the names come from the best, and the column "scores" has
        their scores.
    explain : bool, default=False
        Add the column "reasons", with the `n_features` columns or words that most moved each label.
    decimal, date_order, format, separator, header_line, skip_rows, sheet, encoding
        As in `datasets.load`.
    """
    model, files = open_model(model, trusted, encoder, device, n_jobs)
    ids, n_rows, words = id_columns(id_column), 0, pa.array(model._names, pa.string())
    with_scores = model._rule(top_k, threshold) is not None or with_scores or explain
    is_wide = scores and not with_scores
    parts = [*ids, *(part.strip() for name in ids for part in name.split(","))]
    for name in set(parts) & set(model._names if is_wide else [LABELS, *[SCORES] * with_scores, *[REASONS] * explain]):
        raise ValueError(f"The identifier column cannot be {name!r}, since the output has a column of that name.")

    def answer(chunk: Chunk) -> dict[str, pa.Array]:
        if is_wide:
            found = zip(model._names, np.asarray(model.predict_proba(chunk.X)).T, strict=True)
            return {name: pa.array(own, mask=chunk.is_blank) for name, own in found}
        features, table = model._read_to_explain(chunk.X) if explain else (model._encode(chunk.X), None)
        chosen = model._choose(queries := Queries(features, *model._resources()), top_k, threshold)
        chosen = (chosen.best_first() if with_scores else chosen).without(chunk.is_blank)
        columns = {LABELS: _lists(chosen.rows, features.n_rows, words.take(chosen.labels))}
        if with_scores:
            columns[SCORES] = _lists(chosen.rows, features.n_rows, pa.array(chosen.scores))
        if explain:
            reasons = explain_pairs(model, queries, table, chosen.rows, chosen.labels, n_features)
            fields = [pa.array(reasons[name].tolist(), kind) for name, kind in _REASON.items()]
            items = pa.StructArray.from_arrays(fields, list(_REASON))
            columns[REASONS] = _lists(reasons["row"].to_numpy(), features.n_rows, items)
        return columns

    size = _EXPLAINED_AT_ONCE if explain else CELLS_AT_ONCE // (model.n_labels_ if is_wide else model._scores_per_row())
    with ExitStack() as stack, reading(source):
        write = open_writer(output, [source, *files], overwrite, stack)
        expected_columns = ExpectedColumns(model.schema_.names, known_tags=model._names)
        tables = read_tables(Path(source), FileOptions.of(file_options, expected_columns))
        for whole in read_chunks(tables, model.schema_, ids, decimal, date_order):
            for part in spans(len(whole.is_blank), size):
                chunk = whole.take(np.r_[part])
                write(pa.table(chunk.ids | answer(chunk)))
            n_rows += len(whole.is_blank)
    return n_rows


def _lists(rows: np.ndarray, n_rows: int, items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(rows.searchsorted(np.arange(n_rows + 1)).astype(np.int32), items)

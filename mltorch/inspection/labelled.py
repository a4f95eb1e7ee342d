"""Rows with their true labels, for a fitted model. The labels are read first, and the features a chunk at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mltorch.columns.frames import as_frame, as_rows, check_same_order
from mltorch.columns.label_columns import LabelValues
from mltorch.columns.label_matching import match_labels
from mltorch.columns.label_options import LabelOptions
from mltorch.columns.limits import DataError, warn_of
from mltorch.columns.table import Table
from mltorch.core.base import MultiLabelClassifier
from mltorch.core.labels import Labels, read_targets
from mltorch.datasets import Dataset
from mltorch.datasets.formats.options import ExpectedColumns, FileOptions
from mltorch.datasets.header_rows import check_header_rows, drop_non_data_rows
from mltorch.datasets.loading import read_frame, resolve
from mltorch.datasets.long_format import find_items, may_be_long, merge_items
from mltorch.datasets.readers import read_tables, reading
from mltorch.datasets.roles import Roles
from mltorch.datasets.totals import Totals
from mltorch.features.containers import from_tensor
from mltorch.inspection.label_finding import find_best_separator, find_label_columns
from mltorch.persistence.rows import Chunk, read_chunks
from mltorch.runtime.threads import spans


@dataclass
class Labelled:
    """Rows whose labels are all unknown are excluded from `labels`, `weights` and `chunks`."""

    labels: Labels  # the model's, and then the new ones
    names: list[str]
    absent: np.ndarray  # the model's labels that the rows do not mention
    read: Callable[[], Iterator[Chunk]]  # all rows from the start, without those that are blank
    source_rows: np.ndarray  # for each row of `labels`, its index among the rows of `read`
    source_row_count: int
    name: str = "data"
    files: list[Path] = field(default_factory=list)
    weights: np.ndarray | None = None  # by row

    @classmethod
    def of(
        cls, model: MultiLabelClassifier, source: Any, Y: Any, ids: Sequence[str], options: dict[str, Any]
    ) -> "Labelled":
        """`source` is a path, a frame with the labels in it, a `Dataset`, or the X of Y."""
        if Y is None and not isinstance(source, Dataset):
            if not isinstance(source, str | os.PathLike) and as_frame(source) is None:
                raise ValueError(
                    f"Give the labels Y, or a file, frame or Dataset that has them, got {type(source).__name__}."
                )
            return _from_table(model, source, ids, **options)
        for name in [*options, *(["id_column"] if ids else [])]:
            raise ValueError(f"{name} is for a file, or a frame that holds the labels too.")
        data = source if Y is None else None
        check_same_order(X=source, Y=Y)
        X, Y = (data.X, data.get_label_values()) if data else (as_rows(from_tensor(source)), Y)
        given, whole = read_targets(Y, X.shape[0]), Chunk(X, {}, np.zeros(X.shape[0], bool))
        given = given._replace(from_tags=data.from_tags) if data else given
        with reading(data.name if data else "Y"):
            found = cls.matched(model, given, lambda: iter([whole]), data.weights if data else None)
        return replace(found, name=data.name, files=data.files) if data else found

    @classmethod
    def matched(
        cls,
        model: MultiLabelClassifier,
        given: LabelValues,
        read: Callable[[], Iterator[Chunk]],
        weights: np.ndarray | None,
    ) -> "Labelled":
        row_count, rows = given.values.shape[0], np.flatnonzero(~given.find_unknown_rows())
        if not len(rows):
            raise DataError("every label is unknown.")
        values, absent = match_labels(given.take(rows), model.label_names_, model.n_labels_)
        labels = Labels.of(values)
        labels = labels.with_ancestors(model._hierarchy.pairs) if model._hierarchy else labels
        absent, weights = absent[labels.counts[absent] == 0], None if weights is None else weights[rows]
        return cls(labels, values.names or [], absent, read, rows, row_count, weights=weights)

    def chunks(self, size: int, wanted: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Chunk]]:
        """All rows, or the `wanted` ones, which ascend, with their numbers."""
        first, wanted = 0, np.arange(self.labels.n_rows) if wanted is None else wanted
        source_rows = self.source_rows[wanted]
        for chunk in self.read():
            start, stop = source_rows.searchsorted([first, first + len(chunk.is_blank)])
            for part in spans(stop, size, start):
                yield wanted[part], chunk.take(source_rows[part] - first)
            first += len(chunk.is_blank)
        if first != self.source_row_count:
            raise DataError(f"{self.name} has changed while it was read.")


def _from_table(
    model: MultiLabelClassifier,
    source: Any,
    ids: Sequence[str],
    *,
    labels: Any = None,
    tags: Any = None,
    tag_separator: str | None = None,
    whole_tags: Any = None,
    unknown_label: Any = None,
    blank_label: int | str | None = None,
    merge_rows: bool | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    data_dir: Any = None,
    **file_options: Any,
) -> Labelled:
    path = resolve(source, data_dir) if isinstance(source, str | os.PathLike) else None
    options = FileOptions.of(file_options, ExpectedColumns(model.schema_.names, tags, tag_separator, model._names))
    label_options = LabelOptions.from_arguments(unknown_label, blank_label, whole_tags, model._names)
    held = None if path else read_frame(source, options.skip_rows, tags)

    def tables() -> Iterator[Table]:
        for table in [held] if held else read_tables(Path(path or ""), options):
            if (rows := drop_non_data_rows(table)).n_rows:
                yield rows

    def read() -> Iterator[Chunk]:
        with reading(path or "The frame"):
            totals = Totals(given)
            for chunk in read_chunks(tables(), model.schema_, ids, decimal, date_order):
                totals.check(chunk.X)
                yield chunk

    with reading(path or "The frame"):
        with closing(tables()) as parts:  # type: ignore[type-var]
            if (first := next(parts, None)) is None:
                raise DataError("there are no rows of data.")
            if labels is None and tags is None:
                labels, tags = find_label_columns(model, first, tag_separator, label_options, options.skip_rows)
            roles = Roles.choose(first, path, labels, tags, None, None)
            check_header_rows(first, roles.labels, options.skip_rows)
            selections = [roles.select_labels(first)]
            for part in parts:
                if len(part.names) > len(first.names):  # JSON Lines may add keys
                    roles = Roles.choose(part, path, labels, tags, None, None)
                selections.append(roles.select_labels(part))
        cells, label_roles = Table.join([table for table, _ in selections]), selections[-1][1]
        if tag_separator is None and not cells.classes:
            label_roles.tag_columns = [
                column._replace(separator=find_best_separator(cells, column, None, label_options).separator)
                for column in label_roles.tag_columns
            ]
        given = label_roles.read_labels(cells, tag_separator, label_options)
        given = given._replace(from_tags=given.from_tags or first.open_ended)  # LIBSVM names only those that occur
        if may_be_long(given, merge_rows):  # then only all the rows together show which are one item
            held = Table.join(list(tables()))
            features, others = roles.split_by(held, model.schema_.names)
            if (items := find_items(held, features, others, given, merge_rows)) is not None:
                held, given = merge_items(held, given, items)
        warn_of(given.notes)
        found = Labelled.matched(model, given, read, (held or cells).weights)
    return replace(found, name=path.name, files=[path]) if path else found

"""`load`: from a name, a file or a frame to a dataset."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mltorch.columns.encoder_spec import make_encoder_spec
from mltorch.columns.frames import LOADED, as_frame, frame_of, table_of
from mltorch.columns.kinds import ColumnReader, check_finite, describe_identifiers, without_identifiers
from mltorch.columns.label_columns import LabelValues
from mltorch.columns.label_options import LabelOptions, to_list
from mltorch.columns.limits import DataError, warn_of
from mltorch.columns.names import Names
from mltorch.columns.parents import pairs_of, with_ancestors
from mltorch.columns.table import CATEGORY, IDENTIFIER, NUMBER, TEXT, TIME, Column, Table, texts_of
from mltorch.columns.times import as_datetimes
from mltorch.columns.words import EMPTY, Words
from mltorch.datasets import catalog
from mltorch.datasets.dataset import Dataset
from mltorch.datasets.formats.options import ExpectedColumns, FileOptions
from mltorch.datasets.formats.streams import inner_name
from mltorch.datasets.generated import GENERATED
from mltorch.datasets.header_rows import check_header_rows, drop_non_data_rows, skip_leading_rows
from mltorch.datasets.joining import read_like
from mltorch.datasets.label_selection import find_xml, read_xml
from mltorch.datasets.long_format import find_items, merge_items
from mltorch.datasets.readers import read_tables, reading
from mltorch.datasets.restating import check_not_restated
from mltorch.datasets.roles import Roles
from mltorch.datasets.totals import Totals
from mltorch.output.files import PathLike
from mltorch.runtime.checks import check_choice, check_integer, suggest, with_small_indices


def load(
    source: Any,
    *,
    labels: Any = None,
    tags: Any = None,
    tag_separator: str | None = None,
    whole_tags: Any = None,
    unknown_label: Any = None,
    blank_label: int | str | None = None,
    min_count: int | None = None,
    ignore: Any = None,
    keep: Any = None,
    nominal: Any = None,
    text: Any = None,
    encoder: PathLike | None = None,
    encoder_prefix: str | None = None,
    groups: str | None = None,
    time: str | None = None,
    merge_rows: bool | None = None,
    format: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    header_line: int | None = None,
    skip_rows: int | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    data_dir: PathLike | None = None,
    like: Dataset | None = None,
) -> Dataset:
    """Read a multi-label dataset. Whatever is left out or merged is said in a `DataWarning`, and in `notes`.

    Parameters
    ----------
    source : str, path or frame
        A file (ARFF, CSV, TSV, Parquet, JSON Lines, Excel, fastText, LIBSVM or .npz; plain, .gz, .bz2, .xz or .zip),
        a frame of pandas, polars or Arrow, the name of a public dataset such as "yeast", or "synthetic",
        "synthetic-text" or "mediamill-shaped" for generated data.
    labels : optional
        The label columns, where the file does not say: a list of names, a pattern such as "tag_*", "first:N" or
        N, "last:N" or -N, or the path of a Mulan XML file. They keep the file's order.
    tags : names or patterns, optional
        Instead of `labels`, the columns of tags, whose union is taken. "labels.name" selects a key of objects.
    tag_separator : str, optional
        The delimiter between tags, if it is ambiguous.
    whole_tags : str or list of str, optional
        Tags that contain the delimiter, and are not split.
    unknown_label : value or list of values, optional
        Cell values, such as -1, that mean an unknown label.
    blank_label : {0, 1, "unknown"}, optional
        The meaning of a blank label cell. By default it is inferred, and an ambiguous file is refused.
    min_count : int, optional
        Drop the labels that fewer rows have. With `like`, drop those that the training set lacks.
    ignore, keep : names or patterns, optional
        Columns to leave out of the features, and columns to use although they look like identifiers or restate
        the labels.
    nominal, text : names or patterns, optional
        Columns that hold categories, or free text, whatever they look like.
    encoder : str or path, optional
        A sentence-transformers model, by its name or folder. Any method that is fitted on `X` embeds the texts with it.
    encoder_prefix : str, optional
        Put before every text that `encoder` embeds. The e5 models expect "query: ".
    groups : str, optional
        A column, left out of the features, whose equal values stay on one side of every split.
    time : str, optional
        The column of dates or numbers that orders the rows for validation. The default is a date column, if there is
        one. It remains a feature, unless it is a running number.
    merge_rows : bool, optional
        Whether rows that differ only in their tags are one item. By default they are if the table has one tag to
        a row, and the rows cannot be equal by chance.
    format, separator, header_line, sheet, encoding : optional
        For what the file's name or content does not settle. Lines count from 1; 0 means no header.
    skip_rows : int, optional
        The number of rows under the header that hold no data, such as a survey's questions.
    decimal : {".", ","}, optional
    date_order : {"day", "month", "year"}, optional
        The decimal mark, and what comes first in a date such as 01/02/2024, where a column does not show it.
    data_dir : path, optional
        A folder that holds the public datasets as NAME/NAME.arff, so that nothing is downloaded. The default
        is the environment variable MLTORCH_DATA.
    like : Dataset, optional
        For a test set, its training set, whose columns and kinds it takes.

    Raises
    ------
    DataError
        If the data cannot be read as asked.
    """
    encoder_spec = make_encoder_spec(encoder, encoder_prefix)
    check_choice("merge_rows", merge_rows, (None, True, False))
    if isinstance(source, str) and source.lower() in GENERATED and not Path(source).is_file():
        return GENERATED[source.lower()]().with_encoder(encoder_spec)
    path = resolve(source, data_dir) if isinstance(source, str | os.PathLike) else None
    reader = ColumnReader(decimal=decimal, date_order=date_order)
    with reading(path or "The frame"):
        known_tags = like.label_names if like else ()
        label_options = LabelOptions.from_arguments(unknown_label, blank_label, whole_tags, known_tags)
        expected = ExpectedColumns(labels, tags, tag_separator)
        options = FileOptions(format, encoding, separator, header_line, sheet, skip_rows, expected)
        table = Table.join(list(read_tables(path, options))) if path else read_frame(source, skip_rows, tags)
        if not (table := drop_non_data_rows(table)).n_rows:
            raise DataError("there are no rows of data.")
        roles = Roles.choose(table, path, labels, tags, ignore, groups)
        check_header_rows(table, roles.labels, skip_rows)
        xml = Path(labels) if str(labels).lower().endswith(".xml") else find_xml(path) if path else None
        Y = roles.read_labels(table, tag_separator, label_options)
        if xml and xml.is_file() and not roles.are_tags and (labels is None or str(labels).lower().endswith(".xml")):
            Y = with_ancestors(Y, pairs_of(read_xml(xml), Y.names or []))
        if not Y.names and like is None:
            raise DataError(f"the column {table.names[roles.labels[0]]!r} holds no tags.")
        reader.keep = {table.names[j] for j in Names(table.names).choose(keep, "keep")}
        table = _declare(table, reader, nominal, text)
        features = roles.features(table)
        if (first := find_items(table, features, roles.ignored + roles.groups, Y, merge_rows)) is not None:
            table, Y = merge_items(table, Y, first)
        Y = Y if min_count is None else _without_rare(Y, check_integer("min_count", min_count, 1), like)
        Y = Y._replace(stays_sparse=like is not None and sp.issparse(like.Y))
        if like is None:
            check_not_restated(table, features, Y, reader.keep)
            settled, identifiers = without_identifiers(reader.read(table.select(features)))
        else:
            settled, identifiers = read_like(table.select(features), like.settled(), reader), []
        Totals(Y).check(settled)
        X, Y = frame_of(settled), Y if Y.names else _no_labels(table.n_rows, like)._replace(unknown_rows=Y.unknown_rows)
        data = Dataset(
            with_small_indices(X) if sp.issparse(X) else X,
            Y,
            settled.names,
            weights=table.weights,
            groups=_read_groups(table, roles.groups[0]) if roles.groups else None,
            time=None if time is None else _read_time(table, time, decimal, date_order),
        )
        data.from_tags |= table.open_ended  # LIBSVM too names only the labels that occur
        if isinstance(data.X, pd.DataFrame):
            data.X.attrs[LOADED] = True
    data.left_out = dict.fromkeys(filter(None, identifiers), IDENTIFIER)
    data.left_out |= {table.names[j]: "ignored" for j in roles.ignored} | {
        table.names[j]: "groups" for j in roles.groups
    }
    data.notes = [*describe_identifiers(identifiers), *reader.notes, *Y.notes]
    if path:
        data.name, data.files = inner_name(path).stem, [path, xml] if xml else [path]
    warn_of(data.notes)
    return data.with_encoder(encoder_spec)


def resolve(source: PathLike, data_dir: PathLike | None = None) -> Path:
    """The file that `source` stands for, downloaded if need be."""
    path = Path(source).expanduser()
    if not isinstance(source, str) or path.is_file() or path.name != source or path.suffix:
        return path
    if source.lower() in catalog.CATALOG:
        return catalog.fetch(source.lower(), data_dir)
    known = [*catalog.CATALOG, *GENERATED]
    raise FileNotFoundError(
        f"{source!r} is neither a file nor a known dataset.{suggest(source, known)} The datasets are "
        f"{', '.join(known)}."
    )


def read_frame(source: Any, skip_rows: int | None = None, tags: Any = None) -> Table:
    """The named levels of a pandas index are columns, and identifiers, as they are in Parquet.

    Dicts in the columns that `tags` names are serialized, so that the tags can be extracted from them.
    """
    if (frame := as_frame(source)) is None:
        raise ValueError(
            f"load takes a name, a path or a frame, got {type(source).__name__}. For arrays use Dataset(X, Y)."
        )
    levels = (
        [name for name in frame.index.names if name and name not in frame] if isinstance(frame, pd.DataFrame) else []
    )
    table = table_of(
        frame.assign(**{str(name): frame.index.get_level_values(name) for name in levels}) if levels else frame
    )
    if table.positional:  # a file's columns are chosen by name, and so are these
        table.names, table.positional = [str(j) for j in range(len(table.names))], False
    table.declared |= {len(table.names) - 1 - at: Column(IDENTIFIER) for at in range(len(levels))}
    for index, name in enumerate(table.names if isinstance(frame, pd.DataFrame) else ()):
        if any(f"{item}.".startswith(f"{name}.") for item in to_list(tags)) and index < frame.shape[1]:
            column = frame.iloc[:, index]
            if column.dtype == object and any(isinstance(cell, dict) for cell in column):
                table.arrays[index] = texts_of(column)
    check_finite(table)
    return next(skip_leading_rows([table], skip_rows), table.take(np.arange(0)))


def _declare(table: Table, reader: ColumnReader, nominal: Any, text: Any) -> Table:
    """The user's word on a column's kind replaces the format's."""
    names, arrays, categories = Names(table.names), dict(table.arrays), dict(table.categories)
    declared = {
        j: own for j, own in table.declared.items() if own.kind != IDENTIFIER or table.names[j] not in reader.keep
    }
    for option, kind, chosen in (("nominal", CATEGORY, nominal), ("text", TEXT, text)):
        for j in names.choose(chosen, option):
            declared[j] = Column(kind)
            if kind == TEXT or j not in categories:
                arrays[j] = table.text(j)
                categories.pop(j, None)
    return replace(table, declared=declared, arrays=arrays, categories=categories)


def _without_rare(labels: LabelValues, least: int, like: Dataset | None) -> LabelValues:
    names = np.array(labels.names or [], object)
    is_kept = pd.Index(names).isin(like.label_names) if like else (labels.values == 1).sum(axis=0) >= least
    if not (is_kept.any() or like):
        raise DataError(f"no label has {least:,} rows. Lower min_count (--min-count).")
    pairs = None if labels.parents is None else pairs_of(names[labels.parents].tolist(), names[is_kept].tolist())
    why = "are not in the training set" if like else f"have fewer than {least:,} rows"
    notes = [f"{(~is_kept).sum():,} of the {len(names):,} labels {why}, and are dropped."] * (not is_kept.all())
    values = labels.values[:, np.flatnonzero(is_kept)]
    return labels._replace(values=values, names=names[is_kept].tolist(), notes=[*labels.notes, *notes], parents=pairs)


def _no_labels(n_rows: int, like: Dataset | None) -> LabelValues:
    assert like
    return LabelValues(sp.csr_array((n_rows, len(like.label_names)), dtype=np.int8), like.label_names)


def _read_groups(table: Table, column: int) -> Any:
    words = Words.of(table.text(column)).without(EMPTY).merged_by_case()[0]
    if (words.places < 0).any():
        raise DataError(f"{table.where(int(words.places.argmin()))}: the group in {table.names[column]!r} is missing.")
    return words.words.to_numpy(zero_copy_only=False)[words.places]


def _read_time(table: Table, name: str, decimal: str | None, date_order: str | None) -> np.ndarray:
    """Return the column `name` as datetimes or numbers."""
    column = replace(table.select([Names(table.names).require(name, "time")]), declared={}, all_features=True)
    column = ColumnReader(decimal=decimal, date_order=date_order).read(column)
    if len(column.names) > 1 or column.kind(0) not in (None, NUMBER, TIME):
        raise DataError(f"time= (--time) must name a column of dates or numbers, but {name!r} holds other values.")
    values = column.numbers([0])[:, 0]
    if np.isnan(values).any():
        raise DataError(f"{table.where(int(np.isnan(values).argmax()))}: the time in {name!r} is missing.")
    return as_datetimes(values) if column.kind(0) == TIME else values

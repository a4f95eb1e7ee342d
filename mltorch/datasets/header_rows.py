"""Rows that are not data: blank rows, repeated headers, and further header rows such as a survey's questions."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.label_columns import is_label_value
from mltorch.columns.limits import DataError
from mltorch.columns.table import Table, is_text
from mltorch.datasets.formats.headers import find_repeated_headers
from mltorch.runtime.checks import check_integer

_MAX_HEADER_ROWS, _SAMPLE_ROWS, _MIN_DATA_ROWS, _MAX_COLUMNS = 5, 300, 10, 100
_QUESTION = re.compile(r"\w \w.*\?|\w.*[\uff1f\u061f]")


def drop_non_data_rows(table: Table) -> Table:
    """Return `table` without blank rows and repeats of the header."""
    mask = table.blank_rows()
    if table.separator is None:  # the CSV reader has dropped the repeats
        mask |= find_repeated_headers(table)
    return table.take(np.flatnonzero(~mask)) if mask.any() else table


def skip_leading_rows(tables: Iterable[Table], skip_rows: int | None) -> Iterator[Table]:
    """Yield the parts of a file without its first `skip_rows` non-blank rows. Line numbers stay correct."""
    remaining, offset = check_integer("skip_rows", skip_rows or 0, 0), 0
    for table in tables:
        start = 0
        if remaining:
            filled_rows = np.flatnonzero(~table.blank_rows())
            start = filled_rows[remaining - 1] + 1 if len(filled_rows) >= remaining else table.n_rows
            remaining, offset = max(0, remaining - len(filled_rows)), offset + int(start)
        if not offset:
            yield table
        elif start < table.n_rows:
            yield replace(
                table.take(np.arange(start, table.n_rows)) if start else table,
                locate=lambda row, locate=table.locate, offset=offset: locate(row + offset),  # type: ignore[misc]
                first_row=table.first_row + int(start) - offset,
            )


def check_header_rows(table: Table, label_columns: list[int], skip_rows: int | None) -> None:
    """Refuse rows that belong to a header, and would otherwise become labels."""
    _check_partial_repeats(table, label_columns[0])
    check_leading_rows(table, label_columns, skip_rows)


def _check_partial_repeats(table: Table, label_column: int) -> None:
    """Refuse a row in which a label column and another column hold their own names, while most rows do not."""
    columns = [column for column, cells in table.arrays.items() if is_text(cells.type) and table.names[column]]

    def find_name(column: int) -> np.ndarray:
        cells = table.arrays[column].cast(pa.large_string())
        return np.asarray(pc.equal(cells, table.names[column]).fill_null(False))

    if label_column not in columns or is_label_value(table.names[label_column]):
        return
    is_name = find_name(label_column)
    # In a column that holds one option's text or nothing, every value may equal the name.
    if not 0 < 2 * is_name.sum() < table.n_rows - table.arrays[label_column].null_count:
        return
    for column in columns:
        if column != label_column and np.array_equal(find_name(column), is_name):
            raise DataError(
                f"{table.where(int(is_name.argmax()))} repeats the column names {table.names[label_column]!r} and "
                f"{table.names[column]!r}, but not the whole header. Remove that row."
            )


def check_leading_rows(table: Table, label_columns: list[int], skip_rows: int | None) -> None:
    """Refuse first rows that describe the columns, unless `skip_rows` was given.

    In such a row every label cell has a value that no other row has, and some cell looks like a column's description.
    """
    columns = [column for column, cells in table.arrays.items() if is_text(cells.type)]
    labels = [column for column in label_columns if column in columns][:_MAX_COLUMNS]
    if table.all_features or skip_rows == 0 or not labels:
        return
    cells = {
        column: [(cell or "").strip() for cell in table.arrays[column][:_SAMPLE_ROWS].to_pylist()]
        for column in {*labels, *columns[:_MAX_COLUMNS]}
    }
    tags = {column: [_split_tags(cell) for cell in cells[column]] for column in labels}
    counts = {column: Counter(tag for row in tags[column] for tag in row) for column in labels}
    is_unique = [
        any(tags[column][row] for column in labels)
        and all(any(counts[column][tag] == 1 for tag in tags[column][row]) for column in labels if tags[column][row])
        and not any(_is_label_value(cells[column][row]) for column in labels if cells[column][row])
        for row in range(min(table.n_rows, _SAMPLE_ROWS))
    ]
    candidate_count = min([*is_unique, False].index(False), _MAX_HEADER_ROWS, table.n_rows - 1)
    data_rows = is_unique[candidate_count:]
    has_fixed_vocabulary = len(data_rows) >= _MIN_DATA_ROWS and np.mean(data_rows) < 0.05

    def is_description(row: int, column: int) -> bool:
        cell, others = cells[column][row], list(filter(None, cells[column][candidate_count:]))
        if '"ImportId"' in cell:  # Qualtrics
            return True
        if skip_rows is not None or not cell or _is_label_value(cell):
            return False
        if cell == "Open-Ended Response":  # SurveyMonkey
            return True
        if column in labels and (_QUESTION.search(cell) or _normalize(cell) == _normalize(table.names[column])):
            return True
        if not has_fixed_vocabulary or not others:
            return False
        if all(other[0].isdigit() or is_label_value(other) for other in others):  # numbers, dates, yes and no
            return (cell[0].isalpha() or cell == "-") and (column not in labels or len(labels) > 1 or " " in cell)
        if column not in labels:
            return _normalize(cell) == _normalize(table.names[column])
        max_words = max(
            (len(tag.split()) for row_tags in tags[column][candidate_count:] for tag in row_tags), default=0
        )
        return any(len(tag.split()) > max_words + 1 for tag in tags[column][row])

    for row in reversed(range(candidate_count)):
        if any(is_description(row, column) for column in cells):
            count, value = (skip_rows or 0) + row + 1, next(filter(None, (cells[column][0] for column in labels)))
            raise DataError(
                f"{table.where(0)} seems to describe the columns: its label {value[:60]!r} occurs in no other row. "
                f"Skip the rows under the header with skip_rows={count} (--skip-rows {count}). If it is data, give 0."
            )


def _is_label_value(cell: str) -> bool:
    return cell != "-" and is_label_value(cell)  # a row of units has a dash for a column without one


def _split_tags(cell: str) -> set[str]:
    return {tag for part in re.split(r"""[;,|\t\[\]"']""", cell.casefold()) if (tag := part.strip())}


def _normalize(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()

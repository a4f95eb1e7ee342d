"""Finding the row with the columns' names, in a CSV file or a sheet."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.limits import DataError
from mltorch.columns.names import strip_duplicate_suffix
from mltorch.columns.table import Table, is_text

SAMPLE = 60  # rows from which the layout is read
_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?", re.IGNORECASE)


class Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]


def find_header(sample: list[Record], width: int) -> Record:
    """The first row that names most of the columns. A title above it fills only a cell or two."""
    used = max((sum(map(bool, each.cells)) for each in sample if len(each.cells) == width), default=1)
    header = next(
        (each for each in sample if len(each.cells) >= width and 2 * sum(map(bool, each.cells)) > used), sample[0]
    )
    named = [cell for cell in header.cells if cell]
    numbers = [cell for cell in named if _NUMBER.fullmatch(cell)]
    counted = numbers in ([str(first + i) for i in range(len(numbers))] for first in (0, 1)) and len(numbers) > 2
    if 2 * len(numbers) > len(named) and not counted:
        raise DataError(
            f"line {header.line} holds numbers, and not the names of {width} columns. Give the header's line with "
            "header_line= (--header-line), or 0 if there is none."
        )
    return header


def find_header_after_comments(sample: list[Record], width: int, is_header: Callable[[list[str]], bool]) -> Record:
    """Like `find_header`, for text that may start with # comments, the last of which may be the header.

    `is_header` returns whether cells include a column that the caller expects.
    """
    comments = list(takewhile(_is_comment, sample))
    rows = sample[len(comments) :]
    if not comments or not rows:
        return _find_expected_header(sample, width, is_header)
    if len(comments) > 1 and all(len(record.cells) == width for record in comments) and is_header(comments[0].cells):
        return comments[0]  # the first column is named "#", and holds values such as "#12"
    header = strip_comment_marker(comments[-1], sample)
    if len(header.cells) != width or (is_header(rows[0].cells) and not is_header(header.cells)):
        return _find_expected_header(rows, width, is_header)
    is_column_name = len(comments) == 1 and not comments[0].cells[0].startswith("# ")  # such as "#" or "#id"
    if is_column_name or is_header(header.cells) or any(map(_NUMBER.fullmatch, rows[0].cells)):
        return header
    raise DataError(
        f"the header may be the comment on line {header.line}, or line {rows[0].line}. Give its line with "
        "header_line= (--header-line)."
    )


def _find_expected_header(sample: list[Record], width: int, is_header: Callable[[list[str]], bool]) -> Record:
    """Prefer a first row that names an expected column, even if most of its cells are empty."""
    header, first = find_header(sample, width), sample[0]
    return first if len(first.cells) == width and is_header(first.cells) and not is_header(header.cells) else header


def strip_comment_marker(header: Record, sample: list[Record]) -> Record:
    """Remove the # from a header that ends a block of comments. A lone header such as "# of items" keeps it."""
    if not (_is_comment(header) and _is_comment(sample[0]) and sample[0].line < header.line):
        return header
    return header._replace(cells=[header.cells[0].lstrip("# ") or "#", *header.cells[1:]])


def _is_comment(record: Record) -> bool:
    return record.cells[0].startswith("#")


def is_repeated_header(cells: Sequence[str | None], names: Sequence[str]) -> bool:
    """Return whether a row's `cells` are the column `names`, ignoring case and a byte-order mark."""
    are_equal = (_normalize_name(cell) == _normalize_name(name) for cell, name in zip(cells, names, strict=True))
    return len(cells) == len(names) and all(are_equal) and _can_repeat(names)


def find_repeated_headers(table: Table) -> np.ndarray:
    """Return the mask of the rows that repeat the header, as concatenated files do. Refuse a reordered header."""
    mask, columns = np.zeros(table.n_rows, bool), range(len(table.names))
    named = [column for column in columns if _normalize_name(table.names[column])]
    if not (_can_repeat(table.names) and all(j in table.arrays and is_text(table.arrays[j].type) for j in named)):
        return mask
    normalized = sorted(_normalize_name(table.names[column]) for column in named)
    rows, name_set = np.arange(table.n_rows), pa.array([*normalized, *map(str.lower, table.names)], pa.large_string())
    max_length = max(len(name.encode()) for name in table.names)
    for column in sorted(named, key=lambda column: table.arrays[column].nbytes):
        cells = table.arrays[column] if len(rows) == table.n_rows else table.arrays[column].take(rows)
        cells = pc.utf8_trim(cells.cast(pa.large_string()), '\ufeff" ')
        is_short = np.asarray(pc.less_equal(pc.binary_length(cells), max_length).fill_null(False))
        if not len(rows := rows[is_short][np.asarray(pc.is_in(pc.utf8_lower(cells.filter(is_short)), name_set))]):
            return mask
    for row in rows.tolist():
        values = [table.arrays[column][row].as_py() for column in named]
        mask[row] = is_repeated_header(values, [table.names[column] for column in named])
        if not mask[row] and sorted(map(_normalize_name, values)) == normalized:
            raise DataError(
                f"{table.where(row)} repeats the header with the columns in another order. Give the concatenated files "
                "the same column order."
            )
    return mask


def _can_repeat(names: Sequence[str]) -> bool:
    """Return False if a data row could equal the header: with a single name, or with numbers as names."""
    return len({name for name in names if name and not _NUMBER.fullmatch(name)}) > 1


def _normalize_name(cell: str | None) -> str:
    return strip_duplicate_suffix((cell or "").strip('\ufeff" ')).lower()

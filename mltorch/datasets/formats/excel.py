"""Reading one sheet of an Excel workbook."""

import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from mltorch.columns.frames import cells_of
from mltorch.columns.limits import DataError
from mltorch.columns.table import Table, texts_of
from mltorch.datasets.formats.excel_xml import check_formulas_calculated, check_sheet_sizes
from mltorch.datasets.formats.headers import SAMPLE, Record, find_header
from mltorch.datasets.formats.options import FileOptions
from mltorch.datasets.formats.streams import seekable
from mltorch.runtime.checks import import_extra

type MergedRange = tuple[tuple[int, int], tuple[int, int]]  # The zero-based (row, column) of its first and last cells.


def read_excel(path: Path, options: FileOptions) -> Iterator[Table]:
    """A formula gives the value that was saved with it, and an error cell its literal text, such as #REF!."""
    rows, merged_ranges = _read_sheet(path, options.sheet)
    skipped = max(0, (options.header_line or 0) - 1)
    records = (Record(line, line, _words(row)) for line, row in enumerate(rows[skipped:], skipped + 1))
    sample = list(islice((record for record in records if any(record.cells)), SAMPLE))
    if not sample:
        raise DataError("the sheet is empty.")
    if options.header_line == 0:
        names, first = [f"x{j}" for j in range(len(rows[0]))], sample[0].line - 1
        _fill_merged_ranges(rows, merged_ranges)
    else:
        header = sample[0] if options.header_line else find_header(sample, len(rows[0]))
        _fill_merged_ranges(rows, merged_ranges)  # Only now, or a merged title would look like a header.
        names, first = _read_header(rows, header.line - 1, merged_ranges)
    if first < len(rows):
        arrays = map(_cells, zip(*rows[first:], strict=True))
        yield Table.of_arrays(names, arrays, locate=lambda row: f"row {first + row + 1}")


def _read_sheet(path: Path, sheet_name: str | None) -> tuple[list[list[Any]], list[MergedRange]]:
    """Return the sheet's values by row, starting at A1, and its merged ranges."""
    calamine = import_extra("python_calamine", "excel", "Reading a workbook")
    source = seekable(path)
    if is_xlsx := zipfile.is_zipfile(source):
        check_sheet_sizes(source, path.stat().st_size)
    if not isinstance(source, Path):
        source.seek(0)
    try:
        with calamine.CalamineWorkbook.from_object(source) as book:
            sheet = _choose_sheet(book, sheet_name, calamine.SheetVisibleEnum.Visible)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except BaseException as error:  # the library's panics are no Exception
        if isinstance(error, calamine.CalamineError) or type(error).__name__ == "PanicException":
            raise DataError(f"it is damaged, or is not an Excel workbook: {error}") from None
        raise
    if is_xlsx:
        check_formulas_calculated(source, sheet.name)
    for row in rows:
        if calamine.CellError in map(type, row):
            row[:] = [value.value if isinstance(value, calamine.CellError) else value for value in row]
    return rows, sheet.merged_cell_ranges


def _fill_merged_ranges(rows: list[list[Any]], merged_ranges: list[MergedRange]) -> None:
    """Copy the first value of each merged range to its other cells, in place.

    Two cases are layout and not data: an empty row stays empty, so a record that is two rows high is not duplicated,
    and a range across all the columns, such as a footnote, is not copied into the label columns.
    """
    if not (merged_ranges and rows):
        return
    is_filled = [any(value != "" for value in row) for row in rows]
    filled_columns = [index for index in range(len(rows[0])) if any(row[index] != "" for row in rows)] or [0]
    remaining_cell_count = len(rows) * len(rows[0])
    for (top, left), (bottom, right) in merged_ranges:
        row_indices, column_count = range(top, min(bottom + 1, len(rows))), min(right + 1, len(rows[0])) - left
        spans_table = left <= filled_columns[0] < filled_columns[-1] <= right
        if not row_indices or column_count <= 0 or spans_table:
            continue
        remaining_cell_count -= len(row_indices) * column_count
        if remaining_cell_count < 0:
            raise DataError("it is damaged: its merged cells overlap.")
        values = [rows[top][left]] * column_count
        for row_index in row_indices:
            if is_filled[row_index]:
                rows[row_index][left : left + column_count] = values


def _read_header(rows: list[list[Any]], row_index: int, merged_ranges: list[MergedRange]) -> tuple[list[str], int]:
    """Return the column names and the index of the first data row.

    The header starts at `row_index` and extends as far down as its merged cells. A column's lowest text is its name.
    """
    bottoms = [bottom for (top, _), (bottom, _) in merged_ranges if top <= row_index <= bottom < len(rows) - 1]
    stop = max(bottoms, default=row_index) + 1
    columns = zip(*map(_words, rows[row_index:stop]), strict=True)
    return [next(filter(None, reversed(texts)), "") for texts in columns], stop


def _words(row: list[Any]) -> list[str]:
    return [(word or "").strip() for word in texts_of(row).to_pylist()]


def _cells(values: tuple[Any, ...]) -> Any:
    """A time at midnight comes as a date, and an empty cell as empty text."""
    if set(map(type, values)) == {float}:
        return pa.array(values, pa.float64())
    return cells_of([None if v == "" else datetime.combine(v, time()) if type(v) is date else v for v in values])


def _choose_sheet(book: Any, wanted: str | None, visible: Any) -> Any:
    read = partial(book.get_sheet_by_name, load_merged_cells=True)
    if wanted is None:
        sheets = (read(each.name) for each in book.sheets_metadata if each.visible == visible)
        filled = [sheet for sheet in sheets if sheet.height] or [read(book.sheet_names[0])]
        found = [sheet for sheet in filled if min(sheet.height, sheet.width) > 1] or filled  # and not a page of notes
    else:
        found = [read(name) for name in book.sheet_names if name.casefold() == wanted.casefold()]
    if len(found) != 1:
        raise DataError(f"it has the sheets {', '.join(map(repr, book.sheet_names))}. Name one with sheet= (--sheet).")
    return found[0]

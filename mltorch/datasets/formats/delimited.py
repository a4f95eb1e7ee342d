"""Reading CSV and TSV as text cells. A row of empty cells is a row; a blank line is not."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from math import inf
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from mltorch.columns.limits import MAX_LINE_CHARACTERS, DataError, check_columns
from mltorch.columns.table import Table, by_row
from mltorch.columns.tags import resolve_separator
from mltorch.datasets.formats.headers import (
    SAMPLE,
    Record,
    find_header_after_comments,
    find_repeated_headers,
    is_repeated_header,
    strip_comment_marker,
)
from mltorch.datasets.formats.options import ExpectedColumns, FileOptions
from mltorch.datasets.formats.streams import Block, text_blocks
from mltorch.datasets.tag_selection import is_same_vocabulary
from mltorch.runtime.threads import read_ahead

SEPARATORS = ("\t", ";", ",", "|")  # in order of trust: a comma also parts decimals and tags
_MAX_HEADER_OFFSET = 10  # records
_END = "\0end"  # no cell can hold this, since NUL is refused


class _Layout(NamedTuple):
    separator: str
    names: list[str]  # "" where the header has none
    first_line: int  # of the data


class _TrailingTags:
    """Folds a row's surplus cells into the last column, if that column holds tags."""

    def __init__(self, layout: _Layout, expected: ExpectedColumns) -> None:
        self.layout, self.known_tags = layout, expected.known_tags
        self.is_allowed = len(layout.names) > 1 and _ends_with_tags(layout.names, expected)
        self.is_confirmed = self.is_allowed and resolve_separator(expected.tag_separator) == layout.separator

    def fold(self, block: Block) -> Block | None:
        """Return `block` with the header's number of cells in each row, or None if the surplus cells are not tags."""
        if not self.is_allowed:
            return None
        separator, last = self.layout.separator, len(self.layout.names) - 1
        rows = [record.cells for record in _records(_lines(block.text), block.first_line, separator, 2)]
        rows = [cells if any(cells) else [""] * (last + 1) for cells in rows]
        tag_cells = [list(filter(None, cells[last:])) for cells in rows]
        if not self.is_confirmed:
            # An unquoted separator in an earlier cell also lengthens a row, but shifts other values into this column.
            first_tags = [tags[0] for tags in tag_cells if len(tags) > 1]
            self.is_confirmed = is_same_vocabulary(
                first_tags, self.known_tags or [tags[-1] for tags in tag_cells if tags]
            )
        if not self.is_confirmed or any(len(cells) < last for cells in rows):
            return None
        folded = (
            [*cells[:last], tags[0] if len(tags) == 1 else _format_rows([tags], separator).rstrip("\n")]
            for cells, tags in zip(rows, tag_cells, strict=True)
        )
        return Block(block.first_line, _format_rows(folded, separator))


def _ends_with_tags(names: list[str], expected: ExpectedColumns) -> bool:
    return expected.is_tag_column(next(filter(None, reversed(names)), ""))


def _format_rows(rows: Iterable[list[str]], separator: str) -> str:
    csv.writer(output := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(rows)
    return output.getvalue()


class _LineNumbers:
    """Where the rows start. Only a block with blank lines or cells of several lines is read again, if asked about."""

    def __init__(self, path: Path, encoding: str, layout: _Layout) -> None:
        self.path, self.encoding, self.layout = path, encoding, layout
        self.spans: dict[int, range] = {}  # each block's lines, by its first row
        self.starts: dict[int, Sequence[int]] = {}  # likewise, those at which its rows start

    def add(self, first_row: int, n_rows: int, block: Block) -> None:
        self.spans[first_row] = span = range(block.first_line, block.first_line + block.text.count("\n"))
        self.starts.pop(first_row, None)
        if len(span) == n_rows:
            self.starts[first_row] = span

    def locate(self, row: int) -> str:
        first_row = max(each for each in self.spans if each <= row)
        if first_row not in self.starts:
            self.starts[first_row] = self._read_starts(self.spans[first_row])
        starts = self.starts[first_row]
        return f"line {starts[row - first_row]}" if row - first_row < len(starts) else by_row(row)

    def _read_starts(self, span: range) -> list[int]:
        lines = chain.from_iterable(_lines(block.text) for block in text_blocks(self.path, self.encoding))
        own, empty_from = islice(lines, span.start - 1, span.stop - 1), min(2, len(self.layout.names))
        records = _records(own, span.start, self.layout.separator, empty_from)
        return [record.line for record in records if not is_repeated_header(record.cells, self.layout.names)]


def read_delimited(path: Path, options: FileOptions) -> Iterator[Table]:
    blocks = text_blocks(path, options.encoding)
    first = next(blocks, Block(1, ""))
    layout = _find_layout(first, options)
    numbers = _LineNumbers(path, options.encoding, layout)
    trailing_tags = _TrailingTags(layout, options.expected_columns)
    rest = first.text.split("\n", layout.first_line - 1)[-1]
    held, n_rows = None, 0
    for block in read_ahead(chain([Block(layout.first_line, rest)], blocks)):
        held = block if held is None else Block(held.first_line, held.text + block.text)
        if (parsed := _parse(held, layout, trailing_tags)) is not None:
            table = Table.of_arrays(
                layout.names, parsed.columns, locate=numbers.locate, first_row=n_rows, separator=layout.separator
            )
            numbers.add(n_rows, table.n_rows, held)
            if (is_header := find_repeated_headers(table)).any():
                arrays = dict(enumerate(parsed.filter(~is_header).columns))
                table = replace(table, arrays=arrays, n_rows=int((~is_header).sum()))
                numbers.add(n_rows, table.n_rows, held)
            if table.n_rows:
                yield table
            held, n_rows = None, n_rows + table.n_rows
        elif len(held.text) > MAX_LINE_CHARACTERS:
            break
    if held is not None:
        last = list(_records(_lines(held.text), held.first_line, layout.separator))[-1:]
        raise DataError(
            f"line {last[0].line if last else held.first_line}: a quote is not closed. Is the file cut off?"
        )


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(".*\n", text))


def _records(lines: Iterator[str], first_line: int, separator: str, empty_from: float = inf) -> Iterator[Record]:
    """The rows with their lines; an empty one only from so many cells. Slow, so only for the layout and messages."""
    reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    while (cells := _read_record(reader)) is not None:
        if len(cells) >= empty_from or any(cell.strip() for cell in cells):
            yield Record(first_line + done, first_line + reader.line_num - 1, [cell.strip() for cell in cells])
        done = reader.line_num


def _read_record(reader: Iterator[list[str]]) -> list[str] | None:
    """Return the next record. The `csv` module's field size limit is process-wide, so it is restored afterwards."""
    previous_limit = csv.field_size_limit(4 * MAX_LINE_CHARACTERS)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(previous_limit)


def _find_layout(block: Block, options: FileOptions) -> _Layout:
    given = "\t" if options.separator in ("tab", r"\t") else options.separator
    if given is not None and (len(given) != 1 or not given.isascii() or given in '"\r\n\0'):
        raise DataError(f"separator must be one character or 'tab', got {given!r}.")
    skipped = max(0, (options.header_line or 0) - 1)

    @cache
    def rows_with(separator: str) -> list[Record]:
        return list(islice(_records(islice(_lines(block.text), skipped, None), skipped + 1, separator), SAMPLE))

    def usual_width(separator: str) -> tuple[int, int]:
        """How many rows have the commonest width above 1, and that width."""
        rows = rows_with(separator) if separator in block.text else []
        widths = Counter(len(each.cells) for each in rows if len(each.cells) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 1))

    separator = given or max(SEPARATORS, key=lambda each: usual_width(each)[0])
    sample, width = rows_with(separator), usual_width(separator)[1]
    if not sample:
        raise DataError("the file is empty.")
    if options.header_line == 0:
        return _Layout(separator, [f"x{j}" for j in range(len(sample[0].cells))], sample[0].line)
    if options.header_line:
        header = strip_comment_marker(sample[0], list(islice(_records(_lines(block.text), 1, separator), 1)))
    else:
        # Trailing tags make rows wider than their header, so the usual width identifies neither header nor separator.
        for candidate in [separator] if given else dict.fromkeys([separator, *filter(block.text.count, SEPARATORS)]):
            if header_width := _find_width_before_trailing_tags(rows_with(candidate), options.expected_columns):
                separator, width = candidate, header_width
                sample = [record for record in rows_with(candidate) if len(record.cells) <= width]
                break
        header = find_header_after_comments(sample, width, options.expected_columns.is_header)
    check_columns(len(header.cells))
    return _Layout(separator, header.cells, header.last_line + 1)


def _find_width_before_trailing_tags(sample: list[Record], expected: ExpectedColumns) -> int | None:
    """Return the width of the widest leading record that names an expected column, if its last column holds tags."""
    rows = (record.cells for record in sample[:_MAX_HEADER_OFFSET] if not record.cells[0].startswith("# "))
    header = max((cells for cells in rows if len(cells) > 1 and expected.is_header(cells)), key=len, default=None)
    return len(header) if header and _ends_with_tags(header, expected) else None


def _parse(block: Block, layout: _Layout, trailing_tags: _TrailingTags | None = None) -> pa.Table | None:
    """The block's rows, or None if it ends inside a quoted cell, which a marker row after it reveals."""
    separator, width, ragged = layout.separator, len(layout.names), []

    uneven: set[str] = set()  # rows of empty cells, but of too few or too many

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f' \t"{separator}'):
            ragged.append(row.text)
        elif separator in row.text:
            uneven.add(row.text)
        return "skip"

    text = block.text
    quoted = '"' in text
    if quoted and ' "' in text and separator != " ":  # a space before an opening quote, as in: 1, "a, b"
        text = re.sub(rf'(?m)(^|{re.escape(separator)}) *("(?:[^"]|"")*+")', r"\1\2", text)
    data, keys = (text + _END + separator * (width - 1) + "\n").encode(), [str(j) for j in range(width)]
    # Arrow parses pieces in parallel, but no row may be longer than a piece.
    short = not quoted and all(text.find("\n", at, at + (1 << 16)) >= 0 for at in range(0, len(text), 1 << 16))
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=keys, block_size=1 << 20 if short else len(data) + 1),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, invalid_row_handler=skip),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()), strings_can_be_null=True, null_values=[""], check_utf8=False
        ),
    )
    if table.num_rows == 0 or table[0][-1].as_py() != _END:
        return None
    if ragged and trailing_tags and (folded := trailing_tags.fold(block)):
        return _parse(folded, layout)
    if ragged:
        records = _records(_lines(block.text), block.first_line, separator)
        found = next((each for each in records if len(each.cells) != width), None)
        place = (
            f"line {found.line} has {len(found.cells)} cells"
            if found
            else f"the row {ragged[0][:40]!r} has another number of cells"
        )
        may_be_tags = trailing_tags and trailing_tags.is_allowed and found and len(found.cells) > width
        advice = f" If the surplus cells are tags, give tag_separator={separator!r} (--tag-separator {separator!r})."
        raise DataError(
            f"{place}, but the header, read with the separator {separator!r}, has {width}. Mend the row, or set "
            "separator= (--separator) or header_line= (--header-line)." + (advice if may_be_tags else "")
        )
    if uneven:
        lines = (separator * (width - 1) if line in uneven else line for line in text.split("\n"))
        if (mended := "\n".join(lines)) != text:
            return _parse(Block(block.first_line, mended), layout)
    return table.slice(0, table.num_rows - 1)

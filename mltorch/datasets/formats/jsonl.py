"""Reading JSON Lines: an object on each line, whose keys are the columns."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mltorch.columns.frames import cells_of
from mltorch.columns.limits import DataError, check_cells, check_columns
from mltorch.columns.table import Table
from mltorch.datasets.formats.options import FileOptions
from mltorch.datasets.formats.streams import text_blocks


def read_jsonl(path: Path, options: FileOptions) -> Iterator[Table]:
    """A key that a line lacks is a missing value. Nested keys are joined by points, as in size.width."""
    names: dict[str, None] = {}
    lines: list[int] = []
    for first_line, text in text_blocks(path, options.encoding):
        first_row, rows = len(lines), []
        for number, line in enumerate(text.split("\n"), first_line):
            if line.strip():
                rows.append(row := _parse(line, number))
                lines.append(number)
                if not row.keys() <= names.keys():
                    names |= dict.fromkeys(row)
        check_columns(len(names))
        check_cells(len(lines), len(names), "columns")
        keys = list(names)
        values = (row.values() if list(row) == keys else map(row.get, keys) for row in rows)
        try:
            arrays = dict(enumerate(map(cells_of, zip(*values, strict=True))))
            "".join(names).encode()
        except UnicodeError:
            raise DataError(f"from line {first_line} on, an escape such as \\ud800 is half of a character.") from None
        if rows:
            yield Table(
                list(names), len(rows), arrays=arrays, locate=lambda row: f"line {lines[row]}", first_row=first_row
            )


def _parse(line: str, number: int) -> dict[str, Any]:
    try:
        row = json.loads(line)
        if isinstance(row, dict):
            return dict(_flatten(row, "")) if line.count("{") > 1 else row
        reason = "it is no object"
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is too long or too deeply nested")
    raise DataError(f'line {number} is not JSON Lines ({reason}). Each line must be one object, such as {{"x": 1.5}}.')


def _flatten(row: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value

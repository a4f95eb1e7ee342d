"""Writing predictions as CSV, JSON Lines or Parquet, a table at a time."""

import csv
import json
import os
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mltorch.output.escaping import escape_control_characters, spreadsheet_text
from mltorch.output.files import PathLike, atomic, check_absent, check_output
from mltorch.runtime.checks import check_choice

LABELS, SCORES, REASONS = "labels", "scores", "reasons"  # the columns of predicted names, and of what goes with each
_PARQUET_MARKER = b"mltorch_predictions"  # A key in the metadata of every Parquet file of predictions.


def _has_parquet_marker(path: PathLike) -> bool:
    with suppress(OSError, pa.ArrowException):
        return _PARQUET_MARKER in (pq.read_metadata(path).metadata or {})
    return False


def open_writer(output: PathLike | TextIO, inputs: list[Any], overwrite: bool, stack: ExitStack) -> Any:
    """A function that writes one table. A file appears when the stack closes without an error."""
    if not isinstance(output, str | os.PathLike):
        return _CsvWriter(output)
    suffix = Path(output).suffix.lower()
    check_output(output, inputs)
    check_choice(f"The ending of {output}", suffix, (".csv", ".jsonl", ".parquet"))
    if not (overwrite or (suffix == ".parquet" and _has_parquet_marker(output))):
        check_absent(output)
    temporary = stack.enter_context(atomic(output))
    if suffix == ".parquet":
        return _ParquetWriter(temporary, stack)
    file = stack.enter_context(temporary.open("w", encoding="utf-8", newline=""))
    if suffix == ".csv":
        return _CsvWriter(file)
    return lambda table: file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())


class _ParquetWriter:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path, self.stack = path, stack
        self.file: pq.ParquetWriter | None = None

    def __call__(self, table: pa.Table) -> None:
        if self.file is None:
            self.file = self.stack.enter_context(pq.ParquetWriter(self.path, table.schema))
            # Not in the schema's metadata, which a corrected copy of the table would inherit.
            self.file.add_key_value_metadata({_PARQUET_MARKER: b"1"})
        self.file.write_table(table)


class _CsvWriter:
    """Label names, and their scores, are joined by semicolons. No cell of text can be taken for a formula.

    On a terminal, control characters are escaped. Files and pipes get the exact text.
    """

    def __init__(self, file: TextIO) -> None:
        self.file, self.started = file, False
        self.escape = escape_control_characters if getattr(file, "isatty", bool)() else str

    def __call__(self, table: pa.Table) -> None:
        if not self.started:
            csv.writer(self.file, lineterminator="\n").writerow(
                self.escape(spreadsheet_text(name)) for name in table.column_names
            )
            self.started = True
        lines = pc.binary_join_element_wise(*map(_csv_cells, table.columns), ",")
        try:
            self.file.write(self.escape("".join(f"{line or _EMPTY}\n" for line in lines.to_pylist())))
            self.file.flush()
        except OSError as error:
            error.filename = error.filename or getattr(self.file, "name", None)
            raise


_EMPTY = '""'  # a row with no labels must not look like a blank line, which readers skip


def _reasons_in_words(reasons: list[dict[str, Any]]) -> str:
    """Such as: billing: 'refund' +0.42, amount +0.1; urgent: …"""

    def in_words(reason: dict[str, Any]) -> str:
        name = f"'{reason['feature']}'" if reason["is_word"] else reason["feature"]
        return f"{name} {reason['contribution']:+.2g}"

    by_label = groupby(reasons, lambda reason: reason["label"])
    return "; ".join(f"{label}: {', '.join(map(in_words, own))}" for label, own in by_label)


def _csv_cells(column: pa.ChunkedArray) -> Any:
    if pa.types.is_floating(column.type):
        digits = column.cast(pa.string())
        return pc.if_else(
            pc.equal(pc.binary_length(digits), 1), pc.utf8_rpad(pc.utf8_rpad(digits, 2, "."), 3, "0"), digits
        ).fill_null("")
    if pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type):
        column = pa.array(map(_reasons_in_words, column.to_pylist()), pa.string())
    elif pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
        column = pa.array([";".join(f"{score:.4g}" for score in own) for own in column.to_pylist()], pa.string())
    elif pa.types.is_list(column.type):
        if pc.any(pc.match_substring(pc.list_flatten(column), ";")).as_py():
            raise ValueError(
                "A label's name has a semicolon, which parts the names in CSV. Write .jsonl or .parquet, or the scores."
            )
        column = pc.binary_join(column, ";")
    # Always quoted if it has a separator of any locale, so that no spreadsheet starts a new cell within it.
    cells = (spreadsheet_text(text or "") for text in column.to_pylist())
    return pa.array(
        ['"' + text.replace('"', '""') + '"' if any(sign in text for sign in '",;\t\r\n') else text for text in cells],
        pa.string(),
    )

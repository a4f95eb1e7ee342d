"""From a file's name to its reader."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from mltorch.columns.kinds import check_finite
from mltorch.columns.limits import DataError
from mltorch.columns.table import Table, numbered
from mltorch.datasets.formats import arff, delimited, excel, fasttext, jsonl, libsvm, npz, parquet
from mltorch.datasets.formats.options import FileOptions
from mltorch.datasets.formats.streams import inner_name, text_blocks
from mltorch.datasets.header_rows import skip_leading_rows
from mltorch.runtime.checks import check_choice, check_integer

READERS = {
    "arff": arff.read_arff,
    "csv": delimited.read_delimited,
    "tsv": delimited.read_delimited,
    "parquet": parquet.read_parquet,
    "jsonl": jsonl.read_jsonl,
    "excel": excel.read_excel,
    "fasttext": fasttext.read_fasttext,
    "libsvm": libsvm.read_libsvm,
    "npz": npz.read_npz,
}
_ALIASES = {"tab": "tsv", "pq": "parquet", "ndjson": "jsonl", "json": "jsonl", "ft": "fasttext"}
_ALIASES |= dict.fromkeys(("svm", "svmlight"), "libsvm") | dict.fromkeys(("xlsx", "xlsm", "xls"), "excel")
_TOLD_BY_CONTENT = ("txt", "data", "dat", "train", "valid", "dev", "test", "")
# What the libraries under the readers raise on a damaged file.
_DAMAGE = (
    ValueError,
    OSError,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Put the source's name on every `DataError` raised within."""
    try:
        yield
    except DataError as error:
        raise type(error)(f"{source}: {error}") from error.__cause__


def read_tables(path: Path, options: FileOptions) -> Iterator[Table]:
    """The file's rows, a few megabytes at a time, with a name of its own for each column. Use it within `reading`."""
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is a folder, not a data file." if path.is_dir() else f"There is no file {path}."
        )
    if options.header_line is not None:
        check_integer("header_line", options.header_line, 0)
    given = options.format and _ALIASES.get(options.format.lower(), options.format.lower())
    check_choice("format", given or "csv", READERS)
    table = None
    try:
        format = given or _format_of(path, options)
        if options.sheet is not None and format != "excel":
            raise DataError("it is not a workbook, and so has no sheet to choose.")
        for table in skip_leading_rows(READERS[format](path, options), options.skip_rows):
            check_finite(table)
            names = [name.strip() for name in table.names] if table.matrix is None else table.names
            yield replace(table, names=numbered(names))
    except (DataError, PermissionError):
        raise
    except _DAMAGE as error:
        raise DataError(f"it cannot be read: {str(error) or type(error).__name__}") from error
    if table is None:
        raise DataError("there are no rows of data.")


def _format_of(path: Path, options: FileOptions) -> str:
    suffix = inner_name(path).suffix.lower().removeprefix(".")
    if suffix in READERS or suffix in _ALIASES:
        return _ALIASES.get(suffix, suffix)
    if suffix in ("ods", "xlsb", "numbers"):
        raise DataError(f".{suffix} workbooks are not read. Save the sheet as .xlsx or CSV.")
    if suffix not in _TOLD_BY_CONTENT:
        raise DataError(f"the ending .{suffix} names no known format. Give format= (--format): {', '.join(READERS)}.")
    start = next((block.text[:100_000] for block in text_blocks(path, options.encoding)), "")
    if re.search(r"(?im)^\s*@(relation|attribute)\s", start):
        return "arff"
    if re.match(r'\s*\{\s*"', start):
        return "jsonl"
    top = "\n".join(start.lstrip().split("\n")[:5])
    if re.search(rf"(^|\s){fasttext.PREFIX}", top):
        return "fasttext"
    return "libsvm" if re.search(r"(?m)^[\d, ]*( \d+:[-+.\deE]+)+ *$", top) else "csv"

"""Reading Parquet."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mltorch.columns.frames import from_arrow
from mltorch.columns.limits import (
    FREE_BINARY_BYTES,
    MAX_EXPANSION,
    DataError,
    check_cells,
    check_columns,
    check_expansion,
)
from mltorch.columns.table import Table
from mltorch.datasets.formats.options import FileOptions
from mltorch.datasets.formats.streams import seekable

_CELLS_PER_BATCH = 1 << 22
_FREE_ITEMS = 1 << 22  # in lists, however small the file
_SMALL_BATCH_ROWS = 1024
_DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}


def read_parquet(path: Path, options: FileOptions) -> Iterator[Table]:
    source, size = seekable(path), path.stat().st_size
    metadata = pq.read_metadata(source)
    check_columns(metadata.num_columns)
    check_cells(metadata.num_rows, metadata.num_columns, "columns")
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    check_expansion(size, sum(group.total_byte_size for group in groups), FREE_BINARY_BYTES)
    leaves = [metadata.schema.column(j) for j in range(metadata.num_columns)]
    lists = [j for j, leaf in enumerate(leaves) if leaf.max_repetition_level]
    strings = [j for j, leaf in enumerate(leaves) if leaf.physical_type == "BYTE_ARRAY"]
    if lists or strings:  # This raises on damage for which reading a column's metadata would abort the process.
        with pq.ParquetFile(source, metadata=metadata, memory_map=True) as file:
            file.reader.scan_contents(sorted({*lists, *strings}), batch_size=_SMALL_BATCH_ROWS)
    items = sum(group.column(j).num_values for group in groups for j in lists)
    if items > max(_FREE_ITEMS, MAX_EXPANSION * size):
        raise DataError(f"its lists hold {items:,} items, past the limit of {MAX_EXPANSION} for each byte of the file.")
    width = len(leaves) + items // max(1, metadata.num_rows)
    check_columns(width)
    check_cells(metadata.num_rows, width, "columns")
    # Strings stay dictionary-encoded, so that a long repeated value does not fill the memory. Arrow cannot do that
    # for the delta encodings, so those are read in small batches, whose decoded size is checked.
    delta = {j for j in strings for group in groups if _DELTA_ENCODINGS.intersection(group.column(j).encodings)}
    dictionary_paths = [leaves[j].path for j in strings if j not in delta]
    with pq.ParquetFile(
        source,
        metadata=metadata,
        memory_map=True,
        read_dictionary=dictionary_paths,
        coerce_int96_timestamp_unit="us",  # Nanoseconds overflow after the year 2262.
    ) as file:
        declared, first_row = metadata.schema.to_arrow_schema(), 0
        row_count = max(1, _CELLS_PER_BATCH // max(1, width))
        batches = (
            _read_small_batches(file, row_count, size) if delta else ([batch] for batch in file.iter_batches(row_count))
        )
        for rows in map(pa.Table.from_batches, batches):
            rows.validate(full=True)
            yield from_arrow(rows, declared, first_row=first_row)
            first_row += rows.num_rows


def _read_small_batches(file: pq.ParquetFile, row_count: int, file_size: int) -> Iterator[list[pa.RecordBatch]]:
    """Yield lists of batches with about `row_count` rows. Raise DataError once they exceed the expansion limit."""
    batch_size, decoded_size, batches = min(row_count, _SMALL_BATCH_ROWS), 0, []
    for batch in file.iter_batches(batch_size):
        decoded_size += sum(column.nbytes for column in batch.columns if not pa.types.is_dictionary(column.type))
        check_expansion(file_size, decoded_size, FREE_BINARY_BYTES)
        batches.append(batch)
        if len(batches) * batch_size >= row_count:
            yield batches
            batches = []
    if batches:
        yield batches

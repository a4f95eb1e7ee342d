"""Reading LIBSVM's multi-label format, with or without the extreme-classification header line."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mltorch.columns.limits import DataError, check_columns
from mltorch.columns.table import Table
from mltorch.datasets.formats.options import FileOptions
from mltorch.datasets.formats.streams import Block, text_blocks
from mltorch.runtime.threads import count_threads, map_threads

_HEADER = re.compile(r"\s*(\d+)[ \t]+(\d+)[ \t]+(\d+)[ \t]*\n")


def read_libsvm(path: Path, options: FileOptions) -> Iterator[Table]:
    """Columns are named by the numbers in the file, as in x12 and y3, so that two files agree on them.

    Numbering starts at 0 under a header or where a 0 occurs, and otherwise at 1. Only the end of the file
    settles that, so this reader gives a single table.
    """
    blocks = text_blocks(path, options.encoding)
    first = next(blocks, Block(1, ""))
    if header := _HEADER.match(first.text):
        check_columns(int(header[2]) + int(header[3]))
        first = Block(1 + header[0].count("\n"), first.text[header.end() :])
    parts = map_threads(_parse, chain([first], blocks), count_threads(-1))
    X, Y = (_stack(list(each)) for each in zip(*parts, strict=True))
    if header:
        n_rows, n_features, n_labels = map(int, header.groups())
        if X.shape[0] != n_rows:
            raise DataError(f"the header announces {n_rows:,} rows, but there are {X.shape[0]:,}. Is the file cut off?")
        if X.shape[1] > n_features or Y.shape[1] > n_labels:
            raise DataError(
                f"an index is past the header's {n_features} features and {n_labels} labels, which count from 0."
            )
        X.resize(n_rows, n_features)
        Y.resize(n_rows, n_labels)
    x_from, y_from = (int(not header and not (matrix.indices == 0).any()) for matrix in (X, Y))
    names = [f"x{j}" for j in range(x_from, X.shape[1])]
    labels = [f"y{j}" for j in range(y_from, Y.shape[1])]
    check_columns(len(names) + len(labels))
    if X.shape[0]:
        cells = sp.hstack([X[:, x_from:], Y[:, y_from:]], format="csr")
        cells.eliminate_zeros()
        places = list(range(len(names), cells.shape[1])) or None
        yield Table(names + labels, X.shape[0], cells, labels=places, all_features=True, open_ended=True)


def _stack(parts: list[sp.csr_array]) -> sp.csr_array:
    width = max(int(part.indices.max(initial=-1)) + 1 for part in parts)
    return sp.vstack(
        [sp.csr_array((part.data, part.indices, part.indptr), shape=(part.shape[0], width)) for part in parts],
        format="csr",
    )


def _parse(block: Block) -> tuple[sp.csr_array, sp.csr_array]:
    try:
        return _matrices(block.text)
    except ValueError as error:
        lines = block.text.split("\n")[:-1]
        if len(lines) > 1:  # the cells are read in bulk, so halve until the line is found
            half = len(lines) // 2
            _parse(Block(block.first_line, "\n".join(lines[:half]) + "\n"))
            _parse(Block(block.first_line + half, "\n".join(lines[half:]) + "\n"))
        reason = str(error).rstrip(".")[:120]
        raise DataError(f"line {block.first_line}: {reason}. A line looks like: 1,4 2:0.5 7:1") from None


def _matrices(text: str) -> tuple[sp.csr_array, sp.csr_array]:
    lines = pc.split_pattern(pa.array([re.sub("#.*", "", text) if "#" in text else text]), "\n").flatten()
    lines = pc.ascii_trim_whitespace(lines)
    words = pc.ascii_split_whitespace(lines.filter(pc.not_equal(lines, "")))
    parts = pc.split_pattern(words.flatten(), ":", max_splits=1)
    rows = pc.list_parent_indices(words).to_numpy()
    is_cell = parts.value_lengths().to_numpy() == 2
    starts = parts.offsets.to_numpy()[:-1]
    pieces = parts.values
    if (is_cell[:-1] & ~is_cell[1:] & (rows[:-1] == rows[1:])).any():
        raise ValueError("a feature is not written index:value")
    values = pieces.take(starts[is_cell] + 1).cast(pa.float64()).to_numpy()
    if np.isinf(values).any():
        raise ValueError("a value is infinite")
    X = _matrix(values, rows[is_cell], pieces.take(starts[is_cell]), len(words), "an index")
    if X.nnz < len(values):
        raise ValueError("an index is given twice")
    lists = pc.split_pattern(pc.ascii_trim(pieces.take(starts[~is_cell]), ","), ",")
    owners = rows[~is_cell][pc.list_parent_indices(lists).to_numpy()]
    return X, _matrix(np.ones(len(owners)), owners, lists.flatten(), len(words), "a label").sign()


def _matrix(values: np.ndarray, rows: np.ndarray, columns: pa.Array, n_rows: int, kind: str) -> sp.csr_array:
    numbers = columns.cast(pa.float64()).to_numpy()
    if not ((numbers >= 0) & (numbers == np.floor(numbers))).all():
        raise ValueError(f"{kind} must be a whole number from 0")
    check_columns(width := numbers.max(initial=0) + 1)
    bounds = np.searchsorted(rows, np.arange(n_rows + 1))
    matrix = sp.csr_array((values, numbers.astype(np.int32), bounds), shape=(n_rows, int(width)), copy=True)
    matrix.sum_duplicates()
    return matrix

"""A compiled splitter of ARFF's data lines into cells. Arrow then reads the cells' text in bulk."""

from typing import NamedTuple

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, kernel, routine

WEIGHT = -1  # in place of a column
OK, OPEN_QUOTE, TOO_FEW, TOO_MANY, BAD_INDEX, STRAY = range(6)

_NEWLINE, _COMMA, _PERCENT, _OPEN, _CLOSE, _BACKSLASH, _SINGLE, _DOUBLE, _MISSING, _SPACE, _TAB, _ZERO = (
    b"\n,%{}\\'\"? \t0"
)


class Tokens(NamedTuple):
    counts: np.ndarray  # cells, rows, lines passed, sparse rows
    text: np.ndarray  # the cells' bytes, unquoted, end to end
    offsets: np.ndarray  # (cells + 1,)
    columns: np.ndarray  # (cells,)
    known: np.ndarray  # (cells,) False for a bare ?
    row_stops: np.ndarray  # (rows,)
    row_lines: np.ndarray  # (rows,) counted from 0 within the block

    @classmethod
    def room_for(cls, data: bytes) -> "Tokens":
        rows = data.count(b"\n") + 1
        cells = len(data) + rows  # at most; pages that are never touched cost nothing
        arrays = np.empty(len(data), np.uint8), np.zeros(cells + 1, np.int32), np.empty(cells, np.int32)
        return cls(
            np.zeros(4, np.int64), *arrays, np.empty(cells, bool), np.empty(rows, np.int64), np.empty(rows, np.int64)
        )


@kernel
def tokenize(data: np.ndarray, n_columns: int, out: Tokens) -> int:
    """Split `data`, which ends with a newline. On a fault, `out.counts` tells the line."""
    at = 0
    while at < len(data):
        at = _skip_blanks(data, at)
        if not _ends_line(data[at]):
            at, status = _row(data, at, n_columns, out)
            if status != OK:
                return status
            out.row_stops[out.counts[1]], out.row_lines[out.counts[1]] = out.counts[0], out.counts[2]
            out.counts[1] += 1
        while data[at] != _NEWLINE:
            at += 1
        at += 1
        out.counts[2] += 1
    return OK


@routine
def _row(data: np.ndarray, start: int, n_columns: int, out: Tokens) -> tuple[int, int]:
    """Spaces may part the values or belong to them. A row with a comma is first read the second way."""
    at = start
    while data[at] != _COMMA and not _ends_line(data[at]):
        at += 1
    spaced, cells, sparse_rows, fault = data[at] != _COMMA, out.counts[0], out.counts[3], as_int(OK)
    for _ in range(2):
        if data[start] == _OPEN:
            at, status = _sparse_row(data, start + 1, n_columns, spaced, out)
        else:
            at, status = _dense_row(data, start, n_columns, spaced, out)
        if status == OK:
            at, status = _row_end(data, at, out)
        if status == OK:
            return at, as_int(OK)
        spaced, out.counts[0], out.counts[3], fault = not spaced, cells, sparse_rows, fault or status
    return at, fault


@inlined
def _ends_line(byte: int) -> bool:
    return (byte == _NEWLINE) | (byte == _PERCENT)


@inlined
def _skip_blanks(data: np.ndarray, at: int) -> int:
    while data[np.uintp(at)] == _SPACE or data[np.uintp(at)] == _TAB:
        at += 1
    return at


@inlined
def _cell(data: np.ndarray, at: int, column: int, spaced: bool, out: Tokens) -> tuple[int, int]:
    """Copy one value and skip the blanks after it."""
    cell = out.counts[0]
    if cell == len(out.columns):
        return at, TOO_MANY
    first, size = data[at], as_int(out.offsets[cell])
    quoted = first in (_SINGLE, _DOUBLE)
    if quoted:
        at += 1
        while data[at] != first:
            escaped = data[at] == _BACKSLASH
            at += escaped
            byte = as_int(data[at])
            if byte == _NEWLINE:
                return at, OPEN_QUOTE
            if escaped:  # \n, \t and \r
                byte = 10 if byte == 110 else 9 if byte == 116 else 13 if byte == 114 else byte
            out.text[size] = byte
            size, at = size + 1, at + 1
        at += 1
    else:
        byte, blank = first, _SPACE if spaced else _TAB
        while not (
            _ends_line(byte) | (byte == _COMMA) | (byte == _CLOSE) | (byte == _OPEN) | (byte == _TAB) | (byte == blank)
        ):
            out.text[np.uintp(size)] = byte
            size, at = size + 1, at + 1
            byte = data[np.uintp(at)]
        while size > out.offsets[cell] and out.text[np.uintp(size - 1)] == _SPACE:
            size -= 1
    out.known[cell] = quoted or first != _MISSING or size != out.offsets[cell] + 1
    out.offsets[cell + 1], out.columns[cell], out.counts[0] = size, column, cell + 1
    return _skip_blanks(data, at), OK


@inlined
def _dense_row(data: np.ndarray, at: int, n_columns: int, spaced: bool, out: Tokens) -> tuple[int, int]:
    for column in range(n_columns):
        if column:
            if _ends_line(data[at]) or data[at] == _OPEN:
                return at, TOO_FEW
            if data[at] != _COMMA and data[at - 1] != _TAB and data[at - 1] != _SPACE:
                return at, STRAY
            at = _skip_blanks(data, at + (data[at] == _COMMA))
        at, status = _cell(data, at, column, spaced, out)
        if status != OK:
            return at, status
    return at, OK


@inlined
def _sparse_row(data: np.ndarray, at: int, n_columns: int, spaced: bool, out: Tokens) -> tuple[int, int]:
    out.counts[3] += 1
    at = _skip_blanks(data, at)
    while data[at] != _CLOSE:
        if _ends_line(data[at]):
            return at, TOO_FEW
        column, start = 0, at
        while 0 <= as_int(data[at]) - _ZERO <= 9 and column < n_columns:
            column, at = 10 * column + as_int(data[at]) - _ZERO, at + 1
        if at == start or column >= n_columns or _skip_blanks(data, at) == at:
            return at, TOO_FEW if data[at] == _NEWLINE else BAD_INDEX
        at, status = _cell(data, _skip_blanks(data, at), column, spaced, out)
        if status != OK:
            return at, status
        at = _skip_blanks(data, at + (data[at] == _COMMA))
    return _skip_blanks(data, at + 1), OK


@inlined
def _row_end(data: np.ndarray, at: int, out: Tokens) -> tuple[int, int]:
    """All that may follow a row is its weight, in braces."""
    at = _skip_blanks(data, at + (data[at] == _COMMA))
    if data[at] == _OPEN:
        at, status = _cell(data, _skip_blanks(data, at + 1), as_int(WEIGHT), True, out)
        if status != OK or data[at] != _CLOSE:
            return at, STRAY
        at = _skip_blanks(data, at + 1)
    return at, OK if _ends_line(data[at]) else TOO_MANY

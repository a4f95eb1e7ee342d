"""Reading ARFF, dense or sparse."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mltorch.columns.kinds import WORDS
from mltorch.columns.limits import DataError
from mltorch.columns.table import Column, Table
from mltorch.columns.times import as_datetimes, parse_times
from mltorch.datasets.formats import arff_tokens
from mltorch.datasets.formats.arff_header import Header, read_header
from mltorch.datasets.formats.arff_tokens import WEIGHT, Tokens
from mltorch.datasets.formats.options import FileOptions
from mltorch.datasets.formats.streams import Block, text_blocks

_FAULTS = {
    arff_tokens.OPEN_QUOTE: "a quote is not closed.",
    arff_tokens.TOO_FEW: "the row ends early; the header declares {n} attributes. Is the file cut off?",
    arff_tokens.TOO_MANY: "the row has more values than the {n} attributes that the header declares.",
    arff_tokens.BAD_INDEX: "a sparse value must be an index below {n}, a space and the value.",
    arff_tokens.STRAY: "there is a stray quote or brace.",
}


def read_arff(path: Path, options: FileOptions) -> Iterator[Table]:
    blocks = text_blocks(path, options.encoding)
    header, rest = read_header(blocks)
    parser = _RowParser(header)
    for block in chain([rest], blocks):
        if table := parser.parse(block):
            yield table


class _RowParser:
    def __init__(self, header: Header) -> None:
        self.header, self.width = header, len(header.names)
        self.categories = header.categories
        places = np.arange(self.width + 1)  # the last stands for WEIGHT
        self.is_nominal, self.is_text = (
            np.isin(places, list(self.categories)),
            np.isin(places, [*header.strings, *header.dates]),
        )
        self.lines: list[np.ndarray] = []
        self._index_categories()

    def _index_categories(self) -> None:
        """One hash table from (column, word) to code, for all nominal columns."""
        words: dict[str, int] = {}
        cells = [
            (words.setdefault(word, len(words)) * self.width + column, code)
            for column, values in self.categories.items()
            for code, word in enumerate(values)
        ]
        keys, codes = np.array(cells, np.int64).reshape(-1, 2).T
        self.words = pa.array(list(words), pa.string())
        self.keys = pd.Index(keys)
        self.codes = np.append(codes, -1.0)

    def locate(self, row: int) -> str:
        return f"line {np.concatenate(self.lines)[row]}"

    def parse(self, block: Block) -> Table | None:
        data = block.text.encode()
        tokens = Tokens.room_for(data)
        status = arff_tokens.tokenize(np.frombuffer(data, np.uint8), self.width, tokens)
        n_cells, n_rows, n_lines, n_sparse = tokens.counts.tolist()
        if status != arff_tokens.OK:
            raise DataError(f"line {block.first_line + n_lines}: {_FAULTS[status].format(n=self.width)}")
        if n_rows == 0:
            return None
        self.first_row, self.stops = sum(map(len, self.lines)), tokens.row_stops[:n_rows]
        self.lines.append(block.first_line + tokens.row_lines[:n_rows])
        columns = tokens.columns[:n_cells]
        known = np.packbits(tokens.known[:n_cells], bitorder="little")
        text = pa.StringArray.from_buffers(n_cells, *map(pa.py_buffer, (tokens.offsets, tokens.text, known)))

        header, values, nominal = self.header, np.zeros(n_cells), self.is_nominal[columns]
        arrays = {j: self._texts(text, columns, j) for j in [*header.strings, *header.dates]}
        numeric = ~(nominal | self.is_text[columns]) if arrays else ~nominal
        values[numeric] = self._numbers(text, columns, numeric)
        values[nominal] = self._codes(text, columns, nominal)
        weights, stops = None, self.stops
        if len(weighed := np.flatnonzero(columns == WEIGHT)):
            for cell in weighed[~(values[weighed] >= 0)]:
                raise self._fault(cell, "a row's weight must be a number of at least 0.")
            weights = np.ones(n_rows)
            weights[np.searchsorted(stops, weighed, side="right")] = values[weighed]
            columns = np.delete(columns, weighed)
            values = np.delete(values, weighed)
            stops = stops - np.searchsorted(weighed, stops)
        cells = self._sparse(values, columns, stops) if n_sparse else values.reshape(n_rows, self.width)
        return Table(
            header.names,
            n_rows,
            cells,
            arrays,
            self.categories,
            declared={j: Column(WORDS) for j in header.strings},
            locate=self.locate,
            first_row=self.first_row,
            tags=header.tags,
            classes=header.classes,
            relation=header.relation,
            weights=weights,
            all_features=True,
        )

    def _texts(self, text: pa.Array, columns: np.ndarray, column: int) -> pa.Array:
        """The cells of a string or date attribute, which a sparse row must give once, as it has no default."""
        cells = np.flatnonzero(columns == column)
        given = np.bincount(np.searchsorted(self.stops, cells, side="right"), minlength=len(self.stops))
        for row in np.flatnonzero(given != 1):
            raise DataError(
                f"line {self.lines[-1][row]}: the row must give {self._name(column)} once; it has no default."
            )
        own = text.take(cells)
        if column not in self.header.dates:
            return own
        try:
            seconds = parse_times(own.to_numpy(zero_copy_only=False), self.header.dates[column])
        except (ValueError, re.error):
            raise DataError(f"the date pattern of {self._name(column)} cannot be used.") from None
        for cell in cells[np.isnan(seconds) & own.is_valid().to_numpy(zero_copy_only=False)]:
            raise self._fault(
                cell, f"{text[cell].as_py()[:40]!r} does not fit the date pattern of {self._name(column)}."
            )
        return pa.array(as_datetimes(seconds), from_pandas=True)

    def _fault(self, cell: int, message: str) -> DataError:
        return DataError(f"line {self.lines[-1][np.searchsorted(self.stops, cell, side='right')]}: {message}")

    def _name(self, column: int) -> str:
        return "the row's weight" if column == WEIGHT else repr(self.header.names[column])

    def _numbers(self, text: pa.Array, columns: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        own = text.filter(chosen)
        try:
            values = own.cast(pa.float64()).to_numpy(zero_copy_only=False)
            wrong = np.flatnonzero(np.isinf(values))
        except pa.ArrowInvalid:
            wrong = np.array([_first_non_number(own)])
        for cell in np.flatnonzero(chosen)[wrong] if len(wrong) else ():
            raise self._fault(
                cell, f"{self._name(columns[cell])} must be a finite number or ?, got {text[cell].as_py()[:40]!r}."
            )
        return values

    def _codes(self, text: pa.Array, columns: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        own, own_columns = text.filter(chosen), columns[chosen]
        words = pc.index_in(own, self.words).fill_null(-1).to_numpy().astype(np.int64)
        codes = self.codes[self.keys.get_indexer(words * self.width + own_columns)]
        if own.null_count:
            codes[own.is_null().to_numpy(zero_copy_only=False)] = np.nan
        for cell in np.flatnonzero(chosen)[codes < 0] if (codes < 0).any() else ():
            raise self._fault(
                cell, f"{text[cell].as_py()[:40]!r} is not a declared value of {self._name(columns[cell])}."
            )
        return codes

    def _sparse(self, values: np.ndarray, columns: np.ndarray, stops: np.ndarray) -> sp.csr_array:
        """A value that a row leaves out is 0, which for a nominal attribute is its first declared value."""
        matrix = sp.csr_array((values, columns, np.append(0, stops)), shape=(len(stops), self.width))
        matrix.sum_duplicates()
        for row in np.flatnonzero(matrix.indptr[1:] != stops):
            raise DataError(f"line {self.lines[-1][row]}: the row gives one index twice.")
        matrix.eliminate_zeros()
        return matrix


def _first_non_number(text: pa.Array) -> int:
    """By halving, since Arrow does not say where a cast failed."""
    low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            text[low:middle].cast(pa.float64())
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low

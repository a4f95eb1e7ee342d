"""What every reader and the frame adapter give: some rows of named columns, not yet parted into features and labels."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mltorch.columns.limits import DataTypeError, check_cells

type Cells = Any  # an Arrow array, chunked or not
NUMBER, CATEGORY, TIME, TEXT, VECTOR, IDENTIFIER = "number", "category", "time", "text", "vector", "identifier"
# A typed table stores these as it does categories, but a model gets only features that are derived from them.
DERIVED_ONLY_KINDS = TAGS, CODE = "tags", "code"
KINDS = NUMBER, CATEGORY, TIME, TEXT, VECTOR, IDENTIFIER, TAGS, CODE
ZERO_ONE = ["0", "1"]  # categories whose codes are their values


@dataclass
class Column:
    """What a column means, and how its values are written where they come as text."""

    kind: str
    style: str = ""  # a number's decimal mark, if it is a comma; what comes first in a date; the separator of tags
    unit: str = ""
    words: list[str] | None = None  # the categories, once they are fixed


def by_row(row: int) -> str:
    return f"row {row + 1}"


@dataclass
class Table:
    """A column is in `arrays` if it has an entry there, and otherwise in `matrix`."""

    names: list[str]
    n_rows: int
    matrix: Any = None  # float64, dense or CSR, a column for each name; NaN is a missing value
    arrays: dict[int, Cells] = field(default_factory=dict)
    categories: dict[int, list[str]] = field(default_factory=dict)  # of the columns for which `matrix` holds codes
    declared: dict[int, Column] = field(default_factory=dict)  # by the format, the user or `ColumnReader`
    locate: Callable[[int], str] = by_row  # from a row of the whole source to words such as "line 12"
    first_row: int = 0
    labels: list[int] | None = None  # the label columns, if the format itself tells
    tags: int | None = None  # likewise, the column of tags
    classes: list[str] | None = None  # if those are from a hierarchy, as Clus declares it
    relation: str = ""  # ARFF's
    weights: np.ndarray | None = None
    separator: str | None = None  # between the cells of a text file, which hints at its decimal mark
    all_features: bool = False  # whether the format vouches for every column, so that none is an identifier
    positional: bool = False  # whether the features have no names but their places
    open_ended: bool = False  # whether a column that is not there is all zeros
    utc_offsets: dict[int, np.ndarray] = field(default_factory=dict)  # seconds by row, of the time columns with a zone

    @classmethod
    def of_arrays(cls, names: list[str], arrays: Iterable[Cells], **facts: Any) -> "Table":
        columns = dict(enumerate(arrays))
        return cls(names, len(columns[0]) if columns else 0, arrays=columns, **facts)

    def where(self, row: int) -> str:
        return self.locate(self.first_row + int(row))

    def kind(self, column: int) -> str | None:
        return self.declared[column].kind if column in self.declared else None

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Columns of the matrix, dense."""
        check_cells(self.n_rows, len(columns), "columns")
        return self.matrix[:, columns].toarray() if sp.issparse(self.matrix) else self.matrix[:, columns]

    def text(self, column: int) -> Cells:
        """Any column as text, null where it is missing."""
        if column not in self.arrays:
            values = pa.array(self.numbers([column])[:, 0], from_pandas=True)
            if column in self.categories:
                return pa.DictionaryArray.from_arrays(
                    values.cast(pa.int32()), pa.array(self.categories[column], pa.string())
                )
            return as_text(values)
        if pa.types.is_nested(self.arrays[column].type):
            raise DataTypeError(
                f"the column {self.names[column]!r} holds lists or other objects. Each value in such an argument must "
                "be a string, a number, a time, or a list of numbers or strings. Leave it out with ignore= (--ignore), "
                "or name it in tags= (--tags)."
            )
        return as_text(self.arrays[column])

    def select(self, columns: Sequence[int]) -> "Table":
        """These columns, in this order. -1 gives a nameless column of zeros."""
        chosen = list(columns)
        if chosen == list(range(len(self.names))):
            return self
        matrix = self.matrix
        if sp.issparse(matrix):
            matrix = (sp.hstack([matrix, sp.csr_array((self.n_rows, 1))], "csr") if -1 in chosen else matrix)[:, chosen]
        elif matrix is not None:
            matrix = matrix.take(chosen, axis=1) if matrix.flags.c_contiguous else matrix[:, chosen]
            matrix[:, np.equal(chosen, -1)] = 0

        def moved(by_column: dict[int, Any]) -> dict[int, Any]:
            return {at: by_column[j] for at, j in enumerate(chosen) if j in by_column} if by_column else {}

        return replace(
            self,
            names=[self.names[j] if j >= 0 else "" for j in chosen],
            matrix=matrix,
            arrays=moved(self.arrays),
            categories=moved(self.categories),
            declared=moved(self.declared),
            utc_offsets=moved(self.utc_offsets),
            labels=None,
            tags=None,
        )

    def take(self, rows: np.ndarray) -> "Table":
        """These rows, which still know their lines."""
        return replace(
            self,
            n_rows=len(rows),
            matrix=None if self.matrix is None else self.matrix[rows],
            arrays={j: cells.take(rows) for j, cells in self.arrays.items()},
            utc_offsets={j: offsets[rows] for j, offsets in self.utc_offsets.items()},
            weights=None if self.weights is None else self.weights[rows],
            locate=lambda row: self.where(rows[row]),
            first_row=0,
        )

    def blank_rows(self) -> np.ndarray:
        """The mask of the rows in which every cell is empty. A sparse row never is, nor one of ARFF."""
        blank = np.full(self.n_rows, not (sp.issparse(self.matrix) or self.all_features))
        for column in range(len(self.names)):
            if not blank.any():
                break
            if column not in self.arrays:
                blank &= np.isnan(self.matrix[:, column])
            elif self.kind(column) != IDENTIFIER:  # a saved index numbers the empty rows too
                cells = self.arrays[column]
                if is_text(cells.type):
                    empty = pc.equal(pc.utf8_trim_whitespace(cells.cast(pa.large_string())), "").fill_null(True)
                else:
                    empty = cells.is_null(nan_is_null=True)
                blank &= empty.to_numpy(zero_copy_only=False)
        return blank

    @classmethod
    def join(cls, parts: list["Table"]) -> "Table":
        """The parts of one file as one table. The last part knows the most columns."""
        last, n_rows = parts[-1], sum(part.n_rows for part in parts)
        if len(parts) == 1:
            return last
        arrays = {
            j: _joined([part.arrays[j] if j in part.arrays else pa.nulls(part.n_rows) for part in parts])
            for j in last.arrays
        }
        matrices, matrix, weights = [part.matrix for part in parts], None, None
        if any(map(sp.issparse, matrices)):
            matrix = sp.vstack([sp.csr_array(each) for each in matrices], format="csr")
        elif last.matrix is not None:
            matrix = np.concatenate(matrices)
        if any(part.weights is not None for part in parts):
            weights = np.concatenate([np.ones(part.n_rows) if part.weights is None else part.weights for part in parts])
        utc_offsets = {
            j: np.concatenate([part.utc_offsets.get(j, np.zeros(part.n_rows)) for part in parts])
            for j in {j for part in parts for j in part.utc_offsets}
        }
        return replace(
            last, n_rows=n_rows, matrix=matrix, arrays=arrays, weights=weights, first_row=0, utc_offsets=utc_offsets
        )


def _joined(parts: list[Cells]) -> Cells:
    """Parts that differ in type, as those of JSON may, take the widest type or else become text."""
    if any(part.type != parts[0].type for part in parts):
        try:
            return pa.concat_tables([pa.table({"": part}) for part in parts], promote_options="permissive")[0]
        except pa.ArrowException:
            parts = [texts_of(part.to_pylist()) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in getattr(part, "chunks", [part])], parts[0].type)


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests)


def whole(cells: Cells) -> pa.Array:
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def as_text(cells: Cells) -> Cells:
    """Values as CSV has them: whole numbers without an exponent, times without zero fractions or midnight."""
    if pa.types.is_timestamp(cells.type):
        return pc.replace_substring_regex(cells.cast(pa.string()), r"( 00:00:00)?(\.0+)?$", "", max_replacements=1)
    if pa.types.is_floating(cells.type):
        is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53))
        digits = pc.if_else(is_whole, cells, None).cast(pa.int64()).cast(pa.string())
        return pc.coalesce(digits, cells.cast(pa.string()))
    return cells if is_text(cells.type) else cells.cast(pa.string())


def texts_of(values: Iterable[Any]) -> pa.Array:
    """Python values of mixed types as text. A list is printed, and so can be read as one again."""

    def text(value: Any) -> str | None:
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, float):
            return None if value != value else str(int(value)) if value.is_integer() else str(value)
        return str(value.tolist() if isinstance(value, np.ndarray) else value)

    return pa.array(map(text, values), pa.large_string())


def numbered(names: list[str]) -> list[str]:
    """A name that repeats gets a number: price, price (2). Empty names stay empty."""
    taken = set(names)
    if len(taken - {""}) == len(names) - names.count(""):
        return names
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name} ({seen[name]})" in taken:
            seen[name] += 1
        unique.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    return unique

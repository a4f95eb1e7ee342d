"""The one place where a column gets its kind, and its cells their values, for files and frames alike."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mltorch.columns import codes, identifiers, tag_sets, times, zones
from mltorch.columns.limits import DataError, check_cells
from mltorch.columns.numbers import PERCENT_SIGNS, Written, comma_numbers, plain_numbers, shows_mark
from mltorch.columns.table import (
    CATEGORY,
    CODE,
    DERIVED_ONLY_KINDS,
    IDENTIFIER,
    NUMBER,
    TAGS,
    TEXT,
    TIME,
    VECTOR,
    ZERO_ONE,
    Column,
    Table,
    is_text,
)
from mltorch.columns.vectors import expand_vectors
from mltorch.columns.words import (
    EMPTY_OR_ERROR,
    NO_CATEGORY,
    SPREADSHEET_ERRORS,
    Words,
    describe_merges,
    find_spellings,
    in_order,
)
from mltorch.runtime.checks import check_choice
from mltorch.runtime.threads import count_threads, map_threads

WORDS = "words"  # declared of a column that is either categories or text, such as ARFF's string
_A_NUMBER = Column(NUMBER)


@dataclass
class ColumnReader:
    """Reads a table, or one after another of a file, into a *settled* one.

    There a number or time is in the matrix, a category is a code in it, a text is an array, and `declared` holds the
    kind of each column that is not a plain number. A declared kind wins over a guess.
    """

    known: Mapping[int, Column] | None = None  # from training. Then nothing is guessed: the others are numbers.
    keep: Collection[str] = ()  # never taken for identifiers, and if they hold integers, not for codes either
    decimal: str | None = None
    date_order: str | None = None
    styles: dict[int, str] = field(default_factory=dict)  # what the tables so far have shown, by column
    notes: list[str] = field(default_factory=list)
    infer_codes: bool = True  # whether a column of integers may be a category

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("date_order", self.date_order, (None, *times.DATE_ORDERS))

    def read(self, table: Table) -> Table:
        """Identifiers are still there, and marked."""
        if self.known is None:
            table = expand_vectors(table, [j for j in table.arrays if j not in table.declared])
        settled = _Reading(self, table).settle()
        if self.known is None and not (table.all_features or table.positional or sp.issparse(settled.matrix)):
            return self._retype_integers(table, settled)
        return settled

    def _retype_integers(self, raw_table: Table, table: Table) -> Table:
        """Return the typed `table` with counters marked as identifiers, and with integer codes as categories."""
        code_columns = {}
        for j in identifiers.counting_columns(table.matrix).tolist():
            if j in raw_table.declared or table.names[j] in self.keep or table.kind(j) not in (None, NUMBER):
                continue
            if identifiers.is_running_number(table, j):
                table.declared[j] = Column(IDENTIFIER)
            elif self.infer_codes and (inferred := codes.infer_integer_code(raw_table, j, table.matrix[:, j])):
                code_columns[j] = inferred
        if code_columns:
            table = replace(table, matrix=table.matrix.copy(order="F"))  # It may be the caller's array.
        for j, (kind, values) in code_columns.items():
            table.declared[j] = Column(kind)
            table.categories[j], table.matrix[:, j] = _encode_categories(values)
        return table


def _encode_categories(cells: Words) -> tuple[list[str], np.ndarray]:
    """Return the sorted categories, and each row's index among them or NaN."""
    categories = in_order(cells.words.to_pylist())
    return categories, cells.spread(pc.index_in(cells.words, pa.array(categories, cells.words.type)).to_numpy())


def without_identifiers(table: Table) -> tuple[Table, list[str]]:
    """A settled table's features, and the names of its identifiers."""
    found = {j for j, column in table.declared.items() if column.kind == IDENTIFIER}
    names = [table.names[j] for j in sorted(found)]
    if len(found) == len(table.names):
        advice = f" {', '.join(map(repr, names))} looks like an identifier; keep= (--keep) keeps it." if found else ""
        raise DataError(f"no column is left as a feature.{advice}")
    return table.select([j for j in range(len(table.names)) if j not in found]) if found else table, names


def describe_identifiers(names: list[str]) -> list[str]:
    """The notes for the user. A column without a name needs none."""
    return [
        f"The column {name!r} looks like an identifier, and is left out. To use it, name it in load's keep= (--keep)."
        for name in names
        if name
    ]


def check_finite(table: Table) -> None:
    """For a matrix that came from a file."""
    matrix = table.matrix
    if matrix is not None and np.isinf(matrix.data if sp.issparse(matrix) else matrix).any():
        rows, columns = (abs(matrix) == np.inf).nonzero()
        raise DataError(f"{table.where(rows[0])}: the column {table.names[columns[0]]!r} holds an infinite value.")


class _Reading:
    """The work on one table."""

    def __init__(self, reader: ColumnReader, table: Table) -> None:
        self.reader, self.table, self.guessing = reader, table, reader.known is None
        self.values: dict[int, np.ndarray] = {}  # the columns of the matrix that change
        self.categories: dict[int, list[str]] = {}
        self.texts: dict[int, pa.Array] = {}
        self.utc_offsets = dict(table.utc_offsets)
        self.kinds = dict(table.declared if reader.known is None else reader.known)
        self.written: dict[int, Written] = {}  # numbers whose decimal mark is still open
        self.plain: list[int] = []  # text columns that were plain numbers
        self.threads = count_threads(-1) if table.n_rows > 5000 else 1

    def settle(self) -> Table:
        table = self.table
        self._read_plain_numbers()
        for j in sorted({*table.arrays, *table.categories, *self.kinds} - self.values.keys()):
            self._read_column(j)
        self._read_written_numbers()
        return replace(
            table,
            matrix=self._matrix(),
            arrays=self.texts,
            categories=self.categories,
            declared=self.kinds,
            utc_offsets=self.utc_offsets,
        )

    def _wanted(self, j: int) -> Column | None:
        return self.kinds.get(j, None if self.guessing else _A_NUMBER)

    def _read_plain_numbers(self) -> None:
        arrays = self.table.arrays

        def read(j: int) -> tuple[np.ndarray | None, str]:
            """The values, and the decimal mark if they were text."""
            wanted, cells = self._wanted(j) or _A_NUMBER, arrays[j]
            if not is_text(cells.type):  # a model's numeric categories get their codes from its schema
                is_number = wanted.kind in (NUMBER, VECTOR) or (wanted.kind == CATEGORY and not self.guessing)
                return plain_numbers(cells) if is_number else None, ""
            if wanted.kind not in (NUMBER, VECTOR):
                return None, ""
            given = self.reader.decimal or self.reader.styles.get(j)
            if (given or wanted.style) != "," and (values := plain_numbers(cells)) is not None:
                return values, "."
            values = None if given == "." else comma_numbers(cells)
            if values is not None and not given and self._wanted(j) is None and tag_sets.may_list_codes(cells):
                return None, ""
            return values, ","

        for j, (values, mark) in zip(arrays, map_threads(read, arrays, self.threads), strict=True):
            if values is not None:
                self.values[j] = values
                if mark == ".":
                    self.plain.append(j)
                elif mark:
                    self._note_style(j, mark, "")

    def _note_style(self, j: int, mark: str, unit: str) -> None:
        if mark:
            self.reader.styles[j] = mark
        if self.guessing and (unit or mark == ","):
            self.kinds[j] = Column(NUMBER, "," if mark == "," else "", unit)

    def _read_column(self, j: int) -> None:
        table, wanted = self.table, self._wanted(j)
        kind, cells = wanted.kind if wanted else None, table.arrays.get(j)
        if kind == IDENTIFIER:
            return
        if j in table.categories and kind in (None, CATEGORY):
            self._take_codes(j, wanted)
        elif kind in DERIVED_ONLY_KINDS or (kind is None and tag_sets.is_flat_list(cells)):
            self._read_compound_values(j, wanted or Column(TAGS))
        elif cells is not None and pa.types.is_temporal(cells.type) and kind not in (CATEGORY, TEXT):
            self._take_times(j, kind)
        elif kind == TEXT:
            self._read_text(j)
        elif cells is None and j not in table.categories:
            self._check_numbers(j, kind)
        elif wanted and wanted.words is not None:
            exact = Words.exactly(table.text(j))
            self.values[j] = exact.spread(self._recode(j, wanted.words, exact.words.to_pylist()))
        elif kind == CATEGORY:
            self._list_categories(j, Words.of(table.text(j)).without(EMPTY_OR_ERROR))
        elif kind == TIME:
            self._read_times(j, Words.of(table.text(j)).values_only())
        elif kind in (NUMBER, VECTOR):
            if table.categories.get(j) != ZERO_ONE:
                self.written[j] = Written.of(Words.of(table.text(j)).values_only())
        else:
            self._guess(j, Words.of(table.text(j)), may_be_values=kind != WORDS)

    def _guess(self, j: int, cells: Words, may_be_values: bool) -> None:
        table, values = self.table, cells.values_only()
        name = table.names[j]
        may_identify = not (table.all_features or table.positional or name in self.reader.keep)
        if may_be_values and times.is_time(values):
            return self._read_times(j, values)
        is_named = may_identify and identifiers.is_named_identifier(name, len(values.words), values.n_known)
        if self._infer_compound_type(j, values, may_be_values, is_named):
            return self._read_compound_values(j, self.kinds[j])
        is_padded_code = codes.is_zero_padded(values) and not values.matches(r"^[\d.,]+$").all()  # 01, 02, 2A
        if may_be_values and not is_padded_code and (written := Written.of(values)).is_numeric():
            if not is_named or (not written.units and written.digits.matches(r"^[\d.,\-+]+$").all()):
                self.written[j] = written
                return
        elif (separator := tag_sets.find_tag_separator(values)) is not None:
            return self._read_compound_values(j, Column(TAGS, separator))
        elif identifiers.is_free_text(values):
            self.kinds[j] = Column(TEXT)
            return self._read_text(j)
        if is_named or (may_identify and identifiers.is_code_for_each_row(values)):
            if not is_named and codes.has_category_prefix(values):
                return self._read_compound_values(j, Column(CODE))
            self.kinds[j] = Column(IDENTIFIER)
            return
        known = cells.without(NO_CATEGORY if may_be_values else EMPTY_OR_ERROR)
        # Beside a single other value, whether a cell says N/A is all that the column tells.
        known, merges = (known if len(known.words) > 1 else cells.without(EMPTY_OR_ERROR)).composed().merged_by_case()
        self.reader.notes += describe_merges(merges, name)
        self._list_categories(j, known)

    def _infer_compound_type(self, j: int, values: Words, may_be_number: bool, is_identifier: bool) -> bool:
        """Set the column's type and return True if it holds postcodes or lists of codes, which can resemble numbers."""
        name = self.table.names[j]
        if not is_identifier and not values.matches(r"^[\d.]+$").all() and codes.is_postcode(name, values):
            self.kinds[j] = Column(codes.choose_code_kind(values))
            return True
        likelihood = tag_sets.estimate_code_list_likelihood(values) if self.reader.decimal != "," else 0
        if 0 < likelihood < 1 and may_be_number and self.reader.decimal is None:
            if "," in self.reader.styles.values():  # The other columns have decimal commas.
                return False
            if not any(shows_mark(self.table.arrays[k], ".") for k in self.plain):
                row, cell = values.first_row(values.matches(",")) or (0, "")
                raise DataError(
                    f"{self.table.where(row)}: {cell!r}, in the column {name!r}, may be a decimal number or a list of "
                    "codes. Give decimal= (--decimal) as ',' for numbers or '.' for lists, or name the column in "
                    "nominal= (--nominal)."
                )
        if likelihood:
            self.kinds[j] = Column(TAGS, ",")
        return likelihood > 0

    def _read_compound_values(self, j: int, column: Column) -> None:
        """Store tag sets or codes as categories, with their cells as written. A list becomes a JSON array."""
        lists = self.table.arrays.get(j)
        cells = Words.of(tag_sets.format_lists(lists) if tag_sets.is_flat_list(lists) else self.table.text(j))
        cells = cells.without(NO_CATEGORY) if column.kind == TAGS else cells.values_only()
        self.kinds[j] = column
        if column.words is None:
            self.categories[j], self.values[j] = _encode_categories(cells)
        else:
            self.values[j] = cells.spread(self._recode(j, column.words, cells.words.to_pylist()))

    def _read_text(self, j: int) -> None:
        texts = self.table.text(j).cast(pa.large_string())
        is_error = pc.is_in(pc.utf8_slice_codeunits(texts, 0, 16), pa.array(SPREADSHEET_ERRORS, texts.type))
        self.texts[j] = pc.if_else(is_error, None, texts) if pc.any(is_error).as_py() else texts

    def _list_categories(self, j: int, cells: Words) -> None:
        self.kinds[j] = Column(CATEGORY)
        self.categories[j], self.values[j] = _encode_categories(cells)

    def _take_codes(self, j: int, wanted: Column | None) -> None:
        own = self.table.categories[j]
        if wanted is None or wanted.words is None or wanted.words == own:
            self.kinds[j], self.categories[j] = wanted or Column(CATEGORY), own
        else:
            places = np.nan_to_num(self.table.numbers([j])[:, 0], nan=-1).astype(np.int64)
            self.values[j] = np.append(self._recode(j, wanted.words, own), np.nan)[places]

    def _recode(self, j: int, known: list[str], given: list[str]) -> np.ndarray:
        """The codes of the given words among training's categories, which those that it did not see then follow."""
        unseen: dict[str, int] = {}
        indices = np.empty(len(given))
        for at, (word, code) in enumerate(zip(given, find_spellings(known, given), strict=True)):
            if code is None and word.strip() in (*NO_CATEGORY, "NA"):
                indices[at] = np.nan
            else:
                indices[at] = unseen.setdefault(word.strip(), len(known) + len(unseen)) if code is None else code
        self.categories[j] = known + list(unseen) if unseen else known
        return indices

    def _take_times(self, j: int, kind: str | None) -> None:
        cells = self.table.arrays[j]
        found = NUMBER if pa.types.is_duration(cells.type) else TIME
        if kind not in (None, found) and cells.null_count < len(cells):
            raise DataError(f"the column {self.table.names[j]!r} holds {cells.type}, but it must hold a {kind}.")
        self.values[j] = times.seconds_of(cells)
        if (offsets := zones.get_utc_offsets(cells)) is not None:
            self.utc_offsets[j] = offsets
        self.kinds.setdefault(j, Column(found))

    def _check_numbers(self, j: int, kind: str | None) -> None:
        table = self.table
        if kind == TIME and table.kind(j) != TIME and not np.isnan(table.numbers([j])).all():
            raise DataError(f"the column {table.names[j]!r} holds numbers, but in training it held dates or times.")

    def _read_times(self, j: int, cells: Words) -> None:
        reader, name, wanted = self.reader, self.table.names[j], self._wanted(j)
        cells = times.rewritten(cells)
        order = reader.date_order or reader.styles.get(j) or times.date_order(cells) or (wanted and wanted.style) or ""
        doubt = times.order_in_doubt(cells)
        if doubt and not order:
            raise DataError(
                f"{self.table.where(doubt[0])}: {doubt[1]!r}, in the column {name!r}, does not show what comes "
                "first. Give date_order= (--date-order) as 'day', 'month' or 'year'."
            )
        seconds = times.read_times(cells, order)
        if wrong := cells.first_row(np.isnan(seconds)):
            first = f" with the {order} first" if order and doubt else ""
            raise DataError(
                f"{self.table.where(wrong[0])}: {wrong[1]!r}, in the time column {name!r}, is not a date or time"
                f"{first}. Mend the cell, or empty it if the value is unknown.{self._other_kinds()}"
            )
        if doubt:
            reader.styles[j] = order
        if (offsets := zones.parse_utc_offsets(cells)) is not None:
            self.utc_offsets[j] = offsets
        self.values[j], self.kinds[j] = cells.spread(seconds), Column(TIME, order if doubt else "")

    def _read_written_numbers(self) -> None:
        marks = {j: written.marks() for j, written in self.written.items()}
        if self.table.separator != ",":  # then even a plain 1.234 may be in doubt
            for j in self.plain:
                if written := self._with_doubtful_points(j):
                    self.written[j], marks[j] = written, set()
        shown = {mark for mark in self.reader.styles.values() if mark in ".,"}.union(*marks.values())
        for j, written in self.written.items():
            wanted = self._wanted(j)
            mark = self.reader.decimal or self._decimal_mark(j, marks[j], shown)
            unit = written.unit if self.guessing else (wanted or _A_NUMBER).unit
            values = written.values(mark or ".", unit)
            if wrong := written.cells.first_row(np.isnan(values)):
                units = f"the unit {unit!r}" if unit else "no unit"
                if any(sign in wrong[1] + unit for sign in PERCENT_SIGNS):
                    units += " (5% may equal 5 or 0.05, so every value needs the sign, or none)"
                raise DataError(
                    f"{self.table.where(wrong[0])}: {wrong[1]!r}, in the number column {self.table.names[j]!r}, is not "
                    f"a finite number with the decimal mark {mark or '.'!r} and {units}. Mend the cell, or empty it "
                    f"if the value is unknown.{self._other_kinds()}"
                )
            self.values[j] = written.cells.spread(values)
            self._note_style(j, mark, unit)

    def _with_doubtful_points(self, j: int) -> Written | None:
        """A plain column in which every point could part thousands."""
        cells = self.table.arrays[j]
        if self.table.separator is None or self.reader.decimal or j in self.reader.styles:
            return None
        if shows_mark(cells, "."):
            self.reader.styles[j] = "."
        elif pc.any(pc.match_substring(cells, ".")).as_py():
            return Written.of(Words.of(cells).values_only())
        return None

    def _decimal_mark(self, j: int, own: set[str], shown: set[str]) -> str:
        """A column's own cells decide; then its earlier rows, training and the other columns. "" if none has a mark."""
        written, separator = self.written[j], self.table.separator
        if earlier := self.reader.styles.get(j):
            return earlier
        if own:
            return min(own, key=lambda mark: np.isnan(written.values(mark, written.unit)).sum())
        trained = (self._wanted(j) or _A_NUMBER).style
        comma, point = written.doubt(","), written.doubt(".")
        if not (comma or point):
            return ""
        if trained and separator != ",":
            return trained
        if comma is None and not trained and separator in (",", None):
            return "."
        if any(shows_mark(self.table.arrays[k], ".") for k in self.plain):
            shown = shown | {"."}
        if shown == {"."} and not trained:
            return "."
        if shown == {","} and (point is None or (separator != "," and written.looks_like_thousands())):
            return ","
        row, word = comma or point or (0, "")
        raise DataError(
            f"{self.table.where(row)}: in {word!r}, in the column {self.table.names[j]!r}, the mark may part decimals "
            "or thousands. Give decimal= (--decimal) as ',' or '.'."
        )

    def _other_kinds(self) -> str:
        advice = (
            " If the column is of another kind, name it in nominal= (--nominal), text= (--text) or ignore= (--ignore)."
        )
        return advice if self.guessing else ""

    def _matrix(self) -> np.ndarray | sp.csr_array:
        table, matrix = self.table, self.table.matrix
        stays_sparse = sp.issparse(matrix) and all(own == ZERO_ONE for own in self.categories.values())
        if matrix is not None and not self.values and (stays_sparse or not sp.issparse(matrix)):
            return matrix
        check_cells(table.n_rows, len(table.names), "columns")
        if matrix is None:
            matrix = np.zeros((table.n_rows, len(table.names)), order="F")
        else:
            matrix = matrix.toarray() if sp.issparse(matrix) else matrix.copy(order="F")
        map_threads(lambda j: np.copyto(matrix[:, j], self.values[j]), self.values, self.threads)
        return matrix

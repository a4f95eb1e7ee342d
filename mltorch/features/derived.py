"""Features that are computed from columns: calendar fields, time differences, code prefixes and tag indicators.

Each class has `column`, the index of the column under which it is reported, and `transform`, which takes a typed table.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, combinations, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mltorch.columns.codes import MIN_DISTINCT_CODES, MIN_ROWS_PER_PREFIX, is_postcode, normalize_codes
from mltorch.columns.table import CATEGORY, CODE, TAGS, TIME, Table
from mltorch.columns.tag_sets import split_tags
from mltorch.columns.words import Words, case_merges, find_spellings, in_order
from mltorch.features.categories import UNSEEN, NumberCoder
from mltorch.features.containers import Matrix
from mltorch.features.tokens import count_cells

SECONDS_PER_DAY = 86_400
MAX_PAIRED_TIME_COLUMNS = 6  # With more, each is paired only with the first and with the previous one.
MIN_ROWS_PER_FURTHER_PREFIX = 20  # Each level after the first widens the input, so it needs more rows per value.
MAX_TAGS = 5000  # per column; the most frequent are kept
MAX_DENSE_TAGS = 64

_CALENDAR_LABELS = {
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "hour": [str(hour) for hour in range(24)],
}
_TIME_OF_DAY = "time of day"
# In order of priority. For LS18 5IK, the first two give the area LS and the district LS18.
_PREFIX_PATTERNS = {"leading letters": r"\pL+", "first segment": r"[^ \-./_]+"} | {
    f"prefix {length}": f".{{1,{length}}}" for length in range(1, 6)
}


@dataclass
class CalendarField:
    """The weekday, month or hour as a nominal feature, or the time of day in hours. All are in local time."""

    column: int
    field: str
    values: list[int] | None  # of a nominal field: those in the training rows, ascending from 0

    @property
    def categories(self) -> list[str] | None:
        return None if self.values is None else [_CALENDAR_LABELS[self.field][value] for value in self.values]

    def get_names(self, column_names: list[str]) -> list[str]:
        return [f"{column_names[self.column]}: {self.field}"]

    def transform(self, table: Table) -> Matrix:
        values = _compute_calendar_field(_get_local_seconds(table, self.column), self.field)
        return (values if self.values is None else NumberCoder(list(map(str, self.values))).code(values))[:, None]

    def check(self) -> None:
        labels = _CALENDAR_LABELS.get(self.field, ())
        if not (self.field == _TIME_OF_DAY or labels) or not all(0 <= v < len(labels) for v in self.values or ()):
            raise ValueError(f"the calendar field {self.field!r} cannot have values={self.values}")


@dataclass
class TimeDifference:
    """The days from `start_column` to `column`."""

    column: int
    start_column: int
    categories = None

    def get_names(self, column_names: list[str]) -> list[str]:
        return [f"{column_names[self.column]}: days since {column_names[self.start_column]}"]

    def transform(self, table: Table) -> Matrix:
        return np.diff(table.numbers([self.start_column, self.column])) / SECONDS_PER_DAY


@dataclass
class CodePrefix:
    """One prefix of a code as a nominal feature."""

    column: int
    level: str  # a key of _PREFIX_PATTERNS
    digit_count: int  # the length to which integer codes are padded
    categories: list[str]

    def get_names(self, column_names: list[str]) -> list[str]:
        return [f"{column_names[self.column]}: {self.level}"]

    def transform(self, table: Table) -> Matrix:
        codes = Words.of(table.text(self.column))
        prefixes = _extract_prefixes(normalize_codes(codes.words, self.digit_count), self.level)
        indices = pc.index_in(prefixes, pa.array(self.categories, prefixes.type)).fill_null(UNSEEN)
        return codes.spread(indices.to_numpy())[:, None]

    def check(self) -> None:
        if self.level not in _PREFIX_PATTERNS or not 0 <= self.digit_count <= 1000:
            raise ValueError(f"a code prefix cannot have level={self.level!r} and digit_count={self.digit_count}")


@dataclass
class TagIndicators:
    """A 0/1 feature for each tag. A missing cell has no tags, and unseen tags are ignored."""

    column: int
    separator: str
    tags: list[str]
    categories = None

    def get_names(self, column_names: list[str]) -> list[str]:
        return [f"{column_names[self.column]}: {tag}" for tag in self.tags]

    def transform(self, table: Table) -> Matrix:
        cells, tag_lists = _read_tag_lists(table, self.column, self.separator)
        distinct = list(set(chain.from_iterable(tag_lists)))
        tag_to_index = dict(zip(distinct, find_spellings(self.tags, distinct), strict=True))
        indices = [-1 if (index := tag_to_index[tag]) is None else index for tag in chain.from_iterable(tag_lists)]
        rows = np.arange(len(tag_lists)).repeat(np.array([len(tags) for tags in tag_lists], np.int64))
        # The extra last row is empty, and is selected by the index -1 of a missing cell.
        by_cell = count_cells(rows, np.array(indices, np.int64), (len(tag_lists) + 1, len(self.tags))).sign()
        indicators = sp.csr_array(by_cell[cells.places])
        return indicators.toarray() if len(self.tags) <= MAX_DENSE_TAGS else indicators


type DerivedFeature = CalendarField | TimeDifference | CodePrefix | TagIndicators


def get_width(feature: DerivedFeature) -> int:
    return len(feature.tags) if isinstance(feature, TagIndicators) else 1


def fit_derived_features(table: Table) -> list[DerivedFeature]:
    """Return the derived features of a typed training table, without those that are constant in it."""
    features: list[DerivedFeature] = []
    for index, column in sorted(table.declared.items()):
        if column.kind == TIME:
            features += _fit_calendar_fields(table, index)
        elif column.kind == TAGS:
            features.append(_fit_tag_indicators(table, index, column.style))
        elif column.kind == CODE or (column.kind == CATEGORY and _holds_postcodes(table, index)):
            features += _fit_code_prefixes(table, index)
    return [*features, *_fit_time_differences(table)]


def _get_local_seconds(table: Table, column: int) -> np.ndarray:
    return table.numbers([column])[:, 0] + table.utc_offsets.get(column, 0)


def _compute_calendar_field(seconds: np.ndarray, field: str) -> np.ndarray:
    days, remainder = np.divmod(seconds, SECONDS_PER_DAY)
    if field == "weekday":
        return (days + 3) % 7  # 1970-01-01 was a Thursday.
    if field == "month":
        months = np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        return np.where(np.isnan(days), np.nan, months % 12)
    return remainder // 3600 if field == "hour" else remainder / 3600


def _fit_calendar_fields(table: Table, column: int) -> Iterator[CalendarField]:
    seconds = _get_local_seconds(table, column)
    seconds = seconds[~np.isnan(seconds)]
    dates = np.unique(seconds // SECONDS_PER_DAY).astype("datetime64[D]")
    is_monthly = (dates == dates.astype("datetime64[M]")).all()  # as in 2024-03, which has no weekday
    for field in _CALENDAR_LABELS:
        values = np.unique(_compute_calendar_field(seconds, field)).astype(np.int64).tolist()
        if len(values) > 1 and not (field == "weekday" and is_monthly):
            yield CalendarField(column, field, values)
            if field == "hour" and len(dates) > 1:  # One split separates a range of hours.
                yield CalendarField(column, _TIME_OF_DAY, None)


def _fit_time_differences(table: Table) -> Iterator[TimeDifference]:
    columns = [index for index in sorted(table.declared) if table.kind(index) == TIME]
    has_date = {index: (abs(table.numbers([index])) >= SECONDS_PER_DAY).any() for index in columns}
    pairs = set(combinations(columns, 2)) if len(columns) <= MAX_PAIRED_TIME_COLUMNS else set(pairwise(columns))
    for start, end in sorted(pairs | {(columns[0], end) for end in columns[1:]}):
        days = (feature := TimeDifference(end, start)).transform(table)
        if has_date[start] == has_date[end] and np.fmax.reduce(days, None) > np.fmin.reduce(days, None):
            yield feature


def _holds_postcodes(table: Table, column: int) -> bool:
    categories = table.categories.get(column, [])
    return len(categories) >= MIN_DISTINCT_CODES and is_postcode(table.names[column], Words.of(pa.array(categories)))


def _extract_prefixes(codes: pa.Array, level: str) -> pa.Array:
    return pc.extract_regex(codes, f"^(?P<prefix>{_PREFIX_PATTERNS[level]})").flatten()[0].fill_null("")


def _fit_code_prefixes(table: Table, column: int) -> list[CodePrefix]:
    """Select the levels whose prefixes recur, and whose number of values differs fourfold from that of any other."""
    values = Words.of(table.text(column))
    codes = normalize_codes(values.words.filter(values.counts > 0), 0)
    lengths = pc.utf8_length(codes.filter(pc.utf8_is_digit(codes))).to_numpy()
    digit_count = int(min(np.percentile(lengths, 90, method="higher"), 1000)) if len(lengths) else 0
    codes = normalize_codes(codes, digit_count)
    candidates = [
        CodePrefix(column, level, digit_count, sorted(_extract_prefixes(codes, level).unique().to_pylist()) or [""])
        for level in _PREFIX_PATTERNS
    ]
    is_category = table.kind(column) == CATEGORY  # Then the whole code is a feature already.
    selected, sizes = list[CodePrefix](), [len(codes)] if is_category else []
    for candidate in candidates:
        size = len(candidate.categories)
        is_new = all(size >= 4 * other or other >= 4 * size for other in sizes)
        min_rows = MIN_ROWS_PER_FURTHER_PREFIX if selected else MIN_ROWS_PER_PREFIX
        if is_new and 2 <= size <= values.n_known / min_rows:
            selected.append(candidate)
            sizes.append(size)
    return selected if selected or is_category else [min(candidates, key=lambda prefix: len(prefix.categories))]


def _read_tag_lists(table: Table, column: int, separator: str) -> tuple[Words, list[list[str]]]:
    """Return the column's distinct cells, and the tags of each."""
    cells = Words.of(table.text(column))
    return cells, [split_tags(cell, separator) for cell in cells.words.to_pylist()]


def _fit_tag_indicators(table: Table, column: int, separator: str) -> TagIndicators:
    cells, tag_lists = _read_tag_lists(table, column, separator)
    row_counts: Counter[str] = Counter()
    for tags, row_count in zip(tag_lists, cells.counts.tolist(), strict=True):
        row_counts.update(dict.fromkeys(tags, row_count))
    for spelling, merged in case_merges(row_counts).items():
        row_counts[merged] += row_counts.pop(spelling)
    ranked = sorted(row_counts, key=lambda tag: (-row_counts[tag], tag))[:MAX_TAGS]
    return TagIndicators(column, separator, in_order([tag for tag in ranked if row_counts[tag] > 1] or ranked or [""]))

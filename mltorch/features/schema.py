"""A model's columns and their kinds, and the encoding of any container as one float64 matrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch

from mltorch.columns.frames import encoder_of
from mltorch.columns.inputs import as_matrix, as_table, canonical_csr, holds_only_0_and_1
from mltorch.columns.kinds import ColumnReader, describe_identifiers, without_identifiers
from mltorch.columns.limits import DataError, warn_of
from mltorch.columns.named import names_of
from mltorch.columns.table import CATEGORY, DERIVED_ONLY_KINDS, IDENTIFIER, KINDS, TEXT, TIME, Column, Table, is_number
from mltorch.columns.vectors import vector_of
from mltorch.features.categorical_features import (
    declare_categorical_columns,
    get_column_values,
    list_categories,
    read_categorical_mask,
)
from mltorch.features.categories import UNSEEN, NumberCoder, code_numbers
from mltorch.features.containers import Matrix, from_tensor, stored_values, take_rows
from mltorch.features.derived import DerivedFeature, TagIndicators, fit_derived_features, get_width
from mltorch.features.matching import arrange
from mltorch.features.text import WORDS, Detail, Vocabulary
from mltorch.features.text_parts import TextPart, encode_texts, is_presence, joins, learn_texts

_NON_SOURCE_KINDS = (TEXT, IDENTIFIER, *DERIVED_ONLY_KINDS)  # the columns that are not themselves a feature


class Features(NamedTuple):
    """Encoded rows: a nominal value is its category's code, and an unknown one is NaN."""

    matrix: Matrix  # or the caller's own rows, for an estimator that reads them itself
    has_unknown: bool

    @property
    def n_rows(self) -> int:
        return self.matrix.shape[0]

    @property
    def cells_per_row(self) -> int:
        """The mean number of stored values."""
        return ceil(stored_values(self.matrix).size / self.n_rows)

    def take(self, rows: slice | np.ndarray) -> "Features":
        if isinstance(rows, slice) and rows == slice(0, self.n_rows):
            return self
        return Features(take_rows(self.matrix, rows), self.has_unknown)


@dataclass
class Schema:
    """The training *columns*, and the *features* that they become.

    The features are in three sections: one for each number, time or category (`sources`); those of the texts
    (`text_parts`); and those that are `derived` from times, codes and tag sets. An identifier has none.
    A nominal feature either holds only 0 and 1, or is *coded* by its categories.
    """

    is_binary: np.ndarray  # by feature
    categories: dict[int, list[str]]  # by feature
    names: list[str] | None  # by column
    kinds: dict[int, Column] = field(default_factory=dict)  # by column, for all but categories and plain numbers
    texts: dict[int, list[TextPart]] = field(default_factory=dict)  # by column
    derived: list[DerivedFeature] = field(default_factory=list)  # in the order of their features

    @classmethod
    def learn(
        cls,
        X: Any,
        categorical_features: Any,
        detail: Detail = WORDS,
        encoder: Any = None,
        device: torch.device | None = None,
    ) -> tuple["Schema", Features]:
        """The schema of training data, and that data encoded.

        An `encoder`'s vectors take the place of a text's terms, unless the method takes `EVERYTHING`.
        """
        with _naming_x():
            is_auto = isinstance(categorical_features, str) and categorical_features == "auto"
            table, reader = as_table(from_tensor(X)), ColumnReader(infer_codes=is_auto)
            chosen = None if is_auto else read_categorical_mask(categorical_features, table)
            settled = reader.read(table if chosen is None else declare_categorical_columns(table, chosen))
            warn_of([*describe_identifiers(without_identifiers(settled)[1]), *reader.notes])
        kinds = {
            j: own
            for j, own in settled.declared.items()
            if own.kind in (TIME, *_NON_SOURCE_KINDS) or own.style or own.unit
        }
        kinds |= {j: Column(TEXT) for j in settled.arrays}
        sources = _sources(kinds, len(settled.names))
        plain = settled.select(sources)
        is_binary, categories = holds_only_0_and_1(plain.matrix), dict(plain.categories)
        is_binary[[j for j, own in plain.declared.items() if own.kind in (CATEGORY, TIME)]] = False
        if chosen is not None:
            nominal = np.isin(plain.names, np.array(table.names)[chosen])
            for j in plain.categories.keys() - set(np.flatnonzero(nominal)):
                raise ValueError(f"Column {plain.names[j]!r} must hold numbers, or be among the categorical_features.")
            is_binary &= nominal
            numbered = get_column_values(
                plain.matrix, [j for j in np.flatnonzero(nominal & ~is_binary).tolist() if j not in categories]
            )
            categories = dict(
                sorted((categories | {j: list_categories(column) for j, column in numbered.items()}).items())
            )
        texts, blocks = learn_texts(settled, detail, encoder or encoder_of(X), device)
        flags = [np.full(part.width, is_presence(part)) for parts in texts.values() for part in parts]
        names = settled.names if not table.positional or len(settled.names) != len(table.names) else None
        derived, offset = fit_derived_features(settled), len(sources) + sum(map(len, flags))
        for feature in derived:
            flags.append(np.full(get_width(feature), isinstance(feature, TagIndicators)))
            if feature.categories is not None:
                categories[offset] = feature.categories
            offset += get_width(feature)
        schema = cls(np.concatenate([is_binary, *flags]), categories, names, kinds, texts, derived)
        return schema, schema._encode_settled(settled, blocks)

    @classmethod
    def as_it_comes(cls, X: Any) -> "Schema":
        """For an estimator that reads the columns itself: their names, and which a file must give as times or text."""
        table = as_table(from_tensor(X))
        kinds = {j: Column(TEXT) for j in table.categories}
        for j, cells in table.arrays.items():
            if not is_number(cells.type):
                kinds[j] = Column(TIME) if pa.types.is_temporal(cells.type) else Column(TEXT)
        texts: dict[int, Any] = {
            j: [Vocabulary([""])] for j, own in kinds.items() if own.kind == TEXT
        }  # one feature each
        return cls(np.zeros(len(table.names), bool), {}, None if table.positional else table.names, kinds, texts)

    @property
    def n_features(self) -> int:
        return len(self.is_binary)

    @cached_property
    def n_columns(self) -> int:
        n_apart = sum(column.kind in _NON_SOURCE_KINDS for column in self.kinds.values())
        return self.derived_start + n_apart - sum(part.width for _, part in self.text_parts)

    @cached_property
    def derived_start(self) -> int:
        """The index of the first derived feature."""
        return self.n_features - sum(map(get_width, self.derived))

    def _pad_text_values(self, values_by_part: list[np.ndarray], fill_value: Any) -> np.ndarray:
        """Return an array by feature, with `fill_value` for the features that are not from a text."""
        before, after = (
            np.full(size, fill_value) for size in (len(self.sources), self.n_features - self.derived_start)
        )
        return np.concatenate([before, *values_by_part, after])

    @property
    def text_parts(self) -> list[tuple[int, TextPart]]:
        """In the order of their features, each with its column."""
        return [(j, part) for j, parts in sorted(self.texts.items()) for part in parts]

    @cached_property
    def text_blocks(self) -> np.ndarray:
        """By feature: the number of its TF-IDF or embedding, whose rows have length 1, or else −1."""
        blocks = [np.full(part.width, -1 if is_presence(part) else at) for at, (_, part) in enumerate(self.text_parts)]
        return self._pad_text_values(blocks, -1)

    @cached_property
    def is_term(self) -> np.ndarray:
        """By feature: whether it is a word or n-gram."""
        flags = [np.full(part.width, isinstance(part, Vocabulary)) for _, part in self.text_parts]
        return self._pad_text_values(flags, False)

    @property
    def is_word(self) -> np.ndarray:
        """By feature: whether it is a single word."""
        flags = [np.arange(part.width) < len(getattr(part, "words", ())) for _, part in self.text_parts]
        return self._pad_text_values(flags, False)

    @cached_property
    def n_values(self) -> np.ndarray:
        """The number of values of each feature, 0 for a numeric one."""
        counts = 2 * self.is_binary.astype(np.int64)
        counts[list(self.categories)] = [max(1, len(values)) for values in self.categories.values()]
        return counts

    @cached_property
    def is_coded(self) -> np.ndarray:
        return (self.n_values > 0) & ~self.is_binary

    @cached_property
    def sources(self) -> list[int]:
        """The column of each feature in the first section."""
        return _sources(self.kinds, self.n_columns)

    @cached_property
    def columns(self) -> dict[int, Column]:
        """What a `ColumnReader` must know to read new rows."""
        return {
            self.sources[j]: Column(CATEGORY, words=words) for j, words in self._source_categories.items()
        } | self.kinds

    @cached_property
    def _source_categories(self) -> dict[int, list[str]]:
        return {j: words for j, words in self.categories.items() if j < len(self.sources)}

    @property
    def identifiers(self) -> set[int]:
        return {j for j, own in self.kinds.items() if own.kind == IDENTIFIER}

    @property
    def is_said_twice(self) -> np.ndarray:
        """By feature: whether its text is also read as a part of all the texts, or it embeds one that has terms too."""
        flags = [np.full(part.width, joins(part)) for _, part in self.text_parts]
        is_joined = self._pad_text_values(flags, False)
        is_embedded = (self.text_blocks >= 0) & ~self.is_term
        return (self.is_term & ~is_joined & is_joined.any()) | (is_embedded & self.is_term.any())

    def columns_of(self, features: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The names of the user's columns that these features come from, after each one's place among those."""
        blocks = [(j, part.width) for j, part in self.text_parts]
        blocks += [(feature.column, get_width(feature)) for feature in self.derived]
        ends = np.cumsum([len(self.sources), *(width for _, width in blocks)])
        distinct, back = np.unique(features, return_inverse=True)
        places = dict[str, int]()

        def place(feature: int, part: int) -> int:
            j = blocks[part - 1][0] if part else self.sources[feature]
            name = self.names[j] if self.names else f"x{j}"
            return places.setdefault(vector_of(name) or name, len(places))

        found = list(map(place, distinct.tolist(), ends.searchsorted(distinct, "right").tolist()))
        return np.array(found, np.int64)[back], list(places)

    def feature_names(self, column_names: list[str] | None = None) -> list[str]:
        names = column_names or self.names or [f"x{j}" for j in range(self.n_columns)]
        words = [f"{names[j]}: {word}" for j, part in self.text_parts for word in part.names()]
        derived = [name for feature in self.derived for name in feature.get_names(names)]
        return [names[j] for j in self.sources] + words + derived

    def encode(self, X: Any, owner: str, device: torch.device | None = None) -> Features:
        """Encode rows to predict, which must have the training columns."""
        return self.read(X, owner, device)[0]

    def read(self, X: Any, owner: str, device: torch.device | None = None) -> tuple[Features, Table | None]:
        """As `encode`, with the settled table unless X is only numbers."""
        data = as_matrix(X := from_tensor(X))
        is_plain = not (isinstance(data, Table) or self.kinds or self.derived) and (
            self.names is None or names_of(X) in (None, self.names)
        )
        if is_plain and data.shape[1] == self.n_columns:
            return self._finish(data, {}), None
        table = data if isinstance(data, Table) else replace(as_table(X), open_ended=names_of(X) is not None)
        with _naming_x():
            table = arrange(table, self.names, self.n_columns, self.identifiers, owner)
            table = ColumnReader(self.columns).read(table)
        return self._encode_settled(table, encode_texts(table, self.text_parts, device)), table

    def _encode_settled(self, table: Table, blocks: list[Matrix]) -> Features:
        """`blocks` are the features of the texts."""
        plain = table.select(self.sources)
        matrix = canonical_csr(plain.matrix) if sp.issparse(plain.matrix) else np.ascontiguousarray(plain.matrix)
        # In a sparse matrix, codes of 0 and 1 that stand for themselves are left to the coder of numbers.
        coded = {} if sp.issparse(matrix) else plain.categories
        features = self._finish(matrix, coded)
        derived = [feature.transform(table) for feature in self.derived]
        if not (blocks or derived):
            return features
        if any(np.isnan(stored_values(block)).any() for block in derived):
            features = features._replace(has_unknown=True)
        blocks = [features.matrix, *blocks, *derived][not self.sources :]
        if not any(map(sp.issparse, blocks)):
            return features._replace(matrix=np.ascontiguousarray(np.hstack(blocks, dtype=np.float64)))
        blocks = list(map(sp.csr_array, blocks))
        return features._replace(matrix=canonical_csr(sp.hstack(blocks, "csr") if len(blocks) > 1 else blocks[0]))

    def _finish(self, matrix: Matrix, coded: dict[int, list[str]]) -> Features:
        """`coded` are the features that hold codes already, with any new categories after training's."""
        has_unknown = self._has_unknown(matrix)  # before coding hides an infinite value
        numbered = tuple(j for j in self._source_categories if j not in coded)
        longer = [j for j, words in coded.items() if len(words) > len(self.categories[j])]
        if longer:
            matrix = matrix.copy()
            for j in longer:
                matrix[matrix[:, j] >= len(self.categories[j]), j] = UNSEEN
        return Features(self._code_numbers(matrix, numbered) if numbered else matrix, has_unknown)

    def _has_unknown(self, matrix: Matrix) -> bool:
        values = stored_values(matrix)
        if np.isfinite(values).all():
            return False
        if np.isinf(values).any():
            rows, columns = (abs(matrix) == np.inf).nonzero()
            raise ValueError(
                f"X holds an infinite value in row {rows[0]}, column {self.feature_names()[columns[0]]!r}. "
                "Use NaN for a value that is unknown."
            )
        return True

    @cached_property
    def _coders(self) -> dict[int, NumberCoder]:
        """Filled on demand, by the features that arrive as numbers."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}

    def _code_numbers(self, matrix: Matrix, features: tuple[int, ...]) -> Matrix:
        for j in features:
            if j not in self._coders:
                self._coders[j] = NumberCoder(self.categories[j])
            if self._coders[j].only_words and (sp.issparse(matrix) or not np.isnan(matrix[:, j]).all()):
                raise ValueError(
                    f"Column {self.feature_names()[j]!r} holds numbers, but in training it held text such as "
                    f"{self.categories[j][0]!r}. Pass the categories themselves, as in training."
                )
        return code_numbers(matrix, {j: self._coders[j] for j in features})

    def blank_row(self) -> Table:
        """One settled row, to try a model on."""
        names, is_sparse = self.names or [f"x{j}" for j in range(self.n_columns)], not self.columns
        matrix = sp.csr_array((1, len(names))) if is_sparse else np.zeros((1, len(names)))
        table = Table(names, 1, matrix, declared=self.columns, positional=self.names is None)
        table.arrays = {j: pa.array([""]) for j, own in self.kinds.items() if own.kind == TEXT}
        table.categories = {self.sources[j]: words for j, words in self._source_categories.items()}
        table.categories |= {j: [""] for j, column in self.kinds.items() if column.kind in DERIVED_ONLY_KINDS}
        return table

    def check(self) -> None:
        """Raise ValueError unless a schema read from a file is consistent."""
        if (
            self.is_binary.dtype != bool
            or self.is_binary.ndim != 1
            or not all(0 <= j < self.n_columns and own.kind in KINDS for j, own in self.kinds.items())
            or self.texts.keys() != {j for j, own in self.kinds.items() if own.kind == TEXT}
            or not all(0 <= j < self.n_features and not self.is_binary[j] for j in self.categories)
            or not self._has_valid_derived_features()
            or (self.names is not None and len(self.names) != self.n_columns)
        ):
            raise ValueError("its columns are inconsistent")

    def _has_valid_derived_features(self) -> bool:
        """Return whether each reads typed columns, and `categories` has exactly theirs after those of the sources."""
        offset, expected = self.derived_start, dict(self._source_categories)
        for feature in self.derived:
            if not {feature.column, getattr(feature, "start_column", feature.column)} <= self.columns.keys():
                return False
            expected |= {} if feature.categories is None else {offset: feature.categories}
            offset += get_width(feature)
        return self.categories == expected


@contextmanager
def _naming_x() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        advice = (
            " Those are options of mltorch.datasets.load, which takes frames; or use astype('category')."
            if "= (--" in str(error)
            else ""
        )
        raise type(error)(f"X: {error}{advice}") from None


def _sources(kinds: dict[int, Column], n_columns: int) -> list[int]:
    apart = {j for j, column in kinds.items() if column.kind in _NON_SOURCE_KINDS}
    return [j for j in range(n_columns) if j not in apart] if apart else list(range(n_columns))

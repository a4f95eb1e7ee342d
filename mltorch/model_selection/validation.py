"""The splitter behind every internal split, and behind the default folds of a study.

A validation row whose duplicate, group or neighbor in time stays in training leaks its labels. Such rows are therefore
held out together.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mltorch.columns.inputs import as_table
from mltorch.columns.limits import DataError, DataWarning
from mltorch.columns.row_metadata import RowMetadata
from mltorch.features.containers import from_tensor
from mltorch.features.schema import Features, Schema
from mltorch.features.text import SINGLE_WORDS
from mltorch.model_selection.duplicates import find_duplicates, get_time_features
from mltorch.model_selection.stratification import assign_groups
from mltorch.model_selection.timeline import Timeline, select_date_columns

type Split = tuple[np.ndarray, np.ndarray]

MAX_FULLY_VALIDATED_ROWS = 6000
_MIN_BLOCK_COUNT, _VALIDATION_BLOCK_COUNT = 4, 8
_GAPS_PER_BLOCK = 8
_MAX_VALIDATION_SIZE, _MIN_BURST_COUNT = 10_000, 100
_MAX_SPANNING_FRACTION = 0.1  # of the rows, whose groups may span several blocks of time
_CROSSED_FOLD_COUNT = 3


def get_validation_size(row_count: int) -> int:
    """Small data is validated whole, fold by fold. Of larger data, a tenth or less is held out."""
    return (
        row_count
        if row_count <= MAX_FULLY_VALIDATED_ROWS
        else int(np.clip(row_count // 10, 1200, _MAX_VALIDATION_SIZE))
    )


class ValidationSet(NamedTuple):
    """Training rows whose out-of-fold scores are requested."""

    rows: np.ndarray  # whole units, one after another, in random order
    units: np.ndarray  # of every training row

    def make_folds(self, fold_count: int) -> list[np.ndarray]:
        """Cut `rows` into at most `fold_count` runs of whole units, and into two at least if there are two units."""
        starts = np.flatnonzero(np.diff(self.units[self.rows], prepend=-1))
        if len(starts) < 2:
            return [self.rows] if len(starts) else []
        indices = starts.searchsorted(np.arange(1, fold_count) * len(self.rows) / fold_count).clip(1, len(starts) - 1)
        return np.split(self.rows, starts[np.unique(indices)])

    def make_bagging_folds(self, fold_count: int) -> list[np.ndarray]:
        """Return the folds of a model that averages one fit without each. A small validation set needs only two."""
        folds = self.make_folds(fold_count if 4 * len(self.rows) > len(self.units) else min(2, fold_count))
        return folds if len(folds) > 1 else [self.rows[:0]]


@dataclass(frozen=True)
class ValidationSplitter:
    """Splits rows by group and into blocks of time, and never separates duplicates.

    If groups span the blocks, no partition honours both. The split is then by group alone or, if the labels come in
    bursts, *crossed*: it tests some groups in one block, and trains on the other groups in the other blocks.
    """

    strata: sp.csr_array  # (n_rows, n_strata): what folds balance, such as the labels
    duplicates: np.ndarray  # for each row, the lowest index among its duplicates
    groups: np.ndarray | None  # codes from 0
    timelines: list[Timeline]  # one for each candidate time column

    @classmethod
    def from_features(
        cls, schema: Schema, features: Features, strata: sp.csr_array, metadata: RowMetadata, thread_count: int = 1
    ) -> "ValidationSplitter":
        matrix, date_columns = features.matrix, {}
        for name, feature in get_time_features(schema).items():
            date_columns[name] = matrix[:, [feature]].toarray()[:, 0] if sp.issparse(matrix) else matrix[:, feature]
        duplicates = find_duplicates(schema, matrix, thread_count)
        return cls._create(strata, duplicates, metadata, select_date_columns(date_columns))

    @classmethod
    def from_data(
        cls, X: Any, strata: sp.csr_array, metadata: RowMetadata, thread_count: int = 1
    ) -> "ValidationSplitter":
        """X is in any container. If only the user's own estimator can read its columns, no duplicates are found."""
        try:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                schema, features = Schema.learn(as_table(from_tensor(X)), "auto", SINGLE_WORDS)
        except DataError:
            return cls._create(strata, np.arange(strata.shape[0]), metadata, {})
        return cls.from_features(schema, features, strata, metadata, thread_count)

    @classmethod
    def _create(
        cls, strata: sp.csr_array, duplicates: np.ndarray, metadata: RowMetadata, date_columns: dict[str, np.ndarray]
    ) -> "ValidationSplitter":
        groups = None if metadata.groups is None else pd.factorize(metadata.groups)[0]
        groups = groups if groups is not None and groups.max() > 0 else None  # A single group cannot be held out.
        if metadata.time is not None:
            names = [name for name, seconds in date_columns.items() if np.allclose(seconds, metadata.time, 0, 1e-3)]
            date_columns = {next(iter(names), ""): metadata.time}
        timelines = [Timeline.from_times(name, times, strata) for name, times in date_columns.items()]
        return cls(strata, duplicates, groups, timelines)

    @property
    def row_count(self) -> int:
        return len(self.duplicates)

    @property
    def duplicate_count(self) -> int:
        """The number of rows that duplicate an earlier row."""
        return int((self.duplicates != np.arange(self.row_count)).sum())

    @cached_property
    def linked_rows(self) -> np.ndarray:
        """A code from 0 for each row, shared by its duplicates and by its group."""
        if self.groups is None:
            return np.unique(self.duplicates, return_inverse=True)[1]
        size = int(self.groups.max()) + 1
        graph = sp.coo_array((np.ones(self.row_count), (self.groups, self.groups[self.duplicates])), (size, size))
        components = connected_components(graph, directed=False)[1][self.groups]
        # Duplicates across groups may chain most groups together, which would leave nothing to train on.
        is_balanced = np.bincount(components).max() <= np.bincount(self.groups).max(initial=self.row_count // 4)
        return components if is_balanced else self.groups

    @cached_property
    def _time_structure(self) -> tuple[Timeline | None, bool]:
        """Return the timeline by which rows are split, if any, and whether the split is crossed."""
        if not self.timelines:
            return None, False
        max_gap = max(candidate.gap for candidate in self.timelines)
        timeline = next(candidate for candidate in self.timelines if candidate.gap >= 0.75 * max_gap)
        timeline = timeline.tie_rows(self.duplicates, self.strata)
        if self.groups is not None:
            blocks = pd.Series(timeline.assign_blocks(_MIN_BLOCK_COUNT)).groupby(self.linked_rows)
            if (blocks.transform("nunique") > 1).mean() > _MAX_SPANNING_FRACTION:
                is_crossed = timeline.has_bursts and self.linked_rows.max() >= 10 * _CROSSED_FOLD_COUNT
                return timeline if is_crossed else None, bool(is_crossed)
            timeline = timeline.tie_rows(self.linked_rows, self.strata)
        return timeline if timeline.assign_blocks(_MIN_BLOCK_COUNT).max() > 0 else None, False

    @property
    def timeline(self) -> Timeline | None:
        """The first candidate with about the longest gap. Unless the split is crossed, linked rows share a time."""
        return self._time_structure[0]

    @property
    def is_crossed(self) -> bool:
        """If so, `units` honour only the groups, and only `make_splits` and `make_holdout` are free of leakage."""
        return self._time_structure[1]

    @cached_property
    def units(self) -> np.ndarray:
        """For each row, the code of the rows that are held out with it. Codes are below `row_count`."""
        if self.timeline is None or self.is_crossed:
            return self.linked_rows
        block_size = max(
            _GAPS_PER_BLOCK * self.timeline.gap, get_validation_size(self.row_count) / _VALIDATION_BLOCK_COUNT
        )
        return self.timeline.assign_blocks(max(_MIN_BLOCK_COUNT, round(self.row_count / block_size)))

    @cached_property
    def is_scored(self) -> np.ndarray:
        """The mask of the rows that are further than the time gap from any other unit, and so leak nothing."""
        if (timeline := self.timeline) is None or self.is_crossed:
            return np.ones(self.row_count, bool)
        boundaries = np.flatnonzero(np.diff(self.units[timeline.ranks.argsort()])) + 0.5
        before, after = boundaries.searchsorted([timeline.ranks - timeline.gap, timeline.ranks + timeline.gap])
        return (before == after) & ~(np.isnan(timeline.times) & timeline.has_bursts)

    @property
    def independent_row_count(self) -> int:
        """An estimate of the effective sample size."""
        return min(int(self.linked_rows.max()) + 1, self.row_count // (1 + (self.timeline.gap if self.timeline else 0)))

    def draw_validation_set(self, size: int, rng: np.random.Generator) -> ValidationSet:
        """Return whole units of at most `size` rows in total, but two units at least.

        Among blocks of time the latest is always drawn, since new rows resemble it most. Long bursts raise `size`,
        as each is only one independent observation.
        """
        units, priorities = self.units, rng.permutation(self.row_count)
        if self.timeline is not None:
            priorities[units[self.timeline.ranks.argmax()]] = -1
            size = max(size, min(_MIN_BURST_COUNT * self.timeline.gap * self.timeline.has_bursts, _MAX_VALIDATION_SIZE))
        rows = priorities[units].argsort(kind="stable")
        ends = np.append(np.flatnonzero(np.diff(units[rows])) + 1, self.row_count)
        return ValidationSet(rows[: max(ends[:2].max(), ends[ends <= size].max(initial=0))], units)

    def make_holdout(self, size: int, rng: np.random.Generator) -> Split:
        """Return one split with about `size` test rows, which are the latest if there is a timeline."""
        if self.timeline is not None:
            fraction = size / self.row_count * (_CROSSED_FOLD_COUNT if self.is_crossed else 1)
            return self.split_by_time([self.timeline.select_latest(min(fraction, 0.4))], rng)[0]
        validation = self.draw_validation_set(size, rng)
        # Of few large groups, two may be most of the data.
        test = validation.rows if len(validation.rows) <= self.row_count / 2 else min(validation.make_folds(2), key=len)
        return np.delete(np.arange(self.row_count), test), test

    def make_splits(self, fold_count: int, rng: np.random.Generator) -> tuple[list[Split], str]:
        """Return at most `fold_count` splits, which test no row twice, and their description."""
        if self.timeline is not None:
            blocks = self.timeline.assign_blocks(fold_count)
            splits = self.split_by_time([blocks == block for block in range(blocks.max() + 1)], rng)
            if splits := [(train, test) for train, test in splits if len(train) and len(test)]:
                return splits, self.describe()
        units = self.linked_rows if self.linked_rows.max() > 0 else np.arange(self.row_count)
        folds = assign_groups(self.strata, units, min(fold_count, int(units.max()) + 1), rng)
        splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
        return splits, self.describe(by_time=False)

    def split_by_time(self, block_masks: list[np.ndarray], rng: np.random.Generator) -> list[Split]:
        """Return a split for each block of time, whose training rows are beyond the gap and of other groups."""
        timeline, splits = self.timeline, []
        assert timeline is not None
        group_folds = (
            assign_groups(self.strata, self.linked_rows, _CROSSED_FOLD_COUNT, rng) if self.is_crossed else None
        )
        # A row without a time may belong to any burst.
        is_usable = ~(np.isnan(timeline.times) & timeline.has_bursts)
        for index, is_in_block in enumerate(block_masks):
            is_train, is_test = is_usable & ~timeline.dilate(is_in_block), is_usable & is_in_block
            if group_folds is not None:
                is_tested_group = group_folds == index % _CROSSED_FOLD_COUNT
                is_train, is_test = is_train & ~is_tested_group, is_test & is_tested_group
            splits.append((np.flatnonzero(is_train), np.flatnonzero(is_test)))
        return splits

    def describe(self, by_time: bool = True) -> str:
        """Return a phrase that completes "The rows were split". `by_time=False` ignores the timeline."""
        methods = ["by group"] * (self.groups is not None)
        if by_time and self.timeline is not None:
            methods.append("into blocks of time" + f" by {self.timeline.name!r}" * bool(self.timeline.name))
        links_duplicates = self.duplicate_count > 0 and (self.linked_rows == self.linked_rows[self.duplicates]).all()
        return (" and ".join(methods) or "at random") + ", with duplicates kept together" * bool(links_duplicates)

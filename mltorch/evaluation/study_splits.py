"""A study's folds: the splitter that its options and its data call for, and a description of the result."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import BaseCrossValidator, KFold

from mltorch.core.labels import Labels
from mltorch.datasets import Dataset
from mltorch.datasets.catalog import is_benchmark
from mltorch.evaluation.splitters import (
    CopiesTogetherKFold,
    GivenSplit,
    IterativeStratifiedGroupKFold,
    IterativeStratifiedKFold,
    IterativeStratifiedSplit,
    Repeated,
    WekaKFold,
)
from mltorch.model_selection.timeline import Timeline
from mltorch.model_selection.validation import Split, ValidationSplitter
from mltorch.runtime.checks import check_choice, check_integer, check_number, make_rng
from mltorch.runtime.threads import count_threads

SPLIT_NAMES = ("weka", "shuffled", "stratified", "time")
_GOLDEN_RATIO = 0.618034  # whose multiples spread evenly over [0, 1)


class SplitOptions(NamedTuple):
    cv: Any
    fold_count: int
    repeat_count: int
    test_size: float | None
    seed: int


def split_dataset(data: Dataset, options: SplitOptions) -> tuple[list[Split], dict[str, Any]]:
    """Return the training and test rows of each fold, and the entries that describe them in the study's settings."""
    if isinstance(options.cv, int):
        options = options._replace(cv=None, fold_count=options.cv)
    check_integer("folds", options.fold_count, 2)
    if options.test_size is not None:
        check_number("test_size", options.test_size, 0, 0.99, above=True)
    splitter = ValidationSplitter.from_data(
        data.X, Labels.read(data.Y).strata, data.get_row_metadata(), count_threads(-1)
    )
    cv, groups, method = _select_cv(data, splitter, options)
    cv = cv if options.repeat_count == 1 else Repeated(cv, options.repeat_count)
    splits = list(cv.split(data.X, data.Y, groups))
    return splits, {
        "split": " ".join(repr(cv).split()),
        "split_description": f"{f'{len(splits)} folds' if len(splits) > 1 else 'One test set'}, split {method}",
        "notes": _describe_duplicates(splitter, splits, isinstance(cv, GivenSplit)),
    }


def _select_cv(data: Dataset, splitter: ValidationSplitter, options: SplitOptions) -> tuple[Any, Any, str]:
    """Return a scikit-learn splitter, the groups to pass to it, and a phrase that says how it splits."""
    cv, fold_count, _, test_size, seed = options
    if isinstance(cv, GivenSplit):
        return cv, None, "as given"
    if not (cv is None or isinstance(cv, str)):
        if not hasattr(cv, "split"):
            raise ValueError(f"cv must be a splitter, a number of folds or one of {SPLIT_NAMES}, got {cv!r}.")
        groups = splitter.linked_rows if isinstance(cv, IterativeStratifiedSplit) else data.groups
        return cv, groups, f"by {type(cv).__name__}"
    check_choice("cv", cv, (None, *SPLIT_NAMES))
    if cv == "time":
        if options.repeat_count != 1:
            raise ValueError(f"cv='time' (--split time) has only one set of folds, got repeats={options.repeat_count}.")
        timeline = _require_timeline(data, splitter)
        method = "by time" + f" in {timeline.name!r}" * bool(timeline.name) + ", always testing on later rows"
        method += " of new groups" * (data.groups is not None)
        return ForwardTimeSplit(splitter, timeline, fold_count, test_size), None, method
    # Figures on a public dataset are compared with published ones, whose folds ignore duplicates.
    if is_benchmark(data.name, data.n_rows, len(data.feature_names), len(data.label_names)):
        splitter = ValidationSplitter(splitter.strata, np.arange(data.n_rows), splitter.groups, [])
    if cv is None and splitter.timeline is not None:
        return TimeBlockKFold(splitter, fold_count, test_size, seed), None, splitter.describe()
    if test_size is not None:
        return (
            IterativeStratifiedSplit(test_size, random_state=seed),
            splitter.linked_rows,
            splitter.describe(by_time=False),
        )
    if data.groups is not None:
        if cv not in (None, "stratified"):
            raise ValueError(f"The data has groups, which only the stratified split keeps together, not {cv!r}.")
        groups, method = (
            (splitter.linked_rows, splitter.describe(by_time=False)) if cv is None else (data.groups, "by group")
        )
        return IterativeStratifiedGroupKFold(fold_count, random_state=seed), groups, method
    if cv is None and splitter.duplicate_count:
        return (
            CopiesTogetherKFold(splitter.duplicates, fold_count, random_state=seed),
            None,
            splitter.describe(by_time=False),
        )
    if cv == "shuffled":
        return KFold(fold_count, shuffle=True, random_state=seed), None, "at random"
    if cv == "stratified":
        return IterativeStratifiedKFold(fold_count, random_state=seed), None, "at random, stratified by label"
    return WekaKFold(fold_count, random_state=seed), None, "at random, as in Weka"


def _require_timeline(data: Dataset, splitter: ValidationSplitter) -> Timeline:
    names = [timeline.name for timeline in splitter.timelines]
    if len(names) != 1:
        candidates = f"the date columns {', '.join(map(repr, names))}" if names else "no date column"
        raise ValueError(
            f"cv='time' (--split time) needs one time column, but {data.name} has {candidates}. Name one with load's "
            "time= (--time)."
        )
    return splitter.timelines[0]


class _TimeSplit(BaseCrossValidator):
    n_splits: int
    test_size: float | None

    def __repr__(self) -> str:
        size = f"n_splits={self.n_splits}" if self.test_size is None else f"test_size={self.test_size}"
        return f"{type(self).__name__}({size})"

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits if self.test_size is None else 1


class TimeBlockKFold(_TimeSplit):
    """Tests each contiguous block of time, and trains on the rows before and after it.

    With `test_size` it tests only the latest rows. `Repeated` raises `random_state`, which rotates the blocks.
    """

    def __init__(self, splitter: ValidationSplitter, n_splits: int, test_size: float | None, random_state: int) -> None:
        self.splitter, self.n_splits, self.test_size = splitter, n_splits, test_size
        self.random_state = self.first_random_state = random_state

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[Split]:
        timeline, shift = self.splitter.timeline, (self.random_state - self.first_random_state) * _GOLDEN_RATIO % 1
        assert timeline is not None
        if self.test_size is None:
            blocks = timeline.assign_blocks(self.n_splits, shift)
            masks = [blocks == block for block in range(blocks.max() + 1)]
        else:
            masks = [timeline.select_latest(self.test_size, shift)]
        splits = self.splitter.split_by_time(masks, make_rng(self.random_state))
        if not (splits := [(train, test) for train, test in splits if len(train) and len(test)]):
            raise ValueError(
                f"{self!r} leaves no rows to train on or to test. Use cv='stratified' (--split stratified)."
            )
        yield from splits


class ForwardTimeSplit(_TimeSplit):
    """Cuts time into `n_splits + 1` blocks, and tests each but the first after training on those before it.

    A row is not tested if its group or a duplicate is among the training rows.
    """

    def __init__(
        self, splitter: ValidationSplitter, timeline: Timeline, n_splits: int, test_size: float | None
    ) -> None:
        self.splitter, self.timeline, self.n_splits, self.test_size = splitter, timeline, n_splits, test_size

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[Split]:
        timeline, linked_rows = self.timeline, self.splitter.linked_rows
        if self.test_size is None:
            blocks = timeline.assign_blocks(self.n_splits + 1)
        else:
            blocks = timeline.select_latest(self.test_size).astype(np.int64)
        is_tested, has_time = False, ~np.isnan(timeline.times)
        for block in range(1, blocks.max() + 1):
            is_earlier, is_test = has_time & (blocks < block), has_time & (blocks == block)
            is_train = is_earlier & ~timeline.dilate(is_test)
            is_train = is_train if 2 * is_train.sum() >= is_earlier.sum() else is_earlier
            is_test &= ~np.isin(linked_rows, linked_rows[is_train])
            if is_train.any() and is_test.any():
                is_tested = True
                yield np.flatnonzero(is_train), np.flatnonzero(is_test)
        if not is_tested:
            raise ValueError(
                "cv='time' (--split time) leaves no row to test: all rows have the same time, or every later row "
                "duplicates an earlier row or belongs to its group. Omit groups= (--groups), or use another split."
            )


def _describe_duplicates(splitter: ValidationSplitter, splits: list[Split], has_test_set: bool) -> list[str]:
    """Return the note on how the splits treat the duplicates."""
    if not splitter.duplicate_count:
        return []
    duplicates = splitter.duplicates
    leaked = np.unique(np.concatenate([test[np.isin(duplicates[test], duplicates[train])] for train, test in splits]))
    if has_test_set:
        counted = f"{len(leaked):,} of the {len(splits[0][1]):,} test rows are copies of training rows"
        return [f"{counted}, or nearly so, which flatters the scores."] if len(leaked) else []
    if len(leaked):
        counted = f"{len(leaked):,} rows are tested with a copy among the training rows"
        return [f"{counted}, or nearly one, which flatters the scores."]
    return [f"{splitter.duplicate_count:,} rows are copies of others, or nearly so. No split separates them."]

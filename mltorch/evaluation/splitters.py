"""Cross-validation splitters for multi-label data, with scikit-learn's interface."""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
import torch
from sklearn.model_selection import BaseCrossValidator

from mltorch.columns.frames import check_same_order
from mltorch.columns.row_metadata import encode_groups
from mltorch.core.labels import Labels
from mltorch.features.containers import take_rows
from mltorch.model_selection.kfold import create_splitter
from mltorch.model_selection.stratification import assign_folds, assign_groups
from mltorch.model_selection.validation import Split
from mltorch.runtime.checks import check_integer, check_number, make_rng


def _count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


class _Folds(BaseCrossValidator):
    def __init__(self, n_splits: int = 10, *, random_state: Any = 1) -> None:
        self.n_splits = check_integer("n_splits", n_splits, 2)
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Yield the positions of the training rows and the test rows of each fold."""
        self._check_enough(_count_rows(X), "rows")
        folds, order = self._assign(_count_rows(X), y, groups), self._training_order(_count_rows(X))
        for fold in range(self.n_splits):
            yield order[folds[order] != fold], np.flatnonzero(folds == fold)

    def _training_order(self, n_rows: int) -> np.ndarray:
        return np.arange(n_rows)

    def _check_enough(self, count: int, kind: str) -> None:
        if count < self.n_splits:
            raise ValueError(f"{self.n_splits} folds need at least as many {kind}, got {count}. Use fewer folds.")

    @abstractmethod
    def _assign(self, n_rows: int, y: Any, groups: Any) -> np.ndarray:
        """The fold of each row."""


@lru_cache(1)
def _java_shuffle(n_rows: int, seed: int) -> np.ndarray:
    order, mask = list(range(n_rows)), (1 << 48) - 1
    state = (seed ^ 0x5DEECE66D) & mask
    for bound in range(n_rows, 1, -1):
        while True:  # Java's nextInt(bound)
            state = (state * 0x5DEECE66D + 11) & mask
            bits = state >> 17
            drawn = bits * bound >> 31 if bound & (bound - 1) == 0 else bits % bound
            if bound & (bound - 1) == 0 or bits - drawn + bound <= 1 << 31:
                break
        order[bound - 1], order[drawn] = order[drawn], order[bound - 1]
    return np.array(order)


class WekaKFold(_Folds):
    """The folds of Weka and Mulan: rows shuffled by `java.util.Random(random_state)`, then cut into blocks.

    The defaults give the folds of Mulan's `crossValidate`, and so of the papers. As there, the training rows come
    in their shuffled order, which decides among equally near neighbours.
    """

    def _training_order(self, n_rows: int) -> np.ndarray:
        return _java_shuffle(n_rows, check_integer("random_state", self.random_state, 0))

    def _assign(self, n_rows: int, y: Any, groups: Any) -> np.ndarray:
        sizes = n_rows // self.n_splits + (np.arange(self.n_splits) < n_rows % self.n_splits)
        return np.repeat(np.arange(self.n_splits), sizes)[np.argsort(self._training_order(n_rows))]


class IterativeStratifiedKFold(_Folds):
    """Folds of equal size, in each of which every label has as nearly as possible its share of the rows."""

    def _assign(self, n_rows: int, y: Any, groups: Any) -> np.ndarray:
        counts = Labels.read(y, n_rows).strata
        return assign_folds(counts, np.ones(n_rows), self.n_splits, make_rng(self.random_state))


class IterativeStratifiedGroupKFold(_Folds):
    """Like `IterativeStratifiedKFold`, but the rows of a group are always in one fold."""

    __metadata_request__split: ClassVar = {"groups": True}

    def _assign(self, n_rows: int, y: Any, groups: Any) -> np.ndarray:
        group = encode_groups(groups, n_rows)
        self._check_enough(group.max() + 1, "groups")
        return assign_groups(Labels.read(y, n_rows).strata, group, self.n_splits, make_rng(self.random_state))


class IterativeStratifiedSplit(BaseCrossValidator):
    """One split, whose test rows have as nearly as possible `test_size` of every label. Groups, if any, stay whole."""

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, test_size: float = 0.2, *, random_state: Any = 1) -> None:
        self.test_size = check_number("test_size", test_size, 0, 0.99, above=True)
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return 1

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        n_rows, shares = _count_rows(X), [1 - self.test_size, self.test_size]
        group = np.arange(n_rows) if groups is None else encode_groups(groups, n_rows)
        sides = assign_groups(Labels.read(y, n_rows).strata, group, shares, make_rng(self.random_state))
        if sides.min() == sides.max():
            raise ValueError(f"There are too few {'rows' if groups is None else 'groups'} to split.")
        yield np.flatnonzero(sides == 0), np.flatnonzero(sides == 1)


def train_test_split(X: Any, Y: Any, *, test_size: float = 0.2, groups: Any = None, random_state: Any = 1) -> list[Any]:
    """X_train, X_test, Y_train and Y_test, by an `IterativeStratifiedSplit`.

    The duplicates of a row stay on one side, and so do `groups`, by default those that X was loaded with.
    """
    check_same_order(X=X, Y=Y, groups=groups)
    groups = create_splitter(X, Y, groups).linked_rows
    sides = next(IterativeStratifiedSplit(test_size, random_state=random_state).split(X, Y, groups))
    return [_take(data, rows) for data in (X, Y) for rows in sides]


def _take(data: Any, rows: np.ndarray) -> Any:
    """In the same container."""
    if isinstance(data, list | tuple):
        return [data[row] for row in rows.tolist()]
    if isinstance(data, pd.DataFrame | pd.Series) or sp.issparse(data):
        return take_rows(data, rows)
    if torch.is_tensor(data):
        return data.index_select(0, torch.from_numpy(rows).to(data.device))
    return data.take(rows) if isinstance(data, pa.Table | pa.Array | pa.ChunkedArray) else data[rows]


class CopiesTogetherKFold(WekaKFold):
    """Weka's folds of the distinct rows, with each row's copies in its fold. `first` is each row's first copy."""

    def __init__(self, first: np.ndarray, n_splits: int = 10, *, random_state: Any = 1) -> None:
        super().__init__(n_splits, random_state=random_state)
        self.first = first

    def __repr__(self) -> str:
        return f"CopiesTogetherKFold(n_splits={self.n_splits}, random_state={self.random_state})"

    def _assign(self, n_rows: int, y: Any, groups: Any) -> np.ndarray:
        distinct, places = np.unique(self.first, return_inverse=True)
        self._check_enough(len(distinct), "distinct rows")
        return super()._assign(len(distinct), y, groups)[places]


class Repeated(BaseCrossValidator):
    """A splitter run several times, with its integer `random_state` one higher each time."""

    def __init__(self, cv: Any, n_repeats: int) -> None:
        self.cv = cv
        self.n_repeats = check_integer("n_repeats", n_repeats, 1)
        check_integer("The splitter's random_state", getattr(cv, "random_state", None), 0)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_repeats * self.cv.get_n_splits(X, y, groups)

    def get_metadata_routing(self) -> Any:
        return self.cv.get_metadata_routing()

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        for repeat in range(self.n_repeats):
            cv = copy(self.cv)
            cv.random_state += repeat
            yield from cv.split(X, y, groups)


class GivenSplit(BaseCrossValidator):
    """One split: the first `n_train` rows train, and the others test."""

    def __init__(self, n_train: int) -> None:
        self.n_train = check_integer("n_train", n_train, 1)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return 1

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        if self.n_train >= _count_rows(X):
            raise ValueError(f"n_train={self.n_train} leaves none of the {_count_rows(X)} rows to test.")
        yield np.arange(self.n_train), np.arange(self.n_train, _count_rows(X))

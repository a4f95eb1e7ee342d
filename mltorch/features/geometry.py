"""Rows as points whose distances survive real columns: skew, outliers, gaps, and categories by the thousand.

| Column | Becomes |
|:--|:--|
| A number | Its rank, or its value within fences; a gap is the median, and gets a 0/1 column of its own |
| A category | One-hot; beyond the commonest 32, also the mean labels of its other training rows |
| 0/1, or a number that is mostly 0 | Itself, or its logarithm, so that zeros stay |
| An embedding, or TF-IDF | Itself, with one scale for the whole block |
| Term counts or weights | Likewise, after each row is scaled to unit length |

Every value is clipped to what training had.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.columns.vectors import vector_of
from mltorch.features.containers import Matrix, count_values, stored_values
from mltorch.features.curves import Curves
from mltorch.features.schema import Features, Schema
from mltorch.features.target_codes import Targets, category_table
from mltorch.features.term_weights import normalize_rows

_SAMPLE = 20_000  # rows that the curves are learned from
_MOSTLY_ZERO = 0.1  # the share of other values, under which a column keeps its zeros
_SECOND_VOICE = 0.55  # the weight of features that say again what others do
_MOST_DENSE_CELLS, _LEAST_DENSITY = 1 << 25, 0.025  # within both, sparse points become dense, and multiply faster


class _Kept(NamedTuple):
    """For each column that keeps its zeros."""

    fill: np.ndarray  # in place of an unknown value
    low: np.ndarray
    high: np.ndarray
    knee: np.ndarray  # where it bends into a logarithm, or 0 if it does not
    scale: np.ndarray
    shift: np.ndarray  # in dense points, of a column that is seldom 0. A distance's error grows with the norms.
    block: np.ndarray  # the number of its embedding or text, or −1


@dataclass
class Geometry:
    """The points have the curves' columns, then those of the gaps, the categories and the kept columns."""

    schema: Schema
    curved: np.ndarray  # features, as are the next three
    gaps: np.ndarray
    tables: dict[int, np.ndarray]  # a row for each category, and the last for one that is unknown or unseen
    kept: np.ndarray
    curves: Curves
    settings: np.ndarray  # `_Kept`, as rows
    sparse: bool  # whether the points are
    weights: np.ndarray | None = None  # by column of the points. Those of weight 0 are left out.
    normalized: np.ndarray | None = None  # the features whose values are divided by their L2 norm in each row

    @classmethod
    def learn(
        cls,
        schema: Schema,
        features: Features,
        targets: Targets,
        by_rank: float,
        with_terms: bool,
        normalized: np.ndarray | None,
        threads: int,
    ) -> tuple["Geometry", Matrix]:
        """The geometry, and the training rows in it. A number is `by_rank` parts its rank, and else its value."""
        matrix, n_values = normalize_rows(features.matrix, normalized), schema.n_values
        sample = matrix[:: 1 + features.n_rows // _SAMPLE]
        blocks = _own_blocks(schema, sample, normalized)
        is_filled = _column_sums(sample, stored_values(sample) != 0) >= _MOSTLY_ZERO * sample.shape[0]
        is_curved = (n_values == 0) & is_filled & (blocks < 0)
        curved, kept = (
            np.flatnonzero(is_curved),
            np.flatnonzero(~is_curved & (n_values <= 2) & (with_terms | ~schema.is_term)),
        )
        numbers = _dense(_columns(sample, curved))
        gaps = curved[np.isnan(numbers).mean(axis=0) > 0.01]
        coded = {
            j: category_table(_dense(matrix[:, [j]])[:, 0], n_values[j], targets)
            for j in np.flatnonzero(n_values > 2).tolist()
        }
        rest, is_flag = _columns(matrix, kept), (n_values > 0) & (blocks < 0)
        settings = _learn_kept(rest, is_flag[kept], blocks[kept], len(curved) + len(coded))
        settings.scale[schema.is_said_twice[kept] & with_terms] *= _SECOND_VOICE
        n_dense = len(curved) + len(gaps) + sum(table.shape[1] for table, _ in coded.values())
        cells = features.n_rows * (n_dense + len(kept))
        filled = features.n_rows * n_dense + count_values(rest)
        sparse = bool(filled < (_LEAST_DENSITY if cells <= _MOST_DENSE_CELLS else 0.3) * cells) and len(kept) > 0
        tables = {j: table for j, (table, _) in coded.items()}
        geometry = cls(schema, curved, gaps, tables, kept, Curves.learn(numbers, by_rank), np.array(settings), sparse)
        geometry.normalized = normalized
        return geometry, geometry._points(matrix, [own for _, own in coded.values()], threads)

    def transform(self, features: Features) -> Matrix:
        """As float32."""
        matrix = normalize_rows(features.matrix, self.normalized)
        codes = {j: np.nan_to_num(_dense(matrix[:, [j]])[:, 0], nan=-1).astype(np.int64) for j in self.tables}
        return reweigh(self._points(matrix, [self.tables[j][own] for j, own in codes.items()]), self.weights)

    def weighted(self, weights: np.ndarray | None) -> "Geometry":
        return replace(self, weights=weights)

    @property
    def sources(self) -> np.ndarray:
        """The feature that each column of the unweighted points comes from."""
        coded = [np.full(table.shape[1], j) for j, table in self.tables.items()]
        return np.concatenate([self.curved, self.gaps, *coded, self.kept])

    @property
    def blocks(self) -> np.ndarray:
        """For each column of the unweighted points, the number of its embedding or text, or −1."""
        return np.append(np.full(len(self.sources) - len(self.kept), -1), _Kept(*self.settings).block)

    @cached_property
    def _is_flag(self) -> np.ndarray:
        return (self.schema.n_values[self.kept] > 0) & (_Kept(*self.settings).block < 0)

    def _points(self, matrix: Matrix, coded: list[np.ndarray], threads: int = 1) -> Matrix:
        gaps = np.isnan(_dense(_columns(matrix, self.gaps))) * np.float32(0.5)
        parts = [self.curves.apply(_dense(_columns(matrix, self.curved)), threads), gaps, *coded]
        kept = _apply_kept(_columns(matrix, self.kept), _Kept(*self.settings), self._is_flag)
        kept = kept if self.sparse else _dense(kept) - _Kept(*self.settings).shift.astype(np.float32)
        parts = [part for part in [*parts, kept] if part.shape[1]]
        if self.sparse:
            parts = [sp.csr_array(part) for part in parts]
            return parts[0] if len(parts) == 1 else sp.hstack(parts, "csr")
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def check(self) -> None:
        """Raise ValueError unless a geometry read from a file is consistent."""
        if (
            len(self.curves.knots) != len(self.curved)
            or self.settings.shape != (len(_Kept._fields), len(self.kept))
            or (self.weights is not None and self.weights.shape != self.sources.shape)
        ):
            raise ValueError("its geometry does not fit its features")


def reweigh(points: Matrix, weights: np.ndarray | None) -> Matrix:
    if weights is None:
        return points
    used = np.flatnonzero(weights)
    points, factors = points[:, used], weights[used].astype(np.float32)
    stored_values(points)[:] *= factors[_owners(points)]
    return np.ascontiguousarray(points) if isinstance(points, np.ndarray) else points


def _own_blocks(schema: Schema, sample: Matrix, normalized: np.ndarray | None) -> np.ndarray:
    """For each feature, the number of its embedding or text, or −1. Rows of one length are taken for either."""
    blocks, is_number = np.full(schema.n_features, -1), schema.n_values == 0
    if schema.names is not None:
        vectors = [vector_of(schema.names[j]) for j in schema.sources]
        numbers = {name: at for at, name in enumerate(dict.fromkeys(filter(None, vectors)))}
        blocks[: len(vectors)] = [numbers.get(name or "", -1) for name in vectors]
        sizes = np.bincount(blocks + 1)
        blocks[(sizes[blocks + 1] < 16) | ~is_number] = -1  # a short list is more likely measurements
    blocks = np.where(schema.text_blocks >= 0, blocks.max() + 1 + schema.text_blocks, blocks)
    is_open = (blocks < 0) & ~schema.is_coded
    if normalized is not None:
        blocks[normalized] = blocks.max() + 1
    elif is_number[is_open].sum() >= 16:
        values = _columns(sample, np.flatnonzero(is_open))
        with np.errstate(over="ignore", invalid="ignore"):
            lengths = (values * values).sum(axis=1)
            if len(lengths := lengths[lengths > 0]) and np.ptp(lengths) < 0.01 * lengths.max():
                blocks[is_open] = blocks.max() + 1
    return blocks


def _learn_kept(values: Matrix, is_flag: np.ndarray, blocks: np.ndarray, n_others: int) -> _Kept:
    """A block varies as much as all the other columns together, so that neither drowns the other."""
    cells, n_rows = np.nan_to_num(stored_values(values)), values.shape[0]
    known = (n_rows - _column_sums(values, np.isnan(stored_values(values)))).clip(1)
    mean = _column_sums(values, cells) / known
    low, high = np.zeros((2, values.shape[1]))
    if isinstance(values, np.ndarray):
        low, high = cells.min(axis=0).clip(max=0), cells.max(axis=0).clip(0)
    elif not is_flag.all():
        np.minimum.at(low, values.indices, cells)
        np.maximum.at(high, values.indices, cells)
    is_bent, knee = ~is_flag & (blocks < 0), np.zeros(len(mean))
    scale = np.ones(len(mean))
    if is_bent.any():  # the knee is the geometric mean of the values other than 0
        logs = np.log(abs(cells), out=np.zeros_like(cells), where=cells != 0)
        knee = np.exp(_column_sums(values, logs) / _column_sums(values, cells != 0).clip(1)) * is_bent
        scale[is_bent] = 1 / np.log1p(np.maximum(high, -low)[is_bent] / knee[is_bent]).clip(np.log(2))
    squares = (
        _column_sums(values, np.square(cells * (blocks >= 0)[_owners(values)])) / known
        if blocks.max(initial=-1) >= 0
        else mean
    )
    for block in np.unique(blocks[blocks >= 0]):
        own = blocks == block
        square = squares[own].sum()
        variance = square - np.square(mean[own]).sum()
        scale[own] = np.sqrt(
            max(1, 0.15 * (n_others + min(50, int((blocks < 0).sum()))))
            / (variance if variance > 1e-6 * square else np.inf)
        )
        low[own], high[own] = 2 * low[own].min(), 2 * high[own].max()
    shift = np.where(is_flag, 1, mean * scale) * (2 * _column_sums(values, cells != 0) > n_rows)
    return _Kept(
        np.where(is_bent, 0, mean),
        np.where(is_flag, 0, low),
        np.where(is_flag, mean > 0, high),
        knee,
        scale,
        shift,
        blocks,
    )


def _apply_kept(values: Matrix, kept: _Kept, is_flag: np.ndarray) -> Matrix:
    cells, own = stored_values(values), _owners(values)
    if is_flag.any():  # any value above 0 is 1, and a code below 0 is a category that training did not have
        cells = np.where(is_flag[own], np.where(cells >= 0, cells > 0, np.nan), cells)
    cells = np.where(np.isnan(cells), kept.fill[own], cells).clip(kept.low[own], kept.high[own])
    if (knee := kept.knee[own]).any():
        cells = np.where(knee > 0, np.copysign(np.log1p(abs(cells) / np.where(knee > 0, knee, 1)), cells), cells)
    cells = (cells * kept.scale[own]).astype(np.float32)
    return cells if isinstance(values, np.ndarray) else sp.csr_array((cells, own, values.indptr), shape=values.shape)


def _owners(matrix: Matrix) -> slice | np.ndarray:
    """What picks, from an array by column, the entry for each of the matrix's stored values."""
    return slice(None) if isinstance(matrix, np.ndarray) else matrix.indices


def _column_sums(matrix: Matrix, by_cell: np.ndarray) -> np.ndarray:
    if isinstance(matrix, np.ndarray):
        return by_cell.sum(axis=0, dtype=np.float64)
    return np.bincount(matrix.indices, by_cell, matrix.shape[1])


def _columns(matrix: Matrix, chosen: np.ndarray) -> Matrix:
    """`chosen` ascend."""
    if not len(chosen):
        return np.empty((matrix.shape[0], 0))
    if len(chosen) == matrix.shape[1]:
        return matrix
    return matrix[:, chosen[0] : chosen[-1] + 1] if chosen[-1] - chosen[0] < len(chosen) else matrix[:, chosen]


def _dense(matrix: Matrix) -> np.ndarray:
    return np.ascontiguousarray(matrix) if isinstance(matrix, np.ndarray) else matrix.toarray()

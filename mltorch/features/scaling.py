"""Rows as points, between which the squared distance is MLkNN's."""

from dataclasses import dataclass

import numpy as np

from mltorch.features.containers import Matrix, add_to_columns, stored_values
from mltorch.features.onehot import OneHot
from mltorch.features.schema import Features, Schema
from mltorch.runtime.threads import map_threads, spans

# Sparse input within both bounds becomes dense points, which then multiply faster.
_MOST_DENSE_CELLS = 1 << 24
_LEAST_DENSITY = 0.025
_CELLS_PER_THREAD = 1 << 18


@dataclass
class Filler:
    """One-hot encodes the features, with an unknown value filled by the training mean or mode."""

    encoder: OneHot
    fill: np.ndarray  # by feature

    @classmethod
    def learn(cls, schema: Schema, features: Features) -> "Filler":
        return cls(OneHot.choose(schema, features.matrix, allow_sparse=True), _typical_values(schema, features))

    def transform(self, features: Features) -> Matrix:
        matrix, is_binary = features.matrix, self.encoder.schema.is_binary
        if features.has_unknown or is_binary.any():
            matrix = matrix.copy()
            values = stored_values(matrix)
            own = slice(None) if isinstance(matrix, np.ndarray) else matrix.indices
            if features.has_unknown:
                np.copyto(values, self.fill[own], where=np.isnan(values))
            np.copyto(values, values > 0, where=is_binary[own])
        return self.encoder.transform(matrix)

    def check(self) -> None:
        """Raise ValueError unless a filler read from a file has a value for each feature."""
        if self.fill.shape != (self.encoder.schema.n_features,):
            raise ValueError("its values for unknown cells do not fit its features")


@dataclass
class Scaler:
    """A numeric feature adds its squared difference over the training range, a nominal one 0 or 1, and a
    constant one nothing. A text's features stay as they are, so that texts are compared by their cosine.

    Each one-hot column is used twice at half its height. Two different values are then 1 apart in numbers that
    float32 holds exactly, so that ties stay ties.
    """

    filler: Filler
    columns: np.ndarray  # of the filler's result
    shift: np.ndarray  # by column of the points
    scale: np.ndarray
    sparse: bool  # whether the points are

    @classmethod
    def learn(cls, schema: Schema, features: Features, by_range: bool = True, threads: int = 1) -> "Scaler":
        filler = Filler.learn(schema, features)
        encoder, encoded = filler.encoder, filler.transform(features)
        summaries = encoded.min, encoded.max, encoded.mean
        low, high, mean = map_threads(lambda of: _dense(of(axis=0)), summaries, _useful(encoded, threads))
        n_values = schema.n_values[encoder.sources]
        columns = np.append(np.flatnonzero(high > low), np.flatnonzero((high > low) & (n_values > 2)))
        cells = features.n_rows * len(columns)
        sparse = encoder.sparse and bool(cells > _MOST_DENSE_CELLS or encoded.nnz < _LEAST_DENSITY * cells)
        # Centring keeps the norms small, on which the error of a distance depends. Zeros of sparse data stay.
        is_text = schema.text_blocks[encoder.sources] >= 0
        centred = (n_values == 0) & ~is_text & (not sparse or (low > 0) | (high < 0))
        scale = np.where(n_values > 2, 2, np.where(by_range & ~is_text, high - low, 1))
        return cls(filler, columns, np.where(centred, mean, 0)[columns], scale[columns], sparse)

    def transform(self, features: Features, threads: int = 1) -> Matrix:
        encoded = self.filler.transform(features)
        if self.sparse:
            points = add_to_columns(encoded[:, self.columns], -self.shift)
            points.data /= self.scale[points.indices]
            return points
        if self.filler.encoder.sparse:
            chosen = points = encoded[:, self.columns].toarray()
        else:
            is_whole = np.array_equal(self.columns, np.arange(encoded.shape[1]))
            chosen = encoded if is_whole else encoded.take(self.columns, axis=1)
            points = np.empty_like(chosen) if is_whole else chosen

        def scale(rows: slice) -> None:
            own = np.subtract(chosen[rows], self.shift, out=points[rows])
            own /= self.scale

        map_threads(scale, spans(len(points), _CELLS_PER_THREAD // max(1, points.shape[1])), threads)
        return points

    def check(self) -> None:
        """Raise ValueError unless a scaler read from a file is consistent."""
        if {self.columns.shape, self.shift.shape, self.scale.shape} != {(self.columns.size,)}:
            raise ValueError("its feature scales are inconsistent")


def _useful(matrix: Matrix, threads: int) -> int:
    return threads if isinstance(matrix, np.ndarray) and matrix.size > _CELLS_PER_THREAD else 1


def _dense(summary: Matrix) -> np.ndarray:
    return summary if isinstance(summary, np.ndarray) else summary.toarray().ravel()


def _typical_values(schema: Schema, features: Features) -> np.ndarray:
    """Each feature's mean or mode over its known values."""
    matrix, unknown = features.matrix, np.zeros(schema.n_features)
    if features.has_unknown:
        unknown = (matrix != matrix).sum(axis=0)
        matrix = matrix.copy()
        np.nan_to_num(stored_values(matrix), copy=False)
    typical = matrix.sum(axis=0) / np.maximum(1, features.n_rows - unknown)
    typical[schema.n_values == 2] = typical[schema.n_values == 2] > 0.5
    for column in np.flatnonzero(schema.n_values > 2):
        counts = np.bincount(_dense(matrix[:, [column]]).ravel().astype(np.int64))
        counts[0] -= unknown[column]
        typical[column] = counts.argmax()
    return typical

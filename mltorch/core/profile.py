"""What a model remembers of its training rows, to explain by, and to notice drift and those same rows by."""

import math
from dataclasses import dataclass

import numpy as np

from mltorch.features.containers import Matrix
from mltorch.features.schema import Features, Schema
from mltorch.model_selection.minhash import SIGNATURE_LENGTH, compute_signatures

N_DRAWS, N_EDGES = 5, 10  # a column's last draw is the gap
N_BINS = N_EDGES + 2  # likewise its last bin
_MOST_ROWS, _FEWEST_ROWS, _CHEAP_CELLS = 2000, 200, 30_000  # of the sample, which must not slow a small fit
NARROW, _FILLED = 200, 0.25  # with more columns than this, only one that is so often not 0 gets typical values
_WATCHED_WORDS = 30
_RATES = 1.0, math.e  # of the two waves that weigh a row's cells into its fingerprint


@dataclass
class Profile:
    features: np.ndarray  # ascending. In place of any other feature, 0 is typical.
    draws: np.ndarray  # (features, N_DRAWS): the means of a number's quarters, or the commonest categories
    chances: np.ndarray  # beside `draws`
    words: np.ndarray  # the features of the commonest words
    edges: np.ndarray  # (features and then words, N_EDGES): a number's deciles, or the commonest categories
    histograms: np.ndarray  # (features and then words, N_BINS)
    fingerprints: np.ndarray  # of the sampled rows, in order
    n_known: np.ndarray | None  # by label, the training rows in which it is known, unless those are all
    text_signatures: np.ndarray | None = None  # the MinHash signatures of the sampled rows' texts

    @classmethod
    def learn(cls, schema: Schema, features: Features, n_known: np.ndarray | None = None) -> "Profile":
        wanted = max(_CHEAP_CELLS // (1 + features.cells_per_row), features.n_rows // 20)
        count = min(features.n_rows, int(np.clip(wanted, _FEWEST_ROWS, _MOST_ROWS)))
        sample = features.matrix[np.sort(np.random.default_rng(0).choice(features.n_rows, count, replace=False))]
        filled, is_column = (sample != 0).sum(axis=0) / count, ~schema.is_term
        chosen = np.flatnonzero(is_column & ((filled >= _FILLED) | (is_column.sum() <= NARROW) | schema.is_coded))
        words = np.flatnonzero(schema.is_word & (filled > 0))
        words = words[np.argsort(-filled[words], kind="stable")[:_WATCHED_WORDS]]
        ordered = np.sort(_columns(sample, chosen), axis=1)
        draws, chances, edges = _describe_numbers(ordered)
        for at in np.flatnonzero(schema.n_values[chosen]):
            draws[at, :-1], chances[at, :-1], edges[at] = _describe_categories(ordered[at])
        chances /= chances.sum(axis=1, keepdims=True).clip(1e-9)
        edges = np.vstack([edges, np.zeros((len(words), N_EDGES))])
        prints = _if_particular(np.sort(fingerprints(sample)), features.n_rows)
        profile = cls(chosen, draws, chances, words, edges, np.empty(0), prints, n_known)
        profile.histograms = profile.count(schema, sample)
        if schema.is_word.any() and count > 1 and features.n_rows <= 50 * count:
            profile.text_signatures = compute_signatures(schema, sample)
        return profile

    @property
    def watched(self) -> np.ndarray:
        return np.append(self.features, self.words)

    def count(self, schema: Schema, matrix: Matrix) -> np.ndarray:
        """The histograms of these rows."""
        values, is_nominal = _columns(matrix, self.watched), schema.n_values[self.watched, None] > 0
        is_nominal[len(self.features) :] = False
        bins = np.zeros(values.shape, np.int8)
        if not is_nominal.all():
            for edge in self.edges.T:
                bins += values > edge[:, None]
        if (own := is_nominal[:, 0]).any():
            codes, places = values[own], np.full((own.sum(), values.shape[1]), N_EDGES, np.int8)
            for at in np.flatnonzero(np.isfinite(self.edges[own]).any(axis=0)).tolist():
                places[codes == self.edges[own, at, None]] = at
            bins[own] = places
        bins[np.isnan(values)] = N_BINS - 1
        places = bins + N_BINS * np.arange(len(bins))[:, None]
        return np.bincount(places.ravel(), minlength=N_BINS * len(bins)).reshape(-1, N_BINS)

    def check(self) -> None:
        """Raise ValueError unless a profile read from a file is consistent."""
        by_feature, by_watched = (len(self.features), N_DRAWS), len(self.watched)
        shapes = self.draws.shape, self.chances.shape, self.edges.shape, self.histograms.shape
        if shapes != (by_feature, by_feature, (by_watched, N_EDGES), (by_watched, N_BINS)):
            raise ValueError("its profile of the training rows is inconsistent")
        if (signatures := self.text_signatures) is not None and (
            signatures.dtype != np.uint8 or signatures.shape[2:] != (SIGNATURE_LENGTH,) or signatures.shape[1] < 2
        ):
            raise ValueError(f"text_signatures must be uint8 of shape (texts, rows, 24), got shape {signatures.shape}.")


def fingerprints(matrix: Matrix) -> np.ndarray:
    """Two sums for each row, as a complex number. Unlike a hash it survives rounding."""
    is_dense, phases = isinstance(matrix, np.ndarray), np.arange(1, matrix.shape[1] + 1)
    values = np.nan_to_num(np.arcsinh(matrix if is_dense else matrix.data), nan=0.618)
    if is_dense:
        real, imaginary = (np.einsum("ij,j", values, np.sin(rate * phases)) for rate in _RATES)
    else:
        rows, phases = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr)), phases[matrix.indices]
        real, imaginary = (np.bincount(rows, values * np.sin(rate * phases), matrix.shape[0]) for rate in _RATES)
    return real + 1j * imaginary


def _if_particular(prints: np.ndarray, n_rows: int) -> np.ndarray:
    """None are kept if over a tenth of new rows might equal a training row by chance, or if the sample cannot tell."""
    by_chance = 2 * (abs(np.diff(prints)) < 1e-5).sum() * n_rows / len(prints) ** 2
    return prints if by_chance < 0.1 and n_rows <= 50 * len(prints) else prints[:0]


def _columns(matrix: Matrix, features: np.ndarray) -> np.ndarray:
    """As dense rows."""
    return np.ascontiguousarray(
        matrix.T[features] if isinstance(matrix, np.ndarray) else matrix[:, features].toarray().T
    )


def _describe_numbers(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The draws, their chances and the edges, from each feature's sorted values. The draws' mean is the values'."""
    known, n_rows = (ordered == ordered).sum(axis=1, keepdims=True), ordered.shape[1]
    bounds = known * np.arange(N_DRAWS) // (N_DRAWS - 1)
    sums = np.pad(np.nan_to_num(ordered / n_rows).cumsum(axis=1), ((0, 0), (1, 0)))
    shares = np.diff(bounds) / n_rows
    means = np.diff(np.take_along_axis(sums, bounds, 1)) / shares.clip(1e-9)
    first, last = (np.take_along_axis(ordered, at.clip(0, n_rows - 1), 1) for at in (bounds[:, :-1], bounds[:, 1:] - 1))
    gaps = 1 - known / n_rows
    return (
        np.hstack([np.where(first == last, first, means), np.full(gaps.shape, np.nan)]),  # without rounding errors
        np.hstack([shares, gaps * (gaps >= 0.05)]),
        np.take_along_axis(ordered, known * np.arange(N_EDGES) // N_EDGES, 1),
    )


def _describe_categories(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts = np.bincount(codes[codes >= 0].astype(np.int64), minlength=N_EDGES)
    commonest = np.argsort(-counts, kind="stable")[:N_EDGES]
    drawn = commonest[: N_DRAWS - 1]
    chances = counts[drawn] / max(1, int(counts[drawn].sum())) * counts.sum() / len(codes)
    return drawn, chances, np.where(counts[commonest] > 0, commonest, np.nan)

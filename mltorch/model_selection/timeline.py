"""Rows in time order: contiguous blocks, and the gap beyond which labels are no longer autocorrelated."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.fft
import scipy.sparse as sp

_MIN_DISTINCT_TIMES = 4
_SECONDS_PER_DAY = 86_400
_MIN_AUTOCORRELATION = 0.01  # the mean over a window of lags, below which rows count as independent
_BURST_AUTOCORRELATION = 0.15  # the mean over the first four lags
_MAX_GAP_FRACTION = 1 / 16  # of the rows
_MAX_LABEL_COUNT, _MAX_ROW_COUNT = 16, 400_000  # on which the autocorrelation is estimated


class Timeline(NamedTuple):
    name: str  # of the column; empty if the times were given apart from X
    times: np.ndarray
    ranks: np.ndarray  # each row's position in time order. Missing times come first.
    tie_ranks: np.ndarray  # the lowest rank among the rows of the same time
    gap: int  # Rows whose ranks differ by more have uncorrelated labels.
    has_bursts: bool  # whether the labels of adjacent rows are strongly correlated

    @classmethod
    def from_times(cls, name: str, times: np.ndarray, Y: sp.csr_array) -> "Timeline":
        is_missing = np.isnan(times)
        if is_missing.any() and pd.Series(times).dropna().is_monotonic_increasing:  # The row order shows the time.
            return cls.from_times(name, pd.Series(times).ffill().bfill().to_numpy(), Y)
        order = np.where(is_missing, -np.inf, times).argsort(kind="stable")
        sorted_times, ranks = times[order], order.argsort()
        starts = np.where(np.append(True, sorted_times[1:] != sorted_times[:-1]), np.arange(len(times)), 0)
        autocorrelation = _compute_autocorrelation(Y[order[is_missing.sum() :][-_MAX_ROW_COUNT:]])
        gap, has_bursts = _estimate_gap(autocorrelation), bool(autocorrelation[1:5].mean() > _BURST_AUTOCORRELATION)
        return cls(name, times, ranks, np.maximum.accumulate(starts)[ranks], gap, has_bursts)

    def tie_rows(self, codes: np.ndarray, Y: sp.csr_array) -> "Timeline":
        """Return the timeline in which rows with equal `codes` all have the earliest of their times."""
        earliest = pd.Series(self.times).groupby(codes).transform("min").to_numpy()
        return self if np.array_equal(earliest, self.times, equal_nan=True) else self.from_times(self.name, earliest, Y)

    def assign_blocks(self, block_count: int, shift: float = 0) -> np.ndarray:
        """Return each row's block, numbered from 0 in time order. Equal times share a block, so there may be fewer.

        `shift` rotates the boundaries by this fraction of a block.
        """
        blocks = (self.tie_ranks * block_count / len(self.ranks) + shift).astype(np.int64) % block_count
        return np.unique(blocks, return_inverse=True)[1]

    def select_latest(self, fraction: float, shift: float = 0) -> np.ndarray:
        """Return the mask of the last `fraction` of the rows, after rotating their order by the fraction `shift`."""
        row_count = len(self.ranks)
        ranks = (self.tie_ranks + round(shift * row_count)) % row_count
        return ranks >= min(row_count - round(fraction * row_count), ranks.max())

    def dilate(self, mask: np.ndarray) -> np.ndarray:
        """Return the mask of the rows that are within `gap` ranks of a row in `mask`."""
        ranks = np.sort(self.ranks[mask])
        return ranks.searchsorted(self.ranks + self.gap, "right") > ranks.searchsorted(self.ranks - self.gap)


def select_date_columns(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the columns of seconds since 1970 that can order the rows, which times of day cannot."""

    def is_date(seconds: np.ndarray) -> bool:
        known = seconds[~np.isnan(seconds)]
        is_time_of_day = bool(((known >= 0) & (known < _SECONDS_PER_DAY)).all())
        return 2 * len(known) > len(seconds) and not is_time_of_day and len(np.unique(known)) >= _MIN_DISTINCT_TIMES

    return {name: seconds for name, seconds in columns.items() if is_date(seconds)}


def _compute_autocorrelation(Y: sp.csr_array) -> np.ndarray:
    """Return the pooled autocorrelation of the most variable labels at lags 0 to n_rows + 31."""
    row_count = Y.shape[0]
    counts = np.bincount(Y.indices, minlength=Y.shape[1])
    residuals = Y[:, np.argsort(-counts * (row_count - counts), kind="stable")[:_MAX_LABEL_COUNT]].toarray().T
    residuals = residuals - residuals.mean(axis=1, keepdims=True)
    size = scipy.fft.next_fast_len(2 * row_count + 32, real=True)
    covariances = scipy.fft.irfft(np.square(abs(scipy.fft.rfft(residuals, size))).sum(axis=0), size)
    return covariances[: row_count + 32] / max(covariances[0], 1e-9)


def _estimate_gap(autocorrelation: np.ndarray) -> int:
    """Return the first lag L for which the mean autocorrelation over lags L + 1 to 2L + 32 is negligible."""
    cumulative = np.cumsum(autocorrelation)
    lags = np.arange(int(_MAX_GAP_FRACTION * (len(autocorrelation) - 32)) + 1)
    is_negligible = (cumulative[2 * lags + 32] - cumulative[lags]) / (lags + 32) < _MIN_AUTOCORRELATION
    return int(is_negligible.argmax() if is_negligible.any() else lags[-1])

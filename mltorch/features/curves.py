"""A rising curve for each number column, through its quantiles. It is flat beyond the ends, and so clips."""

from dataclasses import dataclass

import numpy as np

from mltorch.runtime.compiled import kernel
from mltorch.runtime.threads import map_threads, spans

_KNOTS = 32
_CELLS_PER_THREAD = 1 << 18
_SPREAD = 0.4  # a column's standard deviation on its curve: that of a 0/1 column that is 1 in a fifth of the rows


def quantile_shares(count: int) -> np.ndarray:
    """From 0 to 1, and closer together in the tails, where rare labels tend to lie."""
    return np.sin(np.linspace(0, np.pi / 2, count)) ** 2


_SHARES = quantile_shares(_KNOTS)
_MASSES = np.gradient(_SHARES) / np.gradient(_SHARES).sum()  # of the rows about each knot


@dataclass
class Curves:
    knots: np.ndarray  # (columns, _KNOTS), in order
    heights: np.ndarray

    @classmethod
    def learn(cls, numbers: np.ndarray, by_rank: float) -> "Curves":
        """The heights mix the ranks with the values themselves, which are cut off at fences against outliers."""
        ordered, counts = np.sort(numbers.T), (numbers == numbers).sum(axis=0)
        places = np.rint((counts[:, None] - 1).clip(0) * _SHARES).astype(np.int64)
        knots = np.nan_to_num(np.take_along_axis(ordered, places, axis=1)).clip(-1e300, 1e300)
        is_equal = knots[:, :, None] == knots[:, None]
        ranks = is_equal @ (_SHARES * _MASSES) / (is_equal @ _MASSES)  # equal values share their mean rank
        low, high = knots[:, [6]], knots[:, [-7]]  # about the outer tenths
        reach = np.where(high > low, high - low, np.ptp(knots[:, 1:-1], axis=1, keepdims=True))
        fenced = (knots.clip(low - reach, high + reach) - low) / np.where(reach > 0, reach, 1)
        return cls(knots, _SPREAD * _standard(by_rank * _standard(ranks) + (1 - by_rank) * _standard(fenced)))

    def apply(self, numbers: np.ndarray, threads: int) -> np.ndarray:
        """As float32. An unknown value is taken for the median."""
        out = np.empty(numbers.shape, np.float32)
        parts = spans(len(out), _CELLS_PER_THREAD // numbers.shape[1]) if out.size else []
        map_threads(lambda rows: _interpolate(numbers[rows], self.knots, self.heights, out[rows]), parts, threads)
        return out

    def check(self) -> None:
        """Raise ValueError unless curves read from a file are safe for the kernel."""
        if self.knots.shape != self.heights.shape or self.knots.shape[1:] != (_KNOTS,):
            raise ValueError("its feature scales are inconsistent")


def _standard(heights: np.ndarray) -> np.ndarray:
    centred = heights - (heights @ _MASSES)[:, None]
    deviations = np.sqrt(centred**2 @ _MASSES)[:, None]
    # A column that is nearly constant would otherwise put its few other rows far from all the rest.
    return centred / np.maximum(deviations, 0.12 * np.ptp(heights, axis=1, keepdims=True) + 1e-9)


@kernel
def _interpolate(numbers: np.ndarray, knots: np.ndarray, heights: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(numbers)):
        for j in range(numbers.shape[1]):
            own, value = knots[j], numbers[row, j]
            value = min(max(value, own[0]), own[_KNOTS - 1]) if value == value else own[_KNOTS // 2]
            at = 0
            for step in (16, 8, 4, 2, 1):  # to the last knot below the value, without a branch to mispredict
                at += step * (own[np.uintp(at + step)] < value)
            below, above = np.uintp(at), np.uintp(min(at + 1, _KNOTS - 1))
            share = (value - own[below]) / max(own[above] - own[below], 1e-300)
            out[row, j] = heights[j, below] + share * (heights[j, above] - heights[j, below])

"""Confidence intervals by resampling rows, from sums that are collected as the rows pass.

Each row falls into one of `BLOCKS` blocks at random, and a resample draws blocks. So the work and the memory do not
grow with the rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.metrics.sets import Counts, fill_empty
from mltorch.runtime.threads import spans

BLOCKS, RESAMPLES, LEVEL = 1024, 500, 0.95
_BINS = {"macro": 32, "micro": 1024}  # of the scores, each with an equal share of the true cells
_MOST_CELLS = 1 << 22


class Bootstrap(NamedTuple):
    blocks: np.ndarray  # by row
    draws: np.ndarray  # (BLOCKS, RESAMPLES): how often each resample has each block
    row_weights: np.ndarray  # with a mean of 1, so that their float32 sums neither overflow nor underflow

    @classmethod
    def of(cls, n_rows: int, rng: np.random.Generator, sample_weight: np.ndarray | None) -> "Bootstrap":
        n_blocks = min(n_rows, BLOCKS)
        draws = rng.multinomial(n_blocks, np.full(n_blocks, 1 / n_blocks), RESAMPLES).T
        blocks = rng.permutation(n_rows) if n_rows <= BLOCKS else rng.integers(BLOCKS, size=n_rows)
        row_weights = np.ones(n_rows) if sample_weight is None else sample_weight / sample_weight.mean()
        return cls(blocks, np.pad(draws, ((0, BLOCKS - n_blocks), (0, 0))).astype(np.float32), row_weights)

    def ratios(self, sums: np.ndarray) -> np.ndarray:
        """From each block's numerator and denominator."""
        parts, wholes = sums @ self.draws
        return parts / np.where(wholes > 0, wholes, np.nan)

    def _resample(
        self, cells: list[tuple[np.ndarray, np.ndarray]], width: int, statistic: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """`statistic` gets, for each list of cells, the resamples' counts by column: (width, some resamples)."""
        sums = [
            sp.csr_array(
                (self.row_weights[rows].astype(np.float32), (columns, self.blocks[rows])), shape=(width, BLOCKS)
            )
            for rows, columns in cells
        ]
        parts = spans(RESAMPLES, _MOST_CELLS // max(1, width))
        return np.concatenate([statistic(*(each @ self.draws[:, part] for each in sums)) for part in parts], axis=-1)

    def label_means(self, name: str, cells: list[sp.coo_array], zero_division: int | None) -> np.ndarray:
        """A micro or macro mean, from the correct, the true and the predicted cells."""
        (average, ratio), n_labels = name.split("_"), cells[0].shape[1]
        used = np.unique(np.concatenate([each.col for each in cells])) if average == "macro" else np.zeros(1)

        def statistic(*counts: np.ndarray) -> np.ndarray:
            values = getattr(Counts(*map(torch.from_numpy, counts)), ratio)()
            if zero_division is None or average == "micro":
                return fill_empty(values.nanmean(0), zero_division).numpy()
            return (fill_empty(values, zero_division).sum(0) / n_labels).numpy()

        places = [(each.row, used.searchsorted(each.col).clip(max=len(used) - 1)) for each in cells]
        return self._resample(places, len(used), statistic)

    def areas(self, average: str, rows: np.ndarray, truth: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
        """The areas under both curves, from these rows, as if the scores in a bin were equal."""
        n_bins, owners = _BINS[average], np.broadcast_to(rows[:, None], truth.shape)
        parts = [each.T if average == "macro" else each.reshape(1, -1) for each in (owners, truth, scores)]
        owners, truth, scores = (each[(parts[1] == 1).any(axis=1)] for each in parts)
        bins = np.empty(truth.shape, np.int32)
        for at, (hits, own) in enumerate(zip(truth == 1, scores, strict=True)):
            edges = np.quantile(own[hits], np.arange(n_bins - 1) / (n_bins - 1), method="lower")
            bins[at] = (at + 1) * n_bins - 1 - edges.searchsorted(own, "right")  # from the highest scores

        def statistic(*counts: np.ndarray) -> np.ndarray:
            hits, misses = (torch.from_numpy(each).view(len(truth), n_bins, each.shape[1]) for each in counts)
            found, wrong = hits.cumsum(1), misses.cumsum(1)
            roc = 1 - (hits * (wrong - misses / 2)).sum(1) / (found[:, -1] * wrong[:, -1])
            pr = (hits * found / (found + wrong).clamp(min=1e-30)).sum(1) / found[:, -1]
            return torch.stack([roc.nanmean(0), pr.nanmean(0)]).numpy()

        cells = [(owners[truth == value], bins[truth == value]) for value in (1, 0)]
        roc, pr = self._resample(cells, len(truth) * n_bins, statistic)
        return {f"{average}_roc_auc": roc, f"{average}_pr_auc": pr}


def interval(value: float, resampled: np.ndarray, highest: float) -> tuple[float, float]:
    """The percentiles, moved so that their median is the value. Rare labels drop out of resamples, which biases macro
    means."""
    if not len(resampled := resampled[np.isfinite(resampled)]):
        return np.nan, np.nan
    low, middle, high = np.quantile(resampled, [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2])
    return float(np.clip(value + low - middle, 0, highest)), float(np.clip(value + high - middle, 0, highest))

"""Whether differences between methods are more than chance: on one dataset, and across datasets."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from mltorch.evaluation.results import Results, higher_wins
from mltorch.runtime.checks import check_choice

POST_HOC = ("nemenyi", "wilcoxon-holm")


def paired_t_test(
    results: Results, metric: str, baseline: str, *, corrected: bool = True, alpha: float = 0.05
) -> pd.DataFrame:
    """Compare each method with `baseline`, fold by fold, on each dataset.

    Training sets overlap, so the plain test of the MCML paper finds too many differences. `corrected` is Nadeau
    and Bengio's resampled test, which widens the variance by the ratio of test rows to training rows.

    Returns
    -------
    DataFrame with dataset, method, difference (method − baseline), t, p, and verdict: whether the method is
    significantly "better" or "worse" than the baseline, or "".
    """
    check_choice("baseline", baseline, results.means(metric).columns)
    rows = []
    for dataset, own in results.complete().groupby("dataset", sort=False):
        table = own.pivot(index="fold", columns="method", values=metric)
        overlap = own["test_rows"].sum() / own["train_rows"].sum() if corrected else 0
        for method in [each for each in own["method"].unique() if each != baseline and baseline in table]:
            differences = (table[method] - table[baseline]).dropna()
            mean, n = differences.mean(), len(differences)
            with np.errstate(divide="ignore"):
                t = (
                    mean / np.sqrt(differences.var() * (1 / n + overlap))
                    if n > 1 and mean
                    else 0.0
                    if n > 1
                    else np.nan
                )
            p = 2 * stats.t.sf(abs(t), n - 1)
            verdict = "" if not p < alpha else "better" if (mean > 0) == higher_wins(metric) else "worse"
            rows.append((dataset, method, mean, t, p, verdict))
    return pd.DataFrame(rows, columns=["dataset", "method", "difference", "t", "p", "verdict"])


@dataclass
class RankTest:
    """Friedman's test of the methods' ranks over datasets, with a post-hoc test of each pair."""

    metric: str
    post_hoc: str
    alpha: float
    n_datasets: int
    average_ranks: pd.Series  # best first; rank 1 is best
    statistic: float  # Friedman's; with two methods, Wilcoxon's
    p: float
    pairwise_p: pd.DataFrame
    critical_difference: float | None  # Nemenyi's

    def groups(self) -> list[list[str]]:
        """The longest runs of methods, in order of rank, within which no pair differs significantly."""
        names = list(self.average_ranks.index)
        differs = (self.pairwise_p.loc[names, names] < self.alpha).to_numpy() & (self.p < self.alpha)
        runs, reached = [], 0
        for first in range(len(names)):
            stop = max(stop for stop in range(first + 1, len(names) + 1) if not differs[first:stop, first:stop].any())
            if stop > max(reached, first + 1):
                runs.append(names[first:stop])
            reached = stop
        return runs


def ranked_means(results: Results, metric: str) -> pd.DataFrame:
    """The means that can be ranked: of the methods that finished everywhere, where the metric is defined."""
    return results.means(metric).dropna(how="all").dropna(axis=1)


def average_ranks(results: Results, metric: str) -> pd.Series:
    """By method, over the datasets. Rank 1 is best."""
    return ranked_means(results, metric).round(12).rank(axis=1, ascending=not higher_wins(metric)).mean()


def friedman_test(results: Results, metric: str, *, post_hoc: str = "nemenyi", alpha: float = 0.05) -> RankTest:
    """Rank the methods on each dataset by their mean, as Demšar recommends."""
    check_choice("post_hoc", post_hoc, POST_HOC)
    means = ranked_means(results, metric).round(12)
    n, k = means.shape
    if n < 2 or k < 2:
        raise ValueError(f"A test across datasets needs two datasets and two methods that finished, got {n} and {k}.")
    ranks = average_ranks(results, metric)
    if (means.nunique(axis=1) == 1).all():
        statistic, p = 0.0, 1.0
    else:
        statistic, p = (stats.friedmanchisquare if k > 2 else stats.wilcoxon)(*means.to_numpy().T)
    pairs, critical = list(combinations(means.columns, 2)), None
    if post_hoc == "nemenyi":
        error = np.sqrt(k * (k + 1) / (12 * n))
        values = stats.studentized_range.sf([abs(ranks[a] - ranks[b]) / error for a, b in pairs], k, np.inf)
        critical = float(stats.studentized_range.ppf(1 - alpha, k, np.inf) * error)
    else:
        values = _holm(
            np.array(
                [stats.wilcoxon(means[a], means[b]).pvalue if any(means[a] != means[b]) else 1.0 for a, b in pairs]
            )
        )
    pairwise = pd.DataFrame(1.0, means.columns, means.columns)
    for (a, b), value in zip(pairs, values, strict=True):
        pairwise.loc[a, b] = pairwise.loc[b, a] = value
    return RankTest(
        metric, post_hoc, alpha, n, ranks.sort_values(kind="stable"), float(statistic), float(p), pairwise, critical
    )


def _holm(p: np.ndarray) -> np.ndarray:
    order = np.argsort(p)
    return np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)[np.argsort(order)]


def rank_tests(results: Results, post_hoc: str = "nemenyi") -> list[RankTest]:
    """`friedman_test` for each of the study's metrics that allows it."""
    return [
        friedman_test(results, metric, post_hoc=post_hoc)
        for metric in results.metrics
        if min(ranked_means(results, metric).shape) > 1
    ]

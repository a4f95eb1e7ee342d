"""A study's charts, as Matplotlib figures."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from mltorch.evaluation.folds import TIMES
from mltorch.evaluation.results import Results, higher_wins
from mltorch.evaluation.significance import RankTest
from mltorch.evaluation.summaries import direction, title
from mltorch.output.chart_style import INK, colour, short, styled_figure


def metric_chart(results: Results, metric: str) -> Figure:
    """Bars grouped by dataset, with the standard deviation over folds."""
    means = results.means(metric)
    spreads = results.summary()[metric, "std"].unstack().reindex_like(means).fillna(0)
    n_datasets, n_methods = means.shape
    with styled_figure(min(16, max(7, 2 + 0.17 * means.size)), 3.3) as figure:
        axes, width, bars = figure.subplots(), 0.8 / n_methods, list[Any]()
        for i, method in enumerate(means):
            places = np.arange(n_datasets) + (i - (n_methods - 1) / 2) * width
            whiskers = {"elinewidth": 0.7, "ecolor": INK}
            bars.append(
                axes.bar(places, means[method], 0.92 * width, yerr=spreads[method], color=colour(i), error_kw=whiskers)
            )
        axes.set_xticks(range(n_datasets), [short(name, 16) for name in means.index])
        axes.set_ylabel(f"{title(metric)}\n({direction(metric)})")
        axes.grid(axis="y")
        figure.legend(bars, [short(name) for name in means], loc="outside right upper")
    return figure


def critical_difference_diagram(test: RankTest) -> Figure:
    """Demšar's diagram: average ranks, with a bar over methods that do not differ significantly."""
    ranks, groups = test.average_ranks, test.groups()
    k, half = len(ranks), (len(ranks) + 1) // 2
    first_line = 0.6 + 0.3 * len(groups)
    with styled_figure(7, 1 + 0.26 * (half + first_line)) as figure:
        axes = figure.subplots()
        axes.set(xlim=(1, k), ylim=(first_line + 0.8 * half - 0.4, 0), xticks=range(1, k + 1), yticks=[])
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.spines["top"].set(visible=True, color=INK)
        axes.xaxis.tick_top()
        for i, (name, rank) in enumerate(ranks.items()):
            left = i < half
            edge = 1 - 0.03 * k if left else k + 0.03 * k
            y = first_line + 0.8 * (i if left else k - 1 - i)
            axes.plot([rank, rank, edge], [0, y, y], color="#6d7787", linewidth=1, clip_on=False)
            label = f"{short(str(name))}  {rank:.2f} " if left else f" {rank:.2f}  {short(str(name))}"
            axes.text(edge, y, label, ha="right" if left else "left", va="center")
        for i, group in enumerate(groups):
            axes.plot(
                ranks[[group[0], group[-1]]],
                [0.35 + 0.3 * i] * 2,
                color=colour(0),
                linewidth=4,
                solid_capstyle="round",
                clip_on=False,
            )
        distance = f"; critical difference {test.critical_difference:.2f}" if test.critical_difference else ""
        axes.set_title(f"Average rank by {title(test.metric)}{distance}", fontsize=10)
    return figure


def time_chart(results: Results, metric: str) -> Figure:
    """Each method's time against its quality, both averaged over the datasets."""
    quality = results.means(metric).mean(skipna=False)
    seconds = np.exp(np.log((results.means(TIMES[0]) + results.means(TIMES[1])).clip(lower=1e-6)).mean(skipna=False))
    with styled_figure(7, 3.6) as figure:
        axes = figure.subplots()
        axes.set(
            xscale="log",
            xlabel="Seconds to fit and predict a fold (geometric mean)",
            ylabel=f"{title(metric)}\n(mean; {direction(metric)})",
        )
        for i, method in enumerate(quality.index):
            axes.scatter(seconds[method], quality[method], s=70, color=colour(i), zorder=3)
            axes.annotate(short(method), (seconds[method], quality[method]), xytext=(7, 4), textcoords="offset points")
        if seconds.notna().any():
            axes.set_xlim(10 ** np.floor(np.log10(seconds.min() / 1.2)), 10 ** np.ceil(np.log10(seconds.max() * 1.5)))
        else:
            axes.set_xlim(0.1, 1)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(y=0.15)
        axes.yaxis.set_inverted(not higher_wins(metric))
        axes.grid()
    return figure

"""Plots of a dataset's labels, as Matplotlib figures."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp
from matplotlib.figure import Figure

from mltorch.datasets.dataset import Dataset
from mltorch.output.chart_style import colour, save_png, short, styled_figure
from mltorch.output.files import PathLike

_MOST_NAMED = 40


def _commonest_first(data: Dataset) -> np.ndarray:
    return np.argsort(-(data.Y == 1).sum(axis=0), kind="stable")


def label_frequency(data: Dataset) -> Figure:
    """Rows per label: a bar for each of a few labels, and a curve for many."""
    order = _commonest_first(data)
    counts, named = (data.Y == 1).sum(axis=0)[order], len(order) <= _MOST_NAMED
    with styled_figure(7, 1.2 + 0.22 * len(order) if named else 4) as figure:
        axes = figure.subplots()
        if named:
            axes.bar_label(axes.barh(range(len(order)), counts, color=colour(0)), padding=3)
            axes.set_yticks(range(len(order)), [short(data.label_names[j]) for j in order])
            axes.set(xlabel="Rows", ylim=(len(order) - 0.4, -0.6))
        else:
            axes.stairs(counts, fill=True, color=colour(0))
            axes.set(xlabel="Labels, the commonest first", ylabel="Rows")
        axes.set_title(f"Label frequency in {short(data.name)}")
    return figure


def label_cooccurrence(data: Dataset) -> Figure:
    """For the 40 commonest labels: the share of one label's rows that also have another."""
    order = _commonest_first(data)[:_MOST_NAMED]
    chosen = sp.csr_array(data.Y[:, order] == 1, dtype=np.float64)
    shares = (chosen.T @ chosen).toarray() / np.maximum(1, chosen.sum(axis=0))[:, None]
    np.fill_diagonal(shares, np.nan)
    names, side = [short(data.label_names[j], 20) for j in order], 4.5 + 0.14 * len(order)
    with styled_figure(side + 1, side) as figure:
        axes = figure.subplots()
        figure.colorbar(
            axes.imshow(shares, cmap="Blues", vmin=0, vmax=1),
            shrink=0.7,
            label="Share of the row's label that has the column's",
        )
        axes.set_xticks(range(len(order)), names, rotation=90)
        axes.set_yticks(range(len(order)), names)
        axes.set_title(f"Label co-occurrence in {short(data.name)}")
    return figure


def save_plots(data: Dataset, folder: PathLike) -> list[Path]:
    """Write both plots as PNG files."""
    return [save_png(plot(data), folder, plot.__name__) for plot in (label_frequency, label_cooccurrence)]

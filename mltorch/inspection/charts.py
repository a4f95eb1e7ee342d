"""An evaluation's charts, as Matplotlib figures."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from mltorch.output.chart_style import INK, colour, short, styled_figure

_SIZE = 5.2, 4.8


def precision_recall_chart(curves: pd.DataFrame, decided: tuple[float, float]) -> Figure:
    """The first curve is that of all labels together, and `decided` its recall and precision as the model decides."""
    with styled_figure(*_SIZE) as figure:
        axes, handles, names = figure.subplots(), [], []
        for at, (name, own) in enumerate(curves.groupby("label", sort=False)):
            style: Any = (
                {"color": colour(at - 1), "linewidth": 1.1} if at else {"color": INK, "linewidth": 2.4, "zorder": 3}
            )
            handles += axes.plot(own["recall"], own["precision"], marker="." * (len(own) < 4), **style)
            names.append(short(str(name), 20))
        handles += axes.plot(*decided, "o", color=INK, markerfacecolor="white", markersize=8, zorder=4, clip_on=False)
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.02))
        axes.grid()
        figure.legend(handles, [*names, "as decided"], loc="outside lower center", ncols=2, fontsize=8.5)
    return figure


def calibration_chart(bins: pd.DataFrame) -> Figure:
    with styled_figure(*_SIZE) as figure:
        axes, counts = figure.subplots(2, sharex=True, height_ratios=[4, 1])
        axes.plot([0, 1], [0, 1], color="#b8c0cc", linestyle="--", linewidth=1)
        axes.plot(bins["score"], bins["share_true"], "o-", color=colour(0), clip_on=False)
        axes.set(ylabel="Share that is true", xlim=(0, 1), ylim=(0, 1.02))
        axes.grid()
        counts.bar(
            (bins["score"] * 10).astype(int).clip(upper=9) / 10 + 0.05, bins["cells"], 0.09, color="#b8c0cc", log=True
        )
        counts.set(xlabel="Score", ylabel="Cells", ylim=(0.7, None))
        counts.yaxis.set_major_formatter("{x:,.0f}")
        counts.minorticks_off()
    return figure
